"""A Python function as a front end."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from stridewise.errors import TraceError
from stridewise.frontends.protocol import Refusal, Traced
from stridewise.frontends.python import History, start_of, trace_call
from stridewise.frontends.python.breaks.outline import outliner_of
from stridewise.frontends.python.breaks.survey import Survey
from stridewise.frontends.python.source import tree_of
from stridewise.graph.program import Program
from stridewise.layout import foreign

MOST_TYPES = 256
_native: set[type] = {np.ndarray, int, float}  # types of arguments that have been passed on as they were


class PythonFunction:
    """`evaluate` runs a program that has no arguments, for values that tracing needs to know.

    One that `is_whole` will not be split at its breaks.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        static_sizes: bool,
        evaluate: Callable[[Program], Any],
        is_whole: bool = False,
    ) -> None:
        self._is_whole = is_whole
        self.name: str = getattr(function, "__name__", "function")
        self.origin, self.static_sizes = start_of(function), static_sizes
        self.function, self._evaluate, self.home = function, evaluate, self.origin[0] if self.origin else ""
        self.forget()

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced | Refusal:
        outcome = trace_call(self.function, args, kwargs, self.static_sizes, self._history, self._evaluate)
        if isinstance(outcome, Traced) or self._history.is_whole or self._can_be_split():
            return outcome
        self._history.is_whole = True  # since it can't be split
        return self.trace(args, kwargs)

    def lacks_source(self) -> bool:
        code = getattr(self.function, "__code__", None)
        with suppress(RecursionError):
            return code is not None and tree_of(code) is None
        return False

    def _can_be_split(self) -> bool:
        code = getattr(self.function, "__code__", None)
        with suppress(RecursionError):
            return code is None or outliner_of(code, code.co_filename) is not None
        return False

    def breaks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[TraceError]:
        """All that would end a trace of this call, as far as that can be told with nothing run."""
        survey = Survey(self.home)
        history = History(edit=survey.edited, is_whole=self._history.is_whole)
        return survey.breaks(
            lambda: trace_call(self.function, args, kwargs, self.static_sizes, history, self._evaluate)
        )

    def run_plain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not kwargs and _native.issuperset(map(type, args)):  # as `call` starts, and one call the quicker
            return self.function(*args)
        return call(self.function, args, kwargs)

    def part(self, outlined: Callable[..., Any], bets: bool) -> PythonFunction:
        """The front end for some statements of this function, or of a helper. See `History` for `bets`."""
        part = _Part(outlined, self.static_sizes, self._evaluate)
        part.bets = bets
        return part

    @property
    def has_bet(self) -> bool:
        return self._history.has_bet

    def expects(self, departure: TraceError) -> bool:
        return False

    def forget(self) -> None:
        self._history = History(is_whole=self._is_whole)


class _Part(PythonFunction):
    """Its arguments are a running function's variables, so a tensor among them stays a tensor."""

    bets = False

    def _can_be_split(self) -> bool:
        return True

    def run_plain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """That function does the statements itself, in its own frame."""

    def forget(self) -> None:
        self._history = History(adopts_tensors=False, is_whole=False, bets=self.bets)


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Other libraries' arrays reach the function as ndarrays, just as they do when it is traced."""
    if not kwargs and _native.issuperset(map(type, args)):
        return function(*args)
    if kwargs:
        kwargs = {name: _adopted(x) for name, x in kwargs.items()}
    return function(*map(_adopted, args), **kwargs)


def _adopted(x: object) -> object:
    if not isinstance(x, np.ndarray) and foreign.is_foreign(x):
        return foreign.as_ndarray(x)
    if len(_native) < MOST_TYPES:
        _native.add(type(x))
    return x
