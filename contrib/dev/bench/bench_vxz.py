"""Reads every tensor of a VXZ file with the neighbor filter, and of the same voxels with none."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import Row, dd, expect, medians, mounted, seconds
from numpy.typing import NDArray
from samples import vxz

Array = NDArray[Any]

VOXELS = int(os.environ.get("VXZ_VOXELS", "5000000"))
DEPTH = 8
EDGE = 1 << DEPTH
STYLE = vxz.Style(edge=EDGE, attributes=(("base_color", 3), ("metallic", 1), ("roughness", 1), ("alpha", 1)))


def sphere() -> Array:
    """A shell one voxel thick, as a voxelised mesh has."""
    radius = math.sqrt(VOXELS / (4 * math.pi))
    axis = np.arange(-int(radius) - 1, int(radius) + 2)
    squares = axis[:, None] ** 2 + axis[None, :] ** 2
    slices = []
    for x in axis:
        y, z = np.nonzero((squares >= (radius - 0.5) ** 2 - x * x) & (squares < (radius + 0.5) ** 2 - x * x))
        slices.append(np.stack([np.full_like(y, x), axis[y], axis[z]], axis=1))
    return np.concatenate(slices)


def paint(places: Array) -> Array:
    """Smooth materials, with a little noise in the colour."""
    rng = np.random.default_rng(0)
    values = 128 + 100 * np.sin(places @ rng.normal(0, 0.01, (3, 6)))
    values[:, :3] += rng.normal(0, 1, (len(places), 3))
    values[:, 5] = 255
    return np.asarray(values, np.uint8)


def morton(local: Array) -> Array:
    return np.asarray(
        sum((local[:, axis] >> bit & 1) << (3 * bit + 2 - axis) for axis in range(3) for bit in range(DEPTH))
    )


def octree(codes: Array) -> bytes:
    """Depth first is by a node's first place, and then from the root down."""
    keys, nodes = [], []
    for height in range(1, DEPTH + 1):
        parents, starts = np.unique(codes >> 3, return_index=True)
        nodes.append(np.bitwise_or.reduceat(1 << (codes & 7), starts))
        keys.append((parents << 3 * height) * DEPTH + DEPTH - height)
        codes = parents
    return bytes(np.concatenate(nodes)[np.argsort(np.concatenate(keys))].astype(np.uint8))


def against_neighbors(local: Array, values: Array) -> Array:
    grid = np.full((EDGE + 1,) * 3, -1, np.int32)
    grid[tuple(local.T + 1)] = np.arange(len(local))
    bases = np.full(len(local), -1)
    for step in vxz.STEPS:
        bases = np.where(bases < 0, grid[tuple((local + 1 - step).T)], bases)
    return np.where(bases[:, None] < 0, values, values - values[bases])


def make_chunks() -> tuple[dict[str, list[vxz.Chunk]], dict[str, bytes]]:
    """The chunks under each filter, and the tensors that they stand for."""
    places = sphere()
    codes = morton(places % EDGE)
    order = np.lexsort((codes, *(places // EDGE).T[::-1]))
    places, codes = places[order], codes[order]
    values, columns = paint(places), vxz.columns(STYLE, STYLE.interleave)
    chunks: dict[str, list[vxz.Chunk]] = {"none": [], "neighbor": []}
    for part in np.split(np.arange(len(places)), 1 + np.flatnonzero(np.diff(places // EDGE, axis=0).any(axis=1))):
        position, tree = tuple((places[part[0]] // EDGE).tolist()), octree(codes[part])
        for name, stored in {
            "none": values[part],
            "neighbor": against_neighbors(places[part] % EDGE, values[part]),
        }.items():
            streams = {key: stored[:, channels].tobytes() for key, channels in columns.items()}
            chunks[name].append(vxz.Chunk(position, [()] * len(part), {"svo": tree, **streams}))
    tensors = {f"attr/{key}": values[:, channels].tobytes() for key, channels in columns.items()}
    return chunks, {"coord": places.astype("<i4").tobytes(), **tensors}


def read_all(source: Path, tensors: dict[str, bytes]) -> float:
    with mounted(source, "cache_dir=none") as mount:
        paths = {name: mount.path / "raw" / f"{name}.bin" for name in tensors}
        elapsed = sum(seconds(dd, path) for path in paths.values())
        for name, path in paths.items():
            expect(path.read_bytes() == tensors[name], f"{source.name}: {name} differs")
    return elapsed


def rows(work: Path) -> Iterator[Row]:
    chunks, tensors = make_chunks()
    for codec, target in (("lzma", 2), ("zstd", None)):
        for name in chunks:
            (work / f"{name}.vxz").write_bytes(vxz.pack(chunks[name], STYLE._replace(filter=name, codec=codec)))
        plain, filtered = medians(*(functools.partial(read_all, work / f"{name}.vxz", tensors) for name in chunks))
        yield Row(
            f"VXZ with the neighbor filter, {len(tensors['attr/alpha']) / 1e6:.1f} million voxels, {codec}",
            f"{filtered * 1e3:,.0f} ms",
            f"filter none, {plain * 1e3:,.0f} ms",
            filtered / plain,
            target,
            at_most=True,
        )
