"""Packed files: their size, and the cost of packing and reading them, against zstd, lmz and ZipNN."""

import importlib.util
import os
import random
import resource
import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench_loaders import copy_tensors, through_mount, unpacking_first
from common import TENSORFS, Row, dd, has_peer, medians, mounted, rate, run, seconds, serving
from huggingface_hub import hf_hub_download
from inputs import GIB, MIB, data_start, write_weights

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHARES = {
    SMOL: 67.0,
    "openai-community/gpt2": 76.5,
    "sentence-transformers/all-MiniLM-L6-v2": 83.0,
    "openai/whisper-tiny": 43.5,
}
QUIET = {"stdout": subprocess.DEVNULL}


def beside(plain: Path, suffix: str) -> Path:
    return plain.with_name(plain.name + suffix)


def pack(plain: Path) -> Path:
    beside(plain, ".tfz").unlink(missing_ok=True)
    run(TENSORFS, "pack", "--keep", plain)
    return beside(plain, ".tfz")


def zstd(plain: Path) -> Path:
    beside(plain, ".zst").unlink(missing_ok=True)
    run("zstd", "-q", plain)
    return beside(plain, ".zst")


def processor_seconds(action: Callable[..., object], *args: object) -> float:
    """What the programs that it starts take."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    action(*args)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def peak_bytes(*command: object) -> int:
    """From GNU time, since a child of this large process would start with its peak."""
    done = subprocess.run(["time", "-f", "%M", *map(str, command)], capture_output=True, check=True)
    return int(done.stderr.split()[-1]) * 1024


def read_through_mount(source: Path, name: str) -> float:
    with mounted(source, "layout=plain") as mount:
        return seconds(dd, mount.path / name)


def read_through_lmz(store: Path) -> float:
    with serving("lmz", "mount", "-q", "--verify", "--store", store) as mount:
        return seconds(dd, next(path for path in mount.path.rglob("*.safetensors") if path.is_file()))


def size_rows(work: Path) -> Iterator[Row]:
    plain = work / "model.safetensors"
    for repository, target in SHARES.items():
        shutil.copyfile(hf_hub_download(repository, plain.name), plain)
        ours, peer = (100 * make(plain).stat().st_size / plain.stat().st_size for make in (pack, zstd))
        yield Row(
            f"{Path(repository).name}: size in %", f"{ours:.1f}%", f"zstd {peer:.1f}%", ours, target, at_most=True
        )


def large_rows(work: Path) -> Iterator[Row]:
    plain = write_weights(work / "large.safetensors", 16, GIB // 16)
    packed, frame = pack(plain), zstd(plain)
    ours, peer = medians(
        partial(seconds, run, TENSORFS, "check", packed), partial(seconds, run, "zstd", "-dc", frame, **QUIET)
    )
    yield Row("1 GiB of BF16: `check`", rate(GIB, ours), f"`zstd -dc` {rate(GIB, peer)}", peer / ours, 4)

    ours, peer = medians(*(partial(read_through_mount, source, plain.name) for source in (packed, plain)), large=True)
    yield Row(
        "1 GiB: first read through the mount", rate(GIB, ours), f"uncompressed {rate(GIB, peer)}", peer / ours, 0.8
    )

    most = 0
    for offset in random.Random(0).sample(range(GIB // 16 - 4096), 8):
        with mounted(packed) as mount, (mount.path / f"raw/t{offset % 16}.bin").open("rb", buffering=0) as file:
            os.pread(file.fileno(), 4096, offset)
            most = max(most, mount.stats()["bytes_decoded"])
    yield Row(
        "1 GiB: decoded for a first 4 KiB, at most", f"{most / MIB:.2f} MiB", "1 MiB", most / MIB, 2, at_most=True
    )

    frame.unlink()
    packed.unlink()
    if has_peer("time", "apt install time"):
        for command, source in ("pack", plain), ("unpack", packed):
            peak = peak_bytes(TENSORFS, command, source) / MIB
            yield Row(f"1 GiB: memory of `{command}`", f"{peak:.0f} MiB", "1 MiB", peak, 128, at_most=True)


def lmz_rows(plain: Path, packed: Path, packing: float) -> Iterator[Row]:
    size, store = plain.stat().st_size, plain.with_name("store")
    peer = processor_seconds(run, "lmz", "add", "--store", store, plain)
    stored = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
    ours = packed.stat().st_size
    yield Row("SmolLM2: size", f"{ours / size:.1%}", f"lmz's store {stored / size:.1%}", ours / stored, None)
    yield Row("SmolLM2: processor time of `pack`", f"{packing:.2f} s", f"`lmz add` {peer:.2f} s", packing / peer, None)
    fast, slow = medians(partial(read_through_mount, packed, plain.name), partial(read_through_lmz, store), large=True)
    yield Row(
        "SmolLM2: first read through the mount",
        rate(size, fast),
        f"`lmz mount --verify` {rate(size, slow)}",
        slow / fast,
        3,
    )


def zipnn_rows(plain: Path, packed: Path) -> Iterator[Row]:
    """ZipNN works in memory, and has no checksums."""
    # It is written for a torch that still has this decorator.
    vars(importlib.import_module("torch.jit")).setdefault("script", lambda function: function)
    codec = importlib.import_module("zipnn").ZipNN(input_format="byte", bytearray_dtype="bfloat16")
    size, weights = plain.stat().st_size, bytearray(plain.read_bytes()[data_start(plain) :])
    compressed = codec.compress(weights)
    ours = packed.stat().st_size / size
    yield Row(
        "SmolLM2: size", f"{ours:.1%}", f"ZipNN {len(compressed) / size:.1%}", ours * size / len(compressed), None
    )
    fast, slow = medians(
        partial(seconds, run, TENSORFS, "check", packed), partial(seconds, codec.decompress, compressed)
    )
    yield Row("SmolLM2: `check`", rate(size, fast), f"ZipNN's `decompress` {rate(size, slow)}", slow / fast, None)


def smol_rows(work: Path) -> Iterator[Row]:
    plain = Path(shutil.copyfile(hf_hub_download(SMOL, "model.safetensors"), work / "smol.safetensors"))
    packed, frame = beside(plain, ".tfz"), beside(plain, ".zst")
    ours, peer = medians(partial(processor_seconds, pack, plain), partial(processor_seconds, zstd, plain), large=True)
    yield Row(
        "SmolLM2: processor time of `pack`", f"{ours:.2f} s", f"`zstd` {peer:.2f} s", ours / peer, 0.7, at_most=True
    )
    if has_peer("lmz", "pip install lmzip zstandard"):
        yield from lmz_rows(plain, packed, ours)
    if importlib.util.find_spec("zipnn"):
        yield from zipnn_rows(plain, packed)

    plain.unlink()
    ours, peer = medians(
        partial(through_mount, packed, copy_tensors), partial(unpacking_first, frame, copy_tensors), large=True
    )
    yield Row(
        "SmolLM2: `load_file` and a copy of each tensor",
        f"{ours:.2f} s",
        f"unpacking a .zst first {peer:.2f} s",
        peer / ours,
        None,
    )


def rows(work: Path) -> Iterator[Row]:
    for part in size_rows, large_rows, smol_rows:
        (folder := work / part.__name__).mkdir()
        yield from part(folder)
        shutil.rmtree(folder)
