"""diff: pairing names, summing up, and metadata."""

import json
import math
import struct

import harness
import terminal
from samples import Tensor, compress, gguf, noise, quantised
from samples import pytorch as pt
from samples.gguf import Value
from samples.quantised import codes, tensor, vector
from samples.safetensors import encode

BLOCK = {
    "self_attn.q_proj.weight": "attn_q.weight",
    "self_attn.q_proj.bias": "attn_q.bias",
    "self_attn.k_proj.weight": "attn_k.weight",
    "self_attn.v_proj.weight": "attn_v.weight",
    "self_attn.o_proj.weight": "attn_output.weight",
    "input_layernorm.weight": "attn_norm.weight",
    "post_attention_layernorm.weight": "ffn_norm.weight",
    "mlp.gate_proj.weight": "ffn_gate.weight",
    "mlp.up_proj.weight": "ffn_up.weight",
    "mlp.down_proj.weight": "ffn_down.weight",
}
OUTER = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}


def numbered(*names):
    return {name: vector("F32", [at, 1]) for at, name in enumerate(names)}


def converted(architecture, heads=(3, 2)):
    """A Hugging Face model, and what llama.cpp's converter makes of it."""
    block = BLOCK | ({"self_attn.k_norm.weight": "attn_k_norm.weight"} if architecture == "qwen3" else {})
    names = {f"model.layers.{n}.{ours}": f"blk.{n}.{theirs}" for n in (0, 10) for ours, theirs in block.items()}
    names |= {f"{ours}.weight": f"{theirs}.weight" for ours, theirs in OUTER.items()}
    original, result = {}, {}
    for at, (name, other) in enumerate(names.items()):
        rows = codes(12 if "k_proj" in name else 18, 1 if "bias" in name else 4, 1000 + at)
        shape = [18] if "bias" in name else None
        original[name] = tensor("F16", rows, shape)
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            rows = [rows[head + row] for head in range(0, len(rows), 6) for row in (0, 3, 1, 4, 2, 5)]
        result[other] = tensor("F32", rows, shape)
    metadata = {"general.architecture": Value("s", architecture)}
    for key, count in zip(("head_count", "head_count_kv"), heads, strict=True):
        metadata[f"{architecture}.attention.{key}"] = Value("I", count)
    return original, gguf.encode(result, metadata)


class Match(harness.Case):
    def diff(self, a, b, *flags, status=None):
        paths = [self.write(n, m if isinstance(m, bytes) else encode(m)) for n, m in (("a", a), ("b", b))]
        return self.run_tensorfs("diff", *paths, *flags, status=status)

    def match(self, a, b, *flags):
        done = self.diff(a, b, "--match", "--json", *flags)
        result = json.loads(done.stdout)
        self.assertEqual(done.returncode, 0 if result["identical"] else 1)
        return result

    def test_good_doubles_whose_squares_leave_their_range(self):
        def doubles(*values):
            return Tensor("F64", [len(values)], struct.pack(f"<{len(values)}d", *values))

        for unit in 1, 1e200, 1e-200:
            same = {"same": doubles(12 * unit)}
            result = self.match(same | {"w": doubles(3 * unit, 4 * unit)}, same | {"w": doubles(3 * unit, 3 * unit)})
            (found,) = result["differences"]
            self.assertAlmostEqual(found["relative_error"], 1 / 5)
            self.assertAlmostEqual(found["cosine"], 7 / math.sqrt(50))
            self.assertAlmostEqual(found["rms_difference"] / unit, math.sqrt(1 / 2))
            self.assertAlmostEqual(result["relative_error"], 1 / 13)

    def test_good_a_model_and_its_gguf(self):
        for architecture in "llama", "qwen2", "qwen3":
            original, file = converted(architecture)
            wrapped = {f"_orig_mod.{name}": part for name, part in original.items()}
            for a, b in (original, file), (file, original), (wrapped, file):
                result = self.match(a, b)
                self.assertEqual((result["differences"], result["same_count"]), ([], len(original)))
                self.assertEqual("permutation" in result["rules"][-1], architecture == "llama")
            self.assertIn(f"--match would pair {len(original)} more".encode(), self.diff(original, file).stderr)

    def test_good_the_suggestion_counts_dequantised_names(self):
        model = quantised.mxfp4("_")
        self.assertIn(b"--match would pair 1 more", self.diff(model.parts, {"x": model.weight}, status=1).stderr)
        refused = quantised.gptq()
        self.assertNotIn(b"--match", self.diff(refused.parts, {"p.weight": refused.weight}, status=1).stderr)

    def test_unsupported_conversions_stay_unpaired(self):
        self.assertEqual(self.match(*converted("gemma"))["same_count"], 0)
        rows = self.match(*converted("llama", (3, 5)))["differences"]
        self.assertEqual([row["change"] for row in rows], ["removed"] * 2 + ["added"] * 2)

    def test_good_prefixes(self):
        names = "encoder.0.weight", "decoder.0.weight", "norm.bias"
        for a, b in ("module.", ""), ("state_dict.model.", "_orig_mod."), ("", "bert."), ("net/", "ema.inner."):
            result = self.match(
                numbered(*(a + name for name in names), "classifier.bias"),
                numbered(*(b + name for name in names), "cls.predictions.bias"),
            )
            self.assertEqual([row["change"] for row in result["differences"]], ["removed", "added"])
            self.assertTrue(all(prefix.split(".")[0] in result["rules"][0] for prefix in (a, b)), result["rules"])

    def test_unsupported_doubtful_prefixes(self):
        for a, b in [
            (["x.w"], ["student.x.w", "teacher.x.w"]),
            (["x.w"], ["module.x.w", "model.x.w"]),
            (["layers.0.x.w"], ["layers.1.x.w"]),
            (["fc1.weight", "fc1.bias"], ["fc2.weight", "fc2.bias"]),
            (["a", "b", "pooler.dense.weight"], ["c", "d", "head.dense.weight"]),
        ]:
            self.assertEqual(len(self.match(numbered(*a), numbered(*b))["differences"]), len(a + b))
            self.assertEqual(self.diff(numbered(*a), numbered(*b)).stderr, b"")

    def test_good_rename(self):
        a, b = numbered("h.1.gamma", "h.2.beta"), numbered("block_1.weight", "block_2.bias")
        rules = "--rename", r"^h\.([0-9]+)=block_\1", "--rename", "gamma$=weight", "--rename", "beta=bias"
        self.assertTrue(self.match(a, b, *rules)["identical"])
        self.assertEqual(len(self.match(a, b, "--rename", ".*=block_1.weight")["differences"]), 4)

    def test_bad_usage(self):
        model = numbered("a")
        for flags in ["--rename", "(=x"], ["--rename", "x"], ["--top", "0"], ["nothing"]:
            self.diff(model, model, "--match", *flags, status=2)
        self.diff(model, model, "--by", "age", status=2)

    def test_good_values_count_and_dtypes_do_not(self):
        a = {"i": vector("I8", [1, -2]), "z": vector("F32", [0.0]), "big": vector("I64", [2**60])}
        b = {"i": vector("F16", [1, -2]), "z": vector("F32", [-0.0]), "big": vector("I64", [2**60 + 1])}
        self.assertEqual([row["name"] for row in self.match(a, b)["differences"]], ["big"])
        model = quantised.mxfp4("_")
        self.assertTrue(self.match(model.parts, {"x": model.weight})["identical"])

    def test_good_the_worst_and_the_summary(self):
        a = {f"h.{n}.w": vector("F32", [3, 4]) for n in range(4)} | numbered(*(f"old.{n}.x" for n in range(4)))
        b = {f"module.h.{n}.w": vector("F16", [3, 4 + step]) for n, step in enumerate((1, 0, 5, 2))}
        rows = self.match(a, b, "--top", "2")["differences"]
        found = [(row["name"], row["name_b"], row["relative_error"]) for row in rows]
        self.assertEqual(found, [("h.2.w", "module.h.2.w", 1), ("h.3.w", "module.h.3.w", 0.4)])
        for pattern in "h.1.*", "module.h.1.*":
            self.assertEqual(self.match(a, b, pattern)["same_count"], 1)
        lines = [" ".join(line.split()) for line in self.diff(a, b, "--match").stdout.decode().splitlines()]
        self.assertEqual(lines[0], 'matched by name: without the prefix "module."')
        self.assertRegex(lines[2], r"^h.0.w values F32 2 F16 2 1 1 .* 0.2 module.h.0.w$")
        self.assertRegex(lines[5], r"^old\.\*\.x removed 4 tensors( -)+$")
        whole = "relative error of the compared tensors: 0.5477"
        self.assertEqual(lines[8:], ["h.*.w 4 3 0.4 1 0.5477", "7 different, 1 the same", whole])

    def plain(self, a, b, *flags, status=1):
        return json.loads(self.diff(a, b, "--json", *flags, status=status).stdout)

    def test_good_groups_and_the_whole_need_no_match(self):
        names = ["embed.weight", "h.2.q.w", "h.2.k.w", "h.10.q.w", "h.10.k.w"]
        a = dict.fromkeys(names, vector("F32", [3, 4])) | {"step": vector("I64", [500])}
        b = a | {"h.2.q.w": vector("F32", [3, 5]), "h.10.q.w": vector("F16", [3, 6]), "step": vector("I64", [1000])}
        self.assertAlmostEqual(self.plain(a, b)["relative_error"], math.sqrt(5 / 125))
        self.assertTrue(self.diff(a, b).stdout.endswith(b"3 the same\nrelative error of the whole model: 0.2\n"))
        for by, wanted in {
            "layer": [("embed", 0), ("h.2", 1 / 50), ("h.10", 4 / 50), ("step", None)],
            "kind": [("h.*.q.w", 5 / 50), ("embed.weight", 0), ("h.*.k.w", 0), ("step", None)],
            "dtype": [("F32 to F16", 4 / 25), ("F32", 1 / 100), ("I64", None)],
        }.items():
            groups = self.plain(a, b, "--by", by)["groups"]
            found = [(g["name"], round(g["relative_error"] ** 2, 9) if "relative_error" in g else None) for g in groups]
            self.assertEqual(found, wanted)
            self.assertIn(f"\n\n{by.upper()} ".encode(), self.diff(a, b, "--by", by).stdout)
        self.assertEqual([row["name"] for row in self.plain(a, b, "--top", "1", "h.*")["differences"]], ["h.10.q.w"])
        self.assertTrue(self.plain(a, b, "*.k.w", status=0)["identical"])
        self.plain(numbered("x"), numbered("y"), "--rename", "x=y", status=0)

    def test_good_metadata_counts_only_without_tensors(self):
        def model(tensors, name, last):
            tokens = Value("[", ("s", ["t"] * 2000 + [last]))
            return gguf.encode(tensors, {"same": Value("I", 1), name: Value("s", name), "tokens": tokens})

        for tensors, status in (numbered("w"), 0), ({}, 1):
            a, b = model(tensors, "old", "a"), model(tensors, "new", "b")
            old, tokens, new = self.plain(a, b, status=status)["metadata"]
            self.assertEqual([old, new], [{"key": "old", "a": "old"}, {"key": "new", "b": "new"}])
            self.assertEqual((tokens["a"][-1], tokens["b"][-1]), ("a", "b"))
            self.assertRegex(self.diff(a, b).stdout, rb'^METADATA +A +B\nold +"old" +-\ntokens +\(2001 items')
            self.assertEqual(self.diff(a, a, status=0).stdout, b"")

    def test_unsupported_tensors_are_not_the_same(self):
        model = pt.encode({"w": pt.vector("w")[0], "s": pt.Call("torch._utils._rebuild_sparse_tensor")})
        self.assertFalse(self.plain(model, model, status=2)["identical"])
        self.assertIn(b"tensor s is", self.diff(model, model, status=2).stderr)

    def test_good_scales_of_torch_count(self):
        a, b = (
            pt.encode({"w": pt.quantised(pt.Storage(b"\1\2", "QInt8", 1), [2], "per_tensor_affine", scale, 0)})
            for scale in (0.125, 0.5)
        )
        result = self.plain(a, b)
        self.assertEqual(result["differences"][0]["change"], "scales")
        self.assertEqual(result["metadata"], [{"key": "w.scale", "a": 0.125, "b": 0.5}])
        self.diff(a, b, "--match", status=1)
        self.diff(a, a, status=0)

    def test_bad_a_difference_is_verified_whatever_the_settings(self):
        data = encode({name: Tensor("U8", [2 << 20], noise(2 << 20, name)) for name in "ab"})
        packed = bytearray(compress(data, "zstd"))
        self.diff(data, bytes(packed), "a", status=0)
        packed[1000] ^= 1
        self.assertIn(b"checksum", self.diff(data, bytes(packed), "a", "-o", "verify=end", status=2).stderr)

    def test_good_a_terminal_gets_the_error_first_and_whole_names(self):
        original, file = converted("llama")
        name = "model.layers.10.post_attention_layernorm.weight"
        original[name] = tensor("F16", codes(18, 4, 7))
        paths = self.write("a", encode(original)), self.write("b", file)
        for columns in 80, 120:
            lines = terminal.lines(self, "diff", "--match", *paths, columns=columns)
            self.assertLessEqual(max(map(terminal.width, lines)), columns)
            self.assertRegex("\n".join(lines), f"\nNAME +RELATIVE .*\n{name} +[0-9.]+  F16 to F32")


if __name__ == "__main__":
    harness.main()
