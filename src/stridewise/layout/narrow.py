"""The types of ml_dtypes that are narrower than 16 bits. An array of one has a byte for each element.

Nothing computes in them: they are decoded to float32 or to 8-bit integers, and results are encoded again.
"""

from typing import Literal, NamedTuple

from stridewise.layout.dtypes import F32, I8, U8, DType


class Minifloat(NamedTuple):
    """`specials` follows the suffixes of the types' names:

    - "ieee": the greatest exponent is for infinity and NaN;
    - "fn": there is no infinity, and the greatest code of each sign is NaN;
    - "fnuz": there is no infinity, and the code of -0 is NaN;
    - "finite": every code is a number;
    - "fnu": a bare exponent, with no sign and no zero. The greatest code is NaN.
    """

    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: Literal["ieee", "fn", "fnuz", "finite", "fnu"]


MINIFLOATS = {
    "float8_e5m2": Minifloat(5, 2, 15, "ieee"),
    "float8_e4m3": Minifloat(4, 3, 7, "ieee"),
    "float8_e3m4": Minifloat(3, 4, 3, "ieee"),
    "float8_e4m3fn": Minifloat(4, 3, 7, "fn"),
    "float8_e5m2fnuz": Minifloat(5, 2, 16, "fnuz"),
    "float8_e4m3fnuz": Minifloat(4, 3, 8, "fnuz"),
    "float8_e4m3b11fnuz": Minifloat(4, 3, 11, "fnuz"),
    "float8_e8m0fnu": Minifloat(8, 0, 127, "fnu"),
    "float6_e3m2fn": Minifloat(3, 2, 3, "finite"),
    "float6_e2m3fn": Minifloat(2, 3, 1, "finite"),
    "float4_e2m1fn": Minifloat(2, 1, 1, "finite"),
}
INTEGER_BITS = {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2}


def is_narrow(dtype: DType) -> bool:
    return dtype.name in MINIFLOATS or dtype.name in INTEGER_BITS


def limits(dtype: DType) -> tuple[float, float]:
    """The least and the greatest finite value of a narrow type."""
    if dtype.name in INTEGER_BITS:
        count = 1 << INTEGER_BITS[dtype.name]
        return (0, count - 1) if widened(dtype) == U8 else (-count // 2, count // 2 - 1)
    form = MINIFLOATS[dtype.name]
    steps = 1 << form.mantissa_bits
    special = {"ieee": steps, "fn": 1, "fnu": 1}.get(form.specials, 0)  # of the highest codes
    exponent, mantissa = divmod((steps << form.exponent_bits) - 1 - special, steps)
    greatest = 2.0 ** (exponent - form.bias) * (1 + mantissa / steps)
    return 2.0**-form.bias if form.specials == "fnu" else -greatest, greatest


def widened(dtype: DType) -> DType:
    """The dtype that holds a narrow one's values. Any other holds its own."""
    if dtype.name in INTEGER_BITS:
        return U8 if dtype.name.startswith("u") else I8
    return F32 if dtype.name in MINIFLOATS else dtype
