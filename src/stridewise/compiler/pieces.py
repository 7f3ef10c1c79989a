"""A compiled part of a function that has breaks."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any, TypeAlias

from stridewise.backends.protocol import Backend
from stridewise.compiler import gain
from stridewise.compiler.dispatcher import Again, Dispatcher
from stridewise.compiler.pipeline import compiling
from stridewise.compiler.report import Report
from stridewise.errors import TraceError
from stridewise.frontends.protocol import Refusal, Traced
from stridewise.frontends.python.breaks.outline import Outlined
from stridewise.frontends.python.frontend import PythonFunction
from stridewise.frontends.python.liveness import Names
from stridewise.frontends.python.values import ABSENT, contents

Cells: TypeAlias = tuple[types.CellType, ...]
_TOO_LITTLE = TraceError("this has too little work to gain")


class Piece(Dispatcher):
    """Statements or an expression, on the variables of a running function. Where it declines, nothing has happened."""

    _frontend: PythonFunction
    _has_plain_function = True

    def __init__(
        self,
        frontend: PythonFunction,
        backend: Backend,
        outlined: Outlined,
        variables: Sequence[str],
        scope: dict[str, Any],
        is_in_helper: bool,
    ) -> None:
        super().__init__(frontend, backend, strict=False)
        self.outlined, self.is_in_helper = outlined, is_in_helper
        self.trouble: TraceError | None = None  # why it last declined
        self.credit = 32  # calls that it may still decline, beyond those that it has done
        self.is_weighed = False  # whether a further trace must gain, as its first does
        self.has_lost = False  # a bet that a helper would not print
        number = {name: at for at, name in enumerate(variables)}
        self._given = [number[name] for name in outlined.parameters]
        self._reads = {name: number[name] for name in outlined.reads}
        self._results = [number[name] for name in outlined.results]
        self._shared = [number[name] for name in outlined.code.co_freevars]
        self._scope = scope
        self._dead = [number[name] for name in outlined.dead]

    def attempt(self, cells: Cells) -> Traced | Refusal:
        """Trace it. The next call reuses the trace."""
        with compiling():
            self._first = self._trace(self._arguments(cells), {})
        return self._first

    def _declines(self, traced: Traced) -> TraceError | None:
        loses = self.is_weighed and gain.break_even(traced, self.is_in_helper) > 1
        return _TOO_LITTLE if loses else super()._declines(traced)

    def report(self) -> Report:
        """Of the call that it was made for."""
        assert isinstance(self._first, Traced)
        return self._report(self._first)

    def value(self, cells: Cells) -> tuple[Any, ...] | None:
        """None if it is not for such a call, and an empty tuple if it has begun the call and undone it."""
        try:
            args = [cells[at].cell_contents for at in self._given]
        except ValueError:
            fits = unbound(cells, self._reads) == self.outlined.unbound
            return self(*self._arguments(cells)) if fits else None
        if self._shared:
            args.append(self._closure(cells))
        return None if self.outlined.unbound else self(*args)

    def run(self, cells: Cells) -> Any:
        """Gives how many statements it has done, or the jump that they took. It declines as `value` does."""
        if not (returned := self.value(cells)):
            return returned
        if way := self.hand_back(returned, cells):
            return way
        for at in self._dead:
            del cells[at].cell_contents
        return self.outlined.count

    def hand_back(self, returned: tuple[Any, ...], cells: Cells) -> Any:
        """Assigns the variables, and gives the way out."""
        way, *values = returned
        for at, value in zip(self._results, values):
            if value is not ABSENT:
                cells[at].cell_contents = value
        return way

    def _arguments(self, cells: Cells) -> tuple[Any, ...]:
        given = tuple([*contents(cells[at]), ABSENT][0] for at in self._given)
        return (*given, self._closure(cells)) if self._shared else given

    def _closure(self, cells: Cells) -> types.FunctionType:
        """The outlined function, on those of this frame's variables that other functions share."""
        return types.FunctionType(self.outlined.code, self._scope, closure=tuple([cells[at] for at in self._shared]))

    def _fall_back(self, error: TraceError, outcome: str = "") -> None:
        self.trouble = self.trouble if error is _TOO_LITTLE else error

    def _run_again(self, again: Again, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        super()._run_again(again, args, kwargs)
        if self._frontend.has_bet:
            self.credit, self.has_lost = -1, True
        return ()

    def _depart(self, departure: TraceError) -> None:
        pass


def unbound(cells: Cells, numbers: dict[str, int]) -> Names:
    return frozenset(name for name, at in numbers.items() if not contents(cells[at]))
