"""hf:// against the stand-in for the Hub, with its traps and with faults on demand."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
from samples import Tensor, archive, compress, noise, safetensors, zarr
from servers import SIGNATURE, TOKEN, Hub, Reply, as_json, refusal

MIB = 1 << 20
TENSORS = {name: Tensor("U8", [size], noise(size, name)) for name, size in dict(a=3 * MIB, b=5 * MIB, c=MIB).items()}
MODEL = safetensors.encode(TENSORS)
SMALL = safetensors.encode(safetensors.layer(0))
URL = "hf://org/name/m.safetensors"


def is_past_header(request):
    return request.kind == "cdn" and not request.headers["Range"].startswith("bytes=0-")


class HubCase(harness.Case):
    def setUp(self):
        super().setUp()
        self.hub = Hub(self.src)
        self.addCleanup(self.hub.close)
        self.env |= {"HF_ENDPOINT": self.hub.url + "/"}
        self.write("org/name/m.safetensors", MODEL)

    def be_impatient(self):
        self.env["HF_HUB_DOWNLOAD_TIMEOUT"] = "1"

    def assert_tensor(self, name="c", url=URL):
        self.assertTrue(self.run_tensorfs("cat", url, f"raw/{name}.bin").stdout == TENSORS[name].data)

    def assert_fails(self, pattern, *args):
        done = self.run_tensorfs(*args, status=None)
        said = (done.stdout + done.stderr).decode(errors="replace")
        self.assertIn(done.returncode, (1, 2), said)
        self.assertRegex(said, pattern)
        self.assertNotRegex(said, f"{TOKEN}|{SIGNATURE}")
        return done


class Reading(HubCase):
    def test_one_tensor_costs_its_bytes_and_one_resolve(self):
        self.assert_tensor("a")
        self.assertEqual(len(self.hub.seen("resolve")), 1)
        self.assertLess(sum(request.body_bytes for request in self.hub.seen("cdn")), 3.3 * MIB + 256 * 1024)

    def test_listing_shards_reads_only_their_starts(self):
        shards = {f"model-{n:05}-of-00008.safetensors": {f"t{n}": TENSORS["c"]} for n in range(1, 9)}
        for name, tensors in shards.items():
            self.write(f"org/name/sub dir/{name}", safetensors.encode(tensors))
        self.write("org/name/sub dir/model.safetensors.index.json", safetensors.index(shards))
        self.hub.page_entries = 2
        listed = self.run_tensorfs("ls", "hf://org/name/sub dir/model.safetensors").stdout.decode()
        self.assertEqual([n for n in range(1, 9) if f"t{n} " not in listed], [])
        self.assertEqual([request.body_bytes <= 256 * 1024 for request in self.hub.seen("cdn")], [True] * 8)

    def test_kinds_of_url(self):
        want = safetensors.layer(0)["layers.0.norm"].data
        self.write("datasets/org/name/a%b#c?.safetensors", SMALL)
        self.write("org/name@refs%2Fpr%2F7/x.y/m.safetensors.zst", compress(SMALL, "zstd"))
        self.write("org/name@a%2Fb/m.tar", archive.member("in/m.safetensors", SMALL) + archive.END)
        for url in (
            "hf://datasets/org/name/a%b#c?.safetensors",
            "hf://org/name@refs/pr/7/x.y/m.safetensors.zst/",
            "hf://org/name@refs%2Fpr%2F7/x.y/m.safetensors.zst?download=true",
            "hf://org/name@a%2Fb/m.tar/in/m.safetensors",
        ):
            self.assertEqual(self.run_tensorfs("cat", url, "raw/layers.0.norm.bin").stdout, want, url)
        for url in ("hf://", "hf://org/name@", "hf://org/name/../other", "hf://../x"):
            self.assert_fails("write hf://", "ls", url)
        self.assert_fails("presigned URL or rclone", "ls", "s3://bucket/m.safetensors")

    def test_nothing_is_stored(self):
        self.write("org/name/m.safetensors.gz", compress(MODEL, "gzip", "-1"))
        self.assert_tensor(url=URL + ".gz")
        self.assertEqual([path for path in self.cache.rglob("*") if path.is_file()], [])

    def test_check_compares_the_sha256(self):
        self.run_tensorfs("check", URL)
        self.hub.fault = lambda request, reply: (
            is_past_header(request) and Reply(206, reply.headers, bytes(len(reply.body)))
        )
        self.assert_fails("SHA-256", "check", URL)

    def test_archives_and_stores_have_their_sha256_compared_too(self):
        self.write("org/name/a.tar", archive.tar({"m.safetensors": MODEL}))
        zarr.write(self.src / "org/name/z.zarr", zarr.array_v2(TENSORS["c"], [MIB]))
        commands = [["check", f"hf://org/name/{name}"] for name in ("a.tar", "z.zarr")]
        for words in commands:
            self.run_tensorfs(*words)
        mark = TENSORS["c"].data[:9]
        self.hub.fault = lambda _, reply: Reply(reply.status, reply.headers, reply.body.replace(mark, bytes(9)))
        for words in [*commands, ["extract", "hf://org/name/a.tar", self.tmp / "out"]]:
            self.assert_fails("SHA-256", *words)

    def test_a_signature_for_one_range_only(self):
        def sign_nothing_whole(request, reply):
            return request.kind == "cdn" and "?Range=&" in request.target and Reply(403)

        self.hub.fault = sign_nothing_whole
        self.assert_tensor("a")

    def test_a_mount_keeps_its_commit_and_renews_its_urls(self):
        (self.src / "org/link").symlink_to("name")
        self.write("org/new/m.safetensors", MODEL[:-9] + bytes(9))
        with self.mount("hf://org/link", "cache_size=1M") as point:
            raw = point / "m.safetensors/raw"
            self.assertTrue((raw / "a.bin").read_bytes() == TENSORS["a"].data)
            (self.src / "org/link").unlink()
            (self.src / "org/link").symlink_to("new")
            self.hub.epoch += 1
            self.assertTrue((raw / "c.bin").read_bytes() == TENSORS["c"].data)
            self.assertEqual(len(self.hub.seen("resolve")), 2)
            stats = self.stats(point)
            self.assertEqual(stats["requests"], len(self.hub.requests))
            self.assertEqual(stats["bytes_fetched"], sum(request.body_bytes for request in self.hub.requests))

    def test_the_daemon_reads_on_after_its_fork(self):
        self.require_fuse()
        point = self.tmp / "mnt"
        self.addCleanup(harness.unmount, point)
        self.run_tensorfs(URL, point)
        read = subprocess.run(["cat", point / "raw/b.bin"], capture_output=True, timeout=60, check=True)
        self.assertTrue(read.stdout == TENSORS["b"].data)
        self.assertIn(f"{URL} {point} ", Path("/proc/self/mounts").read_text())


def spoiled(reply, status=206, body=None, **headers):
    changed = {name.replace("_", "-"): value for name, value in headers.items()}
    return Reply(status, reply.headers | changed, reply.body if body is None else body)


def other_range(reply, shift=0, grow=0):
    first, last, total = map(int, reply.headers["Content-Range"][6:].replace("/", "-").split("-"))
    return spoiled(
        reply, body=bytes(len(reply.body)), Content_Range=f"bytes {first - shift}-{last - shift}/{total + grow}"
    )


PASSING_FAULTS = {
    "ignores ranges": lambda reply: Reply(200, {"ETag": reply.headers["ETag"]}, MODEL),
    "no whole reply": lambda reply: spoiled(reply, body=bytes(9), Content_Length=str(len(reply.body))),
    "only part of a range": lambda reply: spoiled(reply, body=bytes(9)),
    "over its limit": lambda reply: spoiled(reply, body=b"x" + reply.body),
    "another range": lambda reply: other_range(reply, shift=1),
    "does not say which range": lambda reply: spoiled(reply, Content_Range="bytes 0-1/*"),
    "Content-Encoding": lambda reply: spoiled(reply, body=bytes(len(reply.body)), Content_Encoding="gzip"),
    "HTTP 503": lambda reply: Reply(503),
}


class Faults(HubCase):
    def test_a_fault_that_passes_is_retried(self):
        faults = list(PASSING_FAULTS.values())

        def once_each(request, reply):
            first_time = sum(seen.headers["Range"] == request.headers["Range"] for seen in self.hub.requests) == 1
            return is_past_header(request) and first_time and faults and faults.pop()(reply)

        self.hub.fault = once_each
        self.env["HF_HUB_DOWNLOAD_TIMEOUT"] = "3"  # for shorter pauses
        self.assertTrue(self.run_tensorfs("cat", "-o", "cache_size=4M", URL, "raw/b.bin").stdout == TENSORS["b"].data)
        self.assertEqual(faults, [])

    def test_a_fault_that_stays_is_never_data(self):
        # Each fault has a file of its own, so that all can run out of retries at once.
        changes = [lambda reply: spoiled(reply, ETag='"new"'), lambda reply: other_range(reply, grow=1)]
        faults = [*PASSING_FAULTS.items(), *(("changed on the server", change) for change in changes)]
        runs = [("HTTP 500", "ls", url) for url in ("hf://org/other", "hf://org/other/pytorch_model.bin")]
        self.write("org/other/pytorch_model.bin", noise(5000))
        self.write(
            "org/name/m.safetensors", safetensors.encode(dict.fromkeys("abc", Tensor("U8", [99999], noise(99999))))
        )
        for number, (cause, _) in enumerate(faults):
            (self.src / f"org/name/{number}.safetensors").symlink_to("m.safetensors")
            runs.append((cause, "cat", f"hf://org/name/{number}.safetensors", "raw/c.bin"))

        def spoil(request, reply):
            if request.kind == "cdn" and ".bin" in request.target:
                return Reply(500)
            return is_past_header(request) and faults[int(Path(request.target).name.split(".")[0])][1](reply)

        self.hub.fault = spoil
        self.be_impatient()
        with ThreadPoolExecutor(len(runs)) as threads:
            done = list(threads.map(lambda run: self.assert_fails(*run), runs))
        self.assertEqual({run.stdout for run in done[2:]}, {b""})

    def test_a_server_that_returns(self):
        self.be_impatient()
        with self.mount("hf://org/name") as point:
            raw = point / "m.safetensors/raw"
            self.assert_soon(lambda: (raw / "c.bin").exists())
            self.hub.fault = lambda request, reply: Reply(0)
            self.assert_eio(raw / "c.bin")
            self.assertEqual(self.json(point / "m.safetensors/meta/c.json")["shape"], [MIB])
            self.hub.fault = lambda request, reply: None
            self.assert_soon(
                lambda: subprocess.run(["cat", raw / "c.bin"], capture_output=True).stdout == TENSORS["c"].data
            )
        self.assertNotIn(SIGNATURE, self.log.read_text())

    def test_a_header_is_read_again_soon_after_an_outage(self):
        self.be_impatient()
        with self.mount("hf://org/name") as point:
            self.hub.fault = lambda request, _: refusal(522) if request.kind == "cdn" else None
            self.assertFalse((point / "m.safetensors/raw/c.bin").exists())
            self.assertIn("NOT READ", self.run_tensorfs("check", URL, status=1).stdout.decode())
            self.hub.fault = lambda request, _: None
            self.assertTrue(harness.wait_until((point / "m.safetensors/raw/c.bin").exists, seconds=10))

    def test_a_lost_chunk_is_not_an_empty_one(self):
        array = {"zarr_format": 2, "shape": [4], "chunks": [4], "dtype": "|u1", "fill_value": 0, "order": "C"}
        self.write("org/name/z/.zgroup", b'{"zarr_format": 2}')
        self.write("org/name/z/a/.zarray", json.dumps(array | {"compressor": None, "filters": None}).encode())
        self.write("org/name/z/a/0", b"1234")
        self.assertEqual(self.run_tensorfs("cat", "hf://org/name/z", "raw/a.bin").stdout, b"1234")
        self.hub.fault = lambda request, reply: request.target.endswith("/0") and refusal(404, "EntryNotFound")
        self.assertEqual(self.assert_fails("no such file", "cat", "hf://org/name/z", "raw/a.bin").stdout, b"")

    def test_a_signal_ends_a_wait(self):
        for stall in (lambda: Reply(429, {"Retry-After": "200"}), lambda: time.sleep(100)):
            self.hub.requests.clear()
            self.hub.fault = lambda request, reply, stall=stall: is_past_header(request) and stall()
            with subprocess.Popen([harness.TENSORFS, "extract", URL, self.tmp / "out"], env=self.env) as process:
                self.assert_soon(lambda: any(map(is_past_header, self.hub.requests)))
                process.send_signal(signal.SIGTERM)
                self.assertEqual(process.wait(9), -signal.SIGTERM)

    def test_rate_limits(self):
        def limited(seconds):
            return Reply(429, {"RateLimit": f'"api";r=0;t={seconds}'})

        self.hub.fault = lambda request, reply: len(self.hub.requests) == 1 and limited(0)
        began = time.monotonic()
        self.assert_tensor()
        self.assertGreaterEqual(time.monotonic() - began, 1)
        self.hub.fault = lambda request, reply: limited(999)
        self.assert_fails("rate-limited for the next 1000 s.*hf auth login", "ls", URL)

    def test_hostile_listings(self):
        def page(*paths, link=""):
            reply = as_json([{"type": "file", "path": path, "size": 1} for path in paths])
            return Reply(200, {"Link": f'<{link}>; rel="next"'} if link else {}, reply.body)

        for cause, reply in [
            *(("no path within", page(path)) for path in ("../x", "/etc/passwd", "a//b", "a\0b", "x" * 256)),
            ("twice", page("a", "a")),
            ("twice", page("a", "a.b", "a/b")),
            ("on another server", page("a", link=self.hub.cdn.url + "/next")),
            ("circle", page(link="?again")),
            ("its size", as_json([{"type": "file", "path": "a", "size": -1}])),
            ("listing", Reply(200, body=b"<html>")),
        ]:
            self.hub.fault = lambda request, _, reply=reply: "/tree/" in request.target and reply
            self.assert_fails(cause, "ls", "hf://org/name")
        self.assertEqual(self.hub.seen("cdn"), [])


class Access(HubCase):
    def test_each_refusal_has_its_cause_and_cure(self):
        self.write("org/private/m.safetensors", SMALL)
        self.hub.private.add("org/private")
        self.hub.gated.add("org/name")
        for token, url, pattern in [
            ("", URL, "is gated.*accept its terms"),
            ("hf_other", URL, "has no access.*ask for it"),
            ("wrong", URL, "token is wrong.*hf auth login"),
            ("", "hf://org/private", "or a private one.*hf auth login"),
            ("hf_other", "hf://org/private", "your token may not read"),
            (TOKEN, "hf://org/name@v9", "no such revision"),
            (TOKEN, "hf://org/name/absent/m.gguf", "No such file"),
        ]:
            self.env["HF_TOKEN"] = token
            self.assert_fails(pattern, "ls", url)
        self.env["HF_ENDPOINT"] = self.closed_endpoint()
        self.assert_fails("out of reach.*check the network", "ls", URL)

    def test_offline(self):
        for variable in ("TRANSFORMERS_OFFLINE", "HF_HUB_OFFLINE"):
            self.env[variable] = "Yes"
            self.assert_fails(f"{variable} is set.*hf:ORG/NAME", "ls", URL)
        self.assertEqual(self.hub.requests, [])
        self.env["HF_HUB_OFFLINE"] = "0"
        self.assert_tensor()

    def test_the_token_goes_to_the_hub_alone(self):
        self.hub.private.add("org/name")
        self.write("home/token", f" {TOKEN}\r\n".encode())
        self.env["HF_HOME"] = str(self.src / "home")
        self.assert_tensor()
        self.assertEqual({request.headers["Authorization"] for request in self.hub.seen("cdn")}, {None})
        self.assert_fails("needs a login", "ls", f"{self.hub.url}/org/name/resolve/main/m.safetensors")
        self.env["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"
        self.assert_fails("or a private one", "ls", URL)

    def test_a_private_model_stays_private_and_takes_a_new_login(self):
        self.env["HF_TOKEN_PATH"] = str(self.write("token", TOKEN.encode()))
        with self.mount(URL) as point:
            self.assertEqual(os.stat(point / "raw/c.bin").st_mode & 0o777, 0o444)
        self.hub.gated.add("org/name")
        with self.mount(URL) as point:
            self.assertEqual(os.stat(point / "raw/c.bin").st_mode & 0o777, 0o400)
            self.hub.fault = lambda request, reply: TOKEN in request.headers.get("Authorization", "") and refusal(401)
            self.hub.token = self.write("token", b"hf_renewed").read_text()
            self.hub.epoch += 1
            self.assertTrue((point / "raw/c.bin").read_bytes() == TENSORS["c"].data)


if __name__ == "__main__":
    harness.main()
