"""The shadow copy: a function rebuilt with stand-ins for all that it can reach, each guarded when it is read.

Nothing real is within its reach, so tracing has no effects and freezes no array. A change to a shadow means that
the function has an effect which we can't repeat, and the trace is given up.
"""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.frontends.numpy import namespaces, numbers
from stridewise.frontends.numpy.inputs import Binding
from stridewise.frontends.numpy.proxies import Proxy, proxy
from stridewise.frontends.numpy.trace import abandon, current
from stridewise.graph.values import Attribute, Call, Equals, HasLength, HasType, Is, Item, Known, Value
from stridewise.layout.dtypes import kind

MOST_ITEMS = 20_000
_BY_VALUE = (str, bytes, range, frozenset, np.dtype)
_FIXED_MODULES = ("numpy", "math", "operator", "functools", "itertools")  # whose attributes nobody rebinds


class Inlined:
    """The base of callables that, inside a trace, stand for the function that they wrap."""

    __wrapped__: Callable[..., Any]


class Capture:
    """`history` outlives the trace: a captured number is a constant until it is seen to change."""

    def __init__(self, history: dict[str, Any]) -> None:
        self._history, self._tests = history, current().tests
        self._shadows: dict[int, tuple[Any, Value, Any]] = {}  # by id: the real thing, where it came from, its shadow
        self._snapshots: list[tuple[str, Callable[[], list[Any]], list[Any]]] = []
        self._globals: dict[tuple[int, bool], _Globals] = {}
        self._items = 0
        self.sources: dict[int, Value] = {}  # by the id of a shadow
        self.by_identity = False  # whether any traced code compares objects with `is`

    def shadow(self, real: Any, source: Value, argument: bool = False) -> Any:
        """What stands for `real`, with the tests that make it stand for whatever `source` gives in a later call."""
        if numbers.is_scalar(real):
            return self._number(real, source, argument)
        if real is None or real is ... or real is NotImplemented or isinstance(real, enum.Enum):
            return self._pinned(real, source)
        if isinstance(real, _BY_VALUE) and type(real).__module__.startswith(("builtins", "numpy")):
            self._tests += [HasType(source, type(real)), Equals(source, real)]
            return real
        if (known := namespaces.counterpart(real, self.by_identity)) is not None:
            self._pinned(real, source)
            self.sources[id(known)] = Known(real)
            return known
        if id(real) in self._shadows and type(real) is not tuple:
            _, first, shadow = self._shadows[id(real)]
            same = Call(operator.is_, (source, first), label=f"{source} is {first}")
            self._tests.append(Is(source, real) if isinstance(first, Known) else Is(same, True))
            return shadow
        shadow = self._rebuild(real, source, argument)
        self._remember(real, source, shadow)
        return shadow

    def _remember(self, real: Any, source: Value, shadow: Any) -> None:
        self._shadows.setdefault(id(real), (real, source, shadow))
        self.sources.setdefault(id(shadow), source)

    def _pinned(self, real: Any, source: Value) -> Any:
        if not isinstance(source, Known):
            self._tests.append(Is(source, real))
        return real

    def _number(self, real: Any, source: Value, argument: bool) -> Any:
        if isinstance(source, Known):
            return real
        number = numbers.bind(source, real)
        if argument or self._history.setdefault(source.label, repr(real)) != repr(real):
            self._history[source.label] = None
            return number
        return numbers.fixed(number)

    def _rebuild(self, real: Any, source: Value, argument: bool) -> Any:
        cls = type(real)
        if cls is np.ndarray and kind(real.dtype):
            return Binding(source, real).tracer
        if cls in (tuple, list, dict) or is_plain_namedtuple(cls):
            self._tests.append(HasType(source, cls))
            return self.container(real, source, argument)
        if cls is slice or cls is types.MethodType or cls is functools.partial:
            self._tests.append(HasType(source, cls))
            names = {slice: ("start", "stop", "step"), types.MethodType: ("__func__", "__self__")}
            parts = [
                self.attribute(real, source, name, argument) for name in names.get(cls, ("func", "args", "keywords"))
            ]
            return cls(*parts) if cls in names else cls(parts[0], *parts[1], **parts[2])
        if isinstance(real, Inlined):
            return self.shadow(self._pinned(real, source).__wrapped__, Known(real.__wrapped__, label=source.label))
        if cls is types.FunctionType and _is_the_users(real.__globals__.get("__name__")):
            return self._function(self._pinned(real, source), source.label)
        if isinstance(real, type) and is_plain_namedtuple(real):
            return self._pinned(real, source)
        if isinstance(real, type | types.ModuleType):
            return proxy(self, self._pinned(real, source), Known(real, label=source.label), argument)
        self._tests.append(HasType(source, cls))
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
        keys = tuple(real) if type(real) is dict else range(len(real))
        if type(real) is dict and real:
            if not all(type(key) in (str, int, bytes, tuple) for key in keys):
                abandon(f"{source} has keys that are not strings or ints")
            if len(keys) > 1:
                self._tests.append(Equals(Call(tuple, (source,), label=f"the keys of {source}"), keys))
        label = labels or (lambda key: f"{source}[{key!r}]")
        items = (self.shadow(real[key], Item(source, key, label=label(key)), argument) for key in keys)
        if isinstance(real, tuple):
            return tuple.__new__(type(real), items)
        shadow = type(real)()
        self._remember(real, source, shadow)  # it may contain itself
        shadow.update(zip(keys, items)) if type(real) is dict else shadow.extend(items)
        self._watch(source.label, lambda: [*shadow, *shadow.values()] if type(real) is dict else [*shadow])
        return shadow

    def _function(self, real: types.FunctionType, label: str) -> types.FunctionType:
        code, source = real.__code__, Known(real, label=label)
        self.by_identity |= _compares_identity(code)
        key = id(real.__globals__), self.by_identity
        if key not in self._globals:
            self._globals[key] = _Globals(self, real.__globals__)
        cells = [
            self._shadows[id(cell)][2] if id(cell) in self._shadows else types.CellType()
            for cell in real.__closure__ or ()
        ]
        shadow = types.FunctionType(code, self._globals[key], real.__name__, None, tuple(cells))
        self._remember(real, source, shadow)  # it may call itself
        for name, cell, copy in zip(code.co_freevars, real.__closure__ or (), cells):
            if id(cell) not in self._shadows:
                self._remember(cell, Known(cell), copy)
                for contents in _contents(cell):
                    copy.cell_contents = self.shadow(contents, Attribute(Known(cell), "cell_contents", label=name))
                self._watch(name, functools.partial(_contents, copy))
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(real, name):
                setattr(shadow, name, self.attribute(real, source, name))
        for name in vars(real).keys() - {"__wrapped__"}:
            setattr(shadow, name, self.attribute(real, source, name))
        self._watch(label, lambda: [*vars(shadow).values()])
        return shadow

    def _watch(self, label: str, contents: Callable[[], list[Any]]) -> None:
        self._snapshots.append((label, contents, contents()))

    def finish(self) -> None:
        """Give up if the function changed a shadow."""
        changed = [name for scope in self._globals.values() for name in scope.changed()]
        for label, contents, before in self._snapshots:
            if len(now := contents()) != len(before) or any(a is not b for a, b in zip(now, before)):
                changed.append(label)
        if changed:
            abandon(
                f"the function changes {changed[0]}, which compiled code would not do again", "return the new value"
            )
        objects = [
            source
            for real, source, _ in self._shadows.values()
            if not isinstance(source, Known) and type(real) is not tuple
        ]
        if self.by_identity and len(objects) > 1:
            self._tests.append(Is(Call(_distinct, tuple(objects), label="that no two arguments are one object"), True))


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
        elif not hasattr(builtins, name):
            raise KeyError(name)
        else:
            current().tests.append(Is(Call(operator.contains, (real, Known(name)), label=f"a global {name}"), False))
            builtin = getattr(builtins, name)
            shadow = Proxy.super if builtin is super else self._capture.shadow(builtin, Known(builtin, label=name))
        self[name] = self._read[name] = shadow
        return shadow

    def _import(self, name: str, _: Any = None, __: Any = None, members: Any = (), level: int = 0) -> Any:
        module = __import__(name, self._real, None, members, level)
        return self._capture.shadow(module, Known(module, label=module.__name__))

    def changed(self) -> list[str]:
        missing = object()
        return [
            name
            for name in self.keys() | self._read.keys()
            if self.get(name, missing) is not self._read.get(name, missing)
        ]


def is_plain_namedtuple(cls: type) -> bool:
    """One with no code of its own, which could read what we do not guard."""
    if cls.__bases__ != (tuple,) or not hasattr(cls, "_fields"):
        return False
    return not any(isinstance(v, property | types.FunctionType) and not k.startswith("_") for k, v in vars(cls).items())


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


@functools.lru_cache(1024)
def _compares_identity(code: types.CodeType) -> bool:
    """Whether the code uses `is` on anything but a constant such as None."""
    if any(isinstance(inner, types.CodeType) and _compares_identity(inner) for inner in code.co_consts):
        return True
    if dis.opmap["IS_OP"] not in code.co_code[::2]:
        return False
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    return any(name == "IS_OP" and before != "LOAD_CONST" for before, name in zip(names, names[1:]))  # noqa: RUF007
