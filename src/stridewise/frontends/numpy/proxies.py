"""Shadows of objects, classes and modules. Attributes are shadowed as they are read, and none may be changed."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from stridewise.frontends.numpy.trace import abandon, current
from stridewise.graph.values import Attribute, Call, Is, Known, Value

_MISSING = object()
_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor".split()  # noqa: SIM905
_SPECIAL = [
    f"__{name}__"
    for name in (
        *(prefix + name for name in _OPERATORS for prefix in ("", "r", "i")),
        *"""call len iter next reversed contains getitem setitem delitem bool eq ne lt le gt ge hash neg pos abs invert
        int float complex index round enter exit str repr format get array array_ufunc array_function""".split(),  # noqa: SIM905
    )
]


class Shadower(Protocol):
    def shadow(self, real: Any, source: Value, argument: bool = False) -> Any: ...

    def attribute(self, real: Any, source: Value, name: str, argument: bool = False) -> Any: ...


@dataclass(eq=False)
class _State:
    capture: Shadower
    real: Any
    source: Value
    argument: bool
    read: dict[str, Any] = field(default_factory=dict)

    def refuse(self, doing: str) -> Any:
        what = type(self.real).__name__
        if type(self.real) is np.ndarray:
            what = f"array of {self.real.dtype}"
        abandon(f"{doing} {self.source} ({what}) is not compiled")


def _state(proxy: Proxy) -> _State:
    return object.__getattribute__(proxy, "state")  # type: ignore[no-any-return]


class Proxy:
    def __getattribute__(self, name: str) -> Any:
        state = _state(self)
        if name == "__class__":
            return type(state.real)
        if name not in state.read:
            state.read[name] = _lookup(self, name)
        found = state.read[name]
        return found.get() if type(found) is _Computed else found

    def __setattr__(self, name: str, value: Any) -> None:
        if _state(self).read.get(name, _MISSING) is not value:  # `self.w += x` assigns the array that is there
            abandon(f"the function sets {_state(self).source}.{name}, which compiled code would not do again")

    def __delattr__(self, name: str) -> None:
        Proxy.__setattr__(self, name, None)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, _state(self).real)

    @staticmethod
    def super(*args: Any) -> Any:
        if not args:
            frame = sys._getframe(1)
            args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        if not all(issubclass(type(arg), Proxy) for arg in args):
            abandon("this use of super() is not compiled")
        return _Parent(_state(args[0]).real, args[1])


@dataclass(frozen=True)
class _Computed:
    """A property: it runs again at each reading."""

    get: Callable[[], Any]


class _Parent:
    def __init__(self, cls: type, instance: Proxy) -> None:
        order = type(_state(instance).real).__mro__
        self.__dict__["_state"] = order[order.index(cls) + 1 :], instance

    def __getattr__(self, name: str) -> Any:
        classes, instance = self._state
        found = _member(instance, next(cls for cls in classes if name in vars(cls)), name)
        return found.get() if type(found) is _Computed else found


def _lookup(proxy: Proxy, name: str) -> Any:
    state, tests = _state(proxy), current().tests
    real, source = state.real, state.source
    if isinstance(real, types.ModuleType):
        return state.capture.attribute(real, source, name)
    if isinstance(real, np.ndarray) or type(real).__getattribute__.__class__ is types.FunctionType:
        return state.refuse("using")
    found = inspect.getattr_static(real, name, _MISSING)
    if found is _MISSING:
        if hasattr(type(real), "__getattr__"):
            return state.refuse(f"reading {name} from")
        tests.append(Is(Call(hasattr, (source, Known(name)), label=f"hasattr({source}, {name!r})"), False))
        raise AttributeError(f"{type(real).__name__!r} object has no attribute {name!r}")
    own = not isinstance(real, type) and getattr(real, "__dict__", {}).get(name, _MISSING) is found
    if own or not hasattr(type(found), "__get__") or isinstance(found, types.MemberDescriptorType):
        return state.capture.attribute(real, source, name, state.argument)
    if hasattr(real, "__dict__") and not isinstance(real, type):
        attributes = Attribute(source, "__dict__")
        tests.append(
            Is(Call(operator.contains, (attributes, Known(name)), label=f"an override of {source}.{name}"), False)
        )
    return _member(proxy, real if isinstance(real, type) else type(real), name)


def _member(proxy: Proxy, cls: type, name: str) -> Any:
    """A method or property of a class, bound to the proxy."""
    state = _state(proxy)
    found, label = inspect.getattr_static(cls, name), f"{cls.__name__}.{name}"
    source: Value = Attribute(Known(cls), name, label=label)
    on_class = isinstance(state.real, type)
    if isinstance(found, classmethod):
        function = state.capture.shadow(found.__func__, Attribute(source, "__func__", label=label))
        return functools.partial(
            function, proxy if on_class else state.capture.shadow(cls, Known(cls, label=cls.__name__))
        )
    if isinstance(found, property) and not on_class:
        return _Computed(
            functools.partial(state.capture.shadow(found.fget, Attribute(source, "fget", label=label)), proxy)
        )
    if not isinstance(found, staticmethod) and not callable(found):
        return state.refuse(f"reading {name} from")
    if not isinstance(found, staticmethod | types.FunctionType) and not hasattr(found, "__wrapped__"):
        return lambda *_, **__: state.refuse("calling" if name == "__call__" else "using")
    function = state.capture.shadow(getattr(cls, name), source)
    return function if on_class or isinstance(found, staticmethod) else types.MethodType(function, proxy)


@functools.lru_cache(256)
def _class_for(cls: type) -> type[Proxy]:
    """Python finds special methods on the class, so a proxy's class has those that the real one has."""

    def forward(name: str) -> Callable[..., Any]:
        def method(self: Proxy, *args: Any, **kwargs: Any) -> Any:
            if isinstance(_state(self).real, type):
                return _state(self).refuse("calling" if name == "__call__" else "using")
            return _member(self, cls, name)(*args, **kwargs)

        return method

    def own(name: str) -> bool:
        inherited = (
            inspect.getattr_static(object, name, None) if name not in ("__str__", "__repr__", "__format__") else None
        )
        return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None) not in (None, inherited)

    methods = {name: forward(name) for name in _SPECIAL if own(name)}
    return type("Proxy", (Proxy,), {"__array__": lambda self, *_, **__: _state(self).refuse("using"), **methods})


def proxy(capture: Shadower, real: Any, source: Value, argument: bool) -> Proxy:
    cls: Any = type(real)
    made = _class_for(cls)()
    object.__setattr__(made, "state", _State(capture, real, source, argument))
    return made
