"""A tensor while its graph is being built. Operators and methods have the semantics of StableHLO."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from stridewise.frontends.stablehlo.builder import Builder
from stridewise.frontends.stablehlo.syntax import Literal
from stridewise.frontends.stablehlo.types import INDEX, PRED, SINGLE, Element, unsigned
from stridewise.graph import ops
from stridewise.graph.narrow import codec
from stridewise.graph.nodes import Const, Node, Op, viewed
from stridewise.symbolic import sizes
from stridewise.symbolic.indexing import IndexMap, unit
from stridewise.symbolic.sizes import Poly, Shape, Size

Operand: TypeAlias = "Tensor | Size | float"


def _operator(ufunc: np.ufunc, result: Element | None = None, flip: bool = False) -> Callable[..., Tensor]:
    def method(self: Tensor, *others: Operand) -> Tensor:
        return self.like(*others).map(ufunc, self) if flip else self.map(ufunc, *others, result=result)

    return method


class Tensor:
    """In arithmetic, a number takes the element type of the tensor, and a scalar the shape of the other operand."""

    __slots__ = ("b", "element", "node")

    def __init__(self, builder: Builder, node: Node, element: Element) -> None:
        self.b, self.node, self.element = builder, node, element

    @staticmethod
    def full(builder: Builder, value: Size | complex, element: Element, shape: Shape = ()) -> Tensor:
        if isinstance(value, Poly):
            return Tensor(builder, builder.graph.size(value, shape), INDEX).to(element)
        try:
            with np.errstate(over="ignore"):
                return Tensor(builder, builder.graph.const(value, element.dtype, shape), element)
        except OverflowError:
            builder.fail(f"{value} does not fit in {element}")

    @staticmethod
    def literal(builder: Builder, array: Any, element: Element) -> Tensor:
        return Tensor(builder, builder.literal(array.astype(element.dtype, copy=False)), element)

    @staticmethod
    def of(builder: Builder, literal: Literal) -> Tensor:
        array, element = literal.array, literal.type.element
        if array.ndim:
            return Tensor.literal(builder, array, element)
        return Tensor.full(builder, array.astype(element.dtype), element, tuple(n or 0 for n in literal.type.shape))

    @staticmethod
    def iota(builder: Builder, shape: Shape, axis: int) -> Tensor:
        return Tensor(builder, builder.graph.iota(shape, 0, unit(axis, len(shape))), INDEX)

    @property
    def shape(self) -> Shape:
        return tuple(map(self.b.guards.resolve, self.node.shape))

    @property
    def rank(self) -> int:
        return self.node.rank

    @property
    def kind(self) -> str:
        return self.element.kind

    @property
    def number(self) -> Any:
        """The value of every element, if the tensor is such a constant; otherwise None."""
        under = viewed(self.node)
        return np.frombuffer(under.data, under.dtype)[0] if isinstance(under, Const) else None

    def holding(self, node: Node) -> Tensor:
        return Tensor(self.b, node, self.element)

    def called(self, element: Element) -> Tensor:
        """The same numbers, under another element type that computes in the same dtype."""
        return Tensor(self.b, self.node, element)

    def like(self, value: Operand) -> Tensor:
        return value if isinstance(value, Tensor) else Tensor.full(self.b, value, self.element)

    # Arithmetic

    def map(self, op: Op | np.ufunc, *others: Operand, result: Element | None = None) -> Tensor:
        operands = [self, *map(self.like, others)]
        shape = max((x.node.shape for x in operands), key=len)
        for x in operands:
            if x.rank:
                self.b.agree(shape, x.node.shape)
        graph, result = self.b.graph, result or self.element
        nodes = [x.node if x.rank else graph.broadcast(x.node, shape) for x in operands]
        return Tensor(self.b, graph.map(op if isinstance(op, Op) else ops.of(op), result.dtype, *nodes), result)

    __add__ = __radd__ = _operator(np.add)
    __mul__ = __rmul__ = _operator(np.multiply)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, flip=True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, flip=True)
    __floordiv__, __mod__ = _operator(np.floor_divide), _operator(np.remainder)
    __and__, __or__, __xor__ = _operator(np.bitwise_and), _operator(np.bitwise_or), _operator(np.bitwise_xor)
    __lshift__, __rshift__ = _operator(np.left_shift), _operator(np.right_shift)
    __neg__, __abs__, __invert__ = _operator(np.negative), _operator(np.absolute), _operator(np.invert)
    __lt__, __le__ = _operator(np.less, PRED), _operator(np.less_equal, PRED)
    __gt__, __ge__ = _operator(np.greater, PRED), _operator(np.greater_equal, PRED)
    equals, differs = _operator(np.equal, PRED), _operator(np.not_equal, PRED)
    exp, log, sqrt = _operator(np.exp), _operator(np.log), _operator(np.sqrt)

    @property
    def real(self) -> Tensor:
        return self.map(ops.REAL, result=self.element.part)

    @property
    def imag(self) -> Tensor:
        return self.map(ops.IMAG, result=self.element.part)

    def pick(self, yes: Operand, no: Operand) -> Tensor:
        """Where this is true, `yes`. One of the two must be a tensor."""
        model = yes if isinstance(yes, Tensor) else no
        assert isinstance(model, Tensor)
        return self.map(ops.WHERE, model.like(yes), model.like(no), result=model.element)

    def clip(self, low: Operand, high: Operand) -> Tensor:
        return self.map(np.maximum, low).map(np.minimum, high)

    # Element types

    def to(self, element: Element) -> Tensor:
        """Cast as NumPy does."""
        if element.is_narrow and element.kind == "f" and element != self.element:
            wide = self if self.kind == "f" and self.element.bits > 16 else self.to(SINGLE)
            return wide.map(codec(element.stored)[0], result=unsigned(8)).from_bits(element)
        cast = Tensor(self.b, self.b.graph.cast(self.node, element.dtype), element)
        return cast if element == self.element else cast.rounded()

    def rounded(self) -> Tensor:
        """After arithmetic in the wider dtype that holds a narrow type: with only the values that the type has."""
        if not self.element.is_narrow:
            return self
        if self.kind == "f":
            return self.called(SINGLE).to(self.element)
        return self << 8 - self.element.bits >> 8 - self.element.bits

    def widened(self) -> Tensor:
        """A float with at least the precision of f32."""
        return self.to(SINGLE) if self.kind == "f" and self.element.bits < 32 else self

    def bits(self) -> Tensor:
        """The bits of a real element, as an unsigned integer."""
        bits = unsigned(self.element.bits)
        if self.kind == "f":
            return self.map(codec(self.element.stored)[0] if self.element.is_narrow else ops.BITCAST, result=bits)
        return self.to(bits) & (1 << self.element.bits) - 1 if self.element.is_narrow else self.to(bits)

    def from_bits(self, element: Element) -> Tensor:
        if element.kind == "f":
            return self.map(codec(element.stored)[1] if element.is_narrow else ops.BITCAST, result=element)
        return (self & 1 if element.kind == "b" else self).to(element)

    # Views. The caller makes sure that they stay in bounds.

    def view(self, shape: Sequence[Size], start: Sequence[Size], steps: Sequence[Shape]) -> Tensor:
        return self.holding(self.b.graph.view(self.node, IndexMap.of(shape, start, steps)))

    def transpose(self, axes: Sequence[int | None], shape: Sequence[Size] | None = None) -> Tensor:
        """Axis `a` of the result is ``axes[a]`` of this. One that is None, or of length 1 here, repeats."""
        return self.holding(self.b.graph.view(self.node, IndexMap.picking(self.shape, axes, shape)))

    def spread(self, axes: Sequence[int], shape: Shape) -> Tensor:
        """Axis `a` of this is ``axes[a]`` of the result."""
        return self.transpose([axes.index(a) if a in axes else None for a in range(len(shape))], shape)

    def box(self, start: Sequence[Size], shape: Sequence[Size], steps: Sequence[Size] | None = None) -> Tensor:
        walks = [tuple(step * one for one in unit(a, self.rank)) for a, step in enumerate(steps or [1] * self.rank)]
        return self.view(shape, start, walks)

    def at(self, axis: int, index: Size) -> Tensor:
        rest = [a for a in range(self.rank) if a != axis]
        start = [index if a == axis else 0 for a in range(self.rank)]
        return self.view([self.shape[a] for a in rest], start, [unit(a, self.rank) for a in rest])

    def reverse(self, axes: Sequence[int]) -> Tensor:
        start = [n - 1 if a in axes and n != 0 else 0 for a, n in enumerate(self.shape)]
        return self.box(start, self.shape, [-1 if a in axes else 1 for a in range(self.rank)])

    def reshape(self, shape: Sequence[Size]) -> Tensor:
        """Merges only the runs of axes that it must, and splits those."""
        shape = tuple(map(self.b.guards.resolve, shape))
        if 0 in shape:
            return Tensor.full(self.b, 0, self.element, shape)
        x = self.transpose([axis for axis, n in enumerate(self.shape) if n != 1])
        runs = _runs(x.shape, shape)
        merged = x.holding(self.b.graph.merge(x.node, tuple(count for count, _ in runs)))
        steps: list[Shape] = [unit(None, len(runs))] * len(shape)
        for run, (_, axes) in enumerate(runs):
            for i, axis in enumerate(axes):
                steps[axis] = tuple(
                    one * sizes.product(shape[a] for a in axes[i + 1 :]) for one in unit(run, len(runs))
                )
        return merged.view(shape, unit(None, len(runs)), steps)

    def take(self, *indices: Tensor) -> Tensor:
        """An i64 index, in bounds, for each leading axis. They have one shape, or are scalars."""
        graph, shape = self.b.graph, max((index.shape for index in indices), key=len)
        nodes = [index.node if index.rank else graph.broadcast(index.node, shape) for index in indices]
        return self.holding(graph.gather(self.node, nodes))

    # Memory

    def stored(self) -> Tensor:
        """A copy in memory of its own, which may be updated."""
        return self.holding(self.b.place(self.element.dtype, self.shape, self.node))

    def updated(self, region: Tensor, value: Tensor, op: Op | None = None, mask: Tensor | None = None) -> Tensor:
        """The next version of this memory, of which `region` is a view or a gather. See `Update`."""
        graph = self.b.graph
        new = value.node if value.rank else graph.broadcast(value.node, region.shape)
        return self.holding(graph.update(self.node, region.node, new, op, mask.node if mask else None))


def _runs(old: Shape, new: Shape) -> list[tuple[int, list[int]]]:
    """Pairs with equal volume: a number of old axes, and the new axes that they become."""
    axes = [axis for axis, n in enumerate(new) if n != 1]
    ends = {sizes.product(new[a] for a in axes[:j]): j for j in range(1, len(axes))}
    cuts = [(i, ends[volume]) for i in range(1, len(old)) if (volume := sizes.product(old[:i])) in ends]
    cuts = [(0, 0), *cuts, (len(old), len(axes))] if old else []
    return [(k - i, axes[j:m]) for (i, j), (k, m) in zip(cuts, cuts[1:])]  # noqa: RUF007
