"""The state of one trace, and the way to give it up."""

from __future__ import annotations

import functools
import math
import os
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NoReturn, ParamSpec, Protocol, TypeVar

import numpy as np

from stridewise import errors
from stridewise.errors import TraceError
from stridewise.frontends.numpy.options import vetted
from stridewise.graph import ops
from stridewise.graph.nesting import Nesting
from stridewise.graph.nodes import Node, Opaque, Origin
from stridewise.graph.program import Program
from stridewise.graph.selections import Selection
from stridewise.graph.sources import Call, Field, Source
from stridewise.symbolic.guards import TraceGuards
from stridewise.symbolic.sizes import Size, Symbol

P = ParamSpec("P")
R = TypeVar("R")

Site = tuple[str, int, int]  # a file, a line and a column
BUDGET = 50_000  # nodes and guards
# A recursion that halves an array unrolls to thousands of calls. Python runs it, unless it walks a model's layers.
MOST_RECURSIVE, PER_ARRAY, LOOK = 2000, 100, 200  # nodes and guards: in all, for each array, and between two looks
SHALLOW = 3  # calls of one function, inside one another
LONG_RECURSION = "this recursion makes too many calls to unroll"
OVER_BUDGET = f"the function unrolls to more than {BUDGET:,} operations"
_PACKAGE = os.path.dirname(errors.__file__) + os.sep
_NUMPY = os.path.dirname(np.__file__) + os.sep
_local = threading.local()


class Surroundings(Protocol):
    """What NumPy's functions need from the shadow copy."""

    flow: Any  # runs loops and branches

    def shadow_of_source(self, function: Any) -> Callable[..., Any]: ...

    def unwrapped(self, x: Any) -> Any: ...

    def has_effects(self) -> bool: ...

    def before_fallible(self) -> None: ...

    def heed_error_state(self) -> None: ...


class Library(Protocol):
    """NumPy's functions on stand-ins. They are built on the stand-ins, which reach them only through this."""

    def call_numpy(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...

    def call_ufunc(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any: ...

    def size_of(self, x: Any) -> Size: ...


@dataclass
class History:
    """What earlier traces of a function found out."""

    numbers: dict[str, str | None] = field(default_factory=dict)  # a captured one is a constant until it changes
    by_identity: bool = False  # whether some code must see real types, since we can't step in at its `is` or `match`
    handles_errors: bool = False  # whether some code has an `except`, so that what it catches must be watched
    lengths: dict[str, int | None] = field(default_factory=dict)  # of lists of numbers; None once one has changed
    unpacked: set[str] = field(default_factory=set)  # the long containers that must be shadowed whole
    adopts_tensors: bool = True  # whether another library's array, as an argument, stands for an ndarray
    edit: Callable[[CodeType], CodeType] = lambda code: code  # gives what to trace in place of a function's code
    has_regions: bool = False  # whether functions are rewritten, so that their loops and branches can be compiled
    unrolled: frozenset[Site] = frozenset()  # the loops that could not be rolled
    fused: dict[Site, int] = field(default_factory=dict)  # and those that are quicker unrolled, up to so many turns
    growing: dict[Site, Any] = field(default_factory=dict)  # the form of the items of each list that is kept in arrays
    plain_lists: set[Site] = field(default_factory=set)  # those that are used in ways that need a real list
    shrinking: set[Site] = field(default_factory=set)  # the dicts and sets among them that lose keys
    plain_words: set[str] = field(default_factory=set)  # the strings that paths may not choose among
    texts: set[str] = field(default_factory=set)  # the strings that are kept in arrays, unless `unpacked`
    branching: set[Any] = field(default_factory=set)  # NumPy's functions whose own source must be rewritten too
    appended: set[str] = field(default_factory=set)  # the lists from outside that grow
    is_whole: bool = True  # whether nothing is compiled unless all is, so that even a long loop is worth unrolling
    bets: bool = False  # whether a helper that a loop calls is taken not to print or give None, if only some paths do
    has_bet: bool = False
    restarts: int = 0

    def restart(self) -> NoReturn:
        """Trace again, with what has just been found out."""
        self.restarts += 1
        abandon("the trace must start again")


class Varies(TraceError):
    """Something that must be known while tracing is not. It might be, if a loop were unrolled."""


class _Guards(TraceGuards):
    def refuse_varying(self, size: Size) -> NoReturn:
        stop_rolling("this needs to know a size or an index that changes as the call runs")


class Trace:
    library: Library
    surroundings: Surroundings
    home = ""  # the file of the function
    base: FrameType | None = None  # of the call that is tracing

    def __init__(self, static_sizes: bool, history: History, evaluate: Callable[[Program], Any]) -> None:
        self.static_sizes, self.history = static_sizes, history
        self.evaluate = evaluate  # runs a program that has no arguments
        self.graph = Nesting()
        self.guards = _Guards()
        self.bindings: list[Any] = []
        self.actions: list[Source] = []  # tuples of a function and its arguments, to call before the first step
        self.cleanups = ExitStack()  # closed when the trace ends
        self.releases = ExitStack()  # closed after that, or the trace's cycles would keep the caller's arrays alive
        self.memo: dict[Any, Any] = {}
        self.ranges: dict[Node, tuple[Size, Size]] = {}  # the least and the greatest in some arrays of integers
        self.selections: dict[Size, Selection] = {}  # by their counts
        self._loops: dict[object, tuple[int, int]] = {}  # for each, what was spent before this turn; the turns left
        self._error_modes: dict[str, Any] = {}  # that the function has set with `np.errstate`
        self.notes: Source = Call(dict, ())  # see `Regions`
        self.notes_id = Symbol("notes", definition=Field(self.notes, "id")).size
        self.generators: list[Source] = []  # the caller's, that it draws from
        self.unrolled_turns = 0
        self._operations, self._next_look = 0, MOST_RECURSIVE  # for a recursion
        self.pointers = 0  # how many arrays are in one of several buffers
        self.cells = 0  # how many have been made
        self.in_lists: list[Any] = []  # the cells that lists hold copies of
        self.writes = 0  # to any array
        self.epoch = 0  # goes up with each write that one of them might see
        self.listed: list[tuple[Node, Node]] = []  # buffers, each with the copy of it that a list holds
        self._case: Node | None = None
        self.is_fallible = False  # whether some step may raise an error
        self.depth = 0  # of calls to our own NumPy functions, which call one another
        # NumPy and user code swallow exceptions, so the first reason to give up is kept here.
        self.failure: Exception | None = None

    @property
    def spent(self) -> int:
        return len(self.graph.nodes) + len(self.guards.log)

    def fail(self, error: Exception) -> None:
        if (is_signal := is_from_signal(error)) or self.failure is None:
            self.failure = error
        if not is_signal:
            self.releases.callback(error.with_traceback, None)  # its frames hold the arguments

    def is_users(self, filename: str) -> bool:
        return filename == self.home or not is_library(filename)

    def afford(self, operations: float) -> None:
        if operations > BUDGET:
            abandon(OVER_BUDGET)
        self._operations += 1  # arithmetic on arguments adds no node
        effort = max(self.spent, self._operations // 2)
        if effort > self._next_look + PER_ARRAY * len(self.bindings) and not self.history.is_whole:
            self._next_look = effort + LOOK
            if max(Counter(self._callers()).values(), default=0) > SHALLOW:
                abandon(LONG_RECURSION)

    def _callers(self) -> Iterator[CodeType]:
        frame: FrameType | None = sys._getframe()
        while frame and frame is not self.base:
            if self.is_users(frame.f_code.co_filename):
                yield frame.f_code
            frame = frame.f_back

    def turns(self, numbers: range, is_counted: bool = True) -> Iterator[int]:
        """A loop that gives up early if it is plainly heading past the budget, with the loops round it."""
        start, key = self.spent, object()
        try:
            for done, number in enumerate(numbers):
                self.afford(self.spent + done // 100 * (not is_counted))
                if is_counted and done > 1 and (cost := self.spent - start) > BUDGET // 100:
                    latest = self.spent - self._loops.pop(key)[0]
                    repeats = math.prod(left for began, left in self._loops.values() if began <= start)
                    # Later turns cost less in a triangular nest, and the first few say little.
                    trust = min(1 if repeats == 1 and latest + 1 >= cost / done else 0.5, 5 * cost / BUDGET)
                    self.afford(cost / done * len(numbers) * repeats * trust)
                self._loops[key] = self.spent, len(numbers) - done if is_counted else 1
                yield number
        finally:
            self._loops.pop(key, None)

    def want_regions(self) -> None:
        if not self.history.has_regions:
            self.history.has_regions, self.history.by_identity = True, False  # which may no longer be needed
            self.history.restart()

    def is_repeatable(self) -> bool:
        """Whether the plain function could still take over from here, with nothing to undo."""
        return not (self.graph.loops or self.surroundings.has_effects())

    def fail_if(self, flag: Node) -> None:
        """The call is abandoned if it gets here with this true."""
        self.graph.fail_if(self.only_in_case(flag))

    def only_in_case(self, flag: Node) -> Node:
        return self.graph.map(ops.AND, flag.dtype, self._case, flag) if self._case else flag

    @contextmanager
    def in_case(self, flag: Node) -> Iterator[None]:
        """What the block computes is used only if the flag is true, so only then may it fail."""
        outer, self._case = self._case, self.only_in_case(flag)
        try:
            yield
        finally:
            self._case = outer

    def add_fallible(self, node: Opaque) -> Node:
        """Add a step that may raise an error when it runs."""
        self.surroundings.before_fallible()
        self.is_fallible = True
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
        except errors as error:
            if is_from_signal(error):
                raise
            self.failure = earlier

    @contextmanager
    def active(self) -> Iterator[None]:
        outer, _local.trace = getattr(_local, "trace", None), self
        self.base = sys._getframe(2)
        try:
            with self.cleanups:
                yield
        finally:
            _local.trace, self.base = outer, None


class _Ended(TraceError, GeneratorExit):
    """A generator that a trace left unfinished runs its `finally` when it is collected. This stops it quietly."""


def current() -> Trace:
    trace: Trace | None = getattr(_local, "trace", None)
    if trace is None:
        raise _Ended("a traced value was used after its trace had ended, or on another thread")
    return trace


@functools.cache
def is_library(filename: str) -> bool:
    """Whether it is a part of this package or of NumPy. The benchmark's programs stand for a user's."""
    return filename.startswith((_PACKAGE, _NUMPY)) and not filename.startswith(os.path.join(_PACKAGE, "cli", ""))


def is_from_signal(error: BaseException) -> bool:
    """Whether a signal's handler raised it, and not the traced code. A handler is given the frame that it stopped."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_back and not is_library(frame.f_code.co_filename):
            for local in frame.f_locals.values():
                if any(x is frame.f_back for x in (local if type(local) is tuple else [local])):
                    return True
    return False


def public_name(function: Any) -> str:
    """Such as ``np.linalg.solve``."""
    modules = [part for part in getattr(function, "__module__", "numpy").split(".") if not part.startswith("_")]
    return ".".join([*modules, function.__name__]).replace("numpy", "np", 1)


def user_frame() -> FrameType:
    """The innermost frame of the traced code."""
    frame, trace = sys._getframe(1), current()
    while frame.f_back and not trace.is_users(frame.f_code.co_filename) and frame is not trace.base:
        frame = frame.f_back
    return frame


def user_line() -> Origin:
    frame = user_frame()
    return frame.f_code.co_filename, frame.f_lineno


def abandon(reason: str, hint: str | None = None) -> NoReturn:
    """Give up the trace. The function will run in NumPy instead."""
    current().fail(error := TraceError(reason, user_line(), hint))
    raise error


def stop_rolling(reason: str, hint: str | None = None) -> NoReturn:
    """As `abandon`, unless unrolling a loop helps."""
    current().fail(error := Varies(reason, user_line(), hint))
    raise error


def traced(function: Callable[P, R]) -> Callable[P, R]:
    """Marks where user code enters the tracer. Any error there ends the trace, and NumPy raises its own."""

    @functools.wraps(function)
    def entry(*args: P.args, **kwargs: P.kwargs) -> R:
        trace = current()
        if not trace.depth:
            trace.graph.origin = user_line()
            if "all" not in trace._error_modes:
                trace.surroundings.heed_error_state()
        trace.afford(trace.spent)
        trace.depth += 1
        try:
            return function(*args, **kwargs)
        except Exception as error:
            trace.fail(error)
            raise
        finally:
            trace.depth -= 1

    return entry


IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}


def implements(*originals: Any) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Registers what stands in for NumPy's functions, or for the array methods that strings name."""

    def register(function: Callable[P, R]) -> Callable[P, R]:
        IMPLEMENTATIONS.update({original: traced(vetted(original, function)) for original in originals})
        return function

    return register
