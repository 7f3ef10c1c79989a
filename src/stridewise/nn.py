"""Activations and normalisations, by ggml's names. Each takes ``out=``, which may be its input.

Half types are computed in float32 and rounded once. Integers give float64.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.compiler import jit
from stridewise.library.post_ops import ELTWISE

__all__ = [
    "abs",
    "elu",
    "gelu",
    "gelu_erf",
    "gelu_quick",
    "hardsigmoid",
    "hardswish",
    "layer_norm",
    "leaky_relu",
    "neg",
    "relu",
    "rms_norm",
    "sgn",
    "sigmoid",
    "silu",
    "silu_gradient",
    "softmax",
    "sqr",
    "step",
    "tanh",
]


def _compiled(formula: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(formula)
    def function(x: Any, /, *args: Any, out: Any = None, **options: Any) -> Any:
        x = np.asarray(x)
        if x.dtype.kind not in "biufV":
            raise TypeError(f"expected an array of real numbers, not of {x.dtype}")
        dtype = np.result_type(np.float64 if x.dtype.kind in "biu" else x.dtype)
        with np.errstate(all="ignore"):
            y = formula(x.astype(np.float64 if dtype.itemsize == 8 else np.float32), *args, **options).astype(dtype)
        if out is None:
            return y
        np.copyto(out, y)
        return out

    return jit(function, strict=True)


@_compiled
def abs(x: Any) -> Any:
    return np.abs(x)


@_compiled
def sgn(x: Any) -> Any:
    return np.sign(x)


@_compiled
def neg(x: Any) -> Any:
    return -x


@_compiled
def step(x: Any) -> Any:
    """1 above zero, and 0 elsewhere."""
    return x > 0


@_compiled
def sqr(x: Any) -> Any:
    return x * x


@_compiled
def tanh(x: Any) -> Any:
    return np.tanh(x)


@_compiled
def relu(x: Any) -> Any:
    return np.maximum(x, 0)


@_compiled
def leaky_relu(x: Any, slope: float = 0.01) -> Any:
    return np.where(x < 0, x * slope, x)


@_compiled
def elu(x: Any) -> Any:
    return ELTWISE["elu"](x)


@_compiled
def sigmoid(x: Any) -> Any:
    return ELTWISE["logistic"](x)


@_compiled
def hardsigmoid(x: Any) -> Any:
    return ELTWISE["hardsigmoid"](x)


@_compiled
def hardswish(x: Any) -> Any:
    return ELTWISE["hardswish"](x)


@_compiled
def gelu(x: Any) -> Any:
    """The form with tanh."""
    return ELTWISE["gelu_tanh"](x)


@_compiled
def gelu_erf(x: Any) -> Any:
    return ELTWISE["gelu_erf"](x)


@_compiled
def gelu_quick(x: Any) -> Any:
    return ELTWISE["swish"](x, 1.702)


@_compiled
def silu(x: Any) -> Any:
    return x / (1 + np.exp(-x))


@_compiled
def silu_gradient(x: Any, upstream: Any = 1.0) -> Any:
    """The derivative of silu at `x`, times `upstream`."""
    s = ELTWISE["logistic"](x)
    return upstream * s * (1 + x * (1 - s))


@_compiled
def softmax(x: Any, axis: int = -1) -> Any:
    e = np.exp(x - x.max(axis=axis, keepdims=True, initial=-np.inf))
    return e / e.sum(axis=axis, keepdims=True)


def _normalised(x: Any, gain: Any, axis: int, eps: float) -> Any:
    y = x / np.sqrt((x * x).mean(axis=axis, keepdims=True) + eps)
    return y if gain is None else y * gain


@_compiled
def layer_norm(x: Any, gain: Any = None, bias: Any = None, *, axis: int = -1, eps: float = 1e-5) -> Any:
    y = _normalised(x - x.mean(axis=axis, keepdims=True), gain, axis, eps)
    return y if bias is None else y + bias


@_compiled
def rms_norm(x: Any, gain: Any = None, *, axis: int = -1, eps: float = 1e-5) -> Any:
    return _normalised(x, gain, axis, eps)
