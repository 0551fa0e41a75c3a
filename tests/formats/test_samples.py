"""Every format's samples through the commands, which need no mount."""

import json

import harness
import samples
from samples import compress

# That is left out, so the commands exit with 1.
WITH_SPARSE_TENSOR = {"checkpoint.pt", "legacy.pth"}


class Samples(harness.Case):
    def setUp(self):
        super().setUp()
        self.samples = samples.write_all(self.src)

    def assert_sample(self, source, sample):
        status = int(sample.name in WITH_SPARSE_TENSOR)
        listed = json.loads(self.run_tensorfs("ls", "--json", source, status=status).stdout)
        found = {meta["name"]: (meta["dtype"], meta["shape"], meta["nbytes"]) for meta in listed}
        self.assertEqual(found, {name: (t.dtype, t.shape, len(t.data)) for name, t in sample.tensors.items()})
        out = self.tmp / "out" / source.name
        self.run_tensorfs("extract", source, out, status=status)
        for name, tensor in sample.tensors.items():
            self.assertTrue((out / f"{name}.bin").read_bytes() == tensor.data, f"{source}: {name} differs")

    def files(self):
        """The samples that are one file, not compressed."""
        for sample in self.samples:
            if (self.src / sample.name).is_file() and not sample.name.endswith((".zst", ".xz", ".gz")):
                yield sample, (self.src / sample.name).read_bytes()

    def test_good_a_folder_of_all_formats(self):
        models = json.loads(self.run_tensorfs("check", "--json", self.src, status=1).stdout)
        found = {model["path"]: (model["format"], model["tensor_count"]) for model in models}
        self.assertEqual(found, {sample.name: (sample.format, len(sample.tensors)) for sample in self.samples})
        self.assertEqual({model["path"] for model in models if not model["ok"]}, WITH_SPARSE_TENSOR)
        for sample in self.samples:
            name, tensor = max(sample.tensors.items(), key=lambda item: len(item[1].data))
            done = self.run_tensorfs("cat", "--offset", 1, self.src, f"{sample.name}/raw/{name}.bin")
            self.assertTrue(done.stdout == tensor.data[1:], sample.name)

    def test_good_every_tensor(self):
        for sample in self.samples:
            source = self.src / (sample.source or sample.name)
            if source.exists():
                with self.subTest(sample.name):
                    self.assert_sample(source, sample)

    def test_good_every_file_under_every_compression(self):
        for sample, data in self.files():
            for program, suffix in (("zstd", "zst"), ("xz", "xz"), ("gzip", "gz")):
                with self.subTest(sample.name, program=program):
                    self.assert_sample(self.write(f"packed/{sample.name}.{suffix}", compress(data, program)), sample)

    def test_bad_every_file_cut_short(self):
        for sample, data in self.files():
            with self.subTest(sample.name):
                done = self.run_tensorfs("check", self.write(f"cut/{sample.name}", data[: len(data) // 2]), status=1)
                self.assertIn(b"DAMAGED", done.stdout)


if __name__ == "__main__":
    harness.main()
