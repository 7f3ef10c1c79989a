"""What each fold starts from, and how it combines two partial results. A result is a list of parts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from stridewise.codegen import Builder, Vec, fma, ops, where
from stridewise.graph import ops as primitives
from stridewise.layout.dtypes import F32, F64, I64, DType, kind
from stridewise.loopir.kernel import Fold

Parts = list[Vec]


SEARCHES = ("argmax", "argmin")


def operand_types(fold: Fold) -> list[DType]:
    return [fold.dtype, I64] if fold.op in SEARCHES else [fold.dtype if fold.partial is None else fold.partial]


def state_types(fold: Fold) -> list[DType]:
    """A float32 sum is kept in float64, so that its error does not grow with its length. A scan must match NumPy."""
    if fold.op in SEARCHES:
        return operand_types(fold)
    return [F64 if fold.op in ("add", "dot") and fold.dtype == F32 and not fold.at else fold.dtype]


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
