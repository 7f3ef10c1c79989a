"""Hands the nodes that a back end declines to NumPy, as host calls between the kernels."""

from collections.abc import Sequence
from typing import Any

from stridewise.graph.build import Graph
from stridewise.graph.nodes import Host, Node, Op, Reload, Result, Update
from stridewise.graph.rewrite import is_needless_copy, with_operands
from stridewise.planner.device import Device


def partition(nodes: Sequence[Node], device: Device) -> tuple[Sequence[Node], dict[Node, Node]]:
    """The nodes with each declined one replaced, and what became of every node."""
    reasons = {node: reason for node in nodes if (reason := device.supports_op(node))}
    if not reasons:
        return nodes, {node: node for node in nodes}
    graph, became = Graph(), dict[Node, Node]()
    replaced = {node.operands[0] for node in nodes if isinstance(node, Update | Reload)}
    for node in nodes:
        graph.origin, operands = node.origin, [became[x] for x in node.operands]
        if node not in reasons:
            is_idle = is_needless_copy(node, replaced)  # a host call would have it stored
            became[node] = operands[0] if is_idle else graph.add(with_operands(node, operands))
            continue
        call = graph.add(Host(node.dtype, (), tuple(operands), Op(node.name, _evaluator(node, device)), reasons[node]))
        became[node] = graph.add(Result(node.dtype, node.shape, (call,), 0, tuple(range(node.rank))))
    return graph.nodes, became


def _evaluator(node: Node, device: Device) -> Any:
    return lambda *arrays: [device.evaluate(node, arrays)]
