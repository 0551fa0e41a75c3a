"""Conversion to float32 and opening a large vocabulary, against the gguf package and ggml."""

import ctypes
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from common import TENSORFS, Row, dd, expect, medians, mounted, rate, run, seconds
from interop_gguf import random_blocks, write_gguf

ROOT = Path(__file__).resolve().parents[3]
HEADLINE_TYPES = ["Q4_0", "Q8_0", "Q4_K", "Q6_K"]
TENSOR_ROWS = 16384
ROW_VALUES = 4096
KERNEL_VALUES = 1 << 16  # what a read of 256 KiB converts
KERNEL_CALLS = 1000
VOCABULARY = 300_000
NO_GGML = """ggml is absent, so the kernels have no peer. To install it:
    micromamba create -p DIR -c conda-forge 'llama.cpp=*=cpu*'
    export GGML_LIBRARY=DIR/lib/libggml-base.so"""

Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


class Dtype(ctypes.Structure):
    """struct tfs_dtype"""

    _fields_ = [
        ("id", ctypes.c_int),
        ("name", ctypes.c_char_p),
        ("block_elements", ctypes.c_uint32),
        ("block_bytes", ctypes.c_uint32),
        ("numpy", ctypes.c_char_p),
    ]


class Kernels(ctypes.Structure):
    """struct tfs_kernel"""

    _fields_ = [("run", ctypes.c_void_p), ("narrow", ctypes.c_void_p)]


def build_kernels(work: Path) -> ctypes.CDLL:
    """Our kernels as a shared object, optimised as in a default build."""
    source = ROOT / "src"
    files = [*source.glob("tensor/convert/*.c"), source / "tensor/dtype.c"]
    files += [source / f"base/{name}.c" for name in ("buf", "error", "json", "text")]
    cjson = run("pkg-config", "--cflags", "--libs", "libcjson").decode().split()
    flags = ["-std=c11", "-O2", "-ffp-contract=off", "-fstack-protector-strong", "-fPIC", "-shared", "-pthread"]
    (work / "config.h").write_text("#define _GNU_SOURCE\n")
    run(
        os.environ.get("CC", "cc"), *flags, f"-I{work}", f"-I{source}", *files, *cjson, "-lm", "-o", work / "kernels.so"
    )
    library = ctypes.CDLL(str(work / "kernels.so"))
    library.tfs_prepare_tables()
    library.tfs_avx2_kernels.restype = library.tfs_portable_kernels.restype = ctypes.POINTER(Kernels)
    return library


def our_kernels(library: ctypes.CDLL) -> Iterator[tuple[Dtype, Any]]:
    table = library.tfs_avx2_kernels() or library.tfs_portable_kernels()
    count = re.findall(r"^\tTFS_(\w+),", (ROOT / "src/tensor/dtype.h").read_text(), re.MULTILINE).index("FOREIGN")
    for dtype in (Dtype * count).in_dll(library, "tfs_dtypes"):
        if table[dtype.id].run:
            yield dtype, Kernel(table[dtype.id].run)


def ggml_kernel(library: ctypes.CDLL | None, name: str) -> Any:
    """ggml's routine for the type, which counts values where ours counts blocks; or None."""
    plain = {"F16": "ggml_fp16_to_fp32_row", "BF16": "ggml_bf16_to_fp32_row"}
    symbol = plain.get(name, "dequantize_row_" + name.lower().replace("_k", "_K"))
    return Kernel((symbol, library)) if library and hasattr(library, symbol) else None


def repeated(kernel: Any, *args: int) -> float:
    start = time.perf_counter()
    for _ in range(KERNEL_CALLS):
        kernel(*args)
    return time.perf_counter() - start


def kernel_row(dtype: Dtype, ours: Any, ggml: ctypes.CDLL | None) -> Row:
    name, blocks = dtype.name.decode(), KERNEL_VALUES // dtype.block_elements
    theirs = ggml_kernel(ggml, name)
    # No byte has bit 6, so no float or scale is an infinity or a NaN; bit 4 keeps them from being subnormal.
    stored = np.random.default_rng(0).integers(0, 256, blocks * dtype.block_bytes, np.uint8) & 0xBF | 0x10
    memory = np.zeros(KERNEL_VALUES + 16, np.float32)
    values = memory[-memory.ctypes.data % 64 // 4 :][:KERNEL_VALUES]
    buffers = stored.ctypes.data, values.ctypes.data
    work, size = f"{name} to float32, kernel alone", values.nbytes * KERNEL_CALLS
    if not theirs:
        (elapsed,) = medians(partial(repeated, ours, *buffers, blocks))
        return Row(work, rate(size, elapsed), "a floor of 4,000 MB/s", size / elapsed / 4e9, None)
    theirs(*buffers, KERNEL_VALUES)
    expected = values.tobytes()
    values[:] = 0
    ours(*buffers, blocks)
    expect(values.tobytes() == expected, f"our {name} kernel agrees with ggml's")
    elapsed, peer = medians(
        partial(repeated, ours, *buffers, blocks), partial(repeated, theirs, *buffers, KERNEL_VALUES)
    )
    target = 1.0 if name in HEADLINE_TYPES else None
    return Row(work, rate(size, elapsed), f"ggml {rate(size, peer)}", peer / elapsed, target)


def kernel_rows(work: Path) -> Iterator[Row]:
    ggml = ctypes.CDLL(os.environ["GGML_LIBRARY"]) if os.environ.get("GGML_LIBRARY") else None
    if not ggml:
        print(NO_GGML, file=sys.stderr)
    for dtype, kernel in our_kernels(build_kernels(work)):
        yield kernel_row(dtype, kernel, ggml)


def first_read(model: Path, name: str) -> float:
    with mounted(model) as mount:
        return seconds(dd, mount.path / name)


def tensor_rows(work: Path, name: str) -> Iterator[Row]:
    qtype = gguf.GGMLQuantizationType[name]
    model = write_gguf(work / f"{name}.gguf", {"w": (random_blocks(qtype, TENSOR_ROWS, ROW_VALUES), qtype)})
    dequantize = partial(gguf.quants.dequantize, gguf.GGUFReader(model).tensors[0].data, qtype)
    cat = partial(run, TENSORFS, "cat", model, "f32/w.bin")
    expected = dequantize().tobytes()
    with mounted(model) as mount:
        expect((mount.path / "f32/w.bin").read_bytes() == expected == cat(), f"{name} agrees with the gguf package")
    trials: list[Callable[[], float]] = [
        partial(first_read, model, "f32/w.bin"),
        partial(seconds, cat, stdout=subprocess.DEVNULL),
        partial(seconds, dequantize),
    ]
    by_mount, by_cat, peer = medians(*trials, large=True)
    size = len(expected)
    for how, elapsed, target in ("through the mount", by_mount, 1.5), ("tensorfs cat", by_cat, 5.0):
        yield Row(f"{name} to float32, {how}", rate(size, elapsed), f"gguf {rate(size, peer)}", peer / elapsed, target)
    model.unlink()


def vocabulary_row(work: Path) -> Row:
    qtype = gguf.GGMLQuantizationType.Q8_0
    tensors = {f"blk.{layer}.weight": (random_blocks(qtype, 1, 32), qtype) for layer in range(300)}
    model = write_gguf(work / "vocabulary.gguf", tensors, [f"token{number}" for number in range(VOCABULARY)])

    def peer_names() -> list[str]:
        return [tensor.name for tensor in gguf.GGUFReader(model).tensors]

    listed = re.findall(r"blk\.\d+\.weight", run(TENSORFS, "ls", model).decode())
    expect(listed == peer_names(), "the listing agrees with the gguf package")
    ours, peer = medians(partial(seconds, run, TENSORFS, "ls", model), partial(seconds, peer_names))
    title = f"list a GGUF with {VOCABULARY:,} vocabulary strings"
    return Row(title, f"{ours * 1e3:.1f} ms", f"gguf {peer * 1e3:,.0f} ms", peer / ours, 100.0)


def rows(work: Path) -> Iterator[Row]:
    for name in HEADLINE_TYPES:
        yield from tensor_rows(work, name)
    yield from kernel_rows(work)
    yield vocabulary_row(work)
