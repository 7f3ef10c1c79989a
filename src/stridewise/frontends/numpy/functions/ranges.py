"""Arrays that are computed from their own indices, and so take no memory inside a kernel."""

from __future__ import annotations

import math
import operator
from types import SimpleNamespace
from typing import Any

import numpy as np

from stridewise.frontends.numpy.dispatch import through_source
from stridewise.frontends.numpy.functions.arithmetic import extreme
from stridewise.frontends.numpy.functions.creation import asarray
from stridewise.frontends.numpy.functions.pointwise import where
from stridewise.frontends.numpy.functions.shapes import broadcast_to, moveaxis, stack
from stridewise.frontends.numpy.numbers import as_size, derive, is_scalar, of_size
from stridewise.frontends.numpy.operands import broadcast_shapes, lift, sample, shape_of
from stridewise.frontends.numpy.options import require_usual
from stridewise.frontends.numpy.strides import named_order
from stridewise.frontends.numpy.trace import abandon, current, implements
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.layout.dtypes import F32, I64, is_half, kind
from stridewise.symbolic.indexing import unit
from stridewise.symbolic.sizes import Shape, Size


def iota(dims: Shape, axis: int, start: Size = 0, step: Size = 1) -> Any:
    return Tracer.new(current().graph.iota(dims, start, [step * each for each in unit(axis, len(dims))]))


def _is_int(x: Any) -> bool:
    return isinstance(x, int | np.signedinteger)


@implements(np.arange)
def _arange(*args: Any, **options: Any) -> Any:
    require_usual({"dtype": args[3]} if len(args) > 3 else {}, {})
    if not args and options.get("stop") is None:
        raise TypeError("arange() requires stop to be specified.")
    return arange(*args, **options)


def arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None) -> Any:
    given = (0, start) if stop is None else (start, stop)
    start, stop, step = (
        x if is_scalar(x) else of_size(as_size(x)) if _is_int(x) else lift(x).concrete()
        for x in (*given, 1 if step is None else step)
    )
    if any(isinstance(x, np.unsignedinteger) for x in (start, stop, step)):
        abandon("np.arange is not compiled for unsigned bounds")
    natural = np.result_type(I64, *(np.asarray(sample(x)).dtype for x in (start, stop, step)))
    dtype = natural if dtype is None else np.dtype(dtype)
    if kind(natural) not in "if" or kind(dtype) not in "iuf" or not dtype.isnative:
        abandon(f"np.arange is not compiled for {natural} bounds and a {dtype} result")
    whole = all(map(_is_int, (start, stop, step)))
    if whole:
        start, stop, step = (of_size(as_size(x)) for x in (start, stop, step))
        count = (stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step
    else:
        count = derive(math.ceil, (stop - start) / step)
    dims = shape_of(extreme(operator.gt, count, 0))
    if whole and dtype == I64:
        return iota(dims, 0, as_size(start), as_size(step))
    # NumPy converts the first two elements, and steps by their difference in the result's own arithmetic.
    wide = F32 if is_half(dtype) else dtype
    first, second = (asarray(x, dtype).astype(wide) for x in (start, start + step))
    index = iota(dims, 0)
    values = first + index.astype(wide) * (second - first)
    if kind(dtype) == "f" and not (type(start) is int and start == 0 and whole):
        values = where(index == 0, first, where(index == 1, second, values))
    return values.astype(dtype)


@implements(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, retstep: Any = False, dtype: Any = None, axis: Any = 0
) -> Any:
    inexact = np.result_type(sample(start), sample(stop), 1.0)
    first, last = asarray(start, inexact), asarray(stop, inexact)
    delta = last - first
    [count] = shape_of(num)
    index = iota((count, *[1] * delta.ndim), 0)
    parts = of_size(count) - bool(endpoint)
    y = index.astype(inexact)
    if parts > 0:
        step = delta / parts
        y = where((step == 0).any(), y / parts * delta, y * step) + first  # a step may underflow
        y = where(index == parts, last, y) if endpoint else y
    else:
        step, y = math.nan, y * delta + first
    y = moveaxis(y, 0, axis) if as_size(axis) != 0 else y
    if dtype is not None:
        y = (np.floor(y) if np.issubdtype(dtype, np.integer) else y).astype(dtype, copy=False)
    return (y, step) if retstep else y


def _offsets(rows: Any, columns: Any, k: Any) -> Any:
    """How far each element of a matrix lies above diagonal `k`."""
    return Tracer.new(
        current().graph.iota(shape_of((rows, rows if columns is None else columns)), -as_size(k), (-1, 1))
    )


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Any:
    named_order(order, 2)  # refuses the letters that `astype` alone takes
    return (_offsets(N, M, k) == 0).astype(dtype, order)


implements(np.identity)(lambda n, dtype=None: eye(n, dtype=dtype))


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (_offsets(N, M, k) <= 0).astype(dtype)


def _below(x: Tracer, k: Any) -> Any:
    return _offsets(x.shape[-min(x.ndim, 2)], x.shape[-1], k) <= 0


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Tracer:
    x = asarray(m)
    return where(_below(x, k), x, np.zeros((), x.dtype))


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Tracer:
    x = asarray(m)
    return where(_below(x, k - 1), np.zeros((), x.dtype), x)


def _along(vector: Any, axis: int, rank: int) -> Any:
    return vector[tuple(slice(None) if each == axis else None for each in range(rank))]


def _dense(sparse: list[Any]) -> list[Any]:
    shape = tuple(map(of_size, broadcast_shapes((), *(x.dims for x in sparse))))
    return [broadcast_to(x, shape).copy() for x in sparse]


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    extents, dtype = map(of_size, shape_of(tuple(dimensions))), dtype if sparse else np.dtype(dtype)
    grids = [_along(arange(n, dtype=dtype), axis, len(dimensions)) for axis, n in enumerate(extents)]
    return tuple(grids) if sparse else stack(_dense(grids))


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*_dense(list(indices(shape, np.dtype(dtype), sparse=True))), **kwargs)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: str = "xy") -> Any:
    if not copy:
        abandon("np.meshgrid is compiled only with copy=True")
    axes = list(range(len(xi)))
    axes[:2] = {"xy": axes[:2][::-1], "ij": axes[:2]}[indexing]
    grids = [_along(asarray(x).flatten(), axis, len(xi)) for x, axis in zip(xi, axes)]
    return tuple(grids if sparse else _dense(grids))


@implements(np.ix_)
def ix_(*args: Any) -> Any:
    vectors = [asarray(x) for x in args]
    if any(x.ndim != 1 or x.dtype.kind not in "iu" for x in vectors):
        abandon("np.ix_ is compiled only for vectors of integers")
    return tuple(_along(x, axis, len(args)) for axis, x in enumerate(vectors))


def _grid(grid: Any, key: Any) -> Any:
    """``np.mgrid[key]`` and ``np.ogrid[key]``."""
    slices = key if type(key) is tuple else (key,)
    bounds = [(0 if s.start is None else s.start, s.stop, 1 if s.step is None else s.step) for s in slices]
    if not all(isinstance(x, int) for each in bounds for x in each):
        return through_source(type(grid).__getitem__, SimpleNamespace(sparse=grid.sparse), key)
    grids = [_along(arange(*each), axis, len(slices)) for axis, each in enumerate(bounds)]
    return grids[0] if type(key) is not tuple else tuple(grids) if grid.sparse else stack(_dense(grids))


implements(np.mgrid)(lambda key: _grid(np.mgrid, key))
implements(np.ogrid)(lambda key: _grid(np.ogrid, key))
