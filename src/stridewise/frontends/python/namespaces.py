"""What traced code sees in place of `numpy`, `math` and the builtins. The real ones are never touched."""

from __future__ import annotations

import builtins
import collections
import copy
import functools
import itertools
import math
import operator
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.frontends.numpy import random
from stridewise.frontends.numpy.alarms import QUIET_MODES
from stridewise.frontends.numpy.dispatch import as_traced, call_numpy
from stridewise.frontends.numpy.functions import arithmetic, call_ufunc
from stridewise.frontends.numpy.numbers import Number, Scalar, derive, is_scalar, mapped
from stridewise.frontends.numpy.operands import holds_symbols, weak_type
from stridewise.frontends.numpy.scalars import is_number
from stridewise.frontends.numpy.sequences import Deferred, range_of
from stridewise.frontends.numpy.trace import (
    IMPLEMENTATIONS,
    abandon,
    current,
    is_library,
    public_name,
    traced,
    user_line,
)
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.numpy.veil import Veiled, no_attribute
from stridewise.frontends.python import identity, mapping, proxies, values
from stridewise.frontends.python.flow import iterables, ordering
from stridewise.frontends.python.flow.items import is_open
from stridewise.frontends.python.standins import StandIn, unwrapped
from stridewise.graph.sources import Attribute, Is, Known
from stridewise.layout.dtypes import kind


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# NumPy's functions that touch files, state or addresses.
_IMPURE = _words(
    "load save set get from genfrom print show info test array2string array_repr array_str shares_ may_share"
)
_NAMESPACES = np, np.linalg, np.fft, np.lib.stride_tricks, np.lib.array_utils
_ORIGINALS = {name: x for name, x in vars(np).items() if callable(x)}
_PURE = {
    id(x): x
    for module in (*_NAMESPACES, math)
    for x in vars(module).values()
    if type(x) in (types.BuiltinFunctionType, type(np.sum))
    or (type(x) is types.FunctionType and is_library(x.__code__.co_filename))  # and not a patch
    if not x.__name__.startswith(_IMPURE)
}

_PLAIN_MODULES = _words("builtins itertools numbers operator collections.abc typing")
_PLAIN_TYPES = (
    *(functools.partial, types.SimpleNamespace),
    *(collections.OrderedDict, collections.defaultdict, collections.deque),
)


class _Grid:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getitem__(self, key: Any) -> Any:
        return IMPLEMENTATIONS[self._real](key)


# NumPy


def require_unpatched() -> None:
    """Our own versions of NumPy's functions call NumPy, so a mock would find its way into the trace, and stay."""
    for name, original in _ORIGINALS.items():
        if (found := vars(np).get(name)) is not original:
            current().guards.log.append(Is(Attribute(Known(np), name, label=f"np.{name}"), found))
            abandon(f"np.{name} has been replaced")


def _call_function(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = mapped((args, kwargs), unwrapped)
    return call_numpy(function, *args, **kwargs)


def _call_ufunc(ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    is_strangers = vars(np).get(ufunc.__name__) is not ufunc  # it may not be pure, so each call must ask it
    if is_strangers and all(map(is_scalar, args)):
        return derive(getattr(ufunc, method), *map(_as_number, args), **kwargs)
    # NumPy does not look inside these.
    listed = [x for x in args if type(x) in (list, tuple, range)]
    if any(isinstance(x, Deferred) for x in args) or (listed and (is_strangers or holds_symbols(listed))):
        return call_ufunc(ufunc, method, *args, **kwargs)
    return as_traced(getattr(ufunc, method)(*args, **kwargs))


def _as_number(x: Any) -> Number:
    return x if type(x) is Number else Number(Known(x, label=repr(x)), x)


@traced
def _convert(real: type, /, *args: Any, **kwargs: Any) -> Any:
    """``float(x)``, ``np.float32(x)`` and their kin."""
    if all(map(is_scalar, args)):
        same = len(args) == 1 and args[0].__class__ is real and not kwargs
        return args[0] if same else derive(real, *args, **kwargs)
    if len(args) == 1 and not kwargs and issubclass(real, np.generic):
        array = IMPLEMENTATIONS[np.asarray](args[0], real)
        return array if array.ndim else array[()]
    if len(args) == 1 and not kwargs and type(args[0]) in (Tracer, Scalar):
        return arithmetic.converted(real, args[0])
    if real is complex and len(args) == 2 and not kwargs and all(is_number(x) and not np.iscomplexobj(x) for x in args):
        return arithmetic.joined(*(_convert(float, x) for x in args))
    return args[0] if len(args) == 1 and args[0].__class__ is real and not kwargs else real(*args, **kwargs)


def _errstate(**modes: Any) -> Any:
    if not set(modes.values()) <= QUIET_MODES:
        abandon("compiled code can't raise floating-point errors")
    return current().error_state(modes)


# Builtins


def _getattr(x: Any, name: str, *default: Any) -> Any:
    """A veil would take this frame for one of ours."""
    if (type(x) is Tracer or issubclass(type(x), Veiled)) and not identity.has_attribute(x, name):
        if not default:
            raise no_attribute(identity.class_of(x), name)
        [found] = default
        return found
    return getattr(x, name, *default)


def _sum(iterable: Any, /, start: Any = 0) -> Any:
    """Since Python 3.12, a run of real floats at the start is summed with compensation."""
    items, run, rest = iter(iterable), [start], []
    for item in items:
        if not all(weak_type(x) or type(x) is bool for x in (start, item)):
            rest.append(item)
            break
        run.append(item)
    if len(run) > 2 and {float, complex} & set(map(weak_type, run)):
        for number in run:
            if type(number) is Scalar:
                number.refuse()
        run = [derive(sum, run[1:], start)]
    return sum(itertools.chain(run[1:], rest, items), run[0])


def _may_roll(items: Any) -> bool:
    return type(items) is Tracer or isinstance(items, Deferred) or type(items) is range


def _looping(builtin: Any, plain: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`sum`, `min`, `max`, `any` and `all`. Over what a `for` would roll, they are such a loop."""
    is_one = len(args) == 1 or (builtin is sum and len(args) == 2)
    items = args[0] if is_one else args
    if builtin in (min, max) and args and kwargs.keys() == {"key"} and kwargs["key"] and _may_roll(items):
        return proxies.capture().flow.best((*user_line(), -1), builtin, items, kwargs["key"])
    if kwargs or not args:
        return plain(*args, **kwargs)
    if builtin in (min, max) and type(items) in (tuple, list) and items and all(map(is_number, items)):
        wins = operator.lt if builtin is min else operator.gt
        return functools.reduce(functools.partial(traced(arithmetic.extreme), wins), items)
    is_mapped = type(items) is map and current().history.has_regions and iterables.counted(items)
    if (
        is_one
        and (
            type(items) is Tracer
            or isinstance(items, Deferred)
            or is_mapped
            or (builtin in (any, all) and holds_symbols(items))
        )
    ) or (builtin in (min, max) and type(items) in (tuple, list) and any(map(is_open, items))):
        flow, site = proxies.capture().flow, (*user_line(), -1)
        return flow.consume(site, builtin, lambda take: flow.each(site, items, take), *args[1:] * is_one)
    return plain(*args)


# The functions of the standard library here have no effects, and use only the protocols that stand-ins have.
_HARMLESS = (
    *(getattr(builtins, name) for name in _words("abs ascii bin callable chr delattr divmod format hash hex")),
    *(getattr(builtins, name) for name in _words("iter next oct ord pow repr round setattr")),
    *(getattr(operator, name) for name in operator.__all__ if not name.startswith("is_")),
    *(functools.reduce, math.prod, copy.copy, copy.deepcopy, typing.cast, np.s_, np.index_exp),
)
_REPLACED: dict[Any, Callable[..., Any]] = {
    len: lambda x: x.length() if issubclass(type(x), Tracer | Deferred) else len(x),
    vars: lambda x: _getattr(x, "__dict__"),
    isinstance: identity.is_instance,
    issubclass: identity.is_subclass,
    operator.is_: identity.identical,
    operator.is_not: lambda a, b: not identity.identical(a, b),
    getattr: _getattr,
    hasattr: identity.has_attribute,
    **{builtin: functools.partial(_looping, builtin, builtin) for builtin in (min, max, any, all)},
    sum: functools.partial(_looping, sum, _sum if sys.version_info >= (3, 12) else sum),
    np.vectorize: mapping.Vectorized,
    np.apply_along_axis: mapping.apply_along_axis,
    np.ndenumerate: iterables.ndenumerate,
    np.ndindex: iterables.ndindex,
    itertools.combinations: iterables.combinations,
    itertools.product: iterables.product,
    **ordering.STAND_INS,
    super: proxies.parent,
    np.errstate: _errstate,
}
_FIXED = {id(thing): thing for thing in _HARMLESS}
_FIXED |= {id(thing): StandIn(thing, call) for thing, call in _REPLACED.items()}
_FIXED |= {id(grid): _Grid(grid) for grid in (np.mgrid, np.ogrid)}


@functools.cache
def _stand_in(real: Any) -> StandIn:
    special = {type: identity.type_of, range: range_of, np.ndarray: IMPLEMENTATIONS[np.ndarray]}
    if type(real) is np.ufunc:
        return StandIn(real, functools.partial(_call_ufunc, real))
    if isinstance(real, type) and real not in (np.finfo, np.iinfo):
        return StandIn(real, special.get(real, functools.partial(_convert, real)))
    if real.__module__ == "math":
        return StandIn(real, IMPLEMENTATIONS.get(real, functools.partial(derive, real)))
    if real.__module__.startswith("scipy."):
        return StandIn(real, IMPLEMENTATIONS[public_name(real)])
    return StandIn(real, functools.partial(_call_function, real))


def _type_counterpart(cls: type, by_identity: bool) -> Any:
    if cls in (type, np.finfo, np.iinfo):
        return _stand_in(cls)
    concrete = issubclass(cls, np.generic) and cls in np.sctypeDict.values()
    if (concrete and kind(np.dtype(cls))) or cls in (bool, int, float, complex, range, np.ndarray):
        return cls if by_identity else _stand_in(cls)
    if not values.is_immutable(cls) and getattr(sys.modules.get(cls.__module__), cls.__name__, None) is not cls:
        return None  # whatever module it names
    plain = (cls.__module__ in _PLAIN_MODULES and cls is not memoryview) or cls in _PLAIN_TYPES
    is_dtype = issubclass(cls, np.generic | np.dtype) and cls.__module__.startswith(("numpy", "ml_dtypes"))
    return cls if plain or (is_dtype and cls is not np.datetime64) else None  # which may read the clock


def counterpart(thing: Any, by_identity: bool) -> Any:
    """What stands for a function or a type that we know to be harmless; None for any other.

    Code that asks `by_identity` must see real types, at the price of a guard on each value that they convert.
    """
    if id(thing) in _FIXED:
        return _FIXED[id(thing)]
    if (maker := random.maker_for(thing)) and not (by_identity and isinstance(thing, type)):
        return StandIn(thing, maker)
    if issubclass(type(thing), type):
        return _type_counterpart(thing, by_identity)
    if type(thing) is np.ufunc:
        return _stand_in(thing) if any("O" not in types for types in thing.types) or not thing.types else None
    if type(thing) not in (types.FunctionType, types.BuiltinFunctionType, type(np.sum)) and not _is_scipys(type(thing)):
        return None
    if id(thing) in _PURE or (callable(thing) and thing in IMPLEMENTATIONS):
        return _stand_in(thing)
    is_known = _is_scipys(thing) and hasattr(thing, "__name__") and public_name(thing) in IMPLEMENTATIONS
    return _stand_in(thing) if is_known else None


def _is_scipys(thing: Any) -> bool:
    """For a function, go by its globals: `functools.wraps` gives a patch the `__module__` of what it replaces."""
    module = thing.__globals__.get("__name__") if type(thing) is types.FunctionType else thing.__module__
    return str(module).startswith(("scipy.", "uarray"))
