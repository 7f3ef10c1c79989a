"""The judge of ``--mode=C``: oneDNN's formula in float64, sharing no code with the library.

It works on intervals. A step that a right implementation could round widens the interval by that much, and a step
that is exact does not. So integer problems, ties included, have one right answer.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from stridewise.layout.dtypes import F32, F64, DType

Array = NDArray[Any]

ELTWISE: dict[str, Callable[..., Any]] = {
    "abs": lambda x: np.abs(x),
    "clip": lambda x, alpha, beta: np.minimum(np.maximum(x, alpha), beta),
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * (np.exp(x) - 1)),
    "exp": lambda x: np.exp(x),
    "gelu_erf": lambda x: x / 2 * np.vectorize(math.erfc, otypes=[F64])(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "hardsigmoid": lambda x, alpha, beta: np.maximum(0, np.minimum(1, alpha * x + beta)),
    "hardswish": lambda x, alpha, beta: x * np.maximum(0, np.minimum(1, alpha * x + beta)),
    "linear": lambda x, alpha, beta: alpha * x + beta,
    "log": lambda x: np.log(x),
    "logistic": lambda x: (1 + np.tanh(x / 2)) / 2,
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "pow": lambda x, alpha, beta: alpha * np.power(x, beta),
    "relu": lambda x, alpha: np.where(x > 0, x, alpha * x),
    "round": lambda x: np.rint(x),
    "soft_relu": lambda x, alpha: (np.maximum(alpha * x, 0) + np.log1p(np.exp(-np.abs(alpha * x)))) / alpha,
    "sqrt": lambda x: np.sqrt(x),
    "square": lambda x: x**2,
    "swish": lambda x, alpha: x * (1 + np.tanh(alpha * x / 2)) / 2,
    "tanh": lambda x: np.tanh(x),
}
# Where those that dip below zero are least. An interval round that point has its least value inside it.
_DIPS: dict[Callable[..., Any], Callable[..., float]] = {
    ELTWISE["gelu_erf"]: lambda: -0.7517915247,
    ELTWISE["gelu_tanh"]: lambda: -0.7524614221,
    ELTWISE["hardswish"]: lambda alpha, beta: -beta / (2 * alpha or 1),
    ELTWISE["mish"]: lambda: -1.1924312145,
    ELTWISE["swish"]: lambda alpha: -1.2784645428 / (alpha or 1),
}
_ROUNDED_ONCE = ("abs", "clip", "relu", "round", "sqrt", "square")

BINARY: dict[str, Callable[..., Any]] = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "min": lambda x, y: np.minimum(x, y),
    "max": lambda x, y: np.maximum(x, y),
    "eq": lambda x, y: x == y,
    "ne": lambda x, y: x != y,
    "lt": lambda x, y: x < y,
    "le": lambda x, y: x <= y,
    "gt": lambda x, y: x > y,
    "ge": lambda x, y: x >= y,
    "prelu": lambda x, y: np.where(x > 0, x, x * y),
    "select": lambda x, y, condition: np.where(condition, x, y),
}


def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


def value_range(dtype: DType) -> tuple[float, float]:
    describe: Callable[[DType], Any] = ml_dtypes.iinfo if is_integer(dtype) else ml_dtypes.finfo
    return float(describe(dtype).min), float(describe(dtype).max)


@dataclass(frozen=True)
class Interval:
    """Where right answers lie, if steps are rounded to `precision`. NaN is right too where `undefined` holds."""

    low: Array
    high: Array
    undefined: Array | bool
    precision: DType

    def through(self, function: Callable[..., Any], *args: Any, slack: Any = 0.0) -> Interval:
        """A function may turn or jump at zero, at its first argument, or at its dip."""
        dips = [_DIPS[function](*args)] if function in _DIPS else []
        turns = [np.clip(point, self.low, self.high) for point in (0, *args[:1], *dips)]
        values = [np.asarray(function(x, *args), F64) for x in (self.low, self.high, *turns)]
        undefined = reduce(np.logical_or, map(np.isnan, values), self.undefined)
        return self._rounded(reduce(np.fmin, values) - slack, reduce(np.fmax, values) + slack, undefined)

    def plus(self, other: Interval) -> Interval:
        return self._rounded(self.low + other.low, self.high + other.high, self.undefined | other.undefined)

    def _rounded(self, low: Array, high: Array, undefined: Array | bool) -> Interval:
        down, up = low.astype(self.precision), high.astype(self.precision)
        down = np.where(down > low, np.nextafter(down, -np.inf), down)
        up = np.where(up < high, np.nextafter(up, np.inf), up)
        return Interval(down.astype(F64), up.astype(F64), undefined, self.precision)

    def bounds(self, dtype: DType) -> tuple[Array, Array]:
        """The least and the greatest right answer, once stored as `dtype`."""

        def stored(x: Array) -> Array:
            if is_integer(dtype):
                return np.clip(np.rint(x), *value_range(dtype)).astype(F64)
            has_infinity = np.isinf(np.array(np.inf).astype(dtype).astype(F64))
            return (x if has_infinity else np.clip(x, *value_range(dtype))).astype(dtype).astype(F64)

        return stored(self.low), stored(self.high)


def expected(a: Array, b: Array, dtype: DType, attributes: Mapping[str, Any]) -> Interval:
    """`attributes` are named as `stridewise.matmul` names them, and a sum comes with the array that it adds."""

    def wide(name: str, default: float) -> Array:
        return np.asarray(attributes.get(name, default)).astype(F64)

    def along_k(name: str, default: float, axis: int) -> Array:
        x = wide(name, default)
        return x.repeat(a.shape[-1] // x.shape[axis], axis) if x.ndim and x.shape[axis] > 1 else x

    def constant(x: Any) -> Interval:
        x = np.asarray(x).astype(F64)
        return Interval(x, x, False, precision).through(np.positive)

    doubles, whole = F64 in (a.dtype, b.dtype), is_integer(a.dtype) and is_integer(b.dtype)
    precision = F64 if doubles or (dtype.kind in "iu" and dtype.itemsize == 4) else F32
    left, right = a.astype(F64) - along_k("a_zero_point", 0, -1), b.astype(F64) - along_k("b_zero_point", 0, -2)
    scales = [along_k("a_scale", 1, -1), along_k("b_scale", 1, -2)]
    if scales[0].shape[-1:] not in ((), (1,)) or scales[1].shape[-2:-1] not in ((), (1,)):  # they vary along K
        left, right, scales, whole = left * scales[0], right * scales[1], [], False
    if whole:  # float64 is exact below 2**53, and far quicker than int64
        exact = a.shape[-1] * np.abs(left).max(initial=0) * np.abs(right).max(initial=0) < 2.0**53
        y = constant(left @ right if exact else left.astype(np.int64) @ right.astype(np.int64))
    else:
        # Rounding errors of random signs add up as a random walk does.
        unit = float(np.finfo(F64 if doubles else F32).eps)
        error = unit * (4 + 2 * math.sqrt(a.shape[-1])) * (np.sqrt(left**2 @ right**2) + np.abs(left @ right))
        y = constant(left @ right).through(np.positive, slack=error)
    for scale in scales:
        y = y.through(np.multiply, scale)
    y = y.plus(constant(wide("bias", 0)))

    for name, *args in attributes.get("post_ops", ()):
        if name == "sum":
            scale, zero, old = args
            y = y.plus(constant(old).through(np.subtract, zero).through(np.multiply, scale))
        elif name == "linear":
            y = y.through(np.multiply, args[0]).through(np.add, args[1])
        elif name in BINARY:
            y = y.through(BINARY[name], *(np.asarray(x).astype(F64) for x in args))
        else:
            size = 1 + sum(np.nan_to_num(np.abs(x), posinf=0) for x in (y.high, ELTWISE[name](y.high, *args)))
            slack = 0.0 if name in _ROUNDED_ONCE else 8 * float(np.finfo(precision).eps) * size
            y = y.through(ELTWISE[name], *args, slack=slack)
    return y.through(np.divide, wide("out_scale", 1)).through(np.add, wide("out_zero_point", 0))


def dynamic_scales(y: Interval, groups: tuple[int, ...], mode: str, dtype: DType, own: DType) -> tuple[Array, Array]:
    """The least and the greatest right scale, of the type `own`, for each group of a result of `dtype`."""
    sizes = np.maximum(np.maximum(y.low, -y.high), 0), np.maximum(-y.low, y.high)
    split = [n for extent, group in zip(y.low.shape, groups) for n in (extent // group, group)]
    low, high = (x.reshape(split).max(axis=tuple(range(1, len(split), 2))) for x in sizes)
    top = value_range(dtype)[1]
    if mode == "mx":  # OCP's rule: both are first rounded down to powers of two
        low, high, top = (2.0 ** np.floor(np.log2(x)) for x in (low, high, top))
    bounds = Interval(low, high, False, F32).through(np.divide, top).bounds(own)
    least = float(ml_dtypes.finfo(own).smallest_subnormal)  # type: ignore[no-untyped-call]
    return np.maximum(bounds[0], least), np.maximum(bounds[1], least)
