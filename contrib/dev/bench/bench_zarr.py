"""Reads a trajectory buffer beside TensorStore, and stores of few and of many chunks."""

import hashlib
import json
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
from common import TENSORFS, Row, dd, expect, medians, mounted, rate, run, seconds

FRAMES = 2000
FRAME_SHAPE = (240, 320, 3)
CHUNK_COUNTS = (10_000, 100_000)
SMALL_CHUNK_SHAPE = (32, 32, 4)
RAW = "raw/array.bin"


def write_frames(store: Path, count: int, shape: tuple[int, int, int]) -> bytes:
    """One Blosc-LZ4 chunk a frame: a moving scene of flat patches, noisy in part. Returns the hash."""
    rng = np.random.default_rng(0)
    blosc = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.NOSHUFFLE)
    height, width, channels = shape
    scene = rng.integers(0, 250, (height // 8, width // 8, channels), np.uint8).repeat(8, 0).repeat(8, 1)
    digest = hashlib.sha256()
    store.mkdir()
    for number in range(count):
        frame = np.roll(scene, number, axis=1)
        frame[: height // 4] += rng.integers(0, 4, (height // 4, width, channels), np.uint8)
        digest.update(frame.tobytes())
        (store / f"{number}.0.0.0").write_bytes(blosc.encode(frame))
    grid = {"shape": [count, *shape], "chunks": [1, *shape], "dtype": "|u1", "order": "C", "fill_value": 0}
    metadata = {"zarr_format": 2, **grid, "filters": None, "compressor": blosc.get_config()}
    (store / ".zarray").write_text(json.dumps(metadata))
    return digest.digest()


def check_ours(store: Path, digest: bytes) -> None:
    expect(hashlib.sha256(run(TENSORFS, "cat", store, RAW)).digest() == digest, f"cat of {store.name} differs")
    with mounted(store) as mount:
        expect(hashlib.sha256((mount.path / RAW).read_bytes()).digest() == digest, f"mounted {store.name} differs")


def time_mount(store: Path) -> float:
    with mounted(store) as mount:
        return seconds(dd, mount.path / RAW)


def time_cat(store: Path) -> float:
    return seconds(run, TENSORFS, "cat", store, RAW, stdout=subprocess.DEVNULL)


def read_with_tensorstore(store: Path) -> Any:
    import tensorstore

    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": str(store)}}
    return tensorstore.open(spec, read=True).result().read().result()


def frame_rows(work: Path) -> Iterator[Row]:
    store = work / "frames.zarr"
    digest = write_frames(store, FRAMES, FRAME_SHAPE)
    check_ours(store, digest)
    try:
        expect(hashlib.sha256(read_with_tensorstore(store)).digest() == digest, "TensorStore differs")
    except ImportError:
        print("TensorStore is absent: pip install tensorstore")
        return
    mount, cat, peer = medians(
        partial(time_mount, store), partial(time_cat, store), partial(seconds, read_with_tensorstore, store), large=True
    )
    size = FRAMES * int(np.prod(FRAME_SHAPE))
    for how, ours, target in ("through the mount", mount, 1.2), ("with `tensorfs cat`", cat, 2.0):
        name = f"{FRAMES:,} Blosc-LZ4 Zarr frames {how}"
        yield Row(name, rate(size, ours), f"TensorStore {rate(size, peer)}", peer / ours, target)


def growth_row(work: Path) -> Row:
    stores = [work / f"chunks-{count}.zarr" for count in CHUNK_COUNTS]
    for store, count in zip(stores, CHUNK_COUNTS, strict=True):
        check_ours(store, write_frames(store, count, SMALL_CHUNK_SHAPE))
    times = medians(*(partial(time_mount, store) for store in stores))
    few, many = (elapsed / count * 1e6 for elapsed, count in zip(times, CHUNK_COUNTS, strict=True))
    name = f"time per Zarr chunk, {CHUNK_COUNTS[1]:,} chunks"
    return Row(name, f"{many:.1f} µs", f"{CHUNK_COUNTS[0]:,} chunks {few:.1f} µs", many / few, 1.3, at_most=True)


def rows(work: Path) -> Iterator[Row]:
    yield from frame_rows(work)
    yield growth_row(work)
