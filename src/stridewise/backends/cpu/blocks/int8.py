"""Products of blocks with activations that are rounded to int8, in groups of 32 that share a scale.

Each lane sums four neighbouring products. No sum can saturate.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from functools import reduce

from stridewise.backends.cpu.blocks.decode import GROUP, Decoder
from stridewise.backends.cpu.blocks.fields import Fields, Part, SideBySide
from stridewise.codegen import Builder, Var, Vec, concatenate, fma, maximum
from stridewise.codegen.convert import cast
from stridewise.codegen.target import Target
from stridewise.codegen.vmath.floats import rint
from stridewise.layout.dtypes import F16, F32, I8, I16, I32
from stridewise.layout.encodings import Encoding
from stridewise.layout.fields import Coefficients, Half, Quants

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


def _round_group(k: Builder, encoding: Encoding, record: Vec) -> tuple[Vec, Vec]:
    """In place: write the quants, and what makes up for the weights' excess. Returns the rest of `rounded`."""
    quants, scale, sums = rounded(k, k.load(record, 0, F32, GROUP))
    k.store(quants, record, QUANTS)
    k.store(sums * -excess_of(encoding.quants, k.target), record, EXCESS)
    return scale, sums


class Block:
    """A block of several groups. Its scales meet the activations' a vector at a time, and so do its minima."""

    def __init__(self, k: Builder, encoding: Encoding, decoder: Decoder, rounded_rows: Sequence[Vec]) -> None:
        self._k, self._encoding, self._decoder, self._rows = k, encoding, decoder, rounded_rows
        self._runs = runs = _runs(encoding)
        scales = decoder.fields.coefficients(encoding.scale, runs)
        self._scales = [k.stack(runs * F32.itemsize) for _ in rounded_rows]  # in memory: a load broadcasts for nothing
        for row, slot in zip(rounded_rows, self._scales):
            k.store(scales * _gathered(k, row, SCALE, runs), slot)

    @staticmethod
    def round(k: Builder, encoding: Encoding, row: Vec) -> None:
        """In place. The first records then have a scale and a sum for each run that has a scale in the weights."""
        runs, groups = _runs(encoding), len(encoding.quants) // GROUP
        staged = {field: k.stack(max(runs, LANES) * F32.itemsize) for field in (SCALE, SUMS)}
        with k.loop(0, groups) as group:
            scale, sums = _round_group(k, encoding, row + group * RECORD)
            parts = concatenate([_folded(part, 1) for part in sums.split(LANES * groups // runs)])
            for field, values in (SCALE, scale.splat(parts.lanes)), (SUMS, parts.to(F32) * scale):
                k.store(values, staged[field], group * (parts.lanes * F32.itemsize))
        for (field, slot), first in itertools.product(staged.items(), range(0, runs, LANES)):
            k.store(k.load(slot, first * F32.itemsize, F32, min(runs, LANES)), row, first // LANES * RECORD + field)

    def add_group(self, group: int, totals: Sequence[Var]) -> None:
        """Add its products with each row."""
        k, quants, parts = self._k, self._encoding.quants, self._runs * GROUP // len(self._encoding.quants)
        weights = with_excess(self._decoder, quants, range(group * GROUP, (group + 1) * GROUP), k.target)
        for row, slot, total in zip(self._rows, self._scales, totals):
            record = row + group * RECORD
            start = k.load(record, EXCESS, I32, LANES) if excess_of(quants, k.target) else k.const(0, I32, LANES)
            exact = dot(weights, k.load(record, QUANTS, I8, GROUP), start, narrow=_is_narrow(quants))
            each = [k.load(slot, (group * parts + n) * F32.itemsize, F32).splat(LANES) for n in range(parts)]
            scales = each[0].shuffle((0, 1, 2, 3, 12, 13, 14, 15), each[1]) if parts == 2 else each[0]
            total.value = fma(exact.to(F32), scales, total.value)

    def add_minima(self, totals: Sequence[Var]) -> None:
        if (minimum := self._encoding.minimum) is None:
            return
        minima = self._decoder.fields.coefficients(minimum, self._runs)
        for row, total in zip(self._rows, totals):
            for least, sums in zip(minima.split(LANES), _gathered(self._k, row, SUMS, self._runs).split(LANES)):
                total.value = fma(least, sums, total.value)


def _runs(encoding: Encoding) -> int:
    """In a block, of the elements that share a scale on both sides."""
    return max(len(encoding.scale), len(encoding.quants) // GROUP)


def _gathered(k: Builder, row: Vec, field: int, runs: int) -> Vec:
    return concatenate([k.load(row, n * RECORD + field, F32, min(runs, LANES)) for n in range(-(-runs // LANES))])


def _folded(x: Vec, lanes: int) -> Vec:
    """Fewer lanes, with the same sum."""
    return x if x.lanes == lanes else _folded(operator.add(*x.split(x.lanes // 2)), lanes)


class Quad:
    """Four blocks of one group each, which share the work of scaling their sums.

    Each vector has half of one block's quants and half of another's. A sum's lanes are for blocks 0 2 0 2 1 3 1 3.
    """

    def __init__(self, k: Builder, encoding: Encoding, blocks: Sequence[Fields]) -> None:
        quants, half = encoding.quants, range(GROUP // 2)
        self._k, self._spread, self._excess = k, quants.bounds[1] - quants.bounds[0], excess_of(quants, k.target)
        parts = [[start + n for n in (*half, *half)] for start in (0, len(half))]
        pairs = SideBySide(*blocks[:2]), SideBySide(*blocks[2:])
        self._quants = [[pair.quants(quants, part, self._excess) for part in parts] for pair in pairs]
        self._scales = self._coefficients(encoding.scale, blocks)
        self._minima = self._coefficients(encoding.minimum, blocks) if encoding.minimum else None

    @staticmethod
    def _coefficients(field: Coefficients, blocks: Sequence[Fields]) -> Vec:
        if not isinstance(field, Half):
            return concatenate([block.coefficients(field, 1) for block in blocks]).shuffle((0, 2, 0, 2, 1, 3, 1, 3))
        # They meet in an integer register, which costs the vector units least.
        halves = reduce(operator.or_, (blocks[n].bits(field) << 16 * place for place, n in enumerate((0, 2, 1, 3))))
        return cast(halves.view(I32).shuffle((0, 0, 1, 1)).view(F16), F32)

    @staticmethod
    def round(k: Builder, encoding: Encoding, record: Vec) -> None:
        """In place."""
        scale, sums = _round_group(k, encoding, record)
        sums = _folded(sums, 2).shuffle((0, 0, 1, 1) * 2)
        k.store(scale.splat(LANES), record, SCALE)
        k.store(sums.to(F32) * scale, record, SUMS)
        k.store(sums * -excess_of(encoding.quants, k.target), record, EXCESS)

    def times(self, record: Vec, total: Vec) -> Vec:
        """`total` plus the products with a rounded group."""
        k = self._k
        xs = [concatenate([k.load(record, QUANTS + at, I8, GROUP // 2)] * 2) for at in (0, GROUP // 2)]
        first, second = (dots(ws, xs, self._spread) for ws in self._quants)
        low = [0, 8, 1, 9, 4, 12, 5, 13]
        exact = first.shuffle(low, second) + first.shuffle([lane + 2 for lane in low], second)
        exact = exact + k.load(record, EXCESS, I32, LANES) if self._excess else exact
        total = fma(exact.to(F32), self._scales * k.load(record, SCALE, F32, LANES), total)
        return total if self._minima is None else fma(self._minima, k.load(record, SUMS, F32, LANES), total)

    @staticmethod
    def sums(total: Vec) -> Vec:
        """One for each block."""
        return total.shuffle((0, 4, 1, 5)) + total.shuffle((2, 6, 3, 7))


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


def dots(ws: Sequence[Vec], xs: Sequence[Vec], spread: int) -> Vec:
    """The sum of `dot` over some pairs. Weights whose `spread` is small are summed in 16 bits until the end."""
    k, target, count = ws[0].k, ws[0].k.target, ws[0].lanes
    if has_dot(target) or not target.has("ssse3") or 2 * len(ws) * spread * 127 >= 1 << 15:
        total = ws[0].view(I32).like(0)
        for w, x in zip(ws, xs):
            total = dot(w, x, total, narrow=spread < 128)
        return total
    if count > (widest := min(target.vector_bytes, 32)):
        parts = (zip(*(each.split(widest) for each in side)) for side in (ws, xs))
        return concatenate([dots(w, x, spread) for w, x in zip(*parts)])
    _, pairs_of_bytes, pairs_of_words = (f"llvm.x86.{name}" for name in _WITHOUT_VNNI[count])
    pairs = reduce(operator.add, (k.intrinsic(pairs_of_bytes, I16, count // 2, w, x) for w, x in zip(ws, xs)))
    return k.intrinsic(pairs_of_words, I32, count // 4, pairs, pairs.like(1))


_WITHOUT_VNNI = {
    16: ("ssse3.psign.b.128", "ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
    32: ("avx2.psign.b", "avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
}
