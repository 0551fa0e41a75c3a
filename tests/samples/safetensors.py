"""Writes safetensors files and their indexes."""

import json
import struct
from pathlib import Path

from . import Sample, Tensor, compress, floats, noise, weights


def frame(header: object, data: bytes = b"", length: int = 0) -> bytes:
    """A file from any header, padded with spaces to `length` or to a multiple of 8."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text = text.ljust(length or -(-len(text) // 8) * 8)
    return struct.pack("<Q", len(text)) + text + data


def encode(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None, length: int = 0) -> bytes:
    header: dict[str, object] = {"__metadata__": metadata} if metadata else {}
    offset = 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + len(data)]}
        offset += len(data)
    return frame(header, b"".join(tensor.data for tensor in tensors.values()), length)


def index(shards: dict[str, dict[str, Tensor]]) -> bytes:
    weight_map = {name: file for file, tensors in shards.items() for name in tensors}
    return json.dumps({"metadata": {"total_size": 1}, "weight_map": weight_map}, indent=2).encode()


def layer(number: int) -> dict[str, Tensor]:
    return {
        f"layers.{number}.norm": Tensor("F32", [4], floats(1, 0.5, -2, number)),
        f"layers.{number}.weight": Tensor("BF16", [16, 32], weights(512, number)),
        f"layers.{number}.ids": Tensor("I64", [3], noise(24, number)),
    }


def samples(folder: Path) -> list[Sample]:
    single = encode(layer(0), {"format": "pt"})
    files = {
        "tiny.safetensors": single,
        "tiny.safetensors.zst": compress(single, "zstd"),
        "tiny.safetensors.xz": compress(single, "xz"),
        "tiny.safetensors.gz": compress(single, "gzip"),
    }
    made = [Sample(name, "safetensors", layer(0)) for name in files]
    shards = {f"model-0000{n}-of-00002.safetensors": layer(n) for n in (1, 2)}
    files |= {name: encode(tensors) for name, tensors in shards.items()}
    files["model.safetensors.index.json"] = index(shards)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return [*made, Sample("model.safetensors", "safetensors", layer(1) | layer(2))]
