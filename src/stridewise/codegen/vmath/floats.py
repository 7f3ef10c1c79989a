"""The anatomy of float32 and float64 lanes: signs, rounding and exponents, each by the target's best means."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import inf, nan
from typing import cast

from stridewise.codegen import Builder, Operand, Vec, concatenate, fma, where
from stridewise.layout.dtypes import BOOL, U8, integer


def fraction_bits(x: Vec) -> int:
    return 23 if x.dtype.itemsize == 4 else 52


def bias(x: Vec) -> int:
    return 127 if x.dtype.itemsize == 4 else 1023


def sign_mask(x: Vec) -> int:
    return 1 << (8 * x.dtype.itemsize - 1)


def builder(x: Vec) -> Builder:
    return cast(Builder, x.k)


def polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    """Lowest power first. The small terms of a long one run as two chains, even and odd, for half the latency."""
    if len(coefficients) > 8:
        square = x * x
        rest = fma(_horner(square, coefficients[4::2]), x, _horner(square, coefficients[3::2]))
        return _horner(x, [*coefficients[:3], rest])
    return _horner(x, coefficients)


def _horner(x: Vec, coefficients: Sequence[Operand]) -> Vec:
    *rest, second, top = coefficients
    return reduce(lambda total, each: fma(total.abreast(), x, each), reversed(rest), fma(top, x, second))


# Signs. These work on bits, so on half types too.


def signbit(x: Vec) -> Vec:
    return x.bits() < 0


def copysign(x: Vec, sign: Vec) -> Vec:
    return ((x.bits() & ~sign_mask(x)) | (sign.bits() & sign_mask(x))).view(x.dtype)


def flip_sign(x: Vec, sign: Vec) -> Vec:
    """`x`, negated where the top bit of `sign` is set."""
    return (x.bits() ^ (sign.bits() & sign_mask(x))).view(x.dtype)


# Rounding


def shifter(x: Vec) -> float:
    """Adding this to a small number rounds it to an integer, which the sum's low bits then hold."""
    return 1.5 * (1 << fraction_bits(x))


def nearest(x: Vec, factor: float = 1) -> Vec:
    """The integer nearest to ``x * factor``, which must be well below the shifter."""
    return (x + shifter(x) if factor == 1 else fma(x, factor, shifter(x))) - shifter(x)


def rint(x: Vec) -> Vec:
    if x.k.target.rounds:
        return x.apply("roundeven")
    size, whole = abs(x), 1 << fraction_bits(x)
    return where(size < whole, flip_sign(size + whole - whole, x), x)


def floor(x: Vec) -> Vec:
    if x.k.target.rounds:
        return x.apply("floor")
    near = rint(x)
    return near - where(near > x, x.like(1), 0)


def ceil(x: Vec) -> Vec:
    return x.apply("ceil") if x.k.target.rounds else -floor(-x)


def trunc(x: Vec) -> Vec:
    return x.apply("trunc") if x.k.target.rounds else flip_sign(floor(abs(x)), x)


# Exponents


def power_of_two(n: Vec) -> Vec:
    """``2**n``, for a whole `n` in the range of normal exponents."""
    return ((n + (shifter(n) + bias(n))).bits() << fraction_bits(n)).view(n.dtype)


def scale(x: Vec, n: Vec) -> Vec:
    """``x * 2**n`` rounded once, for `x` near 1 and a whole `n` up to nearly twice the range of exponents."""
    if x.k.target.has("avx512f"):
        return _avx512("scalef", x, n)
    both = (n + (shifter(n) + 2 * bias(n))).bits(signed=False)
    half = both >> 1
    first, second = ((part << fraction_bits(x)).view(x.dtype) for part in (half, both - half))
    return x * first * second


def decompose(x: Vec) -> tuple[Vec, Vec]:
    """`m` in [3/4, 3/2) and `e` with ``x = m * 2**e``. Unless 0 < x < inf, ``log2(m) + e`` is still ``log2(x)``."""
    if x.k.target.has("avx512f"):
        m = _avx512("getmant", x, control=0b1111)  # this interval, and NaN for a negative x
        return m, _avx512("getexp", x) - _avx512("getexp", m)
    shift = fraction_bits(x)
    subnormal = x < 2.0 ** (1 - bias(x))
    bits = where(subnormal, x * 2.0**shift, x).bits(signed=False) + (1 << (shift - 1))  # from 3/2 up, this carries
    m = ((bits & ((1 << shift) - 1)) + x.like(0.75).bits(signed=False)).view(x.dtype)
    field = ((bits >> shift) | x.like(2.0**shift).bits(signed=False)).view(x.dtype)
    e = field - (2.0**shift + bias(x)) - where(subnormal, x.like(shift), 0)
    return m, where(x > 0, where(x < inf, e, x), where(x == 0, x.like(-inf), nan))


def _avx512(name: str, *args: Vec, control: int | None = None) -> Vec:
    """An instruction that LLVM offers only at the width of a register, on any number of lanes."""
    k, dtype, lanes = builder(args[0]), args[0].dtype, args[0].lanes
    width = min(max(lanes, 16 // dtype.itemsize), 64 // dtype.itemsize)
    bits = 8 * width * dtype.itemsize
    callee = f"llvm.x86.avx512.mask.{name}.p{'s' if dtype.itemsize == 4 else 'd'}.{bits}"
    unmasked = [k.const(0, dtype, width), k.const(-1, integer(max(width // 8, 1)))]
    options = [*([] if control is None else [k.const(control, integer(4))]), *unmasked]
    if bits == 512:
        options.append(k.const(4, integer(4)))  # the current rounding mode
    if lanes < width:
        padded = [x.shuffle(i % lanes for i in range(width)) for x in args]
        return k.intrinsic(callee, dtype, width, *padded, *options).shuffle(range(lanes))
    pieces = zip(*(x.split(width) for x in args))
    return concatenate([k.intrinsic(callee, dtype, width, *piece, *options) for piece in pieces])


# Rare lanes


def libm(name: str, *args: Vec) -> Vec:
    """A function of the C library, on one lane."""
    return builder(args[0]).call(name + "f" * (args[0].dtype.itemsize == 4), *args, returns=args[0].dtype)


def each_lane(name: str, *args: Vec) -> Vec:
    """A function of the C library, on all lanes in turn."""
    x = args[0]
    if x.lanes == 1:
        return libm(name, *args)
    return patch(x, builder(x).const(True, BOOL, x.lanes), lambda *scalars: libm(name, *scalars), *args)


def patch(result: Vec, rare: Vec, scalar: Callable[..., Vec], *args: Vec) -> Vec:
    """`result`, with each `rare` lane replaced by ``scalar(*args)``, in a loop that is off the hot path."""
    k, patched = builder(result), builder(result).var(result)
    if result.lanes == 1:
        with k.when(rare, likely=False):
            patched.value = scalar(*args)
        return patched.value
    with k.when(rare.any(), likely=False):
        values = [result, rare.to(U8), *args]
        slots = [k.stack(x.lanes * x.dtype.itemsize) for x in values]
        for x, slot in zip(values, slots):
            k.store(x, slot)
        with k.loop(0, result.lanes) as lane:
            wanted, *scalars = (
                k.load(slot, lane * x.dtype.itemsize, x.dtype) for x, slot in zip(values[1:], slots[1:])
            )
            with k.when(wanted != 0):
                k.store(scalar(*scalars), slots[0], lane * result.dtype.itemsize)
        patched.value = k.load(slots[0], 0, result.dtype, result.lanes)
    return patched.value
