"""One zstd frame of 1 GiB and one of 10 GiB."""

import os
import random
import statistics
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench_zstd import command_first_time, read_in_order
from common import TENSORFS, Row, expect, growth, medians, mounted, run, seconds, time_to_mount
from inputs import GIB, MIB, gaussian, header

TENSOR_BYTES = 64 * MIB  # far more than zstd's window, so that repeating it changes nothing


def write_model(path: Path, gibibytes: int, tensor: bytes) -> Path:
    count = gibibytes * GIB // TENSOR_BYTES
    with subprocess.Popen(["zstd", "-q", "-T0", "-o", path], stdin=subprocess.PIPE) as zstd:
        assert zstd.stdin
        zstd.stdin.writelines([header({f"t{number}": TENSOR_BYTES for number in range(count)}), *[tensor] * count])
    return path


def random_read(model: Path, tensor: bytes) -> float:
    rng, times = random.Random(1), []
    with mounted(model) as mount:
        paths = list((mount.path / "raw").iterdir())
        for _ in range(200):
            offset = rng.randrange(TENSOR_BYTES // 4096) * 4096
            with rng.choice(paths).open("rb", buffering=0) as file:
                times.append(seconds(os.pread, file.fileno(), 4096, offset))
                expect(os.pread(file.fileno(), 4096, offset) == tensor[offset : offset + 4096], f"{model.name} differs")
    return statistics.median(times)


def rows(work: Path) -> Iterator[Row]:
    tensor = gaussian(TENSOR_BYTES, 0)
    models = []
    for size in 10, 1:
        (work / str(size)).mkdir()
        models.append(write_model(work / f"{size}/m.safetensors.zst", size, tensor))
    large, small = medians(*(partial(command_first_time, "index", model) for model in models), runs=3, large=True)
    for model in models:
        run(TENSORFS, "index", model)
    yield growth("time per GiB indexed, 10 GiB", large / 10, "1 GiB", small)
    large, small = medians(*(partial(read_in_order, model, "ro") for model in models), runs=3, large=True)
    yield growth("time per GiB read, 10 GiB", large / 10, "1 GiB", small)
    large, small = medians(*(partial(random_read, model, tensor) for model in models))
    yield growth("random 4 KiB, 10 GiB", large, "1 GiB", small)
    large, small = medians(*(partial(time_to_mount, model.parent) for model in models), runs=15)
    yield growth("time to mount, 10 GiB", large, "1 GiB", small)
