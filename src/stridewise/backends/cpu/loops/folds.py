"""What each fold starts from, and how it combines two partial results. A result is a list of parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from stridewise.backends.cpu.loops.access import Span
from stridewise.codegen import Builder, Vec, fma, ops, where
from stridewise.graph import ops as primitives
from stridewise.layout.dtypes import F32, F64, I64, DType, kind
from stridewise.loopir.kernel import Fold

Parts = list[Vec]

SEARCHES = ("argmax", "argmin")


def operand_types(fold: Fold) -> list[DType]:
    return [fold.dtype, I64] if fold.op in SEARCHES else [fold.dtype]


def state_types(fold: Fold) -> list[DType]:
    """A float32 sum is kept in float64, so that its error does not grow with its length. A scan must match NumPy."""
    return [F64] if fold.op in ("add", "dot") and fold.dtype == F32 and not fold.at else operand_types(fold)


def start(fold: Fold) -> float:
    """A running sum keeps a first -0.0, though as in NumPy a sum of nothing else is 0.0."""
    is_running_sum = fold.op == "add" and fold.at and kind(fold.dtype) == "f"
    return -0.0 if is_running_sum else primitives.identity(fold.op, fold.dtype).item()


def identity(k: Builder, fold: Fold, types: Sequence[DType], lanes: int) -> Parts:
    return [k.const(value, dtype, lanes) for value, dtype in zip((start(fold), np.iinfo(I64).max), types)]


def combine(fold: Fold, a: Parts, b: Parts) -> Parts:
    """In the types of `a`."""
    if fold.op not in SEARCHES:
        return [ops.apply(fold.op.replace("dot", "add"), a[0].dtype, a[0], b[0].to(a[0].dtype))]
    (x, i), (y, j) = a, b
    earlier = j < i
    wins = (y > x if fold.op == "argmax" else y < x) | ((y == x) & earlier)
    if kind(x.dtype) == "f":
        wins |= (y != y) & ((x == x) | earlier)
    return [where(wins, y, x), where(wins, j, i)]


def gathered(fold: Fold, args: Sequence[Vec]) -> Parts:
    """The operands of one iteration, combined."""
    operands = [list(args[i : i + fold.arity]) for i in range(0, len(args), fold.arity)]
    if fold.op == "dot":
        (a, b), *rest = operands
        return [reduce(lambda total, pair: fma(pair[0], pair[1], total), rest, a * b)]
    return reduce(lambda a, b: combine(fold, a, b), operands)


def masked(k: Builder, fold: Fold, parts: Parts, span: Span) -> Parts:
    """With nothing in the lanes that lie past the end."""
    if span.active is None:
        return parts
    nothing = identity(k, fold, [part.dtype for part in parts], span.lanes)
    return [where(span.mask(), part, empty) for part, empty in zip(parts, nothing)]


def narrowed(fold: Fold, parts: Parts, lanes: int) -> Parts:
    """Combined half with half, down to `lanes` lanes."""
    while parts[0].lanes > lanes:
        low, high = zip(*(part.split(part.lanes // 2) for part in parts))
        parts = combine(fold, list(low), list(high))
    return parts


class State:
    """A fold's partial results in registers, `lanes` of them side by side."""

    def __init__(self, k: Builder, fold: Fold, types: Sequence[DType], lanes: int) -> None:
        self.k, self.fold, self._lanes = k, fold, lanes
        self._variables = [k.var(part) for part in identity(k, fold, types, lanes)]

    @property
    def parts(self) -> Parts:
        return [variable.value for variable in self._variables]

    def take(self, args: Sequence[Vec], span: Span | None) -> None:
        """Fold in the operands of one iteration, or of a span of them."""
        parts = gathered(self.fold, args)
        self._combine(narrowed(self.fold, masked(self.k, self.fold, parts, span), self._lanes) if span else parts)

    def _combine(self, parts: Parts) -> None:
        for variable, part in zip(self._variables, combine(self.fold, self.parts, parts)):
            variable.value = part

    def is_settled(self) -> Vec | None:
        """Whether nothing that follows can change the result; None for a fold where that never happens."""
        if self.fold.op == "logical_or":
            return self.parts[0].any()
        return (~self.parts[0]).any() if self.fold.op == "logical_and" else None

    def result(self) -> Parts:
        first, *rest = narrowed(self.fold, self.parts, 1)
        return [first.to(self.fold.dtype), *rest]


class Search(State):
    """argmax or argmin over consecutive positions. Few vectors hold a new record, and the rest cost one comparison."""

    def __init__(self, k: Builder, fold: Fold) -> None:
        super().__init__(k, fold, state_types(fold), 1)
        self._extreme = replace(fold, op="maximum" if fold.op == "argmax" else "minimum")

    def take(self, args: Sequence[Vec], span: Span | None) -> None:
        assert span is not None
        k, (best, position) = self.k, self.parts
        [values] = masked(k, self._extreme, [args[0]], span)
        beats = ~(values <= best) if self.fold.op == "argmax" else ~(values >= best)
        with k.when(beats.any() | (position == np.iinfo(I64).max)):
            [record] = narrowed(self._extreme, [values], 1)
            self._combine([record, args[1][0] + ((values == record) | (values != values)).first()])
