"""Functions that NumPy has no word for, so that each needs one form for arrays and another for tracers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from stridewise.frontends.numpy.operands import lift
from stridewise.frontends.numpy.trace import current, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.python import Wrapper
from stridewise.graph import ops

P = ParamSpec("P")
R = TypeVar("R")


class Primitive(Wrapper, Generic[P, R]):
    def __init__(self, on_arrays: Callable[P, R], on_tracers: Callable[..., Any]) -> None:
        functools.update_wrapper(self, on_arrays, updated=())
        self.__name__ = self.__qualname__ = on_arrays.__name__.removeprefix("_")
        self._on_arrays = on_arrays
        self.on_tracers = traced(on_tracers)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._on_arrays(*args, **kwargs)

    def __reduce__(self) -> str:
        """By name, as a function is."""
        return self.__qualname__

    def as_tracer(self, read: Callable[[str], Any]) -> Any:
        read("__qualname__")  # tells one primitive from another
        return self.on_tracers


def _traced_erf(x: Any) -> Tracer:
    x = lift(x)
    return Tracer.new(current().graph.map(ops.ERF, x.node.dtype, x.node), x.order(), scalar=True)


erf = Primitive(ops.ERF.function, _traced_erf)
