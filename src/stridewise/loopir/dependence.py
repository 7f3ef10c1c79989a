"""Whether the turns of a loop may run at once. If they may not, the answer says why, in the user's terms."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from stridewise.graph.aliases import Aliases
from stridewise.graph.nodes import (
    Alloc,
    Gather,
    Host,
    Input,
    Memory,
    Node,
    Nonzero,
    Reshape,
    Result,
    Update,
    View,
    root_of,
)
from stridewise.graph.regions import Address, Assign, Define, Draw, Jump, Label, Loop, Phi, Pointer, all_nodes
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Size, Symbol
from stridewise.symbolic.varying import varying

MOST_PAIRS = 2000  # of accesses to compare
Span: TypeAlias = "tuple[Size | None, Size | None]"  # the least and the greatest index along an axis


class Access(NamedTuple):
    memory: Node
    spans: tuple[Span, ...]
    writes: bool


def dependence(loop: Loop, aliases: Aliases, guards: Guards, used_later: Callable[[Node], bool]) -> str | None:
    """`used_later` tells whether anything after the loop needs a node that is in it."""
    nodes = list(all_nodes(loop.body.nodes))
    if loop.index is None or loop.count is None:
        return "its turns are not counted in advance"
    for node in loop.body.nodes:
        if isinstance(node, Phi) and node.is_carried:
            return f"each turn needs {node.variable} from the one before"
    labels = {node.label for node in nodes if isinstance(node, Label)}
    variables = {node.variable for node in nodes if isinstance(node, Phi)}
    for node in nodes:
        if isinstance(node, Jump) and node.label not in labels:
            return "it may end early"
        if isinstance(node, Host | Draw):
            return "it calls NumPy" if isinstance(node, Host) else "it draws random numbers, in order"
        if used_later(node) or (isinstance(node, Assign) and node.variable not in variables):
            return "a value from its last turn is used after it"
    return _Comparison(loop, nodes, aliases, guards).clash()


def accesses(nodes: Sequence[Node], guards: Guards) -> Iterator[Access]:
    for node in nodes:
        if isinstance(node, Update):
            yield _access(node.operands[1], guards, writes=True)
        if not isinstance(node, View | Reshape | Address | Pointer) and (
            isinstance(node, Alloc | Update) or not isinstance(node, Memory)
        ):
            for x in node.operands[2 * isinstance(node, Update) :]:
                if isinstance(_under(x), Memory) and not isinstance(x, Gather):
                    yield _access(
                        node if isinstance(node, Gather) and x is node.operands[0] else x, guards, writes=False
                    )


def _under(node: Node) -> Node:
    while isinstance(node, View | Reshape | Gather):
        node = node.operands[0]
    return node


def _access(node: Node, guards: Guards, writes: bool) -> Access:
    memory = _under(node)
    while isinstance(node, Gather | Reshape) or (isinstance(node, View) and node.operands[0] is not memory):
        node = node.operands[0]  # any element of that may be meant
    if not isinstance(node, View):
        return Access(root_of(memory), tuple((0, extent - 1) for extent in memory.shape), writes)
    spans: list[Span] = []
    for axis, start in enumerate(node.index.start):
        steps = [step[axis] for step in node.index.steps]
        rising = [guards.proves(at_least(step, 0)) for step in steps]
        low, high = (
            start + sum(step * (n - 1) for step, n, rises in zip(steps, node.shape, rising) if rises == side)
            for side in (False, True)
        )
        is_sure = all(rises or guards.proves(at_least(0, step)) for step, rises in zip(steps, rising))
        spans.append((low, high) if is_sure else (None, None))
    return Access(root_of(memory), tuple(spans), writes)


class _Comparison:
    """Two turns are apart if, along some axis, all that one touches lies below all that the other does."""

    def __init__(self, loop: Loop, nodes: Sequence[Node], aliases: Aliases, guards: Guards) -> None:
        assert loop.index is not None and loop.count is not None
        self._index, self._aliases, self._guards = loop.index, aliases, guards
        self._later = varying("later", loop.index.size + 1, loop.index.size + 1, loop.count - 1)
        inner: set[Symbol | None] = {x.index for x in nodes if isinstance(x, Loop)}
        inner |= {x.symbol for x in nodes if isinstance(x, Define)}
        self._inside, self._bounds = set(nodes), guards.bounds(inner.__contains__)
        self._accesses = [
            self._in_one_turn(access)
            for access in dict.fromkeys(accesses(nodes, guards))
            if self._is_shared(access.memory)
        ]

    def _is_shared(self, memory: Node) -> bool:
        return any(
            not (isinstance(x, Alloc | Result | Nonzero) and x in self._inside) for x in self._aliases.targets(memory)
        )

    def _in_one_turn(self, access: Access) -> Access:
        lowest, highest = self._bounds.lowest, self._bounds.highest
        spans = (
            (None if low is None else lowest(low), None if high is None else highest(high))
            for low, high in access.spans
        )
        return access._replace(spans=tuple(spans))

    def clash(self) -> str | None:
        distinct = list(dict.fromkeys(self._accesses))
        pairs = itertools.product((access for access in distinct if access.writes), distinct)
        for number, (write, other) in enumerate(pairs):
            if number > MOST_PAIRS:
                return "it reads and writes too many places to compare"
            if self._may_meet(write, other):
                name = write.memory.label if isinstance(write.memory, Input) else "an array"
                return f"one turn may write an element of {name} that another {'writes' if other.writes else 'reads'}"
        return None

    def _may_meet(self, a: Access, b: Access) -> bool:
        if any(isinstance(x.memory, Pointer) and x.memory in self._inside for x in (a, b)):  # it changes with the turn
            return self._aliases.family(a.memory) == self._aliases.family(b.memory)
        if a.memory is not b.memory:
            return self._aliases.may_meet(a.memory, b.memory)
        return not (self._are_apart(a, b) and self._are_apart(b, a))

    def _are_apart(self, earlier: Access, later: Access) -> bool:
        def then(size: Size | None) -> Size | None:
            return None if size is None else sizes.substitute(size, {self._index: self._later.size})

        for (low, high), (later_low, later_high) in zip(earlier.spans, later.spans):
            for below, above in ((high, then(later_low)), (then(later_high), low)):
                if below is not None and above is not None and self._guards.proves(at_least(above, below + 1)):
                    return True
        return False
