"""256 MiB of BF16 weights under gzip, against rapidgzip on all cores."""

import os
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from common import TENSORFS, Row, expect, has_peer, medians, rate, run, seconds
from inputs import MIB, write_weights

SIZE = 256 * MIB


def rows(work: Path) -> Iterator[Row]:
    if not has_peer("rapidgzip", "pip install rapidgzip"):
        return
    plain, model = write_weights(work / "m.safetensors", 32, SIZE // 32), work / "m.safetensors.gz"
    run("gzip", "-k", plain)
    run(TENSORFS, "index", model)
    ours = [TENSORFS, "cat", model, f"files/{plain.name}"]
    # Given /dev/null, rapidgzip would decode nothing unless it has to count.
    theirs = ["rapidgzip", "-dc", "--count", "-P", len(os.sched_getaffinity(0)), model]
    expect(run(*ours) == plain.read_bytes(), "the gzip file differs")
    timed = partial(seconds, run, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    first, indexed, peer = medians(
        partial(timed, *ours, "-o", "cache_dir=none"), partial(timed, *ours), partial(timed, *theirs)
    )
    for state, elapsed, target in ("no index", first, None), ("indexed", indexed, 1):
        yield Row(f"gzip: `cat`, {state}", rate(SIZE, elapsed), f"rapidgzip {rate(SIZE, peer)}", peer / elapsed, target)
