"""Small arrays that depend on no input, such as ``np.array(x.shape)``. Python code may look at their values."""

from __future__ import annotations

from typing import Any

from stridewise.frontends.numpy.trace import current
from stridewise.graph import rewrite
from stridewise.graph.nodes import Alloc, Input, Node, Opaque, Reload
from stridewise.graph.program import Program
from stridewise.graph.regions import Phi, Pointer
from stridewise.graph.sources import Buffer, Field, Known
from stridewise.graph.tidy import symbols_used
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size

MOST_NODES, MOST_ELEMENTS = 128, 1 << 16


def constant(node: Node) -> Any:
    """An ndarray with the node's value, guarded by fixing the sizes that it depends on; or else None."""
    trace = current()
    pending = [node]
    needed: set[Node] = set()
    while pending:
        if (each := pending.pop()) in needed:
            continue
        given = isinstance(each, Opaque | Reload | Phi | Pointer) or any(symbols_used(each))
        given = given or (isinstance(each, Input) and not _is_literal(each.address))
        if given or len(needed) > MOST_NODES or trace.guards.value(sizes.product(each.shape)) > MOST_ELEMENTS:
            return None
        needed.add(each)
        pending += each.operands
    place = Alloc(node.dtype, node.shape, (node,), tuple(range(node.rank)), node.dtype)
    ordered = [*sorted(needed, key=lambda each: each.position), place]
    nodes, outputs = rewrite.finish(ordered, [], [place], lambda n: n if _is_literal(n) else trace.guards.fix(n))
    return trace.evaluate(Program((), nodes, Buffer(place), outputs, ()))


def _is_literal(address: Size) -> bool:
    symbol = sizes.as_symbol(address)
    return symbol is not None and isinstance(symbol.definition, Field) and isinstance(symbol.definition.source, Known)
