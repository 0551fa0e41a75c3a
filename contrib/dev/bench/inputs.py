"""Models for the benchmarks."""

import hashlib
import json
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

MIB = 1 << 20
GIB = 1 << 30


def header(sizes: dict[str, int]) -> bytes:
    """The start of a safetensors file of BF16 tensors with these sizes in bytes."""
    entries, offset = {}, 0
    for name, size in sizes.items():
        entries[name] = {"dtype": "BF16", "shape": [size // 8, 4], "data_offsets": [offset, offset + size]}
        offset += size
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def gaussian(size: int, seed: int) -> bytes:
    values = np.random.default_rng(seed).standard_normal(size // 2, np.float32) * np.float32(0.02)
    return values.view(np.uint16)[1::2].tobytes()


def write_weights(path: Path, count: int, size: int) -> Path:
    with path.open("wb") as file:
        file.write(header({f"t{number}": size for number in range(count)}))
        for number in range(count):
            for start in range(0, size, 32 * MIB):
                file.write(gaussian(min(size - start, 32 * MIB), number * GIB + start))
    return path


def write_sharded(folder: Path, shards: int, tensors: int, size: int) -> Path:
    """A mixture of experts with its index, in sparse files. Returns the index."""
    folder.mkdir()
    weight_map: dict[str, str] = {}
    for shard in range(shards):
        name = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        names = [f"model.layers.{shard}.mlp.experts.{n}.down_proj.weight" for n in range(tensors // shards)]
        with (folder / name).open("wb") as file:
            file.truncate(file.write(header(dict.fromkeys(names, size))) + size * len(names))
        weight_map |= dict.fromkeys(names, name)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": weight_map}, indent=2))
    return index


def digest(paths: Iterable[Path], skip: int = 0) -> bytes:
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            file.seek(skip)
            while block := file.read(4 * MIB):
                total.update(block)
    return total.digest()


def data_start(path: Path) -> int:
    with path.open("rb") as file:
        return 8 + int.from_bytes(file.read(8), "little")
