"""What a dispatcher asks of a front end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from stridewise.errors import TraceError
from stridewise.graph.nodes import Origin
from stridewise.graph.program import Program
from stridewise.graph.sources import Guard
from stridewise.symbolic.sizes import Symbol


@dataclass(frozen=True)
class Traced:
    program: Program
    values: dict[Symbol, int]  # of its symbols, in the call that was traced


@dataclass(frozen=True)
class Refusal:
    """Calls that pass the `guards` can't be compiled. If `by_error`, the function itself probably raises."""

    guards: tuple[Guard, ...]
    error: TraceError
    by_error: bool
    stack: tuple[Origin, ...] = ()  # the lines that were running, outermost first


class Frontend(Protocol):
    """One function, in some language."""

    name: str
    origin: Origin | None  # where it starts
    static_sizes: bool  # whether a trace for each shape is intended, so that many traces are no reason to give up

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced | Refusal:
        """The program for calls like this one. Nothing is run, and no argument changes."""

    def run_plain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Do a call that compiled code can't; or raise, if there is no other way to run the function."""

    def expects(self, departure: TraceError) -> bool:
        """Whether a step is meant to run outside compiled code, and so deserves no warning."""

    def forget(self) -> None:
        """Drop whatever earlier traces have taught it."""
