"""Exponentials, and the functions made of them. All write ``x = n log(2) + r`` and take a polynomial in `r`."""

from math import log

from stridewise.codegen import Vec, fma, maximum, minimum, where
from stridewise.codegen.vmath.constants import ERF, ERFC, EXP, EXP2, LN2
from stridewise.codegen.vmath.floats import (
    bias,
    copysign,
    flip_sign,
    fraction_bits,
    nearest,
    polynomial,
    power_of_two,
    scale,
)
from stridewise.layout.dtypes import F32


def clamp(x: Vec, limit: float) -> Vec:
    """NaN stays."""
    return minimum(limit, maximum(-limit, x))


def saturation(x: Vec) -> float:
    """An argument past which ``exp(x)`` is infinite and ``exp(-x)`` is zero."""
    return bias(x) - 7


def _reduce(x: Vec) -> tuple[Vec, Vec]:
    n = nearest(x, 1 / log(2))
    high, low = LN2[x.dtype]
    return n, fma(n, -low, fma(n, -high, x))


def _expm1_near_zero(r: Vec) -> Vec:
    return fma(r * r, polynomial(r, EXP[r.dtype]), r)


def exp(x: Vec) -> Vec:
    """Intel's `scalef` takes eight times as long when it underflows, as for the -inf of a mask. So it is given a 0."""
    has_scalef = x.k.target.has("avx512f")
    n, r = _reduce(minimum(saturation(x), x) if has_scalef else clamp(x, saturation(x)))
    near_one = fma(fma(polynomial(r, EXP[x.dtype]), r, 1), r, 1)
    vanishes = -(bias(x) + fraction_bits(x) + 1) * log(2)
    return scale(where(x < vanishes, x.like(0), near_one) if has_scalef else near_one, n)


def _exp2_parts(x: Vec) -> tuple[Vec, Vec]:
    n = nearest(x)
    r = x - n
    return fma(polynomial(r, EXP2[x.dtype]), r, 1), n


def exp2(x: Vec) -> Vec:
    return scale(*_exp2_parts(clamp(x, 1.5 * bias(x))))


def expm1(x: Vec) -> Vec:
    n, r = _reduce(minimum(saturation(x), maximum(-fraction_bits(x), x)))
    return copysign(scale(_expm1_near_zero(r) + (1 - power_of_two(maximum(-n, -64))), n), x)


def expit(x: Vec) -> Vec:
    return 1 / (1 + exp(-x))


def tanh(x: Vec) -> Vec:
    """``e / (e + 2)`` for ``e = expm1(2|x|)``, which damps the error in `e` and never exceeds 1."""
    size = minimum(10 if x.dtype == F32 else 20, abs(x))
    twice = size + size
    if x.k.target.fma:  # the damping outgrows the error of a one-part log(2)
        n = nearest(size, 2 / log(2))
        r = fma(n, -log(2), twice)
    else:
        n, r = _reduce(twice)
    step = power_of_two(n)
    e = fma(_expm1_near_zero(r), step, step - 1)
    return flip_sign(e / (e + 2), x)


def _hyperbolic(x: Vec, sign: int) -> Vec:
    """``(exp(|x|) + sign * exp(-|x|)) / 2`` by the addition theorem, which needs no division."""
    n, r = _reduce(minimum(saturation(x), abs(x)))
    square, mirror = r * r, power_of_two(maximum(n * -2, -64)) * sign
    cosh_less_1 = square * polynomial(square, EXP[x.dtype][0::2])
    sinh_r = fma(square * r, polynomial(square, EXP[x.dtype][1::2]), r)
    even, odd = 1 + mirror, 1 - mirror
    return scale(even + fma(odd, sinh_r, even * cosh_less_1), n - 1)


def sinh(x: Vec) -> Vec:
    return flip_sign(_hyperbolic(x, -1), x)


def cosh(x: Vec) -> Vec:
    return _hyperbolic(x, 1)


def erf(x: Vec) -> Vec:
    size = minimum(4 if x.dtype == F32 else 6, abs(x))
    near = fma(polynomial(size * size, ERF[x.dtype]), size, size)
    fraction, n = _exp2_parts(polynomial(size - 1, ERFC[x.dtype]))
    return flip_sign(where(size < 1, near, fma(-fraction, power_of_two(n), 1)), x)
