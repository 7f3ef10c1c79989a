"""Traces a NumPy function into a program, by running a shadow copy of it on tracers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from stridewise.errors import TraceError
from stridewise.frontends.numpy import functions
from stridewise.frontends.numpy.inputs import guard_overlaps
from stridewise.frontends.numpy.trace import History, Trace, is_from_signal
from stridewise.frontends.protocol import Refusal, Traced
from stridewise.frontends.python import effects, exceptions
from stridewise.frontends.python.capture import Capture, Inlined, Wrapper
from stridewise.frontends.python.results import Results
from stridewise.graph.nodes import Alloc, Const, Host, Input, Node, Origin, Result, View
from stridewise.graph.program import Program
from stridewise.graph.sources import Arguments, Known
from stridewise.graph.tidy import program_of

__all__ = ["History", "Inlined", "Wrapper", "functions", "start_of", "trace_call"]


def trace_call(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    static_sizes: bool,
    history: History,
    evaluate: Callable[[Program], Any],
    locates: bool = False,
) -> Traced | Refusal:
    """A trace that `locates` is slower, and finds the line of an effect that it can't repeat."""
    trace, restarts = Trace(static_sizes, history, evaluate), history.restarts
    trace.library = functions
    trace.home, _ = start_of(function) or ("", 0)
    culprit: list[Origin] = []
    with trace.active():
        try:
            trace.surroundings = capture = Capture(function)
            if locates:
                culprit = trace.cleanups.enter_context(effects.first_failure(capture.can_repeat_effects))
            program = _trace(trace, function, args, kwargs, capture)
        except Exception as error:
            trace.fail(error)
    failure, guards = trace.failure, tuple(trace.guards.log)
    if failure is not None and is_from_signal(failure):
        raise failure
    is_effect = isinstance(failure, effects.Unrepeatable)
    if history.restarts != restarts or (is_effect and not locates):
        return trace_call(function, args, kwargs, static_sizes, history, evaluate, locates or is_effect)
    if failure is None:
        return Traced(program, trace.guards.values)
    stack = tuple(line for line in exceptions.lines_of(failure) if trace.is_users(line[0]))
    if isinstance(failure, TraceError):
        if is_effect and culprit:
            stack, failure.at = tuple(culprit), culprit[-1]
        at = failure.at if failure.at and trace.is_users(failure.at[0]) else start_of(function)
        return Refusal(guards, TraceError(failure.reason, at, failure.hint), False, stack)
    at = stack[-1] if stack else trace.graph.origin or start_of(function)
    return Refusal(guards, TraceError(f"tracing raised {exceptions.summary(failure)}", at), True, stack)


def start_of(function: Any) -> Origin | None:
    code = getattr(function, "__code__", None)
    return code and (code.co_filename, code.co_firstlineno)


def _trace(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], capture: Capture) -> Program:
    code = getattr(function, "__code__", None)
    names = dict(enumerate(code.co_varnames[hasattr(function, "__self__") : code.co_argcount])) if code else {}
    shadow = capture.shadow(function, Known(function, label=getattr(function, "__name__", "self")))
    positional = capture.container(args, Arguments(False, label="args"), True, lambda i: names.get(i, f"args[{i}]"))
    keywords = capture.container(kwargs, Arguments(True, label="kwargs"), True, str)
    returned = shadow(*positional, **keywords)
    early, late = capture.finish()
    results = Results(capture.sources)
    recipe = results.of_call(returned, late)
    prologue = results.of_call(None, early, trace.actions) if early or trace.actions else None
    written, groups = guard_overlaps()
    program = program_of(trace.graph, trace.guards, recipe, {x: x for x in results.outputs}, written, groups)
    _require_a_kernel(program.nodes)
    return replace(program, static_sizes=trace.static_sizes, prologue=prologue)


def _require_a_kernel(nodes: Sequence[Node]) -> None:
    """With nothing to compile between its library calls, the plain function is the quicker."""
    calls = [node for node in nodes if isinstance(node, Host)]
    if calls and all(isinstance(x, Input | Const | View | Alloc | Host | Result) or x.name == "copy" for x in nodes):
        raise TraceError(calls[0].reason, calls[0].origin)
