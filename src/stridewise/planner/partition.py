"""Hands the nodes that a back end declines to NumPy, as host calls between the kernels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stridewise.graph import ops
from stridewise.graph.build import Graph
from stridewise.graph.nodes import Host, Map, Node, Op, Reload, Result, Update
from stridewise.graph.rewrite import is_needless_copy, with_operands
from stridewise.planner.device import Device

SELECTIVE = 1024  # elements, from which it pays to count a mask


def partition(nodes: Sequence[Node], device: Device) -> tuple[Sequence[Node], dict[Node, Node]]:
    """The nodes with each declined one replaced, and what became of every node."""
    reasons = {node: reason for node in nodes if (reason := device.supports_op(node))}
    if not reasons:
        return nodes, {node: node for node in nodes}
    masks, graph, became = _masks(nodes), Graph(), dict[Node, Node]()
    replaced = {node.operands[0] for node in nodes if isinstance(node, Update | Reload)}
    for node in nodes:
        graph.origin, operands = node.origin, [became[x] for x in node.operands]
        if node not in reasons:
            is_idle = is_needless_copy(node, replaced)  # a host call would have it stored
            became[node] = operands[0] if is_idle else graph.add(with_operands(node, operands))
            continue
        mask = [became[x] for x in [masks.get(node)] if x and x.position < node.position]
        op = Op(node.name, (_selective if mask else _whole)(node, device))
        call = graph.add(Host(node.dtype, (), (*operands, *mask), op, reasons[node], fills=bool(mask)))
        became[node] = graph.add(Result(node.dtype, node.shape, (call,), 0, tuple(range(node.rank))))
    return graph.nodes, became


def _masks(nodes: Sequence[Node]) -> Mapping[Node, Node | None]:
    """For each pointwise node, the condition without which nothing uses its elements, if there is one."""
    wanted: dict[Node, set[Node | None]] = defaultdict(set)
    masks: dict[Node, Node | None] = {}
    for node in reversed(nodes):
        if isinstance(node, Map) and len(wanted[node]) == 1:
            [masks[node]] = wanted[node]
        for place, x in enumerate(node.operands):
            is_chosen = isinstance(node, Map) and node.op is ops.WHERE and place == 1
            wanted[x].add(node.operands[0] if is_chosen else masks.get(node))
    return masks


def _whole(node: Node, device: Device) -> Any:
    return lambda *arrays: [device.evaluate(node, arrays)]


def _selective(node: Node, device: Device) -> Any:
    """For ``x[rare] = gammaln(x[rare])``. The elements that the mask leaves out keep whatever the buffer held."""

    def run(*given: Any, out: Any = None) -> list[Any]:
        *arrays, mask = given
        if out is None or mask.size < SELECTIVE or 2 * (count := int(np.count_nonzero(mask))) > mask.size:
            return [device.evaluate(node, arrays)]
        places = mask.nonzero()
        out[places] = device.evaluate(replace(node, shape=(count,)), [x[places] for x in arrays])
        return [out]

    return run
