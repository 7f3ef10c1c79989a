"""Float operations that have one right answer, to the bit."""

from functools import partial
from math import inf, nan

from stridewise import codegen
from stridewise.codegen import Vec, where
from stridewise.codegen.convert import cast, computable
from stridewise.codegen.vmath import freestanding
from stridewise.codegen.vmath.exponential import clamp
from stridewise.codegen.vmath.floats import (
    bias,
    builder,
    copysign,
    decompose,
    each_lane,
    flip_sign,
    floor,
    fraction_bits,
    libm,
    patch,
    scale,
    sign_mask,
)
from stridewise.codegen.vmath.pairs import residual
from stridewise.layout.dtypes import BOOL, F16, I32, is_half


def extreme(a: Vec, b: Vec, greatest: bool) -> Vec:
    """NumPy's maximum or minimum: NaN wins. Of two zeros, x86 gives `b` and Arm goes by sign, in NumPy as here."""
    if a.k.target.architecture == "aarch64":
        return a.apply("maximum" if greatest else "minimum", b)
    pick = codegen.maximum if greatest else codegen.minimum
    if b.number == 0:
        return where(a <= b if greatest else a >= b, b, a)
    if b.number is not None and b.number == b.number:
        return pick(b, a)
    if a.lanes == 1 and not a.k.target.is_gpu:  # a choice between scalars would go through an integer register
        return patch(pick(a, b), a != a, lambda nan: nan, a)
    if a.k.target.has("avx512f"):
        return where(a != a, a, pick(a, b))
    return where(a != a, -1, pick(a, b).bits()).view(a.dtype)  # all ones is a NaN, and costs an `or`, not a blend


def sign(x: Vec) -> Vec:
    zero = 0 if x.dtype.char in "efd" else x  # the sign of -0.0 is 0.0 in NumPy, but -0.0 in ml_dtypes
    return where(isnan(x), x, where(cast(x, BOOL), flip_sign(x.like(1), x), zero))


def heaviside(x: Vec, at_zero: Vec) -> Vec:
    return where(x == 0, at_zero, where(x < 0, 0, where(x > 0, 1, x)))


def isnan(x: Vec) -> Vec:
    return (x.bits() & 0x7FFF) > x.like(inf).bits() if is_half(x.dtype) else x != x


def nextafter(x: Vec, y: Vec) -> Vec:
    """On the bits, so for half types too."""
    here, there = (where(v.bits() < 0, sign_mask(v) - v.bits(), v.bits()) for v in (x, y))  # ordered as the values are
    moved = x.bits() + where((here < there) == (here > 0), here.like(1), -1)
    result = where(here == 0, (y.bits() & sign_mask(y)) | 1, moved).view(x.dtype)
    unmoved = x if x.dtype == F16 else y  # between zeros, NumPy's float16 loop departs from C
    return where(isnan(x) | isnan(y), nan, where(here == there, unmoved, result))


def spacing(x: Vec) -> Vec:
    """The step away from zero, but upwards from either zero in NumPy's types, and always upwards in float16."""
    towards = x.like(inf)
    if x.dtype != F16:
        towards = copysign(towards, x if is_half(x.dtype) else x + 0)
    here, there = computable(x), computable(nextafter(x, towards))
    return where(abs(here) < inf, there - here, nan)


def ldexp(x: Vec, n: Vec) -> Vec:
    m, e = decompose(abs(x))
    total = clamp(e + clamp(n, 4 * bias(x)).to(I32).to(x.dtype), 3 * bias(x) // 2)
    return where(abs(e) < inf, flip_sign(scale(m, total), x), x)


def fmod(x: Vec, y: Vec) -> Vec:
    a, b = abs(x), abs(y)
    quotient = floor(a / b)  # one too many if the division rounded up to a whole number
    rest = residual(a, quotient, b)
    result = copysign(where(rest < 0, rest + b, rest), x)
    reach = 2.0 ** (fraction_bits(x) if x.k.target.fma else fraction_bits(x) // 2)
    rare = (quotient >= reach) | (codegen.maximum(a, b) >= 2.0 ** bias(x))
    return patch(result, rare, freestanding.fmod if x.k.target.is_gpu else partial(libm, "fmod"), x, y)


def _disagree(rest: Vec, y: Vec) -> Vec:
    return (rest != 0) & ((rest < 0) ^ (y < 0))


def remainder(x: Vec, y: Vec) -> Vec:
    rest = fmod(x, y)
    return copysign(where(_disagree(rest, y), rest + y, rest), y)


def floor_divide(x: Vec, y: Vec) -> Vec:
    """NumPy's steps: divide what the remainder leaves, then snap to the nearest whole number."""
    rest = fmod(x, y)
    near = (x - rest) / y - where(_disagree(rest, y), x.like(1), 0)
    whole = floor(near)
    snapped = where(near - whole > 0.5, whole + 1, whole)
    return where(y == 0, x / y, copysign(snapped, (x.bits() ^ y.bits()).view(x.dtype)))


def fused_multiply_add(a: Vec, b: Vec, c: Vec) -> Vec:
    """Rounded once, even where that takes a call."""
    return a.apply("fma", b, c) if builder(a).target.fma else each_lane("fma", a, b, c)


def divide_wholes(x: Vec, divisor: int) -> Vec:
    """``x / divisor``, by its reciprocal in two parts. `x` is whole, and the divisor is positive and below 2**16.

    With p bits of precision, the quotient is at least 2**-(p + 17) of itself from a tie. The two parts miss it by
    2**-(2p - 2) at most, which is less. Both are positive, so a zero keeps its sign.
    """
    bits = fraction_bits(x) + (divisor - 1).bit_length()
    high, rest = divmod(1 << bits, divisor)
    return codegen.fma(x, high / (1 << bits), x * (rest / (divisor << bits)))
