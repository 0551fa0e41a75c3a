"""No value is served before the checksum over it has passed."""

import contextlib
import gzip
import io
import os
import random
import re
import signal
import stat
import subprocess
import time
import zipfile
from pathlib import Path

import harness
import samples
from samples import Tensor, archive, compress, dcp, noise, onnx, weights, zarr
from samples.safetensors import encode, frame

MIB = 1 << 20
PROGRAMS = {".zst": ["zstd", "-1"], ".xz": ["xz", "-0"], ".gz": ["gzip", "-1"]}


def zipped(files, method=zipfile.ZIP_STORED, system=3):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as writer:
        for name, data in files.items():
            info = zipfile.ZipInfo(name)
            info.create_system = system
            writer.writestr(info, data, method)
    return out.getvalue()


def flipped(data, bit):
    changed = bytearray(data)
    changed[bit // 8] ^= 1 << bit % 8
    return changed


def contents(folder):
    for path in folder.glob("*/raw/**/*.bin"):
        with contextlib.suppress(OSError):
            yield path.relative_to(folder), path.read_bytes()


class Verifying(harness.Case):
    def test_bad_flipped_bits_in_every_checksummed_sample_give_true_bytes_or_an_error(self):
        whole, rng = self.tmp / "whole", random.Random(1)
        whole.mkdir()
        files = {s.name: (whole / s.name).read_bytes() for s in samples.write_all(whole) if (whole / s.name).is_file()}
        for number, (name, data) in enumerate(files.items()):
            suffix = list(PROGRAMS)[number % 3]
            forms = {name: data} if data.startswith(b"PK\3\4") or name.endswith(tuple(PROGRAMS)) else {}
            if not name.endswith(tuple(PROGRAMS)):
                forms[name + suffix] = compress(data, *PROGRAMS[suffix])
            for form, packed in forms.items():
                self.write(f"sound/{form}", packed)
                for trial in range(6):
                    self.write(f"{trial}/{form}", flipped(packed, rng.randrange(8 * len(packed))))
        with self.mount() as mnt:
            truth = dict(contents(mnt / "sound"))
            self.assertGreater(len(truth), 100)
            served = [(trial, *item) for trial in range(6) for item in contents(mnt / str(trial))]
        self.assertLess(len(served), 5 * len(truth))
        for trial, path, data in served:
            # A flip in a zip's directory may rename a member, but gives it no other bytes.
            self.assertTrue(data == truth[path] if path in truth else data in truth.values(), f"{trial}/{path}")

    def test_bad_bit_far_from_the_read_is_found_first_in_every_container(self):
        tensors = {name: Tensor("U8", [3 * MIB], noise(3 * MIB, name)) for name in "ab"}
        data, marker = encode(tensors), tensors["b"].data[2 * MIB :][:16]
        tar = archive.tar({"m.safetensors": data})
        forms = {f"m.safetensors{suffix}": (compress(data, *words), "") for suffix, words in PROGRAMS.items()}
        forms["m.tar.zst"] = compress(tar, "zstd", "-1"), "m.safetensors/"
        forms["stored.zip"] = zipped({"m.safetensors": data}), "m.safetensors/"
        forms["deflated.zip"] = zipped({"m.safetensors": data}, zipfile.ZIP_DEFLATED), "m.safetensors/"
        for name, (packed, inner) in forms.items():
            words = "cat", "--length", 9, self.write(name, packed), f"{inner}raw/a.bin"
            self.assertEqual(self.run_tensorfs(*words).stdout, tensors["a"].data[:9])
            self.write(name, flipped(packed, 8 * packed.index(marker)))
            done = self.run_tensorfs(*words, status=None)
            self.assertEqual((done.stdout, done.returncode > 0), (b"", True), name)
            self.assertRegex(done.stderr, b"checksum")

    def assert_refused_once_flipped(self, source, data, marker, path, want):
        """The file that holds the marker is not the one that holds the values."""
        source.write_bytes(data)
        self.assertEqual(self.run_tensorfs("cat", self.src if path.startswith("m.") else source, path).stdout, want)
        source.write_bytes(flipped(data, 8 * (data.index(marker) + len(marker) - 1) + 1))
        done = self.run_tensorfs("cat", self.src if path.startswith("m.") else source, path, status=1)
        self.assertEqual(done.stdout, b"")
        self.assertIn(b"checksum", done.stderr)

    def test_bad_header_that_places_the_values_of_another_member(self):
        values = Tensor("U8", [4], b"abcd")
        graph = onnx.encode(onnx.external("w", values, location="data", offset=4, length=4))
        whole = encode({"a": Tensor("U8", [99], bytes(99)), "b": values._replace(dtype="I8")})
        sharded = dcp.encode({"w": (values, dcp.split([4], 0, 2))})
        for files, marker, path in (
            ({"x.onnx": graph, "data": b"....abcd...."}, b"offset\x12\x014", "x.onnx.tensors/raw/w.bin"),
            (
                {"x.safetensors.part1of2": whole[:-50], "x.safetensors.part2of2": whole[-50:]},
                b'"a',
                "x.safetensors/raw/b.bin",
            ),
            (sharded, b"__0_0.distc", "checkpoint.distcp/raw/w.bin"),
        ):
            data = zipped(dict(sorted(files.items(), key=lambda item: item[0] != ".metadata")))
            self.assert_refused_once_flipped(self.src / "a.zip", data, marker, path, values.data)

    def test_bad_fill_value_in_a_compressed_tar(self):
        text = zarr.metadata_v2("U8", [4], [4], fill_value=1)
        members = {"z/.zarray": text + b" " * 9, "filler": noise(3 * MIB)}
        data = gzip.compress(archive.tar(members), compresslevel=0)
        marker = re.search(rb'"fill_value": ?1', data)[0]
        self.assert_refused_once_flipped(self.src / "a.tar.gz", data, marker, "z/raw/array.bin", b"\1" * 4)

    def test_good_a_repaired_file_inherits_nothing_from_its_damaged_copy(self):
        name = "x" * 120 + "/step-1.safetensors"
        members = {"first": noise(6 * MIB, 1), name: encode({"a": Tensor("U8", [12 * MIB], noise(12 * MIB))})}
        data = compress(archive.tar(members), "zstd", "-1", "--no-compress-literals")
        for content, shown in (data.replace(b"step-1", b"step-3", 1), b"step-3"), (data, b"step-1"):
            source = self.write("a.tar.zst", content)
            os.utime(source, (1, 1))
            self.assertIn(shown, self.run_tensorfs("ls", source).stdout)
            time.sleep(0.02)  # for the ctime to move

    def test_bad_header_in_another_frame_is_remembered(self):
        data = archive.tar({"x" * 120 + "/f1": noise(MIB)})
        head = gzip.compress(data[:2048], compresslevel=0).replace(b"/f1", b"/f3", 1)
        source = self.write("a.tar.gz", head + gzip.compress(data[2048:], compresslevel=0))
        for _ in range(2):
            self.assertEqual(
                self.run_tensorfs("cat", "--offset", 9999, source, "x" * 120 + "/f3", status=1).stdout, b""
            )

    def test_good_ls_says_unchecked_until_a_pass(self):
        source = self.write("d/m.safetensors.zst", compress(encode({"a": Tensor("BF16", [MIB], weights(MIB))}), "zstd"))
        for _ in range(2):
            self.assertIn(b"unchecked", self.run_tensorfs("ls", source.parent).stdout)
        self.run_tensorfs("cat", "--length", 1, source, "raw/a.bin")
        self.assertRegex(self.run_tensorfs("ls", source.parent).stdout, rb"\bok\b")

    def test_bad_index_of_frames_with_no_checksum_does_not_outlive_a_rewrite(self):
        """A restart point holds the old bytes that a match copies, so the piece's fingerprint agrees with them."""
        for value in (1, 2):
            row = bytes([value]) + noise(8191)
            content = noise(MIB, 1) + row + noise(MIB, 2) + row + noise(MIB, 3)
            data = encode({"a": Tensor("U8", [len(content)], content)})
            source = self.write("m.safetensors.zst", compress(data, "zstd", "--long=23", "--no-check"))
            os.utime(source, (1, 1))
            where = "--offset", 2 * MIB + len(row), "--length", 1
            self.assertEqual(self.run_tensorfs("cat", *where, source, "raw/a.bin").stdout, bytes([value]))
            self.run_tensorfs("index", source)
            time.sleep(0.02)  # for the ctime to move

    def test_good_an_index_is_no_more_readable_than_its_model(self):
        self.tmp.chmod(0o755)
        self.src.chmod(0o755)
        source = self.write("m.safetensors.gz", compress(encode({"a": Tensor("U8", [MIB], noise(MIB))}), "gzip"))
        for changed, mode, expected in (source, 0o644, 0o644), (self.src, 0o700, 0o600), (source, 0o640, 0o600):
            changed.chmod(mode)
            self.run_tensorfs("index", source)
            self.assertEqual([stat.S_IMODE(path.stat().st_mode) for path in self.cache.iterdir()], [expected])
            self.src.chmod(0o755)

    def test_good_ctrl_c_keeps_the_index_so_far(self):
        size = 1 << 40
        header = frame({"a": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}})
        source = self.write("m.safetensors.gz", compress(header, "gzip") + compress(bytes(16 * MIB), "gzip") * 2000)
        with subprocess.Popen(
            [harness.TENSORFS, "index", source],
            env=self.env,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            self.addCleanup(process.kill)
            self.assert_soon(lambda: int(Path(f"/proc/{process.pid}/io").read_text().split()[1]) > 1_000_000)
            process.send_signal(signal.SIGINT)
            self.assertEqual(process.wait(20), -signal.SIGINT)
        self.assertEqual(len(list(self.cache.glob("*.tfsindex"))), 1)

    def test_good_backslashes_of_windows_part_folders(self):
        data = encode({"a": Tensor("U8", [3], b"abc")})
        for system, path in (0, "run/m.safetensors"), (3, "run\\m.safetensors"):
            source = self.write(f"{system}.zip", zipped({"run\\m.safetensors": data}, system=system))
            self.assertEqual(self.run_tensorfs("cat", source, f"{path}/raw/a.bin").stdout, b"abc")


if __name__ == "__main__":
    harness.main()
