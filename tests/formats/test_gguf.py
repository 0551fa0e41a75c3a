"""GGUF: its dialects, its metadata, tensors whose size is in doubt, and damage."""

import math
import struct

import harness
from formats import unmounted
from samples import Tensor, compress, floats, gguf, noise
from samples.gguf import BIG_ENDIAN, DIALECTS, METADATA, V3, Entry, Value, blocks, encode, layer, padded


def as_json(kind, content):
    return [as_json(content[0], item) for item in content[1]] if kind == "[" else content


def nest(depth):
    return Value("[", ("B", [1]) if depth == 1 else ("[", [nest(depth - 1).content]))


def one_key(kind, value):
    """A file whose only key, "k", has this type number and these bytes."""
    return V3.preamble(0, 1) + V3.value("s", "k") + struct.pack("<I", kind) + value


def one_tensor(shape, number=0, offset=0, name="t"):
    return padded(V3.header([Entry(name, shape, number, offset)])) + bytes(32)


class Gguf(unmounted.Case):
    def model(self, data):
        return self.write("m.gguf", data)

    def summary(self, model):
        return self.json(model / "model.json")

    def assert_refused(self, cases):
        super().assert_refused(cases, ".gguf")

    def assert_only_raw(self, model, name):
        files = f"raw/{name}.bin", f"f32/{name}.bin", f"npy/{name}.npy"
        self.assertEqual([self.has(model / file) for file in files], [True, False, False])

    def test_good_dialects(self):
        tokens = Value("[", ("s", [f"t{number}" for number in range(1025)]))
        for name, dialect in DIALECTS.items():
            self.write(f"{name}.gguf", encode(layer(0), {**METADATA, "tokens": tokens}, dialect))
            self.write(f"{name}-no-keys.gguf", encode(layer(0), {}, dialect))
            self.write(f"{name}-nothing.gguf", dialect.header([]))
        expected = {key: as_json(*value) for key, value in METADATA.items()}
        expected["tokens"] = {"count": 1025, "file": "arrays/tokens.json"}
        for name in DIALECTS:
            with self.subTest(name):
                self.assert_model(self.src / f"{name}.gguf", layer(0))
                self.assert_model(self.src / f"{name}-no-keys.gguf", layer(0))
                self.assert_model(self.src / f"{name}-nothing.gguf", {})
                self.assertEqual(self.summary(self.src / f"{name}.gguf")["metadata"], expected)
                self.assertEqual(self.json(self.src / f"{name}.gguf/arrays/tokens.json"), as_json(*tokens))

    def test_good_awkward_values(self):
        metadata = {
            "special": Value("[", ("f", [math.nan, math.inf, -math.inf])),
            "bytes": Value("s", b"a\xff\0"),
            "deep": nest(128),
            "short": Value("[", ("H", list(range(1024)))),
            "long": Value("[", ("[", [("s", ["a"]), ("q", [-1])] * 600)),
            "large": Value("[", ("[", [("Q", [5] * 10000)])),
        }
        model = self.model(V3.header([], metadata))
        shown = self.summary(model)["metadata"]
        self.assertEqual(shown["special"], ["NaN", "Infinity", "-Infinity"])
        self.assertEqual(shown["bytes"], "a\ufffd\0")
        self.assertEqual(shown["deep"], as_json(*metadata["deep"]))
        self.assertEqual(shown["short"], list(range(1024)))
        self.assertEqual(self.json(model / "arrays/long.json"), [["a"], [-1]] * 600)
        self.assertEqual(self.json(model / "arrays/large.json"), [[5] * 10000])

    def test_good_final_nul_stays_where_keys_have_none(self):
        model = self.model(DIALECTS["v1"].header([], {"token": Value("s", "\0")}))
        self.assertEqual(self.summary(model)["metadata"], {"token": "\0"})

    def test_good_repeated_key(self):
        model = self.model(V3.preamble(0, 2) + V3.key("k", Value("B", 1)) + V3.key("k", Value("B", 2)))
        self.assertEqual(self.summary(model)["metadata"], {"k": 1})
        self.assert_warning(model, "key k appears twice")

    def test_good_alignments(self):
        alignments = 1, 8, 24, 64, 4096
        for alignment in alignments:
            self.write(
                f"{alignment}.gguf", encode(layer(0), {"general.alignment": Value("I", alignment)}, V3, alignment)
            )
        for alignment in alignments:
            self.assert_model(self.src / f"{alignment}.gguf", layer(0))
            self.assertEqual(self.summary(self.src / f"{alignment}.gguf")["warnings"], [])

    def test_good_any_order_with_gaps(self):
        data = noise(100)
        entries = [Entry("late", [4], 24, 96), Entry("inside", [0], 0, 32), Entry("early", [40], 24, 0)]
        expected = {
            "late": Tensor("I8", [4], data[96:]),
            "inside": Tensor("F32", [0], b""),
            "early": Tensor("I8", [40], data[:40]),
        }
        self.assert_model(self.model(padded(V3.header(entries)) + data), expected)

    def test_good_content_decides(self):
        self.write("blob", encode(layer(0)))
        self.write("notes", b"GGUF is a format\n")
        self.assert_model(self.src / "blob", layer(0))
        self.assertEqual(self.read(self.src / "notes"), b"GGUF is a format\n")

    def test_bad_too_long(self):
        model = self.model(encode(layer(0)) + bytes(5))
        self.assert_fault(model, f"m.gguf: too long.* {len(encode(layer(0)))} bytes")
        self.assert_eio(model / "raw/blk.0.norm.bin")

    def test_good_f32(self):
        model = self.model(encode({"q": Tensor("Q8_0", [32], struct.pack("<e32b", 0.5, *range(-16, 16)))}))
        self.assertEqual(self.read(model / "f32/q.bin"), floats(*(code / 2 for code in range(-16, 16))))

    def test_good_big_endian(self):
        tensors = {dtype: blocks(dtype, 3) for dtype in ("F16", "BF16", "F32", "F64", "I8", "I16", "I64", "Q4_0")}
        model = self.model(encode(tensors, dialect=BIG_ENDIAN))
        self.assert_model(model, tensors)
        self.assertEqual(self.read(model / "f32/F32.bin"), tensors["F32"].data)
        self.assert_only_raw(model, "Q4_0")
        self.assert_warning(model, "big-endian Q4_0; its blocks are served as stored")
        self.assert_warning(model, "big-endian BF16; it is taken as big-endian")

    def test_unsupported_type_is_served_raw(self):
        tensors = {"first": Tensor("4", [64], noise(64)), **layer(0), "last": Tensor("200", [2, 8], noise(32))}
        self.write("m.gguf.gz", compress(encode(tensors), "gzip"))
        plain = self.model(encode(tensors))
        for model in plain, plain.with_name("m.gguf.gz"):
            self.assert_model(model, tensors)
            self.assert_only_raw(model, "first")
            self.assert_warning(model, "tensor last of type 200 is served raw.*the type is unknown")

    def test_unsupported_sizes_are_served_raw(self):
        tensors = {"long": Tensor("F32", [9], noise(32)), "ragged": Tensor("Q8_0", [2, 16], noise(64)), **layer(0)}
        model = self.model(encode(tensors))
        self.assert_model(model, tensors)
        self.assert_only_raw(model, "long")
        self.assert_only_raw(model, "ragged")
        self.assert_warning(model, "tensor long .*overruns the next tensor")
        self.assert_warning(model, "tensor ragged .*rows are not whole blocks")

    def test_unsupported_types_of_forks(self):
        tensors = {
            "fits": Tensor("Q2_0", [64], noise(32)),
            "smaller": Tensor("Q2_0", [16, 128], noise(16 * 34)),
            "larger": Tensor("Q8_1", [8, 32], noise(8 * 40)),
            "sound": blocks("MXFP4", 4),
            "last": Tensor("Q2_0", [16, 128], noise(16 * 34)),
        }
        self.write("alone.gguf", encode({"larger": tensors["larger"]}))
        model = self.model(encode(tensors))
        self.assert_model(model, tensors)
        for name in "fits", "smaller", "larger", "last":
            self.assert_only_raw(model, name)
        self.assertEqual(len(self.read(model / "f32/sound.bin")), 4 * 32 * 4)
        self.assert_warning(model, "tensor fits .*size in this file is not ggml's")
        self.assert_only_raw(model.with_name("alone.gguf"), "larger")

    def test_unsupported_alignment_of_a_later_part(self):
        one = {"only": blocks("Q8_0")}
        for stem, part, alignment in ("gaps", layer(1), 128), ("wide", one, 256), ("narrow", layer(1), 8):
            for name, data in gguf.split(stem, [layer(0), part], alignment).items():
                self.write(name, data)
        for stem in "gaps", "wide", "narrow":
            model = self.src / f"{stem}.gguf"
            self.assert_fault(model, "00002-of-00002.gguf: .*alignment that it does not record")
            self.assertEqual([self.has(model / f"raw/{name}.bin") for name in layer(0)], [True] * 3)
            self.assertEqual(self.summary(model)["tensor_count"], 3)

    def test_unsupported_headers(self):
        over = "the header is over the limit of 256"
        self.assert_refused(
            [
                (gguf.Dialect(4).header([]), "GGUF version 4 is not supported"),
                (V3.preamble(1 << 60, 0), "more tensors than the limit"),
                (V3.preamble(0, 1 << 60), over),
                (one_key(8, struct.pack("<Q", 1 << 60)), f"key k: {over}"),
                (one_key(9, struct.pack("<IQ", 12, 1 << 61)), f"key k: {over}"),
                (one_key(9, struct.pack("<IQQ", 8, 2000, (1 << 64) - 8)), f"key k: {over}"),
                (V3.header([], {"k": nest(129)}), "key k: arrays nest deeper than the limit of 128"),
                (one_tensor([1] * 65), "tensor t: its rank is over the limit of 64"),
            ]
        )

    def test_bad_headers(self):
        alignments = Value("I", 0), Value("I", 12), Value("s", "32"), Value("Q", 1 << 63)
        self.assert_refused(
            [
                (b"GGUF" + bytes(100), "version is 0"),
                (V3.preamble(0, 5) + bytes(100), "a metadata key is empty"),
                (V3.preamble(5, 0) + bytes(200), "blank entry"),
                (one_key(13, bytes(8)), "key k: 13 is not a type of value"),
                (one_key(9, struct.pack("<IQ", 99, 0)), "key k: 99 is not a type of value"),
                (one_tensor([1 << 40, 1 << 40], 99), "tensor t: its size overflows"),
                (one_tensor([1 << 62]), "tensor t: its size overflows"),
                (one_tensor([1], offset=(1 << 64) - 32), "tensor t: it lies past the end of any file"),
                *((encode(layer(0), {"general.alignment": bad}), "not a valid alignment") for bad in alignments),
            ]
        )

    def test_bad_truncated_headers(self):
        header = V3.header([Entry("t", [1, 1], 0, 0)], METADATA)
        cuts = [header[:length] for length in range(4, len(header), 7)]
        skipped = V3.header([], {"k": Value("[", ("I", [0] * 2000))})[:-1]
        self.assert_refused([(data, "truncated") for data in [*cuts, skipped, one_key(8, struct.pack("<Q", 1 << 27))]])

    def test_bad_truncated_data(self):
        tensors = {"whole": blocks("F32", 8), "cut": blocks("F32", 8)}
        self.write("little.gguf", encode(tensors)[:-1])
        self.write("big.gguf", encode(tensors, dialect=BIG_ENDIAN)[:-1])
        self.write("unknown.gguf", encode({**tensors, "cut": Tensor("99", [8], noise(32))})[:-32])
        for name in "little.gguf", "big.gguf":
            self.assert_fault(self.src / name, "truncated, 1 byte")
            self.assert_eio(self.src / name / "raw/cut.bin")
        self.assert_fault(self.src / "unknown.gguf", "truncated before tensor cut")
        for name in "little.gguf", "big.gguf", "unknown.gguf":
            self.assertEqual(self.read(self.src / name / "raw/whole.bin"), tensors["whole"].data)


if __name__ == "__main__":
    harness.main()
