"""Work that holds much memory takes turns across the whole mount, and small work passes large."""

import json
import math
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import harness
from samples import noise, numpy
from samples.safetensors import frame

MIB = 1 << 20


class Admission(harness.Case):
    def sparse(self, name, start, size):
        os.truncate(self.write(name, start), size)

    def sparse_model(self, name, **shapes):
        header, end = {}, 0
        for key, shape in shapes.items():
            header[key] = {"dtype": "U8", "shape": shape, "data_offsets": [end, end := end + math.prod(shape)]}
        self.sparse(name, frame(header), len(frame(header)) + end)

    def read_at_once(self, paths, cache_mib):
        with self.mount(options=f"cache_size={cache_mib}M,cache_dir=none,threads=2") as mnt:
            with ThreadPoolExecutor(len(paths)) as pool:
                starts = list(pool.map(lambda path: harness.read_at(mnt / path, 0, 4), paths))
            if not harness.SANITIZED:
                self.assertLess(harness.resident_bytes(self.daemon, "VmHWM"), (cache_mib + 64) * MIB)
        return starts

    def test_good_readers_of_transposed_tensors_stay_within_the_bound(self):
        header = numpy.encode("<u8", [2048, 4096], b"", fortran=True)
        for number in range(16):
            self.sparse(f"{number}.npy", header + noise(4, number), len(header) + 64 * MIB)
        starts = self.read_at_once([f"{number}.npy/raw/array.bin" for number in range(16)], 64)
        self.assertEqual(starts, [noise(4, number) for number in range(16)])

    def test_good_pictures_of_many_models_stay_within_the_bound(self):
        for number in range(32):
            self.sparse_model(f"{number}.safetensors", w=[1024, 2048])
        starts = self.read_at_once([f"{number}.safetensors/png/w.png" for number in range(32)], 8)
        self.assertEqual(set(starts), {b"\x89PNG"})

    def test_good_small_work_passes_large(self):
        self.sparse_model("m.safetensors", small=[16], middling=[1024, 2048], **{str(n): [1 << 38] for n in range(5)})
        with self.mount(self.src / "m.safetensors", "cache_size=8M") as mnt:
            readers = [subprocess.Popen(["cat", mnt / f"png/{n}.png"], stdout=subprocess.DEVNULL) for n in range(5)]
            try:
                self.assert_soon(lambda: self.stats(mnt)["waiting_reads"] >= 5)
                self.assertEqual(json.loads((mnt / "stats/small.json").read_bytes())["zero_count"], 16)
                self.assertEqual(harness.read_at(mnt / "png/middling.png", 0, 4), b"\x89PNG")
                self.assertEqual([reader.poll() for reader in readers], [None] * 5)
            finally:
                for reader in readers:
                    reader.kill()
                    reader.wait()


if __name__ == "__main__":
    harness.main()
