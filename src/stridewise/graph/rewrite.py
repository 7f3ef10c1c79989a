"""Tidying a finished trace, in passes that each copy the graph once. Every rule holds for NaN, infinities and -0.0."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stridewise.graph import ops
from stridewise.graph.build import Graph, fields_of
from stridewise.graph.nodes import (
    Alloc,
    Input,
    Map,
    Memory,
    Node,
    Opaque,
    Reduce,
    Reload,
    Reshape,
    Update,
    View,
    root_of,
    viewed,
)
from stridewise.layout.dtypes import holds_every
from stridewise.symbolic.indexing import IndexMap
from stridewise.symbolic.sizes import Poly, Size

# Given the new graph and a node whose operands are already in it, returns what stands for that node.
Rule = Callable[[Graph, Node], Node]


def rebuild(nodes: Iterable[Node], rule: Rule = Graph.add) -> tuple[list[Node], dict[Node, Node]]:
    """Copy the nodes through a rule. Returns the new ones, and what became of each old one."""
    graph = Graph()
    became: dict[Node, Node] = {}
    for node in nodes:
        graph.origin = node.origin
        became[node] = rule(graph, with_operands(node, [became[x] for x in node.operands]))
    return graph.nodes, became


def with_operands(node: Node, operands: Sequence[Node]) -> Node:
    dtype, shape, _, *rest = fields_of(node)
    return type(node)(dtype, shape, tuple(operands), *rest)


def live(nodes: Sequence[Node], wanted: Iterable[Node]) -> list[Node]:
    """The nodes that lead to a wanted one, or to an effect. A host call is an effect, since it may raise."""
    needed = set(wanted)
    for node in reversed(nodes):
        if node in needed or isinstance(node, Opaque):
            needed.update((node, *node.operands))
    return [node for node in nodes if node in needed]


def finish(
    nodes: Sequence[Node],
    written: Collection[Node],
    outputs: Collection[Node],
    resolve: Callable[[Size], Size],
    groups: Mapping[Node, int] | None = None,
) -> tuple[tuple[Node, ...], dict[Node, Node]]:
    """The graph to plan, and what became of the `outputs`.

    `written` has the last version of each changed input, and `groups` numbers the inputs by which may overlap.
    """
    replaced = {node.operands[0] for node in nodes if isinstance(node, Update | Reload)}
    nodes = live(nodes, [*written, *outputs])
    overwritten = _overwritten_at_once(nodes)
    updated = {root_of(node) for node in nodes if isinstance(node, Update)}
    homes: dict[Node, list[Node]] = {}
    for node in outputs:
        if isinstance(node, Alloc) and node.operands and node not in updated:
            homes.setdefault(node.operands[0], []).append(node)

    graph, uses = Graph(), Counter(x for node in nodes for x in node.operands)
    became: dict[Node, Node] = {}
    earlier: dict[Node, Node] = {}  # for a dropped update, the version that it would have replaced
    for old in nodes:
        if old in became:
            continue
        graph.origin = old.origin
        operands = [became[x] for x in old.operands]
        if isinstance(old, Update) and old.operands[0] in earlier:
            operands[:2] = [earlier[old.operands[0]]] * 2
        if old in overwritten:
            earlier[old], became[old] = operands[0], graph.copy(operands[2])
        elif isinstance(old, Input) and groups and old in groups:
            became[old] = graph.add(resolved(replace(old, group=groups[old]), operands, resolve))
        elif is_needless_copy(old, replaced):
            became[old] = operands[0]
        elif _is_least_root(old, operands) and uses[old.operands[0]] == 1:
            least = graph.add(resolved(old, operands[0].operands, resolve))
            became[old] = graph.map(ops.of(np.sqrt), old.dtype, least)
        else:
            became[old] = _simplified(graph, resolved(old, operands, resolve))
        # A result is stored as soon as it is computed, and what follows reads it from there.
        for home in homes.get(old, ()):
            became[home] = graph.add(resolved(home, [became[old]], resolve))
            if old.operands and not isinstance(old, View | Reshape | Memory):
                became[old] = became[home]
    return tuple(live(graph.nodes, [became[x] for x in (*written, *outputs)])), {x: became[x] for x in outputs}


def is_needless_copy(node: Node, replaced: set[Node]) -> bool:
    """Whether it copies from memory that stays as it is."""
    if not (isinstance(node, Map) and node.op is ops.COPY):
        return False
    return isinstance(source := viewed(node.operands[0]), Memory) and source not in replaced


def _is_least_root(node: Node, operands: Sequence[Node]) -> bool:
    """The least distance is the root of the least square, and NaN if any is negative. A maximum would miss those."""
    return isinstance(node, Reduce) and (node.name, operands[0].name, node.dtype.kind) == ("minimum", "sqrt", "f")


def _overwritten_at_once(nodes: Sequence[Node]) -> set[Node]:
    """Whole updates that the very next effect overwrites: in ``x += a; x *= b``, only the second need be stored."""
    effects = [node for node in nodes if isinstance(node, Update | Reload | Opaque)]
    return {
        first
        for first, second in zip(effects, effects[1:])  # noqa: RUF007
        if isinstance(first, Update) and isinstance(second, Update)
        if first.is_whole and second.is_whole and second.operands[0] is first
    }


def resolved(node: Node, operands: Sequence[Node], resolve: Callable[[Size], Size]) -> Node:
    """The node in terms of the symbols that the trace did not eliminate."""

    def visit(value: Any) -> Any:
        if isinstance(value, Poly):
            return resolve(value)
        if isinstance(value, IndexMap):
            return IndexMap(visit(value.shape), visit(value.start), visit(value.steps))
        return tuple(map(visit, value)) if isinstance(value, tuple) else value

    dtype, shape, _, *rest = fields_of(node)
    return type(node)(dtype, visit(shape), tuple(operands), *map(visit, rest))


def _simplified(graph: Graph, node: Node) -> Node:
    match node:
        case View(operands=[x]):
            return graph.view(x, node.index)
        case Map(op=ops.COPY, operands=[x]):
            return graph.copy(x)
        case Map(op=ops.CAST, operands=[Map(op=ops.CAST, operands=[Map() as x]) as via]):
            # f16 -> f32 -> f16 changes nothing. f32 -> f16 -> f32 rounds, so it stays.
            if node.dtype == x.dtype and holds_every(via.dtype, x.dtype):
                return x
    return graph.add(node)
