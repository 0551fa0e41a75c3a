"""check --values against NumPy, and the time that a picture and statistics take."""

import json
import math
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ml_dtypes  # noqa: F401 (it gives NumPy bfloat16)
import numpy as np
from common import TENSORFS, Row, expect, medians, rate, run, seconds
from huggingface_hub import hf_hub_download
from safetensors import safe_open

LARGEST = "model.embed_tokens.weight"


def figures(model: Path, only: str | None = None) -> dict[str, list[float]]:
    found = {}
    with safe_open(model, "np") as file:
        for name in [only] if only else file.keys():
            values = file.get_tensor(name).astype(np.float32)
            counts = np.count_nonzero(np.isnan(values)), np.count_nonzero(np.isinf(values))
            moments = values.mean(dtype=np.float64), values.std(dtype=np.float64)
            found[name] = [*map(float, (values.min(), values.max(), *moments, *counts))]
    return found


def rows(work: Path) -> Iterator[Row]:
    model = work / "model.safetensors"
    shutil.copy(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", model.name), model)
    check = partial(run, TENSORFS, "check", "--values", "--json", model)
    wanted = figures(model)
    for row in json.loads(check())[0]["tensors"]:
        found = [row[key] for key in ("min", "max", "mean", "std", "nan_count", "inf_count")]
        same = map(partial(math.isclose, rel_tol=1e-9, abs_tol=1e-12), found, wanted[row["name"]])
        expect(all(same), f"{row['name']} has NumPy's figures")
    ours, peer = medians(partial(seconds, check), partial(seconds, figures, model))
    size = model.stat().st_size
    yield Row("`check --values`, SmolLM2-135M in BF16", rate(size, ours), f"NumPy {rate(size, peer)}", peer / ours, 5)
    for view, path in ("statistics", f"stats/{LARGEST}.json"), ("picture", f"png/{LARGEST}.png"):
        cat = partial(run, TENSORFS, "cat", model, path)
        ours, peer = medians(partial(seconds, cat), partial(seconds, figures, model, LARGEST))
        work_name = f"the {view} of its largest tensor"
        yield Row(work_name, f"{ours * 1e3:.0f} ms", f"NumPy's figures {peer * 1e3:.0f} ms", peer / ours, None)
