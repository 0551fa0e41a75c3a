#!/usr/bin/env python3
"""Usage: untfz.py X.tfz X. Unpacks without tensorfs, as docs/tfz.md says; needs libzstd and libxxhash.

It finds the chunks by their own headers, so it also saves what is left of a damaged file.
"""

import ctypes
import mmap
import struct
import sys

zstd, xxhash = ctypes.CDLL("libzstd.so.1"), ctypes.CDLL("libxxhash.so.0")
zstd.ZSTD_decompress.restype, xxhash.XXH3_64bits_withSeed.restype = ctypes.c_size_t, ctypes.c_uint64


def checksum(data: bytes, seed: int = 0) -> int:
    return int(xxhash.XXH3_64bits_withSeed(data, ctypes.c_size_t(len(data)), ctypes.c_uint64(seed)))


def is_sound(record: bytes, length: int) -> bool:
    return len(record) == length and checksum(record[:-8]) == int.from_bytes(record[-8:], "little")


def rotate_right(low: bytes, high: bytes) -> bytes:
    """Each byte of a plane moves down by a bit, and takes the lowest bit of the next plane's."""
    down, top = low.translate(bytes(b >> 1 for b in range(256))), high.translate(b"\0\x80" * 128)
    return (int.from_bytes(down, "big") | int.from_bytes(top, "big")).to_bytes(len(low), "big")


def decode(body: bytes, length: int) -> bytes:
    end = 2 + 8 * int.from_bytes(body[:2], "little")
    room = ctypes.create_string_buffer(length)
    zstd.ZSTD_decompress(room, ctypes.c_size_t(length), body[end:], ctypes.c_size_t(len(body[end:])))
    chunk, at = bytearray(room.raw), 0
    for count, width, method in struct.iter_unpack("<IHH", body[2:end]):
        if method > 1:
            sys.exit(f"method {method} is not supported")
        planes = [bytes(chunk[at + k * count : at + (k + 1) * count]) for k in range(width)]
        for k, plane in enumerate(planes):
            chunk[at + k : at + width * count : width] = (
                rotate_right(plane, planes[(k + 1) % width]) if method else plane
            )
        at += width * count
    return bytes(chunk)


with open(sys.argv[1], "rb") as source, open(sys.argv[2], "xb") as out:
    data = mmap.mmap(source.fileno(), 0, prot=mmap.PROT_READ)
    file, found, at = data[4:24] if is_sound(data[:40], 40) else b"", set(), -1
    while (at := data.find(b"\x89TFC", at + 1)) >= 0:
        if is_sound(data[at : at + 56], 56) and (file := file or data[at + 4 : at + 24]) == data[at + 4 : at + 24]:
            version, shift, size, _, index, stored, content_sum, body_sum = struct.unpack_from(
                "<HHQQIIQQ", data, at + 4
            )
            if version == 1 and checksum(body := data[at + 56 : at + 56 + stored]) == body_sum:
                chunk = decode(body, min(1 << shift, size - (index << shift)))
                if checksum(chunk, index) == content_sum:
                    out.seek(index << shift)
                    out.write(chunk)
                    found.add(index)
    version, shift, size, _ = struct.unpack("<HHQQ", file or sys.exit("this is no packed file"))
    if version != 1:
        sys.exit(f"version {version} is not supported")
    out.truncate(size)
    if lost := [start for start in range(0, size, 1 << shift) if start >> shift not in found]:
        sys.exit(f"LOST, and left as zeros: {1 << shift} bytes at each of the offsets {lost}")
