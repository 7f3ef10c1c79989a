"""What fusion needs to know of each node, gathered in one pass from the inputs forward."""

from __future__ import annotations

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stridewise.graph.nodes import Dot, Gather, Map, Memory, Node, Reduce, Scan, Update, View
from stridewise.planner.device import Device
from stridewise.planner.storage import Array, array_of
from stridewise.symbolic.guards import Guards
from stridewise.symbolic.indexing import dense_strides


@dataclass(slots=True)
class Facts:
    strides: tuple[int, ...]  # how far a step along each axis moves in the memory that is read, in this call
    users: int
    cost: int = 1  # of computing one element from what will surely be in memory
    widest: int = 0  # the most bytes that it reads of any one array, but for those that are broadcast
    depth: int = 0  # the longest chain of nodes that that takes
    reduces: bool = False  # whether that takes a reduction
    multiplies: bool = False  # or a matrix product
    expires: float = math.inf  # the position of the first update that overwrites something it reads

    @property
    def order(self) -> list[int]:
        """The axes, slowest first."""
        return sorted(range(len(self.strides)), key=lambda axis: -(self.strides[axis] or math.inf))


def survey(nodes: Sequence[Node], device: Device, guards: Guards) -> tuple[dict[Node, Facts], dict[Node, Array]]:
    """The facts, and the arrays of the nodes that are in memory whatever fusion decides."""
    arrays: dict[Node, Array] = {}
    updates: dict[object, list[int]] = defaultdict(list)
    for node in nodes:
        if array := array_of(node, arrays):
            arrays[node] = array
            if isinstance(node, Update):
                updates[array.buffer.group].append(node.position)

    users = Counter(x for node in nodes for x in set(node.operands))
    facts: dict[Node, Facts] = {}
    for node in nodes:
        facts[node] = fact = Facts(_strides(node, facts, arrays, guards), users[node])
        fact.widest = _widest(node, facts)
        if isinstance(node, Memory):
            later = updates[arrays[node].buffer.group]
            following = bisect.bisect_right(later, node.position)
            fact.expires = later[following] if following < len(later) else math.inf
            continue
        if isinstance(node, Scan):
            continue
        operands = {x: facts[x] for x in node.operands}
        fact.depth = 1 + max((f.depth for f in operands.values()), default=0)
        fact.expires = min((f.expires for f in operands.values() if f.expires > node.position), default=math.inf)
        fact.reduces, fact.multiplies = isinstance(node, Reduce), isinstance(node, Dot)
        if fact.reduces or fact.multiplies or not operands:
            fact.cost = int(bool(operands))
            continue
        if isinstance(node, Gather) and node.rank > node.operands[1].rank:  # its indices are worked out once a row
            operands |= {x: replace(facts[x], cost=0) for x in node.operands[1:]}
        # If a costly operand with other users were about to be recomputed, it would be stored instead.
        fact.cost = sum(
            f.cost if f.users == 1 or f.cost <= device.tuning.round_trip else 1 for x, f in operands.items()
        )
        fact.cost += device.cost(node.op.name, node.operands[-1].dtype) if isinstance(node, Map) else 0
        if not (isinstance(node, View) and _repeats(node)):
            fact.reduces = any(f.reduces for f in operands.values())
            fact.multiplies = any(f.multiplies for f in operands.values())
        elif node.operands[0].rank == 0:
            fact.cost = 0
    return facts, arrays


def _widest(node: Node, facts: dict[Node, Facts]) -> int:
    if isinstance(node, Memory | Scan):
        return node.dtype.itemsize
    return 0 if isinstance(node, View) and _repeats(node) else max((facts[x].widest for x in node.operands), default=0)


def _repeats(view: View) -> bool:
    return any(n != 1 and not any(step) for n, step in zip(view.shape, view.index.steps))


def _strides(node: Node, facts: dict[Node, Facts], arrays: dict[Node, Array], guards: Guards) -> tuple[int, ...]:
    if node in arrays:
        return tuple(0 if n == 1 else abs(guards.value(s)) for n, s in zip(node.shape, arrays[node].strides))
    strides = [facts[x].strides for x in node.operands]
    match node:
        case View():
            return tuple(sum(abs(guards.value(s)) * p for s, p in zip(step, strides[0])) for step in node.index.steps)
        case Reduce():
            return tuple(stride for axis, stride in enumerate(strides[0]) if axis not in node.axes)
        case Gather(operands=[_, indices]) if indices.rank == 1:
            return strides[0]
        case Map() | Scan():
            fullest = min(strides, key=lambda stride: stride.count(0))
            if all(stride or n == 1 for stride, n in zip(fullest, node.shape)):
                return fullest
    shape = tuple(map(guards.value, node.shape))
    return tuple(0 if n == 1 else guards.value(s) for n, s in zip(shape, dense_strides(shape, range(node.rank), 1)))
