"""Casts between real dtypes, with the bits that ``astype`` gives.

Half types are converted here and not by LLVM, which would call routines that the process may lack.
"""

import numpy as np

from stridewise.codegen import Vec, minimum, where
from stridewise.codegen.vec import constant, type_of
from stridewise.codegen.vmath.floats import builder
from stridewise.layout.dtypes import BOOL, F16, F32, F64, I32, I64, U8, U16, U32, DType, integer, is_half, kind, native

_REBIAS = (127 - 15) << 23  # from a float16's exponent field to a float32's


def cast(x: Vec, dtype: DType) -> Vec:
    if x.dtype == dtype:
        return x
    if is_half(x.dtype):
        return (x.bits() & 0x7FFF) != 0 if dtype == BOOL else cast(_widen(x), dtype)
    if dtype == F16:
        return _to_float16(round_to_odd(x) if x.dtype == F64 else x.to(F32))
    if is_half(dtype):
        return _to_bfloat16(round_to_odd(x) if _rounds_once(x.dtype, dtype) else x.to(F32), dtype)
    if kind(x.dtype) == "f" and kind(dtype) in "iu":
        return _to_integer(x, dtype)
    if x.dtype == I64 and kind(dtype) == "f" and _converts_by_lanes(x):
        return _by_halves(x) if dtype == F64 else _through_int32(x, x.to(I32).to(I64) != x, dtype)
    return x.to(dtype)


def computable(x: Vec) -> Vec:
    """A half type as float32, in which its arithmetic is done; any other as it is."""
    return _widen(x) if is_half(x.dtype) else x


def _to_integer(x: Vec, dtype: DType) -> Vec:
    """Values a little out of range wrap round, as they do in NumPy on x86."""
    if dtype.itemsize < 4:
        return x.to(I32).to(dtype)
    if kind(dtype) == "u":
        return where(x < 0, x.to(integer(dtype.itemsize)).view(dtype), x.to(dtype))
    return _through_int32(x, ~(abs(x) < 2.0**31), dtype) if dtype == I64 and _converts_by_lanes(x) else x.to(dtype)


def _converts_by_lanes(x: Vec) -> bool:
    """Before AVX-512, x86 has no vector instruction between int64 and a float."""
    return x.lanes >= 4 and x.k.target.name == "avx2" and not x.is_constant and x.scalar is None


def _through_int32(x: Vec, is_too_large: Vec, dtype: DType) -> Vec:
    """Most int64s are indices or counts, and small."""
    k = builder(x)
    result = k.var(x.to(I32).to(dtype))
    with k.when(is_too_large.any(), likely=False):
        result.value = x.to(dtype)
    return result.value


def _by_halves(x: Vec) -> Vec:
    """Each half of an int64 becomes the fraction of a float64. Only their sum rounds."""
    bits = x.bits(signed=False) ^ (1 << 63)  # now 2**63 too large, and not negative
    low, high = ((half | _exponent(n)).view(F64) for half, n in ((bits & 0xFFFFFFFF, 52), (bits >> 32, 84)))
    return (high - (2.0**84 + 2.0**63 + 2.0**52)) + low


def _exponent(n: int) -> int:
    """The bits of the float64 ``2**n``."""
    return (1023 + n) << 52


def _half_type(x: Vec) -> str:
    return type_of(F32, x.lanes).replace("float", "half")


def _widen(x: Vec) -> Vec:
    if x.number is not None:
        return constant(x.k, x.number, F32, x.lanes)
    if x.dtype != F16:
        return (x.view(U16).to(U32) << 16).view(F32)
    if x.k.target.converts_half:
        half = x.k.assign(F16, x.lanes, f"bitcast {x} to {_half_type(x)}")
        return x.k.assign(F32, x.lanes, f"fpext {_half_type(x)} {half.name} to {type_of(F32, x.lanes)}")
    bits = x.bits().to(I32)
    size = bits & 0x7FFF
    normal = (size << 13) + where(size >= 0x7C00, size.like(2 * _REBIAS), _REBIAS)
    subnormal = (size.to(F32) * 2.0**-24).bits()
    return (where(size < 0x400, subnormal, normal) | (bits & (1 << 31))).view(F32)


def _rounds_once(source: DType, bfloat16: DType) -> bool:
    """Whether this cast needs care that float32 does not round first. Old versions of ml_dtypes let it."""
    if source.itemsize < 4 or source == F32:
        return False
    return float(np.array((1 << 25) + (1 << 17) + 1, source).astype(bfloat16)) > 1 << 25


def _drop(bits: Vec, count: int) -> Vec:
    """Clear the low bits, and set the next one if any was set. Rounding this further up is like rounding `bits`."""
    low = (1 << count) - 1
    return (bits | ((bits & low) + low)) & ~low


def round_to_odd(x: Vec) -> Vec:
    """A float32 that rounds to the same half value as `x` does."""
    if kind(x.dtype) != "f" and x.dtype.itemsize == 8:
        x = where(abs(x) >> 53 != 0, _drop(x, 12), x)
    return _drop(x.to(F64).bits(), 40).view(F64).to(F32)


def shift_to_even(bits: Vec, count: int) -> Vec:
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


def _to_float16(x: Vec) -> Vec:
    if x.k.target.converts_half:
        half = x.k.assign(F16, x.lanes, f"fptrunc {x} to {_half_type(x)}")
        return x.k.assign(F16, x.lanes, f"bitcast {_half_type(x)} {half.name} to {half.type}")
    size = minimum(abs(x), 65536)
    normal = shift_to_even(size.bits() - _REBIAS, 13)
    subnormal = (size + 0.5).bits() - x.like(0.5).bits()  # the sum's last place is float16's least step
    rounded = where(x != x, 0x7E00, where(size < 2.0**-14, subnormal, normal))
    return (rounded | ((x.bits() >> 16) & -0x8000)).to(U16).view(F16)


def _to_bfloat16(x: Vec, dtype: DType) -> Vec:
    return where(x != x, 0x7FC0, shift_to_even(x.bits(), 16)).to(U16).view(dtype)


# To and from memory


def carrier(stored: DType) -> DType:
    """The type in which elements travel to and from memory."""
    return U8 if stored == BOOL else native(stored)


def decode(raw: Vec, stored: DType) -> Vec:
    return raw != 0 if stored == BOOL else _swapped(raw, stored)


def encode(value: Vec, stored: DType) -> Vec:
    return value.to(U8) if stored == BOOL else _swapped(value, stored)


def _swapped(value: Vec, stored: DType) -> Vec:
    return value if stored.isnative else value.bits().apply("bswap").view(value.dtype)
