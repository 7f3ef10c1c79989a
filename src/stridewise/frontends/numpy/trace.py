"""The state of one trace, and the way to give it up."""

from __future__ import annotations

import functools
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn, ParamSpec, Protocol, TypeVar

import numpy as np

from stridewise import errors
from stridewise.errors import TraceError
from stridewise.graph.build import Graph
from stridewise.graph.nodes import Node, Opaque, Origin
from stridewise.graph.program import Program
from stridewise.symbolic.guards import TraceGuards

P = ParamSpec("P")
R = TypeVar("R")

BUDGET = 50_000  # nodes and guards
_PACKAGE = os.path.dirname(errors.__file__) + os.sep
_NUMPY = os.path.dirname(np.__file__) + os.sep
_local = threading.local()


class Surroundings(Protocol):
    """What NumPy's functions need from the shadow copy."""

    def shadow_of_source(self, function: Any) -> Callable[..., Any]: ...

    def before_fallible(self) -> None: ...


@dataclass
class History:
    """What earlier traces of a function found out."""

    numbers: dict[str, str | None] = field(default_factory=dict)  # a captured one is a constant until it changes
    by_identity: bool = False  # whether any of its code compares with `is`, and so must see real types
    lengths: dict[str, int | None] = field(default_factory=dict)  # of lists of numbers; None once one has changed
    unpacked: set[str] = field(default_factory=set)  # the lists of numbers that are used as more than arrays
    lists_masks: bool = False  # whether a constant mask is used for its length, and so must become indices
    restarts: int = 0

    def restart(self) -> NoReturn:
        """Trace again, with what has just been found out."""
        self.restarts += 1
        abandon("the trace must start again")


class Trace:
    surroundings: Surroundings

    def __init__(self, static_sizes: bool, history: History, evaluate: Callable[[Program], Any]) -> None:
        self.static_sizes, self.history = static_sizes, history
        self.evaluate = evaluate  # runs a program that has no arguments
        self.graph = Graph()
        self.guards = TraceGuards()
        self.bindings: list[Any] = []
        self.memo: dict[Any, Any] = {}
        self.ranges: dict[Node, tuple[int, int]] = {}  # the least and greatest in each literal array of integers
        self._loops: dict[object, tuple[int, int]] = {}  # for each, what was spent before this turn; the turns left
        self._error_modes: dict[str, Any] = {}  # that the function has set with `np.errstate`
        self.depth = 0  # of calls to our own NumPy functions, which call one another
        # NumPy and user code swallow exceptions, so the first reason to give up is kept here.
        self.failure: Exception | None = None

    @property
    def spent(self) -> int:
        return len(self.graph.nodes) + len(self.guards.log)

    def afford(self, operations: float) -> None:
        if operations > BUDGET:
            abandon(f"the function unrolls to more than {BUDGET:,} operations", "work on whole arrays in long loops")

    def turns(self, numbers: range) -> Iterator[int]:
        """A loop that gives up early if it is plainly heading past the budget, with the loops round it."""
        start, key = self.spent, object()
        try:
            for done, number in enumerate(numbers):
                if done > 1 and (cost := self.spent - start) > BUDGET // 100:
                    latest = self.spent - self._loops.pop(key)[0]
                    repeats = math.prod(left for began, left in self._loops.values() if began <= start)
                    # Later turns cost less in a triangular nest, and the first few say little.
                    trust = min(1 if repeats == 1 and latest + 1 >= cost / done else 0.5, 5 * cost / BUDGET)
                    self.afford(cost / done * len(numbers) * repeats * trust)
                self._loops[key] = self.spent, len(numbers) - done
                yield number
        finally:
            self._loops.pop(key, None)

    def add_fallible(self, node: Opaque) -> Node:
        """Add a step that may raise an error when it runs."""
        self.surroundings.before_fallible()
        return self.graph.add(node)

    @contextmanager
    def error_state(self, modes: dict[str, Any]) -> Iterator[None]:
        outer = self._error_modes
        self._error_modes = modes if "all" in modes else outer | modes
        try:
            with np.errstate(**modes):
                yield
        finally:
            self._error_modes = outer

    def in_error_state(self, function: Callable[P, R]) -> Callable[P, R]:
        """For a function that each call will run in NumPy, long after the `with` has been left."""
        return np.errstate(**self._error_modes)(function) if self._error_modes else function

    @contextmanager
    def attempt(self, *errors: type[Exception]) -> Iterator[None]:
        """If the block raises one of the `errors`, the trace goes on after it."""
        earlier = self.failure
        try:
            yield
        except errors:
            self.failure = earlier

    @contextmanager
    def active(self) -> Iterator[None]:
        outer, _local.trace = getattr(_local, "trace", None), self
        try:
            yield
        finally:
            _local.trace = outer


def is_tracing() -> bool:
    return getattr(_local, "trace", None) is not None


def current() -> Trace:
    trace: Trace | None = getattr(_local, "trace", None)
    if trace is None:
        raise TraceError("a traced value was used after its trace had ended, or on another thread")
    return trace


@functools.cache
def is_ours(filename: str) -> bool:
    """Whether it is a part of this package or of NumPy. The benchmarks of the command line count as user code."""
    return filename.startswith((_PACKAGE, _NUMPY)) and not filename.startswith(_PACKAGE + "cli")


def public_name(function: Any) -> str:
    """Such as ``np.linalg.solve``."""
    modules = [part for part in getattr(function, "__module__", "numpy").split(".") if not part.startswith("_")]
    return ".".join([*modules, function.__name__]).replace("numpy", "np", 1)


def user_line() -> Origin:
    """The innermost line of the traced code."""
    frame = sys._getframe(1)
    while frame.f_back and is_ours(frame.f_code.co_filename) and frame.f_code.co_name != "trace_call":
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def abandon(reason: str, hint: str | None = None) -> NoReturn:
    """Give up the trace. The function will run in NumPy instead."""
    error, trace = TraceError(reason, user_line(), hint), current()
    trace.failure = trace.failure or error
    raise error


def traced(function: Callable[P, R]) -> Callable[P, R]:
    """Marks where user code enters the tracer. Any error there ends the trace, and NumPy raises its own."""

    @functools.wraps(function)
    def entry(*args: P.args, **kwargs: P.kwargs) -> R:
        trace = current()
        if not trace.depth:
            trace.graph.origin = user_line()
        trace.afford(trace.spent)
        trace.depth += 1
        try:
            return function(*args, **kwargs)
        except Exception as error:
            trace.failure = trace.failure or error
            raise
        finally:
            trace.depth -= 1

    return entry


IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}


def implements(*originals: Any) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Registers what stands in for NumPy's functions, or for the array methods that strings name."""

    def register(function: Callable[P, R]) -> Callable[P, R]:
        IMPLEMENTATIONS.update(dict.fromkeys(originals, traced(function)))
        return function

    return register
