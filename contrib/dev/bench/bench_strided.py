"""Reads of transposed tensors through a mount, against a contiguous tensor of the same file."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from common import Row, dd, expect, medians, mounted, rate, seconds

SIZE = int(os.environ.get("STRIDED_MIB", "512")) << 20
CASES = [("F32", torch.float32, 8192), ("BF16", torch.bfloat16, 8192), ("BF16", torch.bfloat16, 2048)]


def as_bytes(tensor: torch.Tensor) -> bytes:
    return bytes(tensor.contiguous().view(torch.uint8).numpy().tobytes())


def first_read(path: Path, name: str) -> float:
    with mounted(path) as mount:
        file = mount.path / "raw" / f"{name}.bin"
        file.stat()
        return seconds(dd, file)


def rows(work: Path) -> Iterator[Row]:
    torch.manual_seed(0)
    path = work / "views.pt"
    for name, dtype, columns in CASES:
        stored = torch.randint(256, (SIZE,), dtype=torch.uint8).view(dtype).view(-1, columns)
        views = {"contiguous": stored, "transposed": stored.T}
        torch.save(views, path)
        with mounted(path) as mount:
            for key, view in views.items():
                expect((mount.path / "raw" / f"{key}.bin").read_bytes() == as_bytes(view), f"{key} differs")
        plain, turned = medians(*(partial(first_read, path, key) for key in views))
        work_done = f"Read a transposed {name} tensor of {columns}x{len(stored)}"
        yield Row(work_done, rate(SIZE, turned), f"contiguous, {rate(SIZE, plain)}", plain / turned, 0.2)
