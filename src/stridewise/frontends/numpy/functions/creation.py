"""New arrays: constructors, copies and casts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from stridewise.frontends.numpy import strides as rules
from stridewise.frontends.numpy.narrow import Narrow
from stridewise.frontends.numpy.numbers import leaves
from stridewise.frontends.numpy.operands import (
    holds_symbols,
    lift,
    node_of,
    require_range,
    sample,
    shape_of,
)
from stridewise.frontends.numpy.sequences import Deferred, Exporter
from stridewise.frontends.numpy.trace import current, implements
from stridewise.frontends.numpy.tracer import Tracer, require_dtype
from stridewise.graph.nodes import Alloc
from stridewise.layout.dtypes import DType, native
from stridewise.layout.narrow import is_narrow
from stridewise.symbolic.sizes import Shape


def uninitialised(dims: Shape, dtype: DType, order: Sequence[int]) -> Tracer:
    require_dtype(dtype)
    return Tracer.on(current().graph.add(Alloc(native(dtype), dims, (), tuple(order), dtype)), order, dtype)


def _filled(dims: Shape, dtype: DType, order: Sequence[int], value: Any) -> Tracer:
    result = uninitialised(dims, dtype, order)
    if value is not None:
        np.copyto(result, value, casting="unsafe")  # type: ignore[arg-type]
    return result


def _new(value: Any, shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Tracer:
    dims = shape_of(shape)
    np.empty(0, device=device)  # refuses any but the cpu
    return _filled(dims, np.dtype(dtype), rules.named_order(order, len(dims)), value)


def _like(value: Any, a: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None) -> Tracer:
    x = lift(a)
    dims = x.dims if shape is None else shape_of(shape)
    if len(dims) != x.ndim and order in ("K", "A"):
        order = "F" if order == "A" and x.order("A") != x.order("C") else "C"
    axes = x.order(order) if len(dims) == x.ndim else rules.named_order(order, len(dims))
    return _filled(dims, x.dtype if dtype is None else np.dtype(dtype), axes, value)


for _name, _value in (("empty", None), ("zeros", 0), ("ones", 1)):
    implements(getattr(np, _name))(partial(_new, _value))
    implements(getattr(np, f"{_name}_like"))(partial(_like, _value))
implements(np.ndarray)(partial(_new, None))


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Tracer:
    return _new(
        lift(fill_value) if dtype is None else fill_value,
        shape,
        lift(fill_value).dtype if dtype is None else dtype,
        order,
    )


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, *args: Any, **options: Any) -> Tracer:
    lift(fill_value)
    return _like(fill_value, a, *args, **options)


@implements("fill")
def fill(a: Tracer, value: Any, /) -> None:
    if np.ndim(value):
        raise ValueError("setting an array element with a sequence.")
    a[...] = value


@implements("astype")
def astype(
    a: Tracer, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> Tracer:
    dtype = np.dtype(dtype)
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(f"Cannot cast array data from {a.dtype!r} to {dtype!r} according to the rule {casting!r}")
    if not copy and dtype == a.dtype and _satisfies(a, order):
        return a
    if is_narrow(dtype):
        return Narrow.of(a, dtype, order)  # type: ignore[return-value]
    made = Tracer.new(node_of(a, dtype), a.order(order), dtype, a.is_scalar)
    return made if copy or dtype != a.dtype else made.unless_a_view_of(a)


implements(np.astype)(lambda x, dtype, copy=True: astype(x, dtype, copy=copy))


def _satisfies(a: Tracer, order: Any) -> bool:
    letter = str(order or "K").upper()
    return letter == "K" or any(a.is_contiguous(each) for each in ("CF" if letter == "A" else letter))


@implements(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: bool = False, ndmin: int = 0
) -> Tracer:
    if type(object) is Exporter:
        object = object.as_array()
    if type(object) is Tracer and not object.is_scalar:
        dtype = object.dtype if dtype is None else np.dtype(dtype)
        unchanged = dtype == object.dtype and _satisfies(object, "K" if order in ("A", "a") else order)
        if copy is False and not unchanged:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        x = object if unchanged and not copy else astype(object, dtype, order or "K", copy=bool(copy))
    elif copy is False:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    elif isinstance(object, Deferred):
        x = object.as_array(None if dtype is None else np.dtype(dtype))
    elif not holds_symbols(object):
        x = lift(np.array(object, dtype, order=order))
    elif isinstance(object, list | tuple):
        dtype = np.result_type(*(lift(leaf).dtype for leaf in leaves(object))) if dtype is None else dtype
        for item in object:
            require_range(item, np.dtype(dtype))
        x = astype(
            current().library.call_numpy(np.stack, [asarray(item, dtype) for item in object]),
            dtype,
            "F" if order == "F" else "C",
        )
    else:
        dtype = np.asarray(sample(object)).dtype if dtype is None else np.dtype(dtype)
        x = Tracer.new(node_of(object, dtype), dtype=dtype)
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Tracer:
    return array(a, dtype, copy=copy, order=order)


implements(np.copy)(lambda a, order="K", subok=False: array(a, order=order))
implements("copy")(lambda a, order="C": astype(a, a.dtype, order))
implements(np.ascontiguousarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
implements(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))
