"""Real ONNX models against the onnx package: as published, and saved again with external data."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from common import expect, mounted
from huggingface_hub import hf_hub_download

MODELS = [
    ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
]


def arrays_of(graph: Any) -> Iterator[tuple[str, Any]]:
    for node in graph.node:
        for attribute in node.attribute:
            if node.op_type == "Constant":
                value = onnx.helper.get_attribute_value(attribute)
                dtype = np.float32 if "float" in attribute.name else np.int64
                is_tensor = attribute.name == "value"
                yield node.output[0], onnx.numpy_helper.to_array(value) if is_tensor else np.array(value, dtype)
            for inner in [attribute.g, *attribute.graphs]:
                yield from arrays_of(inner)
    for tensor in graph.initializer:
        yield tensor.name, onnx.numpy_helper.to_array(tensor)


def compare(path: Path, what: str) -> None:
    seen: Counter[str] = Counter()
    arrays = {}
    for name, array in arrays_of(onnx.load(path).graph):
        seen[name] += 1
        arrays[name if seen[name] == 1 else f"{name}#{seen[name]}"] = array
    with mounted(path.parent) as mount:
        expect((mount.path / path.name).read_bytes() == path.read_bytes(), f"{what}: the file itself")
        root = mount.path / f"{path.name}.tensors"
        expect(not (root / "errors.txt").exists(), f"{what}: no faults")
        stems = [row.split("\t")[0] for row in (root / "tensors.tsv").read_text().splitlines()[1:]]
        expect(len(stems) == len(arrays), f"{what}: the count")
        for stem in stems:
            array = arrays[json.loads((root / f"meta/{stem}.json").read_text())["name"]]
            loaded = np.load(root / f"npy/{stem}.npy")
            expect((root / f"raw/{stem}.bin").read_bytes() == array.tobytes(), f"{what}: raw/{stem}.bin")
            expect((loaded.dtype, loaded.shape) == (array.dtype, array.shape), f"{what}: npy/{stem}.npy")
    print(f"ok  {what}: {len(arrays)} tensors identical")


def run(work: Path) -> None:
    for number, (repository, file) in enumerate(MODELS):
        path = Path(hf_hub_download(repository, file))
        compare(path, f"{repository} {path.name}")
        copy = work / f"{number}.onnx"
        onnx.save(onnx.load(path), copy, save_as_external_data=True, location=f"{number}.data", convert_attribute=True)
        compare(copy, f"{repository} {path.name} with external data")
