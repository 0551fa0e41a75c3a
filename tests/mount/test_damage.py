"""Files as they are found: cut off, replaced by something else, or hostile."""

import bz2
import io
import json
import os
import pickle
import resource
import struct
import zipfile

import harness
import samples
from samples import Tensor, af3, compress, gguf, noise, pytorch, zarr
from samples.safetensors import encode, frame, layer

SPAN = 1 << 26
UNKNOWN_TYPE = b"GGUF" + struct.pack("<IQQQ", 3, 1, 0, 1) + b"t" + struct.pack("<IQIQ", 1, 1, 999, 0)
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"


def cap():
    if not harness.SANITIZED:
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (3, 3))


class Damage(harness.Case):
    def test_bad_impostors(self):
        impostors = {
            "Git LFS pointer, not the model; run git lfs pull": LFS,
            "saved web page .*; download it again from the direct link": b"\n<!DOCTYPE html><html>Log in</html>",
            "the file is empty; download it again": b"",
            "only zeros .*; let its download finish": bytes(100_000),
            "symbolic link that was copied as text.*; copy it again": b"../../blobs/" + b"a" * 64,
            "compressed with bzip2, which tensorfs does not read; decompress it": bz2.compress(noise(99)),
            "not a [a-z]+ file; download it again": noise(5000),
        }
        placeholders = 2
        extensions = ["safetensors", "gguf", "pt", "npy", "npz", "vxz", "zarr.zip", "safetensors.zst"]
        for number, content in enumerate(impostors.values()):
            for extension in [*extensions, "bin"]:
                self.write(f"{number}.{extension}", content)
        self.write("good.safetensors", encode(layer(0)))
        with self.mount() as mnt:
            for number, (cause, content) in enumerate(impostors.items()):
                for extension in extensions:
                    self.assert_fault(mnt / f"{number}.{extension}", f"^{number}.{extension}: .*{cause}")
                if number < placeholders:
                    self.assert_fault(mnt / f"{number}.bin", cause)
                else:
                    self.assertEqual((mnt / f"{number}.bin").read_bytes(), content)
            self.assert_model(mnt / "good.safetensors", layer(0))
            self.assertEqual(len(self.log.read_text().splitlines()), len(impostors) * len(extensions) + placeholders)

    def test_bad_unfinished_downloads(self):
        names = ["a.safetensors.incomplete", "sha256-abc-partial"]
        for name in names:
            self.write(name, encode(layer(0))[:-100] + bytes(100))
        (self.src / "link.gguf").symlink_to("nowhere")
        with self.mount() as mnt:
            for name in names:
                self.assert_fault(mnt / name, "incomplete download.*; let the download finish")
                self.assertEqual(os.listdir(mnt / name / "raw"), [])
            self.assert_fault(mnt / "link.gguf", "link whose target is missing")

    def test_bad_chunk_that_is_a_dead_link_is_not_the_fill_value(self):
        store = zarr.write(self.src / "a.zarr", zarr.array_v2(Tensor("U8", [4], b"abcd"), [2]))
        (store / "1").unlink()
        (store / "1").symlink_to("not-fetched")
        with self.mount(store) as mnt:
            self.assert_eio(mnt / "raw/array.bin")
            self.assert_fault(mnt, "link whose target is missing")

    def test_bad_truncation_leaves_the_intact_readable(self):
        tensors = {name: Tensor("U8", [1 << 20], noise(1 << 20, name)) for name in "abc"}
        data = encode(tensors)
        self.write("m.safetensors", data[: -(3 << 19)])
        for program in ("zstd", "xz", "gzip"):
            self.write(f"{program}.safetensors", compress(data, program, "-1")[: -(3 << 19)])
        with self.mount() as mnt:
            self.assertTrue((mnt / "m.safetensors/raw/a.bin").read_bytes() == tensors["a"].data)
            for program in ("zstd", "xz", "gzip"):
                self.assert_eio(mnt / f"{program}.safetensors/raw/a.bin")
                self.assert_fault(mnt / f"{program}.safetensors", r"\A[^\n]*truncated[^\n]*-o verify=end\n\Z")
        with self.mount(options="verify=end") as mnt:
            self.assert_fault(
                mnt / "m.safetensors", r"\Am.safetensors: truncated, 1.5 MiB missing; download it again\n\Z"
            )
            for model in mnt.glob("*.safetensors"):
                self.assert_eio(model / "raw/c.bin")
                self.assert_eio(model / "npy/b.npy")
                self.assertTrue((model / "raw/a.bin").read_bytes() == tensors["a"].data)
                self.assertEqual(self.json(model / "meta/c.json")["nbytes"], 1 << 20)
                self.assert_fault(model, r"\A[^\n]*truncated[^\n]*\n\Z")
            self.assert_eio(mnt / "gzip.safetensors/files/gzip.safetensors")

    def test_bad_every_sample_cut_at_many_points(self):
        """No cut may give a wrong byte, or lose a tensor without a fault. Only AlphaFold 3 has no end to miss."""
        whole = self.tmp / "whole"
        whole.mkdir()
        chosen = [sample for sample in samples.write_all(whole) if (whole / sample.name).is_file()]
        for sample in chosen:
            data = (whole / sample.name).read_bytes()
            for length in {*range(len(data))[:80], *range(len(data))[-40:], *range(0, len(data), 13)}:
                self.write(f"{sample.name}/{length}-{sample.name}", data[:length])
        with self.mount(options="views=raw") as mnt:
            for sample in chosen:
                for model in (mnt / sample.name).iterdir():
                    self.check_cut(model, sample)

    def check_cut(self, model, sample):
        if model.is_file():
            self.assertEqual(sample.format, "af3")
            return
        intact = 0
        for name, tensor in sample.tensors.items():
            try:
                data = (model / f"raw/{name}.bin").read_bytes()
            except OSError as error:
                self.assertRegex(error.strerror, "Input/output error|No such file")
                continue
            intact += 1
            # A GGUF tensor of an unknown type is whatever lies before the end of the file.
            self.assertEqual(data, tensor.data[: len(data)] if name == "unknown" else tensor.data, model)
        if intact < len(sample.tensors) and sample.format != "af3":
            self.assert_fault(model, "(truncated|empty).*; download it again")

    def test_bad_source_with_nothing_readable_is_not_mounted(self):
        done = self.run_tensorfs(self.write("m.gguf", LFS), self.tmp / "mnt", status=1)
        self.assertRegex(done.stderr, b"^tensorfs: m.gguf: a Git LFS pointer")
        self.assertFalse(os.path.ismount(self.tmp / "mnt"))

    def test_bad_hostile_files_are_refused_in_little_time_and_memory(self):
        zeros = compress(bytes(1 << 26), "zstd") * 4000
        hostile = {
            "long.safetensors": (struct.pack("<Q", 2**60) + b'{"a":1}'.ljust(99), "over the limit of 256.0 MiB"),
            "unbacked.safetensors": (struct.pack("<Q", 2**28) + b'{"a":1}'.ljust(99), "truncated"),
            "deep.safetensors": (frame(b'{"a":' + b"[" * 10**6), "limit of 128"),
            "long.gguf": (b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 2**60) + bytes(99), "limit|truncated"),
            "many.gguf": (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0) + bytes(99), "limit"),
            "aligned.gguf": (gguf.Dialect().header([], {"general.alignment": gguf.Value("I", 0)}), "alignment"),
            "bomb.safetensors.zst": (zeros, "only zeros"),
            "header.safetensors.zst": (compress(struct.pack("<Q", 2**28) + b'{"', "zstd") + zeros, "inflates"),
            "bomb.gguf.zst": (compress(b"GGUF" + struct.pack("<IQQ", 3, 0, 2**40), "zstd") + zeros, "limit"),
        }
        self.assert_refused_cheaply(hostile)

    def test_bad_files_that_inflate_without_end(self):
        def endless(start, unit, program="zstd", copies=200):
            return compress(start, program, "-1") + compress(unit * (SPAN // len(unit)), program, "-1") * copies

        record = af3.header("a/b", "uint8", [SPAN], SPAN)
        records = {program: compress(record + bytes(SPAN), program, "-1") * 200 for program in ("zstd", "xz")}
        tiny, named = (af3.record(f"a/{name}", "uint8", [1], b"x") for name in ("b", "b" * 4000))
        member = b"PK\3\4" + bytes(22) + b"\5\0\0\0a.npy"
        legacy = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {})) + b"\x80\2"
        keys, key = b"GGUF" + struct.pack("<IQQ", 3, 0, 2**24), struct.pack("<Q", 1) + b"k" + bytes(5)
        items = struct.pack("<Q", 2**28) + b'{"a":['
        with zipfile.ZipFile(store := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(".zgroup", b" " * SPAN)
        padding = struct.pack("<II", 0x184D2A50, 10_000) + bytes(10_000)
        stored = pytorch.pack({"data.pkl": b"N" * SPAN})
        no_end = "inflates past the limit of [28].0 GiB from its first 4.0 MiB; if .* sound, run tensorfs index"
        header = "a large header inflates more than the limit of 500 times; if the file is sound, decompress it"
        self.assert_refused_cheaply(
            {
                "records.bin.zst": (records["zstd"], no_end),
                "records.bin.xz": (records["xz"], no_end),
                "cut.bin.xz": (records["xz"][:-30], no_end),
                "tiny.bin.zst": (endless(tiny, tiny, copies=4), header),
                "named.bin.zst": (endless(named, named, copies=8), header),
                "member.npz.zst": (endless(member, b"\0"), no_end),
                "unknown.gguf.zst": (endless(UNKNOWN_TYPE, b"\0"), no_end),
                "keys.gguf.zst": (endless(keys, key), header),
                "legacy.pt.zst": (endless(legacy, b"N"), header),
                "padded.pt.zst": (padding + endless(legacy, b"N"), header),
                "short.pt.zst": (compress(legacy + b"N" * (5 << 20), "zstd"), header),
                "stored.pt.zst": (compress(stored, "zstd"), header),
                "items.safetensors.zst": (endless(items, b"1,"), header),
                "items.safetensors.xz": (endless(items, b"1,", "xz"), header),
                "items.safetensors.gz": (compress(items + b"1," * (SPAN // 2), "gzip"), header),
                "spaces.zarr.zip": (store.getvalue(), header),
            }
        )
        self.run_tensorfs("check", self.src / "records.bin.zst", status=1, preexec_fn=cap)
        self.run_tensorfs("cat", self.src / "records.bin.zst", "files/records.bin", status=1, preexec_fn=cap)
        with self.mount() as mnt:
            self.assert_fault(mnt / "records.bin.zst", no_end)
            self.assert_eio(mnt / "records.bin.zst/files/records.bin")

    def test_good_zeros_are_no_bomb(self):
        record = compress(af3.header("a/b", "uint8", [SPAN], SPAN) + bytes(SPAN), "zstd")
        self.assertIn(b"a/b", self.run_tensorfs("ls", self.write("zeros.bin.zst", record * 3)).stdout)
        entry = {"t": {"dtype": "U8", "shape": [200 * SPAN], "data_offsets": [0, 200 * SPAN]}}
        zeros = compress(frame(json.dumps(entry).encode()), "zstd") + compress(bytes(SPAN), "zstd") * 200
        done = self.run_tensorfs("cat", "--length", "9", self.write("zeros.safetensors.zst", zeros), "raw/t.bin")
        self.assertEqual(done.stdout, bytes(9))

    def test_good_small_blocks_and_listed_frames_are_no_bomb(self):
        ones = af3.record("a/b", "float32", [20 << 20], b"\0\0\x80\x3f" * (20 << 20))
        self.run_tensorfs("ls", self.write("ones.bin.zst", compress(ones, "zstd", "-1", "--zstd=wlog=10")))
        tail = compress(UNKNOWN_TYPE, "xz") + compress(bytes(SPAN), "xz", "-0") * 40
        self.run_tensorfs("ls", self.write("unknown.gguf.xz", tail))

    def test_good_index_lifts_the_limit_on_inflation(self):
        source = self.write("m.bin.zst", compress(af3.record("a/b", "uint8", [SPAN], bytes(SPAN)), "zstd") * 129)
        self.run_tensorfs("ls", source, status=1)
        self.run_tensorfs("index", source)
        self.assertIn(b"a/b", self.run_tensorfs("ls", source).stdout)

    def test_good_large_header_that_packs_as_usual(self):
        text = json.dumps({"__metadata__": {"notes": noise(9 << 20).hex()}}).encode()
        self.run_tensorfs("check", self.write("m.safetensors.zst", compress(frame(text), "zstd", "-1")))

    def assert_refused_cheaply(self, hostile):
        for name, (content, cause) in hostile.items():
            done = self.run_tensorfs("ls", self.write(name, content), status=1, preexec_fn=cap)
            blamed = ".zgroup" if name.endswith(".zarr.zip") else name
            self.assertRegex(done.stderr.decode(), f"^tensorfs: {blamed}: .*({cause})")

    def test_good_a_web_of_links_ends(self):
        for here in range(12):
            self.write(f"d{here}/m.safetensors", encode(layer(0)))
            for there in range(12):
                (self.src / f"d{here}/to{there}").symlink_to(f"../d{there}")
        paths = [row.split()[0] for row in self.run_tensorfs("ls", self.src).stdout.decode().splitlines()[1:]]
        self.assertEqual(len({(self.src / path).resolve() for path in paths}), 12)
        self.assertLessEqual(len(paths), 12 * 8)

    def test_good_loops_and_special_files_are_left_out(self):
        self.write("sub/kept", b"x")
        os.mkfifo(self.src / "sub/model.gguf")
        for link, target in {"a": "b", "b": "a", "up": "..", "here": ".", "null": "/dev/null", "dead": "x"}.items():
            (self.src / "sub" / link).symlink_to(target)
        with self.mount() as mnt:
            self.assertEqual(os.listdir(mnt / "sub"), ["kept"])
        self.assertIn(b"neither", self.run_tensorfs("ls", self.src / "sub/model.gguf", status=2).stderr)


if __name__ == "__main__":
    harness.main()
