"""A tar or zip file as SOURCE."""

import json
import os
import re
import subprocess
import tarfile
import zipfile

import harness
from samples import Tensor, archive, compress, noise, numpy, safetensors, weights
from samples.archive import END, Link, header, member, padded, patched, tar, zipped

LAYER = safetensors.layer(0)
MODEL = safetensors.encode(LAYER)


def model_of(data):
    return safetensors.encode({"w": Tensor("U8", [len(data)], data)})


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


class Archives(harness.Case):
    def cat(self, source, path, status=0):
        return self.run_tensorfs("cat", source, path, status=status).stdout

    def assert_sound(self, source):
        """For an archive that holds no model."""
        done = self.run_tensorfs("check", source, status=2)
        self.assertRegex(done.stdout + done.stderr, rb"\A.*no models found.*\n\Z")

    def assert_damaged(self, source, words):
        verdict = "unsupported" if "unsupported" in words else "DAMAGED"
        self.assertRegex(self.run_tensorfs("check", source, status=1).stdout.decode(), f": {verdict},.*\n.*{words}")

    def test_good_names_that_ls_prints_are_sources(self):
        source = self.write("t.tgz", archive.archives()["pax.tgz"])
        (model,) = json.loads(self.run_tensorfs("ls", "--json", source).stdout)
        self.run_tensorfs("diff", source / model["path"], self.write("m.safetensors", MODEL))
        with self.mount(source / model["path"]) as mnt:
            self.assert_model(mnt, LAYER)
        for wrong in source / "config.json", source / "nothing/m.safetensors", self.src / "m.safetensors/x":
            self.run_tensorfs("ls", wrong, status=2)

    def test_good_every_kind_mounts_as_its_folder(self):
        for name, data in archive.archives().items():
            source = self.write(name, data)
            with self.subTest(name), self.mount(source) as mnt:
                self.assertEqual(set(os.listdir(mnt)), {".tensorfs", "config.json", "d" * 90, "empty", "hard", "sub"})
                self.assert_model(mnt / "sub/m.safetensors", LAYER)
                for path in ("config.json", "hard", "sub/soft"):
                    self.assertEqual((mnt / path).read_bytes(), b"{}\n")
                self.assertEqual((mnt / archive.LONG).read_bytes(), noise(700, "long"))
                self.assertEqual((mnt / "empty").read_bytes(), b"")
                self.assertAlmostEqual((mnt / "hard").stat().st_mtime, archive.MTIME, delta=14 * 3600)
                self.assertRegex(self.run_tensorfs("check", source).stdout, b"^sub/m.safetensors: ok.*\n$")

    def test_good_the_commands(self):
        source = self.write("a.tgz", archive.archives()["pax.tgz"])
        listed = json.loads(self.run_tensorfs("ls", "--json", source).stdout)
        self.assertEqual([model["path"] for model in listed], ["sub/m.safetensors"])
        self.run_tensorfs("diff", source, self.write("m.safetensors", MODEL))
        self.run_tensorfs("extract", source, self.tmp / "out")
        self.assertEqual((self.tmp / "out/sub/m.safetensors/layers.0.ids.bin").read_bytes(), LAYER["layers.0.ids"].data)

    def test_good_what_gnu_tar_writes(self):
        self.write("in/" + "n" * 99, b"text")
        os.link(self.src / "in" / ("n" * 99), self.src / "in/z")
        os.mkfifo(self.src / "in/fifo")
        for flags in (["-Hv7", "--exclude=fifo"], ["-Hposix"], ["-Hgnu", "-Vlabel", f"-g{self.tmp}/state"]):
            names = ["n" * 99, "z"] if "-Hv7" in flags else ["."]
            subprocess.run(["tar", "-cf", self.src / "a", *flags, "-C", self.src / "in", *names], check=True)
            self.assertEqual(self.cat(self.src / "a", "z"), b"text", flags)
            self.assert_sound(self.src / "a")

    def test_good_unusual_headers(self):
        plain = header("binary", tarfile.GNU_FORMAT)
        blocks = [
            tarfile.TarInfo.create_pax_global_header({"comment": "x"}),
            patched(plain, 124, b"\x80" + (3).to_bytes(11, "big")) + padded(b"abc"),
            header("sized", pax_headers={"size": "3"}) + padded(b"def"),
            member("twice", b"old") + member("link", Link("twice", hard=True)) + member("twice", b"new"),
            member("/absolute//./path", b"ghi"),
            member("L" * 200, b"jkl") + member("far", Link("L" * 200), tarfile.GNU_FORMAT),
        ]
        source = self.write("a.tar", b"".join(blocks) + bytes(512))
        found = [self.cat(source, path) for path in ("binary", "sized", "link", "twice", "absolute/path", "far")]
        self.assertEqual(found, [b"abc", b"def", b"old", b"new", b"ghi", b"jkl"])
        self.assert_sound(source)

    def test_good_models_stay_models_and_inner_archives_stay_files(self):
        data, _ = numpy.arrays()["plain"]
        self.assertEqual(self.cat(self.write("a.zip", zipped({"x.npy": data})), "raw/x.bin"), data[-240:])
        inner = tar({"GGUF/m.safetensors": MODEL})
        self.assertEqual(self.cat(self.write("outer.tar", tar({"a.tar": inner})), "a.tar"), inner)
        self.assertEqual(self.cat(self.write("a.tar", inner).parent, "a.tar"), inner)
        self.assertEqual(self.cat(self.src / "a.tar", "GGUF/m.safetensors/files/m.safetensors"), MODEL)

    def test_good_a_store_at_the_top_is_the_model(self):
        fields = {"zarr_format": 2, "shape": [4], "chunks": [2], "dtype": "|u1", "fill_value": 7, "order": "C"}
        store = {".zarray": json.dumps(fields | {"compressor": None, "filters": None}).encode(), "0": b"ab"}
        self.assertEqual(self.cat(self.write("z.tar", tar(store)), "raw/array.bin"), b"ab\7\7")
        self.cat(self.write("z.tar", tar(store | {"1": Link("../1")})), "raw/array.bin", status=2)
        cut = self.write("z.tar", tar(store).removesuffix(END))
        self.assertEqual(self.run_tensorfs("cat", "--length", 2, cut, "raw/array.bin").stdout, b"ab")
        self.assertNotIn(b"\7", self.cat(cut, "raw/array.bin", status=1))

    def test_good_links_stay_inside(self):
        secret = self.write("secret", b"secret")
        links = {"up": "../secret", "absolute": str(secret), "back": "../src/d/f", "loop": "loop", "dead": "x"}
        members = {"d/f": b"text", "e": Link("d"), "d/top": Link(".."), "via": Link("e/top/../secret")}
        members |= {name: Link(target) for name, target in links.items()}
        for source in (self.write("a.tar", tar(members)), self.write("a.zip", zipped(members))):
            with self.mount(source) as mnt:
                found = {str(path.relative_to(mnt)) for path in mnt.rglob("*")}
                self.assertEqual(found, {".tensorfs", ".tensorfs/stats.json", "errors.txt", "d", "d/f", "e", "e/f"})
                faults = re.findall(r"member (\w+) is a link that leads out", (mnt / "errors.txt").read_text())
                self.assertEqual(sorted(faults), ["absolute", "back", "up"])
            self.assert_damaged(source, "is a link that leads out of the archive; .*--dereference")

    def test_good_modes_are_no_wider_than_the_archives(self):
        source = self.write("a.tar", member("d/open", b"", mode=0o4777) + member("private", b"", mode=0o600) + END)
        source.chmod(0o640)
        with self.mount(source) as mnt:
            modes = [(mnt / path).stat().st_mode & 0o7777 for path in ("", "d", "d/open", "private")]
            self.assertEqual(modes, [0o550, 0o550, 0o440, 0o400])

    def test_good_a_second_listing_decodes_nothing(self):
        data = tar({f"{n}": noise(999, n) * 1500 for n in range(4)})
        for program in ("gzip", "xz"):
            source = self.write(f"{program}.tar", compress(data, program, "-1"))
            self.run_tensorfs("ls", source, status=2)
            with self.mount(source) as mnt:
                self.assertLess(self.stats(mnt)["bytes_decoded"], 1 << 20, program)
                self.assertTrue((mnt / "3").read_bytes() == noise(999, 3) * 1500)

    def test_good_members_come_in_the_order_of_the_archive(self):
        names = [f"{n * 37 % 100:02}" for n in range(100)]
        members = {name: noise(999, name) * 120 for name in names}
        for name, data in ("a.tar.xz", compress(tar(members), "xz", "-0")), ("a.tar", tar(members)):
            with self.subTest(name), self.mount(self.write(name, data), "cache_size=4M,cache_dir=none") as mnt:
                listed = [entry for entry in os.scandir(mnt) if entry.name != ".tensorfs"]
                self.assertEqual([entry.name for entry in listed], names)
                self.assertEqual(sorted(listed, key=os.DirEntry.inode), listed)
                self.assertLess(self.stats(mnt)["bytes_decoded"], 4 * 12_000_000)

    def test_good_listing_a_tar_under_zstd_skims_its_large_members(self):
        data = weights(8 << 20)
        for number in range(3):
            self.write(f"in/m{number}.safetensors", model_of(data))
        plain = subprocess.run(["tar", "-C", self.src / "in", "-c", "."], capture_output=True, check=True).stdout
        with self.mount(self.write("m.tar.zst", compress(plain, "zstd"))) as mnt:
            for number in range(3):
                self.assertEqual(os.listdir(mnt / f"m{number}.safetensors/raw"), ["w.bin"])
            self.assertLess(self.stats(mnt)["bytes_decoded"], len(plain) / 3)
        with self.mount(self.src / "m.tar.zst", "layout=plain") as mnt:
            self.assertTrue((mnt / "m1.safetensors").read_bytes() == model_of(data))

    def test_good_compressed_members_have_indexes_of_their_own(self):
        """The two agree in size, time and both ends, which is all that names an index."""
        data = [noise(300_000), flipped(noise(300_000), 150_000)]
        members = {f"{n}.safetensors.zst": compress(model_of(data[n]), "zstd", "--no-check") for n in (0, 1)}
        source = self.write("a.tar.gz", compress(tar(members), "gzip", "-1"))
        self.run_tensorfs("index", source)
        self.assertEqual(len([path for path in self.cache.rglob("*") if path.is_file()]), 3)
        for n in (0, 1):
            self.assertTrue(self.cat(source, f"{n}.safetensors.zst/raw/w.bin") == data[n])

    def test_good_a_replaced_archive(self):
        def version(text):
            return tar({"m.safetensors": model_of(text), "f": text, text.decode(): b""})

        source = self.write("a.tar", version(b"old"))
        with self.mount(source) as mnt, open(mnt / "f", "rb", buffering=0) as handle:
            self.assertEqual((mnt / "m.safetensors/raw/w.bin").read_bytes(), b"old")
            source.write_bytes(version(b"new"))
            with self.assertRaises(OSError):
                handle.read()
            self.assert_soon(lambda: (mnt / "new").exists())
            self.assertEqual((mnt / "f").read_bytes(), b"new")
            self.assertEqual((mnt / "m.safetensors/raw/w.bin").read_bytes(), b"new")
            self.assertNotIn("old", os.listdir(mnt))
            with open(mnt / "f", "rb") as kept:
                for text in b"one", b"two":
                    self.write("incoming", version(text)).rename(source)
                    self.assertEqual((mnt / "m.safetensors/raw/w.bin").read_bytes(), text)
                self.assertEqual(kept.read(), b"new")

    def test_bad_a_cut_archive_keeps_what_is_intact(self):
        last = safetensors.encode({name: Tensor("U8", [200_000], noise(200_000, name)) for name in "ab"})
        members = {"first.safetensors": MODEL, "last.safetensors": last}
        kinds = {"a.tar": tar(members), "a.zip": zipped(members), "b.zip": zipped(members, zipfile.ZIP_DEFLATED)}
        kinds |= {f"{program}.tar": compress(tar(members), program, "-1") for program in ("zstd", "gzip", "xz")}
        for name, data in kinds.items():
            source = self.write(name, data[:-50_000])
            with self.subTest(name), self.mount(source, "verify=end") as mnt:
                self.assert_fault(mnt, f"^{name}: truncated")
                self.assertIn(f"{name}: truncated", self.log.read_text())
                self.assert_model(mnt / "first.safetensors", LAYER)
                self.assert_fault(mnt / "last.safetensors", "truncated")
                self.assertTrue((mnt / "last.safetensors/raw/a.bin").read_bytes() == noise(200_000, "a"))
                self.assert_eio(mnt / "last.safetensors/raw/b.bin")
                self.assert_eio(mnt / "last.safetensors/files/last.safetensors")
                checked = self.run_tensorfs("check", source, status=1).stdout
                self.assertEqual(b"first.safetensors: ok" in checked, name in ("a.tar", "a.zip", "b.zip"))
                self.assertIn(b"truncated", self.run_tensorfs("ls", source, status=1).stderr)

    def test_bad_every_kind_cut_anywhere(self):
        for name, data in archive.archives().items():
            end = len(data) - (len(END) if data.endswith(END) else 1)
            for cut in (0, 100, end // 2, end):
                with self.subTest(name, cut=cut):
                    self.run_tensorfs("check", self.write(name, data[:cut]), status=1)

    def test_bad_checksums(self):
        members = {"m.safetensors": MODEL, "plain": noise(3000)}
        kinds = {"a.zip": zipped(members), "b.zip": zipped(members, zipfile.ZIP_DEFLATED)}
        for program in ("zstd", "gzip", "xz"):
            kinds[f"{program}.tar"] = compress(tar(members), program, "-1")
        # Listing jumps over the frame in the middle.
        whole = tar({"plain": noise(100_000) + noise(3000) + noise(200_000)})
        frames = (whole[:50_000], whole[50_000:250_000], whole[250_000:])
        kinds["frames.tar"] = b"".join(compress(frame, "zstd", f"--stream-size={len(frame)}") for frame in frames)
        for name, data in kinds.items():
            at = data.find(noise(3000)[2000:2010])
            with self.subTest(name):
                done = self.run_tensorfs("check", self.write(name, flipped(data, at if at > 0 else 3000)), status=1)
                self.assertIn(name.encode(), done.stdout + done.stderr)

    def test_bad_headers_hide_only_what_follows(self):
        good = member("later", b"text")
        cases = [
            (flipped(good, 3), "header at byte 1024 is damaged"),
            (bytes(512) + good[512:], "header at byte 1024 is damaged"),
            (bytes(4096) + good, "header at byte 1024 is damaged"),
            (bytes(5 << 20), "header at byte 1024 is damaged"),
            (patched(good[:512], 124, b"9"), "is damaged"),
            (patched(good[:512], 124, b"\x80\0\0\0\x7f" + b"\xff" * 7), "is damaged"),
            (member("x", b"99 path=y\n", type=b"x") + good, "is damaged"),
            (member("x", b"11 size=-1\n", type=b"x") + good, "is damaged"),
            (member("x", b"10 size=1\n", type=b"g") + good, "unsupported.*global pax header"),
            (header("x", type=b"L", size=17 << 20), "limit of 16"),
        ]
        for blocks, words in cases:
            source = self.write("a.tar", member("first", b"text") + blocks + END)
            self.assert_damaged(source, words)
            self.assertEqual(self.cat(source, "first"), b"text")
            self.cat(source, "later", status=1)

    def test_bad_members_are_left_out_by_name(self):
        cases = [
            (member("../x", b""), r'\.\./x is left out: its path holds "\.\."'),
            (member("x" * 256, b""), "limit of 255"),
            (member("x/" * 128 + "y", b""), "limit of 128"),
            (member(("x" * 99 + "/") * 41 + "y", b""), "limit of 4095"),
            (member("x", Link("y" * 4096)), "limit of 4095"),
            (member("x", b"", pax_headers={"path": "a\0b"}), "NUL"),
            (member("x", Link("../secret", hard=True)), "hard link"),
            (member("x", Link("tmp")) + member("x/y", b""), "no folder"),
            (member("x/y", b"") + member("x", b""), "a folder has its name"),
        ]
        for blocks, words in cases:
            source = self.write("a.tar", blocks + member("later", b"text") + END)
            self.assert_damaged(source, words)
            self.assertEqual(self.cat(source, "later"), b"text")

    def test_unsupported_sparse_members(self):
        for blocks in archive.sparse():
            source = self.write("a.tar", blocks + member("later", b"text") + END)
            self.assert_damaged(source, "member holes: unsupported: a sparse file")
            self.assertEqual(self.cat(source, "holes", status=1), b"")
            self.assertEqual(self.cat(source, "later"), b"text")


if __name__ == "__main__":
    harness.main()
