"""Keeps a stand-in's own attributes, such as `Tracer.dims`, from the code that is being traced.

That code sees only what the real thing's class has. It is told from ours by its globals, which are a shadow.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeVar

from stridewise.frontends.numpy.trace import abandon

E = TypeVar("E", bound=Exception)


class ShadowGlobals(dict[str, Any]):
    """The base of the globals of traced code."""


def is_traced(frame: FrameType) -> bool:
    return isinstance(frame.f_globals, ShadowGlobals)


def instances_have(cls: type, name: str) -> bool:
    """Unlike ``hasattr(cls, name)``, this does not find the class's own `__call__` or `__name__`."""
    return any(name in vars(base) for base in cls.__mro__)


def foreseen(error: E) -> E:
    """Marks an error that the plain function would meet here too, so traced code may catch it."""
    vars(error)["is_foreseen"] = True
    return error


def no_attribute(cls: type, name: str) -> AttributeError:
    title = f"numpy.{cls.__name__}" if cls.__module__ == "numpy" else cls.__name__
    return foreseen(AttributeError(f"{title!r} object has no attribute {name!r}"))


class Veiled:
    """A subclass gives the real thing's class as its `__class__`, and has a `__getattr__` for what it lacks."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        if is_traced(sys._getframe(1)) and not instances_have(self.__class__, name):
            raise AttributeError(name)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if is_traced(sys._getframe(1)) and not (instances_have(self.__class__, name) and _has_setter(self, name)):
            abandon(f"setting {name} of a {self.__class__.__name__} is not compiled")
        object.__setattr__(self, name, value)


def _has_setter(thing: object, name: str) -> bool:
    return getattr(getattr(type(thing), name, None), "fset", None) is not None


@contextmanager
def veiling(cls: type) -> Iterator[None]:
    """For a while only: to veil `Tracer` adds a quarter to the time of a trace, and little code names its parts."""
    names = [name for name in ("__getattribute__", "__setattr__") if name not in vars(cls)]
    try:
        for name in names:
            setattr(cls, name, vars(Veiled)[name])
        yield
    finally:
        for name in vars(cls).keys() & names:
            delattr(cls, name)
