"""Averages, norms, and the reductions that skip NaNs."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.creation import array, asarray
from stridewise.frontends.numpy.functions.pointwise import call, copyto, where
from stridewise.frontends.numpy.functions.shapes import expand_dims
from stridewise.frontends.numpy.numbers import fixed, of_size
from stridewise.frontends.numpy.operands import (
    axes_of,
    axis_of,
    lift,
    raise_if,
    scalar_if_bare,
)
from stridewise.frontends.numpy.scalars import require
from stridewise.frontends.numpy.trace import abandon, current, implements
from stridewise.layout.dtypes import BOOL, F32, F64, I64, kind
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.sizes import product

FEW, FEW_IN_A_LOOP = 16, 128  # elements whose median is found by comparing each pair. NumPy takes 10 µs for a call

implements(np.ptp)(
    lambda a, axis=None, *, keepdims=False: lift(a).max(axis, keepdims=keepdims) - lift(a).min(axis, keepdims=keepdims)
)
implements(np.count_nonzero)(
    lambda a, axis=None, *, keepdims=False: asarray(a).astype(BOOL).sum(axis, I64, keepdims=keepdims)
)


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    x = asarray(a)
    if weights is None:
        return x.mean(axis, keepdims=keepdims)
    w = asarray(weights)
    if w.shape != x.shape:
        along = axis_of(axis, x.ndim)
        if w.shape != (x.shape[along],):
            raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
        w = expand_dims(w, [each for each in range(x.ndim) if each != along])
    dtype = np.result_type(x.dtype, w.dtype, *[F64] * (x.dtype.kind in "biu"))
    scale = w.sum(axis, dtype, keepdims=keepdims)
    raise_if(scale == 0, lambda: ZeroDivisionError("Weights sum to zero, can't be normalized"))
    return call(np.multiply, x, w, dtype=dtype).sum(axis, keepdims=keepdims) / scale


@implements(np.median)
def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    """Of a few elements, with no sort: the one of rank `k` is the largest that has at most `k` below it."""
    trace, x = current(), asarray(a)
    axes = axes_of(axis, x.ndim)
    count, dtype = product(x.dims[each] for each in axes), x.dtype if x.dtype.kind == "f" else F64
    is_few = trace.guards.proves(at_least(FEW_IN_A_LOOP if trace.graph.loops else FEW, count))
    if not (is_few and axes and 0 not in x.dims and x.is_contiguous() | (len(axes) == x.ndim)):
        abandon("np.median is compiled only for a few elements")
    if dtype not in (F32, F64) or x.dtype.kind not in "biuf":
        abandon(f"np.median is not compiled for {x.dtype}")
    require(at_least(count, 1))
    values, ends = x.astype(dtype), tuple(range(x.ndim, x.ndim + len(axes)))
    others = expand_dims(values, ends)
    for each, end in zip(axes, ends):
        others = others.swapaxes(each, end)
    below = (others < expand_dims(values, ends)).sum(ends)
    lower, upper = (
        where(below <= of_size(rank), values, -np.inf).max(axes, keepdims=keepdims)
        for rank in ((count - 1) // 2, count // 2)
    )
    middle = where(of_size(count) % 2 == 1, lower + 0, (lower + upper + 0) / 2)  # as a sum, it is never -0.0
    return scalar_if_bare(where(np.isnan(values).any(axes, keepdims=keepdims), np.nan, middle))


def _replacing_nan(x: Any, value: Any) -> Any:
    if kind(x.dtype) not in "fc":
        return x
    copy = array(x)
    copyto(copy, value, where=np.isnan(x))
    return copy


implements(np.nansum)(lambda a, *args, **options: _replacing_nan(asarray(a), 0).sum(*args, **options))
implements(np.nanprod)(lambda a, *args, **options: _replacing_nan(asarray(a), 1).prod(*args, **options))
implements(np.nancumsum)(lambda a, *args, **options: _replacing_nan(asarray(a), 0).cumsum(*args, **options))


def _nan_extreme(name: str, worst: float, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = asarray(a)
    found = getattr(_replacing_nan(x, worst), name)(axis, keepdims=keepdims)
    if kind(x.dtype) != "f":
        return found
    return scalar_if_bare(where(np.isnan(x).all(axis, keepdims=keepdims), np.nan, found))


implements(np.nanmax)(partial(_nan_extreme, "max", -np.inf))
implements(np.nanmin)(partial(_nan_extreme, "min", np.inf))


def _nan_locate(name: str, worst: float, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = asarray(a)
    if kind(x.dtype) in "fc" and x.size:
        raise_if(np.isnan(x).all(axis), lambda: ValueError("All-NaN slice encountered"))
    return getattr(_replacing_nan(x, worst), name)(axis, keepdims=keepdims)


implements(np.nanargmax)(partial(_nan_locate, "argmax", -np.inf))
implements(np.nanargmin)(partial(_nan_locate, "argmin", np.inf))


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = asarray(a)
    if kind(x.dtype) not in "fc":
        return x.mean(axis, keepdims=keepdims)
    total = _replacing_nan(x, 0).sum(axis, keepdims=keepdims)
    return (total / (~np.isnan(x)).sum(axis, keepdims=keepdims)).astype(total.dtype)


def _nan_spread(root: bool, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    x = asarray(a)
    if kind(x.dtype) != "f":
        abandon(f"np.nanvar and np.nanstd are not compiled for {x.dtype}")
    centred = where(np.isnan(x), 0, x - nanmean(x, axis, keepdims=True))
    freedom = (~np.isnan(x)).sum(axis, keepdims=keepdims) - ddof
    total = (centred * centred).sum(axis, keepdims=keepdims)
    variance = scalar_if_bare(where(freedom > 0, (total / freedom).astype(total.dtype), np.nan))
    return np.sqrt(variance) if root else variance


implements(np.nanvar)(partial(_nan_spread, False))
implements(np.nanstd)(partial(_nan_spread, True))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, ord = asarray(x), fixed(ord)
    x = x if kind(x.dtype) in "fc" else x.astype(F64)
    axes = axes_of(axis if axis is None or type(axis) is tuple else axis_of(axis, x.ndim), x.ndim)
    if (axis is None and ord is None) or (len(axes), ord) in ((1, None), (1, 2), (2, None), (2, "fro"), (2, "f")):
        squares = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
        return np.sqrt(squares.sum(axes, keepdims=keepdims))
    size = abs(x)
    if len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        size = size.sum(axes[abs(ord) != 1], keepdims=True)
    elif len(axes) != 1 or isinstance(ord, str):
        abandon(f"np.linalg.norm is not compiled for ord={ord!r} over {len(axes)} axes")
    elif ord in (0, 1):
        return (size if ord else (x != 0).astype(size.dtype)).sum(axes, keepdims=keepdims)
    elif abs(ord) != np.inf:
        size **= ord
        total = size.sum(axes, keepdims=keepdims)
        return total ** np.reciprocal(ord, dtype=total.dtype)
    return size.max(axes, keepdims=keepdims, initial=0) if ord > 0 else size.min(axes, keepdims=keepdims)
