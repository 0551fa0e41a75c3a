"""layout=plain, caches whose blobs are compressed, and the names by which models are found."""

import hashlib
import json
import mmap
import os

import harness
from samples import Tensor, compress, gguf, noise, onnx, safetensors, zarr

MODEL = safetensors.encode(safetensors.layer(0))
CONFIG = b'{"model_type": "llama"}'
COMMIT = "ab" * 20
PLAIN = "layout=plain"


def listed(folder):
    return sorted(name for name in os.listdir(folder) if name != ".tensorfs")


class Layout(harness.Case):
    def test_good_files_are_shown_unpacked(self):
        large = noise(5 << 20)
        self.write("m/model.safetensors.zst", compress(MODEL, "zstd"))
        self.write("m/config.json.xz", compress(CONFIG, "xz"))
        packed = self.write("m/large.gz", compress(large, "gzip", "-1")).read_bytes()
        self.write("m/empty.zst", compress(b"", "zstd"))
        self.write("m/own.safetensors", MODEL)
        expected = {"config.json": CONFIG, "empty": b"", "large": large, "model.safetensors": MODEL}
        with self.mount(options=PLAIN) as mnt:
            self.assertEqual(listed(mnt / "m"), [*expected, "own.safetensors"])
            self.assertEqual(self.stats(mnt)["bytes_decoded"], 0)
            for entry in os.scandir(mnt / "m"):
                self.assertEqual((entry.is_file(), entry.inode()), (True, entry.stat().st_ino))
            for name, content in (expected | {"large.gz": packed, "own.safetensors": MODEL}).items():
                self.assertEqual((mnt / "m" / name).stat().st_size, len(content))
                self.assertTrue((mnt / "m" / name).read_bytes() == content, name)
            with (mnt / "m/large").open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
                self.assertTrue(mapped[:] == large)
            self.assertEqual((mnt / ".tensorfs/errors.txt").read_text(), "")
        self.assertEqual(self.run_tensorfs("cat", "-o", PLAIN, self.src, "m/config.json").stdout, CONFIG)
        self.assertIn(b"model.safetensors.zst", self.run_tensorfs("ls", "-o", PLAIN, self.src).stdout)

    def test_good_a_file_wins_over_its_compressed_twins(self):
        self.write("a", b"plain")
        for name, program in ("a.zst", "zstd"), ("b.zst", "zstd"), ("b.gz", "gzip"), (".gz", "gzip"):
            self.write(name, compress(name.encode(), program))
        with self.mount(options=PLAIN) as mnt:
            self.assertEqual(listed(mnt), [".gz", "a", "a.zst", "b", "b.gz"])
            self.assertEqual([(mnt / name).read_bytes() for name in "ab"], [b"plain", b"b.zst"])

    def test_good_parts_are_joined(self):
        model = gguf.encode(gguf.layer(0))
        packed = compress(model, "zstd")
        for name, data in ("x.gguf", model), ("y.gguf.zst", packed), ("whole.gguf", model):
            self.write(f"{name}.part1of2", data[:99])
            self.write(f"{name}.part2of2", data[99:])
        self.write("whole.gguf", b"other")
        self.write("gap.gguf.part1of2", model[:99])
        with self.mount(options=PLAIN) as mnt:
            whole = ["whole.gguf", "whole.gguf.part1of2", "whole.gguf.part2of2"]
            self.assertEqual(listed(mnt), ["gap.gguf", *whole, "x.gguf", "y.gguf"])
            self.assertEqual([(mnt / name).read_bytes() for name in ("x.gguf", "y.gguf")], [model, model])
            self.assertEqual((mnt / "x.gguf.part1of2").read_bytes(), model[:99])
            self.assert_eio(mnt / "gap.gguf")
            self.assertIn("gap.gguf.part2of2: missing", (mnt / ".tensorfs/errors.txt").read_text())

    def test_bad_short_or_missing_last_part(self):
        model = gguf.encode(gguf.layer(0))
        parts = {"aa": model[:-60], "ab": model[-60:-30], "ac": model[-30:]}
        for letters, data in parts.items():
            self.write(f"short.gguf.part-{letters}", data[:1] if letters == "ab" else data)
        self.write("ends.gguf.part-aa", model[:-60])
        self.write("ends.gguf.part-ab", model[-60:-59])
        for name in "short.gguf", "ends.gguf":
            self.assertEqual(self.run_tensorfs("cat", "-o", PLAIN, self.src, name, status=1).stdout, b"")

    def test_bad_config_beside_a_model(self):
        source = self.write("m.safetensors", MODEL)
        (self.src / "config.json").symlink_to("nowhere")
        self.run_tensorfs("extract", "--view", "export", source, self.tmp / "out")
        self.assertEqual(os.listdir(self.tmp / "out"), ["model.safetensors"])
        (self.src / "config.json").unlink()
        self.write("config.json.zst", b"?" + compress(CONFIG, "zstd")[1:])
        self.run_tensorfs("cat", source, "export/config.json", status=1)

    def test_good_a_model_as_source_gives_its_files(self):
        names = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
        for number, name in enumerate(names):
            self.write(f"{name}.zst", compress(safetensors.encode(safetensors.layer(number)), "zstd"))
        self.write("other.safetensors", MODEL)
        with self.mount(self.src / f"{names[1]}.zst", PLAIN) as mnt:
            self.assertEqual(listed(mnt), names)
            self.assertEqual((mnt / names[0]).read_bytes(), MODEL)
            self.assertEqual((mnt / f"{names[0]}.zst").read_bytes(), compress(MODEL, "zstd"))

    def test_good_onnx_as_source_gives_its_external_data(self):
        tensor = Tensor("U8", [9], noise(9))
        graph = onnx.external("a", tensor, location="a.data") + onnx.external("b", tensor, location="b")
        self.write("a.data", tensor.data)
        self.write("b.xz", compress(tensor.data, "xz"))
        self.write("other", b"")
        with self.mount(self.write("m.onnx.zst", compress(onnx.encode(graph), "zstd")), PLAIN) as mnt:
            self.assertEqual(listed(mnt), ["a.data", "b", "m.onnx"])
            self.assertEqual([(mnt / name).read_bytes() for name in ("a.data", "b")], [tensor.data] * 2)

    def test_bad_a_source_that_cannot_be_unpacked_is_not_mounted(self):
        self.require_fuse()
        self.addCleanup(harness.unmount, self.tmp / "mnt")
        source = self.write("m.safetensors.zst", b"<html>" + bytes(100))
        self.assertIn(b"m.safetensors.zst: ", self.run_tensorfs("-o", PLAIN, source, self.tmp / "mnt", status=1).stderr)

    def test_good_changes_show(self):
        self.write("a.zst", compress(b"first", "zstd"))
        with self.mount(options=PLAIN) as mnt:
            self.assertEqual((mnt / "a").read_bytes(), b"first")
            os.replace(self.write("new", compress(b"the second", "zstd")), self.src / "a.zst")
            self.assert_soon(lambda: (mnt / "a").read_bytes() == b"the second")
            self.write("a", b"unpacked")
            self.assert_soon(lambda: listed(mnt) == ["a", "a.zst"] and (mnt / "a").read_bytes() == b"unpacked")

    def test_bad_files_fail_alone_and_are_listed(self):
        good = compress(noise(300_000), "zstd", "--stream-size=300000")
        bad = {
            "cut": good[:-999],
            "flipped": good[:999] + bytes([good[999] ^ 1]) + good[1000:],
            "text": b"x",
            "no": b"",
        }
        for name, content in (bad | {"good": good}).items():
            self.write(f"d/{name}.zst", content)
        with self.mount(options=PLAIN) as mnt:
            for name in bad:
                self.assert_eio(mnt / "d" / name)
            self.assertEqual((mnt / "d/good").read_bytes(), noise(300_000))
            self.assertIn("errors.txt", os.listdir(mnt / ".tensorfs"))
            lines = (mnt / ".tensorfs/errors.txt").read_text().splitlines()
        self.assertEqual(sorted(line.split(":")[0] for line in lines), sorted(f"d/{name}.zst" for name in bad))
        self.assertEqual(len(self.log.read_text().splitlines()), len(bad))
        self.run_tensorfs("cat", "-o", PLAIN, self.src, "d/text", status=1)


class Caches(harness.Case):
    def hub(self, files):
        """Returns the snapshot, relative to the cache."""
        snapshot = f"models--org--name/snapshots/{COMMIT}"
        (self.src / snapshot).mkdir(parents=True)
        self.write("models--org--name/refs/main", COMMIT.encode())
        for name, (named, content) in files.items():
            digest = hashlib.sha256(named).hexdigest()
            self.write(f"models--org--name/blobs/{digest}.zst", compress(content, "zstd"))
            (self.src / snapshot / name).parent.mkdir(exist_ok=True)
            (self.src / snapshot / name).symlink_to("../" * name.count("/") + f"../../blobs/{digest}")
        return snapshot

    def ollama(self, named, content):
        digest = hashlib.sha256(named).hexdigest()
        layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}
        manifest = json.dumps({"schemaVersion": 2, "layers": [layer]}).encode()
        for path in "registry.ollama.ai/library/tiny/latest", "example.com:80/me/tiny/Q4":
            self.write(f"manifests/{path}", manifest)
        self.write(f"blobs/sha256-{digest}.xz", compress(content, "xz"))
        return f"blobs/sha256-{digest}"

    def test_good_links_find_their_compressed_blobs(self):
        snapshot = self.hub({"model.safetensors": (MODEL, MODEL), "config.json": (CONFIG, CONFIG)})
        (self.src / "absolute.json").symlink_to(self.src / snapshot / "config.json")
        with self.mount(options=PLAIN) as mnt:
            self.assertEqual((mnt / snapshot / "model.safetensors").read_bytes(), MODEL)
            self.assertEqual((mnt / "absolute.json").read_bytes(), CONFIG)
        with self.mount() as mnt:
            self.assert_model(mnt / snapshot / "model.safetensors", safetensors.layer(0))
            for path in "config.json", "model.safetensors/export/config.json":
                self.assertEqual((mnt / snapshot / path).read_bytes(), CONFIG)
        self.run_tensorfs("check", self.src)
        self.run_tensorfs("check", self.src / snapshot / "model.safetensors")

    def test_good_zarr_store_of_compressed_blobs(self):
        tensor = Tensor("U8", [40, 50], noise(2000))
        files = zarr.array_v2(tensor, [20, 50])
        snapshot = self.hub({f"a.zarr/{name}": (data, data) for name, data in files.items()})
        self.assertEqual(self.run_tensorfs("cat", self.src / snapshot / "a.zarr", "raw/array.bin").stdout, tensor.data)

    def test_bad_blobs_that_are_not_compressed_as_they_say(self):
        model = gguf.encode(gguf.layer(0))
        parts = {"x.gguf.part1of2": model[:-40], "x.gguf.part2of2": model[-40:], "m.safetensors": MODEL}
        snapshot = self.src / self.hub({name: (data, data) for name, data in parts.items()})
        self.assertEqual(self.run_tensorfs("cat", "-o", PLAIN, snapshot, "x.gguf").stdout, model)
        (snapshot / "x.gguf.part1of2").resolve().write_bytes(model[:-40])
        self.assertEqual(self.run_tensorfs("cat", "-o", PLAIN, snapshot, "x.gguf").stdout, model)
        self.run_tensorfs("check", snapshot / "x.gguf")
        (snapshot / "x.gguf.part2of2").resolve().with_suffix(".zst").write_bytes(compress(bytes(40), "zstd"))
        self.assertIn(b"SHA-256", self.run_tensorfs("check", snapshot / "x.gguf", status=1).stdout)
        (snapshot / "m.safetensors").resolve().with_suffix(".zst").write_bytes(MODEL)
        self.run_tensorfs("cat", "-o", PLAIN, snapshot / "m.safetensors", "m.safetensors", status=1)

    def test_bad_digests_of_compressed_blobs(self):
        self.hub({"model.safetensors": (b"a", MODEL), "config.json": (b"b", CONFIG)})
        self.ollama(b"c", gguf.encode(gguf.layer(0)))
        done = self.run_tensorfs("check", self.src, status=1)
        self.assertEqual((done.stdout + done.stderr).count(b"SHA-256"), 4)

    def test_good_ollama_store_with_compressed_blobs(self):
        model = gguf.encode(gguf.layer(0))
        blob = self.ollama(model, model)
        for options, stored in (PLAIN, []), ("", [".xz"]):
            with self.mount(options=options) as mnt:
                self.assertEqual(listed(mnt / "blobs"), [blob[6:] + suffix for suffix in ["", *stored]])
                self.assertEqual((mnt / blob).read_bytes(), model)
        self.run_tensorfs("check", self.src)

    def test_good_names_of_other_tools(self):
        self.hub({"model.safetensors": (MODEL, MODEL)})
        model = gguf.encode(gguf.layer(0))
        self.ollama(model, model)
        self.env |= {"HF_HUB_CACHE": str(self.src), "OLLAMA_MODELS": str(self.src)}
        for name in "hf:org/name", "hf:org/name@main", f"hf:org/name@{COMMIT}":
            self.run_tensorfs("diff", name, "hf:org/name")
        for name in "ollama:tiny", "ollama:library/Tiny:latest", "ollama:example.com:80/me/tiny:q4":
            self.run_tensorfs("diff", name, "ollama:tiny")
        for name in "hf:org/other", "hf:org/name@..", "hf:", "ollama:tiny:big", "ollama:":
            self.assertIn(b"not in the local cache", self.run_tensorfs("ls", name, status=2).stderr)
        with self.mount() as mnt:
            self.run_tensorfs("diff", mnt / "manifests/registry.ollama.ai/library/tiny/latest", "ollama:tiny")
        with self.mount("hf:org/name", PLAIN) as mnt:
            self.assertEqual((mnt / "model.safetensors").read_bytes(), MODEL)

    def test_good_names_that_ls_prints_and_directories_of_a_mount(self):
        for number in 1, 2:
            self.write(f"run/model-0000{number}-of-00002.safetensors", safetensors.encode(safetensors.layer(number)))
        name = self.src / "run/model.safetensors"
        self.assertIn(b"run/model.safetensors", self.run_tensorfs("ls", self.src).stdout)
        self.run_tensorfs("check", name)
        self.run_tensorfs("check", self.src / "run/other.safetensors", status=2)
        with self.mount(name) as one, self.mount() as mnt:
            self.assert_model(one, safetensors.layer(1) | safetensors.layer(2))
            self.run_tensorfs("diff", mnt / "run/model.safetensors", name)
            self.run_tensorfs("diff", one, self.write("m.safetensors", MODEL), status=1)


if __name__ == "__main__":
    harness.main()
