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


def small_frames(count):
    """Records of zeros whose frames are too small to skim, and state no size."""
    return compress(af3.record("a/b", "uint8", [1_000_000], bytes(1_000_000)), "zstd", "-1") * count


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
        extensions = ["safetensors", "gguf", "pt", "npy", "npz", "vxz", "zarr.zip", "safetensors.zst"]
        for number, content in enumerate(impostors.values()):
            for extension in [*extensions, "bin"]:
                self.write(f"{number}.{extension}", content)
        self.write("good.safetensors", encode(layer(0)))
        with self.mount() as mnt:
            for number, (cause, content) in enumerate(impostors.items()):
                for extension in extensions:
                    self.assert_fault(mnt / f"{number}.{extension}", f"^{number}.{extension}: .*{cause}")
                self.assertEqual((mnt / f"{number}.bin").read_bytes(), content)
            self.assert_model(mnt / "good.safetensors", layer(0))
            self.assertEqual(len(self.log.read_text().splitlines()), len(impostors) * len(extensions))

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
        records = {"zstd": small_frames(10_000), "xz": compress(record + bytes(SPAN), "xz", "-1") * 200}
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
                "member.npz.zst": (endless(member, b"\0"), "no central directory"),
