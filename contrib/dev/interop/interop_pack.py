"""transformers runs from a packed folder and a packed cache, and `hf cache` does what docs/pack.md says."""

import filecmp
import os
import subprocess
import sys
from pathlib import Path

import common
import language_model
from common import TENSORFS, expect
from interop_plain import LOGITS, logits

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


def under_run(source: Path, *command: object) -> bytes:
    return common.run(TENSORFS, "run", "-o", "layout=plain", source, "--", *command, env=os.environ | OFFLINE)


def is_listed(cache: Path) -> bool:
    listing = common.run(
        Path(sys.executable).with_name("hf"),
        "cache",
        "ls",
        "--format",
        "json",
        "--cache-dir",
        cache,
        stderr=subprocess.DEVNULL,
    )
    return language_model.REPOSITORY.encode() in listing


def run(work: Path) -> None:
    original = language_model.snapshot() / "model.safetensors"
    expected = logits(original.parent)
    folder = language_model.copy_folder(work / "smol")
    common.run(TENSORFS, "pack", folder)
    expect(expected and not (folder / original.name).exists(), "the folder is packed")
    expect(under_run(folder, sys.executable, "-c", LOGITS, "{}") == expected, "the logits from a folder")
    print("ok  transformers, from a packed folder: identical logits")

    cache, name = work / "hub", f"hf:{language_model.REPOSITORY}"
    blob, in_cache = language_model.copy_cache(cache), os.environ | {"HF_HUB_CACHE": str(cache)}
    common.run(TENSORFS, "pack", name, env=in_cache, stderr=subprocess.DEVNULL)
    common.run(TENSORFS, "check", cache)
    expect(not blob.exists(), "the cache is packed")
    command = ["env", "HF_HUB_CACHE={}", sys.executable, "-c", LOGITS, language_model.REPOSITORY]
    expect(under_run(cache, *command) == expected, "the logits from a cache")
    print("ok  transformers, from a packed cache: identical logits")

    expect(not is_listed(cache), "hf misses a packed model")
    common.run(TENSORFS, "unpack", name, env=in_cache)
    expect(is_listed(cache) and filecmp.cmp(blob, original, shallow=False), "hf finds the unpacked model")
    print("ok  hf cache ls misses a packed model, and finds it once it is unpacked")
