"""First reads of real trained weights, at several levels. ZSTD may name a second zstd, for one more row."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from bench_zstd import first_rows
from common import Row, run
from huggingface_hub import hf_hub_download

MODELS = {"gpt2": ("openai-community/gpt2", [3]), "SmolLM2": ("HuggingFaceTB/SmolLM2-135M-Instruct", [3, 9, 19])}


def rows(work: Path) -> Iterator[Row]:
    plain, model = work / "m.safetensors", work / "m.safetensors.zst"
    for title, (repository, levels) in MODELS.items():
        shutil.copyfile(hf_hub_download(repository, "model.safetensors"), plain)
        for level in levels:
            run("zstd", "-qf", "-T0", f"-{level}", plain)
            yield from first_rows(f"{title}, level {level}", plain, model, False)
        if title == "gpt2" and "ZSTD" in os.environ:
            run(os.environ["ZSTD"], "-qf", plain)
            yield from first_rows(f"{title}, by $ZSTD", plain, model, False)
