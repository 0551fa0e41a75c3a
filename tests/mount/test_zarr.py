"""Zarr stores through real mounts."""

import gzip
import lzma
import math
import os
import random
import shutil
import struct
import zipfile

import harness
from samples import Tensor, floats, noise, zarr
from samples.zarr import BIG, CRC32C, LITTLE, array_v2, array_v3, codec, group, random_tensor, sharding

KIB, MIB = 1 << 10, 1 << 20
ZLIB = {"id": "zlib"}
SHUFFLE = codec("numcodecs.shuffle")


def v2(type_name="F32", **members):
    return {".zarray": zarr.metadata_v2(type_name, [4], [2], **members)}


def v3(type_name="F32", **members):
    return {"zarr.json": zarr.metadata_v3(type_name, [4], [2], **members)}


def open_direct(path):
    """The kernel neither widens this file's reads nor answers them from its cache."""
    return open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0)


def read_exactly(path, offset, length):
    with open_direct(path) as file:
        return os.pread(file.fileno(), length, offset)


class Case(harness.Case):
    def store(self, store, name="s.zarr"):
        return zarr.write(self.src / name, store)

    def assert_arrays(self, cases):
        """Each case is a tensor and the array that holds it."""
        with self.mount(self.store(group(2, {name: store for name, (_, store) in cases.items()}))) as model:
            self.assertEqual(self.json(model / "model.json")["warnings"], [])
            self.assert_model(model, {name: tensor for name, (tensor, _) in cases.items()})

    def decoded(self, point):
        return self.stats(point)["bytes_decoded"]


class Layouts(Case):
    def test_good_samples(self):
        samples = zarr.samples(self.src)
        with self.mount() as point:
            for sample in samples:
                self.assertEqual(self.json(point / sample.name / "model.json")["format"], "zarr")
                self.assert_model(point / sample.name, sample.tensors)

    def test_good_random_grids_at_random_offsets(self):
        rng, tensors, arrays = random.Random(1), {}, {}
        for name in map(str, range(60)):
            shape = [rng.randint(1, 7) for _ in range(rng.randint(0, 4))]
            inner = [rng.choice([1, extent, rng.randint(1, 4)]) for extent in shape]
            order = rng.sample(range(len(shape)), len(shape))
            tensors[name] = random_tensor(rng.choice(["U8", "F16", "I32", "F64", "C128"]), *shape, seed=name)
            last, chunks = rng.choice([LITTLE, BIG]), inner
            if rng.random() < 0.4:
                last = sharding([inner[axis] for axis in order], codec("transpose", order=order), last, index=[BIG])
                chunks = [extent * rng.randint(1, 2) for extent in inner]
            arrays[name] = array_v3(tensors[name], chunks, codec("transpose", order=order), last)
        with self.mount(self.store(group(3, arrays))) as model:
            self.assert_model(model, tensors)
            for name, (_, _, data) in tensors.items():
                for _ in range(8):
                    begin, end = sorted(rng.sample(range(len(data) + 1), 2))
                    self.assertEqual(read_exactly(model / f"raw/{name}.bin", begin, end - begin), data[begin:end])

    def test_good_compressors(self):
        tensor = random_tensor("U16", 9, 70)
        compressors = [{"id": name} for name in ("blosc", "zstd", "zlib", "gzip", "lz4", "bz2", "lzma", "crc32c")]
        compressors.append({"id": "lzma", "format": lzma.FORMAT_ALONE})
        compressors.append({"id": "lzma", "format": 3, "filters": [{"id": lzma.FILTER_LZMA2, "preset": 0}]})
        cases = {str(n): array_v2(tensor, [5, 70], compressor=one, order="F") for n, one in enumerate(compressors)}
        cases["chain"] = array_v3(tensor, [9, 70], BIG, CRC32C, codec("numcodecs.bz2"), codec("gzip"), CRC32C)
        self.assert_arrays({name: (tensor, store) for name, store in cases.items()})

    def test_good_filters(self):
        def delta(name, letter, values, dtype, astype):
            tensor = Tensor(name, [len(values)], struct.pack(f"<{len(values)}{letter}", *values))
            filters = [{"id": "delta", "dtype": dtype, "astype": astype}]
            return tensor, array_v2(tensor, tensor.shape, dtype=dtype, filters=filters)

        wide = random_tensor("U32", 12)
        self.assert_arrays(
            {
                "narrowed": delta("I64", "q", [5, -100, 30000, 60000], "<i8", "<i2"),
                "wrapping": delta("U8", "B", [250, 3, 255, 0], "|u1", "|u1"),
                "big": delta("I32", "i", [1, 70000, -9], ">i4", ">i4"),
                "single": delta("F32", "f", [-0.0, 1.5, -8, 0.25], "<f4", "<f4"),
                "double": delta("F64", "d", [1e10, 0.5, 3], "<f8", "<f8"),
                "counted": delta("F64", "d", [7, -3, 100], "<f8", "|i1"),
                "shuffled": (wide, array_v2(wide, [6], filters=[{"id": "shuffle", "elementsize": 3}])),
                "unshuffled": (wide, array_v2(wide, [6], filters=[{"id": "shuffle", "elementsize": 0}])),
                "v3": (wide, array_v3(wide, [5], codec("numcodecs.delta", dtype="<u4"), LITTLE)),
            }
        )

    def test_good_filters_convert_as_numpy_does(self):
        def case(name, stored_type, stored, decoded, **config):
            dtype = "<" + zarr.TYPES[name][1]
            types = {"dtype": dtype, "astype": stored_type}
            if config["id"] == "astype":
                types = {"decode_dtype": dtype, "encode_dtype": stored_type}
            shape = [len(stored)]
            metadata = zarr.metadata_v2(name, shape, shape, filters=[config | types])
            tensor = Tensor(name, shape, zarr.pack(decoded, dtype))
            return tensor, {".zarray": metadata, "0": zarr.pack(stored, stored_type)}

        scale, halves = {"id": "fixedscaleoffset", "scale": 10, "offset": 0.3}, [2**-24, -0.0, 65504, -math.inf]
        cases = [
            case("F64", ">i2", [-7, 300], [-7 / 10 + 0.3, 30.3], **scale),
            case("F64", "<f2", [1, 7], [0.39990234375, 1], **scale),
            case("I8", "|i1", [-19, 19], [-1, 2], **scale),
            case("F64", "<f2", halves, halves, id="quantize", digits=2),
            case("F32", "<i8", [2**60 + 2**36 + 1], [2**60 + 2**37], id="astype"),
            case("U8", "<i4", [-1, 258], [255, 2], id="astype"),
            case("I16", "<f4", [-2.9, 32767.5], [-2, 32767], id="astype"),
            case("BOOL", "<i2", [0, 256], [False, True], id="astype"),
            case("F16", "<f2", [2048, 1, 1], [2048, 2048, 2048], id="delta"),
            case("F16", "<f4", [2048, 1, 1], [2048, 2048, 2050], id="delta"),
        ]
        self.assert_arrays({str(n): one for n, one in enumerate(cases)})

    def test_good_version_3_filters(self):
        def case(chunk, *codecs):
            metadata = zarr.metadata_v3("I32", [4], [4], codecs=codecs)
            return tensor, {"zarr.json": metadata, "c/0": chunk}

        values, steps = [5, 2, 100, 90], [5, -3, 98, -10]
        tensor = Tensor("I32", [4], zarr.pack(values, "<i4"))
        cases = [
            case(zarr.pack(steps, "<i4"), codec("numcodecs.delta", dtype="i4"), LITTLE),
            case(zarr.pack(steps, "|i1"), codec("numcodecs.delta", dtype="int32", astype="|i1"), "bytes"),
            case(zarr.pack(steps, "<i2"), codec("numcodecs.delta", dtype="<i4", astype=">i2"), LITTLE),
            case(zarr.pack(steps, ">i2"), codec("numcodecs.delta", dtype="<i4", astype="<i2"), BIG),
            case(zarr.pack(values, ">f8"), codec("numcodecs.astype", encode_dtype="f8"), BIG),
            case(tensor.data, codec("numcodecs.bitround", keepbits=3), LITTLE),
        ]
        wide = random_tensor("U16", 6)
        shuffled = {"c/0": wide.data[::2] + wide.data[1::2]}
        cases.append((wide, shuffled | {"zarr.json": zarr.metadata_v3("U16", [6], [6], codecs=[LITTLE, SHUFFLE])}))
        self.assert_arrays({str(n): one for n, one in enumerate(cases)})

    def test_good_checksums(self):
        def case(data, checksum, **config):
            shape, chunk = [len(data)], data + struct.pack("<I", checksum)
            metadata = zarr.metadata_v2("U8", shape, shape, filters=[config])
            return Tensor("U8", shape, data), {".zarray": metadata, "0": chunk}

        tensor, speech = random_tensor("U16", 9), b"Four score and seven years ago"
        cases = [
            case(b"123456789", 0xCBF43926, id="crc32", location="end"),
            case(b"Wikipedia", 0x11E60398, id="adler32", location="end"),
            case(b"\1\2\3", 0x05040402, id="fletcher32"),
            case(b"\xff" * 2001, 0xFF00FF00, id="fletcher32"),
            case(speech, 0x17770551, id="jenkins_lookup3", initval=0, prefix=None),
            case(speech, 0xCD628161, id="jenkins_lookup3", initval=1),
            (tensor, array_v3(tensor, [4], LITTLE, codec("numcodecs.crc32"), codec("numcodecs.adler32"))),
        ]
        self.assert_arrays({str(n): one for n, one in enumerate(cases)})

    def test_good_nested_chunks_without_a_stated_separator(self):
        tensor = zarr.half_filled()
        store = array_v2(tensor, [2, 2], floats(1.5), dimension_separator="/")
        store[".zarray"] = zarr.metadata_v2("F32", [4, 4], [2, 2], fill_value=1.5)
        self.assert_arrays({"nested": (tensor, store)})
        with self.mount(self.write("nested.zip", zarr.zipped(store))) as model:
            self.assert_model(model, {"array": tensor})

    def test_good_times(self):
        seconds = codec("numpy.datetime64", unit="s", scale_factor=10)
        store = {
            "date": v2("I64", dtype=">M8[ns]", fill_value=None) | {"0": zarr.pack([7, -8], ">i8")},
            "span": v2("I64", dtype="<m8", fill_value=-(2**63)) | {"0": zarr.pack([7, -8], "<i8")},
            "new": v3("I64", data_type=seconds, fill_value="NaT") | {"c/0": zarr.pack([7, -8], "<i8")},
        }
        tensor = Tensor("I64", [4], zarr.pack([7, -8, -(2**63), -(2**63)], "<i8"))
        with self.mount(self.store(group(2, store))) as model:
            self.assert_model(model, dict.fromkeys(store, tensor))
            types = self.json(model / "model.json")["time_types"]
            self.assertEqual(types, {"date": ">M8[ns]", "span": "<m8", "new": seconds})

    def test_good_implicit_groups(self):
        tensor = random_tensor("I16", 3)
        array = array_v3(tensor, [2], LITTLE)
        store = group(3, {"a/0/c": array, "a/lost": {"c/0/0": b""}, "logs/old": {"x": b""}, ".git/x": array})
        for source in self.store(store), self.write("s.zip", zarr.zipped(store)):
            with self.mount(source) as model:
                self.assert_model(model, {"a/0/c": tensor})
                warnings = [f"{name} is left out: the folder has no Zarr metadata" for name in ("logs", "a/lost")]
                self.assertEqual(self.json(model / "model.json")["warnings"], warnings)

    def test_good_search_for_implicit_groups_has_a_limit(self):
        store = group(3, {"x": v3(), "lost": {f"c/{n}/0": b"" for n in range(16400)}})
        with self.mount(self.write("s.zip", zarr.zipped(store))) as model:
            self.assertEqual(os.listdir(model / "raw"), ["x.bin"])
            self.assert_warning(model, "arrays may be left out: .*limit of 16384")

    def test_good_lone_surrogates(self):
        store = group(3, {"x": v3(attributes={"\udce9": "\ud800"})}, **{"caf\udce9": "\udcff"})
        with self.mount(self.store(store)) as model:
            self.assertEqual(self.json(model / "model.json")["metadata"], {"caf" + "\ufffd" * 3: "\udcff"})
            self.assertEqual(self.json(model / "meta/x.json")["attributes"], {"\udce9": "\ud800"})

    def test_good_keys_and_degenerate_shapes(self):
        tensor, scalar, empty = random_tensor("I8", 12, 3), random_tensor("F64"), Tensor("F32", [0, 3], b"")
        keys = {"dots": codec("default", separator="."), "old": codec("v2"), "slashes": codec("v2", separator="/")}
        cases = {name: (tensor, array_v3(tensor, [1, 2], LITTLE, chunk_key_encoding=how)) for name, how in keys.items()}
        cases["scalar"] = scalar, array_v2(scalar, [])
        cases["empty"] = empty, {".zarray": zarr.metadata_v2("F32", [0, 3], [0, 3])}
        cases["terse"] = Tensor("U8", [4], bytes(4)), v3("U8", codecs=["bytes"], note={"must_understand": False})
        self.assert_arrays(cases)

    def test_good_fill_values(self):
        fills = [
            ("BOOL", True, "01"),
            ("I8", -128, "80"),
            ("I16", 3.0, "0003"),
            ("I64", -(2**63) + 1, "8000000000000001"),
            ("U64", 2**64 - 1, "ffffffffffffffff"),
            ("F16", None, "0000"),
            ("F16", "NaN", "7e00"),
            ("F16", 1 + 2**-11, "3c00"),
            ("F16", 1 + 2**-11 + 2**-40, "3c01"),
            ("F16", 3 * 2**-25, "0002"),
            ("F16", 65519.9, "7bff"),
            ("F16", -65520, "fc00"),
            ("BF16", -2.5, "c020"),
            ("F8_E5M2", 1.5, "3e"),
            ("F8_E4M3", 0, "00"),
            ("F8_E4M3", -1, "b8"),
            ("F8_E4M3", 464, "7e"),
            ("F8_E4M3", 465, "7f"),
            ("F8_E4M3", "NaN", "7f"),
            ("F8_E4M3FNUZ", 247, "7f"),
            ("F8_E4M3FNUZ", -0.0, "00"),
            ("F8_E5M2FNUZ", 1.5, "42"),
            ("F8_E5M2FNUZ", "NaN", "80"),
            ("F8_E8M0", 2**-127, "00"),
            ("F8_E8M0", 3, "81"),
            ("F8_E8M0", 0, "ff"),
            ("F32", 0.1, "3dcccccd"),
            ("F32", -0.0, "80000000"),
            ("F32", math.nan, "7fc00000"),
            ("F32", "0x7fc00123", "7fc00123"),
            ("F64", "-Infinity", "fff0000000000000"),
            ("C64", [1, "Infinity"], "7f8000003f800000"),
        ]
        self.assert_arrays(
            {
                str(n): (Tensor(dtype, [4], bytes.fromhex(bits)[::-1] * 4), v3(dtype, fill_value=value))
                for n, (dtype, value, bits) in enumerate(fills)
            }
        )

    def test_good_fill_from_inside_an_element(self):
        store = {".zarray": zarr.metadata_v2("U32", [5, 7], [2, 3], fill_value=0x04030201)}
        with self.mount(self.store(store)) as model:
            self.assertEqual(read_exactly(model / "raw/array.bin", 7, 90), (b"\1\2\3\4" * 35)[7:97])

    def test_good_attributes(self):
        inner = group(3, {"x": v3(attributes={"unit": "m"})}, depth=1)
        store = group(2, {"g": inner, "y": v2() | {".zattrs": b'{"low": NaN}'}, "bare": group(2, {})}, top=math.inf)
        with self.mount(self.store(store)) as model:
            summary = self.json(model / "model.json")
            self.assertEqual(summary["metadata"], {"top": "Infinity"})
            self.assertEqual(summary["group_attributes"], {"g": {"depth": 1}})
            self.assertEqual(self.json(model / "meta/y.json")["attributes"], {"low": "NaN"})
            meta = self.json(model / "meta/g/x.json")
            self.assertEqual((meta["attributes"], meta["source"]["file"]), ({"unit": "m"}, "g/x/zarr.json"))

    def test_good_archives_under_any_name(self):
        store, tensors = zarr.sample_v2()
        self.write("plain.zip", zarr.zipped(zarr.under("top", store) | {"__MACOSX/._top": b""}))
        self.write("packed.gz", gzip.compress(zarr.zipped(store, zipfile.ZIP_DEFLATED)))
        other = self.write("other.zip", zarr.zipped({"notes/a.txt": b"hello"}))
        with self.mount() as point:
            self.assert_model(point / "plain.zip", tensors)
            self.assert_model(point / "packed.gz", tensors)
            self.assertEqual((point / "other.zip").read_bytes(), other.read_bytes())


class Refusals(Case):
    SOUND = random_tensor("I16", 5)

    def mount_beside_sound(self, cases):
        members = {f"a{n}": store for n, (store, _) in enumerate(cases)}
        return self.mount(self.store(group(2, members | {"sound": array_v2(self.SOUND, [2])})))

    def test_unsupported_arrays_are_warnings(self):
        delta, swap = codec("numcodecs.delta", dtype="<f4"), codec("transpose", order=[1, 0])
        cases = [
            (v2(dtype="|O"), r'data type "\|O"'),
            (v3(data_type={"name": "fixed_length_utf32"}), "utf32"),
            (v3(data_type=">f4"), "data type"),
            (v2(filters=[{"id": "pickle"}]), 'codec "pickle"'),
            (v2(filters=[{"id": "delta", "dtype": "<c8"}]), "delta filter from C64 to C64"),
            (v2(filters=[{"id": "astype", "decode_dtype": "<M8[s]", "encode_dtype": "<M8[D]"}]), "M8"),
            (v2(filters=[{"id": "delta", "dtype": "<f4", "axis": 1}]), 'setting "axis" of "delta"'),
            (v3(codecs=[codec("bytes", endian="little", pad=1)]), 'setting "pad"'),
            (v3(chunk_grid=codec("regular", chunk_shape=[2], origin=[1])), 'setting "origin"'),
            (v3(chunk_key_encoding=codec("default", suffix=".bin")), 'setting "suffix"'),
            (v3("BOOL", codecs=[codec("packbits")]), 'codec "packbits"'),
            (v3(codecs=[LITTLE, delta]), "position of the filter"),
            (v3(codecs=[delta, sharding([1], LITTLE)]), "whole shards"),
            ({"zarr.json": zarr.metadata_v3("F32", [2, 2], [2, 2], codecs=[swap, delta, LITTLE])}, "transpose"),
            (v2(compressor={"id": "lzma", "format": 3}), "raw lzma"),
            (v2(compressor={"id": "crc32c", "location": "middle"}), "checksum location"),
            (v2(dimension_separator="-"), "key separator"),
            (v2(zarr_format=1), "zarr_format 1"),
            (v3(node_type="table"), "node_type"),
            (v3(chunk_grid=codec("rectilinear")), "chunk grid"),
            (v3(chunk_key_encoding=codec("hashed")), "key encoding"),
            (v3(storage_transformers=[codec("any")]), "storage_transformers"),
            (v3(scale=2), 'extension "scale"'),
            (v3(codecs=[codec("vlen-utf8")]), "vlen-utf8"),
            (v3(codecs=[codec("numcodecs.delta", dtype=">f4"), BIG]), "big-endian"),
            (v3(codecs=[sharding([1], LITTLE, at="middle")]), "index location"),
            ({"0": b"a chunk"}, "no Zarr metadata"),
        ]
        with self.mount_beside_sound(cases) as model:
            self.assert_model(model, {"sound": self.SOUND})
            for n, (_, pattern) in enumerate(cases):
                self.assert_warning(model, f"a{n} is left out: .*{pattern}")

    def test_bad_metadata_is_a_fault(self):
        deep = LITTLE
        for _ in range(9):
            deep = sharding([2], deep)
        cases = [
            ({".zarray": b'{"shape": ['}, "JSON"),
            ({"zarr.json": b"[]"}, "not a JSON object"),
            ({".zgroup": b"{}"}, "zarr_format is missing"),
            (v2(zarr_format="2"), "not a whole number"),
            (v2(shape=[-1]), "not a list of whole numbers"),
            (v2(shape=[1] * 65), "limit of 64"),
            (v2(shape=[2**62]), "overflows"),
            (v2(chunks=[2, 2]), "for each axis"),
            (v2(chunks=[0]), "extent of 0"),
            (v2(chunks=[2**60]), "limit of 2"),
            (v2(order="Z"), "each axis once"),
            (v2(filters={}), "not a list"),
            (v2(filters=[ZLIB] * 17), "limit of 16"),
            (v2(filters=[{"id": "shuffle", "elementsize": "4"}]), "element size"),
            *[(v2("I8", fill_value=fill), "fill value") for fill in (128, -129, 0.5, 1e300, "0")],
            *[(v2("C64", fill_value=fill), "fill value") for fill in ([1], "0x12", [1, []])],
            (v2("U8", fill_value=-1), "fill value"),
            (v2(filters=[{"id": "fixedscaleoffset", "dtype": "<f4", "scale": 2}]), "offset is not a number"),
            (v3(codecs=[]), "codec is missing"),
            (v3(codecs=["bytes"]), "byte order"),
            (v3(codecs=[codec("transpose", order=[1]), LITTLE]), "each axis once"),
            (v3(codecs=[sharding([3], LITTLE)]), "does not divide"),
            (v3(codecs=[sharding([1], LITTLE, index=[LITTLE, codec("gzip")])]), "cannot be compressed"),
            (v3(codecs=[sharding([1], LITTLE)], chunk_grid=codec("regular", chunk_shape=[2**40])), "index is over"),
            (v3(codecs=[deep]), "limit of 8"),
        ]
        with self.mount_beside_sound(cases) as model:
            self.assertEqual(os.listdir(model / "raw"), ["sound.bin"])
            self.assertEqual((model / "raw/sound.bin").read_bytes(), self.SOUND.data)
            for n, (store, pattern) in enumerate(cases):
                self.assert_fault(model, f"a{n}/{next(iter(store))}: .*{pattern}")
            advice = (model / "errors.txt").read_text()
            self.assertIn("correct the JSON", advice)
            self.assertNotIn("download", advice)

    def test_bad_attributes_leave_the_array(self):
        with self.mount(self.store(array_v2(self.SOUND, [2]) | {".zattrs": b"{"})) as model:
            self.assert_fault(model, r"\.zattrs: .*JSON")
            self.assertEqual((model / "raw/array.bin").read_bytes(), self.SOUND.data)

    def test_bad_chunks_give_eio(self):
        def sharded(*index, outer=()):
            return v3(codecs=[sharding([2], LITTLE, index=index), *outer])

        def entry(offset, length):
            return floats(1, 2) + struct.pack("<2Q", offset, length)

        def checked(data):
            return zarr.encode_bytes(data, "crc32c", {})

        cast = {"id": "astype", "decode_dtype": "<i4", "encode_dtype": "<f4"}
        cases = [
            (v2() | {"1": bytes(7)}, "truncated, 1 byte"),
            (v2() | {"1": b""}, "truncated, 8 bytes"),
            (v2() | {"1": bytes(9)}, "too long"),
            (v2(compressor={"id": "gzip"}) | {"1": gzip.compress(bytes(9))}, "more"),
            (v2(compressor=ZLIB) | {"1": b"not zlib"}, "zlib"),
            (v2(filters=[{"id": "shuffle"}]) | {"1": bytes(7)}, "whole elements"),
            (v2(filters=[{"id": "delta", "dtype": "<f4"}]) | {"1": bytes(7)}, "whole elements"),
            (v3(codecs=[LITTLE, CRC32C]) | {"c/1": bytes(12)}, "CRC-32C checksum does not match"),
            (v3(codecs=[LITTLE, CRC32C]) | {"c/1": bytes(3)}, "before its CRC-32C"),
            *[
                (v2(filters=[{"id": name}]) | {"1": b"twelve bytes"}, "checksum does not match")
                for name in ("crc32", "adler32", "fletcher32", "jenkins_lookup3")
            ],
            (v2(filters=[{"id": "packbits"}]) | {"1": b"\x08\0"}, "packed bits"),
            (v2("I32", filters=[cast]) | {"1": floats(1, math.nan)}, "I32 cannot hold"),
            (sharded(LITTLE, CRC32C) | {"c/1": bytes(28)}, "index: the CRC-32C"),
            (sharded(LITTLE) | {"c/1": bytes(15)}, "shorter than its index"),
            (sharded(LITTLE) | {"c/1": entry(20, 8)}, "truncated"),
            (sharded(LITTLE) | {"c/1": entry(0, 2**60)}, "too long"),
            (sharded(LITTLE) | {"c/1": entry(zarr.ABSENT, 8)}, "points outside"),
            (sharded(LITTLE, outer=[CRC32C]) | {"c/1": checked(entry(20, 8))}, "points outside"),
            (sharded(LITTLE, outer=[CRC32C]) | {"c/1": entry(0, 8) + bytes(4)}, "does not match"),
        ]
        with self.mount_beside_sound(cases) as model:
            for n, (store, pattern) in enumerate(cases):
                self.assert_eio(model / f"raw/a{n}.bin")
                self.assert_fault(model, f"a{n}/{list(store)[1]}: .*{pattern}")
                self.assertEqual(read_exactly(model / f"raw/a{n}.bin", 0, 8), bytes(8))
            self.assertEqual((model / "raw/sound.bin").read_bytes(), self.SOUND.data)

    def test_bad_archives(self):
        tensor = random_tensor("U8", 64)
        archive = zarr.zipped(array_v2(tensor, [64]))
        self.write("flipped.zarr.zip", archive.replace(tensor.data, bytes(64)))
        self.write("cut.zarr.zip", archive[:-30])
        self.write("other.zarr.zip", zarr.zipped({"a.txt": b"hello"}))
        with self.mount() as point:
            self.assert_eio(point / "flipped.zarr.zip/raw/array.bin")
            self.assert_fault(point / "flipped.zarr.zip", "0: .*checksum")
            self.assert_fault(point / "cut.zarr.zip", "truncated")
            self.assert_fault(point / "other.zarr.zip", "holds no Zarr group or array")

    def test_good_links_and_a_loop(self):
        store = self.store(group(2, {"run": group(2, {"x": array_v2(self.SOUND, [2])})}))
        (store / "latest").symlink_to("run")
        (store / "run/up").symlink_to("..")
        with self.mount(store) as model:
            self.assert_model(model, {"run/x": self.SOUND, "latest/x": self.SOUND})
            self.assert_warning(model, "run/up is a link to a group that holds it")

    def test_bad_links_that_double_at_each_level(self):
        store = self.store(group(2, {f"g{n}": group(2, {}) for n in range(30)} | {"x": v2()}))
        for n in range(29):
            for name in "ab":
                (store / f"g{n}" / name).symlink_to(f"../g{n + 1}")
        with self.mount(store) as model:
            self.assert_fault(model, "links repeat more names than the limit")

    def test_bad_depth_and_size_of_metadata(self):
        deep = v2()
        for _ in range(130):
            deep = group(2, {"g": deep})
        store = self.store(group(2, {"deep": deep, "vast": v2(), "x": v2()}))
        os.truncate(store / "vast/.zarray", 257 * MIB)
        with self.mount(store) as model:
            self.assert_fault(model, "vast/.zarray: .*limit of 256")
            self.assert_fault(model, "nest deeper than the limit of 128")


class Work(Case):
    def frames(self, count, size):
        tensor = random_tensor("U8", count, size)
        return tensor.data, self.store(array_v2(tensor, [1, size], compressor={"id": "blosc"}))

    def test_good_listing_decodes_nothing_and_a_frame_decodes_itself(self):
        size = 240 * 320 * 3
        data, store = self.frames(12, size)
        with self.mount(store) as model:
            self.assertEqual((model / "raw/array.bin").stat().st_size, len(data))
            self.assertLess(self.stats(model)["source_bytes_read"], KIB)
            self.assertEqual(read_exactly(model / "raw/array.bin", 5 * size, size), data[5 * size : 6 * size])
            self.assertEqual(self.decoded(model), size)

    def test_good_sequential_read_decodes_each_chunk_once(self):
        for count, size in (300, 20_000), (8, MIB + 1):
            data, store = self.frames(count, size)
            with self.mount(store) as model:
                self.assertTrue((model / "raw/array.bin").read_bytes() == data)
                self.assertEqual(self.decoded(model), len(data))
            shutil.rmtree(store)

    def test_good_row_of_chunks_larger_than_the_cache(self):
        tensor = random_tensor("U8", 64, 96 * KIB)
        store = self.store(array_v2(tensor, [32, 4 * KIB], compressor={"id": "lz4"}))
        with self.mount(store, "cache_size=1M") as model:
            self.assertTrue((model / "raw/array.bin").read_bytes() == tensor.data)
            self.assertEqual(self.decoded(model), len(tensor.data))
        with self.mount(store, "cache_size=1M,spill_size=0") as model:
            self.assertTrue((model / "raw/array.bin").read_bytes() == tensor.data)

    def test_good_columns(self):
        rows, columns = 100_000, 12
        data = noise(rows * columns)
        store = {f"0.{n}": data[n::columns] for n in range(columns)}
        with self.mount(self.store(store | {".zarray": zarr.metadata_v2("U8", [rows, columns], [rows, 1])})) as model:
            self.assertTrue((model / "raw/array.bin").read_bytes() == data)
            self.assertEqual(self.decoded(model), len(data))

    def test_good_shard_is_read_in_part(self):
        tensor = random_tensor("U8", 16, 64 * KIB)
        store = self.store(array_v3(tensor, tensor.shape, sharding([1, 64 * KIB], LITTLE)))
        with self.mount(store) as model:
            self.assertEqual(read_exactly(model / "raw/array.bin", 200_000, 10), tensor.data[200_000:200_010])
            self.assertLess(self.stats(model)["source_bytes_read"], 66 * KIB)

    def test_good_deflated_shard_is_not_inflated_for_each_chunk(self):
        tensor = random_tensor("U8", 256, 4 * KIB)
        store = array_v3(tensor, tensor.shape, sharding([1, 4 * KIB], LITTLE))
        with self.mount(self.write("s.zarr.zip", zarr.zipped(store, zipfile.ZIP_DEFLATED))) as model:
            self.assertTrue((model / "raw/array.bin").read_bytes() == tensor.data)
            self.assertLess(self.stats(model)["source_bytes_read"], 8 * len(tensor.data))

    def test_good_huge_and_nearly_empty(self):
        metadata = zarr.metadata_v2("U8", [2**30, 2**30], [2, 2**29], fill_value=7)
        small = {".zarray": zarr.metadata_v2("U8", [2**60], [4], fill_value=7), str(2**57): b"data"}
        with self.mount(self.store(group(2, {"wide": {".zarray": metadata}, "long": small}))) as model:
            self.assertEqual((model / "raw/wide.bin").stat().st_size, 2**60)
            self.assertEqual(read_exactly(model / "raw/wide.bin", 2**59 - 5, MIB), b"\7" * MIB)
            self.assertEqual(self.stats(model)["cache"]["bytes"], 0)
            self.assertEqual(read_exactly(model / "raw/long.bin", 2**59 - 2, 8), b"\7\7data\7\7")


class Writers(Case):
    def replace(self, path, data):
        """As zarr-python writes a file."""
        self.write("partial", data).rename(path)

    def test_good_new_open_sees_an_append(self):
        store = self.store(group(2, {"x": v2("U8") | {"0": b"ab"}, "ends": v2("U8", shape=[0])}))
        with self.mount(store) as model:
            self.assertEqual((model / "raw/x.bin").read_bytes(), b"ab\0\0")
            self.assertEqual((model / "raw/ends.bin").read_bytes(), b"")
            self.replace(store / "x/0", b"AB")
            self.replace(store / "x/1", b"cd")
            self.assertEqual((model / "raw/x.bin").read_bytes(), b"ABcd")
            self.replace(store / "ends/0", b"\4\0")
            self.replace(store / "ends/.zarray", v2("U8", shape=[1])[".zarray"])
            self.assertEqual((model / "raw/ends.bin").read_bytes(), b"\4")
            zarr.write(store / "new", v2())
            self.assertTrue(harness.wait_until((model / "raw/new.bin").exists))

    def test_good_old_handle_keeps_its_chunks_but_not_its_fill(self):
        store = self.store(v2("U8") | {"0": b"ab"})
        with self.mount(store) as model, open_direct(model / "raw/array.bin") as old:
            self.replace(store / ".zarray", v2("U8", shape=[8])[".zarray"])
            self.assertEqual(os.pread(old.fileno(), 2, 0), b"ab")
            self.assertRaises(OSError, os.pread, old.fileno(), 2, 2)

    def test_bad_old_handle_on_another_array(self):
        store = self.store(v2("U16") | {"0": b"abcd"})
        with self.mount(store) as model, open_direct(model / "raw/array.bin") as old:
            self.replace(store / ".zarray", v2("U16", dtype=">u2")[".zarray"])
            self.assertRaises(OSError, os.pread, old.fileno(), 4, 0)
            shutil.rmtree(store)
            self.assertRaises(OSError, os.pread, old.fileno(), 4, 0)


if __name__ == "__main__":
    harness.main()
