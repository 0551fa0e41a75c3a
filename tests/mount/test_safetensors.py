"""The safetensors reader, and the tree that any model gets."""

import hashlib
import json
import mmap
import os
import struct

import harness
from samples import Tensor, compress, floats, noise, safetensors
from samples.safetensors import encode, frame, layer

BITS = {
    4: "F4",
    6: "F6_E2M3 F6_E3M2",
    8: "BOOL U8 I8 F8_E5M2 F8_E4M3 F8_E8M0 F8_E4M3FNUZ F8_E5M2FNUZ",
    16: "I16 U16 F16 BF16",
    32: "I32 U32 F32",
    64: "I64 U64 F64 C64",
}


def entry(dtype="U8", shape=(4,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def byte(value):
    return Tensor("U8", [1], bytes([value]))


def hashed(start, whole):
    return start + "%~" + hashlib.sha256(whole.encode()).hexdigest()[:32]


class Reader(harness.Case):
    def test_good_every_dtype(self):
        tensors = {t: Tensor(t, [2, 4], noise(bits, t)) for bits, names in BITS.items() for t in names.split()}
        tensors |= {"scalar": Tensor("F32", [], floats(3)), "empty": Tensor("F16", [0, 2**64 - 1], b"")}
        self.write("m.safetensors", encode(tensors))
        with self.mount() as mnt:
            self.assert_model(mnt / "m.safetensors", tensors)

    def test_good_oddities_mount(self):
        plain = encode(layer(0))
        files = {f"magic-{n}.safetensors": encode(layer(0), length=n) for n in (8312, 559903, 640)}
        files |= {f"magic-{n}": encode(layer(0), length=n) for n in (8312, 559903, 640)}
        files |= {"a.ckpt": plain, "no extension": plain, "LOUD.SAFETENSORS": plain, "a, b/模型 é.safetensors": plain}
        files |= {"LOUD.SAFETENSORS.ZST": compress(plain, "zstd"), "unmarked.safetensors": compress(plain, "gzip")}
        length = struct.unpack_from("<Q", plain)[0]
        header, data = plain[8 : 8 + length], plain[8 + length :]
        files |= {"nul.safetensors": frame(header + bytes(8), data), "space.safetensors": frame(b"  " + header, data)}
        for name, content in files.items():
            self.write(name, content)
        with self.mount() as mnt:
            for name in files:
                self.assert_model(mnt / name, layer(0))

    def test_good_unknown_dtype_is_served_raw(self):
        self.write("m.safetensors", frame({"a": entry("E8M0"), "b": ["U8", [2], [6, 8]]}, b"abcd..ef"))
        with self.mount(self.src / "m.safetensors") as mnt:
            self.assert_model(mnt, {"a": Tensor("E8M0", [4], b"abcd"), "b": Tensor("U8", [2], b"ef")})
            self.assert_warning(mnt, "unknown dtype E8M0(.|\n)*2 bytes between tensors")
            self.assertEqual(os.listdir(mnt / "f32"), ["b.bin"])

    def test_bad_headers(self):
        cases = {
            "shape takes 8 bytes but its offsets span 4": {"a": entry("F16")},
            "overlaps": {"a": entry(), "b": entry(offsets=(2, 6))},
            "size overflows": {"a": entry(shape=(2**40, 2**40))},
            "offset overflows": {"a": entry(offsets=(2**64 - 5, 2**64 - 1))},
            "past the end of any file": {"a": entry(offsets=(2**63, 2**63 + 4))},
            "not a range": {"a": entry(offsets=(4, 0))},
            "whole numbers": {"a": entry(shape=(4.0,))},
            "whole blocks": {"a": entry("F4", (3,), (0, 2))},
            "rank is over the limit of 64": {"a": entry(shape=[1] * 65)},
            "no dtype": {"a": {"shape": [], "data_offsets": [0, 1]}},
            "invalid JSON at byte 6": b'{"a": ?}',
            "limit of 128": b'{"a":' + b"[" * 999,
            "name nests deeper than the limit of 128": {"a/" * 200: entry()},
        }
        for number, header in enumerate(cases.values()):
            self.write(f"{number}.safetensors", frame(header, bytes(8)))
        with self.mount() as mnt:
            for number, cause in enumerate(cases):
                self.assert_fault(mnt / f"{number}.safetensors", f"^{number}.safetensors: .*{cause}.*; ")
                self.assertEqual(os.listdir(mnt / f"{number}.safetensors/raw"), [])


class Tree(harness.Case):
    def test_good_layout_and_texts(self):
        data = encode(layer(0), {"format": "pt"})
        self.write("m.safetensors.zst", compress(data, "zstd"))
        self.write("deep/er/notes.txt", b"unchanged")
        self.write("notes.txt.gz", compress(b"no model", "gzip"))
        with self.mount() as mnt:
            model = mnt / "m.safetensors.zst"
            self.assertEqual(os.listdir(mnt), [".tensorfs", "deep", "m.safetensors.zst", "notes.txt.gz"])
            self.assertEqual(
                " ".join(os.listdir(model)), "model.json tensors.tsv raw meta npy f32 png stats export files"
            )
            self.assertEqual((mnt / "deep/er/notes.txt").read_bytes(), b"unchanged")
            self.assertEqual((mnt / "notes.txt.gz").read_bytes(), (self.src / "notes.txt.gz").read_bytes())
            self.assertEqual((model / "files/m.safetensors").read_bytes(), data)
            totals = {
                "tensor_count": 3,
                "skipped_count": 0,
                "parameter_count": 519,
                "nbytes": 1064,
                "metadata": {"format": "pt"},
            }
            self.assertEqual(
                self.json(model / "model.json"),
                {"format": "safetensors", "files": ["m.safetensors.zst"], **totals, "warnings": []},
            )
            self.assertEqual(
                self.json(model / "meta/layers.0.ids.json")["source"],
                {"file": "m.safetensors.zst", "offset": len(data) - 24, "compression": "zstd"},
            )
            self.assertEqual(
                (model / "tensors.tsv").read_text().splitlines()[::2],
                ["name\tdtype\tshape\tbytes\tfile", "layers.0.weight\tBF16\t16x32\t1024\tm.safetensors.zst"],
            )
            with open(model / "raw/layers.0.weight.bin", "rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED, mmap.PROT_READ)
                self.assertEqual(mapped[:], layer(0)["layers.0.weight"].data)
                mapped.close()

    def test_good_names(self):
        paths = {
            "a/b": "a/b",
            "a": "a",
            "a.bin/c": "a%2Ebin/c",
            ".json/x.json": "%2Ejson/x.json",
            "../up": "%2E./up",
            "/x//": "%/x/%/%",
            "": "%",
            "-rf 100%": "%2Drf 100%25",
            '"q"\n\0\x7f': '%22q"%0A%00%7F',
            "é" * 120: "é" * 120,
            "é" * 121: hashed("é" * 103, "é" * 121),
            "x" + "%" * 90: hashed("x" + "%25" * 68, "x" + "%" * 90),
        }
        self.write("m.safetensors", encode({name: byte(i) for i, name in enumerate(paths)}))
        self.write("bytes.safetensors", frame(b'{"\xff\xc3":' + json.dumps(entry()).encode() + b"}", b"abcd"))
        with self.mount() as mnt:
            model = mnt / "m.safetensors"
            for i, (name, path) in enumerate(paths.items()):
                self.assertEqual((model / "raw" / f"{path}.bin").read_bytes(), bytes([i]))
                self.assertEqual(self.json(model / "meta" / f"{path}.json")["name"], name)
            rows = (model / "tensors.tsv").read_text().split("\n")[1:-1]
            self.assertEqual([row.split("\t")[0] for row in rows], list(paths.values()))
            self.assertEqual(os.listdir(mnt / "bytes.safetensors/raw"), ["%FF%C3.bin"])

    def test_good_listings_and_inodes_follow_storage(self):
        names = [f"t{i * 7919 % 3000}" for i in range(3000)]
        header = {name: entry(shape=[1], offsets=[i, i + 1]) for i, name in enumerate(names)}
        self.write("m.safetensors", frame(dict(sorted(header.items())), bytes(3000)))
        with self.mount(self.src / "m.safetensors") as mnt:
            entries = list(os.scandir(mnt / "raw"))
            self.assertEqual([found.name for found in entries], [f"{name}.bin" for name in names])
            inodes = [found.stat().st_ino for found in entries]
            self.assertEqual(inodes, sorted({found.inode() for found in entries}))

    def test_good_long_metadata_array(self):
        self.write("m.safetensors", frame({"__metadata__": {"a/.b": list(range(1025)), "c": [0] * 1024}}))
        with self.mount(self.src / "m.safetensors") as mnt:
            metadata = self.json(mnt / "model.json")["metadata"]
            self.assertEqual(metadata, {"a/.b": {"count": 1025, "file": "arrays/a/%2Eb.json"}, "c": [0] * 1024})
            self.assertEqual(self.json(mnt / "arrays/a/%2Eb.json"), list(range(1025)))

    def test_good_modes_and_times(self):
        safetensors.samples(self.src)
        (self.src / "model-00001-of-00002.safetensors").chmod(0o640)
        (self.src / "model-00002-of-00002.safetensors").chmod(0o764)
        self.write("run.sh", b"").chmod(0o751)
        os.utime(self.src / "tiny.safetensors", ns=(5, 1234567890123456789))
        with self.mount() as mnt:
            paths = ["model.safetensors", "model.safetensors/raw", "model.safetensors/model.json", "run.sh"]
            self.assertEqual([(mnt / p).stat().st_mode for p in paths], [0o40550, 0o40550, 0o100440, 0o100551])
            self.assertEqual((mnt / "tiny.safetensors/raw/layers.0.ids.bin").stat().st_mtime_ns, 1234567890123456789)

    def test_good_models_are_read_only_when_entered(self):
        self.write("sub/m.safetensors", encode(layer(0), length=100_000))
        with self.mount() as mnt:
            self.assertEqual(self.stats(mnt)["source_bytes_read"], 0)
            self.assertTrue((mnt / "sub/m.safetensors").is_dir())
            self.assertLessEqual(self.stats(mnt)["source_bytes_read"], 8192)
            (mnt / "sub/m.safetensors/raw/layers.0.weight.bin").read_bytes()
            self.assertGreater(self.stats(mnt)["source_bytes_read"], 100_000)
            self.assertEqual(self.stats(mnt)["bytes_served"], 1024)


if __name__ == "__main__":
    harness.main()
