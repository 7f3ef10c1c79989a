"""Views that have another dtype than their array: the parts of complex numbers, and `view`."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.shapes import reshape
from stridewise.frontends.numpy.operands import lift, node_of, same_size
from stridewise.frontends.numpy.trace import abandon, current, implements
from stridewise.frontends.numpy.tracer import Retyping, Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Node, Op
from stridewise.layout.dtypes import BOOL, DType, kind, native


def _half(dtype: DType) -> DType:
    return np.zeros((), dtype).real.dtype


def _part(x: Tracer, op: Op) -> Tracer:
    graph, half = current().graph, _half(x.dtype)

    def read(whole: Node, part: Op = op) -> Node:
        return graph.map(part, native(half), whole)

    def write(whole: Node, value: Node) -> Node:
        parts = (value if each is op else read(whole, each) for each in (ops.REAL, ops.IMAG))
        return graph.map(ops.COMPLEX, whole.dtype, *parts)

    return x.retyped(Retyping(half, read, write), x.dims, x.steps, half.itemsize * (op is ops.IMAG))


@implements(np.real, "real")
def real(val: Any) -> Tracer:
    x = lift(val)
    return _part(x, ops.REAL) if x.dtype.kind == "c" else x


@implements(np.imag, "imag")
def imag(val: Any) -> Tracer:
    x = lift(val)
    if x.dtype.kind == "c":
        return _part(x, ops.IMAG)
    zeros = Tracer.new(node_of(0, x.dtype, x.dims), x.order("A"), x.dtype, x.is_scalar)
    zeros.writeable = x.is_scalar  # a scalar is never written, and is returned as it is
    return zeros


@implements("view")
def view(a: Tracer, dtype: Any = None) -> Tracer:
    graph, old, new = current().graph, a.dtype, a.dtype if dtype is None else np.dtype(dtype)
    if new == old:
        return a if a.is_scalar else a.then(None, a.dims, a.steps)
    if old.isnative and new.isnative:
        if old.itemsize == new.itemsize and {kind(old), kind(new)} <= {"i", "u", "f"}:
            step = Retyping(new, lambda x: graph.map(ops.BITCAST, new, x), lambda _, x: graph.map(ops.BITCAST, old, x))
            return a.retyped(step, a.dims, a.steps)
        if a.ndim and 0 not in a.dims and (a.dims[-1] == 1 or same_size(a.steps[-1], old.itemsize)):
            if new.kind == "c" and _half(new) == old:
                return _paired(a, new)
            if old.kind == "c" and _half(old) == new:
                return _unpaired(a, new)
    abandon(f"viewing {old} as {new} is not compiled")


def _paired(a: Tracer, dtype: DType) -> Tracer:
    pairs = reshape(a, (*a.shape[:-1], -1, 2), copy=False)

    def read(x: Node) -> Node:
        return current().graph.map(ops.COMPLEX, dtype, *(Tracer.new(x)[..., i].node for i in (0, 1)))

    return pairs.retyped(Retyping(dtype, read), pairs.dims[:-1], pairs.steps[:-1])


def _unpaired(a: Tracer, dtype: DType) -> Tracer:
    graph, dims = current().graph, (*a.dims, 2)

    def read(x: Node) -> Node:
        second = graph.cast(graph.iota(dims, 0, (*[0] * a.ndim, 1)), BOOL)
        parts = (graph.transpose(graph.map(op, dtype, x), [*range(a.ndim), None]) for op in (ops.IMAG, ops.REAL))
        return graph.map(ops.WHERE, dtype, second, *(graph.broadcast(part, dims) for part in parts))

    pairs = a.retyped(Retyping(dtype, read), dims, (*a.steps, dtype.itemsize))
    return reshape(pairs, (*a.shape[:-1], -1), copy=False)
