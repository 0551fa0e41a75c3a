"""What the programs behind contrib/interop and contrib/bench share.

Each interop_*.py has `run(work)`, which prints a line for each comparison and raises on a
difference. Each bench_*.py has `rows(work)`, which yields `Row`s. `work` is an empty directory.
"""

import contextlib
import json
import mmap
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

TENSORFS = os.environ.get("TENSORFS", "tensorfs")
TIME_LIMIT = 900
WARM_BYTES = 3 << 29
WARM_STEP_BYTES = 1 << 20
WARM_HUGE_BYTES = 1 << 28
RUNS = int(os.environ.get("RUNS", "5"))


class Row(NamedTuple):
    work: str
    ours: str  # a figure with its unit
    peer: str  # the peer's name and figure
    ratio: float
    target: float | None  # None for a figure that is only reported
    at_most: bool = False  # whether the target is a ceiling


class Mount(NamedTuple):
    path: Path
    pid: int

    def stats(self) -> Any:
        return json.loads((self.path / ".tensorfs/stats.json").read_text())

    def peak_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def expect(holds: object, what: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {what}")


def run(*command: object, **options: Any) -> bytes:
    """Runs a command that must succeed, and returns its output unless that is redirected."""
    options = {"stdout": subprocess.PIPE, **options}
    with subprocess.Popen([str(word) for word in command], **options) as process:
        # Python's own timeout polls, which would add up to 50 ms to what is measured.
        watchdog = threading.Timer(TIME_LIMIT, process.kill)
        watchdog.start()
        output = process.communicate()[0]
        watchdog.cancel()
    expect(process.returncode == 0, f"{command[0]} exits with 0")
    return output or b""


@contextlib.contextmanager
def serving(*command: object) -> Iterator[Mount]:
    """Runs a FUSE daemon in the foreground, with a new mount point as its last argument."""
    point = Path(tempfile.mkdtemp(prefix="tensorfs-mount-"))
    daemon = subprocess.Popen([*map(str, command), point], stdout=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + TIME_LIMIT
        while not os.path.ismount(point):
            expect(daemon.poll() is None and time.monotonic() < deadline, f"{command[0]} did not mount")
            time.sleep(0.0005)
        yield Mount(point, daemon.pid)
    finally:
        subprocess.run(["fusermount3", "-uz", point], stderr=subprocess.DEVNULL, check=False)
        try:
            daemon.wait(30)
        except subprocess.TimeoutExpired:
            daemon.kill()
        point.rmdir()


def mounted(source: Path, options: str = "ro") -> contextlib.AbstractContextManager[Mount]:
    return serving(TENSORFS, "-f", "-o", options, source)


def time_to_mount(source: Path) -> float:
    start = time.perf_counter()
    with mounted(source):
        return time.perf_counter() - start


def seconds(action: Callable[..., object], *args: object, **options: object) -> float:
    start = time.perf_counter()
    action(*args, **options)
    return time.perf_counter() - start


def touched(size: int, advice: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    memory.madvise(advice)
    memory[:: mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)
    return memory


def on_warm_memory(trial: Callable[[], float]) -> float:
    """Runs the trial with free memory that is cheap to touch.

    A virtual machine may give its host each free block of 2 MiB, and pay dearly to touch it again.
    So small pages are touched and freed, but for one in each MiB that keeps its block from being whole.
    Huge pages can only be freed at the last moment.
    """
    with touched(WARM_BYTES, mmap.MADV_NORMAL) as memory:
        for start in range(0, WARM_BYTES, WARM_STEP_BYTES):
            memory.madvise(mmap.MADV_DONTNEED, start + mmap.PAGESIZE, WARM_STEP_BYTES - mmap.PAGESIZE)
        touched(WARM_HUGE_BYTES, mmap.MADV_HUGEPAGE).close()
        return trial()


def medians(*trials: Callable[[], float], runs: int = RUNS, large: bool = False) -> list[float]:
    """Runs the trials in turn, so that noise hits them alike. Each returns its own seconds."""
    os.sync()  # or writing back the inputs would take a core from the first trials
    rounds = [[on_warm_memory(trial) if large else trial() for trial in trials] for _ in range(runs)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def has_peer(program: str, how: str) -> bool:
    if not shutil.which(program):
        print(f"{program} is absent, so its rows are left out. To install it: {how}", file=sys.stderr)
    return shutil.which(program) is not None


def growth(work: str, large: float, small_name: str, small: float) -> Row:
    """A time at ten times the size, against the same at the smaller size."""

    def shown(time: float) -> str:
        return f"{time * 1e6:.3g} µs" if time < 1e-3 else f"{time * 1e3:.3g} ms" if time < 1 else f"{time:.3g} s"

    return Row(work, shown(large), f"{small_name}: {shown(small)}", large / small, 1.3, at_most=True)


def dd(path: Path, *flags: str) -> None:
    run("dd", f"if={path}", "of=/dev/null", "bs=1M", "status=none", *flags)


def rate(size: float, elapsed: float) -> str:
    return f"{size / elapsed / 1e6:,.0f} MB/s"
