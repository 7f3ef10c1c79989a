"""Ufuncs and the operators that call them, where, and clip. NumPy itself says which dtypes each computes in."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from stridewise.frontends.numpy import complexes
from stridewise.frontends.numpy.functions.arithmetic import binary
from stridewise.frontends.numpy.numbers import REPEATABLE, Number, Scalar, derive, fixed, is_scalar
from stridewise.frontends.numpy.operands import (
    broadcast_shapes,
    deliver,
    dims_of,
    fits,
    lift,
    node_of,
    operands,
    raise_if,
    require_broadcast,
    result_order,
    sample,
    weak_type,
    without_leading_ones,
)
from stridewise.frontends.numpy.options import require_usual
from stridewise.frontends.numpy.scalars import distribute, is_mixed, is_number
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, abandon, current, implements, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Node
from stridewise.layout.dtypes import BOOL, I64, U64, DType, kind, native

COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "matmul": np.matmul,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
UNSET: Any = np._NoValue
SPECIAL_EXPONENTS = frozenset((-2, -1, 0, 0.5, 1, 2, 3, 4))  # worth a trace each: they need no pow


@traced
def call_ufunc(ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
    if type(out := options.get("out")) is tuple and len(out) == 1:
        options["out"] = out[0]
    if method != "__call__":
        if getattr(np.ufunc, method) not in IMPLEMENTATIONS:
            abandon(f"{ufunc.__name__}.{method} is not compiled")
        return IMPLEMENTATIONS[getattr(np.ufunc, method)](ufunc, *inputs, **options)
    require_usual(options, {})
    if not options and all(map(is_scalar, inputs)):
        return derive(ufunc, *inputs)
    if not options and any(map(is_mixed, inputs)) and all(map(is_number, inputs)):
        return distribute(partial(call_ufunc, ufunc, method), *inputs)
    if ufunc in IMPLEMENTATIONS:
        return IMPLEMENTATIONS[ufunc](*inputs, **options)
    if ufunc.nout != 1 or ufunc.signature:
        abandon(f"{ufunc.__name__} is not compiled")
    return call(ufunc, *inputs, **options)


def loop_types(ufunc: np.ufunc, args: list[Any], out: Any, dtype: Any, casting: Any) -> tuple[DType, ...]:
    """The dtypes that the ufunc computes in, with its result's last."""
    given = (*(weak_type(x) or x.dtype for x in args), None if out is None else out.dtype)
    forced: Any = {} if dtype is None else {"signature": (*[None] * ufunc.nin, np.dtype(dtype))}
    return tuple(map(native, ufunc.resolve_dtypes(given, casting=casting, **forced)))


def call(
    ufunc: np.ufunc,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    casting: Any = "same_kind",
    order: Any = "K",
    dtype: Any = None,
    subok: bool = True,
    on_scalars: bool = False,
) -> Any:
    graph, args = current().graph, operands(*inputs)
    if ufunc in COMPARISONS.values():
        args = _comparable(*args)
    *types, result = loop_types(ufunc, args, out, dtype, casting)
    mask = [] if where is True else [lift(where)]
    shape = broadcast_shapes(*map(dims_of, (*args, *mask, out)))
    order = None if out is not None else result_order([*args, *mask], len(shape), order)
    if ufunc is np.power:
        node = _power(args[0], inputs[1], args[1], result, shape, on_scalars)
    else:
        op, copies = complexes.op_for(ufunc, args, out, types[0], on_scalars)
        node = graph.map(op, result, *[node_of(x, t, shape) for x, t in zip(args, types)] * copies)
    if mask:
        if out is None or mask[0].dtype != BOOL or out.dtype != result or (ufunc is np.power and kind(result) == "i"):
            abandon("`where` is compiled only as a bool array, with an `out` of the result's dtype")
        node = graph.map(ops.WHERE, result, node_of(mask[0], BOOL, shape), node, out.node)
    return deliver(node, order, out, "unsafe")


def _comparable(a: Any, b: Any) -> list[Any]:
    """An integer array may be compared with any Python int, even one that it could not hold."""
    for array, number in ((a, b), (b, a)):
        if weak_type(number) is int and type(array) is Tracer and kind(array.dtype) in "iu":
            dtype = next((t for t in (native(array.dtype), I64, U64) if fits(number, t)), None)
            if dtype is None:
                abandon("this compares with an int of more than 64 bits")
            strong = Tracer.new(node_of(number, dtype))
            return [strong if x is number else x for x in (a, b)]
    return [a, b]


def _power(base: Any, given: Any, exponent: Any, dtype: DType, shape: Any, exact: bool) -> Node:
    graph = current().graph
    if isinstance(given, Number) and derive(SPECIAL_EXPONENTS.__contains__, given):
        given = exponent = fixed(given)
    x, y = node_of(base, dtype, shape), node_of(exponent, dtype, shape)
    if is_scalar(given) and not isinstance(given, Number) and given == 0.5 and not exact and _takes_roots(dtype):
        return graph.map(ops.of(np.sqrt), dtype, x)
    if kind(dtype) == "c":
        return complexes.power(x, y, given)
    if kind(dtype) == "i" and 0 not in shape:
        if is_scalar(given):
            if given < 0:
                raise _negative_power()
        elif kind(lift(exponent).dtype) == "i":
            raise_if(lift(exponent) < 0, _negative_power)
    return graph.map(ops.of(np.power), dtype, x, y)


def _negative_power() -> Exception:
    return ValueError("Integers to negative integer powers are not allowed.")


@cache
def _takes_roots(dtype: DType) -> bool:
    """Whether this NumPy computes ``np.power(x, 0.5)`` as a square root, which differs from pow at -inf."""
    with np.errstate(all="ignore"):
        return kind(dtype) == "f" and bool(np.isnan(np.power(np.full(2, -np.inf, dtype), dtype.type(0.5))[0]))


@implements(np.divmod)
def divmod_(a: Any, b: Any) -> tuple[Any, Any]:
    return call(np.floor_divide, a, b), call(np.remainder, a, b)


@implements(np.where)
def where(condition: Any, *choices: Any) -> Tracer:
    if not choices:
        return lift(condition).nonzero()  # type: ignore[no-any-return]
    (a, b), condition = operands(*choices), lift(condition)
    dtype = native(np.result_type(sample(a), sample(b)))
    # Unlike a ufunc, np.where wraps a Python int that does not fit.
    a, b = (lift(x) if weak_type(x) is int and kind(dtype) in "iu" else x for x in (a, b))
    shape = broadcast_shapes(*map(dims_of, (condition, a, b)))
    nodes = node_of(condition, BOOL, shape), node_of(a, dtype, shape), node_of(b, dtype, shape)
    return Tracer.new(current().graph.map(ops.WHERE, dtype, *nodes), result_order([condition, a, b], len(shape)))


@implements(np.clip)
def clip_between(a: Any, a_min: Any = UNSET, a_max: Any = UNSET, out: Any = None, **options: Any) -> Any:
    """It takes both of `a_min` and `a_max`, or else any of `min` and `max`."""
    return clip(a, out=out, **options) if a_min is a_max is UNSET else clip(a, a_min, a_max, out, **options)


@implements("clip")
def clip(a: Any, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
    a, low, high = lift(a), min, max
    if kind(a.dtype) in "iu":  # a Python int beyond the dtype's range is no limit
        low = None if weak_type(low) is int and not fits(low, a.dtype) and low < 0 else low
        high = None if weak_type(high) is int and not fits(high, a.dtype) and high > 0 else high
    if low is None or high is None:
        ufunc, limits = (
            (np.maximum, [low]) if low is not None else (np.minimum, [high]) if high is not None else (np.positive, [])
        )
        return call(ufunc, a, *limits, out=out, **options)
    return call(np._core.umath.clip, a, low, high, out=out, **options)  # type: ignore[attr-defined]


@implements(np.round, np.around, "round")
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, decimals = lift(a), fixed(decimals)
    if kind(a.dtype) in "iu" and decimals >= 0 and out is None:
        kept = np.round(sample := np.zeros([1] * a.ndim, a.dtype), decimals)
        return a if kept is sample else a.copy("A") if type(kept) is np.ndarray else a[()]
    if a.dtype.kind != "f" or not -22 <= decimals <= 22:
        abandon(f"rounding {a.dtype} to {decimals} decimals is not compiled")
    if decimals == 0:
        return call(np.rint, a, out=out)
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return deliver(rounded.node, a.order("A"), out)


@implements(np.copyto)
def copyto(dst: Tracer, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    [src] = operands(src)
    np.copyto(np.zeros((), dst.dtype), sample(src), casting)
    mask = None if where is True else lift(where).astype(BOOL, casting="safe")
    if type(src) is Tracer and dst.ndim and src.cell is dst.cell and src.node is dst.node:
        return  # NumPy has nothing to do, and checks no more
    src = without_leading_ones(src, dst.ndim)
    require_broadcast(dims_of(src), dst.dims)
    value = node_of(src, dst.dtype, dst.dims)
    if mask is not None:
        require_broadcast(mask.dims, dst.dims)
        value = current().graph.map(ops.WHERE, value.dtype, node_of(mask, BOOL, dst.dims), value, dst.node)
    dst.write(value)


@implements("conj", "conjugate")
def conjugate(a: Tracer) -> Any:
    return call(np.conjugate, a) if a.dtype.kind == "c" else a


# Operators


def _operate(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    for x, other in ((a, b), (b, a)):
        if ufunc is np.multiply and type(x) is Tracer and x.is_scalar and isinstance(other, REPEATABLE):
            return NotImplemented
    if is_number(a) and is_number(b) and (is_mixed(a) or is_mixed(b)):
        return distribute(partial(_operate, ufunc), a, b)
    if weak_type(a) is complex and b.is_scalar and b.dtype.type is np.float64:  # it is a float to complex.__mul__
        return binary(next(name for name, each in ARITHMETIC.items() if each is ufunc), a, b)
    if ufunc is np.multiply and is_number(a) and is_number(b):
        options["on_scalars"] = True
    if ufunc is np.power and type(a) is Tracer:
        if a.is_scalar and not dims_of(b):
            options["on_scalars"] = True
        elif type(b) is Scalar and a.dtype == BOOL:
            b.refuse()
        elif (
            weak_type(b) in (int, float) and type(b) is not Scalar
        ):  # the operator has short cuts, and some change the dtype
            inexact = a.dtype.kind in "fc"
            if weak_type(b) is int and (b == 2 or (inexact and b == -1)):
                return call(np.square if b == 2 else np.reciprocal, a, **options)
            if inexact and weak_type(b) is float and b == 0.5:
                return call(np.sqrt, a, **options)
    return call_ufunc(ufunc, "__call__", a, b, **options)


def _methods(ufunc: np.ufunc) -> tuple[Callable[..., Any], ...]:
    def forward(self: Tracer, other: Any) -> Any:
        return _operate(ufunc, self, other)

    def reflected(self: Tracer, other: Any) -> Any:
        return _operate(ufunc, other, self)

    def in_place(self: Tracer, other: Any) -> Any:
        return forward(self, other) if self.is_scalar else _operate(ufunc, self, other, out=self)

    return traced(forward), traced(reflected), traced(in_place)


for _name, _ufunc in ARITHMETIC.items():
    for _prefix, _method in zip(("", "r", "i"), _methods(_ufunc)):
        setattr(Tracer, f"__{_prefix}{_name}__", _method)
for _name, _ufunc in COMPARISONS.items():
    setattr(Tracer, f"__{_name}__", _methods(_ufunc)[0])
for _name, _ufunc in UNARY.items():
    setattr(Tracer, f"__{_name}__", traced(lambda self, ufunc=_ufunc: call(ufunc, self, on_scalars=self.is_scalar)))
