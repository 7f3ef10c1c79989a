"""Loops, branches and jumps, and the values that flow through them.

A node may use any other that has surely run before it, even one inside an earlier region. Where paths join, a `Phi`
has the value that the path's last `Assign` gave to its variable. Memory needs none: past the start or the end of a
region, a `Reload` of a buffer has whatever is in it by then.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from stridewise.graph.nodes import Memory, Node, Opaque
from stridewise.layout.dtypes import DType
from stridewise.symbolic.sizes import Shape, Size, Symbol


@dataclass(eq=False, slots=True)
class Body:
    """Nodes in stretches, each of which runs straight through. A trace may still add to the end of an earlier one."""

    stretches: list[list[Node]] = field(default_factory=list)

    @property
    def nodes(self) -> list[Node]:
        return list(itertools.chain(*self.stretches))


@dataclass(eq=False, slots=True)
class Name:
    """Of a variable or a label. Two with the same text are still two."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(eq=False, slots=True, repr=False)
class Control(Opaque):
    interned = False


@dataclass(eq=False, slots=True, repr=False)
class Loop(Control):
    """Runs its body with `index` from 0 to ``count - 1``. With no `count`, only a jump or a failure ends it."""

    index: Symbol | None
    count: Size | None
    body: Body


@dataclass(eq=False, slots=True, repr=False)
class If(Control):
    """The operand is a bool scalar."""

    then: Body
    otherwise: Body


@dataclass(eq=False, slots=True, repr=False)
class Label(Control):
    label: Name


@dataclass(eq=False, slots=True, repr=False)
class Jump(Control):
    """Goes forward, to a label in a body round this one. It is ``break``, ``continue`` and ``return``."""

    label: Name


@dataclass(eq=False, slots=True, repr=False)
class Phi(Node):
    """A scalar. One that `is_carried` stands at the top of a loop, and is assigned before it and at its bottom."""

    interned = False
    variable: Name
    is_carried: bool = False


@dataclass(eq=False, slots=True, repr=False)
class Assign(Node):
    interned = False
    variable: Name


@dataclass(eq=False, slots=True, repr=False)
class Define(Node):
    """Gives a symbol the value of an int64 scalar, so that sizes and indices can depend on it.

    If it is an index `within` an extent, a negative one counts from the end, and the call fails unless it fits.
    """

    interned = False
    symbol: Symbol
    within: Size | None = None


@dataclass(eq=False, slots=True, repr=False)
class Address(Node):
    """Of the first element of a buffer, as an int64."""


@dataclass(eq=False, slots=True, repr=False)
class Pointer(Memory):
    """An array in one of several buffers, as after ``a, b = b, a``. The operand is a phi of their addresses."""

    offset: Size
    strides: Shape
    stored: DType


@dataclass(eq=False, slots=True, repr=False)
class Draw(Opaque):
    """The next random scalar from a `function` that `generators.draw` knows, given its state and the operands."""

    interned = False
    function: str
    bitgen: Size


def bodies_of(node: Node) -> tuple[tuple[str, Body], ...]:
    if isinstance(node, Loop):
        return (("body", node.body),)
    return (("then", node.then), ("otherwise", node.otherwise)) if isinstance(node, If) else ()


def all_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """Each is followed by those inside it."""
    for node in nodes:
        yield node
        for _, body in bodies_of(node):
            yield from all_nodes(body.nodes)
