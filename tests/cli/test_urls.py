"""http:// and https:// against nginx."""

import base64
import hashlib
import os
from pathlib import Path

import harness
from samples import Tensor, gguf, noise, quantised, safetensors
from servers import NGINX, Nginx, Reply, Server

MIB = 1 << 20
TENSORS = {name: Tensor("U8", [MIB], noise(MIB, name)) for name in "abc"}
MODEL = safetensors.encode(TENSORS)
EXPORT = "export/model.safetensors"
SETTINGS = """
    location /signed/ { if ($request_uri != "/signed/m%2esafetensors?b=%2f&a=secret") { return 403; } }
    location /login/ { auth_basic models; auth_basic_user_file passwords; }
    location /whole/ { max_ranges 0; }
    location /down/ { return 302 {url}/m.safetensors; }
    location /local/ { return 302 file://localhost/dev/null; }
    location /loop/ { return 302 $uri; }
    location /any/ { try_files /shared =404; }
    location /onward/ { return 302 {url}/login/m.safetensors; }
    location /moved/ { return 302 /m.safetensors; }
"""


class Urls(harness.Case):
    def setUp(self):
        super().setUp()
        if not NGINX:
            self.skipTest("nginx is not installed")
        self.nginx = Nginx(self.src, self.tmp / "nginx", SETTINGS)
        self.addCleanup(self.nginx.close)
        self.url = self.nginx.url
        self.write("m.safetensors", MODEL)

    def assert_tensor(self, url):
        self.assertTrue(self.run_tensorfs("cat", url, "raw/b.bin").stdout == TENSORS["b"].data)

    def said(self, *args, status=2):
        done = self.run_tensorfs(*args, status=status)
        return (done.stdout + done.stderr).decode()

    def test_certificates(self):
        url = self.nginx.secure_url
        self.assertRegex(self.said("ls", f"{url}/m.safetensors"), "not trusted.*SSL_CERT_FILE")
        self.env["SSL_CERT_FILE"] = str(self.nginx.certificate)
        self.assert_tensor(f"{url}/m.safetensors")
        self.assertIn("down to http", self.said("ls", f"{url}/down/m.safetensors"))
        other = Nginx(self.src, self.tmp / "other", name="DNS:other.invalid")
        self.addCleanup(other.close)
        self.env["SSL_CERT_FILE"] = str(other.certificate)
        self.assertRegex(self.said("ls", f"{other.secure_url}/m.safetensors"), "not trusted.*name")

    def test_redirects(self):
        self.assert_tensor(f"{self.url}/moved/m.safetensors")
        self.assertEqual(self.nginx.log.read_text().count("/moved/m.safetensors "), 2)
        self.assertIn("no http or https URL", self.said("ls", f"{self.url}/local/m.safetensors"))
        self.assertIn("more redirects than the limit", self.said("ls", f"{self.url}/loop/m.safetensors"))

    def test_what_cannot_be_read(self):
        self.write("whole/m.safetensors", MODEL)
        self.write("empty.safetensors", b"")
        self.assertIn("ignores ranges", self.said("ls", f"{self.url}/whole/m.safetensors"))
        self.assertIn("names no file", self.said("ls", f"{self.url}/whole/"))
        self.assertRegex(self.said("ls", f"{self.url}/absent.safetensors"), "No such file|not found")
        self.assertIn("empty", self.said("check", f"{self.url}/empty.safetensors", status=1))
        bare = Server(lambda *_: Reply(206, {"Content-Range": "bytes 0-0/99"}, b"x"))
        self.addCleanup(bare.close)
        self.assertIn("neither an ETag nor a date", self.said("ls", f"{bare.url}/m.safetensors"))

    def test_shards_by_any_of_their_names(self):
        shards = {f"model-0000{n}-of-00003.safetensors": {name: TENSORS[name]} for n, name in enumerate("abc", 1)}
        odd = {"x 1.safetensors": {"a": TENSORS["a"]}, "sub/y?.safetensors": {"b": TENSORS["b"]}}
        for folder, files in (("numbered", shards), ("odd", odd)):
            self.write(f"{folder}/model.safetensors.index.json", safetensors.index(files))
            for name, tensors in files.items():
                self.write(f"{folder}/{name}", safetensors.encode(tensors))
            self.assert_tensor(f"{self.url}/{folder}/model.safetensors")
            self.assert_tensor(f"{self.url}/{folder}/model.safetensors.index.json")
        (self.src / "numbered/model.safetensors.index.json").unlink()
        self.assert_tensor(f"{self.url}/numbered/model-00003-of-00003.safetensors?download=true")
        (self.src / "numbered/model-00001-of-00003.safetensors").unlink()
        said = self.said("check", f"{self.url}/numbered/model-00003-of-00003.safetensors", status=1)
        self.assertRegex(said, "00001-of-00003.safetensors.*missing")

    def test_parts(self):
        whole = gguf.encode(gguf.layer(0))
        want = self.run_tensorfs("cat", self.write("whole.gguf", whole), EXPORT).stdout
        for first, second in (("x.gguf.part1of2", "x.gguf.part2of2"), ("y.gguf-split-a", "y.gguf-split-b")):
            self.write(first, whole[:99])
            self.write(second, whole[99:])
            self.assertEqual(self.run_tensorfs("cat", f"{self.url}/{second}", EXPORT).stdout, want)

    def test_neighbours(self):
        for name, data in quantised.every_scheme()["gptq"].files().items():
            self.write(f"q/{name}", data)
        local, remote = (
            self.run_tensorfs("cat", f"{root}/q/model.safetensors", f"dequantized/{EXPORT}")
            for root in (self.src, self.url)
        )
        self.assertEqual(remote.stdout, local.stdout)

    def test_an_index_reaches_no_other_file_or_host(self):
        other = Server(lambda *request: asked.append(request) or Reply(404))
        self.addCleanup(other.close)
        asked = []
        for name in ("../m.safetensors", str(self.src / "m.safetensors"), f"{other.url}/m", other.url[5:] + "/m"):
            self.write("sub/model.safetensors.index.json", safetensors.index({name: TENSORS}))
            done = self.run_tensorfs("cat", f"{self.url}/sub/model.safetensors", "raw/b.bin", status=None)
            self.assertEqual((done.returncode > 0, done.stdout, asked), (True, b"", []))

    def test_a_file_that_changes_gives_no_new_bytes(self):
        with self.mount(f"{self.url}/m.safetensors") as point:
            self.assertEqual(harness.read_at(point / "raw/a.bin", 0, 9), TENSORS["a"].data[:9])
            os.utime(self.write("m.safetensors", bytes(len(MODEL))), (1, 1))
            self.assert_eio(point / "raw/c.bin")
        self.assertIn("changed on the server", self.log.read_text())

    def test_a_server_that_gives_one_file_for_every_name_has_no_neighbours(self):
        whole = gguf.encode({"a": Tensor("F32", [4096], noise(16384))})
        self.write("shared", whole[: len(whole) // 2])
        done = self.run_tensorfs("cat", f"{self.url}/any/x.gguf.part1of2", "raw/a.bin", status=1)
        self.assertEqual(done.stdout, b"")
        self.assertIn(b"x.gguf.part2of2: missing", done.stderr)

    def test_a_url_is_no_other_operand(self):
        url = self.url.replace("//", "//me:secret@") + "/m.safetensors?secret"
        for words in [self.src, url], ["extract", self.src, url], ["ls", self.src, url], ["index", url]:
            self.assertRegex(self.said(*words), r"\A(?!.*secret).*URL")

    def test_secrets_are_sent_and_never_shown(self):
        password = base64.b64encode(hashlib.sha1(b"secret").digest()).decode()
        (self.tmp / "nginx/passwords").write_text(f"me:{{SHA}}{password}\n")
        self.write("signed/m.safetensors", MODEL)
        self.write("login/m.safetensors", MODEL)
        signed = f"{self.url}/signed/m%2esafetensors?b=%2f&a=secret"
        with_login = self.url.replace("//", "//me:secret@")
        for url in signed, f"{with_login}/login/m.safetensors", f"{with_login}/onward/m.safetensors":
            self.assert_tensor(url)
            with self.mount(url) as point:
                shown = [Path("/proc/self/mounts"), point / "model.json", point / ".tensorfs/stats.json", self.log]
                self.assertNotIn("secret", "".join(path.read_text() for path in shown))
        for url in (f"{self.url}?a@secret", self.url.replace("//", "//me:x/secret@") + "/x", "s3://b/x?secret"):
            self.assertNotIn("secret", self.said("ls", url))
        for url in (signed, signed + "2"):
            for command in (
                ["ls", url],
                ["ls", "--json", url],
                ["check", "--json", url],
                ["show", url, "absent"],
                ["cat", url, "absent"],
                ["diff", url, self.write("other.safetensors", safetensors.encode(safetensors.layer(0)))],
                ["index", url],
                ["pack", url],
            ):
                self.assertNotIn("secret", self.said(*command, status=None), command)


if __name__ == "__main__":
    harness.main()
