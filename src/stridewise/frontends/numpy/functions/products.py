"""Matrix products, and the sums of products that NumPy spells in other ways."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy import strides as rules
from stridewise.frontends.numpy.functions.pointwise import call, loop_types
from stridewise.frontends.numpy.functions.shapes import pick, ravel
from stridewise.frontends.numpy.narrow import as_factors
from stridewise.frontends.numpy.operands import axes_of, broadcast_shapes, deliver, lift, node_of, same_size
from stridewise.frontends.numpy.trace import abandon, current, implements
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Alloc, Map, Node, Reshape, View
from stridewise.layout.dtypes import BOOL, F32, DType, is_half, native
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.indexing import IndexMap, unit
from stridewise.symbolic.sizes import product


def summed_in(dtype: DType) -> DType:
    return F32 if dtype == BOOL or is_half(dtype) else dtype


def contract(a: Node, b: Node, batch: int, contracted: int) -> Node:
    """`Graph.dot` for every dtype: bools and half types are summed in float32."""
    graph, dtype = current().graph, a.dtype
    if dtype == BOOL and a.rank == b.rank == batch + contracted:  # it can stop at the first hit
        return graph.reduce(ops.OR, [graph.map(ops.AND, BOOL, a, b)], range(batch, a.rank))
    if (wide := summed_in(dtype)) != dtype:
        return graph.cast(contract(graph.cast(a, wide), graph.cast(b, wide), batch, contracted), dtype)
    if a.rank == b.rank == batch + contracted:  # with no matrix it is a plain sum, which threads can share
        return graph.summed_products(a, b, batch, contracted)
    if b.rank > batch + contracted and (padded := _with_padding(b)):
        whole = graph.dot(a, padded, batch, contracted)
        whole = graph.add(Alloc(dtype, whole.shape, (whole,), tuple(range(whole.rank)), dtype))
        return graph.view(whole, IndexMap.picking(whole.shape, range(whole.rank), (*whole.shape[:-1], b.shape[-1])))
    return graph.dot(a, b, batch, contracted)


def _with_padding(b: Node) -> Node | None:
    """If the last axis of `b` stops partway through the last of its blocks, `b` with the rest of that block.

    Loops can follow only whole blocks. A few more columns cost less than a copy of a packed matrix.
    """
    graph, guards = current().graph, current().guards
    match b:
        case Map(op=ops.CAST | ops.COPY, operands=[x]) if padded := _with_padding(x):
            return graph.map(b.op, b.dtype, padded)
        case View(operands=[x], index=index) if x.rank and b.rank and index.start[-1] == 0:
            if index.steps[-1] != unit(x.rank - 1, x.rank) or any(step[-1] != 0 for step in index.steps[:-1]):
                return None
            if not (padded := _with_padding(x)):
                merged, spare = x.operands[0] if x.name == "copy" else x, guards.resolve(x.shape[-1] - b.shape[-1])
                if not isinstance(merged, Reshape) or merged.groups[-1] == 1 or spare == 0:
                    return None
                block = guards.resolve(product(merged.operands[0].shape[1 - merged.groups[-1] :]))
                if not isinstance(block, int) or guards.decide(at_least(spare, block)):
                    return None
            elif guards.resolve(x.shape[-1] - b.shape[-1]) != 0:
                return None
            source = padded or x
            return graph.view(source, IndexMap((*b.shape[:-1], source.shape[-1]), index.start, index.steps))
    return None


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, out: Any = None, *, casting: Any = "same_kind", dtype: Any = None) -> Any:
    a, b = map(lift, as_factors(x1, x2))
    *_, dtype = loop_types(np.matmul, [a, b], out, dtype, casting)
    if not a.ndim or not b.ndim or not same_size(a.dims[-1], b.dims[-min(b.ndim, 2)]):
        raise ValueError("matmul: the operands' core dimensions do not match")
    cores = (a.ndim > 1) + (b.ndim > 1)
    batch = broadcast_shapes(a.dims[:-2], b.dims[:-2], out.dims[: out.ndim - cores] if type(out) is Tracer else ())
    left, right = (node_of(x, dtype, batch + x.dims[-2:]) for x in (a, b))
    node = contract(left, right, len(batch), 1)
    steps = [(0,) * (len(batch) - len(x.dims[:-2])) + x.steps[:-2] for x in (a, b)]
    return deliver(node, (*rules.common_order(steps, len(batch)), *range(len(batch), node.rank)), out, "unsafe")


def _paired(a: Tracer, b: Tracer, left: Sequence[int], right: Sequence[int]) -> Node:
    """The sums of products over pairs of axes. The other axes of `a` come first, then those of `b`."""
    if len(left) != len(right) or not all(same_size(a.dims[i], b.dims[j]) for i, j in zip(left, right)):
        raise ValueError("the shapes are not aligned")
    dtype = native(np.result_type(a.dtype, b.dtype))
    rows, columns = ([axis for axis in range(x.ndim) if axis not in gone] for x, gone in ((a, left), (b, right)))
    return contract(node_of(pick(a, [*rows, *left]), dtype), node_of(pick(b, [*right, *columns]), dtype), 0, len(left))


def _scaled(a: Tracer, b: Tracer) -> Any:
    """What dot and inner make of a scalar. NumPy gives small inexact cases to BLAS, whose results are in C order."""
    by_blas = max(a.ndim, b.ndim) <= 2 and np.result_type(a.dtype, b.dtype).char in "fdFD"
    return call(np.multiply, a, b, order="C" if by_blas else "K")


@implements(np.dot, "dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = lift(a), lift(b)
    if not a.ndim or not b.ndim:
        if out is not None:
            abandon("np.dot of a scalar with `out` is not compiled")
        return _scaled(a, b)
    node = _paired(a, b, [a.ndim - 1], [max(b.ndim - 2, 0)])
    if type(out) is Tracer and (out.dtype != node.dtype or not out.is_contiguous()):
        raise ValueError("the output array must be C-contiguous, and of the result's dtype")
    result = deliver(node, None, out)
    return result if node.rank or out is None else result[()]


@implements(np.inner)
def inner(a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    return deliver(_paired(a, b, [a.ndim - 1], [b.ndim - 1]), None, None) if a.ndim and b.ndim else _scaled(a, b)


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Any:
    a, b = ravel(a), ravel(b)
    return inner(call(np.conjugate, a) if a.dtype.kind == "c" else a, b)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    a, b = (x if x.ndim == 1 else ravel(x) for x in map(lift, (a, b)))
    return call(np.multiply, pick(a, [0, None]), pick(b, [None, 0]), out=out)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tracer:
    a, b = lift(a), lift(b)
    if not isinstance(axes, tuple | list):
        axes = list(range(int(-axes), 0)), list(range(axes))
    left, right = axes
    return Tracer.new(_paired(a, b, axes_of(left, a.ndim), axes_of(right, b.ndim)))
