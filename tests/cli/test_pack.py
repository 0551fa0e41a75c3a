"""pack and unpack, and packed files under the other commands and a mount."""

import ctypes
import fcntl
import hashlib
import json
import mmap
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import harness
import samples
import tfz
from samples import Tensor, compress, dcp, gguf, noise, numpy, onnx, pytorch, safetensors, weights
from tfz import CHUNK

DECODER = Path(__file__).parents[2] / "contrib" / "untfz.py"
NAME = "m.safetensors"
ACL = "system.posix_acl_access"


def tensors(seed=0, count=3, values=150_000):
    return {f"t{n}": Tensor("BF16", [values], weights(values, (seed, n))) for n in range(count)}


MODEL, OTHER = safetensors.encode(tensors()), safetensors.encode(tensors(1))


def acl(user):
    """Read and write for the owner, and read for one more user."""
    entries = [(1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


class Packing(harness.Case):
    def files(self):
        found = (path for path in self.src.rglob("*") if path.is_file() and not path.is_symlink())
        return {str(path.relative_to(self.src)): path.read_bytes() for path in found}

    def pack(self, *args, status=0):
        """Returns what was done with each file, by its name."""
        done = self.run_tensorfs("pack", "--json", *args or [self.src], status=status)
        return {file["name"]: file for file in json.loads(done.stdout)["files"]}

    def packed(self, data=MODEL):
        self.pack(self.write(NAME, data))
        return self.src / f"{NAME}.tfz"

    def assert_left(self, command, reason, status=1, source=None):
        before = self.files()
        done = self.run_tensorfs(command, source or self.src, status=status)
        self.assertRegex((done.stdout + done.stderr).decode(), reason)
        self.assertTrue(self.files() == before)

    def decode(self, packed):
        """What the Python decoder writes, and what it says."""
        out = self.tmp / "decoded"
        out.unlink(missing_ok=True)
        done = subprocess.run([sys.executable, DECODER, packed, out], capture_output=True, text=True, timeout=60)
        self.assertEqual(done.returncode != 0, done.stderr != "")
        return out.read_bytes(), done.stderr


class Format(Packing):
    def test_good_version_1_stays_readable(self):
        self.assertTrue(self.decode(tfz.FIXTURE) == (tfz.original(), ""))
        self.run_tensorfs("unpack", self.write(f"{NAME}.tfz", tfz.FIXTURE.read_bytes()))
        self.assertTrue(self.files() == {NAME: tfz.original()})

    def test_good_the_python_decoder_reads_what_is_written(self):
        for data in MODEL, tfz.original():
            packed = self.packed(data)
            self.assertTrue(self.decode(packed) == (data, ""))
            packed.unlink()

    def test_good_header_and_table_are_as_specified(self):
        xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
        xxh3.argtypes, xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64], ctypes.c_uint64
        size = 1025 * CHUNK
        path = self.write(NAME, safetensors.frame({"t": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}))
        os.truncate(path, size := size + path.stat().st_size)
        self.pack()
        data = self.files()[f"{NAME}.tfz"]
        starts = tfz.chunk_starts(data)
        identity = sum(int.from_bytes(data[at + 32 : at + 40], "little") for at in starts[:-1]) % 2**64
        records = [(struct.pack("<4sHHQQQ", b"\x89TFZ", 1, 18, size, identity, len(data)), 0)]
        for page, (first, end) in enumerate([(0, 1024), (1024, 1026)]):
            lengths = [starts[n + 1] - starts[n] for n in range(first, end)]
            records.append((struct.pack(f"<Q{end - first}I", starts[first], *lengths), (identity + page) % 2**64))
        expected = b"".join(record + struct.pack("<Q", xxh3(record, len(record), seed)) for record, seed in records)
        self.assertEqual(data[: starts[0]], expected)

    def test_good_zstd_refuses_it(self):
        done = subprocess.run(["zstd", "-d"], input=tfz.FIXTURE.read_bytes(), capture_output=True, timeout=60)
        self.assertEqual((done.returncode, done.stdout), (1, b""))

    def test_good_each_format_gives_its_elements(self):
        """Tensors of two widths, at whatever offsets a format gives them, take no more than alone."""
        both = {
            f"t{'x' * n}": Tensor("F32", [20_001], tfz.wide(20_001, n))
            if n % 2
            else Tensor("F16", [40_001], weights(40_001, n))
            for n in range(6)
        }
        kinds = {"F32": ("Float", 4, "<f4"), "F16": ("Half", 2, "<f2")}
        state = {n: pytorch.view(pytorch.Storage(t.data, *kinds[t.dtype][:2]), t.shape) for n, t in both.items()}
        arrays = [(f"{n}.npy", numpy.encode(kinds[t.dtype][2], t.shape, t.data)) for n, t in both.items()]
        ranks = dcp.encode(
            {n: (t._replace(dtype=t.dtype.replace("F16", "BF16")), dcp.split(t.shape, 0, 2)) for n, t in both.items()}
        )
        files = {
            NAME: safetensors.encode(both),
            "m.gguf": gguf.encode(both),
            "m.pt": pytorch.encode(state),
            "legacy.pt": pytorch.encode_legacy(state),
            "m.npz": numpy.archive(arrays),
            "m.onnx": onnx.encode(b"".join(onnx.raw(n, t) for n, t in both.items())),
            **{f"dcp/{name}": data for name, data in ranks.items()},
        }
        for name, data in files.items():
            self.write(name, data)
        done = self.pack()
        self.assertEqual(set(done), set(files) - {"dcp/.metadata"})
        for name, file in done.items():
            with self.subTest(name):
                self.assertLess(file["packed_bytes"], 0.95 * len(compress(files[name], "zstd", "-1")))
                self.assertLess(file["packed_bytes"] / file["bytes"], 0.78)
        self.run_tensorfs("check", self.src)
        self.run_tensorfs("unpack", self.src)
        self.assertTrue(self.files() == files)

    def test_good_scales_of_blocks_are_kept_apart(self):
        blocks = bytearray(noise(34 * 4096))
        blocks[0::34] = blocks[1::34] = b"\x20" * 4096
        self.write("m.gguf", gguf.encode({"w": Tensor("Q8_0", [4096, 32], bytes(blocks))}))
        self.assertLess(self.pack()["m.gguf"]["packed_bytes"], 32.5 * 4096)

    def test_good_every_sample_reads_the_same_and_comes_back(self):
        def checked():
            models = json.loads(self.run_tensorfs("check", "--json", self.src, status=None).stdout)
            return {model["path"].removesuffix(".tfz"): (model["tensor_count"], model["errors"]) for model in models}

        samples.write_all(self.src)
        before, models = self.files(), checked()
        self.assertGreater(sum(file["result"] == "packed" for file in self.pack().values()), 15)
        self.assertEqual(checked(), models)
        self.run_tensorfs("unpack", self.src)
        self.assertTrue(self.files() == before)

    def test_good_a_mount_decodes_only_what_is_read(self):
        model = tensors(count=12)
        self.packed(safetensors.encode(model))
        with self.mount() as point:
            folder = point / f"{NAME}.tfz"
            self.assertEqual(harness.read_at(folder / "raw/t9.bin", 200_000, 4096), model["t9"].data[200_000:204_096])
            self.assertLessEqual(self.stats(point)["bytes_decoded"], 5 * CHUNK)
            self.assert_model(folder, model)
        self.assertFalse(list(self.cache.glob("*.tfsindex")))

    def test_bad_chunk_costs_only_its_own_bytes(self):
        packed = self.packed()
        data = packed.read_bytes()
        starts = tfz.chunk_starts(data)
        for name, damaged in {"checksum": flipped(data, starts[3] + 99), "truncated": data[: starts[3] + 99]}.items():
            packed.write_bytes(damaged)
            self.assertRegex(self.run_tensorfs("check", packed, status=1).stdout.decode(), name)
            self.assertTrue(self.run_tensorfs("cat", packed, "t1", status=None).stdout == tensors()["t1"].data)
            self.assertTrue(tensors()["t2"].data.startswith(self.run_tensorfs("cat", packed, "t2", status=1).stdout))
            with self.mount(options="layout=plain") as point:
                self.assertTrue(harness.read_at(point / NAME, 0, 3 * CHUNK) == MODEL[: 3 * CHUNK])
                self.assertRaises(OSError, harness.read_at, point / NAME, 3 * CHUNK, 1)
            self.assert_left("unpack", name)
            saved, message = self.decode(packed)
            self.assertTrue(saved == MODEL[: 3 * CHUNK].ljust(len(MODEL), b"\0"))
            self.assertIn(f"[{3 * CHUNK}]", message)

    def test_bad_lost_bytes_cost_only_their_chunk_though_the_length_is_right(self):
        packed = self.packed()
        data = packed.read_bytes()
        at = tfz.chunk_starts(data)[1] + 999
        packed.write_bytes(data[:at] + data[at + 512 :] + bytes(512))
        self.run_tensorfs("cat", packed, "t1", status=1)
        self.assertTrue(self.run_tensorfs("cat", packed, "t2").stdout == tensors()["t2"].data)

    def test_bad_allocation_or_read_is_reported(self):
        command = [harness.BUILD / "tests/support/faults", self.write(f"{NAME}.tfz", tfz.FIXTURE.read_bytes())]
        done = subprocess.run(command, capture_output=True, text=True, env=self.env, timeout=harness.TIME_LIMIT)
        self.assertEqual(done.returncode, 0, done.stderr)

    def test_bad_header_or_table_costs_nothing(self):
        packed = self.packed()
        data = packed.read_bytes()
        _, second, third, fourth = tfz.chunk_starts(data)[:4]
        swapped = data[:second] + data[third:fourth] + data[second:third] + data[fourth:]
        for damaged in bytes(72) + data[72:], flipped(data, 10), flipped(data, 50), data + b"more", swapped:
            packed.write_bytes(damaged)
            self.assertRegex(self.run_tensorfs("check", packed, status=1).stdout.decode(), "unpack what it holds")
            self.assertTrue(self.run_tensorfs("cat", packed, "t2", status=None).stdout == tensors()["t2"].data)
            self.assertTrue(self.decode(packed) == (MODEL, ""))
            self.assertIn(b"is whole, but this is kept", self.run_tensorfs("unpack", packed, status=1).stderr)
            self.assertTrue(self.files() == {NAME: MODEL, packed.name: damaged})
            (self.src / NAME).unlink()


class Replacing(Packing):
    def test_good_a_folder_there_and_back(self):
        shards = {f"a/model-0000{n}-of-00002.safetensors": {f"w{n}": tensors(n)["t0"]} for n in (1, 2)}
        files = {name: safetensors.encode(held) for name, held in shards.items()}
        files["a/model.safetensors.index.json"] = safetensors.index({k[2:]: held for k, held in shards.items()})
        files |= {"a/config.json": b"{}" + b" " * 9999, "notes.txt": bytes(9999)}
        for name, data in files.items():
            self.write(name, data)
        estimate = self.pack("--dry-run", self.src)
        self.assertTrue(self.files() == files)
        said = self.run_tensorfs("pack", self.src).stdout.decode()
        self.assertRegex(said, r"\npacked 2 files: 586\.1 KiB -> .* \(\d\d\.\d%\), saved \d+\.\d KiB\n$")
        self.assertEqual(set(self.files()), {name + ".tfz" * (name in shards) for name in files})
        for name in shards:
            self.assertEqual(estimate[name]["packed_bytes"], len(self.files()[f"{name}.tfz"]))
        self.assert_left("pack", "packed already", status=0)
        self.run_tensorfs("unpack", self.src / "a/model.safetensors.index.json")
        self.assertTrue(self.files() == files)
        self.assert_left("unpack", "unpacked nothing", status=0)

    def test_good_repeats_by_either_name(self):
        plain, packed = self.src / NAME, self.packed()
        first = packed.read_bytes()
        for name in plain, packed:
            self.assert_left("pack", "packed already", 0, name)
        for name in plain, packed:
            for _ in range(2):
                self.run_tensorfs("unpack", name)
                self.assertTrue(self.files() == {NAME: MODEL})
            self.pack("-o", "threads=1", plain)
            self.assertTrue(self.files() == {packed.name: first})

    def test_good_both_copies_become_one(self):
        packed = self.packed()
        for command, left in ("pack", packed.name), ("unpack", NAME):
            self.run_tensorfs("unpack", "--keep", self.src)
            self.assert_left("check", "ok", status=0)
            self.run_tensorfs("pack", "--keep", self.src)
            self.assertEqual(set(self.files()), {NAME, packed.name})
            for name in self.files():
                (self.src / name).chmod(0o644 if name == left else 0o600)
            self.run_tensorfs(command, self.src)
            self.assertEqual(set(self.files()), {left})
            self.assertEqual((self.src / left).stat().st_mode & 0o777, 0o600)

    def test_good_a_link_to_a_file_that_is_packed_is_no_obstacle(self):
        self.write(NAME, MODEL)
        (self.src / "latest.safetensors").symlink_to(NAME)
        results = {name: file["result"] for name, file in self.pack().items()}
        self.assertEqual(results, {NAME: "packed", "latest.safetensors": "needless"})

    def test_good_a_folder_called_packed_keeps_its_mode(self):
        folder = self.write("packed/notes", b"private").parent
        folder.chmod(0o700)
        self.pack(self.write(f"sha256-{hashlib.sha256(MODEL).hexdigest()}", MODEL))
        self.assertEqual(folder.stat().st_mode & 0o777, 0o700)

    def test_bad_twin_is_never_overwritten(self):
        packed = self.packed()
        for other in OTHER, safetensors.encode(tensors(count=2)):
            self.write(NAME, other)
            self.assert_left("pack", "exists, and differs")
            self.assert_left("unpack", "exists, and differs")
        self.write(NAME, MODEL)
        packed.write_bytes(flipped(packed.read_bytes(), 50))
        self.assert_left("pack", "exists, and is damaged")
        packed.unlink()
        packed.symlink_to(NAME)
        self.assert_left("pack", "no regular file")
        self.assert_left("unpack", "symbolic link")

    def test_good_attributes_carry_over(self):
        def attributes(path):
            status = path.stat()
            xattrs = {name: os.getxattr(path, name) for name in os.listxattr(path)}
            return status.st_mode, status.st_uid, status.st_gid, status.st_atime_ns, status.st_mtime_ns, xattrs

        paths = [self.write(name, MODEL) for name in (NAME, "private.safetensors")]
        try:
            os.setxattr(paths[0], "user.origin", b"a\0b")
            os.setxattr(paths[0], ACL, acl(4321))
            os.setxattr(self.src, "system.posix_acl_default", acl(999))
        except OSError:
            self.skipTest("this filesystem has no extended attributes")
        for path in paths:
            if os.geteuid() == 0:
                os.chown(path, 1234, 5678)
            path.chmod(0o440)
            os.utime(path, ns=(1, 1_234_567_890_123_456_789))
        before = [attributes(path) for path in paths]
        self.pack()
        self.assertEqual([attributes(Path(f"{path}.tfz")) for path in paths], before)
        self.run_tensorfs("unpack", self.src)
        self.assertEqual([attributes(path) for path in paths], before)

    def test_good_what_would_not_gain_is_left(self):
        self.write("z.safetensors.zst", compress(MODEL, "zstd"))
        self.assert_left("pack", "compressed already", status=0)
        for zeros in 0, 4000, 7000:
            self.write(NAME, safetensors.encode({"t": Tensor("U8", [100_000], noise(100_000 - zeros) + bytes(zeros))}))
            self.assertEqual(
                self.pack()[NAME].get("reason"), "it would shrink by less than 5%" if zeros < 5000 else None
            )

    def test_bad_files_are_left_with_a_reason(self):
        self.assert_left("pack", "no model", status=2)
        path = self.write(NAME, MODEL[:-1])
        self.assert_left("pack", "truncated(.|\n)*damaged or unfinished")
        path.write_bytes(MODEL)
        with path.open("r+b") as file:
            self.assert_left("pack", "open for writing")
            mapping = mmap.mmap(file.fileno(), 0)
        with mapping:
            self.assert_left("pack", "open for writing")
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self.assert_left("pack", "locked")
        os.link(path, self.tmp / NAME)
        self.assert_left("pack", "hard links")
        path.unlink()
        for link, target in (path, self.tmp / NAME), (self.src / "folder", self.tmp / "elsewhere"):
            link.symlink_to(target)
            if link != path:
                target.mkdir()
                (self.tmp / NAME).rename(target / NAME)
            self.assert_left("pack", "symbolic link")
            self.assertFalse(list(self.tmp.rglob("*.tfz")))
            link.unlink()
        shutil.make_archive(str(self.src / "a"), "tar", self.tmp / "elsewhere")
        self.assert_left("pack", "archive", 2, self.src / "a.tar")
        for command in "pack", "unpack":
            self.assert_left(command, "a URL cannot", 2, "hf://org/name")

    def test_bad_checksum_keeps_a_model_from_being_packed(self):
        data = pytorch.encode({"w": pytorch.view(pytorch.Storage(bytes(40_000)), [10_000])})
        self.write("m.pt", flipped(data, 20_000))
        self.assert_left("pack", "damaged")

    def test_bad_full_disk_loses_nothing(self):
        mount = ["mount", "-t", "tmpfs", "-o", "size=1200k", "tmpfs", self.src]
        if subprocess.run(mount, capture_output=True, timeout=60).returncode == 0:
            self.addCleanup(subprocess.run, ["umount", "-l", self.src], timeout=60)
            self.write(NAME, MODEL)
            self.assert_left("pack", "No space left", status=2)
        else:  # without the right to mount, a limit on the size of files stands in
            self.write(NAME, MODEL)
            limited = ["sh", "-c", 'ulimit -f 99; exec "$@"', "sh", harness.TENSORFS, "pack", self.src]
            self.assertNotEqual(subprocess.run(limited, capture_output=True, env=self.env, timeout=60).returncode, 0)
            self.assertTrue(self.files() == {NAME: MODEL})

    def test_bad_failure_or_death_at_any_call_loses_nothing(self):
        self.write(NAME, tfz.original())
        command = [harness.BUILD / "tests/support/pack_faults", self.src]
        done = subprocess.run(command, capture_output=True, text=True, timeout=harness.TIME_LIMIT)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertGreater(min(map(int, done.stdout.split())), 10)


class Caches(Packing):
    def setUp(self):
        super().setUp()
        self.env |= {"HF_HUB_CACHE": str(self.src), "OLLAMA_MODELS": str(self.src)}

    def link(self, name, target):
        (self.src / name).parent.mkdir(parents=True, exist_ok=True)
        (self.src / name).symlink_to(target)

    def assert_there_and_back(self, name, blob, others=(), packed=None):
        files = self.files()
        for there, back in (name, name), (self.src, name), (name, self.src):
            self.assertIn(b"own tools will miss", self.run_tensorfs("pack", there).stderr)
            self.assertEqual(set(self.files()), set(files) - {blob} | {packed or f"{blob}.tfz"})
            self.assert_left("pack", "packed already", 0, there)
            for model in name, *others:
                self.run_tensorfs("check", model)
                self.assertTrue(self.run_tensorfs("cat", model, "t1").stdout == tensors()["t1"].data)
            self.run_tensorfs("unpack", back)
            self.assertTrue(self.files() == files)

    def repository(self):
        digest = hashlib.sha256(MODEL).hexdigest()
        self.write("models--org--name/refs/main", b"a" * 40)
        for commit in "a" * 40, "b" * 40:
            self.link(f"models--org--name/snapshots/{commit}/model.safetensors", f"../../blobs/{digest}")
        return f"models--org--name/blobs/{digest}"

    def test_good_hugging_face(self):
        blob = self.repository()
        self.write(blob, MODEL)
        self.assert_there_and_back("hf:org/name", blob, [f"hf:org/name@{'b' * 40}"])
        self.run_tensorfs("pack", "hf:org/name/model.safetensors")
        self.write(blob, MODEL)  # as a loader would
        self.run_tensorfs("pack", "hf:org/name")
        self.assertEqual(set(self.files()), {"models--org--name/refs/main", f"{blob}.tfz"})
        self.run_tensorfs("unpack", "hf:org/name/model.safetensors")
        self.assertEqual(set(self.files()), {"models--org--name/refs/main", blob})
        (self.tmp / "models").mkdir()
        (self.tmp / "models/name").symlink_to(self.src / "models--org--name/snapshots" / ("a" * 40))
        self.assert_left("pack", "symbolic link", 1, self.tmp / "models")
        self.write(blob, OTHER)
        self.assert_left("pack", "SHA-256")

    def test_good_shared_store(self):
        shared = f"blobs/cc/{'c' * 64}"
        self.write(shared, MODEL)
        self.link(self.repository(), f"../../{shared}")
        self.assert_there_and_back("hf:org/name", shared)

    def test_good_ollama(self):
        model = gguf.encode(tensors())
        digest = hashlib.sha256(model).hexdigest()
        layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}", "size": len(model)}
        for tag in "latest", "other":
            manifest = json.dumps({"schemaVersion": 2, "layers": [layer]}).encode()
            self.write(f"manifests/registry.ollama.ai/library/name/{tag}", manifest)
        name = f"sha256-{digest}"
        blobs = self.write(f"blobs/{name}", model).parent
        self.assert_there_and_back("ollama:name", f"blobs/{name}", ["ollama:name:other"], f"blobs/packed/{name}.tfz")
        self.assertEqual(os.listdir(blobs), [name])

        blobs.rename(self.tmp / "disk")
        blobs.symlink_to(self.tmp / "disk")
        self.run_tensorfs("pack", self.src)
        for command, left in ("pack", ["packed", f"{name}.tfz"]), ("unpack", [name]):
            (blobs / f"{name}.tfz").unlink()  # as Ollama's server does when it starts
            self.run_tensorfs("check", "ollama:name")
            self.run_tensorfs(command, self.src)
            self.assertEqual(sorted(os.listdir(blobs)), left)
            with self.mount(options="layout=plain") as point:
                self.assertTrue((point / "blobs" / name).read_bytes() == model)


if __name__ == "__main__":
    harness.main()
