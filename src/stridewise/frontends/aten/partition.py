"""Cutting an FX graph into segments that we compile, with the other ops left in PyTorch between them."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from stridewise.errors import TraceError
from stridewise.frontends.aten.call import RULES, name_of, origin_of
from stridewise.frontends.aten.segment import Segment
from stridewise.frontends.aten.support import refusal
from stridewise.graph.nodes import Node


def partition(
    module: Any, compiled: Callable[[Segment], Callable[..., Any]], supports_op: Callable[[Node], str | None]
) -> tuple[Any, list[TraceError]]:
    """A module that calls the segments, and why each op that computes a tensor outside them does so."""
    cut = _Cut(module.graph, supports_op)
    graph, copies = torch.fx.Graph(), dict[Any, Any]()

    def copied(node: Any) -> Any:
        for each in cut.reached([node], copies):
            copies[each] = graph.node_copy(each, copies.__getitem__)
        return copies[node]

    for number in range(cut.count + 1):
        for node in cut.before[number]:
            copied(node)
        if segment := cut.segment(number):
            run = graph.call_function(_opaque(compiled(segment)), tuple(map(copied, segment.inputs)))
            copies |= {x: graph.call_function(operator.getitem, (run, i)) for i, x in enumerate(segment.outputs)}
    copied(module.graph.output_node())
    return torch.fx.GraphModule(module, graph), cut.departures


def _opaque(function: Callable[..., Any]) -> Callable[..., Any]:
    """FX writes a call into its source by the function's name."""

    def segment(*args: Any) -> Any:
        return function(*args)

    segment.__module__ = "stridewise"
    return segment


class _Cut:
    """An op that stays in PyTorch ends the open segment only if it needs a result of it. If not, it runs first.

    So a model with dropout draws its masks in their order, and is cut only where a draw reads a computed tensor.
    """

    def __init__(self, graph: Any, supports_op: Callable[[Node], str | None]) -> None:
        self.count = 0  # the number of the open segment
        self.before: dict[int, list[Any]] = defaultdict(list)  # what PyTorch runs before each segment
        self.departures: list[TraceError] = []
        self._members: dict[int, list[Any]] = defaultdict(list)
        self._home: dict[Any, int] = {}  # the segment that computes a node
        self._free: set[Any] = set()
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        needs: dict[Any, int] = {}  # the last segment that must have run
        reads_storage = any("as_strided" in str(node.target) for node in graph.nodes)
        for node in list(graph.nodes)[:-1]:
            needs[node] = max((needs[x] for x in node.all_input_nodes), default=-1)
            if node.target is operator.getitem and (node.args[0] in self._free or node.args[0] in self._home):
                self._lower(node, node.args[0] in self._free, needs[node])
            elif node.op != "call_function" or node.target is operator.getitem:
                self.before[self.count].append(node)
            elif reason := refusal(node, supports_op, reads_storage):
                self._leave(node, reason, needs[node])
            else:
                self._lower(node, RULES[name_of(node.target)].free, self.count)
            needs[node] = self._home.get(node, needs[node])

    def _lower(self, node: Any, is_free: bool, number: int) -> None:
        if is_free:
            self._free.add(node)
        else:
            self._home[node] = number
            self._members[number].append(node)

    def _leave(self, node: Any, reason: str, needs: int) -> None:
        schema = getattr(node.target, "_schema", None)
        may_write = schema.is_mutable if schema else not name_of(node.target).startswith("py.")
        self.count += needs == self.count or may_write
        self.before[self.count].append(node)
        if any(isinstance(x, torch.Tensor) for x in tree_leaves(node.meta.get("val"))):
            self.departures.append(TraceError(f"{node.target} runs in PyTorch: {reason}", origin_of(node)))

    def reached(self, nodes: Iterable[Any], done: Any) -> list[Any]:
        """The nodes and the free ones that they read, in the graph's order, but for those that are `done`."""
        found, pending = set(), list(nodes)
        while pending:
            if (node := pending.pop()) not in found and node not in done:
                found.add(node)
                pending += self._free.intersection(node.all_input_nodes)
        return sorted(found, key=self._places.__getitem__)

    def segment(self, number: int) -> Segment | None:
        nodes = self.reached(self._members[number], ())
        own = set(nodes)
        inputs = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in own)
        outputs = [node for node in self._members[number] if self._escapes(node, number)]
        return Segment(list(inputs), nodes, outputs) if nodes else None

    def _escapes(self, node: Any, number: int) -> bool:
        """Whether something outside the segment reads it, or a view of it. PyTorch then makes that view."""
        pending = list(node.users)
        while pending:
            if (user := pending.pop()) in self._free:
                pending += user.users
            elif self._home.get(user) != number:
                return True
        return False
