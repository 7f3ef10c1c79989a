"""Functions that split, join, repeat or shift arrays, written in terms of views and assignment."""

from __future__ import annotations

import itertools
import operator
from functools import partial
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import extreme
from stridewise.frontends.numpy.functions.creation import array, asarray, uninitialised
from stridewise.frontends.numpy.functions.grouping import repeated
from stridewise.frontends.numpy.functions.indexing import ALL, at
from stridewise.frontends.numpy.functions.pointwise import where
from stridewise.frontends.numpy.functions.ranges import eye
from stridewise.frontends.numpy.functions.shapes import (
    broadcast_to,
    concatenate,
    end_to_end,
    expand_dims,
    pick,
    sequence,
    stacked,
    swapaxes,
)
from stridewise.frontends.numpy.numbers import Scalar, as_size, fixed, is_scalar, mapped, of_size
from stridewise.frontends.numpy.operands import axes_of, axis_of, lift, sample, shape_of
from stridewise.frontends.numpy.scalars import is_number
from stridewise.frontends.numpy.trace import abandon, current, implements
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Memory, Node, viewed
from stridewise.layout.dtypes import BOOL, I64
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.indexing import IndexMap, unit
from stridewise.symbolic.sizes import Shape, Size
from stridewise.symbolic.varying import varies


def _plain(x: Any) -> Any:
    """An argument that says how to arrange an array, as numbers in lists."""
    if type(x) is Tracer and x.is_scalar and x.dtype.kind in "iu" and not x.is_constant():
        return of_size(as_size(x))
    if type(x) is Tracer:
        x = x.concrete("the shape of this result")
    if type(x) is Scalar:
        return x
    return [_plain(item) for item in x] if isinstance(x, list | tuple | range) else x if is_scalar(x) else x.tolist()


def _listed(x: Any) -> list[Any]:
    return plain if type(plain := _plain(x)) is list else [plain]


# Splitting and joining


def _array_only(ary: Any) -> Tracer:
    if type(ary) is not Tracer:
        raise TypeError("splitting anything but an array is not compiled")
    return ary


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tracer]:
    x, cuts = asarray(ary), _plain(indices_or_sections)
    extent = x.shape[axis := axis_of(axis, x.ndim)]
    if type(cuts) is not list:
        if (count := int(cuts)) <= 0:
            raise ValueError("number sections must be larger than 0.")
        each, extra = extent // count, fixed(extent % count)
        cuts = [each * i + min(i, extra) for i in range(1, count)]
    return [x[at(axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, extent])]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tracer]:
    x, cuts = _array_only(ary), _plain(indices_or_sections)
    if type(cuts) is list:
        return array_split(x, cuts, axis)
    axis = axis_of(axis, x.ndim)
    return list(unstack(x.reshape((*x.shape[:axis], fixed(cuts), -1, *x.shape[axis + 1 :]), copy=False), axis=axis))


def _split_along(axis: int, least: int, ary: Any, indices_or_sections: Any) -> list[Tracer]:
    if lift(ary).ndim < least:
        raise ValueError(f"the array must have {least} or more dimensions")
    return split(ary, indices_or_sections, min(axis, lift(ary).ndim - 1))


implements(np.vsplit)(partial(_split_along, 0, 2))
implements(np.hsplit)(partial(_split_along, 1, 1))
implements(np.dsplit)(partial(_split_along, 2, 3))


@implements(np.unstack)
def unstack(x: Tracer, /, *, axis: Any = 0) -> tuple[Any, ...]:
    axis = axis_of(axis, x.ndim)
    return tuple(x[at(axis, i)] for i in range(x.shape[axis]))


def _raised(rank: int, a: Any) -> Tracer:
    x = asarray(a)
    new = [0, 2] if (rank, x.ndim) == (3, 1) else [2] if (rank, x.ndim) == (3, 2) else list(range(rank - x.ndim))
    return expand_dims(x, new) if new else x


def _at_least(rank: int, *arys: Any) -> Any:
    return _raised(rank, arys[0]) if len(arys) == 1 else tuple(_raised(rank, x) for x in arys)


for _rank in (1, 2, 3):
    implements(getattr(np, f"atleast_{_rank}d"))(partial(_at_least, _rank))


@implements(np.hstack)
def hstack(tup: Any, **options: Any) -> Any:
    parts = [_raised(1, x) for x in sequence(tup)]
    return concatenate(parts, int(parts[0].ndim > 1), **options)


@implements(np.vstack)
def vstack(tup: Any, **options: Any) -> Any:
    if not options and (rows := stacked(tup)) is not None:
        return rows[:, None].copy() if rows.ndim == 1 else rows if rows.ndim == 2 else end_to_end(rows)
    return concatenate([_raised(2, x) for x in sequence(tup)], 0, **options)


implements(np.dstack)(lambda tup: concatenate([_raised(3, x) for x in sequence(tup)], 2))
implements(np.column_stack)(
    lambda tup: concatenate([x if x.ndim > 1 else _raised(2, x).T for x in map(asarray, sequence(tup))], 1)
)
implements(np.append)(lambda arr, values, axis=None: concatenate([asarray(arr), asarray(values)], axis))


# Repeating and shifting


@implements(np.repeat, "repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    x = asarray(a)
    x, axis = (x.ravel(), 0) if axis is None else (x, axis_of(axis, x.ndim))
    if type(repeats) is Tracer and repeats.dims not in ((), (1,)):
        return repeated(x, repeats, axis)
    counts = [of_size(as_size(repeats.ravel()[0]))] if type(repeats) is Tracer else _listed(repeats)
    if len(counts) != 1:
        return x.take(np.repeat(np.arange(fixed(x.shape[axis])), list(map(fixed, counts))), axis)
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = broadcast_to(expand_dims(x, axis + 1), (*before, extent, counts[0], *after))
    return spread.copy().reshape((*before, extent * counts[0], *after))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    counts = _listed(reps)
    x = array(A, copy=None, ndmin=len(counts))
    if all(count == 1 for count in counts):
        return x.copy("K")
    pairs = list(zip([*[1] * (x.ndim - len(counts)), *counts], x.shape))
    spread = broadcast_to(expand_dims(x, list(range(0, 2 * x.ndim, 2))), [n for pair in pairs for n in pair])
    return spread.copy().reshape([count * extent for count, extent in pairs])


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    x = lift(m)
    axes = axes_of(axis, x.ndim)
    return x[tuple(slice(None, None, -1) if each in axes else ALL for each in range(x.ndim))]


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    x = asarray(m)
    first, second = axes_of(tuple(axes), x.ndim)
    turns = fixed(k % 4)
    flipped = flip(x, {0: (), 1: second, 2: (first, second), 3: first}[turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    x = asarray(a)
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    shifts, axes = [shift] if is_number(shift) else _listed(shift), _listed(axis)
    totals = [0] * x.ndim
    for amount, each in zip(
        shifts * len(axes) ** (len(shifts) == 1), axes * len(shifts) ** (len(axes) == 1), strict=True
    ):
        totals[axis_of(each, x.ndim)] += of_size(as_size(amount))
    if len(axes) == 1 and _has_narrow_rows(x, first := axis_of(axes[0], x.ndim)):  # which then move as one run
        row = of_size(sizes.product(x.dims[first + 1 :]))
        flat = roll(x.reshape(*x.shape[:first], x.shape[first] * row), totals[first] % x.shape[first] * row, first)
        return Tracer.new(flat.reshape(x.shape).node, x.order(), x.dtype)
    graph, node = current().graph, x.node
    for each, (total, extent) in enumerate(zip(totals, x.shape)):
        if varies(as_size(total), as_size(extent)):
            cut = total % extreme(operator.gt, extent, 1)
        else:
            cut = total + extent * (total < 0) if -extent < total < extent else total % (extent or 1)
        if type(cut) is Scalar or cut:
            swap = [each if k == 0 else 0 if k == each else k for k in range(x.ndim)]
            sources = _rolled(x.dims[each], as_size(cut))
            node = graph.transpose(graph.gather(graph.transpose(node, swap), [sources]), swap)
    return Tracer.new(node, x.order(), x.dtype)


def _has_narrow_rows(x: Tracer, axis: int) -> bool:
    """Whether what lies inside the axis is too short for vectors, and too long for a kernel to unroll."""
    row, size = sizes.product(x.dims[axis + 1 :]), sizes.product(x.dims)
    if varies(size) or axis == x.ndim - 1 or not isinstance(viewed(x.node), Memory):
        return False
    is_narrow = at_least(row, 5) & at_least(128, row * x.itemsize) & at_least(size, 1 << 15)
    return current().guards.decide(is_narrow) and x.is_contiguous()


def _rolled(extent: Size, cut: Size) -> Node:
    """Where each element comes from, in the form that a kernel reads as two runs of neighbours."""
    graph, shape = current().graph, (extent,)
    place = graph.iota(shape, 0, [1])
    wraps = graph.map(ops.of(np.less), BOOL, place, graph.size(cut, shape))
    shift = graph.map(ops.WHERE, I64, wraps, graph.size(extent - cut, shape), graph.size(-cut, shape))
    return graph.map(ops.ADD, I64, place, shift)


def _pairs(given: Any, rank: int) -> list[Any]:
    """A (before, after) pair for each axis, broadcast as np.pad does."""
    rows = _listed(given)
    rows = rows if type(rows[0]) is list else [rows]
    pairs = [row * 2 if len(row) == 1 else row for row in (rows * rank if len(rows) == 1 else rows)]
    if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        raise ValueError("np.pad needs a pair for each axis")
    return pairs


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    x = asarray(array)
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or type(pad_width) is dict or not x.ndim:
        abandon(f"np.pad is not compiled with these arguments, in mode {mode!r}")
    values = _pairs(options.pop("constant_values", 0) if mode == "constant" else 0, x.ndim)
    if np.asarray(mapped(_plain(pad_width), sample)).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if options:
        abandon(f"np.pad is not compiled with {', '.join(options)}")
    if len({type(fixed(value)) for pair in values for value in pair}) > 1:
        values = np.array([list(map(fixed, pair)) for pair in values]).tolist()
    widths = [tuple(map(of_size, shape_of(pair))) for pair in _pairs(pad_width, x.ndim)]
    dims = shape_of([before + n + after for n, (before, after) in zip(x.shape, widths)])
    result = uninitialised(dims, x.dtype, x.order("A"))
    inner = [slice(before, before + n) for n, (before, _) in zip(x.shape, widths)]
    result[tuple(inner)] = x
    for axis, (n, (before, after)) in enumerate(zip(x.shape, widths)):
        band = result[(*[ALL] * (axis + 1), *inner[axis + 1 :])]
        middle, skip = band[at(axis, inner[axis])], int(mode == "reflect")
        if mode == "constant":
            sides = values[axis]
        elif mode == "edge":
            sides = [middle[at(axis, slice(1))], middle[at(axis, slice(-1, None))]]
        elif before + skip > n or after + skip > n:
            abandon(f"np.pad in mode {mode!r} is compiled only for padding that is narrower than the array")
        elif mode == "wrap":
            sides = [middle[at(axis, slice(n - before, n))], middle[at(axis, slice(after))]]
        else:
            ends = slice(skip, before + skip), slice(n - after - skip, n - skip)
            sides = [flip(middle[at(axis, end)], axis) for end in ends]
        band[at(axis, slice(before))], band[at(axis, slice(before + n, None))] = sides
    return result


# Diagonals and windows


def _diagonal(x: Tracer, offset: Any, first: int, second: int) -> Tracer:
    rest = [axis for axis in range(x.ndim) if axis not in (first, second)]
    if first == second:
        raise ValueError("axis1 and axis2 cannot be the same")
    x = pick(x, [*rest, first, second])
    x = lift(x[..., offset:] if offset >= 0 else x[..., -offset:, :])
    length = as_size(min(x.shape[-2:]))
    steps = [*(unit(axis, x.ndim) for axis in range(len(rest))), (*unit(None, len(rest)), 1, 1)]
    return x.viewed(IndexMap.of((*x.dims[:-2], length), unit(None, x.ndim), steps))


@implements(np.diagonal, "diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tracer:
    x = asarray(a)
    view = _diagonal(x, offset, axis_of(axis1, x.ndim), axis_of(axis2, x.ndim))
    view.writeable = False
    return view


@implements(np.trace, "trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    x = asarray(v)
    if x.ndim == 2:
        return diagonal(x, k)
    [length] = x.shape
    if k == 0:
        return where(eye(length, dtype=bool), x, np.zeros((), x.dtype)).astype(x.dtype, "C")
    result = uninitialised(shape_of([length + (k if k > 0 else -k)] * 2), x.dtype, (0, 1))
    result[...] = 0
    _diagonal(result, k, 0, 1)[...] = x
    return result


implements(np.diagflat)(lambda v, k=0: diag(asarray(v).ravel(), k))


@implements(np.fill_diagonal)
def fill_diagonal(a: Tracer, val: Any, wrap: Any = False) -> None:
    if a.ndim != 2 or wrap or (not is_scalar(val) and lift(val).ndim and lift(val).cell is a.cell):
        abandon("np.fill_diagonal is compiled only for a matrix, without `wrap`, and with values from another array")
    _diagonal(a, 0, 0, 1)[...] = val


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None, *, writeable: Any = False) -> Tracer:
    if writeable:
        abandon("writeable windows are not compiled")
    x, window = asarray(x), shape_of(_listed(window_shape))
    axes = range(x.ndim) if axis is None else [axis_of(each, x.ndim) for each in _listed(axis)]
    places = list(x.shape)
    for each, length in zip(axes, window, strict=True):
        places[each] -= of_size(length) - 1
        if places[each] < 1:
            raise ValueError("window shape cannot be larger than input array shape")
    steps = [unit(each, x.ndim) for each in (*range(x.ndim), *axes)]
    view: Tracer = x.viewed(IndexMap.of((*shape_of(places), *window), unit(None, x.ndim), steps))
    view.writeable = False
    return view


@implements(np.lib.stride_tricks.as_strided)
def as_strided(x: Any, shape: Any, strides: Any, subok: Any = False, writeable: Any = True) -> Tracer:
    x, dims = asarray(x), shape_of(shape)
    wanted = [0 if n == 1 else as_size(stride) for n, stride in zip(dims, strides, strict=True)]
    index = _walk(x, dims, wanted)
    if index is None and x.is_contiguous():  # windows may run on from one row into the next
        index = _walk(x := x.ravel(), dims, wanted)
    if index is None:
        abandon("as_strided is compiled only if it steps forwards along the array's axes, and stays inside")
    view: Tracer = x.viewed(index)
    view.writeable, view.overlaps = view.writeable and bool(writeable), True
    return view


def _walk(x: Tracer, dims: Shape, strides: list[Size]) -> IndexMap | None:
    """Each stride as a number of steps along the slowest axis of `x` that it is a multiple of."""
    guards, steps = current().guards, []
    axes = [axis for axis in x.order() if x.steps[axis] != 0]
    for stride in strides:
        counts = ((axis, sizes.divide(guards.resolve(stride), x.steps[axis])) for axis in axes)
        axis, count = next(((axis, count) for axis, (count, rest) in counts if rest == 0), (None, 0))
        if (axis is None and stride != 0) or not guards.decide(at_least(count, 0)):
            return None
        steps.append(tuple(count * each for each in unit(axis, x.ndim)))
    index = IndexMap.of(dims, unit(None, x.ndim), steps)
    ends = index([n - 1 for n in dims])
    return index if 0 not in dims and all(guards.decide(at_least(n - 1, end)) for n, end in zip(x.dims, ends)) else None
