"""SmolLM2-135M for the tools that load it: as a folder, and as a GGUF for llama.cpp."""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
from common import run
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
LLAMA = "llama-completion"
GET_LLAMA = "micromamba create -p DIR -c conda-forge 'llama.cpp=*=cpu*', and add DIR/bin to PATH"


@functools.cache
def snapshot() -> Path:
    (folder,) = {Path(hf_hub_download(REPOSITORY, name)).parent for name in FILES}
    return folder


def copy_folder(folder: Path) -> Path:
    folder.mkdir(parents=True)
    for name in FILES:
        shutil.copyfile(snapshot() / name, folder / name)
    return folder


def copy_cache(cache: Path) -> Path:
    """Makes a cache that has only this model, and returns the blob of its weights."""
    source = snapshot()
    repository = cache / source.parents[1].name
    for folder in "blobs", "refs", f"snapshots/{source.name}":
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(source.name)
    for name in FILES:
        blob = Path(os.readlink(source / name)).name
        shutil.copyfile(source / name, repository / "blobs" / blob)
        (repository / "snapshots" / source.name / name).symlink_to(f"../../blobs/{blob}")
    return (repository / "snapshots" / source.name / "model.safetensors").resolve()


def write_gguf(path: Path) -> Path:
    source = snapshot()
    config, tokenizer = (json.loads((source / name).read_text()) for name in ("config.json", "tokenizer.json"))
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_eos_token_id(config["eos_token_id"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in load_file(source / "model.safetensors").items():
        values = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows, where transformers rotates the halves of a head.
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        short = names.get_name(name, (".weight",))
        assert short
        if values.ndim == 1:
            writer.add_tensor(short, values)
        else:
            halves = np.ascontiguousarray(values.view(np.uint16)[:, 1::2])
            writer.add_tensor(short, halves.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def complete(model: Path, tokens: int) -> bytes:
    """What llama.cpp writes after a fixed prompt."""
    flags = ["-p", "The capital of France is", "-n", tokens, "--temp", 0, "-c", 256, "-no-cnv", "--no-warmup"]
    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return run(LLAMA, "-m", model, *flags, "-t", len(os.sched_getaffinity(0)), **quiet)
