"""Where the bits of each block-quantised type lie. NumPy's dequantisation and every kernel are made from these rows.

Every type here means ``scale * quant + minimum``. The product is exact in float32, so only the sum rounds.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stridewise.layout.checks import LayoutError
from stridewise.layout.formats import BLOCK_TYPES, BlockType


@dataclass(frozen=True)
class Plane:
    """`width` bits of each of some integers. `starts` count bits from the start of the block."""

    width: int
    starts: tuple[int, ...]

    def __add__(self, other: Plane) -> Plane:
        return Plane(self.width, self.starts + other.starts)


def plane(byte: int, count: int, width: int, run: int = 1, shift: int = 0) -> Plane:
    """`run` integers lie in as many bytes, the next `run` in the next bits of those, and so on until they are full."""
    starts = []
    for number in range(count):
        filled, bit = divmod(number // run * width, 8)
        starts.append(8 * (byte + filled * run + number % run) + bit + shift)
    return Plane(width, tuple(starts))


@dataclass(frozen=True)
class Integers:
    """The bits of `planes`, lowest first, less `zero`. Whole bytes are signed."""

    planes: tuple[Plane, ...]
    zero: int = 0

    def __len__(self) -> int:
        return len(self.planes[0].starts)

    @property
    def width(self) -> int:
        return sum(each.width for each in self.planes)

    def read(self, blocks: NDArray[np.uint8]) -> NDArray[np.float32]:
        total: NDArray[Any] = np.zeros((*blocks.shape[:-1], len(self)), np.uint8)
        for each in reversed(self.planes):
            places, shifts = np.divmod(each.starts, 8)
            total = total << each.width | blocks[..., places] >> shifts.astype(np.uint8) & (1 << each.width) - 1
        return total.view(np.int8).astype(np.float32) - self.zero


@dataclass(frozen=True)
class Coefficient:
    """The float16 at `byte`. With `steps`, the block has equal groups, and each multiplies that by its own integer."""

    byte: int
    steps: Integers | None = None
    negated: bool = False

    @property
    def groups(self) -> int:
        return len(self.steps) if self.steps else 1

    def read(self, blocks: NDArray[np.uint8]) -> NDArray[np.float32]:
        value = blocks[..., self.byte : self.byte + 2].view("<f2").astype(np.float32)
        value = value * self.steps.read(blocks) if self.steps else value
        return -value if self.negated else value


@dataclass(frozen=True)
class Encoding:
    quants: Integers
    scale: Coefficient
    minimum: Coefficient | None = None


def _six_bits(byte: int, shift: int) -> Integers:
    """Four that have a byte each, then four with a nibble in bytes 12 to 15, and two bits left over by the first."""
    low = plane(byte, 4, 4, run=4) + plane(12, 4, 4, run=4, shift=shift)
    return Integers((low, plane(byte, 8, 2, run=4, shift=4)))


_K_COEFFICIENTS = Coefficient(0, _six_bits(4, 0)), Coefficient(2, _six_bits(8, 4), negated=True)

_BY_NAME = {
    "q8_0": Encoding(Integers((plane(2, 32, 8),)), Coefficient(0)),
    "q4_0": Encoding(Integers((plane(2, 32, 4, run=16),), zero=8), Coefficient(0)),
    "q4_1": Encoding(Integers((plane(4, 32, 4, run=16),)), Coefficient(0), Coefficient(2)),
    "q5_0": Encoding(Integers((plane(6, 32, 4, run=16), plane(2, 32, 1)), zero=16), Coefficient(0)),
    "q5_1": Encoding(Integers((plane(8, 32, 4, run=16), plane(4, 32, 1))), Coefficient(0), Coefficient(2)),
    "q4_k": Encoding(Integers((plane(16, 256, 4, run=32),)), *_K_COEFFICIENTS),
    "q5_k": Encoding(Integers((plane(48, 256, 4, run=32), plane(16, 256, 1, run=32))), *_K_COEFFICIENTS),
    "q6_k": Encoding(
        Integers((plane(0, 256, 4, run=64), plane(128, 256, 2, run=32)), zero=32),
        Coefficient(208, steps=Integers((plane(192, 16, 8),))),
    ),
}
ENCODINGS = {BLOCK_TYPES[name]: encoding for name, encoding in _BY_NAME.items()}


def slowness(block_type: BlockType) -> str | None:
    """Why a type is slow, if it is."""
    if block_type in ENCODINGS:
        return None
    return f"{block_type} has no kernels, so the gguf package dequantises it at each use, which is slow"


def dequantize(block_type: BlockType, blocks: NDArray[np.uint8]) -> NDArray[np.float32]:
    """From bytes of shape (..., blocks, itemsize) to elements of shape (..., blocks * block)."""
    shape = (*blocks.shape[:-2], blocks.shape[-2] * block_type.block)
    if not blocks.size:
        return np.empty(shape, np.float32)
    blocks = blocks.reshape(-1, block_type.itemsize)
    with np.errstate(all="ignore"):
        if (encoding := ENCODINGS.get(block_type)) is None:
            return _by_gguf(block_type, blocks).reshape(shape)
        values = encoding.quants.read(blocks).reshape(len(blocks), encoding.scale.groups, -1)
        values *= encoding.scale.read(blocks)[..., None]
        if encoding.minimum:
            values += encoding.minimum.read(blocks)[..., None]
    return values.reshape(shape)


def _by_gguf(block_type: BlockType, blocks: NDArray[np.uint8]) -> NDArray[Any]:
    try:
        import gguf
    except ImportError:
        raise LayoutError(f"{block_type} needs the gguf package: pip install 'stridewise[gguf]'") from None
    try:
        return gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType[block_type.name.upper()])
    except (KeyError, NotImplementedError):
        raise LayoutError(f"neither stridewise nor this version of the gguf package can read {block_type}") from None
