"""Circular functions and their inverses."""

from collections.abc import Callable
from functools import partial
from math import pi

from stridewise.codegen import Vec, fma, minimum, where
from stridewise.codegen.vmath.constants import ARCSIN, ARCTAN, COS, HALF_PI, HALF_PI_SHORT, SIN
from stridewise.codegen.vmath.floats import flip_sign, libm, patch, polynomial, shifter, signbit
from stridewise.codegen.vmath.freestanding import quarter_turns
from stridewise.codegen.vmath.pairs import Pair
from stridewise.layout.dtypes import F32, F64


def _periodic(x: Vec, c_name: str, finish: Callable[[Vec, Vec], Vec]) -> Vec:
    """``finish(n, r)`` for ``|x| = n pi/2 + r``; only the low bits of the integer `n` are meant.

    Multiples of pi/2 are taken away in parts (Cody and Waite). Past the reach of that, a slow path takes over.
    """
    size = abs(x)
    shifted = fma(size, 2 / pi, shifter(x))
    r, n = size, shifted - shifter(x)
    if x.k.target.fma:
        parts, reach = HALF_PI[x.dtype], 2.0 ** (18 if x.dtype == F32 else 32)
    else:
        parts, reach = HALF_PI_SHORT[F64], 2.0 ** (16 if x.dtype == F32 else 20)
        if x.dtype == F32:  # in float64, where two parts are enough
            r, n, parts = r.to(F64), n.to(F64), (parts[0], sum(parts[1:]))
    for part in parts:
        r = fma(n, -part, r)
    slow = (lambda x: finish(*quarter_turns(abs(x)))) if x.k.target.is_gpu else partial(libm, c_name)
    return patch(finish(shifted.bits(), r.to(x.dtype)), size > reach, slow, x)


def _bit(n: Vec, index: int) -> Vec:
    """One bit of `n`, moved to the sign's place."""
    return n << (8 * n.dtype.itemsize - 1 - index)


def _sine(n: Vec, r: Vec) -> Vec:
    """``sin(n pi/2 + r)``, up to its sign."""
    square, odd = r * r, (n & 1) != 0
    head = where(odd, 1, r)
    tail = where(odd, polynomial(square, COS[r.dtype]), polynomial(square, SIN[r.dtype]))
    return fma(head * square, tail, head)


def sin(x: Vec) -> Vec:
    return _periodic(x, "sin", lambda n, r: flip_sign(_sine(n, r), _bit(n, 1) ^ x.bits()))


def cos(x: Vec) -> Vec:
    return _periodic(x, "cos", lambda n, r: flip_sign(_sine(n + 1, r), _bit(n + 1, 1)))


def tan(x: Vec) -> Vec:
    def finish(n: Vec, r: Vec) -> Vec:
        square, odd = r * r, (n & 1) != 0
        sine = Pair.sum(r, r * square * polynomial(square, SIN[r.dtype]))
        cosine = Pair.sum(r.like(1), square * polynomial(square, COS[r.dtype]))
        over, under = (
            Pair(where(odd, a.high, b.high), where(odd, a.low, b.low)) for a, b in [(cosine, sine), (sine, cosine)]
        )
        return flip_sign(over / under, _bit(n, 0) ^ x.bits())

    return _periodic(x, "tan", finish)


def _from_half_pi(angle: Vec, count: int, factor: float) -> Vec:
    """``count * pi/2 + factor * angle``."""
    high, low, _ = HALF_PI[angle.dtype]
    return count * high + fma(angle, factor, count * low)


def _small_arcsin(x: Vec) -> tuple[Vec, Vec]:
    """Whether ``|x| <= 1/2``; and there ``arcsin(|x|)``, elsewhere ``arccos(|x|) / 2``."""
    size = abs(x)
    small, square = size <= 0.5, minimum(x * x, fma(size, -0.5, 0.5))
    s = where(small, size, square.apply("sqrt"))
    return small, fma(s * square, polynomial(square, ARCSIN[x.dtype]), s)


def arcsin(x: Vec) -> Vec:
    small, angle = _small_arcsin(x)
    return flip_sign(where(small, angle, _from_half_pi(angle, 1, -2)), x)


def arccos(x: Vec) -> Vec:
    small, angle = _small_arcsin(x)
    far = where(x < 0, _from_half_pi(angle, 2, -2), angle + angle)
    return where(small, _from_half_pi(flip_sign(angle, x), 1, -1), far)


def _small_arctan(q: Vec) -> Vec:
    square = q * q
    return fma(q * square, polynomial(square, ARCTAN[q.dtype]), q)


def _first_quadrant(rise: Vec, run: Vec) -> Vec:
    steep = rise > run
    angle = _small_arctan(where(steep, run, rise) / where(steep, rise, run))
    return where(rise == run, pi / 4, where(steep, _from_half_pi(angle, 1, -1), angle))


def arctan(x: Vec) -> Vec:
    return flip_sign(_first_quadrant(abs(x), x.like(1)), x)


def arctan2(y: Vec, x: Vec) -> Vec:
    angle = where(abs(y) + abs(x) == 0, 0, _first_quadrant(abs(y), abs(x)))
    return flip_sign(where(signbit(x), _from_half_pi(angle, 2, -1), angle), y)
