"""Views, and the functions that rearrange or join arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy import strides as rules
from stridewise.frontends.numpy.functions.creation import asarray, uninitialised
from stridewise.frontends.numpy.numbers import as_size, of_size
from stridewise.frontends.numpy.operands import (
    axes_of,
    axis_of,
    broadcast_shapes,
    deliver,
    lift,
    node_of,
    require_broadcast,
    same_size,
    shape_of,
)
from stridewise.frontends.numpy.scalars import require
from stridewise.frontends.numpy.sequences import Deferred
from stridewise.frontends.numpy.trace import abandon, current, implements
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least, equal
from stridewise.symbolic.indexing import IndexMap, dense_strides, unit
from stridewise.symbolic.sizes import Shape, Size
from stridewise.symbolic.varying import varies

implements(np.shape)(lambda a: lift(a).shape)
implements(np.ndim)(lambda a: lift(a).ndim)
implements(np.size)(lambda a, axis=None: lift(a).size if axis is None else lift(a).shape[axis])


def pick(x: Tracer, axes: Sequence[int | None]) -> Tracer:
    """A view with these axes of `x`, and a new one of length 1 for each None. A scalar stays one if it can."""
    return x if x.is_scalar and not axes else x.viewed(IndexMap.picking(x.dims, axes))


def _with_methods(a: Any) -> Tracer:
    """NumPy calls the method of the same name. A Python number has none, so it becomes an array, and not a scalar."""
    return lift(a) if isinstance(a, np.generic) else asarray(a)


def _one_or_many(args: tuple[Any, ...]) -> Any:
    return args[0] if len(args) == 1 else args


@implements(np.transpose, "T")
def transpose(a: Any, axes: Any = None) -> Tracer:
    x = _with_methods(a)
    order = range(x.ndim)[::-1] if axes is None else axes_of(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError("axes don't match array")
    return pick(x, order)


implements("transpose")(lambda a, *axes: transpose(a, _one_or_many(axes) if axes else None))


@implements(np.swapaxes, "swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Tracer:
    x = lift(a)
    first, second = axis_of(axis1, x.ndim), axis_of(axis2, x.ndim)
    return pick(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


implements(np.matrix_transpose, "mT")(lambda x: swapaxes(x, -1, -2))


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Tracer:
    x = lift(a)
    moved = dict(zip(axes_of(destination, x.ndim), axes_of(source, x.ndim), strict=True))
    rest = (axis for axis in range(x.ndim) if axis not in moved.values())
    return pick(x, [moved[axis] if axis in moved else next(rest) for axis in range(x.ndim)])


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Tracer:
    x = lift(a)
    rank = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new, old = axes_of(axis if isinstance(axis, tuple | list) else [axis], rank), iter(range(x.ndim))
    return pick(x, [None if each in new else next(old) for each in range(rank)])


@implements(np.squeeze, "squeeze")
def squeeze(a: Any, axis: Any = None) -> Tracer:
    if isinstance(axis, list | range):
        raise TypeError("axis must be None, an int or a tuple of ints")
    x = _with_methods(a)
    for extent in filter(varies, x.dims if axis is None else ()):
        require(~equal(extent, 1))
    gone = [each for each, n in enumerate(x.dims) if n == 1] if axis is None else axes_of(axis, x.ndim)
    if any(x.dims[each] != 1 for each in gone):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return pick(x, [each for each in range(x.ndim) if each not in gone]) if gone else x


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Tracer:
    x, shape = lift(array), shape_of(shape)
    require_broadcast(x.dims, shape)
    view = x.viewed(IndexMap.broadcasting(x.dims, shape))
    view.writeable = False
    return view


@implements(np.broadcast_shapes)
def broadcast_shapes_(*shapes: Any) -> tuple[Any, ...]:
    return tuple(map(of_size, broadcast_shapes((), *map(shape_of, shapes))))


# Reshaping


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Tracer:
    x = lift(a)
    shape = list(shape) if isinstance(shape, tuple | list) else [shape]
    if order in ("A", "a"):
        order = "F" if x.is_fortran() else "C"
    if rules.named_order(order, 2) != (0, 1):
        return transpose(reshape(transpose(x), shape[::-1], copy=copy))
    if x.is_scalar and not shape:
        return x
    dims = _completed(x, [as_size(n) for n in shape])
    if 0 in dims:
        is_same = not copy and len(dims) == x.ndim and all(map(same_size, dims, x.dims))  # then the strides stay
        if is_same:
            return x.then(None, x.dims, x.steps)
        empty = Tracer.new(node_of(0, x.dtype, dims), dtype=x.dtype)
        if not (copy or x.is_writeable()):  # NumPy's is a view
            empty = empty.then(None, empty.dims, empty.steps)
            empty.writeable = False
        return empty
    for exact in () if copy else (False, True):
        if (view := _reshaped(x, dims, exact)) is not None:
            return view
    if copy is False:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    dense = Tracer.new(x.node, dtype=x.dtype)
    return reshape(dense if copy else dense.unless_a_view_of(x), [of_size(n) for n in dims])


implements("reshape")(lambda a, *shape, **options: reshape(a, _one_or_many(shape) if shape else None, **options))


def _completed(x: Tracer, wanted: list[Size]) -> Shape:
    """The new shape with its -1 worked out, and its size checked."""
    guards = current().guards
    for extent in filter(varies, wanted):
        require(at_least(extent, 0))
    unknown = [axis for axis, n in enumerate(wanted) if not (varies(n) or guards.decide(at_least(n, 0)))]
    old, new = list(x.dims), [guards.extent(n) for axis, n in enumerate(wanted) if axis not in unknown]
    for n in [n for n in new if n != 0]:  # without common factors, the check can often teach us a size
        if n in old:
            old.remove(n)
            new.remove(n)
    have, want = sizes.product(old), sizes.product(new)
    if len(unknown) == 1 and want != 0 and guards.fix(wanted[unknown[0]]) == -1:
        missing = guards.exact_quotient(have, want)
        if missing is not None:
            wanted[unknown[0]] = missing
            return tuple(map(guards.extent, wanted))
    elif not unknown and same_size(have, want):
        return tuple(map(guards.extent, wanted))
    raise ValueError("cannot reshape the array into this shape")


def _reshaped(x: Tracer, dims: Shape, exact: bool) -> Tracer | None:
    """A view, if the strides allow one: merge runs of axes, then split each.

    Runs end where the sizes so far are equal for certain; with `exact`, also where they happen to be.
    """
    guards = current().guards
    x = pick(x, [axis for axis, n in enumerate(x.dims) if n != 1] or [None] * x.is_scalar)
    x = pick(x, []) if x.dims == (1,) else x
    dims = tuple(map(guards.resolve, dims))
    old, new = x.dims, [n for n in dims if n != 1]
    ends = [(0, 0)]
    for i, j in itertools.product(range(1, len(old)), range(1, len(new))):
        a, b = sizes.product(old[ends[-1][0] : i]), sizes.product(new[ends[-1][1] : j])
        if i > ends[-1][0] and j > ends[-1][1] and (guards.decide(equal(a, b)) if exact else a == b):
            ends.append((i, j))
    runs = list(itertools.pairwise([*ends, (len(old), len(new))])) if old else []
    steps = x.steps
    if not all(
        (guards.proves if varies(*old, *steps) else guards.decide)(equal(steps[k], steps[k + 1] * old[k + 1]))
        for (i, _), (stop, _) in runs
        for k in range(i, stop - 1)
    ):
        return None
    if len(runs) < len(old):
        merged = tuple(sizes.product(old[i:stop]) for (i, _), (stop, _) in runs)
        x = x.then(
            tuple(stop - i for (i, _), (stop, _) in runs), merged, tuple(steps[stop - 1] for _, (stop, _) in runs)
        )
    splits = (
        tuple(weight * each for each in unit(axis, len(runs)))
        for axis, ((_, j), (_, stop)) in enumerate(runs)
        for weight in dense_strides(tuple(new[j:stop]), range(stop - j), 1)
    )
    still = unit(None, len(runs))
    return x.viewed(IndexMap.of(dims, still, [still if n == 1 else next(splits) for n in dims]))


@implements("flatten")
def flatten(a: Tracer, order: Any = "C") -> Tracer:
    axes = a.order(order) if order not in ("K", "k") else _walking_order(a)
    return Tracer.new(reshape(pick(a, axes), -1).node, dtype=a.dtype)


def _walking_order(x: Tracer) -> rules.Order:
    return rules.common_order([x.steps], x.ndim)


@implements(np.ravel, "ravel")
def ravel(a: Any, order: Any = "C") -> Tracer:
    x = asarray(a)
    ordered = pick(x, x.order(order) if order not in ("K", "k") else _walking_order(x))
    if ordered.is_contiguous():
        return reshape(ordered, -1)
    return flatten(ordered).unless_a_view_of(x)


# Joining


def sequence(arrays: Any) -> Any:
    if not isinstance(arrays, list | tuple | np.ndarray):
        raise TypeError("arrays to join must be passed as a sequence")
    return arrays


def stacked(arrays: Any) -> Any:
    """A list that a loop has built, or a long one of numbers, as the new array that ``np.stack`` makes of it."""
    if not (isinstance(arrays, list) and isinstance(arrays, Deferred)):
        return None
    require(at_least(as_size(arrays.length()), 1))
    return arrays.as_array()


def end_to_end(rows: Any) -> Any:
    count, length, *rest = rows.shape
    return reshape(rows, (count * length, *rest)).copy()


@implements(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    if out is not None and dtype is not None:
        raise TypeError("concatenate() only takes `out` or `dtype` as an argument, but both were provided.")
    if type(axis) is int and not axis and dtype is out is None and (rows := stacked(arrays)) is not None:
        return end_to_end(rows)
    parts = [lift(x) for x in sequence(arrays)]
    if axis is None:
        if any(x.is_scalar for x in parts):
            abandon("concatenating scalars is not compiled")
        parts, axis = [reshape(x, -1) for x in parts], 0
    rank = parts[0].ndim
    axis = axis_of(axis, rank)
    wanted = dtype if out is None else out.dtype
    dtype = np.concatenate([np.zeros(1, x.dtype) for x in parts], dtype=wanted, casting=casting).dtype
    for x in parts:
        if x.ndim != rank or not all(
            same_size(a, b) for k, (a, b) in enumerate(zip(x.dims, parts[0].dims)) if k != axis
        ):
            raise ValueError("all the input array dimensions except for the concatenation axis must match exactly")
    starts: list[Size] = [0, *itertools.accumulate((x.dims[axis] for x in parts), current().guards.running_sum)]
    dims = (*parts[0].dims[:axis], current().guards.extent(starts[-1]), *parts[0].dims[axis + 1 :])
    # Unlike a ufunc, it lets a broadcast axis have a say: as the fastest. Doubling keeps it below a step of 1.
    steps = [tuple(1 if step == 0 and n not in (0, 1) else 2 * step for n, step in zip(x.dims, x.steps)) for x in parts]
    result = uninitialised(dims, dtype, rules.common_order(list(dict.fromkeys(steps)), rank, outermost_first=True))
    for x, start in zip(parts, starts):
        corner = [start if k == axis else 0 for k in range(rank)]
        result.viewed(IndexMap.of(x.dims, corner, [unit(k, rank) for k in range(rank)])).write(node_of(x, dtype))
    if out is not None and any(x.cell is out.cell or (x.cell.owner and out.cell.owner) for x in parts):
        abandon("concatenating into an array that may overlap the parts is not compiled")
    return result if out is None else deliver(result.node, None, out)


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, **options: Any) -> Any:
    if type(axis) is int and not (axis or options) and out is None and (rows := stacked(arrays)) is not None:
        return rows
    return concatenate([expand_dims(x, axis) for x in sequence(arrays)], axis, out, **options)
