"""Writes ONNX files, field by field."""

import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import Sample, Tensor, floats, noise

TYPES = {
    "F32": 1,
    "U8": 2,
    "I8": 3,
    "I16": 5,
    "I64": 7,
    "STRING": 8,
    "F16": 10,
    "F64": 11,
    "U4": 21,
    "I4": 22,
    "F4": 23,
}


def varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: int | float | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + floats(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def packed(number: int, values: Iterable[int]) -> bytes:
    return field(number, b"".join(map(varint, values)))


def pairs(number: int, entries: dict[str, object]) -> bytes:
    return b"".join(field(number, field(1, key) + field(2, str(value))) for key, value in entries.items())


def proto(name: str, dtype: str | int, shape: Sequence[int], data: bytes) -> bytes:
    """A TensorProto, whose `data` is further fields."""
    return b"".join(field(1, extent) for extent in shape) + field(2, TYPES.get(dtype, dtype)) + field(8, name) + data


def initializer(name: str, dtype: str | int, shape: Sequence[int], data: bytes) -> bytes:
    return field(5, proto(name, dtype, shape, data))


def raw(name: str, tensor: Tensor) -> bytes:
    return initializer(name, tensor.dtype, tensor.shape, field(9, tensor.data))


def external(name: str, tensor: Tensor, **place: object) -> bytes:
    return initializer(name, tensor.dtype, tensor.shape, pairs(13, place) + field(14, 1))


def node(op_type: str, output: str, attribute: str, value: bytes, domain: str = "") -> bytes:
    return field(1, field(2, output) + field(4, op_type) + field(5, field(1, attribute) + value) + field(7, domain))


def encode(graph: bytes) -> bytes:
    return field(1, 9) + field(2, "samples") + field(7, graph) + field(8, field(2, 17)) + pairs(14, {"author": "é"})


def self_contained() -> tuple[bytes, dict[str, Tensor]]:
    tensors = {
        "scale": Tensor("F32", [], floats(0.5)),
        "axes": Tensor("I64", [2], struct.pack("<2q", -1, 300)),
        "half": Tensor("F16", [2], b"\0\x3c\0\xbc"),
        "w": Tensor("F32", [2], floats(1, 2)),
        "w#2": Tensor("I8", [3], b"\xff\x02\x80"),
        "odd": Tensor("I4", [3], b"\xf8\x07"),
        "weight": Tensor("F32", [4, 6], noise(96, "onnx")),
    }
    graph = [
        node("Constant", "scale", "value_float", field(2, 0.5)),
        node("Constant", "axes", "value_ints", field(8, -1) + field(8, 300)),
        node("Constant", "half", "value", field(5, proto("other", "F16", [2], packed(5, [0x3C00, 0xBC00])))),
        node("If", "y", "then_branch", field(6, initializer("w", "F32", [2], field(4, floats(1, 2))))),
        node("Scan", "z", "bodies", field(11, initializer("w", "I8", [3], field(5, -1) + packed(5, [2, -128])))),
        raw("odd", tensors["odd"]),
        raw("weight", tensors["weight"]),
    ]
    return encode(b"".join(graph)), tensors


def samples(folder: Path) -> list[Sample]:
    inline, tensors = self_contained()
    far = Tensor("I16", [2, 3], noise(12, "far"))
    (folder / "graph.onnx").write_bytes(inline)
    (folder / "net.onnx").write_bytes(encode(external("far", far, location="net.data", offset=5, length=12)))
    (folder / "net.data").write_bytes(bytes(5) + far.data)
    return [
        Sample("graph.onnx.tensors", "onnx", tensors, "graph.onnx"),
        Sample("net.onnx.tensors", "onnx", {"far": far}, "net.onnx"),
    ]
