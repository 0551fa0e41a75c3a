"""Checkpoints that several processes of PyTorch write, against the tensors before they were split."""

from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from common import expect, mounted
from safetensors.torch import load_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Placement, Replicate, Shard, distribute_tensor

MESH = (2, 2)
PLACEMENTS: dict[str, list[Placement]] = {
    "rows": [Shard(0), Shard(0)],
    "columns": [Shard(2), Shard(2)],
    "grid": [Shard(0), Shard(1)],
    "hybrid": [Replicate(), Shard(1)],
    "replicated": [Replicate(), Replicate()],
}
SHAPES = [(1, 3, 2), (7, 5, 11), (130, 67, 129)]
SAVES = {
    "plain": "checkpoint.distcp",
    "threads": "checkpoint.distcp",
    "per-rank": "checkpoint.distcp",
    "slices": "model.safetensors",
}


def tensors() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    return {
        f"{kind}.{number}.{dtype}": (torch.randn(shape) * 50).to(dtype)
        for kind in PLACEMENTS
        for number, shape in enumerate(SHAPES)
        for dtype in (torch.float32, torch.bfloat16, torch.int8)
    }


def save(rank: int, work: Path) -> None:
    dist.init_process_group("gloo", init_method=f"file://{work}/rendezvous", rank=rank, world_size=MESH[0] * MESH[1])
    mesh = init_device_mesh("cpu", MESH)
    state = {
        name: distribute_tensor(tensor, mesh, PLACEMENTS[name.split(".")[0]], src_data_rank=None)
        for name, tensor in tensors().items()
    }
    parts = {name: 1 + number % 2 for number, name in enumerate(state)}
    dcp.save(state, checkpoint_id=work / "plain")
    dcp.save(state, storage_writer=dcp.FileSystemWriter(work / "threads", thread_count=3))
    dcp.save(state, checkpoint_id=work / "per-rank", use_collectives=False)
    dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter(str(work / "slices"), parts, save_distributed=True))
    dist.destroy_process_group()


def run(work: Path) -> None:
    torch.multiprocessing.spawn(save, (work,), MESH[0] * MESH[1])
    expected = tensors()
    with mounted(work) as mount:
        for folder, model in SAVES.items():
            found = load_file(mount.path / folder / model / "export/model.safetensors")
            expect(found.keys() == expected.keys(), f"{folder}: the names")
            for name, tensor in expected.items():
                expect(found[name].dtype == tensor.dtype and torch.equal(found[name], tensor), f"{folder}: {name}")
            print(f"ok  {folder}: {len(found)} tensors identical in the export")
            del found
