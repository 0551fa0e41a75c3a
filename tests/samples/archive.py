"""Writes tar and zip archives of a folder."""

import io
import stat
import tarfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from . import Sample, compress, noise, safetensors

MTIME = 1_600_000_000
LONG = "d" * 90 + "/" + "é" * 20  # too long for the name field of a tar header
END = bytes(1024)


class Link(NamedTuple):
    target: str
    hard: bool = False


Members = dict[str, bytes | Link]


def header(name: str, dialect: int = tarfile.PAX_FORMAT, **fields: object) -> bytes:
    """One member's header, with any extensions that it needs. The fields are those of a TarInfo."""
    info = tarfile.TarInfo(name)
    for key, value in {"mtime": MTIME, **fields}.items():
        setattr(info, key, value)
    return info.tobuf(dialect, "utf-8")


def patched(block: bytes, at: int, data: bytes) -> bytes:
    """A header with other bytes in it, and the checksum to match."""
    block = block[:at] + data + block[at + len(data) :]
    return block[:148] + b"%06o\0 " % (sum(block[:148] + block[156:]) + 256) + block[156:]


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 512)


def member(name: str, data: bytes | Link, dialect: int = tarfile.PAX_FORMAT, **fields: object) -> bytes:
    if isinstance(data, Link):
        return header(name, dialect, type=tarfile.LNKTYPE if data.hard else tarfile.SYMTYPE, linkname=data.target)
    return header(name, dialect, size=len(data), **fields) + padded(data)


def tar(members: Members, dialect: int = tarfile.PAX_FORMAT) -> bytes:
    return b"".join(member(name, data, dialect) for name, data in members.items()) + END


def zipped(members: Members, method: int = zipfile.ZIP_STORED) -> bytes:
    """A zip archive has no hard links, so those become copies."""
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as written:
        for name, data in members.items():
            data = members[data.target] if isinstance(data, Link) and data.hard else data
            info = zipfile.ZipInfo(name, (2020, 9, 13, 12, 26, 40))
            info.external_attr = ((stat.S_IFLNK if isinstance(data, Link) else stat.S_IFREG) | 0o644) << 16
            written.writestr(info, data.target if isinstance(data, Link) else data, method)
    return out.getvalue()


def sparse() -> list[bytes]:
    """The member "holes" as GNU's and as pax's sparse file: 600 bytes, and then a hole."""
    old = patched(header("holes", tarfile.GNU_FORMAT, type=b"S", size=600), 482, b"\1%011o\0" % 9000)
    records = {"GNU.sparse.major": "1", "GNU.sparse.name": "holes", "GNU.sparse.realsize": "9000"}
    data = padded(b"1\n0\n600\n") + noise(600)
    return [old + bytes(512) + padded(noise(600)), member("GNUSparseFile.0/holes", data, pax_headers=records)]


def folder() -> Members:
    return {
        "config.json": b"{}\n",
        "sub/m.safetensors": safetensors.encode(safetensors.layer(0)),
        LONG: noise(700, "long"),
        "empty": b"",
        "hard": Link("config.json", hard=True),
        "sub/soft": Link("../config.json"),
    }


def archives() -> dict[str, bytes]:
    """The folder in each kind of archive."""
    return {
        "ustar.tar": tar(folder(), tarfile.USTAR_FORMAT),
        "gnu.nemo": tar(folder(), tarfile.GNU_FORMAT),
        "pax.tar": tar(folder()),
        "pax.tgz": compress(tar(folder()), "gzip"),
        "pax.tar.zst": compress(tar(folder()), "zstd"),
        "pax.tar.xz": compress(tar(folder()), "xz", "-0"),
        "stored.dduf": zipped(folder()),
        "deflated.zip": zipped(folder(), zipfile.ZIP_DEFLATED),
    }


def samples(_: Path) -> list[Sample]:
    """An archive in a folder is no model; see archives()."""
    return []
