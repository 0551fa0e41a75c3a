"""The figures of check --values and diff against NumPy's, on a real model."""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import TENSORFS, TIME_LIMIT, expect
from common import run as run_command
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

REPOSITORY = "openai/whisper-tiny"
CHANGED = "model.decoder.layers.2.fc1.weight"


def report(status: int, *args: object) -> Any:
    done = subprocess.run([TENSORFS, *map(str, args), "--json"], stdout=subprocess.PIPE, timeout=TIME_LIMIT)
    expect(done.returncode == status, f"{args[0]} exits with {status}")
    return json.loads(done.stdout)


def expect_close(row: dict[str, Any], **figures: float) -> None:
    for key, figure in figures.items():
        expect(np.isclose(row[key], figure, rtol=1e-9, atol=1e-13), f"{row['name']}: {key} {row[key]} is not {figure}")


def flat(tensor: torch.Tensor) -> Any:
    return tensor.double().numpy().ravel()


def run(work: Path) -> None:
    path = Path(hf_hub_download(REPOSITORY, "model.safetensors"))
    tensors = load_file(path)
    rows = report(0, "check", "--values", path)[0]["tensors"]
    expect(len(rows) == len(tensors), "check shows every tensor")
    for row in rows:
        values = flat(tensors[row["name"]])
        expect_close(row, min=values.min(), max=values.max(), mean=values.mean(), std=values.std())
    print(f"ok  check --values on {REPOSITORY}: {len(rows)} tensors agree with NumPy")

    rounded = {name: tensor.bfloat16() for name, tensor in tensors.items()}
    save_file(rounded, work / "rounded.safetensors")
    result = report(1, "diff", path, work / "rounded.safetensors")
    rows = result["differences"]
    expect(len(rows) == len(tensors), "diff shows every tensor")
    for row in rows:
        a, b = flat(tensors[row["name"]]), flat(rounded[row["name"]])
        expect_close(row, max_difference=abs(a - b).max(), rms_difference=np.sqrt(np.mean((a - b) ** 2)))
        expect_close(row, cosine=a @ b / np.linalg.norm(a) / np.linalg.norm(b), changed_count=(a != b).sum())
    error = sum(np.sum((flat(tensors[name]) - flat(rounded[name])) ** 2) for name in tensors)
    norm = sum(np.sum(flat(tensor) ** 2) for tensor in tensors.values())
    expect_close({"name": "the whole model", **result}, relative_error=np.sqrt(error / norm))
    print(f"ok  diff against its BF16 copy: {len(rows)} tensors agree with NumPy")

    torch.save(tensors, work / "pytorch_model.bin")
    run_command("zstd", "-q", path.resolve(), "-o", work / "model.safetensors.zst")
    copies = [path, work / "pytorch_model.bin", work / "model.safetensors.zst"]
    tensors[CHANGED][100, 200] += 1
    torch.save(tensors, work / "changed.pt")
    for number, copy in enumerate(copies):
        expect(report(0, "diff", copy, copies[number - 1])["identical"], f"{copy.name} is the same")
        result = report(1, "diff", copy, work / "changed.pt")
        rows = result["differences"]
        expect_close({"name": copy.name, **result}, relative_error=rows[0]["max_difference"] / np.sqrt(norm))
        expect([(row["name"], row["changed_count"]) for row in rows] == [(CHANGED, 1)], "one value differs")
    print("ok  diff: its safetensors, PyTorch and zstd files are the same, and one changed value is found")
