"""Runs the built program and real mounts for the Python tests."""

import contextlib
import faulthandler
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

TENSORFS = os.environ["TENSORFS"]
SANITIZED = os.environ.get("SANITIZERS", "no") != "no"
TIME_LIMIT = 240
BUILD = Path(TENSORFS).parent
SKIPPED = 77


def wait_until(condition, seconds=20.0):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def read_at(path, offset, length):
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), length, offset)


def resident_bytes(pid, field="VmRSS"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def unmount(point):
    subprocess.run(["fusermount3", "-uz", point], stderr=subprocess.DEVNULL, check=False, timeout=20)


def is_network_setting(name):
    return name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy")


class Case(unittest.TestCase):
    """Gives each test an empty `src`, a `cache` directory of its own and a time limit."""

    def setUp(self):
        self.tmp = Path(tempfile.mkdtemp(prefix="tensorfs-test-"))
        self.addCleanup(shutil.rmtree, self.tmp, ignore_errors=True)
        self.src = self.tmp / "src"
        self.src.mkdir()
        self.cache = self.tmp / "cache" / "tensorfs"
        self.env = {name: value for name, value in os.environ.items() if not is_network_setting(name)}
        self.env |= {"XDG_CACHE_HOME": str(self.cache.parent), "HF_ENDPOINT": self.closed_endpoint()}
        faulthandler.dump_traceback_later(TIME_LIMIT + 30, exit=True)

    def closed_endpoint(self):
        """A port of our own that refuses connections, so that no test can reach the real Hub."""
        held = socket.socket()
        self.addCleanup(held.close)
        held.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{held.getsockname()[1]}"

    def write(self, name, data):
        path = self.src / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def run_tensorfs(self, *args, status=0, **options):
        """Runs a command to its end, and checks its exit status unless that is None."""
        done = subprocess.run(
            [TENSORFS, *map(str, args)], capture_output=True, env=self.env, timeout=TIME_LIMIT, check=False, **options
        )
        self.assertNotRegex(done.stderr, rb"Sanitizer|runtime error")
        if status is not None:
            self.assertEqual(done.returncode, status, done.stderr.decode(errors="replace"))
        return done

    def require_fuse(self):
        if not os.access("/dev/fuse", os.R_OK | os.W_OK) or not shutil.which("fusermount3"):
            self.skipTest("this machine cannot mount FUSE")

    @contextlib.contextmanager
    def mount(self, source=None, options="", point=None, **popen):
        """Yields the mount point. The daemon is `self.daemon`, and must exit 0 when unmounted."""
        self.require_fuse()
        point = point or Path(tempfile.mkdtemp(dir=self.tmp))
        self.log = Path(tempfile.mkdtemp(dir=self.tmp), "log")
        log = self.log
        command = ["timeout", "-s", "KILL", str(TIME_LIMIT), TENSORFS, "-f", "-o", options or "ro"]
        with log.open("wb") as stderr:
            guard = subprocess.Popen([*command, source or self.src, point], stderr=stderr, env=self.env, **popen)
        try:
            wait_until(lambda: guard.poll() is not None or os.path.ismount(point))
            self.assertIsNone(guard.poll(), log.read_text(errors="replace"))
            self.daemon = int(Path(f"/proc/{guard.pid}/task/{guard.pid}/children").read_text())
            yield point
        finally:
            unmount(point)
            if not wait_until(lambda: guard.poll() is not None):
                os.killpg(guard.pid, signal.SIGKILL)
            guard.wait()
        self.assertEqual(guard.returncode, 0, log.read_text(errors="replace"))

    def json(self, path):
        def refuse(token):
            self.fail(f"{path}: {token} is not JSON")

        return json.loads(path.read_text(), parse_constant=refuse)

    def stats(self, point):
        return self.json(point / ".tensorfs" / "stats.json")

    def assert_model(self, model, tensors):
        """The model has no faults, and exactly these tensors, whose names need no escaping."""
        errors = model / "errors.txt"
        self.assertFalse(errors.exists() and errors.read_text())
        self.assertEqual(self.json(model / "model.json")["tensor_count"], len(tensors))
        for name, tensor in tensors.items():
            meta = self.json(model / "meta" / f"{name}.json")
            self.assertEqual((meta["name"], meta["dtype"], meta["shape"]), (name, tensor.dtype, tensor.shape))
            self.assertTrue((model / "raw" / f"{name}.bin").read_bytes() == tensor.data, f"{model}: {name} differs")

    def assert_fault(self, model, pattern):
        self.assertRegex((model / "errors.txt").read_text(), pattern)

    def assert_warning(self, model, pattern):
        self.assertRegex("\n".join(self.json(model / "model.json")["warnings"]), pattern)

    def assert_absent(self, path):
        self.assertNotIn(path.name, os.listdir(path.parent))
        self.assertFalse(path.exists())

    def assert_soon(self, condition):
        """unit/tree.c holds the time that a change takes to show, with a clock of its own."""
        self.assertTrue(wait_until(condition))

    def assert_eio(self, path):
        with self.assertRaisesRegex(OSError, "Input/output error"):
            path.read_bytes()


def main():
    """Runs the calling file's tests. Any skip makes the whole file count as skipped."""
    # A shell's background job ignores SIGINT, and so would every program that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    result = unittest.main(exit=False, verbosity=2).result
    failed = len(result.failures) + len(result.errors)
    print(f"{max(result.testsRun - failed - len(result.skipped), 0)} passed, {failed} failed")
    sys.exit(1 if failed or not result.testsRun else SKIPPED if result.skipped else 0)
