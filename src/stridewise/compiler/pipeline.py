"""From a program to the routine that runs it."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stridewise.backends import reference
from stridewise.backends.cpu.backend import Cpu, jobs_for
from stridewise.backends.cpu.job import Job
from stridewise.backends.cpu.routine import assemble_guards, assemble_plan
from stridewise.errors import TraceError
from stridewise.graph.nodes import Host
from stridewise.graph.program import Program
from stridewise.graph.sources import Call, Integer
from stridewise.planner.plan import HostCall, Launch, Plan, make_plan
from stridewise.runtime.assembler import Routine
from stridewise.runtime.machine import runtime
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards
from stridewise.symbolic.sizes import Symbol

BACKENDS = ("cpu", "reference")
_paused: list[None] = []  # an entry while the collector is off because of us


@contextmanager
def compiling() -> Iterator[None]:
    """Pauses the cycle collector, which would otherwise spend a third of a long compilation rescanning the graph."""
    if gc.isenabled():
        _paused.append(None)
        gc.disable()
    try:
        yield
    finally:
        sizes.forget()
        _resume()


def _resume() -> None:
    if _paused:
        _paused.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):  # the thread that paused it is not in the child
    os.register_at_fork(after_in_child=_resume)


@dataclass(frozen=True)
class Scheduled:
    plan: Plan
    jobs: dict[Launch, Job]

    @staticmethod
    def of(program: Program, values: dict[Symbol, int], backend: str) -> Scheduled:
        """A plan for calls whose sizes are about these."""
        guards = Guards(values)
        if backend == "reference":
            return Scheduled(reference.make_plan(program, guards), {})
        plan = make_plan(program, Cpu(), reference.evaluate, guards)
        launches = [step for step in plan.steps if isinstance(step, Launch)]
        jobs = jobs_for([step.kernel for step in launches], guards, program.static_sizes)
        return Scheduled(plan, dict(zip(launches, jobs)))

    @property
    def departures(self) -> list[TraceError]:
        """What leaves compiled code, and why."""
        nodes = [step.node for step in self.plan.steps if isinstance(step, HostCall)]
        return [TraceError(node.reason, node.origin) for node in nodes if isinstance(node, Host)]

    def assemble(self) -> Routine:
        return assemble_plan(self.plan, self.jobs)


class Probe:
    """Tells whether a program fits a call. If so, new sizes need only a new plan, and no new trace."""

    def __init__(self, program: Program) -> None:
        self.program = program

    @cached_property
    def _routine(self) -> Routine:
        return assemble_guards(self.program.guards, Call(None, tuple(Integer(s.size) for s in self.program.symbols)))

    def values(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[Symbol, int] | None:
        found = runtime().run((self._routine,), args, kwargs, None)
        return None if found is None else dict(zip(self.program.symbols, found))
