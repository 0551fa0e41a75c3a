"""ls, cat, extract, check, diff and index."""

import json
import math
import os
import pty
import random
import signal
import statistics
import struct
import subprocess

import harness
from samples import Tensor, af3, compress, floats, gguf, noise, numpy
from samples.safetensors import encode, frame, layer


def vector(*values):
    return Tensor("F32", [len(values)], floats(*values))


def sparse(size):
    return frame({"a": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}})


class Commands(harness.Case):
    def setUp(self):
        super().setUp()
        self.model = self.write("m.safetensors", encode(layer(0)))
        self.out = self.tmp / "out"

    def text(self, *args, status=0):
        return self.run_tensorfs(*args, status=status).stdout.decode()

    def parsed(self, command, *args, status=0):
        return json.loads(self.text(command, "--json", *args, status=status))

    def files(self):
        return {str(path.relative_to(self.out)): path.read_bytes() for path in self.out.rglob("*") if path.is_file()}

    def on_terminal(self, *args, until=None):
        """What a terminal shows. Once it shows `until`, the command gets SIGTERM."""
        master, slave = pty.openpty()
        process = subprocess.Popen([harness.TENSORFS, *args], stdout=slave, stderr=slave, env=self.env)
        os.close(slave)
        shown = b""
        with open(master, "rb", buffering=0) as terminal:
            try:
                while not (until and until in shown):
                    shown += terminal.read(4096)
                process.send_signal(signal.SIGTERM)
            except OSError:
                pass
            self.assertEqual(process.wait(harness.TIME_LIMIT), -signal.SIGTERM if until else 0)
        return shown.decode()

    def test_ls(self):
        self.write("sub/bad.gguf", b"")
        self.assertEqual(
            self.text("ls", self.model, "*.[nw]*"),
            "NAME             DTYPE  SHAPE  BYTES\n"
            "layers.0.norm    F32    4         16\n"
            "layers.0.weight  BF16   16x32   1024\n",
        )
        self.assertEqual([tensor["name"] for tensor in self.parsed("ls", self.model)], list(layer(0)))
        done = self.run_tensorfs("ls", self.src, status=1)
        self.assertRegex(
            done.stdout.decode(), r"m.safetensors +safetensors +3 +519 +1.0 KiB +ok\nsub/bad.gguf .* damaged"
        )
        self.assertEqual(done.stderr, b"tensorfs: sub/bad.gguf: the file is empty; download it again\n")
        self.assertEqual([(m["path"], m["errors"]) for m in self.parsed("ls", self.src, "m*")], [("m.safetensors", [])])

    def test_good_control_characters_never_reach_the_terminal(self):
        name = "a\x1b[2J\n\x9b\x07"
        odd = self.write(f"{name}/{name}.safetensors", encode({name: Tensor(name, [1], b"x")}, {name: name}))
        self.write(f"{name}/{name}.gguf", b"")
        for command in (["ls", self.src], ["ls", odd], ["check", "--values", self.src], ["diff", odd, self.model]):
            for flags in ([], ["--json"]):
                done = self.run_tensorfs(*command, *flags, status=None)
                self.assertRegex(done.stdout.decode(), r"\\(x1B|u001b)")
                self.assertNotRegex((done.stdout + done.stderr).decode(), "[\x1b\x9b\x07]")

    def test_good_progress_is_for_terminals_and_a_signal_cleans_up(self):
        size = 1 << 36
        huge = self.write(
            "huge.safetensors.gz", compress(sparse(size), "gzip") + compress(bytes(1 << 26), "gzip") * 1024
        )
        self.assertIn("indexing", self.on_terminal("index", huge, until=b"%)"))
        self.assertIn("reading a: ", self.on_terminal("cat", huge, "a", ":4", "--format", "csv", until=b"B"))
        os.truncate(self.write("huge.safetensors", sparse(size)), len(sparse(size)) + size)
        self.on_terminal("extract", self.src / "huge.safetensors", self.out, until=b"extracting")
        self.assertEqual(self.files(), {})
        self.assertEqual(self.run_tensorfs("index", self.model).stderr, b"")
        self.run_tensorfs("index", "-o", "cache_dir=none", self.model, status=2)

    def test_check_finds_each_fault(self):
        self.assertEqual(self.text("check", self.src), "m.safetensors: ok, 3 tensors, 1.0 KiB\n")
        data = encode({"a": Tensor("U8", [2 << 20], noise(2 << 20))})
        archive = bytearray(numpy.archive([("a.npy", numpy.encode("|u1", [99], b"x" * 99))]))
        archive[archive.index(b"xxxx")] ^= 1
        self.write("crc.npz", archive)
        self.write("tail.safetensors.gz", compress(data, "gzip")[:-1])
        self.write("cut.safetensors", data[:-1])
        errors = {model["path"]: "".join(model["errors"]) for model in self.parsed("check", self.src, status=1)}
        for path, cause in {
            "crc.npz": "checksum.*; download it again",
            "tail.safetensors.gz": "truncated.*; download it again, or .* -o verify=end",
            "cut.safetensors": "1 byte missing; download it again",
        }.items():
            self.assertRegex(errors[path], f"^{path}: .*{cause}$")
        self.assertRegex(
            self.text("check", self.src, status=1), "cut.safetensors: DAMAGED.*\n  cut.safetensors: truncated"
        )

    def test_check_values(self):
        rng = random.Random(1)
        many = [1e6 + rng.randrange(1000) / 8 for _ in range(100_000)]
        tensors = {"many": vector(*many), "zero": vector(0, -0.0), "six": Tensor("F6_E2M3", [4], b"abc")}
        for dtype, letter in {"I32": "i", "U32": "I", "I64": "q", "U64": "Q", "F64": "d", "I8": "b"}.items():
            tensors[dtype] = Tensor(dtype, [2], struct.pack(f"<2{letter}", -3 if letter.islower() else 3, 7))
        path = self.write("v.safetensors", encode(tensors))
        rows = {row["name"]: row for row in self.parsed("check", "--values", path, status=1)[0]["tensors"]}
        self.assertEqual((rows["many"]["min"], rows["many"]["max"]), (min(many), max(many)))
        self.assertAlmostEqual(rows["many"]["mean"], statistics.fmean(many), 6)
        self.assertAlmostEqual(rows["many"]["std"], statistics.pstdev(many), 6)
        self.assertEqual([name for name, row in rows.items() if row.get("all_zero")], ["zero"])
        self.assertEqual([row["mean"] for row in list(rows.values())[3:]], [2, 5, 2, 5, 2, 2])
        self.assertNotIn("█", self.text("check", "--values", path, "many"))
        self.assertRegex(self.on_terminal("check", "--values", path, "many"), "many .*[▆▇█]{16}")

        path = self.write("nan.safetensors", encode({"bad": vector(1, math.nan, -math.inf, math.inf, 3)}))
        self.run_tensorfs("check", path)
        self.assertRegex(self.text("check", "--values", path, status=1), "bad +F32 +1 +3 +2 +1 +1 +2 +not finite")

    def test_diff(self):
        same = {"a/w": vector(1, math.nan), "a/v": vector(2)}
        first = self.write("one/a.safetensors", encode(same))
        for name, data in {"b.gguf.xz": compress(gguf.encode(same), "xz"), "c.bin": af3.encode(same)}.items():
            self.assertEqual(self.text("diff", first.parent, self.write(name, data)), "")
        a = {"gone": vector(1), "shape": vector(1, 2), "dtype": vector(1, -2), "values": vector(3, 4, 1, 0)}
        b = {"new": vector(1), "shape": vector(1), "values": vector(3, 0, math.nan, 0)}
        b["dtype"] = Tensor("BF16", [2], b"\x80\x3f\x00\xc0")
        paths = [self.write(name, encode(tensors | same)) for name, tensors in (("a", a), ("b", b))]
        report = self.parsed("diff", *paths, status=1)
        rows = {row["name"]: row for row in report["differences"]}
        changes = {"gone": "removed", "shape": "shape", "dtype": "dtype", "values": "values", "new": "added"}
        self.assertEqual(({name: row["change"] for name, row in rows.items()}, report["same_count"]), (changes, 2))
        figures = ["changed_count", "max_difference", "rms_difference", "cosine", "nonfinite_count"]
        self.assertEqual([rows["values"][key] for key in figures], [2, 4, math.sqrt(16 / 3), 0.6, 1])
        self.assertEqual(rows["dtype"]["changed_count"], 0)
        self.assertRegex(
            self.text("diff", *paths, status=1), "shape +shape +F32 2 +F32 1 (.|\n)*5 different, 2 the same"
        )
        for trouble in (self.src, self.src / "nowhere", self.write("cut", encode(same)[:-1])):
            self.run_tensorfs("diff", first, trouble, status=2)


if __name__ == "__main__":
    harness.main()
