"""GGUF files through a mount. formats/test_gguf.py has what needs none."""

import harness
from samples import Tensor, compress, gguf


class Gguf(harness.Case):
    def test_good_samples(self):
        made = gguf.samples(self.src)
        with self.mount() as point:
            for sample in made:
                with self.subTest(sample.name):
                    self.assert_model(point / sample.name, sample.tensors)
                    self.assertEqual(self.json(point / sample.name / "model.json")["format"], "gguf")
            for name in "types.gguf", "split.gguf", "vocabulary.gguf":
                self.assertEqual(self.json(point / name / "model.json")["warnings"], [])

    def test_good_listing_decodes_only_the_header(self):
        size = 64 << 20
        self.write("m.gguf.gz", compress(gguf.encode({"w": Tensor("I8", [size], bytes(size))}), "gzip", "-1"))
        with self.mount() as point:
            self.assertEqual((point / "m.gguf.gz/raw/w.bin").stat().st_size, size)
            self.assertLess(self.stats(point)["bytes_decoded"], size / 4)


if __name__ == "__main__":
    harness.main()
