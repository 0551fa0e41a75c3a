"""Lists a compressed AlphaFold 3 model on two mounts that share a cache directory."""

import hashlib
import math
import os
import shutil
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import RUNS, TIME_LIMIT, Row, expect, mounted, seconds
from samples import af3

RECORDS = 405
MODEL_BYTES = int(os.environ.get("AF3_BYTES", "1100000000"))


def write_model(path: Path) -> dict[str, bytes]:
    """One zstd frame with no size: a few large tensors and many small. Returns their digests."""
    rng = np.random.default_rng(0)
    shares = [1 / rank for rank in range(1, RECORDS + 1)]
    digests = {}
    with path.open("wb") as out, subprocess.Popen(["zstd", "-q"], stdin=subprocess.PIPE, stdout=out) as zstd:
        assert zstd.stdin
        for number, share in enumerate(rng.permutation(shares) / sum(shares)):
            dtype, width = ("float32", 4) if number % 3 else ("bfloat16", 2)
            count = math.ceil(MODEL_BYTES * share / width)
            values = rng.standard_normal(count, np.float32) * np.float32(0.02)
            data = values.tobytes() if width == 4 else values.view(np.uint16)[1::2].tobytes()
            name = f"diffuser/block_{number}/weights"
            zstd.stdin.write(af3.record(name, dtype, [count], data))
            digests[name] = hashlib.sha256(data).digest()
        zstd.stdin.close()
        expect(zstd.wait(TIME_LIMIT) == 0, "zstd failed")
    return digests


def list_model(source: Path, cache: Path, digests: dict[str, bytes]) -> float:
    """The folder is mounted, so that the model is first read by the listing."""
    with mounted(source.parent, f"cache_dir={cache}") as mount:
        model = mount.path / source.name
        lines: list[str] = []
        elapsed = seconds(lambda: lines.extend((model / "tensors.tsv").read_text().splitlines()))
        expect([line.split("\t")[0] for line in lines[1:]] == list(digests), "the listing differs")
        for name in list(digests)[::50]:
            data = (model / "raw" / f"{name}.bin").read_bytes()
            expect(hashlib.sha256(data).digest() == digests[name], f"{name} differs")
    return elapsed


def rows(work: Path) -> Iterator[Row]:
    source, cache = work / "models" / "af3.bin.zst", work / "cache"
    source.parent.mkdir()
    digests = write_model(source)
    rounds = []
    for _ in range(RUNS):
        shutil.rmtree(cache, ignore_errors=True)
        rounds.append([list_model(source, cache, digests) for _ in range(2)])
    first, second = map(statistics.median, zip(*rounds, strict=True))
    yield Row(
        f"list a {MODEL_BYTES / 1e9:.1f} GB AlphaFold 3 model on a second mount",
        f"{second * 1e3:,.1f} ms",
        f"the first mount, {first * 1e3:,.0f} ms",
        first / second,
        50,
    )
