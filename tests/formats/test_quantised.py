"""Quantised checkpoints: each scheme's values, what is refused, and the commands' --dequantize."""

import json
import math
import struct

import harness
from samples import Tensor, compress, floats, gguf, quantised
from samples import pytorch as pt
from samples.quantised import awq, bnb_4bit, bnb_8bit, compressed, config_groups, fp8, gptq, mlx, mxfp4, vector
from samples.safetensors import encode, index

NORM = {"norm.scale": vector("F32", [1, 2]), "p.bias": vector("F8_E4M3", [3])}
ONE = vector("F32", [1])
CODES = Tensor("I16", [2, 2], bytes(8))
CONV1D = "transformer.h.0.attn.c_proj"


def in_metadata(model, layers):
    """With ComfyUI's formats in the header, and no marker."""
    metadata = {"_quantization_metadata": json.dumps({"layers": layers})}
    return model.with_parts({"p.comfy_quant": None})._replace(metadata=metadata)


def variants():
    yield from quantised.every_scheme().values()
    yield from (quantised.fp8_without_settings(block) for block in ((6, 37), (1, 37)))
    yield from (mxfp4("."), quantised.nvfp4("compressed-tensors"), quantised.compressed_int8(), bnb_4bit(False))
    yield from (compressed(bits) for bits in (2, 4, 8))
    yield from (gptq(bits, packer) for bits in (2, 3, 4, 8) for packer in ("v2", "autogptq", "gptqmodel"))
    yield from (mlx(bits) for bits in (2, 4, 5, 6, 8))
    yield gptq().with_parts({"p.g_idx": None})
    yield compressed().with_parts({"p.weight_g_idx": vector("I32", [2**32 - 1] * 36)})
    yield from (quantised.mlx_floats(mode) for mode in ("mxfp4", "nvfp4", "mxfp8"))
    yield from (quantised.fp8_experts(), quantised.modelopt_blocks(), quantised.awq_after_activation())
    yield quantised.mxfp8("mxfp8", "weight_scale_inv")
    yield quantised.mxfp8("modelopt", "weight_scale", quant_algo="MXFP8")
    mx = config_groups({"type": "float", "num_bits": 8, "strategy": "group", "group_size": 32})
    yield quantised.mxfp8("", "weight_scale", format="mxfp8-quantized", **mx)
    yield quantised.nvfp4("modelopt").with_settings(quant_method="fp8", producer={"name": "modelopt"})
    yield quantised.nvfp4("modelopt").with_settings(swap_weight_nibbles=False, future=None, kv_cache_scheme="FP8")
    yield from (quantised.comfy_int8(convrot=False), in_metadata(quantised.comfy_int8(), {"p": "int8_tensorwise"}))
    yield mlx().with_settings(elsewhere={"bits": 8, "group_size": 32})
    yield fp8()._replace(settings=None, metadata={"quantization_config": json.dumps(fp8().settings)})
    for model in gptq(), awq(), bnb_8bit(), bnb_4bit(False):
        yield from (model.at(CONV1D, model_type="gpt2").turned(), model.at(CONV1D, model_type="gpt_bigcode"))
    yield from (gptq(out=64).at(name, vocab_size=32).turned() for name in ("embed_tokens", "word_embeddings"))
    yield from (gptq().at(name, vocab_size=32) for name in ("q_proj", "embed_out"))


def refusals():
    group = {"num_bits": 4, "strategy": "group", "group_size": 12}
    blocks = [{"num_bits": 4, "strategy": "block", "block_structure": [1, size]} for size in (12, 16)]
    tall_blocks = {"num_bits": 8, "strategy": "block", "block_structure": [2**64 - 1, 1]}
    one_scale = quantised.compressed_int8().with_parts({"p.weight_scale": ONE, "p.weight_zero_point": None})
    stacked = Tensor("U8", [2, 2, 2], bytes(8))
    nvfp4, int8 = quantised.nvfp4("modelopt"), quantised.comfy_int8()
    return [
        ('quant_method: "exl3"', fp8()._replace(parts={"p.t": CODES, "p.s": ONE}).with_settings(quant_method="exl3")),
        ('method: "new"', fp8()._replace(parts={"p.t": vector("I64", [1])}, settings={"method": "new"})),
        ("no scheme .* p.novel", fp8()._replace(parts={"p.novel": CODES, "p.scale": ONE})),
        ("no scheme", fp8()._replace(parts={"p.weight._data": CODES, "p.weight._scale": ONE}, settings=None)),
        ("no scheme", fp8()._replace(name="x", parts={"x_quantized": CODES, "x_scale": ONE}, settings=None)),
        ("x_zero_point is unknown", quantised.fp8_experts().with_parts({"x_zero_point": ONE})),
        ("swap_weight_nibbles: true", nvfp4.with_settings(swap_weight_nibbles=True)),
        ("swizzled", nvfp4.with_settings(checkpoint_weight_scale_layout="swizzled")),
        ("swizzled", nvfp4._replace(metadata={"quantization_config": json.dumps(nvfp4.settings)})),
        ("W4A16_AWQ", nvfp4.with_settings(quant_algo="W4A16_AWQ")),
        ("do not fit the method", nvfp4.with_settings(quant_method="fp8")),
        ("both gptq and gptq_v2", gptq().with_settings(checkpoint_format="gptq")),
        ("adapter", gptq().with_settings(adapter={"name": "lora"})),
        ("lookup: 1", compressed().with_settings(**config_groups(group | {"lookup": 1}))),
        ("convrot: true", quantised.comfy_int8(convrot=True)),
        ("int8_blockwise", in_metadata(int8, {"p": {"format": "int8_blockwise"}})),
        ("name no layer", in_metadata(quantised.fp8_without_settings((1, 37)), {"model.p": "mxfp8"})),
        ("name no layer", mlx().with_settings(p=None, q={"bits": 8, "group_size": 16}).at("q2")),
        ("p.global_scale is unknown", quantised.mlx_floats("nvfp4").with_parts({"p.global_scale": ONE})),
        ("Conv1D", bnb_8bit().at(CONV1D)._replace(settings=None)),
        ("embedding", gptq().at("embed_positions", vocab_size=99)),
        ("embedding", gptq().at("tokens", vocab_size=32)),
        ("mlp.act.scales does not fit", quantised.awq_after_activation().with_parts({"mlp.act.scales": ONE})),
        ("no scheme .* p.scales", awq()._replace(parts={"p.scales": ONE})),
        ("no settings", gptq()._replace(settings=None)),
        ("no settings", quantised.nvfp4("modelopt")._replace(settings=None)),
        ("no scale", fp8()._replace(settings=None)),
        ("no scale", fp8().with_parts({"p.weight_scale_inv": None})),
        ("auto-round", gptq().with_settings(quant_method="auto-round")),
        ("do not fit the method", gptq().with_settings(quant_method="fp8")),
        ("weight_scale_semantics", fp8().with_settings(weight_scale_semantics="inverse")),
        ("weight_scale_inv does not fit", fp8().with_settings(weight_block_size=None)),
        ("weight_block_size", fp8().with_settings(weight_block_size=[0, 4])),
        ("p.pre_quant_scale is unknown", fp8().with_parts({"p.pre_quant_scale": ONE})),
        ("no scheme", fp8().with_parts({"p.weight": ONE})),
        ("no scheme", fp8()._replace(parts={"p.B": vector("I32", [1]), "p.s": ONE})),
        ("no scheme", fp8()._replace(parts={"p.W_q": vector("U8", [1]), "p.scale": ONE})),
        ("marlin", gptq().with_settings(format="marlin")),
        ("rotation", gptq().with_settings(rotation="hadamard")),
        ("p.qzeros is missing", gptq().with_parts({"p.qzeros": None})),
        ("p.g_idx is missing", gptq(shuffled=True).with_parts({"p.g_idx": None})),
        ("does not exist", gptq().with_parts({"p.g_idx": vector("I32", [3] * 32)})),
        ("damaged the zero points", gptq(4, "gptqmodel").with_settings(meta={})),
        ("3-bit", gptq(3, "gptqmodel").with_settings(meta={"quantizer": ["gptqmodel:6.9"]})),
        ("gemv", awq().with_settings(version="gemv")),
        ("llm-awq", awq().with_settings(backend="llm-awq")),
        ("none of the config_groups", compressed().with_parts({"p.weight_zero_point": None})),
        ("several", compressed().with_settings(**config_groups(group, *blocks))),
        ("3 bits", compressed(3)),
        ("marlin-24", compressed().with_settings(format="marlin-24")),
        ("transform_config", compressed().with_settings(transform_config={"u": 1})),
        ("weight_shape does not fit", compressed().with_parts({"p.weight_shape": vector("I64", [8, 36])})),
        ("tiling for a GPU", bnb_8bit().with_parts({"p.weight_format": vector("U8", [2])})),
        ("absmax does not fit", bnb_4bit(False).with_parts({"p.weight.absmax": ONE})),
        ("mode", mlx().with_settings(mode="future")),
        ("scales does not fit", mlx().with_settings(group_size=64)),
        ("none of the config_groups", one_scale.with_settings(**config_groups(tall_blocks))),
        ("no scheme", mlx().with_parts({"p.weight": ONE})),
        ("no scheme", fp8()._replace(parts={"p.weight": Tensor("F4", [1, 2], b"a"), "p.scale": ONE})),
        ("no scheme", mxfp4("_").with_parts({"x_blocks": mxfp4("_").parts["x_blocks"]._replace(dtype="I8")})),
        ("no scheme", fp8()._replace(name="x", parts={"x": stacked._replace(dtype="I8"), "x_scale_inv": ONE})),
        ("no scheme", fp8()._replace(name="x", parts={"x": stacked, "x_weight_scale": NORM["p.bias"]})),
        ("x_scales is missing", mxfp4("_").with_parts({"x_scales": None})),
    ]


class Quantised(harness.Case):
    def save(self, model, folder="m"):
        for name, data in model.with_parts(NORM).files().items():
            self.write(f"{folder}/{name}", data)
        return self.src / f"{folder}/model.safetensors"

    def cat(self, source, path, *flags, status=0):
        return self.run_tensorfs("cat", *flags, source, path, status=status).stdout

    def parsed(self, *args, status=0):
        return json.loads(self.run_tensorfs(*args, "--json", status=status).stdout)

    def exported(self, *args):
        out = self.tmp / "out"
        self.run_tensorfs("extract", "--view", "export", "--force", args[0], out, *args[1:])
        listed = self.parsed("ls", out / "model.safetensors")
        data = (out / "model.safetensors").read_bytes()
        return {m["name"]: Tensor(m["dtype"], m["shape"], data[m["source"]["offset"] :][: m["nbytes"]]) for m in listed}

    def test_good_every_scheme(self):
        models = list(variants())
        for number, model in enumerate(models):
            self.save(model.with_parts({"p.input_scale": ONE}), number)
        self.run_tensorfs("extract", "--dequantize", self.src, self.tmp / "raw")
        self.run_tensorfs("extract", "--dequantize", "--view", "meta", self.src, self.tmp / "meta")
        for number, model in enumerate(models):
            with self.subTest(number, scheme=model.scheme):
                found = {path.stem: path.read_bytes() for path in (self.tmp / f"raw/{number}").glob("*/*")}
                self.assertEqual(found, {name: t.data for name, t in (NORM | {model.name: model.weight}).items()})
                meta = self.json(self.tmp / f"meta/{number}/model.safetensors/{model.name}.json")
                self.assertEqual((meta["dtype"], meta["shape"]), model.weight[:2])
                self.assertEqual(meta["quantization"], {"scheme": model.scheme, "parts": list(model.parts)})

    def test_good_any_range(self):
        """Rows that are longer than a strip, in layers that are longer than a read."""
        wide = fp8((2, 100), 17, 4133), gptq(3, shuffled=True, columns=4128), awq(32, 4130), bnb_4bit(True, (17, 4133))
        for model in (*wide, mxfp4("_", 1, 4133, 1)):
            source, data = self.save(model, model.scheme), model.weight.data
            for offset, length in (0, len(data)), (1, 2), (4 * 4095 + 3, 40_001), (len(data) - 13, 13):
                got = self.cat(source, f"dequantized/raw/{model.name}.bin", "--offset", offset, "--length", length)
                self.assertTrue(got == data[offset : offset + length], (model.scheme, offset))

    def test_good_transposed_layers_of_several_bands(self):
        """The bands end inside words and groups."""
        for model in gptq(3, shuffled=True, out=1632), awq(8008, 14), mxfp4("_", 3, 1, 301):
            source, data = self.save(model, model.scheme), model.weight.data
            for offset in 0, len(data) // 2 + 1:
                got = self.cat(source, f"dequantized/raw/{model.name}.bin", "--offset", offset)
                self.assertTrue(got == data[offset:], (model.scheme, offset))

    def test_unsupported_layers_are_named_and_left_out(self):
        cases = refusals()
        for number, (_, model) in enumerate(cases):
            self.save(model, f"{number:02}")
        for (reason, model), report in zip(cases, self.parsed("ls", "--dequantize", self.src, status=1), strict=True):
            with self.subTest(report["path"]):
                self.assertRegex("".join(report["warnings"]), f"^{model.name} is left out: .*{reason}")
                self.assertEqual((report["tensor_count"], report["skipped_count"]), (len(NORM), 1))
        source = self.src / "00/model.safetensors"
        self.cat(source, "dequantized/export/model.safetensors", status=2)
        done = self.run_tensorfs("extract", "--dequantize", "--view", "export", source, self.tmp / "out", status=1)
        self.assertIn(b"p.weight is left out", done.stderr)
        self.assertFalse((self.tmp / "out").exists())
        self.run_tensorfs("diff", "--dequantize", source, source, status=2)

    def test_good_a_plain_cast_is_not_quantised(self):
        source = self.save(fp8().with_parts({"p.weight_scale_inv": None})._replace(settings=None))
        self.cat(source, "dequantized/model.json", status=2)
        self.assertEqual(self.parsed("ls", "--dequantize", source), self.parsed("ls", source))

    def test_good_tables_of_integers_are_no_codes(self):
        tables = {"position_ids": CODES, "attn.bias": CODES, "steps": Tensor("I64", [1, 1], bytes(8))}
        self.assertEqual(
            self.exported(self.save(fp8().with_parts(tables)), "--dequantize").keys() - NORM, {*tables, "p.weight"}
        )

    def test_unsupported_method_over_floats_alone(self):
        source = self.write("model.safetensors", encode({"p.weight": ONE}))
        self.write("config.json", b'{"quantization_config": {"quant_method": "fp8"}}')
        self.assertEqual(self.exported(source, "--dequantize"), {"p.weight": ONE})
        self.write("config.json", b'{"quantization_config": {"quant_method": "fp_quant"}}')
        self.assertIn(
            b"fp_quant", self.run_tensorfs("extract", "--dequantize", source, self.tmp / "raw", status=1).stderr
        )

    def test_good_torch(self):
        data = struct.pack("<8b", *range(-4, 4))
        words = pt.Storage(struct.pack("<2i", 70000, -5), "QInt32", 4)
        bytes_ = pt.Storage(bytes([1, 2, 3, 250]), "QUInt8", 1)
        cases = {
            "rows": (pt.per_channel(data), [2, 4], [-0.5, 0, 0.5, 1, -1, -0.75, -0.5, -0.25]),
            "words": (pt.quantised(words, [2], "per_tensor_affine", 0.5, -7), [2], [35003.5, 1]),
            "columns": (
                pt.quantised(bytes_, [2, 2], "per_channel_affine", [0.5, 2.0], [1, 0], 1),
                [2, 2],
                [0, 4, 1, 500],
            ),
            "nibbles": (
                pt.quantised(pt.Storage(b"\x21\x0f", "QUInt4x2", 1), [3, 1], "per_tensor_affine", 2.0, 1),
                [3, 1],
                [0, 2, 28],
            ),
            "crumbs": (
                pt.quantised(pt.Storage(b"\x39", "QUInt2x4", 1), [3], "per_tensor_affine", 2.0, 0),
                [3],
                [2, 4, 6],
            ),
        }
        plain, held = pt.vector("plain")
        source = self.write("m.pt", pt.encode({name: case[0] for name, case in cases.items()} | {"rows_before": plain}))
        wanted = {name: Tensor("F32", shape, floats(*values)) for name, (_, shape, values) in cases.items()}
        self.assertEqual(self.exported(source, "--dequantize"), wanted | {"rows_before": held})
        got = self.cat(source, "dequantized/raw/rows.bin", "--offset", 3, "--length", 19)
        self.assertEqual(got, wanted["rows"].data[3:22])

    def test_bad_torch_scales(self):
        files = pt.members(pt.per_channel(bytes(8)))
        del files["data/1"]
        short = pt.quantised(pt.Storage(bytes(4), "QInt8", 1), [2, 2], "per_channel_affine", [0.5], [0], 0)
        for data, reason in (pt.pack(files), b"cannot be read"), (pt.encode(short), b"do not fit"):
            done = self.run_tensorfs("extract", "--dequantize", self.write("m.pt", data), self.tmp / "out", status=1)
            self.assertIn(b"tensor is left out: its scales " + reason, done.stderr)

    def test_good_gguf_with_a_scale_for_the_tensor(self):
        def blocks(*shape):
            """Every value is 1.5."""
            return Tensor("NVFP4", [*shape, 64], (b"\x38" * 4 + b"\x33" * 32) * math.prod(shape))

        tensors = {
            "a.weight": blocks(3),
            "a.scale": vector("F32", [4]),
            "a.input_scale": ONE,
            "plain.weight": blocks(1),
        }
        tensors |= {"e.weight": blocks(2, 3), "e.scale": vector("F32", [2, -1])}
        source = self.write("m.gguf", gguf.encode(tensors))
        self.write("config.json", b'{"quantization_config": {"quant_method": "other"}}')
        wanted = {"a.weight": [6] * 192, "plain.weight": [1.5] * 64, "e.weight": [3] * 192 + [-1.5] * 192}
        found = {name: tensor.data for name, tensor in self.exported(source, "--dequantize").items()}
        self.assertEqual(found, {name: floats(*values) for name, values in wanted.items()})
        self.cat(self.write("m.gguf", gguf.encode({"a.weight": blocks(1)})), "dequantized/model.json", status=2)

    def shard(self, model):
        names = [f"model-{n + 1:05}-of-{len(model.parts):05}.safetensors" for n in range(len(model.parts))]
        shards = {name: dict([part]) for name, part in zip(names, model.parts.items(), strict=True)}
        self.write("config.json.gz", compress(model.files()["config.json"], "gzip"))
        self.write("model.safetensors.index.json", index(shards))
        return [self.write(f"{name}.zst", compress(encode(parts), "zstd")) for name, parts in shards.items()]

    def test_good_parts_in_any_compressed_shard(self):
        model = gptq(shuffled=True)
        self.assertEqual(self.cat(self.shard(model)[0], "dequantized/f32/p.weight.bin"), model.weight.data)

    def test_bad_a_missing_shard_proves_nothing(self):
        group = {"num_bits": 4, "strategy": "group", "group_size": 12}
        self.shard(compressed().with_settings(**config_groups(group, group | {"symmetric": False})))[2].unlink()
        (report,) = self.parsed("ls", "--dequantize", self.src, status=1)
        self.assertEqual(report["warnings"], ["p.weight is left out: a part may be in a file that is missing"])

    def test_bad_a_part_that_is_cut_off(self):
        source = self.write("model.safetensors", mxfp4(".").files()["model.safetensors"][:-1])
        self.assertIn(b"x\tF32", self.cat(source, "dequantized/tensors.tsv"))
        self.assertEqual(self.cat(source, "dequantized/raw/x.bin", "--length", 4, status=1), b"")

    def test_bad_settings(self):
        source = self.save(bnb_8bit())
        self.write("m/config.json", b"{")
        self.assertRegex(self.cat(source, "dequantized/errors.txt"), b"^config.json: .*correct the JSON")
        self.run_tensorfs("check", "--dequantize", source, status=1)
        self.run_tensorfs("check", source)

    def test_good_other_places_for_settings(self):
        model = gptq()
        for number, (name, content) in enumerate(
            [
                ("config.json", {"text_config": {"quantization_config": model.settings}}),
                ("config.json", {"quantization_config": None, "compression_config": model.settings}),
                ("params.json", {"quantization_config": model.settings}),
                ("quantize_config.json", {"checkpoint_format": "gptq_v2"}),
            ]
        ):
            source = self.save(model._replace(settings=None), number)
            self.write(f"{number}/{name}", json.dumps(content).encode())
            self.assertEqual(self.cat(source, "dequantized/raw/p.weight.bin"), model.weight.data)

    def test_good_a_second_file_adds_to_the_settings(self):
        source = self.save(gptq().with_settings(format=None))
        self.write("m/quantize_config.json", b'{"checkpoint_format": "gptq_v2"}')
        self.assertEqual(self.cat(source, "dequantized/raw/p.weight.bin"), gptq().weight.data)

    def test_good_the_export_has_the_config_without_its_settings(self):
        model = fp8()
        source, kept = self.save(model), {"limit": [0, math.inf], "text_config": {"é": 2**70}}
        settings = {"quantization_config": model.settings}
        config = json.dumps(settings | kept | {"text_config": kept["text_config"] | settings}).encode()
        self.write("m/config.json", config)
        self.assertEqual(self.cat(source, "export/config.json"), config)
        self.assertEqual(json.loads(self.cat(source, "dequantized/export/config.json")), kept)
        self.assertEqual(self.exported(source, "--dequantize"), NORM | {"p.weight": model.weight})
        self.assertEqual(json.loads((self.tmp / "out/config.json").read_text()), kept)
        self.assertEqual(self.exported(source, "*.scale"), {"norm.scale": NORM["norm.scale"]})
        self.run_tensorfs("extract", "--view", "export", source, self.tmp / "plain")
        self.assertEqual((self.tmp / "plain/config.json").read_bytes(), config)

    def test_good_diff_and_check_say_when_they_use_stored_values(self):
        model = fp8()
        source, true = self.save(model), self.write("true.safetensors", encode(NORM | {"p.weight": model.weight}))
        self.assertIn(b"--dequantize", self.run_tensorfs("diff", source, true, status=1).stderr)
        self.assertIn(b"--dequantize", self.run_tensorfs("check", "--values", source).stderr)
        for quiet in ("diff", "--dequantize", source, true), ("check", source), ("check", "--values", true):
            self.assertEqual(self.run_tensorfs(*quiet).stderr, b"")
        (ours,), (theirs,) = (self.parsed("check", "--values", "--dequantize", path) for path in (source, true))
        self.assertCountEqual(ours["tensors"], theirs["tensors"])


if __name__ == "__main__":
    harness.main()
