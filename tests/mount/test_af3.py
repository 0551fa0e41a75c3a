"""AlphaFold 3 parameters through a mount."""

import struct

import harness
from samples import Tensor, af3, compress, floats, noise

TENSORS = af3.parameters()
PLAIN = af3.encode(TENSORS)
LARGE = af3.parameters(rows=20000)
LAST = "diffuser/evoformer/weights"


class Af3(harness.Case):
    def assert_intact(self, model, names, tensors=TENSORS):
        for name in names:
            self.assertEqual((model / "raw" / f"{name}.bin").read_bytes(), tensors[name].data, name)

    def test_good_whole_files(self):
        files = {
            "plain.bin": PLAIN,
            "no-extension": PLAIN,
            "piped.bin.zst": compress(PLAIN, "zstd"),
            "sized.bin.zst": compress(PLAIN, "zstd", f"--stream-size={len(PLAIN)}"),
            "frames.bin.zst": b"".join(compress(part, "zstd") for part in af3.cut(PLAIN, 7)),
            "other.bin.gz": compress(PLAIN, "gzip"),
        }
        for name, data in files.items():
            self.write(name, data)
        with self.mount() as point:
            for name in files:
                with self.subTest(name):
                    self.assert_model(point / name, TENSORS)
                    self.assertEqual(self.json(point / name / "model.json")["format"], "af3")

    def test_good_shards_in_every_naming(self):
        """Several models in one folder, in numeric order, with cuts inside headers and frames."""
        namings = {
            "a.{}.bin": "a.bin",
            "b.bin.{}": "b.bin",
            "c.1.{}.bin.zst": "c.1.bin.zst",
            "d.bin.zst.{}": "d.bin.zst",
        }
        counts = (1, 12, 101)
        for count in counts:
            for seed, (naming, model) in enumerate(namings.items()):
                data = af3.encode(af3.parameters(seed))
                for number, part in enumerate(af3.cut(compress(data, "zstd") if "zst" in model else data, count)):
                    self.write(f"{count}/{naming.format(number)}", part)
        with self.mount() as point:
            for folder in (point / str(count) for count in counts):
                self.assertEqual(sorted(path.name for path in folder.iterdir()), list(namings.values()))
                for seed, model in enumerate(namings.values()):
                    self.assert_model(folder / model, af3.parameters(seed))

    def test_bad_gap_in_the_shards(self):
        for number, part in enumerate(af3.cut(PLAIN, 4)):
            if number != 2:
                self.write(f"m.{number}.bin", part)
        with self.mount() as point:
            self.assert_fault(point / "m.bin", r"m\.2\.bin.*missing")
            self.assert_intact(point / "m.bin", ["__meta__/__identifier__"])
            self.assert_eio(point / "m.bin/raw" / f"{LAST}.bin")

    def test_good_byte_orders(self):
        records = [
            ("o/big", ">f4", [2], struct.pack(">2f", 1, 2)),
            ("o/little", "<i2", [1], b"ab"),
            ("o/complex", ">c8", [1], struct.pack(">2f", 3, 4)),
            ("o/byte", ">u1", [2], b"ab"),
        ]
        with self.mount(self.write("m.bin", b"".join(af3.record(*record) for record in records))) as model:
            expected = {
                "o/big": Tensor("F32", [2], floats(1, 2)),
                "o/little": Tensor("I16", [1], b"ab"),
                "o/complex": Tensor("C64", [1], floats(3, 4)),
                "o/byte": Tensor("U8", [2], b"ab"),
            }
            self.assert_model(model, expected)

    def test_unsupported_dtype_is_served_raw(self):
        with self.mount(self.write("m.bin", af3.record("a/b", ">f16", [2], noise(32)) + PLAIN)) as model:
            self.assert_model(model, {"a/b": Tensor(">f16", [2], noise(32))} | TENSORS)
            self.assert_warning(model, "a/b has the unknown dtype >f16")

    def test_good_later_record_wins(self):
        with self.mount(self.write("m.bin", af3.record(LAST, "uint8", [1], b"x") + PLAIN)) as model:
            self.assert_model(model, TENSORS)
            self.assert_warning(model, "appears twice")

    def test_good_other_files_are_no_models(self):
        files = [
            b"",
            bytes(4096),
            noise(4096),
            af3.record("a/b", "\1\2", [1], b"x"),
            af3.record("a/b", "int8", [2], b""),
        ]
        for number, data in enumerate(files):
            self.write(f"other-{number}.bin", data)
        with self.mount() as point:
            self.assertEqual([(point / f"other-{number}.bin").read_bytes() for number in range(len(files))], files)

    def test_good_second_listing_decodes_nothing(self):
        tensors = LARGE | {f"more/{number}": af3.parameters(number, 20000)[LAST] for number in range(15)}
        data = af3.encode(tensors)
        source = self.write("m.bin.zst", compress(data, "zstd", "-1"))
        with self.mount(source) as model:
            listing = (model / "tensors.tsv").read_text()
            self.assertGreater(self.stats(model)["bytes_decoded"], 2 * len(LARGE[LAST].data))
        with self.mount(source) as model:
            self.assertEqual((model / "tensors.tsv").read_text(), listing)
            # Telling the format takes the first bytes.
            self.assertLess(self.stats(model)["bytes_decoded"], len(LARGE[LAST].data))
            self.assert_model(model, tensors)

    def test_bad_cut_in_a_tensor(self):
        data = af3.encode(LARGE)
        files = {
            "plain.bin": data[:-100],
            "before.bin.zst": compress(data[:-100], "zstd"),
            "piped.bin.zst": compress(data, "zstd")[:-100],
            "sized.bin.zst": compress(data, "zstd", f"--stream-size={len(data)}")[:-100],
        }
        for name, cut in files.items():
            self.write(name, cut)
        for _ in range(2):  # the second mount must not take the first one's walk for complete
            with self.mount(options="verify=end") as point:
                for name in files:
                    with self.subTest(name):
                        self.assert_fault(point / name, r"\A.*truncated.*\n\Z")
                        self.assert_intact(point / name, set(LARGE) - {LAST}, LARGE)
                        self.assert_eio(point / name / "raw" / f"{LAST}.bin")
        with self.mount() as point:
            for name in "plain.bin", "before.bin.zst":
                self.assert_intact(point / name, set(LARGE) - {LAST}, LARGE)
            for name in "piped.bin.zst", "sized.bin.zst":
                self.assert_eio(point / name / "raw" / f"{next(iter(LARGE))}.bin")

    def test_bad_record_keeps_those_before(self):
        good = af3.record("a/b", "uint8", [1], b"x")
        cases = [
            (good[:10], "truncated"),
            (good[:24], "truncated"),
            (af3.record("a/b", ">f4", [1], b"abcd")[:-1], "truncated, 1 byte"),
            (bytes(64), "record 6: it has no dtype"),
            (b"\xff" * 4 + good[4:], "record 6: it has a negative length"),
            (b"\xff\xff\xff\x7f" + good[4:], "record 6 takes the headers over the limit of 256"),
            (af3.record("a/b", "uint8", [1] * 65, b"x"), "record 6: its rank is over the limit of 64"),
            (af3.record("a/b", "uint8", [-1, -1], b"x"), "record 6: it has a negative dimension"),
            (af3.record("a/b", "uint8", [2**30] * 3, b""), "record 6: its size overflows"),
            (af3.header("a/b", "int16", [4], 4) + noise(8) + good, "record 6: its shape takes 8 bytes but it holds 4"),
        ]
        for number, (tail, _) in enumerate(cases):
            self.write(f"case-{number}.bin", PLAIN + tail)
        with self.mount() as point:
            for number, (_, pattern) in enumerate(cases):
                with self.subTest(pattern):
                    self.assert_fault(point / f"case-{number}.bin", pattern)
                    self.assert_intact(point / f"case-{number}.bin", TENSORS)

    def test_bad_cut_big_endian_tensor_does_not_open(self):
        with self.mount(self.write("m.bin", PLAIN + af3.record("a/b", ">f4", [2], bytes(8))[:-1])) as model:
            self.assertRaisesRegex(OSError, "Input/output error", (model / "raw/a/b.bin").open)

    def test_bad_endless_records(self):
        start = af3.record("a/noise", "int8", [300_000], noise(300_000))  # or it is refused as a bomb
        records = compress(af3.record("a/b", "int8", [], b"x") * 100_000, "zstd") * 1000
        self.write("m.bin.zst", compress(start, "zstd") + records)
        with self.mount() as point:
            self.assert_fault(point / "m.bin.zst", "more records than the limit of 4000000")


if __name__ == "__main__":
    harness.main()
