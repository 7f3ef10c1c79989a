"""Integer operations as NumPy defines them for every input, where the machine would trap or leave it open."""

from collections.abc import Callable

from stridewise.codegen import Vec, maximum, minimum, where
from stridewise.codegen.vec import suffix_of, type_of
from stridewise.codegen.vmath.floats import builder, patch, shifter, trunc
from stridewise.layout.dtypes import BOOL, F32, F64, U8, integer, kind


def _signed(x: Vec) -> bool:
    return kind(x.dtype) == "i"


def compare(relation: Callable[[Vec, Vec], Vec], a: Vec, b: Vec) -> Vec:
    """NumPy compares int64 with uint64 by value: a negative number is below every unsigned one."""
    if a.dtype == b.dtype:
        return relation(a, b)
    x, y = a.bits(signed=False), b.bits(signed=False)
    if _signed(a):
        return where(a < 0, relation(x.like(0), x.like(1)), relation(x, y))
    return where(b < 0, relation(x.like(1), x.like(0)), relation(x, y))


def sign(x: Vec) -> Vec:
    return where(x < 0, -1, (x != 0).to(x.dtype))


def left_shift(x: Vec, count: Vec) -> Vec:
    width = 8 * x.dtype.itemsize
    return where(count.bits(signed=False) < width, x << (count & (width - 1)), 0)


def right_shift(x: Vec, count: Vec) -> Vec:
    width, steps = 8 * x.dtype.itemsize, count.bits(signed=False)
    shifted = x >> minimum(steps, width - 1).view(x.dtype)
    return shifted if _signed(x) else where(steps < width, shifted, 0)


def bitwise_count(x: Vec) -> Vec:
    return abs(x).apply("ctpop").to(U8)


def leading_zeros(x: Vec) -> Vec:
    name = f"llvm.ctlz.{suffix_of(x.dtype, x.lanes)}"
    return x.k.intrinsic(name, x.dtype, x.lanes, x, builder(x).const(False, BOOL))  # false: zero is not poison


def _quotient(a: Vec, b: Vec) -> Vec:
    """Rounded towards zero, for a `b` that is neither 0 nor -1.

    Vector units divide only floats, which give the right whole part while they have a few bits to spare.
    """
    if b.is_constant or min(a.lanes, a.k.target.lanes(a.dtype.itemsize)) <= 2:  # two scalar divisions are quicker
        return a.quotient(b)
    if a.dtype.itemsize < 8:
        real = F32 if a.dtype.itemsize < 4 else F64
        return (a.to(real) / b.to(real)).to(a.dtype)
    # Adding to this float's bits converts an int64, for which only AVX-512 has an instruction.
    origin = builder(a).const(shifter(a), F64, a.lanes)
    x, y = ((v + origin.view(a.dtype)).view(F64) - origin for v in (a, b))
    near = (trunc(x / y) + origin).view(a.dtype) - origin.view(a.dtype)
    lift = 1 << 50 if _signed(a) else 0
    rare = (((a + lift) | (b + lift)).bits(signed=False) >> 51) != 0
    return patch(near, rare, Vec.quotient, a, b)


def _high_product(a: Vec, b: Vec) -> Vec:
    """The upper half of an unsigned product. Vector units multiply 64 bits only by halves."""
    if (size := a.dtype.itemsize) < 8:
        wide = integer(2 * size, signed=False)
        return ((a.to(wide) * b.to(wide)) >> 8 * size).to(a.dtype)
    (a0, a1), (b0, b1) = ((x & 0xFFFFFFFF, x >> 32) for x in (a, b))
    middle = a1 * b0 + ((a0 * b0) >> 32)
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (middle & 0xFFFFFFFF)) >> 32)


def _by_one_number(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """Floor quotient and remainder, for a divisor with one lane: a multiplication by its reciprocal.

    With n bits, ``(2**n - 1) // d`` falls short of ``2**n / d`` by at most 1, so the quotient is short by at most 1.
    A negative dividend is complemented first: ``a // d == ~(~a // d)``.
    """
    size = maximum(abs(b).bits(signed=False), 1)
    reciprocal = size.like(-1).quotient(size).splat(a.lanes)
    flip, x = a.like(0), a
    if _signed(a):  # a // -d is -a // d, and the least integer is its own negation but counts as positive
        minus = b >> (8 * a.dtype.itemsize - 1)
        x = (a ^ minus) - minus
        flip = (x & ~(a & minus)) >> (8 * a.dtype.itemsize - 1)
    x = (x ^ flip).bits(signed=False)
    short = _high_product(x, reciprocal)
    quotient = where(x - short * size >= size, short + 1, short).view(a.dtype) ^ flip
    keep = where(b == 0, b, -1)
    return quotient & keep, (a - quotient * b) & keep


def _one_divisor(a: Vec, b: Vec) -> Vec | None:
    """LLVM multiplies for a constant by itself, but for 64 bits it does so a lane at a time."""
    is_wide = a.k.target.lanes(a.dtype.itemsize) > 2
    return b.scalar if is_wide and (a.dtype.itemsize == 8 or not b.is_constant) else None


def _divide(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """Quotient and remainder as in C; both are 0 for a zero `b`, and the least integer over -1 is itself."""
    minus_one = b == -1 if _signed(b) else b != b
    safe = b if b.number not in (None, 0, -1) else where((b == 0) | minus_one, 1, b)
    quotient = _quotient(a, safe)
    return where(b == 0, 0, where(minus_one, -a, quotient)), a - quotient * safe


def _exponent_of_two(b: Vec) -> int | None:
    number = int(b.number or 0)
    return number.bit_length() - 1 if number > 0 and number.bit_count() == 1 else None


def _disagree(rest: Vec, b: Vec) -> Vec:
    return (rest != 0) & ((rest ^ b) < 0)


def quotient(a: Vec, b: Vec) -> Vec:
    return where(b == 0, -1, _divide(a, b)[0])


def fmod(a: Vec, b: Vec) -> Vec:
    return _divide(a, b)[1]


def floor_divide(a: Vec, b: Vec) -> Vec:
    if (shift := _exponent_of_two(b)) is not None:
        return a >> shift
    if (divisor := _one_divisor(a, b)) is not None:
        return _by_one_number(a, divisor)[0]
    quotient, rest = _divide(a, b)
    return quotient - _disagree(rest, b).to(a.dtype)


def remainder(a: Vec, b: Vec) -> Vec:
    if _exponent_of_two(b) is not None:
        return a & (b - 1)
    if (divisor := _one_divisor(a, b)) is not None:
        return _by_one_number(a, divisor)[1]
    rest = fmod(a, b)
    return where(_disagree(rest, b), rest + b, rest)


def gcd(a: Vec, b: Vec) -> Vec:
    k = builder(a)
    large, small = (k.var(abs(v).bits(signed=False)) for v in (a, b))
    with k.forever() as leave_if:
        x, y = large.value, small.value
        leave_if(~(y != 0).any())
        large.value, small.value = where(y == 0, x, y), fmod(x, y)
    return large.value.view(a.dtype)


def lcm(a: Vec, b: Vec) -> Vec:
    x, y, divisor = (v.bits(signed=False) for v in (abs(a), abs(b), gcd(a, b)))
    return (_divide(x, divisor)[0] * y).view(a.dtype)


def power(x: Vec, n: Vec) -> Vec:
    """By squaring, and wrapping round. A negative exponent gives some value; the caller must raise for it."""
    if n.number is not None and n.number >= 0:
        result = x.like(1)
        for digit in f"{int(n.number):b}":
            result = result * result * x if digit == "1" else result * result
        return result
    k = builder(x)
    product, base, left = k.var(x.like(1)), k.var(x), k.var(n.bits(signed=False))
    with k.forever() as leave_if:
        product.value = where((left.value & 1) != 0, product.value * base.value, product.value)
        base.value, left.value = base.value * base.value, left.value >> 1
        leave_if(~(left.value != 0).any())
    return product.value


def overflows(operation: str, a: Vec, b: Vec) -> Vec:
    pair = f"{{{a.type}, {type_of(BOOL, a.lanes)}}}"
    found = a.k.invoke(f"llvm.{operation}.with.overflow.{suffix_of(a.dtype, a.lanes)}", pair, a, b)
    return a.k.assign(BOOL, a.lanes, f"extractvalue {pair} {found}, 1")
