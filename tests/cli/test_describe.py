"""show SOURCE and show SOURCE KEY."""

import json

import harness
import terminal
from samples import Tensor, floats, gguf, quantised
from samples.gguf import Value
from samples.safetensors import encode

TEMPLATE = "{% for m in messages %}\n\t名 {{ m }} \\n\x1b]0;title\x07\x00" + "x" * 300 + "{% endfor %}"
WEIGHTS = encode({"w": Tensor("F32", [2], floats(1, 2))})


class Describe(harness.Case):
    def gguf(self):
        metadata = {
            "general.architecture": Value("s", "llama"),
            "general.file_type": Value("I", 15),
            "epsilon": Value("f", 1e-5),
            "tokenizer.chat_template": Value("s", TEMPLATE),
            "tokenizer.ggml.token_type": Value("[", ("i", list(range(2000)))),
            "odd\x1b[2J": Value("[", ("s", ["名" * 99])),
            "norm": Value("s", "a tensor has this name too"),
        }
        tensors = {"w": Tensor("Q4_K", [3, 256], bytes(3 * 144)), "norm": Tensor("F32", [32], bytes(128))}
        return self.write("m.gguf", gguf.encode(tensors, metadata))

    def show(self, *args, status=0):
        return self.run_tensorfs("show", *args, status=status).stdout.decode()

    def test_good_a_model_is_described(self):
        model = self.gguf()
        text = self.show(model)
        for line in (
            "architecture +llama",
            "quantisation +Q4_K_M",
            "parameters +800",
            "epsilon +1e-05",
            r"bits +5\.60 per weight",
            r"types +Q4_K +77\.1% +432 bytes in 1 tensor\n +F32 +22\.9% +128 bytes in 1 tensor",
            r"general.file_type +15 \(Q4_K_M\)",
            r"tokenizer.chat_template +{% for m in messages %}\\n\\t名 .*x…",
            r"tokenizer.ggml.token_type +\[2000 items\]",
        ):
            self.assertRegex(text, f"(?m)^{line}$")
        for columns in 30, 80, 120:
            lines = terminal.lines(self, "show", model, columns=columns)
            self.assertLessEqual(max(map(terminal.width, lines)), columns)
            self.assertNotIn("\x1b", "".join(lines) + text)
        found = json.loads(self.show(model, "--json"))
        self.assertEqual(
            [found[key] for key in ("quantization", "weight_count", "bits_per_weight")], ["Q4_K_M", 800, 5.6]
        )
        self.assertEqual(found["dtypes"]["Q4_K"], {"tensor_count": 1, "nbytes": 432})
        self.assertEqual(found["metadata"]["tokenizer.chat_template"], TEMPLATE)

    def test_good_one_value_is_whole(self):
        model = self.gguf()
        self.assertEqual(self.show(model, "tokenizer.chat_template"), TEMPLATE)
        self.assertEqual(json.loads(self.show(model, "tokenizer.chat_template", "--json")), TEMPLATE)
        self.assertEqual(self.show(model, "general.file_type"), "15\n")
        self.assertEqual(json.loads(self.show(model, "tokenizer.ggml.token_type")), list(range(2000)))
        self.assertIn("histogram", self.show(model, "norm"))
        shown = "\n".join(terminal.lines(self, "show", model, "tokenizer.chat_template"))
        self.assertEqual(shown, TEMPLATE.replace("\x1b", "\\x1B").replace("\x07", "\\x07").replace("\x00", "\\x00"))
        for words, cause in (
            (["chat_template"], b"key is tokenizer.chat_template"),
            (["general.file_type", "0"], b"no slices"),
        ):
            self.assertIn(cause, self.run_tensorfs("show", model, *words, status=2).stderr)

    def test_good_the_settings_beside_a_model_describe_it(self):
        self.write("model.safetensors", WEIGHTS)
        self.assertNotIn("architecture", self.show(self.src))
        self.write("config.json", b'{"model_type": "gpt2", "architectures": ["GPT2Model"], "n_layer": 12}')
        self.write("tokenizer_config.json", b'{"chat_template": "old"}')
        self.assertRegex(self.show(self.src), "architecture +GPT2Model")
        self.assertEqual(
            [self.show(self.src, key) for key in ("config.n_layer", "tokenizer.chat_template")], ["12\n", "old"]
        )
        self.write("chat_template.jinja", b"new\n")
        self.assertEqual(self.show(self.src, "tokenizer.chat_template"), "new\n")
        self.assertNotIn("GPT2", self.show(self.write("adapter_model.safetensors", WEIGHTS)))
        self.write("config.json", b'{"model_type": ')
        self.assertIn(b"config.json", self.run_tensorfs("show", self.src / "model.safetensors", status=1).stderr)

    def test_good_weights_are_counted_and_not_their_codes(self):
        known = quantised.gptq(out=32, columns=64)
        for model, weights in (known, 32 * 64), (known.with_settings(quant_method="novel"), None):
            for name, data in model.files().items():
                self.write(name, data)
            found = json.loads(self.show(self.src, "--json"))
            self.assertEqual(
                (found.get("weight_count"), found["quantization"]), (weights, "gptq" if weights else "novel")
            )
            self.assertEqual(found.get("bits_per_weight"), weights and 8 * found["nbytes"] / weights)
            self.assertEqual("unknown" in self.show(self.src), not weights)


if __name__ == "__main__":
    harness.main()
