"""Storage where each read takes 20 ms, against the same reads made one at a time."""

import os
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench_zarr import FRAME_SHAPE, RAW, write_frames
from common import TENSORFS, Row, medians, run, seconds
from inputs import write_sharded

DELAY_MS = 20


def row(work: str, report: Path, *args: object) -> Row:
    library = Path(TENSORFS).parent / "tests/support/slow_reads.so"
    slow = {"LD_PRELOAD": str(library), "SLOW_READ_MS": str(DELAY_MS), "SLOW_READ_REPORT": str(report)}
    (ours,) = medians(partial(seconds, run, TENSORFS, *args, stdout=subprocess.DEVNULL, env=os.environ | slow))
    reads = int(report.read_text().split()[0])
    serial = reads * DELAY_MS / 1000
    return Row(
        f"{work}, {DELAY_MS} ms a read", f"{ours:.2f} s", f"its {reads} reads in turn {serial:.1f} s", serial / ours, 8
    )


def rows(work: Path) -> Iterator[Row]:
    yield row("open 100 shards", work / "report", "ls", write_sharded(work / "shards", 100, 1000, 64).parent)
    write_frames(work / "frames.zarr", 500, FRAME_SHAPE)
    yield row("read 500 Zarr chunks", work / "report", "cat", work / "frames.zarr", RAW)
