"""The softmax family of `scipy.special`, known by name so that SciPy need not be imported."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.creation import asarray
from stridewise.frontends.numpy.functions.pointwise import where
from stridewise.frontends.numpy.operands import (
    scalar_if_bare,
)
from stridewise.frontends.numpy.trace import abandon, implements
from stridewise.layout.dtypes import F32, F64


def _floating(x: Any) -> Any:
    if asarray(x).dtype not in (F32, F64):
        abandon("this function of SciPy's is compiled only for float32 and float64")
    return asarray(x)


def _finite_peak(x: Any, axis: Any) -> Any:
    peak = x.max(axis, keepdims=True)
    return where(np.isfinite(peak), peak, 0)


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    x = _floating(x)
    exponentials = np.exp(x - x.max(axis, keepdims=True))
    return exponentials / exponentials.sum(axis, keepdims=True)


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    shifted = _floating(x) - _finite_peak(_floating(x), axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@implements("scipy.special.logsumexp")
def logsumexp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    """The largest terms stay out of the sum, so that log1p keeps the digits of the small ones."""
    x = _floating(a)
    peak = x.max(axis, keepdims=True)
    count = (x == peak).sum(axis, x.dtype, keepdims=True)
    rest = where(x == peak, 0, np.exp(x - peak)).sum(axis, keepdims=True)
    total = np.log1p(rest / count) + np.log(count) + peak
    return total if keepdims else scalar_if_bare(total.squeeze(axis))
