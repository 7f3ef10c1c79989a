"""A reshape of a pointwise result, moved onto the dense arrays that it is computed from.

Loops can seldom undo a merge of axes without dividing, so ``(a * b).reshape(-1, 4)`` would store the product.
Of dense memory a reshape is only a change of strides, and ``a.reshape(-1, 4) * b.reshape(-1, 4)`` fuses.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from stridewise.graph.build import Graph
from stridewise.graph.nodes import Map, Node, Reshape, View
from stridewise.graph.rewrite import with_operands
from stridewise.planner.storage import Array, array_of


def with_merges_first(nodes: Sequence[Node]) -> tuple[Sequence[Node], dict[Node, Node]]:
    """The new nodes, and what became of each old one that keeps its shape."""
    merges = [node for node in nodes if isinstance(node, Reshape) and isinstance(node.operands[0], Map)]
    arrays: dict[Node, Array] = {}
    users: dict[Node, set[Node]] = defaultdict(set)
    for node in nodes if merges else ():
        if array := array_of(node, arrays):
            arrays[node] = array
        for x in node.operands:
            users[x].add(node)
    moved = {node: merge for merge in merges for node in _cone(merge, arrays, users)}
    if not moved:
        return nodes, {node: node for node in nodes}
    graph, became = Graph(), dict[Node, Node]()

    def merged(x: Node, merge: Reshape) -> Node:
        if _is_uniform(x):
            return graph.broadcast(became[x.operands[0]], merge.shape)
        return became[x] if x in moved else graph.merge(became[x], merge.groups)

    for node in nodes:
        graph.origin = node.origin
        if isinstance(node, Map) and node in moved:  # in its old place, since its operands may be overwritten later
            became[node] = graph.map(node.op, node.dtype, *(merged(x, moved[node]) for x in node.operands))
        elif isinstance(node, Reshape) and node.operands[0] in moved:
            became[node] = became[node.operands[0]]
        else:
            became[node] = graph.add(with_operands(node, [became[x] for x in node.operands]))
    return graph.nodes, {old: new for old, new in became.items() if old not in moved}


def _is_uniform(node: Node) -> bool:
    return isinstance(node, View) and not node.operands[0].rank


def _cone(merge: Reshape, arrays: dict[Node, Array], users: dict[Node, set[Node]]) -> set[Node]:
    """The pointwise nodes under a reshape. Empty unless only it needs them, and all that they read merges freely."""
    cone: set[Node] = set()
    pending = list(merge.operands)
    while pending:
        if isinstance(x := pending.pop(), Map):
            pending += () if x in cone else x.operands
            cone.add(x)
        elif not (_is_uniform(x) or array_of(replace(merge, operands=(x,)), arrays)):
            return set()
    return cone if all(user in cone or user is merge for x in cone for user in users[x]) else set()
