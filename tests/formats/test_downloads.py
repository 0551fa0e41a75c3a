"""Downloads that went wrong, each beside its sound twin, and the stores and names of the two hubs."""

import hashlib
import json
import os
import time
import zipfile

import harness
from formats import commands
from samples import Tensor, archive, compress, dcp, gguf, noise, numpy, onnx, zarr
from samples.safetensors import encode, index, layer

WEIGHTS = {"a": Tensor("U8", [900], noise(900)), "b": Tensor("U8", [7], b"weights")}
MODEL = encode(WEIGHTS)
SHARDS = [f"m-0000{number}-of-00002.safetensors" for number in (1, 2)]
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
COMMIT = "ab" * 20


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Files(commands.Case):
    def test_bad_too_long(self):
        for suffix, program in ("", None), (".zst", "zstd"), (".gz", "gzip"), (".xz", "xz"):
            for name, data in ("good", MODEL), ("long", MODEL[:-99] + MODEL):
                self.write(f"{name}.safetensors{suffix}", compress(data, program) if program else data)
            self.assert_tensors(self.src / f"good.safetensors{suffix}", WEIGHTS)
            pattern = f"too long.* {len(MODEL)} bytes.*cut it"
            self.assert_damaged(self.src / f"long.safetensors{suffix}", pattern, lost=WEIGHTS)

    def test_bad_too_long_where_only_a_pass_shows_it(self):
        large = encode({"a": WEIGHTS["b"], "b": Tensor("U8", [6 << 20], bytes(6 << 20))})
        for program in "zstd", "gzip":
            for tail, output in (b"", b"weights"), (compress(b"?", program), b""):
                source = self.write("m.safetensors", compress(large, program) + tail)
                done = self.run_tensorfs("cat", "-o", "verify=first", source, "raw/a.bin", status=int(not output))
                self.assertEqual(done.stdout, output)
            self.assert_damaged(source, "too long")

    def test_bad_npy_that_started_again(self):
        array = numpy.encode("|u1", [900], WEIGHTS["a"].data)
        for name, pack in ("m.npy", bytes), ("m.npy.gz", lambda data: compress(data, "gzip")):
            self.assert_tensors(self.write(name, pack(array)), {"array": WEIGHTS["a"]})
            self.assert_damaged(self.write(name, pack(array[:500] + array)), "too long", lost=["array"])
        self.assertEqual(self.cat(self.write("m.npy", 2 * array), "raw/array.bin"), WEIGHTS["a"].data)

    def test_bad_archive_that_is_source(self):
        source = self.write("m.tar", data := archive.tar({"m.safetensors": MODEL}))
        record = self.write(".cache/huggingface/download/m.tar.metadata", b"")
        for digest, status in (sha256(data), 0), (sha256(b"other"), 1):
            record.write_text(f"{COMMIT}\n{digest}\n{time.time()}\n")
            self.run_tensorfs("check", source, status=status)
            self.run_tensorfs("extract", source, self.tmp / digest, status=status)
            self.assertEqual((self.tmp / digest).exists(), not status)
        self.write("m.tar.aria2", b"?")
        for unfinished in source, self.write("n.tar.part", data):
            self.assertIn(b"incomplete download", self.run_tensorfs("ls", unfinished, status=1).stderr)

    def test_bad_empty_pytorch_model(self):
        self.write_all({"m.safetensors": MODEL, "pytorch_model.bin": b"", "other.bin": b""})
        verdicts = {path: model["ok"] for path, model in self.models(self.src, status=1).items()}
        self.assertEqual(verdicts, {"m.safetensors": True, "pytorch_model.bin": False})

    def test_bad_copies_of_a_name(self):
        def copies(folder, other):
            files = {SHARDS[0]: MODEL, SHARDS[1]: encode({"b": other})}
            return self.write_all(files, folder) / "m.safetensors"

        self.assert_tensors(copies("same", WEIGHTS["b"]), WEIGHTS)
        for folder, other in ("bytes", Tensor("U8", [7], b"another")), ("shape", Tensor("U8", [1, 7], b"weights")):
            self.assert_damaged(copies(folder, other), "tensor b differs", intact={"a": WEIGHTS["a"]}, lost=["b"])

    def test_bad_last_ranks_are_lost(self):
        name = "model.embed_tokens.weight"
        config = {"config.json": json.dumps({"vocab_size": 12, "hidden_size": 2}).encode()}
        for ranks in 1, 3:
            sharded = {name: (dcp.tensor("F32", [12, 2]), dcp.split([12, 2], 0, ranks))}
            source = self.write_all(dcp.encode_slices(sharded) | config, str(ranks)) / "model.safetensors"
            self.assert_tensors(source, dcp.wholes(sharded))
        (source.parent / dcp.slice_name(2)).unlink()
        self.assert_damaged(source, "has 8 rows, but vocab_size in config.json is 12", lost=[name])

    def test_zarr_chunks_that_were_compressed(self):
        tensor = Tensor("U8", [8], b"abcdefgh")
        files = zarr.array_v2(tensor, [4])
        chunk = files.pop("1")
        packed = files | {"1.gz": compress(chunk, "gzip")}
        self.assert_tensors(self.write_all(packed, "good.zarr"), {"array": tensor})
        self.assert_damaged(self.write_all(files | {"1.bz2": b"BZh"}, "bad.zarr"), "only compressed")
        with zipfile.ZipFile(self.src / "bad.zarr.zip", "w") as writer:
            for name, data in packed.items():
                writer.writestr(name, data)
        self.assert_damaged(self.src / "bad.zarr.zip", "only compressed")

    def test_bad_marks_of_downloaders(self):
        external = onnx.encode(onnx.external("a", WEIGHTS["a"], location="data"))
        folders = [
            ({"m.safetensors": MODEL}, "m.safetensors.aria2"),
            ({"m.safetensors.zst": compress(MODEL, "zstd")}, "m.safetensors.aria2.zst"),
            ({SHARDS[0]: MODEL, SHARDS[1]: encode(layer(0))}, f"{SHARDS[1]}.st"),
            (
                {"m.safetensors.part1of2": MODEL[:99], "m.safetensors.part2of2": MODEL[99:]},
                "m.safetensors.part2of2.aria2",
            ),
            ({"m.onnx": external, "data": WEIGHTS["a"].data}, "data.lftp-pget-status"),
            ({"m.onnx": external, "data": WEIGHTS["a"].data}, "other.onnx.incomplete"),
            ({"m.safetensors": MODEL}, "pytorch_model.bin.!qB"),
        ]
        for number, (files, mark) in enumerate(folders):
            self.models(self.write_all(files, str(number)))
            self.assert_damaged(self.write_all({mark: b"\0\1"}, str(number)), "incomplete download")
        self.assertEqual(self.cat(self.src / "0/m.safetensors", "raw/a.bin", status=None), b"")
        self.assertEqual(self.cat(self.src / "2/m.safetensors", "raw/b.bin", status=None), b"weights")

    def test_bad_chunk_that_is_still_arriving(self):
        files = zarr.array_v2(WEIGHTS["a"], [300])
        store = self.write_all(files | {"1": bytes(300), "1.aria2": b"\0\1"}, "a.zarr")
        self.assert_damaged(store, "incomplete download")
        with self.mount(store) as mnt:
            self.assert_eio(mnt / "raw/array.bin")
            (store / "1").write_bytes(files["1"])
            (store / "1.aria2").unlink()
            self.assertEqual((mnt / "raw/array.bin").read_bytes(), WEIGHTS["a"].data)

    def test_bad_files_that_stand_in_for_weights(self):
        self.models(self.write_all({"m.safetensors": MODEL, "logo.png": LFS, "firmware.bin": noise(99)}))
        for name in "pytorch_model.bin", "model.onnx":
            self.assert_damaged(self.write_all({name: LFS}, name[:5]), f"{name}: a Git LFS pointer")

    def test_bad_index_lists_a_tensor_that_no_shard_has(self):
        files = {SHARDS[0]: MODEL, SHARDS[1]: MODEL}
        files["m.safetensors.index.json"] = index({SHARDS[0]: WEIGHTS, SHARDS[1]: {"c": WEIGHTS["b"]}})
        self.assert_damaged(self.write_all(files) / "m.safetensors", "lists tensor c, which no", intact=WEIGHTS)

    def test_digests_that_hf_download_records(self):
        def record(name, data, age=0):
            text = f"{COMMIT}\n{sha256(data)}\n{time.time() - age}\n"
            self.write(f".cache/huggingface/download/{name}.metadata", text.encode())

        files = {"m.safetensors": MODEL, "unet/m.safetensors": MODEL, "tokenizer.model": b"words"}
        self.write_all(files | {"vae/m.safetensors.zst": compress(MODEL, "zstd")})
        files["vae/m.safetensors"] = MODEL
        for name, data in files.items():
            record(name, data)
        self.models(self.src)
        for name in files:
            record(name, b"other")
        self.assertEqual(self.run_tensorfs("check", self.src, status=1).stdout.count(b"hf download recorded"), 4)
        self.assert_damaged(self.src / "unet/m.safetensors", "SHA-256")
        record("unet/m.safetensors", b"other", age=60)
        self.models(self.src / "unet")


class HuggingFace(commands.Case):
    def snapshot(self, repository, files, ref="main", commit=COMMIT):
        """Returns each file's place in the shared store."""
        self.write(f"hub/{repository}/refs/{ref}", commit.encode())
        top, stored = self.src / "hub" / repository, {}
        (top / "blobs").mkdir(exist_ok=True)
        for name, data in files.items():
            other = hashlib.sha3_256(data).hexdigest()
            stored[name] = self.write(f"hub/blobs/{other[:2]}/{other}", data)
            (top / "blobs" / sha256(data)).symlink_to(f"../../blobs/{other[:2]}/{other}")
            link = top / "snapshots" / commit / name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to("../" * (2 + name.count("/")) + f"blobs/{sha256(data)}")
        return stored

    def test_good_names(self):
        other = {"w": WEIGHTS["b"]}
        for repository in "models--org--name", "datasets--org--name", "models--old":
            self.snapshot(repository, {"unet/m.safetensors": MODEL})
        self.snapshot("models--org--name", {"m.safetensors": encode(other)}, "refs/pr/1", "cd" * 20)
        self.env |= {"HF_HOME": "${SCRATCH}/$LAST", "SCRATCH": str(self.tmp), "LAST": "src"}
        for name in "org/name", "datasets/org/name", "old", f"org/name@{COMMIT[:7]}":
            self.assertEqual(list(self.models(f"hf:{name}/unet")), ["m.safetensors"])
            self.assertEqual(self.cat(f"hf:{name}/unet/m.safetensors", "raw/b.bin"), b"weights")
        self.assert_tensors("hf:org/name@refs/pr/1/m.safetensors", other)
        self.assertIn(b"hf://org/other", self.run_tensorfs("ls", "hf:org/other", status=2).stderr)

    def test_shared_blob_that_is_compressed(self):
        blob = self.snapshot("models--org--name", {"m.safetensors": MODEL})["m.safetensors"]
        blob.unlink()
        blob.with_suffix(".zst").write_bytes(compress(MODEL, "zstd"))
        self.assertEqual(len(self.models(self.src / "hub")), 1)
        blob.with_suffix(".zst").write_bytes(compress(MODEL[:-1] + b"?", "zstd"))
        self.assert_damaged(self.src / "hub", "SHA-256")


class Ollama(commands.Case):
    def setUp(self):
        super().setUp()
        self.env["OLLAMA_MODELS"] = str(self.src)

    def blob(self, data, **fields):
        self.write(f"blobs/sha256-{sha256(data)}", data)
        return {"digest": f"sha256:{sha256(data)}", "size": len(data), **fields}

    def manifest(self, number):
        layers = {"model": gguf.encode(gguf.layer(number)), "template": b"template %d" % number}
        described = [self.blob(data, mediaType=f"application/vnd.ollama.image.{kind}") for kind, data in layers.items()]
        return json.dumps({"schemaVersion": 2, "config": self.blob(b"{}"), "layers": described}).encode()

    def tag(self, name, data):
        link = self.src / f"manifests-v2/ollama.com/library/{name}/latest"
        link.parent.mkdir(parents=True)
        link.symlink_to("../../../../blobs/" + self.blob(data)["digest"].replace(":", "-"))
        return link

    def tag_list(self, name, **children):
        listed = [child | {"runner": runner} for runner, child in children.items()]
        return self.tag(name, json.dumps({"schemaVersion": 2, "manifests": listed}).encode())

    def test_good_lists_and_the_order_of_lookup(self):
        absent = {"digest": "sha256:" + "0" * 64}
        self.tag_list("two", mlx=absent, ggml=self.blob(self.manifest(1)), llamacpp=self.blob(self.manifest(2)))
        self.tag_list("one", llamacpp=absent, ggml=self.blob(self.manifest(3)))
        pruned = self.tag("pruned", self.manifest(4))
        for name in "two", "pruned":
            self.write(f"manifests/registry.ollama.ai/library/{name}/latest", self.manifest(5))
        self.assertEqual(len(self.models(self.src)), 6)
        pruned.resolve().unlink()
        for blob in list((self.src / "blobs").iterdir()):
            blob.with_suffix(".gz").write_bytes(compress(blob.read_bytes(), "gzip"))
            os.unlink(blob)
        for name, number in ("two", 2), ("two:latest.ggml", 1), ("one", 3), ("pruned", 5):
            self.assert_tensors(f"ollama:{name}", gguf.layer(number))
        self.assert_damaged(pruned, "manifest is missing")

    def test_good_packed_store_after_the_server_has_pruned_it(self):
        tensors = {"w": Tensor("F32", [65536], bytes(262144))}
        weights = self.blob(gguf.encode(tensors), mediaType="application/vnd.ollama.image.model")
        self.tag("m", json.dumps({"schemaVersion": 2, "layers": [weights]}).encode())
        blob = f"blobs/{weights['digest'].replace(':', '-')}"
        self.run_tensorfs("pack", "ollama:m")
        packed = self.src / f"{blob}.tfz"
        self.write(f"blobs/packed/{packed.name}", packed.read_bytes())
        packed.unlink()
        self.assert_tensors("ollama:m", tensors)
        self.assertEqual(len(self.models(self.src)), 1)
        self.assertEqual(self.run_tensorfs("cat", "-o", "layout=plain", self.src, blob).stdout, gguf.encode(tensors))

    def test_a_tag_stands_for_its_projector_too(self):
        files = {kind: gguf.encode({kind: Tensor("F32", [65536], bytes(262144))}) for kind in ("model", "projector")}
        layers = [self.blob(data, mediaType=f"application/vnd.ollama.image.{kind}") for kind, data in files.items()]
        self.tag("m", json.dumps({"schemaVersion": 2, "layers": layers}).encode())
        self.run_tensorfs("pack", "ollama:m")
        self.assertEqual(len(os.listdir(self.src / "blobs/packed")), 2)
        self.run_tensorfs("unpack", "ollama:m")
        self.assertFalse((self.src / "blobs/packed").exists())
        self.assertEqual(list(self.models("ollama:m")), [".", "latest.projector"])
        self.write(f"blobs/sha256-{sha256(files['projector'])}", files["projector"][:-1] + b"?")
        self.assert_damaged("ollama:m", "latest.projector: DAMAGED")

    def test_bad_any_layer(self):
        child = self.manifest(1)
        self.tag_list("m", llamacpp=self.blob(child))
        for data in b"template 1", b"{}", child:
            blob = self.write(f"blobs/sha256-{sha256(data)}", data + b" ")
            self.assert_damaged("ollama:m", f"{blob.name}: its SHA-256")
            blob.unlink()
            self.assert_damaged("ollama:m", "run ollama pull")
            blob.write_bytes(data)
        self.models("ollama:m")


if __name__ == "__main__":
    harness.main()
