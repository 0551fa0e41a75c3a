"""Writes GGUF files in every dialect."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from . import Sample, Tensor, compress, floats, noise, weights

# Each type's number, and the values and bytes in its block.
TYPES = {
    "F32": (0, 1, 4), "F16": (1, 1, 2), "Q4_0": (2, 32, 18), "Q4_1": (3, 32, 20), "Q5_0": (6, 32, 22),
    "Q5_1": (7, 32, 24), "Q8_0": (8, 32, 34), "Q8_1": (9, 32, 36), "Q2_K": (10, 256, 84), "Q3_K": (11, 256, 110),
    "Q4_K": (12, 256, 144), "Q5_K": (13, 256, 176), "Q6_K": (14, 256, 210), "Q8_K": (15, 256, 292),
    "IQ2_XXS": (16, 256, 66), "IQ2_XS": (17, 256, 74), "IQ3_XXS": (18, 256, 98), "IQ1_S": (19, 256, 50),
    "IQ4_NL": (20, 32, 18), "IQ3_S": (21, 256, 110), "IQ2_S": (22, 256, 82), "IQ4_XS": (23, 256, 136),
    "I8": (24, 1, 1), "I16": (25, 1, 2), "I32": (26, 1, 4), "I64": (27, 1, 8), "F64": (28, 1, 8),
    "IQ1_M": (29, 256, 56), "BF16": (30, 1, 2), "TQ1_0": (34, 256, 54), "TQ2_0": (35, 256, 66),
    "MXFP4": (39, 32, 17), "NVFP4": (40, 64, 36), "Q1_0": (41, 128, 18), "Q2_0": (42, 64, 18),
}  # fmt: skip

# The types of metadata in the order of their numbers, as struct's codes; "s" is a string and "[" an array.
KINDS = "BbHhIif?s[Qqd"


class Value(NamedTuple):
    kind: str
    content: Any  # for an array, the kind of its items and a list of their contents


class Entry(NamedTuple):
    name: str
    shape: Sequence[int]
    type: int
    offset: int


@dataclass(frozen=True)
class Dialect:
    version: int = 3
    order: str = "<"
    count: str = "Q"  # of tensors and keys
    length: str = "Q"
    terminator: bytes = b""

    def pack(self, codes: str, *numbers: object) -> bytes:
        return struct.pack(self.order + codes, *numbers)

    def value(self, kind: str, content: Any) -> bytes:
        if kind == "s":
            text = (content.encode() if isinstance(content, str) else bytes(content)) + self.terminator
            return self.pack(self.length, len(text)) + text
        if kind == "[":
            inner, items = content
            head = self.pack("I" + self.length, KINDS.index(inner), len(items))
            return head + b"".join(self.value(inner, item) for item in items)
        return self.pack(kind, content)

    def preamble(self, tensors: int, keys: int) -> bytes:
        return b"GGUF" + self.pack("I" + 2 * self.count, self.version, tensors, keys)

    def key(self, name: str, value: Value) -> bytes:
        return self.value("s", name) + self.pack("I", KINDS.index(value.kind)) + self.value(*value)

    def header(self, entries: Sequence[Entry], metadata: dict[str, Value] | None = None) -> bytes:
        parts = [self.preamble(len(entries), len(metadata or {}))]
        parts += [self.key(*item) for item in (metadata or {}).items()]
        for name, shape, number, offset in entries:
            codes = f"I{len(shape)}{self.length}IQ"
            parts += [self.value("s", name), self.pack(codes, len(shape), *reversed(shape), number, offset)]
        return b"".join(parts)


V3 = Dialect()
BIG_ENDIAN = Dialect(order=">")
DIALECTS = {
    "v1": Dialect(1, count="I", length="I"),
    "v1-nul": Dialect(1, count="I", length="I", terminator=b"\0"),
    "v1-ollama": Dialect(1, count="I", terminator=b"\0"),
    "v2": Dialect(2),
    "v2-nul": Dialect(2, terminator=b"\0"),
    "v3": V3,
    "big-endian": BIG_ENDIAN,
}

METADATA = {
    "general.architecture": Value("s", "llama"),
    **{f"unsigned.{kind}": Value(kind, 256 ** struct.calcsize(kind) - 2) for kind in "BHIQ"},
    **{f"signed.{kind}": Value(kind, -(256 ** struct.calcsize(kind)) // 2) for kind in "bhiq"},
    "single": Value("f", 0.100000001490116119384765625),
    "double": Value("d", 0.1),
    "truth": Value("?", True),
    "words": Value("[", ("s", ["a", "", "▁the"])),
    "nested": Value("[", ("[", [("h", [1, -2]), ("s", ["x"]), ("[", [("f", [])])])),
}


def padded(data: bytes, alignment: int = 32) -> bytes:
    return data + bytes(-len(data) % alignment)


def encode(
    tensors: dict[str, Tensor], metadata: dict[str, Value] | None = None, dialect: Dialect = V3, alignment: int = 32
) -> bytes:
    """A dtype is a name or a number. Recording an alignment other than 32 is left to `metadata`."""
    entries, body = [], b""
    for name, (dtype, shape, data) in tensors.items():
        number, values, width = TYPES.get(dtype) or (int(dtype), 0, 0)
        if dialect.order == ">" and values == 1:
            data = b"".join(data[at : at + width][::-1] for at in range(0, len(data), width))
        entries.append(Entry(name, shape, number, len(body)))
        body += padded(data, alignment)
    return padded(dialect.header(entries, metadata), alignment) + body


def split(stem: str, parts: Sequence[dict[str, Tensor]], alignment: int = 32) -> dict[str, bytes]:
    """The files of a split model, by name."""
    files = {}
    for number, tensors in enumerate(parts):
        first = {"general.architecture": Value("s", "llama"), "general.alignment": Value("I", alignment)}
        metadata = (first if number == 0 else {}) | {
            "split.no": Value("H", number),
            "split.count": Value("H", len(parts)),
            "split.tensors.count": Value("i", sum(map(len, parts))),
        }
        files[f"{stem}-{number + 1:05}-of-{len(parts):05}.gguf"] = encode(tensors, metadata, alignment=alignment)
    return files


def blocks(dtype: str, rows: int = 1) -> Tensor:
    """Noise, one block to a row."""
    _, values, size = TYPES[dtype]
    return Tensor(dtype, [rows, values], noise(rows * size, dtype))


def layer(number: int) -> dict[str, Tensor]:
    return {
        f"blk.{number}.norm": Tensor("F32", [4], floats(1, 0.5, -2, number)),
        f"blk.{number}.weight": Tensor("BF16", [2, 3, 8], weights(48, number)),
        f"blk.{number}.up": blocks("Q8_0", 2),
    }


def samples(folder: Path) -> list[Sample]:
    every_type = {dtype.lower(): blocks(dtype) for dtype in TYPES}
    odd = {
        "scalar": Tensor("F32", [], floats(7)),
        "empty": Tensor("F16", [0, 4], b""),
        "overrun": Tensor("Q2_0", [4, 64], noise(64)),
        "unknown": Tensor("99", [8], noise(32)),
    }
    long_arrays = {
        "general.alignment": Value("I", 8),
        "bytes": Value("[", ("B", [7] * 1025)),
        "tokens": Value("[", ("s", [""] * 1024 + ["end"])),
    }
    models = {
        "types.gguf": (every_type, encode(every_type)),
        "odd.gguf": (odd, encode(odd)),
        "keys.gguf.zst": (layer(0), compress(encode(layer(0), METADATA), "zstd")),
        "vocabulary.gguf": (layer(0), encode(layer(0), long_arrays, DIALECTS["v1"], 8)),
        "v1-ollama.gguf": (layer(0), encode(layer(0), METADATA, DIALECTS["v1-ollama"])),
        "big-endian.gguf": (layer(0), encode(layer(0), METADATA, BIG_ENDIAN)),
    }
    files = {name: data for name, (_, data) in models.items()} | split("split", [layer(1), layer(2)])
    for name, data in files.items():
        (folder / name).write_bytes(data)
    made = [Sample(name, "gguf", tensors) for name, (tensors, _) in models.items()]
    return [*made, Sample("split.gguf", "gguf", layer(1) | layer(2))]
