"""What stands for a function or a type that we know, such as `np.sum`, `len` or `float`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.frontends.numpy.trace import abandon
from stridewise.frontends.numpy.veil import foreseen


class StandIn:
    """Calls of it are traced. For the rest it passes for the real one, as a dtype too.

    The methods of a ufunc go to `call` as well, with their name first.
    """

    __slots__ = ("parts",)

    def __init__(self, real: Any, call: Callable[..., Any]) -> None:
        object.__setattr__(self, "parts", (real, call))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        real, call = _parts(self)
        return call("__call__", *args, **kwargs) if type(real) is np.ufunc else call(*args, **kwargs)

    def __getattribute__(self, name: str) -> Any:
        real, call = _parts(self)
        if name == "__call__":
            return self
        if name == "dtype" and isinstance(real, type) and real not in (type, range, np.ndarray):
            return np.dtype(real)  # where NumPy looks for one
        if not hasattr(real, name):
            raise foreseen(AttributeError(f"{real!r} has no attribute {name!r}"))
        found = getattr(real, name)
        if type(real) is np.ufunc and name in ("reduce", "accumulate", "reduceat", "outer", "at"):
            return functools.partial(call, name)
        return StandIn(found, call) if name == "__wrapped__" else found

    def __setattr__(self, name: str, value: Any) -> None:
        abandon(f"setting {name} of {self!r} is not compiled")

    def __eq__(self, other: object) -> bool:
        return bool(unwrapped(self) == unwrapped(other))

    def __hash__(self) -> int:
        return hash(unwrapped(self))

    def __or__(self, other: Any) -> Any:
        return unwrapped(self) | unwrapped(other)

    def __ror__(self, other: Any) -> Any:
        return unwrapped(other) | unwrapped(self)

    def __repr__(self) -> str:
        return repr(unwrapped(self))


def _parts(x: StandIn) -> tuple[Any, Callable[..., Any]]:
    return object.__getattribute__(x, "parts")  # type: ignore[no-any-return]


def unwrapped(x: Any) -> Any:
    return _parts(x)[0] if type(x) is StandIn else x
