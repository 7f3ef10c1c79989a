"""Checks for overflow that can't fire.

After ``count = 0``, no number of ``count += 1`` that a machine could run reaches 2**63. With its check gone, a loop
that counts has no branch, and can be vectorised.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from stridewise.graph import ops
from stridewise.graph.nodes import Check, Const, Iota, Map, Node
from stridewise.graph.regions import Assign, Define, Loop, Name, Phi
from stridewise.graph.sources import Fits
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards
from stridewise.symbolic.sizes import Poly, Size

LONGEST_STEP = 16  # from 2**61, it takes 2**58 of these: nine years, at one a nanosecond


def needless_checks(nodes: Sequence[Node], guards: Guards) -> set[Node]:
    """Takes all the nodes of a graph. It guards the sizes that counters start from to be below 2**61."""
    counters, found = _Counters(nodes, guards), set[Node]()
    for node in nodes:
        match node:
            case Check(operands=[Map(op=ops.ADD_OVERFLOWS | ops.SUBTRACT_OVERFLOWS) as flag]):
                if (stepped := _stepped(flag)) and counters.is_one(stepped):
                    found.add(node)
    return found


def _number(node: Node) -> int | None:
    if isinstance(node, Const):
        return int(np.frombuffer(node.data, node.dtype)[0])
    return node.start if isinstance(node, Iota) and isinstance(node.start, int) else None


def _stepped(node: Node) -> Node | None:
    """One operand, if the other is a short step."""
    for x, step in (node.operands, node.operands[::-1]):
        if (number := _number(step)) is not None and abs(number) <= LONGEST_STEP:
            return x
    return None


class _Counters:
    def __init__(self, nodes: Sequence[Node], guards: Guards) -> None:
        self._guards = guards
        self._assigned: dict[Name, list[Node]] = defaultdict(list)
        for node in nodes:
            if isinstance(node, Assign):
                self._assigned[node.variable].append(node.operands[0])
        self._defined = {x.symbol: x.operands for x in nodes if isinstance(x, Define)}
        self._defined |= {x.index: () for x in nodes if isinstance(x, Loop) and x.index and x.count is None}
        self._known: set[Node] = set()

    def is_one(self, node: Node) -> bool:
        """Whether all that it can come from is a modest size, or a short step from another counter."""
        seen, pending, starts = set(), [node], list[Size]()
        while pending:
            if (each := pending.pop()) not in seen and each not in self._known:
                seen.add(each)
                if (sources := self._sources(each, starts)) is None:
                    return False
                pending += sources
        self._known |= seen
        self._guards.log += [Fits(4 * start) for start in dict.fromkeys(starts) if isinstance(start, Poly)]
        return True

    def _sources(self, node: Node, starts: list[Size]) -> Sequence[Node] | None:
        match node:
            case Const():
                return [] if abs(_number(node) or 0) < 1 << 61 else None
            case Phi():
                return self._assigned[node.variable]
            case Iota():
                return self._sources_of_size(self._guards.resolve(node.start), starts)
            case Map(op=ops.CAST, operands=[x]) if x.dtype.kind in "biu" and x.dtype.itemsize < 8:
                return []
            case Map(op=ops.WHERE | ops.COPY):
                return node.operands[-2:]
            case Map() if node.name in ("add", "subtract") and (stepped := _stepped(node)):
                return [stepped]
        return None

    def _sources_of_size(self, size: Size, starts: list[Size]) -> Sequence[Node] | None:
        bounds, step = self._guards.bounds(), sizes.constant_of(size)
        ends = [end for end in (bounds.lowest(size), bounds.highest(size)) if end is not None]
        if len(ends) == 2 and all(abs(self._guards.value(end)) < 1 << 40 for end in ends):
            starts += ends
            return []
        symbol = sizes.as_symbol(size - step)
        return self._defined.get(symbol) if symbol and abs(step) <= LONGEST_STEP else None
