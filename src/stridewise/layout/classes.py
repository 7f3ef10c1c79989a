"""The class of a layout: what is left of its strides once the sizes are forgotten. The idea is nvFuser's."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class LayoutClass:
    """Arrays of one class can be walked by the same loops."""

    order: tuple[int, ...]
    """The axes, outermost in memory first. Axes of size 1 or stride 0 keep their logical place."""

    contiguity: tuple[bool | None, ...]
    """By logical axis: whether it follows on from the next inner axis. None for size 1 or stride 0."""


def classify(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> LayoutClass:
    """The class of an array with these byte strides."""
    steps = [0 if size == 1 else stride for size, stride in zip(shape, strides)]  # a size-1 stride means nothing
    order = memory_order(steps)
    return LayoutClass(order, follow_on(shape, strides, itemsize, order))


def memory_order(strides: Sequence[int]) -> tuple[int, ...]:
    """The axes by falling absolute stride. Ties keep logical order, and an axis of stride 0 keeps its place."""
    moving = iter(sorted((axis for axis, stride in enumerate(strides) if stride), key=lambda a: -abs(strides[a])))
    return tuple(next(moving) if stride else axis for axis, stride in enumerate(strides))


def follow_on(
    shape: Sequence[int], strides: Sequence[int], itemsize: int, order: Sequence[int]
) -> tuple[bool | None, ...]:
    """By logical axis, whether its stride is one whole run of the next axis inward in `order`, sign included."""
    flags: list[bool | None] = [None] * len(shape)
    expected = itemsize
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != 0:
            flags[axis] = strides[axis] == expected
            expected = strides[axis] * shape[axis]
    return tuple(flags)
