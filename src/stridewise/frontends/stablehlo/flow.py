"""Loops and branches. Their state lives in buffers, which the block updates in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from stridewise.frontends.stablehlo.builder import Builder
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import INDEX
from stridewise.graph import rewrite
from stridewise.graph.build import Graph
from stridewise.graph.nodes import Alloc, Body, Control, Input, Memory, Node, Parameter, Reload, Reshape, Update, View
from stridewise.symbolic.sizes import Size

State = Sequence[Tensor]


def loop(state: State, goes_on: Callable[[State], Tensor], step: Callable[[State], State]) -> State:
    """``while goes_on(state): state = step(state)``."""

    def body(values: State) -> State:
        following = step(values[1:])
        return [goes_on(following), *following]

    return _control([goes_on(state), *state], body, repeats=True)[1:]


def repeat(builder: Builder, count: Size, state: State, step: Callable[[Tensor, State], State]) -> State:
    """``for i in range(count): state = step(i, state)``."""
    if count == 0:
        return state
    zero = Tensor.full(builder, 0, INDEX)
    if count == 1:
        return step(zero, state)
    return loop([*state, zero], lambda s: s[-1] < count, lambda s: [*step(s[-1], s[:-1]), s[-1] + 1])[:-1]


def choose(cases: Sequence[tuple[Tensor, Callable[[], State]]]) -> State:
    """The results of the one case whose flag is true."""
    results: State = []
    for flag, case in cases:
        results = _control([flag, *results], lambda values, case=case: [values[0], *case()], repeats=False)[1:]  # type: ignore[misc]
    return results


def _control(state: State, body: Callable[[State], State], repeats: bool) -> State:
    """The first of the state is the flag. If the body gives more values than it takes, those get new buffers."""
    b, at = state[0].b, state[0].b.at
    places = [x.stored().node for x in state]
    outside = b.graph
    with b.scope() as scope:
        values = body([x.holding(scope.parameter(place)) for x, place in zip(state, places)])
        b.at = at
        for x, value in zip(state, values):
            b.agree(x.shape, value.shape, "the shapes before and after the region")
        nodes = [value.node for value in values]
        parameters = scope.graph.nodes[: len(state)]
        for value in values[len(state) :]:
            dtype = value.element.dtype
            places.append(outside.add(Alloc(dtype, value.shape, (), tuple(range(value.rank)), dtype)))
            parameters.append(scope.parameter(places[-1]))
    graph, became = in_place(scope.graph.nodes, nodes, parameters)
    written = _write_back(graph, [became[x] for x in parameters], [became[x] for x in nodes])
    block = Body(rewrite.finish(graph.nodes, written, [], b.guards.resolve)[0])
    control = b.graph.add(Control(places[0].dtype, (), tuple(scope.operands), block, repeats))
    return [x.holding(b.graph.add(Reload(p.dtype, p.shape, (p, control)))) for x, p in zip(values, places)]


def _root(node: Node) -> Node:
    while isinstance(node, Update | Reload):
        node = node.operands[0]
    return node


def _write_back(graph: Graph, parameters: Sequence[Node], values: Sequence[Node]) -> list[Node]:
    """Store the values in the parameters, all as if at once. Returns the last version of each."""
    latest = {x: x for x in parameters} | {_root(x): x for x in graph.nodes if isinstance(x, Update)}
    copies = {x: graph.copy(value) for x, value in zip(parameters, values) if value is not latest[x]}
    for x, value in copies.items():
        latest[x] = graph.update(latest[x], latest[x], value)
    return [latest[x] for x in parameters]


def in_place(nodes: Sequence[Node], wanted: Sequence[Node], own: Sequence[Node] = ()) -> tuple[Graph, dict[Node, Node]]:
    """Drop each copy that is made only to be updated, if nothing reads the original afterwards.

    Without this, a loop that fills one row at a time would copy all the rows each time. `own` are parameters that
    may be written.
    """
    nodes = rewrite.live(nodes, [*wanted, *own])
    last_read: dict[Node, float] = dict.fromkeys(wanted, math.inf)
    for node in reversed(nodes):
        when = last_read.get(node, 0) if isinstance(node, View | Reshape) else node.position
        for x in node.operands:
            last_read[x] = max(last_read.get(x, 0), when)
    updated = {node.operands[0] for node in nodes if isinstance(node, Update)}

    graph = Graph()
    became: dict[Node, Node] = {}
    for node in nodes:
        graph.origin = node.origin
        match node:
            case Alloc(operands=[Memory() as x]) if node in updated and last_read[x] == node.position:
                if not isinstance(_root(x), Input | Parameter) or _root(x) in own:
                    became[node] = became[x]
                    continue
        became[node] = graph.add(rewrite.with_operands(node, [became[x] for x in node.operands]))
    return graph, became
