"""Which calls of NumPy's functions are modelled: those that fit its signature, with options of the usual kinds.

NumPy has its own opinion of ``keepdims="no"`` or ``axis=True``, and it differs from one function to the next. So any
such call raises here, which ends the trace, and NumPy gives its own result or error.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")
Kind = Callable[[Any], bool]


def _integer(x: Any) -> bool:
    """A stand-in passes for the class of what it stands for. A uint64 would make floats of sizes."""
    return isinstance(x, int | np.integer) and not isinstance(x, bool | np.uint64)


def _number(x: Any) -> bool:
    return _integer(x) or isinstance(x, float | np.floating)


def _flag(x: Any) -> bool:
    return type(x) is bool or (type(x) is int and x in (0, 1))


def _integers(x: Any) -> bool:
    return _integer(x) or (isinstance(x, tuple | list | range) and all(map(_integer, x)))


def _one_of(*words: str) -> Kind:
    return lambda x: type(x) is str and x in words


_KINDS: dict[str, Kind] = {
    "keepdims density": _flag,
    "subok": lambda x: type(x) is bool,
    "copy": lambda x: type(x) is bool or x is None,
    "where optimize": lambda x: True,
    "dtype": lambda x: not isinstance(x, np.ndarray),  # NumPy would take a stand-in's `dtype` for the one that is meant
    "axis": lambda x: x is None or _integers(x),
    "source destination": _integers,
    "axis1 axis2 offset k n N M num decimals ndmin minlength": _integer,
    "ddof correction nan posinf neginf": _number,
    "initial": lambda x: isinstance(x, int | float | complex | np.generic),
    "order": _one_of(*"CFAKcfak"),
    "casting": _one_of("no", "safe", "same_kind", "unsafe"),  # with "equiv", `ufunc.resolve_dtypes` may crash
    "device": lambda x: x is None or _one_of("cpu")(x),
}
KINDS = {name: kind for names, kind in _KINDS.items() for name in names.split()}


def require_usual(options: Mapping[str, Any], parameters: Mapping[str, inspect.Parameter]) -> None:
    """An option goes by its name; or if its default is a bool, it is a flag."""
    for name, value in options.items():
        default = parameters[name].default if name in parameters else inspect.Parameter.empty
        kind = KINDS.get(name, _flag if type(default) is bool else None)
        if kind and value is not default and not kind(value):
            raise TypeError(f"{name} is not compiled with a value of this kind")


@functools.cache
def _signature(original: Any, implementation: Any) -> inspect.Signature:
    """Before NumPy 2.4 its C functions have none, and SciPy's are known only by name. Then ours has to do."""
    function: Any = getattr(np.ndarray, original, None) if isinstance(original, str) else original
    try:
        return inspect.signature(implementation if original is np.arange else function)  # it takes more than it says
    except (TypeError, ValueError):
        return inspect.signature(implementation, follow_wrapped=False)


def vetted(original: Any, implementation: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(implementation)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        signature = _signature(original, implementation)
        require_usual(signature.bind(*args, **kwargs).arguments | kwargs, signature.parameters)
        return implementation(*args, **kwargs)

    return call
