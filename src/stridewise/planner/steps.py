"""A plan: the steps that run a program, and the memory that they need. Each step lists the `buffers` that it uses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from stridewise.graph.nodes import Check, Control, Host, Node
from stridewise.graph.program import Program
from stridewise.planner.storage import Arena, Array, Buffer
from stridewise.symbolic.guards import Guards
from stridewise.symbolic.sizes import Shape, Size


class Work(Protocol):
    """A `Kernel`, or what a back end has made of several."""

    def volume(self) -> Size:
        """Its iterations."""


@dataclass(frozen=True, eq=False)
class Launch:
    kernel: Work
    buffers: tuple[Buffer, ...]
    fused: tuple[Node, ...]  # for reports


@dataclass(frozen=True, eq=False)
class HostCall:
    """Calls ``function(*arrays, *sizes)`` in Python; only if the bool in `when` is true, if there is one."""

    function: Callable[..., None]
    arrays: tuple[Array, ...]
    sizes: Shape = ()
    when: Array | None = None
    node: Host | Check | None = None

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(array.buffer for array in (*self.arrays, self.when) if array)


@dataclass(frozen=True, eq=False)
class Enter:
    """The steps from here to the matching `Leave` run if the bool in `when` is true; in a loop, while it is."""

    when: Array
    node: Control
    buffers: tuple[Buffer, ...]


@dataclass(frozen=True, eq=False)
class Leave:
    buffers: tuple[Buffer, ...]  # those of its `Enter`, which so outlive every temporary in between


Step: TypeAlias = Launch | HostCall | Enter | Leave


@dataclass(frozen=True, eq=False)
class Plan:
    """It fits the calls that pass the program's guards and then the conditions in ``guards.log``."""

    program: Program
    guards: Guards
    steps: Sequence[Step]
    outputs: dict[Node, Array]  # by the keys of `program.outputs`
    arena: Arena
