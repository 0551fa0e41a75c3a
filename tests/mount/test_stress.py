"""Sixteen threads read and fault on every format through a tiny cache. STRESS_SECONDS sets how long."""

import os
import subprocess
import time

import harness
from samples import Tensor, af3, compress, gguf, noise, numpy, pytorch, safetensors, vxz, weights, zarr

SECONDS = int(os.environ.get("STRESS_SECONDS", "5"))
MIB = 1 << 20


class Stress(harness.Case):
    def write_models(self):
        """Returns the bytes that each path of the mount must have."""
        tensor = Tensor("BF16", [1536, 1024], weights(1536 * 1024))
        data = safetensors.encode({"w": tensor})
        square = Tensor("U8", [1500, 1500], noise(1500 * 1500))
        columns = b"".join(square.data[column::1500] for column in range(1500))
        voxels, attributes = vxz.encode(
            vxz.scatter(20000, (0, 0, 0), (40, 40, 40)), vxz.Style("neighbor", "as_is", "zstd")
        )
        array = numpy.encode("|u1", square.shape, square.data)
        files = {
            "a.safetensors": (data, "w", tensor.data),
            "a.safetensors.zst": (compress(data, "zstd"), "w", tensor.data),
            "b.safetensors.zst": (compress(data, "zstd", "-9"), "w", tensor.data),
            "a.safetensors.xz": (compress(data, "xz", "-0", "--block-size=2MiB"), "w", tensor.data),
            "a.gguf.gz": (compress(gguf.encode({"w": tensor}), "gzip", "-1"), "w", tensor.data),
            "a.bin.zst": (compress(af3.encode({"s/w": tensor}), "zstd"), "s/w", tensor.data),
            "a.npy": (numpy.encode("|u1", square.shape, square.data, fortran=True), "array", columns),
            "a.npz": (numpy.archive([("w.npy", array)], numpy.DEFLATED), "w", square.data),
            "a.pt": (pytorch.encode(pytorch.vector(0, MIB // 2)[0]), "tensor", pytorch.vector(0, MIB // 2)[1].data),
            "a.vxz": (voxels, "coord", attributes["coord"].data),
        }
        for name, (content, _, _) in files.items():
            self.write(name, content)
        zarr.write(self.src / "a.zarr", zarr.array_v2(square, [400, 700], compressor={"id": "zlib"}))
        widened = bytearray(2 * len(tensor.data))
        widened[2::4], widened[3::4] = tensor.data[::2], tensor.data[1::2]
        expected = {f"{name}/raw/{inner}.bin": content for name, (_, inner, content) in files.items()}
        return expected | {"a.zarr/raw/array.bin": square.data, "a.safetensors.zst/f32/w.bin": widened}

    def test_a_file_that_fits_the_cache_is_read_and_decoded_once(self):
        data = weights(20 * MIB)
        source = self.write(
            "m.bin", compress(safetensors.encode({"w": Tensor("BF16", [20 * MIB], data)}), "gzip", "-1")
        )
        with self.mount(source, "cache_size=64M,threads=4") as mnt:
            self.assertTrue((mnt / "raw/w.bin").read_bytes() == data)
            stats = self.stats(mnt)
        self.assertLess(stats["source_bytes_read"], source.stat().st_size + 2 * MIB)
        self.assertLess(stats["bytes_decoded"], len(data) + 2 * MIB)

    def test_every_byte_is_right_and_memory_stays_flat(self):
        sizes = self.stress(self.write_models())
        if not harness.SANITIZED:
            self.assertLess(max(sizes), 1 + 64)

    def test_frames_that_are_entered_by_all_threads_at_once(self):
        data = weights(8 * MIB)
        self.write("m.zst", compress(safetensors.encode({"w": Tensor("BF16", [8 * MIB], data)}), "zstd"))
        self.stress({"m.zst/raw/w.bin": data})

    def stress(self, expected):
        """Returns the daemon's resident MiB over time."""
        with self.mount(options="cache_size=1M") as mnt:
            command = [harness.BUILD / "tests/support/stress", str(SECONDS)]
            for number, (path, content) in enumerate(expected.items()):
                (self.tmp / str(number)).write_bytes(content)
                command += [mnt / path, self.tmp / str(number)]
            readers = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            sizes = []
            while readers.poll() is None:
                time.sleep(SECONDS / 20)
                sizes.append(harness.resident_bytes(self.daemon) // MIB)
            reads = readers.communicate()[0]
            print(f"{reads.strip()} reads; resident MiB: {sizes}")
            self.assertEqual(readers.returncode, 0, self.log.read_text())
            self.assertGreater(self.stats(mnt)["cache"]["evictions"], 10)
        return sizes


if __name__ == "__main__":
    harness.TIME_LIMIT += SECONDS
    harness.main()
