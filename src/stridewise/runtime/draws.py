"""NumPy's distributions, as the C functions that its `Generator` exports for compiled code to call."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import numpy as np

from stridewise.layout.dtypes import DType
from stridewise.runtime import cpython, link

NEXT_DOUBLE = 24  # in a `bitgen_t`, whose first word is the state to call it with


@cache
def provided(name: str) -> str:
    """Let modules call one by its name."""
    function = getattr(ctypes.CDLL(np.random._generator.__file__), name)
    link.provide(name, ctypes.cast(function, ctypes.c_void_p).value or 0)
    return name


def draw(name: str, bitgen: int, dtype: DType, *args: Any) -> Any:
    """Call one from Python."""
    if name == "next_double":
        address, first = cpython.word(bitgen + NEXT_DOUBLE).value, cpython.word(bitgen).value
    else:
        address, first = link.address_of(provided(name)), bitgen
    result, *types = (np.ctypeslib.as_ctypes_type(each) for each in (dtype, *(x.dtype for x in args)))
    return ctypes.CFUNCTYPE(result, ctypes.c_void_p, *types)(address)(first, *(x.item() for x in args))
