"""Arithmetic that keeps its rounding errors, for the few places where a float's own digits are too few."""

from __future__ import annotations

from dataclasses import dataclass

from stridewise.codegen import Vec, fma
from stridewise.codegen.vmath.floats import fraction_bits


def _halves(x: Vec) -> tuple[Vec, Vec]:
    """The leading half of the digits, and the rest."""
    high = (x.bits() & -(1 << (fraction_bits(x) // 2 + 1))).view(x.dtype)
    return high, x - high


def residual(total: Vec, a: Vec, b: Vec) -> Vec:
    """``total - a * b`` where the two nearly cancel, without the product's rounding error."""
    if a.k.target.fma:
        return fma(-a, b, total)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return total - a_high * b_high - a_high * b_low - a_low * b_high - a_low * b_low


@dataclass(frozen=True)
class Pair:
    """A sum of two floats that is never rounded to one, for about twice the digits."""

    high: Vec
    low: Vec

    @staticmethod
    def sum(large: Vec, small: Vec) -> Pair:
        high = large + small
        return Pair(high, large - high + small)

    def __add__(self, smaller: Pair) -> Pair:
        top = Pair.sum(self.high, smaller.high)
        return Pair(top.high, top.low + (self.low + smaller.low))

    def __mul__(self, other: Pair | Vec) -> Pair:
        if isinstance(other, Pair):
            top = self * other.high
            return Pair(top.high, fma(self.high, other.low, top.low))
        high = self.high * other
        return Pair(high, fma(self.low, other, -residual(high, self.high, other)))

    def __truediv__(self, other: Pair) -> Vec:
        inverse = 1 / other.high
        first = self.high * inverse
        return fma(residual(self.high, first, other.high) + fma(-first, other.low, self.low), inverse, first)
