"""Writes AlphaFold 3 parameter records."""

import struct
from collections.abc import Sequence
from pathlib import Path

from . import Sample, Tensor, compress, floats, noise, weights

SPELLINGS = {"U8": "uint8", "I64": "int64", "BF16": "bfloat16", "F32": "float32"}


def header(name: str, dtype: str, shape: Sequence[int], size: int) -> bytes:
    scope, _, leaf = name.rpartition("/")
    strings = [text.encode() for text in (scope, leaf, dtype)]
    lengths = struct.pack("<5i", *map(len, strings), len(shape), size)
    return lengths + b"".join(strings) + struct.pack(f"<{len(shape)}i", *shape)


def record(name: str, dtype: str, shape: Sequence[int], data: bytes) -> bytes:
    return header(name, dtype, shape, len(data)) + data


def encode(tensors: dict[str, Tensor]) -> bytes:
    return b"".join(record(name, SPELLINGS[dtype], shape, data) for name, (dtype, shape, data) in tensors.items())


def cut(data: bytes, count: int) -> list[bytes]:
    return [data[len(data) * i // count : len(data) * (i + 1) // count] for i in range(count)]


def parameters(seed: int = 0, rows: int = 16) -> dict[str, Tensor]:
    return {
        "__meta__/__identifier__": Tensor("U8", [64], noise(64, seed)),
        "diffuser/~/norm/scale": Tensor("F32", [4], floats(1, 0.5, -2, seed)),
        "diffuser/steps": Tensor("I64", [], noise(8, seed)),
        "diffuser/unused": Tensor("F32", [0, 3], b""),
        "diffuser/evoformer/weights": Tensor("BF16", [rows, 32], weights(rows * 32, seed)),
    }


def samples(folder: Path) -> list[Sample]:
    plain = encode(parameters())
    packed = compress(plain, "zstd")
    odd = record("odd/swapped", ">f4", [2], struct.pack(">2f", 1, 2)) + record("odd/wide", "float128", [1], noise(16))
    files = {"fold.bin": plain, "fold.bin.zst": packed, "fold-odd.bin": odd}
    files |= {f"fold-parts.{number}.bin.zst": part for number, part in enumerate(cut(packed, 3))}
    for name, data in files.items():
        (folder / name).write_bytes(data)
    odd_tensors = {"odd/swapped": Tensor("F32", [2], floats(1, 2)), "odd/wide": Tensor("float128", [1], noise(16))}
    return [
        *(Sample(name, "af3", parameters()) for name in ("fold.bin", "fold.bin.zst", "fold-parts.bin.zst")),
        Sample("fold-odd.bin", "af3", odd_tensors),
    ]
