"""oneDNN's eltwise and binary post-ops, by its names. The parameters of each are its alpha and beta."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.library.primitive import erf


def logistic(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def soft_relu(x: Any, alpha: float = 1.0) -> Any:
    return np.logaddexp(alpha * x, 0) / alpha


def hardsigmoid(x: Any, alpha: float = 1 / 6, beta: float = 0.5) -> Any:
    return np.clip(alpha * x + beta, 0, 1)


def relu(x: Any, alpha: Any = 0.0) -> Any:
    return np.where(x < 0, x * alpha if alpha else 0, x)


ELTWISE: dict[str, Callable[..., Any]] = {
    "abs": lambda x: np.abs(x),
    "clip": lambda x, low, high: np.clip(x, low, high),
    "elu": lambda x, alpha=1.0: np.where(x > 0, x, alpha * np.expm1(x)),
    "exp": lambda x: np.exp(x),
    "gelu_erf": lambda x: 0.5 * x * (1 + erf(x * 0.5**0.5)),
    # 0.5 * (1 + tanh(u)) is logistic(2 * u), which costs less and does not cancel.
    "gelu_tanh": lambda x: x * logistic(x * (1.5957691216057308 + 0.07135481627260025 * x * x)),
    "hardsigmoid": hardsigmoid,
    "hardswish": lambda x, alpha=1 / 6, beta=0.5: x * hardsigmoid(x, alpha, beta),
    "linear": lambda x, alpha, beta=0.0: alpha * x + beta,
    "log": lambda x: np.log(x),
    "logistic": logistic,
    "mish": lambda x: x * np.tanh(soft_relu(x)),
    "pow": lambda x, alpha, beta: alpha * x**beta,
    "relu": relu,
    "round": lambda x: np.rint(x),
    "soft_relu": soft_relu,
    "sqrt": lambda x: np.sqrt(x),
    "square": lambda x: x * x,
    "swish": lambda x, alpha=1.0: x * logistic(alpha * x),
    "tanh": lambda x: np.tanh(x),
}

BINARY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "select": lambda x, other, condition: np.where(condition != 0, x, other),
}
