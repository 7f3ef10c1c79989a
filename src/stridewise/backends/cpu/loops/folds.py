"""A fold's partial results in the lanes of vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stridewise.backends.cpu.loops.access import Span
from stridewise.backends.folds import Parts, combine, gathered, identity, state_types
from stridewise.codegen import Builder, Vec, where
from stridewise.graph import ops as primitives
from stridewise.layout.dtypes import BOOL, I64, DType, kind
from stridewise.loopir.kernel import PARTIAL_SUM, Fold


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
        assert self.fold.partial is None or len(args) * args[0].lanes <= PARTIAL_SUM * self._lanes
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
        """The args are a span's values, and the position of its first."""
        assert span is not None
        k, (best, position) = self.k, self.parts
        [values] = masked(k, self._extreme, [args[0]], span)
        is_first = position == np.iinfo(I64).max
        if values.dtype == BOOL:  # the only record is the first hit
            self._variables[1].value = where(is_first, args[1], position)
            with k.when(self._hits(values).any()):  # taken anew inside, or LLVM would carry them there a byte at a time
                self._combine([best.like(self.fold.op == "argmax"), args[1] + self._hits(values).first()])
            return
        with k.when(_beats(self.fold, values, best).any() | is_first):
            [record] = narrowed(self._extreme, [values], 1)
            self._combine([record, args[1] + ((values == record) | (values != values)).first()])

    def _hits(self, values: Vec) -> Vec:
        return values if self.fold.op == "argmax" else ~values

    def is_settled(self) -> Vec | None:
        if kind(self.fold.dtype) == "f":
            return None
        unbeatable = primitives.identity("minimum" if self.fold.op == "argmax" else "maximum", self.fold.dtype)
        return self.parts[0] == int(unbeatable)


class Records(State):
    """argmax or argmin in each lane, over positions that only rise. No tie need be broken: the first one stays."""

    def __init__(self, k: Builder, fold: Fold, first: Vec) -> None:
        super().__init__(k, fold, state_types(fold), first.lanes)
        self._variables[1].value = first

    def _combine(self, parts: Parts) -> None:
        value, best = parts[0], self.parts[0]
        wins = _beats(self.fold, value, best) & (best == best)
        for variable, part in zip(self._variables, parts):
            variable.value = where(wins, part, variable.value)


def _beats(fold: Fold, value: Vec, best: Vec) -> Vec:
    """It is true too if either is NaN."""
    return ~(value <= best) if fold.op == "argmax" else ~(value >= best)
