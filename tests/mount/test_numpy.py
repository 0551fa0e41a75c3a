"""NumPy's .npy and .npz files through a mount."""

import os
import random
import struct
import zipfile

import harness
from samples import Tensor, compress, noise, weights
from samples import numpy as npy
from samples import pytorch as pt

DATA = noise(48)
ARRAY = npy.encode("<f4", [12], DATA)
TENSOR = Tensor("F32", [12], DATA)


class Numpy(harness.Case):
    def test_good_samples(self):
        made = npy.samples(self.src)
        with self.mount() as point:
            for sample in made:
                self.assert_model(point / sample.name, sample.tensors)
                self.assertEqual(self.json(point / sample.name / "model.json")["format"], "numpy")
            for name in ("plain.npy/meta/array.json", "stored.npz/meta/plain.json"):
                meta = self.json(point / name)
                at = meta["source"]["offset"]
                self.assertEqual((self.src / name.split("/")[0]).read_bytes()[at : at + 240], noise(240, "npy"))
            self.assertNotIn("offset", self.json(point / "deflated.npz/meta/plain.json")["source"])
        self.run_tensorfs("check", self.src)

    def test_good_headers(self):
        turned = npy.swapped(npy.from_fortran(DATA, [2, 3]), 8)
        cases = {
            "python2": (npy.frame("{u'descr': u'<f4', u'fortran_order': False, u'shape': (12L,), }", DATA), TENSOR),
            "reordered": (npy.frame('{"shape":(12,),"fortran_order":True,"descr":"=f4"}', DATA), TENSOR),
            "scalar": (npy.encode("<i8", [], DATA[:8]), Tensor("I64", [], DATA[:8])),
            "empty": (npy.encode(">f8", [2**62, 0, 9], b"", True), Tensor("F64", [2**62, 0, 9], b"")),
            "both": (npy.encode(">u8", [2, 3], DATA, True), Tensor("U64", [2, 3], turned)),
            "trailing": (ARRAY + bytes(5), TENSOR),
        }
        for name, (data, _) in cases.items():
            self.write(name, data)
        with self.mount() as point:
            for name, (_, tensor) in cases.items():
                self.assert_model(point / name, {"array": tensor})
            self.assert_warning(point / "trailing", "5 bytes of trailing data")

    def test_good_other_dtypes_are_raw(self):
        titled = [(("title", 'it\'s "a"'), "<i4", (3,))]
        widths = [("<U3", 12), (">U1", 4), ("|S6", 6), ("<M8[ns]", 8), ("<f16", 16), ("<V2", 2), (titled, 12)]
        widths += [([("a", ("<f4", (2,)), (3,))], 24), ([((1, "a"), "<f4")], 4)]
        for number, (descr, width) in enumerate(widths):
            self.write(
                f"{number}.npy", npy.encode(descr, [2, 24 // width or 1], DATA[: 2 * (24 // width) * width], True)
            )
        with self.mount() as point:
            for number, (descr, width) in enumerate(widths):
                shape = [2, 24 // width]
                data = npy.from_fortran(DATA[: 2 * shape[1] * width], shape)
                self.assert_model(point / f"{number}.npy", {"array": Tensor(str(descr), shape, data)})
                self.assert_warning(point / f"{number}.npy", "tensor array has the unknown dtype .* served raw")

    def test_good_objects_and_other_members_are_named(self):
        members = {
            "a.npy": ARRAY,
            "pickled.npy": npy.encode("|O", [1], b"cos\nabort\n)R."),
            "mixed.npy": npy.encode([("x", "<f4"), ("y", "|O")], [1], b"."),
            "notes.txt": b"text",
            "/odd/../name.npy": ARRAY,
        }
        self.write("m.npz", npy.archive(members.items()))
        with self.mount() as point:
            self.assertEqual(self.json(point / "m.npz/model.json")["tensor_count"], 2)
            self.assertEqual((point / "m.npz/raw/%/odd/%2E./name.bin").read_bytes(), DATA)
            for pattern in ("pickled holds pickled objects", "mixed holds pickled", "notes.txt is not an array"):
                self.assert_warning(point / "m.npz", pattern)

    def test_good_pickled_dicts(self):
        array = pt.ndarray("<f4", [12], DATA)
        value = {"conv": [array, array], "grid": pt.ndarray("|O8", [2, 2], [None, None, array, None]), "epoch": 3}
        names = ["conv.0", "conv.1", "grid.1.0"]
        for protocol in range(2, 5):
            self.write(f"{protocol}.npy", pt.pickled_npy(value, protocol))
        python2 = pt.pickled_npy({"w": array}, 3).replace(b"C\x30" + DATA, b"U\x30" + DATA)
        self.write("python2.npy", python2 + bytes(2))
        members = [("p.epoch.npy", ARRAY), ("p.npy", pt.pickled_npy(value)), ("q.npy", pt.pickled_npy([array]))]
        self.write("stored.npz", npy.archive(members))
        self.write("deflated.npz", npy.archive(members, npy.DEFLATED))
        with self.mount() as point:
            for protocol in range(2, 5):
                self.assert_model(point / f"{protocol}.npy", dict.fromkeys(names, TENSOR))
                summary = self.json(point / f"{protocol}.npy/model.json")
                self.assertEqual((summary["metadata"], summary["warnings"]), ({"epoch": 3}, []))
            self.assert_model(point / "python2.npy", {"w": TENSOR})
            self.assert_warning(point / "python2.npy", "2 bytes of trailing data")
            for name in ("stored.npz", "deflated.npz"):
                self.assert_model(point / name, dict.fromkeys(["p.epoch", "q.0", *(f"p.{n}" for n in names)], TENSOR))
                self.assertEqual(self.json(point / name / "model.json")["metadata"], {"p.epoch": 3})

    def test_good_pickled_array_over_the_limit_on_pickles(self):
        size = 300 * 2**20
        head, tail = pt.pickled_npy({"w": pt.ndarray("|u1", [size], b"@@")}, 3).split(b"C\2@@")
        with self.write("m.npy", head + b"B" + struct.pack("<I", size)).open("r+b") as file:
            file.seek(size - 3, os.SEEK_END)
            file.write(b"end" + tail)
        done = self.run_tensorfs("cat", "--offset", str(size - 4), self.src / "m.npy", "raw/w.bin")
        self.assertEqual(done.stdout, b"\0end")

    def test_unsupported_arrays_are_counted_by_check(self):
        left_out = [
            ("text.npy", pt.pickled_npy({"a": "text"})),
            ("torch.npy", pt.pickled_npy({"a": pt.view(pt.Call("torch.storage._load_from_bytes"), [1])})),
            ("future.npy", npy.encode("|O", [], b"\x80\6")),
            ("records.npy", npy.encode([("y", "|O")], [1], b"")),
        ]
        some = self.run_tensorfs("check", self.write("some.npz", npy.archive([*left_out, ("a.npy", ARRAY)])), status=1)
        self.assertIn(b": PARTLY CHECKED, 1 tensor, 48 bytes; 4 left out", some.stdout)
        for name, data in left_out:
            done = self.run_tensorfs("check", self.write(name, data), status=1)
            self.assertIn(b": unsupported, 0 tensors, 0 bytes; 1 left out", done.stdout)

    def test_good_oddities_of_an_archive_are_named(self):
        packed = npy.archive([("a.npy", b"old"), ("b.npy", ARRAY)]).replace(b"b.npy", b"a.npy")
        self.write("m.npz", packed + bytes(9))
        with self.mount() as point:
            self.assert_model(point / "m.npz", {"a": TENSOR})
            self.assert_warning(point / "m.npz", "m.npz: 9 bytes of trailing data")
            self.assert_warning(point / "m.npz", "a later one of the same name replaces are left out: 1")

    def test_good_content_decides(self):
        packed = npy.archive([("a.npy", ARRAY)])
        self.write("arrays.zip", packed)
        self.write("arrays.pt", packed)
        self.write("arrays.gz", compress(packed, "gzip"))
        self.write("empty.npz", npy.archive([]))
        self.write("ordinary.zip", npy.archive([("a.npy", ARRAY), ("README", b"")]))
        with self.mount() as point:
            for name in ("arrays.zip", "arrays.pt", "arrays.gz"):
                self.assert_model(point / name, {"a": TENSOR})
            self.assert_model(point / "empty.npz", {})
            self.assertTrue((point / "ordinary.zip").is_file())

    def test_good_seeking_in_a_deflated_member(self):
        data = weights(3_000_000)
        self.write("m.npz", npy.archive([("w.npy", npy.encode("<u2", [3_000_000], data))], npy.DEFLATED))
        rng = random.Random(1)
        with self.mount(options="cache_size=1M") as point, open(point / "m.npz/raw/w.bin", "rb") as file:
            for at in [len(data) - 100, *(rng.randrange(len(data)) for _ in range(20))]:
                self.assertEqual(os.pread(file.fileno(), 5000, at), data[at : at + 5000])

    def assert_refused(self, cases):
        for number, (data, _) in enumerate(cases):
            self.write(f"{number}.npz", data)
        with self.mount() as point:
            for number, (_, pattern) in enumerate(cases):
                with self.subTest(number=number):
                    self.assert_fault(point / f"{number}.npz", pattern)
                    self.assertEqual(self.json(point / f"{number}.npz/model.json")["tensor_count"], 0)

    def test_bad_headers(self):
        good = "{'descr': '<f4', 'fortran_order': False, 'shape': (12,)}"
        edits = [("{", "["), ("}", ""), ("}", "} x"), ("False", "0"), ("(12,)", "12"), ("12", "-1"), ("12,", "1 2")]
        edits += [("shape", "descr"), ("':", "'"), ("4',", "4'"), ("'<f4'", "[('a')]"), ("'<f4'", "[('a', '<f4']")]
        edits += [("'<f4'", "[('a', '<f4') 1]"), ("'<f4'", "4"), ("'shape'", "'shape"), ("12", "9" * 30)]
        self.assert_refused(
            [(npy.frame(good.replace(*edit), DATA), "header is malformed") for edit in edits]
            + [
                (npy.encode("<f4", [2**40, 2**40], DATA), "size overflows"),
                (npy.encode("<f4", [1] * 65, DATA), "rank is over the limit of 64"),
                (npy.frame("{'descr': " + "[('a', " * 200), "nested deeper than the limit of 128"),
                (b"\x93NUMPY\2\0" + struct.pack("<I", 2**32 - 1), "header of 4.0 GiB is over the limit"),
                (ARRAY[:40], "truncated"),
                (pt.pickled_npy([pt.ndarray("|u1", [9000], bytes(9000))])[:-99], "truncated"),
                (npy.archive([("a.npy", bytes(99))]), "member a.npy: it does not start like an .npy file"),
            ]
        )

    def test_unsupported(self):
        self.assert_refused(
            [
                (npy.encode("<f4", [12], DATA, version=4), r"unsupported \.npy version 4\.0"),
                (npy.encode("<q4", [12], DATA), "unsupported dtype <q4"),
                (npy.encode("<f4x", [12], DATA), "unsupported dtype <f4x"),
                (npy.archive([("a.txt", b"")]), "unsupported zip archive with no .npy member"),
                (
                    npy.archive([("a.npy", ARRAY)], zipfile.ZIP_BZIP2),
                    r"\.npz: member a.npy: unsupported zip method bzip2",
                ),
            ]
        )

    def test_bad_truncated(self):
        self.write("plain.npy", ARRAY[:-8])
        self.write("fortran.npy", npy.encode("<f4", [3, 4], DATA[:-8], True))
        self.write("cut.zip", npy.archive([("a.npy", ARRAY)])[:-1])
        self.write("short.npz", npy.archive([("a.npy", ARRAY[:-8]), ("b.npy", ARRAY)]))
        with self.mount() as point:
            for model, name in (("plain.npy", "array"), ("fortran.npy", "array"), ("short.npz", "a")):
                self.assert_fault(point / model, "truncated, 8 bytes missing")
                self.assert_eio(point / model / "raw" / f"{name}.bin")
            self.assertRaisesRegex(OSError, "Input/output error", (point / "fortran.npy/raw/array.bin").open)
            self.assertEqual((point / "short.npz/raw/b.bin").read_bytes(), DATA)
            self.assert_fault(point / "cut.zip", "truncated, the zip archive has no central directory")

    def test_bad_checksums(self):
        data = noise(1_500_000)
        for name, method in (("stored.npz", npy.STORED), ("deflated.npz", npy.DEFLATED)):
            packed = bytearray(npy.archive([("a.npy", npy.encode("|u1", [len(data)], data)), ("b.npy", ARRAY)], method))
            packed[packed.index(data[-999:-990])] ^= 1
            done = self.run_tensorfs("check", self.write(name, packed), status=1)
            self.assertRegex(done.stdout + done.stderr, rb"member a\.npy: .*(checksum|CRC)")
        with self.mount() as point:
            self.assert_eio(point / "deflated.npz/raw/a.bin")
            self.assertEqual((point / "deflated.npz/raw/b.bin").read_bytes(), DATA)


if __name__ == "__main__":
    harness.main()
