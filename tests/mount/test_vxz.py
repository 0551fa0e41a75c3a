"""VXZ files through a mount."""

import itertools
import os
import random
import struct

import harness
from samples import Tensor, compress, vxz
from samples.vxz import Style

VOXELS = vxz.scatter(400, (-8, 0, 0), (16, 7, 7))  # three chunks


class Vxz(harness.Case):
    def add(self, name, style, voxels=VOXELS):
        data, tensors = vxz.encode(voxels, style)
        self.write(name, data)
        return tensors

    def check_all(self, models):
        with self.mount() as point:
            for name, tensors in models.items():
                with self.subTest(name):
                    self.assert_model(point / name, tensors)

    def assert_readable(self, model, tensors, broken):
        for name, tensor in tensors.items():
            if name in broken:
                self.assert_eio(model / "raw" / f"{name}.bin")
            else:
                self.assertEqual((model / "raw" / f"{name}.bin").read_bytes(), tensor.data, name)

    def test_good_every_encoding(self):
        styles = [Style(*choice) for choice in itertools.product(vxz.FILTERS, vxz.INTERLEAVES, vxz.CODECS)]
        self.check_all({(name := "-".join(style[:3]) + ".vxz"): self.add(name, style) for style in styles})

    def test_good_worked_example(self):
        """Streams that do not come from our own writer."""
        places = struct.pack("<12i", 0, 0, 0, 0, 0, 1, 1, 0, 1, 2, 1, 1)
        tensors = {"coord": Tensor("I32", [4, 3], places), "attr/v": Tensor("U8", [4, 1], bytes([10, 12, 11, 20]))}
        stored = {"none": "0a0c0b14", "parent": "0a0a02ff", "neighbor": "0a020109"}
        for name, rows in stored.items():
            chunk = vxz.Chunk((0, 0, 0), [()] * 4, {"svo": bytes.fromhex("112308"), "v": bytes.fromhex(rows)})
            self.write(f"{name}.vxz", vxz.pack([chunk], Style(name, edge=4, attributes=(("v", 1),))))
        self.check_all({f"{name}.vxz": tensors for name in stored})

    def test_good_chunk_sizes_and_densities(self):
        models = {}
        for name, (edge, count) in itertools.product(vxz.FILTERS[1:], [(2, 99), (4, 1), (16, 600), (1024, 5000)]):
            middle = edge // 2
            voxels = vxz.scatter(count, (middle - 6,) * 3, (middle + 6,) * 3, seed=edge)
            models[f"{name}{edge}.vxz"] = self.add(f"{name}{edge}.vxz", Style(name, edge=edge), voxels)
        self.check_all(models)

    def test_good_oddities(self):
        keys = (("svo", 1), ("idx", 2), ("a_0", 1), ("a", 1), ("é", 1))
        hollow = (("empty", 0), ("full", 6))
        extremes = {(-(2**31), 0, 2**31 - 1): b"abcdef"}
        models = {
            "keys.vxz": self.add("keys.vxz", Style(interleave="none", attributes=keys)),
            "hollow.vxz": self.add("hollow.vxz", Style(attributes=hollow)),
            "bare.vxz": self.add("bare.vxz", Style(attributes=())),
            "nothing.vxz": self.add("nothing.vxz", Style(), {}),
            "extremes.vxz": self.add("extremes.vxz", Style(), extremes),
            "no-extension": self.add("no-extension", Style()),
        }
        data, models["packed.vxz.zst"] = vxz.encode(VOXELS, Style("neighbor"))
        self.write("packed.vxz.zst", compress(data, "zstd"))
        self.check_all(models)

    def test_good_text_is_no_model(self):
        self.write("notes.txt", b"VXZ is a format for voxels\n")
        with self.mount() as point:
            self.assertTrue((point / "notes.txt").is_file())

    def test_good_metadata_and_trailing_data(self):
        data, tensors = vxz.encode(VOXELS, Style("parent"))
        with self.mount(self.write("m.vxz", data + b"extra")) as model:
            self.assert_model(model, tensors)
            self.assert_warning(model, "5 bytes of trailing data")
            metadata = self.json(model / "model.json")["metadata"]
        self.assertEqual((metadata["filter"], metadata["attr"][0]), ("parent", ["base_color", 3]))
        self.assertNotIn("chunks", metadata)

    def test_good_only_what_is_read_is_decoded(self):
        for interleave, codec in itertools.product(("none", "as_is"), vxz.CODECS):
            style = Style("none", interleave, codec)
            tensors = self.add("m.vxz", style)
            octrees = sum(len(chunk.streams["svo"]) for chunk in vxz.split(VOXELS, style))
            with self.subTest(style[:3]), self.mount(self.src / "m.vxz") as model:
                self.assertIn("attr/alpha", (model / "tensors.tsv").read_text())
                self.assertEqual(self.stats(model)["bytes_decoded"], 0)
                self.assertEqual((model / "raw/attr/alpha.bin").read_bytes(), tensors["attr/alpha"].data)
                self.assertEqual(self.stats(model)["bytes_decoded"], len(VOXELS) + octrees * (codec == "deflate"))

    def test_good_large_chunks(self):
        """Streams that are large enough to be spilled, and to be read ahead."""
        voxels = vxz.scatter(9000, (0, 0, 0), (96, 20, 20), channels=40)
        voxels = {place: row + bytes(359) + row[:1] for place, row in voxels.items()}
        for interleave in ("as_is", "all"):
            style = Style("none", interleave, "lzma", 32, (("wide", 399), ("narrow", 1)))
            tensors = self.add("m.vxz", style, voxels)
            wide, rng = tensors["attr/wide"].data, random.Random(1)
            with self.subTest(interleave), self.mount(self.src / "m.vxz", "cache_size=1M") as model:
                with (model / "raw/attr/wide.bin").open("rb") as file:
                    for offset in (rng.randrange(len(wide)) for _ in range(5)):
                        self.assertEqual(os.pread(file.fileno(), 999, offset), wide[offset : offset + 999])
                self.assert_model(model, tensors)
            with self.subTest(interleave), self.mount(self.src / "m.vxz") as model:
                self.assert_model(model, tensors)
                octrees = sum(len(chunk.streams["svo"]) for chunk in vxz.split(voxels, style))
                self.assertEqual(self.stats(model)["bytes_decoded"], 400 * len(voxels) + octrees)

    def test_bad_headers(self):
        def top(**fields):
            return lambda header: header.update(fields)

        def chunk(**fields):
            return lambda header: header["chunks"][1].update(fields)

        cases = [
            (top(num_voxel=-1), "num_voxel is not a whole number"),
            (top(num_voxel=2**60), "num_voxel is not what 3 chunks can hold"),
            (top(num_voxel=0), "num_voxel is not what 3 chunks can hold"),
            (top(chunk_size=6), "chunk_size is not a power of two"),
            (top(chunk_size=2048), "chunk_size is over the limit of 1024"),
            (top(filter="sibling"), 'the filter "sibling" is unknown'),
            (top(attr_interleave=None), "names no attr_interleave"),
            (top(compression="brotli"), 'the compression "brotli" is unknown'),
            (top(attr={}), "attr is not a list"),
            (top(attr=[["uv"]]), "not a name and a number"),
            (top(attr=[["uv", 1], ["uv", 1]]), "attribute uv appears twice"),
            (top(attr=[["svo", 1]]), "attribute svo shares its key"),
            (top(attr=[["uv", 2**60]]), "over the chunk limit of 2"),
            (top(attr=[["other", 1]]), "chunk 0: it lacks the stream"),
            (top(attr=[["uv", 2**30]], attr_interleave="none"), "chunk 0: it lacks the stream"),
            (top(chunks=7), "chunks is not a list"),
            (chunk(idx=[0, 0]), "chunk 1: its idx does not give 32-bit"),
            (chunk(idx=[0, 2**28, 0]), "chunk 1: its idx does not give 32-bit"),
            (chunk(ptr=[2**63, 1]), "chunk 1: its ptr is not a range"),
            (chunk(svo=[0, 10**6]), "chunk 1: stream svo is not a range"),
            (chunk(uv=[10**6, 1]), "chunk 1: stream uv is not a range"),
            (chunk(uv=[0, 500]), "chunk 1: its streams overlap"),
            (lambda header: header["chunks"].append(header["chunks"][0]), "its chunks overlap"),
        ]
        files = {
            b"VXZ\0\0": "truncated",
            b"VXZ\1\0\0\0\x0a{}": "VXZ version 1 is unknown",
            b"VXZ\0\0\0\0\0{}": "it has no header",
            b"VXZ\0\xff\0\0\0{}": "over the limit of 256",
            b"VXZ\0\0\0\1\0{}": "truncated",
        }
        for change, pattern in cases:
            header, data = vxz.lay_out(vxz.split(VOXELS, Style()), Style())
            change(header)
            files[vxz.frame(header, data)] = pattern
        for number, data in enumerate(files):
            self.write(f"{number}.vxz", data)
        with self.mount() as point:
            for number, pattern in enumerate(files.values()):
                with self.subTest(pattern):
                    self.assert_fault(point / f"{number}.vxz", pattern)

    def check_damage(self, style, damage, broken, pattern):
        """After `damage` to the chunks, exactly the `broken` tensors give EIO; None means all."""
        chunks = vxz.split(VOXELS, style)
        tensors = vxz.tensors(VOXELS, chunks, style)
        damage(chunks)
        self.write("m.vxz", vxz.pack(chunks, style))
        with self.subTest(pattern, style=style[:3]), self.mount() as point:
            self.assert_readable(point / "m.vxz", tensors, broken or tensors)
            self.assert_fault(point / "m.vxz", rf"\Am.vxz: .*{pattern}.*\n\Z")

    @staticmethod
    def edit(key, change):
        return lambda chunks: chunks[1].streams.update({key: change(chunks[1].streams[key])})

    def test_bad_octrees(self):
        for change, pattern in [
            (lambda svo: svo[:-1], "chunk 1, octree: it ends before its last node"),
            (lambda _: b"\1\1\1\1", "chunk 1, octree: it goes on after its last node"),
            (lambda svo: svo[:-1] + b"\0", "chunk 1, octree: a node has no children"),
            (lambda _: b"\1\1\1", "chunk 1, octree: it has 1 voxels but the streams"),
            (lambda svo: svo * 9, "chunk 1, octree: .* more than the 73 bytes"),
            (lambda _: bytes(2**21), "chunk 1, octree: the stream is too long"),
        ]:
            self.check_damage(Style(), self.edit("svo", change), ["coord"], pattern)
        for name in vxz.FILTERS[1:]:
            self.check_damage(Style(name), self.edit("svo", lambda _: b"\1\1\1"), None, "it has 1 voxels")

    def test_bad_stream_spares_the_others(self):
        for codec in vxz.CODECS:
            shorter, longer = self.edit("base_color", lambda data: data[3:]), self.edit("uv_1", lambda data: data * 2)
            self.check_damage(Style("neighbor", "as_is", codec), shorter, ["attr/base_color"], r"holds \d+ bytes but")
            self.check_damage(Style("parent", "none", codec), longer, ["attr/uv"], "chunk 1, uv: .* more than")
        shorter, attributes = self.edit("attr", lambda data: data[6:]), ["attr/base_color", "attr/alpha", "attr/uv"]
        self.check_damage(Style(interleave="all"), shorter, attributes, "chunk 1, attributes: it holds")

    def test_bad_totals(self):
        for codec in vxz.CODECS:
            self.check_damage(Style(codec=codec), lambda chunks: chunks[0].places.pop(), None, "chunks hold more")
            self.check_damage(Style(codec=codec), lambda chunks: chunks[0].places.append(()), None, r"chunks hold \d")

    def test_bad_counts_that_cancel_out(self):
        """The first and last chunks trade a stream. The total holds, and the middle chunk must not move."""
        for key, interleave in [("svo", "all"), ("base_color", "as_is")]:
            style = Style(interleave=interleave)
            chunks = vxz.split(VOXELS, style)
            first, last = chunks[0].streams, chunks[2].streams
            self.assertNotEqual(len(chunks[0].places), len(chunks[2].places))
            first[key], last[key] = last[key], first[key]
            self.write(f"{key}.vxz", vxz.pack(chunks, style))
        with self.mount() as point:
            self.assert_eio(point / "svo.vxz/raw/coord.bin")
            self.assert_fault(point / "svo.vxz", "disagree on the voxels of two chunks")
            self.assert_readable(point / "base_color.vxz", vxz.tensors(VOXELS, chunks, style), ["attr/base_color"])

    def test_bad_more_voxels_than_a_chunk_holds(self):
        def overfill(chunks):
            chunks[1].places.extend(chunks[1].places * 5)
            chunks[1].streams.update({key: data * 6 for key, data in chunks[1].streams.items() if key != "svo"})

        self.check_damage(Style(), overfill, None, "chunk 1 has no room for its")

    def test_bad_truncated(self):
        for codec in vxz.CODECS:
            data, tensors = vxz.encode(VOXELS, Style(codec=codec))
            self.write(f"{codec}.vxz", data[:-10])
        with self.mount() as point:
            for codec in vxz.CODECS:
                self.assert_fault(point / f"{codec}.vxz", "truncated, 10 bytes missing")
                self.assert_readable(point / f"{codec}.vxz", tensors, ["attr/uv"])

    def test_unsupported_chunk_over_the_limit(self):
        header, data = vxz.lay_out(vxz.split(VOXELS, Style(codec="deflate")), Style(codec="deflate"))
        self.write("m.vxz", vxz.frame(header | {"attr": [["uv", 2**25]]}, data))
        with self.mount() as point, (point / "m.vxz/raw/attr/uv.bin").open("rb") as file:
            self.assertRaisesRegex(OSError, "Input/output error", file.read, 1)
            self.assert_fault(point / "m.vxz", "chunk 0 is over the limit of 2")


if __name__ == "__main__":
    harness.main()
