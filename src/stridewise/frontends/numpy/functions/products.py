"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.frontends.numpy import strides as rules
from stridewise.frontends.numpy.functions.pointwise import loop_types
from stridewise.frontends.numpy.operands import broadcast_shapes, deliver, lift, node_of, same_size
from stridewise.frontends.numpy.trace import current, implements
from stridewise.graph import ops
from stridewise.graph.nodes import Node
from stridewise.layout.dtypes import BOOL, F32, is_half


def contract(a: Node, b: Node, batch: int, contracted: int) -> Node:
    """`Graph.dot` for every dtype: bools and half types are summed in float32, and complex numbers by parts."""
    graph, dtype = current().graph, a.dtype
    if dtype == BOOL or is_half(dtype):
        return graph.cast(graph.dot(graph.cast(a, F32), graph.cast(b, F32), batch, contracted), dtype)
    if dtype.kind != "c":
        return graph.dot(a, b, batch, contracted)
    part = np.finfo(dtype).dtype
    left, right = ([graph.map(op, part, x) for op in (ops.REAL, ops.IMAG)] for x in (a, b))
    rr, ri, ir, ii = (graph.dot(x, y, batch, contracted) for x in left for y in right)
    return graph.map(ops.COMPLEX, dtype, graph.map(ops.SUBTRACT, part, rr, ii), graph.map(ops.ADD, part, ri, ir))


@implements(np.matmul)
def matmul(x1: Any, x2: Any, out: Any = None, *, casting: Any = "same_kind", dtype: Any = None) -> Any:
    a, b = lift(x1), lift(x2)
    *_, dtype = loop_types(np.matmul, [a, b], out, dtype, casting)
    if not a.ndim or not b.ndim or not same_size(a.dims[-1], b.dims[-min(b.ndim, 2)]):
        raise ValueError("matmul: the operands' core dimensions do not match")
    batch = broadcast_shapes(a.dims[:-2], b.dims[:-2])
    left, right = (node_of(x, dtype, batch + x.dims[-2:]) for x in (a, b))
    node = contract(left, right, len(batch), 1)
    steps = [(0,) * (len(batch) - len(x.dims[:-2])) + x.steps[:-2] for x in (a, b)]
    return deliver(node, (*rules.common_order(steps, len(batch)), *range(len(batch), node.rank)), out, "unsafe")
