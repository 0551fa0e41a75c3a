"""diff --match pairs SmolLM2 with a GGUF whose names and blocks come from the gguf package."""

import json
import subprocess
from pathlib import Path

import gguf
import numpy as np
from common import TENSORFS, TIME_LIMIT, expect
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def convert(source: str, target: Path) -> dict[str, float]:
    """Writes the GGUF, and returns the relative error of each tensor that it quantises."""
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    writer, errors = gguf.GGUFWriter(target, "llama"), {}
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    for name, tensor in load_file(source).items():
        values, renamed = tensor.float().numpy(), names.get_name(name, try_suffixes=[".weight"])
        if count := heads.get(name.split(".")[-2]):
            values = values[np.arange(len(values)).reshape(count, 2, -1).transpose(0, 2, 1).ravel()]
        if values.ndim == 1:
            writer.add_tensor(renamed, values)
            continue
        blocks, exact = gguf.quants.quantize(values, Q8_0), values.astype(np.float64)
        writer.add_tensor(renamed, blocks, raw_dtype=Q8_0)
        errors[name] = float(np.linalg.norm(gguf.quants.dequantize(blocks, Q8_0) - exact) / np.linalg.norm(exact))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return errors


def run(work: Path) -> None:
    source = hf_hub_download(REPOSITORY, "model.safetensors")
    errors = convert(source, work / "smol.gguf")
    command = [TENSORFS, "diff", "--match", "--json", source, str(work / "smol.gguf")]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=TIME_LIMIT, check=False).stdout)
    found = {row["name"]: row.get("relative_error") for row in result["differences"]}
    expect(found.keys() == errors.keys(), "the quantised tensors differ, and no others")
    expect(np.allclose([found[name] for name in errors], list(errors.values()), rtol=1e-9), "the relative errors")
    print(f"ok  {REPOSITORY} against Q8_0: {len(found)} relative errors as in NumPy, {result['same_count']} the same")
