"""Affine index maps: every view but a reshape that merges axes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from stridewise.symbolic.sizes import Shape, Size, dot, memoised


@cache
def unit(axis: int | None, rank: int) -> Shape:
    """One step along `axis`; no step at all for None."""
    return tuple(int(a == axis) for a in range(rank))


class IndexMap(NamedTuple):
    """Element `i` of a view is element ``start + sum(i[a] * steps[a])`` of its source.

    `start` and each of `steps` have an entry for every axis of the source.
    """

    shape: Shape
    start: Shape
    steps: tuple[Shape, ...]

    @staticmethod
    def of(shape: Sequence[Size], start: Sequence[Size], steps: Sequence[Shape]) -> IndexMap:
        """In normal form: an axis of length 1 takes no step."""
        still = unit(None, len(start))
        return IndexMap(tuple(shape), tuple(start), tuple(still if n == 1 else s for n, s in zip(shape, steps)))

    @staticmethod
    def picking(source: Shape, axes: Sequence[int | None], shape: Sequence[Size] | None = None) -> IndexMap:
        """Axis `a` of the view walks ``axes[a]`` of the source. One that is None, or of length 1 there, repeats."""
        if shape is None:
            shape = [1 if axis is None else source[axis] for axis in axes]
        steps = [unit(None if axis is None or source[axis] == 1 else axis, len(source)) for axis in axes]
        return IndexMap.of(shape, unit(None, len(source)), steps)

    @staticmethod
    @memoised
    def broadcasting(source: Shape, shape: Shape) -> IndexMap:
        return IndexMap.picking(source, [*[None] * (len(shape) - len(source)), *range(len(source))], shape)

    @memoised
    def is_identity(self, source: Shape) -> bool:
        return self.shape == source and self == IndexMap.picking(source, range(len(source)))

    def moved(self, index: Sequence[Size]) -> Shape:
        """How far `index` is from `start`, along each axis of the source."""
        return _moved(tuple(index), self.steps) or unit(None, len(self.start))

    def __call__(self, index: Sequence[Size]) -> Shape:
        return tuple(map(operator.add, self.start, self.moved(index)))

    @memoised
    def then(self, view: IndexMap) -> IndexMap:
        """A view of this view."""
        return IndexMap.of(view.shape, self(view.start), [self.moved(step) for step in view.steps])

    def after_axes(self, leading: Shape) -> IndexMap:
        """The same map, for a source and a view that both have these axes in front."""
        count, rank = len(leading), len(leading) + len(self.start)
        steps = [*(unit(axis, rank) for axis in range(count)), *(unit(None, count) + step for step in self.steps)]
        return IndexMap.of(leading + self.shape, unit(None, count) + self.start, steps)

    def strides(self, source: Shape) -> tuple[Size, Shape]:
        """The offset and strides of the view, given the strides of its source."""
        return dot(self.start, source), _strides(self.steps, tuple(source))


@memoised
def _moved(index: Shape, steps: tuple[Shape, ...]) -> Shape:
    return tuple(dot(index, along) for along in zip(*steps))


@memoised
def _strides(steps: tuple[Shape, ...], source: Shape) -> Shape:
    return tuple(dot(step, source) for step in steps)


def dense_strides(shape: Shape, order: Sequence[int], itemsize: int) -> Shape:
    """The strides of a dense array whose axes lie in `order`, outermost first."""
    strides: list[Size] = [0] * len(shape)
    stride: Size = itemsize
    for axis in reversed(order):
        strides[axis] = stride
        stride = stride * (1 if shape[axis] == 0 else shape[axis])
    return tuple(strides)
