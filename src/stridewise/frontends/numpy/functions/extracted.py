"""Arithmetic on Python floats that come from arrays, such as ``float(x.sum()) / n`` and ``math.sqrt(v @ v)``.

It is float64 arithmetic, but for the errors that Python raises where NumPy gives an infinity or a NaN.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise.frontends.numpy.numbers import derive, is_scalar
from stridewise.frontends.numpy.operands import lift, node_of, raise_if, weak_type
from stridewise.frontends.numpy.trace import implements, traced
from stridewise.frontends.numpy.tracer import Choice, Extracted, Tracer
from stridewise.layout.dtypes import F64

MATH: dict[Any, np.ufunc] = {
    getattr(math, name): getattr(np, name) for name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tanh")
}


def _as_double(x: Any) -> Any:
    return Tracer.new(node_of(x, F64), scalar=True)


def _error_of(function: Callable[..., Any], *arrays: Any) -> Exception:
    try:
        function(*map(float, arrays))
    except (ArithmeticError, ValueError) as error:
        return error
    return OverflowError("math range error")  # the two libraries round to either side of the largest float


def _math(function: Callable[..., Any], *args: Any) -> Any:
    if len(args) != 1 or type(args[0]) not in (Tracer, Extracted):
        return derive(function, *args)
    x = args[0] if type(args[0]) is Extracted else args[0].extracted(float)
    if type(x) is not Extracted:
        return function(x)
    x = _as_double(x.array)
    y = MATH[function](x)
    raise_if((np.isnan(y) & ~np.isnan(x)) | (np.isinf(y) & np.isfinite(x)), partial(_error_of, function), x)
    return Extracted(y, float)


for _function in MATH:
    implements(_function)(partial(_math, _function))


def _binary(function: Callable[[Any, Any], Any], flip: bool) -> Callable[[Extracted, Any], Any]:
    def method(self: Extracted, other: Any) -> Any:
        if self.cls is not float:
            self.refuse()
        a, b = (other, self) if flip else (self, other)
        if type(other) is Tracer:
            return NotImplemented
        if weak_type(other) not in (int, float) and type(other) is not bool:
            if not is_scalar(other) or weak_type(other):
                self.refuse()
            return function(*(lift(x) if x is other else x for x in (a, b)))
        x, y = _as_double(a), _as_double(b)
        if function is operator.truediv and (type(b) is Extracted or not b):
            raise_if(y == 0, partial(_error_of, function), x, y)
        return Extracted(function(x, y), float)

    return traced(method)


def _unary(function: Callable[[Any], Any]) -> Callable[[Extracted], Any]:
    return lambda self: Extracted(function(_as_double(self)), float) if self.cls is float else self.refuse()


def _on_both_sides(function: Callable[[Any, Any], Any], flip: bool) -> Callable[[Choice, Any], Any]:
    def method(self: Choice, other: Any) -> Any:
        def apply(x: Any) -> Any:
            return function(other, x) if flip else function(x, other)

        if not is_scalar(other) or weak_type(other) not in (int, float):
            return apply(self.beside([other := lift(other)]))
        return Choice(self.condition, apply(self.scalar), apply(self.number))

    return traced(method)


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in ("", "r"):
        setattr(Extracted, f"__{_prefix}{_name}__", _binary(getattr(operator, _name), bool(_prefix)))
        setattr(Choice, f"__{_prefix}{_name}__", _on_both_sides(getattr(operator, _name), bool(_prefix)))
for _name in ("neg", "pos", "abs"):
    setattr(Extracted, f"__{_name}__", _unary(getattr(operator, _name)))
