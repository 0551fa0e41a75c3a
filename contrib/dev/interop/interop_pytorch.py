"""Compares a mount with torch.load and numpy.load, on seeded random files and on a real model."""

import argparse
import itertools
import json
import random
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import expect, mounted
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

REAL_MODEL = "openai/whisper-tiny"
ROUNDS = 60
CLASSIC = {
    "bool": "BOOL", "uint8": "U8", "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64", "float16": "F16",
    "bfloat16": "BF16", "float32": "F32", "float64": "F64", "complex64": "C64", "complex128": "C128",
}  # fmt: skip
NEWER = {"uint16": "U16", "uint32": "U32", "uint64": "U64", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2"}
NEWER |= {"float8_e4m3fnuz": "F8_E4M3FNUZ", "float8_e5m2fnuz": "F8_E5M2FNUZ", "float8_e8m0fnu": "F8_E8M0"}
DTYPES = CLASSIC | NEWER

Expected = dict[str, tuple[str, list[int], bytes]]


def compare(model: Path, expected: Expected) -> int:
    expect(not (model / "errors.txt").exists(), f"{model.name} has errors")
    found = {}
    for path in (model / "meta").rglob("*.json"):
        meta = json.loads(path.read_text())
        raw = model / "raw" / path.relative_to(model / "meta").with_suffix(".bin")
        found[meta["name"]] = (meta["dtype"], meta["shape"], raw.read_bytes())
    wrong = [name for name in found.keys() | expected.keys() if found.get(name) != expected.get(name)]
    expect(not wrong, f"{model.name} differs in {sorted(wrong)[:5]}")
    return len(found)


def compare_all(folder: Path, models: dict[str, Expected], what: str) -> None:
    for options in ("ro", "cache_size=1M"):
        with mounted(folder, options) as mount:
            count = sum(compare(mount.path / name, expected) for name, expected in models.items())
    print(f"{what}: {count} tensors in {len(models)} files are the same")


def random_view(rng: random.Random, tensor: torch.Tensor) -> torch.Tensor:
    for _ in range(rng.randrange(4)):
        axis = rng.randrange(tensor.dim()) if tensor.dim() else None
        change = rng.choice(["permute", "slice", "select", "expand", "unfold"])
        if axis is None or change == "expand":
            tensor = tensor.expand(rng.randint(1, 3), *tensor.shape)
        elif change == "permute":
            tensor = tensor.permute(rng.sample(range(tensor.dim()), tensor.dim()))
        elif change == "slice":
            tensor = tensor[(*[slice(None)] * axis, slice(rng.randrange(3), None, rng.randint(1, 3)))]
        elif tensor.shape[axis] > 1:
            tensor = tensor.select(axis, 1) if change == "select" else tensor.unfold(axis, 2, 1)
    return tensor


def random_shape(rng: random.Random) -> list[int]:
    if rng.random() < 0.05:
        return [rng.randint(200, 900), rng.randint(200, 900)]
    return [rng.choice([0, *range(1, 20)]) for _ in range(rng.randrange(5))]


def random_tensor(rng: random.Random, names: list[str]) -> torch.Tensor:
    dtype, shape = getattr(torch, rng.choice(names)), torch.Size(random_shape(rng))
    data = torch.randint(2 if dtype == torch.bool else 256, (shape.numel() + 1, dtype.itemsize), dtype=torch.uint8)
    return data.view(dtype)[1:].view(shape)


def random_module(rng: random.Random) -> torch.nn.Module:
    layers = [torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Flatten(), torch.nn.Linear(16, 2)]
    module = torch.nn.Sequential(*layers)
    return module.to(memory_format=torch.channels_last) if rng.random() < 0.5 else module


def random_value(rng: random.Random, pool: list[torch.Tensor], depth: int) -> object:
    leaves = ["tensor", "tensor", "array", "other", "module"]
    kind = rng.choice(leaves if depth == 0 else ["dict", "list", "object", "tensor"])
    if kind == "tensor":
        return random_view(rng, rng.choice(pool))
    if kind == "module":
        return random_module(rng)
    if kind == "array":
        return random_array(rng, records=False)
    if kind == "other":
        return rng.choice([None, 2**80, "text", b"bytes", {1, 2}, np.arange(3), torch.device("cpu"), torch.Size([2])])
    items = [random_value(rng, pool, depth - 1) for _ in range(rng.randint(1, 4))]
    if kind == "list":
        return rng.choice([list, tuple])(items)
    if kind == "object":
        return argparse.Namespace(**{f"field{i}": item for i, item in enumerate(items)})
    return rng.choice([dict, OrderedDict])((rng.choice([i, f"key{i}", f"é/{i}"]), v) for i, v in enumerate(items))


def named_tensors(value: Any, path: tuple[object, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor | np.ndarray):
        yield ".".join(map(str, path)) or "tensor", value
    elif isinstance(value, torch.nn.Module):
        yield from named_tensors(value.state_dict(), path)
    elif isinstance(value, argparse.Namespace):
        yield from named_tensors(vars(value), path)
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from named_tensors(item, (*path, key))


def torch_expects(value: object) -> Expected:
    expected = {}
    for name, tensor in named_tensors(value):
        if isinstance(tensor, np.ndarray):
            expected[name] = numpy_expects(tensor)
            continue
        if tensor.is_quantized:
            tensor = tensor.int_repr()
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype)
        flat.view(tensor.shape).copy_(tensor.detach())
        dtype = DTYPES[str(tensor.dtype).removeprefix("torch.")]
        expected[name] = (dtype, list(tensor.shape), flat.view(torch.uint8).numpy().tobytes())
    return expected


def checkpoints(folder: Path) -> dict[str, Expected]:
    models = {}
    for seed in range(ROUNDS):
        rng, path, zipped = random.Random(seed), folder / f"{seed}.pt", seed % 2 == 0
        torch.manual_seed(seed)
        pool = [random_tensor(rng, list(DTYPES if zipped else CLASSIC)) for _ in range(5)]
        torch.serialization.set_crc32_options(seed % 4 != 0)
        value = random_value(rng, pool, 3)
        torch.save(value, path, pickle_protocol=rng.randint(2, 5), _use_new_zipfile_serialization=zipped)
        models[path.name] = torch_expects(torch.load(path, weights_only=False))
    return models


def trained(folder: Path) -> dict[str, Expected]:
    jit: Any = torch.jit
    module = random_module(random.Random(0))
    optimizer = torch.optim.Adam(module.parameters())
    module(torch.randn(2, 3, 4, 4)).sum().backward()
    optimizer.step()
    torch.save({"model": module.state_dict(), "optimizer": optimizer.state_dict()}, folder / "trained.ckpt")
    models = {"trained.ckpt": torch_expects(torch.load(folder / "trained.ckpt"))}
    if hasattr(jit, "save"):
        jit.save(jit.script(module), folder / "script.pt")
        models["script.pt"] = torch_expects(jit.load(folder / "script.pt"))
        buffers = torch.nn.Module()
        for name in DTYPES:
            buffers.register_buffer(f"of_{name}", random_tensor(random.Random(name), [name]))
        buffers.register_buffer("whole", quantised_tensors()["torch.qint8.whole"])
        buffers.register_buffer("rows", quantised_tensors()["torch.qint8.rows"])
        jit.save(jit.script(buffers), folder / "dtypes.pt")
        models["dtypes.pt"] = torch_expects(buffers)
    else:
        print("this torch cannot write TorchScript, so that is not compared")
    return models


def real_model(folder: Path) -> dict[str, Expected]:
    tensors = load_file(hf_hub_download(REAL_MODEL, "model.safetensors"))
    torch.save(tensors, folder / "zip.bin")
    torch.save(tensors, folder / "legacy.bin", _use_new_zipfile_serialization=False)
    return dict.fromkeys(["zip.bin", "legacy.bin"], torch_expects(tensors))


def random_array(rng: random.Random, records: bool = True) -> Any:
    """Without `records`, only the types that a pickle gives back in their stored byte order, or that are numbers."""
    others: list[Any] = ["U3", "S5", "M8[ns]", "g", [("a", "u1"), ("b", "<f4", (2,))]] if records else ["S5"]
    dtype = np.dtype(rng.choice([*(name for name in DTYPES if "float8" not in name and name != "bfloat16"), *others]))
    shape = random_shape(rng)
    data = rng.randbytes(int(np.prod(shape)) * dtype.itemsize)
    return np.ndarray(
        shape, dtype.newbyteorder("<" if rng.random() < 0.5 else ">"), data, order="F" if rng.random() < 0.5 else "C"
    )


def numpy_expects(array: Any) -> tuple[str, list[int], bytes]:
    known = DTYPES.get(array.dtype.name)
    if known and array.dtype.byteorder == ">":
        array = array.byteswap()
    return known or str(np.lib.format.dtype_to_descr(array.dtype)), list(array.shape), array.tobytes()


def arrays(folder: Path) -> dict[str, Expected]:
    models = {}
    for seed in range(ROUNDS):
        rng, single, packed = random.Random(seed), folder / f"{seed}.npy", folder / f"{seed}.npz"
        with single.open("wb") as file:
            np.lib.format.write_array(file, random_array(rng), (1 + seed % 3, 0))
        models[single.name] = {"array": numpy_expects(np.load(single))}
        named = {f"layer{i}/w": random_array(rng) for i in range(rng.randrange(5))}
        (np.savez if seed % 2 else np.savez_compressed)(packed, random_array(rng), **named)
        with np.load(packed) as loaded:
            models[packed.name] = {name: numpy_expects(array) for name, array in loaded.items()}
    return models


def pickled_arrays(folder: Path) -> dict[str, Expected]:
    models = {}
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        value: Any = {f"layer{i}": [random_array(rng, records=False) for _ in range(2)] for i in range(3)}
        cube: Any = np.arange(24, dtype="<i2").reshape(2, 3, 4)
        value |= {"turned": cube.transpose(1, 2, 0), "sliced": cube[:, ::2], "matrix": np.matrix(cube[0])}
        value |= {"text": np.array(["é", "abc"]), "dates": cube.astype("M8[10ms]"), "long": cube.astype("g")}
        zipped, path = seed // 6 % 2 == 0, folder / f"{seed}.pt"
        torch.save(value, path, pickle_protocol=seed % 6, _use_new_zipfile_serialization=zipped)
        models[path.name] = torch_expects(torch.load(path, weights_only=False))
        np.save(folder / f"{seed}.npy", value)
        models[f"{seed}.npy"] = torch_expects(np.load(folder / f"{seed}.npy", allow_pickle=True).item())
        (np.savez if seed % 2 else np.savez_compressed)(folder / f"{seed}.npz", params=value, plain=cube)
        models[f"{seed}.npz"] = torch_expects({"params": value, "plain": cube})
    return models


def quantised_tensors() -> dict[str, torch.Tensor]:
    values, scales, zeros = torch.randn(3, 5), torch.rand(3) + 0.1, torch.tensor([0, 1, 2])
    tensors = {}
    for dtype in (torch.qint8, torch.quint8, torch.qint32):
        tensors[f"{dtype}.whole"] = torch.quantize_per_tensor(values, 0.1, 3, dtype)
        tensors[f"{dtype}.view"] = tensors[f"{dtype}.whole"][1:].t()
        tensors[f"{dtype}.rows"] = torch.quantize_per_channel(values, scales, zeros, 0, dtype)
        wide = torch.rand(5, dtype=torch.float64) + 0.1
        tensors[f"{dtype}.columns"] = torch.quantize_per_channel(values, wide, torch.arange(5), 1, dtype)
    for dtype in (torch.quint4x2, torch.quint2x4):
        tensors[f"{dtype}.whole"] = torch.quantize_per_tensor(values, 0.3, 1, dtype)
    for dtype in (torch.quint8, torch.quint4x2):
        tensors[f"{dtype}.floats"] = torch.quantize_per_channel(values, scales, zeros.float(), 0, dtype)
    return tensors


def quantised(folder: Path) -> dict[str, Expected]:
    tensors = quantised_tensors()
    torch.save(tensors, folder / "zip.pt")
    torch.save(tensors, folder / "legacy.pt", _use_new_zipfile_serialization=False)
    with mounted(folder, "ro") as mount:
        for file, (name, tensor) in itertools.product(("zip.pt", "legacy.pt"), tensors.items()):
            found = json.loads((mount.path / file / f"meta/{name}.json").read_text())["attributes"]
            if name.endswith(("whole", "view")):
                wanted: list[object] = [tensor.q_scale(), tensor.q_zero_point(), None]
            else:
                terms = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
                wanted = [*(term.tolist() for term in terms), tensor.q_per_channel_axis()]
            expect([found.get(key) for key in ("scale", "zero_point", "axis")] == wanted, f"{name} has {found}")
            values = (mount.path / file / f"dequantized/raw/{name}.bin").read_bytes()
            expect(values == tensor.dequantize().numpy().tobytes(), f"the true values of {name}")
    return dict.fromkeys(["zip.pt", "legacy.pt"], torch_expects(tensors))


def scalars(folder: Path) -> dict[str, Expected]:
    value = {code: np.dtype(code).type(-3.1 if code in "bhiqefd" else 200) for code in "?bhiqBHIQefdU"}
    for protocol in range(6):
        torch.save(value, folder / f"{protocol}.pt", pickle_protocol=protocol)
    with mounted(folder, "ro") as mount:
        for path in folder.iterdir():
            found = json.loads((mount.path / path.name / "model.json").read_text())["metadata"]
            expect(found == {key: item.item() for key, item in value.items()}, f"{path.name} has {found}")
    return {path.name: {} for path in folder.iterdir()}


def run(work: Path) -> None:
    makers = [
        (checkpoints, "random checkpoints against torch.load"),
        (trained, "a trained module against torch"),
        (arrays, "random .npy and .npz files against numpy.load"),
        (pickled_arrays, "NumPy arrays in pickles against torch.load and numpy.load"),
        (scalars, "NumPy scalars as metadata"),
        (quantised, "quantised tensors against int_repr"),
        (real_model, f"{REAL_MODEL} in both PyTorch formats"),
    ]
    for make, what in makers:
        folder = work / make.__name__
        folder.mkdir()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            models = make(folder)
        compare_all(folder, models, what)
