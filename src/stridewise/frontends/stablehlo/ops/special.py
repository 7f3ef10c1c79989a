"""The elementwise ops of the CHLO dialect. Those that NumPy lacks are built here from the ones that it has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from statistics import NormalDist
from typing import Any

import numpy as np

from stridewise.frontends.stablehlo.ops.elementwise import Function, define, ufunc, widely
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import DOUBLE, PRED, element
from stridewise.graph import ops

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4 and so on
SHIFT = 10  # from here on, a series in those has the accuracy of f64


def _in_double(function: Function) -> Function:
    return lambda *operands: function(*(x.to(DOUBLE) for x in operands)).to(operands[0].element)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    return reduce(lambda total, c: total * x + c, coefficients[-2::-1], x.like(coefficients[-1]))


# Functions that are a smooth factor, which is interpolated, times something simple


@cache
def _chebyshev_series(smooth: Callable[[float], float], tolerance: float) -> list[float]:
    count = 96
    nodes = np.cos(np.pi * (np.arange(count) + 0.5) / count)
    values = [smooth(float(t)) for t in nodes]
    turns = np.outer(np.arange(count), 2 * np.arange(count) + 1) % (4 * count)  # reduced exactly
    series = [2 * math.fsum(row) / count for row in np.cos(turns * (np.pi / (2 * count))) * values]
    length = next((n for n in range(2, count) if max(map(abs, series[n : n + 2])) < tolerance), count)
    return [series[0] / 2, *series[1:length]]


def _interpolated(smooth: Callable[[float], float], t: Tensor, tolerance: float) -> Tensor:
    """A function on [-1, 1] whose values are about 1, by Clenshaw's recurrence."""
    first, *series, last = _chebyshev_series(smooth, max(tolerance, 2e-16))
    twice, near, far = t + t, t.like(last), t.like(0)
    for c in reversed(series):
        near, far = twice * near + (c - far), near
    return t * near - far + first


def _erfc_factor(t: float) -> float:
    """``(1 + 2x) exp(x²) erfc(x)``, where ``t = (x - 4) / (x + 4)``."""
    x = 4 * (1 + t) / (1 - t)
    if x < 1:
        return (1 + 2 * x) * math.exp(x * x) * math.erfc(x)
    return (1 + 2 * x) / math.sqrt(math.pi) / reduce(lambda tail, n: x + n / 2 / tail, range(250, 0, -1), x)


def _erfc(x: Tensor) -> Tensor:
    size, info = abs(x).map(np.minimum, 30), x.element.finfo
    factor = _interpolated(_erfc_factor, (size - 4) / (size + 4), float(info.eps) / 4) / (1 + 2 * size)
    # exp would magnify the rounding of the square, so that is found and made up for.
    square, spread = size * size, size * (2.0 ** (info.nmant // 2 + 1) + 1)
    high = spread - (spread - size)
    lost = (high * high - square) + (size - high) * (size + high)
    tail = (factor - factor * lost) * (-square).exp()
    return (x < 0).pick(2 - tail, tail)


_FURTHEST = 6.1  # sqrt(-log(1 - x²)), for the f64 next below 1


def _erf_inv_factor(t: float) -> float:
    """``erf_inv(x) / w``, where ``w = sqrt(-log(1 - x²))`` runs from 0 to `_FURTHEST` as `t` does from -1 to 1."""
    w = (t + 1) * _FURTHEST / 2
    x = math.sqrt(-math.expm1(-w * w))
    y = -NormalDist().inv_cdf(math.exp(-w * w) / (1 + x) / 2) / math.sqrt(2)
    return (y - (math.erf(y) - x) * math.sqrt(math.pi) / 2 * math.exp(y * y) if x < 0.5 else y) / w


def _erf_inv(x: Tensor) -> Tensor:
    size = abs(x).to(DOUBLE)
    square = -(size < 0.5).pick((-size * size).map(np.log1p), ((1 - size) * (1 + size)).log())
    w = (size < 1e-9).pick(size, square.sqrt())
    result = w * _interpolated(_erf_inv_factor, w * (2 / _FURTHEST) - 1, float(x.element.finfo.eps) / 16)
    return size.equals(1).pick(np.inf, result).to(x.element).map(np.copysign, x)


def _bessel_factor(t: float) -> float:
    """``i1e(x) (1 + x)^1.5 / x``, where ``t = (x - 8) / (x + 8)``, from Poisson's integral."""
    x, angles = 8 * (1 + t) / (1 - t), np.linspace(0, np.pi, 4096, endpoint=False)
    integrand: Any = np.exp(-2 * x * np.sin(angles / 2) ** 2) * np.sin(angles) ** 2
    return float(integrand.mean() * (1 + x) ** 1.5)


def _bessel_i1e(x: Tensor) -> Tensor:
    wide = x.to(DOUBLE)
    size = abs(wide)
    factor = _interpolated(_bessel_factor, 1 - 16 / (size + 8), float(x.element.finfo.eps) / 16)
    return size.equals(np.inf).pick(0, factor * (wide / (1 + size)) / (1 + size).sqrt()).to(x.element)


# The gamma family: reflect to the right, step away from the poles, and sum an asymptotic series


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & x.equals(x.map(np.floor))


def _angle(x: Tensor) -> Tensor:
    """πx, less a multiple of π."""
    return (x - x.map(np.rint)) * math.pi


def _lgamma(x: Tensor) -> Tensor:
    right = (x < 0).pick(1 - x, x)
    z = (near := right < SHIFT).pick(right + SHIFT, right)
    steps = near.pick(reduce(Tensor.__mul__, (right + n for n in range(SHIFT))), 1)
    series = _polynomial(1 / (z * z), [b / (2 * n * (2 * n - 1)) for n, b in enumerate(BERNOULLI, 1)]) / z
    result = (z - 0.5) * (z.log() - 1) + (math.log(2 * math.pi) / 2 - 0.5) + series - abs(steps).log()
    result = (x < 0).pick(math.log(math.pi) - abs(_angle(x).map(np.sin)).log() - result, result)
    return abs(x).equals(np.inf).pick(np.inf, (x.equals(1) | x.equals(2)).pick(0, result))


def _digamma(x: Tensor) -> Tensor:
    right = (x < 0).pick(1 - x, x)
    z = right + SHIFT
    series = _polynomial(1 / (z * z), [0, *(b / (2 * n) for n, b in enumerate(BERNOULLI, 1))])
    result = z.log() - 0.5 / z - series - reduce(Tensor.__add__, (1 / (right + n) for n in range(SHIFT)))
    return _is_pole(x).pick(np.nan, (x < 0).pick(result - math.pi / _angle(x).map(np.tan), result))


def _zeta(s: Tensor, q: Tensor) -> Tensor:
    """Hurwitz's, by the Euler-Maclaurin formula."""
    z = q + SHIFT
    tail, term = z / (s - 1) + 0.5, s / z
    for n, b in enumerate(BERNOULLI, 1):
        tail, term = tail + term * (b / math.factorial(2 * n)), term * (s + 2 * n - 1) * (s + 2 * n) / (z * z)
    result = reduce(Tensor.__add__, ((q + n).map(np.power, -s) for n in range(SHIFT)), tail * z.map(np.power, -s))
    result = _is_pole(q).pick(s.map(np.fmod, 2).equals(0).pick(np.inf, s.like(np.nan)), result)
    return s.equals(1).pick(np.inf, (s < 1).pick(np.nan, result))


def _polygamma(n: Tensor, x: Tensor) -> Tensor:
    sign = 2 * n.map(np.fmod, 2) - 1
    result = n.equals(0).pick(_digamma(x), sign * _lgamma(n + 1).exp() * _zeta(n + 1, x))
    return ((n < 0) | n.differs(n.map(np.floor))).pick(np.nan, result)


def _next_after(x: Tensor, towards: Tensor) -> Tensor:
    x.b.require(not x.element.is_narrow, f"{x.element} is not supported")
    return x.map(np.nextafter, towards)


def _multiply_high(a: Tensor, b: Tensor) -> Tensor:
    if a.element.bits < 64:
        wide = element("i64" if a.kind == "i" else "ui64")
        return (a.to(wide) * b.to(wide) >> a.element.bits).to(a.element)
    (a1, a0), (b1, b0) = ((x >> 32, x & 0xFFFFFFFF) for x in (a, b))
    middle = a1 * b0 + ((a0 * b0).bits() >> 32).to(a.element)
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xFFFFFFFF) >> 32)


define(
    unary={
        "chlo.acos": ("fc", widely(ufunc(np.arccos))),
        "chlo.acosh": ("fc", widely(ufunc(np.arccosh))),
        "chlo.asin": ("fc", widely(ufunc(np.arcsin))),
        "chlo.asinh": ("fc", widely(ufunc(np.arcsinh))),
        "chlo.atan": ("fc", widely(ufunc(np.arctan))),
        "chlo.atanh": ("fc", widely(ufunc(np.arctanh))),
        "chlo.bessel_i1e": ("f", widely(_bessel_i1e)),
        "chlo.conj": ("fc", ufunc(np.conjugate)),
        "chlo.cosh": ("fc", widely(ufunc(np.cosh))),
        "chlo.digamma": ("f", _in_double(_digamma)),
        "chlo.erf": ("f", widely(lambda x: x.map(ops.ERF))),
        "chlo.erf_inv": ("f", widely(_erf_inv)),
        "chlo.erfc": ("f", widely(_erfc)),
        "chlo.is_inf": ("f", ufunc(np.isinf, PRED)),
        "chlo.is_neg_inf": ("f", lambda x: x.equals(-np.inf)),
        "chlo.is_pos_inf": ("f", lambda x: x.equals(np.inf)),
        "chlo.lgamma": ("f", _in_double(_lgamma)),
        "chlo.sinh": ("fc", widely(ufunc(np.sinh))),
        "chlo.square": ("iufc", lambda x: x * x),
        "chlo.tan": ("fc", widely(ufunc(np.tan))),
        "@mhlo.erf": ("f", widely(lambda x: x.map(ops.ERF))),  # as older versions of JAX spell it
    },
    binary={
        "chlo.mulhi": ("iu", _multiply_high),
        "chlo.next_after": ("f", _next_after),
        "chlo.polygamma": ("f", _in_double(_polygamma)),
        "chlo.zeta": ("f", _in_double(_zeta)),
    },
)
