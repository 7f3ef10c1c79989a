"""Elementwise ops. Most are a row of a table: the kinds of element that the op takes, and its function."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from stridewise.frontends.stablehlo.site import Site, rule
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import DOUBLE, PRED, SINGLE, Element, element
from stridewise.graph import ops

Function = Callable[..., Tensor]

MOST_ULPS = 4
_ULPS = {"sqrt": 0, "cbrt": 1, "exponential": 2, "log": 2, "log_plus_one": 2, "rsqrt": 2}  # see docs/numerics.md
_WITHIN_ONE = "sine", "cosine", "tanh", "logistic"  # so an absolute tolerance bounds their error in ulps


def define(unary: dict[str, tuple[str, Function]], binary: dict[str, tuple[str, Function]]) -> None:
    for table, form in ((unary, _unary), (binary, _binary)):
        for name, (kinds, function) in table.items():
            rule(name, pointwise=True)(partial(form, kinds, function))


def _unary(kinds: str, function: Function, site: Site, x: Tensor) -> Tensor:
    site.of_kind(kinds, x)
    if x.kind == "f" and x.element.bits < 64 and _accuracy(site)[0] != "DEFAULT":
        return function(x.to(DOUBLE)).to(x.element)
    if x.element.part == DOUBLE:
        _require_tolerance(site, _ULPS.get(site.op.name, MOST_ULPS) if x.kind == "f" else MOST_ULPS)
    return function(x).rounded()


def _accuracy(site: Site) -> tuple[str, float]:
    """The mode of `result_accuracy`, and the error that it allows in an f64, in units in the last place."""
    if "result_accuracy" not in site.attributes:
        return "DEFAULT", 0
    asked = site.within("result_accuracy")
    allowed = max(asked.real("ulps", 0.0), asked.real("rtol", 0.0) * 2**52)
    if site.op.name in _WITHIN_ONE:
        allowed = max(allowed, asked.real("atol", 0.0) * 2**52)
    return asked.choice("mode", "DEFAULT", "HIGHEST", "TOLERANCE", default="DEFAULT"), allowed


def _require_tolerance(site: Site, ulps: int) -> None:
    """A narrower type is computed in f64 and rounded, which nothing could better. For f64 there is nothing wider."""
    mode, allowed = _accuracy(site)
    reason = f"result_accuracy asks for more than can be promised, which is {ulps} ulps in f64"
    site.require(mode != "TOLERANCE" or allowed >= ulps, reason)


def _binary(kinds: str, function: Function, site: Site, a: Tensor, b: Tensor) -> Tensor:
    site.of_kind(kinds, a, b)
    return function(a, b).rounded()


def ufunc(op: np.ufunc, result: Element | None = None) -> Function:
    return lambda x, *others: x.map(op, *others, result=result)


def widely(function: Function) -> Function:
    """Computed in f32 or better, or in complex<f64>, and rounded once."""

    def wide(x: Tensor) -> Tensor:
        return x.to(element("complex<f64>")) if x.kind == "c" else x.widened()

    return lambda x, *others: function(wide(x), *map(wide, others)).to(x.element)


# Where the specification differs from NumPy


def _absolute(x: Tensor) -> Tensor:
    return x.map(np.absolute, result=x.element.part)


def _sign(x: Tensor) -> Tensor:
    if x.kind == "c":
        return x.equals(0).pick(x, x / _absolute(x).to(x.element))
    return x.equals(0).pick(x, x.map(np.sign)) if x.kind == "f" else x.map(np.sign)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a.map(ops.QUOTIENT, b) if a.kind in "iu" else widely(operator.truediv)(a, b)


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    return a.map(np.fmod, b) if a.kind == "f" else b.equals(0).pick(a, a.map(np.fmod, b))


def _power(a: Tensor, b: Tensor) -> Tensor:
    if a.kind != "i":
        return widely(ufunc(np.power))(a, b)
    vanishes = (b < 0) & abs(a).differs(1)
    return vanishes.pick(0, a.map(np.power, (b < 0).pick(b & 1, b)))


def _extreme(op: np.ufunc, of_zeros: Function, a: Tensor, b: Tensor) -> Tensor:
    """As in IEEE 754, -0.0 is less than 0.0."""
    plain = a.map(op, b)
    if a.kind != "f" or a.number or b.number:
        return plain
    if a.element.is_narrow:
        return _extreme(op, of_zeros, a.called(SINGLE), b.called(SINGLE)).called(a.element)
    if op is np.maximum and any(x.number == 0 and not np.signbit(x.number) for x in (a, b)):
        return plain + 0.0
    return a.equals(b).pick(of_zeros(a.bits(), b.bits()).from_bits(a.element), plain)


maximum = partial(_extreme, np.maximum, operator.and_)
minimum = partial(_extreme, np.minimum, operator.or_)


def _round_away(x: Tensor) -> Tensor:
    whole = x.map(np.trunc)
    return whole + (abs(x - whole) >= 0.5).to(x.element).map(np.copysign, x)


def _logistic(x: Tensor) -> Tensor:
    return x.map(ops.EXPIT) if x.kind == "f" else 1 / (1 + (-x).exp())


def _log_plus_one(x: Tensor) -> Tensor:
    """NumPy adds 1 to a complex number first, which loses a small one. |1 + x|² - 1 needs no such sum."""
    if x.kind == "f":
        return x.map(np.log1p)
    a, b = x.real, x.imag
    near = (a * (a + 2) + b * b).map(np.log1p) * 0.5
    size = (abs(a) + abs(b) < 0.5).pick(near, (a + 1).map(np.hypot, b).log())
    return size.map(ops.COMPLEX, b.map(np.arctan2, a + 1), result=x.element)


def _cube_root(x: Tensor) -> Tensor:
    return x.map(np.cbrt) if x.kind == "f" else x.map(np.power, 1 / 3)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    if y.kind == "f":
        return y.map(np.arctan2, x)
    i = Tensor.full(y.b, 1j, y.element)
    return -i * ((x + i * y) / (x * x + y * y).sqrt()).log()


def _shift_arithmetic(x: Tensor, count: Tensor) -> Tensor:
    signed = element(f"i{x.element.bits}")
    return (x.to(signed) >> count.to(signed)).to(x.element)


def _leading_zeros(x: Tensor) -> Tensor:
    bits = x.bits()
    return (bits.map(ops.LEADING_ZEROS) - (bits.element.bits - x.element.bits)).to(x.element)


define(
    unary={
        "abs": ("ifc", _absolute),
        "cbrt": ("fc", widely(_cube_root)),
        "ceil": ("f", ufunc(np.ceil)),
        "cosine": ("fc", widely(ufunc(np.cos))),
        "count_leading_zeros": ("iu", _leading_zeros),
        "exp2": ("fc", widely(ufunc(np.exp2))),
        "exponential": ("fc", widely(ufunc(np.exp))),
        "exponential_minus_one": ("fc", widely(ufunc(np.expm1))),
        "floor": ("f", ufunc(np.floor)),
        "is_finite": ("f", ufunc(np.isfinite, PRED)),
        "log": ("fc", widely(ufunc(np.log))),
        "log2": ("fc", widely(ufunc(np.log2))),
        "log_plus_one": ("fc", widely(_log_plus_one)),
        "logistic": ("fc", widely(_logistic)),
        "negate": ("iufc", operator.neg),
        "not": ("biu", operator.invert),
        "popcnt": ("iu", lambda x: x.bits().map(np.bitwise_count, result=x.element)),
        "round_nearest_afz": ("f", widely(_round_away)),
        "round_nearest_even": ("f", ufunc(np.rint)),
        "rsqrt": ("fc", widely(lambda x: 1 / x.sqrt())),
        "sign": ("ifc", widely(_sign)),
        "sine": ("fc", widely(ufunc(np.sin))),
        "sqrt": ("fc", widely(ufunc(np.sqrt))),
        "tan": ("fc", widely(ufunc(np.tan))),
        "tanh": ("fc", widely(ufunc(np.tanh))),
    },
    binary={
        "add": ("biufc", operator.add),
        "and": ("biu", operator.and_),
        "atan2": ("fc", widely(_atan2)),
        "divide": ("iufc", _divide),
        "maximum": ("biufc", maximum),
        "minimum": ("biufc", minimum),
        "multiply": ("biufc", operator.mul),
        "or": ("biu", operator.or_),
        "power": ("iufc", _power),
        "remainder": ("iuf", _remainder),
        "shift_left": ("iu", operator.lshift),
        "shift_right_arithmetic": ("iu", _shift_arithmetic),
        "shift_right_logical": ("iu", lambda x, count: (x.bits() >> count.bits()).to(x.element)),
        "subtract": ("iufc", operator.sub),
        "xor": ("biu", operator.xor),
    },
)


# Choosing

RELATIONS: dict[str, Function] = {
    "EQ": Tensor.equals,
    "NE": Tensor.differs,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}
_COMPARE_TYPES = {"b": ["UNSIGNED"], "u": ["UNSIGNED"], "i": ["SIGNED"], "f": ["FLOAT", "TOTALORDER"], "c": ["FLOAT"]}


def total_order(x: Tensor) -> Tensor:
    """Integers that are ordered as these floats are in IEEE 754's totalOrder."""
    bits, sign = x.bits(), 1 << x.element.bits - 1
    return bits ^ (bits >= sign).pick(2 * sign - 1, bits.like(sign))


@rule("compare", pointwise=True)
def compare(site: Site, a: Tensor, b: Tensor) -> Tensor:
    site.alike(a, b)
    relation = RELATIONS[site.choice("comparison_direction", *RELATIONS)]
    if site.choice("compare_type", *_COMPARE_TYPES[a.kind], "NOTYPE", default="NOTYPE") == "TOTALORDER":
        a, b = total_order(a), total_order(b)
    return relation(a, b)


@rule("select", pointwise=True, scalars=(0,), moves=True)
def select(site: Site, which: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    site.of_kind("b", which)
    site.alike(yes, no)
    return which.pick(yes, no)


@rule("clamp", pointwise=True, scalars=(0, 2))
def clamp(site: Site, low: Tensor, x: Tensor, high: Tensor) -> Tensor:
    site.alike(low, x, high)
    return minimum(maximum(x, low), high)
