"""Models on storage that is slow, or that goes away."""

import contextlib
import os
import shutil
import socket
import subprocess

import harness
from samples import Tensor, noise, zarr
from samples.safetensors import encode, layer

MIB = 1 << 20


class Slow(harness.Case):
    def most_in_flight(self, *args):
        report = self.tmp / "report"
        self.env |= {"LD_PRELOAD": str(harness.BUILD / "tests/support/slow_reads.so"), "SLOW_READ_MS": "20"}
        self.env |= {"SLOW_READ_REPORT": str(report), "ASAN_OPTIONS": "verify_asan_link_order=0"}
        self.run_tensorfs(*args)
        return int(report.read_text().split()[1])

    def test_good_shards_open_side_by_side(self):
        for number in range(100):
            self.write(f"m-{number + 1:05}-of-00100.safetensors", encode(layer(number)))
        self.assertGreaterEqual(self.most_in_flight("ls", self.src), 16)

    def test_good_chunks_are_fetched_side_by_side(self):
        zarr.write(self.src / "a.zarr", zarr.array_v2(Tensor("U8", [100, 65536], noise(100 * 65536)), [1, 65536]))
        self.assertGreaterEqual(self.most_in_flight("cat", self.src / "a.zarr", "raw/array.bin"), 16)


class Rclone(harness.Case):
    @contextlib.contextmanager
    def rclone(self, *args):
        with (self.tmp / "rclone.log").open("a") as log:
            process = subprocess.Popen(["rclone", "--config", "/dev/null", *map(str, args)], env=self.env, stderr=log)
        try:
            yield process
        finally:
            process.terminate()
            process.wait(harness.TIME_LIMIT)

    @contextlib.contextmanager
    def server(self, port):
        def listens():
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        with self.rclone("serve", "http", self.tmp / "served", "--addr", f"127.0.0.1:{port}"):
            self.assertTrue(harness.wait_until(listens))
            yield

    def test_good_only_what_is_needed_is_read_and_an_outage_passes(self):
        self.require_fuse()
        if not shutil.which("rclone"):
            self.skipTest("rclone is not installed")
        tensors = {f"t{n}": Tensor("U8", [4 * MIB], noise(4 * MIB, n)) for n in range(4)}
        # A server that has ended still delivers what the socket's buffers hold, so this is more.
        tensors["t2"] = Tensor("U8", [40 * MIB], tensors["t2"].data * 10)
        for number, (name, tensor) in enumerate(tensors.items(), 1):
            self.write(f"../served/big/m-0000{number}-of-00004.safetensors", encode({name: tensor}))
        self.write("../served/big/late.safetensors", encode(layer(1)))
        self.write("local.safetensors", encode(layer(0)))
        remote = self.src / "remote"
        remote.mkdir()
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        self.addCleanup(harness.unmount, remote)
        flags = ["--http-url", f"http://127.0.0.1:{port}", "--low-level-retries=1", "--buffer-size=0"]
        with contextlib.ExitStack() as stack:
            with self.server(port):
                stack.enter_context(self.rclone("mount", ":http:", remote, *flags))
                self.assertTrue(
                    harness.wait_until(lambda: os.path.ismount(remote)), (self.tmp / "rclone.log").read_text()
                )
                mnt = stack.enter_context(self.mount())
                model = mnt / "remote/big/m.safetensors"
                self.assertEqual(len(os.listdir(model / "raw")), 4)
                self.assertTrue((model / "raw/t1.bin").read_bytes() == tensors["t1"].data)
                self.assertLess(self.stats(mnt)["source_bytes_read"], 4 * MIB + 65536)
            self.assert_eio(model / "raw/t2.bin")
            self.assert_fault(mnt / "remote/big/late.safetensors", "Input/output error; check the storage")
            self.assert_model(mnt / "local.safetensors", layer(0))
            with self.server(port):
                self.assertTrue((model / "raw/t2.bin").read_bytes() == tensors["t2"].data)
                self.assertTrue(
                    harness.wait_until(lambda: not (mnt / "remote/big/late.safetensors/errors.txt").exists())
                )
                self.assert_model(mnt / "remote/big/late.safetensors", layer(1))


if __name__ == "__main__":
    harness.main()
