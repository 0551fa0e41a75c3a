"""Writes PyTorch files with Python's own pickler, and stand-ins for what torch would give it."""

import io
import math
import pickle
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import Sample, Tensor, noise
from .numpy import DEFLATED, STORED, archive, gather, swapped
from .numpy import encode as encode_npy

MAGIC = 0x1950A86A20F9469CFC6C
ALIGNMENT_FIELD = b"FB\4\0ZZZZ"


@dataclass
class Global:
    name: str


@dataclass(eq=False)
class Call:
    name: str
    arguments: tuple[object, ...] = ()
    state: object = None
    entries: dict[object, object] = field(default_factory=dict)
    elements: list[object] = field(default_factory=list)
    opcode: bytes = pickle.REDUCE


@dataclass(eq=False)
class Storage:
    data: bytes
    kind: str = "Float"
    width: int = 4
    part: tuple[str, int, int] | None = None  # only in the legacy format


class Pickler(pickle._Pickler):
    def __init__(self, out: io.BytesIO, protocol: int, legacy: bool) -> None:
        super().__init__(out, protocol)
        self.legacy = legacy
        self.storages: dict[Storage, str] = {}

    def persistent_id(self, value: object) -> object:
        if not isinstance(value, Storage):
            return None
        key = self.storages.setdefault(value, str(len(self.storages)))
        found = ("storage", Global(f"torch.{value.kind}Storage"), key, "cpu", len(value.data) // value.width)
        return (*found, value.part) if self.legacy else found

    def save(self: Any, value: object, save_persistent_id: bool = True) -> None:
        if isinstance(value, Global):
            self.save_name(*value.name.rsplit(".", 1))
        elif isinstance(value, Call) and id(value) not in self.memo:
            self.save_call(value)
        else:
            super().save(value, save_persistent_id)  # type: ignore[misc]

    def save_name(self: Any, module: str, name: str) -> None:
        if self.proto < 4:
            self.write(f"c{module}\n{name}\n".encode())
            return
        self.save(module)
        self.save(name)
        self.write(pickle.STACK_GLOBAL)

    def save_call(self: Any, call: Call) -> None:
        self.save(Global(call.name))
        self.save(call.arguments)
        self.write(call.opcode)
        self.memoize(call)
        for element in call.elements:
            self.save(element)
            self.write(pickle.APPEND)
        for key, value in call.entries.items():
            self.save(key)
            self.save(value)
            self.write(pickle.SETITEM)
        if call.state is not None:
            self.save(call.state)
            self.write(pickle.BUILD)


def dumps(value: object, protocol: int = 2, legacy: bool = False) -> tuple[bytes, dict[Storage, str]]:
    out = io.BytesIO()
    pickler = Pickler(out, protocol, legacy)
    pickler.dump(value)
    return out.getvalue(), pickler.storages


def members(value: object, protocol: int = 2, name: str = "data") -> dict[str, bytes]:
    data, storages = dumps(value, protocol)
    return {f"{name}.pkl": data} | {f"{name}/{key}": storage.data for storage, key in storages.items()}


def pack(files: dict[str, bytes], method: int = STORED) -> bytes:
    named = ((f"archive/{name}", data) for name, data in (files | {"version": b"3\n"}).items())
    return archive(named, method, ALIGNMENT_FIELD)


def encode(value: object, protocol: int = 2) -> bytes:
    return pack(members(value, protocol) | {"byteorder": b"little"})


def encode_legacy(value: object, protocol: int = 2) -> bytes:
    data, storages = dumps(value, protocol, legacy=True)
    head = b"".join(pickle.dumps(item, protocol) for item in (MAGIC, 1001, {"little_endian": True}))
    order = list(storages)[::-1]
    keys = pickle.dumps([storages[storage] for storage in order], protocol)
    return head + data + keys + b"".join(struct.pack("<Q", len(s.data) // s.width) + s.data for s in order)


def ordered(entries: dict[Any, Any]) -> Call:
    return Call("collections.OrderedDict", entries=entries)


def view(
    storage: object, shape: Sequence[int], strides: Sequence[int] | None = None, offset: int = 0, *more: object
) -> Call:
    """With a dtype as the first of `more`, the call is the one for untyped storages."""
    strides = [math.prod(shape[i + 1 :]) for i in range(len(shape))] if strides is None else strides
    version = 3 if more and isinstance(more[0], Global) else 2
    arguments = (storage, offset, tuple(shape), tuple(strides), False, ordered({}), *more)
    return Call(f"torch._utils._rebuild_tensor_v{version}", arguments)


def vector(seed: object, count: int = 4) -> tuple[Call, Tensor]:
    data = noise(4 * count, seed)
    return view(Storage(data), [count]), Tensor("F32", [count], data)


def parameter(tensor: Call) -> Call:
    return Call("torch._utils._rebuild_parameter", (tensor, True, ordered({})))


def instance(name: str, state: object) -> Call:
    return Call(name, state=state, opcode=pickle.NEWOBJ)


def dtype(descr: str) -> Call:
    return Call("numpy.dtype", (descr[1:], False, True), (3, descr[0], None, None, None, -1, -1, 0))


def ndarray(descr: str, shape: Sequence[int], data: object, fortran: bool = False, core: str = "_core") -> Call:
    """With "|O8", `data` is a list."""
    state = (1, tuple(shape), dtype(descr), fortran, data)
    return Call(f"numpy.{core}.multiarray._reconstruct", (Global("numpy.ndarray"), (0,), b"b"), state)


def scalar(descr: str, data: bytes) -> Call:
    return Call("numpy.core.multiarray.scalar", (dtype(descr), data))


def quantised(storage: Storage, shape: Sequence[int], scheme: str, *parameters: object) -> Call:
    arguments = (*view(storage, shape).arguments[:4], (Global(f"torch.{scheme}"), *parameters), False, ordered({}))
    return Call("torch._utils._rebuild_qtensor", arguments)


def per_channel(data: bytes) -> Call:
    """Two rows of qint8, with the scales 0.5 and 0.25 and the zero points -3 and 4."""
    scales, zeros = Storage(struct.pack("<2d", 0.5, 0.25), "Double", 8), Storage(struct.pack("<2q", -3, 4), "Long", 8)
    shape = [2, len(data) // 2]
    return quantised(Storage(data, "QInt8", 1), shape, "per_channel_affine", view(scales, [2]), view(zeros, [2]), 0)


def pickled_npy(value: object, protocol: int = 4) -> bytes:
    """What numpy.save writes for a dict."""
    return encode_npy("|O", [], dumps(ndarray("|O8", [], [value]), protocol)[0])


def checkpoint() -> tuple[object, dict[str, Tensor]]:
    """A nested object with views of each kind, and the tensors that it holds."""
    base, short = Storage(noise(240, "base")), Storage(noise(24, "short"), "storage.Untyped", 1)
    bias, bias_tensor = vector("bias")
    layer = instance("torch.nn.Linear", {"_parameters": ordered({"bias": parameter(bias)}), "training": True})
    value = {
        "epoch": 7,
        "seed": 2**70,
        "loss": 0.25,
        "weights": ordered({"whole": view(base, [6, 10]), "turned": view(base, [10, 6], [1, 10])}),
        "model": instance("torch.nn.Sequential", {"_modules": ordered({"0": layer})}),
        "state": {
            0: [bias, view(base, [3, 2], [0, 7], 5)],
            (1, "a"): view(short, [3, 4], None, 0, Global("torch.uint16")),
        },
        "step": scalar("<i8", struct.pack("<q", 5)),
        "mean": ndarray(">f4", [2, 3], short.data, True),
        "int8": per_channel(short.data),
        "sparse": Call("torch._utils._rebuild_sparse_tensor", (None, (bias,))),
    }
    return value, {
        "weights.whole": Tensor("F32", [6, 10], base.data),
        "weights.turned": Tensor("F32", [10, 6], gather(base.data, 4, [10, 6], [1, 10])),
        "model.0.bias": bias_tensor,
        "state.0.0": bias_tensor,
        "state.0.1": Tensor("F32", [3, 2], gather(base.data, 4, [3, 2], [0, 7], 5)),
        "state.(1, 'a')": Tensor("U16", [3, 4], short.data),
        "mean": Tensor("F32", [2, 3], swapped(gather(short.data, 4, [2, 3], [1, 2]), 4)),
        "int8": Tensor("I8", [2, 12], short.data),
    }


def script() -> tuple[dict[str, bytes], dict[str, Tensor]]:
    """The members of a TorchScript module from a big-endian machine."""
    (weight, one), (constant, two) = vector("weight"), vector("constant")
    files = members(instance("__torch__.Net", {"weight": weight})) | members((constant,), name="constants")
    tensors = {"weight": one, "constants.0": two}
    return files | {"byteorder": b"big"}, {name: t._replace(data=swapped(t.data, 4)) for name, t in tensors.items()}


def samples(folder: Path) -> list[Sample]:
    value, tensors = checkpoint()
    files, scripted = script()
    made = {
        "checkpoint.pt": (encode(value), tensors),
        "legacy.pth": (encode_legacy(value, 4), tensors),
        "script.pt": (pack(files, DEFLATED), scripted),
    }
    for name, (data, _) in made.items():
        (folder / name).write_bytes(data)
    array = Tensor("F32", [2, 3], noise(24, "conv"))
    (folder / "dict.npy").write_bytes(pickled_npy({"conv": [ndarray("<f4", [2, 3], array.data)], "rate": 0.5}))
    pickled = Sample("dict.npy", "numpy", {"conv.0": array})
    return [*(Sample(name, "pytorch", held) for name, (_, held) in made.items()), pickled]
