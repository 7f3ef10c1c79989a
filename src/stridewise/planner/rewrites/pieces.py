"""Fusing `np.concatenate`, `np.pad` and their kin into what reads them.

A front end builds such an array as a new buffer, and an update for each box of it. If all that is made from it ends in
one stored array or one reduction, that *sink* is cut wherever a read crosses from one box to another. Each piece then
reads the boxes' values directly, with no condition in any loop, and the buffer goes:

    y = np.concatenate([a, b]) * w    ->    y[:n] = a * w[:n]; y[n:] = b * w[n:]
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from stridewise.graph.build import Graph
from stridewise.graph.nodes import Alloc, Map, Node, Reduce, Reload, Update, View, viewed
from stridewise.graph.ops import IDENTITIES
from stridewise.graph.rewrite import with_operands
from stridewise.planner.device import Tuning
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least, equal
from stridewise.symbolic.indexing import IndexMap, unit
from stridewise.symbolic.sizes import Shape, Size

MOST_PIECES = 9  # each is a kernel to compile; so many serve a stencil on a padded matrix
MOST_CUTS = 8  # along one axis
MOST_NODES = 128  # between the buffers and the sink

Cuts = tuple[frozenset[Size], ...]  # for each axis, the indices at which a new box may start


class Box(NamedTuple):
    start: Shape
    shape: Shape

    @property
    def window(self) -> IndexMap:
        return IndexMap.of(self.shape, self.start, [unit(axis, len(self.shape)) for axis in range(len(self.shape))])


def in_pieces(
    nodes: Sequence[Node], kept: Collection[Node], guards: Guards, tuning: Tuning
) -> tuple[Sequence[Node], dict[Node, Node]]:
    """The new nodes, and what became of each old one that is left. The `kept` ones must end up in memory."""
    cutter = _Cutter(nodes, kept, guards, tuning)
    if not cutter.sinks:
        return nodes, {node: node for node in nodes}
    graph, became = cutter.graph, cutter.became
    for node in (node for node in nodes if node not in cutter.gone):
        graph.origin = node.origin
        is_sink = node in cutter.sinks
        became[node] = (
            cutter.cut(node) if is_sink else graph.add(with_operands(node, [became[x] for x in node.operands]))
        )
    return graph.nodes, became


def _walkers(index: IndexMap, axis: int) -> list[int]:
    """The axes of a view that move along this axis of its source."""
    return [number for number, step in enumerate(index.steps) if step[axis] != 0]


def _place_of(update: Update) -> IndexMap | None:
    """Where it writes, if that is a box."""
    memory, region, *_ = update.operands
    if region is memory:
        return IndexMap.picking(memory.shape, range(memory.rank))
    if not isinstance(region, View) or region.operands[0] is not memory:
        return None
    steps = [step for step in region.index.steps if any(step)]
    units = {unit(axis, memory.rank) for axis in range(memory.rank)}
    is_box = units.issuperset(steps) and len(set(steps)) == len(steps) == sum(n != 1 for n in region.shape)
    return region.index if is_box else None


def _cuts_of(node: Node, known: dict[Node, Cuts]) -> Cuts | None:
    """None unless each piece of the node can be made from pieces of a buffer's boxes."""
    cuts: list[set[Size]] = [set() for _ in node.shape]
    match node:
        case Update(operands=[memory, _, value], op=None) if isinstance(memory, Alloc) or memory in known:
            if (place := _place_of(node)) is None:
                return None
            for axis, start in enumerate(place.start):
                cuts[axis] |= known[memory][axis] if memory in known else set()
                within: set[Size] = {1}
                for walker in _walkers(place, axis):
                    within = {value.shape[walker], *(known[value][walker] if value in known else ())}
                cuts[axis] |= {start + offset for offset in (0, *within)} - {0, node.shape[axis]}
        case View(operands=[x], index=index) if x in known:
            for axis in (axis for axis in range(x.rank) if known[x][axis]):
                walkers = _walkers(index, axis)
                if [index.steps[walker][axis] for walker in walkers] not in ([], [1]):
                    return None
                for walker in walkers:
                    cuts[walker] |= {cut - index.start[axis] for cut in known[x][axis]}
        case Map() if any(x in known for x in node.operands):
            cuts = [set().union(*along) for along in zip(*(known[x] for x in node.operands if x in known))]
        case _:
            return None
    return tuple(map(frozenset, cuts)) if all(len(along) <= MOST_CUTS for along in cuts) else None


class _Cutter:
    """`sinks` has the extents of each one's pieces along each axis, and `gone` the nodes that those replace."""

    def __init__(self, nodes: Sequence[Node], kept: Collection[Node], guards: Guards, tuning: Tuning) -> None:
        self.graph, self._guards, self._tuning, self._kept = Graph(), guards, tuning, set(kept)
        self.became: dict[Node, Node] = {}
        self.sinks: dict[Node, list[list[tuple[Size, Size]]]] = {}
        self.gone: set[Node] = set()
        self._cuts: dict[Node, Cuts] = {}
        self._pieces: dict[tuple[Node, Box], Node] = {}
        for node in nodes:
            if (self._cuts or isinstance(node, Update)) and (cuts := _cuts_of(node, self._cuts)) is not None:
                self._cuts[node] = cuts
        self._users: dict[Node, list[Node]] = defaultdict(list)
        for node in nodes if self._cuts else ():
            for x in node.operands:
                self._users[x].append(node)
        for node in reversed(nodes) if self._cuts else ():
            is_fold = isinstance(node, Reduce) and len(node.operands) == 1 and node.op.name in IDENTITIES
            if (
                (is_fold or isinstance(node, Alloc))
                and node not in self.gone
                and any(map(self._cuts.get, node.operands))
            ):
                self._consider(node)

    def _consider(self, sink: Node) -> None:
        """Pieces save a pass through memory. More of them than there were updates cost compile time, too."""
        [value] = sink.operands
        if not (between := self._between(sink)) or 0 in value.shape:
            return
        ranges = [[*self._ranges(cuts, extent)] for cuts, extent in zip(self._cuts[value], value.shape)]
        count = math.prod(map(len, ranges))
        is_large = at_least(sizes.product(value.shape), 8 * self._tuning.task)
        if count <= sum(isinstance(x, Update) for x in between) + 1 or self._guards.decide(is_large):  # noqa: SIM102
            if count <= MOST_PIECES:
                self.sinks[sink] = ranges
                self.gone |= between

    def _between(self, sink: Node) -> set[Node] | None:
        """The nodes from the buffers to the sink, if nothing else needs them and their operands last until then."""
        between: set[Node] = set()
        pending = list(sink.operands)
        while pending and len(between) < MOST_NODES:
            if (node := pending.pop()) not in between:
                between.add(node)
                pending += [x for x in node.operands if x in self._cuts and not isinstance(node, Alloc)]
                pending += node.operands[:2] if isinstance(node, Update) else ()
        for node in between:
            if pending or node in self._kept or not between.issuperset(set(self._users[node]) - {sink}):
                return None
            if isinstance(node, Alloc) and between.intersection(node.operands):  # a copy does not inherit its cuts
                return None
            for memory in (viewed(x) for x in node.operands if x not in between):
                writers = (x for x in self._users[memory] if isinstance(x, Update | Reload) and x.operands[0] is memory)
                if any(writer.position < sink.position for writer in writers):
                    return None
        return between

    def _ranges(self, cuts: frozenset[Size], extent: Size) -> Iterator[tuple[Size, Size]]:
        """The start and length of each piece along an axis. The guards hold the cuts in this order."""
        guards = self._guards
        start: Size = 0
        for cut in (*sorted(cuts, key=lambda cut: (guards.value(cut), str(cut))), extent):
            stop = extent if guards.decide(at_least(cut, extent)) else cut
            if guards.decide(at_least(stop, start + 1)):
                yield start, 1 if guards.decide(equal(stop, start + 1)) else stop - start
                start = stop

    def cut(self, sink: Node) -> Node:
        graph, [value] = self.graph, sink.operands
        axes = sink.axes if isinstance(sink, Reduce) else ()
        parts: dict[Box, list[Node]] = defaultdict(list)
        for ranges in itertools.product(*self.sinks[sink]):
            box = Box(tuple(start for start, _ in ranges), tuple(length for _, length in ranges))
            place = Box(*(tuple(n for axis, n in enumerate(each) if axis not in axes) for each in box))
            piece = self._piece(value, box)
            parts[place].append(graph.reduce(sink.op, [piece], axes) if isinstance(sink, Reduce) else piece)
        if isinstance(sink, Alloc):
            memory: Node = graph.add(with_operands(sink, []))
        else:
            assert isinstance(sink, Reduce)
            op, dtype = sink.op, sink.dtype
            parts = {place: [reduce(lambda a, b: graph.map(op, dtype, a, b), each)] for place, each in parts.items()}
            if [place.shape for place in parts] == [sink.shape]:
                return parts.popitem()[1][0]
            memory = graph.add(Alloc(dtype, sink.shape, (), tuple(range(sink.rank)), dtype))
        for place, [piece] in parts.items():
            memory = graph.update(memory, graph.view(memory, place.window), piece)
        return memory

    def _piece(self, node: Node, box: Box) -> Node:
        """Its values in a box that no cut crosses."""
        if (node, box) not in self._pieces:
            self._pieces[node, box] = self._make(node, box)
        return self._pieces[node, box]

    def _make(self, node: Node, box: Box) -> Node:
        graph = self.graph
        if node not in self.gone:
            return graph.view(self.became[node], box.window)
        match node:
            case Map():
                return graph.map(node.op, node.dtype, *(self._piece(x, box) for x in node.operands))
            case View(operands=[x]):
                return self._through(x, node.index.then(box.window))
            case Update(operands=[memory, _, value]):
                place = _place_of(node)
                assert place is not None
                start: list[Size] = [0] * value.rank
                steps = [unit(None, value.rank)] * node.rank
                for axis, offset in enumerate(a - b for a, b in zip(box.start, place.start)):
                    length: Size = 1
                    for walker in _walkers(place, axis):
                        start[walker], steps[axis], length = offset, unit(walker, value.rank), value.shape[walker]
                    if not (
                        self._guards.decide(at_least(offset, 0)) and self._guards.decide(at_least(length - 1, offset))
                    ):
                        return self._piece(memory, box)
                return self._through(value, IndexMap.of(box.shape, start, steps))
        return self._piece(node.operands[0], box) if node.operands else graph.const(0, node.dtype, box.shape)

    def _through(self, x: Node, index: IndexMap) -> Node:
        """A view of `x`, made from the piece of it that the view reads."""
        if x not in self.gone or x not in self._cuts:
            return self.graph.view(self._piece(x, Box(unit(None, x.rank), x.shape)), index)
        start, shape = list(unit(None, x.rank)), list(x.shape)
        for axis in (axis for axis, cuts in enumerate(self._cuts[x]) if cuts):
            start[axis], shape[axis] = index.start[axis], sizes.product(index.shape[n] for n in _walkers(index, axis))
        piece = self._piece(x, Box(tuple(start), tuple(shape)))
        return self.graph.view(piece, index._replace(start=tuple(a - b for a, b in zip(index.start, start))))
