"""Servers on loopback that add 50 ms to each request, against huggingface_hub and rclone."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from common import TENSORFS, Row, dd, expect, has_peer, medians, rate, run, seconds, serving
from inputs import MIB, data_start, gaussian, header, write_sharded, write_weights
from servers import Hub, Nginx, Reply, Server, hub_in_environment

DELAY = 0.05
SHARDS = 64
TENSOR_BYTES = 16 * MIB
SHARD_TENSORS = 64
LIST_WITH_PEER = """
import time
from huggingface_hub import get_safetensors_metadata
start = time.perf_counter()
get_safetensors_metadata("org/shards")
print(time.perf_counter() - start)
"""


def listing_rows(hub: Hub) -> Iterator[Row]:
    folder = write_sharded(hub.root / "org/shards", SHARDS, 6400, 4096).parent
    ls = partial(seconds, run, TENSORFS, "ls", "hf://org/shards/model.safetensors", stdout=subprocess.DEVNULL)
    ours, peer = medians(ls, lambda: float(run(sys.executable, "-c", LIST_WITH_PEER)))
    yield Row(f"list {SHARDS} remote shards", f"{ours:.2f} s", f"huggingface_hub {peer:.2f} s", peer / ours, 1)
    hub.requests.clear()
    ls()
    past = max(
        sum(request.body_bytes for request in hub.seen("cdn") if shard.name in request.target) - data_start(shard)
        for shard in folder.glob("*.safetensors")
    )
    yield Row("most fetched past a header", f"{past / 1024:.0f} KiB", "256 KiB", past / (256 * 1024), 1, at_most=True)


def tensor_row(hub: Hub, kind: str, name: str) -> Row:
    hub.requests.clear()
    with serving(TENSORFS, "-f", f"hf://org/{kind}/{name}") as mount:
        for_headers = len(hub.requests)
        dd(mount.path / "raw/t2.bin")
        time.sleep(4 * DELAY)  # for any read-ahead to arrive
    fetched = sum(request.body_bytes for request in hub.requests[for_headers:])
    expect(len(hub.seen("resolve")) == 1, "one resolve for the file")
    allowed = 1.1 * TENSOR_BYTES + 2 * MIB
    work = f"fetched for {TENSOR_BYTES // MIB} MiB of a {kind} shard"
    return Row(work, f"{fetched / MIB:.1f} MiB", "1.1 times, and 2 MiB", fetched / allowed, 1, at_most=True)


def delayed(*_: object) -> Reply:
    time.sleep(DELAY)
    return Reply(200)


def read_through(name: str, *command: object) -> float:
    with serving(*command) as mount:
        return seconds(dd, mount.path / name)


def shard_row(work: Path) -> Row:
    (work / "www").mkdir()
    block = gaussian(TENSOR_BYTES, 0)
    with (work / "www/m.safetensors").open("wb") as file:
        file.write(header({f"t{number}": TENSOR_BYTES for number in range(SHARD_TENSORS)}))
        file.writelines([block] * SHARD_TENSORS)
        size = file.tell()
    with contextlib.closing(Server(delayed)) as delay:
        settings = f"autoindex on; auth_request /delay; location = /delay {{ proxy_pass {delay.url}; }}"
        with contextlib.closing(Nginx(work / "www", work / "nginx", settings)) as nginx:
            ours, peer = medians(
                partial(read_through, "files/m.safetensors", TENSORFS, "-f", f"{nginx.url}/m.safetensors"),
                partial(
                    read_through,
                    "m.safetensors",
                    *("rclone", "mount", "--config", os.devnull, "--read-only", "--http-url", nginx.url, ":http:"),
                ),
                large=True,
            )
    return Row("a whole remote shard", rate(size, ours), f"rclone mount {rate(size, peer)}", peer / ours, 1)


def rows(work: Path) -> Iterator[Row]:
    with hub_in_environment(work) as hub:
        hub.delay = DELAY
        for kind in ("plain", "packed"):
            (work / "org" / kind).mkdir(parents=True)
            write_weights(work / "org" / kind / "m.safetensors", 5, TENSOR_BYTES)
        yield from listing_rows(hub)
        yield tensor_row(hub, "plain", "m.safetensors")
        run(TENSORFS, "pack", work / "org/packed")
        yield tensor_row(hub, "packed", "m.safetensors.tfz")
        if has_peer("rclone", "contrib/install-deps ci"):
            yield shard_row(work)
