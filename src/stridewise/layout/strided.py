"""Arithmetic on plain shapes and byte strides."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from stridewise.layout.checks import LayoutError


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))


def reshaped_strides(
    shape: Sequence[int], strides: Sequence[int], itemsize: int, new_shape: Sequence[int]
) -> tuple[int, ...] | None:
    """Strides that give the same elements, in row-major order, the new shape. None if only a copy can."""
    if 0 in shape:
        return dense_strides(new_shape, itemsize)
    axes = [(size, stride) for size, stride in zip(shape, strides) if size != 1]
    new_strides, left, step = [], 1, itemsize  # `left` evenly spaced items, `step` apart, are yet to be dealt out
    for size in reversed(new_shape):
        while left % size:
            outer_size, outer_stride = axes.pop()
            if left == 1:
                step = outer_stride
            elif outer_stride != step * left:
                return None
            left *= outer_size
        new_strides.append(step)
        left, step = left // size, step * size
    return tuple(reversed(new_strides))


def overlaps(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    """Whether two indices reach the same byte. Exact, also where axes interleave."""
    if 0 in shape:
        return False
    axes = sorted((abs(stride), size) for size, stride in zip(shape, strides) if size > 1)
    span, nested = itemsize, True
    for stride, size in axes:
        nested &= stride >= span
        span += stride * (size - 1)
    if nested:
        return False
    if axes[0][0] < itemsize or math.prod(shape) * itemsize > span:
        return True
    # Two indices that collide first differ on some axis, and still collide when shifted so that one is 0 there.
    # NumPy solves that from addresses alone, so the array needs no memory behind it.
    steps, sizes = zip(*reversed(axes))
    ghost = as_strided(np.empty(1, f"V{itemsize}"), sizes, steps, writeable=False)
    try:
        for _ in axes:
            if np.shares_memory(ghost[:1], ghost[1:], max_work=10**6):  # type: ignore[arg-type]
                return True
            ghost = ghost[0, ...]
    except (np.exceptions.TooHardError, OverflowError):
        raise LayoutError("these strides interleave too intricately to tell whether elements overlap") from None
    finally:
        del ghost  # a debugger that printed it would read unmapped memory
    return False


def check_broadcast(operand: Sequence[int | None], result: Sequence[int | None], dims: Sequence[int]) -> None:
    """The constraints of StableHLO's `broadcast_in_dim`. A size of None is not known, and fits any other."""
    if len(dims) != len(operand):
        raise LayoutError(
            f"lists of unequal length: dims has length {len(dims)} but the operand has rank {len(operand)}"
        )
    for axis, (size, dim) in enumerate(zip(operand, dims)):
        if not 0 <= dim < len(result):
            raise LayoutError(f"dims[{axis}] is {dim}, which is not an axis of a result of rank {len(result)}")
        if dim in dims[:axis]:
            raise LayoutError(f"dims names result axis {dim} twice")
        if size not in (1, None) and result[dim] not in (size, None):
            raise LayoutError(
                f"operand axis {axis} has size {size}, which is neither 1 nor the {result[dim]} of result axis {dim}"
            )
