"""soak.py [SECONDS [SEED]]: the program behind contrib/soak."""

import collections
import dataclasses
import gzip
import itertools
import lzma
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from common import Mount, expect, mounted
from samples import Tensor, compress, weights
from samples.safetensors import encode

MODELS = 1000
FOLDERS = 10
READERS = 8
CHANGES_PER_SECOND = 10
SHOWS_WITHIN = 2.0  # seconds, for each mount on the way
LONGEST_STALL = 4.0
SETTINGS = "cache_size=32M,model_memory=8M"
POOL = weights(8 << 20)
PACKERS: dict[str, Callable[[bytes], bytes]] = {
    "": bytes,
    ".zst": lambda data: compress(data, "zstd"),
    ".gz": lambda data: gzip.compress(data, 1),
    ".xz": lambda data: lzma.compress(data, preset=0),
}


@dataclasses.dataclass
class Model:
    number: int
    path: Path  # where it is written
    name: str  # in the mount
    far: bool
    # For each version: when writing it began and ended, and whether it is a deletion.
    versions: list[tuple[float, float, bool]] = dataclasses.field(default_factory=list)

    def sizes(self) -> list[int]:
        return [3 << 20] * 2 if self.number % 101 == 0 else [1024] * 200

    def content(self, version: int, tensor: int) -> bytes:
        size = self.sizes()[tensor]
        start = (self.number * 7919 + version * 104729 + tensor * 4099) * 2 % (len(POOL) - size)
        return version.to_bytes(8, "little") + POOL[start : start + size - 8]

    def change(self, how: str) -> None:
        version = len(self.versions)
        tensors = {f"t{n}": Tensor("U8", [size], self.content(version, n)) for n, size in enumerate(self.sizes())}
        data = PACKERS[self.path.suffix.removeprefix(".safetensors")](encode(tensors))
        began = time.monotonic()
        self.versions.append((began, float("inf"), how == "delete"))
        if how == "delete":
            self.path.unlink(missing_ok=True)
        elif how == "overwrite":
            self.path.write_bytes(data)
        else:
            self.path.with_name("new").write_bytes(data)
            self.path.with_name("new").replace(self.path)
        self.versions[-1] = (began, time.monotonic(), how == "delete")

    def allowed(self, began: float) -> range:
        """The versions that a read may see: the last that must have shown by then, and all later."""
        delay = 2 * SHOWS_WITHIN + LONGEST_STALL if self.far else SHOWS_WITHIN
        versions = list(self.versions)
        shown = [number for number, (_, ended, _) in enumerate(versions) if ended < began - delay]
        return range(max(shown, default=0), len(versions))


class Soak:
    def __init__(self, work: Path, seed: int) -> None:
        self.seed = seed
        self.counts: collections.Counter[str] = collections.Counter()
        self.problems: list[str] = []
        self.stop = threading.Event()
        self.models = []
        for number in range(MODELS):
            far = number % 7 == 0
            name = f"{number % FOLDERS}/{number}.safetensors{list(PACKERS)[number // FOLDERS % 4]}"
            model = Model(number, work / ("store" if far else "source") / name, name, far)
            for root in "store", "source":
                (work / root / name).parent.mkdir(parents=True, exist_ok=True)
            model.change("replace")
            if far:
                (work / "source" / name).symlink_to(work / "far" / name)
            self.models.append(model)

    def read_one(self, mount: Mount, model: Model, tensor: int) -> None:
        began = time.monotonic()
        try:
            data = (mount.path / model.name / f"raw/t{tensor}.bin").read_bytes()
        except OSError as error:
            allowed = model.allowed(began)
            self.counts["errors of changed models"] += 1
            if len(allowed) == 1 and not model.versions[allowed[0]][2]:
                self.problems.append(f"{model.name} had not changed: {error}")
            return
        version = int.from_bytes(data[:8], "little")
        if version not in model.allowed(began) or data != model.content(version, tensor):
            self.problems.append(f"{model.name}: wrong or late bytes, of version {version}")
        self.counts["reads"] += 1
        self.counts["bytes compared"] += len(data)

    def read(self, mount: Mount, chance: random.Random) -> None:
        while not self.stop.is_set():
            model = chance.choice(self.models)
            for _ in range(chance.randint(1, 8)):
                self.read_one(mount, model, chance.randrange(len(model.sizes())))
            if chance.random() < 0.01:
                os.listdir((mount.path / model.name).parent)
                self.counts["listings"] += 1

    def write(self, _: Mount, chance: random.Random) -> None:
        while not self.stop.wait(1 / CHANGES_PER_SECOND):
            how = chance.choice(["replace", "replace", "overwrite", "delete"])
            chance.choice(self.models).change(how)
            self.counts["changes"] += 1

    def stall(self, far: Mount, chance: random.Random) -> None:
        while not self.stop.wait(chance.uniform(LONGEST_STALL, 4 * LONGEST_STALL)):
            os.kill(far.pid, signal.SIGSTOP)
            time.sleep(chance.uniform(0, LONGEST_STALL))
            os.kill(far.pid, signal.SIGCONT)
            self.counts["stalls"] += 1

    def run(self, mount: Mount, far: Mount, seconds: int) -> list[dict[str, int]]:
        threading.excepthook = lambda failure: self.problems.append(repr(failure.exc_value))
        jobs = [(self.stall, far), (self.write, mount), *itertools.repeat((self.read, mount), READERS)]
        threads = [
            threading.Thread(target=job, args=(target, random.Random(f"{self.seed} {number}")))
            for number, (job, target) in enumerate(jobs)
        ]
        samples: list[dict[str, int]] = []
        for thread in threads:
            thread.start()
        try:
            while len(samples) < seconds and not self.problems:
                time.sleep(1)
                samples.append(resources(mount.pid))
        finally:
            self.stop.set()
            for thread in threads:
                thread.join()
        return samples


def resources(pid: int) -> dict[str, int]:
    return {
        "MiB": int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20,
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": len(os.listdir(f"/proc/{pid}/task")),
    }


def main(seconds: int = 600, seed: int = 1) -> None:
    os.environ["TSAN_OPTIONS"] = "halt_on_error=1"
    with tempfile.TemporaryDirectory(prefix="tensorfs-") as scratch:
        work = Path(scratch)
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        soak = Soak(work, seed)
        with mounted(work / "store", "layout=plain") as far, mounted(work / "source", SETTINGS) as mount:
            (work / "far").symlink_to(far.path)
            samples = soak.run(mount, far, seconds)
    expect(not soak.problems, "; ".join(soak.problems[:10]))
    print(", ".join(f"{count:,} {name}" for name, count in soak.counts.items()))
    for name in samples[0]:
        peaks = [max(row[name] for row in samples[n * seconds // 3 : (n + 1) * seconds // 3]) for n in range(3)]
        print(f"{name}, peak in each third: {peaks}")
        expect(peaks[2] <= 1.1 * max(peaks[:2]) + 8, f"{name} did not level off")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
