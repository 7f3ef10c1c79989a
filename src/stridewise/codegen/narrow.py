"""Floats of 8 bits or fewer to and from float32, with the bits that ml_dtypes gives; and 4-bit integers."""

from math import nan

from stridewise.codegen import Vec, minimum, where
from stridewise.codegen.convert import cast, round_to_odd, shift_to_even
from stridewise.layout.dtypes import F16, F32, F64, I8, I16, I32, U8, integer, kind
from stridewise.layout.narrow import Minifloat


def nibble(word: Vec, place: Vec) -> Vec:
    wide = word.to(integer(4, signed=kind(word.dtype) == "i"))
    return wide << (28 - 4 * place.to(wide.dtype) & 31) >> 28


def decode(form: Minifloat, code: Vec) -> Vec:
    if form.specials == "fnu":  # float32 has 2 ** -127 only as a subnormal
        wide = code.to(I32)
        return where(wide == 255, nan, where(wide == 0, 1 << 22, wide << 23).view(F32))
    width = form.exponent_bits + form.mantissa_bits
    if form.exponent_bits == 5 and form.specials == "ieee":  # the high byte of a float16
        return cast((code.to(I16) << 8).view(F16), F32)
    if form.exponent_bits == 5:  # to float16, its greatest exponent would mean infinity
        size = code.to(I32) & 127
        value = where(
            size < 4, size.to(F32) * 2.0 ** (-1 - form.bias), ((size << 21) + (127 - form.bias << 23)).view(F32)
        )
        return where(code == 128, nan, (value.bits() | code.to(I32) >> 7 << 31).view(F32))
    # As a float16 with the same exponent field, which makes subnormals come out right, and then rescaled.
    wide = code.view(I8).to(I16)
    half = wide << 10 - form.mantissa_bits if width == 7 else wide << 15 - width >> 5 - form.exponent_bits
    half = half & (-0x8000 | (1 << 10 + form.exponent_bits) - 1)
    if form.specials == "ieee":
        half = where(half & 0x7FFF >= (1 << form.exponent_bits) - 1 << 10, half | 0x7C00, half)
    elif form.specials == "fn":  # only the greatest code carries into the exponent's top bit, which makes it NaN
        half = half | half + (1 << 10 - form.mantissa_bits) & 0x4000
    elif form.specials == "fnuz":
        half = where(half == -0x8000, half | 0x7E00, half)
    return cast(half.view(F16), F32) * 2.0 ** (15 - form.bias)


def encode(form: Minifloat, x: Vec) -> Vec:
    """What is too large becomes infinity, or else NaN, or else the largest number."""
    x = round_to_odd(x) if x.dtype == F64 else x
    sign = 1 << form.exponent_bits + form.mantissa_bits
    size = minimum(abs(x), 2.0**20)
    normal = shift_to_even(size.bits() - (127 - form.bias << 23), 23 - form.mantissa_bits)
    step = x.like(2.0 ** (24 - form.bias - form.mantissa_bits))  # its last place is the least subnormal
    code = where(size < 2.0 ** (1 - form.bias), (size + step).bits() - step.bits(), normal)
    signs = x.bits() >> 31 & sign
    match form.specials:
        case "ieee":
            infinity = sign - (1 << form.mantissa_bits)
            code = where(x != x, infinity | 1 << form.mantissa_bits - 1, minimum(code, infinity)) | signs
        case "fn":
            code = minimum(code, sign - 1) | signs
        case "fnuz":
            code = where(code >= sign, sign, where(code == 0, code, code | signs))
        case _:  # NaN becomes a zero of the other sign
            code = where(x != x, signs ^ sign, minimum(code, sign - 1) | signs)
    return code.to(U8)
