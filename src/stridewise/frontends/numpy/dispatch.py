"""A call of any of NumPy's functions: on numbers alone, by our own version, on constants, or through its source."""

from __future__ import annotations

import enum
import inspect
import types
from typing import Any

import numpy as np

from stridewise.errors import TraceError
from stridewise.frontends.numpy.constants import constant
from stridewise.frontends.numpy.numbers import Limited, Scalar, are_numbers, derive, fixed, leaves, mapped
from stridewise.frontends.numpy.operands import holds_symbols, lift, sample
from stridewise.frontends.numpy.sequences import Deferred
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, Varies, abandon, current, public_name, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.layout.dtypes import kind

# Those that only look at dtypes; that give a Python number back as one; and that make a number of numbers.
_ON_DTYPES = "result_type", "can_cast", "iscomplexobj", "isrealobj", "finfo", "iinfo", "common_type"
_KEEP_WEAK = "real", "imag"
_ON_NUMBERS = (
    *("sum", "prod", "min", "max", "amin", "amax", "mean", "any", "all", "argmin", "argmax", "round", "around"),
    *("clip", "isclose", "allclose", "norm", *_KEEP_WEAK),
)


@traced
def call_numpy(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """One that we lack runs now, if its arguments are the same in every call. If not, NumPy's own source is traced."""
    name = function.__name__
    if type(kwargs.get("like")) is Tracer and not kwargs["like"].is_scalar:
        del kwargs["like"]
    if type(kwargs.get("copy")) is np._CopyMode and function in (np.array, np.asarray):
        kwargs["copy"] = {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}[kwargs["copy"].name]
    for x in args:
        if type(x) is Scalar or issubclass(type(x), enum.IntEnum | enum.IntFlag):
            if name in _KEEP_WEAK:
                return getattr(x, name)
        elif isinstance(x, Limited) and name not in _ON_DTYPES:
            return x.__array_function__(function, (), args, kwargs)
    if not kwargs and (name in _ON_NUMBERS or function not in IMPLEMENTATIONS) and are_numbers(args):
        return as_traced(function(*mapped(args, sample)) if name in _ON_DTYPES else derive(function, *args))
    if function in IMPLEMENTATIONS:
        return IMPLEMENTATIONS[function](*args, **kwargs)
    if name in _ON_DTYPES:
        args, kwargs = mapped((args, kwargs), lambda x: sample(x) if holds_symbols(x) else x)
        return as_traced(function(*args, **kwargs))
    if all(map(_is_constant, leaves((*args, *kwargs.values())))):
        for result in _on_copies(function, args, kwargs):
            return as_traced(result)
    return through_source(function, *args, **kwargs)


def _is_constant(x: Any) -> bool:
    """A copy of a view, or of an array in another order, would not have its flags."""
    if type(x) is Tracer:
        return not x.is_view and x.writeable and x.is_contiguous() and constant(x.node) is not None
    return isinstance(x, type) or not (callable(x) or isinstance(x, Limited | Deferred))


def _on_copies(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The result in a list, which is empty if a copy would not do: the function wrote to it, or gave a view of it."""
    copies: dict[Any, tuple[Any, bytes]] = {}

    def real(x: Any) -> Any:
        if type(x) is not Tracer or x.is_scalar:
            return x.concrete() if type(x) is Tracer else fixed(x)
        array = x.concrete().copy()
        return copies.setdefault(x.cell, (array, array.tobytes()))[0]

    args, kwargs = mapped((args, kwargs), real)
    result = function(*args, **kwargs)
    arrays = [x for x in leaves(result) if isinstance(x, np.ndarray)]
    for copy, before in copies.values():
        if copy.tobytes() != before or any(x is copy or np.may_share_memory(x, copy) for x in arrays):
            return []
    return [result]


@traced
def through_source(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    trace, source = current(), inspect.unwrap(function)
    if type(source) is types.FunctionType:
        with trace.attempt(TraceError):  # its own reason would name NumPy's internals
            try:
                return trace.surroundings.shadow_of_source(source)(*args, **kwargs)
            except Varies:
                if source not in trace.history.branching:
                    trace.history.branching.add(source)
                    trace.history.restart()
    abandon(f"{public_name(function)} is not compiled")


def as_traced(result: Any) -> Any:
    """Traced code never holds a real array of numbers, since a write to that would go unseen."""

    def leaf(x: Any) -> Any:
        if type(x) is not np.ndarray or not kind(x.dtype):
            return x
        if not x.flags.writeable:
            abandon("this makes a view of an array by a function that is not compiled")
        return lift(x)

    return result if type(result) is Tracer else mapped(result, leaf)
