"""The `math` module and `round`, on numbers that are not known until a call runs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import converted, fail_if, fail_if_lost, node_as
from stridewise.frontends.numpy.numbers import Scalar, derive, is_scalar
from stridewise.frontends.numpy.scalars import apply, distribute, is_number, test
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Node

_RENAMED = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "pow": "power"}
_RENAMED |= {"asinh": "arcsinh", "acosh": "arccosh", "atanh": "arctanh"}
_TOTAL = "tanh atan atan2 asinh cbrt fabs copysign erf degrees radians".split()  # noqa: SIM905
_PARTIAL = "exp exp2 expm1 log1p sinh cosh asin acos acosh atanh pow".split()  # noqa: SIM905
# Those whose errors one comparison of the argument finds.
_REFUSED: dict[str, tuple[Any, ...]] = {
    "sqrt": (np.less, 0),
    "sin": (np.isinf,),
    "cos": (np.isinf,),
    "tan": (np.isinf,),
}
_REFUSED |= dict.fromkeys(("log2", "log10"), (np.less_equal, 0))


def _register(function: Any, on_numbers: Callable[..., Any]) -> None:
    def call(*args: Any) -> Any:
        if all(map(is_scalar, args)) or not all(is_number(x) or (type(x) is Tracer and not x.ndim) for x in args):
            return derive(function, *args)
        return distribute(on_numbers, *args)

    IMPLEMENTATIONS[function] = traced(call)


def _double(x: Any) -> Node:
    return node_as(x if is_scalar(x) and x.__class__ is not complex else converted(float, x), float)


def _real(name: str, *args: Any) -> Any:
    nodes = [*map(_double, args)]
    ufunc = ops.ERF if name == "erf" else getattr(np, _RENAMED.get(name, name))
    if len(nodes) != getattr(ufunc, "nin", 1):
        raise TypeError(f"{name} takes another number of arguments")
    result = apply(ufunc, *nodes)
    if name in _REFUSED:
        relation, *limit = _REFUSED[name]
        fail_if(relation, nodes[0], *limit)
    elif name in _PARTIAL:
        fail_if_lost(result, *nodes)
        if name in ("asin", "acos", "atanh"):
            fail_if(np.isinf, nodes[0])
        elif name in ("log1p", "acosh"):
            fail_if(np.equal, nodes[0], -math.inf)
    return Scalar.of(float, result)


def _log(x: Any, base: Any = None) -> Any:
    if base is not None:
        return _log(x) / _log(base)
    fail_if(np.less_equal, node := _double(x), 0)
    return Scalar.of(float, apply(np.log, node))


def _fmod(x: Any, y: Any) -> Any:
    fail_if(np.isinf, _double(x))
    fail_if(np.equal, _double(y), 0)
    return Scalar.of(float, apply(np.fmod, _double(x), _double(y)))


def _hypot(first: Any, *others: Any) -> Any:
    result = functools.reduce(
        functools.partial(apply, np.hypot), map(_double, others), apply(np.absolute, _double(first))
    )
    return Scalar.of(float, result)


def _whole(ufunc: np.ufunc, x: Any) -> Any:
    if x.__class__ in (bool, int):
        return x + 0
    return converted(int, Scalar.of(float, apply(ufunc, _double(x))))


def _integer(x: Any) -> Any:
    if np.dtype(x.__class__).kind not in "iu" and x.__class__ is not bool:
        raise TypeError("an integer is required")
    return x if is_scalar(x) else converted(int, x)


def _isqrt(x: Any) -> Any:
    """The float's root is at most one too large."""
    fail_if(np.less, node_as(x := _integer(x), int), 0)
    root = converted(int, Scalar.of(float, apply(np.sqrt, node_as(x, float))))
    return root - (root * root > x)


def _gcd(a: Any, b: Any) -> Any:
    return Scalar.of(int, apply(np.gcd, *(node_as(abs(_integer(x)), int) for x in (a, b))))


def _round(x: Any, digits: Any = None) -> Any:
    if type(x) is Tracer and digits is not None:
        return x.round(digits)
    if digits is not None:
        x.refuse()  # Python rounds the exact decimal expansion
    return converted(int, x) if np.dtype(x.__class__).kind in "iu" else _whole(np.rint, x)


for _name in (*_TOTAL, *_PARTIAL, *_REFUSED):
    _register(getattr(math, _name), functools.partial(_real, _name))
for _name in ("floor", "ceil"):
    _register(getattr(math, _name), functools.partial(_whole, getattr(np, _name)))
for _name in ("isnan", "isinf", "isfinite"):
    _register(getattr(math, _name), lambda x, name=_name: Scalar.of(bool, test(getattr(np, name), _double(x))))
for _function, _own in (
    (math.log, _log),
    (math.fmod, _fmod),
    (math.hypot, _hypot),
    (math.isqrt, _isqrt),
    (math.gcd, _gcd),
):
    _register(_function, _own)
_register(math.trunc, lambda x: _whole(np.trunc, x) if isinstance(x, int | float) else math.trunc(x.concrete()))


@traced
def _rounded(x: Any, digits: Any = None) -> Any:
    if type(x) is Tracer and (not x.is_scalar or x.dtype.kind not in "iuf" or x.is_constant()):
        return round(x.concrete(), digits)
    return distribute(lambda x: _round(x, digits), x)


Scalar.__round__ = Tracer.__round__ = _rounded  # type: ignore[attr-defined]
