"""Convolutions and pooling, on views of sliding windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.aten.call import Call, fold, replaced, rule
from stridewise.frontends.aten.ops.products import multiplied
from stridewise.frontends.aten.ops.reductions import MAXIMUM, search
from stridewise.frontends.aten.support import hint
from stridewise.frontends.stablehlo.ops.windows import Padding, Window, sliding
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import INDEX, PRED
from stridewise.graph import ops
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.sizes import Size, ceil_divide, maximum, product

Sizes = Sequence[Size]


def _each(values: Sizes | int, count: int) -> list[Size]:
    """One value stands for all of the axes."""
    values = [values] if isinstance(values, int) else values
    return list(values) * (count // len(values))


def _patches(x: Tensor, fill: Any, windows: Sequence[Window], channels_last: bool = False) -> Tensor:
    """(leading axes, places, the axes of a window). `channels_last` is the layout of the padded copy."""
    lead = x.rank - len(windows)
    order = [0, *range(2, x.rank), 1] if channels_last else [*range(x.rank)]
    every = [*[Window()] * lead, *windows]
    view = sliding(x.transpose(order), x.like(fill), [every[axis] for axis in order])
    back = [*map(order.index, range(x.rank))]
    return view.transpose([*back, *(x.rank + axis for axis in back[lead:])])


def _is_channels_last(tensor: Any) -> bool:
    return bool(tensor.ndim > 3 and hint(tensor.stride(1)) == 1 != hint(tensor.stride(-1)))


@rule("convolution")
def convolution(call: Call, x: Tensor, kernel: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    *lists, transposed, _, groups = options
    call.require(not transposed, "it is transposed")
    call.require(x.kind == "f" and x.rank == kernel.rank and 0 not in x.shape, "its input is not a batch of floats")
    count, (outputs, features) = x.rank - 2, kernel.shape[:2]
    strides, edges, dilations = (_each(each, count) for each in lists)
    windows = [*map(Window, kernel.shape[2:], strides, dilations, map(Padding, edges, edges))]
    call.b.agree([x.shape[1], outputs], [groups * features, outputs // groups * groups], "the channels")
    # Weights are read where they lie, so they choose the layout. Depthwise ones look the same in both.
    is_depthwise = features == 1 and groups != 1
    channels_last = _is_channels_last((call.node if is_depthwise else call.node.args[1]).meta["val"])
    patches = _patches(x, 0, windows, channels_last)
    patches = patches.reshape(replaced(patches.shape, 1, groups, features))
    kernel = kernel.reshape(replaced(kernel.shape, 0, groups, *call.shape([outputs // groups])))
    places, within = range(3, 3 + count), range(3 + count, patches.rank)
    # patches: (batch, group, feature, *places, *window); kernel: (group, output, feature, *window)
    if is_depthwise:  # there is no matrix to multiply by
        shape = replaced(patches.shape, 2, kernel.shape[1])
        weights = kernel.at(2, 0).spread([1, 2, *within], shape)
        y = fold(ops.ADD, patches.spread(range(len(shape)), shape).widened() * weights.widened(), within)
    elif channels_last:
        kernel = kernel.transpose([0, *places, 2, 1])
        y = multiplied(patches.transpose([1, 0, *places, *within, 2]), kernel, 1, 1 + count)
        y = y.transpose([1, 0, 2 + count, *range(2, 2 + count)])
    else:
        y = multiplied(kernel, patches.transpose([1, 2, *within, 0, *places]), 1, 1 + count)
        y = y.transpose([2, 0, 1, *places])
    if bias is not None:
        y += call.wide(bias).reshape(y.shape[1:3]).spread([1, 2], y.shape)
    return y.reshape([y.shape[0], outputs, *y.shape[3:]])


def _pooling_windows(x: Tensor, count: int, lists: Sequence[Sizes], ceil_mode: bool) -> list[Window]:
    """In `ceil_mode` a last window may hang over the padding, so long as it starts inside the input."""
    size, stride, edges, dilation = lists
    windows, columns = [], [_each(values, count) for values in (size, stride or size, edges, dilation)]
    for n, k, step, edge, gap in zip(x.shape[-count:], *columns):
        span, high = (k - 1) * gap + 1, edge
        if ceil_mode:
            last = ceil_divide(n + 2 * edge - span, step) * step
            last -= step * x.b.holds(at_least(last, n + edge))
            high = maximum(last + span - n - edge, edge)
        windows.append(Window(k, step, gap, Padding(edge, high)))
    return windows


def _places(x: Tensor, windows: Sequence[Window], shape: Sizes) -> list[Tensor]:
    """For each element of each window, its index along each pooled axis of `x`. In the padding it is out of range."""
    places = []
    for axis, window in enumerate(windows, x.rank - len(windows)):
        steps = [{axis: window.stride, axis + len(windows): window.dilation}.get(a, 0) for a in range(len(shape))]
        places.append(Tensor(x.b, x.b.graph.iota(tuple(shape), -window.padding.low, steps), INDEX))
    return places


def _max_pool(count: int) -> Callable[..., list[Tensor]]:
    def pool(call: Call, x: Tensor, *options: Any) -> list[Tensor]:
        call.require(x.kind == "f" and 0 not in x.shape, "its input is not of floats")
        windows = _pooling_windows(x, count, options[:4], options[4])
        patches = _patches(x, -np.inf, windows, _is_channels_last(call.node.args[0].meta["val"])).widened()
        within, flat, inside = range(x.rank, patches.rank), call.tensor(0, INDEX), call.tensor(True, PRED)
        for place, n in zip(_places(x, windows, patches.shape), x.shape[-count:]):
            flat, inside = flat * n + place, inside & (place >= 0) & (place < n)
        # PyTorch takes the first of equal maxima, but the last NaN, and never the padding.
        ranks = inside.pick(patches.equals(patches).pick(flat, ~flat), INDEX.limits[1])
        best = search(ops.ARGMAX, patches, ranks, within)[1]
        return [fold(MAXIMUM, patches, within), (best < 0).pick(~best, best)]

    return pool


def _average_pool(count: int) -> Callable[..., Tensor]:
    def pool(call: Call, x: Tensor, *options: Any) -> Tensor:
        call.require(x.kind == "f" and 0 not in x.shape, "its input is not of floats")
        *lists, ceil_mode, counts_padding, divisor = options
        windows = _pooling_windows(x, count, [*lists, [1]], ceil_mode)
        patches = _patches(x, 0, windows, _is_channels_last(call.node.args[0].meta["val"]))
        total = fold(ops.ADD, patches.widened(), range(x.rank, x.rank + count))
        if divisor or all(w.padding.high == w.padding.low * counts_padding == w.padding.low for w in windows):
            return total / (divisor or product(window.size for window in windows))
        covered = call.tensor(1, INDEX)
        for first, window, n in zip(_places(x, windows, total.shape), windows, x.shape[-count:]):
            edge = window.padding.low * counts_padding
            covered *= (first + window.size).map(np.minimum, n + edge) - first.map(np.maximum, -edge)
        return total / covered.to(total.element)

    return pool


for _count in (2, 3):
    rule(f"max_pool{_count}d_with_indices")(_max_pool(_count))
    rule(f"avg_pool{_count}d")(_average_pool(_count))
