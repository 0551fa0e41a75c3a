"""Compares seeded random Zarr arrays with what zarr-python, numcodecs and TensorStore read."""

import itertools
import json
import os
import random
import shutil
import warnings
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import tensorstore
import zarr
from common import expect, mounted
from zarr import codecs

ARRAYS = 150  # of each version
READS = 12
DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
BLOSC_CODECS = ["lz4", "lz4hc", "blosclz", "zlib", "zstd"]
CHECKSUMS = ["crc32", "crc32c", "adler32", "fletcher32", "jenkins_lookup3"]
SMALL_FLOATS = ["bfloat16", *(f"float8_{name}" for name in ("e5m2", "e4m3fn", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"))]


def random_values(rng: random.Random, shape: list[int], dtype: Any) -> Any:
    """Small values, so that every codec finds something to compress."""
    values = np.random.default_rng(rng.getrandbits(32)).integers(0, rng.choice([2, 20, 120]), shape)
    return np.asarray(values * (1 + 0.5j) if dtype.kind == "c" else values).astype(dtype)


def random_fill(rng: random.Random, dtype: Any) -> Any:
    if dtype.kind in "iu":
        return rng.choice([0, np.iinfo(dtype).min, np.iinfo(dtype).max])
    if dtype.kind in "Mm":
        return np.array(rng.choice([0, -5, -(2**63)])).view(dtype)[()]
    if dtype.kind == "b":
        return rng.random() < 0.5
    return rng.choice([0.0, 0.1, -1e-6, np.nan, -np.inf, 1 - 2j if dtype.kind == "c" else 3.0])


def random_checksum(rng: random.Random) -> dict[str, Any]:
    name = rng.choice(CHECKSUMS)
    if name == "jenkins_lookup3":
        return {"id": name, "initval": rng.getrandbits(31)}
    return {"id": name} | ({} if name == "fletcher32" else rng.choice([{}, {"location": "start"}, {"location": "end"}]))


def random_filter(rng: random.Random, dtype: Any) -> dict[str, Any]:
    """One that can hold what random_values() gives."""
    if dtype.kind == "b":
        return {"id": "packbits"}
    types = {"dtype": dtype.str, "astype": rng.choice(["<i2", "<i4", "<i8", "<f4", "<f8"])}
    choices = [
        {"id": "astype", "decode_dtype": dtype.str, "encode_dtype": rng.choice(DTYPES[1:12])},
        {"id": "fixedscaleoffset", "scale": rng.choice([1, 10, 3.3]), "offset": rng.choice([0, 0.25]), **types},
        {"id": "delta", "dtype": dtype.str, "astype": rng.choice(["|i1", "<i2", "<i4"])},
    ]
    if dtype.kind == "f":
        choices.append({"id": "quantize", "digits": 1, "dtype": dtype.str})
        choices.append({"id": "bitround", "keepbits": rng.randint(1, 9)})
    return rng.choice(choices)


def v3_codec(config: dict[str, Any]) -> dict[str, Any]:
    return {"name": f"numcodecs.{config['id']}", "configuration": config}


def filter_options(rng: random.Random, version: int, dtype: Any, chunks: list[int]) -> dict[str, Any]:
    step, checksum = random_filter(rng, dtype), random_checksum(rng)
    options = {"dtype": dtype, "chunks": chunks, "fill_value": 1}
    if version == 2:
        return options | {
            "filters": [numcodecs.get_codec(step), numcodecs.get_codec(checksum)],
            "order": rng.choice("CF"),
        }
    shards = rng.choice([None, [2 * extent for extent in chunks]])
    return options | {"filters": [v3_codec(step)], "compressors": [v3_codec(checksum)], "shards": shards}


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
    dtype = np.dtype(rng.choice([*DTYPES, "M8[ns]", "m8[10s]"]))
    options = (v2_options if group.metadata.zarr_format == 2 else v3_options)(rng, dtype, chunks)
    # In version 3, zarr-python cannot read back a one-byte type that a filter has widened.
    readable = group.metadata.zarr_format == 2 or dtype.itemsize > 1 or dtype.kind == "b"
    if rank and readable and dtype.kind in "biuf" and rng.random() < 0.4:
        options = filter_options(rng, group.metadata.zarr_format, dtype, chunks)
    array = group.create_array(name, shape=shape, **{"fill_value": random_fill(rng, dtype)} | options)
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


def write_json(path: Path, **members: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(members))


def expect_arrays(store: Path, wanted: dict[str, Any], peer: str) -> None:
    with mounted(store) as mount:
        for name, values in wanted.items():
            little = values.byteswap() if values.dtype.byteorder == ">" else values
            expect((mount.path / "raw" / f"{name}.bin").read_bytes() == little.tobytes(), f"{store / name} differs")
    print(f"{store.name}: {len(wanted)} arrays match {peer}")


def stored_values(rng: random.Random, stored: Any, decoded: Any) -> Any:
    """Any bits, unless a float would then overflow an integer, which NumPy leaves undefined."""
    numbers = np.random.default_rng(rng.getrandbits(32))
    if decoded.kind in "iu":
        return numbers.uniform(0, 3, 40).astype(stored)
    if stored.kind == "b":
        return numbers.random(40) < 0.5
    values = np.frombuffer(rng.randbytes(400 * stored.itemsize), stored)
    return np.concatenate([numbers.uniform(0, 100, 100).astype(stored), values[~np.isnan(values)]]).astype(stored)


def compare_filters(rng: random.Random, store: Path) -> None:
    """Every filter of numbers, between every two types."""
    write_json(store / ".zgroup", zarr_format=2)
    wanted = {}
    for name, *pair in itertools.product(["astype", "delta", "fixedscaleoffset"], DTYPES[:12], DTYPES[:12]):
        if "?" in pair and name != "astype":
            continue
        decoded, stored = (np.dtype(code).newbyteorder("<" if rng.random() < 0.5 else ">") for code in pair)
        keys = ["decode_dtype", "encode_dtype"] if name == "astype" else ["dtype", "astype"]
        config: dict[str, Any] = {"id": name, keys[0]: decoded.str, keys[1]: stored.str}
        if name == "fixedscaleoffset":
            config |= {"scale": rng.choice([1, 10, 0.3]), "offset": rng.choice([0, 7, 73.15])}
        chunk, path = stored_values(rng, stored, decoded), f"{name}-{decoded.name}-{stored.name}"
        with np.errstate(all="ignore"):
            wanted[path] = numcodecs.get_codec(config).decode(chunk)
        layout = {"shape": chunk.shape, "chunks": chunk.shape, "dtype": decoded.str, "order": "C"}
        write_json(store / path / ".zarray", zarr_format=2, filters=[config], **layout)
        (store / path / "0").write_bytes(chunk.tobytes())
    expect_arrays(store, wanted, f"numcodecs {numcodecs.__version__}")


def compare_tensorstore(rng: random.Random, store: Path) -> None:
    """Small floats with any fill value, in implicit groups; in version 2 nested without saying so."""
    write_json(store / ".zgroup", zarr_format=2)
    wanted = {}
    for dtype, number in itertools.product(SMALL_FLOATS, range(80)):
        real = rng.choice([1, 1, -1]) * rng.randint(0, 64) * 2.0 ** rng.choice([rng.randint(-24, 12), -132, 122])
        fill = ["NaN", "Infinity", "-Infinity", 0.0][number] if number < 4 else real
        name, metadata = f"{dtype}/{number}", {"shape": [3, 4], "fill_value": fill}
        if number % 2:
            metadata |= {"dtype": dtype, "chunks": [2, 2], "dimension_separator": "/"}
        else:
            grid = {"name": "regular", "configuration": {"chunk_shape": [2, 2]}}
            metadata |= {"data_type": dtype, "chunk_grid": grid}
        spec = {"driver": "zarr" if number % 2 else "zarr3", "kvstore": f"file://{store / name}", "metadata": metadata}
        array = tensorstore.open(spec, create=True).result()
        array[0, :2] = np.array([2, 0.5]).astype(array.dtype.numpy_dtype)
        wanted[name] = array.read().result()
        # TensorStore saves the fill value rounded; the rounding is to be compared too.
        path = store / name / (".zarray" if number % 2 else "zarr.json")
        saved = json.loads(path.read_text()) | {"fill_value": fill}
        saved.pop("dimension_separator", None)
        write_json(path, **saved)
    expect_arrays(store, wanted, "TensorStore")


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
    compare_filters(rng, work / "filters.zarr")
    compare_tensorstore(rng, work / "tensorstore.zarr")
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
