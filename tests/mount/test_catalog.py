"""Which files make up which model: shards, indexes, parts, and the stores of other tools."""

import hashlib
import json
import os
import resource

import harness
from samples import Tensor, compress, floats, gguf, pytorch, zarr
from samples.safetensors import encode, index, layer

MEDIA = "application/vnd.ollama.image."
BOTH = layer(0) | layer(1)


class Shards(harness.Case):
    def write_set(self, folder, names, index_name=None):
        shards = {name: layer(number) for number, name in enumerate(names)}
        for name, tensors in shards.items():
            self.write(f"{folder}/{name}", encode(tensors))
        if index_name:
            self.write(f"{folder}/{index_name}", index(shards))
        return {name: tensor for tensors in shards.values() for name, tensor in tensors.items()}

    def test_good_spellings(self):
        usual = "model.safetensors.index.json"
        spellings = [
            ("model-0000{}-of-00002.safetensors", (1, 2), usual, "model.safetensors"),
            ("model-0000{}-of-000002.safetensors", (1, 2), usual, "model.safetensors"),
            ("model_0000{}-of-00002.safetensors", (1, 2), usual, "model.safetensors"),
            ("model.safetensors-0000{}-of-00002.safetensors", (1, 2), usual, "model.safetensors"),
            ("model.safetensors-0000{}-of-00001.safetensors", (1,), usual, "model.safetensors"),
            ("model-0000{}-of-00002.safetensors", (0, 1, 2), usual, "model.safetensors"),
            ("model-0000{}-of-00002.safetensors", (0, 1), usual, "model.safetensors"),
            ("m.fp16-0000{}-of-00002.safetensors", (1, 2), "m.safetensors.index.fp16.json", "m.fp16.safetensors"),
            ("m-0000{}-of-00002.fp16.safetensors", (1, 2), "m.safetensors.fp16.index.json", "m.fp16.safetensors"),
        ]
        cases = {}
        for number, (pattern, numbers, index_name, model) in enumerate(spellings):
            names = [pattern.format(n) for n in numbers]
            for folder, listed in ((f"{number}i", index_name), (f"{number}", None)):
                cases[folder] = model, self.write_set(folder, names, listed), names + [listed] * bool(listed)
        with self.mount() as mnt:
            for folder, (model, tensors, files) in cases.items():
                self.assertEqual(os.listdir(mnt / folder), [model])
                self.assert_model(mnt / folder / model, tensors)
                self.assertEqual(os.listdir(mnt / folder / model / "files"), files)

    def test_good_index_adds_unnumbered_shards(self):
        names = ["m-00001-of-00001.safetensors", "m-mtp-of-00001.safetensors", "sub/extra.safetensors"]
        tensors = self.write_set("a", names, "m.safetensors.index.json")
        self.write_set("b", ["x.safetensors", "y.safetensors"], "m.safetensors.index.fp16.json")
        with self.mount() as mnt:
            self.assert_model(mnt / "a/m.safetensors", tensors)
            self.assertEqual(self.json(mnt / "a/m.safetensors/model.json")["index_metadata"], {"total_size": 1})
            self.assert_model(mnt / "b/m.fp16.safetensors", BOTH)
        for source in (*names[:2], "m.safetensors.index.json"):
            with self.mount(self.src / "a" / source) as mnt:
                self.assert_model(mnt, tensors)

    def test_good_taken_name_and_copies_under_other_compressions(self):
        names = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
        self.write_set(".", names, "model.safetensors.index.json")
        self.write("model.safetensors", encode(layer(9)))
        for number, name in enumerate(names):
            self.write(f"{name}.zst", compress(encode(layer(number)), "zstd"))
        self.write(f"mixed/{names[0]}.xz", compress(encode(layer(0)), "xz"))
        self.write(f"mixed/{names[1]}", encode(layer(1)))
        with self.mount() as mnt:
            self.assertEqual(os.listdir(mnt)[2:], [names[0], "model.safetensors", "model.safetensors.zst"])
            for model in (names[0], "model.safetensors.zst", "mixed/model.safetensors.xz"):
                self.assert_model(mnt / model, BOTH)
            self.assert_model(mnt / "model.safetensors", layer(9))

    def test_good_indexes_that_disagree(self):
        first, second = names = ["m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors"]
        true = index({first: layer(0), second: layer(1)})
        indexes = {
            "stale": (index({"m-00001-of-00005.safetensors": layer(0)}), "stale index"),
            "omits": (index({first: layer(0)}), "^$"),
            "windows": (b"\xef\xbb\xbf" + true.replace(b"\n", b"\r\n"), "^$"),
            "cut": (true[:50], "invalid JSON"),
        }
        for folder, (text, _) in indexes.items():
            self.write_set(folder, names)
            self.write(f"{folder}/m.safetensors.index.json", text)
        self.write("single/m.safetensors", encode(BOTH))
        self.write("single/m.safetensors.index.json", true)
        with self.mount() as mnt:
            for folder, (_, warning) in (indexes | {"single": (b"", "stale index")}).items():
                self.assertEqual(os.listdir(mnt / folder), ["m.safetensors"])
                self.assert_model(mnt / folder / "m.safetensors", BOTH)
                self.assert_warning(mnt / folder / "m.safetensors", warning)

    def test_good_index_chooses_among_copies(self):
        names = [f"m-0000{n}-of-00003.safetensors" for n in (1, 2, 3)]
        copies = [{"w": Tensor("F32", [1], floats(n))} for n in range(3)]
        for winner in range(3):
            for name, tensors in zip(names, copies, strict=True):
                self.write(f"{winner}/{name}.gz", compress(encode(tensors), "gzip"))
            self.write(f"{winner}/m.safetensors.index.json", index({names[winner]: copies[0]}))
        with self.mount() as mnt:
            for winner in range(3):
                self.assert_model(mnt / f"{winner}/m.safetensors.gz", copies[winner])
                self.assert_warning(mnt / f"{winner}/m.safetensors.gz", "tensor w is in several files")

    def test_good_pytorch_shards(self):
        shards, tensors = {}, {}
        for number in (1, 2):
            call, tensors[f"w{number}"] = pytorch.vector(number)
            shards[f"pytorch_model-0000{number}-of-00002.bin"] = {f"w{number}": call}
        for name, state in shards.items():
            self.write(name, pytorch.encode(state))
        self.write("pytorch_model.bin.index.json", index(shards))
        self.write("other-00001-of-00002.bin", b"no model")
        with self.mount() as mnt:
            self.assertEqual(os.listdir(mnt)[1:], ["other-00001-of-00002.bin", "pytorch_model.bin"])
            self.assert_model(mnt / "pytorch_model.bin", tensors)

    def test_bad_missing_shards(self):
        names = [f"m-0000{n}-of-00003.safetensors" for n in (1, 2, 3)]
        for folder, index_name in (("a", None), ("b", "m.safetensors.index.json")):
            self.write_set(folder, names, index_name)
            (self.src / folder / names[1]).unlink()
        self.write("none/m.safetensors.index.json", index({names[0]: layer(0)}))
        self.write("many/m-1-of-100001.safetensors", encode(layer(0)))
        with self.mount() as mnt:
            for model in (mnt / "a/m.safetensors", mnt / "b/m.safetensors"):
                self.assertEqual((model / "errors.txt").read_text(), f"{names[1]}: missing; download it\n")
                self.assertEqual((model / "raw/layers.2.ids.bin").read_bytes(), layer(2)["layers.2.ids"].data)
                self.assert_absent(model / "export")
            self.assert_fault(mnt / "none/m.safetensors", f"{names[0]}: missing")
            self.assert_fault(mnt / "many/m.safetensors", "more shards than the limit of 100000")

    def test_bad_index_points_outside(self):
        secret = self.write("secret.safetensors", encode(layer(0)))
        for folder, name in (("up", "../secret.safetensors"), ("absolute", str(secret))):
            self.write(f"{folder}/m.safetensors.index.json", index({name: layer(0)}))
        with self.mount() as mnt:
            for folder in ("up", "absolute"):
                self.assert_fault(mnt / folder / "m.safetensors", "index.json: .* points outside its folder")
                self.assertEqual(os.listdir(mnt / folder / "m.safetensors/raw"), [])

    def test_good_two_thousand_shards_with_few_descriptors(self):
        tensors = {f"t{n}": Tensor("F32", [1], floats(n)) for n in range(2000)}
        for number, (name, tensor) in enumerate(tensors.items(), 1):
            self.write(f"m-{number:05}-of-02000.safetensors", encode({name: tensor}))
        with self.mount(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))) as mnt:
            self.assert_model(mnt / "m.safetensors", tensors)

    def test_byte_split_parts(self):
        data = gguf.encode(gguf.layer(0))
        for number, part in enumerate((data[:2], data[2:-9], data[-9:]), 1):
            self.write(f"x.gguf.part{number}of3", part)
            if number != 2:
                self.write(f"gap.gguf.part{number}of3", part)
        with self.mount() as mnt:
            self.assert_model(mnt / "x.gguf", gguf.layer(0))
            self.assertEqual((mnt / "x.gguf/files/x.gguf").read_bytes(), data)
            self.assert_fault(mnt / "gap.gguf", "gap.gguf.part2of3: missing")
        with self.mount(self.src / "x.gguf.part3of3") as mnt:
            self.assert_model(mnt, gguf.layer(0))

    def test_bad_short_part_never_shifts_the_tensors_after_it(self):
        tensors = {name: Tensor("U8", [100], name.encode() * 100) for name in "abcd"}
        data = encode(tensors)
        self.write("x.safetensors.part1of2", data[:-260])
        self.write("x.safetensors.part2of2", data[-250:])
        with self.mount() as mnt:
            self.assert_fault(mnt / "x.safetensors", "truncated, 10 bytes missing")
            self.assertEqual((mnt / "x.safetensors/raw/a.bin").read_bytes(), tensors["a"].data)
            for name in "bcd":
                self.assert_eio(mnt / f"x.safetensors/raw/{name}.bin")

    def test_good_no_set_and_no_file_is_named_by_dots_alone(self):
        names = ["...part1of1", "..-1-of-1", "..-1-of-1.", ".-1-of-1"]
        for name in names:
            self.write(name, encode(layer(0)))
        self.write("...zst", compress(encode(layer(0)), "zstd"))
        self.run_tensorfs("extract", self.src, self.tmp / "out/dir")
        self.assertEqual(os.listdir(self.tmp / "out"), ["dir"])
        self.assertCountEqual(os.listdir(self.tmp / "out/dir"), [*names, "...zst"])
        with self.mount() as mnt:
            self.assertEqual(os.listdir(mnt / "...zst/files"), ["...zst"])

    def test_good_index_with_paths(self):
        for number in range(8):
            self.write_set(number, ["m-1-of-2.safetensors", "m-2-of-2.safetensors"])
            self.write(f"{number}/sub/extra.safetensors.zst", compress(encode(layer(2)), "zstd"))
            shards = {"./m-1-of-2.safetensors": layer(0), "./m-2-of-2.safetensors": layer(1)}
            self.write(f"{number}/m.safetensors.index.json", index(shards | {"sub/extra.safetensors": layer(2)}))
        with self.mount() as mnt:
            for number in range(8):
                self.assert_model(mnt / f"{number}/m.safetensors", BOTH | layer(2))

    def test_good_index_as_the_source_keeps_a_shard_that_it_omits(self):
        for number in (0, 1):
            self.write(f"m-{number + 1}-of-2.bin", encode(layer(number)))
        with self.mount(self.write("m.bin.index.json", index({"m-1-of-2.bin": layer(0)}))) as mnt:
            self.assert_model(mnt, BOTH)

    def test_good_parts_with_letters(self):
        data = gguf.encode(gguf.layer(0))
        spellings = ["-split-{}", ".part_a{}", ".parta{}", ".a{}"]
        for number, spelling in enumerate(spellings):
            for letter, part in zip("abc", (data[:99], data[99:300], data[300:]), strict=True):
                self.write(f"{number}/m.gguf{spelling.format(letter)}", part)
                if letter != "b":
                    self.write(f"gap{number}/m.gguf{spelling.format(letter)}", part)
            self.write(f"{number}/m.gguf.md", b"notes")
        for name in ("run.aa", "run.ab"):
            self.write(f"whole/{name}", data)
        with self.mount() as mnt:
            for number, spelling in enumerate(spellings):
                self.assertEqual(os.listdir(mnt / str(number)), ["m.gguf", "m.gguf.md"])
                self.assert_model(mnt / f"{number}/m.gguf", gguf.layer(0))
                self.assert_fault(mnt / f"gap{number}/m.gguf", f"m.gguf{spelling.format('b')}: missing")
            for name in ("run.aa", "run.ab"):
                self.assert_model(mnt / "whole" / name, gguf.layer(0))
        with self.mount(self.src / "0/m.gguf-split-b") as mnt:
            self.assert_model(mnt, gguf.layer(0))

    def test_good_macos_sidecars_are_ordinary_files(self):
        names = ["m-1-of-2.safetensors", "m-2-of-2.safetensors"]
        tensors = self.write_set(".", names, "m.safetensors.index.json")
        sidecars = [f"._{name}" for name in (*names, "m.safetensors.index.json", "x.gguf")]
        for name in sidecars:
            self.write(name, b"\0\5\x16\7\0\2\0\0Mac OS X".ljust(4096, b"\0"))
        self.run_tensorfs("check", self.src)
        with self.mount() as mnt:
            self.assert_model(mnt / "m.safetensors", tensors)
            self.assertTrue(all((mnt / name).is_file() for name in sidecars))

    def test_good_second_download_beside_a_whole_set(self):
        self.write_set(".", ["m-1-of-2.safetensors", "m-2-of-2.safetensors"])
        self.write("m-2-of-2.safetensors.1", encode(layer(1)))
        self.assertIn(
            b"warning: m-2-of-2.safetensors.1: a second download", self.run_tensorfs("check", self.src).stdout
        )
        (self.src / "m-2-of-2.safetensors").unlink()
        self.run_tensorfs("check", self.src, status=1)

    def test_good_whole_gguf_with_the_name_of_a_shard(self):
        for folder, keys in (("plain", {}), ("merged", {"split.count": gguf.Value("H", 0)})):
            self.write(f"{folder}/m-00001-of-00013.gguf", gguf.encode(gguf.layer(0), keys))
            with self.mount(self.src / folder) as mnt:
                self.assert_model(mnt / "m.gguf", gguf.layer(0))
                self.assert_warning(mnt / "m.gguf", "a whole model, though it is named like a shard")

    def test_bad_gguf_parts_that_do_not_belong_together(self):
        a1, a2, a3 = gguf.split("m", [gguf.layer(n) for n in range(3)]).values()
        b1, _ = gguf.split("m", [gguf.layer(0), gguf.layer(1) | gguf.layer(2)]).values()
        _, c2 = gguf.split("m", [gguf.layer(0) | gguf.layer(1), gguf.layer(2)]).values()
        mixtures = {
            "m.gguf: only part 1 of 3 of a split model": {"": a1},
            "part 2 of 3 .* in the place of part 3 of 3": {"-1-of-3": a1, "-2-of-3": a2, "-3-of-3": a2},
            "part 3 of 3 .* in the place of part 2 of 3": {"-1-of-3": a1, "-2-of-3": a3, "-3-of-3": a2},
            "part 2 of 3 .* in the place of part 2 of 2": {"-1-of-2": b1, "-2-of-2": a2},
            "split.tensors.count is 9, but the parts hold 6": {"-1-of-2": b1, "-2-of-2": c2},
            "a whole model, among the parts": {"-1-of-2": gguf.encode(gguf.layer(0)), "-2-of-2": c2},
            "m-2-of-3.gguf: missing": {"-1-of-3": a1},
        }
        for number, (cause, files) in enumerate(mixtures.items()):
            for numbering, data in files.items():
                self.write(f"{number}/m{numbering}.gguf", data)
            self.assertRegex(self.run_tensorfs("check", self.src / str(number), status=1).stdout.decode(), cause)

    def test_bad_edited_index_is_no_bad_download(self):
        for text in (b'{"weight_map": {"a": "x",}}', b'{"weights": {}}', b'{"weight_map": {"a": 1}}'):
            done = self.run_tensorfs("check", self.write("m.safetensors.index.json", text), status=1)
            self.assertRegex(done.stdout, b"m.safetensors.index.json: .*; correct the JSON, or restore")


class Stores(harness.Case):
    def write_blob(self, kind, data, suffix=""):
        digest = hashlib.sha256(data).hexdigest()
        self.write(f"blobs/sha256-{digest}{suffix}", data)
        return {"mediaType": MEDIA + kind, "digest": f"sha256:{digest}"}

    def write_manifest(self, tag, *layers):
        return self.write(
            f"manifests/host/library/m/{tag}", json.dumps({"schemaVersion": 2, "layers": layers}).encode()
        )

    def test_good_ollama(self):
        weights = [self.write_blob(kind, gguf.encode(gguf.layer(n))) for n, kind in enumerate(("model", "projector"))]
        manifest = self.write_manifest("latest", *weights, self.write_blob("template", b"{{ .Prompt }}"))
        self.write_manifest("split", *(self.write_blob("tensor", encode(layer(n))) for n in (0, 1)))
        with self.mount() as mnt:
            tags = mnt / "manifests/host/library/m"
            self.assert_model(tags / "latest", gguf.layer(0))
            self.assert_model(tags / "latest.projector", gguf.layer(1))
            self.assert_model(tags / "split", BOTH)
            self.assertEqual(self.json(tags / "split/model.json")["format"], "safetensors")
            self.assertTrue(all(path.is_file() for path in (mnt / "blobs").iterdir()))
        with self.mount(manifest) as mnt:
            self.assert_model(mnt, gguf.layer(0))
        self.run_tensorfs("check", self.src)

    def test_bad_ollama(self):
        self.write_manifest("partial", self.write_blob("model", gguf.encode(gguf.layer(0)), "-partial"))
        self.write_manifest("missing", {"mediaType": MEDIA + "model", "digest": "sha256:" + "0" * 64})
        self.write_manifest("escape", {"mediaType": MEDIA + "model", "digest": "sha256:../../../../../etc/passwd"})
        self.write("manifests/host/library/m/empty", b"")
        with self.mount() as mnt:
            tags = mnt / "manifests/host/library/m"
            self.assert_fault(tags / "empty", "empty: the file is empty; run ollama pull")
            self.assert_fault(tags / "partial", "incomplete download")
            self.assert_fault(tags / "missing", "missing; run ollama pull")
            self.assert_fault(tags / "escape", "outside its folder")

    def test_bad_ollama_blob_fails_its_digest(self):
        manifest = self.write_manifest("latest", self.write_blob("model", encode(layer(0))))
        blob = next((self.src / "blobs").iterdir())
        blob.write_bytes(blob.read_bytes()[:-1] + b"?")
        self.assertIn(b"SHA-256 checksum", self.run_tensorfs("check", manifest, status=1).stdout)

    def test_good_ollama_layers_name_their_tensors(self):
        a, b = Tensor("F32", [1], floats(1)), Tensor("F32", [1], floats(2))
        blobs = {
            "text/w": {"data": a},
            "text/same": {"data": a},
            "text/q": {"data": a, "data.scale": b},
            "vae/norm": {"norm": a},
            "unet/norm": {"norm": b, "norm.bias": a},
            "unet/full": {"unet/full": b},
        }
        layers = [self.write_blob("tensor", encode(tensors)) | {"name": name} for name, tensors in blobs.items()]
        expected = dict.fromkeys(("text/w", "text/same", "text/q", "vae/norm", "unet/norm.bias"), a)
        with self.mount(self.write_manifest("latest", *layers)) as mnt:
            self.assert_model(mnt, expected | dict.fromkeys(("text/q.scale", "unet/norm", "unet/full"), b))

    def write_snapshot(self, files, repo="models--acme--m"):
        """Returns each file's blob, which is itself a link into the shared store."""
        blobs = {}
        for name, data in files.items():
            digest, other = hashlib.sha256(data).hexdigest(), hashlib.sha3_256(data).hexdigest()
            blobs[name] = self.write(f"blobs/{other[:2]}/{other}", data)
            link = self.src / repo / "snapshots/c0" / name
            for path in (link, self.src / repo / "blobs" / digest):
                path.parent.mkdir(parents=True, exist_ok=True)
            (self.src / repo / "blobs" / digest).symlink_to(f"../../blobs/{other[:2]}/{other}")
            link.symlink_to("../" * (2 + name.count("/")) + f"blobs/{digest}")
        return blobs

    def test_bad_hugging_face_blob_fails_its_digest(self):
        split = encode(layer(2))
        files = {"m.safetensors": encode(layer(0)), "sub/m.safetensors.zst": compress(encode(layer(1)), "zstd")}
        files |= {
            "tokenizer.model": b"pieces",
            "p.safetensors.part1of2": split[:-9],
            "p.safetensors.part2of2": split[-9:],
        }
        files |= {f"a.zarr/{key}": data for key, data in zarr.array_v2(Tensor("U8", [2], b"ab"), [2]).items()}
        blobs = self.write_snapshot(files)
        self.assertEqual(len(json.loads(self.run_tensorfs("check", "--json", self.src).stdout)), 4)
        for name in ("m.safetensors", "tokenizer.model", "p.safetensors.part2of2", "a.zarr/0"):
            blobs[name].write_bytes(files[name][:-1] + b"?")
            for source in (self.src, self.src / "models--acme--m/snapshots/c0"):
                self.assertIn(b"SHA-256 checksum", self.run_tensorfs("check", source, status=1).stdout, name)
            blobs[name].write_bytes(files[name])

    def test_bad_unfinished_blobs(self):
        self.write_snapshot({"m.safetensors": encode(layer(0))})
        (done,) = (self.src / "models--acme--m/blobs").iterdir()
        for suffix in (".incomplete", ".0123abcd.incomplete", "-partial"):
            self.write(f"{done}{suffix}", b"")
            self.run_tensorfs("check", self.src)
            path = self.write(done.with_name("f" * 64 + suffix), b"")
            reports = json.loads(self.run_tensorfs("check", "--json", self.src, status=1).stdout)
            self.assertEqual([self.src / report["path"] for report in reports if not report["ok"]], [path])
            path.unlink()

    def test_good_caches_of_spaces_and_kernels_show_each_model_once(self):
        for kind in ("spaces", "kernels"):
            self.src = self.tmp / kind
            self.write_snapshot({"m.safetensors": encode(layer(0))}, f"{kind}--acme--m")
            self.assertEqual(len(json.loads(self.run_tensorfs("ls", "--json", self.src).stdout)), 1)

    def test_good_hugging_face_cache(self):
        repo = "models--acme--m"
        self.write("blobs/ab/abcd", encode(layer(0)))
        self.write(f"{repo}/blobs/ffff.incomplete", encode(layer(1)))
        for name in (f"{repo}/.no_exist/c0/model.safetensors", ".locks/x.gguf", ".git/lfs/x.gguf", f"{repo}/refs/main"):
            self.write(name, b"")
        snapshot = self.src / repo / "snapshots/c0"
        snapshot.mkdir(parents=True)
        (self.src / repo / "blobs/abcd").symlink_to("../../blobs/ab/abcd")
        (snapshot / "model.safetensors").symlink_to("../../blobs/abcd")
        models = json.loads(self.run_tensorfs("ls", "--json", self.src).stdout)
        self.assertEqual([model["path"] for model in models], [f"{repo}/snapshots/c0/model.safetensors"])
        for source, path in ((self.src, models[0]["path"]), (snapshot, "model.safetensors")):
            with self.mount(source) as mnt:
                self.assert_model(mnt / path, layer(0))
        with self.mount(snapshot / "model.safetensors", "symlinks=inside") as mnt:
            self.assert_model(mnt, layer(0))
        with self.mount(snapshot, "symlinks=inside") as mnt:
            self.assert_absent(mnt / "model.safetensors")
        with self.mount(self.src / "blobs") as mnt:
            self.assert_model(mnt / "ab/abcd", layer(0))


if __name__ == "__main__":
    harness.main()
