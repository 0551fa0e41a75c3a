"""Sources that change while they are mounted, and while they are read."""

import contextlib
import mmap
import os
import shutil
import threading

import harness
import samples
from samples import Tensor, compress, dcp, noise, onnx, zarr
from samples.safetensors import encode, layer

MIB = 1 << 20


def version(number, size=4 * MIB):
    return encode({"w": Tensor("U8", [size], bytes([number]) * size)})


def first_byte(path):
    with contextlib.suppress(OSError):
        return harness.read_at(path, 0, 1)[0]
    return None


class Changes(harness.Case):
    def has_open(self, word):
        folder = f"/proc/{self.daemon}/fd"
        return any(word in os.path.realpath(f"{folder}/{n}") for n in os.listdir(folder))

    def test_good_a_download_finishes(self):
        data = encode(layer(0))
        with self.mount() as mnt:
            self.assertEqual(os.listdir(mnt), [".tensorfs"])
            path = self.write("m-00001-of-00002.safetensors", data[:-9])
            self.assert_soon((mnt / "m.safetensors/errors.txt").exists)
            self.assert_fault(mnt / "m.safetensors", "missing(.|\n)*truncated, 9 bytes missing")
            with path.open("ab") as file:
                file.write(data[-9:])
            self.write("m-00002-of-00002.safetensors", encode(layer(1)))
            self.assert_soon(lambda: not (mnt / "m.safetensors/errors.txt").exists())
            self.assert_model(mnt / "m.safetensors", layer(0) | layer(1))

    def test_good_a_rewound_directory_is_listed_afresh(self):
        with self.mount() as mnt:
            fd = os.open(mnt, os.O_RDONLY)
            try:
                self.assertEqual(os.listdir(fd), [".tensorfs"])
                self.write("new", b"")
                self.assert_soon(lambda: "new" in os.listdir(fd))
            finally:
                os.close(fd)

    def test_good_replaced_with_the_same_size_and_time(self):
        def overwrite(path, data):
            with path.open("r+b") as file:
                file.write(data)

        def rename(path, data):
            self.write("incoming", data).rename(path)

        path = self.write("m.safetensors", version(1))
        os.utime(path, (1, 1))
        for source, inside in ((self.src, "m.safetensors/raw/w.bin"), (path, "raw/w.bin")):
            with self.mount(source) as mnt:
                for replace in (overwrite, rename):
                    tensor = mnt / inside
                    old, inode = first_byte(tensor), tensor.stat().st_ino
                    with tensor.open("rb", buffering=0) as handle:
                        replace(path, version(old + 1))
                        os.utime(path, (1, 1))
                        with contextlib.suppress(OSError):
                            self.assertEqual(os.pread(handle.fileno(), 1, 3 * MIB)[0], old)
                        self.assertEqual(tensor.read_bytes(), bytes([old + 1]) * 4 * MIB)
                    self.assertNotEqual(tensor.stat().st_ino, inode)

    def test_good_a_new_open_sees_an_overwrite_in_every_format(self):
        """Each case has a folder of its own, since the first stale open has its whole folder looked at again."""
        cases = []
        for sample in samples.write_all(self.src):
            name = max(sample.tensors, key=lambda name, sample=sample: len(sample.tensors[name].data))
            for inside in (f"raw/{name}.bin", "export/model.safetensors", "tensors.tsv"):
                if (self.src / sample.name).is_file():
                    path = self.write(f"{len(cases)}/{sample.name}", (self.src / sample.name).read_bytes())
                    cases.append((path, path.relative_to(self.src) / inside))
        with self.mount() as mnt:
            for path, inside in cases:
                before = (mnt / inside).read_bytes()
                with path.open("r+b") as file:
                    file.write(bytes(path.stat().st_size))
                with contextlib.suppress(OSError):
                    self.assertNotEqual((mnt / inside).read_bytes(), before, inside)

    def test_good_a_model_follows_its_external_data(self):
        far = Tensor("U8", [9], noise(9))
        self.write("m.onnx", onnx.encode(onnx.external("far", far, location="sub/far")))
        with self.mount() as mnt:
            model = mnt / "m.onnx.tensors"
            self.assert_eio(model / "raw/far.bin")
            for data in (far.data, far.data[::-1]):
                self.write("sub/far", data)
                self.assert_soon(lambda: not (model / "errors.txt").exists())
                self.assert_model(model, {"far": far._replace(data=data)})
                self.assertEqual((model / "files/sub/far").read_bytes(), data)

    def test_good_a_new_open_sees_a_checkpoint_that_is_saved_again(self):
        with self.mount() as mnt:
            for step in range(2):
                sharded = {"w": (dcp.tensor("F32", [4, 6], step), dcp.split([4, 6], 1, 2))}
                for name, data in dcp.encode(sharded).items():
                    self.write(name, data)
                self.assert_soon((mnt / "checkpoint.distcp").exists)
                self.assert_model(mnt / "checkpoint.distcp", dcp.wholes(sharded))

    def test_good_what_is_read_during_one_long_write_does_not_last(self):
        size = 256 * MIB
        old, new = (encode({"big": Tensor("U8", [size], bytes(size)), "w": Tensor("U8", [1], w)}) for w in (b"o", b"n"))
        path = self.write("m.safetensors", old)
        os.utime(path, (1, 1))
        with self.mount() as mnt, path.open("r+b", buffering=0) as file:
            writer = threading.Thread(target=file.write, args=(new,))
            writer.start()
            while path.stat().st_mtime == 1:
                pass
            first_byte(mnt / "m.safetensors/raw/w.bin")
            writer.join()
            self.assertEqual(first_byte(mnt / "m.safetensors/raw/w.bin"), ord("n"))

    def test_good_an_open_file_lives_through_what_leaves_its_bytes_alone(self):
        changes = {
            "chmod": lambda path: path.chmod(0o600),
            "ln": lambda path: os.link(path, path.with_name("other")),
            "mv": lambda path: path.rename(path.with_name("other")),
            "rm": lambda path: path.unlink(),
            "over": lambda path: self.write("incoming", b"other").rename(path),
            "folder": lambda path: shutil.rmtree(path.parent),
        }
        data = noise(MIB)
        model = encode({"w": Tensor("U8", [MIB], data)})
        kinds = {
            "plain": ("notes", data, "notes"),
            "model": ("m.safetensors", model, "m.safetensors/raw/w.bin"),
            "packed": ("m.safetensors.zst", compress(model, "zstd"), "m.safetensors.zst/raw/w.bin"),
        }
        cases = [
            (self.write(f"{kind}-{what}/{name}", content), inside, change)
            for kind, (name, content, inside) in kinds.items()
            for what, change in changes.items()
        ]
        self.write("sentinel.safetensors", model)
        with self.mount() as mnt, contextlib.ExitStack() as stack:
            handles = [stack.enter_context(open(mnt / path.parent.name / inside, "rb")) for path, inside, _ in cases]
            for path, _, change in cases:
                change(path)
            # A deleted model that nobody has open is let go, and by then these would have been.
            self.assertEqual(first_byte(mnt / "sentinel.safetensors/raw/w.bin"), data[0])
            (self.src / "sentinel.safetensors").unlink()
            self.assert_soon(lambda: not self.has_open("sentinel"))
            for folder in os.listdir(mnt):
                os.listdir(mnt / folder)
            for handle in handles:
                self.assertTrue(handle.read() == data, handle.name)

    def test_bad_an_overwrite_that_looks_like_chmod_is_noticed(self):
        def with_write(path, stack):
            with path.open("r+b") as file:
                file.write(version(2, MIB))

        def with_mapping(path, stack):
            with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
                mapped[-1] = 2

        def with_mapping_that_stays(path, stack):
            with path.open("r+b") as file:
                stack.enter_context(mmap.mmap(file.fileno(), 0))[-1] = 2

        ways = with_write, with_mapping, with_mapping_that_stays
        paths = [self.write(f"{way.__name__}.safetensors", version(1, MIB)) for way in ways]
        with self.mount() as mnt:
            for overwrite, path in zip(ways, paths, strict=True):
                os.utime(path, (1, 1))
                with open(mnt / path.name / "raw/w.bin", "rb", buffering=0) as handle, contextlib.ExitStack() as stack:
                    path.chmod(0o640)
                    self.assertEqual(handle.read(1), b"\1")
                    overwrite(path, stack)
                    os.utime(path, (1, 1))
                    path.chmod(0o600)
                    with self.assertRaisesRegex(OSError, "Input/output error|Stale"):
                        os.pread(handle.fileno(), 1, MIB - 1)

    def test_good_a_new_open_sees_what_a_mapping_wrote_last(self):
        """Only the first write to a page moves the file's times."""
        files = {"m.safetensors": (version(0, 1), "m.safetensors/raw/w.bin"), "notes": (b"\0", "notes")}
        for name, (content, _) in files.items():
            self.write(name, content)
        with self.mount() as mnt:
            for name, (_, inside) in files.items():
                with (self.src / name).open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
                    mapped[-1] = 1
                    self.assertEqual(first_byte(mnt / inside), 1)
                    mapped[-1] = 2
                self.assertEqual(first_byte(mnt / inside), 2)

    def test_bad_a_growing_file_needs_no_new_download(self):
        data = encode({"w": Tensor("U8", [MIB], noise(MIB))})
        for content in (data, compress(data, "zstd")):
            path = self.write("m.safetensors", content[:-999])
            with path.open("ab"):
                self.assertRegex(
                    self.run_tensorfs("check", path, status=1).stdout, b"truncated.*; it is still being written"
                )
            self.assertRegex(self.run_tensorfs("check", path, status=1).stdout, b"truncated.*; download it again")

    def test_good_plain_files_and_deletion(self):
        model, notes = self.write("m.safetensors", version(1)), self.write("notes", b"old")
        with self.mount() as mnt, self.mount(model) as alone:
            self.assertEqual([(mnt / "notes").read_bytes(), first_byte(alone / "raw/w.bin")], [b"old", 1])
            notes.write_bytes(b"newer")
            self.assertEqual((mnt / "notes").read_bytes(), b"newer")
            model.unlink()
            notes.unlink()
            self.assert_soon(lambda: os.listdir(mnt) == os.listdir(alone) == [".tensorfs"])
            self.write("m.safetensors", version(2))
            self.assert_soon(lambda: first_byte(alone / "raw/w.bin") == 2)

    def test_bad_truncation_under_a_reader_is_never_a_short_read(self):
        data = encode({"w": Tensor("U8", [8 * MIB], noise(8 * MIB))})
        for content in (data, compress(data, "zstd")):
            path = self.write("m.safetensors", content)
            with self.mount(path, "cache_size=1M") as mnt, open(mnt / "raw/w.bin", "rb", buffering=0) as handle:
                handle.read(4096)
                os.truncate(path, 5 * MIB)
                for offset in (5 * MIB - 70000, 7 * MIB):
                    with self.assertRaisesRegex(OSError, "Input/output error|Stale"):
                        os.pread(handle.fileno(), MIB, offset)

    def test_good_a_handle_never_mixes_versions(self):
        path = self.write("m.safetensors", version(0, MIB))
        done = threading.Event()

        def replace():
            for number in range(1, 600):
                self.write("incoming", version(number % 256, MIB)).rename(path)
                if number % 4 == 0:
                    done.wait(0.02)
            done.set()

        with self.mount(path) as mnt:
            threading.Thread(target=replace).start()
            seen = set()
            while not done.is_set():
                with contextlib.suppress(OSError):
                    data = (mnt / "raw/w.bin").read_bytes()
                    self.assertTrue(data == data[:1] * MIB)
                    seen.add(data[0])
            self.assertGreater(len(seen), 3)
            self.assert_soon(lambda: first_byte(mnt / "raw/w.bin") == 599 % 256)

    def test_good_an_overwrite_in_place_never_reaches_a_read_in_flight(self):
        path = self.write("m.safetensors", version(0, MIB))
        with self.mount(path) as mnt, path.open("r+b", buffering=0) as source, mmap.mmap(-1, MIB) as aligned:
            for old in range(200):
                handle = os.open(mnt / "raw/w.bin", os.O_RDONLY | os.O_DIRECT)
                change = (source.fileno(), bytes([old + 1]), path.stat().st_size - 1)
                writer = threading.Timer(0.003, os.pwrite, change)
                self.assertEqual((os.preadv(handle, [aligned], 0), aligned[-1]), (MIB, old))
                writer.start()
                with self.assertRaisesRegex(OSError, "Input/output error|Stale"):
                    while os.preadv(handle, [aligned], 0):
                        self.assertEqual(aligned[-1], old)
                writer.join()
                os.close(handle)

    def test_good_a_working_directory_survives_a_new_version(self):
        def store(rows):
            array = zarr.array_v2(Tensor("U8", [rows], bytes(range(rows))), [4])
            return zarr.write(self.src / "b.zarr", zarr.group(2, {"data": zarr.group(2, {"x": array})}))

        with self.mount(store(4)) as mnt:
            here = os.open(mnt / "raw/data", os.O_RDONLY)
            for rows in (4, 9):
                store(rows)
                with open(os.open("x.bin", os.O_RDONLY, dir_fd=here), "rb") as file:
                    self.assertEqual(file.read(), bytes(range(rows)))
            os.close(here)

    def test_good_memory_of_replaced_models_is_given_back(self):
        many = {f"tensor.{n}": Tensor("U8", [0], b"") for n in range(100_000)}
        data = encode(many | {"w": Tensor("U8", [1], b"?")})[:-1]
        self.env["ASAN_OPTIONS"] = "quarantine_size_mb=1"
        with self.mount() as mnt:
            sizes = []
            for number in range(6):
                self.write("m.safetensors", data + bytes([number]))
                self.assert_soon(lambda number=number: first_byte(mnt / "m.safetensors/raw/w.bin") == number)
                sizes.append(harness.resident_bytes(self.daemon))
            self.assertLess(sizes[-1], 1.5 * sizes[1])


if __name__ == "__main__":
    harness.main()
