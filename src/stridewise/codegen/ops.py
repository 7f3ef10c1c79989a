"""NumPy's pointwise operations on lanes, one row each.

No row traps, hangs or gives poison on any input, since the idle lanes of a loop's tail hold anything.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf, pi

from stridewise.codegen import Vec, maximum, minimum, narrow, where
from stridewise.codegen.convert import cast, computable
from stridewise.codegen.vmath import exact, exponential, floats, integers, logarithm, powers, trigonometric
from stridewise.layout.dtypes import BOOL, F16, F32, DType, is_half, kind
from stridewise.layout.narrow import MINIFLOATS

Emit = Callable[..., Vec]


@dataclass(frozen=True)
class Impl:
    """How to compute an op, by the kind of its first operand. The result is then cast to the dtype asked for."""

    floats: Emit | None = None
    integers: Emit | None = None
    bools: Emit | None = None
    cost: int = 1  # vector instructions, roughly, for float32 or an integer
    double_cost: int | None = None  # for float64, if that differs
    on_bits: bool = False  # takes half types as they are, not widened to float32

    @property
    def is_transcendental(self) -> bool:
        """Only those need a longer polynomial for float64."""
        return self.double_cost is not None

    def emitter(self, dtype: DType) -> Emit | None:
        return {"f": self.floats, "i": self.integers, "u": self.integers, "b": self.bools}.get(kind(dtype))


def _same(x: Vec) -> Vec:
    return x


def _always(value: bool) -> Emit:
    return lambda x: floats.builder(x).const(value, BOOL, x.lanes)


def _any_kind(emit: Emit) -> Impl:
    return Impl(emit, emit, emit, on_bits=True)


def _logical(emit: Emit) -> Impl:
    return _any_kind(lambda *args: emit(*(cast(x, BOOL) for x in args)))


def _comparison(relation: Emit) -> Impl:
    return Impl(relation, partial(integers.compare, relation), relation)


def _rounding(emit: Emit) -> Impl:
    return Impl(emit, _same, _same)


def _function(emit: Emit, cost: int, double_cost: int) -> Impl:
    return Impl(emit, cost=cost, double_cost=double_cost)


def _absolute(x: Vec) -> Vec:
    return (x.bits() & 0x7FFF).view(x.dtype) if is_half(x.dtype) else abs(x)


def _negative(x: Vec) -> Vec:
    return (x.bits() ^ 0x8000).view(x.dtype) if is_half(x.dtype) else -x


def _extreme(greatest: bool) -> Emit:
    def emit(a: Vec, b: Vec) -> Vec:
        if a.dtype == F16:  # of two zeros, NumPy's float16 loops give the first
            a, b = b, a
        return exact.extreme(computable(a), computable(b), greatest)

    return emit


def _clip(greater: Emit, lesser: Emit) -> Emit:
    return lambda x, low, high: lesser(greater(x, low), high)


def _angle(numerator: float, denominator: float) -> Impl:
    return Impl(lambda x: x * (x.like(numerator) / denominator))  # NumPy divides the constants in the loop's own type


TABLE: dict[str, Impl] = {
    "cast": _any_kind(_same),
    "copy": _any_kind(_same),
    "bitcast": _any_kind(_same),
    "where": _any_kind(where),
    # Arithmetic
    "add": Impl(operator.add, operator.add, operator.or_),
    "subtract": Impl(operator.sub, operator.sub),
    "multiply": Impl(operator.mul, operator.mul, operator.and_),
    "add_overflows": Impl(integers=partial(integers.overflows, "sadd")),
    "subtract_overflows": Impl(integers=partial(integers.overflows, "ssub")),
    "multiply_overflows": Impl(integers=partial(integers.overflows, "smul")),
    "divide": Impl(operator.truediv, cost=6),
    "floor_divide": Impl(exact.floor_divide, integers.floor_divide, cost=30),
    "quotient": Impl(integers=integers.quotient, cost=24),
    "remainder": Impl(exact.remainder, integers.remainder, cost=22),
    "fmod": Impl(exact.fmod, integers.fmod, cost=18),
    "negative": Impl(_negative, operator.neg, on_bits=True),
    "positive": _any_kind(_same),
    "conjugate": _any_kind(_same),
    "absolute": _any_kind(_absolute),
    "fabs": Impl(_absolute, on_bits=True),
    "sign": Impl(exact.sign, integers.sign, cost=4, on_bits=True),
    "square": Impl(lambda x: x * x, lambda x: x * x),
    "reciprocal": Impl(lambda x: 1 / x, lambda x: 1 / x.to(F32), cost=6),
    "sqrt": Impl(lambda x: x.apply("sqrt"), cost=8),
    "gcd": Impl(integers=integers.gcd, cost=200),
    "lcm": Impl(integers=integers.lcm, cost=220),
    "deg2rad": _angle(pi, 180),
    "radians": _angle(pi, 180),
    "rad2deg": _angle(180, pi),
    "degrees": _angle(180, pi),
    "fma": Impl(exact.fused_multiply_add),
    "c_hypot": Impl(partial(floats.each_lane, "hypot"), cost=100),  # to the bit, as the `abs` of a complex scalar
    # Order
    "maximum": Impl(_extreme(greatest=True), maximum, operator.or_, cost=2, on_bits=True),
    "minimum": Impl(_extreme(greatest=False), minimum, operator.and_, cost=2, on_bits=True),
    "fmax": Impl(lambda a, b: where(a != a, b, maximum(b, a)), maximum, operator.or_, cost=2),
    "fmin": Impl(lambda a, b: where(a != a, b, minimum(b, a)), minimum, operator.and_, cost=2),
    "clip": Impl(
        _clip(partial(exact.extreme, greatest=True), partial(exact.extreme, greatest=False)),
        _clip(maximum, minimum),
        _clip(operator.or_, operator.and_),
        cost=4,
    ),
    "equal": _comparison(operator.eq),
    "not_equal": _comparison(operator.ne),
    "less": _comparison(operator.lt),
    "less_equal": _comparison(operator.le),
    "greater": _comparison(operator.gt),
    "greater_equal": _comparison(operator.ge),
    # Logic and bits
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": _logical(operator.invert),
    "bitwise_and": Impl(None, operator.and_, operator.and_),
    "bitwise_or": Impl(None, operator.or_, operator.or_),
    "bitwise_xor": Impl(None, operator.xor, operator.xor),
    "invert": Impl(None, operator.invert, operator.invert),
    "left_shift": Impl(integers=integers.left_shift, cost=2),
    "right_shift": Impl(integers=integers.right_shift, cost=2),
    "bitwise_count": Impl(integers=integers.bitwise_count, cost=8),
    "leading_zeros": Impl(integers=integers.leading_zeros, cost=8),
    # The parts of a float
    "rint": Impl(floats.rint),
    "floor": _rounding(floats.floor),
    "ceil": _rounding(floats.ceil),
    "trunc": _rounding(floats.trunc),
    "isnan": Impl(exact.isnan, _always(False), _always(False), on_bits=True),
    "isinf": Impl(lambda x: abs(x) == inf, _always(False), _always(False), cost=2),
    "isfinite": Impl(lambda x: abs(x) < inf, _always(True), _always(True), cost=2),
    "signbit": Impl(floats.signbit, on_bits=True),
    "copysign": Impl(floats.copysign, on_bits=True),
    "heaviside": Impl(exact.heaviside, cost=6),
    "nextafter": Impl(exact.nextafter, cost=18, on_bits=True),
    "spacing": Impl(exact.spacing, cost=22, on_bits=True),
    "ldexp": Impl(exact.ldexp, cost=16),
    # Narrow types
    **dict.fromkeys(("nibble", "nibble_for_int8"), Impl(integers=narrow.nibble, cost=2)),
    **{f"decoding of {name}": Impl(integers=partial(narrow.decode, form), cost=4) for name, form in MINIFLOATS.items()},
    **{
        f"encoding of {name}": Impl(partial(narrow.encode, form), cost=14)
        for name, form in MINIFLOATS.items()
        if form.specials != "fnu"
    },
    # Transcendental functions
    "power": Impl(powers.power, integers.power, cost=70, double_cost=80),
    "float_power": _function(powers.power, 70, 80),
    "cbrt": _function(powers.cbrt, 30, 35),
    "hypot": _function(powers.hypot, 24, 24),
    "exp": _function(exponential.exp, 14, 20),
    "exp2": _function(exponential.exp2, 12, 18),
    "expm1": _function(exponential.expm1, 20, 26),
    "sinh": _function(exponential.sinh, 24, 29),
    "cosh": _function(exponential.cosh, 23, 28),
    "tanh": _function(exponential.tanh, 22, 28),
    "scipy.expit": _function(exponential.expit, 21, 27),
    "scipy.erf": _function(exponential.erf, 32, 53),
    "log": _function(logarithm.log, 18, 22),
    "log2": _function(logarithm.log2, 21, 25),
    "log10": _function(logarithm.log10, 22, 26),
    "log1p": _function(logarithm.log1p, 28, 32),
    "arcsinh": _function(logarithm.arcsinh, 48, 52),
    "arccosh": _function(logarithm.arccosh, 44, 48),
    "arctanh": _function(logarithm.arctanh, 42, 46),
    "logaddexp": _function(logarithm.logaddexp, 52, 62),
    "logaddexp2": _function(logarithm.logaddexp2, 52, 62),
    "sin": _function(trigonometric.sin, 23, 29),
    "cos": _function(trigonometric.cos, 23, 29),
    "tan": _function(trigonometric.tan, 42, 48),
    "arcsin": _function(trigonometric.arcsin, 24, 32),
    "arccos": _function(trigonometric.arccos, 29, 37),
    "arctan": _function(trigonometric.arctan, 26, 39),
    "arctan2": _function(trigonometric.arctan2, 33, 46),
}


def apply(name: str, dtype: DType, *args: Vec) -> Vec:
    """The op's result as `dtype`. The operands have the types of the ufunc's loop, and one lane count."""
    if name == "bitcast":
        return args[0].view(dtype)
    op = TABLE[name]
    emit = op.emitter(args[0].dtype)
    assert emit is not None, refusal(name, [x.dtype for x in args], dtype)
    return cast(emit(*(args if op.on_bits else map(computable, args))), dtype)


def refusal(name: str, operands: Sequence[DType], result: DType) -> str | None:
    """Why `apply` can't compute this, or None if it can."""
    if name == "bitcast" and result.itemsize == 1:  # whatever the byte stands for
        return None
    if name not in TABLE:
        return f"the cpu back end has no {name}"
    for dtype in (*operands, result):
        if kind(dtype) in ("", "c"):
            return f"the cpu back end does not compute in {dtype}"
    return None if TABLE[name].emitter(operands[0]) else f"the cpu back end has no {name} for {operands[0]}"


def cost(name: str, dtype: DType) -> int:
    """Roughly how many vector instructions the op takes, by the dtype of its first operand."""
    op = TABLE[name]
    return op.double_cost if op.double_cost and dtype.itemsize == 8 else op.cost
