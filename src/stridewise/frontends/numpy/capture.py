"""The shadow copy: a function rebuilt with stand-ins for all that it can reach, each guarded when it is read.

Nothing real is within its reach, so tracing has no effects and freezes no array. A change to a shadow means that
the function has an effect which we can't repeat, and the trace is given up.
"""

from __future__ import annotations

import builtins
import enum
import functools
import operator
import sys
import types
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stridewise.frontends.numpy import namespaces, numbers
from stridewise.frontends.numpy.bytecode import habits
from stridewise.frontends.numpy.inputs import Binding
from stridewise.frontends.numpy.proxies import proxy
from stridewise.frontends.numpy.trace import abandon, current
from stridewise.graph.nodes import Opaque
from stridewise.graph.values import Attribute, Call, Equals, HasLength, HasType, Is, Item, Known, Value
from stridewise.layout import foreign
from stridewise.layout.dtypes import kind

MOST_ITEMS = 20_000
_CONTAINERS = tuple, list, dict, OrderedDict
_FIXED_MODULES = "numpy", "math", "operator", "functools", "itertools"  # whose attributes nobody rebinds
_PARTS = {
    slice: ("start", "stop", "step"),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
}
_CACHED = type(functools.cache(len))


class Inlined:
    """The base of callables that, inside a trace, stand for the function that they wrap."""

    __wrapped__: Callable[..., Any]


class Wrapper:
    """The base of objects that, inside a trace, stand for an array that is made of their attributes."""

    def as_tracer(self, read: Callable[[str], Any]) -> Any:
        raise NotImplementedError


@dataclass
class History:
    """What earlier traces of a function found out."""

    numbers: dict[str, str | None] = field(default_factory=dict)  # a captured one is a constant until it changes
    by_identity: bool = False  # whether any of its code compares with `is`, and so must see real types


class Capture:
    def __init__(self, history: History) -> None:
        self._history, self._tests = history, current().tests
        self._shadows: dict[int, tuple[Any, Value, Any]] = {}  # by id: the real thing, where it came from, its shadow
        self._cells: dict[int, types.CellType] = {}
        self._snapshots: list[tuple[str, Callable[[], list[Any]], list[Any]]] = []
        self._globals: dict[int, _Globals] = {}
        self._items = 0
        self._handles_errors = False
        self.compares_objects = False  # whether it matters that two shadows are not one
        self.sources: dict[int, tuple[Any, Value]] = {}  # by id: a shadow, and where the real thing came from

    def shadow(self, real: Any, source: Value, argument: bool = False) -> Any:
        """What stands for `real`, with the tests that make it stand for whatever `source` gives in a later call."""
        if numbers.is_scalar(real):
            return self._number(real, source, argument)
        if real is None or real is ... or real is NotImplemented or _is_plain_enum(real):
            return self._pinned(real, source)
        if type(real) is not tuple and _is_a_value(real):
            self._tests += [HasType(source, type(real)), Equals(source, real)]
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
                self._tests.append(Is(Call(operator.is_, (source, first), label=f"({source} is {first})"), True))
            return shadow
        if _has_a_name(real, argument):
            source = Known(self._pinned(real, source), label=source.label)
        return self._remember(real, source, self._rebuild(real, source, argument))

    def _remember(self, real: Any, source: Value, shadow: Any) -> Any:
        self._shadows.setdefault(id(real), (real, source, shadow))
        self.sources.setdefault(id(shadow), (shadow, source))
        return shadow

    def _pinned(self, real: Any, source: Value) -> Any:
        if not isinstance(source, Known):
            self._tests.append(Is(source, real))
        return real

    def _number(self, real: Any, source: Value, argument: bool) -> Any:
        if isinstance(source, Known):
            return real
        number, seen = numbers.bind(source, real), self._history.numbers
        if argument:
            return number
        if seen.setdefault(source.label, repr(real)) == repr(real):
            return numbers.fixed(number)
        seen[source.label] = None
        return number

    def _rebuild(self, real: Any, source: Value, argument: bool) -> Any:
        cls = type(real)
        if cls is np.ndarray and kind(real.dtype):
            return Binding(source, real).tracer
        if not isinstance(source, Known):
            self._tests.append(HasType(source, cls))
        if cls in _CONTAINERS or is_plain_namedtuple(cls):
            return self.container(real, source, argument)
        if cls is set and _is_a_value(frozenset(real)):
            self._tests.append(Equals(source, frozenset(real)))
            self._watch(source.label, functools.partial(list, shadow := set(real)))
            return shadow
        if cls in _PARTS:
            first, *rest = (self.attribute(real, source, name, argument) for name in _PARTS[cls])
            return cls(first, *rest[0], **rest[1]) if cls is functools.partial else cls(first, *rest)
        if isinstance(real, Inlined):
            return functools.partial(self.attribute(real, source, "__wrapped__", argument))
        if isinstance(real, Wrapper):
            return real.as_tracer(lambda name: self.attribute(real, source, name, True))
        if foreign.is_foreign(real) and (argument or cls is np.memmap):  # a captured tensor keeps its own arithmetic
            return self.shadow(
                foreign.as_ndarray(real), Call(foreign.as_ndarray, (source,), label=source.label), argument
            )
        if cls is _CACHED:
            return functools.partial(self._cached, real, source)
        if cls is types.FunctionType and _is_the_users(real.__globals__.get("__name__")):
            return self._function(real, source)
        if isinstance(real, type) and is_plain_namedtuple(real):
            return real
        return proxy(self, real, source, argument)

    def attribute(self, real: Any, source: Value, name: str, argument: bool = False) -> Any:
        value, label = getattr(real, name), f"{source}.{name}"
        if isinstance(real, types.ModuleType) and real.__name__.split(".")[0] in _FIXED_MODULES:
            return self.shadow(value, Known(value, label=label))
        return self.shadow(value, Attribute(source, name, label=label), argument)

    def container(self, real: Any, source: Value, argument: bool, labels: Callable[[Any], str] | None = None) -> Any:
        self._items += len(real)
        if self._items > MOST_ITEMS:
            abandon(f"the function can reach more than {MOST_ITEMS:,} items in lists, tuples and dicts")
        self._tests.append(HasLength(source, len(real)))
        is_mapping = isinstance(real, dict)
        keys = tuple(real) if is_mapping else range(len(real))
        if is_mapping and real:
            if not _is_a_value(keys):
                abandon(f"{source} has keys that are not strings, numbers or tuples of them")
            self._tests.append(Equals(Call(tuple, (source,), label=f"the keys of {source}"), keys))
        label = labels or (lambda key: f"{source}[{key!r}]")
        items = (self.shadow(real[key], Item(source, key, label=label(key)), argument) for key in keys)
        if isinstance(real, tuple):
            return tuple.__new__(type(real), items)
        shadow = self._remember(real, source, type(real)())  # it may contain itself
        shadow.update(zip(keys, items)) if is_mapping else shadow.extend(items)
        self._watch(source.label, lambda: [*shadow, *shadow.values()] if is_mapping else [*shadow])
        return shadow

    def _cached(self, real: Any, source: Value, /, *args: Any, **kwargs: Any) -> Any:
        """A call through `functools.cache`. Each call of ours makes it too, and finds what the cache holds by then."""
        args, kwargs = numbers.mapped((args, kwargs), lambda x: namespaces.unwrapped(numbers.fixed(x)))
        if not _is_a_value((*args, *kwargs.values())) or real.cache_parameters()["maxsize"] == 0:
            abandon(f"calling {source}, which has a cache, is compiled only with strings and numbers")
        call = functools.partial(real, *args, **kwargs)
        return self.shadow(call(), Call(call, (), label=f"{source}({', '.join(map(repr, args))})"))

    def _function(self, real: types.FunctionType, source: Value) -> types.FunctionType:
        code, pinned = real.__code__, isinstance(source, Known)
        for name in ("__code__",) if pinned else ("__code__", "__globals__"):
            self._pinned(getattr(real, name), Attribute(source, name, label=f"{source}.{name}"))
        self._handles_errors |= habits(code).handles_errors
        if habits(code).compares_identity and not self._history.by_identity:
            self._history.by_identity = True
            abandon("the trace must start again, with real types")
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
            self._watch(name, functools.partial(_contents, cells[number]))
        for name in ("__defaults__", "__kwdefaults__", *(vars(real).keys() - {"__wrapped__"})):
            if getattr(real, name) is not None or name in vars(real):
                setattr(shadow, name, self.attribute(real, source, name, not pinned))
        self._watch(source.label, lambda: [*vars(shadow).values()])
        return shadow

    def _watch(self, label: str, contents: Callable[[], list[Any]]) -> None:
        self._snapshots.append((label, contents, contents()))

    def finish(self) -> None:
        """Give up if the function changed a shadow, or might catch an error that only compiled code would raise."""
        changed = [name for scope in self._globals.values() for name in scope.changed()]
        for label, contents, before in self._snapshots:
            if len(now := contents()) != len(before) or any(a is not b for a, b in zip(now, before)):
                changed.append(label)
        if changed:
            reason = f"the function changes {changed[0]}, which compiled code would not do again"
            abandon(reason, "return the new value")
        if self._handles_errors and any(isinstance(node, Opaque) for node in current().graph.nodes):
            abandon("the function handles exceptions, and it has a step that may raise one, depending on values")
        sources = [source for real, source, _ in self._shadows.values() if type(real) is not tuple]
        if (self._history.by_identity or self.compares_objects) and len(sources) > 1:
            self._tests.append(Is(Call(_distinct, tuple(sources), label="that no two of its objects are one"), True))


class _Globals(dict[str, Any]):
    """A module's globals, each shadowed when it is first read."""

    def __init__(self, capture: Capture, real: dict[str, Any]) -> None:
        self._capture, self._real = capture, real
        self._read = {"__builtins__": {"__import__": self._import}, "__name__": real.get("__name__")}
        super().__init__(self._read)

    def __missing__(self, name: str) -> Any:
        real = Known(self._real)
        if name in self._real:
            shadow = self._capture.shadow(self._real[name], Item(real, name, label=name))
        else:
            current().tests.append(Is(Call(operator.contains, (real, Known(name)), label=f"a global {name}"), False))
            builtin = vars(builtins)[name]
            shadow = self._capture.shadow(builtin, Known(builtin, label=name))
        self[name] = self._read[name] = shadow
        return shadow

    def _import(self, name: str, _: Any = None, __: Any = None, members: Any = (), level: int = 0) -> Any:
        module = __import__(name, self._real, None, members, level)
        return self._capture.shadow(module, Known(module, label=module.__name__))

    def changed(self) -> list[str]:
        names, missing = self.keys() | self._read.keys(), object()
        return [name for name in names if self.get(name, missing) is not self._read.get(name, missing)]


def is_plain_namedtuple(cls: type) -> bool:
    """One with no code of its own, which could read what we do not guard."""
    if cls.__bases__ != (tuple,) or not hasattr(cls, "_fields"):
        return False
    members = [getattr(member, "__func__", member) for member in vars(cls).values()]
    own = (f for f in members if isinstance(f, types.FunctionType) and f.__name__ != "__new__")
    return all(f.__module__ == "collections" for f in own) and not any(isinstance(f, property) for f in members)


def _is_plain_enum(real: Any) -> bool:
    if not isinstance(real, enum.Enum):
        return False
    own = (member for cls in type(real).__mro__ if _is_the_users(cls.__module__) for member in vars(cls).values())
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


def _is_the_users(module: str | None) -> bool:
    top = (module or "__main__").split(".")[0]
    return top == "__main__" or (top != "numpy" and top not in sys.stdlib_module_names)


def _contents(cell: types.CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _distinct(*things: Any) -> bool:
    return len(set(map(id, things))) == len(things)
