"""Pictures, statistics and values: png/, stats/, show, and what a terminal gets."""

import bisect
import concurrent.futures
import fcntl
import json
import math
import os
import pty
import random
import re
import signal
import statistics
import struct
import subprocess
import termios
import zlib

import harness
from samples import Tensor, compress, floats, noise, weights
from samples.safetensors import encode, frame

MAGENTA = (255, 0, 255)
GREEN = (0, 255, 0)
MIB = 1 << 20


def f32(shape, values):
    return Tensor("F32", shape, floats(*values))


class Png:
    def __init__(self, data):
        assert data[:8] == b"\x89PNG\r\n\x1a\n"
        self.chunks, at = {}, 8
        while at < len(data):
            (size,) = struct.unpack_from(">I", data, at)
            body = data[at + 4 : at + 8 + size]
            assert struct.unpack_from(">I", data, at + 8 + size) == (zlib.crc32(body),)
            self.chunks[body[:4]], at = body[4:], at + 12 + size
        self.width, self.height, _, self.kind = struct.unpack(">IIBB", self.chunks[b"IHDR"][:10])
        self.pixels = zlib.decompress(self.chunks[b"IDAT"])
        self.step = 1 if self.kind == 3 else 3
        assert len(self.pixels) == self.height * (1 + self.width * self.step) and b"IEND" in self.chunks

    def at(self, x, y):
        """The colour at these fractions of the width and the height."""
        start = int(y * self.height) * (1 + self.width * self.step) + 1 + int(x * self.width) * self.step
        if self.kind == 3:
            return tuple(self.chunks[b"PLTE"][3 * self.pixels[start] :][:3])
        return tuple(self.pixels[start : start + 3])

    def colours(self):
        rows = (self.pixels[y * (1 + self.width) + 1 :][: self.width] for y in range(self.height))
        return {tuple(self.chunks[b"PLTE"][3 * index :][:3]) for index in set(b"".join(rows))}


class Looking(harness.Case):
    def model(self, **tensors):
        return self.write("m.safetensors", encode(tensors))

    def cat(self, model, path):
        return self.run_tensorfs("cat", model, path).stdout

    def parsed(self, *args, status=0):
        return json.loads(self.run_tensorfs(*args, "--json", status=status).stdout)

    def on_terminal(self, *args, columns=80, **variables):
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        env = self.env | {"TERM": "xterm", "NO_COLOR": "", "COLORTERM": ""} | variables
        command = ["timeout", str(harness.TIME_LIMIT), harness.TENSORFS, *map(str, args)]
        with subprocess.Popen(command, stdout=theirs, stderr=subprocess.PIPE, env=env) as process:
            os.close(theirs)
            parts = []
            try:
                while True:
                    parts.append(os.read(ours, 65536))
            except OSError:
                os.close(ours)
            return b"".join(parts).decode().replace("\r", ""), process.stderr.read().decode()

    def test_good_a_matrix_fills_its_picture(self):
        model = self.model(w=f32([2, 3], [-1, 0, 1, math.nan, 0.5, -math.inf]))
        picture = Png(self.cat(model, "png/w.png"))
        self.assertEqual(picture.width * 2, picture.height * 3)
        self.assertGreater(picture.height, 256)
        blue, white, red = (picture.at(x, 0) for x in (0, 0.5, 0.999))
        self.assertTrue(blue[2] > blue[0] + 100 and red[0] > red[2] + 100 and min(white) > 240)
        self.assertEqual([picture.at(x, 0.999) == MAGENTA for x in (0, 0.5, 0.999)], [True, False, True])
        self.assertTrue(picture.chunks[b"tEXt"].startswith(b"Scale\0-1 (blue) to 1 (red)"))
        palette = picture.chunks[b"PLTE"]
        self.assertEqual([tuple(palette[at : at + 3]) for at in range(0, len(palette), 3)].count(MAGENTA), 1)

    def test_good_shrinking_hides_nothing(self):
        rows, columns = 2100, 1500
        data = bytearray(weights(rows * columns))
        for row, column, value in (2099, 0, 1e4), (1000, 777, math.nan), (3, 1499, -1e4):
            struct.pack_into("<H", data, 2 * (row * columns + column), struct.unpack("<I", floats(value))[0] >> 16)
        picture = Png(self.cat(self.model(w=Tensor("BF16", [rows, columns], bytes(data))), "png/w.png"))
        self.assertEqual((picture.width, picture.height), (1024, 1024))
        self.assertEqual(picture.at(777 / columns, 1000 / rows), MAGENTA)
        extremes = [picture.at(0, 2099 / rows), picture.at(1499 / columns, 3 / rows)]
        self.assertEqual(set(extremes), set(sorted(picture.colours(), key=sum)[:2]))
        self.assertGreater(len(picture.colours()), 100)

    def test_good_every_shape_shows_every_place(self):
        chance = random.Random(1)
        shapes = [[], [1], [33], [5000], [1, 70], [3000, 1], [8, 3, 7, 7], [40, 30, 3], [7, 9, 2000], [700, 2, 3, 3]]
        shapes += [[chance.choice([1, 2, 3, 17]) for _ in range(chance.randint(1, 5))] for _ in range(12)]
        tensors = {}
        for number, shape in enumerate(shapes):
            for place in 0, math.prod(shape) - 1:
                data = bytearray(4 * math.prod(shape))
                data[4 * place : 4 * place + 4] = floats(math.inf)
                tensors[f"{number}-{place}"] = Tensor("F32", shape, bytes(data))
        self.run_tensorfs("extract", "--view", "png", self.model(**tensors), self.tmp / "out")
        for name in tensors:
            picture = Png((self.tmp / f"out/{name}.png").read_bytes())
            self.assertLessEqual(max(picture.width, picture.height), 1024)
            self.assertIn(MAGENTA, picture.colours(), name)

    def test_good_a_lone_nan_is_marked_and_hides_no_outlier(self):
        data = bytearray(floats(1, -1) * (512 * 1024))
        struct.pack_into("<2f", data, 4 * (300 * 1024 + 700), math.nan, 1e4)
        model = self.model(w=Tensor("F32", [1024, 1024], bytes(data)), sound=f32([2, 2], [1, 2, 3, 4]))
        picture = Png(self.cat(model, "png/w.png"))
        line = [picture.at(x / 1024, 300 / 1024) for x in range(1024)]
        self.assertEqual([line[x] for x in (670, 690, 700, 710, 730)], [GREEN, MAGENTA, MAGENTA, MAGENTA, GREEN])
        self.assertLess(sum(line[701]), 100)
        self.assertFalse({GREEN, MAGENTA} & {*line[:600], *Png(self.cat(model, "png/sound.png")).colours()})

    def test_good_a_terminal_shows_the_size_of_a_large_matrix(self):
        chance = random.Random(4)
        values = [chance.choice([-1, 1]) * (1 if n % 800 < 400 else 3) for n in range(200 * 800)]
        values[-1] = 20
        model = self.model(w=f32([200, 800], values))
        for colours, pattern in ("truecolor", r"8;2;\d+;(\d+);\d+m"), ("", r"8;5;(\d+)m"):
            lines = self.on_terminal("show", model, "w", COLORTERM=colours)[0].splitlines()
            rows = [[int(light) for light in re.findall(pattern, line)] for line in lines if "▀" in line]
            small, large, outlier = rows[0][0], rows[0][-1], rows[-1][-1]
            self.assertEqual(rows[:-1], [[small] * 80 + [large] * 80] * 19)
            self.assertGreater(small, large)
            self.assertGreater(large, outlier)

    def test_good_images(self):
        colours = [(n, 255 - n, 7) for n in range(100)]
        planes = bytes([255]) * 200 + bytes(200) + bytes([255]) * 200
        model = self.model(
            frames=Tensor("U8", [100, 20, 300, 3], b"".join(bytes(colour) * 6000 for colour in colours)),
            planar=Tensor("U8", [3, 10, 20], planes),
            grey=Tensor("U8", [9, 8, 1], bytes(range(72))),
        )
        sheet, planar, grey = (Png(self.cat(model, f"png/{name}.png")) for name in ("frames", "planar", "grey"))
        self.assertEqual([sheet.at(0, 0), sheet.at(0.999, 0.999)], [colours[0], colours[99]])
        self.assertEqual((planar.at(0.5, 0.5), planar.width / planar.height), ((255, 1, 255), 2))
        self.assertEqual(grey.at(0.999, 0.999), (71, 71, 71))

    def test_good_statistics_cover_every_finite_value(self):
        chance = random.Random(2)
        ramp = [n * 1e-3 * chance.random() - 20 for n in range(150_000)]
        ramp[100_017], ramp[140_000], ramp[5] = math.nan, math.inf, 0
        cases = {
            "ramp": ("F32", "f", [1500, 100], ramp),
            "offset": ("F32", "f", [70_001], [1e6 + chance.random() for _ in range(70_001)]),
            "cancelling": ("F32", "f", [1002], [1e9, -1e9] + [0.001] * 1000),
            "huge": ("F64", "d", [4], [-1.7e308, 1.7e308, -5e-324, 0]),
            "tiny": ("F64", "d", [2], [-5e-324, 1e-310]),
            "constant": ("F32", "f", [3], [2.5] * 3),
            "bytes": ("I8", "b", [200], list(range(-100, 100))),
            "long": ("I64", "q", [2], [-(2**63), 2**62]),
        }
        packed = {name: struct.pack(f"<{len(case[3])}{case[1]}", *case[3]) for name, case in cases.items()}
        model = self.model(**{name: Tensor(case[0], case[2], packed[name]) for name, case in cases.items()})
        rows = {row["name"]: row for row in self.parsed("check", "--values", model, status=1)[0]["tensors"]}
        for name, (_, code, _, given) in cases.items():
            found = json.loads(self.cat(model, f"stats/{name}.json"))
            values = [value for value in struct.unpack(f"<{len(given)}{code}", packed[name]) if math.isfinite(value)]
            edges, counts = found["histogram"]["edges"], [0] * len(found["histogram"]["counts"])
            for value in values:
                counts[bisect.bisect(edges, value) - 1] += 1
            self.assertEqual(found["histogram"]["counts"], counts, name)
            self.assertTrue(edges[0] <= min(values) and max(values) < edges[-1] and edges == sorted(set(edges)))
            self.assertEqual(found | rows[name], found)
            self.assertEqual(
                [found[key] for key in ("min", "max", "zero_count")], [min(values), max(values), values.count(0)]
            )
            self.assertEqual(found["first_nonfinite"], [1000, 17] if name == "ramp" else None)
            if code == "f":
                self.assertAlmostEqual(found["mean"], statistics.fmean(values), places=8)
                self.assertTrue(math.isclose(found["std"], statistics.pstdev(values), rel_tol=1e-10), name)

    def test_good_sizes_are_free_and_each_file_is_made_once(self):
        tensors = {"a": Tensor("BF16", [2000, 2000], weights(4_000_000)), "a.png/b": f32([1], [1]), "e": f32([0], [])}
        with self.mount(self.model(**tensors), "cache_size=1M,cache_dir=none") as mnt:
            self.assertEqual(os.listdir(mnt / "png"), ["a.png", "a%2Epng", "e.png"])
            self.assertEqual(os.listdir(mnt / "raw/a%2Epng"), ["b.bin"])
            paths = [mnt / "png/a.png", mnt / "stats/a.json", mnt / "png/a%2Epng/b.png", mnt / "stats/e.json"]
            sizes = [path.stat().st_size for path in paths]
            self.assertLess(self.stats(mnt)["source_bytes_read"], 10_000)
            with concurrent.futures.ThreadPoolExecutor(8) as pool:
                for path, size in zip(paths, sizes, strict=True):
                    self.assertEqual({len(data) for data in pool.map(type(path).read_bytes, [path] * 8)}, {size})
            self.assertLess(self.stats(mnt)["source_bytes_read"], 2 * 8_000_000 + 10_000)
        with self.mount(self.src / "m.safetensors", "views=png") as mnt:
            self.assertEqual(sorted(os.listdir(mnt)), [".tensorfs", "model.json", "png", "tensors.tsv"])

    def test_bad_damage_gives_no_picture_and_a_wait_can_be_ended(self):
        packed = bytearray(compress(encode({"w": Tensor("U8", [2 * MIB], noise(2 * MIB))}), "zstd"))
        packed[-1] ^= 1
        self.write("bad.safetensors.zst", packed)
        header = frame({"w": {"dtype": "U8", "shape": [1 << 40], "data_offsets": [0, 1 << 40]}})
        os.truncate(self.write("huge.safetensors", header), len(header) + (1 << 40))
        with self.mount() as mnt:
            for path in "png/w.png", "stats/w.json":
                self.assert_eio(mnt / "bad.safetensors.zst" / path)
                with subprocess.Popen(["cat", mnt / "huge.safetensors" / path], stdout=subprocess.DEVNULL) as reader:
                    self.assert_soon(lambda: self.stats(mnt)["waiting_reads"])
                    reader.send_signal(signal.SIGINT)
                    self.assertEqual(reader.wait(20), -signal.SIGINT)
                self.assert_soon(lambda: not self.stats(mnt)["waiting_reads"])

    def test_good_slices_are_those_of_python(self):
        def select(values, indices):
            if not indices:
                return values
            if isinstance(indices[0], int):
                return select(values[indices[0]], indices[1:])
            return [select(item, indices[1:]) for item in values[indices[0]]]

        chance = random.Random(3)
        nested = [[[2**60 + (a * 5 + b) * 6 + c for c in range(6)] for b in range(5)] for a in range(4)]
        model = self.model(w=Tensor("I64", [4, 5, 6], struct.pack("<120q", *range(2**60, 2**60 + 120))))
        for _ in range(60):
            bounds = [None, None, *range(-7, 8)]
            indices = [
                chance.randint(-4, 3)
                if chance.random() < 0.3
                else slice(chance.choice(bounds), chance.choice(bounds), chance.choice([None, None, -1, 2, -3]))
                for _ in range(chance.randint(1, 3))
            ]
            words = [
                str(i) if isinstance(i, int) else f"{i.start}:{i.stop}:{i.step}".replace("None", "") for i in indices
            ]
            self.assertEqual(self.parsed("show", model, "w", ",".join(words))["values"], select(nested, indices), words)
        self.assertEqual(
            self.parsed("show", model, "w", "[..., -1]")["values"], select(nested, [slice(None)] * 2 + [-1])
        )
        for wrong in "4", "0,0,0,0", "::0", "a", "1:2:3:4", "[1", "...,...", ",", "1 2":
            self.run_tensorfs("show", model, "w", wrong, status=2)

    def test_good_show(self):
        values = list(range(2000))
        values[1203] = math.nan
        model = self.model(**{"h.1.attn.w": f32([40, 50], values), "h.1.mlp.w": Tensor("BOOL", [], b"\1")})
        text = self.run_tensorfs("show", model, "h.1.attn.w").stdout.decode()
        self.assertIn("nan at [24, 3]", text)
        self.assertIn("[[   0    1    2 ...   47   48   49]\n [  50", text)
        self.assertIn("149]\n ...\n [1850", text)
        part = self.parsed("show", model, "h.1.attn.w", "24:26,2:4")
        self.assertEqual((part["values"], part["max"]), ([[1202, "NaN"], [1252, 1253]], 1253))
        self.assertEqual((part["first_nonfinite"], part["nonfinite_places"]), ([0, 1], [[24, 3]]))
        self.assertIs(self.parsed("show", self.src, "h.1.mlp.w")["values"], True)
        self.assertRegex(self.run_tensorfs("show", model, "1.MLP", status=2).stderr, b"nearest are h.1.mlp.w, h")
        self.assertIn("5;201m", self.on_terminal("show", model, "h.1.attn.w")[0])
        self.assertIn("2;255;0;255m", self.on_terminal("show", model, "h.1.attn.w", COLORTERM="truecolor")[0])
        self.assertNotIn("\x1b", text + self.on_terminal("show", model, "h.1.attn.w", NO_COLOR="1")[0])

    def test_good_a_slice_reads_only_itself(self):
        header = frame({"w": {"dtype": "F16", "shape": [1 << 20, 1 << 19], "data_offsets": [0, 1 << 40]}})
        os.truncate(self.write("huge.safetensors", header), len(header) + (1 << 40))
        self.assertEqual(self.parsed("show", self.src, "w", "1000:1002,::-262144")["values"], [[0, 0], [0, 0]])


if __name__ == "__main__":
    harness.main()
