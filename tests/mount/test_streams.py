"""Compressed models at the edges: cut off, in tiny frames, and with indexes that others wrote."""

import gzip
import os

import harness
from samples import Tensor, compress, noise, weights
from samples.safetensors import encode, frame

MIB = 1 << 20


def model(size):
    """A tensor's bytes, which compress quickly and well, and the file that holds them as `a`."""
    content = (noise(3001) * (size // 3001 + 1))[:size]
    return content, encode({"a": Tensor("U8", [size], content)})


def crc64(data):
    crc = ones = (1 << 64) - 1
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xC96C5795D7870F42 if crc & 1 else 0)
    return crc ^ ones


class Streams(harness.Case):
    def index(self):
        (path,) = self.cache.glob("*.tfsindex")
        return path

    def test_good_a_partial_index_does_not_replace_a_fuller_one(self):
        content, data = model(16 * MIB)
        source = self.write("m.safetensors.zst", compress(data, "zstd"))
        with self.mount(source) as mnt:
            self.assertEqual(harness.read_at(mnt / "raw/a.bin", 6 * MIB, 9), content[6 * MIB :][:9])
            self.run_tensorfs("index", source)
            whole = self.index().read_bytes()
        self.assertTrue(self.index().read_bytes() == whole)

    def test_bad_index_that_has_all_pieces_of_an_unfinished_frame(self):
        _, data = model(2 * MIB)
        source = self.write("m.safetensors.zst", compress(data, "zstd", f"--stream-size={len(data)}"))
        self.run_tensorfs("index", source)
        good = self.index().read_bytes()
        start = len(good) - 16 - int.from_bytes(good[-16:-8], "little")
        table = bytearray(good[start:-16])
        complete = 3 * 8 + 1 + 2 * 8 + 4 * 8  # after the key, `ended`, two counts and the frame's extent
        self.assertEqual(table[complete], 1)
        table[complete] = 0
        self.index().write_bytes(good[:start] + table + good[-16:-8] + crc64(table).to_bytes(8, "little"))
        self.run_tensorfs("index", source)
        self.assertEqual(self.index().read_bytes(), good)

    def test_good_a_reader_of_a_cut_file_is_handed_its_piece(self):
        """Had it to look in the cache, others could evict the piece first, time after time."""
        content, data = model(8 * MIB)
        source = self.write("m.safetensors.xz", compress(data, "xz", "-0", "-T1")[:-60])
        with self.mount(source, "cache_size=1M,cache_dir=none,verify=end") as mnt:
            with self.assertRaisesRegex(OSError, "Input/output error"):
                harness.read_at(mnt / "raw/a.bin", len(content) - 1, 1)
            with open(mnt / "raw/a.bin", "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
                hits = self.stats(mnt)["cache"]["hits"]
                self.assertEqual(os.pread(file.fileno(), 9, 2 * MIB), content[2 * MIB :][:9])
                self.assertEqual(self.stats(mnt)["cache"]["hits"], hits)
            self.assert_fault(mnt, "truncated")

    def test_bad_index_of_a_file_whose_middle_frame_was_rewritten(self):
        """A restart point holds the old bytes that a match copies, so the piece's own checksum agrees with them."""
        for value, command in ((1, "index"), (2, "ls")):
            row = bytes([value]) + noise(8191)
            middle = row + noise(MIB, 1) + row + noise(MIB // 4, 2)
            data = encode({"a": Tensor("U8", [len(middle) + MIB], noise(MIB // 2, 3) + middle + noise(MIB // 2, 4))})
            start = data.index(middle)
            parts = data[:start], middle, data[start + len(middle) :]
            source = self.write("m.safetensors.zst", b"".join(compress(part, "zstd", "--long=23") for part in parts))
            os.utime(source, (1, 1))
            self.run_tensorfs(command, source)
            where = ("--offset", MIB // 2 + len(row) + MIB, "--length", 1)
            self.assertEqual(self.run_tensorfs("cat", *where, source, "raw/a.bin").stdout, bytes([value]))
        self.index()

    def test_good_memory_stays_near_the_cache_with_small_frames_and_shards(self):
        size, count = 16 << 10, 3000
        tensor = Tensor("BF16", [size // 2], weights(size // 2))
        header = frame({"a": {"dtype": "U8", "shape": [size * count], "data_offsets": [0, size * count]}})
        self.write("frames.safetensors.zst", compress(header, "zstd") + compress(tensor.data, "zstd") * count)
        for n in range(1, count + 1):
            self.write(f"shards-{n}-of-{count}.safetensors.gz", gzip.compress(encode({f"t{n}": tensor}), 1))
        for name in ("frames.safetensors.zst", "shards.safetensors.gz"):
            with self.mount(options="cache_size=64M,cache_dir=none") as mnt:
                self.assertEqual(sum(len(path.read_bytes()) for path in (mnt / name / "raw").iterdir()), size * count)
                if not harness.SANITIZED:
                    self.assertLess(harness.resident_bytes(self.daemon, "VmHWM"), (64 + 64) * MIB)

    def test_good_a_frame_for_each_byte(self):
        content, data = model(10000)
        members = [gzip.compress(bytes([byte])) for byte in range(256)]
        source = self.write("m.safetensors.gz", b"".join(members[byte] for byte in data))
        self.assertEqual(self.run_tensorfs("cat", "-o", "cache_size=1M", source, "raw/a.bin").stdout, content)


if __name__ == "__main__":
    harness.main()
