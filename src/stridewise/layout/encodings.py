"""Where the bits of each block-quantised type lie. NumPy's dequantisation and every kernel are made from these rows.

Every type means ``scale * quant + minimum``. The product is exact in float32, so only the sum rounds.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stridewise.layout import codebooks
from stridewise.layout.checks import LayoutError
from stridewise.layout.fields import (
    Coefficients,
    Half,
    Integers,
    Lookup,
    Plane,
    Quants,
    Signed,
    Stepped,
    bits,
    half,
    plane,
    records,
    trits,
)
from stridewise.layout.formats import BLOCK_TYPES, BlockType, ElementType


@dataclass(frozen=True)
class Encoding:
    """Where there are several scales or minima, each serves an equal run of the quants."""

    quants: Quants
    scale: Coefficients
    minimum: Coefficients | None = None


def _six_bits(byte: int, shift: int) -> Integers:
    """Four that have a byte each, then four with a nibble in bytes 12 to 15, and two bits left over by the first."""
    low = plane(byte, 4, 4, run=4) + plane(12, 4, 4, run=4, shift=shift)
    return bits(low, plane(byte, 8, 2, run=4, shift=4))


def _signed_grid(name: str, indices: Integers, signs: Plane) -> Signed:
    table = codebooks.SIGNS if signs.width == 8 else codebooks.EVEN_SIGNS
    return Signed(Lookup(codebooks.grid(name), indices), Lookup(table, bits(signs)))


def _odd(base: Half, steps: Plane, unit: float) -> Stepped:
    """Steps 0, 1 and 2 stand for 1, 3 and 5 units."""
    return Stepped(base, bits(steps), factor=2 * unit, offset=unit)


_K_COEFFICIENTS = Stepped(half(0), _six_bits(4, 0)), Stepped(half(2), _six_bits(8, 4), factor=-1)

_BY_NAME = {
    "q8_0": Encoding(bits(plane(2, 32, 8), signed=True), half(0)),
    "q4_0": Encoding(bits(plane(2, 32, 4, run=16), zero=8), half(0)),
    "q4_1": Encoding(bits(plane(4, 32, 4, run=16)), half(0), half(2)),
    "q5_0": Encoding(bits(plane(6, 32, 4, run=16), plane(2, 32, 1), zero=16), half(0)),
    "q5_1": Encoding(bits(plane(8, 32, 4, run=16), plane(4, 32, 1)), half(0), half(2)),
    "q1_0": Encoding(Lookup(codebooks.ONE_BIT, bits(plane(2, 16, 8))), half(0)),
    "q2_0": Encoding(Lookup(codebooks.TWO_BITS, bits(plane(2, 16, 8))), half(0)),
    # K types: runs of 16 or 32 have small integer scales of their own.
    "q2_k": Encoding(
        bits(plane(16, 256, 2, run=32)),
        Stepped(half(80), bits(plane(0, 16, 4, run=16))),
        Stepped(half(82), bits(plane(0, 16, 4, run=16, shift=4)), factor=-1),
    ),
    "q3_k": Encoding(
        bits(plane(32, 256, 2, run=32), plane(0, 256, 1, run=32), zero=4),
        Stepped(half(108), bits(plane(96, 16, 4, run=8), plane(104, 16, 2, run=4), zero=32)),
    ),
    "q4_k": Encoding(bits(plane(16, 256, 4, run=32)), *_K_COEFFICIENTS),
    "q5_k": Encoding(bits(plane(48, 256, 4, run=32), plane(16, 256, 1, run=32)), *_K_COEFFICIENTS),
    "q6_k": Encoding(
        bits(plane(0, 256, 4, run=64), plane(128, 256, 2, run=32), zero=32),
        Stepped(half(208), bits(plane(192, 16, 8), signed=True)),
    ),
    # Ternary types.
    "tq1_0": Encoding(trits(0, 32, 5) + trits(32, 16, 5) + trits(48, 4, 4), half(52)),
    "tq2_0": Encoding(bits(plane(0, 256, 2, run=32), zero=1), half(64)),
    # A nibble picks one of sixteen uneven values.
    "iq4_nl": Encoding(Lookup(codebooks.IQ4, bits(plane(2, 32, 4, run=16))), half(0)),
    "iq4_xs": Encoding(
        Lookup(codebooks.IQ4, bits(plane(8, 256, 4, run=16))),
        Stepped(half(0), bits(plane(4, 8, 4), plane(2, 8, 2), zero=32)),
    ),
    "mxfp4": Encoding(
        Lookup(codebooks.DOUBLED_E2M1, bits(plane(1, 32, 4, run=16))),
        Lookup(codebooks.HALVED_E8M0, bits(plane(0, 1, 8))),
    ),
    "nvfp4": Encoding(
        Lookup(codebooks.DOUBLED_E2M1, bits(plane(4, 64, 4, run=8))),
        Lookup(codebooks.HALVED_E4M3, bits(plane(0, 4, 8))),
    ),
    # An index picks four or eight quants at once.
    "iq3_s": Encoding(
        _signed_grid("IQ3_S", bits(plane(2, 64, 8), plane(66, 64, 1)), plane(74, 32, 8)),
        _odd(half(0), plane(106, 8, 4), unit=1),
    ),
    "iq3_xxs": Encoding(
        _signed_grid("IQ3_XXS", bits(plane(2, 64, 8)), records(66, 8, 4, 7, 0, 7, 14, 21)),
        _odd(half(0), records(66, 8, 4, 4, 28), unit=1 / 4),
    ),
    "iq2_s": Encoding(
        _signed_grid("IQ2_S", bits(plane(2, 32, 8), plane(66, 32, 2)), plane(34, 32, 8)),
        _odd(half(0), plane(74, 16, 4), unit=1 / 8),
    ),
    "iq2_xs": Encoding(
        _signed_grid("IQ2_XS", bits(records(2, 32, 2, 9, 0)), records(2, 32, 2, 7, 9)),
        _odd(half(0), plane(66, 16, 4), unit=1 / 8),
    ),
    "iq2_xxs": Encoding(
        _signed_grid("IQ2_XXS", bits(records(2, 8, 8, 8, 0, 8, 16, 24)), records(2, 8, 8, 7, 32, 39, 46, 53)),
        _odd(half(0), records(2, 8, 8, 4, 60), unit=1 / 8),
    ),
    "iq1_s": Encoding(
        Lookup(codebooks.IQ1, bits(plane(2, 32, 8), records(34, 8, 2, 3, 0, 3, 6, 9), records(34, 8, 2, 1, *[15] * 4))),
        _odd(half(0), records(34, 8, 2, 3, 12), unit=1 / 8),
    ),
    "iq1_m": Encoding(
        Lookup(codebooks.IQ1, bits(plane(0, 32, 8), plane(32, 32, 4))),
        _odd(
            Half(bits(*(plane(byte, 1, 4, shift=4) for byte in (49, 51, 53, 55)))),
            records(48, 4, 2, 3, 0, 3, 6, 9),
            unit=1 / 8,
        ),
    ),
}
ENCODINGS = {BLOCK_TYPES[name]: encoding for name, encoding in _BY_NAME.items()}


def check_readable(block_type: ElementType) -> None:
    """Raise now, rather than while compiling, if the type or a codebook of its is unknown."""
    if not isinstance(block_type, BlockType) or block_type not in ENCODINGS:
        raise LayoutError(f"stridewise can't read {block_type}, which ggml uses only for its own activations")
    len(ENCODINGS[block_type].quants)  # which takes the length of a codebook's rows


def dequantize(block_type: BlockType, blocks: NDArray[np.uint8]) -> NDArray[np.float32]:
    """From bytes of shape (..., blocks, itemsize) to elements of shape (..., blocks * block)."""
    encoding, shape = ENCODINGS[block_type], (*blocks.shape[:-2], blocks.shape[-2] * block_type.block)
    if not blocks.size:
        return np.empty(shape, np.float32)
    blocks = blocks.reshape(-1, block_type.itemsize)
    values = np.array(encoding.quants.read(blocks), np.float32).reshape(len(blocks), len(encoding.scale), -1)
    with np.errstate(all="ignore"):
        values *= encoding.scale.read(blocks)[..., None]
        if encoding.minimum:
            values += encoding.minimum.read(blocks)[..., None]
    return values.reshape(shape)
