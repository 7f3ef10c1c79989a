"""Functions that are a few ufuncs and folds. Each takes the steps that NumPy's takes, so that it rounds alike."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import truth
from stridewise.frontends.numpy.functions.creation import array, asarray
from stridewise.frontends.numpy.functions.indexing import ALL, at
from stridewise.frontends.numpy.functions.pointwise import call, copyto, where
from stridewise.frontends.numpy.functions.reductions import ON_BOOLS
from stridewise.frontends.numpy.functions.shapes import broadcast_to, concatenate, moveaxis, stack
from stridewise.frontends.numpy.operands import (
    axis_of,
    deliver,
    lift,
    node_of,
    operands,
    result_order,
    sample,
    scalar_if_bare,
)
from stridewise.frontends.numpy.trace import abandon, current, implements
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Scan
from stridewise.layout.dtypes import BOOL, native

# Running folds and differences


@implements(np.ufunc.accumulate)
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
    return accumulate(ufunc, x.ravel() if axis is None or not x.ndim else x, 0 if axis is None else axis, dtype, out)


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


@implements(np.ufunc.outer)
def outer(ufunc: Any, a: Any, b: Any, **options: Any) -> Any:
    a, b = asarray(a), asarray(b)
    return ufunc(a[(..., *[None] * b.ndim)], b, **options)


# Element by element


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    x, y = operands(a, b)
    y = y.astype(np.result_type(y.dtype, 1.0)) if type(y) is Tracer else y * 1.0
    close = (abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


implements(np.allclose)(lambda *args, **options: truth(lift(isclose(*args, **options)).all()))
implements(np.array_equal)(
    lambda a1, a2: lift(a1).shape == lift(a2).shape and truth(call(np.equal, lift(a1), lift(a2)).all())
)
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
    return scalar_if_bare(result)


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.pi * asarray(x)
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


# Products


@implements(np.cross)
def cross(a: Any, b: Any) -> Any:
    u, v = asarray(a), asarray(b)
    if not u.shape[-1] == v.shape[-1] == 3:
        abandon("np.cross is compiled only for vectors of three")
    parts = [u[..., i] * v[..., j] - u[..., j] * v[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, -1).copy("C")


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    rank = max(lift(a).ndim, lift(b).ndim)
    if not (lift(a).ndim and lift(b).ndim):
        return call(np.multiply, asarray(a), asarray(b))
    u, v = (array(x, copy=None, ndmin=rank) for x in (a, b))
    blocks = u[(ALL, None) * rank] * v[(None, ALL) * rank]
    return blocks.reshape([m * n for m, n in zip(u.shape, v.shape)])


@implements(np.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    a, b = (moveaxis(x, operator.index(axis), -1) for x in (x1, x2))
    return scalar_if_bare((a.conj()[..., None, :] @ b[..., None])[..., 0, 0].copy("K"))
