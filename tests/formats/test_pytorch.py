"""PyTorch's zip, TorchScript and legacy files."""

import io
import json
import pickle
import struct
import tarfile
import zipfile

import harness
from formats import unmounted
from samples import Tensor, compress, noise, safetensors
from samples import pytorch as pt
from samples.numpy import DEFLATED, archive, gather, swapped
from samples.pytorch import Call, Global, Storage, view

W, TENSOR = pt.vector("w")
REBUILD = "torch._utils._rebuild_"


def program(code):
    """A file whose pickle is this code, in which `@` makes the tensor W."""
    files = pt.members(W)
    return pt.pack(files | {"data.pkl": code.replace(b"@", files["data.pkl"][2:-1])})


class Pytorch(unmounted.Case):
    def assert_names(self, cases):
        """Each file holds W under exactly these names."""
        for number, (data, _) in enumerate(cases):
            self.write(f"{number}.pt", data)
        for number, (_, names) in enumerate(cases):
            with self.subTest(number=number):
                self.assert_model(self.src / f"{number}.pt", dict.fromkeys(names, TENSOR))

    def assert_refused(self, cases):
        super().assert_refused(cases, ".pt")

    def test_good_protocols_and_compressions(self):
        value, tensors = pt.checkpoint()
        for protocol in range(1, 6):
            self.write(f"zip{protocol}", pt.encode(value, protocol))
            self.write(f"legacy{protocol}", pt.encode_legacy(value, protocol))
        self.write("zip.zst", compress(pt.encode(value), "zstd"))
        self.write("legacy.gz", compress(pt.encode_legacy(value), "gzip"))
        self.write("repacked", archive([("m/", b""), *((f"m/{n}", d) for n, d in pt.members(value).items())], DEFLATED))
        for path in self.src.iterdir():
            with self.subTest(path.name):
                self.assert_model(self.src / path.name, tensors)

    def test_good_metadata(self):
        shown = {"a": True, "b": False, "c": -1, "d": 65535, "e": -(2**40), "f": 2**64 - 1, "g": -(2**200), "h": 1e-9}
        shown |= {"i": "é\0" * 200, "j": 2**63 - 1, "k": -(2**63), "list": [1], "nested": {"x": 1}}
        self.write("dict.pt", pt.encode(shown | {"none": None}))
        self.write("old.pt", pt.encode({"a": True, "b": 0, "c": -(2**40)}, 1))
        self.write("training_args.bin", pt.encode(pt.instance("transformers.TrainingArguments", {"seed": 42})))
        for name, wanted in ("dict.pt", shown), ("old.pt", {"a": True, "b": 0, "c": -(2**40)}):
            self.assertEqual(json.dumps(self.json(self.src / name / "model.json")["metadata"]), json.dumps(wanted))
        self.assert_model(self.src / "training_args.bin", {})
        self.assertEqual(self.json(self.src / "training_args.bin/model.json")["metadata"], {"seed": 42})

    def test_good_names(self):
        typed = Call("torch._tensor._rebuild_from_type_v2", (Global(W.name), Global("m.Sub"), W.arguments, {"x": W}))
        keys = {None: W, True: W, 0.5: W, b"raw": W, (7,): W, ((), 1): W, W: W, 2**70: W}
        cases = [
            (W, ["tensor"]),
            ([W, (1, W)], ["0", "1.1"]),
            (keys, ["None", "True", "0.5", "raw", "(7,)", "5", "6", str(2**70)]),
            ({"_modules": {"a": W}}, ["_modules.a"]),
            (pt.instance("m.Net", {"_buffers": {"a": W, "b": None}, "c": W}), ["a", "c"]),
            (pt.instance("m.Slots", ({"a": W}, {"b": W})), ["a", "b"]),
            (pt.instance("m.Own", (W, 2)), ["0"]),
            (Call("copy_reg._reconstructor", (Global("m.Own"), Global("__builtin__.dict"), {"a": W})), ["a"]),
            (Call("os.system", ("exit", W), elements=[W]), ["1", "0"]),
            (Call("m.Both", entries={"a": W}, state={"a": W}), ["a"]),
            (Call("collections.OrderedDict", ([["a", W], ["b", W]],)), ["a", "b"]),
            (Call("torch.jit._pickle.restore_type_tag", ({"a": W}, "Dict[str, Tensor]")), ["a"]),
            ({"a": Call("torch.jit._pickle.build_tensorlist", ([W],))}, ["a.0"]),
            ({"a": typed}, ["a", "a.x"]),
            ({"a": Call(REBUILD + "parameter_with_state", (W, True, None, {"x": W}))}, ["a", "a.x"]),
            ({"a": Call(REBUILD + "tensor", W.arguments[:4]), "b": {W}, "c": frozenset([W])}, ["a", "b.0", "c.0"]),
        ]
        self.assert_names([(pt.encode(value, 4), names) for value, names in cases])

    def test_good_rare_opcodes(self):
        self.assert_names(
            [
                (program(b"(cm\nOld\nK\1@o."), ["1"]),
                (program(b"cm\nNew\n)}U\1k@s\x92."), ["k"]),
                (program(b"(T\1\0\0\0a(@2ld."), ["a.0", "a.1"]),
                (program(b"(0(NN1\x82\1\x96\1\0\0\0\0\0\0\0x00@."), ["tensor"]),
            ]
        )

    def test_good_colliding_names(self):
        tensors = [pt.vector(seed) for seed in range(4)]
        value = {"a.b": tensors[0][0], "a.b#2": tensors[1][0], "a": {"b": tensors[2][0]}, b"a.b": tensors[3][0]}
        self.write("m.pt", pt.encode(value, 3))
        names = ["a.b", "a.b#2", "a.b#3", "a.b#4"]
        self.assert_model(self.src / "m.pt", {name: held for name, (_, held) in zip(names, tensors, strict=True)})
        self.assert_warning(self.src / "m.pt", r"a\.b#3 is numbered")

    def test_good_cycles_and_sharing(self):
        parent = {"w": W}
        parent["child"] = {"parent": parent, "w": W}
        barren = []
        for _ in range(100):
            barren = [barren, barren]
        self.assert_names([(pt.encode(parent), ["w", "child.w"]), (pt.encode([barren, W]), ["1"])])

    def test_good_dtypes(self):
        data = noise(32)
        untyped = Storage(data, "storage.Untyped", 1)
        value = {
            "complex": view(Storage(data, "ComplexFloat", 8), [2, 2], [1, 2]),
            "byte": view(Storage(data, "Byte", 1), [32]),
            "packed": view(untyped, [2, 3], [8, 1], 1, Global("torch.float4_e2m1fn_x2")),
            "half": view(untyped, [7], [1], 1, Global("torch.complex32")),
            "empty": view(untyped, [5, 0], [2**62, 1], 99, Global("torch.uint64")),
        }
        tensors = {
            "complex": Tensor("C64", [2, 2], swapped(gather(data, 8, [2, 2], [1, 2]), 4)),
            "byte": Tensor("U8", [32], data),
            "packed": Tensor("F4", [2, 6], data[1:4] + data[9:12]),
            "half": Tensor("complex32", [7], swapped(data[4:], 2)),
            "empty": Tensor("U64", [5, 0], b""),
        }
        self.write("m.pt", pt.pack(pt.members(value) | {"byteorder": b"big"}))
        self.assert_model(self.src / "m.pt", tensors)
        self.assert_warning(self.src / "m.pt", "tensor half has the unknown dtype complex32 and is served raw")

    def test_good_legacy_part_of_a_storage(self):
        whole = Storage(bytes(12) + TENSOR.data, part=("9", 2, 5))
        self.write("m.pt", pt.encode_legacy(view(whole, [4], [1], 1)) + bytes(3))
        self.assert_model(self.src / "m.pt", {"tensor": TENSOR})
        self.assert_warning(self.src / "m.pt", "3 bytes of trailing data")

    def test_unsupported_second_save_in_one_file(self):
        path = self.write("m.pt", pt.encode_legacy(W) * 2)
        self.assert_warning(path, "later calls of torch.save")
        self.run_tensorfs("check", path, status=1)

    def test_good_other_files_are_no_models(self):
        self.write("plain.bin", pickle.dumps({"a": 1}))
        self.write("photos.zip", archive([("photos/a.jpg", b"x")]))
        self.write("project.zip", archive([("project/data.pkl", b"N."), ("project/main.py", b"")]))
        self.write("cut.zip", archive([("photos/a.jpg", b"x")])[:-1])
        self.write("safe.ckpt", safetensors.encode({"w": TENSOR}, length=640))
        for name in ("plain.bin", "photos.zip", "project.zip", "cut.zip"):
            self.assertEqual(self.read(self.src / name), (self.src / name).read_bytes())
        self.assert_model(self.src / "safe.ckpt", {"w": TENSOR})

    def test_unsupported_tensors_are_named(self):
        storage = W.arguments[0]
        cases = {
            "is sparse": Call(REBUILD + "sparse_tensor", (None, (W, W))),
            "is quantised": Call(REBUILD + "qtensor", (Storage(b"x", "QInt8", 1),)),
            "has no data": Call(REBUILD + "meta_tensor_no_storage"),
            "is saved in an unsupported way": Call(REBUILD + "future"),
            "is conjugated or negated": view(storage, [4], [1], 0, {"conj": True}),
            "has a dtype of unknown size": view(storage, [4], [1], 0, Global("torch.future")),
            "is a storage without a shape": storage,
        }
        plain = view(storage, [4], [1], 0, {"neg": False})
        self.write("m.pt", pt.encode([*cases.values(), plain]))
        self.assert_model(self.src / "m.pt", {str(len(cases)): TENSOR})
        for number, what in enumerate(cases):
            self.assert_warning(self.src / "m.pt", f"{number} {what} and is left out")
        self.assertEqual(self.json(self.src / "m.pt/model.json")["skipped_count"], len(cases))

    def test_unsupported_tensors_are_counted_by_check(self):
        left_out = [
            Call(REBUILD + "sparse_tensor"),
            pt.ndarray("|O8", [1], ["text"]),
            Call("numpy.ma.core._mareconstruct", state=(1, (1,), pt.dtype("|u1"), False, b"x", b"\0", None)),
            view(Call("torch.storage._load_from_bytes", (b"",)), [1]),
            pt.quantised(Storage(b"x", "QInt8", 1), [1], "future", "scale", 0),
        ]
        some = self.run_tensorfs("check", self.write("some.pt", pt.encode([*left_out, W])), status=1)
        self.assertIn(b": PARTLY CHECKED, 1 tensor, 16 bytes; 5 left out", some.stdout)
        every = self.run_tensorfs("check", self.write("all.pt", pt.encode(left_out)), status=1)
        self.assertIn(b": unsupported, 0 tensors, 0 bytes; 5 left out", every.stdout)

    def summary(self, data, path="model.json"):
        return json.loads(self.run_tensorfs("cat", self.write("m.pt", data), path).stdout)

    def test_good_bytes_after_the_archive(self):
        for count, text in (3, "3 bytes"), (2**20, "1.0 MiB"):
            summary = self.summary(pt.encode(W) + bytes(count))
            self.assertEqual((summary["tensor_count"], summary["warnings"]), (1, [f"m.pt: {text} of trailing data"]))
        self.assertEqual(self.summary(pt.encode(W)[:-2] + b"\7\0comment")["warnings"], [])

    def test_good_numpy_arrays(self):
        data, large = noise(48), noise(100_000)

        def buffer(*more):
            return Call("numpy._core.numeric._frombuffer", (data, pt.dtype("<u2"), (2, 3, 4), *more))

        brain = pt.ndarray("<V2", [24], data)
        brain.state[2].arguments = (Global("ml_dtypes.bfloat16"), False, True)
        dates = pt.ndarray("<M8", [6], data)
        dates.state[2].state += ((None, (b"ms", 10, 1, 1)),)
        cases = {
            "old": (pt.ndarray("<f8", [2, 3], data, core="core"), Tensor("F64", [2, 3], data)),
            "big": (pt.ndarray(">c8", [6], data), Tensor("C64", [6], swapped(data, 4))),
            "large": (pt.ndarray("|u1", [100_000], large), Tensor("U8", [100_000], large)),
            "empty": (pt.ndarray("<f2", [0, 3], b""), Tensor("F16", [0, 3], b"")),
            "text": (pt.ndarray(">U3", [4], data), Tensor(">U3", [4], data)),
            "dates": (dates, Tensor("<M8[10ms]", [6], data)),
            "brain": (brain, Tensor("BF16", [24], data)),
            "c": (buffer("C"), Tensor("U16", [2, 3, 4], data)),
            "f": (buffer("F"), Tensor("U16", [2, 3, 4], gather(data, 2, [2, 3, 4], [1, 2, 6]))),
            "k": (buffer("K", (1, 2, 0)), Tensor("U16", [3, 4, 2], gather(data, 2, [3, 4, 2], [4, 1, 12]))),
        }
        value = {name: array for name, (array, _) in cases.items()}
        value |= {"again": value["large"], "objects": pt.ndarray("|O8", [1], [value["old"]])}
        tensors = {name: tensor for name, (_, tensor) in cases.items()}
        tensors |= {"again": tensors["large"], "objects.0": tensors["old"]}
        for protocol in range(6):
            self.write(f"zip{protocol}.pt", pt.encode(value, protocol))
            self.write(f"legacy{protocol}.pt", pt.encode_legacy(value, protocol))
        self.write("deflated.pt", pt.pack(pt.members(value), DEFLATED))
        for path in self.src.iterdir():
            with self.subTest(path.name):
                self.assert_model(self.src / path.name, tensors)
        middle = self.run_tensorfs("cat", "--offset", 49_000, "--length", 999, self.src, "zip2.pt/raw/large.bin")
        self.assertEqual(middle.stdout, large[49_000:49_999])
        at = self.json(self.src / "zip3.pt/meta/large.json")["source"]["offset"]
        self.assertEqual((self.src / "zip3.pt").read_bytes()[at : at + len(large)], large)

    def test_good_numpy_scalars_and_long_strings(self):
        cases = {
            "i": ("<i2", b"\xfe\xff", -2),
            "u": (">u8", b"\xff" * 7 + b"\xfe", 2**64 - 2),
            "b": ("|b1", b"\1", True),
            "h": (">f2", b"\x3e\0", 1.5),
            "f": ("<f4", struct.pack("<f", -0.25), -0.25),
            "d": ("<f8", struct.pack("<d", 0.1), 0.1),
            "s": ("<U4", "é€😀\0".encode("utf-32-le"), "é€😀"),
        }
        long = {"k" * 5000: "é\\\n😀" * 5000, "real": 1e-3}
        value = {key: pt.scalar(descr, data) for key, (descr, data, _) in cases.items()} | long
        wanted = {key: shown for key, (_, _, shown) in cases.items()} | long
        for protocol in range(6):
            summary = self.summary(pt.encode(value, protocol))
            self.assertEqual(json.dumps(summary["metadata"]), json.dumps(wanted))
            self.assertEqual(summary["warnings"], [])

    def test_good_quantised(self):
        data = noise(8)
        value = {
            "whole": pt.quantised(Storage(data, "QInt32", 4), [2], "per_tensor_affine", 0.1, -7),
            "rows": pt.per_channel(data),
            "lists": pt.quantised(Storage(data, "QUInt8", 1), [8, 1], "per_channel_affine", [0.5], [1], 1),
            "packed": pt.quantised(Storage(data, "QUInt4x2", 1), [3, 5], "per_tensor_affine", 2.0, 1),
        }
        whole, channel = {"qscheme": "per_tensor_affine"}, {"qscheme": "per_channel_affine"}
        wanted = {
            "whole": ("I32", [2], whole | {"dtype": "qint32", "scale": 0.1, "zero_point": -7}),
            "rows": (
                "I8",
                [2, 4],
                channel | {"dtype": "qint8", "scale": [0.5, 0.25], "zero_point": [-3, 4], "axis": 0},
            ),
            "lists": ("U8", [8, 1], channel | {"dtype": "quint8", "scale": [0.5], "zero_point": [1], "axis": 1}),
            "packed": ("U8", [8], whole | {"dtype": "quint4x2", "shape": [3, 5], "scale": 2.0, "zero_point": 1}),
        }
        self.write("m.pt", pt.encode(value))
        files = pt.members(value["rows"])
        del files["data/1"]
        self.write("no_scales.pt", pt.pack(files))
        self.assert_model(self.src / "m.pt", {name: Tensor(*held[:2], data) for name, held in wanted.items()})
        for name, (_, _, attributes) in wanted.items():
            self.assertEqual(self.json(self.src / f"m.pt/meta/{name}.json")["attributes"], attributes)
        self.assert_fault(self.src / "no_scales.pt", "scales or zero points of tensor tensor: .*data/1 is missing")
        self.assertEqual(self.read(self.src / "no_scales.pt/raw/tensor.bin"), data)

    def test_good_torchscript_storage_classes(self):
        data = noise(16)
        kinds = {"UInt16": ("U16", 2), "UInt64": ("U64", 8), "ComplexHalf": ("complex32", 4)}
        kinds |= {"Float8_e4m3fn": ("F8_E4M3", 1), "Float8_e5m2fnuz": ("F8_E5M2FNUZ", 1), "Bits16": ("bits16", 2)}
        value = {kind: view(Storage(data, kind, width), [16 // width]) for kind, (_, width) in kinds.items()}
        self.write("m.pt", pt.encode(value))
        self.assert_model(
            self.src / "m.pt", {k: Tensor(name, [16 // width], data) for k, (name, width) in kinds.items()}
        )

    def test_unsupported_files(self):
        tar = io.BytesIO()
        with tarfile.open(fileobj=tar, mode="w") as written:
            written.addfile(tarfile.TarInfo("storages"))
        self.assert_refused(
            [
                (tar.getvalue(), "unsupported: a tar archive"),
                (pickle.dumps({"a": 1}), "unsupported: a plain pickle"),
                (archive([("a/b", b"")]), "unsupported zip archive with no data.pkl"),
                (pt.pack(pt.members(W), zipfile.ZIP_LZMA), "data.pkl: unsupported zip method LZMA"),
                (pt.encode_legacy(view(Storage(bytes(4), "New"), [1])), "unsupported storage class torch.NewStorage"),
                (pt.encode_legacy(W).replace(b"M\xe9\3", b"M\xea\3"), "unsupported version"),
                (program(b"\x80\6"), "unsupported pickle protocol 6; convert it"),
                (program(b"Pkey\n."), "unsupported pickle opcode 0x50; convert it"),
            ]
        )

    def test_bad_pickles(self):
        cases = {
            b".": "stack runs empty",
            b"0": "stack runs empty",
            b"N(\x85": "stack runs empty",
            b"(o": "stack runs empty",
            b"Nt": "a mark is missing",
            b"}(Nu": "a key has no value",
            b")Na": "adds items to what cannot hold them",
            b"}Nb": "gives a state to what is no object",
            b"Nq\5h\4": "uses a value that it never made",
            b"Nr\xff\xff\xff\xff": "memo index is out of range",
            b"V\\u12\n": "an escape is malformed",
            b"Npx\n": "a memo index is no number",
            b"\xff": "0xff is no binary opcode",
            b"c" + bytes(5000): "a line has no end",
            b"N": "data.pkl: truncated",
            b"X\xff\xff\xff\0": "data.pkl: truncated",
            b"\x8d" + struct.pack("<Q", 2**63): "a value is longer than any file",
            b"\x8b" + struct.pack("<I", 2**30): "pickle is over the limit of 256",
        }
        self.assert_refused([(program(code), pattern) for code, pattern in cases.items()])

    def test_bad_limits(self):
        doubled = long_names = W
        for _ in range(60):
            doubled = [doubled, doubled]
            long_names = {"a" * 9999: long_names, "b": long_names}
        self.assert_refused(
            [
                (pt.encode(doubled), "shared references make more paths than the limit"),
                (pt.pack({"data.pkl": b"]" * 5_000_000}, DEFLATED), "inflates more than the limit of 100 times"),
                (pt.encode(long_names), "names and metadata are over the limit"),
                (program(b"@" + b"\x85" * 100_000 + b"."), "nested deeper than the limit of 128"),
                (program(b"cm\nA\n)R" * 5000 + b"b" * 4999 + b"."), "nested deeper than the limit of 128"),
                (pt.encode(view(W.arguments[0], [1] * 65)), "rank is over the limit of 64"),
            ]
        )

    def test_good_members_raise_the_limit_on_opcodes(self):
        files = pt.members(W)
        files["data.pkl"] = b"(0" * 16_000_200 + files["data.pkl"]
        done = self.run_tensorfs("check", self.write("few.pt", pt.pack(files)), status=1)
        self.assertIn(b"more opcodes than the limit of 32000144", done.stdout + done.stderr)
        self.run_tensorfs("check", self.write("many.pt", pt.pack(files | {f"data/{n}": b"" for n in range(1, 20)})))

    def test_bad_tensors_fail_alone(self):
        storage = W.arguments[0]
        cases = [
            (view(storage, [5]), "reaches past the end of its storage"),
            (view(storage, [2, 2], [1, 2], 1), "reaches past the end of its storage"),
            (view(storage, [5], [2**62]), "reaches past the end of its storage"),
            (view(storage, [2**40, 2**40], [0, 0]), "size overflows"),
            (view(storage, [1], [1], 2**62), "offset overflows"),
            (view(storage, [2], [-1], 2), "are malformed"),
            (view(storage, [2], [1, 1]), "are malformed"),
            (view(None, [2]), "refers to no storage"),
            (pt.ndarray("<f4", [3], bytes(8)), "does not have the size of its shape"),
            (pt.ndarray("<f4", [-1], b""), "its shape is malformed"),
            (pt.ndarray("|u1", [1], Call("_codecs.encode", ("€", "latin1"))), "is not Latin-1"),
            (Call("numpy.core.numeric._frombuffer", (b"x", pt.dtype("|u1"), (1, 1), "K", (0, 0))), "axes is malformed"),
        ]
        self.write("m.pt", pt.encode([*(tensor for tensor, _ in cases), W]))
        for number, (_, pattern) in enumerate(cases):
            self.assert_fault(self.src / "m.pt", f"tensor {number}: .*{pattern}")
        self.assertEqual(self.json(self.src / "m.pt/model.json")["tensor_count"], 1)
        self.assertEqual(self.read(self.src / f"m.pt/raw/{len(cases)}.bin"), TENSOR.data)

    def test_bad_storages_are_listed(self):
        files = pt.members({"a": pt.vector(1)[0], "b": pt.vector(2)[0], "w": W})
        del files["data/0"]
        self.write("m.pt", pt.pack(files).replace(b"archive/data/1", b"archive/data/9", 1))
        self.assert_fault(self.src / "m.pt", "member archive/data/0 is missing")
        self.assert_fault(self.src / "m.pt", "member archive/data/1: its header is not where")
        self.assert_eio(self.src / "m.pt/raw/a.bin")
        self.assert_eio(self.src / "m.pt/raw/b.bin")
        self.assertEqual(self.read(self.src / "m.pt/raw/w.bin"), TENSOR.data)

    def test_bad_containers(self):
        legacy = pt.encode_legacy(W)
        keys = pickle.dumps(["0"], 2)
        self.assert_refused(
            [
                (pt.pack(pt.members(W) | {"byteorder": b"middle"}), "byte order is neither"),
                (pt.encode({"name": W}).replace(b"name", b"nome"), "data.pkl: its checksum does not match"),
                (program(b"Nq\0.").replace(b"Nq\0.", b"Pq\0."), "data.pkl: its checksum does not match"),
                (legacy[:-24] + bytes(24), "storage is not where the pickle says"),
                (legacy.replace(keys, pickle.dumps([], 2)), "list of storages does not match"),
                (legacy.replace(keys, pickle.dumps(["1"], 2)), "list of storages does not match"),
                (legacy.replace(b"K\4N", b"\x8a\x08" + struct.pack("<Q", 2**62) + b"N"), "size of a storage overflows"),
                (legacy[:9], "truncated"),
                (legacy[:99], "truncated"),
            ]
        )

    def test_bad_truncated(self):
        base = Storage(noise(400_000))
        legacy = pt.encode_legacy({"z": pt.vector("z")[0], "turned": view(base, [2, 50_000], [1, 2]), "w": W})
        self.write("legacy.bin", legacy[:-300_000])
        self.write("legacy.gz", compress(legacy, "gzip")[:-300_000])
        self.write("zip.bin", pt.encode(W)[:-30])
        self.write("script.bin", pt.pack({"code/a.py": b""} | pt.members(W))[:99])
        for name in ("legacy.bin", "legacy.gz"):
            self.assert_fault(self.src / name, "truncated")
            salvaged = self.run_tensorfs("cat", "-o", "verify=end", self.src / name, "raw/w.bin", status=None)
            self.assertEqual(salvaged.stdout, TENSOR.data)
            self.assert_eio(self.src / name / "raw/z.bin")
            self.assert_eio(self.src / name / "raw/turned.bin")
        self.assertEqual(self.read(self.src / "legacy.bin/raw/w.bin"), TENSOR.data)
        self.assert_eio(self.src / "legacy.gz/raw/w.bin")
        for name in ("zip.bin", "script.bin"):
            self.assert_fault(self.src / name, "truncated, the zip archive has no central directory")

    def test_bad_bit_in_a_storage_fails_check(self):
        path = self.write("m.pt", pt.encode(W).replace(TENSOR.data, TENSOR.data[::-1]))
        done = self.run_tensorfs("check", path, status=1)
        self.assertIn(b"member archive/data/0: its checksum does not match", done.stdout + done.stderr)

    def test_good_zstd_shows_what_the_plain_file_does(self):
        base = Storage(noise(400))
        shared = {"late": view(base, [4], None, 50), "none": view(base, [0]), "early": view(base, [4], None, 1)}
        files = [pt.members(shared), pt.members(pt.checkpoint()[0]), pt.script()[0]]
        for data in [pt.pack(members, *method) for members in files for method in ([], [DEFLATED])]:
            plain, packed = self.write("m.pt", data), self.write("m.pt.zst", compress(data, "zstd"))
            expected, listed = (
                json.loads(self.run_tensorfs("ls", "--json", path, status=None).stdout) for path in (plain, packed)
            )
            for meta in expected:
                meta["source"] |= {"file": "m.pt.zst", "compression": "zstd"}
            self.assertEqual(listed, expected)
            for meta in listed:
                raw = f"raw/{meta['name']}.bin"
                self.assertEqual(self.read(packed / raw, status=0), self.read(plain / raw, status=0))


if __name__ == "__main__":
    harness.main()
