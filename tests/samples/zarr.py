"""Writes Zarr stores. A store is a dict from each file's path to its bytes."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from . import Sample, Tensor, compress, floats, noise

Store = dict[str, bytes]
Codec = dict[str, Any]
Shape = Sequence[int]

# Our name: the name in version 3, and the kind and size in version 2.
TYPES = {
    "BOOL": ("bool", "b1"),
    **{f"I{bits}": (f"int{bits}", f"i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (f"uint{bits}", f"u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": (f"float{bits}", f"f{bits // 8}") for bits in (16, 32, 64)},
    **{f"C{bits}": (f"complex{bits}", f"c{bits // 8}") for bits in (64, 128)},
    "BF16": ("bfloat16", "V2"),
    "F8_E5M2": ("float8_e5m2", "V1"),
    "F8_E4M3": ("float8_e4m3fn", "V1"),
    "F8_E8M0": ("float8_e8m0fnu", "V1"),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", "V1"),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", "V1"),
}
STRUCT_LETTERS = dict(
    zip(["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"], "?bhiqBHIQefd", strict=True)
)
ABSENT = 2**64 - 1


def width(dtype: str) -> int:
    return int(TYPES[dtype][1][1:])


def random_tensor(dtype: str, *shape: int, seed: object = 0) -> Tensor:
    return Tensor(dtype, list(shape), noise(math.prod(shape) * width(dtype), (seed, dtype, shape)))


def codec(name: str, **configuration: Any) -> Codec:
    return {"name": name, "configuration": configuration}


LITTLE, BIG, CRC32C = codec("bytes", endian="little"), codec("bytes", endian="big"), codec("crc32c")


def sharding(shape: Shape, *codecs: Codec, index: Sequence[Codec] = (LITTLE, CRC32C), at: str = "end") -> Codec:
    return codec("sharding_indexed", chunk_shape=shape, codecs=codecs, index_codecs=index, index_location=at)


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def lz4_literals(data: bytes) -> bytes:
    """An LZ4 block without matches."""
    more = len(data) - 15
    return (bytes([len(data) << 4]) if more < 0 else b"\xf0" + b"\xff" * (more // 255) + bytes([more % 255])) + data


def blosc(data: bytes) -> bytes:
    """A Blosc buffer of one unsplit LZ4 block."""
    block = lz4_literals(data)
    return struct.pack("<4B5I", 2, 1, 0x30, 1, len(data), len(data), 24 + len(block), 20, len(block)) + block


def unpack(data: bytes, dtype: str) -> list[Any]:
    return [value for (value,) in struct.iter_unpack(dtype[0].replace("|", "<") + STRUCT_LETTERS[dtype[1:]], data)]


def pack(values: Sequence[float], dtype: str) -> bytes:
    return struct.pack(f"{dtype[0].replace('|', '<')}{len(values)}{STRUCT_LETTERS[dtype[1:]]}", *values)


def delta(data: bytes, dtype: str, astype: str) -> bytes:
    values = unpack(data, dtype)
    steps = values[:1] + [after - before for before, after in itertools.pairwise(values)]
    if astype[1] == "f":
        return pack(steps, astype)
    size = int(astype[2:])
    return b"".join((int(step) % 256**size).to_bytes(size, "big" if astype[0] == ">" else "little") for step in steps)


def encode_bytes(data: bytes, name: str, config: Codec) -> bytes:
    match name.removeprefix("numcodecs."):
        case "blosc":
            return blosc(data)
        case "zstd":
            return compress(data, "zstd")
        case "zlib":
            return zlib.compress(data)
        case "gzip":
            return gzip.compress(data, mtime=0)
        case "bz2":
            return bz2.compress(data, 1)
        case "lz4":
            return struct.pack("<I", len(data)) + lz4_literals(data)
        case "lzma" if config.get("format") == lzma.FORMAT_RAW:
            return lzma.compress(data, lzma.FORMAT_RAW, filters=config["filters"])
        case "lzma":
            return lzma.compress(data, config.get("format", lzma.FORMAT_XZ), preset=0)
        case "delta":
            return delta(data, config["dtype"], config.get("astype") or config["dtype"])
        case "shuffle":
            return b"".join(data[byte :: config["elementsize"]] for byte in range(config["elementsize"])) or data
        case "crc32c":
            return data + struct.pack("<I", crc32c(data))
        case "crc32" | "adler32":
            checksum = struct.pack("<I", zlib.crc32(data) if name.endswith("crc32") else zlib.adler32(data))
            return data + checksum if config.get("location") == "end" else checksum + data
        case "packbits":
            bits = "".join(map(str, data)) + "0" * (-len(data) % 8)
            return bytes([-len(data) % 8]) + int(bits, 2).to_bytes(len(bits) // 8, "big")
        case "fixedscaleoffset":
            values = [round((value - config["offset"]) * config["scale"]) for value in unpack(data, config["dtype"])]
            return pack(values, config["astype"])
    raise ValueError(name)


def positions(shape: Shape) -> Iterator[tuple[int, ...]]:
    return itertools.product(*map(range, shape))


def offset_of(position: Shape, shape: Shape) -> int:
    return sum(at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(position))


def blocks(tensor: Tensor, shape: Shape) -> Iterator[tuple[tuple[int, ...], Tensor]]:
    """Cuts a tensor into blocks. What hangs over an edge is zeros."""
    size, line = width(tensor.dtype), shape[-1] if shape else 1
    for place in positions([-(-whole // part) for whole, part in zip(tensor.shape, shape, strict=True)]):
        lines = []
        for inside in positions([*shape[:-1], 1] if shape else []):
            start = [block * part + at for block, part, at in zip(place, shape, inside, strict=True)]
            left = [whole - at for whole, at in zip(tensor.shape, start, strict=True)] or [1]
            begin, count = offset_of(start, tensor.shape), min(line, left[-1]) if min(left) > 0 else 0
            lines.append(tensor.data[begin * size : (begin + count) * size].ljust(line * size, b"\0"))
        yield place, Tensor(tensor.dtype, list(shape), b"".join(lines))


def transposed(tensor: Tensor, order: Shape) -> Tensor:
    size, shape = width(tensor.dtype), [tensor.shape[axis] for axis in order]
    starts = (offset_of([at[order.index(axis)] for axis in range(len(at))], tensor.shape) for at in positions(shape))
    return Tensor(tensor.dtype, shape, b"".join(tensor.data[at * size : (at + 1) * size] for at in starts))


def swapped(tensor: Tensor) -> bytes:
    word = width(tensor.dtype) // (2 if tensor.dtype[0] == "C" else 1)
    return b"".join(tensor.data[at : at + word][::-1] for at in range(0, len(tensor.data), word))


def shard(tensor: Tensor, config: Codec, fill: bytes) -> bytes:
    """The inner chunks lie last to first, with a byte between them."""
    inner = [block for _, block in blocks(tensor, config["chunk_shape"])]

    def index(numbers: list[int]) -> bytes:
        table = Tensor("U64", [len(numbers)], struct.pack(f"<{len(numbers)}Q", *numbers))
        return encode(table, config["index_codecs"], b"")

    entries, body = [ABSENT] * (2 * len(inner)), b""
    start = len(index(entries)) if config["index_location"] == "start" else 0
    for number, block in reversed(list(enumerate(inner))):
        if not is_fill(block, fill):
            data = encode(block, config["codecs"], fill)
            entries[2 * number : 2 * number + 2] = start + len(body), len(data)
            body += data + b"?"
    return index(entries) + body if start else body + index(entries)


def encode(tensor: Tensor, codecs: Sequence[Codec], fill: bytes) -> bytes:
    for step in codecs:
        name, config = step["name"], step["configuration"]
        if name == "transpose":
            tensor = transposed(tensor, config["order"])
        elif name == "bytes":
            tensor = tensor._replace(data=swapped(tensor)) if config.get("endian") == "big" else tensor
        elif name == "sharding_indexed":
            tensor = tensor._replace(data=shard(tensor, config, fill))
        else:
            tensor = tensor._replace(data=encode_bytes(tensor.data, name, config))
    return tensor.data


def is_fill(block: Tensor, fill: bytes) -> bool:
    return block.data == fill * math.prod(block.shape)


def chunk_files(
    tensor: Tensor, chunks: Shape, codecs: Sequence[Codec], fill: bytes, start: list[str], separator: str
) -> Store:
    return {
        separator.join([*start, *map(str, place)]) or "0": encode(block, codecs, fill)
        for place, block in blocks(tensor, chunks)
        if not is_fill(block, fill or bytes(width(tensor.dtype)))
    }


def document(**members: Any) -> bytes:
    return json.dumps(members).encode()


def metadata_v2(type_name: str, extents: Shape, chunk_shape: Shape, **members: Any) -> bytes:
    dtype = ("<" if width(type_name) > 1 else "|") + TYPES[type_name][1]
    usual = {"zarr_format": 2, "shape": extents, "chunks": chunk_shape, "dtype": dtype}
    return document(**usual | {"order": "C", "fill_value": 0, "filters": None, "compressor": None} | members)


def metadata_v3(type_name: str, extents: Shape, chunk_shape: Shape, **members: Any) -> bytes:
    usual = {"zarr_format": 3, "node_type": "array", "shape": extents, "data_type": TYPES[type_name][0]}
    grid = {"chunk_grid": codec("regular", chunk_shape=chunk_shape), "chunk_key_encoding": codec("default")}
    return document(**usual | grid | {"fill_value": 0, "codecs": [LITTLE]} | members)


def array_v2(tensor: Tensor, chunks: Shape, fill: bytes = b"", **members: Any) -> Store:
    """`members` go into .zarray and are obeyed. `fill` is the bytes of a fill_value other than 0."""
    codecs = [codec("transpose", order=range(len(chunks))[::-1])] if members.get("order") == "F" else []
    codecs += [BIG] if members.get("dtype", "<")[0] == ">" else []
    steps = [*members.get("filters", []), members.get("compressor")]
    codecs += [{"name": step["id"], "configuration": step} for step in steps if step]
    files = chunk_files(tensor, chunks, codecs, fill, [], members.get("dimension_separator", "."))
    return {".zarray": metadata_v2(tensor.dtype, tensor.shape, chunks, **members), **files}


def array_v3(tensor: Tensor, chunks: Shape, *codecs: Codec, fill: bytes = b"", **members: Any) -> Store:
    keys = members.get("chunk_key_encoding", codec("default"))
    start, separator = (["c"], "/") if keys["name"] == "default" else ([], ".")
    fill = fill or bytes(width(tensor.dtype))
    files = chunk_files(tensor, chunks, codecs, fill, start, keys["configuration"].get("separator", separator))
    return {"zarr.json": metadata_v3(tensor.dtype, tensor.shape, chunks, codecs=codecs, **members), **files}


def under(folder: str, store: Store) -> Store:
    return {f"{folder}/{path}": data for path, data in store.items()}


def group(version: int, members: dict[str, Store], **attributes: Any) -> Store:
    if version == 2:
        store = {".zgroup": document(zarr_format=2)} | ({".zattrs": document(**attributes)} if attributes else {})
    else:
        store = {"zarr.json": document(zarr_format=3, node_type="group", attributes=attributes)}
    for name, member in members.items():
        store |= under(name, member)
    return store


def write(folder: Path, store: Store) -> Path:
    for name, data in store.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def zipped(store: Store, method: int = zipfile.ZIP_STORED) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, data in store.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return out.getvalue()


def half_filled() -> Tensor:
    """Its last two rows are 1.5."""
    return Tensor("F32", [4, 4], floats(*range(8), *[1.5] * 8))


def sample_v2() -> tuple[Store, dict[str, Tensor]]:
    tensors = {
        "data/frames": random_tensor("U8", 2, 4, 5),
        "fortran": random_tensor("I16", 3, 5),
        "steps": random_tensor("I32", 6),
        "sparse": half_filled(),
        "implicit/scaled": Tensor("F32", [2, 2], floats(1.5, -2, 0.25, 8)),
        "mask": Tensor("BOOL", [10], bytes([1, 0, 0, 1, 1, 0, 1, 0, 0, 1])),
    }
    filters = [{"id": "delta", "dtype": "<i4", "astype": "<i4"}, {"id": "shuffle", "elementsize": 4}]
    scale = {"id": "fixedscaleoffset", "dtype": "<f4", "astype": "<i2", "scale": 4, "offset": 1}
    frames = array_v2(tensors["data/frames"], [1, 4, 5], compressor={"id": "blosc"}) | {".zattrs": document(fps=30)}
    members = {
        "data": group(2, {"frames": frames}, robot="arm"),
        "fortran": array_v2(tensors["fortran"], [3, 3], order="F", dtype=">i2", compressor={"id": "zlib"}),
        "steps": array_v2(tensors["steps"], [6], filters=filters, compressor={"id": "lz4"}),
        "sparse": array_v2(tensors["sparse"], [2, 4], floats(1.5), fill_value=1.5, dimension_separator="/"),
        "implicit/scaled": array_v2(tensors["implicit/scaled"], [2, 2], filters=[scale, {"id": "crc32"}]),
        "mask": array_v2(tensors["mask"], [10], filters=[{"id": "packbits"}]),
    }
    return group(2, members, title="sample"), tensors


def sample_v3() -> tuple[Store, dict[str, Tensor]]:
    tensors = {"sharded": half_filled(), "nested": random_tensor("U16", 3, 4), "scalar": random_tensor("C64")}
    nested = sharding([2, 2], sharding([1, 2], BIG, index=[LITTLE], at="start"))
    members = {
        "sharded": array_v3(
            tensors["sharded"],
            [4, 4],
            sharding([2, 2], LITTLE, codec("zstd")),
            fill=floats(1.5),
            fill_value="0x3fc00000",
        ),
        "nested": array_v3(tensors["nested"], [4, 4], codec("transpose", order=[1, 0]), nested, codec("gzip")),
        "scalar": array_v3(tensors["scalar"], [], LITTLE, CRC32C, fill_value=[0, 0.0], attributes={"unit": "V"}),
    }
    return group(3, members), tensors


def samples(folder: Path) -> list[Sample]:
    made = []
    for name, (store, tensors) in {"tiny-v2.zarr": sample_v2(), "tiny-v3.zarr": sample_v3()}.items():
        write(folder / name, store)
        archive = zipped(store) if "v2" in name else zipped(under(name, store), zipfile.ZIP_DEFLATED)
        (folder / f"{name}.zip").write_bytes(archive)
        made += [Sample(name, "zarr", tensors), Sample(f"{name}.zip", "zarr", tensors)]
    return made
