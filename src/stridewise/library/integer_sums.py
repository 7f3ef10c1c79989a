"""Products of integer matrices, summed in the quickest type that their dtypes and K cannot overflow."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.layout.dtypes import F64, I32, I64, DType
from stridewise.library.wide import Wide

_MOST = 2**31 - 1
_CHUNK = 1 << 15  # products of bytes that int32 can always sum: 255 * 255 * 32768 is just under 2**31


def narrowed(zero_point: Any) -> Any:
    """A Python int as a byte where it fits, so that its dtype says how small it is."""
    if not isinstance(zero_point, int) or not -128 <= zero_point <= 255:
        return zero_point
    return np.asarray(zero_point).astype(np.int8 if zero_point < 0 else np.uint8)


def product(a: Any, b: Any, a_zero: Any, b_zero: Any, widest: DType) -> Any:
    """``(a - a_zero) @ (b - b_zero)``, as the first that is sure to hold it of int32, `widest` and `Wide`."""
    depth, term = a.shape[-1], (reach(a) + reach(a_zero)) * (reach(b) + reach(b_zero))
    y = _expanded(a, b, a_zero, b_zero, I32 if depth <= _MOST // term else widest)
    return y if depth <= (2**63 - 1) // term else Wide(y.astype(I64), _expanded(a, b, a_zero, b_zero, F64))


def _expanded(a: Any, b: Any, a_zero: Any, b_zero: Any, dtype: DType) -> Any:
    """``(a - p) @ (b - q)`` as ``a @ b - p @ b - (a - p) @ q``, so that the large product keeps its narrow operands."""
    depth, corrections = a.shape[-1], []
    if a_zero is not None:
        corrections.append(_times_zero(b.mT, a_zero.mT, dtype).mT)
    if b_zero is not None:
        corrections.append(_times_zero(a, b_zero, dtype))
    if a_zero is not None and b_zero is not None:
        corrections[1] = corrections[1] - _times_zero(_along_k(a_zero, depth), b_zero, dtype)
    y = _exact(a, b, dtype)
    for correction in corrections:
        y = y - correction
    return y


def reach(x: Any) -> int:
    """The greatest magnitude that an array's dtype holds."""
    if x is None:
        return 0
    return 1 if x.dtype.kind == "b" else max(-np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)


def _along_k(x: Any, depth: int) -> Any:
    return np.broadcast_to(x, (*x.shape[:-1], depth))


def _times_zero(x: Any, zero: Any, dtype: DType) -> Any:
    """``x @ zero``, where `zero` may have one row for all of K."""
    if zero.shape[-2] != 1:
        return _exact(x, zero, dtype)
    return _exact(x, np.ones((x.shape[-1], 1), np.int8), dtype) * zero.astype(dtype)


def _exact(a: Any, b: Any, dtype: DType) -> Any:
    depth, term = a.shape[-1], reach(a) * reach(b)
    if depth <= _MOST // term:
        return (a.astype(I32) @ b.astype(I32)).astype(dtype)
    if term * _CHUNK <= _MOST:
        count = depth // _CHUNK
        whole = count * _CHUNK
        left = a[..., :whole].reshape(*a.shape[:-1], count, _CHUNK).swapaxes(-2, -3)
        right = b[..., :whole, :].reshape(*b.shape[:-2], count, _CHUNK, b.shape[-1])
        rest = a[..., whole:].astype(I32) @ b[..., whole:, :].astype(I32)
        return ((left.astype(I32) @ right.astype(I32)).sum(axis=-3, dtype=I64) + rest).astype(dtype)
    if depth <= 2**53 // term:  # float64 is exact, and vectors multiply it far sooner than int64
        return (a.astype(F64) @ b.astype(F64)).astype(I64).astype(dtype)
    return a.astype(dtype) @ b.astype(dtype)
