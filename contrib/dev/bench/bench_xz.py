"""BF16 weights under xz: many blocks against xz -dc -T2, and one block through the spill."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench_zstd import decompress, read_first_time, worst_order
from common import Row, expect, medians, mounted, rate, run
from inputs import MIB, data_start, digest, write_weights

SIZE = 256 * MIB


def rows(work: Path) -> Iterator[Row]:
    plain, model = write_weights(work / "m.safetensors", SIZE // (8 * MIB), 8 * MIB), work / "m.safetensors.xz"
    # The blocks are as large as those of plain xz -T; the lower level only makes the input sooner.
    run("xz", "-k", "-T2", "-0", "--block-size=24MiB", plain)
    with mounted(model, "cache_dir=none") as mount:
        expect(digest((mount.path / "raw").iterdir()) == digest([plain], data_start(plain)), "the xz file differs")
    ours, peer = medians(partial(read_first_time, model), partial(decompress, "xz", model, "-T2"), runs=3)
    yield Row("multi-block xz, sequential", rate(SIZE, ours), f"`xz -dc -T2` {rate(SIZE, peer)}", peer / ours, 0.9)

    run("xz", "-kf", "-T2", "-0", f"--block-size={2 * SIZE}", plain)
    decoded, _ = worst_order(model, SIZE)
    yield Row(
        "single-block xz: decoded in the worst order", f"{decoded * SIZE / MIB:.0f} MiB", "the file", decoded, 1.2, True
    )
