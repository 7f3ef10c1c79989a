"""What a dispatcher asks of a back end, and what it gets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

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


class HostJob(Job, Protocol):
    """One that this process's threads run."""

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
        return [TraceError(node.reason, node.origin) for node in nodes if isinstance(node, Host) and node.reason]


class Backend(Protocol):
    """One that runs kernels shares the planner, by being its `Device` too."""

    name: str

    def schedule(self, program: Program, values: dict[Symbol, int]) -> Scheduled:
        """A plan for calls whose sizes are about these. No code is generated yet."""

    def assemble(self, scheduled: Scheduled) -> Routine:
        """Compile the kernels, and give the routine that tests a call, allocates, launches, and builds the result."""


class Accelerator(ABC):
    """A back end with memory of its own. Calls that it can't do go to its `host`, on copies of their arrays."""

    host: Backend

    @abstractmethod
    def declines(self, program: Program, values: dict[Symbol, int]) -> TraceError | None:
        """Why the host must run this program, if it must."""

    @abstractmethod
    def on_host(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a function that takes ndarrays. What it writes, and its results, end up where the arguments are."""
