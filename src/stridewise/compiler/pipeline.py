"""What compiling a call needs besides its two ends: a pause of the collector, and a way to reuse a trace."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from stridewise.graph.program import Program
from stridewise.graph.sources import Call, Integer
from stridewise.runtime.assembler import Routine, assemble_guards
from stridewise.runtime.machine import runtime
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Symbol

_paused: list[None] = []  # an entry while the collector is off because of us


@contextmanager
def compiling() -> Iterator[None]:
    """Pauses the cycle collector, which would otherwise spend a third of a long compilation rescanning the graph."""
    if gc.isenabled():
        _paused.append(None)
        gc.disable()
    try:
        yield
    finally:
        sizes.forget()
        _resume()


def _resume() -> None:
    if _paused:
        _paused.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):  # the thread that paused it is not in the child
    os.register_at_fork(after_in_child=_resume)


class Probe:
    """Tells whether a program fits a call. If so, new sizes need only a new plan, and no new trace."""

    def __init__(self, program: Program) -> None:
        self.program = program

    @cached_property
    def _routine(self) -> Routine:
        return assemble_guards(self.program.guards, Call(None, tuple(Integer(s.size) for s in self.program.symbols)))

    def values(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[Symbol, int] | None:
        found = runtime().run((self._routine,), args, kwargs, None)
        return None if found is None else dict(zip(self.program.symbols, found))
