"""Complex terms as pairs of real ones, so that a back end needs only real arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from stridewise.graph import ops
from stridewise.graph.nodes import Map, Node, Op, Reduce, Scan
from stridewise.layout.dtypes import BOOL, F64, DType
from stridewise.loopir.kernel import Affine, Apply, Constant, Fold, Kernel, Load, Store, Term, Terms, pruned, with_args


@dataclass(frozen=True, eq=False)
class Real:
    """A real term, with operators."""

    terms: Terms
    number: int

    @property
    def dtype(self) -> DType:
        return self.terms.list[self.number].dtype

    def like(self, value: float) -> Real:
        return Real(self.terms, self.terms.add(Constant(self.dtype, np.array(value, self.dtype).tobytes())))

    def __call__(self, op: str, *others: Real | float, dtype: DType | None = None) -> Real:
        args = [x if isinstance(x, Real) else self.like(x) for x in others]
        return Real(self.terms, self.terms.apply(op, dtype or self.dtype, self.number, *(x.number for x in args)))

    def test(self, op: str, *others: Real | float) -> Real:
        return self(op, *others, dtype=BOOL)

    def choose(self, a: Real, b: Real) -> Real:
        return self("where", a, b, dtype=a.dtype)

    def __add__(self, other: Real | float) -> Real:
        return self("add", other)

    def __sub__(self, other: Real) -> Real:
        return self("subtract", other)

    def __mul__(self, other: Real | float) -> Real:
        return self("multiply", other)

    def __truediv__(self, other: Real) -> Real:
        return self("divide", other)

    def __neg__(self) -> Real:
        return self("negative")

    def __abs__(self) -> Real:
        return self("absolute")

    def __and__(self, other: Real) -> Real:
        return self("logical_and", other)

    def __or__(self, other: Real) -> Real:
        return self("logical_or", other)


Parts = Sequence[Real]


def _multiply(op: Op, a: Real, b: Real, c: Real, d: Real) -> Parts:
    """As this NumPy rounds it on this CPU, since an iteration such as ``z * z + c`` magnifies the last bit."""
    ac, bd, ad, bc = _unrounded_products(op, a.dtype)
    real = a("fma", c, -(b * d)) if ac else (-b)("fma", d, a * c) if bd else a * c - b * d
    imag = a("fma", d, b * c) if ad else b("fma", c, a * d) if bc else a * d + b * c
    return real, imag


@cache
def _unrounded_products(op: Op, part: DType) -> tuple[bool, ...]:
    """Which of ac, bd, ad and bc go into a fused multiply-add. ``(1 + eps) * (1 - eps) - 1`` is 0 unless one does."""
    up, down = 1 + float(np.finfo(part).eps), 1 - float(np.finfo(part).eps)
    left, right = [up + 1j, 1 + up * 1j] * 2, [down + 1j, 1 + down * 1j, -1 + down * 1j, down - 1j]
    found = op.function(*(np.array(x, np.result_type(part, 1j)) for x in (left, right)))
    return tuple(bool(x) for x in (*found.real[:2], *found.imag[2:]))


def _absolute(a: Real, b: Real) -> Parts:
    """NumPy's loop scales by the larger part. An infinite one wins, even beside a NaN."""
    larger, smaller = abs(a)("maximum", abs(b)), abs(a)("minimum", abs(b))
    ratio = larger.test("equal", 0).choose(larger, smaller / larger)
    square = ratio("fma", ratio, 1) if _absolute_fuses(a.dtype) else ratio * ratio + 1
    return [(a.test("isinf") | b.test("isinf")).choose(a.like(np.inf), square("sqrt") * larger)]


@cache
def _absolute_fuses(part: DType) -> bool:
    ratios = np.linspace(0, 1, 200, dtype=part)
    return not np.array_equal(abs(1 + 1j * ratios), np.sqrt(ratios * ratios + 1))


def _ordered(relation: str, a: Real, b: Real, c: Real, d: Real) -> Parts:
    """By the real parts, and then by the imaginary ones. A NaN in either makes it false."""
    first = a.test(relation.removesuffix("_equal"), c) & b.test("equal", b) & d.test("equal", d)
    return [first | (a.test("equal", c) & b.test(relation, d))]


def _divide(a: Real, b: Real, c: Real, d: Real) -> Parts:
    """Smith's method, which does not overflow on the way. A zero divisor divides each part, as in NumPy."""
    flat, zero = abs(c).test("greater_equal", abs(d)), c.test("equal", 0) & d.test("equal", 0)
    major, minor = flat.choose(c, d), flat.choose(d, c)
    ratio = minor / major
    scale = major.like(1) / zero.choose(abs(c), major + minor * ratio)
    real, imag = flat.choose(a + b * ratio, a * ratio + b), flat.choose(b - a * ratio, b * ratio - a)
    return zero.choose(a, real) * scale, zero.choose(b, imag) * scale


def _exp(a: Real, b: Real) -> Parts:
    """exp(a) comes in two halves where it alone would overflow, and a real number stays real."""
    large = a.test("greater", 80)
    first = large.choose(a * 0.5, a)("exp")
    second = large.choose(first, a.like(1))
    vanishes, explodes = a.test("equal", -np.inf), a.test("equal", np.inf)
    lost = b.test("isfinite").test("logical_not")
    angle = (lost & vanishes).choose(b.like(0), b)
    real, imag = angle("cos") * first * second, angle("sin") * first * second
    return (lost & explodes).choose(a, real), b.test("equal", 0).choose(b, imag)


def _scaled(a: Real, b: Real) -> tuple[Real, Real]:
    """A power of two whose square brings the parts well clear of overflow and of subnormals; and the larger part."""
    larger, limits = abs(a)("maximum", abs(b)), np.finfo(a.dtype)
    small = larger.test("less", float(limits.tiny / limits.eps)).choose(a.like(float(1 / limits.eps)), a.like(1))
    return larger.test("greater", float(limits.max / 4)).choose(a.like(0.5), small), larger


def _sqrt(a: Real, b: Real) -> Parts:
    scale, _ = _scaled(a, b)
    x, y = abs(a) * scale * scale, abs(b) * scale * scale
    major = ((x + x("hypot", y)) * 0.5)("sqrt") / scale
    minor = major.test("equal", 0).choose(major, abs(b) / (major * 2))
    steep, left = b.test("isinf"), a.test("less", 0)
    real, imag = left.choose(minor, major), left.choose(major, minor)
    return steep.choose(abs(b), real), steep.choose(b, imag("copysign", b))


def _log(a: Real, b: Real) -> Parts:
    """Near the unit circle the real part is small, and log1p keeps its digits."""
    scale, larger = _scaled(a, b)
    smaller = abs(a)("minimum", abs(b))
    near = ((larger + -1) * (larger + 1) + smaller * smaller)("log1p") * 0.5
    far = (a * scale)("hypot", b * scale)("log") - scale("log")
    return (larger.test("greater", 0.5) & larger.test("less", 2)).choose(near, far), b("arctan2", a)


def _hyperbolic(first: str, second: str, a: Real, b: Real) -> Parts:
    """sinh or cosh. As in `_exp`, a large factor comes in two halves, and the axes map to the axes."""
    large = abs(a).test("greater", 80)
    half = large.choose(abs(a) * 0.5, a.like(0))("exp")

    def part(name: str, wave: Real) -> Real:
        sign = a.like(0.5)("copysign", a) if name == "sinh" else a.like(0.5)
        factor = large.choose(sign * half, a(name))
        product = wave * factor * half
        return (product.test("isnan") & (factor.test("equal", 0) | wave.test("equal", 0))).choose(a.like(0), product)

    explodes = a.test("isinf") & b.test("isfinite").test("logical_not")
    return explodes.choose(abs(a), part(first, b("cos"))), part(second, b("sin"))


def _sin(a: Real, b: Real) -> Parts:
    real, imag = _hyperbolic("sinh", "cosh", -b, a)
    return imag, -real


def _tanh(a: Real, b: Real) -> Parts:
    """As sinh(2a) + i sin(2b) over cosh(2a) + cos(2b), in half angles so that nothing cancels."""
    large, lost = abs(a).test("greater", 40), b.test("isfinite").test("logical_not")
    angle = (large & lost).choose(b.like(0), b)
    sine, cosine, sinh = angle("sin"), angle("cos"), a("sinh")
    below = sinh * sinh + cosine * cosine
    real = large.choose(a.like(1)("copysign", a), sinh * a("cosh") / below)
    imag = sine * cosine * large.choose((abs(a) * -2)("exp") * 4, a.like(1) / below)
    return a.test("equal", 0).choose(a, real), b.test("equal", 0).choose(b, imag)


def _tan(a: Real, b: Real) -> Parts:
    real, imag = _tanh(-b, a)
    return imag, -real


def _power(a: Real, b: Real, c: Real, d: Real) -> Parts:
    """exp(w log z), as the C library has it, with NumPy's answers where z or w is zero."""
    if a.dtype != F64:  # exp magnifies the error of its argument, so work that out with digits to spare
        return [part("cast", dtype=a.dtype) for part in _power(*(x("cast", dtype=F64) for x in (a, b, c, d)))]
    real, imag = _exp(*_multiply(ops.SCALAR_MULTIPLY, c, d, *_log(a, b)))
    one, zero = c.test("equal", 0) & d.test("equal", 0), a.test("equal", 0) & b.test("equal", 0)
    edge = c.test("greater", 0).choose(a.like(0), a.like(np.nan))
    return one.choose(a.like(1), zero.choose(edge, real)), one.choose(a.like(0), zero.choose(edge, imag))


# Each row takes the parts of its operands, one after another, and gives those of its result. Then comes its cost.
RULES: dict[str, tuple[Callable[..., Parts], int]] = {
    "add": (lambda a, b, c, d: (a + c, b + d), 2),
    "subtract": (lambda a, b, c, d: (a - c, b - d), 2),
    "multiply": (partial(_multiply, ops.MULTIPLY), 6),
    "scalar_multiply": (partial(_multiply, ops.SCALAR_MULTIPLY), 6),
    "square": (lambda a, b: _multiply(ops.MULTIPLY, a, b, a, b), 5),
    "divide": (_divide, 30),
    "reciprocal": (lambda a, b: _divide(a.like(1), a.like(0), a, b), 30),
    "negative": (lambda a, b: (-a, -b), 2),
    "positive": (lambda a, b: (a, b), 0),
    "conjugate": (lambda a, b: (a, -b), 1),
    "absolute": (_absolute, 24),
    "scalar_absolute": (lambda a, b: (a("c_hypot", b),), 100),
    "exp": (_exp, 90),
    "sqrt": (_sqrt, 70),
    "log": (_log, 150),
    "sinh": (partial(_hyperbolic, "sinh", "cosh"), 140),
    "cosh": (partial(_hyperbolic, "cosh", "sinh"), 140),
    "sin": (_sin, 140),
    "cos": (lambda a, b: _hyperbolic("cosh", "sinh", -b, a), 140),
    "tanh": (_tanh, 140),
    "tan": (_tan, 140),
    "power": (_power, 250),
    "rint": (lambda a, b: (a("rint"), b("rint")), 2),
    "real": (lambda a, b: (a,), 0),
    "imag": (lambda a, b: (b,), 0),
    "complex": (lambda a, b: (a, b), 0),
    "where": (lambda pick, a, b, c, d: (pick.choose(a, c), pick.choose(b, d)), 2),
    "equal": (lambda a, b, c, d: (a.test("equal", c) & b.test("equal", d),), 3),
    "not_equal": (lambda a, b, c, d: (a.test("not_equal", c) | b.test("not_equal", d),), 3),
    **{name: (partial(_ordered, name), 7) for name in ("less", "less_equal", "greater", "greater_equal")},
    "isnan": (lambda a, b: (a.test("isnan") | b.test("isnan"),), 3),
    "isinf": (lambda a, b: (a.test("isinf") | b.test("isinf"),), 5),
    "isfinite": (lambda a, b: (a.test("isfinite") & b.test("isfinite"),), 5),
}


def involved(node: Node) -> bool:
    return any(x.dtype.kind == "c" for x in (node, *node.operands))


def refusal(node: Node) -> str | None:
    """Why a node with complex values can't be computed in pairs."""
    fits = node.name in ((*RULES, "cast", "copy") if isinstance(node, Map) else ("add",))
    return None if fits or not isinstance(node, Map | Reduce | Scan) else f"complex {node.name} has no kernel"


def cost(op: str) -> int:
    return RULES[op][1] if op in RULES else 2


def apply(op: str, dtype: DType, parts: Parts) -> Parts:
    return _cast(parts, dtype) if op == "cast" else RULES[op][0](*parts)


def as_pairs(kernel: Kernel) -> Kernel:
    if not any(term.dtype.kind == "c" for term in kernel.terms):
        return kernel
    terms = Terms()
    parts: list[Parts] = []
    for term in kernel.terms:
        args = [part for arg in term.args for part in parts[arg]]
        if isinstance(term, Apply) and (term.dtype.kind == "c" or len(args) > len(term.args)):
            parts.append(apply(term.op, term.dtype, args))
        else:
            parts.append([Real(terms, terms.add(half)) for half in _halves(term, [arg.number for arg in args])])
    stores = [
        Store(stored, at, (part.number, *(parts[arg][0].number for arg in store.args[1:])), store.op)
        for store in kernel.stores
        for part, (stored, at) in zip(parts[store.args[0]], _places(store.stored, store.at))
    ]
    return pruned(replace(kernel, terms=tuple(terms.list), stores=tuple(stores)))


def _half(dtype: DType) -> DType:
    return np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}")


def _places(stored: DType, at: Affine) -> list[tuple[DType, Affine]]:
    if stored.kind != "c":
        return [(stored, at)]
    return [(_half(stored), replace(at, offset=at.offset + offset)) for offset in (0, stored.itemsize // 2)]


def _halves(term: Term, args: Sequence[int]) -> list[Term]:
    if term.dtype.kind != "c":
        return [with_args(term, args)]
    half = _half(term.dtype)
    if isinstance(term, Constant):
        return [Constant(half, term.data[: half.itemsize]), Constant(half, term.data[half.itemsize :])]
    if isinstance(term, Load):
        return [Load(stored, at, tuple(args)) for stored, at in _places(term.stored, term.at)]
    assert isinstance(term, Fold)
    places = [at for _, at in _places(term.dtype, term.at)] if term.at else [None, None]
    return [Fold(half, term.op, (arg,), term.loops, at) for arg, at in zip(args, places)]


def _cast(parts: Parts, dtype: DType) -> Parts:
    if dtype == BOOL:
        return [parts[0].test("not_equal", 0) | parts[1].test("not_equal", 0)]
    each = _half(dtype) if dtype.kind == "c" else dtype
    real, *imag = (part if part.dtype == each else part("cast", dtype=each) for part in parts)
    return [real, *(imag or [real.like(0)])] if dtype.kind == "c" else [real]
