"""What traced code sees in place of `numpy`, `math` and the builtins. The real ones are never touched."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from stridewise.frontends.numpy.numbers import Number, derive, fixed, is_scalar
from stridewise.frontends.numpy.operands import holds_symbols, lift, sample
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, abandon, implements, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.layout.dtypes import kind

# NumPy's functions that only look at dtypes, and those that touch files or global state.
_ON_DTYPES = frozenset("result_type can_cast iscomplexobj isrealobj finfo iinfo common_type".split())  # noqa: SIM905
_IMPURE = (
    "load",
    "save",
    "set",
    "get",
    "from",
    "genfrom",
    "print",
    "show",
    "info",
    "memmap",
    "test",
    "apply",
    "vectorize",
)
_PURE_MODULES = ("numpy.linalg", "numpy.fft", "numpy.lib", "numpy._core", "numpy.dtypes")

# Functions of the standard library that have no effects, and use only the protocols that tracers have.
_PURE = {
    *(
        getattr(builtins, name)
        for name in """abs all any ascii bin callable chr delattr divmod format getattr hasattr hash hex isinstance
        issubclass iter max min next oct ord pow repr round setattr sorted sum""".split()  # noqa: SIM905
    ),
    *(function for name, function in vars(operator).items() if name in operator.__all__),
    functools.reduce,
    functools.partial,
    math.prod,
}


class StandIn:
    """A type whose calls are traced. For the rest it passes for the real one: as a dtype, and in isinstance."""

    def __init__(self, real: type, call: Callable[..., Any]) -> None:
        self.real, self._call = real, call
        if real is not type and real is not np.ndarray:
            self.dtype = np.dtype(real)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, self.real)

    def __subclasscheck__(self, subclass: Any) -> bool:
        return issubclass(unwrapped(subclass), self.real)

    def __eq__(self, other: object) -> bool:
        return bool(self.real == unwrapped(other))

    def __hash__(self) -> int:
        return hash(self.real)

    def __or__(self, other: Any) -> Any:
        return self.real | unwrapped(other)

    __ror__ = __or__

    def __repr__(self) -> str:
        return repr(self.real)


def unwrapped(x: Any) -> Any:
    return x.real if type(x) is StandIn else x


@traced
def _convert(real: type, *args: Any, **kwargs: Any) -> Any:
    """``float(x)``, ``np.float32(x)`` and their kin."""
    if len(args) == 1 and type(args[0]) is Number and type(args[0].sample) is real:
        return args[0]
    if all(map(is_scalar, args)):
        return derive(real, *args, **kwargs)
    if len(args) == 1 and issubclass(real, np.generic):
        converted = IMPLEMENTATIONS[np.asarray](args[0], real)
        return converted if converted.ndim else converted[()]
    return real(*args, **kwargs)


def _length(x: Any) -> Any:
    return x.length() if type(x) is Tracer else len(x)


def _type_of(*args: Any) -> Any:
    if len(args) != 1:
        abandon("making a class is not compiled")
    return args[0].__class__ if type(args[0]) is not StandIn else type


def _errstate(**modes: Any) -> Any:
    if not set(modes.values()) <= {"ignore", "warn"}:
        abandon("compiled code can't raise floating-point errors")
    return np.errstate(**modes)


def _plain(x: Any, leaf: Callable[[Any], Any]) -> Any:
    if type(x) in (list, tuple):
        return type(x)(_plain(item, leaf) for item in x)
    return {key: _plain(item, leaf) for key, item in x.items()} if type(x) is dict else leaf(unwrapped(x))


@implements("function")
def call_numpy(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Any of NumPy's functions. One that we lack can still run now, if its arguments are the same in every call."""
    args, kwargs = _plain((args, kwargs), lambda x: x)
    if function in IMPLEMENTATIONS:
        return IMPLEMENTATIONS[function](*args, **kwargs)
    name = function.__name__
    if name in _ON_DTYPES:
        args, kwargs = _plain((args, kwargs), lambda x: sample(x) if holds_symbols(x) else x)
    elif args and not kwargs and all(map(is_scalar, args)) and holds_symbols(args):
        return _plain(derive(function, *args), _as_traced)
    args, kwargs = _plain((args, kwargs), fixed)
    if holds_symbols((args, kwargs)):
        abandon(f"np.{name} is not compiled")
    return _plain(function(*args, **kwargs), _as_traced)


def _as_traced(x: Any) -> Any:
    if type(x) is not np.ndarray or not kind(x.dtype):
        return x
    tracer = lift(x)
    tracer.writeable = x.flags.writeable
    return tracer


def _is_pure_numpy(thing: Any) -> bool:
    module, name = getattr(thing, "__module__", None) or "", getattr(thing, "__name__", "")
    if getattr(np, name, None) is thing or (module.startswith(_PURE_MODULES) and not isinstance(thing, type)):
        return callable(thing) and not name.startswith(_IMPURE)
    return False


@functools.cache
def _stand_in(real: type) -> StandIn:
    if real is type:
        return StandIn(type, _type_of)
    return StandIn(real, IMPLEMENTATIONS[real] if real is np.ndarray else functools.partial(_convert, real))


@functools.cache
def _traced_function(function: Any) -> Any:
    return functools.wraps(function, updated=())(
        functools.partial(derive if function.__module__ == "math" else call_numpy, function)
    )


def counterpart(thing: Any, by_identity: bool) -> Any:
    """What stands for a function or a type that we know to be harmless; None for any other.

    Code that compares things with `is` must see real types, at the price of a guard on each value that they convert.
    """
    if isinstance(thing, np.ufunc):
        return thing if any("O" not in types for types in thing.types) or not thing.types else None
    if thing is np.errstate:
        return _errstate
    if isinstance(thing, type):
        if thing is type:
            return _type_of if by_identity else _stand_in(type)
        concrete = issubclass(thing, np.generic) and thing in np.sctypeDict.values() and kind(np.dtype(thing))
        if concrete or thing in (int, float, complex, np.ndarray):
            return thing if by_identity else _stand_in(thing)
        if thing in (np.finfo, np.iinfo):
            return _traced_function(thing)
        plain = thing.__module__ in ("builtins", "itertools", "numbers", "operator", "collections.abc", "typing")
        harmless = issubclass(thing, np.generic | np.dtype | BaseException) or thing is functools.partial
        return thing if (plain and thing not in (super, memoryview)) or harmless else None
    if thing is len:
        return _length
    if any(thing is index for index in (np.s_, np.index_exp)) or (
        isinstance(thing, Hashable) and callable(thing) and thing in _PURE
    ):
        return thing
    if type(thing) is type(len) and thing.__module__ == "math":
        return _traced_function(thing)
    return _traced_function(thing) if _is_pure_numpy(thing) else None
