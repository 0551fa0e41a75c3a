"""The packed file of version 1 that every release must read, and the model that it holds."""

import struct
from pathlib import Path

from samples import Tensor, noise, safetensors, weights

FIXTURE = Path(__file__).parent / "fixtures" / "v1.safetensors.tfz"
CHUNK = 1 << 18


def wide(count: int, seed: object) -> bytes:
    """F32 values that compress as trained weights do."""
    data, high = bytearray(noise(4 * count, seed)), weights(count, seed)
    data[2::4], data[3::4] = high[::2], high[1::2]
    return bytes(data)


def tensors() -> dict[str, Tensor]:
    """The first chunk has no parts. The second starts within an element, and has every method."""
    return {
        "zeros": Tensor("U8", [CHUNK - 611], bytes(CHUNK - 611)),
        "bf16": Tensor("BF16", [2000], weights(2000, 1)),
        "f32": Tensor("F32", [900], wide(900, 2)),
        "f16": Tensor("F16", [1100], weights(1100, 3)),
        "i64": Tensor("I64", [600], struct.pack("<600q", *(1000 + byte for byte in noise(600)))),
    }


def original() -> bytes:
    return safetensors.encode(tensors(), length=400)


def chunk_starts(packed: bytes) -> list[int]:
    """Where each chunk of a sound file starts, and then where the file ends."""
    starts = [int.from_bytes(packed[40:48], "little")]
    while starts[-1] < len(packed):
        starts.append(starts[-1] + 56 + int.from_bytes(packed[starts[-1] + 28 : starts[-1] + 32], "little"))
    return starts
