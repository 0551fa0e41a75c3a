"""Uncompressed tensors, against bindfs, the file itself and Python."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from common import TENSORFS, Row, dd, expect, has_peer, medians, mounted, rate, run, seconds, serving
from inputs import GIB, MIB, data_start, digest, write_weights

ONE_LINER = "import sys,ml_dtypes,safetensors as s;sys.stdout.buffer.write(s.safe_open(sys.argv[1],'np').get_tensor('t1').view('u2'))"  # noqa: E501


def read_mounted(model: Path, *flags: str) -> float:
    with mounted(model) as mount:
        return seconds(dd, mount.path / "raw/t0.bin", *flags)


def read_bound(model: Path) -> float:
    with serving("bindfs", "-f", "--multithreaded", model.parent) as mount:
        return seconds(dd, mount.path / model.name)


def rows(work: Path) -> Iterator[Row]:
    model = write_weights(work / "m.safetensors", 1, GIB)
    with mounted(model) as mount:
        expect(digest([mount.path / "raw/t0.bin"]) == digest([model], data_start(model)), "the mount gives the file")
    if has_peer("bindfs", "contrib/install-deps peers"):
        ours, peer = medians(partial(read_mounted, model), partial(read_bound, model), large=True)
        yield Row("1 GiB plain, first read, `dd bs=1M`", rate(GIB, ours), f"bindfs {rate(GIB, peer)}", peer / ours, 1)
    ours, peer = medians(partial(read_mounted, model, "iflag=direct"), partial(seconds, dd, model))
    yield Row("the same with `iflag=direct`", rate(GIB, ours), f"the file {rate(GIB, peer)}", peer / ours, 0.45)

    model = write_weights(model, 4, 32 * MIB)
    cat, python = (
        partial(run, TENSORFS, "cat", model, "raw/t1.bin"),
        partial(run, sys.executable, "-c", ONE_LINER, model),
    )
    expect(cat() == python(), "cat agrees with the safetensors package")
    with open("/dev/null", "wb") as null:
        ours, peer = medians(partial(seconds, cat, stdout=null), partial(seconds, python, stdout=null))
    yield Row(
        "one 32 MiB tensor, `tensorfs cat`", f"{ours * 1e3:.1f} ms", f"Python {peer * 1e3:.0f} ms", peer / ours, 15
    )
