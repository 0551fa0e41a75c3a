"""cat, of a path and of a tensor."""

import ast
import contextlib
import itertools
import json
import math
import os
import pty
import random
import signal
import struct
import subprocess

import harness
from samples import Tensor, compress, floats, gguf, noise, numpy
from samples.quantised import fp8, gptq, vector
from samples.safetensors import encode, frame, layer

CODES = {"F16": "e", "F32": "f", "F64": "d", "I8": "b", "U16": "H", "I32": "i", "I64": "q"}


def pack(dtype, values):
    return struct.pack(f"<{len(values)}{CODES[dtype]}", *values)


def random_index(rng, length):
    """One axis of a slice: its text, the positions that it takes, and whether the axis stays."""
    if rng.random() < 0.2:
        at = rng.randrange(-length, length)
        return str(at), [at % length], False
    bounds = [rng.choice([None, None, rng.randint(-length - 1, length + 1)]) for _ in range(2)]
    bounds.append(rng.choice([None, None, 2, -1, -3]))
    return ":".join("" if bound is None else str(bound) for bound in bounds), range(length)[slice(*bounds)], True


class Cat(harness.Case):
    def model(self, **tensors):
        return self.write("m.safetensors", encode(tensors))

    def cat(self, *args):
        return self.run_tensorfs("cat", *args).stdout

    def assert_refused(self, *args, words, status=2):
        done = self.run_tensorfs("cat", *args, status=status)
        self.assertEqual(done.stdout, b"")
        self.assertIn(words, done.stderr.decode())

    def test_good_paths(self):
        source, data = self.model(**layer(0)), layer(0)["layers.0.weight"].data
        ranges = {"": data, "--offset 7 --length 1K": data[7:], "--length=3": data[:3], "--offset 1G": b""}
        for flags, expected in ranges.items():
            self.assertEqual(self.cat(*flags.split(), self.src, "m.safetensors/raw/layers.0.weight.bin"), expected)
            self.assertEqual(self.cat(*flags.split(), self.src, "layers.0.weight"), expected)
        self.assertEqual(json.loads(self.cat(source, "/model.json"))["tensor_count"], 3)
        for wrong in ("raw", "raw/nothing.bin", "model.json/x", "../m.safetensors"):
            self.assert_refused(source, wrong, words="raw/NAME.bin")
        for place in source, self.src:
            self.assert_refused(place, "layers.0.wieght", words="layers.0.weight")
        self.assert_refused("--offset", "-1", source, "model.json", words="--offset")
        source.write_bytes(source.read_bytes()[:-1])
        for name in "raw/layers.0.ids.bin", "layers.0.ids":
            self.assert_refused(source, name, words="truncated", status=1)

    def test_good_a_file_of_the_tree_comes_before_a_tensor(self):
        source = self.model(**{name: vector("F32", [7]) for name in ("model.json", "raw", "meta/ends")})
        self.assertIn(b"tensor_count", self.cat(source, "model.json"))
        for args in ["model.json", ":"], ["raw"], ["meta/ends"]:
            self.assertEqual(self.cat(source, *args), floats(7))

    def test_good_random_excerpts(self):
        rng = random.Random(1)
        for _ in range(80):
            stored, shape = rng.choice(list(CODES)), [rng.randint(1, 9) for _ in range(rng.randint(0, 4))]
            values = [rng.randrange(128) / (8 if stored[0] == "F" else 1) for _ in range(math.prod(shape))]
            values = values if stored[0] == "F" else list(map(int, values))
            axes = [random_index(rng, length) for length in shape]
            strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
            steps = [[at * stride for at in taken] for (_, taken, _), stride in zip(axes, strides, strict=True)]
            kept = [axis for axis, (_, _, stays) in enumerate(axes) if stays]
            dtype, form = rng.choice([stored, "F16", "F32", "F64"]), rng.choice(["raw", "npy", "csv", "hex"])
            args = ["--format", form] + ["--dtype", dtype.lower()] * (dtype != stored)
            if len(kept) > 1 and rng.random() < 0.6:
                args.append("--transpose")
                steps[kept[-1]], steps[kept[-2]] = steps[kept[-2]], steps[kept[-1]]
            wanted = [values[sum(place)] for place in itertools.product(*steps)]
            part = tuple(len(steps[axis]) for axis in kept)
            source = self.model(w=Tensor(stored, shape, pack(stored, values)))
            with self.subTest(stored=stored, shape=shape, axes=axes, args=args):
                found = self.cat(source, "w", ",".join(text for text, _, _ in axes), *args)
                self.assert_form(found, form, dtype, part, wanted)

    def assert_form(self, found, form, dtype, shape, values):
        if form == "csv":
            columns = max(shape[-1], 1) if shape else 1
            rows = [values[at : at + columns] for at in range(0, len(values), columns)]
            self.assertEqual([list(map(float, line.split(b","))) for line in found.splitlines()], rows)
        elif form == "hex":
            self.assertEqual(found.decode(), "".join(pack(dtype, [value])[::-1].hex() + "\n" for value in values))
        else:
            if form == "npy":
                header, found = found[10:].split(b"\n", 1)
                self.assertEqual(ast.literal_eval(header.decode())["shape"], shape)
            self.assertEqual(found, pack(dtype, values))

    def test_good_csv_reads_back_exactly(self):
        doubles = [0.1, -5e-324, 1.7976931348623157e308, math.inf, -0.0] * 2000
        source = self.model(
            d=Tensor("F64", [5, 2000], pack("F64", doubles)),
            f=Tensor("F32", [2], floats(0.1) + b"\xff" * 4),
            i=Tensor("I64", [2], pack("I64", [-(2**63), 2**63 - 1])),
            c=Tensor("C64", [1], floats(1, -2)),
        )
        lines = self.cat(source, "d", "--format=csv").splitlines()
        self.assertTrue(pack("F64", [float(x) for line in lines for x in line.split(b",")]) == pack("F64", doubles))
        self.assertEqual(self.cat(source, "f", "--format=csv"), b"0.10000000149011612,nan\n")
        self.assertEqual(self.cat(source, "i", "--format=csv"), b"-9223372036854775808,9223372036854775807\n")
        self.assertEqual(self.cat(source, "c", "--format=csv"), b"1-2j\n")

    def test_good_a_closed_pipe_ends_it_quietly(self):
        source = self.model(w=Tensor("U8", [1 << 20], noise(1 << 20)))
        command = [harness.TENSORFS, "cat", "--format=csv", source, "w"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=self.env) as process:
            process.stdout.close()
            self.assertEqual((process.stderr.read(), process.wait(harness.TIME_LIMIT)), (b"", -signal.SIGPIPE))

    def test_good_rounding_is_to_even_and_done_once(self):
        halves = struct.unpack("<31744e", struct.pack("<31744H", *range(31744)))
        ties = [(low + high) / 2 for low, high in itertools.pairwise(halves)]
        close = [sign * tie * (1 + step) for tie in ties[::7] for step in (-1e-12, 1e-12) for sign in (1, -1)]
        edges = floats(1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-23, -math.inf) + struct.pack("<I", 0x7F800001)
        source = self.model(
            ties=Tensor("F32", [len(ties)], pack("F32", ties)),
            close=Tensor("F64", [len(close)], pack("F64", close)),
            edges=Tensor("F32", [5], edges),
            wide=Tensor("I64", [1], pack("I64", [2**60 + 2**36 + 1])),
        )
        self.assertTrue(self.cat(source, "ties", "--dtype", "half") == pack("F16", ties))
        self.assertEqual(
            self.cat(source, "ties", "--dtype=F16", "--offset=999", "--length=4"), pack("F16", ties)[999:1003]
        )
        self.assertTrue(self.cat(source, "close", "--dtype", "float16") == pack("F16", close))
        self.assertTrue(self.cat(source, "close", "--dtype", "<f4") == pack("F32", close))
        self.assertEqual(self.cat(source, "edges", "3:", "--dtype=f16", "--format=hex"), b"fc00\n7e00\n")
        self.assertEqual(self.cat(source, "edges", "--dtype=bf16", "--format=hex"), b"3f80\n3f82\n3f81\nff80\n7fc0\n")
        self.assertEqual(self.cat(source, "wide", "--dtype=f32"), floats(2**60 + 2**37))

    def test_bad_overflow_counts_only_inside_the_slice(self):
        source = self.model(w=vector("F32", [65519, -65520, 3.4e38]), d=Tensor("F64", [1], pack("F64", [1e39])))
        self.assertEqual(self.cat(source, "w", ":1", "--dtype=f16"), pack("F16", [65504]))
        self.assert_refused(source, "w", "--dtype=f16", words="holds -65520", status=1)
        self.assert_refused(source, "w", "--dtype=bf16", words="holds 3.4e+38", status=1)
        self.assert_refused(source, "d", "--dtype=f32", words="holds 1e+39", status=1)

    def test_good_block_types_are_float32(self):
        source = self.write("m.gguf", gguf.encode({"q": gguf.blocks("Q8_0", 3)}))
        whole = self.cat(source, "f32/q.bin")
        self.assertEqual(self.cat(source, "q"), whole)
        self.assertEqual(self.cat(source, "q", "-1, -5:"), whole[-20:])

    def test_bad_codes_are_not_cast_as_weights(self):
        model = fp8()
        for name, data in model.files().items():
            self.write(name, data)
        self.assertEqual(self.cat(self.src, "p.weight"), model.parts["p.weight"].data)
        self.assertEqual(self.cat(self.src, "p.weight", "--dequantize"), model.weight.data)
        for flag in "--dtype=f16", "--format=npy", "--format=csv":
            self.assert_refused(self.src, "p.weight", flag, words="--dequantize")

    def test_good_transposing_what_is_stored_transposed(self):
        model = gptq()
        for name, data in model.files().items():
            self.write(name, data)
        (rows, columns), data = model.weight.shape, model.weight.data
        found = self.cat("-o", "cache_size=1M", self.src, "p.weight", "--dequantize", "--transpose")
        self.assertEqual(found, numpy.gather(data, 4, [columns, rows], [1, columns]))

    def test_bad_requests(self):
        source = self.model(w=vector("F32", [1]), six=Tensor("F6_E2M3", [4], b"abc"), c=Tensor("C64", [1], bytes(8)))
        self.assertEqual(self.cat(source, "six"), b"abc")
        for args, words in {
            "w --transpose": "two axes",
            "w 1": "outside axis 0",
            "w --dtype=i8": "--dtype takes",
            "w --dtype=bf16 --format=npy": "NumPy has no bfloat16",
            "w --format=csv --length=1": "takes a SLICE",
            "six 0": "unknown",
            "six --format=hex": "unknown",
            "c --dtype=f32": "cannot become",
        }.items():
            self.assert_refused(source, *args.split(), words=words)

    def test_good_only_the_rows_of_the_slice_are_read(self):
        rows, row_bytes = 1 << 24, 1 << 16
        header = frame({"w": {"dtype": "F16", "shape": [rows, row_bytes // 2], "data_offsets": [0, rows * row_bytes]}})
        with self.write("m.safetensors", header).open("r+b") as file:
            file.truncate(len(header) + rows * row_bytes)
            file.seek(-4, os.SEEK_END)
            file.write(pack("F16", [1, 2]))
        found = self.cat(self.src / "m.safetensors", "w", "-2:,-2:", "--transpose", "--dtype=f32")
        self.assertEqual(found, floats(0, 1, 0, 2))

    def test_good_transposing_more_than_the_cache(self):
        data, rows, columns = noise(3 << 20), 1536, 2048
        source = self.write("m.safetensors.zst", compress(encode({"w": Tensor("U8", [rows, columns], data)}), "zstd"))
        found = self.cat("-o", "cache_size=1M", source, "w", "::-1", "--transpose")
        self.assertTrue(found == b"".join(data[column::columns][::-1] for column in range(columns)))

    def test_bad_binary_output_to_a_terminal(self):
        source = self.model(w=Tensor("U8", [2], b"ab"))
        for args, status in {"w": 2, "raw/w.bin": 2, "npy/w.npy": 2, "w --format=hex": 0, "meta/w.json": 0}.items():
            master, slave = pty.openpty()
            command = [harness.TENSORFS, "cat", source, *args.split()]
            done = subprocess.run(
                command, stdout=slave, env=self.env, stderr=subprocess.PIPE, timeout=harness.TIME_LIMIT, check=False
            )
            os.close(slave)
            shown = b""
            with open(master, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
                shown = terminal.read(4096)
            self.assertEqual(
                (done.returncode, bool(shown), b"terminal" in done.stderr), (status, not status, bool(status))
            )


if __name__ == "__main__":
    harness.main()
