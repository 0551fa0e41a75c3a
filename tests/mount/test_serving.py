"""A mount over a large store: what is slow, huge, stalled or idle harms nothing else."""

import contextlib
import gzip
import os
import resource
import signal
import subprocess
from pathlib import Path

import harness
from samples import Tensor, af3, compress, noise
from samples.safetensors import encode, index, layer

MIB = 1 << 20


class Stalled(harness.Case):
    """`far` is a second mount, which answers nothing while its daemon is stopped."""

    @contextlib.contextmanager
    def stalled(self):
        os.kill(self.far_daemon, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.far_daemon, signal.SIGCONT)

    @contextlib.contextmanager
    def both(self, files):
        for name, data in files.items():
            self.write(f"../store/{name}", data)
        self.write("local.safetensors", encode(layer(0)))
        with self.mount(self.tmp / "store", "layout=plain") as far:
            self.far_daemon = self.daemon
            for name in files:
                (self.src / name).symlink_to(far / name)
            with self.mount() as mnt:
                yield mnt

    def test_good_neighbours_and_listings_go_on(self):
        files = {f"far{n}.safetensors": encode(layer(n)) for n in range(50)}
        with self.both(files) as mnt:
            with self.stalled():
                waiting = subprocess.Popen(["stat", "-c%F", mnt / "far3.safetensors"], stdout=subprocess.PIPE)
                self.assert_soon(lambda: "request_wait" in Path(f"/proc/{waiting.pid}/wchan").read_text())
                self.assert_model(mnt / "local.safetensors", layer(0))
                self.assertEqual(set(os.listdir(mnt)), {".tensorfs", "local.safetensors", *files})
                self.write("new.safetensors", encode(layer(1)))
                self.assert_soon(lambda: "new.safetensors" in os.listdir(mnt))
                self.assert_model(mnt / "new.safetensors", layer(1))
            self.assertEqual(waiting.communicate(timeout=harness.TIME_LIMIT)[0], b"directory\n")
            self.assert_model(mnt / "far7.safetensors", layer(7))
            self.assert_soon(lambda: all(entry.is_dir() for entry in os.scandir(mnt)))

    def test_good_many_waiting_readers_harm_nobody_and_can_be_killed(self):
        big = encode({"w": Tensor("U8", [80 * MIB], bytes(80 * MIB))})
        with self.both({"far.safetensors": big}) as mnt, contextlib.ExitStack() as stack:
            path = mnt / "far.safetensors/raw/w.bin"
            files = [os.open(path, os.O_RDONLY | os.O_DIRECT) for _ in range(200)]
            for file in files:
                stack.callback(os.close, file)
                os.lseek(file, 8 * MIB, os.SEEK_SET)  # past what the kernel has cached of `far`
            with self.stalled():
                readers = [
                    subprocess.Popen(["dd", "of=/dev/null", f"bs={size}", "count=1", "status=none"], stdin=file)
                    for file, size in zip(files, ["64M"] + ["4K"] * 199, strict=True)
                ]
                self.assert_soon(lambda: self.stats(mnt)["waiting_reads"] >= 199 + 128)
                self.assert_model(mnt / "local.safetensors", layer(0))
                for reader in readers:
                    reader.kill()
                self.assert_soon(lambda: all(reader.poll() is not None for reader in readers))
            self.assert_soon(lambda: self.stats(mnt)["waiting_reads"] == 0)
            self.assertEqual(harness.read_at(path, 5 * MIB, 4), bytes(4))


class Large(harness.Case):
    def test_good_opening_a_model_reads_no_other(self):
        first = self.write("0.safetensors", encode(layer(0)))
        for number in range(1, 3000):
            os.link(first, self.src / f"{number}.safetensors")
        with self.mount() as mnt:
            self.assert_model(mnt / "7.safetensors", layer(0))
            self.assertLess(self.stats(mnt)["source_bytes_read"], 10 * first.stat().st_size)
            self.write("m-1-of-2.safetensors", encode(layer(1)))
            self.assert_soon((mnt / "m.safetensors/errors.txt").exists)
            self.write("m-2-of-2.safetensors", encode(layer(2)))
            self.assert_soon(lambda: not (mnt / "m.safetensors/errors.txt").exists())
            (self.src / "7.safetensors").unlink()
            self.assert_soon(lambda: not (mnt / "7.safetensors").exists())

    def test_good_an_index_is_read_once_and_again_when_it_changes(self):
        shards = {f"{name}.safetensors": layer(number) for number, name in enumerate("abc")}
        for name, tensors in shards.items():
            self.write(name, encode(tensors))
        self.write("m.safetensors.index.json", index(dict(list(shards.items())[:2])))
        self.write("cut.safetensors.index.json", b'{"weight_map":' + b" " * 100_000)
        with self.mount() as mnt:
            self.assertEqual([(mnt / name).exists() for name in shards], [False, False, True])
            self.assertLess(self.stats(mnt)["source_bytes_read"], 150_000)
            self.write("m.safetensors.index.json", index(shards))
            self.assert_soon(lambda: not (mnt / "c.safetensors").exists())

    def test_good_a_reader_outlasts_the_renaming_of_its_folder(self):
        self.write("run/m.safetensors", encode({"w": Tensor("U8", [MIB], noise(MIB))}))
        self.write("other", b"x")
        with self.mount() as mnt, contextlib.ExitStack() as stack:
            file = os.open(mnt / "run/m.safetensors/raw/w.bin", os.O_RDONLY | os.O_DIRECT)
            stack.callback(os.close, file)
            (mnt / "other").read_bytes()
            (self.src / "run").rename(self.src / "done")
            self.assert_soon(lambda: os.pread(file, 4096, 0) and self.stats(mnt)["descriptors"] == 1)
            self.assertEqual(os.pread(file, 4096, 4096), noise(MIB)[4096:8192])

    def test_bad_a_window_that_does_not_fit_harms_only_its_file(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

        if harness.SANITIZED:
            return  # the sanitizers reserve more than any such limit
        self.write("good.safetensors", encode(layer(0)))
        self.write("text.zst", compress(b"hello" * 100000, "zstd", "--long=31"))
        self.write("big.safetensors.zst", compress(encode(layer(1)) + bytes(MIB), "zstd", "--long=31"))
        with self.mount(preexec_fn=limit) as mnt:
            self.assertEqual(len(os.listdir(mnt)), 4)
            self.assert_model(mnt / "good.safetensors", layer(0))
            self.assertEqual((mnt / "text.zst").read_bytes(), (self.src / "text.zst").read_bytes())
            with self.assertRaises(OSError):
                os.listdir(mnt / "big.safetensors.zst")
            for name in "text.zst", "big.safetensors.zst":
                self.assertEqual(self.log.read_text().count(f"{name}: out of memory"), 1)
            self.assertEqual(self.stats(mnt)["faults"], 2)
        listed = self.run_tensorfs("ls", self.src, status=2, preexec_fn=limit)
        self.assertRegex(listed.stderr, rb"big.safetensors.zst: out of memory.*\n.*text.zst: out of memory")
        self.assertIn(b"good.safetensors", listed.stdout)

    def test_good_an_index_cures_a_refusal_in_a_running_mount(self):
        zeros = compress(bytes(64 * MIB), "zstd", "-1")
        headers = [af3.header(f"a/{number}", "uint8", [64 * MIB], 64 * MIB) for number in range(130)]
        file = self.write("m.bin.zst", b"".join(compress(header, "zstd") + zeros for header in headers))
        with self.mount() as mnt:
            self.assert_fault(mnt / file.name, "run tensorfs index")
            self.run_tensorfs("index", file)
            self.assert_soon(lambda: not (mnt / file.name / "errors.txt").exists())
            self.assertEqual(len(os.listdir(mnt / file.name / "raw/a")), 130)


class Idle(harness.Case):
    def test_good_dropped_models_come_back_with_the_same_numbers(self):
        for number in range(40):
            self.write(f"{number}.safetensors.gz", gzip.compress(encode({"a/w": Tensor("U8", [9], noise(9, number))})))
        paths = [Path(f"{number}.safetensors.gz/raw/a/w.bin") for number in range(40)]
        with self.mount(options="model_memory=1") as mnt, (mnt / paths[0]).open("rb") as held:

            def numbers():
                for number, path in enumerate(paths):
                    self.assertEqual((mnt / path).read_bytes(), noise(9, number))
                return [((mnt / path).stat().st_ino, (mnt / path).parent.stat().st_ino) for path in paths]

            before = numbers()
            self.assert_soon(lambda: self.stats(mnt)["models"]["open"] <= 9)
            self.assertEqual(numbers(), before)
            self.assert_soon(lambda: self.stats(mnt)["models"]["open"] <= 9)
            self.write("1.safetensors.gz", gzip.compress(encode({"a/w": Tensor("U8", [9], b"different")})))
            self.assert_soon(lambda: (mnt / paths[1]).read_bytes() == b"different")
            self.assertNotEqual((mnt / paths[1]).stat().st_ino, before[1][0])
            self.assertEqual(held.read(), noise(9, 0))
            self.assert_soon(lambda: self.stats(mnt)["descriptors"] == 1)  # of the file that is still open

    def test_good_more_unpacked_files_than_are_kept(self):
        names = [str(number) for number in range(1100)]
        for name in names:
            self.write(f"{name}.gz", gzip.compress(name.encode()))
        with self.mount(options="layout=plain,cache_dir=none") as mnt, (mnt / "0").open() as held:
            self.assertEqual([(mnt / name).stat().st_size for name in names], [len(name) for name in names])
            self.assertEqual([held.read(), (mnt / "1").read_text()], ["0", "1"])
            self.write("2.gz", gzip.compress(b"longer"))
            self.assertEqual((mnt / "2").read_text(), "longer")

    def test_bad_damage_that_was_found_is_not_forgotten(self):
        packed = bytearray(gzip.compress(encode({"w": Tensor("U8", [4 * MIB], noise(4 * MIB))})))
        packed[-6] ^= 1
        self.write("bad.safetensors.gz", packed)
        for number in range(20):
            self.write(f"{number}.safetensors", encode(layer(number)))
        with self.mount(options="model_memory=1") as mnt:
            self.assert_eio(mnt / "bad.safetensors.gz/raw/w.bin")
            for number in range(20):
                self.assert_model(mnt / f"{number}.safetensors", layer(number))
            self.assert_soon(lambda: self.stats(mnt)["models"]["open"] <= 9)
            self.assert_fault(mnt / "bad.safetensors.gz", "checksum|CRC")


if __name__ == "__main__":
    harness.main()
