"""A 1.5 TB model of 500,000 tensors, and how listing grows with tensors and with models."""

import os
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from common import TENSORFS, Row, expect, growth, medians, mounted, run, seconds, time_to_mount
from inputs import MIB, write_sharded, write_weights
from safetensors import safe_open

TENSORS = 500_000
SHARDS = 100
TENSOR_BYTES = 3_000_000


def list_with_package(folder: Path) -> list[tuple[str, str, list[int]]]:
    listing = []
    for shard in sorted(folder.glob("*.safetensors")):
        with safe_open(shard, "numpy") as file:
            for name in file.keys():  # noqa: SIM118
                tensor = file.get_slice(name)
                listing.append((name, tensor.get_dtype(), tensor.get_shape()))
    return listing


def time_ls(source: Path) -> float:
    return seconds(run, TENSORFS, "ls", source, stdout=subprocess.DEVNULL)


def long_listing(folder: Path) -> float:
    return seconds(run, "ls", "-l", folder, stdout=subprocess.DEVNULL)


def long_listing_mounted(folder: Path) -> float:
    with mounted(folder) as mount:
        return long_listing(mount.path / "model.safetensors/raw")


def tensor_rows(work: Path) -> Iterator[Row]:
    index = write_sharded(work / "large", SHARDS, TENSORS, TENSOR_BYTES)
    listed = [line.split() for line in run(TENSORFS, "ls", index).decode().splitlines()[1:]]
    wanted = [[name, dtype, "x".join(map(str, shape))] for name, dtype, shape in list_with_package(index.parent)]
    expect(sorted(row[:3] for row in listed) == sorted(wanted), "the listing agrees with the safetensors package")
    small = write_sharded(work / "small", SHARDS // 10, TENSORS // 10, TENSOR_BYTES)
    ours, few, peer = medians(
        partial(time_ls, index), partial(time_ls, small), partial(seconds, list_with_package, index.parent)
    )
    yield Row("list 500,000 tensors, `tensorfs ls`", f"{ours:.2f} s", f"safetensors {peer:.2f} s", peer / ours, 1.5)
    run("/usr/bin/time", "-f", "%M", "-o", work / "peak", TENSORFS, "ls", index, stdout=subprocess.DEVNULL)
    peak = int((work / "peak").read_text()) * 1024
    yield Row("its peak RSS", f"{peak / MIB:.0f} MiB", "160 MiB", peak / (160 * MIB), 1, True)
    yield growth("time per tensor listed, 500,000", ours / TENSORS, "50,000", few / (TENSORS // 10))
    yield growth("time to mount, 500,000 tensors", *interleave(time_to_mount, index.parent, "50,000", small.parent))

    (work / "files").mkdir()
    for name, *_ in listed:
        os.close(os.open(work / f"files/{name}.bin", os.O_CREAT))
    ours, peer = medians(partial(long_listing_mounted, index.parent), partial(long_listing, work / "files"), runs=3)
    yield Row("`ls -l` of its `raw/`, first time", f"{ours:.2f} s", f"as many files {peer:.2f} s", ours / peer, 3, True)


def interleave(trial: Callable[[Path], float], large: Path, name: str, small: Path) -> tuple[float, str, float]:
    many, few = medians(partial(trial, large), partial(trial, small), runs=15)
    return many, name, few


def model_rows(work: Path) -> Iterator[Row]:
    for count in 100, 1000:
        (work / str(count)).mkdir()
        for number in range(count):
            write_weights(work / f"{count}/m{number}.safetensors", 20, 64)
    many, name, few = interleave(time_ls, work / "1000", "100", work / "100")
    yield growth("time per model listed, 1,000", many / 1000, name, few / 100)
    yield growth("time to mount, 1,000 models", *interleave(time_to_mount, work / "1000", "100", work / "100"))


def rows(work: Path) -> Iterator[Row]:
    yield from tensor_rows(work)
    yield from model_rows(work)
