"""Scalar ops. NumPy defines them: any ufunc is an op, and a few more are named here."""

import math
import operator
import sys
from functools import cache
from typing import Any

import numpy as np

from stridewise.graph.nodes import Op
from stridewise.layout.dtypes import DType, kind


@cache
def of(ufunc: np.ufunc) -> Op:
    """Other libraries' ufuncs get a prefix, so that none is mistaken for NumPy's of the same name."""
    name = ufunc.__name__
    for module, prefix in (("numpy._core.umath", ""), ("scipy.special", "scipy.")):
        if getattr(sys.modules.get(module), name, None) is ufunc:
            return Op(prefix + name, ufunc)
    return Op(f"ufunc.{name}", ufunc)


def _same(x: Any) -> Any:
    return x


def _complex(real: Any, imag: Any) -> Any:
    result = np.empty(real.shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


def _on_scalars(operation: Any) -> Any:
    return lambda *args: np.array([*map(operation, *(np.ravel(x) for x in args))]).reshape(np.shape(args[0]))


def _overflows(ufunc: np.ufunc) -> Op:
    """Whether the true result of two int64s lies outside 64 bits."""
    return Op(f"{ufunc.__name__}_overflows", lambda a, b: ufunc(a, b, dtype=object) != ufunc(a, b).astype(object))


def _quotient(a: Any, b: Any) -> Any:
    return np.where(b == 0, np.invert(np.zeros_like(a)), (a - np.fmod(a, b)) // b)


def _erf(x: Any) -> Any:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def _expit(x: Any) -> Any:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _leading_zeros(x: Any) -> Any:
    bits = np.array(x).view(f"u{x.itemsize}")
    for shift in (1, 2, 4, 8, 16, 32):
        bits |= bits >> shift
    return np.bitwise_count(~bits)


# A node's result is converted to its dtype, which is all there is to a cast.
CAST, COPY = Op("cast", _same), Op("copy", _same)
WHERE = Op("where", np.where)
REAL, IMAG, COMPLEX = Op("real", np.real), Op("imag", np.imag), Op("complex", _complex)
BITCAST = Op("bitcast", _same)  # the operand's bits, as the node's dtype, which is as wide
QUOTIENT = Op("quotient", _quotient)  # of integers, rounded towards zero; every bit is set if the divisor is 0
LEADING_ZEROS = Op("leading_zeros", _leading_zeros)
ERF, EXPIT = Op("scipy.erf", _erf), Op("scipy.expit", _expit)  # SciPy's ufuncs, without SciPy
ADD, SUBTRACT, MULTIPLY = of(np.add), of(np.subtract), of(np.multiply)
# Of complex numbers. NumPy's scalars, and Python's, round these otherwise than its loops over arrays do.
SCALAR_MULTIPLY = Op("scalar_multiply", _on_scalars(operator.mul))
SCALAR_ABSOLUTE = Op("scalar_absolute", _on_scalars(abs))
ADD_OVERFLOWS, SUBTRACT_OVERFLOWS, MULTIPLY_OVERFLOWS = map(_overflows, (np.add, np.subtract, np.multiply))
AND, OR, NOT = of(np.logical_and), of(np.logical_or), of(np.logical_not)

# These fold (value, index) pairs. A NaN wins, and of equals the one with the least index.
ARGMAX, ARGMIN = Op("argmax", np.argmax), Op("argmin", np.argmin)

# The ops that a fold may use, and the value that changes nothing under each. An infinity is that end of the dtype.
IDENTITIES = {
    "add": 0,
    "dot": 0,
    "multiply": 1,
    "maximum": -math.inf,
    "minimum": math.inf,
    "argmax": -math.inf,
    "argmin": math.inf,
    "logical_and": 1,
    "logical_or": 0,
    "logical_xor": 0,
    "bitwise_and": -1,
    "bitwise_or": 0,
    "bitwise_xor": 0,
}


def identity(op: str, dtype: DType) -> Any:
    """What a fold over nothing gives, as a scalar of the dtype."""
    value = IDENTITIES[op]
    if math.isinf(value) and kind(dtype) not in "fc":
        return dtype.type(value > 0 if dtype.kind == "b" else getattr(np.iinfo(dtype), "max" if value > 0 else "min"))
    return np.array(value).astype(dtype)[()]
