"""Products of blocks with activations that are rounded to int8, in groups of 32 that share a scale.

Each lane sums four neighbouring products. No sum can saturate.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

from stridewise.backends.cpu.blocks.decode import GROUP, Decoder
from stridewise.backends.cpu.blocks.fields import Part
from stridewise.codegen import Builder, Vec, concatenate, fma, maximum
from stridewise.codegen.target import Target
from stridewise.codegen.vmath.floats import rint
from stridewise.layout.dtypes import F32, I8, I16, I32
from stridewise.layout.encodings import Encoding
from stridewise.layout.fields import Quants

LANES = GROUP // 4

# A rounded group takes the room of the floats that it came from. Each field is a vector.
RECORD = GROUP * F32.itemsize
QUANTS, SCALE, SUMS, EXCESS = range(0, RECORD, GROUP)


def rounded(k: Builder, x: Vec) -> tuple[Vec, Vec, Vec]:
    """A group's quants, its scale, and the sums of each four quants."""
    peak = abs(x).bits()  # as integers, so that a NaN wins, and spoils the result as it should
    while peak.lanes > 4:
        peak = maximum(*peak.split(peak.lanes // 2))
    for distance in 2, 1:  # still as vectors, which saves a trip through an integer register
        peak = maximum(peak, peak.shuffle(lane ^ distance for lane in range(4)))
    largest = maximum(peak, 1).view(F32)[0]
    quants = rint(x / largest * 127).to(I32).to(I8)
    return quants, largest / 127, dot(k.const(1, I8, GROUP), quants, k.const(0, I32, LANES), narrow=True)


def round_group(k: Builder, encoding: Encoding, record: Vec) -> None:
    """In place. Also works out, once for every column, what the weights' minima and excess are multiplied by."""
    quants, scale, sums = rounded(k, k.load(record, 0, F32, GROUP))
    k.store(quants, record, QUANTS)
    k.store(scale.splat(LANES), record, SCALE)
    k.store(sums.to(F32) * scale, record, SUMS)
    k.store(sums * -excess_of(encoding.quants, k.target), record, EXCESS)


class Weights:
    """One group of a block, in registers."""

    def __init__(self, k: Builder, encoding: Encoding, decoder: Decoder, group: int) -> None:
        part = range(group * GROUP, (group + 1) * GROUP)
        self._k, self._narrow = k, _is_narrow(encoding.quants)
        self._quants = with_excess(decoder, encoding.quants, part, k.target)
        self._scales = decoder.scales(part[:: GROUP // LANES])
        self._minima = decoder.minima(part[:: GROUP // LANES]) if encoding.minimum else None

    def times(self, record: Vec, total: Vec) -> Vec:
        """`total` plus the products with a rounded group."""
        k = self._k
        x, excess = k.load(record, QUANTS, I8, GROUP), k.load(record, EXCESS, I32, LANES)
        exact = dot(self._quants, x, excess, narrow=self._narrow)
        total = fma(exact.to(F32), self._scales * k.load(record, SCALE, F32, LANES), total)
        return total if self._minima is None else fma(self._minima, k.load(record, SUMS, F32, LANES), total)


def _has_vnni(target: Target) -> bool:
    return target.has("avx512vnni") or target.has("avxvnni")


def has_dot(target: Target) -> bool:
    """Whether `dot` is one instruction."""
    return _has_vnni(target) or target.has("dotprod")


def _is_narrow(quants: Quants) -> bool:
    low, high = quants.bounds
    return high - low < 128


def excess_of(quants: Quants, target: Target) -> int:
    """What is added to each weight before it is multiplied, since x86 wants one side unsigned."""
    return -quants.bounds[0] if _is_narrow(quants) else 128 * _has_vnni(target)


def with_excess(decoder: Decoder, quants: Quants, part: Part, target: Target) -> Vec:
    """Some weights, as `dot` takes them."""
    return decoder.fields.quants(quants, part, excess_of(quants, target))


def dot(w: Vec, x: Vec, start: Vec, *, narrow: bool = False) -> Vec:
    """`start` plus the sums of four products. A `narrow` `w` is from 0 to 127, and `x` is never -128."""
    k, target, lanes = w.k, w.k.target, start.lanes
    if w.lanes > target.vector_bytes:
        halves = zip(*(each.split(each.lanes // 2) for each in (w, x, start)))
        return concatenate([dot(*half, narrow=narrow) for half in halves])
    if _has_vnni(target):
        return k.intrinsic(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", I32, lanes, start, w.view(I32), x.view(I32))
    if target.has("dotprod"):
        return k.intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", I32, lanes, start, w, x)
    if not target.has("ssse3"):
        products = w.to(I16) * x.to(I16)
        pairs = (products.shuffle(range(0, w.lanes, 2)) + products.shuffle(range(1, w.lanes, 2))).view(I32)
        return start + (pairs << 16 >> 16) + (pairs >> 16)
    sign, pairs_of_bytes, pairs_of_words = (f"llvm.x86.{name}" for name in _WITHOUT_VNNI[w.lanes])
    if not narrow:  # two products of at most 128 and 127 still fit in 16 bits
        w, x = k.intrinsic(sign, I8, w.lanes, w, w), k.intrinsic(sign, I8, w.lanes, x, w)
    pairs = k.intrinsic(pairs_of_bytes, I16, 2 * lanes, w, x)
    return start + k.intrinsic(pairs_of_words, I32, lanes, pairs, pairs.like(1))


def nibble_dots(ws: Sequence[Vec], xs: Sequence[Vec]) -> Vec:
    """The sum of `dot` over up to eight pairs. Each `w` is from 0 to 15, so all of it fits in 16 bits until the end."""
    k, target, count = ws[0].k, ws[0].k.target, ws[0].lanes
    if has_dot(target) or not target.has("ssse3"):
        total = ws[0].view(I32).like(0)
        for w, x in zip(ws, xs):
            total = dot(w, x, total)
        return total
    if count > (widest := min(target.vector_bytes, 32)):
        parts = (zip(*(each.split(widest) for each in side)) for side in (ws, xs))
        return concatenate([nibble_dots(*part) for part in zip(*parts)])
    _, pairs_of_bytes, pairs_of_words = (f"llvm.x86.{name}" for name in _WITHOUT_VNNI[count])
    pairs = reduce(operator.add, (k.intrinsic(pairs_of_bytes, I16, count // 2, w, x) for w, x in zip(ws, xs)))
    return k.intrinsic(pairs_of_words, I32, count // 4, pairs, pairs.like(1))


_WITHOUT_VNNI = {
    16: ("ssse3.psign.b.128", "ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
    32: ("avx2.psign.b", "avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
}
