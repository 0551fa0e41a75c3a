"""ONNX files, and the models that are shown beside them."""

import json
import struct

import harness
from formats import commands
from samples import Tensor, compress, floats, noise, safetensors
from samples.onnx import encode, external, field, initializer, node, packed, proto, raw, self_contained

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
NEAR, FAR = Tensor("F32", [2], floats(1, 2)), Tensor("U8", [3, 3], b"\x1f\x8b\x08" + noise(6))


class Onnx(commands.Case):
    def test_good_the_file_stays_and_its_tensors_are_beside_it(self):
        data, tensors = self_contained()
        files = {"m.onnx": data, "m.bin": data, "m.onnx.zst": compress(data, "zstd"), "taken.onnx": data}
        others = {
            "taken.onnx.tensors": b"mine",
            "empty.onnx": b"",
            "tensor.pb": proto("t", "F32", [2], field(9, NEAR.data)),
            "longer.bin": data + b"\xff",
            "x.onnx.part1of2": data[:99],
            "x.onnx.part2of2": data[99:],
            "n" * 250 + ".onnx": data,
        }
        self.write_all(files | others)
        self.assertEqual(set(self.models(self.src)), {"m.onnx.tensors", "m.bin.tensors", "m.onnx.zst.tensors"})
        for name, content in (files | others).items():
            self.assertEqual(self.cat(self.src, name), content, name)
        for name in files:
            self.assert_tensors(self.src / name, tensors)
        self.assertEqual(
            json.loads(self.cat(self.src, "m.onnx.tensors/model.json"))["metadata"],
            {
                "ir_version": 9,
                "producer_name": "samples",
                "opset_import": [{"domain": "", "version": 17}],
                "author": "é",
            },
        )

    def test_good_typed_fields_of_several_chunks_and_runs(self):
        values = [n * 7 % 65536 - 32768 for n in range(70_000)]
        graph = initializer(
            "long", "I16", [70_000], packed(5, values[:9]) + field(5, values[9]) + packed(5, values[10:])
        )
        graph += initializer("runs", "F32", [3], field(4, floats(1, 2)) + field(4, 3.0))
        graph += node("Constant", "zero", "value_int", b"") + node("Constant", "foreign", "value_int", b"", "other")
        tensors = {
            "long": Tensor("I16", [70_000], struct.pack("<70000h", *values)),
            "runs": Tensor("F32", [3], floats(1, 2, 3)),
            "zero": Tensor("I64", [], bytes(8)),
        }
        self.assert_tensors(self.write("m.onnx", encode(graph)), tensors)

    def test_good_four_bits_convert_and_are_not_exported(self):
        expected = {"I4": floats(-8, -1, 7), "U4": floats(8, 15, 7), "F4": floats(-0.0, -6, 6)}
        graph = b"".join(raw(dtype, Tensor(dtype, [3], b"\xf8\x07")) for dtype in expected)
        source = self.write("m.onnx", encode(graph + raw("even", Tensor("I4", [2], b"\0")) + raw("w", NEAR)))
        for dtype, values in expected.items():
            self.assertEqual(self.cat(source, f"f32/{dtype}.bin"), values)
        self.assertEqual(self.cat(source, "npy/I4.npy")[128:], expected["I4"])
        export = self.cat(source, "export/model.safetensors")
        header = json.loads(export[8 : -len(NEAR.data)])
        self.assertEqual(json.loads(header.pop("__metadata__")["tensorfs.omitted"]), [*expected, "even"])
        self.assertEqual(list(header), ["w"])

    def test_good_external_data(self):
        graph = external("a", FAR, location="./sub//a", offset=2) + external("b", FAR, location="b", length=9)
        graph += external("c", FAR, location="c") + external("d", FAR, location="sub/a", offset=2)
        self.write_all(
            {"m.onnx": encode(graph), "sub/a": b"12" + FAR.data, "b": FAR.data, "c.xz": compress(FAR.data, "xz")}
        )
        self.assert_tensors(self.src / "m.onnx", dict.fromkeys("abcd", FAR))
        self.assertEqual(self.models(self.src)["m.onnx.tensors"]["files"], ["m.onnx", "sub/a", "b", "c.xz"])
        self.assertEqual(self.cat(self.src, "m.onnx.tensors/files/c"), FAR.data)
        self.assertEqual(self.cat(self.src, "m.onnx.tensors/files/sub/a"), self.cat(self.src, "sub/a"))

    def test_good_diff_takes_the_one_model_of_a_folder(self):
        other = encode(raw("w", FAR))
        plain = self.write_all(
            {"a.onnx": other, "m.safetensors": safetensors.encode({"w": NEAR}), "z.onnx": other}, "a"
        )
        self.run_tensorfs("diff", plain, self.write_all({"m.onnx": encode(raw("w", NEAR))}, "b"))
        (plain / "m.safetensors").unlink()
        self.assertIn(b"several models", self.run_tensorfs("diff", plain, plain, status=2).stderr)

    def test_bad_external_data(self):
        self.write_all({"secret": FAR.data, "m/short": FAR.data[:-1], "m/folder/x": b""})
        cases = {
            "absent": "absent: missing",
            "short": "short: truncated",
            "folder": "not a regular file",
            "../secret": "points outside its folder",
            str(self.src / "secret"): "points outside its folder",
        }
        for location, cause in cases.items():
            source = self.write("m/m.onnx", encode(external("far", FAR, location=location) + raw("near", NEAR)))
            self.assert_damaged(source, cause, {"near": NEAR}, ["far"])
        (self.src / "m/link").symlink_to("../secret")
        source = self.write("m/m.onnx", encode(external("far", FAR, location="link")))
        self.assertEqual(self.cat(source, "raw/far.bin"), FAR.data)
        self.assertEqual(self.run_tensorfs("cat", "-o", "symlinks=inside", source, "raw/far.bin", status=1).stdout, b"")

    def test_bad_one_tensor_harms_no_other(self):
        cases = {
            "takes 12 bytes but it has 8": initializer("w", "F32", [3], field(9, NEAR.data)),
            "takes 3 bytes but it has 2": initializer("w", "I8", [3], packed(5, [1, 2])),
            "takes 9 bytes but it has 8": external("w", FAR, location="m.onnx", length=8),
            "is no number": external("w", FAR, location="m.onnx", offset=-1),
            "negative extent": initializer("w", "F32", [-1], b""),
            "overflows": initializer("w", "F32", [2**40, 2**40], b""),
        }
        for cause, graph in cases.items():
            self.assert_damaged(self.write("m.onnx", encode(graph + raw("near", NEAR))), cause, {"near": NEAR})

    def test_bad_limits(self):
        graph = b""
        for _ in range(129):
            graph = node("If", "y", "then_branch", field(6, graph))
        self.assert_damaged(self.write("m.onnx", encode(graph)), "limit of 128")
        self.assert_damaged(self.write("m.onnx", encode(initializer("w", "U8", [1] * 65, b""))), "limit of 64")

    def test_bad_cut_at_every_point(self):
        data, tensors = self_contained()
        graph_end = data.index(tensors["weight"].data) + len(tensors["weight"].data)
        for length in range(2, graph_end):
            self.write(f"{length}.onnx", data[:length])
        models = self.models(self.src, status=1)
        self.assertEqual(len(models), graph_end - 2)
        for path, model in models.items():
            self.assertRegex("\n".join(model["errors"]), r"\A[^\n]*truncated[^\n]*\Z", path)
        intact = {name: tensor for name, tensor in tensors.items() if name != "weight"}
        self.assert_damaged(self.src / f"{graph_end - 9}.onnx", "truncated, 9 bytes missing", intact, ["weight"])
        self.assertIn(b"may be cut off", self.run_tensorfs("check", self.write("m.onnx", data[:graph_end])).stdout)

    def test_unsupported_values_are_named(self):
        graph = initializer("words", "STRING", [1], field(6, "a")) + field(15, b"")
        source = self.write("m.onnx", encode(graph + initializer("new", 99, [2], field(9, b"abc"))))
        self.assert_tensors(source, {"new": Tensor("99", [2], b"abc")}, status=1)
        self.assertRegex(
            self.run_tensorfs("check", source, status=1).stdout, rb"(?s)words is left out.*sparse.*unknown dtype 99"
        )


if __name__ == "__main__":
    harness.main()
