"""Writes .npy and .npz files, and zip archives in general."""

import io
import itertools
import math
import struct
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import Sample, Tensor, compress, noise

STORED, DEFLATED = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED


def archive(members: Iterable[tuple[str, bytes]], method: int = STORED, extra: bytes = b"") -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as written:
        for name, data in members:
            info = zipfile.ZipInfo(name)
            info.compress_type, info.extra = method, extra
            written.writestr(info, data)
    return out.getvalue()


def gather(data: bytes, width: int, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> bytes:
    """The elements of a strided view, in row-major order."""
    steps = [[i * stride for i in range(count)] for count, stride in zip(shape, strides, strict=True)]
    places = ((offset + sum(parts)) * width for parts in itertools.product(*steps))
    return b"".join(data[at : at + width] for at in places)


def swapped(data: bytes, width: int) -> bytes:
    return b"".join(data[at : at + width][::-1] for at in range(0, len(data), width))


def frame(header: str, data: bytes = b"", version: int = 1) -> bytes:
    """A file from any header."""
    length = "<H" if version == 1 else "<I"
    text = header.encode()
    text += b" " * (-(len(text) + 9 + struct.calcsize(length)) % 64) + b"\n"
    return b"\x93NUMPY" + bytes([version, 0]) + struct.pack(length, len(text)) + text + data


def encode(descr: object, shape: Sequence[int], data: bytes, fortran: bool = False, version: int = 1) -> bytes:
    return frame(repr({"descr": descr, "fortran_order": fortran, "shape": tuple(shape)}), data, version)


def from_fortran(data: bytes, shape: Sequence[int]) -> bytes:
    strides = [math.prod(shape[:axis]) for axis in range(len(shape))]
    return gather(data, len(data) // math.prod(shape), shape, strides)


def arrays() -> dict[str, tuple[bytes, Tensor]]:
    """Files of each kind, with the tensor that each holds."""
    data = noise(240, "npy")
    record = [("a", "|u1"), ("", "|V3"), ("b", [("c", "<f2", (2,))])]
    return {
        "plain": (encode("<f4", [6, 10], data), Tensor("F32", [6, 10], data)),
        "layer/fortran": (
            encode("<i4", [3, 4, 5], data, True, 2),
            Tensor("I32", [3, 4, 5], from_fortran(data, [3, 4, 5])),
        ),
        "big": (encode(">c8", [30], data, version=3), Tensor("C64", [30], swapped(data, 4))),
        "record": (encode(record, [30], data), Tensor(repr(record), [30], data)),
    }


def samples(folder: Path) -> list[Sample]:
    files = arrays()
    members = [(f"{name}.npy", data) for name, (data, _) in files.items()]
    tensors = {name: tensor for name, (_, tensor) in files.items()}
    made = {
        "plain.npy": (files["plain"][0], {"array": tensors["plain"]}),
        "fortran.npy.zst": (compress(files["layer/fortran"][0], "zstd"), {"array": tensors["layer/fortran"]}),
        "stored.npz": (archive(members), tensors),
        "deflated.npz": (archive(members, DEFLATED), tensors),
    }
    for name, (data, _) in made.items():
        (folder / name).write_bytes(data)
    return [Sample(name, "numpy", held) for name, (_, held) in made.items()]
