"""Padding and sliding windows, which several families of ops are made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.indexing import unit
from stridewise.symbolic.sizes import Size, ceil_divide, maximum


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
    inside, result = x.box(firsts, kept), fill.spread([], shape).stored()
    start = [padding.low + first * step for padding, first, step in zip(paddings, firsts, steps)]
    return result.updated(result.box(start, kept, steps), inside)


def sliding(x: Tensor, fill: Tensor, windows: Sequence[Window]) -> Tensor:
    """A view with twice the axes: first those that choose a window, and then those within it."""
    b, rank = x.b, x.rank
    x = padded(x, fill, [window.padding for window in windows])

    def count(n: Size, window: Window) -> Size:
        span = (window.size - 1) * window.dilation + 1 if window.size != 0 else 0
        return (n - span) // window.stride + 1 if n != 0 and b.holds(at_least(n, span)) else 0

    shape = [*b.extents([count(*each) for each in zip(x.shape, windows)]), *(window.size for window in windows)]
    paces = [*(window.stride for window in windows), *(window.dilation for window in windows)]
    steps = [tuple(pace * one for one in unit(axis % rank, rank)) for axis, pace in enumerate(paces)]
    return x.view(shape, [0] * rank, steps)
