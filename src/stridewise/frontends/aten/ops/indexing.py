"""Ops whose indices are data. Each is checked before it is used, so none can reach outside its tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from stridewise.frontends.aten.call import Call, axis_of, broadcast, expanded, fold, raise_if, replaced, rule
from stridewise.frontends.aten.ops.reductions import MAXIMUM, MINIMUM
from stridewise.frontends.stablehlo.tensor import Operand, Tensor
from stridewise.frontends.stablehlo.types import INDEX
from stridewise.graph import ops
from stridewise.graph.nodes import Op
from stridewise.symbolic.sizes import Size

Indices = Sequence[Tensor | None]


@cache
def _out_of_bounds(error: Callable[[str], Exception], axis: int) -> Callable[..., Exception]:
    def made(least: Any, greatest: Any, extent: int) -> Exception:
        index = greatest if greatest >= extent else least
        return error(f"index {index} is out of bounds for dimension {axis} with size {extent}")

    return made


def _checked(x: Tensor, axis: int, index: Tensor, error: Callable[[str], Exception], wraps: bool = False) -> Tensor:
    """An index along an axis of `x`. If it `wraps`, a negative one counts from the end."""
    x.b.require(index.kind == "i", "its index is a mask")
    index, extent = index.to(INDEX), x.shape[axis]
    if 0 in index.shape:
        return index
    x.b.require(extent != 0, "it indexes an empty axis")
    least, greatest = (fold(op, index, range(index.rank)) for op in (MINIMUM, MAXIMUM))
    is_outside = (least < -extent * wraps) | (greatest >= extent)
    raise_if(is_outside, _out_of_bounds(error, axis), least, greatest, sizes=(extent,))
    return (index < 0).pick(index + extent, index) if wraps else index


def _along(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """``x[:, index]``, for any axis."""
    rest = [other for other in range(x.rank) if other != axis]
    taken = x.transpose([axis, *rest]).take(index)
    after = range(index.rank, taken.rank)
    return taken.transpose([*after[:axis], *range(index.rank), *after[axis:]])


@rule("embedding")
def embedding(call: Call, table: Tensor, index: Tensor, *_: Any) -> Tensor:
    return table.take(_checked(table, 0, index, IndexError))


@rule("index_select")
def index_select(call: Call, x: Tensor, dim: int, index: Tensor) -> Tensor:
    call.require(x.rank, "it takes a scalar")
    axis = axis_of(x, dim)
    return _along(x, axis, _checked(x, axis, index if index.rank else index.transpose([None]), IndexError))


def _selection(x: Tensor, indices: Indices, safe: bool) -> tuple[Tensor, list[int]]:
    """What the indices select, with their axes first; and the order of its axes in PyTorch's result."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    x.b.require(given, "it has no index")
    places = [
        _checked(x, axis, index, IndexError, wraps=True) if safe else _clamped(index.to(INDEX), x.shape[axis])
        for axis, index in given.items()
    ]
    taken = x.transpose([*given, *(axis for axis in range(x.rank) if axis not in given)]).take(*broadcast(*places))
    count, are_adjacent = taken.rank - x.rank + len(given), max(given) - min(given) == len(given) - 1
    before, after = min(given) * are_adjacent, range(count, taken.rank)
    return taken, [*after[:before], *range(count), *after[before:]]


def _clamped(index: Tensor, extent: Size) -> Tensor:
    index.b.require(extent != 0, "it indexes an empty axis")
    return (index < 0).pick(index + extent, index).clip(0, extent - 1)


rule("index.Tensor")(lambda call, x, indices: Tensor.transpose(*_selection(x, indices, safe=True)))
rule("_unsafe_index.Tensor")(lambda call, x, indices: Tensor.transpose(*_selection(x, indices, safe=False)))


@rule("index_put _unsafe_index_put")
def index_put(call: Call, x: Tensor, indices: Indices, values: Tensor, accumulate: bool) -> Tensor:
    match indices:
        case [Tensor(kind="b") as mask] if not values.rank and not accumulate:  # x[mask] = 0
            call.b.agree(mask.shape, x.shape[: mask.rank])
            return mask.spread(range(mask.rank), x.shape).pick(call.tensor(values), x)
    region, order = _selection(x := x.stored(), indices, safe=True)
    values = values.transpose(range(max(values.rank - region.rank, 0), values.rank))  # any others have length 1
    values = expanded(call.tensor(values), region.transpose(order).shape)
    return x.updated(region, values.transpose([*map(order.index, range(region.rank))]), _sum(x) if accumulate else None)


def _sum(x: Tensor) -> Op:
    return ops.OR if x.kind == "b" else ops.ADD


def _elements(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """``x[i, index[i, j]]``, for any axis."""
    x.b.require(x.rank == index.rank > 0, "it takes a scalar")
    axis, places = axis_of(x, dim), [Tensor.iota(x.b, index.shape, each) for each in range(x.rank)]
    for other in set(range(x.rank)) - {axis}:
        x.b.require_order(index.shape[other], x.shape[other], cause="the index is too large")
    return x.take(*replaced(places, axis, _checked(x, axis, index, RuntimeError)))


rule("gather")(lambda call, x, dim, index, _: _elements(x, dim, index))


def _scatter(call: Call, x: Tensor, dim: int, index: Tensor, source: Operand, op: Op | None = None) -> Tensor:
    region, source = _elements(x := x.stored(), dim, index), call.tensor(source)
    for wanted, n in zip(index.shape, source.shape):
        call.b.require_order(wanted, n, cause="the index is too large")
    return x.updated(region, source.box([0] * source.rank, index.shape) if source.rank else source, op)


rule("scatter.src scatter.value")(_scatter)
rule("scatter_add")(lambda call, x, *others: _scatter(call, x, *others, op=_sum(x)))  # type: ignore[misc]


@rule("scatter_reduce.two")
def scatter_reduce(call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, with_own: bool) -> Tensor:
    op = {"sum": ops.ADD, "prod": ops.MULTIPLY, "amax": MAXIMUM, "amin": MINIMUM}.get(how)
    call.require(op and x.kind != "b", f"it takes the {how}")
    assert op
    if not with_own:
        x = _scatter(call, x, dim, index, ops.identity(op.name, x.element.dtype).item())
    return _scatter(call, x, dim, index, source, op)
