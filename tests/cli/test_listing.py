"""What ls and check say of a model, and how it fits a terminal."""

import hashlib
import itertools
import json
import math

import harness
import terminal
from samples import Tensor, compress, floats, noise, numpy, zarr
from samples import pytorch as pt
from samples.safetensors import encode, layer

W, _ = pt.vector("w")


def vector(*values):
    return Tensor("F32", [len(values)], floats(*values))


class Listing(harness.Case):
    def text(self, *args, status=0):
        return self.run_tensorfs(*args, status=status).stdout.decode()

    def parsed(self, *args, status=0):
        return json.loads(self.text(*args, "--json", status=status))

    def cached(self, name, data):
        blob = self.write("hub/models--some-org--a-model/blobs/" + hashlib.sha256(data).hexdigest(), data)
        self.write("hub/models--some-org--a-model/refs/main", b"a" * 40)
        link = blob.parents[1] / "snapshots" / ("a" * 40) / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(f"../../blobs/{blob.name}")
        return link

    def test_good_ls_sorts_and_fits(self):
        tensors = {f"layers.{n}.{'long名é' * 20}.w": vector(*[0] * n) for n in (10, 2, 11)}
        model = self.write("m.safetensors", encode(tensors | {"i": Tensor("U8", [8], bytes(8))}))
        for order, sizes in ("name", [8, 8, 40, 44]), ("size", [44, 40, 8, 8]):
            self.assertEqual([row["nbytes"] for row in self.parsed("ls", "--sort", order, model)], sizes)
        for source, columns in itertools.product((model, self.src), (30, 50, 80)):
            lines = terminal.lines(self, "ls", source, columns=columns)
            self.assertLessEqual(max(map(terminal.width, lines)), columns)
            self.assertRegex(" ".join(lines), r"4 tensors, 31 parameters, 100 bytes, .* on disk F32 92%, U8 8%$")
        self.assertEqual({terminal.width(line) for line in terminal.lines(self, "ls", model)[:5]}, {80})
        for source, note in (model, b"no tensor matches"), (self.src, b"no model matches"):
            done = self.run_tensorfs("ls", source, "x")
            self.assertEqual((done.stdout, note in done.stderr), (b"", True))

    def test_good_a_cache_shows_its_names_on_a_terminal(self):
        self.cached("model.safetensors", encode(layer(0)))
        name = "hf:some-org/a-model/model.safetensors"
        self.assertRegex(terminal.lines(self, "ls", self.src / "hub")[1], f"^{name} .* 1.0 KiB ")
        self.assertRegex(terminal.lines(self, "check", self.src / "hub")[0], f"^{name}: ok")
        self.assertRegex(self.text("ls", self.src / "hub", "hf:some-org/*"), "\nmodels--some-org--a-model/snapshots/")

    def test_good_ls_calls_nothing_ok_before_its_end_is_seen(self):
        data = encode({"a": Tensor("U8", [3 << 20], noise(3 << 20))})
        self.write("plain.safetensors", data)
        packed = compress(data, "zstd")
        self.write("cut.safetensors.zst", packed[: len(packed) // 2])
        self.assertEqual([row["state"] for row in self.parsed("ls", self.src)], ["unchecked", "ok"])
        self.assertRegex(self.text("ls", self.src), " unchecked\n.* ok\n")

    def test_bad_no_model_is_no_success(self):
        self.write("config.json", b"{}")
        for words in ["ls"], ["ls", "--json"], ["check"], ["check", "--bad"], ["index"]:
            self.assertIn(b"src: no models found\n", self.run_tensorfs(*words, self.src, status=2).stderr)
        for name, data, kind in (
            ("a.h5", b"\x89HDF\r\n\x1a\n", b"HDF5"),
            ("b", b"\0\0\0\0TFL3", b"Lite"),
            ("c.pb", b"x", b"proto"),
        ):
            self.assertIn(kind, self.run_tensorfs("ls", self.write(name, data + bytes(99)), status=2).stderr)

    def test_unsupported_tensors_never_pass(self):
        sparse = self.write("s.pt", pt.encode({"w": W, "s": pt.Call("torch._utils._rebuild_sparse_tensor")}))
        for flags in [], ["--bad"]:
            self.assertRegex(self.text("check", *flags, sparse, status=1), "PARTLY CHECKED.*1 left out\n.*tensor s ")
            self.assertFalse(self.parsed("check", *flags, sparse, status=1)[0]["ok"])
        self.assertIn(b"is left out", self.run_tensorfs("ls", sparse, status=1).stderr)
        for scale, status in (0.5, 0), (math.nan, 1):
            codes = pt.quantised(pt.Storage(b"\1", "QInt8", 1), [1], "per_tensor_affine", scale, 0)
            self.run_tensorfs("check", "--bad", self.write("q.pt", pt.encode(codes)), status=status)
        records = self.write("r.npy", numpy.encode([("x", "<f4")], [1], floats(math.nan)))
        self.run_tensorfs("check", records)
        self.assertIn("values unknown in 1", self.text("check", "--bad", records, status=1))
        self.assertEqual(self.text("check", "--bad", self.write("t.npy", numpy.encode("|S2", [1], b"ab"))), "")

    def test_good_check_takes_a_glob_and_bad(self):
        model = self.write("m.safetensors", encode({"good": vector(1), "zero": vector(0), "nan": vector(math.nan)}))
        for words, status, names in (["--bad"], 1, ["zero", "nan"]), (["--values", "*o*"], 0, ["good", "zero"]):
            report = self.parsed("check", model, *words, status=status)
            self.assertEqual([row["name"] for row in report[0]["tensors"]], names)
        self.assertIn(b"no tensor matches", self.run_tensorfs("check", "--values", model, "x", status=2).stderr)
        sound = self.write("sound.safetensors", encode({"good": vector(1)}))
        self.assertEqual(self.text("check", "--bad", sound), "")
        self.assertNotRegex(self.text("check", "--bad", self.src, status=1), "sound|good")

    def test_bad_what_is_read_is_verified_whatever_the_settings(self):
        data = encode({name: Tensor("U8", [2 << 20], noise(2 << 20, name)) for name in "ab"})
        packed = self.write("m.safetensors.zst", compress(data, "zstd"))
        for model in packed, self.cached("m.safetensors", data):
            self.assertIn(": ok, 2 tensors, 4.0 MiB; 1 read", self.text("check", model, "a"))
            damaged = bytearray(model.read_bytes())
            damaged[1000] ^= 1
            model.write_bytes(damaged)
            self.assertIn("checksum", self.text("check", "-o", "verify=end", model, "a", status=1))

    def test_good_values_fit(self):
        name = "model.language_model.layers.{}.self_attn.q_proj.weight"
        tensors = {name.format(n): vector(-1.2345678e-5, 123.456789, math.nan if n else 1) for n in range(2)}
        model = self.write("m.safetensors", encode(tensors))
        for columns in 80, 120:
            lines = terminal.lines(self, "check", "--values", model, columns=columns)[:3]
            self.assertLessEqual(max(map(terminal.width, lines)), columns)
            self.assertRegex(lines[2], f"^{name.format(1)} .* 123 .* 1 .*not finite$")

    def test_good_a_directory_in_a_mount_is_its_model(self):
        model = self.write("m.safetensors.gz", compress(encode(layer(0)), "gzip"))
        array = zarr.array_v2(vector(1, 2), [1])
        zarr.write(self.src / "z", zarr.group(2, {"a": array}))
        zarr.write(self.src / "odd", zarr.group(2, {"a": array, "b": zarr.array_v2(vector(1), [1], dtype="|O")}))
        self.write("cut.safetensors", encode(layer(0))[:-1])
        self.write("hf/model.safetensors", encode(layer(0)))
        self.write("hf/config.json", b'{"model_type": "llama"}')
        blob = self.write("c/blobs/" + "0" * 64, encode(layer(0)))
        (self.src / "wrong.safetensors").symlink_to(blob.relative_to(self.src))
        listed = self.text("ls", model)
        for point in None, self.src:  # the second hides its source
            with self.mount(point=point) as mnt:
                self.assertEqual(self.text("ls", mnt / model.name), listed)
                self.assertEqual([row["name"] for row in self.parsed("ls", mnt / "z")], ["a"])
                out = self.tmp / f"out-{bool(point)}"
                self.run_tensorfs("extract", "--view", "export", mnt / "hf/model.safetensors", out)
                self.assertEqual(self.json(out / "config.json"), {"model_type": "llama"})
                self.assertIn(": ok, 3 tensors", self.text("check", mnt / model.name))
                self.assertIn("DAMAGED", self.text("check", mnt / "cut.safetensors", status=1))
                self.assertIn("SHA-256", self.text("check", mnt / "wrong.safetensors", status=1))
                self.assertNotEqual(self.run_tensorfs("check", mnt / "odd", status=None).returncode, 0)

    def test_good_a_folder_in_a_mount_is_that_folder(self):
        self.write("ckpt/model.safetensors", encode(layer(0)))
        self.write("ckpt/optimizer.pt", pt.encode({"state": W}))
        self.write("ckpt/config.json", b'{"model_type": "llama"}')
        with self.mount() as mnt:
            self.assertEqual(self.text("check", mnt / "ckpt"), self.text("check", self.src / "ckpt"))
            self.assertEqual(self.text("show", mnt / "ckpt", "config.model_type"), "llama")

    def test_good_a_glob_is_for_tensors_where_it_matches_no_path(self):
        model = self.write("m.safetensors", encode(layer(0)))
        self.assertEqual([row["name"] for row in self.parsed("ls", self.src, "*.norm")], ["layers.0.norm"])
        self.assertEqual(self.text("ls", self.src, "layers.*"), self.text("ls", model))
        self.assertEqual([row["path"] for row in self.parsed("ls", self.src, "*")], [model.name])
        self.assertEqual(self.parsed("ls", self.src, "nothing"), [])

    def test_bad_zip_is_never_ok_before_its_crcs_have_passed(self):
        for name, size in ("large", 5 << 20), ("small", 99):
            data = numpy.archive([("a.npy", numpy.encode("|u1", [size], b"x" * size))])
            self.write(f"{name}.npz", data)
            self.write(f"{name}-bad.npz", data.replace(b"xxxx", b"xxxy", 1))
        states = {model["path"][:-4]: model["state"] for model in self.parsed("ls", self.src, status=1)}
        self.assertEqual(
            states, {"large": "unchecked", "large-bad": "unchecked", "small": "ok", "small-bad": "damaged"}
        )

    def test_good_a_trainer_checkpoint_means_its_weights(self):
        for name in "optimizer.pt", "scheduler.pt", "rng_state_0.pth", "training_args.bin", "global_step5/states.pt":
            self.write(f"ckpt/{name}", pt.encode({"state": W}))
        self.assertIn(b"several models", self.run_tensorfs("show", self.src / "ckpt", "state", status=2).stderr)
        self.write("ckpt/adapter_model.safetensors", encode(layer(0)))
        self.run_tensorfs("diff", self.src / "ckpt", self.write("m.safetensors", encode(layer(0))))
        self.assertEqual(len(self.parsed("ls", self.src / "ckpt")), 6)
        self.run_tensorfs("show", self.write("alone/optimizer.pt", pt.encode({"state": W})).parent, "state")


if __name__ == "__main__":
    harness.main()
