"""One product for several that share a large operand, so that it is read, or computed, only once.

``a @ x`` and ``a @ y`` become the two columns of ``a @ np.stack([x, y], axis=1)``.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

from stridewise.graph.build import Graph
from stridewise.graph.nodes import Alloc, Dot, Node, View
from stridewise.graph.rewrite import with_operands
from stridewise.layout.dtypes import F32, F64
from stridewise.planner.device import Tuning
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.indexing import IndexMap, unit

THIN = 8  # how many times as large as the others the shared operand is, at least


def sharing_operands(nodes: Sequence[Node], guards: Guards, tuning: Tuning) -> tuple[Sequence[Node], dict[Node, Node]]:
    """The new nodes, and what became of each old one."""
    readers: dict[tuple[Node, int], list[Node]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, Dot) and (node.batch, node.contracted) == (0, 1) and node.dtype in (F32, F64):
            for side in (side for side in (0, 1) if node.operands[side].rank == 2 >= node.operands[1 - side].rank):
                readers[node.operands[side], side].append(node)
    teams: dict[Node, tuple[list[Node], int]] = {}
    taken: set[Node] = set()
    for (shared, side), (first, *others) in readers.items():
        ready = [x for x in others if _source(x.operands[1 - side]).position < first.position]
        team = [first, *ready]
        if ready and taken.isdisjoint(team) and _pays(shared, [x.operands[1 - side] for x in team], guards, tuning):
            teams[first] = team, side
            taken.update(team)
    if not teams:
        return nodes, {node: node for node in nodes}
    graph, became = Graph(), dict[Node, Node]()
    for node in nodes:
        graph.origin = node.origin
        if node in teams:
            became |= _joined(graph, *teams[node], became)
        elif node not in became:
            became[node] = graph.add(with_operands(node, [became[x] for x in node.operands]))
    return graph.nodes, became


def _source(node: Node) -> Node:
    return node.operands[0] if isinstance(node, View) else node


def _pays(shared: Node, others: list[Node], guards: Guards, tuning: Tuning) -> bool:
    """It saves passes over the shared operand, and copies the others and the results.

    A matrix of 3000 x 3000 times two vectors gains. The projections of attention do not: their weights are too large.
    """
    size = sizes.product(shared.shape)
    copied = sum(sizes.product(x.shape) for x in others)
    is_thin = at_least(size, THIN * copied) & at_least(sizes.minimum(*shared.shape), 4 * THIN * len(others))
    return guards.decide(at_least(size, 8 * tuning.task) & is_thin)


def _joined(graph: Graph, team: list[Node], side: int, became: dict[Node, Node]) -> dict[Node, Node]:
    """Each product as a part of one. The operands that differ are stacked as its rows, whichever side they are on."""

    def turned(x: Node, turn: bool) -> Node:
        return graph.transpose(x, [1, 0]) if turn and x.rank == 2 else x

    def rows(whole: Node, start: sizes.Size, like: Node) -> Node:
        shape = (*like.shape[:-1], whole.shape[1])
        return graph.view(whole, IndexMap.of(shape, (start, 0), [unit(0, 2), unit(1, 2)][-like.rank :]))

    shared, dtype = turned(became[team[0].operands[side]], side == 0), team[0].dtype
    others = [product.operands[1 - side] for product in team]
    others = [graph.view(became[_source(x)], x.index) if isinstance(x, View) else became[x] for x in others]
    others = [turned(x, side == 0) for x in others]
    *starts, count = 0, *itertools.accumulate(sizes.product(x.shape[:-1]) for x in others)
    stack: Node = graph.add(Alloc(dtype, (count, shared.shape[0]), (), (0, 1), dtype))
    for start, x in zip(starts, others):
        stack = graph.update(stack, rows(stack, start, x), x)
    whole = graph.dot(stack, shared, 0, 1)
    whole = graph.add(Alloc(dtype, whole.shape, (whole,), (0, 1), dtype))
    return {old: turned(rows(whole, start, x), side == 0) for old, start, x in zip(team, starts, others)}
