"""The end of a trace: guards and checks that depend on all that the function has read and assigned."""

from __future__ import annotations

import functools
import types
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy.trace import current
from stridewise.frontends.python import appending
from stridewise.frontends.python.capture import Capture
from stridewise.frontends.python.effects import Assignment, cannot_repeat
from stridewise.frontends.python.values import is_a_value
from stridewise.graph.sources import Call, Equals, Guard, Known
from stridewise.layout import foreign
from stridewise.layout.device import DeviceArray

_PROBES = {"getattr", "attrgetter", "vars", "__dict__", "__dir__", "__getattribute__"}


def finish(capture: Capture) -> tuple[list[Assignment], list[Assignment]]:
    """What to assign before the first step, and after the last. Gives up if the function has other effects."""
    for source in capture.effects.grown():
        appending.may_be_appended_to(source)
    trace, (early, late) = current(), capture.effects.finish()
    for name in (name for scope in capture.scopes.values() for name in scope.changed()):
        cannot_repeat(name)
    probes = trace.history.handles_errors or not capture.names.isdisjoint(_PROBES)
    trace.guards.log.extend(guard for name, guard in capture.if_named if probes or name in capture.names)
    if assignments := early + late:
        _check_assignments(capture, assignments)
        _let_counters_vary(assignments)
    if distinct := _guard_distinct(capture, bool(assignments)):
        trace.guards.log.append(distinct)
    for source, array in capture.tensors:
        if any(binding.written and binding.tracer is array for binding in trace.bindings):
            trace.actions.append(Call(None, (Known(foreign.count_write), source)))
    return early, late


def _check_assignments(capture: Capture, assignments: Sequence[Assignment]) -> None:
    """A dict that holds attributes or globals has two shadows, and neither would see a change to the other."""
    owners, shadows, scopes = {each.owner for each in assignments}, capture.shadows, capture.scopes.values()
    holders = [(getattr(real, "__dict__", None), source) for real, source, _ in shadows.values()]
    for held, holder in (*holders, *((scope.real, scope.source) for scope in scopes)):
        if id(held) in shadows and owners & {holder, source := shadows[id(held)][1]}:
            cannot_repeat(source.label)
    for scope in scopes:  # and a module's attributes are its globals
        if any(held is scope.real and {holder, scope.source} & owners for held, holder in holders):
            cannot_repeat(scope.source.label)
    for each in assignments:
        if not is_a_value(each.key):
            cannot_repeat(each.owner.label)


def _let_counters_vary(assignments: Sequence[Assignment]) -> None:
    """A counter would not pass the guard on its first value twice, so it is treated as an argument at once."""
    history = current().history
    counters = [each.label for each in assignments if is_a_value(each.old) and type(each.old) is not bool]
    if fixed := [label for label in counters if history.numbers.get(label)]:
        history.numbers.update(dict.fromkeys(fixed))
        history.restart()


def _guard_distinct(capture: Capture, assigns: bool) -> Guard | None:
    """Two shadows are never one, nor equal as two functions. And assigning to one must not change another."""
    read = [(real, source) for real, source, _ in capture.shadows.values() if type(real) is not tuple]
    if not (current().history.by_identity or capture.compares_objects):
        kinds = Counter(_likeness(real) for real, _ in read)
        read = [
            (real, source)
            for real, source in read
            if type(real) not in (np.ndarray, DeviceArray)  # arrays have guards of their own
            if assigns or (_likeness(real) and kinds[_likeness(real)] > 1)
        ]
    sources = tuple(source for _, source in read)
    if len(sources) < 2 or all(isinstance(source, Known) for source in sources):
        return None
    ids = Call(set, (Call(map, (Known(id), Call(None, sources))),))
    return Equals(Call(len, (ids,), label="the number of distinct objects"), len(sources))


def _likeness(real: Any) -> Any:
    """What two callables share, if one might be given for the other and pass its guards."""
    return real.__code__ if type(real) is types.FunctionType else type(real) is functools.partial
