"""Dequantisation, against our own Q4_K and against each scheme's own dequantiser on the CPU."""

import importlib.util
import json
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
import torch
from bench_gguf import ROW_VALUES, TENSOR_ROWS, first_read
from common import TENSORFS, Row, expect, medians, rate, run, seconds
from interop_gguf import random_blocks, write_gguf
from safetensors.torch import save_file

OUT, IN, GROUP = TENSOR_ROWS, ROW_VALUES, 128


class Layer(NamedTuple):
    parts: dict[str, Any]
    settings: dict[str, object]
    library: str
    dequantize: Callable[[], Any]
    name: str = "w.weight"


def words(*shape: int) -> Any:
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)


def scales(*shape: int) -> Any:
    return (torch.rand(shape) + 0.5).half()


def fp8() -> Layer:
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    codes, scale = torch.randn(OUT, IN).to(torch.float8_e4m3fn), scales(OUT // GROUP, IN // GROUP).float()
    settings: dict[str, object] = {"quant_method": "fp8", "weight_block_size": [GROUP, GROUP]}
    peer = partial(Fp8Dequantize(None)._dequantize_one, codes, scale)
    return Layer({"w.weight": codes, "w.weight_scale_inv": scale}, settings, "transformers", peer)


def mxfp4() -> Layer:
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks = torch.randint(0, 256, (4, OUT // 4, IN // 32, 16), dtype=torch.uint8)
    exponents = torch.randint(120, 130, blocks.shape[:-1], dtype=torch.uint8)
    peer = partial(convert_moe_packed_tensors, blocks, exponents)
    return Layer({"w_blocks": blocks, "w_scales": exponents}, {"quant_method": "mxfp4"}, "transformers", peer, "w")


def gptq(act_order: bool) -> Layer:
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear

    module = TorchLinear(bits=4, group_size=GROUP, sym=False, desc_act=act_order, in_features=IN, out_features=OUT)
    columns = torch.randperm(IN) if act_order else torch.arange(IN)
    parts = {"qweight": words(IN // 8, OUT), "qzeros": words(IN // GROUP, OUT // 8), "scales": scales(IN // GROUP, OUT)}
    parts["g_idx"] = (columns // GROUP).int()
    for name, part in parts.items():
        setattr(module, name, part)
    module.post_init()
    settings: dict[str, object] = {"quant_method": "gptq", "checkpoint_format": "gptq_v2"}
    return Layer({f"w.{k}": v for k, v in parts.items()}, settings, "GPTQModel", lambda: module.dequantize_weight().T)


def awq() -> Layer:
    # The package as a whole needs an old transformers; this file needs only torch.
    path = distribution("autoawq").locate_file("awq/utils/packing_utils.py")
    spec = importlib.util.spec_from_file_location("packing_utils", str(path))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    parts = {"w.qweight": words(IN, OUT // 8), "w.qzeros": words(IN // GROUP, OUT // 8)}
    parts["w.scales"] = scales(IN // GROUP, OUT)
    settings: dict[str, object] = {"quant_method": "awq", "bits": 4}
    return Layer(parts, settings, "AutoAWQ", lambda: module.dequantize_gemm(*parts.values(), 4, GROUP).T)


def nf4() -> Layer:
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    codes, state = quantize_4bit(torch.randn(OUT, IN), quant_type="nf4", compress_statistics=True)
    parts = {"w.weight": codes} | {f"w.weight.{k}": v.clone() for k, v in state.as_dict(packed=True).items()}
    return Layer(parts, {"quant_method": "bitsandbytes"}, "bitsandbytes", partial(dequantize_4bit, codes, state))


SCHEMES: dict[str, Callable[[], Layer]] = {
    "FP8": fp8,
    "MXFP4": mxfp4,
    "GPTQ": partial(gptq, False),
    "GPTQ in activation order": partial(gptq, True),
    "AWQ": awq,
    "NF4": nf4,
}


def scheme_rows(work: Path, title: str, layer: Layer, q4_k: Path) -> Iterator[Row]:
    model, path = work / "model.safetensors", f"dequantized/f32/{layer.name}.bin"
    save_file(layer.parts, model)
    (work / "config.json").write_text(json.dumps({"quantization_config": layer.settings}))
    cat = partial(run, TENSORFS, "cat", model, path)
    theirs = layer.dequantize()
    ours = torch.from_numpy(np.frombuffer(cat(), np.float32).copy()).reshape(theirs.shape)
    expect(torch.equal(ours.to(theirs.dtype), theirs), f"{title} agrees with {layer.library}")
    size = ours.nbytes
    del ours, theirs
    by_mount, by_q4_k, by_cat, peer = medians(
        partial(first_read, model, path),
        partial(first_read, q4_k, "f32/w.bin"),
        partial(seconds, cat, stdout=subprocess.DEVNULL),
        partial(seconds, layer.dequantize),
        large=True,
    )
    what = f"{title} to float32"
    yield Row(
        f"{what}, through the mount", rate(size, by_mount), f"Q4_K {rate(size, by_q4_k)}", by_q4_k / by_mount, 0.7
    )
    yield Row(f"{what}, tensorfs cat", rate(size, by_cat), f"{layer.library} {rate(size, peer)}", peer / by_cat, 2.0)


def rows(work: Path) -> Iterator[Row]:
    qtype = gguf.GGMLQuantizationType.Q4_K
    q4_k = write_gguf(work / "Q4_K.gguf", {"w": (random_blocks(qtype, OUT, IN), qtype)})
    for title, make in SCHEMES.items():
        yield from scheme_rows(work, title, make(), q4_k)
