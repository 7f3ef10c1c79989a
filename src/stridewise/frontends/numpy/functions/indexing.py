"""Indexing and assignment: basic, with integer arrays, and with masks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stridewise.errors import Abandoned
from stridewise.frontends.numpy.functions.creation import asarray
from stridewise.frontends.numpy.functions.masks import positions_in, selection_of
from stridewise.frontends.numpy.functions.positions import position, span
from stridewise.frontends.numpy.functions.shapes import pick
from stridewise.frontends.numpy.intervals import interval_of
from stridewise.frontends.numpy.numbers import Number, Scalar, of_size
from stridewise.frontends.numpy.operands import (
    axis_of,
    broadcast_shapes,
    deliver,
    dims_of,
    holds_symbols,
    index_node,
    lift,
    node_of,
    raise_if,
    require_broadcast,
    require_range,
    result_order,
    same_size,
    weak_type,
    without_leading_ones,
)
from stridewise.frontends.numpy.scalars import classes_of, is_mixed, is_number
from stridewise.frontends.numpy.strides import order_like
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, abandon, current, implements, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Map, Node, Op, viewed
from stridewise.graph.selections import Selection
from stridewise.layout.dtypes import BOOL, I64, U64, kind, native
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.indexing import IndexMap, unit
from stridewise.symbolic.sizes import Shape, Size
from stridewise.symbolic.varying import varies

ALL = slice(None)
CACHE_LINE = 64  # bytes. To skip rows that are no longer than this saves no traffic
_COMBINING = np.add, np.subtract, np.multiply, np.maximum, np.minimum


def at(axis: int, item: Any) -> tuple[Any, ...]:
    """The index that applies `item` to one axis."""
    return (*[ALL] * axis, item)


def _is_integer(item: Any) -> bool:
    """Outside regions, an index from an array stays one, so that kernels can fuse across it."""
    if type(item) in (Scalar, Tracer):
        kinds = {np.dtype(cls).kind for cls in classes_of(item)} if is_number(item) else {"f"}
        is_known = type(item) is Scalar and (item.polynomial is not None or is_mixed(item))
        return bool(kinds & {"i", "u"}) and "b" not in kinds and (is_known or current().history.has_regions)
    plain = item.sample if type(item) is Number else item
    return issubclass(type(plain), int | np.integer) and type(plain) is not bool


def _items(key: Any) -> list[Any]:
    """The parts of an index, each None, an ellipsis, a slice, an integer, or a tracer of integers or bools."""
    items: list[Any] = []
    for item in key if issubclass(type(key), tuple) else [key]:
        if type(item) is Tracer and _is_integer(item):
            item = int(item) if item.is_constant() else Scalar.of(int, index_node(item))
        if item is None or item is ... or type(item) is slice or _is_integer(item):
            items.append(item)
            continue
        array = lift(item)
        if type(item) in (list, tuple, range) and 0 in array.dims:
            array = array.astype(I64)
        if array.dtype.kind not in "biu":
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
        if array.dtype == BOOL and not array.ndim:
            abandon("indexing with a single bool is not compiled")
        items.append(array)
    return items


@dataclass
class _Index:
    """What an index does to an array: first a view, then `arrays` that select along some of the view's axes."""

    view: Tracer
    arrays: list[tuple[Tracer, int, int]]  # each with its first axis in the view, and in the original
    place: int  # of the selected axes in the result
    element: bool  # whether it names one element, which NumPy gives as a scalar


def _parse(x: Tracer, key: Any) -> _Index:
    items = _items(key)
    widths = [0 if i is None or i is ... else i.ndim if type(i) is Tracer and i.dtype == BOOL else 1 for i in items]
    if sum(widths) > x.ndim or sum(item is ... for item in items) > 1:
        raise IndexError("too many indices for array")
    advanced = [n for n, item in enumerate(items) if not (item is None or item is ... or type(item) is slice)]
    dims = x.dims
    start: list[Size] = []
    shape: list[Size] = []
    steps: list[Shape] = []
    arrays: list[tuple[Any, int, int]] = []
    place = 0

    def walk(part: slice) -> None:
        axis = len(start)
        first, length, step = (0, dims[axis], 1) if part is ALL else span(part, dims[axis])
        start.append(first)
        shape.append(length)
        steps.append(tuple(step * each for each in unit(axis, x.ndim)))

    for number, (item, width) in enumerate(zip(items, widths)):
        if advanced and number == advanced[0] == advanced[-1] - len(advanced) + 1:
            place = len(shape)  # if they are not adjacent, their axes come first
        if item is None:
            shape.append(1)
            steps.append(unit(None, x.ndim))
        elif type(item) is slice:
            walk(item)
        elif item is ... or type(item) is Tracer:
            arrays += [(item, len(shape), len(start))] * (item is not ...)
            for _ in range(width or x.ndim - sum(widths)):
                walk(ALL)
        else:
            start.append(position(item, dims[len(start)]))
    while len(start) < x.ndim:
        walk(ALL)
    element = len(advanced) == len(items) == x.ndim and not any(array.ndim for array, *_ in arrays)
    view = x.viewed(IndexMap.of(shape, start, steps))
    return _Index(view, [each for array in arrays for each in _listed(view, *array)], place, element)


def _listed(view: Tracer, array: Tracer, axis: int, original: int) -> list[tuple[Tracer, int, int]]:
    """A mask stands for the positions that it selects."""
    if array.dtype != BOOL:
        return [(array, axis, original)]
    if not all(map(same_size, array.dims, view.dims[axis:])):
        if 0 in array.dims:  # NumPy does not check an axis of length 0
            abandon("an empty mask of another shape than the array is not compiled")
        raise IndexError("boolean index did not match indexed array")
    return [(each, axis + number, original + number) for number, each in enumerate(positions_in(array))]


def _out_of_bounds(indices: Any, axis: int, extent: int) -> Exception:
    if not indices.ndim and int(indices) >= 2**63:
        return OverflowError("Python int too large to convert to C long")
    indices = indices.astype(I64)
    first = indices[(indices < -extent) | (indices >= extent)][0]
    return IndexError(f"index {first} is out of bounds for axis {axis} with size {extent}")


def _in_bounds(array: Tracer, axis: int, extent: Size) -> Any:
    """The indices as int64s from zero. Unless they are sure to fit, they are checked when the program gets here."""
    if extent == 0:
        raise IndexError("index is out of bounds")
    indices: Any = Tracer.new(node_of(array, I64))
    limit, interval = of_size(extent), interval_of(array.node)
    if not interval.is_within(-extent, extent - 1):
        least = 0 if native(array.dtype) == U64 and not array.ndim else -limit  # only an array of indices wraps
        is_outside = (indices < least) | (indices >= limit)
        if array.ndim and _is_formula(array.node) and current().is_repeatable():
            raise_if(is_outside, Abandoned)  # NumPy names the bad index, so that we need not store them all
        else:
            raise_if(is_outside, _out_of_bounds, array, sizes=(axis, extent))
    return indices if interval.is_at_least(0) else IMPLEMENTATIONS[np.where](indices < 0, indices + limit, indices)


def _is_formula(node: Node) -> bool:
    return isinstance(node := viewed(node), Map) and node.op is not ops.COPY


class _Gathering(NamedTuple):
    source: Tracer  # the view, with the indexed axes first
    picked: Tracer
    axes: list[int]  # of that, in the result's order
    selection: Selection | None  # if a mask gave the indices, and it is worth working on all of the source instead


def _gathering(index: _Index) -> _Gathering:
    view, axes = index.view, [axis for _, axis, _ in index.arrays]
    try:
        shape = broadcast_shapes(*(array.dims for array, *_ in index.arrays))
    except ValueError:
        raise IndexError("shape mismatch: indexing arrays could not be broadcast together") from None
    source = pick(view, [*axes, *(axis for axis in range(view.ndim) if axis not in axes)])
    rest = list(range(len(shape), len(shape) + view.ndim - len(axes)))
    result = [*rest[: index.place], *range(len(shape)), *rest[index.place :]]
    if selection := selection_of([array.node for array, *_ in index.arrays], source.dims):
        row = sizes.product(view.dims[max(axes) + 1 :]) * view.itemsize
        is_narrow = not varies(row) and current().guards.decide(at_least(CACHE_LINE, row))
        return _Gathering(source, _selected(source, selection), result, selection if is_narrow else None)
    indices = [
        node_of(array if 0 in shape else _in_bounds(array, original, view.dims[axis]), I64, shape)
        for array, axis, original in index.arrays
    ]
    return _Gathering(source, source.picked(indices), result, None)


def _selected(source: Tracer, selection: Selection) -> Tracer:
    """A position needs no dividing into indices if the mask's axes lie as one."""
    rank = selection.mask.rank
    if rank == 1 or varies(*source.dims) or not source.is_contiguous() or 0 in source.dims:
        return source.picked(selection.indices)
    return source.reshape(of_size(selection.size), *source.shape[rank:]).picked([selection.flat])  # type: ignore[no-any-return]


@traced
def getitem(x: Tracer, key: Any) -> Any:
    index, graph = _parse(x, key), current().graph
    if not index.arrays:
        return Tracer.new(index.view.node, scalar=True) if index.element else index.view
    source, row, axes, selection = _gathering(index)
    rank = row.ndim - source.ndim + len(index.arrays)
    if selection:
        selection.note_gather(row.node, source.node)
    if index.element:
        return Tracer.new(row.node, scalar=True)
    if all(array.is_scalar for array, *_ in index.arrays):
        return row  # to NumPy, a scalar is a basic index
    inner = order_like(row.dims[rank:], row.steps[rank:], x.itemsize, "K")
    order = [*result_order([array for array, *_ in index.arrays], rank), *(rank + axis for axis in inner)]
    return Tracer.new(graph.transpose(row.node, axes), [axes.index(axis) for axis in order], x.dtype)


def _assigned(value: Any, x: Tracer, dims: Shape, element: bool) -> Node:
    if not weak_type(value) and not is_mixed(value):
        is_array = not isinstance(value, list | tuple | range)
        value = lift(value) if is_array else asarray(value, x.dtype)
        if element and value.ndim and not (is_array and x.dtype == BOOL):  # a bool takes the array's truth
            raise ValueError("setting an array element with a sequence.")
        value = without_leading_ones(value, len(dims))
    require_broadcast(dims_of(value), dims)
    return node_of(value, x.dtype, dims)


@traced
def setitem(x: Tracer, key: Any, value: Any) -> None:
    if x.is_scalar:
        raise TypeError("a NumPy scalar does not support item assignment")
    index = _parse(x, key)
    if not index.arrays:
        require_range(value, x.dtype)
        index.view.write(_assigned(value, x, index.view.dims, index.element))
    else:
        _scatter(index, value)


Tracer.__getitem__, Tracer.__setitem__ = getitem, setitem  # type: ignore[method-assign]


def _scatter(index: _Index, value: Any, op: Op | None = None) -> None:
    source, region, axes, selection = _gathering(index)
    if not op and (index.element or all(array.is_scalar for array, *_ in index.arrays)):  # basic, to NumPy
        require_range(value, source.dtype)
    node = _assigned(value, source, tuple(region.dims[axis] for axis in axes), index.element)
    node = current().graph.transpose(node, [axes.index(axis) for axis in range(len(axes))])
    if selection and not op and (whole := selection.masked(node, 0, source.node)):
        source.write(whole)
    else:
        region.write(node, op)


@implements(np.ufunc.at)
def apply_at(ufunc: np.ufunc, a: Tracer, indices: Any, *values: Any) -> None:
    index, operands = _parse(a, indices), [x if weak_type(x) else lift(x) for x in values]
    if ufunc not in _COMBINING or not index.arrays or kind(a.dtype) not in "iuf":
        abandon(f"{ufunc.__name__}.at is not compiled with these arguments")
    [value] = operands
    # Here a Python number has the dtype that it would have as an array. Only a small int is sure to give the same.
    small = type(value) is int and 0 <= value < 128 and a.dtype.itemsize > 1
    if not small and ufunc.resolve_dtypes((a.dtype, lift(value).dtype, None))[-1] != a.dtype:
        abandon(f"{ufunc.__name__}.at is compiled only when it computes in the dtype of the array")
    if type(value) is Tracer and value.cell is a.cell:
        abandon(f"{ufunc.__name__}.at is compiled only with values from another array")
    if not a.flags.writeable:  # NumPy writes all the same
        abandon(f"{ufunc.__name__}.at is compiled only for an array that is writeable")
    _scatter(index, value, ops.of(ufunc))


@implements(np.take, "take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    x = asarray(a)
    x = x if x.ndim else x[None]
    x, axis = (x.ravel(), 0) if axis is None else (x, axis_of(axis, x.ndim))
    picks = asarray(indices, None if holds_symbols(indices) else I64)
    if not np.can_cast(picks.dtype, I64, "same_kind"):
        raise TypeError("indices must be integers")
    picks = picks.astype(I64, copy=False) if mode != "raise" or picks.dtype in (BOOL, U64) else picks
    if mode != "raise":
        extent = x.shape[axis]
        picks = asarray({"wrap": lambda: picks % extent, "clip": lambda: picks.clip(0, extent - 1)}[mode]())
    if out is not None and out.dtype != x.dtype:
        abandon("take's `out` is compiled only if it has the result's dtype")
    if 0 in x.dims[:axis]:  # then NumPy looks at no index
        x, picks = x.reshape((*x.shape[:axis], 1, *x.shape[axis + 1 :])), picks * 0
    taken = x[at(axis, picks)]
    return deliver(taken.node, None, out) if out is not None or not taken.ndim else taken.copy()


def _along(x: Tracer, indices: Tracer, axis: int) -> tuple[Tracer, ...]:
    if indices.dtype.kind not in "iu" or indices.ndim != x.ndim:
        raise ValueError("`indices` must be integers, with as many dimensions as `arr`")
    grids = IMPLEMENTATIONS[np.indices](x.shape, sparse=True)
    return (*grids[:axis], indices, *grids[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Tracer, indices: Tracer, axis: Any = -1) -> Any:
    x, axis = (arr.ravel(), 0) if axis is None else (arr, axis_of(axis, arr.ndim))
    return x[_along(x, indices, axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: Tracer, indices: Tracer, values: Any, axis: Any) -> None:
    arr[_along(arr, indices, axis_of(axis, arr.ndim))] = values
