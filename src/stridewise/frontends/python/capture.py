"""The shadow copy: a function rebuilt with stand-ins for all that it can reach, each guarded when it is read.

Nothing real is within its reach, so tracing has no effects and freezes no array.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
import sys
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stridewise.frontends.numpy import alarms, numbers, random
from stridewise.frontends.numpy.inputs import Binding
from stridewise.frontends.numpy.narrow import Narrow
from stridewise.frontends.numpy.sequences import Exporter
from stridewise.frontends.numpy.trace import abandon, current, is_library
from stridewise.frontends.numpy.tracer import Tracer, is_plain_dtype
from stridewise.frontends.numpy.unrolling import MOST_LAYERS
from stridewise.frontends.numpy.veil import instances_have, veiling
from stridewise.frontends.python import (
    appending,
    containers,
    drawing,
    exceptions,
    identity,
    mapping,
    namespaces,
    texts,
    values,
)
from stridewise.frontends.python.bytecode import facts_of
from stridewise.frontends.python.effects import Effects
from stridewise.frontends.python.flow.comprehensions import Flow
from stridewise.frontends.python.flow.rewriter import rewritten
from stridewise.frontends.python.proxies import proxy
from stridewise.frontends.python.scopes import Globals
from stridewise.frontends.python.standins import unwrapped
from stridewise.frontends.python.values import contents, is_a_key, is_a_value, is_plain_namedtuple
from stridewise.graph.sources import Attribute, Call, Equals, Guard, HasLength, HasType, Is, Item, Known, Source
from stridewise.layout import foreign
from stridewise.layout.device import DeviceArray
from stridewise.layout.narrow import is_narrow

MOST_NUMBERS = 1000  # each is slower to guard than Python is to use it
MOST_ITEMS = 20_000
_ARRAYS = np.ndarray, DeviceArray
_CONTAINERS = tuple, list, dict, OrderedDict
_FIXED_MODULES = "numpy", "math", "operator", "functools", "itertools"  # whose attributes are seldom rebound
_OWN_FUNCTIONS = "stridewise.library", "stridewise.nn"  # no plain function is their judge
_TRACED_MODULES = "__main__", "contextlib", "dataclasses"  # of the standard library
_PARTS = {
    slice: ("start", "stop", "step"),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
}
_METADATA = "__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"
_NOT_SHADOWED = frozenset({"__globals__", "__builtins__", "__code__", "__annotations__", "__wrapped__"})
_BY_NAME = setattr, delattr, operator.attrgetter, operator.methodcaller  # they reach attributes that no code names
_TRACERS_OWN = frozenset(name for name in dir(Tracer) if not instances_have(np.ndarray, name))
_TRACERS_OWN |= {name for name in dir(Tracer) if not instances_have(np.bool, name) and name.startswith("__")}
_CACHED = type(functools.cache(len))


class Inlined:
    """The base of callables that, inside a trace, stand for the function that they wrap."""

    __wrapped__: Callable[..., Any]


class Wrapper:
    """The base of objects that, inside a trace, stand for an array that is made of their attributes."""

    def as_tracer(self, read: Callable[[str], Any]) -> Any:
        raise NotImplementedError


class Capture:
    def __init__(self, function: Any) -> None:
        namespaces.require_unpatched()
        self._history, self._guards = current().history, current().guards.log
        self.shadows: dict[int, tuple[Any, Source, Any]] = {}  # by id: the real thing, where it came from, its shadow
        self.effects, self.flow = Effects(), Flow()
        self.scopes: dict[int, Globals] = {}  # by the id of a module's real globals
        self._items = self._numbers = 0
        self.names: set[str] = set()  # that the user's code mentions
        self.if_named: list[tuple[str | None, Guard]] = []  # needed only if it does; with None, if it probes for any
        self._values: dict[int, list[tuple[Any, Source]]] = defaultdict(list)  # by id: each place where one was read
        self.tensors: list[tuple[Source, Tracer]] = []  # of other libraries
        self._heeds_error_state = not str(getattr(function, "__module__", "")).startswith(_OWN_FUNCTIONS)
        if self._history.handles_errors:
            current().cleanups.enter_context(exceptions.watching())
        self.compares_objects = False  # whether it matters that two shadows are not one
        self.sources: dict[int, tuple[Any, Source]] = {}  # by id: a shadow, and where the real thing came from
        for table in self.shadows, self.sources:
            current().releases.callback(table.clear)

    def shadow(self, real: Any, source: Source, argument: bool = False) -> Any:
        """What stands for `real`, with the guards that make it stand for whatever `source` gives in a later call."""
        if real is None or real is ... or real is NotImplemented or values.is_plain_enum(real):
            values.guard_members(real)
            return self._pinned(real, source)
        if type(real) is str and argument and texts.is_deferred(real, source):
            text = texts.Text(real, source)
            self.sources[id(text)] = text, source
            return text
        if type(real) is not tuple and is_a_value(real):
            self._values[id(real)].append((real, source))
            if numbers.is_scalar(real):
                return self._number(real, source, argument)
            self._guards += values.guards_of_value(real, source)
            if type(real) is frozenset:
                values.guard_keys(real, source)
            return real
        if (known := namespaces.counterpart(real, self._history.by_identity)) is not None:
            if any(real is each for each in _BY_NAME):
                current().cleanups.enter_context(veiling(Tracer))
            if real is getattr or real is hasattr:
                self.names.add("getattr")
            self._pinned(real, source)
            self.sources[id(known)] = known, Known(real)
            return known
        if id(real) in self.shadows and type(real) is not tuple:
            _, first, shadow = self.shadows[id(real)]
            if isinstance(first, Known):
                self._pinned(real, source)
            else:
                self._guards.append(Is(Call(operator.is_, (source, first), label=f"({source} is {first})"), True))
            return shadow
        if _has_a_name(real, argument):
            source = Known(self._pinned(real, source), label=source.label)
        return self._remember(real, source, self._rebuild(real, source, argument))

    def _remember(self, real: Any, source: Source, shadow: Any) -> Any:
        self.shadows.setdefault(id(real), (real, source, shadow))
        self.sources.setdefault(id(shadow), (shadow, source))
        return shadow

    def _pinned(self, real: Any, source: Source) -> Any:
        if not isinstance(source, Known):
            self._guards.append(Is(source, real))
        return real

    def places_of(self, value: Any) -> list[Source]:
        return [source for _, source in self._values.get(id(value), ())]

    def pin(self, value: Any) -> bool:
        """If a value was read from somewhere, guard it to be the very same object, and not just an equal one."""
        places = self._values.get(id(value), [])
        for real, source in places:
            self._pinned(real, source)
        return bool(places)

    def _number(self, real: Any, source: Source, argument: bool) -> Any:
        if isinstance(source, Known):
            return real
        self._numbers += 1
        if self._numbers > MOST_NUMBERS and not self._history.is_whole:
            abandon(f"the function reads more than {MOST_NUMBERS:,} numbers, each with a guard", "use an array")
        number, seen = numbers.bind(source, real), self._history.numbers
        if argument:
            return number
        if seen.setdefault(source.label, repr(real)) == repr(real):
            return numbers.fixed(number)
        seen[source.label] = None
        return number

    def _rebuild(self, real: Any, source: Source, argument: bool) -> Any:
        cls = type(real)
        if cls in _ARRAYS and is_plain_dtype(real.dtype):
            self._values[id(real.dtype)].append((real.dtype, Attribute(source, "dtype", label=f"{source}.dtype")))
            return Binding(source, real).tracer
        if cls is np.ndarray and is_narrow(real.dtype):
            return Narrow(Binding(source, real).tracer, real.dtype)
        if not isinstance(source, Known):
            self._guards.append(HasType(source, cls))
        if cls is np.ndarray:  # so that a refusal does not cover the arrays that can be compiled
            dtype = Attribute(source, "dtype", label=f"{source}.dtype")
            self._guards.append(Is(dtype, real.dtype) if real.dtype.metadata else Equals(dtype, real.dtype))
        if random.is_generator(real):
            return random.Random.of(real, source)
        if function := drawing.stand_in_for(real):
            self._pinned(real, source)
            return function
        if method := random.method_of(real):
            return getattr(self._generator_of(real, source, *method), method[1])
        if cls is list and (tail := self.effects.lend_tail(source)) is not None:
            return appending.Appended(real, source, tail, functools.partial(self.shadow, argument=True))
        if deferring := containers.deferring_class(real, source.label):
            return deferring(real, source, functools.partial(self.shadow, argument=argument))
        if cls in _CONTAINERS or is_plain_namedtuple(cls):
            return self.container(real, source, argument)
        if cls is set and is_a_value(frozenset(real)):
            values.guard_keys(real, source)
            shadow: Any = _Set(real)
            self.effects.freeze(source.label, lambda: [*set.__iter__(shadow)])
            return shadow
        if cls in _PARTS:
            parts = (Attribute(source, x, label=f"{source}{f'.{x}' * (x != '__func__')}") for x in _PARTS[cls])
            first, *rest = (self.shadow(getattr(real, part.name), part, argument) for part in parts)
            if cls is not functools.partial:
                self.compares_objects |= cls is types.MethodType and not isinstance(source, Known)  # by `__self__`
                return cls(first, *rest)
            return self._lend_attributes(real, source, cls(first, *rest[0], **rest[1]), argument)
        if issubclass(cls, Inlined):
            inner: list[Any] = []  # the function may name itself
            shadow = proxy(self, real, source, argument, call=lambda *args, **kwargs: inner[0](*args, **kwargs))
            self._remember(real, source, shadow)
            inner.append(self.attribute(real, source, "__wrapped__", argument))
            return shadow
        if issubclass(cls, Wrapper):
            # Its numbers vary, as an argument's do. Its strings are guarded, however long they are.
            return real.as_tracer(lambda name: self.attribute(real, source, name, type(getattr(real, name)) is not str))
        adopts = argument and self._history.adopts_tensors  # a captured tensor keeps its own arithmetic
        if foreign.is_foreign(real) and (adopts or cls is np.memmap):
            array = self.shadow(foreign.as_operand(real), Call(foreign.as_operand, (source,), label=source.label))
            self.tensors += [(source, array)] * (type(array) is Tracer and foreign.counts_writes(real))
            return array
        if foreign.is_buffer(real) and not foreign.is_foreign(real):
            return Exporter(real, source)
        if cls is np.vectorize:
            names = "pyfunc", "otypes", "excluded", "cache", "signature"
            function, otypes, *options = (self.attribute(real, source, name, argument) for name in names)
            return mapping.Vectorized(function, otypes, *filter(None, options))
        if cls is _CACHED:
            return proxy(self, real, source, argument, call=functools.partial(self._cached, real, source))
        if cls is types.FunctionType and _has_source(real):
            return self._function(real, source)
        if issubclass(cls, type) and (is_plain_namedtuple(real) or issubclass(real, BaseException)):
            values.guard_plain(real)
            return real if values.is_plain(real) else exceptions.unraisable(real)
        return proxy(self, real, source, argument)

    def _generator_of(self, method: Any, source: Source, generator: Any, name: str) -> Any:
        if isinstance(source, Known) or not hasattr(method, "__self__"):
            self._pinned(method, source)
            return self.shadow(generator, Known(generator, label="np.random"))
        self._guards.append(Equals(Attribute(source, "__name__", label=f"{source}.__name__"), name))
        if hasattr(method, "__func__"):
            self._pinned(method.__func__, Attribute(source, "__func__", label=source.label))
        return self.attribute(method, source, "__self__")

    def unwrapped(self, x: Any) -> Any:
        """With the real types in place of their stand-ins."""
        return numbers.mapped(x, unwrapped)

    def shadow_of_source(self, function: Any) -> Any:
        """One of NumPy's functions that is written in Python, to be traced as the user's own are."""
        known = self.shadows.get(id(function))
        return known[2] if known else self._function(function, Known(function, label=function.__name__))

    def has_effects(self) -> bool:
        """Whether the function has yet changed anything that its caller can see."""
        trace = current()
        return any(binding.written for binding in trace.bindings) or bool(trace.generators) or self.effects.exist()

    def before_fallible(self) -> None:
        """If Python would have made an assignment by then, or might catch the error, the plain function must run."""
        if self._history.handles_errors or self.effects.exist():
            current().graph.is_plain = False

    def heed_error_state(self) -> None:
        if self._heeds_error_state:
            alarms.require_quiet_caller()
            self._heeds_error_state = False

    def attribute(self, real: Any, source: Source, name: str, argument: bool = False) -> Any:
        value, place = getattr(real, name), Attribute(source, name, label=f"{source}.{name}")
        if type(real) is types.ModuleType and _is_fixed(real.__name__):  # the cheapest guard, even for np.nan
            return self.shadow(self._pinned(value, place), Known(value, label=place.label))
        return self.shadow(value, place, argument)

    def container(self, real: Any, source: Source, argument: bool, labels: Callable[[Any], str] | None = None) -> Any:
        self._items += len(real)
        if self._items > MOST_ITEMS:
            abandon(f"the function can reach more than {MOST_ITEMS:,} items in lists, tuples and dicts")
        is_mapping = isinstance(real, dict)
        if len(real) > MOST_LAYERS and not (is_mapping or self._history.is_whole):
            abandon(f"this use of {source}, which has more than {MOST_LAYERS} items, is not compiled", "use an array")
        self._guards.append(HasLength(source, len(real)))
        keys = tuple(real) if is_mapping else range(len(real))
        if is_mapping and real:
            if not is_a_key(keys):
                abandon(f"{source} has keys that are not strings, numbers, types or tuples of them")
            values.guard_keys(real, source)
        label = labels or (lambda key: f"{source}[{key!r}]")
        items = (self.shadow(real[key], Item(source, key, label=label(key)), argument) for key in keys)
        if isinstance(real, tuple):
            values.guard_plain(type(real))
            return tuple.__new__(type(real), items)
        shadow = self._remember(real, source, type(real)())  # it may contain itself
        named = (key if is_a_value(key) else self.shadow(key, Known(key, label=repr(key))) for key in keys)
        shadow.update(zip(named, items)) if is_mapping else shadow.extend(items)
        self.effects.watch(source, shadow)
        return self._lend_attributes(real, source, shadow, argument) if type(real) is OrderedDict else shadow

    def _cached(self, real: Any, source: Source, /, *args: Any, **kwargs: Any) -> Any:
        """A call through `functools.cache`. Each call of ours makes it too, and finds what the cache holds by then."""
        args, kwargs = numbers.mapped((args, kwargs), lambda x: identity.key_for(numbers.fixed(x)))
        if not is_a_key((*args, *kwargs.values())) or real.cache_parameters()["maxsize"] == 0:
            abandon(f"calling {source}, which has a cache, is compiled only with strings, numbers and types")
        info = real.cache_info()
        if (args or kwargs) and info.currsize == info.maxsize:
            abandon(f"the cache of {source} is full, so calling it more often could change what it gives")
        if self.has_effects() and not _reads_only_constants(real.__wrapped__):
            abandon(f"{source} has a cache, and may read what the function has just written")
        call = functools.partial(real, *args, **kwargs)
        return self.shadow(call(), Call(call, (), label=f"{source}({', '.join(map(repr, args))})"))

    def _function(self, real: types.FunctionType, source: Source) -> types.FunctionType:
        pinned = isinstance(source, Known)
        for name in ("__code__",) if pinned else ("__code__", "__globals__"):
            self._pinned(getattr(real, name), Attribute(source, name, label=f"{source}.{name}"))
        code = self._code_for(real)
        if id(real.__globals__) not in self.scopes:
            self.scopes[id(real.__globals__)] = Globals(self, real)
        closure, fresh = Attribute(source, "__closure__"), []
        for number, (name, cell) in enumerate(zip(code.co_freevars, real.__closure__ or ())):
            place = Known(cell, label=name) if pinned else Item(closure, number, label=name)
            if id(cell) not in self.shadows:
                fresh.append((cell, place, self._remember(cell, place, types.CellType())))
            elif not (pinned and isinstance(self.shadows[id(cell)][1], Known)):
                self.shadow(cell, place)  # which guards that it is still shared
        cells = tuple(self.shadows[id(cell)][2] for cell in real.__closure__ or ())
        shadow = types.FunctionType(code, scope := self.scopes[id(real.__globals__)], real.__name__, None, cells)
        self._remember(real, source, shadow)  # it may call itself
        for cell, place, own in fresh:
            for held in contents(cell):
                own.cell_contents = self.shadow(held, Attribute(place, "cell_contents", label=place.label), not pinned)
            if not contents(cell):
                self._guards.append(HasLength(Call(contents, (place,), label=f"what is bound to {place}"), 0))
            self.effects.watch(place, own)
        for name in sorted(facts_of(real.__code__).assigned):
            scope.watch(name)
        for name in _METADATA:
            if name.endswith("defaults__") and getattr(real, name) is not None:
                setattr(shadow, name, self.attribute(real, source, name, not pinned))
            else:
                setattr(shadow, name, text := getattr(real, name))
                self.if_named.append((name, Equals(Attribute(source, name, label=f"{source}.{name}"), text)))
        self.effects.freeze(source.label, lambda: [getattr(shadow, name) for name in _METADATA])
        return self._lend_attributes(real, source, shadow, not pinned)  # type: ignore[no-any-return]

    def _code_for(self, real: types.FunctionType) -> types.CodeType:
        """The code that its shadow runs. What that does may call for more care, from the start of the trace."""
        history = self._history
        code = history.edit(real.__code__)
        facts = facts_of(plain := code)
        if _is_trusted(real) and facts.compared and history.has_regions:  # a loop needs our `range` and `float`
            facts = facts_of(code := identity.with_calls_for_is(code, code.co_filename))
        if not _is_trusted(real):
            if facts.has_while:
                current().want_regions()
            if facts.compared:
                facts = facts_of(code := identity.with_calls_for_is(code, code.co_filename))
            if not all(identity.has_one_shadow(real, operand) for operand in facts.compared):
                reason = f"{real.__qualname__} compares with `is` where its source can't be rewritten"
                abandon(reason, "use ==, or define it in a file")
            for name in sorted(facts.names & _NOT_SHADOWED):
                abandon(f"{real.__qualname__} reads {name}, which is not compiled")
            if facts.names & _TRACERS_OWN:
                current().cleanups.enter_context(veiling(Tracer))
        if not _is_fixed(real.__globals__.get("__name__")):
            self.names |= facts.names
            if facts.handles_errors and not history.handles_errors:
                history.handles_errors = True
                history.restart()
        if (facts.compared or facts.matches_classes) and not history.by_identity:
            history.by_identity = True
            history.restart()
        is_rewritten = history.has_regions and (real in history.branching or not _is_trusted(real))
        return (is_rewritten and rewritten(plain, plain.co_filename)) or code

    def _lend_attributes(self, real: Any, source: Source, shadow: Any, argument: bool) -> Any:
        """Those that were set on a function or an `OrderedDict` may be read, but not assigned."""
        for name in sorted(vars(real).keys() - _NOT_SHADOWED):
            setattr(shadow, name, self.attribute(real, source, name, argument))
        self.effects.freeze(source.label, lambda: [*vars(shadow).values()])
        no_others = HasLength(Attribute(source, "__dict__", label=f"vars({source})"), len(vars(real)))
        if type(real) is types.FunctionType:  # they are many, and only a probe would notice a new attribute
            self.if_named.append((None, no_others))
        else:
            self._guards.append(no_others)
        return shadow

    def can_repeat_effects(self) -> bool:
        return self.effects.can_be_repeated() and not any(scope.changed() for scope in self.scopes.values())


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

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}" if self else "set()"


def _has_a_name(real: Any, argument: bool) -> bool:
    """Whether to expect the very same object in each call. A lambda among the arguments is often made anew."""
    if type(real) is types.FunctionType:
        return not argument or "<" not in real.__qualname__
    return issubclass(type(real), type | types.ModuleType | _CACHED)


def _has_source(function: types.FunctionType) -> bool:
    """Whether to trace it. Most of the standard library would only fail further in, but not the code it generates."""
    top = (function.__globals__.get("__name__") or "__main__").split(".")[0]
    return top in _TRACED_MODULES or top not in sys.stdlib_module_names or function.__code__.co_filename == "<string>"


def _is_fixed(module: str | None) -> bool:
    return (module or "").split(".")[0] in _FIXED_MODULES


def _is_trusted(function: types.FunctionType) -> bool:
    """Whether it is code of a library that we know to ask nothing of a stand-in that it would answer wrongly."""
    code, module = function.__code__, function.__globals__.get("__name__")
    is_generated = code.co_qualname.startswith("__create_fn__")  # by `dataclass`
    return is_library(code.co_filename) or is_generated or module in ("contextlib", "dataclasses")


def _reads_only_constants(function: Any) -> bool:
    if type(function) is not types.FunctionType:
        return False
    found = inspect.getclosurevars(function)
    reached = (*found.nonlocals.values(), *found.globals.values(), *(function.__defaults__ or ()))
    return all(x is np or x is math or is_a_value(x) or namespaces.counterpart(x, False) for x in reached)
