"""Writes PyTorch distributed checkpoints, and the slices of safetensors that ranks write."""

import itertools
import json
import math
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from . import Sample, Tensor, compress, noise, pytorch, safetensors
from .numpy import gather
from .pytorch import Call, Global, Storage, instance

MODULE = "torch.distributed.checkpoint.metadata"
TORCH_TYPES = {"F32": ("float32", "Float", 4), "BF16": ("bfloat16", "BFloat16", 2), "U8": ("uint8", "Byte", 1)}


class Piece(NamedTuple):
    rank: int
    start: Sequence[int]
    size: Sequence[int]
    transposed: bool = False  # how its item stores it


Sharded = dict[str, tuple[Tensor, list[Piece]]]


def tensor(dtype: str, shape: Sequence[int], seed: object = 0) -> Tensor:
    return Tensor(dtype, list(shape), noise(math.prod(shape) * TORCH_TYPES[dtype][2], (seed, shape)))


def split(shape: Sequence[int], axis: int, ranks: int) -> list[Piece]:
    """As torch.chunk does, so the last pieces may be short or empty."""
    step = -(-shape[axis] // ranks)
    edges = [min(rank * step, shape[axis]) for rank in range(ranks + 1)]
    return [
        Piece(rank, [low * (i == axis) for i in range(len(shape))], [*shape[:axis], high - low, *shape[axis + 1 :]])
        for rank, (low, high) in enumerate(itertools.pairwise(edges))
    ]


def cut(whole: Tensor, piece: Piece) -> bytes:
    strides = [math.prod(whole.shape[i + 1 :]) for i in range(len(whole.shape))]
    first = sum(start * stride for start, stride in zip(piece.start, strides, strict=True))
    order = -1 if piece.transposed else 1
    return gather(whole.data, TORCH_TYPES[whole.dtype][2], piece.size[::order], strides[::order], first)


def item(whole: Tensor, piece: Piece) -> bytes:
    storage = Storage(cut(whole, piece), *TORCH_TYPES[whole.dtype][1:])
    strides = [math.prod(piece.size[:i]) for i in range(len(piece.size))] if piece.transposed else None
    return pytorch.pack(pytorch.members(pytorch.view(storage, piece.size, strides)))


def size(numbers: Sequence[int]) -> Call:
    return Call("torch.Size", (tuple(numbers),))


def described(whole: Tensor, pieces: list[Piece]) -> Call:
    properties = instance(f"{MODULE}.TensorProperties", (Global(f"torch.{TORCH_TYPES[whole.dtype][0]}"), None, False))
    chunks = [
        instance(f"{MODULE}.ChunkStorageMetadata", {"offsets": size(piece.start), "sizes": size(piece.size)})
        for piece in pieces
    ]
    state = {"properties": properties, "size": size(whole.shape), "chunks": chunks}
    return instance(f"{MODULE}.TensorStorageMetadata", state)


def metadata(keys: dict[str, Call], stored: dict[Call, Call]) -> bytes:
    state = {"state_dict_metadata": keys, "storage_data": stored, "version": "1.0.0"}
    return pytorch.dumps(instance(f"{MODULE}.Metadata", state), 4)[0]


def contents(
    sharded: Sharded, values: dict[str, object] | None = None, zstd: bool = False
) -> tuple[dict[str, bytes], dict[str, Call], dict[Call, Call]]:
    """The data files, state_dict_metadata and storage_data. Rank 0 writes the values."""
    files: dict[str, bytes] = {}
    stored: dict[Call, Call] = {}

    def store(rank: int, index: dict[str, object], data: bytes) -> None:
        name, data = f"__{rank}_0.distcp", compress(data, "zstd") if zstd else data
        info = {"relative_path": name, "offset": len(files.get(name, b"")), "length": len(data)}
        info["transform_descriptors"] = ["stream.zstd/1"] if zstd else None
        stored[instance(f"{MODULE}.MetadataIndex", index)] = instance("filesystem._StorageInfo", info)
        files[name] = files.get(name, b"") + data

    keys = {}
    for key, value in (values or {}).items():
        keys[key] = Call(f"{MODULE}.BytesStorageMetadata", opcode=pickle.NEWOBJ)
        store(0, {"fqn": key, "index": None}, pytorch.encode(value))
    for key, (whole, pieces) in sharded.items():
        keys[key] = described(whole, pieces)
        for piece in pieces:
            store(piece.rank, {"fqn": key, "offset": size(piece.start)}, item(whole, piece))
    return files, keys, stored


def encode(sharded: Sharded, values: dict[str, object] | None = None, zstd: bool = False) -> dict[str, bytes]:
    files, keys, stored = contents(sharded, values, zstd)
    return files | {".metadata": metadata(keys, stored)}


def slice_name(rank: int, part: int = 1, parts: int = 1) -> str:
    return f"shard-{rank + 1:05}-model-{part:05}-of-{parts:05}.safetensors"


def encode_slices(sharded: Sharded, part: int = 1, parts: int = 1) -> dict[str, bytes]:
    files = {}
    for rank in sorted({piece.rank for _, pieces in sharded.values() for piece in pieces}):
        own = {
            key: (whole, piece) for key, (whole, pieces) in sharded.items() for piece in pieces if piece.rank == rank
        }
        info = json.dumps({key: {"saved_offsets": piece.start} for key, (_, piece) in own.items()})
        tensors = {key: Tensor(whole.dtype, list(piece.size), cut(whole, piece)) for key, (whole, piece) in own.items()}
        files[slice_name(rank, part, parts)] = safetensors.encode(tensors, {"DCP_SHARDING_INFO": info, "format": "pt"})
    return files


def wholes(sharded: Sharded) -> dict[str, Tensor]:
    return {key: whole for key, (whole, _) in sharded.items()}


def samples(folder: Path) -> list[Sample]:
    rows = {"rows": (tensor("BF16", [3, 4]), split([3, 4], 0, 2))}
    columns = tensor("F32", [3, 5])
    left, right = split(columns.shape, 1, 2)
    checkpoint = rows | {"columns": (columns, [right._replace(transposed=True), left])}
    slices = rows | {"columns": (columns, [left, right]), "step": (tensor("F32", []), [Piece(1, [], [])])}
    for name, files in {"dcp": encode(checkpoint, {"step": 7}), "slices": encode_slices(slices)}.items():
        (folder / name).mkdir()
        for file, data in files.items():
            (folder / name / file).write_bytes(data)
    return [
        Sample("dcp/checkpoint.distcp", "dcp", wholes(checkpoint), "dcp/__1_0.distcp"),
        Sample("slices/model.safetensors", "safetensors", wholes(slices), f"slices/{slice_name(1)}"),
    ]
