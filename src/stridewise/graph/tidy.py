"""Finishing a graph that has regions: what nothing needs goes, and the rest is numbered in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from stridewise.graph import ops, rewrite
from stridewise.graph.build import fields_of
from stridewise.graph.counters import needless_checks
from stridewise.graph.nesting import Nesting
from stridewise.graph.nodes import Check, Dot, Input, Iota, Map, Node, Opaque, Reduce, Update, root_of
from stridewise.graph.program import Program, Regions
from stridewise.graph.regions import (
    Assign,
    Body,
    Control,
    Define,
    Jump,
    Label,
    Loop,
    Phi,
    Pointer,
    all_nodes,
    bodies_of,
)
from stridewise.graph.sources import Call, Source
from stridewise.symbolic.guards import TraceGuards
from stridewise.symbolic.sizes import Poly, Symbol
from stridewise.symbolic.varying import varies, varying_in

SMALL_EXTENT = 4  # inside a loop, arrays with no longer axis get code of their own, and live in registers


def program_of(
    graph: Nesting,
    guards: TraceGuards,
    result: Source,
    outputs: Mapping[Node, Node],
    written: Collection[Node] = (),
    groups: Mapping[Node, int] | None = None,
    regions: Regions | None = None,
) -> Program:
    """`outputs` has the memory for each `Buffer` in the result. `written` and `groups` are as in `rewrite.finish`."""
    if stays_plain(graph, [*written, *outputs.values()]):
        regions = None
        nodes, became = rewrite.finish(graph.top.nodes, written, [*outputs.values()], guards.resolve, groups)
    else:
        regions = regions or Regions(guards.resolve, replays=False, notes=Call(dict, ()))
        nodes, became = _tidy(graph.top, [*outputs.values()], guards, groups or {}, regions.replays)
    found = {key: became[node] for key, node in outputs.items()}
    return Program(tuple(guards.log), nodes, result, found, tuple(guards.values), regions=regions)


def stays_plain(graph: Nesting, wanted: Collection[Node]) -> bool:
    """Whether it can be planned with no nest. It can't if it turns out to need the count of a mask as a size."""
    if graph.is_plain and any(isinstance(node, Define) for node in graph.nodes):
        graph.is_plain = not any(any(symbols_used(node)) for node in rewrite.live(graph.top.nodes, wanted))
    return graph.is_plain


def _tidy(
    top: Body, wanted: Collection[Node], guards: TraceGuards, groups: Mapping[Node, int], replays: bool
) -> tuple[tuple[Node, ...], dict[Node, Node]]:
    """The nodes to plan, and what became of the `wanted` ones. A call that `replays` needs no details of an error."""
    for node in all_nodes(top.nodes):
        if isinstance(node, Define) and isinstance(value := node.operands[0], Iota) and node.within is None:
            guards.replace(node.symbol, value.start)  # it only carried bounds, which the trace has now used
    live = _live(top, wanted, guards, replays)
    for loop in (node for node in all_nodes(top.nodes) if isinstance(node, Loop) and node in live):
        _specialise((node for node in all_nodes(loop.body.nodes) if node in live), guards)
    targets = {node.label for node in live if isinstance(node, Jump)}
    needless, became = _needless_copies(live, groups), dict[Node, Node]()

    def copied(body: Body) -> Iterator[Node]:
        for old in body.nodes:
            if old in needless:
                became[old] = became[old.operands[0]]
            elif old in live and not (isinstance(old, Label) and old.label not in targets):
                node = Check(old.dtype, (), old.operands[:1]) if _abandons(old, replays) else old
                node = replace(old, group=groups[old]) if isinstance(old, Input) and old in groups else node
                became[old] = node = rewrite.resolved(node, [became[x] for x in node.operands], guards.resolve)
                node.position, node.origin = len(became) - 1, old.origin
                for name, inner in bodies_of(old):
                    setattr(node, name, Body([list(copied(inner))]))
                yield node

    return tuple(copied(top)), {node: became[node] for node in wanted}


def _needless_copies(live: set[Node], groups: Mapping[Node, int]) -> set[Node]:
    """Of whole arguments that nothing writes. A mask is compacted where it lies, so that must be in one run."""
    written = {root_of(node) for node in live if isinstance(node, Update)}
    if any(isinstance(memory, Pointer) for memory in written):
        return set()
    return {
        node
        for node in live
        if isinstance(node, Map) and node.op is ops.COPY and node.rank and isinstance(x := node.operands[0], Input)
        if x not in written and x not in groups and (x.dtype.kind != "b" or x.strides == (1,))
    }


def _abandons(node: Node, replays: bool) -> bool:
    return replays and isinstance(node, Check)


def symbols_used(node: Node) -> Iterator[Symbol]:
    """Those that vary, among the sizes in its fields."""
    return (symbol for size in _sizes_in(fields_of(node)) for symbol in varying_in(size))


def _sizes_in(fields: tuple[Any, ...]) -> Iterator[Poly]:
    for each in fields:
        if isinstance(each, Poly):
            yield each
        elif isinstance(each, tuple):
            yield from _sizes_in(each)


def _live(top: Body, wanted: Collection[Node], guards: TraceGuards, replays: bool) -> set[Node]:
    """A write is needed if its buffer is; a region if anything in it is, or if it may never end."""
    feeds: dict[object, list[Node]] = defaultdict(list)  # by a buffer, a variable or a symbol
    pending, needless = list(wanted), needless_checks(list(all_nodes(top.nodes)), guards)

    def survey(body: Body, region: Node | None) -> None:
        for node in body.nodes:
            feeds[node] += filter(None, [region])
            if isinstance(node, Update):
                feeds[root := root_of(node)].append(node)
                pending.extend([node] * isinstance(root, Input | Pointer))
            elif isinstance(node, Assign):
                feeds[node.variable].append(node)
            elif isinstance(node, Define):
                feeds[node.symbol].append(node)
                pending.extend([node] * (node.within is not None))
            elif (
                isinstance(node, Jump | Label)
                or (isinstance(node, Opaque) and not isinstance(node, Control) and node not in needless)
                or (isinstance(node, Loop) and node.count is None)
            ):
                pending.append(node)
            for _, inner in bodies_of(node):
                survey(inner, node)

    survey(top, None)
    live: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in live:
            live.add(node)
            pending += [*node.operands[: 1 if _abandons(node, replays) else None], *feeds[node]]
            pending += feeds[node.variable] if isinstance(node, Phi) else ()
            for size in _sizes_in(fields_of(node)):
                pending += (x for symbol in varying_in(guards.resolve(size)) for x in feeds[symbol])
    return live


def _specialise(nodes: Iterable[Node], guards: TraceGuards) -> None:
    for node in nodes:
        if isinstance(node, Map | Reduce | Dot):
            shape = node.operands[0].shape
            if not varies(*shape) and all(guards.value(extent) <= SMALL_EXTENT for extent in shape):
                for extent in shape:
                    guards.fix(extent)
