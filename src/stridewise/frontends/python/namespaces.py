"""What traced code sees in place of `numpy`, `math` and the builtins. The real ones are never touched."""

from __future__ import annotations

import builtins
import collections
import copy
import functools
import inspect
import math
import operator
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.errors import TraceError
from stridewise.frontends.numpy.constants import constant
from stridewise.frontends.numpy.numbers import Limited, Symbolic, are_numbers, derive, fixed, is_scalar, leaves, mapped
from stridewise.frontends.numpy.operands import holds_symbols, lift, sample, weak_type
from stridewise.frontends.numpy.sequences import Deferred, range_of
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, abandon, current, implements, public_name, traced
from stridewise.frontends.numpy.tracer import Choice, Extracted, Tracer
from stridewise.frontends.python import proxies
from stridewise.layout.dtypes import kind


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# NumPy's functions that only look at dtypes; that make a number of numbers; and that touch files, state or addresses.
_ON_DTYPES = _words("result_type can_cast iscomplexobj isrealobj finfo iinfo common_type")
_ON_NUMBERS = _words("sum prod min max amin amax mean any all argmin argmax round around clip isclose allclose norm")
_IMPURE = _words(
    "load save set get from genfrom print show info test array2string array_repr array_str shares_ may_share"
)
_NAMESPACES = np, np.linalg, np.fft, np.lib.stride_tricks, np.lib.array_utils

_PLAIN_MODULES = _words("builtins itertools numbers operator collections.abc typing")
_PLAIN_TYPES = (
    *(functools.partial, types.SimpleNamespace, np.ndindex),
    *(collections.OrderedDict, collections.defaultdict, collections.deque),
)


class StandIn:
    """A type or a ufunc whose calls are traced. For the rest it passes for the real one, as a dtype too."""

    def __init__(self, real: Any, call: Callable[..., Any]) -> None:
        self.real, self._call = real, call
        if isinstance(real, type) and real not in (type, range, np.ndarray):
            self.dtype = np.dtype(real)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.real, name)
        is_method = type(self.real) is np.ufunc and callable(found)
        return functools.partial(_call_ufunc, self.real, name) if is_method else found

    def __eq__(self, other: object) -> bool:
        return bool(self.real == unwrapped(other))

    def __hash__(self) -> int:
        return hash(self.real)

    def __or__(self, other: Any) -> Any:
        return self.real | _real_types(other)

    __ror__ = __or__

    def __repr__(self) -> str:
        return repr(self.real)


class _Grid:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getitem__(self, key: Any) -> Any:
        return IMPLEMENTATIONS[self._real](key)


def unwrapped(x: Any) -> Any:
    return x.real if type(x) is StandIn else x


# NumPy


@implements("function")
def call_numpy(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Any of NumPy's functions.

    One that we lack runs now, if its arguments are the same in every call. If not, NumPy's own source is traced.
    """
    args, kwargs = mapped((args, kwargs), unwrapped)
    name = function.__name__
    if type(kwargs.get("like")) is Tracer:
        del kwargs["like"]
    for x in args:
        if isinstance(x, Limited) and type(x) not in (Extracted, Choice) and name not in _ON_DTYPES:
            return x.__array_function__(function, (), args, kwargs)
    if not kwargs and (name in _ON_NUMBERS or function not in IMPLEMENTATIONS) and are_numbers(args):
        return _as_traced(function(*mapped(args, sample)) if name in _ON_DTYPES else derive(function, *args))
    if function in IMPLEMENTATIONS:
        return IMPLEMENTATIONS[function](*args, **kwargs)
    if name in _ON_DTYPES:
        args, kwargs = mapped((args, kwargs), lambda x: sample(x) if holds_symbols(x) else x)
    elif not all(map(_is_constant, leaves((*args, *kwargs.values())))):
        return _through_source(function, args, kwargs)
    args, kwargs = mapped((args, kwargs), lambda x: x.concrete() if type(x) is Tracer else fixed(x))
    return _as_traced(function(*args, **kwargs))


def _is_constant(x: Any) -> bool:
    if type(x) is Tracer:
        return constant(x.node) is not None
    return isinstance(x, type) or not (callable(x) or isinstance(x, Limited | Deferred))


@implements("source")
def _through_source(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace, source = current(), inspect.unwrap(function)
    if type(source) is types.FunctionType:
        with trace.attempt(TraceError):  # its own reason would name NumPy's internals
            return trace.surroundings.shadow_of_source(source)(*args, **kwargs)
    abandon(f"{public_name(function)} is not compiled")


def _call_ufunc(ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    if any(type(x) in (list, tuple) and holds_symbols(x) for x in args):  # NumPy does not look inside these
        return IMPLEMENTATIONS[np.ufunc](ufunc, method, *args, **kwargs)
    return _as_traced(getattr(ufunc, method)(*args, **kwargs))


def _as_traced(result: Any) -> Any:
    """Traced code never holds a real array of numbers, since a write to that would go unseen."""

    def leaf(x: Any) -> Any:
        if type(x) is not np.ndarray or not kind(x.dtype):
            return x
        if not x.flags.writeable:
            abandon("this makes a view of an array by a function that is not compiled")
        return lift(x)

    return result if type(result) is Tracer else mapped(result, leaf)


@traced
def _convert(real: type, /, *args: Any, **kwargs: Any) -> Any:
    """``float(x)``, ``np.float32(x)`` and their kin."""
    if all(map(is_scalar, args)):
        same = len(args) == 1 and args[0].__class__ is real and not kwargs
        return args[0] if same else derive(real, *args, **kwargs)
    if len(args) == 1 and not kwargs and issubclass(real, np.generic):
        converted = IMPLEMENTATIONS[np.asarray](args[0], real)
        return converted if converted.ndim else converted[()]
    if len(args) == 1 and not kwargs and type(args[0]) is Tracer:
        return args[0].extracted(real)
    return args[0] if len(args) == 1 and args[0].__class__ is real and not kwargs else real(*args, **kwargs)


def _errstate(**modes: Any) -> Any:
    if not set(modes.values()) <= {"ignore", "warn"}:
        abandon("compiled code can't raise floating-point errors")
    return current().error_state(modes)


# Builtins


def _class_of(x: Any) -> Any:
    return type(proxies.real_of(x)) if proxies.is_proxy(x) else _seen_class(x)


def _seen_class(x: Any) -> Any:
    return x.refuse() if type(x) is Choice else unwrapped(x).__class__


def _real_types(x: Any) -> Any:
    return mapped(x, lambda each: proxies.real_of(each) if proxies.is_proxy(each) else unwrapped(each))


def _type_of(*args: Any) -> Any:
    if len(args) != 1:
        abandon("making a class is not compiled")
    return _seen_class(args[0])


def _getattr(x: Any, name: str, *default: Any) -> Any:
    """A stand-in's own attributes are hidden."""
    if issubclass(type(x), Symbolic | Limited) and not hasattr(_seen_class(x), name):
        x = object()
    return getattr(x, name, *default)


def _hasattr(x: Any, name: str) -> bool:
    return hasattr(_seen_class(x) if issubclass(type(x), Symbolic | Limited) else x, name)


def _extreme(builtin: Any, wins: Callable[[Any, Any], Any], /, *args: Any, **kwargs: Any) -> Any:
    """`min` and `max`, with no branch among NumPy scalars of one type, or between a float one and a Python number."""
    scalars = [x for x in args if type(x) is Tracer and x.is_scalar]
    if kwargs or len(args) < 2 or len({x.dtype for x in scalars}) != 1:
        return builtin(*args, **kwargs)
    if len(scalars) == len(args):
        return functools.reduce(lambda best, x: IMPLEMENTATIONS[np.where](wins(x, best), x, best)[()], args)
    number = args[args[0] is scalars[0]]
    if len(args) > 2 or scalars[0].dtype.kind != "f" or not is_scalar(number) or weak_type(number) not in (int, float):
        return builtin(*args)
    second = wins(args[1], args[0])
    return Choice(second if number is args[0] else ~second, scalars[0], number)


# The functions of the standard library here have no effects, and use only the protocols that stand-ins have.
_HARMLESS = (
    *(getattr(builtins, name) for name in _words("abs all any ascii bin callable chr delattr divmod format hash hex")),
    *(getattr(builtins, name) for name in _words("iter next oct ord pow repr round setattr sorted sum")),
    *(getattr(operator, name) for name in operator.__all__),
    *(functools.reduce, math.prod, copy.copy, copy.deepcopy, typing.cast, np.s_, np.index_exp),
)
_REPLACED = {
    len: lambda x: x.length() if isinstance(x, Tracer | Deferred) else len(x),
    vars: lambda x: x.__dict__,
    isinstance: lambda x, classes: issubclass(_class_of(x), _real_types(classes)),
    issubclass: lambda cls, classes: issubclass(_real_types(cls), _real_types(classes)),
    getattr: _getattr,
    hasattr: _hasattr,
    min: functools.partial(_extreme, min, operator.lt),
    max: functools.partial(_extreme, max, operator.gt),
    super: proxies.parent,
    np.errstate: _errstate,
    np.mgrid: _Grid(np.mgrid),
    np.ogrid: _Grid(np.ogrid),
}
_FIXED = {id(thing): thing for thing in _HARMLESS} | {id(thing): other for thing, other in _REPLACED.items()}


@functools.cache
def _stand_in(real: Any) -> StandIn:
    if type(real) is np.ufunc:
        return StandIn(real, functools.partial(_call_ufunc, real, "__call__"))
    special = {type: _type_of, range: range_of, np.ndarray: IMPLEMENTATIONS[np.ndarray]}
    return StandIn(real, special.get(real, functools.partial(_convert, real)))


@functools.cache
def _traced_function(function: Any) -> Any:
    if function.__module__ == "math":
        call = IMPLEMENTATIONS.get(function, functools.partial(derive, function))
    else:
        call = functools.partial(call_numpy, function)
    return functools.wraps(function, updated=())(functools.partial(call))


def _type_counterpart(cls: type, by_identity: bool) -> Any:
    if cls is type:
        return _type_of if by_identity else _stand_in(type)
    concrete = issubclass(cls, np.generic) and cls in np.sctypeDict.values()
    if (concrete and kind(np.dtype(cls))) or cls in (int, float, complex, range, np.ndarray):
        return cls if by_identity else _stand_in(cls)
    if cls in (np.finfo, np.iinfo):
        return _traced_function(cls)
    plain = (cls.__module__ in _PLAIN_MODULES and cls is not memoryview) or cls in _PLAIN_TYPES
    reads_clock = cls is np.datetime64
    return cls if plain or (issubclass(cls, np.generic | np.dtype | BaseException) and not reads_clock) else None


def counterpart(thing: Any, by_identity: bool) -> Any:
    """What stands for a function or a type that we know to be harmless; None for any other.

    Code that compares things with `is` must see real types, at the price of a guard on each value that they convert.
    """
    if id(thing) in _FIXED:
        return _FIXED[id(thing)]
    if not callable(thing):
        return None
    if isinstance(thing, type):
        return _type_counterpart(thing, by_identity)
    if type(thing) is np.ufunc:
        return _stand_in(thing) if any("O" not in types for types in thing.types) or not thing.types else None
    if str(getattr(thing, "__module__", "")).startswith("scipy.") and hasattr(thing, "__name__"):
        return IMPLEMENTATIONS.get(public_name(thing))
    if type(thing) not in (types.FunctionType, types.BuiltinFunctionType, type(np.sum)):
        return None
    name = thing.__name__
    pure = any(vars(module).get(name) is thing for module in _NAMESPACES) and not name.startswith(_IMPURE)
    return _traced_function(thing) if pure or thing in IMPLEMENTATIONS or vars(math).get(name) is thing else None
