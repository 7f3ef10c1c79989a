"""Loops and branches. Their state lives in buffers, which a region updates in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from stridewise.frontends.stablehlo.builder import Builder
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import INDEX
from stridewise.graph import rewrite
from stridewise.graph.nodes import Alloc, Memory, Node, Reload, Reshape, Update, View, root_of
from stridewise.graph.program import Program
from stridewise.graph.regions import Body, Name, all_nodes, bodies_of
from stridewise.graph.sources import Source
from stridewise.graph.tidy import program_of
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import varying

State = Sequence[Tensor]


def loop(state: State, goes_on: Callable[[State], Tensor], step: Callable[[State], State]) -> State:
    """``while goes_on(state): state = step(state)``."""
    if not state:
        return state
    b, done, places = state[0].b, Name("done"), [x.stored() for x in state]
    with b.region(body := Body(), repeats=True):
        stops = (~goes_on(_reloaded(places))).node
        with b.region(leave := Body()):
            b.graph.jump(done)
        b.graph.branch(stops, leave, Body())
        _write_back(body, places, step(_reloaded(places)))
    b.graph.loop(None, None, body)
    b.graph.label(done)
    return _reloaded(places)


def repeat(b: Builder, count: Size, state: State, step: Callable[[Tensor, State], State]) -> State:
    """``for i in range(count): state = step(i, state)``."""
    if count == 0:
        return state
    if count == 1:
        return step(Tensor.full(b, 0, INDEX), state)
    index, places = varying("turn", count // 2, 0, count - 1), [x.stored() for x in state]
    with b.region(body := Body(), repeats=True):
        _write_back(body, places, step(Tensor.full(b, index.size, INDEX), _reloaded(places)))
    b.graph.loop(index, count, body)
    return _reloaded(places)


def choose(cases: Sequence[tuple[Tensor, Callable[[], State]]]) -> State:
    """The results of the one case whose flag is true."""
    b, places = cases[0][0].b, None
    before = b.graph.gap()
    for flag, case in cases:
        with b.region(body := Body()):
            values = case()
            if places is None:
                with b.graph.at(before):
                    places = [x.holding(b.place(x.element.dtype, x.shape)) for x in values]
            _write_back(body, places, values)
        b.graph.branch(flag.node, body, Body())
    return _reloaded(places or [])


def _reloaded(places: State) -> list[Tensor]:
    return [x.holding(x.b.graph.add(Reload(x.node.dtype, x.node.shape, (x.node,)))) for x in places]


def _write_back(body: Body, places: State, values: State) -> None:
    """Store the values in the places, all as if at once."""
    became = _in_place(body, [x.node for x in values], [x.node for x in places])
    copies = []
    for place, value in zip(places, values, strict=True):
        graph, node = place.b.graph, became.get(value.node, value.node)
        place.b.agree(place.shape, value.shape, "the shapes before and after the region")
        if root_of(node) is not place.node:
            copies.append((place, graph.copy(node)))
    for place, copy in copies:
        [now] = _reloaded([place])
        now.b.graph.update(now.node, now.node, copy)


def _in_place(body: Body, wanted: Sequence[Node], own: Sequence[Node] = ()) -> dict[Node, Node]:
    """Drop each copy that is made only to be updated, if nothing reads the original afterwards.

    Without this, a loop that fills one row at a time would copy all the rows each time. `own` are buffers from
    outside the body that it may write. Returns what became of the nodes that changed.
    """
    nodes, mine = list(all_nodes(body.nodes)), set(body.nodes)
    last_read: dict[Node, float] = dict.fromkeys(map(root_of, wanted), math.inf)
    for when, node in reversed(list(enumerate(nodes))):
        until = last_read.get(node, 0) if isinstance(node, View | Reshape) else when
        for x in map(root_of, node.operands):
            last_read[x] = max(last_read.get(x, 0), until)
    updated = {root_of(node) for node in nodes if isinstance(node, Update)}
    spare: set[Node] = set()
    for when, node in enumerate(nodes):
        match node:
            case Alloc(operands=[Memory() as x]) if node in updated and node in mine and last_read[root_of(x)] == when:
                if root_of(x) in own or (root_of(x) in mine and isinstance(root_of(x), Alloc)):
                    spare.add(node)
    became: dict[Node, Node] = {}
    if spare:
        _replace(body, spare, became)
    return became


def _replace(body: Body, spare: set[Node], became: dict[Node, Node]) -> None:
    for stretch in body.stretches:
        for node in stretch:
            operands = [became.get(x, x) for x in node.operands]
            if node in spare:
                became[node] = operands[0]
            elif operands != list(node.operands):
                became[node] = made = rewrite.with_operands(node, operands)
                made.position, made.origin = node.position, node.origin
            for _, inner in bodies_of(node):
                _replace(inner, spare, became)
        stretch[:] = (became.get(node, node) for node in stretch if node not in spare)


def finish(b: Builder, result: Source, outputs: Sequence[Node]) -> Program:
    """`outputs` has the memory that the result refers to."""
    became = _in_place(b.graph.top, outputs)
    return program_of(b.graph, b.guards, result, {x: became.get(x, x) for x in outputs})
