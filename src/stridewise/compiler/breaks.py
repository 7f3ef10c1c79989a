"""Runs a function that can't be compiled whole: Python does its breaks, and compiled pieces what lies between them.

Pieces are found as the function runs. The first time that Python reaches a site, the longest run of statements from
there that traces becomes a piece. A site with nothing to gain is closed, and later calls have no hook there.
"""

from __future__ import annotations

import ast
import functools
import math
import sys
import types
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from stridewise.backends.protocol import Backend
from stridewise.compiler import gain, searches
from stridewise.compiler.pieces import Cells, Piece
from stridewise.compiler.searches import LEEWAY
from stridewise.errors import TraceError
from stridewise.frontends.python import authors, liveness
from stridewise.frontends.python.breaks import hooks
from stridewise.frontends.python.breaks.outline import Outliner, outliner_of
from stridewise.frontends.python.frontend import PythonFunction
from stridewise.frontends.python.values import contents
from stridewise.graph.nodes import Origin
from stridewise.runtime.link import lock

BUDGET = 150_000  # guards that the search may record in all, with `searches.TRACE` more for each trace
IDLE_CALLS = 16  # of a helper in which nothing has been compiled, after which it is called as it is


class Split:
    """What has been found out about a function and its helpers, for calls of one kind and about one `scale`."""

    def __init__(self, whole: PythonFunction, backend: Backend, scale: int) -> None:
        self.whole, self.backend, self.scale = whole, backend, scale
        self.least, self.most = 0.0, math.inf  # the scales that it suits
        self.blockers: dict[Origin | None, TraceError] = {}
        self.pieces: list[Piece] = []
        self.met_error = False  # whether a trace has raised, which may be the fault of this call's arguments
        self.is_idle = False  # whether the function has no hooks left
        self.bets = True  # until a piece has lost one
        self.budget = BUDGET
        self._bodies: dict[tuple[int, int], Body | None] = {}
        self._keeps: list[object] = []  # whose ids are in the keys

    def entry(self) -> Any:
        """What to call in place of the whole function."""
        plain = self.whole.function
        made = self.hooked(plain)
        self.is_idle = made is plain
        return made

    def hooked(self, callee: Any, used: set[Body] | None = None) -> Any:
        """What to call in place of something, so that its statements are offered to us. The body is added to `used`."""
        cls = type(callee)
        if cls is types.FunctionType:
            key = id(callee.__code__), id(callee.__globals__)
            body = self._bodies[key] if key in self._bodies else self._body_of(callee, key)
            if body and used is not None:
                used.add(body)
            return body.function(callee) if body else callee
        if cls is types.MethodType:
            made = self.hooked(callee.__func__, used)
            return callee if made is callee.__func__ else cls(made, callee.__self__)
        if cls is functools.partial:
            made = self.hooked(callee.func, used)
            return callee if made is callee.func else cls(made, *callee.args, **callee.keywords)
        method: Any = next((vars(base)["__call__"] for base in cls.__mro__ if "__call__" in vars(base)), None)
        made = self.hooked(method, used) if type(method) is types.FunctionType else method
        return callee if made is method else types.MethodType(made, callee)

    def _body_of(self, function: types.FunctionType, key: tuple[int, int]) -> Body | None:
        code = function.__code__
        is_users = authors.is_users(code.co_filename, self.whole.home) and self.budget > 0
        self._keeps += code, function.__globals__
        body = None
        with suppress(RecursionError):  # the tree of a long formula is deep, or the program's own stack is
            if is_users and (outliner := outliner_of(code, code.co_filename)):
                body = Body(self, outliner, function.__globals__)
        return self._bodies.setdefault(key, body)

    def note_verdict(self, factor: float) -> None:
        """Takes a `gain.break_even`, which holds only for some scales."""
        if factor <= 1:
            self.least = max(self.least, self.scale * factor / LEEWAY)
        else:
            self.most = min(self.most, self.scale * max(factor, LEEWAY))

    def blame(self, error: TraceError) -> None:
        self.blockers.setdefault(error.at, error)


class Body:
    """One function's hooks."""

    def __init__(self, split: Split, outliner: Outliner, scope: dict[str, Any]) -> None:
        self.split, self.outliner, self.scope = split, outliner, scope
        self.numbers = {name: at for at, name in enumerate(outliner.variables)}
        self.suppresses = False  # whether one of its `with` statements has had a manager that may swallow errors
        self.traceable: set[ast.stmt] = set()  # that are left to Python for their size, and so are no breaks
        self.stops: set[ast.stmt] = set()  # that a trace has ended in, so no run need try to go through them again
        self.callees: set[Body] = set()
        self._code: types.CodeType | None
        self._code, self.sites = hooks.with_hooks(outliner)
        self._handlers = [_HANDLERS[type(site)](self, number, site) for number, site in enumerate(self.sites)]
        self._hooks: list[Callable[..., Any]] = [handler.hook for handler in self._handlers]
        self._cell = types.CellType(self._hooks)
        self._latest: tuple[Any, Any] = None, None  # a function, and its copy
        self._closed: set[int] = set()
        self._calls = self._written = 0  # and how many sites were closed when the code was written

    def function(self, plain: Any) -> Any:
        self._calls = calls = self._calls + 1
        if not calls & (calls - 1) and len(self._closed) != self._written:  # ever more seldom
            with suppress(RecursionError):
                self._rewrite()
        if (code := self._code) is None:
            return plain
        last, made = self._latest
        is_current = last is plain and made.__code__ is code and made.__defaults__ is plain.__defaults__
        return made if is_current and made.__kwdefaults__ is plain.__kwdefaults__ else self._make(plain, code)

    def _make(self, plain: types.FunctionType, code: types.CodeType) -> types.FunctionType:
        closure: tuple[types.CellType, ...] = (self._cell,)
        if plain.__closure__ or not code.co_freevars:
            cells = {hooks.HOOKS: self._cell, **dict(zip(plain.__code__.co_freevars, plain.__closure__ or ()))}
            closure = tuple(cells[name] for name in code.co_freevars)
        made = types.FunctionType(code, self.scope, plain.__name__, plain.__defaults__, closure)
        made.__kwdefaults__, made.__qualname__ = plain.__kwdefaults__, plain.__qualname__
        if not plain.__closure__ or plain is self.split.whole.function:  # or else we might keep its arrays alive
            self._latest = plain, made
        return made

    def _rewrite(self) -> None:
        closed = set(self._closed)
        is_idle = all(number in closed or type(site) is hooks.Manager for number, site in enumerate(self.sites))
        self._code, self._written = None if is_idle else hooks.with_hooks(self.outliner, closed)[0], len(closed)

    def close(self, number: int) -> None:
        site = self.sites[number]
        passes_on = type(site) is hooks.Callee or (type(site) is hooks.Turns and type(site.loop) is ast.For)
        self._hooks[number] = _unchanged if passes_on else _declined
        self._closed.add(number)

    def is_housekeeping(self, statement: ast.stmt, cells: Cells) -> bool:
        """Whether it is a library's, and reads only small things. Most of SciPy's lines check options and types."""
        if not authors.is_installed(self.outliner.code.co_filename):
            return False
        given = [x for name in self.outliner.reads([statement]) for x in contents(cells[self.numbers[name]])]
        shared = [x for name in liveness.reads([statement]) if type(x := self.scope.get(name)) is np.ndarray]
        return bool(given) and not any(map(gain.may_lead_to_arrays, given + shared))

    def leave_to_python(self, among: Sequence[ast.AST], with_callees: bool = False) -> None:
        """Close the sites at these statements and in their expressions. Their blocks may not have been traced yet."""
        nodes = set(among)
        inside = {each for node in nodes if isinstance(node, ast.expr) for each in ast.walk(node)}
        for number, site in enumerate(self.sites):
            match site:
                case hooks.Run([first, *_]) if first in nodes:
                    self.close(number)
                case hooks.Turns(loop) if loop in nodes and authors.is_installed(self.outliner.code.co_filename):
                    self.close(number)
                case hooks.Value(node, statement) if statement in nodes or node in inside:
                    self.close(number)
                case hooks.Callee(statement) if with_callees and statement in nodes:
                    self.close(number)

    def heed_suppression(self) -> None:
        with lock:
            for handler in self._handlers:
                if isinstance(handler, searches.Run | searches.Turns):
                    handler.forget()
            self.suppresses = True

    def gains(self, seen: set[Body]) -> bool:
        seen.add(self)
        has_pieces = any(isinstance(each, searches.Search) and each.pieces for each in self._handlers)
        return has_pieces or any(each not in seen and each.gains(seen) for each in tuple(self.callees))


def _unchanged(given: Any, cells: Cells = ()) -> Any:
    return given


def _declined(cells: Cells) -> int:
    return 0


def _is_deep(frame: types.FrameType, scale: int) -> bool:
    """Whether a recursion that halves its work has come down to calls that are too small to gain, as in a sort."""
    levels, caller = 1, frame.f_back
    while caller and caller.f_code.co_qualname == frame.f_code.co_qualname:
        levels, caller = levels + 1, caller.f_back
    return scale >> levels < gain.FEW**2


class _Callee:
    def __init__(self, body: Body, number: int, site: hooks.Callee) -> None:
        self._body, self._number, self._calls = body, number, 0
        self._used: set[Body] = set()

    def hook(self, callee: Any) -> Any:
        body = self._body
        if getattr(callee, "__code__", None) is body.outliner.code and _is_deep(sys._getframe(1), body.split.scale):
            return callee
        self._calls = calls = self._calls + 1
        if calls > IDLE_CALLS and calls & (calls - 1):  # it is weighed again ever more seldom, since pieces may go
            return body.split.hooked(callee)
        made = body.split.hooked(callee, self._used)
        body.callees |= self._used
        if not self._used or (calls >= IDLE_CALLS and not any(each.gains(set()) for each in tuple(self._used))):
            body.close(self._number)
        return made


class _Manager:
    def __init__(self, body: Body, number: int, site: hooks.Manager) -> None:
        self._body = body

    def hook(self, manager: Any) -> Any:
        if not self._body.suppresses and hooks.may_suppress(manager):
            self._body.heed_suppression()
        return manager


COMPILERS = searches.Search._search_again, Split._body_of, Body._rewrite  # what a profile sets apart
_HANDLERS: dict[type, Any] = {
    hooks.Run: searches.Run,
    hooks.Value: searches.Value,
    hooks.Turns: searches.Turns,
    hooks.Callee: _Callee,
    hooks.Manager: _Manager,
}
