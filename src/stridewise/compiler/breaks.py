"""Runs a function that can't be compiled whole: Python does its breaks, and compiled pieces what lies between them.

Pieces are found as the function runs. The first time that Python reaches a site, the longest run of statements from
there that traces becomes a piece. A site with nothing to gain is closed, and later calls have no hook there.
"""

from __future__ import annotations

import ast
import functools
import math
import re
import types
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from stridewise.backends.protocol import Backend
from stridewise.compiler import gain
from stridewise.compiler.pieces import Cells, Piece, unbound
from stridewise.errors import TraceError
from stridewise.frontends.protocol import Refusal, Traced
from stridewise.frontends.python import authors, liveness, source
from stridewise.frontends.python.breaks import hooks
from stridewise.frontends.python.breaks.outline import Outlined, Outliner, has_work, lines_of, outliner_of
from stridewise.frontends.python.frontend import PythonFunction
from stridewise.frontends.python.values import contents
from stridewise.graph.nodes import Origin
from stridewise.runtime.link import lock

BUDGET = 150_000  # guards that the search may record in all, with `TRACE` more for each trace
TRACE = 250
MOST_SEARCHES = 3  # at one site
IDLE_CALLS = 16  # of a helper in which nothing has been compiled, after which it is called as it is
LEEWAY = 8  # the factor by which sizes may change before a verdict on gain is in doubt


class Split:
    """What has been found out about a function and its helpers, for calls of one kind and about one `scale`."""

    def __init__(self, whole: PythonFunction, backend: Backend, scale: int) -> None:
        self.whole, self.backend, self.scale = whole, backend, scale
        self.least, self.most = 0.0, math.inf  # the scales that it suits
        self.blockers: dict[Origin | None, TraceError] = {}
        self.pieces: list[Piece] = []
        self.met_error = False  # whether a trace has raised, which may be the fault of this call's arguments
        self.is_idle = False  # whether the function has no hooks left
        self.budget = BUDGET
        self._bodies: dict[tuple[int, int], _Body | None] = {}
        self._keeps: list[object] = []  # whose ids are in the keys

    def entry(self) -> Any:
        """What to call in place of the whole function."""
        plain = self.whole.function
        made = self.hooked(plain)
        self.is_idle = made is plain
        return made

    def hooked(self, callee: Any, used: set[_Body] | None = None) -> Any:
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

    def _body_of(self, function: types.FunctionType, key: tuple[int, int]) -> _Body | None:
        code = function.__code__
        is_users = authors.is_users(code.co_filename, self.whole.home) and self.budget > 0
        self._keeps += code, function.__globals__
        body = None
        with suppress(RecursionError):  # the tree of a long formula is deep, or the program's own stack is
            if is_users and (outliner := outliner_of(code, code.co_filename)):
                body = _Body(self, outliner, function.__globals__)
        return self._bodies.setdefault(key, body)

    def note_verdict(self, factor: float) -> None:
        """Takes a `gain.break_even`, which holds only for some scales."""
        if factor <= 1:
            self.least = max(self.least, self.scale * factor / LEEWAY)
        else:
            self.most = min(self.most, self.scale * max(factor, LEEWAY))

    def blame(self, error: TraceError) -> None:
        self.blockers.setdefault(error.at, error)


class _Body:
    """One function's hooks."""

    def __init__(self, split: Split, outliner: Outliner, scope: dict[str, Any]) -> None:
        self.split, self.outliner, self.scope = split, outliner, scope
        self.numbers = {name: at for at, name in enumerate(outliner.variables)}
        self.suppresses = False  # whether one of its `with` statements has had a manager that may swallow errors
        self.has_pieces = False
        self.traceable: set[ast.stmt] = set()  # that are left to Python for their size, and so are no breaks
        self.callees: set[_Body] = set()
        self._code: types.CodeType | None
        self._code, self.sites = hooks.with_hooks(outliner)
        self._handlers = [_HANDLERS[type(site)](self, number, site) for number, site in enumerate(self.sites)]
        self._hooks: list[Callable[[Any], Any]] = [handler.enter for handler in self._handlers]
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
        self._hooks[number] = _unchanged if type(self.sites[number]) is hooks.Callee else _declined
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
                case hooks.Value(node, statement) if statement in nodes or node in inside:
                    self.close(number)
                case hooks.Callee(statement) if with_callees and statement in nodes:
                    self.close(number)

    def heed_suppression(self) -> None:
        with lock:
            for handler in self._handlers:
                if isinstance(handler, _Run):
                    handler.forget()
            self.suppresses = True

    def gains(self, seen: set[_Body]) -> bool:
        seen.add(self)
        return self.has_pieces or any(each not in seen and each.gains(seen) for each in tuple(self.callees))


def _unchanged(callee: Any) -> Any:
    return callee


def _declined(cells: Cells) -> int:
    return 0


class _Callee:
    def __init__(self, body: _Body, number: int, site: hooks.Callee) -> None:
        self._body, self._number, self._calls = body, number, 0
        self._used: set[_Body] = set()

    def enter(self, callee: Any) -> Any:
        body = self._body
        if self._calls > IDLE_CALLS:
            return body.split.hooked(callee)
        self._calls += 1
        made = body.split.hooked(callee, self._used)
        body.callees |= self._used
        if not self._used or (self._calls > IDLE_CALLS and not any(each.gains(set()) for each in tuple(self._used))):
            body.close(self._number)
        return made


class _Manager:
    def __init__(self, body: _Body, number: int, site: hooks.Manager) -> None:
        self._body = body

    def enter(self, manager: Any) -> Any:
        if not self._body.suppresses and hooks.may_suppress(manager):
            self._body.heed_suppression()
        return manager


class _Search:
    """A site where pieces start. When all that it has decline a call, it looks for one more."""

    do: Callable[[Piece, Cells], Any]

    def __init__(self, body: _Body, number: int, site: Any) -> None:
        self._body, self._number, self._site = body, number, site
        self.forget()

    def forget(self) -> None:
        self._pieces: tuple[Piece, ...] = ()
        self._searches = 0

    def enter(self, cells: Cells) -> Any:
        do, pieces = self.do, self._pieces
        for piece in pieces:
            if done := do(piece, cells):
                piece.credit += 1
                return done
            piece.credit -= 1
            if done is not None and piece.credit >= 0:  # most likely Python is about to raise an error
                return 0
        with lock:
            found = self._search_again(cells) if pieces is self._pieces else None
            changed = pieces is not self._pieces
        return (do(found, cells) if found else changed and self._pieces and self.enter(cells)) or 0

    def _search_again(self, cells: Cells) -> Piece | None:
        body, split, found = self._body, self._body.split, None
        if self._searches < MOST_SEARCHES and split.budget > 0:
            self._searches += 1
            with suppress(RecursionError):
                found = self._search(cells)
        if found:
            self._pieces, body.has_pieces = (*self._pieces, found), True
            split.pieces.append(found)
        if spent := [piece for piece in self._pieces if piece.credit < 0]:
            self._pieces = tuple(piece for piece in self._pieces if piece not in spent)
        if not self._pieces:
            body.close(self._number)
        return found

    def _search(self, cells: Cells) -> Piece | None:
        raise NotImplementedError

    def _attempt(self, outlined: Outlined, cells: Cells) -> tuple[Piece, Traced | Refusal]:
        body, split = self._body, self._body.split
        part = split.whole.part(types.FunctionType(outlined.code, body.scope))
        first, last = outlined.lines[0], outlined.lines[-1]
        part.name += f", line {first}" if first == last else f", lines {first} to {last}"
        piece = Piece(part, split.backend, outlined, body.outliner.variables)
        outcome = piece.attempt(cells)
        split.budget -= TRACE + len(outcome.program.guards if isinstance(outcome, Traced) else outcome.guards)
        split.met_error |= isinstance(outcome, Refusal) and outcome.by_error
        return piece, outcome

    def _if_it_gains(self, piece: Piece, traced: Traced, nodes: Sequence[ast.AST]) -> Piece | None:
        factor = gain.break_even(traced)
        has_loop = any(isinstance(each, ast.For | ast.While | ast.comprehension) for each in source.in_scope(nodes))
        self._body.split.note_verdict(min(factor, LEEWAY) if has_loop else factor)  # more turns are more work too
        if factor <= 1:
            return piece
        self._body.traceable.update(each for node in nodes for each in ast.walk(node) if isinstance(each, ast.stmt))
        if not self._pieces and not gain.is_mostly_guards(traced):  # or else a part of it might gain
            self._body.leave_to_python(nodes)
        return None


class _Value(_Search):
    do = staticmethod(Piece.value)

    def _search(self, cells: Cells) -> Piece | None:
        if self._pieces:
            return None
        piece, outcome = self._attempt(self._body.outliner.expression(self._site.node), cells)
        return self._if_it_gains(piece, outcome, [self._site.node]) if isinstance(outcome, Traced) else None


class _Run(_Search):
    do = staticmethod(Piece.run)

    def _search(self, cells: Cells) -> Piece | None:
        """A refusal tells which statement to stop before. If it does not, bisect."""
        outliner, statements = self._body.outliner, self._site.statements
        if not self._pieces and self._body.is_housekeeping(statements[0], cells):
            self._body.split.note_verdict(LEEWAY if self._body.split.scale < gain.FEW**2 else math.inf)
            self._body.leave_to_python([each for each in ast.walk(statements[0]) if isinstance(each, ast.stmt)], True)
            return None
        count = outliner.longest(statements, self._body.suppresses)
        if not count:
            self._blame_exposure(statements[0])
        best: tuple[Piece, Traced] | None = None
        good, bad = 0, count + 1
        while good < count < bad:
            outcome = self._try(statements[:count], cells)
            if isinstance(outcome, tuple):
                best, good, count = outcome, count, (count + bad) // 2
            elif outcome is None:
                bad, count = count, (good + count) // 2
            else:
                bad, count = outcome + 1, outcome
        return best and self._if_it_gains(*best, statements[:good])

    def _try(self, statements: Sequence[ast.stmt], cells: Cells) -> tuple[Piece, Traced] | int | None:
        """A piece; or else the number of the statement that is in its way, if that is known."""
        body, outliner = self._body, self._body.outliner
        if not has_work(statements):
            return 0
        lacking = unbound(cells, {name: body.numbers[name] for name in outliner.reads(statements)})
        for known in self._pieces:
            if (known.outlined.count, known.outlined.unbound) == (len(statements), lacking):
                return self._culprit(statements, known.trouble, ()) if known.trouble else 0
        if (outlined := outliner.statements(statements, lacking)) is None:
            return None
        piece, outcome = self._attempt(outlined, cells)
        if isinstance(outcome, Traced):
            return piece, outcome
        return self._culprit(statements, authors.at_users_line(outcome, body.split.whole.home), outcome.stack)

    def _culprit(self, statements: Sequence[ast.stmt], error: TraceError, stack: Sequence[Origin]) -> int | None:
        file = self._body.outliner.code.co_filename
        lines = [line for name, line in (*stack, error.at or ("", 0)) if name == file]
        spans = [lines_of(each, each) for each in statements]
        found = next((at for line in lines for at, span in enumerate(spans) if line in span), None)
        if found is None:
            # A guard that keeps failing is named by its variable.
            named = {word for quoted in re.findall(r"`(.*?)`", error.reason) for word in re.findall(r"\w+", quoted)}
            found = next((at for at, each in enumerate(statements) if named & liveness.reads([each])), None)
            found = 0 if len(statements) == 1 else found
            error = TraceError(error.reason, (file, statements[found or 0].lineno), error.hint)
        if found == 0 and statements[0] not in self._body.traceable:
            self._body.split.blame(error)
        return found

    def _blame_exposure(self, statement: ast.stmt) -> None:
        outliner = self._body.outliner
        names = sorted(outliner.exposed(statement, self._body.suppresses))
        if names and isinstance(statement, ast.For | ast.While) and not source.suspends([statement]):
            reason = f"this loop assigns to {names[0]}, which a nested function or the handling of an error may read"
            hint = "move the loop into a function of its own"
            self._body.split.blame(TraceError(reason, (outliner.code.co_filename, statement.lineno), hint))


COMPILERS = _Search._search_again, Split._body_of, _Body._rewrite  # what a profile sets apart
_HANDLERS: dict[type, Any] = {hooks.Run: _Run, hooks.Value: _Value, hooks.Callee: _Callee, hooks.Manager: _Manager}
