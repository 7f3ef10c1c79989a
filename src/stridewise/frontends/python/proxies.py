"""Shadows of objects, classes and modules. Attributes are shadowed as they are read, and set when the call ends.

An object that the traced code makes is a proxy too, for a blank instance. Its attributes are its own to set.
"""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import threading
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol, cast

import numpy as np

from stridewise.frontends.numpy.trace import abandon, current
from stridewise.frontends.numpy.veil import is_traced, no_attribute
from stridewise.frontends.python import values
from stridewise.frontends.python.effects import NEW, Effects
from stridewise.graph.sources import Attribute, Call, HasType, Is, Known, Source

_MISSING = object()
_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor".split()  # noqa: SIM905
_SPECIAL = frozenset(
    f"__{name}__"
    for name in (
        *(prefix + name for name in _OPERATORS for prefix in ("", "r", "i")),
        *"""call len iter next reversed contains getitem setitem delitem bool eq ne lt le gt ge hash neg pos abs invert
        int float complex index round floor ceil trunc bytes buffer fspath enter exit
        str repr format array array_ufunc array_function""".split(),  # noqa: SIM905
    )
)
_FIELDS = types.MemberDescriptorType, values.FIELD


class Shadower(Protocol):
    compares_objects: bool
    effects: Effects
    flow: Any

    def shadow(self, real: Any, source: Source, argument: bool = False) -> Any: ...

    def attribute(self, real: Any, source: Source, name: str, argument: bool = False) -> Any: ...

    def places_of(self, value: Any) -> list[Source]: ...

    def pin(self, value: Any) -> bool: ...


def capture() -> Shadower:
    return cast(Shadower, current().surroundings)


@dataclass(eq=False)
class _State:
    capture: Shadower
    real: Any
    source: Source
    argument: bool
    call: Callable[..., Any] | None  # what stands for calling it, if its class's own `__call__` is not traced
    read: dict[str, Any] = field(default_factory=dict)

    def refuse(self, doing: str) -> NoReturn:
        what = f"array of {self.real.dtype}" if type(self.real) is np.ndarray else type(self.real).__name__
        is_named = inspect.isroutine(self.real) or issubclass(type(self.real), type)
        abandon(f"{doing} {self.source}{'' if is_named else f' ({what})'} is not compiled")

    def known(self, real: Any) -> Any:
        return self.capture.shadow(real, Known(real, label=real.__name__))


class Proxy:
    __slots__ = ("state",)

    def __getattribute__(self, name: str) -> Any:
        state = _state(self)
        if (own := made_attributes(self)) is not None and name in (*own, "__dict__"):
            return own.get(name, own)
        if name not in state.read:
            is_type = name == "__class__" and not feigns_class(type(state.real))
            state.read[name] = state.known(type(state.real)) if is_type else _lookup(self, name)
        try:
            return _value(state.read[name])
        except AttributeError:
            if hasattr(type(state.real), "__getattr__") and hasattr(type(state.real), name):
                state.refuse(f"falling from the property {name} to the __getattr__ of")
            raise

    def __setattr__(self, name: str, value: Any) -> None:
        state, own = _state(self), made_attributes(self)
        cls: Any = type(state.real)
        found = inspect.getattr_static(cls, name, None)
        if cls.__setattr__ not in (object.__setattr__, types.SimpleNamespace.__setattr__):
            state.refuse(f"setting {name} of")
        if type(found) is property and found.fset:
            setter = Attribute(Attribute(Known(cls), name), "fset", label=f"{cls.__name__}.{name}")
            state.capture.shadow(found.fset, setter)(self, value)
        elif not _is_settable(state.real, found, name):
            state.refuse(f"setting {name} of")
        elif own is not None:
            own[name] = value
        elif state.read.get(name, _MISSING) is not value or not _holds(state.real, name):  # not just `self.w += x`
            if found is not None:  # a property in its place would not just store the value
                place = Attribute(Known(cls), name, label=f"{cls.__name__}.{name}")
                current().guards.log.append(HasType(place, type(getattr(cls, name))))
            if current().history.has_regions and _holds(state.real, name):  # another path may leave it as it is
                getattr(self, name)
            old = state.read.get(name, NEW) if _holds(state.real, name) else NEW
            state.capture.effects.set_attribute(state.read, state.source, name, value, old)

    def __delattr__(self, name: str) -> None:
        own, state = made_attributes(self) or {}, _state(self)
        cls: Any = type(state.real)
        if cls.__delattr__ is not object.__delattr__ or own.pop(name, _MISSING) is _MISSING:
            state.refuse(f"deleting {name} from")

    def __eq__(self, other: object) -> bool:
        _state(self).capture.compares_objects = True
        return self is other or real_of(self) is other or NotImplemented

    def __hash__(self) -> int:
        _state(self).capture.compares_objects = True
        return object.__hash__(real_of(self))


def _state(proxy: Proxy) -> _State:
    return Proxy.state.__get__(proxy)  # type: ignore[attr-defined, no-any-return]


def is_proxy(x: Any) -> bool:
    return issubclass(type(x), Proxy)


def real_of(proxy: Proxy) -> Any:
    return _state(proxy).real


def source_of(proxy: Proxy) -> Source:
    return _state(proxy).source


def feigns_class(cls: type) -> bool:
    """Whether its instances may give another `__class__`, as a mock does."""
    return any("__class__" in vars(base) for base in cls.__mro__[:-1])


def made_attributes(proxy: Proxy) -> dict[str, Any] | None:
    """Those of an object that the traced code made; None for one that was there before."""
    return object.__getattribute__(proxy, "__dict__") if type(proxy).__dictoffset__ else None


def _is_settable(real: Any, found: Any, name: str) -> bool:
    """Whether setting the attribute only stores it. `found` is what the class has by that name."""
    if isinstance(found, types.MemberDescriptorType):
        return name in getattr(found.__objclass__, "__slots__", ())
    return not hasattr(type(found), "__set__") and hasattr(real, "__dict__")


def _holds(real: Any, name: str) -> bool:
    """Whether the attribute is the object's own, and not its class's."""
    return name in getattr(real, "__dict__", (name,))


@dataclass(frozen=True)
class _Computed:
    """A property: it runs again at each reading."""

    get: Callable[[], Any]


def _value(found: Any) -> Any:
    return found.get() if type(found) is _Computed else found


def parent(*args: Any) -> Any:
    """Stands for `super`."""
    if not args:
        frame = sys._getframe(1)
        while not is_traced(frame) and frame.f_back:
            frame = frame.f_back
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    if len(args) != 2 or not all(map(is_proxy, args)) or isinstance(real_of(args[1]), type):
        abandon("this use of super() is not compiled")
    order = type(real_of(args[1])).__mro__
    classes = order[order.index(real_of(args[0])) + 1 :]

    class Parent:
        def __getattribute__(self, name: str) -> Any:
            owner = next((cls for cls in classes if name in vars(cls)), object)
            return (lambda: None) if (owner, name) == (object, "__init__") else _value(_member(args[1], owner, name))

    return Parent()


def _lookup(proxy: Proxy, name: str) -> Any:
    state, guards = _state(proxy), current().guards.log
    real, source = state.real, state.source
    is_class = isinstance(real, type)
    if isinstance(real, types.ModuleType) and hasattr(real, name):
        return state.capture.attribute(real, source, name)
    if is_class and name in ("__name__", "__qualname__"):
        return state.capture.attribute(real, source, name)
    if isinstance(real, np.ndarray) or isinstance(type(real).__getattribute__, types.FunctionType):
        state.refuse("using")
    if type(real) is threading.local and name in vars(real):  # its dict is the thread's, and no static look sees it
        return state.capture.attribute(real, source, name, state.argument)
    found = inspect.getattr_static(real, name, _MISSING)
    if found is _MISSING:
        if hasattr(type(real), "__getattr__"):
            if is_class:
                state.refuse(f"reading {name} from")
            _guard_not_own(state, name)
            return _Computed(functools.partial(_member(proxy, type(real), "__getattr__"), name))
        guards.append(
            Is(Call(hasattr, (source, Known(name)), needs_no_guards=True, label=f"hasattr({source}, {name!r})"), False)
        )
        raise no_attribute(type(real), name)
    if isinstance(found, _FIELDS) and not hasattr(real, name):
        state.refuse(f"reading the empty slot {name} of")
    own = not is_class and getattr(real, "__dict__", {}).get(name, _MISSING) is found
    if own or not hasattr(type(found), "__get__") or isinstance(found, _FIELDS):
        return state.capture.attribute(real, source, name, state.argument)
    if not is_class:
        _guard_not_own(state, name)
    return _member(proxy, real if is_class else type(real), name)


def _guard_not_own(state: _State, name: str) -> None:
    if type(state.real).__dictoffset__:
        own = Attribute(state.source, "__dict__"), Known(name)
        holds = Call(operator.contains, own, needs_no_guards=True, label=f"{state.source}'s own {name}")
        current().guards.log.append(Is(holds, False))


def _member(proxy: Proxy, cls: type, name: str) -> Any:
    """A method, property or other attribute of a class, bound to the proxy."""
    state = _state(proxy)
    found, label = inspect.getattr_static(cls, name), f"{cls.__name__}.{name}"
    source: Source = Attribute(Known(cls), name, label=label)
    on_class = isinstance(state.real, type)
    if isinstance(found, classmethod):
        function = state.capture.shadow(found.__func__, Attribute(source, "__func__", label=label))
        return types.MethodType(function, proxy if on_class else state.known(type(state.real)))
    if type(found) is property and not on_class:
        getter = state.capture.shadow(found.fget, Attribute(source, "fget", label=label))
        return _Computed(functools.partial(getter, proxy))
    if type(found) is functools.cached_property and not on_class:
        setattr(proxy, name, value := state.capture.shadow(found.func, Attribute(source, "func", label=label))(proxy))
        return value
    if not hasattr(type(found), "__get__"):
        return state.capture.shadow(found, source)
    if not callable(found):
        state.refuse(f"reading {name} from")
    if not isinstance(found, staticmethod | types.FunctionType) and not hasattr(found, "__wrapped__"):
        return lambda *_, **__: state.refuse("calling" if name == "__call__" else "using")
    function = state.capture.shadow(getattr(cls, name), source)
    return function if on_class or isinstance(found, staticmethod) else types.MethodType(function, proxy)


def _instantiate(maker: Proxy, /, *args: Any, **kwargs: Any) -> Proxy:
    state = _state(maker)
    cls = state.real
    if cls.__new__ is not object.__new__ or type(cls).__call__ is not type.__call__ or hasattr(cls, "__del__"):
        state.refuse("calling")
    blank = object.__new__(cls)
    made = proxy(state.capture, blank, Known(blank, label=f"a new {cls.__name__}"), False, made=True)
    if cls.__init__ is not object.__init__ or args or kwargs:
        _member(made, cls, "__init__")(*args, **kwargs)
    return made


def _forward(name: str) -> Callable[..., Any]:
    def method(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        state = _state(self)
        if name == "__call__" and state.call:
            return state.call(*args, **kwargs)
        if not issubclass(type(state.real), type):
            return _member(self, type(state.real), name)(*args, **kwargs)
        return _instantiate(self, *args, **kwargs) if name == "__call__" else state.refuse("using")

    return method


@functools.lru_cache(256)
def _class_with(special: frozenset[str], patterns: tuple[Any, ...], made: bool) -> type[Proxy]:
    """Python finds special methods on the class, so a proxy's class has those that the real one has."""
    members: dict[str, Any] = {name: _forward(name) for name in (*special, "__str__", "__repr__", "__format__")}
    members.setdefault("__array__", lambda self, *_, **__: _state(self).refuse("using"))
    members.setdefault("__hash__", Proxy.__hash__)
    shadow = type("Proxy", (Proxy,), members if made else {**members, "__slots__": ()})
    for pattern in patterns:  # for `match` statements
        pattern.register(shadow)
    return shadow


def proxy(
    capture: Shadower,
    real: Any,
    source: Source,
    argument: bool,
    made: bool = False,
    call: Callable[..., Any] | None = None,
) -> Proxy:
    cls = type(real)
    for each in () if call else (cls, real) if issubclass(cls, type) else (cls,):
        values.guard_class(each)
    special = _SPECIAL.intersection(name for base in cls.__mro__[:-1] for name in vars(base))
    shadow = _class_with(special, tuple(each for each in (Mapping, Sequence) if issubclass(cls, each)), made)()
    object.__setattr__(shadow, "state", _State(capture, real, source, argument, call))
    return shadow
