"""A compiled function: its routines, and what to do when none of them fits a call."""

from __future__ import annotations

import functools
import sys
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from stridewise import settings
from stridewise.backends.cpu.routine import assemble_guards
from stridewise.compiler import policy
from stridewise.compiler.pipeline import BACKENDS, Probe, Scheduled, compiling
from stridewise.compiler.report import Report
from stridewise.errors import FallbackWarning, TraceError
from stridewise.frontends.python import History, Inlined, Refusal, Traced, start_of, trace_call
from stridewise.graph.program import Program
from stridewise.graph.sources import Known
from stridewise.layout import foreign
from stridewise.runtime.assembler import Routine
from stridewise.runtime.link import lock
from stridewise.runtime.machine import prepare_runtime, runtime

P = ParamSpec("P")
R = TypeVar("R")

MOST_ROUTINES = 64  # for one function; the oldest makes way
_MISS, _PLAIN = object(), object()
_NATIVE = frozenset({np.ndarray, int, float, bool, str, tuple, list, dict, type(None)})  # the commonest arguments
_everything: weakref.WeakSet[Compiled[..., Any]] = weakref.WeakSet()


class Compiled(Inlined, Generic[P, R]):
    """What `jit` returns. Call it as you would the function, from any number of threads."""

    def __init__(self, function: Callable[P, R], strict: bool, static_sizes: bool, backend: str) -> None:
        functools.update_wrapper(self, function, updated=())
        self._strict, self._static_sizes, self._backend = strict, static_sizes, backend
        self._run: Callable[..., Any] = _run_if_any  # the runtime is not built until a call needs it
        self._warned: set[str] = set()
        self._forget()
        self._own = frozenset([*vars(self), "_own", "_original"])
        _everything.add(self)

    def _forget(self) -> None:
        self._plans: tuple[Routine, ...] = ()
        self._refusals: tuple[Routine, ...] = ()
        self._routines: tuple[Routine, ...] = ()  # the plans, then the refusals
        self._probes: tuple[Probe, ...] = ()
        self._history, self._churn = History(), policy.Churn()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result = self._run(routines := self._routines, args, kwargs, _MISS)
        if result is _MISS:
            gave_up = self._churn.warned and not self._churn.is_due(args, kwargs)
            result = _PLAIN if gave_up else self._first_call(routines, args, kwargs)
        return self._in_numpy(args, kwargs) if result is _PLAIN else result  # type: ignore[no-any-return]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"stridewise.jit({self.__wrapped__!r})"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it can be imported. Nothing compiled goes with it, since another CPU may load it."""
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        options = self._strict, self._static_sizes, self._backend
        if found is not self:
            return Compiled, (self.__wrapped__, *options)
        if self.__module__ == "__main__" and isinstance(self.__wrapped__, types.FunctionType):
            return Compiled, (self._original, *options)  # cloudpickle sends this by value, as a notebook needs
        return name

    @functools.cached_property
    def _original(self) -> Callable[..., Any]:
        """The function that this decorates, under a name by which pickle can find it: this has taken its own."""
        plain: Any = self.__wrapped__
        copy = types.FunctionType(plain.__code__, plain.__globals__, None, plain.__defaults__, plain.__closure__)
        copy.__kwdefaults__ = plain.__kwdefaults__
        functools.update_wrapper(copy, plain).__qualname__ += "._original"
        return copy

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> Report:
        """A printable report of how this call would run. Nothing is run, and no argument changes."""
        name = getattr(self, "__name__", "function")
        with lock, compiling():
            traced = self._probe(args, kwargs) or self._trace(args, kwargs)
            if isinstance(traced, Refusal):
                return Report(name, traced.guards, traced.error)
            return Report(name, traced.program.guards, Scheduled.of(traced.program, traced.values, self._backend))

    def _in_numpy(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Other libraries' arrays reach the function as ndarrays, just as they do when it is traced."""
        if not kwargs and _NATIVE.issuperset(map(type, args)):
            return self.__wrapped__(*args)
        if kwargs:
            kwargs = {name: _adopted(x) for name, x in kwargs.items()}
        return self.__wrapped__(*map(_adopted, args), **kwargs)

    def _capture(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced | Refusal:
        return trace_call(self.__wrapped__, args, kwargs, self._static_sizes, self._history, _evaluate)

    def _probe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced | None:
        for probe in self._probes:
            if (values := probe.values(args, kwargs)) is not None:
                return Traced(probe.program, values)
        return None

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced | Refusal:
        settings.counters["traces"] += 1
        traced = self._capture(args, kwargs)
        if isinstance(traced, Traced):
            self._probes = (Probe(traced.program), *self._probes)[:MOST_ROUTINES]
            if not (self._strict or self._static_sizes):  # either asks for compiled code, whatever that takes
                self._churn.note(traced.program.guards)
        return traced

    def _first_call(self, tried: tuple[Routine, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        prepare_runtime()
        while True:
            with lock, compiling():
                if self._routines is tried:
                    outcome = self._compile(args, kwargs)
                    break
                tried = self._routines  # another thread has added one since
            if (result := self._run(tried, args, kwargs, _MISS)) is not _MISS:
                return result
        self._run = runtime().run
        if isinstance(outcome, Refusal):
            return self._refused(outcome, args, kwargs)
        if outcome is None:
            return _PLAIN
        if (result := self._run((outcome,), args, kwargs, _MISS)) is _MISS:
            reason = "a size does not fit in 64 bits, or something that the function reads changed during the call"
            result = self._in_numpy(args, kwargs)  # which raises, if the size is an array's
            self._fall_back(TraceError(reason, start_of(self.__wrapped__)), "this call ran in NumPy")
        return result

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Routine | Refusal | None:
        traced = self._probe(args, kwargs)
        if traced is None and self._churn.cause and not self._churn.warned:
            reason = f"each call needs a new trace, because {self._churn.cause}"
            hint = "a value that is used in range(), as a key or in a branch is part of the trace"
            self._fall_back(TraceError(reason, start_of(self.__wrapped__), hint), "new cases run in NumPy")
            self._churn.warned = True
            return None
        outcome = traced or self._trace(args, kwargs)
        if isinstance(outcome, Refusal):
            return outcome
        scheduled = Scheduled.of(outcome.program, outcome.values, self._backend)
        for departure in scheduled.departures:
            self._fall_back(departure, "that step runs in NumPy")
        self._plans = (scheduled.assemble(), *self._plans)[:MOST_ROUTINES]
        self._routines = self._plans + self._refusals
        return self._plans[0]

    def _refused(self, refusal: Refusal, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # If the fault is the caller's, this raises NumPy's own error, and nothing is remembered.
        result = self._in_numpy(args, kwargs) if refusal.by_error else _PLAIN
        with lock:
            self._fall_back(refusal.error)
            self._refusals = (
                assemble_guards(policy.outline(refusal.guards, len(self._refusals)), Known(_PLAIN)),
                *self._refusals,
            )
            self._routines = self._plans + self._refusals
        return result

    def _fall_back(self, error: TraceError, outcome: str = "the function runs in NumPy") -> None:
        if self._strict:
            raise error
        if (message := f"{error}; {outcome}") not in self._warned:
            warnings.warn(message, FallbackWarning, stacklevel=_depth())
            self._warned.add(message)


def _run_if_any(routines: tuple[Routine, ...], *call: Any) -> Any:
    return runtime().run(routines, *call) if routines else _MISS


def _adopted(x: object) -> object:
    return x if isinstance(x, np.ndarray) or not foreign.is_foreign(x) else foreign.as_ndarray(x)


def _evaluate(program: Program) -> Any:
    return runtime().run((Scheduled.of(program, {}, "reference").assemble(),), (), {}, None)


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
    with lock:
        for compiled in list(_everything):
            compiled._forget()
    runtime().empty_pool()
