"""Elementwise ops. Their operands are broadcast, and computed in the type of the result."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from stridewise.frontends.aten.call import Call, broadcast, raise_if, rule
from stridewise.frontends.stablehlo.tensor import Operand, Tensor
from stridewise.frontends.stablehlo.types import PRED
from stridewise.graph import ops
from stridewise.graph.nodes import Op

Formula = Callable[..., Tensor]


def _op(op: Op | np.ufunc) -> Formula:
    return lambda x, *others: x.map(op, *others)


def _elementwise(formula: Formula) -> Formula:
    return lambda call, *args: formula(*broadcast(*map(call.wide, args)))


def _scaled(x: Tensor, alpha: Tensor) -> Tensor:
    return x if alpha.number == 1 else x * alpha


def _rounding(ufunc: np.ufunc) -> Formula:
    return lambda x: x.map(ufunc) if x.kind == "f" else x


def _division_by_zero() -> Exception:
    return RuntimeError("ZeroDivisionError")


def _division(op: Op | np.ufunc) -> Formula:
    def divide(a: Tensor, b: Tensor) -> Tensor:
        if a.kind != "f" and not b.number:
            raise_if(b.equals(0), _division_by_zero)
        return a.map(op, b)

    return divide


def _power(x: Tensor, y: Tensor) -> Tensor:
    if x.kind == "f":
        return _SPECIAL_POWERS[float(y.number)](x) if y.number in _SPECIAL_POWERS else x.map(np.power, y)
    x.b.require(x.kind != "b" and (y.number is None or y.number >= 0), "this power of integers may be an error")
    inverse = abs(x).equals(1).pick((y & 1).equals(1).pick(x, 1), 0)
    return (y < 0).pick(inverse, x.map(np.power, y.map(np.maximum, 0)))


_SPECIAL_POWERS: dict[float, Formula] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: x.sqrt(),
    -0.5: lambda x: 1 / x.sqrt(),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}

_AS_IN_NUMPY = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "abs")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("maximum", "minimum", "fmax", "fmin", "hypot", "logaddexp", "logaddexp2")},
    **{f"bitwise_{name}.Tensor bitwise_{name}.Scalar": getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor")},
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Scalar __lshift__.Tensor": np.left_shift,
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Scalar __rshift__.Tensor": np.right_shift,
    "bitwise_not": np.invert,
    "neg": np.negative,
    "mul.Tensor mul.Scalar": np.multiply,
    "div.Tensor div.Scalar": np.divide,
    "copysign.Tensor copysign.Scalar": np.copysign,
    "erf": ops.ERF,
    "sigmoid": ops.EXPIT,
}

_FORMULAS: dict[str, Formula] = {
    **{names: _op(op) for names, op in _AS_IN_NUMPY.items()},
    **{name: _rounding(getattr(np, name)) for name in ("floor", "ceil", "trunc")},
    "round": _rounding(np.rint),
    "add.Tensor add.Scalar": lambda a, b, alpha: a + _scaled(b, alpha),
    "sub.Tensor sub.Scalar": lambda a, b, alpha: a - _scaled(b, alpha),
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": _division(np.remainder),
    "fmod.Tensor fmod.Scalar": _division(np.fmod),
    "pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar": _power,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.sqrt(),
    "sign": lambda x: x if x.kind == "b" else (x > 0).to(x.element) - (x < 0).to(x.element),  # that of NaN is 0
    "relu": lambda x: x.map(np.maximum, 0),
    "silu": lambda x: x / (1 + (-x).exp()),
    "leaky_relu": lambda x, slope: (x > 0).pick(x, x * slope),
    "elu": lambda x, alpha, scale, inner: (x <= 0).pick((x * inner).map(np.expm1) * (alpha * scale), x * scale),
    "hardtanh": Tensor.clip,
}
for _names, _formula in _FORMULAS.items():
    rule(_names)(_elementwise(_formula))


@rule("div.Tensor_mode div.Scalar_mode")
def divide(call: Call, a: Operand, b: Operand, rounding: str | None) -> Tensor:
    x, y = broadcast(call.wide(a), call.wide(b))
    if rounding == "floor" or (rounding and x.kind != "f"):
        return _division(np.floor_divide if rounding == "floor" else ops.QUOTIENT)(x, y)
    return call.wide(call.tensor(x / y)).map(np.trunc) if rounding else x / y


@rule("clamp clamp.Tensor")
def clamp(call: Call, x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    for op, bound in ((np.maximum, low), (np.minimum, high)):
        x = x if bound is None else _elementwise(_op(op))(call, x, bound)
    return x


@rule("gelu")
def gelu(call: Call, x: Tensor, approximate: str) -> Tensor:
    x = x.widened()
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is the sigmoid of 2u
        return x / (1 + ((x + 0.044715 * (x * x * x)) * -math.sqrt(8 / math.pi)).exp())
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).map(ops.ERF))


@rule("where.self")
def where(call: Call, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    return Tensor.pick(*broadcast(condition.to(PRED), call.tensor(yes), call.tensor(no)))


def _comparison(ufunc: np.ufunc) -> Formula:
    def compare(call: Call, *pair: Operand) -> Tensor:
        common = call.promoted
        a, b = broadcast(*(call.tensor(x, common).widened() for x in pair))
        return a.map(ufunc, b, result=PRED)

    return compare


def _logical(formula: Formula) -> Formula:
    return lambda call, *args: formula(*broadcast(*(x.to(PRED) for x in args)))


def _predicate(ufunc: np.ufunc) -> Formula:
    return lambda call, x: x.widened().map(ufunc, result=PRED)


_RELATIONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal
for _name, _ufunc in zip(("eq", "ne", "lt", "le", "gt", "ge"), _RELATIONS):
    rule(f"{_name}.Tensor {_name}.Scalar")(_comparison(_ufunc))
for _name in ("and", "or", "xor", "not"):
    rule(f"logical_{_name}")(_logical(_op(getattr(np, f"logical_{_name}"))))
for _name in ("isnan", "isinf", "signbit"):
    rule(_name)(_predicate(getattr(np, _name)))
