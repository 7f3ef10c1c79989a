"""What every pass may assume of a graph, and must leave true. The tests check it after each pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stridewise.graph.nodes import (
    Alloc,
    Check,
    Dot,
    Gather,
    Host,
    Map,
    Memory,
    Node,
    Reduce,
    Reshape,
    Result,
    Scan,
    Update,
    View,
    viewed,
)
from stridewise.graph.printer import format_node
from stridewise.graph.regions import Loop, all_nodes
from stridewise.layout.dtypes import BOOL, I64
from stridewise.symbolic.guards import equal, known
from stridewise.symbolic.sizes import Shape


class InvalidIR(AssertionError):
    """A pass broke a rule of the IR. It is a fault in stridewise, and never in the program."""


def verify_graph(nodes: Sequence[Node], after: str) -> None:
    """`after` names the pass that made the nodes."""
    defined: set[Node] = set()
    replaced: set[Node] = set()
    ends: dict[Node, int] = {}  # of the innermost loop round each node
    last = -1
    for node in all_nodes(nodes):
        faults = [*_faults(node)]
        if node.position <= last:
            faults.append("positions must increase")
        if not defined.issuperset(node.operands):
            faults.append("an operand must come before its use")
        if any(ends.get(x, node.position) < node.position for x in node.operands):
            faults.append("only a phi carries a value out of a loop")
        if isinstance(node, Loop):
            inside = list(all_nodes(node.body.nodes))
            ends |= dict.fromkeys(inside, max(x.position for x in (node, *inside)))
        if isinstance(node, Update):
            if node.operands[0] in replaced:
                faults.append("a version of a buffer is updated only once")
            replaced.add(node.operands[0])
        if faults:
            raise InvalidIR(f"after {after}, in `{format_node(node)}`: {'; '.join(faults)}")
        defined.add(node)
        last = node.position


def _faults(node: Node) -> Iterator[str]:
    if (shape := _shape_of(node)) is not None and _differ(shape, node.shape):
        yield f"its operands give it the shape {shape}"
    match node:
        case Map() | Reduce() if any(_differ(x.shape, node.operands[0].shape) for x in node.operands):
            yield "its operands must have one shape"
        case View(operands=[x]) if len(node.index.start) != x.rank:
            yield "its index must have an entry for each axis of its operand"
        case Reshape(operands=[x]) if (sum(node.groups), len(node.groups)) != (x.rank, node.rank):
            yield "its groups must cover the axes of its operand"
        case View(operands=[x]) | Reshape(operands=[x]) | Alloc(operands=[x]) if x.dtype != node.dtype:
            yield "only a map changes the dtype"
        case Gather(operands=[_, *indices]) if any(index.dtype != I64 for index in indices):
            yield "indices must be int64"
        case Dot(operands=[a, b]) if _differ(a.shape[a.rank - node.contracted :], _contracted(node, b)):
            yield "its factors must agree on the contracted axes"
        case Update(operands=[memory, region, value, *_]):
            if not isinstance(memory, Memory) or _memory_of(region) is not memory:
                yield "its region must be a part of its memory"
            if _differ(region.shape, value.shape):
                yield "its value must have the shape of its region"
        case Result(operands=[call]) if not isinstance(call, Host):
            yield "it must come from a host call"
        case Check(operands=[flag, *_]) if (flag.dtype, flag.shape) != (BOOL, ()):
            yield "its condition must be a bool scalar"


def _shape_of(node: Node) -> Shape | None:
    match node:
        case Map(operands=[x, *_]) | Scan(operands=[x]) | Alloc(operands=[x]) | Update(operands=[x, *_]):
            return x.shape
        case View():
            return node.index.shape
        case Reduce(operands=[x, *_]):
            return tuple(extent for axis, extent in enumerate(x.shape) if axis not in node.axes)
        case Gather(operands=[x, *indices]):
            return indices[0].shape + x.shape[len(indices) :]
        case Dot(operands=[a, b]):
            return a.shape[: a.rank - node.contracted] + b.shape[node.batch + node.contracted :]
    return None


def _contracted(node: Dot, b: Node) -> Shape:
    return b.shape[node.batch : node.batch + node.contracted]


def _memory_of(region: Node) -> Node:
    return viewed(region.operands[0] if isinstance(region, Gather) else region)


def _differ(a: Shape, b: Shape) -> bool:
    """Whether two shapes surely do. A guard may have made sizes equal that are written differently."""
    return a != b and (len(a) != len(b) or any(known(~equal(m, n)) for m, n in zip(a, b)))
