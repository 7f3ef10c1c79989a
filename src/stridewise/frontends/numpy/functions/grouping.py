"""Functions that work on groups of elements, which an array of integers marks out."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.creation import asarray, uninitialised
from stridewise.frontends.numpy.functions.indexing import apply_at, at
from stridewise.frontends.numpy.intervals import interval_of
from stridewise.frontends.numpy.numbers import of_size
from stridewise.frontends.numpy.operands import axis_of, same_size, shape_of
from stridewise.frontends.numpy.sequences import for_each
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, abandon, current, implements
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.layout.dtypes import F64, I64
from stridewise.symbolic.varying import typical

LONGEST = 1 << 40  # so that no sum of counts wraps


def _counts(x: Any) -> Tracer:
    """A vector of int64s. The call fails if one is negative."""
    counts: Tracer = asarray(x).astype(I64, casting="safe")
    if counts.ndim != 1:
        raise ValueError("object of too small or too large a depth for the desired array")
    current().fail_if(((counts < 0) | (counts > LONGEST)).any().node)
    return counts


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Tracer:
    trace, labels, [length] = current(), asarray(x), shape_of(minlength)
    if labels.ndim != 1 or not interval_of(labels.node).is_within(0, length - 1):
        labels = _counts(labels)
        needed = np.maximum(labels.max(initial=-1) + 1, of_size(length))
        length = trace.graph.define(needed.node, "bins", typical=typical(length) + 64, lowest=length)
    if 0 in labels.dims and weights is not None:
        abandon("np.bincount is not compiled for weights of no elements")
    if weights is not None and not (asarray(weights).ndim == 1 and same_size(asarray(weights).dims[0], labels.dims[0])):
        raise ValueError("The weights and list don't have the same length.")
    counts: Tracer = IMPLEMENTATIONS[np.zeros](of_size(length), I64 if weights is None else F64)
    places = Tracer.new(labels.astype(I64).node)
    trace.ranges[places.node] = 0, length - 1
    apply_at(np.add, counts, places, 1 if weights is None else asarray(weights).astype(F64, casting="safe"))
    return counts


def repeated(x: Tracer, repeats: Tracer, axis: int) -> Any:
    """``np.repeat`` with a count for each element. Place `k` has the number of groups that end at or before it."""
    trace, counts, extent = current(), _counts(repeats), x.dims[axis]
    if not same_size(counts.dims[0], extent):
        raise ValueError("operands could not be broadcast together")
    total = trace.graph.define(counts.sum().node, "total", typical=2 * typical(extent), lowest=0)
    ends, marks = counts.cumsum(), IMPLEMENTATIONS[np.zeros](of_size(total + 1), I64)
    trace.ranges[ends.node] = 0, total
    apply_at(np.add, marks, ends, 1)
    picks = marks[: of_size(total)].cumsum()
    trace.ranges[picks.node] = 0, extent - 1
    return x.take(picks, axis)


@implements(np.ufunc.reduceat)
def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None) -> Tracer:
    x, starts = asarray(array), _counts(indices)
    axis, count = axis_of(axis, x.ndim), starts.length()
    if not x.is_contiguous():  # NumPy's order would come from its iterator
        x = x if x.ndim == 1 else abandon(f"{ufunc.__name__}.reduceat is compiled only for C-contiguous arrays")
    dtype = ufunc.reduceat(np.ones(1, x.dtype), [0], dtype=dtype).dtype
    out = uninitialised((*x.dims[:axis], *starts.dims, *x.dims[axis + 1 :]), dtype, range(x.ndim))
    stops = np.maximum(np.append(starts[1:], x.shape[axis]), starts + 1)

    def group(turn: Any) -> None:
        start, stop = _as_int(starts[turn]), _as_int(stops[turn])
        first, folded = x[at(axis, start)].astype(dtype), ufunc.reduce(x[at(axis, slice(start, stop))], axis, dtype)
        out[at(axis, turn)] = np.where(stop - start == 1, first, folded)  # a lone -0.0 is not added to anything

    for_each(count, group)
    return out


def _as_int(x: Tracer) -> Any:
    return of_size(current().graph.define(x.node))
