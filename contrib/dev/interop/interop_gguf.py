"""Compares raw/ and f32/ with the gguf package, on a quantised real model and on random blocks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import common
import gguf
import numpy as np
from common import expect, mounted
from gguf import GGMLQuantizationType as Type
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

REPOSITORY = "openai/whisper-tiny"
BLOCK_VALUES = 256  # a multiple of every type's block


def types_that(convert: Any, sample: Any) -> list[Type]:
    """The types for which the package implements this conversion."""
    found = []
    for qtype in Type:
        try:
            convert(sample(qtype), qtype)
        except NotImplementedError:
            continue
        found.append(qtype)
    return found


def row_bytes(qtype: Type, values: int) -> int:
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[qtype]
    return int(values // block_values * block_bytes)


def random_blocks(qtype: Type, rows: int, row_values: int) -> Any:
    """Seeded rows of stored blocks whose values are all finite."""
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[qtype]
    rng = np.random.default_rng(qtype.value)
    pool = rng.integers(0, 256, (4096, block_bytes), np.uint8)
    with np.errstate(all="ignore"):
        pool = pool[np.isfinite(gguf.quants.dequantize(pool, qtype)).all(axis=1)]
    return pool[rng.integers(0, len(pool), rows * row_values // block_values)].reshape(rows, -1)


def write_gguf(path: Path, tensors: Mapping[str, tuple[Any, Type]], tokens: Sequence[str] = ()) -> Path:
    writer = gguf.GGUFWriter(path, "sample")
    if tokens:
        writer.add_token_list(tokens)
    for name, (stored, qtype) in tensors.items():
        writer.add_tensor(name, stored, raw_dtype=qtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def quantised_model(folder: Path) -> Path:
    """Real weights, whose matrices take in turn each type that the gguf package can quantise to."""
    writable = types_that(gguf.quants.quantize, lambda _: np.ones((1, BLOCK_VALUES), np.float32))
    uses = dict.fromkeys(writable, 0)
    tensors = {}
    for name, values in sorted(load_file(hf_hub_download(REPOSITORY, "model.safetensors")).items()):
        qtype = Type.F32
        if values.ndim == 2:
            fitting = [other for other in writable if values.shape[1] % gguf.GGML_QUANT_SIZES[other][0] == 0]
            qtype = min(fitting, key=uses.__getitem__)
            uses[qtype] += 1
        tensors[name] = gguf.quants.quantize(values, qtype), qtype
    return write_gguf(folder / "whisper-tiny.gguf", tensors)


def random_model(folder: Path) -> Path:
    readable = types_that(gguf.quants.dequantize, lambda qtype: np.zeros((1, row_bytes(qtype, BLOCK_VALUES)), np.uint8))
    tensors = {qtype.name: (random_blocks(qtype, 64, 16 * BLOCK_VALUES), qtype) for qtype in readable}
    return write_gguf(folder / "random-blocks.gguf", tensors)


def compare(source: Path, reference: Path) -> None:
    tensors = gguf.GGUFReader(reference).tensors
    with mounted(source) as mount:
        expect(len(list((mount.path / "raw").iterdir())) == len(tensors), f"{source.name}: the number of tensors")
        for tensor in tensors:
            values = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
            for view, expected in ("raw", tensor.data), ("f32", values):
                path = f"{view}/{tensor.name}.bin"
                expect((mount.path / path).read_bytes() == expected.tobytes(), f"{source.name}: {path}")
    types = sorted({tensor.tensor_type.name for tensor in tensors})
    print(f"{source.name}: raw/ and f32/ of {len(tensors)} tensors equal the gguf package's ({' '.join(types)})")


def run(work: Path) -> None:
    real, random = quantised_model(work), random_model(work)
    common.run("zstd", "-q", real)
    compare(real, real)
    compare(real.with_name(real.name + ".zst"), real)
    compare(random, random)
