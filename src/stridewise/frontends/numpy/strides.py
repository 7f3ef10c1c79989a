"""NumPy's rules for memory order, on symbolic strides. They decide what a result looks like, and what aliases."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy.trace import current
from stridewise.graph import ops
from stridewise.graph.nodes import Node
from stridewise.layout.dtypes import BOOL
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least, equal
from stridewise.symbolic.sizes import Shape, Size
from stridewise.symbolic.varying import varies

Order = tuple[int, ...]  # axes, outermost first


def magnitude(stride: Size) -> Size:
    return stride if current().guards.decide(at_least(stride, 0)) else -stride


def _is_longer(a: Size, b: Size) -> bool:
    if varies(a, b) and a != 0 != b:  # in a dense array, each stride is the next one times an extent
        for first, second in ((a, b), (b, a)):
            ratio, rest = sizes.divide(first, second)
            if rest == 0 and varies(ratio):
                return first is a
    return a != b and not current().guards.decide(at_least(magnitude(b), magnitude(a)))


def is_contiguous(shape: Shape, strides: Shape, itemsize: int, order: str) -> bool:
    expected: Size = itemsize
    if 0 in shape:
        return True
    for extent, stride in list(zip(shape, strides))[:: -1 if order == "C" else 1]:
        if extent != 1 and (varies(stride - expected) or not current().guards.decide(equal(stride, expected))):
            return False
        expected *= extent
    return True


def doubt(shape: Shape, strides: Shape) -> Node | None:
    """If sizes vary, when the array may be more contiguous than it looks. ``a[:, :k]`` is, if `k` is 1 or all."""
    graph, axes = current().graph, [(n, step) for n, step in zip(shape, strides) if n != 1]
    zeros = [n - k for n, _ in axes for k in (0, 1)] + [a - b * n for (_, a), (n, b) in itertools.permutations(axes, 2)]
    flags = [graph.map(ops.of(np.equal), BOOL, graph.size(each), graph.size(0)) for each in zeros if varies(each)]
    return functools.reduce(functools.partial(graph.map, ops.of(np.logical_or), BOOL), flags) if flags else None


def is_fortran(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Whether it is contiguous in F order alone. If that may depend on sizes that vary, the call bets on them."""
    may_be = varies(*shape, *strides) and common_order([strides], len(shape)) != named_order("C", len(shape))
    if may_be and (flag := doubt(shape, strides)):
        current().fail_if(flag)
    return is_contiguous(shape, strides, itemsize, "F") and not is_contiguous(shape, strides, itemsize, "C")


def common_order(operands: Sequence[Shape], rank: int, outermost_first: bool = False) -> Order:
    """The order that agrees with the operands' strides, where a stride of 0 has no say and C order wins a tie.

    A ufunc sorts from the innermost axis out; concatenate, from the outermost in.
    """
    key = tuple(operands), rank, outermost_first
    memo = current().memo
    if key in memo:
        return memo[key]  # type: ignore[no-any-return]
    axes = list(range(rank)) if outermost_first else list(reversed(range(rank)))
    for place in range(1, rank):
        axis, destination = axes[place], place
        for earlier in reversed(range(place)):
            pairs = [(each[axes[earlier]], each[axis]) for each in operands if each[axis] != 0 != each[axes[earlier]]]
            if pairs:
                if not all(_is_longer(*(pair[::-1] if outermost_first else pair)) for pair in pairs):
                    break
                destination = earlier
        axes.insert(destination, axes.pop(place))
    memo[key] = order = tuple(axes if outermost_first else reversed(axes))
    return order


def named_order(order: Any, rank: int) -> Order:
    if order not in ("C", "F", "c", "f", None):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    return tuple(reversed(range(rank))) if order in ("F", "f") else tuple(range(rank))


def order_like(shape: Shape, strides: Shape, itemsize: int, order: Any) -> Order:
    """The order of a copy, for any of NumPy's four letters."""
    rank = len(shape)
    if order not in ("K", "k", "A", "a"):
        return named_order(order, rank)
    if order in ("A", "a"):
        return named_order("F" if is_fortran(shape, strides, itemsize) else "C", rank)
    if rank <= 1 or is_contiguous(shape, strides, itemsize, "C"):
        return named_order("C", rank)
    if is_contiguous(shape, strides, itemsize, "F"):
        return named_order("F", rank)
    axes: list[int] = []
    for axis in range(rank):
        place = len(axes)
        while place and _is_longer(strides[axis], strides[axes[place - 1]]):
            place -= 1
        axes.insert(place, axis)
    return tuple(axes)
