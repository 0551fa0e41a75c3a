"""1 GiB of BF16 weights in one zstd frame, against zstd -dc, ratarmount and squashfuse."""

import os
import random
import shutil
import statistics
import subprocess
from collections.abc import Iterator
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


def read_tensors(model: Path) -> float:
    """Every tensor in storage order, in cat's smaller reads."""
    with mounted(model) as mount:
        return seconds(run, "cat", *(mount.path / "raw").iterdir(), stdout=subprocess.DEVNULL)


def decompress(program: str, model: Path, *flags: str) -> float:
    return seconds(run, program, "-dc", *flags, model, stdout=subprocess.DEVNULL)


def worst_order(model: Path, size: int, indexed: bool) -> tuple[float, int]:
    """The most that is decoded in name order, in reverse or shuffled, and the peak RSS."""
    decoded, peak = 0, 0
    for order in range(3):
        cache_dir = "" if indexed else f",cache_dir={model.parent}/scratch"
        with mounted(model, f"cache_size={CACHE_MIB}M{cache_dir}") as mount:
            paths = list((mount.path / "raw").iterdir())
            paths = [sorted(paths), paths[::-1], random.Random(1).sample(paths, len(paths))][order]
            run("cat", *paths, stdout=subprocess.DEVNULL)
            decoded, peak = max(decoded, mount.stats()["bytes_decoded"]), max(peak, mount.peak_bytes())
        shutil.rmtree(model.parent / "scratch", ignore_errors=True)
    return decoded / size, peak


def seeking_rows(title: str, plain: Path, model: Path, with_targets: bool) -> Iterator[Row]:
    def row(work: str, ours: str, peer: str, ratio: float, target: float, at_most: bool = False) -> Row:
        return Row(f"{title}: {work}", ours, peer, ratio, target if with_targets else None, at_most)

    size, cache = plain.stat().st_size, Path(os.environ["XDG_CACHE_HOME"], "tensorfs")
    shutil.rmtree(cache, ignore_errors=True)
    run(TENSORFS, "index", model)
    index = sum(path.stat().st_size for path in cache.iterdir())
    with mounted(model) as mount:
        expect(digest((mount.path / "raw").iterdir()) == digest([plain], data_start(plain)), f"{title} differs")
    seek, first, indexed, zstd = medians(
        partial(our_random_read, model, plain),
        partial(read_first_time, model),
        partial(read_in_order, model, "ro"),
        partial(decompress, "zstd", model),
        large=True,
    )
    peer = f"`zstd -dc` {rate(size, zstd)}"
    yield row("random 4 KiB, indexed", f"{seek * 1e3:.2f} ms", f"`zstd -dc` {zstd * 1e3:,.0f} ms", zstd / seek, 400)
    yield row("sequential, no index", rate(size, first), peer, zstd / first, 0.85)
    yield row("sequential, indexed", rate(size, indexed), peer, zstd / indexed, 1.3)
    yield row("index size", f"{index / 1024:,.0f} KiB", "the file, in %", 100 * index / model.stat().st_size, 0.5, True)
    peaks = []
    for state, target in ("no index", 2.2), ("indexed", 1.2):
        decoded, peak = worst_order(model, size, state == "indexed")
        peaks.append(peak)
        yield row(
            f"decoded in the worst order, {state}",
            f"{decoded * size / MIB:,.0f} MiB",
            "the file",
            decoded,
            target,
            True,
        )
    limit = (CACHE_MIB + 64) * MIB
    yield row(
        "peak RSS", f"{max(peaks) / MIB:.0f} MiB", f"a {CACHE_MIB} MiB cache + 64 MiB", max(peaks) / limit, 1, True
    )


def read_first_time(model: Path) -> float:
    elapsed = read_in_order(model, f"cache_dir={model.parent}/scratch")
    shutil.rmtree(model.parent / "scratch", ignore_errors=True)
    return elapsed


def peer_rows(plain: Path, model: Path) -> Iterator[Row]:
    (ours,) = medians(partial(our_random_read, model, plain))
    figure = f"{ours * 1e3:.2f} ms"
    by_cat, zstd = medians(partial(read_tensors, model), partial(decompress, "zstd", model), runs=3, large=True)
    yield Row(
        "BF16: all tensors by `cat`, indexed", rate(GIB, by_cat), f"`zstd -dc` {rate(GIB, zstd)}", zstd / by_cat, None
    )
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
    yield from seeking_rows("BF16", plain, work / "m.safetensors.zst", True)
    yield from peer_rows(plain, work / "m.safetensors.zst")
