"""Given a front end and a back end, a dispatcher keeps the routines that they have made, and asks for new ones."""

from __future__ import annotations

import os
import sys
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from stridewise import settings
from stridewise.backends.protocol import Accelerator, Backend
from stridewise.compiler import policy
from stridewise.compiler.pipeline import Probe, compiling
from stridewise.compiler.policy import MOST_ROUTINES
from stridewise.compiler.report import Breaks, Report
from stridewise.errors import Abandoned, Error, FallbackWarning, TraceError
from stridewise.frontends.numpy.trace import is_from_signal
from stridewise.frontends.protocol import Frontend, Refusal, Traced
from stridewise.graph.sources import IsArray, Known
from stridewise.layout.foreign import ON_A_GPU
from stridewise.runtime.assembler import Routine, assemble_guards
from stridewise.runtime.link import lock
from stridewise.runtime.machine import prepare_runtime, runtime

_FAULTS = AssertionError, LookupError, RuntimeError, StopIteration, TypeError, ValueError
_MISS, _PLAIN = object(), object()
_everything: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


class Detour:
    """Does the calls that are like one whose trace was refused."""

    __slots__ = ("route",)

    def __init__(self, route: Any) -> None:
        self.route = route  # whose `run` takes the tuple and the dict of arguments


class Again(NamedTuple):
    """Not run inside the `except`, or an error of the plain function would show ours as its context."""

    cause: BaseException | None
    reason: str


class Dispatcher:
    """Call it from any number of threads. Under `strict`, whatever would leave compiled code raises instead."""

    _has_plain_function = False  # which can do a call that we fail to compile

    def __init__(self, frontend: Frontend, backend: Backend, strict: bool) -> None:
        self._frontend, self._backend, self._strict = frontend, backend, strict
        self._run: Callable[..., Any] = _run_if_any  # the runtime is not built until a call needs it
        self._warned = False
        self._run_plain: Callable[[tuple[Any, ...], dict[str, Any]], Any] = frontend.run_plain
        self._accelerator = backend if isinstance(backend, Accelerator) else None
        if self._accelerator:
            host = self._sibling(self._accelerator.host)
            host._warned = True  # this one speaks for both
            self._run_plain = partial(self._accelerator.on_host, host)
        self._forget()
        _everything.add(self)

    def _sibling(self, backend: Backend) -> Dispatcher:
        return Dispatcher(self._frontend, backend, self._strict)

    def _forget(self) -> None:
        self._plans: tuple[Routine, ...] = ()
        self._refusals: tuple[Routine, ...] = ()
        self._routines: tuple[Routine, ...] = ()  # the plans, then the refusals
        self._probes: tuple[Probe, ...] = ()
        self._churn = policy.Churn()
        self._frontend.forget()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            result = self._run(routines := self._routines, args, kwargs, _MISS)
            if result is _MISS:
                gave_up = self._churn.warned and not self._churn.is_due(args, kwargs)
                result = _PLAIN if gave_up else self._first_call(routines, args, kwargs)
        except Abandoned as error:
            result = Again(error.__cause__, str(error))
        if type(result) is Detour:
            return result.route.run(args, kwargs)
        if type(result) is Again:
            return self._run_again(result, args, kwargs)
        return self._run_plain(args, kwargs) if result is _PLAIN else result

    def _run_again(self, again: Again, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Compiled code has undone the call. Mostly the plain function now raises the error that it met."""
        cause, given = again
        if cause is not None and is_from_signal(cause):
            raise cause
        result = self._run_plain(args, kwargs)
        reason = "a compiled loop or branch met a case that it does not handle, such as an int of over 64 bits"
        self._fall_back(TraceError(given or reason, self._frontend.origin), "this call ran in Python")
        return result

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """A printable report of how this call would run. Nothing is run, and no argument changes."""
        with lock, compiling():
            traced = self._probe(args, kwargs) or self._trace(args, kwargs)
            if isinstance(traced, Refusal):
                return self._report_refusal(traced, args, kwargs)
            return self._report(traced)

    def _report(self, traced: Traced) -> Report:
        return Report(self._frontend.name, traced.program.guards, self._backend.schedule(traced.program, traced.values))

    def _report_refusal(self, refusal: Refusal, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Report:
        return Report(
            self._frontend.name, refusal.guards, Breaks([refusal.error], leaves_device=bool(self._accelerator))
        )

    def _probe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced | None:
        for probe in self._probes:
            if (values := probe.values(args, kwargs)) is not None:
                return Traced(probe.program, values)
        return None

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced | Refusal:
        settings.counters["traces"] += 1
        traced = self._frontend.trace(args, kwargs)
        if isinstance(traced, Traced):
            if not self._accelerator:
                _require_host_memory(traced)
            if reason := self._declines(traced):
                return Refusal(traced.program.guards, reason, False)
            self._probes = (Probe(traced.program), *self._probes)[:MOST_ROUTINES]
            if not (self._strict or self._frontend.static_sizes):  # either asks for compiled code, whatever that takes
                self._churn.note(traced.program.guards)
        return traced

    def _declines(self, traced: Traced) -> TraceError | None:
        return self._accelerator.declines(traced.program, traced.values) if self._accelerator else None

    def _first_call(self, tried: tuple[Routine, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        prepare_runtime()
        while (outcome := self._compile_after(tried, args, kwargs)) is _MISS:
            if (result := self._run(tried := self._routines, args, kwargs, _MISS)) is not _MISS:
                return result
        self._run = runtime().run
        if isinstance(outcome, Refusal):
            return (self._left_to_host if self._accelerator else self._refused)(outcome, args, kwargs)
        if outcome is None:
            return _PLAIN
        if (result := self._run((outcome,), args, kwargs, _MISS)) is _MISS:
            reason = "a size does not fit in 64 bits, or something that the function reads changed during the call"
            result = self._run_plain(args, kwargs)  # which raises, if the size is an array's
            self._fall_back(TraceError(reason, self._frontend.origin), "this call ran in NumPy")
        return result

    def _compile_after(self, tried: tuple[Routine, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A miss, if another thread has added a routine since."""
        with lock, compiling():
            return self._compile(args, kwargs) if self._routines is tried else _MISS

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Routine | Refusal | None:
        traced = self._probe(args, kwargs)
        if traced is None and self._churn.cause and not self._churn.warned:
            reason = f"each call needs a new trace, because {self._churn.cause}"
            hint = "a string, an axis, a key or an index of a list is part of the trace"
            self._fall_back(TraceError(reason, self._frontend.origin, hint), "new cases run in NumPy")
            self._churn.warned = True
            return None
        outcome = traced or self._trace(args, kwargs)
        if isinstance(outcome, Refusal):
            return outcome
        try:
            routine = self._routine_for(outcome)
        except _FAULTS as error:
            if not self._has_plain_function or self._strict or settings.verifying() or is_from_signal(error):
                raise
            reason = f"a fault in stridewise stopped it compiling this ({type(error).__name__}: {error!s:.80})"
            return Refusal(outcome.program.guards, TraceError(reason, self._frontend.origin, "please report it"), False)
        self._plans = (routine, *self._plans)[:MOST_ROUTINES]
        self._routines = self._plans + self._refusals
        return routine

    def _routine_for(self, traced: Traced) -> Routine:
        scheduled = self._backend.schedule(traced.program, traced.values)
        for departure in scheduled.departures:
            if not self._frontend.expects(departure):
                self._depart(departure)
        return self._backend.assemble(scheduled)

    def _refused(self, refusal: Refusal, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # If the fault is the caller's, this raises NumPy's own error, and nothing is remembered.
        result = self._frontend.run_plain(args, kwargs) if refusal.by_error else _PLAIN
        self._fall_back(refusal.error)
        self._remember(refusal, _PLAIN)
        return result

    def _left_to_host(self, refusal: Refusal, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self._run_plain(args, kwargs) if refusal.by_error else _PLAIN
        self._fall_back(refusal.error, "the call runs on the CPU, on copies of its arrays")
        self._remember(refusal, _PLAIN)
        return result

    def _remember(self, refusal: Refusal, outcome: object) -> None:
        with lock:
            guards = policy.outline(refusal.guards, len(self._refusals))
            self._refusals = (assemble_guards(guards, Known(outcome)), *self._refusals)
            self._routines = self._plans + self._refusals

    def _depart(self, departure: TraceError) -> None:
        self._fall_back(departure, "that step runs in NumPy")

    def _fall_back(self, error: TraceError, outcome: str = "the function runs in NumPy") -> None:
        if self._strict:
            raise error
        self._warn(f"{error}; {outcome}")

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(message, FallbackWarning, stacklevel=_depth())


def _require_host_memory(traced: Traced) -> None:
    for guard in traced.program.guards:
        if isinstance(guard, IsArray) and guard.on_gpu:
            raise Error(f"{guard.source} can't be read as an array: {ON_A_GPU}")


def _run_if_any(routines: tuple[Routine, ...], *call: Any) -> Any:
    return runtime().run(routines, *call) if routines else _MISS


def _depth() -> int:
    """The stack level of the caller of a compiled function."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and os.path.dirname(frame.f_code.co_filename) == os.path.dirname(__file__):
        frame, level = frame.f_back, level + 1
    return level


def clear_caches() -> None:
    """Drop every function's traces, and free the pooled buffers. Kernels are kept."""
    with lock:
        for dispatcher in list(_everything):
            dispatcher._forget()
    runtime().empty_pool()
