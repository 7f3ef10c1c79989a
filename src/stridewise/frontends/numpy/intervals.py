"""How small and how large the integers of an array can be, by the way that they were made.

``table[ids % len(table)]`` then needs no check of its indices, and ``table[np.maximum(ids, 0)]`` no wrapping.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stridewise.frontends.numpy.trace import current
from stridewise.graph import ops
from stridewise.graph.nodes import Const, Iota, Map, Node, Reduce, viewed
from stridewise.layout.dtypes import BOOL, U64, DType, holds_every
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import varies

DEEPEST = 6  # operations that are looked through
WIDEST = 1 << 61  # an end that is further from zero is given up, so that guards on it fit in 64 bits


class Interval(NamedTuple):
    """Both ends are included, and None is one that is not known. What a method proves is guarded from then on."""

    low: Size | None = None
    high: Size | None = None

    def is_at_least(self, least: Size) -> bool:
        return self.low is not None and current().guards.proves(at_least(self.low, least))

    def is_within(self, least: Size, most: Size) -> bool:
        return self.high is not None and current().guards.proves(at_least(most, self.high)) and self.is_at_least(least)


def interval_of(node: Node) -> Interval:
    """Of its values as int64s, to which a uint64 might wrap."""
    found = _interval(node, DEEPEST)
    return Interval() if node.dtype == U64 and found.high is None else found


def _interval(node: Node, depth: int) -> Interval:
    node, ranges = viewed(node), current().ranges
    if node.dtype.kind not in "iub":
        return Interval()
    if node in ranges:
        return Interval(*ranges[node])
    match node:
        case Const():
            return _unless_wrapped(Interval(*[int(np.frombuffer(node.data, node.dtype)[0])] * 2), node.dtype)
        case Iota() if not varies(*node.shape, *node.steps):
            reach = [step * (n - 1) for step, n in zip(node.steps, node.shape)]
            low = node.start + sum(each for each in reach if not current().guards.decide(at_least(each, 0)))
            return Interval(low, 2 * node.start + sum(reach) - low)
        case Reduce(op=ops.ARGMAX | ops.ARGMIN, part=1):
            return Interval(0, sizes.product(node.operands[0].shape[axis] for axis in node.axes) - 1)
        case Map(op=ops.COPY, operands=[x]):
            return _interval(x, depth)
        case Map(op=ops.CAST, operands=[x]) if depth and node.dtype != BOOL:
            found = _interval(x, depth - 1)
            return found if holds_every(node.dtype, x.dtype) else _unless_wrapped(found, node.dtype)
        case Map() if depth and node.name in _CHOICES:
            return _CHOICES[node.name](*(_interval(x, depth - 1) for x in node.operands))
        case Map(operands=[x, y]) if depth and node.name in _SUMS and node.dtype != BOOL:
            a, b = _interval(x, depth - 1), _interval(y, depth - 1)
            return _unless_wrapped(Interval() if None in (*a, *b) else _SUMS[node.name](*a, *b), node.dtype)
    return _of_type(node.dtype)


def _of_type(dtype: DType) -> Interval:
    if dtype.kind == "i":
        return Interval()
    return Interval(0, 1 if dtype == BOOL else np.iinfo(dtype).max if dtype.itemsize <= 2 else None)


def _unless_wrapped(exact: Interval, dtype: DType) -> Interval:
    limits = np.iinfo(dtype) if dtype != BOOL else None
    return exact if limits and exact.is_within(max(limits.min, -WIDEST), min(limits.max, WIDEST)) else _of_type(dtype)


def _of_all(pick: Callable[[Size, Size], Size], a: Size | None, b: Size | None) -> Size | None:
    return None if a is None or b is None else pick(a, b)


def _of_any(pick: Callable[[Size, Size], Size], a: Size | None, b: Size | None) -> Size | None:
    return b if a is None else a if b is None else pick(a, b)


def _minimum(a: Interval, b: Interval) -> Interval:
    return Interval(_of_all(sizes.minimum, a.low, b.low), _of_any(sizes.minimum, a.high, b.high))


def _maximum(a: Interval, b: Interval) -> Interval:
    return Interval(_of_any(sizes.maximum, a.low, b.low), _of_all(sizes.maximum, a.high, b.high))


def _where(_: Interval, a: Interval, b: Interval) -> Interval:
    return Interval(_of_all(sizes.minimum, a.low, b.low), _of_all(sizes.maximum, a.high, b.high))


def _remainder(_: Interval, divisor: Interval) -> Interval:
    return Interval(0, None if divisor.high is None else divisor.high - 1) if divisor.is_at_least(1) else Interval()


def _bitwise_and(*operands: Interval) -> Interval:
    masks = [each for each in operands if each.is_at_least(0)]
    return Interval(0, _minimum(masks[0], masks[-1]).high) if masks else Interval()


def _right_shift(x: Interval, bits: Interval) -> Interval:
    if not (isinstance(bits.low, int) and 0 <= bits.low < 61 and x.is_at_least(0)):
        return Interval()
    return Interval(0, None if x.high is None else x.high // (1 << bits.low))


# Their results lie between zero and their operands, so they can't wrap.
_CHOICES: dict[str, Callable[..., Interval]] = {
    "minimum": _minimum,
    "maximum": _maximum,
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
    "where": _where,
    "remainder": _remainder,
    "bitwise_and": _bitwise_and,
    "right_shift": _right_shift,
}
_SUMS: dict[str, Callable[..., Interval]] = {
    "add": lambda a, b, c, d: Interval(a + c, b + d),
    "subtract": lambda a, b, c, d: Interval(a - d, b - c),
}
