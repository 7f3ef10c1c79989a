"""The shadow copy: a function rebuilt with stand-ins for all that it can reach, each guarded when it is read.

Nothing real is within its reach, so tracing has no effects and freezes no array.
"""

from __future__ import annotations

import builtins
import enum
import functools
import inspect
import math
import operator
import sys
import types
from collections import OrderedDict
from collections.abc import Callable, Iterator, Set
from typing import Any, NoReturn

import numpy as np

from stridewise.frontends.numpy import numbers
from stridewise.frontends.numpy.inputs import Binding
from stridewise.frontends.numpy.narrow import Narrow
from stridewise.frontends.numpy.sequences import NumberList, is_flat
from stridewise.frontends.numpy.trace import abandon, current
from stridewise.frontends.python import namespaces
from stridewise.frontends.python.bytecode import facts_of
from stridewise.frontends.python.effects import Assignment, Effects, cannot_repeat
from stridewise.frontends.python.proxies import proxy
from stridewise.graph.nodes import Opaque
from stridewise.graph.sources import Attribute, Call, Equals, HasLength, HasType, Is, Item, Known, Source
from stridewise.layout import foreign
from stridewise.layout.dtypes import kind
from stridewise.layout.narrow import is_narrow

MOST_ITEMS = 20_000
LONG_LIST = 32  # numbers, from which a list is taken for an array
_CONTAINERS = tuple, list, dict, OrderedDict
_FIXED_MODULES = "numpy", "math", "operator", "functools", "itertools"  # whose attributes nobody rebinds
_TRACED_MODULES = "__main__", "contextlib", "dataclasses"  # of the standard library
_PARTS = {
    slice: ("start", "stop", "step"),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
}
_GENERATED = "__new__", "annotate", "__annotate__"  # the functions that Python gives a named tuple
_CACHED = type(functools.cache(len))


class Inlined:
    """The base of callables that, inside a trace, stand for the function that they wrap."""

    __wrapped__: Callable[..., Any]
    _own: frozenset[str]  # the names of its attributes that are not the user's


class Wrapper:
    """The base of objects that, inside a trace, stand for an array that is made of their attributes."""

    def as_tracer(self, read: Callable[[str], Any]) -> Any:
        raise NotImplementedError


class Capture:
    def __init__(self) -> None:
        self._history, self._guards = current().history, current().guards.log
        self._shadows: dict[int, tuple[Any, Source, Any]] = {}  # by id: the real thing, where it came from, its shadow
        self._cells: dict[int, types.CellType] = {}
        self.effects = Effects()
        self._globals: dict[int, _Globals] = {}
        self._items = 0
        self._handles_errors = self._probes_attributes = False
        self._attribute_counts: list[HasLength] = []  # of functions. These are tested only if one could be missed
        self.compares_objects = False  # whether it matters that two shadows are not one
        self.sources: dict[int, tuple[Any, Source]] = {}  # by id: a shadow, and where the real thing came from

    def shadow(self, real: Any, source: Source, argument: bool = False) -> Any:
        """What stands for `real`, with the guards that make it stand for whatever `source` gives in a later call."""
        if numbers.is_scalar(real):
            return self._number(real, source, argument)
        if real is None or real is ... or real is NotImplemented or _is_plain_enum(real):
            return self._pinned(real, source)
        if type(real) is not tuple and _is_a_value(real):
            self._guards += [HasType(source, type(real)), Equals(source, real)]
            if type(real) is frozenset:
                self._guard_keys(real, source)
            return real
        if (known := namespaces.counterpart(real, self._history.by_identity)) is not None:
            self._pinned(real, source)
            self.sources[id(known)] = known, Known(real)
            return known
        if id(real) in self._shadows and type(real) is not tuple:
            _, first, shadow = self._shadows[id(real)]
            if isinstance(first, Known):
                self._pinned(real, source)
            else:
                self._guards.append(Is(Call(operator.is_, (source, first), label=f"({source} is {first})"), True))
            return shadow
        if _has_a_name(real, argument):
            source = Known(self._pinned(real, source), label=source.label)
        return self._remember(real, source, self._rebuild(real, source, argument))

    def _remember(self, real: Any, source: Source, shadow: Any) -> Any:
        self._shadows.setdefault(id(real), (real, source, shadow))
        self.sources.setdefault(id(shadow), (shadow, source))
        return shadow

    def _pinned(self, real: Any, source: Source) -> Any:
        if not isinstance(source, Known):
            self._guards.append(Is(source, real))
        return real

    def _number(self, real: Any, source: Source, argument: bool) -> Any:
        if isinstance(source, Known):
            return real
        number, seen = numbers.bind(source, real), self._history.numbers
        if argument:
            return number
        if seen.setdefault(source.label, repr(real)) == repr(real):
            return numbers.fixed(number)
        seen[source.label] = None
        return number

    def _rebuild(self, real: Any, source: Source, argument: bool) -> Any:
        cls = type(real)
        if cls is np.ndarray and kind(real.dtype):
            return Binding(source, real).tracer
        if cls is np.ndarray and is_narrow(real.dtype):
            return Narrow(Binding(source, real).tracer, real.dtype)
        if not isinstance(source, Known):
            self._guards.append(HasType(source, cls))
        if cls is list and self._is_like_an_array(real, source.label):
            return NumberList(real, source, functools.partial(self._unpack, source.label))
        if cls in _CONTAINERS or is_plain_namedtuple(cls):
            return self.container(real, source, argument)
        if cls is set and _is_a_value(frozenset(real)):
            self._guard_keys(real, source)
            shadow = _Set(real)
            self.effects.freeze(source.label, lambda: [*set.__iter__(shadow)])
            return shadow
        if cls in _PARTS:
            first, *rest = (self.attribute(real, source, name, argument) for name in _PARTS[cls])
            return cls(first, *rest[0], **rest[1]) if cls is functools.partial else cls(first, *rest)
        if isinstance(real, Inlined):
            inline = functools.partial(self.attribute(real, source, "__wrapped__", argument))
            self._lend_attributes(real, source, self._remember(real, source, inline), real._own, argument)
            return inline
        if isinstance(real, Wrapper):
            return real.as_tracer(lambda name: self.attribute(real, source, name, True))
        if foreign.is_foreign(real) and (argument or cls is np.memmap):  # a captured tensor keeps its own arithmetic
            return self.shadow(
                foreign.as_ndarray(real), Call(foreign.as_ndarray, (source,), label=source.label), argument
            )
        if cls is _CACHED:
            return functools.partial(self._cached, real, source)
        if cls is types.FunctionType and _has_source(real):
            return self._function(real, source)
        if isinstance(real, type) and is_plain_namedtuple(real):
            return real
        return proxy(self, real, source, argument)

    def _is_like_an_array(self, real: list[Any], label: str) -> bool:
        if label in self._history.unpacked or not is_flat(real):
            return False
        if self._history.lengths.setdefault(label, len(real)) != len(real) or len(real) >= LONG_LIST:
            self._history.lengths[label] = None
        return self._history.lengths[label] is None

    def _unpack(self, label: str) -> NoReturn:
        self._history.unpacked.add(label)
        self._history.restart()

    def shadow_of_source(self, function: Any) -> Any:
        """One of NumPy's functions that is written in Python, to be traced as the user's own are."""
        known = self._shadows.get(id(function))
        return known[2] if known else self._function(function, Known(function, label=function.__name__))

    def before_fallible(self) -> None:
        self.effects.before_fallible()

    def attribute(self, real: Any, source: Source, name: str, argument: bool = False) -> Any:
        value, label = getattr(real, name), f"{source}.{name}"
        if isinstance(real, types.ModuleType) and _is_fixed(real.__name__):
            return self.shadow(value, Known(value, label=label))
        return self.shadow(value, Attribute(source, name, label=label), argument)

    def container(self, real: Any, source: Source, argument: bool, labels: Callable[[Any], str] | None = None) -> Any:
        self._items += len(real)
        if self._items > MOST_ITEMS:
            abandon(f"the function can reach more than {MOST_ITEMS:,} items in lists, tuples and dicts")
        self._guards.append(HasLength(source, len(real)))
        is_mapping = isinstance(real, dict)
        keys = tuple(real) if is_mapping else range(len(real))
        if is_mapping and real:
            if not _is_a_value(keys):
                abandon(f"{source} has keys that are not strings, numbers or tuples of them")
            self._guard_keys(real, source)
        label = labels or (lambda key: f"{source}[{key!r}]")
        items = (self.shadow(real[key], Item(source, key, label=label(key)), argument) for key in keys)
        if isinstance(real, tuple):
            return tuple.__new__(type(real), items)
        shadow = self._remember(real, source, type(real)())  # it may contain itself
        shadow.update(zip(keys, items)) if is_mapping else shadow.extend(items)
        self.effects.watch(source, shadow)
        return shadow

    def _guard_keys(self, real: Any, source: Source) -> None:
        """Of a dict or a set, in their order."""
        listed = tuple if set(map(type, real)) == {str} else _spelled_out  # 1, 1.0 and True are equal
        self._guards.append(Equals(Call(listed, (source,), label=f"the keys of {source}"), listed(real)))

    def _cached(self, real: Any, source: Source, /, *args: Any, **kwargs: Any) -> Any:
        """A call through `functools.cache`. Each call of ours makes it too, and finds what the cache holds by then."""
        args, kwargs = numbers.mapped((args, kwargs), lambda x: namespaces.unwrapped(numbers.fixed(x)))
        if not _is_a_value((*args, *kwargs.values())) or real.cache_parameters()["maxsize"] == 0:
            abandon(f"calling {source}, which has a cache, is compiled only with strings and numbers")
        info, has_written = real.cache_info(), any(binding.written for binding in current().bindings)
        if (args or kwargs) and info.currsize == info.maxsize:
            abandon(f"the cache of {source} is full, so calling it more often could change what it gives")
        if (has_written or self.effects.exist()) and not _reads_only_constants(real.__wrapped__):
            abandon(f"{source} has a cache, and may read what the function has just written")
        call = functools.partial(real, *args, **kwargs)
        return self.shadow(call(), Call(call, (), label=f"{source}({', '.join(map(repr, args))})"))

    def _function(self, real: types.FunctionType, source: Source) -> types.FunctionType:
        code, pinned = real.__code__, isinstance(source, Known)
        for name in ("__code__",) if pinned else ("__code__", "__globals__"):
            self._pinned(getattr(real, name), Attribute(source, name, label=f"{source}.{name}"))
        self._handles_errors |= facts_of(code).handles_errors and not _is_fixed(real.__module__)
        self._probes_attributes |= facts_of(code).probes_attributes and not _is_fixed(real.__module__)
        if facts_of(code).compares_identity and not self._history.by_identity:
            self._history.by_identity = True
            self._history.restart()
        if id(real.__globals__) not in self._globals:
            self._globals[id(real.__globals__)] = _Globals(self, real.__globals__)
        closure, shared = real.__closure__ or (), self._cells if pinned else {}
        fresh = [number for number, cell in enumerate(closure) if id(cell) not in shared]
        cells = tuple(shared.setdefault(id(cell), types.CellType()) for cell in closure)
        shadow = types.FunctionType(code, self._globals[id(real.__globals__)], real.__name__, None, cells)
        self._remember(real, source, shadow)  # it may call itself
        for number in fresh:
            name = code.co_freevars[number]
            cell = Known(closure[number]) if pinned else Item(Attribute(source, "__closure__"), number)
            for contents in _contents(closure[number]):
                place = Attribute(cell, "cell_contents", label=name)
                cells[number].cell_contents = self.shadow(contents, place, not pinned)
            self.effects.freeze(name, functools.partial(_contents, cells[number]))
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(real, name) is not None:
                setattr(shadow, name, self.attribute(real, source, name, not pinned))
        self._lend_attributes(real, source, shadow, {"__wrapped__"}, not pinned)
        return shadow

    def _lend_attributes(self, real: Any, source: Source, shadow: Any, hidden: Set[str], argument: bool) -> None:
        """Those that were set on a function may be read, but not assigned."""
        for name in sorted(vars(real).keys() - hidden):
            setattr(shadow, name, self.attribute(real, source, name, argument))
        self.effects.freeze(source.label, lambda: [*vars(shadow).values()])
        names = Attribute(source, "__dict__", label=f"vars({source})")
        self._attribute_counts.append(HasLength(names, len(vars(real))))

    def finish(self) -> list[Assignment]:
        """What the function assigns. Gives up if it has other effects, or might catch an error of compiled code."""
        assignments = self.effects.finish()
        for name in (name for scope in self._globals.values() for name in scope.changed()):
            cannot_repeat(name)
        if self._handles_errors and any(isinstance(node, Opaque) for node in current().graph.nodes):
            abandon("the function handles exceptions, and it has a step that may raise one, depending on values")
        if self._handles_errors or self._probes_attributes:
            self._guards += self._attribute_counts
        if assignments:
            self._check_assignments(assignments)
        # Assigning to one object must not change another, but arrays have guards of their own for that.
        by_identity = self._history.by_identity or self.compares_objects
        exempt = (tuple,) if by_identity else (tuple, np.ndarray)
        sources = [source for real, source, _ in self._shadows.values() if type(real) not in exempt]
        if (by_identity or assignments) and not all(isinstance(source, Known) for source in sources):
            self._guards.append(Is(Call(_distinct, tuple(sources), label="that no two of its objects are one"), True))
        return assignments

    def _check_assignments(self, assignments: list[Assignment]) -> None:
        """A dict that holds attributes or globals has two shadows, and neither would see a change to the other."""
        owners = {each.owner for each in assignments}
        holders = [(getattr(real, "__dict__", None), source) for real, source, _ in self._shadows.values()]
        for held, holder in (*holders, *((scope.real, None) for scope in self._globals.values())):
            if id(held) in self._shadows and owners & {holder, source := self._shadows[id(held)][1]}:
                cannot_repeat(source.label)
        for each in assignments:
            if not _is_a_value(each.key):
                cannot_repeat(each.owner.label)


class _Set(set[Any]):
    """A copy of a set that keeps its order, which hashing it again would not."""

    def __init__(self, real: set[Any]) -> None:
        super().__init__(real)
        self._order = tuple(real)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return set

    def __iter__(self) -> Iterator[Any]:
        return iter(self._order) if self == set(self._order) else super().__iter__()


class _Globals(dict[str, Any]):
    """A module's globals, each shadowed when it is first read."""

    def __init__(self, capture: Capture, real: dict[str, Any]) -> None:
        self._capture, self.real = capture, real
        self._fixed = _is_fixed(real.get("__name__"))
        self._read = {"__builtins__": {"__import__": self._import}, "__name__": real.get("__name__")}
        super().__init__(self._read)

    def __missing__(self, name: str) -> Any:
        real = Known(self.real)
        if name in self.real:
            place = Known(self.real[name], label=name) if self._fixed else Item(real, name, label=name)
            shadow = self._capture.shadow(self.real[name], place)
        else:
            current().guards.log.append(
                Is(Call(operator.contains, (real, Known(name)), label=f"({name!r} in globals())"), False)
            )
            builtin = vars(builtins)[name]
            shadow = self._capture.shadow(builtin, Known(builtin, label=name))
        self[name] = self._read[name] = shadow
        return shadow

    def _import(self, name: str, _: Any = None, __: Any = None, members: Any = (), level: int = 0) -> Any:
        module = __import__(name, self.real, None, members, level)
        return self._capture.shadow(module, Known(module, label=module.__name__))

    def changed(self) -> list[str]:
        names, missing = self.keys() | self._read.keys(), object()
        return [name for name in names if self.get(name, missing) is not self._read.get(name, missing)]


def is_plain_namedtuple(cls: type) -> bool:
    """One with no code of its own, which could read what we do not guard."""
    if cls.__bases__ != (tuple,) or not hasattr(cls, "_fields"):
        return False
    members = [getattr(member, "__func__", member) for member in vars(cls).values()]
    own = (f for f in members if isinstance(f, types.FunctionType) and f.__name__ not in _GENERATED)
    return all(f.__module__ == "collections" for f in own) and not any(isinstance(f, property) for f in members)


def _is_plain_enum(real: Any) -> bool:
    if not isinstance(real, enum.Enum):
        return False
    own = (member for cls in type(real).__mro__ if cls.__module__ != "enum" for member in vars(cls).values())
    has_code = any(isinstance(x, property | types.FunctionType) and getattr(x, "__module__", "") != "enum" for x in own)
    return not has_code and _is_a_value(real.value)


def _is_a_value(real: Any) -> bool:
    """Whether it can't change, holds nothing that can, and is as good as anything equal to it."""
    if type(real) in (tuple, frozenset):
        return all(map(_is_a_value, real))
    plain = real is None or type(real) in (str, bytes, range) or isinstance(real, np.dtype) or _is_plain_enum(real)
    return plain or (numbers.is_scalar(real) and type(real) is not numbers.Number)


def _has_a_name(real: Any, argument: bool) -> bool:
    """Whether to expect the very same object in each call. A lambda among the arguments is often made anew."""
    if type(real) is types.FunctionType:
        return not argument or "<" not in real.__qualname__
    return isinstance(real, type | types.ModuleType | _CACHED)


def _has_source(function: types.FunctionType) -> bool:
    """Whether to trace it. Most of the standard library would only fail further in, but not the code it generates."""
    top = (function.__globals__.get("__name__") or "__main__").split(".")[0]
    return top in _TRACED_MODULES or top not in sys.stdlib_module_names or function.__code__.co_filename == "<string>"


def _is_fixed(module: str | None) -> bool:
    return (module or "").split(".")[0] in _FIXED_MODULES


def _contents(cell: types.CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _spelled_out(keys: Any) -> str:
    return repr(tuple(keys))


def _reads_only_constants(function: Any) -> bool:
    if type(function) is not types.FunctionType:
        return False
    found = inspect.getclosurevars(function)
    reached = (*found.nonlocals.values(), *found.globals.values(), *(function.__defaults__ or ()))
    return all(x is np or x is math or _is_a_value(x) or namespaces.counterpart(x, False) for x in reached)


def _distinct(*things: Any) -> bool:
    return len(set(map(id, things))) == len(things)
