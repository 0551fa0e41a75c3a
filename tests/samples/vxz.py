"""Writes VXZ files: `split` makes the chunks, which a test may then damage, and `pack` the file."""

import itertools
import json
import lzma
import random
import struct
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from . import Sample, Tensor, compress

Place = tuple[int, ...]
Voxels = dict[Place, bytes]  # all channels of each voxel, side by side

FILTERS = ("none", "parent", "neighbor")
INTERLEAVES = ("none", "as_is", "all")
CODECS = ("none", "deflate", "lzma", "zstd")
STEPS = ((1, 1, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0), (0, 0, 1), (0, 1, 0), (1, 0, 0))


class Style(NamedTuple):
    filter: str = "none"
    interleave: str = "as_is"
    codec: str = "none"
    edge: int = 8
    attributes: tuple[tuple[str, int], ...] = (("base_color", 3), ("alpha", 1), ("uv", 2))


class Chunk(NamedTuple):
    position: Place
    places: list[Place]
    streams: dict[str, bytes]  # not yet compressed


def scatter(count: int, low: Place, high: Place, channels: int = 6, seed: object = 0) -> Voxels:
    """At most `count` voxels in a box."""
    rng = random.Random(repr(seed))
    return {tuple(map(rng.randrange, low, high)): rng.randbytes(channels) for _ in range(count)}


def corner(place: Place, bit: int) -> int:
    return sum((value >> bit & 1) << shift for value, shift in zip(place, (2, 1, 0), strict=True))


def minus(row: bytes, base: bytes) -> bytes:
    return bytes((a - b) % 256 for a, b in zip(row, base, strict=True))


def nodes(places: list[Place], height: int) -> list[list[Place]]:
    """For each node of the octree, depth first: the first voxel of each child."""
    children = [list(group) for _, group in itertools.groupby(places, lambda place: corner(place, height - 1))]
    below = [node for child in children for node in nodes(child, height - 1)] if height > 1 else []
    return [[child[0] for child in children], *below]


def octree(places: list[Place], height: int) -> bytes:
    children = [(at, list(group)) for at, group in itertools.groupby(places, lambda place: corner(place, height - 1))]
    below = [octree(child, height - 1) for _, child in children] if height > 1 else []
    return bytes([sum(1 << at for at, _ in children)]) + b"".join(below)


def filtered(voxels: Voxels, places: list[Place], name: str, depth: int) -> list[bytes]:
    if name == "parent":
        pairs = [pair for node in nodes(places, depth) for pair in itertools.pairwise(node)]
        return [voxels[places[0]], *(minus(voxels[place], voxels[before]) for before, place in pairs)]
    if name == "none":
        return [voxels[place] for place in places]
    inside, rows = set(places), []
    for x, y, z in places:
        bases = [base for dx, dy, dz in STEPS if (base := (x - dx, y - dy, z - dz)) in inside]
        rows.append(minus(voxels[x, y, z], voxels[bases[0]]) if bases else voxels[x, y, z])
    return rows


def columns(style: Style, interleave: str) -> dict[str, slice]:
    """The channels that each stream holds."""
    found: dict[str, slice] = {}
    start = 0
    for name, channels in style.attributes:
        if interleave == "none":
            found |= {f"{name}_{i}": slice(start + i, start + i + 1) for i in range(channels)}
        else:
            found[name] = slice(start, start + channels)
        start += channels
    return {"attr": slice(0, start)} if interleave == "all" else found


def split(voxels: Voxels, style: Style) -> list[Chunk]:
    depth = style.edge.bit_length() - 1
    groups: dict[Place, list[Place]] = {}
    for place in sorted(voxels, key=lambda place: [corner(place, bit) for bit in reversed(range(depth))]):
        groups.setdefault(tuple(value >> depth for value in place), []).append(place)
    chunks = []
    for position, places in sorted(groups.items()):
        rows = filtered(voxels, places, style.filter, depth)
        streams = {key: b"".join(row[part] for row in rows) for key, part in columns(style, style.interleave).items()}
        chunks.append(Chunk(position, places, {"svo": octree(places, depth), **streams}))
    return chunks


def squeeze(data: bytes, codec: str) -> bytes:
    if codec == "deflate":
        return zlib.compress(data)[2:-4]
    if codec == "lzma":
        return lzma.compress(data, lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA2, "preset": 0}])
    return compress(data, "zstd", "--no-check", f"--stream-size={len(data)}") if codec == "zstd" else data


def lay_out(chunks: list[Chunk], style: Style) -> tuple[dict[str, Any], bytes]:
    """The header, and what follows it."""
    table, data = [], bytearray()
    for chunk in chunks:
        entry, start = {}, len(data)
        for key, stream in chunk.streams.items():
            packed = squeeze(stream, style.codec)
            entry[key] = [len(data) - start, len(packed)]
            data += packed
        table.append(entry | {"idx": list(chunk.position), "ptr": [start, len(data) - start]})
    header = {
        "num_voxel": sum(len(chunk.places) for chunk in chunks),
        "chunk_size": style.edge,
        "filter": style.filter,
        "compression": style.codec,
        "compression_level": 1,
        "attr_interleave": style.interleave,
        "attr": style.attributes,
        "chunks": table,
    }
    return header, bytes(data)


def frame(header: object, data: bytes = b"") -> bytes:
    text = json.dumps(header).encode()
    return b"VXZ\0" + struct.pack(">I", 8 + len(text)) + text + data


def pack(chunks: list[Chunk], style: Style) -> bytes:
    return frame(*lay_out(chunks, style))


def tensors(voxels: Voxels, chunks: list[Chunk], style: Style) -> dict[str, Tensor]:
    places = [place for chunk in chunks for place in chunk.places]
    found = {"coord": Tensor("I32", [len(places), 3], b"".join(struct.pack("<3i", *place) for place in places))}
    for name, part in columns(style, "as_is").items():
        data = b"".join(voxels[place][part] for place in places)
        found[f"attr/{name}"] = Tensor("U8", [len(places), part.stop - part.start], data)
    return found


def encode(voxels: Voxels, style: Style) -> tuple[bytes, dict[str, Tensor]]:
    chunks = split(voxels, style)
    return pack(chunks, style), tensors(voxels, chunks, style)


def samples(folder: Path) -> list[Sample]:
    voxels = scatter(150, (-4, 0, 0), (12, 6, 6))
    made = []
    for style in (
        Style("none", "all", "none"),
        Style("parent", "none", "deflate"),
        Style("neighbor", "as_is", "lzma"),
        Style("neighbor", "all", "zstd"),
    ):
        data, expected = encode(voxels, style)
        made.append(Sample(f"voxels-{style.codec}.vxz", "vxz", expected))
        (folder / made[-1].name).write_bytes(data)
    return made
