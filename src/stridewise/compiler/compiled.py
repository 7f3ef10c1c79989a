"""A compiled function: its routines, and what to do when none of them fits a call."""

from __future__ import annotations

import functools
import sys
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

from stridewise import settings
from stridewise.backends.cpu.runtime.assembler import Routine
from stridewise.backends.cpu.runtime.machine import runtime
from stridewise.backends.cpu.runtime.routine import assemble_tests
from stridewise.compiler.pipeline import BACKENDS, Probe, Scheduled
from stridewise.compiler.report import Report
from stridewise.errors import FallbackWarning, TraceError
from stridewise.frontends.numpy import Inlined, Refusal, Traced, trace_call
from stridewise.graph.values import Known

P = ParamSpec("P")
R = TypeVar("R")

MOST_ROUTINES = 64  # for one function; the oldest makes way
_MISS, _PLAIN = object(), object()
_everything: weakref.WeakSet[Compiled[..., Any]] = weakref.WeakSet()


class Compiled(Inlined, Generic[P, R]):
    """What `jit` returns. Call it as you would the function."""

    def __init__(self, function: Callable[P, R], strict: bool, static_sizes: bool, backend: str) -> None:
        functools.update_wrapper(self, function, updated=())
        self._strict, self._static_sizes, self._backend = strict, static_sizes, backend
        self._run: Callable[..., Any] = lambda *_: _MISS  # the runtime is not built until a call needs it
        self._warned: set[str] = set()
        self._forget()
        _everything.add(self)

    def _forget(self) -> None:
        self._routines: tuple[Routine, ...] = ()
        self._probes: tuple[Probe, ...] = ()
        self._history: dict[str, Any] = {}

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result = self._run(self._routines, args, kwargs, _MISS)
        if result is _MISS:
            result = self._first_call(args, kwargs)
        return self.__wrapped__(*args, **kwargs) if result is _PLAIN else result  # type: ignore[no-any-return]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"stridewise.jit({self.__wrapped__!r})"

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> Report:
        """A printable report of how this call would run. Nothing is run, and no argument changes."""
        traced = self._trace(args, kwargs)
        name = getattr(self, "__name__", "function")
        if isinstance(traced, Refusal):
            return Report(name, traced.tests, traced.error)
        return Report(name, traced.program.tests, Scheduled.of(traced.program, traced.values, self._backend))

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced | Refusal:
        for probe in self._probes:
            if (values := probe.values(args, kwargs)) is not None:
                return Traced(probe.program, values)
        settings.counters["traces"] += 1
        traced = trace_call(self.__wrapped__, args, kwargs, self._static_sizes, self._history)
        if isinstance(traced, Traced):
            self._probes = (Probe(traced.program), *self._probes)[:MOST_ROUTINES]
        return traced

    def _first_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._run = runtime().run
        traced = self._trace(args, kwargs)
        if isinstance(traced, Refusal):
            return self._refused(traced, args, kwargs)
        scheduled = Scheduled.of(traced.program, traced.values, self._backend)
        for departure in scheduled.departures:
            self._fall_back(departure, "that step runs in NumPy")
        routine = scheduled.assemble()
        result = self._run((self._keep(routine),), args, kwargs, _MISS)
        if result is _MISS:
            self._fall_back(TraceError("a size does not fit in 64 bits, or an argument changed during the call"))
            return _PLAIN
        return result

    def _refused(self, refusal: Refusal, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # If the fault is the caller's, this raises NumPy's own error, and nothing is remembered.
        result = self.__wrapped__(*args, **kwargs) if refusal.by_error else _PLAIN
        self._fall_back(refusal.error)
        self._keep(assemble_tests(refusal.tests, Known(_PLAIN)))
        return result

    def _keep(self, routine: Routine) -> Routine:
        self._routines = (routine, *self._routines)[:MOST_ROUTINES]
        return routine

    def _fall_back(self, error: TraceError, outcome: str = "the function runs in NumPy") -> None:
        if self._strict:
            raise error
        if (message := f"{error}; {outcome}") not in self._warned:
            warnings.warn(message, FallbackWarning, stacklevel=_depth())
            self._warned.add(message)


def _depth() -> int:
    """The stack level of the caller of a compiled function."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename == __file__:
        frame, level = frame.f_back, level + 1
    return level


@overload
def jit(
    function: Callable[P, R], /, *, strict: bool = False, static_sizes: bool = False, backend: str = "cpu"
) -> Compiled[P, R]: ...
@overload
def jit(
    *, strict: bool = False, static_sizes: bool = False, backend: str = "cpu"
) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def jit(function: Any = None, /, *, strict: bool = False, static_sizes: bool = False, backend: str = "cpu") -> Any:
    """Compile a NumPy function. Also a decorator, with or without options.

    What can't be compiled runs in NumPy, with one `FallbackWarning`; `strict` raises an `Error` instead.
    `static_sizes` compiles for each shape, with its sizes as constants.
    `backend="reference"` evaluates the traced graph in NumPy.
    """
    if backend not in BACKENDS:
        raise ValueError(f"backend must be {' or '.join(map(repr, BACKENDS))}, not {backend!r}")
    if function is None:
        return functools.partial(jit, strict=strict, static_sizes=static_sizes, backend=backend)
    if not callable(function):
        raise TypeError(f"jit needs a function, not {type(function).__name__}")
    return Compiled(function, strict, static_sizes, backend)


def clear_caches() -> None:
    """Drop every function's traces, and free the pooled buffers. Kernels are kept."""
    for compiled in list(_everything):
        compiled._forget()
    runtime().empty_pool()
