"""Ops that compute no element: views, and arithmetic on sizes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from stridewise.frontends.aten.call import Call, axes_of, axis_of, expanded, narrowed, replaced, rule
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.indexing import unit
from stridewise.symbolic.sizes import Size

_END = 1 << 62  # an omitted stop is written as the greatest int64


def _on_sizes(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda call, *args: call.b.guards.resolve(function(*args))


for _name in ("add", "sub", "mul", "neg", "floordiv", "mod"):
    rule(f"py.{_name}", free=True)(_on_sizes(getattr(operator, _name)))
rule("py.sym_max", free=True)(_on_sizes(sizes.maximum))
rule("py.sym_min", free=True)(_on_sizes(sizes.minimum))
rule("sym_size.int", free=True)(lambda call, x, dim: x.shape[dim])
rule("sym_numel", free=True)(lambda call, x: sizes.product(x.shape))

rule("alias detach", free=True)(lambda call, x: x)
rule("t", free=True)(lambda call, x: x.transpose(range(x.rank)[::-1]))
rule("permute", free=True)(lambda call, x, dims: x.transpose([axis_of(x, dim) for dim in dims]))
rule("unsqueeze", free=True)(lambda call, x, dim: x.transpose(_inserted(range(x.rank), dim % (x.rank + 1))))


def _inserted(axes: Sequence[int], place: int) -> list[int | None]:
    return [*axes[:place], None, *axes[place:]]


@rule("transpose.int", free=True)
def transpose(call: Call, x: Tensor, first: int, second: int) -> Tensor:
    a, b = axis_of(x, first), axis_of(x, second)
    return x.transpose([{a: b, b: a}.get(axis, axis) for axis in range(x.rank)])


@rule("squeeze.dim squeeze.dims", free=True)
def squeeze(call: Call, x: Tensor, dims: int | Sequence[int]) -> Tensor:
    axes = axes_of(x, dims) if dims != [] else []
    kept = [axis for axis, n in enumerate(x.shape) if n != 1 or axis not in axes]
    call.require(len(kept) == call.node.meta["val"].ndim, "its rank depends on a size")
    return x.transpose(kept)


@rule("view _unsafe_view", free=True)
def view(call: Call, x: Tensor, shape: Sequence[Size]) -> Tensor:
    volume = sizes.product(x.shape)
    if -1 in shape:
        others = sizes.product(call.shape([n for n in shape if n != -1]))
        rest = call.b.guards.exact_quotient(volume, others) if others != 0 else None
        call.require(rest is not None, "the shape does not fit")
        shape = replaced(shape, shape.index(-1), rest)
    shape = call.shape(shape)
    call.b.agree([volume], [sizes.product(shape)], "the numbers of elements")
    return x.reshape(shape)


@rule("expand", free=True)
def expand(call: Call, x: Tensor, shape: Sequence[Size], implicit: bool) -> Tensor:
    return expanded(x, call.shape([x.shape[axis - len(shape)] if n == -1 else n for axis, n in enumerate(shape)]))


def _from_start(call: Call, index: Size, extent: Size) -> Size:
    return index if call.b.holds(at_least(index, 0)) else index + extent


@rule("select.int", free=True)
def select(call: Call, x: Tensor, dim: int, index: Size) -> Tensor:
    index = _from_start(call, index, x.shape[dim])
    call.b.require_order(0, index, x.shape[dim] - 1, cause="the index is out of range")
    return x.at(axis_of(x, dim), index)


@rule("slice.Tensor", free=True)
def sliced(call: Call, x: Tensor, dim: int, start: Size | None, stop: Size | None, step: Size) -> Tensor:
    def clamped(index: Size, least: Size) -> Size:
        if isinstance(index, int) and abs(index) >= _END:
            return x.shape[dim] if index > 0 else least
        index = _from_start(call, index, x.shape[dim])
        if not call.b.holds(at_least(index, least)):
            return least
        return index if call.b.holds(at_least(x.shape[dim], index)) else x.shape[dim]

    call.b.require_order(1, step, _END, cause="the step is out of range")
    first = clamped(start or 0, 0)
    length = sizes.ceil_divide(clamped(_END if stop is None else stop, first) - first, step)
    return narrowed(x, axis_of(x, dim), first, length, step)


@rule("split_with_sizes", free=True)
def split(call: Call, x: Tensor, lengths: Sequence[Size], dim: int) -> list[Tensor]:
    starts = [*itertools.accumulate(lengths, initial=0)]
    call.b.agree(starts[-1:], [x.shape[dim]], "the sum of the lengths and the size")
    return [narrowed(x, axis_of(x, dim), start, length) for start, length in zip(starts, lengths)]


@rule("diagonal", free=True)
def diagonal(call: Call, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    rows, columns = axis_of(x, first), axis_of(x, second)
    start = {rows: max(-offset, 0), columns: max(offset, 0)}
    length = sizes.maximum(sizes.minimum(*(x.shape[axis] - start[axis] for axis in start)), 0)
    rest = [axis for axis in range(x.rank) if axis not in start]
    steps = [*(unit(axis, x.rank) for axis in rest), tuple(int(axis in start) for axis in range(x.rank))]
    shape = [*(x.shape[axis] for axis in rest), *call.shape([length])]
    return x.view(shape, [start.get(axis, 0) for axis in range(x.rank)], steps)


@rule("unfold", free=True)
def unfold(call: Call, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    call.require(x.rank, "it takes a scalar")
    axis, steps = axis_of(x, dim), [unit(each, x.rank) for each in range(x.rank)]
    call.b.require_order(size, x.shape[axis], cause="the window is too long")
    shape = call.shape([*replaced(x.shape, axis, (x.shape[axis] - size) // step + 1), size])
    return x.view(shape, [0] * x.rank, [*replaced(steps, axis, tuple(step * one for one in steps[axis])), steps[axis]])
