"""Compressed models: how much is decoded, the seek index, and the spill."""

import contextlib
import functools
import os
import random
import resource
import signal
import subprocess
from pathlib import Path

import harness
from samples import Tensor, compress, noise, weights, zarr
from samples.safetensors import encode, frame

MIB = 1 << 20
PIECE = MIB // 2
TENSORS = {f"t{n * 7 % 16}": Tensor("BF16", [2 * MIB], weights(2 * MIB, n)) for n in range(16)}
DATA = encode(TENSORS)
SUFFIXES = {"zstd": "zst", "xz": "xz", "gzip": "gz"}


@functools.cache
def compressed(program, *flags):
    return compress(DATA, program, *flags)


@functools.cache
def repetitive():
    """Tensors that xz compresses quickly, and whose every byte is a match far back."""
    block = noise(3001)
    tensors = {name: Tensor("U8", [4 * MIB], (name.encode() + block * 1400)[: 4 * MIB]) for name in TENSORS}
    return tensors, encode(tensors)


class Seeking(harness.Case):
    def model(self, program="zstd", *flags):
        return self.write(f"m.safetensors.{SUFFIXES[program]}", compressed(program, *flags))

    def indexes(self):
        return sorted(self.cache.glob("*.tfsindex"))

    def decoded_by(self, source, names, options="", tensors=TENSORS):
        with self.mount(source, f"cache_size=16M,{options}") as mnt:
            for name in names:
                self.assertTrue((mnt / f"raw/{name}.bin").read_bytes() == tensors[name].data, name)
            stats = self.stats(mnt)
        return stats["bytes_decoded"] / len(DATA)

    def orders(self):
        return sorted(TENSORS), list(TENSORS)[::-1], random.Random(1).sample(list(TENSORS), len(TENSORS))

    def test_good_listing_decodes_only_the_header(self):
        for program, data in (("zstd", compressed("zstd")), ("gzip", compressed("gzip", "-1"))):
            with self.mount(self.write(f"{program}.safetensors", data)) as mnt:
                self.assertEqual(len(os.listdir(mnt / "raw")), 16)
                self.assertLessEqual(self.stats(mnt)["bytes_decoded"], PIECE)
                self.assertLess(self.stats(mnt)["source_bytes_read"], 2 * MIB)
        self.assertEqual(self.indexes(), [])

    def test_good_any_order_decodes_little_twice(self):
        for source in self.model(), self.model("gzip", "-1"):
            for number, order in enumerate(self.orders()):
                self.assertLessEqual(self.decoded_by(source, order, f"cache_dir={self.tmp}/{number}"), 2.2)
                self.assertLessEqual(self.decoded_by(source, order, "cache_dir=none"), 2.2)
            self.run_tensorfs("index", source)
            for order in self.orders():
                self.assertLessEqual(self.decoded_by(source, order), 1.2)

    def test_good_one_xz_block_is_decoded_once_through_the_spill(self):
        tensors, data = repetitive()
        source = self.write("m.safetensors.xz", compress(data, "xz", "-0", "-T1"))
        for order in self.orders():
            self.assertLessEqual(self.decoded_by(source, order, tensors=tensors), 1.01)
        self.assertGreater(self.decoded_by(source, self.orders()[1][:8], "spill_size=0", tensors), 1.5)
        self.assertEqual(set(self.cache.iterdir()), set(self.indexes()))

    def test_good_a_failing_disk_costs_only_speed(self):
        tensors, data = repetitive()
        source = self.write("m.safetensors.xz", compress(data, "xz", "-0", "-T1"))
        self.decoded_by(source, ["t9", "t0"], f"cache_dir={source}/not-a-directory", tensors)
        small_disk = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (MIB, MIB))
        with self.mount(source, "cache_size=4M", preexec_fn=small_disk) as mnt:
            for name in ("t9", "t0", "t2"):
                self.assertTrue((mnt / f"raw/{name}.bin").read_bytes() == tensors[name].data)

    def test_good_frames_and_blocks_are_free_points(self):
        tensors, data = repetitive()
        frames = []
        for at in range(0, len(data), MIB):
            part = data[at : at + MIB]
            frames.append(compress(part, "zstd", f"--stream-size={len(part)}"))
        for content in (b"".join(frames), compress(data, "xz", "-0", "--block-size=1MiB")):
            self.assertLess(self.decoded_by(self.write("m.safetensors", content), ["t9"], tensors=tensors), 0.1)

    def test_good_a_random_read_decodes_one_piece_and_nothing_ahead(self):
        source = self.model()
        self.run_tensorfs("index", source)
        self.assertLess(self.indexes()[0].stat().st_size, source.stat().st_size * 0.005)
        with self.mount(source) as mnt:
            for name in TENSORS:
                self.assertEqual(
                    harness.read_at(mnt / f"raw/{name}.bin", MIB + 99, 4096), TENSORS[name].data[MIB + 99 :][:4096]
                )
            self.assertLessEqual(self.stats(mnt)["bytes_decoded"], 17 * PIECE)

    def test_good_a_sequential_reader_is_read_ahead_into_the_next_tensor(self):
        source = self.model()
        self.run_tensorfs("index", source)
        with self.mount(source) as mnt:
            for name in list(TENSORS)[:9]:
                (mnt / f"raw/{name}.bin").read_bytes()
            self.assert_soon(lambda: self.stats(mnt)["bytes_decoded"] >= 38 * MIB)

    def test_good_a_scan_of_more_than_the_cache_does_not_flush_it(self):
        zstd, gzip = self.model(), self.model("gzip", "-1")
        self.run_tensorfs("index", self.src)
        few, whole = range(12 * MIB), range(len(DATA), 80 * MIB)
        # After a slow read, zstd's decoders may take half of the cache. Those of gzip are small.
        for source, cache, kept in ((zstd, "32M", few), (zstd, "130M", whole), (gzip, "80M", whole)):
            with self.mount(source, f"cache_size={cache}") as mnt:
                self.assertTrue((mnt / "files/m.safetensors").read_bytes() == DATA)
                self.assertIn(self.stats(mnt)["cache"]["bytes"], kept)

    def test_good_a_file_that_fits_the_cache_is_decoded_once(self):
        for source in self.model(), self.model("gzip", "-1"):
            self.assertLessEqual(self.decoded_by(source, self.orders()[2], "cache_size=96M"), 1.001)

    def test_good_a_loader_that_overfills_the_cache_finds_the_first_tensors_there(self):
        with self.mount(self.model(), "cache_size=60M,threads=2") as mnt:
            self.assertTrue((mnt / "files/m.safetensors").read_bytes() == DATA)
            self.assertLess(self.stats(mnt)["bytes_decoded"], 1.4 * len(DATA))

    def test_good_every_worker_is_five_nice_levels_below_the_daemon(self):
        with self.mount(self.model(), "threads=8") as mnt:
            self.assertTrue((mnt / "files/m.safetensors").read_bytes() == DATA)
            own, levels = os.getpriority(os.PRIO_PROCESS, self.daemon), set()
            for thread in os.listdir(f"/proc/{self.daemon}/task"):
                with contextlib.suppress(ProcessLookupError):
                    levels.add(os.getpriority(os.PRIO_PROCESS, int(thread)))
            self.assertEqual(levels, {own, min(own + 5, 19)})

    def test_good_a_scan_of_large_zarr_chunks_decodes_each_once(self):
        data = DATA[: 25 * 300_000] + bytes(300_000) + DATA[: 30 * 300_000 + 7]
        store = zarr.array_v2(Tensor("U8", [len(data)], data), [300_000], compressor={"id": "zlib"})
        store.pop("25", None)
        with self.mount(zarr.write(self.src / "a.zarr", store), "cache_size=8M") as mnt:
            self.assertTrue((mnt / "raw/array.bin").read_bytes() == data)
            self.assertEqual(self.stats(mnt)["bytes_decoded"], 56 * 300_000)

    def test_good_two_readers_keep_their_own_decoders(self):
        tensors, data = repetitive()
        source = self.write("m.safetensors.xz", compress(data, "xz", "-0", "-T1"))
        with self.mount(source, "cache_size=4M,spill_size=0,verify=end") as mnt:
            for offset in range(32 * MIB, len(data) - MIB, MIB):
                for at in (offset, offset - 32 * MIB):
                    self.assertEqual(harness.read_at(mnt / "files/m.safetensors", at, 99), data[at : at + 99])
            self.assertLess(self.stats(mnt)["bytes_decoded"], 1.6 * len(data))

    def test_good_a_quick_look_decodes_little(self):
        source = self.model()
        for name in list(TENSORS)[5], list(TENSORS)[-2]:
            self.assertLess(self.decoded_by(source, [name], "verify=end"), 0.15)

    def test_good_one_process_for_each_tensor_repeats_no_pass(self):
        for source in self.model(), self.model("gzip", "-1"):
            self.assertLess(sum(self.decoded_by(source, [name]) for name in list(TENSORS)[:8]), 1.7)

    def test_good_a_pass_over_gzip_goes_on_in_the_next_process(self):
        source = self.model("gzip", "-1")
        self.assertLess(self.decoded_by(source, list(TENSORS)[8:9], "verify=end"), 0.7)
        self.assertLess(self.decoded_by(source, list(TENSORS)[:1]), 0.6)

    def test_bad_checksum_of_gzip_is_found_by_the_process_that_gets_there(self):
        data = compressed("gzip", "-1")
        source = self.write("m.safetensors.gz", data[:-8] + bytes([data[-8] ^ 1]) + data[-7:])
        self.decoded_by(source, list(TENSORS)[8:9], "verify=end")
        done = self.run_tensorfs("cat", source, f"raw/{list(TENSORS)[0]}.bin", status=1)
        self.assertIn(b"checksum mismatch", done.stderr)

    def test_good_files_read_by_turns_keep_their_decoders(self):
        tensors, data = repetitive()
        packed = compress(data, "xz", "--lzma2=preset=0,dict=64M")
        for number in range(8):
            self.write(f"{number}.safetensors.xz", packed)
        with self.mount(options="verify=end") as mnt:
            for name, tensor in tensors.items():
                for number in range(8):
                    self.assertTrue((mnt / f"{number}.safetensors.xz/raw/{name}.bin").read_bytes() == tensor.data)
            self.assertLess(self.stats(mnt)["bytes_decoded"], 8 * 1.6 * len(data))

    def test_good_an_index_serves_a_copy_elsewhere_from_a_read_only_directory(self):
        source = self.model()
        self.run_tensorfs("index", "-o", f"cache_dir={self.tmp}/shared", source)
        copy = self.write("elsewhere/renamed.safetensors.zst", source.read_bytes())
        os.utime(copy, ns=(0, source.stat().st_mtime_ns))
        with self.mount(self.tmp / "shared") as read_only:
            self.assertLess(self.decoded_by(copy, ["t9"], f"cache_dir={read_only}"), 0.1)
            os.utime(copy)
            self.assertGreater(self.decoded_by(copy, ["t9"], f"cache_dir={read_only}"), 0.99)

    def test_good_two_daemons_share_a_directory(self):
        source = self.model()
        command = [harness.TENSORFS, "index", source]
        builders = [subprocess.Popen(command, env=self.env) for _ in range(3)]
        self.assertEqual([builder.wait(harness.TIME_LIMIT) for builder in builders], [0, 0, 0])
        self.assertEqual(len(list(self.cache.iterdir())), 1)
        self.assertLess(self.decoded_by(source, ["t9"]), 0.1)

    def test_bad_index_is_rebuilt_silently(self):
        source = self.model()
        self.run_tensorfs("index", source)
        (path,) = self.indexes()
        good = path.read_bytes()
        states = bytes(byte ^ 1 for byte in good[12:9000])
        for bad in (good[:-1], good[:8] + b"\xff" + good[9:], good[:12] + states + good[9000:], good[:-99] + bytes(99)):
            path.write_bytes(bad)
            self.decoded_by(source, ["t7", "t9"])
            self.assertEqual((self.log.read_text(), path.read_bytes() == good), ("", True))
        with self.mount(source) as mnt:
            path.unlink()
            self.assertTrue((mnt / "raw/t2.bin").read_bytes() == TENSORS["t2"].data)

    def test_bad_stale_index_never_gives_old_bytes(self):
        tensors = [{"a": Tensor("U8", [4 * MIB], noise(2 * MIB) + bytes([n]) + noise(2 * MIB - 1, 1))} for n in (0, 1)]
        for content in tensors:
            source = self.write("m.safetensors.zst", compress(encode(content), "zstd", "--no-check"))
            os.utime(source, (1, 1))
            self.decoded_by(source, ["a"], tensors=content)
        self.assertEqual(len(self.indexes()), 1)

    def test_good_old_indexes_are_pruned(self):
        self.cache.mkdir(parents=True)
        for age, name in enumerate(("tfsindex-partial.abc", "other", "old.tfsindex", "recent.tfsindex")):
            with (self.cache / name).open("wb") as file:
                file.truncate(3 << 30)
            os.utime(self.cache / name, (age, age))
        self.run_tensorfs("index", self.model())
        self.assertEqual(sorted(os.listdir(self.cache))[1:], ["other", "recent.tfsindex"])

    def test_bad_checksum_condemns_what_was_served(self):
        data = encode({name: Tensor("U8", [2 * MIB], noise(2 * MIB, name)) for name in "abc"})
        for program in SUFFIXES:
            damaged = bytearray(compress(data, program, "-1"))
            damaged[damaged.index(data[MIB : MIB + 8])] ^= 1
            with self.mount(self.write("m.safetensors", damaged), "verify=end") as mnt:
                (mnt / "raw/a.bin").read_bytes()
                for name in "cab":
                    self.assert_eio(mnt / f"raw/{name}.bin")
                self.assert_fault(mnt, r"\Am.safetensors: .*(checksum|CRC).*; download it again\n\Z")
                self.assertEqual(self.log.read_text(), "tensorfs: " + (mnt / "errors.txt").read_text())
            self.run_tensorfs("index", self.src, status=1)
            self.assertEqual(
                self.run_tensorfs("cat", "-o", "verify=end", self.src, "m.safetensors/raw/a.bin", status=1).stdout, b""
            )

    def endless(self):
        """A model whose one tensor ends after a terabyte of gzip members."""
        size = 1 << 40
        header = frame({"a": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}})
        return self.write("m.safetensors.gz", compress(header, "gzip") + compress(bytes(64 * MIB), "gzip") * 1000)

    def is_idle(self):
        """Whether every thread of the daemon sleeps."""
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return all(") S " in path.read_text() for path in Path(f"/proc/{self.daemon}/task").glob("*/stat"))
        return False

    def wait_for_decoding(self, mnt, amount):
        goal = self.stats(mnt)["bytes_decoded"] + amount
        self.assertTrue(harness.wait_until(lambda: self.stats(mnt)["bytes_decoded"] > goal, harness.TIME_LIMIT / 4))

    def start_long_read(self, mnt, flag="iflag=direct"):
        reader = subprocess.Popen(
            ["dd", f"if={mnt}/raw/a.bin", "of=/dev/null", flag, "bs=1M", "skip=60000", "count=1"],
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.addCleanup(reader.kill)
        self.wait_for_decoding(mnt, 20 * MIB)
        return reader

    def test_good_ctrl_c_ends_a_long_wait_and_other_signals_do_not(self):
        for verify in "first", "end":
            with self.mount(self.endless(), f"cache_dir=none,verify={verify}") as mnt:
                for flag in ("iflag=direct", "iflag=fullblock"):
                    reader = self.start_long_read(mnt, flag)
                    reader.send_signal(signal.SIGUSR1)
                    self.wait_for_decoding(mnt, 500 * MIB)
                    self.assertIsNone(reader.poll())
                    reader.send_signal(signal.SIGINT)
                    self.assertEqual(reader.wait(10), -signal.SIGINT)
                    self.assertTrue(harness.wait_until(self.is_idle))
                if verify == "end":  # or else this would wait for all of the pass
                    self.assertEqual(harness.read_at(mnt / "raw/a.bin", 5, 3), bytes(3))
                self.assert_absent(mnt / "errors.txt")

    def test_good_sigterm_unmounts_during_a_long_decode(self):
        with self.mount(self.endless(), "cache_dir=none") as mnt:
            reader = self.start_long_read(mnt)
            os.kill(self.daemon, signal.SIGTERM)
            self.assertNotEqual(reader.wait(10), 0)
            # libfuse closes the device before it unmounts, so the mount point gives ENOTCONN until the daemon ends.
            self.assertTrue(harness.wait_until(lambda: not os.path.exists(f"/proc/{self.daemon}"), 10))
            self.assertEqual(os.listdir(mnt), [])


if __name__ == "__main__":
    harness.main()
