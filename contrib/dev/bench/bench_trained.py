"""The zstd figures for real trained weights: gpt2 in float32 and BF16, at levels 3 and 19."""

from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
from bench_zstd import seeking_rows
from common import Row, run
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file


def rows(work: Path) -> Iterator[Row]:
    tensors = load_file(hf_hub_download("openai-community/gpt2", "model.safetensors"))
    plain, model = work / "m.safetensors", work / "m.safetensors.zst"
    for title, dtype in ("float32", "float32"), ("BF16", ml_dtypes.bfloat16):
        save_file({name: array.astype(dtype) for name, array in tensors.items()}, plain)
        for level in 3, 19:
            run("zstd", "-qf", "-T0", f"-{level}", plain)
            yield from seeking_rows(f"gpt2 {title}, level {level}", plain, model, False)
