"""Building graphs. The constructors share equal nodes, and drop what changes nothing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

from stridewise.graph import ops
from stridewise.graph.nodes import Const, Dot, Gather, Iota, Map, Node, Op, Origin, Reduce, Reshape, Scan, Update, View
from stridewise.layout.dtypes import F32, F64, I64, DType, holds_every
from stridewise.symbolic.indexing import IndexMap
from stridewise.symbolic.sizes import Shape, Size, dot, product

N = TypeVar("N", bound=Node)


_getters: dict[type, Callable[[Node], tuple[Any, ...]]] = {}


def fields_of(node: Node) -> tuple[Any, ...]:
    """What a node was made from: its dtype, shape and operands, then the fields of its own kind."""
    if type(node) not in _getters:
        _getters[type(node)] = operator.attrgetter(*(field.name for field in fields(node) if not field.kw_only))
    return _getters[type(node)](node)


def _is_small_integer(x: Const, dtype: DType) -> bool:
    """Whether the float type holds it exactly, though not every value of its type: the 6 of ``clip(x, 0, 6)``."""
    return x.dtype.kind == "i" and dtype in (F32, F64) and abs(int(np.frombuffer(x.data, x.dtype)[0])) <= 2**24


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.origin: Origin | None = None  # the user's line that new nodes are put down to
        self._interned: dict[tuple[Any, ...], Any] = {}

    def add(self, node: N) -> N:
        if node.interned:
            node = self._interned.setdefault((type(node), fields_of(node)), node)
        if node.position < 0:
            node.position, node.origin = len(self.nodes), self.origin
            self.nodes.append(node)
        return node

    def const(self, value: object, dtype: DType, shape: Shape = ()) -> Node:
        return self.broadcast(self.add(Const(dtype, (), (), np.array(value, dtype).tobytes())), shape)

    def iota(self, shape: Shape, start: Size, steps: Sequence[Size]) -> Node:
        return self.add(Iota(I64, shape, (), start, tuple(0 if n == 1 else s for n, s in zip(shape, steps))))

    def size(self, size: Size, shape: Shape = ()) -> Node:
        return self.iota(shape, size, [0] * len(shape))

    def map(self, op: Op, dtype: DType, *operands: Node) -> Node:
        return self.add(Map(dtype, operands[0].shape, operands, op))

    def cast(self, x: Node, dtype: DType) -> Node:
        if x.dtype == dtype:
            return x
        if isinstance(x, View) and isinstance(x.operands[0], Const):
            return self.view(self.cast(x.operands[0], dtype), x.index)
        if isinstance(x, Const) and (holds_every(dtype, x.dtype) or _is_small_integer(x, dtype)):
            return self.const(np.frombuffer(x.data, x.dtype)[0], dtype)
        return self.map(ops.CAST, dtype, x)

    def copy(self, x: Node) -> Node:
        """The values that `x` has now, whatever is written to its memory later."""
        return x if isinstance(x, Map | Reduce | Scan | Dot | Const | Iota) else self.map(ops.COPY, x.dtype, x)

    def view(self, x: Node, index: IndexMap) -> Node:
        if isinstance(x, View):
            index = x.index.then(index)
            x = x.operands[0]
        if index.is_identity(x.shape):
            return x
        if isinstance(x, Iota):
            return self.iota(index.shape, x.start + dot(index.start, x.steps), index.strides(x.steps)[1])
        return self.add(View(x.dtype, index.shape, (x,), index))

    def broadcast(self, x: Node, shape: Shape) -> Node:
        return x if x.shape == shape else self.view(x, IndexMap.broadcasting(x.shape, shape))

    def transpose(self, x: Node, axes: Sequence[int | None]) -> Node:
        return self.view(x, IndexMap.picking(x.shape, axes))

    def merge(self, x: Node, groups: tuple[int, ...]) -> Node:
        if all(count == 1 for count in groups):
            return x
        extents = iter(x.shape)
        shape = tuple(product(next(extents) for _ in range(count)) for count in groups)
        return self.add(Reshape(x.dtype, shape, (x,), groups))

    def reduce(self, op: Op, operands: Sequence[Node], axes: Sequence[int], part: int = 0) -> Node:
        x = operands[part]
        kept = [axis for axis in range(x.rank) if axis not in axes]
        shape = tuple(x.shape[axis] for axis in kept)
        if any(x.shape[axis] == 0 for axis in axes):
            return self.const(ops.identity(op.name, x.dtype), x.dtype, shape)
        if all(x.shape[axis] == 1 for axis in axes):
            only = self.copy(self.transpose(x, kept))
            return self.map(op, x.dtype, self.const(0, x.dtype, shape), only) if op is ops.ADD else only  # as -0.0 does
        return self.add(Reduce(x.dtype, shape, tuple(operands), op, tuple(sorted(axes)), part))

    def dot(self, a: Node, b: Node, batch: int, contracted: int) -> Node:
        shape = a.shape[: a.rank - contracted] + b.shape[batch + contracted :]
        if 0 in b.shape[batch : batch + contracted]:
            return self.const(0, a.dtype, shape)
        return self.add(Dot(a.dtype, shape, (a, b), batch, contracted))

    def summed_products(self, a: Node, b: Node, batch: int, contracted: int) -> Node:
        """`dot` as a multiplication and a reduction, over the axes (batch, m, k, n)."""
        rows, shape = a.rank - batch - contracted, a.shape + b.shape[batch + contracted :]
        left = self.transpose(a, [*range(a.rank), *[None] * (len(shape) - a.rank)])
        right = self.transpose(b, [*range(batch), *[None] * rows, *range(batch, b.rank)])
        products = self.map(ops.MULTIPLY, a.dtype, self.broadcast(left, shape), self.broadcast(right, shape))
        return self.reduce(ops.ADD, [products], range(batch + rows, a.rank))

    def gather(self, x: Node, indices: Sequence[Node]) -> Node:
        return self.add(Gather(x.dtype, indices[0].shape + x.shape[len(indices) :], (x, *indices)))

    def update(self, memory: Node, region: Node, value: Node, op: Op | None = None, mask: Node | None = None) -> Node:
        if 0 in region.shape:
            return memory
        return self.add(Update(memory.dtype, memory.shape, (memory, region, value, *filter(None, [mask])), op))
