"""diff --match."""

import json

import harness
from samples import gguf, quantised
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
        for flags in ["--rename", "a=b"], ["--top", "1"], ["a"]:
            self.diff(model, model, *flags, status=2)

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
        self.assertEqual(lines[8:], ["h.*.w 4 3 0.4 1", "7 different, 1 the same"])


if __name__ == "__main__":
    harness.main()
