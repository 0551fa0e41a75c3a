"""Seek indexes that released versions wrote stay in use."""

import os
import shutil
import struct
from pathlib import Path

import harness
from samples import Tensor, noise
from samples.safetensors import encode

FIXTURES = Path(__file__).parent.parent / "fixtures"
CONTENT = b"".join(noise(600, number) + bytes(64936) for number in range(128))


def seekable_model():
    return encode({"a": Tensor("U8", [len(CONTENT)], CONTENT)})


def name_of(index):
    """An index is named by its key, which starts its table."""
    table = len(index) - 16 - int.from_bytes(index[-16:-8], "little")
    return "{:x}-{:x}-{:016x}.tfsindex".format(*struct.unpack_from("<3Q", index, table))


class Indexes(harness.Case):
    def test_good_version_1(self):
        self.assert_in_use(1)

    def test_good_version_2(self):
        self.assert_in_use(2)

    def test_good_version_3(self):
        self.assert_in_use(3)

    def assert_in_use(self, version):
        self.cache.mkdir(parents=True)
        for suffix in ("zst", "gz"):
            source = Path(shutil.copy(FIXTURES / f"v1.safetensors.{suffix}", self.src))
            os.utime(source, (1, 1))
            index = (FIXTURES / f"v{version}-{suffix}.tfsindex").read_bytes()
            path = self.cache / name_of(index)
            path.write_bytes(index)
            for offset in (len(CONTENT) - 70000, len(CONTENT) // 2, 0):
                self.assertTrue(
                    self.run_tensorfs("cat", "--offset", offset, source, "raw/a.bin").stdout == CONTENT[offset:]
                )
            self.run_tensorfs("check", source)
            # One that was not used would have been deleted or written again.
            self.assertEqual(path.read_bytes(), index)


if __name__ == "__main__":
    harness.main()
