"""Servers on loopback: a stand-in for the Hugging Face Hub and its CDN, and a real nginx."""

import contextlib
import functools
import hashlib
import http.server
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from email.message import Message
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

TOKEN = "hf_secretOfTheTests"
SIGNATURE = "secretSignature"
NGINX = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")


@dataclass
class Request:
    kind: str  # "api", "resolve", "small" for a file that the Hub serves itself, or "cdn"
    method: str
    target: str
    headers: Message
    body_bytes: int = 0  # of its reply


@dataclass
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""


def refusal(status: int, code: str = "", message: str = "refused") -> Reply:
    return Reply(status, {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {}), b"{}")


def as_json(value: object) -> Reply:
    return Reply(200, {"Content-Type": "application/json"}, json.dumps(value).encode())


@functools.cache
def digest(path: Path, algorithm: str, _mtime_ns: int) -> str:
    hashed = hashlib.new(algorithm, b"blob %d\0" % path.stat().st_size if algorithm == "sha1" else b"")
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hashed.update(block)
    return hashed.hexdigest()


def send_file(path: Path, request: Request, etag: str) -> Reply:
    size, headers = path.stat().st_size, {"ETag": f'"{etag}"'}
    wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
    if not wanted:
        return Reply(200, headers, path.read_bytes())
    first, last = int(wanted[1]), min(int(wanted[2] or size), size - 1)
    if first > last:
        return Reply(416, {"Content-Range": f"bytes */{size}"})
    with path.open("rb") as file:
        body = os.pread(file.fileno(), last - first + 1, first)
    return Reply(206, headers | {"Content-Range": f"bytes {first}-{last}/{size}"}, body)


class Server(http.server.ThreadingHTTPServer):
    """Answers each request with what a function returns."""

    request_queue_size = 256

    def __init__(self, answer: Callable[[str, str, Message], Reply]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        with contextlib.suppress(ConnectionError):  # a client may hang up whenever it likes
            raise  # noqa: PLE0704

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_GET(self) -> None:
        """Status 0, or a Content-Length that is more than the body, ends with a cut connection."""
        reply = self.server.answer(self.command, self.path, self.headers)
        headers = {"Content-Length": str(len(reply.body))} | reply.headers
        self.close_connection |= not reply.status or int(headers["Content-Length"]) > len(reply.body)
        if not reply.status:
            return
        self.send_response_only(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body)

    do_HEAD = do_GET


class Hub:
    """Serves ROOT/[datasets/]ORG/NAME as main, and NAME@REV beside it as a revision, quoted.

    A commit stands for the folder that such a name leads to, so to move a link is to push. As on the
    real Hub, large files redirect to signed URLs on another origin, which are good only for GET, and
    only for the range that the redirect was asked with, if any. Small ones take a relative redirect.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.private: set[str] = set()
        self.gated: set[str] = set()
        self.token = TOKEN  # may read those; any other that starts with hf_ is valid, and may not
        self.large_bytes = 1000
        self.page_entries = 1000
        self.delay = 0.0
        self.gzip_spoils_ranges = True  # as it does on the real CDN at times
        self.epoch = 0  # raising it makes every signed URL expire
        self.fault: Callable[[Request, Reply], Reply | None] = lambda request, reply: None
        self.requests: list[Request] = []
        self.commits: dict[str, Path] = {}
        self.front = Server(functools.partial(self.answer, False))
        self.cdn = Server(functools.partial(self.answer, True))
        self.url = self.front.url

    def close(self) -> None:
        self.front.close()
        self.cdn.close()

    def seen(self, kind: str) -> list[Request]:
        return [request for request in self.requests if request.kind == kind]

    def answer(self, on_cdn: bool, method: str, target: str, headers: Message) -> Reply:
        kind = "small" if target.startswith("/api/resolve-cache/") else "api" if target.startswith("/api/") else ""
        request = Request("cdn" if on_cdn else kind or "resolve", method, target, headers)
        self.requests.append(request)
        time.sleep(self.delay)
        reply = self.answer_cdn(request) if on_cdn else self.answer_hub(request)
        if not on_cdn:
            reply.headers["RateLimit"] = '"api";r=499;t=299'
        reply = self.fault(request, reply) or reply
        request.body_bytes = len(reply.body) if method == "GET" else 0
        return reply

    def signed_query(self, byte_range: str) -> str:
        return f"Range={quote(byte_range)}&Expires={self.epoch}&Policy=a%2fb%2F~&Signature={SIGNATURE}"

    def answer_cdn(self, request: Request) -> Reply:
        url = urlsplit(request.target)
        if request.method != "GET" or url.query not in map(self.signed_query, ("", request.headers.get("Range", ""))):
            return Reply(403, body=b"Auth failed")
        _, commit, name = unquote(url.path).split("/", 2)
        path = self.commits[commit] / name
        if self.gzip_spoils_ranges and "gzip" in request.headers.get("Accept-Encoding", ""):
            del request.headers["Range"]
        return send_file(path, request, f"cdn-{path.stat().st_mtime_ns}")

    def answer_hub(self, request: Request) -> Reply:
        url = urlsplit(request.target)
        found = re.fullmatch(
            r"/(?:api/(?:resolve-cache/)?)?(?:models/)?((?:datasets/)?[^/]+/[^/]+)(?:/([\w-]+)/?([^/]*)/?(.*))?",
            url.path,
        )
        if not found:
            return refusal(404)
        repository, call, revision, name = found[1], found[2], unquote(found[3] or "main"), unquote(found[4] or "")
        if refused := self.refuse(repository, request, reads=call in ("resolve", "auth-check")):
            return refused
        suffix = "" if revision == "main" else "@" + quote(revision, safe="")
        folder = self.commits.get(revision, (self.root / (repository + suffix)).resolve())
        if not folder.is_dir():
            return refusal(404, "RevisionNotFound")
        commit = hashlib.sha1(bytes(folder)).hexdigest()
        self.commits[commit] = folder
        if call in (None, "revision", "auth-check"):
            return as_json(self.describe(repository, commit))
        if ".." in name.split("/") or not (Path.is_dir if call == "tree" else Path.is_file)(folder / name):
            return refusal(404, "EntryNotFound")
        return self.tree(commit, name, request) if call == "tree" else self.resolve(repository, commit, name, request)

    def refuse(self, repository: str, request: Request, reads: bool) -> Reply | None:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token and not token.startswith("hf_"):
            return refusal(401, message="Invalid credentials in Authorization header")
        if not (self.root / repository).is_dir() or (repository in self.private and token != self.token):
            return refusal(404 if token else 401, "RepoNotFound")
        if reads and repository in self.gated and token != self.token:
            return refusal(403 if token else 401, "GatedRepo")
        return None

    def files(self, commit: str, folder: str = "") -> list[str]:
        top = self.commits[commit]
        found = (Path(at, name) for at, _, names in os.walk(top / folder, followlinks=True) for name in names)
        return sorted(str(path.relative_to(top)) for path in found if path.is_file())

    def describe(self, repository: str, commit: str) -> dict[str, object]:
        return {
            "id": repository.removeprefix("datasets/"),
            "sha": commit,
            "lastModified": "2025-03-04T05:06:07.000Z",
            "private": repository in self.private,
            "gated": "manual" if repository in self.gated else False,
            "siblings": [{"rfilename": name} for name in self.files(commit)],
        }

    def entry(self, commit: str, name: str) -> dict[str, Any]:
        path = self.commits[commit] / name
        status = path.stat()
        if path.is_dir():
            return {"type": "directory", "oid": commit, "size": 0, "path": name}
        entry = {"type": "file", "oid": digest(path, "sha1", status.st_mtime_ns), "size": status.st_size, "path": name}
        if status.st_size >= self.large_bytes:
            sha256 = digest(path, "sha256", status.st_mtime_ns)
            entry |= {"lfs": {"oid": sha256, "size": status.st_size, "pointerSize": 134}, "xetHash": sha256[::-1]}
        return entry

    def tree(self, commit: str, folder: str, request: Request) -> Reply:
        url = urlsplit(request.target)
        query = parse_qs(url.query)
        recursive, first = query.get("recursive", [""])[0].lower() == "true", int(query.get("cursor", ["0"])[0])
        files = self.files(commit, folder)
        paths = {path for name in files for path in (Path(name), *Path(name).parents) if Path(folder) in path.parents}
        names = sorted(str(path) for path in paths if recursive or path.parent == Path(folder))
        end = first + self.page_entries
        reply = as_json([self.entry(commit, name) for name in names[first:end]])
        if end < len(names):
            reply.headers["Link"] = f'<{self.url}{url.path}?recursive={recursive}&cursor={end}>; rel="next"'
        return reply

    def resolve(self, repository: str, commit: str, name: str, request: Request) -> Reply:
        entry, headers = self.entry(commit, name), {"X-Repo-Commit": commit}
        if "lfs" in entry:
            query = self.signed_query(request.headers.get("Range", ""))
            headers |= {"X-Linked-Etag": f'"{entry["lfs"]["oid"]}"', "X-Linked-Size": str(entry["size"])}
            return Reply(302, headers | {"Location": f"{self.cdn.url}/{commit}/{quote(name)}?{query}"}, b"Found")
        if request.kind == "resolve":
            location = f"/api/resolve-cache/{repository}/resolve/{commit}/{quote(name)}"
            return Reply(307, headers | {"Location": location}, b"Moved")
        reply = send_file(self.commits[commit] / name, request, entry["oid"])
        reply.headers |= headers
        return reply


class Nginx:
    """Serves a folder over http at `url`, and with a certificate of its own at `secure_url`.

    `settings` go in the server's block, with {url} standing for the first of those. `name` is the certificate's.
    """

    def __init__(self, root: Path, work: Path, settings: str = "", name: str = "IP:127.0.0.1") -> None:
        work.mkdir()
        self.certificate, self.log = work / "certificate.pem", work / "access.log"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -subj /CN=tests"
        names = ["-addext", f"subjectAltName={name}", "-out", self.certificate.name]
        subprocess.run([*request.split(), *names], cwd=work, capture_output=True, check=True)
        # These reserve the ports, and share them with nginx alone.
        self.sockets = [socket.socket(), socket.socket()]
        for held in self.sockets:
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            held.bind(("127.0.0.1", 0))
        plain, secure = (f"127.0.0.1:{held.getsockname()[1]}" for held in self.sockets)
        self.url, self.secure_url = f"http://{plain}", f"https://{secure}"
        temporary = "".join(f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (work / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log access.log; sendfile on; {temporary}
                server {{
                    listen {plain} reuseport; listen {secure} reuseport ssl http2; root {root};
                    ssl_certificate certificate.pem; ssl_certificate_key key.pem;
                    {settings.replace("{url}", self.url)}
                }}
            }}""")
        self.process = subprocess.Popen([str(NGINX), "-p", work, "-c", "nginx.conf", "-e", "error.log"])
        while not (work / "nginx.pid").exists():
            if self.process.poll() is not None:
                raise RuntimeError((work / "error.log").read_text())
            time.sleep(0.002)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for held in self.sockets:
            held.close()


@contextlib.contextmanager
def hub_in_environment(root: Path) -> Iterator[Hub]:
    """A Hub that is this process's and its children's only one, with no token and no proxy."""
    before = dict(os.environ)
    with contextlib.closing(Hub(root)) as hub:
        for name in before:
            if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
                del os.environ[name]
        os.environ.update(HF_ENDPOINT=hub.url, HF_HOME=str(root / ".home"), HF_HUB_DISABLE_XET="1")
        os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
        try:
            yield hub
        finally:
            os.environ.clear()
            os.environ.update(before)
