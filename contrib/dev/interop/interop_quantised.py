"""Models that bitsandbytes quantised load from dequantized/export/ with no quantisation library."""

import sys
from pathlib import Path

import torch
from bitsandbytes.functional import dequantize_4bit
from common import TENSORFS, expect, mounted
from common import run as run_command
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
WITH_CONV1D = "distilbert/distilgpt2"
TOKENS = [[504, 3575, 282, 4649, 314]]
LOAD = f"""
import sys
sys.modules.update(dict.fromkeys(["bitsandbytes", "compressed_tensors", "gptqmodel", "awq"]))
import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
torch.save(model(torch.tensor({TOKENS})).logits.detach(), sys.argv[2])
"""


def quantise(repository: str, folder: Path) -> dict[str, torch.Tensor]:
    """Saves the model as NF4, and returns the weights as bitsandbytes decodes them."""
    settings = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    model = AutoModelForCausalLM.from_pretrained(
        repository, quantization_config=settings, dtype=torch.float32, device_map="cpu"
    )
    model.save_pretrained(folder)
    return {
        name: dequantize_4bit(weight.data, weight.quant_state) if hasattr(weight, "quant_state") else weight.data
        for name, weight in model.named_parameters()
    }


def conv1d(source: Path) -> None:
    """GPT-2's weights are [in, out], and bitsandbytes holds their transposes."""
    weights = quantise(WITH_CONV1D, source)
    with mounted(source) as mount:
        export = mount.path / "model.safetensors/dequantized/export"
        for name, ours in AutoModelForCausalLM.from_pretrained(export, dtype=torch.float32).named_parameters():
            expect(torch.equal(ours, weights[name].T if ".c_" in name and ours.ndim == 2 else weights[name]), name)
    print(f"ok  {WITH_CONV1D} as NF4: transformers loads its Conv1D layers the right way round")


def run(work: Path) -> None:
    conv1d(work / "conv1d")
    source = work / "nf4"
    weights = quantise(REPOSITORY, source)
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
