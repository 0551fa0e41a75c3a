"""Compares seeded random Zarr arrays with what zarr-python reads from them."""

import os
import random
import shutil
import warnings
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from common import expect, mounted
from zarr import codecs

ARRAYS = 150  # of each version
READS = 12
DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
BLOSC_CODECS = ["lz4", "lz4hc", "blosclz", "zlib", "zstd"]


def random_values(rng: random.Random, shape: list[int], dtype: Any) -> Any:
    """Small values, so that every codec finds something to compress."""
    values = np.random.default_rng(rng.getrandbits(32)).integers(0, rng.choice([2, 20, 120]), shape)
    return np.asarray(values * (1 + 0.5j) if dtype.kind == "c" else values).astype(dtype)


def random_fill(rng: random.Random, dtype: Any) -> Any:
    if dtype.kind in "iu":
        return rng.choice([0, np.iinfo(dtype).min, np.iinfo(dtype).max])
    if dtype.kind == "b":
        return rng.random() < 0.5
    return rng.choice([0.0, 0.1, -1e-6, np.nan, -np.inf, 1 - 2j if dtype.kind == "c" else 3.0])


def v2_options(rng: random.Random, dtype: Any, chunks: list[int]) -> dict[str, Any]:
    dtype = dtype.newbyteorder(rng.choice("<>"))
    blosc = numcodecs.Blosc(rng.choice(BLOSC_CODECS), rng.randint(0, 9), rng.randint(0, 2))
    others = [numcodecs.Zstd(), numcodecs.Zlib(), numcodecs.GZip(), numcodecs.LZ4(), numcodecs.BZ2()]
    filters = [numcodecs.Delta(dtype.str)] if dtype.kind in "iu" and rng.random() < 0.4 else []
    filters += [numcodecs.Shuffle(dtype.itemsize)] if rng.random() < 0.3 else []
    return {
        "dtype": dtype,
        "chunks": chunks,
        "order": rng.choice("CF"),
        "filters": filters,
        "compressors": rng.choice([None, blosc, blosc, blosc, numcodecs.LZMA(preset=0), *others]),
        "chunk_key_encoding": {"name": "v2", "separator": rng.choice("./")},
    }


def v3_compressors(rng: random.Random) -> list[Any]:
    shuffle: Any = rng.choice(["noshuffle", "shuffle", "bitshuffle"])
    name: Any = rng.choice(BLOSC_CODECS)
    known = [codecs.BloscCodec(cname=name, shuffle=shuffle), codecs.ZstdCodec(), codecs.GzipCodec()]
    return rng.sample([*known, codecs.Crc32cCodec()], rng.randint(0, 2))


def v3_options(rng: random.Random, dtype: Any, chunks: list[int]) -> dict[str, Any]:
    def transposes() -> list[Any]:
        return [codecs.TransposeCodec(order=rng.sample(range(len(chunks)), len(chunks)))] * rng.randint(0, 2)

    endian: Any = rng.choice(["little", "big"])
    chain = [*transposes(), codecs.BytesCodec(endian=endian), *v3_compressors(rng)]
    for _ in range(rng.choice([0, 0, 1, 1, 2]) if chunks else 0):
        location: Any = rng.choice(["start", "end"])
        chain = [codecs.ShardingCodec(chunk_shape=chunks, codecs=chain, index_location=location)]
        chain += v3_compressors(rng) if rng.random() < 0.2 else []
        chunks = [extent * rng.randint(1, 2) for extent in chunks]
    at = sum(isinstance(step, codecs.TransposeCodec) for step in chain)
    return {
        "dtype": dtype,
        "chunks": chunks,
        "filters": chain[:at],
        "serializer": chain[at],
        "compressors": chain[at + 1 :],
        "chunk_key_encoding": {"name": rng.choice(["default", "v2"]), "separator": rng.choice("./")},
    }


def add_array(rng: random.Random, group: Any, name: str) -> None:
    rank = rng.choice([0, 1, 2, 2, 3, 3, 4])
    shape = [rng.randint(1, [0, 20_000, 200, 40, 14][rank]) for _ in range(rank)]
    chunks = [rng.choice([extent, rng.randint(extent // 4 + 1, extent + 2)]) for extent in shape]
    dtype = np.dtype(rng.choice(DTYPES))
    options = (v2_options if group.metadata.zarr_format == 2 else v3_options)(rng, dtype, chunks)
    array = group.create_array(name, shape=shape, fill_value=random_fill(rng, dtype), **options)
    written = [rng.choice([extent, rng.randint(1, extent)]) for extent in shape]
    array[tuple(map(slice, written))] = random_values(rng, written, dtype)


def compare(rng: random.Random, group: Any, model: Path) -> None:
    for name, array in sorted(group.arrays()):
        values = np.asarray(array[...])
        wanted = values.astype(values.dtype.newbyteorder("<")).tobytes()
        path = model / "raw" / f"{name}.bin"
        with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
            for _ in range(READS):
                begin, end = sorted(rng.sample(range(len(wanted) + 1), 2))
                got = os.pread(file.fileno(), end - begin, begin)
                expect(got == wanted[begin:end], f"{path} differs in [{begin}, {end}): {array.metadata}")
        expect(path.read_bytes() == wanted, f"{path} differs: {array.metadata}")


def small_store(folder: Path) -> Path:
    """A small trajectory buffer with episodes that end at steps 5 and 12."""
    path = folder / "buffer.zarr"
    group = zarr.open_group(path, mode="w", zarr_format=2)
    frames = random_values(random.Random(0), [12, 24, 32, 3], np.dtype("u1"))
    blosc = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.NOSHUFFLE)
    image = group.create_array(
        "data/image", shape=(20, 24, 32, 3), chunks=(1, 24, 32, 3), dtype="u1", compressors=blosc
    )
    image[:12] = frames
    group.create_array("meta/episode_ends", data=np.array([5, 12], "<i8"), compressors=None)
    return path


def run(work: Path) -> None:
    rng = random.Random(int(os.environ.get("SEED", "0")))
    warnings.filterwarnings("ignore", module="zarr")
    for version in 2, 3:
        store = work / f"v{version}.zarr"
        options: dict[str, Any] = {"mode": "w", "zarr_format": version}
        group = zarr.open_group(store, **options)
        for number in range(ARRAYS):
            add_array(rng, group, f"a{number}")
        for source in store, Path(shutil.make_archive(str(store), "zip", store)):
            with mounted(source, "cache_size=1M") as mount:
                compare(rng, group, mount.path)
            print(f"{source.name}: {ARRAYS} random arrays match zarr-python {zarr.__version__}")
