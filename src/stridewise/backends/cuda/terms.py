"""Emitting a kernel's terms and stores for the few iterations that one thread does together."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from stridewise.backends import folds
from stridewise.backends.cuda.alignment import Aligned
from stridewise.backends.cuda.builder import KernelBuilder, ceil_divided, divided
from stridewise.backends.cuda.scalars import from_bits
from stridewise.backends.folds import Parts
from stridewise.codegen import Vec, minimum, ops
from stridewise.codegen.convert import carrier, decode, encode
from stridewise.layout.dtypes import integer, is_half
from stridewise.loopir.kernel import Affine, Apply, Constant, Fold, Index, Kernel, Load, Second, Store


@dataclass
class Point:
    """One iteration of the loops that are open, and the terms that have been computed there."""

    index: dict[int, Vec] = field(default_factory=dict)
    values: dict[int, Parts] = field(default_factory=dict)


@dataclass
class Lanes:
    """Iterations that one thread does together, so that all of their loads are in flight at once."""

    points: list[Point]
    along: int | None = None  # the loop of which they are adjacent iterations, if they are
    first: Vec | int = 0  # the first one's place in its vector, which is not 0 in a ragged end


class TermEmitter:
    def __init__(self, k: KernelBuilder, kernel: Kernel, aligned: Aligned) -> None:
        self.k, self.kernel, self._aligned = k, kernel, aligned

    # Iterations

    def at(self, outer: Point, index: Mapping[int, Vec]) -> Point:
        """A point inside another. A fold may open a loop again, and then what was known along it no longer holds."""
        values = {n: parts for n, parts in outer.values.items() if self.kernel.free[n].isdisjoint(index)}
        return Point({**outer.index, **index}, values)

    def extent(self, loop: int, point: Point) -> Vec:
        extent, chunks = self.k.size(self.kernel.extents[loop]), self.kernel.chunks
        if chunks and loop == chunks.inner:
            return minimum(extent, self.k.size(chunks.total) - point.index[chunks.outer] * extent)
        return extent

    def count(self, loops: Sequence[int], point: Point, lanes: int = 1) -> Vec:
        """The iterations of a nest, where `lanes` of its last loop count as one."""
        return reduce(operator.mul, self._extents(loops, point, lanes), self.k.const(1))

    def _extents(self, loops: Sequence[int], point: Point, lanes: int) -> list[Vec]:
        extents = [self.extent(loop, point) for loop in loops]
        return [*extents[:-1], *(ceil_divided(last, lanes) for last in extents[-1:])]

    def digits(self, flat: Vec, loops: Sequence[int], point: Point, lanes: int = 1) -> dict[int, Vec]:
        """The indices of iteration number `flat` of a nest, as `count` counts them."""
        index = {}
        for loop, extent in zip(loops[:0:-1], self._extents(loops, point, lanes)[::-1]):
            flat, index[loop] = divided(flat, extent)
        return index | dict.fromkeys(loops[:1], flat)

    def vector(self, flat: Vec, loops: Sequence[int], outer: Point, lanes: int, ragged: bool) -> Iterator[Lanes]:
        """Iteration number `flat`, with its lanes.

        If the last loop may be `ragged`, the caller's code is emitted again, for the elements of a part of a vector.
        """
        k, index = self.k, self.digits(flat, loops, outer, lanes)
        if lanes == 1:
            yield Lanes([self.at(outer, index)])
            return
        along = loops[-1]
        start, extent = index[along] * lanes, self.extent(along, outer)
        with k.when(start + lanes <= extent, likely=True) if ragged else nullcontext():
            yield Lanes([self.at(outer, index | {along: start + lane}) for lane in range(lanes)], along)
        if ragged:
            with k.when(start + lanes > extent, likely=False), k.loop(start, extent) as place:
                yield Lanes([self.at(outer, index | {along: place})], first=place - start)

    def address(self, at: Affine, point: Point, gathered: Sequence[int] = ()) -> Vec:
        total = self.k.size(at.base + at.offset)
        for loop, stride in at.strides:
            total = total + point.index[loop] * self.k.size(stride)
        return sum((point.values[arg][0] for arg in gathered), total)

    # Terms

    def compute(self, terms: Iterable[int], lanes: Lanes) -> None:
        """Make the terms known in every lane. Folds that have loops must be known already."""
        points = lanes.points
        for number in self.kernel.cone(terms, points[0].values.__contains__):
            term = self.kernel.terms[number]
            if lanes.along is not None and lanes.along not in self.kernel.free[number]:
                self.compute([number], Lanes(points[:1]))
                found = [points[0].values[number]] * len(points)
            elif isinstance(term, Load):
                found = [[decode(raw, term.stored)] for raw in self.load(number, lanes)]
            else:
                found = [self._computed(number, point) for point in points]
            for point, parts in zip(points, found):
                point.values[number] = parts

    def value(self, number: int, point: Point) -> Vec:
        self.compute([number], Lanes([point]))
        return point.values[number][0]

    def _computed(self, number: int, point: Point) -> Parts:
        term = self.kernel.terms[number]
        args = [point.values[arg][0] for arg in term.args]
        match term:
            case Constant():
                dtype = integer(2) if is_half(term.dtype) else term.dtype
                return [self.k.const(np.frombuffer(term.data, dtype)[0].item(), dtype).view(term.dtype)]
            case Index():
                return [from_bits(self.address(term.at, point), term.dtype)]
            case Apply():
                return [ops.apply(term.op, term.dtype, *args)]
            case Second():
                return point.values[term.args[0]][1:]
        assert isinstance(term, Fold) and not term.loops
        parts = self.operand(term, point)
        return [parts[0] + 0] if term.op == "add" else parts  # as in NumPy, -0.0 sums to 0.0

    def operand(self, fold: Fold, point: Point) -> Parts:
        """What a fold takes in at one point, where its args are known."""
        first, *rest = folds.gathered(fold, [point.values[arg][0] for arg in fold.args])
        return [first.to(fold.dtype), *rest]

    # Memory

    def load(self, number: int, lanes: Lanes) -> list[Vec]:
        """Each lane's element, as it is stored."""
        load, points = self.kernel.terms[number], lanes.points
        assert isinstance(load, Load)
        if (load, lanes.along) in self._aligned.wide:
            return unpacked(self.k.read(self.address(load.at, points[0], load.args), carrier(load.stored), len(points)))
        return [self.read(load, self.address(load.at, point, load.args)) for point in points]

    def store(self, lanes: Lanes) -> None:
        """Do all of the kernel's stores, after all of its reads."""
        self.compute([arg for store in self.kernel.stores for arg in store.args], lanes)
        for store in self.kernel.stores:
            raws = [encode(point.values[store.args[0]][0], store.stored) for point in lanes.points]
            if (store, lanes.along) in self._aligned.wide:
                self.k.write(packed(raws), self.address(store.at, lanes.points[0]))
            else:
                for point, raw in zip(lanes.points, raws):
                    self.write(raw, store, self.address(store.at, point))

    def read(self, item: Load | Store, address: Vec) -> Vec:
        return self.k.read(address, carrier(item.stored), aligned=item not in self._aligned.bytewise)

    def write(self, raw: Vec, store: Store, address: Vec) -> None:
        self.k.write(raw, address, aligned=store not in self._aligned.bytewise)


def packed(values: Sequence[Vec]) -> Vec:
    vector = values[0].splat(len(values))
    for lane, value in enumerate(values[1:], 1):
        vector = vector.with_lane(lane, value)
    return vector


def unpacked(vector: Vec) -> list[Vec]:
    return [vector[lane] for lane in range(vector.lanes)]
