"""An update that reads a row or a column of its own array copies just that, and so needs no staging buffer.

``a -= np.outer(a[:, k], a[k])`` would otherwise compute all of the new `a` aside, and then copy it back.
"""

from __future__ import annotations

from collections.abc import Sequence

from stridewise.graph.build import Graph
from stridewise.graph.nodes import Alloc, Map, Memory, Node, Update, View, root_of
from stridewise.graph.rewrite import with_operands
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.indexing import IndexMap

WORTH_A_KERNEL = 1 << 11  # elements of the update
MOST_NODES = 64  # that are looked through


def with_snapshots(nodes: Sequence[Node], guards: Guards) -> tuple[Sequence[Node], dict[Node, Node]]:
    """The new nodes, and what became of each old one."""
    updates = (x for x in nodes if isinstance(x, Update) and x.operands[1].rank > 1)
    reads = {update: views for update in updates if (views := _repeated_reads(update))}
    large = (x for x in reads if guards.decide(at_least(sizes.product(x.operands[1].shape), WORTH_A_KERNEL)))
    repeated = {view for update in large for view in reads[update]}
    if not repeated:
        return nodes, {node: node for node in nodes}
    graph, became = Graph(), dict[Node, Node]()
    for node in nodes:
        graph.origin, operands = node.origin, [became[x] for x in node.operands]
        if isinstance(node, View) and node in repeated:
            axes = _walked(node)
            once = IndexMap.of([node.shape[k] for k in axes], node.index.start, [node.index.steps[k] for k in axes])
            part = graph.copy(graph.view(operands[0], once))
            part = graph.add(Alloc(part.dtype, part.shape, (part,), tuple(range(part.rank)), part.dtype))
            back = [axes.index(k) if k in axes else None for k in range(node.rank)]
            became[node] = graph.view(part, IndexMap.picking(part.shape, back, node.shape))
        else:
            became[node] = graph.add(with_operands(node, operands))
    return graph.nodes, became


def _walked(view: View) -> list[int]:
    return [axis for axis, step in enumerate(view.index.steps) if any(each != 0 for each in step)]


def _repeated_reads(update: Update) -> list[View]:
    """The broadcasts in its value that read its memory; none if it reads other elements of that in another way too."""
    memory, region, value, *_ = update.operands
    found, pending, seen = [], [value], {region}
    while pending and len(seen) < MOST_NODES:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, Map):
            pending += node.operands
        elif _reads(node, root_of(memory)):
            if not isinstance(node, View) or len(_walked(node)) == sum(n != 1 for n in node.shape):
                return []
            found.append(node)
    return [] if pending else found


def _reads(node: Node, memory: Node) -> bool:
    pending, seen = [node], set[Node]()
    while pending and len(seen) < MOST_NODES:
        seen.add(each := pending.pop())
        if isinstance(each, Memory) and root_of(each) is memory:
            return True
        pending += () if isinstance(each, Memory) else (x for x in each.operands if x not in seen)
    return False
