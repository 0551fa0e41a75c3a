"""Exports in the safetensors package and in transformers, and what cat writes against NumPy."""

import io
import itertools
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
import torch
import zarr
from common import TENSORFS, expect, mounted
from common import run as run_command
from interop_gguf import quantised_model, write_gguf
from interop_zarr import small_store
from safetensors import safe_open
from safetensors.numpy import save_file
from samples import af3, compress
from transformers import AutoModelForCausalLM, LlamaConfig

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def compare(source: Path, expected: dict[str, Any]) -> None:
    with mounted(source) as mount, safe_open(mount.path / "export/model.safetensors", "numpy") as export:
        expect(set(export.keys()) == set(expected), f"{source.name}: the names in the export")
        for name, array in expected.items():
            got = export.get_tensor(name)
            expect(got.shape == array.shape and got.astype(array.dtype).tobytes() == array.tobytes(), name)
    print(f"ok  the export of {source.name}: {len(expected)} tensors identical in the safetensors package")


def load_in_transformers(work: Path) -> None:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=64, hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=4
    )
    model = AutoModelForCausalLM.from_config(config)
    model.save_pretrained(work / "llama", max_shard_size="20KB")
    index = work / "llama/model.safetensors.index.json"
    for name, dtype in {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}.items():
        run_command(TENSORFS, "extract", "--force", "--view=export", "--dtype", name, index, work / "out")
        loaded = AutoModelForCausalLM.from_pretrained(work / "out", dtype="auto")
        expect(loaded.dtype == dtype, f"the export as {name} loads in that type")
        for key, tensor in model.state_dict().items():
            expect(torch.equal(loaded.state_dict()[key], tensor.to(dtype)), f"{key} as {name}")
    print("ok  transformers loads the export of a sharded model in each type, with the weights that torch rounds to")


def random_index(rng: np.random.Generator, length: int) -> tuple[str, int | slice]:
    if rng.random() < 0.2:
        at = int(rng.integers(-length, length))
        return str(at), at
    bounds = [int(rng.integers(-length - 1, length + 2)) if rng.random() < 0.3 else None for _ in range(2)]
    bounds.append([None, None, 2, 7, -1, -3][rng.integers(6)])
    return ":".join("" if bound is None else str(bound) for bound in bounds), slice(*bounds)


def compare_excerpt(rng: np.random.Generator, source: Path, array: Any, dtype: str | None, form: str) -> None:
    texts, indices = zip(*(random_index(rng, length) for length in array.shape), strict=True)
    args = [",".join(texts), "--format", form]
    wanted = np.asarray(array[indices])
    if dtype:
        args += ["--dtype", dtype]
        wanted = wanted.astype(FLOATS[dtype])
    if wanted.ndim > 1 and rng.random() < 0.5:
        args.append("--transpose")
        wanted = wanted.swapaxes(-1, -2)
    found = run_command(TENSORFS, "cat", "-o", "cache_size=1M", source, "w", *args)
    if form == "npy":
        loaded = np.load(io.BytesIO(found))
        same = loaded.shape == wanted.shape and loaded.tobytes() == wanted.astype(loaded.dtype).tobytes()
    elif form == "csv" and wanted.size:
        rows = wanted.astype(np.float64).reshape(-1, wanted.shape[-1] if wanted.ndim else 1)
        same = np.array_equal(np.loadtxt(io.BytesIO(found), delimiter=",", ndmin=2), rows)
    elif form == "hex":
        same = b"".join(bytes.fromhex(line)[::-1] for line in found.decode().split()) == wanted.tobytes()
    else:
        same = found == wanted.tobytes()
    expect(same, f"cat of {array.dtype} {array.shape} with {args}")


def compare_excerpts(work: Path) -> None:
    rng, count = np.random.default_rng(0), 0
    for stored in [*FLOATS.values(), np.int8, np.int32, gguf.GGMLQuantizationType.Q8_0] * 2:
        shape = [int(length) for length in rng.integers(1, 40, rng.integers(0, 3))] + [32 * int(rng.integers(1, 20))]
        array = rng.normal(size=shape) * (30 if stored in (np.int8, np.int32) else 10.0 ** rng.uniform(-7, 3, shape))
        if isinstance(stored, gguf.GGMLQuantizationType):
            blocks = gguf.quants.quantize(array.astype(np.float32), stored)
            source, array = write_gguf(work / "w.gguf", {"w": (blocks, stored)}), gguf.quants.dequantize(blocks, stored)
        else:
            # ml_dtypes rounds float64 twice on the way to bfloat16, so it gets values that float32 holds.
            source, array = work / "w.safetensors", array.astype(np.float32).astype(stored)
            save_file({"w": array}, source)
        for dtype, form in itertools.product([None, *FLOATS], ["raw", "npy", "csv", "hex"]):
            if (dtype, form) != ("bf16", "npy"):
                compare_excerpt(rng, source, array, dtype, form)
                count += 1
    print(f"ok  cat agrees with NumPy on {count} slices, types and formats")


def run(work: Path) -> None:
    compare_excerpts(work)
    load_in_transformers(work)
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
