"""What a front end hands to the planner."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from stridewise.graph.nodes import Node
from stridewise.graph.sources import Guard, Source
from stridewise.symbolic.sizes import Size, Symbol


@dataclass(frozen=True, eq=False)
class Regions:
    """What goes with nodes that have loops or branches, or sizes that are worked out as they run."""

    resolve: Callable[[Size], Size]  # for the bounds of such sizes, which name symbols that the trace has eliminated
    replays: bool  # whether there is a plain function, to run in place of a call that fails
    notes: Source  # a new dict for each call, in which its host calls leave things
    draws: bool = False  # whether it borrows the caller's random generators


@dataclass(frozen=True, eq=False)
class Program:
    """For any call that passes the `guards`, running the `nodes` and then building `result` does what was traced."""

    guards: tuple[Guard, ...]
    nodes: tuple[Node, ...]
    result: Source
    outputs: dict[Node, Node]  # for the memory of each `Buffer` in the result, the node among `nodes` that it became
    symbols: tuple[Symbol, ...]  # those that the nodes' sizes may depend on
    static_sizes: bool = False
    prologue: Source | None = None  # to work out, for its effects, before the first step
    regions: Regions | None = None
