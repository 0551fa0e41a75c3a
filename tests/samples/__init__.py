"""Small model files, written from readable code with the standard library alone.

Each module is one format. It offers writers, for tests that need a particular file, and
`samples(folder)`, which writes a few valid models that between them reach all of the reader.
"""

import importlib
import pkgutil
import random
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple


class Tensor(NamedTuple):
    dtype: str
    shape: list[int]
    data: bytes  # what raw/ must hold


class Sample(NamedTuple):
    name: str  # the model's file or directory in the folder, and its directory in the mount
    format: str
    tensors: dict[str, Tensor]
    source: str = ""  # one of its files, if none is named like the directory


def noise(size: int, seed: object = 0) -> bytes:
    return random.Random(repr(seed)).randbytes(size)


def weights(count: int, seed: object = 0) -> bytes:
    """Gaussian BF16 values, which compress as trained weights do."""
    rng = random.Random(repr(seed))
    high = bytes(struct.pack("<f", rng.gauss(0, 0.02))[3] for _ in range(256))
    data = bytearray(rng.randbytes(2 * count))
    data[1::2] = data[1::2].translate(high)
    return bytes(data)


def floats(*values: float) -> bytes:
    return struct.pack(f"<{len(values)}f", *values)


def compress(data: bytes, program: str, *flags: str) -> bytes:
    """The data piped through zstd, xz or gzip."""
    return subprocess.run([program, "-c", *flags], input=data, stdout=subprocess.PIPE, check=True).stdout


def write_all(folder: Path) -> list[Sample]:
    modules = sorted(found.name for found in pkgutil.iter_modules(__path__) if found.name != "__main__")
    return [sample for name in modules for sample in importlib.import_module(f"{__name__}.{name}").samples(folder)]
