"""A plan: the steps that run a program, and the memory that they need. Each step lists the `buffers` that it uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from stridewise.graph.nodes import Check, Host, Node
from stridewise.graph.program import Program
from stridewise.loopir.statements import Nest, Run, walk
from stridewise.planner.storage import Arena, Array, Buffer
from stridewise.symbolic.guards import Guards
from stridewise.symbolic.sizes import Shape, Size


class Work(Protocol):
    """A `Kernel`, a `Nest`, or what a back end has made of several."""

    def iterations(self) -> Size: ...


@dataclass(frozen=True, eq=False)
class Launch:
    kernel: Work
    buffers: tuple[Buffer, ...]
    fused: tuple[Node, ...]  # for reports


@dataclass(frozen=True, eq=False)
class HostCall:
    """Calls ``function(*arrays, *sizes)`` in Python; only if the bool in `when` is true, if there is one."""

    function: Callable[..., object]
    arrays: tuple[Array, ...]
    sizes: Shape = ()
    when: Array | None = None
    node: Host | Check | None = None
    objects: Shape = ()  # the ids of Python objects, which follow the sizes
    results: int = 0  # how many of the first arrays it fills

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(array.buffer for array in (*self.arrays, self.when) if array)


Step: TypeAlias = Launch | HostCall


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """A nest is followed by the steps that it runs."""
    for step in steps:
        yield step
        if isinstance(step, Launch) and isinstance(step.kernel, Nest):
            yield from (each.step for each in walk(step.kernel.body) if isinstance(each, Run))


@dataclass(frozen=True, eq=False)
class Plan:
    """It fits the calls that pass the program's guards and then the conditions in ``guards.log``."""

    program: Program
    guards: Guards
    steps: Sequence[Step]
    outputs: dict[Node, Array]  # by the keys of `program.outputs`
    arena: Arena
