"""The rare cases that a CPU leaves to its C library, for a target that has none. Each works on one lane."""

from math import inf, nan

from stridewise.codegen import Vec, fma, where
from stridewise.codegen.vmath.constants import HALF_PI
from stridewise.codegen.vmath.floats import builder, copysign
from stridewise.layout.dtypes import F64, I64, U64

# The bits of 2/pi after the point, behind a word of zeros.
_TWO_OVER_PI = (
    0x0000000000000000, 0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561,
    0xB7246E3A424DD2E0, 0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484, 0xE99C7026B45F7E41,
    0x3991D639835339F4, 0x9C845F8BBDF9283B, 0x1FF897FFDE05980F, 0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7,
    0x4F463F669E5FEA2D, 0x7527BAC7EBE5F17B, 0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B6BAB,
)  # fmt: skip


def high_product(a: Vec, b: Vec) -> Vec:
    """The top 64 bits of the product of two uint64s."""
    k = a.k
    x, y = (k.define(f"zext {each} to i128") for each in (a, b))
    product = k.define(f"mul i128 {x}, {y}")
    top = k.define(f"lshr i128 {product}, 64")
    return k.assign(U64, 1, f"trunc i128 {top} to i64")


def quarter_turns(size: Vec) -> tuple[Vec, Vec]:
    """`n` and `r` with ``size = n pi/2 + r``, for a size of at least 4 (Payne and Hanek). `n` is right modulo 4.

    Write the size as ``m * 2**e``. The bits of 2/pi before number ``e - 1`` add only multiples of 4, and those 192
    places further on are too small to matter, so one integer product by the bits in between gives both.
    """
    k, bits = builder(size), size.to(F64).bits(signed=False)
    m = (bits & ((1 << 52) - 1)) | (1 << 52)
    skipped = (bits >> 52) - (1075 + 2 - 64)
    first, shift = k.table("two_over_pi", _TWO_OVER_PI, U64) + (skipped >> 6).view(I64) * 8, skipped & 63
    words = [k.load(first, 8 * i, U64) for i in range(4)]
    top, middle, bottom = ((a << shift) | (b >> 1 >> (63 - shift)) for a, b in zip(words, words[1:]))  # noqa: RUF007
    part = m * middle
    low = part + high_product(m, bottom)
    high = m * top + high_product(m, middle) + (low < part).to(U64) + (low >> 63)  # from here on, `low` is signed
    n = (high + (1 << 61)) >> 62
    fraction = (high - (n << 62)).view(I64)
    head = fraction.to(F64)
    tail = fma(low.view(I64).to(F64), 2.0**-64, (fraction - head.to(I64)).to(F64))
    large, small = (each * 2.0**-62 for each in HALF_PI[F64][:2])
    r = fma(head, large, fma(tail, large, head * small)).to(size.dtype)
    return n.to(size.bits().dtype), where(size < inf, r, nan)


def fmod(x: Vec, y: Vec) -> Vec:
    """Long division in base two. Each subtraction is of numbers within a factor of two, and so is exact."""
    k, a, b = builder(x), abs(x), abs(y)
    defined = (a < inf) & (b > 0)
    rest, step = k.var(where(defined, a, nan)), k.var(b)
    with k.when(defined & (a >= b)):
        with k.forever() as leave_if:
            leave_if(step.value + step.value > a)
            step.value += step.value
        with k.forever() as leave_if:
            rest.value -= where(rest.value >= step.value, step.value, 0)
            leave_if(step.value == b)
            step.value *= 0.5
    return copysign(rest.value, x)
