"""Distributed checkpoints: split tensors against a plain one, converting, and many ranks."""

import gc
import io
import os
import pickle
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from common import TENSORFS, Row, dd, expect, growth, medians, rate, run, seconds, serving
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint import metadata
from torch.distributed.checkpoint.filesystem import _StorageInfo

MIB = 1 << 20
SIZE = int(os.environ.get("DCP_MIB", "512")) * MIB
LIMITED = ("prlimit", "--nofile=64", TENSORFS)
BOUND = (256 + 64) * MIB
CONVERT = "import sys,time;from torch.distributed.checkpoint.format_utils import dcp_to_torch_save as f;t=time.time();f(*sys.argv[1:]);print(time.time()-t)"  # noqa: E501


def write(folder: Path, tensor: torch.Tensor, axes: dict[str, int], ranks: int) -> Path:
    """Saves the tensor under each name, split on that axis, as that many processes would."""
    folder.mkdir()
    properties = metadata.TensorProperties(tensor.dtype)
    keys = {name: metadata.TensorStorageMetadata(properties, tensor.shape, []) for name in axes}
    stored = {}
    gc.disable()  # or it would search millions of objects again and again
    for rank in range(ranks):
        steps = {axis: tensor.shape[axis] // ranks for axis in axes.values()}
        pieces = {axis: tensor.narrow(axis, rank * step, step).contiguous().clone() for axis, step in steps.items()}
        items = {axis: io.BytesIO() for axis in pieces}
        for axis, piece in pieces.items():
            torch.save(piece, items[axis])
        path = f"__{rank}_0.distcp"
        with (folder / path).open("wb") as file:
            for name, axis in axes.items():
                size = list(pieces[axis].shape)
                start = [rank * extent * (i == axis) for i, extent in enumerate(size)]
                keys[name].chunks.append(metadata.ChunkStorageMetadata(torch.Size(start), torch.Size(size)))
                index = metadata.MetadataIndex(name, start, rank)
                stored[index] = _StorageInfo(path, file.tell(), file.write(items[axis].getbuffer()))
    with (folder / ".metadata").open("wb") as file:
        pickle.dump(metadata.Metadata(dict(keys), storage_data=stored), file)
    gc.enable()
    return folder / ".metadata"


def first_read(source: Path, name: str) -> float:
    with serving(*LIMITED, "-f", source) as mount:
        file = mount.path / "raw" / f"{name}.bin"
        file.stat()
        return seconds(dd, file)


def peak_bytes(*command: object) -> int:
    """Measured by a small process, since a child starts with the peak of its parent."""
    code = "import resource as r,subprocess as s,sys;s.run(sys.argv[1:],check=True,stdout=-3);print(r.getrusage(-1)[2])"
    return int(run(sys.executable, "-c", code, *command)) * 1024


def peak_row(*command: object) -> Row:
    peak = peak_bytes(*command)
    return Row("its peak memory", f"{peak // MIB} MiB", "the cache + 64 MiB", peak / BOUND, 1, at_most=True)


def split_rows(work: Path, tensor: torch.Tensor, ranks: int) -> Iterator[Row]:
    source = write(work / "split", tensor, {"first": 0, "last": 1}, ranks)
    for name in "first", "last":
        expect(run(*LIMITED, "cat", source, f"raw/{name}.bin") == tensor.view(torch.uint8).numpy().tobytes(), name)
    plain, first, last = medians(
        partial(first_read, work / "plain.safetensors", "plain"),
        partial(first_read, source, "first"),
        partial(first_read, source, "last"),
    )
    for name, time, target in ("first", first, 0.8), ("last", last, 0.4):
        what = f"Read a tensor that {ranks:,} ranks split on its {name} axis"
        yield Row(what, rate(SIZE, time), f"plain, {rate(SIZE, plain)}", plain / time, target)

    out = work / "out"
    extract = (*LIMITED, "extract", "--view", "export", source, out)

    def convert(ours: bool) -> float:
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        return seconds(run, *extract) if ours else float(run(sys.executable, "-c", CONVERT, source.parent, out / "x"))

    ours, peer = medians(partial(convert, True), partial(convert, False), runs=3)
    what = f"Convert {2 * SIZE // MIB:,} MiB from {ranks:,} ranks"
    yield Row(what, f"{ours:.2f} s", f"dcp_to_torch_save {peer:.2f} s", peer / ours, 2)
    yield peak_row(*extract, "--force")
    shutil.rmtree(out)
    shutil.rmtree(source.parent)


def many_pieces_rows(work: Path) -> Iterator[Row]:
    tensor = torch.arange(2048, dtype=torch.float32).view(1024, 2)
    sources = [write(work / str(count), tensor, {f"t{n}": 0 for n in range(count)}, 1024) for count in (1000, 100)]
    large, small = medians(*(partial(seconds, run, *LIMITED, "ls", path) for path in sources), runs=3)
    yield growth("Time per tensor listed, 1,024 ranks of 1,000 tensors", large / 1000, "of 100", small / 100)
    large, small = (peak_bytes(*LIMITED, "ls", path) / MIB for path in sources)
    yield Row("its peak memory", f"{large:,.0f} MiB", f"10 times {small:,.0f} MiB", large / small / 10, 1.3, True)
    row = peak_row(*LIMITED, "extract", "--view", "export", sources[0], work / "out")
    exported = load_file(work / "out/model.safetensors")
    expect(len(exported) == 1000 and all(torch.equal(found, tensor) for found in exported.values()), "the export")
    yield row._replace(work="Peak memory of converting them")


def rows(work: Path) -> Iterator[Row]:
    tensor = torch.randint(256, (SIZE,), dtype=torch.uint8).view(torch.bfloat16).view(-1, 8192)
    save_file({"plain": tensor}, work / "plain.safetensors")
    for ranks in 8, 1024:
        yield from split_rows(work, tensor, ranks)
    yield from many_pieces_rows(work)
