"""What a dispatcher asks of a back end, and what it gets."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from stridewise.codegen import Module
from stridewise.errors import TraceError
from stridewise.graph.nodes import Host
from stridewise.graph.program import Program
from stridewise.planner.steps import HostCall, Launch, Plan, all_steps
from stridewise.runtime.assembler import Routine
from stridewise.symbolic.sizes import Size, Symbol


class Code(Protocol):
    """A compiled ``kernel(parameters, task, scratch)``, which stays loaded for as long as this is kept."""

    @property
    def address(self) -> int: ...

    def scratch(self, args: Sequence[Size]) -> Size:
        """The bytes that each thread needs."""


class Job(Protocol):
    """A launch, scheduled. Its kernel is called once for each of `tasks`, with `args` as its parameters."""

    @property
    def schedule(self) -> Hashable:
        """Equal for jobs that share their code. It prints as a few words on how the work is done."""

    @property
    def args(self) -> Sequence[Size]: ...

    @property
    def tasks(self) -> Size: ...

    def module(self) -> Module:
        """The kernel's LLVM IR."""

    def compile(self) -> Code: ...


@dataclass(frozen=True)
class Scheduled:
    plan: Plan
    jobs: Mapping[Launch, Job]
    target: str  # the name of what will run it

    @property
    def departures(self) -> list[TraceError]:
        """What leaves compiled code, and why."""
        nodes = [step.node for step in all_steps(self.plan.steps) if isinstance(step, HostCall)]
        return [TraceError(node.reason, node.origin) for node in nodes if isinstance(node, Host)]


class Backend(Protocol):
    """One that runs kernels shares the planner, by being its `Device` too."""

    name: str

    def schedule(self, program: Program, values: dict[Symbol, int]) -> Scheduled:
        """A plan for calls whose sizes are about these. No code is generated yet."""

    def assemble(self, scheduled: Scheduled) -> Routine:
        """Compile the kernels, and give the routine that tests a call, allocates, launches, and builds the result."""
