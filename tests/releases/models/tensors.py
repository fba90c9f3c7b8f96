"""Tensors whose bytes follow from their names alone.

The bytes are SHAKE-128's, and a table replaces the top byte of each number, which holds its sign
and its size. No floating-point operation takes part, so no machine or library can change a bit.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: Shape
    data: bytes


def _either_sign(*tops: int) -> list[int]:
    return [top | sign for top in tops for sign in (0, 0x80)]


_WIDTHS = {"F32": 4, "BF16": 2, "F16": 2, "F8_E4M3": 1, "U8": 1}

# Top bytes. Weights have a root mean square of about 0.12, and gains lie between 0.5 and 2.
_WEIGHTS = {
    "F32": _either_sign(0x3B, 0x3C, 0x3D, 0x3D, 0x3D, 0x3D, 0x3D, 0x3E),
    "F16": _either_sign(*range(0x24, 0x34)),
}
_WEIGHTS["BF16"] = _WEIGHTS["F32"]
_GAINS = {"F32": [0x3F], "BF16": [0x3F], "F16": list(range(0x38, 0x40))}


def _draw(name: str, dtype: str, shape: Shape, tops: Sequence[int]) -> Tensor:
    width = _WIDTHS[dtype]
    data = bytearray(hashlib.shake_128(name.encode()).digest(math.prod(shape) * width))
    table = bytes(tops[byte % len(tops)] for byte in range(256))
    data[width - 1 :: width] = data[width - 1 :: width].translate(table)
    return Tensor(dtype, shape, bytes(data))


def zeros(dtype: str, shape: Shape) -> Tensor:
    return Tensor(dtype, shape, bytes(math.prod(shape) * _WIDTHS[dtype]))


def plain(name: str, dtype: str, shape: Shape) -> dict[str, Tensor]:
    tops = _GAINS if name.endswith("norm.weight") else _WEIGHTS
    return {name: _draw(name, dtype, shape, tops[dtype])}


def fp8(name: str, shape: Shape) -> dict[str, Tensor]:
    """A matrix, or a stack of them, with every code but NaN and a scale for each block."""
    *stack, rows, columns = shape
    blocks = (*stack, -(-rows // 128), -(-columns // 128))
    scales = f"{name}_scale_inv"
    return {
        name: _draw(name, "F8_E4M3", shape, _either_sign(*range(0x7F))),
        scales: _draw(scales, "F32", blocks, [0x3A]),
    }


def nvfp4(name: str, shape: Shape) -> dict[str, Tensor]:
    """A matrix with its two kinds of scale, and the scale of activations that goes unused."""
    rows, columns = shape
    parts: dict[str, tuple[str, Shape, Sequence[int]]] = {
        name: ("U8", (rows, columns // 2), range(256)),
        f"{name}_scale": ("F8_E4M3", (rows, columns // 16), range(0x60, 0x78)),
        f"{name}_scale_2": ("F32", (), [0x39]),
        name.removesuffix("weight") + "input_scale": ("F32", (), [0x3C]),
    }
    return {part: _draw(part, *spec) for part, spec in parts.items()}


def safetensors(tensors: dict[str, Tensor]) -> bytes:
    """The widest types come first, so that every number is aligned."""
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    data = bytearray()
    for name in sorted(tensors, key=lambda name: (-_WIDTHS[tensors[name].dtype], name)):
        tensor = tensors[name]
        offsets = [len(data), len(data) + len(tensor.data)]
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.data
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + data
