"""extract, and the export that it writes."""

import hashlib
import json
import os
import stat
import struct

import harness
from samples import Tensor, compress, floats, gguf, noise, numpy, pytorch
from samples.quantised import fp8, vector
from samples.safetensors import encode, layer

ONE = vector("F32", [1])
LARGE = {name: Tensor("U8", [1 << 20], noise(1 << 20, name)) for name in "ab"}
CONFIG = b'{"model_type": "llama", "torch_dtype": "float32"}'


def decode(data):
    start = 8 + struct.unpack_from("<Q", data)[0]
    entries = json.loads(data[8:start])
    entries.pop("__metadata__", None)
    return {k: Tensor(e["dtype"], e["shape"], data[start:][slice(*e["data_offsets"])]) for k, e in entries.items()}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


class Extract(harness.Case):
    def setUp(self):
        super().setUp()
        self.out = self.tmp / "out"

    def files(self, folder=None):
        folder = folder or self.out
        return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    def extract(self, source, *args, status=0, words="", **options):
        done = self.run_tensorfs("extract", source, self.out, *args, status=status, **options)
        self.assertIn(words, done.stderr.decode())

    def export(self, source, *args, **options):
        self.extract(source, "--view=export", *args, **options)

    def test_good_names_and_views(self):
        source = self.write("m.safetensors", encode(layer(0)))
        self.write("sub/odd.safetensors", encode({"../../x": ONE, "i": Tensor("I64", [0], b"")}))
        self.extract(source, "*norm")
        self.extract(self.src, "--view=f32", "[.i]*", status=1, words="tensor i has no f32 view")
        self.export(source)
        self.assertEqual(
            self.files(),
            {
                "layers.0.norm.bin": layer(0)["layers.0.norm"].data,
                "sub/odd.safetensors/%2E./%2E./x.bin": floats(1),
                "model.safetensors": self.run_tensorfs("cat", source, "export/model.safetensors").stdout,
            },
        )
        for wrong in ("nothing*", "--view=files", "--view=export *", "--dtype=i8", "--view=png --dtype=f16"):
            self.extract(source, *wrong.split(), status=2)

    def test_good_overwrites_only_by_force_and_follows_no_link(self):
        source = self.write("n.safetensors", encode({"a": ONE, "b": vector("F32", [2]), "d/c": ONE}))
        self.out.mkdir()
        (self.out / "a.bin").symlink_to(self.write("victim", b"mine"))
        self.extract(source, "?", status=2, words="a.bin: exists already; use --force")
        self.assertEqual(self.files(), {"a.bin": b"mine", "b.bin": floats(2)})
        (self.out / "d").symlink_to(self.src)
        self.extract(source, "--force", status=2)
        self.assertEqual([(self.out / "a.bin").read_bytes(), (self.src / "victim").read_bytes()], [floats(1), b"mine"])
        self.assertFalse((self.src / "c.bin").exists())

    def test_bad_force_never_replaces_the_source(self):
        self.out = self.src
        model = self.write("model.safetensors", encode({"w": ONE}))
        array = self.write("array.npy", numpy.encode("<f8", [1], bytes(8)))
        (self.tmp / "link.safetensors").symlink_to(model)
        before = self.files()
        for source in model, self.tmp / "link.safetensors":
            self.export(source, "--force", "--dtype=f16", status=2, words="a file of the model itself")
        self.extract(array, "--force", "--view=npy", "--dtype=f16", status=2, words="a file of the model itself")
        self.assertEqual(self.files(), before)

    def test_good_export_beside_a_compressed_model_keeps_its_config(self):
        self.out = self.src
        source = self.write("model.safetensors.zst", compress(encode({"w": ONE}), "zstd"))
        self.write("config.json", CONFIG)
        self.export(source, "--force", "--dtype=f16", status=2, words="config.json: is a file of the model itself")
        self.assertEqual(set(self.files()), {source.name, "config.json"})
        self.export(source)
        self.assertEqual(decode(self.files()["model.safetensors"]), {"w": ONE})

    def test_good_salvage_leaves_no_partial_file(self):
        cut = self.write("cut.safetensors.zst", compress(encode(LARGE), "zstd")[:-200_000])
        self.extract(cut, "-o", "verify=end", status=1, words="truncated")
        self.assertTrue(self.files() == {"a.bin": LARGE["a"].data})

    def test_bad_checksum_leaves_earlier_files_alone(self):
        packed = bytearray(compress(encode(LARGE), "zstd"))
        self.extract(self.write("good.safetensors.zst", packed))
        packed[1000] ^= 1
        damaged, before = self.write("bad.safetensors.zst", packed), self.files()
        for args in [], ["-o", "verify=end"], ["-o", "verify=end", "a"], ["--view=export"]:
            self.extract(damaged, "--force", "-o", "cache_dir=none", *args, status=1, words="checksum")
            self.assertTrue(self.files() == before)

    def test_bad_digest_spoils_only_its_own_shard(self):
        snapshot = self.src / "snapshots/main"
        snapshot.mkdir(parents=True)
        for number, name in enumerate("ab", 1):
            data = encode({name: vector("F32", [number])})
            blob = self.write(f"blobs/{hashlib.sha256(data).hexdigest()}", data if name == "a" else data[:-1] + b"?")
            (snapshot / f"model-0000{number}-of-00002.safetensors").symlink_to(f"../../blobs/{blob.name}")
        source = snapshot / "model-00001-of-00002.safetensors"
        self.export(source, status=1, words="SHA-256")
        self.extract(source, status=1, words="SHA-256")
        self.extract(source, "--force", "--dtype=f32", "a")
        self.assertEqual(self.files(), {"a.bin": floats(1)})

    def test_good_copies_are_no_more_readable_than_the_model(self):
        source = self.write("m.safetensors", encode({"d/w": ONE}))
        for stored, old, new in (0o444, None, 0o644), (0o640, 0o644, 0o640), (0o644, 0o600, 0o600):
            source.chmod(stored)
            if old:
                (self.out / "d/w.bin").chmod(old)
            self.extract(source, "--force", umask=0o022)
            self.assertEqual(mode(self.out / "d/w.bin"), new)
        source.chmod(0o600)
        self.out = self.tmp / "private"
        self.extract(source, umask=0o022)
        self.assertEqual([mode(self.out / name) for name in ("", "d", "d/w.bin")], [0o700, 0o700, 0o600])

    def test_good_the_copy_of_a_private_folder_is_private(self):
        self.src.chmod(0o755)
        folder = self.write("run/m.safetensors", encode({"a": ONE})).parent
        for given, expected in (0o755, 0o755), (0o700, 0o700):
            folder.chmod(given)
            self.out = self.tmp / str(given)
            self.extract(self.src, umask=0o022)
            self.assertEqual(mode(self.out / "run"), expected)

    def test_bad_force_never_replaces_the_source_of_a_mount(self):
        source = self.write("model.safetensors", data := encode({"a": ONE}))
        os.utime(source, (1, 1))
        with self.mount() as mnt:
            for shown in mnt / source.name, mnt / source.name / "files" / source.name:
                for out, status in (self.src, 2), (self.tmp / "copy", 0), (self.tmp / "copy", 0):
                    self.out = out
                    self.export(shown, "--force", "--dtype=f16", status=status)
        self.assertEqual(source.read_bytes(), data)

    def test_bad_codes_are_no_weights_through_a_mount(self):
        self.write("q/model.safetensors", encode(fp8().parts))
        self.write("q/config.json", CONFIG)
        self.write("q/hf_quant_config.json", b'{"quantization": {"quant_algo": "FP8"}}')
        for point in None, self.src:  # the second hides its source
            with self.mount(point=point) as mnt:
                self.assertEqual(os.listdir(mnt / "q/model.safetensors/export"), ["model.safetensors"])
                self.extract(mnt / "q/model.safetensors", "--dtype=f16", status=2, words="--dequantize")
                self.export(mnt / "q/model.safetensors", status=2 if point else 0)
        self.assertEqual(set(self.files()), {"model.safetensors", "config.json", "hf_quant_config.json"})

    def test_bad_fp8_with_a_scale_of_any_name_is_not_cast(self):
        codes = Tensor("F8_E4M3", [1, 4], bytes(4))
        for leaf in "w_scale", "scales", "weight.scale":
            source = self.write("m.safetensors", encode({"l.weight": codes, f"l.{leaf}": ONE}))
            self.extract(source, "--dtype=bf16", status=2, words="quantised layer")
        self.extract(self.write("m.safetensors", encode({"l.weight": codes, "norm.scale": ONE})), "--dtype=bf16")
        self.write("config.json", b'{"llm_config": {"quantization_config": {"quant_method": "new"}}}')
        self.extract(self.src / "m.safetensors", "--dequantize", "--force", status=1, words='quant_method: "new"')

    def test_good_a_private_file_that_is_read_later_counts_too(self):
        source = self.write("m.safetensors", encode({"w": ONE}))
        self.write("config.json", CONFIG).chmod(0o600)
        self.export(source, umask=0o022)
        self.assertEqual(mode(self.out / "config.json"), 0o600)

    def test_good_dtype_converts_floats_alone(self):
        ids = vector("I8", [1, 2])
        source = self.write("m.safetensors", encode({"w": vector("F32", [1, 2.5]), "ids": ids}))
        self.extract(source, "--dtype=f16")
        self.extract(source, "--dtype=float64", "--view=npy", "w")
        self.export(source, "--dtype=bf16")
        files = self.files()
        self.assertEqual((files["w.bin"], files["ids.bin"]), (struct.pack("<2e", 1, 2.5), ids.data))
        self.assertRegex(files["w.npy"], b"'<f8'")
        self.assertEqual(files["w.npy"][-16:], struct.pack("<2d", 1, 2.5))
        self.assertEqual(
            decode(files["model.safetensors"]), {"w": Tensor("BF16", [2], b"\x80\x3f\x20\x40"), "ids": ids}
        )

    def test_bad_overflow_writes_no_file(self):
        source = self.write("m.safetensors", encode({"large": vector("F32", [1e5]), "w": ONE}))
        self.write("config.json", CONFIG)
        self.export(source, "--dtype=f16", status=1, words="tensor large holds 100000")
        self.extract(source, "--dtype=f16", status=1, words="tensor large holds 100000")
        self.assertEqual(set(self.files()), {"w.bin"})

    def test_good_the_config_names_the_new_dtype(self):
        text = '{"dtype":"%s", "a": Infinity,\n"text_config": {"torch_dtype": "%s"}, "b": {"dtype": "int8"}}'
        self.write("config.json", (text % ("float32", "float16")).encode())
        self.export(self.write("model.safetensors", encode({"w": ONE})), "--dtype=bf16")
        self.assertEqual(self.files()["config.json"].decode(), text % ("bfloat16", "bfloat16"))

    def test_bad_another_config_at_the_destination(self):
        source = self.write("model.safetensors", encode({"w": ONE}))
        self.out.mkdir()
        (self.out / "config.json").write_bytes(b"{}")
        self.export(source, "--force", status=2, words="config.json: is not this export's")
        self.write("config.json", CONFIG)
        self.export(source, status=2, words="config.json: exists already")
        self.assertEqual(self.files(), {"config.json": b"{}"})
        self.export(source, "--force")
        self.assertEqual(self.files()["config.json"], CONFIG)

    def test_good_the_config_goes_only_with_the_names_that_it_describes(self):
        self.write("config.json", CONFIG)
        weights = {"norm.weight": pytorch.vector(0)[0]}
        models = {
            "m.gguf": (gguf.encode({"output_norm.weight": ONE}), False),
            "last.ckpt": (pytorch.encode({"epoch": 3, "model": weights}), False),
            "consolidated.safetensors": (encode({"norm.weight": ONE}), False),
            "compiled.safetensors": (encode({"_orig_mod.norm.weight": ONE}), False),
            "value_head.safetensors": (encode({"v_head.weight": ONE}), False),
            "dynamic.safetensors": (encode({"fc._packed_params._packed_params.0": ONE}), False),
            "pytorch_model.bin": (pytorch.encode(weights), True),
            "tuned.safetensors": (encode({"norm.weight": ONE}), True),
        }
        for name, (data, takes) in models.items():
            self.out = self.tmp / name
            self.export(self.write(name, data), words="" if takes else "config.json is not copied")
            self.assertEqual(self.files().get("config.json"), CONFIG if takes else None, name)

    def test_good_a_quantised_model_keeps_its_layers_and_settings(self):
        model = fp8()._replace(settings=None)
        source = self.write("model.safetensors", encode(model.parts))
        for args in ["--dtype=bf16"], ["--dtype=bf16", "--view=export"], ["--view=export", "p.weight"]:
            self.extract(source, *args, status=2, words="--dequantize")
        self.assertEqual(self.files(), {})
        settings = self.write("hf_quant_config.json", b'{"quantization": {"quant_algo": "FP8"}}')
        self.export(source)
        self.assertEqual(decode(self.files()["model.safetensors"]), model.parts)
        self.assertEqual(self.files()[settings.name], settings.read_bytes())

    def test_bad_no_tensor_is_dropped_in_silence(self):
        arrays = [("a.npy", numpy.encode("<f4", [1], floats(1))), ("c.npy", numpy.encode("<c16", [1], bytes(16)))]
        wide = self.write("wide.npz", numpy.archive(arrays))
        self.export(wide, status=1, words="cannot hold the type of tensor c")
        self.export(self.write("q.pt", pytorch.encode({"q": pytorch.per_channel(noise(6))})), status=1, words="scale")
        sparse = pytorch.Call("torch._utils._rebuild_sparse_tensor", (None, ()))
        source = self.write("m.pt", pytorch.encode({"a": pytorch.vector(0)[0], "s": sparse}))
        self.export(source, status=1, words="1 of its tensors cannot be read")
        self.assertEqual(self.files(), {})
        self.extract(source, status=1, words="1 of its tensors cannot be read")
        self.export(source, "a")
        self.export(wide, "--force", "a")
        self.assertEqual(sorted(os.listdir(self.out)), ["a.bin", "model.safetensors"])


if __name__ == "__main__":
    harness.main()
