"""Converting with cat, against torch on a tensor that is in its memory already."""

import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from common import TENSORFS, Row, expect, medians, rate, run, seconds
from safetensors.torch import save_file

SHAPE = (16384, 8192)


def row(title: str, model: Path, flags: str, peer: Callable[[], torch.Tensor], target: float | None) -> Row:
    cat = partial(run, TENSORFS, "cat", model, "w", *flags.split())
    wanted = peer().view(torch.uint8).numpy()
    expect(cat() == wanted.tobytes(), f"{title} agrees with torch")
    size = wanted.nbytes
    del wanted
    ours, theirs = medians(partial(seconds, cat, stdout=subprocess.DEVNULL), partial(seconds, peer), large=True)
    return Row(f"{title}, tensorfs cat", rate(size, ours), f"torch {rate(size, theirs)}", theirs / ours, target)


def rows(work: Path) -> Iterator[Row]:
    torch.manual_seed(0)
    model, weights = work / "model.safetensors", (torch.randn(SHAPE[0] // 16, SHAPE[1]) * 0.02).repeat(16, 1)
    save_file({"w": weights}, model)
    yield row("F32 to bf16", model, "--dtype bf16", weights.bfloat16, None)
    weights = weights.bfloat16()
    save_file({"w": weights}, model)
    yield row("BF16 to f16", model, "--dtype f16", weights.half, 1.0)
