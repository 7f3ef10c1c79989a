"""How a strided layout arises from a dense tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stridewise.layout.classes import classify


@dataclass(frozen=True)
class Origin:
    """A layout is `broadcast_to(empty(base)[slices].transpose(axes), shape)`, but for strides that are never used."""

    base: tuple[int, ...]
    slices: tuple[slice, ...]
    axes: tuple[int, ...]


def origin(shape: Sequence[int], strides: Sequence[int], itemsize: int, last_axis: int | None = None) -> Origin | None:
    """A dense tensor of which this is a view. None if slicing, permuting and broadcasting can't make it.

    `last_axis` must come from the dense tensor's last one, as the blocks of a quantised type do.
    """
    order = classify(shape, strides, itemsize).order
    if last_axis is not None:
        order = (*(axis for axis in order if axis != last_axis), last_axis)
    moving = [axis for axis in reversed(order) if shape[axis] > 1 and strides[axis]]  # innermost first
    if any(strides[axis] % itemsize for axis in moving):
        return None
    # A dense stride divides every stride from its own axis outwards. The largest that does leaves most room inside.
    dense = [math.gcd(*(strides[axis] for axis in moving[i:])) if i else itemsize for i in range(len(moving))]
    base, slices = [1] * len(shape), [slice(None)] * len(shape)
    for i, axis in enumerate(moving):
        step = strides[axis] // dense[i]
        last = abs(step) * (shape[axis] - 1)
        base[axis] = length = dense[i + 1] // dense[i] if axis != moving[-1] else last + abs(step)
        if last >= length:
            return None
        every = len(range(0, length, abs(step))) == shape[axis]
        if step < 0:
            slices[axis] = slice(None if every else last, None, step)
        else:
            slices[axis] = slice(None, None if every else last + 1, step if step > 1 else None)
    return Origin(
        tuple(base[axis] for axis in order),
        tuple(slices[axis] for axis in order),
        tuple(order.index(axis) for axis in range(len(shape))),
    )
