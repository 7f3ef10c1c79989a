"""Powers and roots."""

from collections.abc import Callable
from math import inf, log, nan

from stridewise.codegen import Vec, fma, maximum, where
from stridewise.codegen.vmath.constants import EXP, INVERSE_CBRT, LN2, LOG_TAIL, TWO_THIRDS
from stridewise.codegen.vmath.exponential import clamp, saturation
from stridewise.codegen.vmath.floats import (
    bias,
    decompose,
    flip_sign,
    nearest,
    polynomial,
    power_of_two,
    rint,
    scale,
)
from stridewise.codegen.vmath.pairs import Pair, residual
from stridewise.layout.dtypes import F32


def _long_log(m: Vec, e: Vec) -> Pair:
    """``log(m * 2**e)``, with the ten or so extra bits that the exponential will use up."""
    f, inverse = m - 1, 1 / (m + 1)
    first = f * inverse
    s = Pair(first, residual(fma(first, -2, f), first, f) * inverse)
    square = s * s
    two_thirds, rest = TWO_THIRDS[m.dtype]
    series = Pair.sum(m.like(two_thirds), fma(square.high, polynomial(square.high, LOG_TAIL[m.dtype]), rest))
    fraction = Pair(s.high + s.high, s.low + s.low) + s * square * series
    high, low = LN2[m.dtype]
    return Pair(e * high, e * low) + fraction


def _long_exp(x: Pair) -> Vec:
    """Close enough before its one rounding that a power which the type can hold comes out exact."""
    top, (high, low) = clamp(x.high, saturation(x.high)), LN2[x.high.dtype]
    n = nearest(top, 1 / log(2))
    r = Pair.sum(fma(n, -high, top), fma(n, -low, where(top == x.high, x.low, 0)))
    head = Pair.sum(top.like(1), r.high)
    tail = fma(r.high * r.high, polynomial(r.high, EXP[top.dtype]), fma(r.low, head.high, head.low))
    return scale(head.high + tail, n)


# Constant exponents that a few multiplications serve within the error bound.
_PRODUCTS: dict[float | None, Callable[[Vec], Vec]] = {
    -2: lambda x: (inverse := 1 / x) * inverse,
    -1: lambda x: 1 / x,
    0: lambda x: x.like(1),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (square := x * x) * square,
    0.5: lambda x: _root(x),
    1.5: lambda x: abs(x) * _root(x),
    -0.5: lambda x: 1 / _root(x),
    -1.5: lambda x: 1 / _root(x) / abs(x),
}
MOST_FACTORS = 16


def _root(x: Vec) -> Vec:
    """As a power it is positive, even of -0.0 and of minus infinity."""
    return where(x == -inf, inf, abs(x.apply("sqrt")))


def _whole_power(x: Vec, n: int) -> Vec:
    """By squaring, in pairs: the roundings of ``x**12`` in plain floats would add up past the bound."""
    first = x if n > 0 else 1 / x
    base = result = Pair(first, x.like(0) if n > 0 else residual(x.like(1), first, x) * first)
    for digit in f"{abs(n):b}"[1:]:
        result = result * result * base if digit == "1" else result * result
    is_ordinary = (abs(result.low) < inf) & (result.high != 0)
    return where(is_ordinary, result.high + result.low, result.high)


def is_a_product(exponent: float | None) -> bool:
    """Whether a power with this constant exponent needs no logarithm."""
    return exponent in _PRODUCTS or exponent in range(-MOST_FACTORS, MOST_FACTORS + 1)


def power(x: Vec, y: Vec) -> Vec:
    if y.number in _PRODUCTS:
        return _PRODUCTS[y.number](x)
    if is_a_product(y.number) and x.k.target.fma:
        return _whole_power(x, int(y.number or 0))
    m, e = decompose(abs(x))
    ordinary = abs(e) < inf
    product = _long_log(m, e) * clamp(y, 2.0**70)  # by then any base but 1 has overflowed, and the exponent is even
    size = _long_exp(Pair(where(ordinary, product.high, e * y), product.low))
    whole, half = rint(y) == y, y * 0.5
    signed = flip_sign(size, where(whole & (rint(half) != half), x, 0))
    return where((x == 1) | (y == 0), 1, where((x < 0) & ordinary & ~whole, nan, signed))


def cbrt(x: Vec) -> Vec:
    """Newton's method on the inverse root, which needs no division, then one step on the root itself."""
    m, e = decompose(abs(x))
    n = nearest(e, 1 / 3)
    t = m * power_of_two(fma(n, -3, e))
    inverse = polynomial(t, INVERSE_CBRT[x.dtype])
    for _ in range(1 if x.dtype == F32 else 2):
        inverse = fma(inverse * (1 / 3), fma(-t * inverse, inverse * inverse, 1), inverse)
    slope = inverse * inverse
    root = t * slope
    root = fma(residual(t, root * root, root), slope * (1 / 3), root)
    return where(abs(e) < inf, flip_sign(root * power_of_two(n), x), x)


def hypot(x: Vec, y: Vec) -> Vec:
    a, b = abs(x), abs(y)
    top, edge, jump = maximum(a, b), 2.0 ** (0.4 * bias(x)), 2.0 ** int(0.72 * bias(x))
    there, back = (where(top > edge, 1 / step, where(top < 1 / edge, x.like(step), 1)) for step in (jump, 1 / jump))
    u, v = a * there, b * there  # so that the squares neither overflow nor vanish
    return where((a == inf) | (b == inf), inf, fma(u, u, v * v).apply("sqrt") * back)
