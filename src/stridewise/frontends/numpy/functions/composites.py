"""Functions that are a few ufuncs and folds. Each takes the steps that NumPy's takes, so that it rounds alike."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.arranging import at
from stridewise.frontends.numpy.functions.creation import array, asarray
from stridewise.frontends.numpy.functions.pointwise import call, copyto, where
from stridewise.frontends.numpy.functions.reductions import ON_BOOLS
from stridewise.frontends.numpy.functions.shapes import broadcast_to, concatenate, expand_dims
from stridewise.frontends.numpy.numbers import fixed, is_scalar, of_size
from stridewise.frontends.numpy.operands import axes_of, axis_of, deliver, lift, node_of, operands, result_order, sample
from stridewise.frontends.numpy.trace import abandon, current, implements
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Check, Scan
from stridewise.layout.dtypes import BOOL, F64, I64, kind, native


def _array(x: Any) -> Any:
    return asarray(x)


def _scalar_if_bare(x: Any) -> Any:
    return x if x.ndim else x[()]


# Running folds and differences


@implements("ufunc.accumulate")
def accumulate(ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    x = lift(array)
    axis = axis_of(axis, x.ndim)
    result = native(ufunc.accumulate(np.ones(1, x.dtype), dtype=dtype).dtype)
    if out is not None and out.dtype != result:
        abandon("a running fold's `out` is compiled only if it has the result's dtype")
    node = node_of(x, result)
    if x.dims[axis] != 1 and 0 not in x.dims:
        op = ops.of(ON_BOOLS.get(ufunc, ufunc) if result == BOOL else ufunc)
        node = current().graph.add(Scan(result, node.shape, (node,), op, axis))
    return deliver(node, result_order([x], x.ndim), out)


def _cumulative(ufunc: Any, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    x = asarray(a)
    return accumulate(ufunc, x.ravel() if axis is None or not x.ndim else x, axis or 0, dtype, out)


implements(np.cumsum, "cumsum")(partial(_cumulative, np.add))
implements(np.cumprod, "cumprod")(partial(_cumulative, np.multiply))


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, **ends: Any) -> Any:
    if n < 0 or ends.keys() - {"prepend", "append"}:
        raise ValueError("np.diff has a bad argument")
    if n == 0:
        return a
    x = asarray(a)
    axis = axis_of(axis, x.ndim)
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = {name: end if lift(end).ndim else broadcast_to(end, edge) for name, end in ends.items()} | {"": x}
    x = concatenate([parts[name] for name in ("prepend", "", "append") if name in parts], axis) if ends else x
    for _ in range(n):
        x = call(np.not_equal if x.dtype == BOOL else np.subtract, x[at(axis, slice(1, None))], x[at(axis, slice(-1))])
    return x


@implements("ufunc.outer")
def outer(ufunc: Any, a: Any, b: Any, **options: Any) -> Any:
    a, b = asarray(a), asarray(b)
    return ufunc(a[(..., *[None] * b.ndim)], b, **options)


# Statistics


implements(np.ptp)(
    lambda a, axis=None, *, keepdims=False: lift(a).max(axis, keepdims=keepdims) - lift(a).min(axis, keepdims=keepdims)
)
implements(np.count_nonzero)(
    lambda a, axis=None, *, keepdims=False: asarray(a).astype(BOOL).sum(axis, I64, keepdims=keepdims)
)


def _raise_if(condition: Any, cls: type[Exception], message: str) -> None:
    current().graph.add(Check(BOOL, (), (condition.any().node,), partial(cls, message)))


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
    _raise_if(scale == 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
    return call(np.multiply, x, w, dtype=dtype).sum(axis, keepdims=keepdims) / scale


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
    x = _array(a)
    found = getattr(_replacing_nan(x, worst), name)(axis, keepdims=keepdims)
    if kind(x.dtype) != "f":
        return found
    return _scalar_if_bare(where(np.isnan(x).all(axis, keepdims=keepdims), np.nan, found))


implements(np.nanmax)(partial(_nan_extreme, "max", -np.inf))
implements(np.nanmin)(partial(_nan_extreme, "min", np.inf))


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = _array(a)
    if kind(x.dtype) not in "fc":
        return x.mean(axis, keepdims=keepdims)
    total = _replacing_nan(x, 0).sum(axis, keepdims=keepdims)
    return (total / (~np.isnan(x)).sum(axis, keepdims=keepdims)).astype(total.dtype)


def _nan_spread(root: bool, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    x = _array(a)
    if kind(x.dtype) != "f":
        abandon(f"np.nanvar and np.nanstd are not compiled for {x.dtype}")
    centred = where(np.isnan(x), 0, x - nanmean(x, axis, keepdims=True))
    freedom = (~np.isnan(x)).sum(axis, keepdims=keepdims) - ddof
    total = (centred * centred).sum(axis, keepdims=keepdims)
    variance = _scalar_if_bare(where(freedom > 0, (total / freedom).astype(total.dtype), np.nan))
    return np.sqrt(variance) if root else variance


implements(np.nanvar)(partial(_nan_spread, False))
implements(np.nanstd)(partial(_nan_spread, True))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, ord = _array(x), fixed(ord)
    x = x if kind(x.dtype) in "fc" else x.astype(F64)
    axes = axes_of(axis, x.ndim)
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


# Element by element


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    x, y = operands(a, b)
    y = y.astype(np.result_type(y.dtype, 1.0)) if type(y) is Tracer else y * 1.0
    close = (abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


implements(np.allclose)(lambda *args, **options: lift(isclose(*args, **options)).all().extracted(bool))
implements(np.isposinf)(lambda x: np.isinf(x) & ~np.signbit(x))
implements(np.isneginf)(lambda x: np.isinf(x) & np.signbit(x))


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result: Any = array(x, copy=copy)
    parts = (result.real, result.imag) if result.dtype.kind == "c" else (result,) * (result.dtype.kind == "f")
    for part in parts:
        limits = np.finfo(part.dtype)
        masks = np.isnan(part), part == np.inf, part == -np.inf
        values = nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
        for mask, value in zip(masks, values):
            copyto(part, value, where=mask)
    return _scalar_if_bare(result)


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.pi * _array(x)
    angle = where(angle, angle, np.finfo(angle.dtype).eps)
    return call(np.sin, angle) / angle


@implements(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    z = asarray(z)
    radians = call(np.arctan2, *((z.imag, z.real) if z.dtype.kind == "c" else (0, z)))
    return radians * (180 / np.pi) if deg else radians


@implements(np.modf)
def modf(x: Any) -> tuple[Any, Any]:
    x = lift(x).astype(np.modf(sample(x))[0].dtype)
    whole = np.trunc(x)
    return call(np.copysign, where(np.isinf(x), 0, x - whole), x), whole


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = [lift(x) for x in condlist], operands(*choicelist, default)
    if any(x.dtype != BOOL for x in conditions) or not conditions:
        raise TypeError("condlist must be boolean arrays")
    result = asarray(choices[-1], np.result_type(*map(sample, choices)))
    for condition, choice in reversed(list(zip(conditions, choices[:-1], strict=True))):
        result = where(condition, choice, result)
    return result.copy()


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = asarray(x)
    y = Tracer.new(node_of(0, x.dtype, x.dims), x.order())
    for coefficient in asarray(p):
        y = y * x + coefficient
    return y


# What an array says about itself


@dataclass(frozen=True)
class Flags:
    array: Tracer

    def __getattr__(self, name: str) -> Any:
        if name in ("c_contiguous", "contiguous", "f_contiguous", "fortran"):
            return self.array.is_contiguous(name[0].upper())
        if name != "writeable":
            abandon(f"flags.{name} is not compiled")
        return self.array.is_writeable()

    def __getitem__(self, key: str) -> Any:
        return getattr(self, {"C": "contiguous", "F": "fortran", "W": "writeable"}.get(key, key.lower()))


implements("flags")(Flags)
implements(np.isscalar)(lambda x: x.is_scalar if type(x) is Tracer else is_scalar(x) or isinstance(x, np.ScalarType))
implements("tolist")(lambda a: a.concrete().tolist() if a.ndim else item(a))


@implements("strides")
def strides(a: Tracer) -> tuple[Any, ...]:
    if 0 in a.dims or 1 in a.dims:
        abandon("the stride of an axis of length 0 or 1 is not known while tracing")
    return tuple(map(of_size, a.steps))


@implements("item")
def item(a: Tracer, *args: Any) -> Any:
    element = a.ravel()[args[0]] if len(args) == 1 else a[args] if args else a.reshape(())
    return element.extracted(type(np.zeros((), a.dtype).item()))
