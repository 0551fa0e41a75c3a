"""SmolLM2, quantised by bitsandbytes, loads from dequantized/export/ with no quantisation library."""

import sys
from pathlib import Path

import torch
from bitsandbytes.functional import dequantize_4bit
from common import TENSORFS, expect, mounted
from common import run as run_command
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = [[504, 3575, 282, 4649, 314]]
LOAD = f"""
import sys
sys.modules.update(dict.fromkeys(["bitsandbytes", "compressed_tensors", "gptqmodel", "awq"]))
import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
torch.save(model(torch.tensor({TOKENS})).logits.detach(), sys.argv[2])
"""


def quantise(folder: Path) -> dict[str, torch.Tensor]:
    """Saves the model as NF4, and returns the weights as bitsandbytes decodes them."""
    settings = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    model = AutoModelForCausalLM.from_pretrained(
        REPOSITORY, quantization_config=settings, dtype=torch.float32, device_map="cpu"
    )
    model.save_pretrained(folder)
    return {
        name: dequantize_4bit(weight.data, weight.quant_state) if hasattr(weight, "quant_state") else weight.data
        for name, weight in model.named_parameters()
    }


def run(work: Path) -> None:
    source = work / "nf4"
    weights = quantise(source)
    run_command("zstd", "-q", "-r", "--rm", source)
    with mounted(source) as mount:
        export = mount.path / "model.safetensors.zst/dequantized/export"
        ours = load_file(export / "model.safetensors")
        expect(ours.keys() == weights.keys(), "the names of the unquantised model")
        for name in weights:
            expect(torch.equal(ours.pop(name), weights[name]), name)
        run_command(sys.executable, "-c", LOAD, export, work / "logits.pt")
    print(f"ok  {REPOSITORY} as NF4 under zstd: {len(weights)} tensors identical to bitsandbytes' own")

    reference = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32)
    reference.load_state_dict(weights, strict=False)
    expect(torch.equal(torch.load(work / "logits.pt"), reference(torch.tensor(TOKENS)).logits), "the logits")
    print("ok  transformers loads dequantized/export/ without bitsandbytes, and gives identical logits")

    run_command(TENSORFS, "extract", "--dequantize", "--view", "export", "--dtype", "bf16", source, work / "bf16")
    for name, tensor in load_file(work / "bf16/model.safetensors.zst/model.safetensors").items():
        expect(torch.equal(tensor, weights[name].bfloat16()), name)
    print("ok  extract --dtype bf16 rounds as torch does")
