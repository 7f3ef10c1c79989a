"""Hands the nodes that a back end declines to NumPy, as host calls between the kernels."""

from collections.abc import Sequence
from typing import Any

from stridewise.graph.build import Graph
from stridewise.graph.nodes import Host, Node, Op, Result
from stridewise.graph.rewrite import rebuild
from stridewise.planner.device import Device


def partition(nodes: Sequence[Node], device: Device) -> tuple[Sequence[Node], dict[Node, Node]]:
    """The nodes with each declined one replaced, and what became of every node."""
    if not any(device.supports_op(node) for node in nodes):
        return nodes, {node: node for node in nodes}

    def rule(graph: Graph, node: Node) -> Node:
        reason = device.supports_op(node)
        if reason is None:
            return graph.add(node)

        def run(*arrays: Any) -> list[Any]:
            return [device.evaluate(node, arrays)]

        call = graph.add(Host(node.dtype, (), node.operands, Op(node.name, run), reason))
        return graph.add(Result(node.dtype, node.shape, (call,), 0, tuple(range(node.rank))))

    return rebuild(nodes, rule)
