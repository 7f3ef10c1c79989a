"""Element types. They are NumPy's own dtypes; bfloat16 is told by name, so that ml_dtypes need not be imported."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U16: DType = np.dtype(np.uint16)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)


@cache
def kind(dtype: DType) -> str:
    """NumPy's kind letter (b, i, u, f or c), with bfloat16 as a float. Empty for a type that is not ours."""
    if dtype.name == "bfloat16":
        return "f"
    widest = {"b": 1, "i": 8, "u": 8, "f": 8, "c": 16}.get(dtype.kind, 0)
    return dtype.kind if 0 < dtype.itemsize <= widest and dtype.type.__module__ == "numpy" else ""


def is_half(dtype: DType) -> bool:
    """Whether this is float16 or bfloat16, which are stored in 16 bits and computed in float32."""
    return dtype.itemsize == 2 and kind(dtype) == "f"


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder()


@cache
def integer(itemsize: int, signed: bool = True) -> DType:
    return np.dtype(f"{'i' if signed else 'u'}{itemsize}")


def holds_every(wide: DType, narrow: DType) -> bool:
    """Whether a cast from `narrow` to `wide` keeps every value. NumPy calls int64 to float64 safe; it is not."""
    if kind(narrow) in "iu" and kind(wide) in "fc" and narrow.itemsize == 8:
        return False
    return bool(np.can_cast(narrow, wide, "safe"))
