"""A graph as text, one node to a line: ``%3: float32[n, m] = subtract %0, %2``."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import fields

import numpy as np

from stridewise.graph.nodes import Const, Host, Input, Iota, Node, Opaque, Update, View
from stridewise.graph.program import Program
from stridewise.graph.regions import Assign, Define, Draw, bodies_of
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size, Symbol

_COMMON = {field.name for field in fields(Node)} | {"op"}


def format_program(program: Program) -> str:
    outputs = ", ".join(f"%{node.position}" for node in program.outputs.values())
    return "\n".join([*format_nodes(program.nodes), f"return {outputs}".rstrip()])


def format_nodes(nodes: Iterable[Node]) -> Iterator[str]:
    """The nodes of a body are indented under the node that runs it."""
    origin = None
    for node in nodes:
        is_new_line, origin = node.origin != origin, node.origin
        yield format_node(node) + (f"  # {os.path.basename(origin[0])}:{origin[1]}" if origin and is_new_line else "")
        for name, body in bodies_of(node):
            yield f"  {name}:"
            yield from (f"    {line}" for line in format_nodes(body.nodes))


def format_node(node: Node) -> str:
    is_effect = isinstance(node, Opaque | Assign | Define) and not isinstance(node, Draw)
    kind = type(node).__name__.lower()
    name = kind if node.name == kind else node.name if kind == "map" else f"{kind}.{node.name}"
    parts = [*(f"%{x.position}" for x in node.operands), *_attributes(node)]
    result = "" if is_effect else f": {node.dtype}{format_sizes(node.shape)}"
    return f"%{node.position}{result} = {name} {', '.join(parts)}".rstrip()


def format_sizes(shape: Iterable[Size]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _attributes(node: Node) -> list[str]:
    index = [Symbol(f"i{axis}").size for axis in range(node.rank)]
    match node:
        case Const():
            return [str(np.frombuffer(node.data, node.dtype)[0])]
        case Input():
            return [*filter(None, [node.label]), f"strides={format_sizes(node.strides)}"]
        case Iota():
            return [str(node.start + sizes.dot(index, node.steps))]
        case View():
            return [f"at {format_sizes(node.index(index))}"]
        case Host():
            return [f"because {node.reason}"]
        case Update():
            return []
    hidden = _COMMON.union(name for name, _ in bodies_of(node))
    values = {field: getattr(node, field.name) for field in fields(node) if field.name not in hidden}
    return [
        f"{field.name}={format_sizes(value) if isinstance(value, tuple) else value}"
        for field, value in values.items()
        if not callable(value) and value is not field.default and not (field.name == "stored" and value.isnative)
    ]
