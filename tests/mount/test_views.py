"""f32/, f16/, bf16/, npy/, export/ and scaled_by."""

import ast
import hashlib
import json
import os
import struct

import harness
from samples import Tensor, floats, gguf, noise, numpy, pytorch
from samples.safetensors import encode, frame


def split_export(data):
    start = 8 + struct.unpack_from("<Q", data)[0]
    return start, json.loads(data[8:start])


class Views(harness.Case):
    def test_good_npy(self):
        tensors = {
            "half": Tensor("BF16", [2], b"\x80\x3f\x00\xc0"),
            "ids": Tensor("I64", [1, 2], noise(16)),
            "scalar": Tensor("F32", [], floats(5)),
            "six": Tensor("F6_E2M3", [4], b"abc"),
        }
        self.write("m.safetensors", encode(tensors))
        expected = {"half": ("<f4", floats(1, -2)), "ids": ("<i8", noise(16)), "scalar": ("<f4", floats(5))}
        with self.mount(self.src / "m.safetensors") as mnt:
            self.assertEqual(os.listdir(mnt / "npy"), [f"{name}.npy" for name in expected])
            self.assertEqual(os.listdir(mnt / "f32"), ["half.bin", "scalar.bin"])
            self.assert_absent(mnt / "f32/ids.bin")
            for name, (descr, values) in expected.items():
                data = (mnt / f"npy/{name}.npy").read_bytes()
                start = 10 + struct.unpack_from("<H", data, 8)[0]
                header = {"descr": descr, "fortran_order": False, "shape": tuple(tensors[name].shape)}
                self.assertEqual((data[:8], start % 64, data[start:]), (b"\x93NUMPY\1\0", 0, values))
                self.assertEqual(ast.literal_eval(data[10:start].decode()), header)

    def test_good_export_is_aligned_and_keeps_strings(self):
        widths = {"U8": 1, "F16": 2, "F32": 4, "F64": 8}
        tensors = {f"{t}/{n}": Tensor(t, [n], noise(n * size, t)) for n in (3, 8, 1) for t, size in widths.items()}
        self.write("m.safetensors", encode(tensors, {"a\n": "b\0"}))
        with self.mount(self.src / "m.safetensors") as mnt:
            data = (mnt / "export/model.safetensors").read_bytes()
        start, header = split_export(data)
        self.assertEqual(header.pop("__metadata__"), {"a\n": "b\0"})
        self.assertEqual(len(data) - start, sum(len(tensor.data) for tensor in tensors.values()))
        for name, tensor in tensors.items():
            begin, end = (start + offset for offset in header[name]["data_offsets"])
            self.assertEqual((begin % widths[tensor.dtype], data[begin:end]), (0, tensor.data))

    def test_good_export_widens_blocks_and_tells_what_it_lacks(self):
        self.write("m.gguf", gguf.encode({"q": gguf.blocks("Q8_0"), "__metadata__": Tensor("F32", [1], floats(1))}))
        self.write("c.npy", numpy.encode("<c16", [1], bytes(16)))
        sparse = pytorch.Call("torch._utils._rebuild_sparse_tensor", (None, ()))
        self.write("pytorch_model.bin", pytorch.encode({"q": pytorch.per_channel(noise(6)), "s": sparse}))
        self.write("config.json", b"{}")
        with self.mount() as mnt:
            data = (mnt / "m.gguf/export/model.safetensors").read_bytes()
            start, header = split_export(data)
            self.assertEqual((header["q"]["dtype"], data[start:]), ("F32", (mnt / "m.gguf/f32/q.bin").read_bytes()))
            self.assertEqual(header["__metadata__"], {"tensorfs.omitted": '["__metadata__"]'})
            _, header = split_export((mnt / "c.npy/export/model.safetensors").read_bytes())
            self.assertEqual(header, {"__metadata__": {"tensorfs.omitted": '["array"]'}})
            model = mnt / "pytorch_model.bin"
            self.assertEqual(os.listdir(model / "export"), ["model.safetensors"])
            _, header = split_export((model / "export/model.safetensors").read_bytes())
            scales = {"q": self.json(model / "meta/q.json")["attributes"]}
            told = {key: json.loads(value) for key, value in header["__metadata__"].items()}
            self.assertEqual(told, {"tensorfs.skipped_count": 1, "tensorfs.scales": scales})

    def test_bad_export_of_a_blob_with_another_digest(self):
        model = encode({"w": Tensor("U8", [1 << 16], noise(1 << 16))})
        for name, data in {"sound": model, "flipped": model[:-1] + bytes([model[-1] ^ 1])}.items():
            blob = self.write(f"{name}/blobs/{hashlib.sha256(model).hexdigest()}", data)
            (self.src / name / "snapshots/main").mkdir(parents=True)
            (self.src / name / "snapshots/main/model.safetensors").symlink_to(f"../../blobs/{blob.name}")
        export = "snapshots/main/model.safetensors/export/model.safetensors"
        with self.mount() as mnt:
            self.assertTrue((mnt / "sound" / export).read_bytes().endswith(noise(1 << 16)))
            self.assert_eio(mnt / "flipped" / export)
            self.assert_fault(mnt / "flipped/snapshots/main/model.safetensors", "SHA-256")

    def test_good_f16_and_bf16_exist_on_request(self):
        tensors = {
            "w": Tensor("F32", [3], floats(1, -2.5, 1 + 2**-9)),
            "large": Tensor("F64", [1], struct.pack("<d", 1e5)),
            "ids": Tensor("I8", [1], b"x"),
            "codes": Tensor("F8_E4M3", [1], b"x"),
        }
        source = self.write("m.safetensors", encode(tensors))
        with self.mount(source, "views=f16:bf16") as mnt:
            self.assertEqual(os.listdir(mnt / "f16"), ["w.bin", "large.bin"])
            self.assertEqual((mnt / "f16/w.bin").read_bytes(), struct.pack("<3e", 1, -2.5, 1 + 2**-9))
            self.assertEqual((mnt / "bf16/w.bin").read_bytes(), struct.pack("<3H", 0x3F80, 0xC020, 0x3F80))
            self.assertEqual((mnt / "bf16/large.bin").read_bytes(), struct.pack("<H", 0x47C3))
            self.assert_eio(mnt / "f16/large.bin")
            self.assert_fault(mnt, "large holds 100000, which would overflow")

    def test_good_a_read_converts_only_what_it_covers(self):
        size = 15 << 30
        header = frame({"experts": {"dtype": "BF16", "shape": [size // 2], "data_offsets": [0, size]}})
        with self.write("m.safetensors", header).open("r+b") as file:
            file.truncate(len(header) + size)
            file.seek(len(header) + (10 << 30))
            file.write(b"\x80\x3f\x00\xc0")
        with self.mount(self.src / "m.safetensors") as mnt:
            self.assertEqual(harness.read_at(mnt / "f32/experts.bin", (20 << 30) + 1, 7), floats(1, -2)[1:])
            self.assertLess(self.stats(mnt)["source_bytes_read"], 100_000)

    def test_good_scaled_by(self):
        pairs = {"a.weight": "a.weight_scale_inv", "b.qweight": "b.scales", "c_blocks": "c_scales"}
        tensors = {name: Tensor("U8", [1], b"x") for name in [*pairs, *pairs.values()]}
        tensors |= {name: Tensor("F32", [1], floats(1)) for name in ("norm.weight", "norm.scale")}
        self.write("m.safetensors", encode(tensors))
        with self.mount(self.src / "m.safetensors") as mnt:
            found = {name: self.json(mnt / f"meta/{name}.json").get("scaled_by") for name in tensors}
        self.assertEqual(found, dict.fromkeys(tensors) | pairs)

    def test_good_views_option(self):
        self.write("m.safetensors", encode({"a": Tensor("F32", [1], floats(1))}))
        with self.mount(options="views=raw:files") as mnt:
            self.assertEqual(os.listdir(mnt / "m.safetensors"), ["model.json", "tensors.tsv", "raw", "files"])
            self.assert_absent(mnt / "m.safetensors/npy")

    def test_bad_export_with_a_header_too_large_for_safetensors(self):
        for length, status in ((99_999_000, 0), (100_000_000, 1)):
            source = self.write("m.safetensors", encode({}, {"notes": "x" * length}))
            done = self.run_tensorfs("cat", "--length", 8, source, "export/model.safetensors", status=status)
            self.assertEqual(done.stderr.count(b"limit of 100000000 bytes"), status)


if __name__ == "__main__":
    harness.main()
