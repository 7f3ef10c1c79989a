"""A reduction over several axes in two stages, when one would read memory in short runs that lie far apart.

Each result of ``x.sum(axis=(0, 2))`` on a shape of (200, 300, 50) is made of 200 runs of 50. Summing over axis 0
first reads straight through memory, and leaves a two-hundredth of the work for the second stage.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from stridewise.graph.build import Graph
from stridewise.graph.nodes import Alloc, Node, Reduce
from stridewise.graph.ops import IDENTITIES
from stridewise.graph.rewrite import with_operands
from stridewise.loopir.kernel import SHORT
from stridewise.planner.device import Device
from stridewise.planner.survey import survey
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least

LEAST_SAVING = 8  # how many times as small as the operand the first stage's result is


def in_stages(nodes: Sequence[Node], device: Device, guards: Guards) -> tuple[Sequence[Node], dict[Node, Node]]:
    """The new nodes, and what became of each old one."""
    if not device.tuning.short_run or not any(map(_may_be_staged, nodes)):
        return nodes, {node: node for node in nodes}
    facts, _ = survey(nodes, device, guards)
    graph, became = Graph(), dict[Node, Node]()
    for node in nodes:
        graph.origin, operands = node.origin, [became[x] for x in node.operands]
        order = facts[node.operands[0]].order if _may_be_staged(node) else []
        if isinstance(node, Reduce) and order and (outer := _outer_axes(node, order, device, guards)):
            left = [axis for axis in range(operands[0].rank) if axis not in outer]
            part = graph.reduce(node.op, operands, outer)
            layout = tuple(left.index(axis) for axis in order if axis in left)
            part = graph.add(Alloc(part.dtype, part.shape, (part,), layout, part.dtype))
            became[node] = graph.reduce(node.op, [part], [left.index(axis) for axis in node.axes if axis in left])
        else:
            became[node] = graph.add(with_operands(node, operands))
    return graph.nodes, became


def _may_be_staged(node: Node) -> bool:
    is_plain = isinstance(node, Reduce) and len(node.operands) == 1 and node.op.name in IDENTITIES
    return is_plain and 0 < node.rank < node.operands[0].rank - 1


def _outer_axes(node: Reduce, order: list[int], device: Device, guards: Guards) -> list[int]:
    """Those of the first stage, if it pays: the reduced axes but for the fastest run of them."""
    shape, tuning = node.operands[0].shape, device.tuning
    run = list(itertools.takewhile(node.axes.__contains__, (axis for axis in reversed(order) if shape[axis] != 1)))
    outer = [axis for axis in node.axes if axis not in run]
    if not run or not outer:
        return []
    length, saving = (sizes.product(shape[axis] for axis in axes) for axes in (run, outer))
    is_short = at_least(length, SHORT + 1) & at_least(tuning.short_run, length)  # a shorter one is unrolled
    is_large = at_least(saving, LEAST_SAVING) & at_least(sizes.product(shape), tuning.task)
    return outer if guards.decide(is_short & is_large) else []
