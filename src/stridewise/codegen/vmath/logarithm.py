"""Logarithms, and the functions made of them. All write ``x = (1 + f) 2**e`` and take a series in ``f / (2 + f)``."""

from collections.abc import Callable
from math import log as ln
from math import nan

from stridewise.codegen import Vec, fma, maximum, where
from stridewise.codegen.vmath.constants import LN2, LOG, LOG2_E, LOG10_2, LOG10_E
from stridewise.codegen.vmath.exponential import exp, exp2
from stridewise.codegen.vmath.floats import (
    copysign,
    decompose,
    flip_sign,
    fraction_bits,
    libm,
    patch,
    polynomial,
    power_of_two,
)
from stridewise.layout.dtypes import F64


def _series(f: Vec) -> tuple[Vec, Vec]:
    """`s` and `t` with ``log(1 + f) = f + s * t``. The exact `f` carries most of the value."""
    s = f / (f + 2)
    square = s * s
    return s, fma(square, polynomial(square, LOG[f.dtype]), -f)


def _natural(f: Vec, e: Vec) -> Vec:
    fraction = fma(*_series(f), f)
    if f.k.target.fma:
        return fma(e, ln(2), fraction)
    high, low = LN2[f.dtype]
    return e * high + (e * low + fraction)


def _rebased(f: Vec, factor: tuple[float, ...]) -> Vec:
    """``log(1 + f)`` times a factor in two parts."""
    (s, t), (high, low) = _series(f), factor
    return fma(f, high, fma(s * t, high + low, f * low))


def log(x: Vec) -> Vec:
    m, e = decompose(x)
    return _natural(m - 1, e)


def log2(x: Vec) -> Vec:
    m, e = decompose(x)
    return e + _rebased(m - 1, LOG2_E[x.dtype])


def log10(x: Vec) -> Vec:
    (m, e), (high, low) = decompose(x), LOG10_2[x.dtype]
    return fma(e, high, fma(e, low, _rebased(m - 1, LOG10_E[x.dtype])))


def _decompose_1p(x: Vec) -> tuple[Vec, Vec]:
    """`f` and `e` for ``1 + x``, with what that sum rounds away put back."""
    total = x + 1
    m, e = decompose(total)
    lost = (x - (total - 1)) * power_of_two(-e)
    return m - 1 + where(abs(e) < 64, lost, 0), e


def log1p(x: Vec) -> Vec:
    return copysign(_natural(*_decompose_1p(x)), x)


def _area(x: Vec, less_1: Vec) -> Vec:
    """``log1p(less_1)``, or ``log(2x)`` where the squares in `less_1` may overflow and the two are equal."""
    huge = x > 2.0 ** fraction_bits(x)
    f, e = _decompose_1p(where(huge, x, less_1))
    return _natural(f, e + where(huge, x.like(1), 0))


def arcsinh(x: Vec) -> Vec:
    size = abs(x)
    return flip_sign(_area(size, fma(size, size / (1 + fma(x, x, 1).apply("sqrt")), size)), x)


def arccosh(x: Vec) -> Vec:
    t = x - 1
    return where(x < 1, nan, _area(x, t + fma(t, t, t + t).apply("sqrt")))


def arctanh(x: Vec) -> Vec:
    size = abs(x)
    twice = size + size
    ratio = where(size < 0.5, twice * size, twice) / (1 - size) + where(size < 0.5, twice, 0)
    return flip_sign(_natural(*_decompose_1p(ratio)) * 0.5, x)


def _log_of_sum(a: Vec, b: Vec, power: Callable[[Vec], Vec], c_name: str, unit: float) -> Vec:
    """The greater operand, plus a rise that depends on the gap down to the lesser.

    Where that sum cancels, the last bits of the rise decide the result, so they must be the ones that NumPy gets.
    """
    top, gap = maximum(a, b), where(a == b, 0, -abs(a - b))
    rise = log1p(power(gap)) * unit
    cancels = (abs(top + rise) < rise) & (gap != 0)
    if a.k.target.is_gpu:  # it has no C library, but float64 gives the correctly rounded float32 steps of a good one
        return top + patch(rise, cancels, lambda x: log1p(power(x.to(F64)).to(x.dtype).to(F64)).to(x.dtype) * unit, gap)
    return top + patch(rise, cancels, lambda x: libm("log1p", libm(c_name, x)) * unit, gap)


def logaddexp(a: Vec, b: Vec) -> Vec:
    return _log_of_sum(a, b, exp, "exp", 1)


def logaddexp2(a: Vec, b: Vec) -> Vec:
    return _log_of_sum(a, b, exp2, "exp2", 1 / ln(2))
