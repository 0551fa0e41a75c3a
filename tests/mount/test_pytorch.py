"""PyTorch files through a mount: what is read when. formats/test_pytorch.py has the rest."""

import contextlib
import os

import harness
from samples import compress, noise, weights
from samples import pytorch as pt
from samples.pytorch import Storage, view

W, TENSOR = pt.vector("w")


class Pytorch(harness.Case):
    def test_good_samples(self):
        made = pt.samples(self.src)
        with self.mount() as point:
            for sample in made:
                self.assert_model(point / sample.name, sample.tensors)
            for name in ("checkpoint.pt", "legacy.pth"):
                at = self.json(point / name / "meta/weights.whole.json")["source"]["offset"]
                self.assertEqual((self.src / name).read_bytes()[at : at + 240], noise(240, "base"))
                self.assertNotIn("offset", self.json(point / name / "meta/weights.turned.json")["source"])
        self.run_tensorfs("check", self.src / "script.pt")


class UnderZstd(harness.Case):
    """The header before a storage is read when the storage is."""

    def large(self, last=None):
        stored = {f"t{n}": weights(1 << 19, n) for n in range(48)}
        value = {name: view(Storage(data), [len(data) // 4]) for name, data in stored.items()}
        return stored, pt.encode(value | ({"last": last} if last else {}))

    def test_good_listing_decodes_little(self):
        stored, data = self.large()
        with self.mount(self.write("m.pt.zst", compress(data, "zstd"))) as point:
            self.assertEqual([path.stat().st_size for path in (point / "raw").iterdir()], [1 << 20] * 48)
            self.assertEqual(len(os.listdir(point / "meta")), 48)
            self.assertEqual(len((point / "tensors.tsv").read_text().splitlines()), 49)
            self.assertLess(self.stats(point)["bytes_decoded"], len(data) / 6)
            self.assertEqual(harness.read_at(point / "raw/t47.bin", 0, 99), stored["t47"][:99])
            for name in ("t30", "t7"):
                self.assertEqual(self.json(point / f"meta/{name}.json")["source"]["offset"], data.index(stored[name]))
                self.assertTrue((point / f"raw/{name}.bin").read_bytes() == stored[name])

    def test_bad_header_fails_its_storage_alone(self):
        data = pt.encode({"a": pt.vector(1)[0], "b": pt.vector(2)[0], "w": W})
        path = self.write("m.pt.zst", compress(data.replace(b"archive/data/1", b"archive/data/9", 1), "zstd"))
        fault = "m.pt.zst: member archive/data/1: its header is not where"
        for first in ("raw/b.bin", "meta/b.json"):
            with self.mount(path) as point:
                with contextlib.suppress(OSError):
                    (point / first).read_bytes()
                self.assert_soon((point / "errors.txt").exists)
                self.assert_fault(point, fault)
                self.assert_eio(point / "raw/b.bin")
                self.assertNotIn("offset", self.json(point / "meta/b.json")["source"])
                self.assertEqual((point / "raw/w.bin").read_bytes(), TENSOR.data)
        for command in (["check"], ["ls", "--json"]):
            done = self.run_tensorfs(*command, path, status=1)
            self.assertIn(fault.encode(), done.stdout + done.stderr)

    def test_bad_checksum_is_found_by_a_last_tensor_shorter_than_its_header(self):
        for last in (pt.vector(1, 1)[0], view(Storage(noise(16)), [2, 2], [1, 2])):
            stored, data = self.large(last)
            packed = compress(data, "zstd")
            path = self.write("m.pt.zst", packed[:-1] + bytes([packed[-1] ^ 1]))
            with self.mount(path, "cache_dir=none,verify=end") as point:
                self.assertTrue((point / "raw/t20.bin").read_bytes() == stored["t20"])
                self.assert_eio(point / "raw/last.bin")
                self.assert_fault(point, "checksum")


if __name__ == "__main__":
    harness.main()
