"""Real safetensors models against the safetensors package: as cached, re-sharded and compressed."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from common import expect, mounted
from common import run as run_command
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

REPOSITORIES = ["openai-community/gpt2", "openai/whisper-tiny"]
SHARDS = 4


def compare(source: Path, model: str, tensors: dict[str, Any], what: str) -> None:
    with mounted(source) as mount:
        root = mount.path / model
        expect(json.loads((root / "model.json").read_text())["tensor_count"] == len(tensors), f"{what}: the count")
        for name, array in tensors.items():
            expect((root / f"raw/{name}.bin").read_bytes() == array.tobytes(), f"{what}: raw/{name}.bin")
            for mode in (None, "r"):
                loaded = np.load(root / f"npy/{name}.npy", mmap_mode=mode)
                expect(loaded.dtype == array.dtype and np.array_equal(loaded, array), f"{what}: npy/{name}.npy")
                del loaded
    print(f"ok  {what}: {len(tensors)} tensors identical in raw/ and npy/")


def reshard(tensors: dict[str, Any], folder: Path) -> None:
    weight_map: dict[str, str] = {}
    for shard in range(SHARDS):
        file = f"model-{shard + 1:05}-of-{SHARDS:05}.safetensors"
        names = list(tensors)[shard::SHARDS]
        save_file({name: tensors[name] for name in names}, folder / file)
        weight_map |= dict.fromkeys(names, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def run(work: Path) -> None:
    for repository in REPOSITORIES:
        path = Path(hf_hub_download(repository, "model.safetensors"))
        tensors, cache = load_file(path), path.parents[3]
        compare(cache, str(path.relative_to(cache)), tensors, f"{repository} in the Hugging Face cache")
        run_command("zstd", "-qf", path.resolve(), "-o", work / "whole.safetensors.zst")
        compare(work, "whole.safetensors.zst", tensors, f"{repository} after zstd")
    reshard(tensors, work)
    compare(work, "model.safetensors", tensors, f"{repository} in {SHARDS} shards")
    run_command("zstd", "-q", "--rm", *work.glob("model-*.safetensors"))
    compare(work, "model.safetensors.zst", tensors, f"{repository} in {SHARDS} shards after zstd")
