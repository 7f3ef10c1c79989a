"""Array operations inside a nest. They wait until something needs a result, and are then fused as one graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from stridewise.graph import rewrite
from stridewise.graph.aliases import Aliases
from stridewise.graph.build import Graph
from stridewise.graph.nodes import (
    Alloc,
    Gather,
    Input,
    Iota,
    Memory,
    Node,
    Opaque,
    Reload,
    Reshape,
    Update,
    View,
    root_of,
)
from stridewise.planner.storage import Array


def is_free(node: Node) -> bool:
    """Whether it costs nothing to make again wherever it is used."""
    return isinstance(node, View | Reshape | Iota) or node.name == "const"


def needs(node: Node) -> Sequence[Node]:
    """Its operands; but a scatter needs the places that its region names, and not what is in them."""
    if isinstance(node, Update) and isinstance(region := node.operands[1], Gather):
        return [node.operands[0], *region.operands, *node.operands[2:]]
    return node.operands


class Batch:
    """The waiting nodes as a graph of their own. Whatever else they use is an input, which `locate` finds."""

    def __init__(self, waiting: Iterable[Node], aliases: Aliases, locate: Callable[[Node], Array]) -> None:
        self._graph, self._aliases, self._locate = Graph(), aliases, locate
        self._became: dict[Node, Node] = {}
        self._inputs: dict[Node, Input] = {}
        self._latest: dict[Node, Node] = {}  # version of each buffer, by its first
        for node in waiting:
            self._graph.origin = node.origin
            operands = [*map(self._inside, needs(node))]
            if isinstance(node, Update) and isinstance(region := node.operands[1], Gather):
                places = slice(1, 1 + len(region.operands))
                operands[places] = [self._graph.add(rewrite.with_operands(region, operands[places]))]
            if isinstance(node, Reload):
                operands[0] = self._latest[root_of(node)]
            self._became[node] = made = self._graph.add(rewrite.with_operands(node, operands))
            if isinstance(node, Memory):
                self._latest[root_of(node)] = made

    def _inside(self, node: Node) -> Node:
        if node not in self._became:
            if is_free(node):
                self._became[node] = self._graph.add(rewrite.with_operands(node, [*map(self._inside, node.operands)]))
            else:
                self._became[node] = self._input(root_of(node))
        return self._became[node]

    def _input(self, node: Node) -> Node:
        if node not in self._inputs:
            array = self._locate(node)
            made = Input(node.dtype, node.shape, (), "", array.address, array.strides, array.dtype)
            self._inputs[node] = self._latest[node] = self._graph.add(made)
        return self._inputs[node]

    def finish(self, wanted: Sequence[Node]) -> tuple[Sequence[Node], dict[Node, Node]]:
        """The graph to plan, and the memory in it that holds each of the `wanted` nodes."""
        homes = {node: self._home(node) for node in wanted}
        written = [node for node in self._latest.values() if isinstance(node, Update | Reload)]
        nodes, became = rewrite.finish(self._graph.nodes, written, [*homes.values()], lambda size: size, self._groups())
        return nodes, {node: became[home] for node, home in homes.items()}

    def _home(self, node: Node) -> Node:
        made = self._became[node]
        assert not isinstance(made, Opaque)
        if isinstance(node, Memory):
            return self._latest[node]
        return self._graph.add(
            Alloc(made.dtype, made.shape, (self._graph.copy(made),), tuple(range(made.rank)), made.dtype)
        )

    def _groups(self) -> dict[Node, int]:
        """Inputs that may overlap get one number."""
        numbers = {node: number for number, node in enumerate(self._inputs)}
        buffers = [node for node in numbers if isinstance(node, Memory)]
        for place, a in enumerate(buffers):
            for b in buffers[:place]:
                if numbers[a] != numbers[b] and self._aliases.may_meet(a, b):
                    numbers |= {node: numbers[b] for node, number in numbers.items() if number == numbers[a]}
        return {self._inputs[node]: number for node, number in numbers.items()}
