"""huggingface_hub lists and downloads from the tests' stand-in for the Hub, and tensorfs reads the same."""

import filecmp
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import TENSORFS, expect, serving
from common import run as run_command
from servers import TOKEN, hub_in_environment

REPOSITORY = "org/tiny"


def publish(folder: Path) -> None:
    import transformers

    config = transformers.GPT2Config(vocab_size=4000, n_embd=128, n_layer=4, n_head=4, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder, max_shard_size="1MB")
    (folder / "more").mkdir()
    (folder / "more/a b%.txt").write_text("a name that needs escaping")


def download(folder: Path) -> Path:
    import huggingface_hub as hub

    expect(os.environ["HF_ENDPOINT"] == hub.constants.ENDPOINT, "huggingface_hub uses the stand-in")
    names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    expect(sorted(hub.list_repo_files(REPOSITORY)) == names, "list_repo_files")
    snapshot = Path(hub.snapshot_download(REPOSITORY))
    expect(filecmp.cmpfiles(folder, snapshot, names, shallow=False)[0] == names, "snapshot_download")
    shard = max(names, key=lambda name: (folder / name).stat().st_size)
    part = hub.HfFileSystem().cat_file(f"{REPOSITORY}/{shard}", 99, 9999)
    expect(part == (folder / shard).read_bytes()[99:9999], "a range through HfFileSystem")
    listed = run_command(TENSORFS, "ls", f"hf://{REPOSITORY}/model.safetensors").decode().split()
    expect(set(hub.get_safetensors_metadata(REPOSITORY).weight_map) <= set(listed), "the names of the tensors")
    return snapshot


def refusals() -> None:
    import huggingface_hub as hub

    for repository, name, revision, token, error in [
        (REPOSITORY, "config.json", None, False, hub.errors.GatedRepoError),
        (REPOSITORY, "config.json", None, "hf_other", hub.errors.GatedRepoError),
        (REPOSITORY, "config.json", "v9", TOKEN, hub.errors.RevisionNotFoundError),
        (REPOSITORY, "absent", None, TOKEN, hub.errors.EntryNotFoundError),
        ("org/absent", "config.json", None, False, hub.errors.RepositoryNotFoundError),
    ]:
        try:
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, name, revision=revision), token=token)
        except error:
            continue
        expect(False, f"the stand-in makes huggingface_hub raise {error.__name__}")


def have_same_logits(*folders: Path) -> bool:
    import torch
    import transformers

    first, second = (transformers.AutoModelForCausalLM.from_pretrained(f)(torch.arange(9)[None]) for f in folders)
    return bool(torch.equal(first.logits, second.logits))


def run(work: Path) -> None:
    folder, url = work / REPOSITORY, f"hf://{REPOSITORY}"
    # huggingface_hub reads its settings as it is imported, so it runs in a process of its own.
    with hub_in_environment(work) as hub, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        os.environ["HF_TOKEN"] = TOKEN
        hub.gated.add(REPOSITORY)
        hub.page_entries = 3
        hub.gzip_spoils_ranges = False  # HfFileSystem accepts gzip, and takes any reply for its range
        child.submit(publish, folder).result()
        snapshot = child.submit(download, folder).result()
        child.submit(refusals).result()
        print("ok  huggingface_hub lists, downloads and is refused by the stand-in for the Hub")
        run_command(TENSORFS, "diff", url, snapshot)
        run_command(TENSORFS, "check", url)
        with serving(TENSORFS, "-f", "-o", "layout=plain", url) as mount:
            expect(child.submit(have_same_logits, mount.path, snapshot).result(), "the logits from a mounted URL")
        print("ok  hf:// gives the tensors and the logits of what huggingface_hub downloaded")
