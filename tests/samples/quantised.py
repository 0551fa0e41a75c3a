"""Writes quantised checkpoints from random codes and scales, with the weights that they stand for."""

import json
import math
import random
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import Sample, Tensor, floats
from .safetensors import encode

E2M1 = [sign * value for sign in (1.0, -1.0) for value in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)

Matrix = list[list[Any]]


class Model(NamedTuple):
    scheme: str
    parts: dict[str, Tensor]
    settings: dict[str, Any] | None
    weight: Tensor
    name: str = "p.weight"
    config: dict[str, Any] | None = None  # the rest of config.json
    metadata: dict[str, str] | None = None

    def files(self) -> dict[str, bytes]:
        key = "quantization" if self.scheme == "mlx" else "quantization_config"
        config = ({"model_type": "x", key: self.settings} if self.settings else {}) | (self.config or {})
        beside = {"config.json": json.dumps(config).encode()} if config else {}
        return {"model.safetensors": encode(self.parts, self.metadata)} | beside

    def at(self, path: str, **config: object) -> "Model":
        """The layer under another path than "p", in a model with this config.json."""
        parts = {path + name.removeprefix("p"): part for name, part in self.parts.items()}
        return self._replace(parts=parts, name=f"{path}.weight", config=config)

    def turned(self) -> "Model":
        """Standing for the transpose of its weight."""
        return self._replace(weight=tensor("F32", transposed(rows_of(self.weight))))

    def with_parts(self, parts: dict[str, Tensor | None]) -> "Model":
        return self._replace(parts={name: part for name, part in (self.parts | parts).items() if part})

    def with_settings(self, **settings: object) -> "Model":
        return self._replace(settings=(self.settings or {}) | settings)


def single(value: float) -> float:
    """Rounded to float32."""
    return float(struct.unpack("<f", floats(value))[0])


def table(rows: int, columns: int, item: Callable[[int, int], Any]) -> Matrix:
    return [[item(row, column) for column in range(columns)] for row in range(rows)]


def codes(rows: int, columns: int, limit: int) -> Matrix:
    rng = random.Random(f"{rows} {columns} {limit}")
    return table(rows, columns, lambda *_: rng.randrange(limit))


def scales(rows: int, columns: int, limit: int = 2000) -> Matrix:
    """Exact in F16."""
    return [[(code + 1) / 1024 for code in row] for row in codes(rows, columns, limit)]


def flat(matrix: Matrix) -> list[Any]:
    return [item for row in matrix for item in row]


def transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]


def rows_of(weight: Tensor) -> Matrix:
    return [list(row) for row in struct.iter_unpack(f"<{weight.shape[-1]}f", weight.data)]


def tensor(dtype: str, matrix: Matrix, shape: Sequence[int] | None = None) -> Tensor:
    code = {"F32": "f", "F16": "e", "I32": "I", "U32": "I", "I64": "q", "I8": "b"}.get(dtype, "B")
    items = flat(matrix)
    sizes = [len(matrix), len(matrix[0])] if shape is None else list(shape)
    return Tensor(dtype, sizes, struct.pack(f"<{len(items)}{code}", *items))


def vector(dtype: str, items: Sequence[Any]) -> Tensor:
    return tensor(dtype, [list(items)], [len(items)])


def packed(matrix: Matrix, bits: int, unit: int = 32) -> Matrix:
    """Each row as a stream of fields in words of `unit` bits."""
    count = math.ceil(len(matrix[0]) * bits / unit)
    numbers = [sum(field << bits * at for at, field in enumerate(row)) for row in matrix]
    return [[number >> unit * at & (1 << unit) - 1 for at in range(count)] for number in numbers]


def e4m3(code: int) -> float:
    exponent, fraction = code >> 3 & 15, code & 7
    return math.ldexp(fraction + 8 * bool(exponent), max(exponent, 1) - 10) * (-1 if code & 128 else 1)


def fp8(block: tuple[int, int] = (4, 16), rows: int = 6, columns: int = 37) -> Model:
    q = [[code + (code >= 127) for code in row] for row in codes(rows, columns, 254)]
    s = scales(math.ceil(rows / block[0]), math.ceil(columns / block[1]))
    weight = table(rows, columns, lambda o, i: e4m3(q[o][i]) * s[o // block[0]][i // block[1]])
    parts = {"p.weight": tensor("F8_E4M3", q), "p.weight_scale_inv": tensor("F32", s)}
    return Model("fp8", parts, {"quant_method": "fp8", "weight_block_size": block}, tensor("F32", weight))


def fp8_without_settings(block: tuple[int, int]) -> Model:
    model = fp8(block)
    parts = {"p.weight_scale": model.parts["p.weight_scale_inv"], "p.weight_scale_inv": None}
    return model.with_parts(parts)._replace(settings=None)


def mxfp8(method: str, scale: str, **settings: object) -> Model:
    q, s = codes(3, 64, 127), codes(3, 2, 200)
    weight = table(3, 64, lambda o, i: e4m3(q[o][i]) * 2.0 ** (s[o][i // 32] - 127))
    parts = {"p.weight": tensor("F8_E4M3", q), f"p.{scale}": tensor("U8", s)}
    return Model("fp8", parts, {"quant_method": method} | settings, tensor("F32", weight))


def fp8_experts() -> Model:
    """Three experts with a scale each."""
    model = fp8((2, 37))
    shapes = {"p.weight": [3, 2, 37], "p.weight_scale_inv": [3, 1, 1]}
    parts = {name.replace("p.weight", "x"): part._replace(shape=shapes[name]) for name, part in model.parts.items()}
    return Model("fp8", parts, {"quant_method": "fp8"}, model.weight._replace(shape=[3, 2, 37]), "x")


def modelopt_blocks() -> Model:
    model = fp8((4, 4))
    scale = model.parts["p.weight_scale_inv"]._replace(shape=[2, 1, 10, 1])
    settings = {"quant_method": "modelopt", "quant_algo": "FP8_PB_WO", "group_size": 4}
    return model.with_parts({"p.weight_scale_inv": None, "p.weight_scale": scale})._replace(settings=settings)


def comfy_int8(**entry: object) -> Model:
    q, s = signed_bytes(3, 21), scales(3, 1)
    marker = vector("U8", json.dumps({"format": "int8_tensorwise"} | entry).encode())
    parts = {"p.weight": tensor("I8", q), "p.weight_scale": tensor("F32", s), "p.comfy_quant": marker}
    return Model("int8", parts, None, tensor("F32", table(3, 21, lambda o, i: q[o][i] * s[o][0])))


def mxfp4(separator: str, experts: int = 2, out: int = 11, groups: int = 2) -> Model:
    q, s = codes(experts * out, 32 * groups, 16), codes(experts * out, groups, 200)
    weight = table(experts * out, 32 * groups, lambda o, i: E2M1[q[o][i]] * 2.0 ** (s[o][i // 32] - 127))
    shape = [experts, out, 32 * groups]
    if separator == "_":
        weight = flat([transposed(weight[at : at + out]) for at in range(0, experts * out, out)])
        shape = [experts, 32 * groups, out]
    parts = {
        f"x{separator}blocks": tensor("U8", packed(q, 4, 8), [experts, out, groups, 16]),
        f"x{separator}scales": tensor("U8", s, [experts, out, groups]),
    }
    return Model("mxfp4", parts, None, tensor("F32", weight, shape), "x")


def nvfp4(method: str) -> Model:
    q, s, scale = codes(3, 48, 16), codes(3, 3, 127), single(0.37)
    own = method == "modelopt"
    group = [[single(e4m3(code) * scale if own else e4m3(code) / scale) for code in row] for row in s]
    parts = {
        "p.weight" if own else "p.weight_packed": tensor("U8", packed(q, 4, 8)),
        "p.weight_scale": tensor("F8_E4M3", s),
        "p.weight_scale_2" if own else "p.weight_global_scale": vector("F32", [scale]),
    }
    weight = table(3, 48, lambda o, i: E2M1[q[o][i]] * group[o][i // 16])
    return Model("nvfp4", parts, {"quant_method": method}, tensor("F32", weight))


def column_groups(columns: int, size: int, shuffled: bool) -> list[int]:
    groups = [column // size for column in range(columns)]
    return random.Random(0).sample(groups, columns) if shuffled else groups


def config_groups(*groups: dict[str, object]) -> dict[str, Any]:
    named = {f"group_{at}": {"weights": {"type": "int"} | group} for at, group in enumerate(groups)}
    return {"quant_method": "compressed-tensors", "config_groups": named}


def compressed(bits: int = 4, shuffled: bool = False) -> Model:
    q, z, s, g = codes(9, 36, 1 << bits), codes(9, 3, 1 << bits), scales(9, 3), column_groups(36, 12, shuffled)
    parts = {
        "p.weight_packed": tensor("I32", packed(q, bits)),
        "p.weight_scale": tensor("F16", s),
        "p.weight_zero_point": tensor("I32", transposed(packed(transposed(z), bits))),
        "p.weight_shape": vector("I64", [9, 36]),
    } | ({"p.weight_g_idx": vector("I32", g)} if shuffled else {})
    settings = config_groups({"num_bits": bits, "symmetric": False, "strategy": "group", "group_size": 12})
    weight = table(9, 36, lambda o, i: (q[o][i] - z[o][g[i]]) * s[o][g[i]])
    return Model("ct-pack", parts, settings, tensor("F32", weight))


def signed_bytes(rows: int, columns: int) -> Matrix:
    return [[code - 128 for code in row] for row in codes(rows, columns, 256)]


def compressed_int8() -> Model:
    q, z, s = signed_bytes(3, 21), signed_bytes(3, 1), scales(3, 1)
    parts = {"p.weight": tensor("I8", q), "p.weight_scale": tensor("F32", s), "p.weight_zero_point": tensor("I8", z)}
    weight = table(3, 21, lambda o, i: (q[o][i] - z[o][0]) * s[o][0])
    settings = config_groups({"num_bits": 8, "symmetric": False, "strategy": "channel"})
    return Model("int8", parts, settings, tensor("F32", weight))


def gptq(bits: int = 4, packer: str = "v2", shuffled: bool = False, out: int = 32, columns: int = 32) -> Model:
    """The packer is "v2", or for v1 "autogptq" or "gptqmodel"."""
    groups, top = math.ceil(columns / 12), (1 << bits) - 1
    q, s, g = codes(out, columns, top + 1), scales(groups, out), column_groups(columns, 12, shuffled)
    z = [[max(zero, packer == "autogptq") for zero in row] for row in codes(groups, out, top + 1)]
    zeros = packed([[zero - (packer != "v2") & top for zero in row] for row in z], bits)
    if packer == "gptqmodel" and bits != 3:
        zeros = [[(word - 0xFFFFFFFF // top) % 2**32 for word in row] for row in packed(z, bits)]
    parts = {
        "p.qweight": tensor("I32", transposed(packed(q, bits))),
        "p.qzeros": tensor("I32", zeros),
        "p.scales": tensor("F16", s),
        "p.g_idx": vector("I32", g),
    }
    settings = {"quant_method": "gptq", "group_size": 12, "desc_act": shuffled}
    settings |= {"format": "gptq_v2"} if packer == "v2" else {"meta": {"quantizer": [f"{packer}:7.1"]}}
    weight = table(out, columns, lambda o, i: (q[o][i] - z[g[i]][o]) * s[g[i]][o])
    return Model("gptq", parts, settings, tensor("F32", weight))


def awq(out: int = 16, columns: int = 42) -> Model:
    def pack(matrix: Matrix) -> Tensor:
        return tensor("I32", packed([[row[o & ~7 | AWQ_ORDER[o % 8]] for o in range(out)] for row in matrix], 4))

    q, z, s = codes(columns, out, 16), codes(columns // 14, out, 16), scales(columns // 14, out)
    parts = {"p.qweight": pack(q), "p.qzeros": pack(z), "p.scales": tensor("F16", s)}
    weight = table(out, columns, lambda o, i: (q[i][o] - z[i // 14][o]) * s[i // 14][o])
    return Model("awq", parts, {"quant_method": "awq", "bits": 4, "version": "GEMM"}, tensor("F32", weight))


def awq_after_activation() -> Model:
    model, divisors = awq().at("mlp.c_proj"), scales(1, 42)[0]
    weight = [[value / divisor for value, divisor in zip(row, divisors, strict=True)] for row in rows_of(model.weight)]
    return model.with_parts({"mlp.act.scales": vector("F16", divisors)})._replace(weight=tensor("F32", weight))


def bnb_4bit(nested: bool, shape: tuple[int, int] = (5, 27)) -> Model:
    count, kind = math.prod(shape), "nf4" if nested else "fp4"
    blocks = math.ceil(count / 16)
    q, levels, s = codes(1, count + 1, 16)[0], [single(at / 7 - 1) for at in range(16)], scales(1, blocks)[0]
    state: dict[str, object] = {"blocksize": 16, "shape": shape}
    parts = {
        "p.weight": tensor("U8", [[q[at] << 4 | q[at + 1]] for at in range(0, count, 2)]),
        "p.weight.quant_map": vector("F32", levels),
        "p.weight.absmax": vector("F32", s),
    }
    if nested:
        inner, outer = codes(1, blocks, 256)[0], scales(1, math.ceil(blocks / 4))[0]
        inner_levels = [single(at / 129 - 1) for at in range(256)]
        s = [single(single(inner_levels[code] * outer[at // 4]) + single(0.1)) for at, code in enumerate(inner)]
        state |= {"nested_blocksize": 4, "nested_offset": 0.1}
        parts["p.weight.absmax"] = vector("U8", inner)
        parts["p.weight.nested_absmax"] = vector("F32", outer)
        parts["p.weight.nested_quant_map"] = vector("F32", inner_levels)
    parts[f"p.weight.quant_state.bitsandbytes__{kind}"] = vector("U8", json.dumps(state).encode())
    return Model(f"bnb-{kind}", parts, None, tensor("F32", [[levels[q[k]] * s[k // 16] for k in range(count)]], shape))


def bnb_8bit() -> Model:
    q, s = signed_bytes(3, 21), scales(1, 3)[0]
    parts = {"p.weight": tensor("I8", q), "p.SCB": vector("F32", s), "p.weight_format": tensor("U8", [[0]], [])}
    weight = table(3, 21, lambda o, i: single(q[o][i] * s[o]) * single(1 / 127))
    return Model("bnb-int8", parts, {"quant_method": "bitsandbytes"}, tensor("F32", weight))


def mlx(bits: int = 4) -> Model:
    q, s, b = codes(4, 64, 1 << bits), scales(4, 2), scales(4, 2, 99)
    parts = {
        "p.weight": tensor("U32", packed(q, bits), [2, 2, 2 * bits]),
        "p.scales": tensor("F16", s, [2, 2, 2]),
        "p.biases": tensor("F16", b, [2, 2, 2]),
    }
    weight = table(4, 64, lambda o, i: q[o][i] * s[o][i // 32] + b[o][i // 32])
    settings = {"bits": 4, "group_size": 32, "p": bits == 4 or {"bits": bits, "group_size": 32}}
    return Model("mlx", parts, settings, tensor("F32", weight, [2, 2, 64]))


def mlx_floats(mode: str) -> Model:
    bits, group = int(mode[-1]), 16 if mode == "nvfp4" else 32
    q, s = codes(4, 64, 16 if bits == 4 else 127), codes(4, 64 // group, 127)
    levels = E2M1 if bits == 4 else [e4m3(code) for code in range(127)]
    factors = [e4m3(code) if mode == "nvfp4" else 2.0 ** (code - 127) for code in range(127)]
    parts = {"p.weight": tensor("U32", packed(q, bits)), "p.scales": tensor("U8", s)}
    weight = table(4, 64, lambda o, i: levels[q[o][i]] * factors[s[o][i // group]])
    return Model("mlx", parts, {"bits": bits, "group_size": group, "mode": mode}, tensor("F32", weight))


def every_scheme() -> dict[str, Model]:
    return {
        "fp8": fp8(),
        "mxfp4": mxfp4("_"),
        "nvfp4": nvfp4("modelopt"),
        "compressed": compressed(shuffled=True),
        "gptq": gptq(3, "autogptq", shuffled=True),
        "awq": awq(),
        "nf4": bnb_4bit(nested=True),
        "int8": bnb_8bit(),
        "mlx": mlx(3),
    }


def samples(folder: Path) -> list[Sample]:
    """Only schemes that need no settings, which would lie beside every other sample too."""
    parts = bnb_4bit(nested=True).parts | mxfp4("_", 1, 3, 1).parts
    (folder / "quantised.safetensors").write_bytes(encode(parts))
    return [Sample("quantised.safetensors", "safetensors", parts)]
