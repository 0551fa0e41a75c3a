"""transformers and llama.cpp run from compressed files through layout=plain, as from the unpacked ones."""

import os
import sys
from pathlib import Path

import common
import language_model
from common import expect, has_peer, mounted

PLAIN = "layout=plain"
LOGITS = """
import sys, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
tokens = transformers.AutoTokenizer.from_pretrained(sys.argv[1])("Hello, world", return_tensors="pt")
sys.stdout.buffer.write(model(**tokens).logits.detach().float().numpy().tobytes())
if len(sys.argv) > 2:
    model.save_pretrained(sys.argv[2], max_shard_size="100MB")
"""


def logits(*args: object, **variables: str) -> bytes:
    quiet = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    return common.run(sys.executable, "-c", LOGITS, *args, env=os.environ | quiet | variables)


def run(work: Path) -> None:
    folder = language_model.copy_folder(work / "models/smol")
    expected = logits(language_model.snapshot(), folder)
    (folder / "model.safetensors").unlink(missing_ok=True)
    shards = len(list(folder.glob("*.safetensors")))
    expect(expected and shards > 1, "transformers wrote logits and shards")
    common.run("zstd", "-q", "-r", "--rm", folder)
    with mounted(folder.parent, PLAIN) as mount:
        expect(logits(mount.path / "smol") == expected, "the logits from a folder")
    print(f"ok  transformers, from a folder of {shards} shards after zstd: identical logits")

    common.run("zstd", "-q", "--rm", *language_model.copy_cache(work / "hub").parent.iterdir())
    common.run(common.TENSORFS, "check", work / "hub")
    with mounted(work / "hub", PLAIN) as mount:
        expect(logits(language_model.REPOSITORY, HF_HUB_CACHE=str(mount.path)) == expected, "the logits from a cache")
    print("ok  transformers, from a cache whose blobs are under zstd: identical logits")

    if has_peer(language_model.LLAMA, language_model.GET_LLAMA):
        model = language_model.write_gguf(work / "models/smol.gguf")
        text = language_model.complete(model, 24)
        common.run("zstd", "-q", "--rm", model)
        with mounted(model.parent, PLAIN) as mount:
            expect(b"Paris" in text and language_model.complete(mount.path / model.name, 24) == text, "the text")
        print("ok  llama.cpp, from a GGUF after zstd: identical text")
