"""The globals of a shadow function: its module's names, the builtins and imports, each guarded when it is read."""

from __future__ import annotations

import builtins
import operator
import types
from contextlib import suppress
from typing import Any

from stridewise.frontends.numpy.sequences import range_of
from stridewise.frontends.numpy.trace import abandon, current
from stridewise.frontends.numpy.veil import ShadowGlobals, foreseen
from stridewise.frontends.python import identity
from stridewise.frontends.python.breaks import survey, turns
from stridewise.frontends.python.flow.rewriter import FLOW
from stridewise.frontends.python.proxies import Shadower
from stridewise.graph.sources import Call, Is, Item, Known

_LAZY_IMPORT = getattr(types, "LazyImportType", ())  # since Python 3.15


class Globals(ShadowGlobals):
    def __init__(self, capture: Shadower, function: Any) -> None:
        self._capture, self.real, self._builtins = capture, function.__globals__, function.__builtins__
        special = {"__import__": self._import, "__build_class__": _build_class}
        self._read = {"__builtins__": special, "__name__": self.real.get("__name__"), identity.IS: identity.identical}
        self._read[FLOW] = capture.flow
        self._read[survey.UNKNOWN] = survey.Unknown()
        self._read[turns.RANGE] = range_of
        self.source, self._watched = Known(self.real, label="the globals"), set[str]()
        super().__init__(self._read)

    def watch(self, name: str) -> None:
        """Some function may assign to this one."""
        if name not in self._watched and name not in self._builtins:
            self._watched.add(name)
            with suppress(KeyError):
                self[name]
            self._capture.effects.watch_global(self, self.source, name)

    def __missing__(self, name: str) -> Any:
        for title, scope in (("globals()", self.real), ("builtins", self._builtins)):
            if name in scope:
                if isinstance(scope[name], _LAZY_IMPORT):
                    eval(name, self.real)  # reading it puts the module in its place
                self[name] = self._read[name] = self._capture.shadow(scope[name], Item(Known(scope), name, label=name))
                return self[name]
            absent = Call(operator.contains, (Known(scope), Known(name)), True, label=f"({name!r} in {title})")
            current().guards.log.append(Is(absent, False))
        raise KeyError(name)

    def _import(self, name: str, _: Any = None, __: Any = None, members: Any = (), level: int = 0) -> Any:
        """Each call imports again, since `sys.modules` may have changed."""
        args = name, self.real, None, members, level
        try:
            module = builtins.__import__(*args)
        except ImportError as error:
            current().guards.log.append(Is(Call(_can_import, tuple(map(Known, args)), label=f"import {name}"), False))
            raise foreseen(error) from None
        label = getattr(module, "__name__", name)
        return self._capture.shadow(module, Call(builtins.__import__, tuple(map(Known, args)), label=label))

    def changed(self) -> list[str]:
        names, missing = (self.keys() | self._read.keys()) - self._watched, object()
        return [name for name in names if self.get(name, missing) is not self._read.get(name, missing)]


def _can_import(*args: Any) -> bool:
    try:
        builtins.__import__(*args)
    except ImportError:
        return False
    return True


def _build_class(*_: Any, **__: Any) -> None:
    abandon("making a class is not compiled")
