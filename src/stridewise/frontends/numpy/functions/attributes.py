"""What an array says about itself."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import converted
from stridewise.frontends.numpy.numbers import Limited, Scalar, is_scalar, of_size
from stridewise.frontends.numpy.trace import abandon, current, implements, user_line
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.symbolic.varying import varies


class Flags(Limited):
    reason, hint = "of an array's flags, only those for its order and `writeable` are compiled", "use np.asarray"
    array: Tracer

    def __init__(self, array: Tracer) -> None:
        object.__setattr__(self, "array", array)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(np.empty(0).flags)

    def __getattr__(self, name: str) -> Any:
        if name in ("c_contiguous", "contiguous", "f_contiguous", "fortran"):
            for extent in filter(varies, self.array.dims):
                current().guards.refuse_varying(extent)
            return self.array.is_contiguous(name[0].upper())
        return self.array.is_writeable() if name == "writeable" else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        setflags(self.array, value) if name == "writeable" and value is not None else self.refuse()

    def __getitem__(self, key: str) -> Any:
        if not key.isupper():
            self.refuse()
        return getattr(self, {"C": "contiguous", "F": "fortran", "W": "writeable"}.get(key, key.lower()))


@implements("setflags")
def setflags(a: Tracer, write: Any = None) -> None:
    """Only the function's own arrays and views can be made read-only."""
    if write is None or bool(write) == a.is_writeable():
        return
    if write or (a.cell.owner and not a.is_view):
        abandon("this change to an array's flags is not compiled")
    a.writeable = False


def _is_scalar(x: Any) -> bool:
    if type(x) is Scalar or is_scalar(x):
        return True
    if not isinstance(cls := x.__class__, type):  # an object's shadow gives a shadow of its class
        abandon("np.isscalar is not compiled for this object")
    return cls in np.ScalarType or issubclass(cls, np.generic | numbers.Number)


implements("flags")(Flags)
implements(np.isscalar)(lambda x: x.is_scalar if type(x) is Tracer else _is_scalar(x))


class AnyStride(Limited):
    reason, hint = "the stride of an axis of length 0 or 1 is not known while tracing", "use sliding_window_view"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int


@implements("strides")
def strides(a: Tracer) -> tuple[Any, ...]:
    return tuple(AnyStride() if n == 1 or 0 in a.dims else of_size(step) for n, step in zip(a.dims, a.steps))


@implements("item")
def item(a: Tracer, *args: Any) -> Any:
    element = a.ravel()[args[0]] if len(args) == 1 else a[args] if args else a.reshape(())
    return converted(type(np.zeros((), a.dtype).item()), element)


@implements("tolist")
def tolist(a: Tracer) -> Any:
    if not a.ndim:
        return item(a)
    if a.ndim > 1 or a.is_constant():
        return a.concrete().tolist()
    current().want_regions()
    flow, site = current().surroundings.flow, (*user_line(), -3)
    return flow.collect(site, lambda take: flow.each(site, a, lambda element: take(item(element))))
