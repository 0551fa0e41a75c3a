"""1 GiB of BF16 weights in one zstd frame, against zstd -dc, ratarmount and squashfuse. ZSTD may name a second zstd."""

import os
import random
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from common import TENSORFS, Row, dd, expect, has_peer, medians, mounted, on_warm_memory, rate, run, seconds, serving
from inputs import GIB, MIB, data_start, digest, write_weights

CACHE_MIB = 64
RANDOM_READS = 200


def random_read(path: Path, plain: Path, reads: int = RANDOM_READS) -> float:
    """The median time of 4 KiB reads that share no chunk, each checked against the plain file."""
    places = range(MIB, plain.stat().st_size - MIB, MIB)
    times = []
    with path.open("rb", buffering=0) as file, plain.open("rb", buffering=0) as truth:
        rng = random.Random(1)
        for place in rng.sample(places, min(reads, len(places))):
            offset = place + rng.randrange(256) * 4096
            times.append(seconds(os.pread, file.fileno(), 4096, offset))
            expect(os.pread(file.fileno(), 4096, offset) == os.pread(truth.fileno(), 4096, offset), f"{path} differs")
    return statistics.median(times)


def our_random_read(model: Path, plain: Path) -> float:
    with mounted(model) as mount:
        return random_read(mount.path / "files" / plain.name, plain)


def read_in_order(model: Path, options: str) -> float:
    with mounted(model, options) as mount:
        return seconds(dd, mount.path / "files" / model.stem)


def decompress(program: str, model: Path, *flags: str) -> float:
    return seconds(run, program, "-dc", *flags, model, stdout=subprocess.DEVNULL)


def worst_order(model: Path, size: int) -> tuple[float, int]:
    """The most that is decoded with no index in name order, in reverse or shuffled, and the peak RSS."""
    decoded, peak = 0, 0
    for order in range(3):
        with mounted(model, f"cache_size={CACHE_MIB}M,{no_index(model)}") as mount:
            paths = list((mount.path / "raw").iterdir())
            paths = [sorted(paths), paths[::-1], random.Random(1).sample(paths, len(paths))][order]
            run("cat", *paths, stdout=subprocess.DEVNULL)
            decoded, peak = max(decoded, mount.stats()["bytes_decoded"]), max(peak, mount.peak_bytes())
    return decoded / size, peak


def no_index(model: Path) -> str:
    shutil.rmtree(model.parent / "scratch", ignore_errors=True)
    return f"cache_dir={model.parent}/scratch"


def read_first_time(model: Path) -> float:
    return read_in_order(model, no_index(model))


def read_near_the_end(model: Path, plain: Path, verify: str) -> float:
    offset = plain.stat().st_size - MIB
    with mounted(model, f"verify={verify},{no_index(model)}") as mount, plain.open("rb") as truth:
        start = time.perf_counter()
        with (mount.path / "files" / plain.name).open("rb", buffering=0) as file:
            data = os.pread(file.fileno(), 4096, offset)
            elapsed = time.perf_counter() - start
        expect(data == os.pread(truth.fileno(), 4096, offset), f"{model} differs")
    return elapsed


def command_first_time(command: str, model: Path, *args: str) -> float:
    return seconds(run, TENSORFS, command, "-o", no_index(model), model, *args, stdout=subprocess.DEVNULL)


def first_rows(title: str, plain: Path, model: Path, with_targets: bool) -> Iterator[Row]:
    with mounted(model, no_index(model)) as mount:
        expect(digest((mount.path / "raw").iterdir()) == digest([plain], data_start(plain)), f"{model} differs")
    trials = {
        "`check`": (partial(command_first_time, "check", model), 1.8),
        "`index`": (partial(command_first_time, "index", model), 1.8),
        "4 KiB near the end": (partial(read_near_the_end, model, plain, "first"), 1.8),
        "the same with `verify=end`": (partial(read_near_the_end, model, plain, "end"), 20),
        "`cat`": (partial(command_first_time, "cat", model, f"files/{plain.name}"), 1),
        "all, through the mount": (partial(read_first_time, model), None),
    }
    *times, zstd = medians(*(trial for trial, _ in trials.values()), partial(decompress, "zstd", model), large=True)
    for (work, (_, target)), ours in zip(trials.items(), times, strict=True):
        figures = f"{ours * 1e3:,.0f} ms", f"`zstd -dc` {zstd * 1e3:,.0f} ms"
        yield Row(f"{title}, no index: {work}", *figures, zstd / ours, target if with_targets else None)
    size, limit = plain.stat().st_size, (CACHE_MIB + 64) * MIB
    decoded, peak = worst_order(model, size)
    yield Row(f"{title}: decoded in the worst order", f"{decoded * size / MIB:,.0f} MiB", "the file", decoded, None)
    yield Row(f"{title}: peak RSS", f"{peak / MIB:.0f} MiB", f"a {CACHE_MIB} MiB cache + 64 MiB", peak / limit, 1, True)


def decoded_row(work: str, model: Path, size: int, action: Callable[[Path], object]) -> Row:
    with mounted(model) as mount:
        action(mount.path)
        decoded = mount.stats()["bytes_decoded"]
    return Row(work, f"{decoded / MIB:.1f} MiB", "the file, in %", 100 * decoded / size, 2, True)


def indexed_rows(plain: Path, model: Path) -> Iterator[Row]:
    size, cache = plain.stat().st_size, Path(os.environ["XDG_CACHE_HOME"], "tensorfs")
    yield decoded_row("no index: decoded to list it", model, size, lambda top: run("ls", "-lR", top / "raw"))
    run(TENSORFS, "index", model)
    index = sum(path.stat().st_size for path in cache.iterdir())
    yield decoded_row(
        "indexed: decoded for 4 KiB", model, size, lambda top: random_read(top / "files" / plain.name, plain, 1)
    )
    cat, whole, zstd = medians(
        partial(seconds, run, TENSORFS, "cat", model, f"files/{plain.name}", stdout=subprocess.DEVNULL),
        partial(read_in_order, model, "ro"),
        partial(decompress, "zstd", model),
        large=True,
    )
    peer = f"`zstd -dc` {rate(size, zstd)}"
    yield Row("indexed: `cat`", rate(size, cat), peer, zstd / cat, 1.8)
    yield Row("indexed: all, through the mount", rate(size, whole), peer, zstd / whole, 1.3)
    yield Row("index size", f"{index / 1024:,.0f} KiB", "the file, in %", 100 * index / model.stat().st_size, 0.5, True)


def peer_rows(plain: Path, model: Path) -> Iterator[Row]:
    (ours,) = medians(partial(our_random_read, model, plain))
    figure = f"{ours * 1e3:.2f} ms"
    if has_peer("ratarmount", "pip install ratarmount, and contrib/install-deps peers"):
        with serving("ratarmount", "-f", model) as mount:
            peer = random_read(next(mount.path.iterdir()), plain, 15)
        yield Row("BF16: random 4 KiB, indexed", figure, f"ratarmount {peer * 1e3:.0f} ms", peer / ours, 150)
    if has_peer("squashfuse", "contrib/install-deps peers") and has_peer("mksquashfs", "contrib/install-deps peers"):
        image = model.with_suffix(".squashfs")
        run("mksquashfs", plain, image, "-comp", "zstd", "-Xcompression-level", 3, "-b", "1M", "-quiet")
        with serving("squashfuse", "-f", image) as mount:
            peer = random_read(mount.path / plain.name, plain)
            elapsed = on_warm_memory(partial(seconds, dd, mount.path / plain.name))
        yield Row("BF16: random 4 KiB, indexed", figure, f"squashfuse {peer * 1e3:.2f} ms", peer / ours, 1)
        ours = on_warm_memory(partial(read_in_order, model, "ro"))
        yield Row(
            "BF16: sequential, indexed", rate(GIB, ours), f"squashfuse {rate(GIB, elapsed)}", elapsed / ours, None
        )


def rows(work: Path) -> Iterator[Row]:
    plain = write_weights(work / "m.safetensors", 128, 8 * MIB)
    run("zstd", "-q", plain)
    yield from first_rows("BF16", plain, work / "m.safetensors.zst", True)
    yield from indexed_rows(plain, work / "m.safetensors.zst")
    yield from peer_rows(plain, work / "m.safetensors.zst")
    if "ZSTD" in os.environ:
        run(os.environ["ZSTD"], "-qf", plain)
        yield from first_rows("BF16, by $ZSTD", plain, work / "m.safetensors.zst", False)
