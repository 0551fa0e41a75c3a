"""The safetensors package opens the export of a GGUF, an AlphaFold 3 model and a Zarr store."""

from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
import zarr
from common import expect, mounted
from interop_gguf import quantised_model
from interop_zarr import small_store
from safetensors import safe_open
from samples import af3, compress


def compare(source: Path, expected: dict[str, Any]) -> None:
    with mounted(source) as mount, safe_open(mount.path / "export/model.safetensors", "numpy") as export:
        expect(set(export.keys()) == set(expected), f"{source.name}: the names in the export")
        for name, array in expected.items():
            got = export.get_tensor(name)
            expect(got.shape == array.shape and got.astype(array.dtype).tobytes() == array.tobytes(), name)
    print(f"ok  the export of {source.name}: {len(expected)} tensors identical in the safetensors package")


def run(work: Path) -> None:
    path = quantised_model(work)
    compare(path, {t.name: gguf.quants.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors})

    rng = np.random.default_rng(0)
    arrays = {
        "__meta__/__identifier__": rng.integers(0, 256, 64, np.uint8),
        "diffuser/~/norm/scale": rng.normal(size=5).astype(np.float32),
        "diffuser/evoformer/weights": rng.normal(size=(3, 7)).astype(ml_dtypes.bfloat16),
    }
    records = [af3.record(name, array.dtype.name, array.shape, array.tobytes()) for name, array in arrays.items()]
    (work / "af3.bin.zst").write_bytes(compress(b"".join(records), "zstd"))
    compare(work / "af3.bin.zst", arrays)

    path = small_store(work)
    compare(path, {name: zarr.open_array(path / name, mode="r")[...] for name in ("data/image", "meta/episode_ends")})
