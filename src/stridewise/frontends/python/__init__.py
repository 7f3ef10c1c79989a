"""Traces a NumPy function into a program, by running a shadow copy of it on tracers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from stridewise.errors import TraceError
from stridewise.frontends.numpy import functions, random
from stridewise.frontends.numpy.inputs import guard_overlaps
from stridewise.frontends.numpy.trace import OVER_BUDGET, History, Site, Trace, Varies, is_from_signal
from stridewise.frontends.numpy.unrolling import TOO_LONG
from stridewise.frontends.protocol import Refusal, Traced
from stridewise.frontends.python import appending, closing, drawing, effects, exceptions
from stridewise.frontends.python.capture import Capture, Inlined, Wrapper
from stridewise.frontends.python.flow.pointers import check_writes
from stridewise.frontends.python.results import Results
from stridewise.graph.nodes import Alloc, Const, Host, Input, Node, Origin, Result, View
from stridewise.graph.program import Program, Regions
from stridewise.graph.regions import Define
from stridewise.graph.sources import Arguments, Known
from stridewise.graph.tidy import program_of

__all__ = ["History", "Inlined", "OnlyLibraryCalls", "Wrapper", "functions", "start_of", "trace_call"]


MOST_TRIES = 12  # of unrolling one set of loops or another


class OnlyLibraryCalls(TraceError):
    """They run in Python wherever they stand, so this is no break to warn of."""


def trace_call(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    static_sizes: bool,
    history: History,
    evaluate: Callable[[Program], Any],
) -> Traced | Refusal:
    """Where rolled code needs to know what varies, as for ``layers[i]``, loops are unrolled until it does."""
    start = history.unrolled
    pending: list[tuple[frozenset[Site], Refusal | None]] = [(start, None)]  # each with the refusal that it may cure
    best: Any = None
    for _ in range(MOST_TRIES):
        tried, parent = pending.pop()
        history.unrolled = tried
        outcome, suspects = _attempt(function, args, kwargs, static_sizes, history, evaluate)
        if isinstance(outcome, Traced):
            return outcome
        # The cause is what unrolling can't cure: for ``print(f"{i}")``, not the text but the call.
        is_final = not suspects and outcome.error.reason not in (TOO_LONG, OVER_BUDGET)
        if parent is best:
            is_elsewhere = best and outcome.error.at not in (best.error.at, *(site[:2] for site in tried))
            if not best or is_final or (suspects and is_elsewhere):
                best = replace(outcome, guards=(best or outcome).guards)
            outcome = best
        pending += [(tried.union(sites), outcome) for sites in suspects if not tried.issuperset(sites)]
        if not pending or (is_final and outcome is best):
            break
    history.unrolled = start
    return best  # type: ignore[no-any-return]


def _attempt(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    static_sizes: bool,
    history: History,
    evaluate: Callable[[Program], Any],
) -> tuple[Traced | Refusal, list[list[Site]]]:
    """With a refusal come the sets of loops that might be to blame, the likeliest last."""
    locates = False  # such a trace is slower, and finds the line of an effect that it can't repeat
    while True:
        trace, restarts = Trace(static_sizes, history, evaluate), history.restarts
        trace.library = functions
        trace.home, _ = start_of(function) or ("", 0)
        culprit: list[Origin] = []
        with trace.releases:
            with trace.active():
                try:
                    trace.surroundings = capture = Capture(function)
                    if locates:
                        culprit = trace.cleanups.enter_context(effects.first_failure(capture.can_repeat_effects))
                    program = _trace(trace, function, args, kwargs, capture)
                except Exception as error:
                    trace.fail(error)
            if (failure := trace.failure) is not None and is_from_signal(failure):
                raise failure
            if failure and not isinstance(failure, TraceError) and not history.texts <= history.unpacked:
                history.unpacked |= history.texts  # most likely a C function wanted a real string
            elif history.restarts == restarts and (locates or not isinstance(failure, effects.Unrepeatable)):
                if failure is None:
                    return Traced(program, trace.guards.values), []
                return _refusal(trace, function, failure, culprit), _suspects(trace, failure)
        locates |= isinstance(failure, effects.Unrepeatable)


def _suspects(trace: Trace, failure: Exception) -> list[list[Site]]:
    if not isinstance(failure, Varies) and isinstance(failure, TraceError):
        return []
    flow = trace.surroundings.flow
    return [flow.rolled, *([site] for site in flow.blamed or ())]


def _refusal(trace: Trace, function: Any, failure: Exception, culprit: Sequence[Origin]) -> Refusal:
    guards, stack = tuple(trace.guards.log), tuple(x for x in exceptions.lines_of(failure) if trace.is_users(x[0]))
    if isinstance(failure, TraceError):
        if isinstance(failure, effects.Unrepeatable) and culprit:
            stack, failure.at = tuple(culprit), culprit[-1]
        at = failure.at if failure.at and trace.is_users(failure.at[0]) else start_of(function)
        kind = OnlyLibraryCalls if isinstance(failure, OnlyLibraryCalls) else TraceError
        return Refusal(guards, kind(failure.reason, at, failure.hint), False, stack)
    at = stack[-1] if stack else trace.graph.origin or start_of(function)
    return Refusal(guards, TraceError(f"tracing raised {exceptions.summary(failure)}", at), True, stack)


def start_of(function: Any) -> Origin | None:
    code = getattr(function, "__code__", None)
    return code and (code.co_filename, code.co_firstlineno)


def _trace(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], capture: Capture) -> Program:
    code = getattr(function, "__code__", None)
    names = dict(enumerate(code.co_varnames[hasattr(function, "__self__") : code.co_argcount])) if code else {}
    capture.effects.tails = appending.empty_tails()
    shadow = capture.shadow(function, Known(function, label=getattr(function, "__name__", "self")))
    positional = capture.container(args, Arguments(False, label="args"), True, lambda i: names.get(i, f"args[{i}]"))
    keywords = capture.container(kwargs, Arguments(True, label="kwargs"), True, str)
    returned = shadow(*positional, **keywords)
    drawing.finish()
    check_writes()
    early, late = closing.finish(capture)
    results = Results(capture.sources)
    recipe = results.of_call(returned, late)
    prologue = results.of_call(None, early, trace.actions) if early or trace.actions else None
    written, groups = guard_overlaps()
    regions = Regions(trace.guards.resolve, replays=True, notes=trace.notes, draws=bool(trace.generators))
    program = program_of(trace.graph, trace.guards, recipe, {x: x for x in results.outputs}, written, groups, regions)
    _require_a_kernel(program.nodes)
    return replace(
        program, static_sizes=trace.static_sizes, prologue=random.with_loan(prologue) if program.regions else prologue
    )


def _require_a_kernel(nodes: Sequence[Node]) -> None:
    """With nothing to compile between its library calls, the plain function is the quicker."""
    calls = [node for node in nodes if isinstance(node, Host) and node.reason]
    if calls and all(
        isinstance(x, Input | Const | View | Alloc | Host | Result | Define) or x.name == "copy" for x in nodes
    ):
        raise OnlyLibraryCalls(calls[0].reason, calls[0].origin)
