"""SmolLM2-135M under zstd with no index, loaded through layout=plain, against unpacking it first."""

import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import language_model
from common import Row, has_peer, medians, mounted, run, seconds
from safetensors.torch import load_file

Loader = Callable[[Path], object]


def copy_tensors(path: Path) -> object:
    return [tensor.clone() for tensor in load_file(path).values()]


def through_mount(model: Path, load: Loader) -> float:
    cache = model.parent / "scratch"
    shutil.rmtree(cache, ignore_errors=True)
    with mounted(model, f"layout=plain,cache_dir={cache}") as mount:
        return seconds(load, mount.path / model.stem)


def unpacking_first(model: Path, load: Loader) -> float:
    start = time.perf_counter()
    run("zstd", "-dq", model)
    load(model.with_suffix(""))
    elapsed = time.perf_counter() - start
    model.with_suffix("").unlink()
    return elapsed


def row(work: str, plain: Path, load: Loader) -> Row:
    run("zstd", "-q", "--rm", plain)
    model = plain.with_name(plain.name + ".zst")
    ours, peer = medians(partial(through_mount, model, load), partial(unpacking_first, model, load), large=True)
    return Row(work, f"{ours:.2f} s", f"unpacking first {peer:.2f} s", peer / ours, None)


def rows(work: Path) -> Iterator[Row]:
    folder = language_model.copy_folder(work / "smol")
    yield row("SmolLM2: `load_file` and a copy of each tensor", folder / "model.safetensors", copy_tensors)
    if has_peer(language_model.LLAMA, language_model.GET_LLAMA):
        model = language_model.write_gguf(work / "smol.gguf")
        yield row("SmolLM2: llama.cpp to its first token", model, partial(language_model.complete, tokens=1))
