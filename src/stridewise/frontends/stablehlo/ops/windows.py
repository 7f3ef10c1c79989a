"""Padding and sliding windows, which several families of ops are made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.symbolic.guards import at_least, known
from stridewise.symbolic.indexing import unit
from stridewise.symbolic.sizes import Shape, Size, ceil_divide, maximum, product

LARGE = 1 << 15  # elements, from which filling them twice costs more than a launch for each side


@dataclass(frozen=True)
class Padding:
    """Of one axis. An edge that is negative crops."""

    low: Size = 0
    high: Size = 0
    interior: Size = 0


@dataclass(frozen=True)
class Window:
    """Along one axis, after that has been padded."""

    size: Size = 1
    stride: Size = 1
    dilation: Size = 1
    padding: Padding = Padding()


def padded(x: Tensor, fill: Tensor, paddings: Sequence[Padding]) -> Tensor:
    b = x.b
    if all(padding == Padding() for padding in paddings):
        return x

    def cropped(edge: Size, step: Size) -> Size:
        return 0 if b.holds(at_least(edge, 0)) else ceil_divide(-edge, step)

    steps = [padding.interior + 1 for padding in paddings]
    firsts = [cropped(padding.low, step) for padding, step in zip(paddings, steps)]
    stops = [n - cropped(padding.high, step) for n, padding, step in zip(x.shape, paddings, steps)]
    kept = b.extents([maximum(stop - first, 0) for first, stop in zip(firsts, stops)])
    shape = b.extents([p.low + n + (n - 1) * p.interior * (n != 0) + p.high for n, p in zip(x.shape, paddings)])
    if 0 in kept:
        return fill.spread([], shape)
    if kept == shape:
        return x.box(firsts, kept)
    start = [padding.low + first * step for padding, first, step in zip(paddings, firsts, steps)]
    result = _bordered(fill, shape, start, kept) if set(steps) == {1} else None
    result = fill.spread([], shape).stored() if result is None else result
    return result.updated(result.box(start, kept, steps), x.box(firsts, kept))


def _bordered(fill: Tensor, shape: Shape, start: Sequence[Size], kept: Sequence[Size]) -> Tensor | None:
    """A buffer that is filled only round a box. That takes a kernel for each padded axis, so the box must be large."""
    highs = [extent - first - length for extent, first, length in zip(shape, start, kept)]
    widths = [width for width in (*start, *highs) if isinstance(width, int)]
    if not known(at_least(product(kept), LARGE)) or len(widths) < 2 * len(shape):
        return None
    result, rank = fill.holding(fill.b.place(fill.element.dtype, shape)), len(shape)
    for axis, (low, high) in enumerate(zip(widths, widths[rank:])):
        far = shape[axis] - high
        # Two sides of one width are one view, with a leading axis that steps from the first to the second.
        for count, first, width in [(2, 0, low)] if low == high else [(1, 0, low), (1, far, high)]:
            steps = [tuple(far * one for one in unit(axis, rank)), *(unit(each, rank) for each in range(rank))]
            corner, extents = (
                [first * one for one in unit(axis, rank)],
                (count, *shape[:axis], width, *shape[axis + 1 :]),
            )
            result = result.updated(result.view(extents, corner, steps), fill)
    return result


def sliding(x: Tensor, fill: Tensor, windows: Sequence[Window]) -> Tensor:
    """A view with twice the axes: first those that choose a window, and then those within it."""
    b, rank = x.b, x.rank
    x = padded(x, fill, [window.padding for window in windows])

    def count(n: Size, window: Window) -> Size:
        span = (window.size - 1) * window.dilation + 1 if window.size != 0 else 0
        return (n - span) // window.stride + 1 if n != 0 and b.holds(at_least(n, span)) else 0

    shape = [*b.extents([count(*each) for each in zip(x.shape, windows)]), *(window.size for window in windows)]
    strides = [*(window.stride for window in windows), *(window.dilation for window in windows)]
    steps = [tuple(stride * one for one in unit(axis % rank, rank)) for axis, stride in enumerate(strides)]
    return x.view(shape, [0] * rank, steps)
