"""Some ops of an FX graph as a front end. Compiled code reads tensors where they lie, by their pointers and strides."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from stridewise.errors import TraceError
from stridewise.frontends.aten.call import element_of, lower, origin_of
from stridewise.frontends.aten.support import hint
from stridewise.frontends.protocol import Refusal, Traced
from stridewise.frontends.stablehlo import flow
from stridewise.frontends.stablehlo.builder import Builder
from stridewise.frontends.stablehlo.syntax import ModuleError
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import DOUBLE
from stridewise.graph import sources
from stridewise.graph.binding import bind_strides
from stridewise.graph.nodes import Alloc, Input, Node, Origin, Update
from stridewise.graph.program import Program
from stridewise.graph.sources import Attribute, Call, Field, Is, Item, Known, Source
from stridewise.layout.dtypes import integer
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import equal
from stridewise.symbolic.indexing import dense_strides
from stridewise.symbolic.sizes import Size


class Segment:
    """Takes the values of the `inputs`, and gives a tuple of new tensors for the `outputs`. All are FX nodes."""

    static_sizes = True  # Dynamo decides which sizes are dynamic, and when to give up

    def __init__(self, inputs: Sequence[Any], nodes: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.inputs, self.nodes, self.outputs = inputs, nodes, outputs
        self.name = f"{nodes[0].name} to {nodes[-1].name}"
        self.origin: Origin | None = origin_of(nodes[0])

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced | Refusal:
        b = Builder(origin_of(self.nodes[0]), assuming=False)
        try:
            return Traced(self._program(b, args), b.guards.values)
        except ModuleError as error:
            return Refusal(tuple(b.guards.log), TraceError(error.cause, error.at), by_error=True)

    def _program(self, b: Builder, args: tuple[Any, ...]) -> Program:
        boundary = _Boundary(b)
        values = boundary.arguments(self.inputs, args)
        for node in self.nodes:
            is_item = node.target is operator.getitem
            values[node] = values[node.args[0]][node.args[1]] if is_item else lower(b, node, values.__getitem__)
        result = Call(None, tuple(boundary.result(values[node], node.meta["val"]) for node in self.outputs))
        return flow.finish(b, result, boundary.buffers)

    def run_plain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        values = dict(zip(self.inputs, args))
        for node in self.nodes:
            given, options = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*given, **options)
        return tuple(values[node] for node in self.outputs)

    def expects(self, departure: TraceError) -> bool:
        return False

    def forget(self) -> None:
        """Each trace starts afresh."""


@dataclass
class _Boundary:
    """Between PyTorch's values and a graph's."""

    b: Builder

    def __post_init__(self) -> None:
        self.buffers: list[Node] = []
        self._named: dict[Any, Size] = {}  # for each of PyTorch's size expressions, our first size that it describes
        self._described: list[tuple[Size, Any]] = []

    def arguments(self, nodes: Sequence[Any], args: Sequence[Any]) -> dict[Any, Any]:
        every = sources.Arguments(False, label="args")
        self.b.guards.log.append(sources.HasLength(every, len(args)))
        values = {
            node: self._argument(Item(every, i, label=node.name), given, node.meta["val"])
            for i, (node, given) in enumerate(zip(nodes, args))
        }
        for size, expression in self._described:  # such as s0*s1, whose factors may have come after it
            if (worked_out := self._size_of(expression)) is not None:
                self.b.guards.decide(equal(size, worked_out))
        return values

    def _argument(self, source: Source, given: Any, expected: Any) -> Any:
        if isinstance(expected, torch.Tensor):
            return self._tensor(source, given, expected)
        if not isinstance(expected, torch.SymFloat):
            return self._size(source, given, expected)
        number, dtype = Call(float, (source,)), DOUBLE.dtype
        address = self.b.guards.symbol(f"address({source})", 0, Field(number, "payload"))
        return Tensor(self.b, self.b.graph.add(Input(dtype, (), (), source.label, address, (), dtype)), DOUBLE)

    def _integer(self, source: Source, value: int) -> Size:
        return self.b.guards.symbol(source.label, value, Field(source, "int"))

    def _size(self, source: Source, value: int, expected: Any) -> Size:
        size = self._integer(source, value)
        if not isinstance(expected, torch.SymInt) or expected.node.expr.is_number:
            return self.b.guards.fix(size)
        self.b.guards.decide(equal(size, self._named.setdefault(expected.node.expr, size)))
        self._described.append((size, expected.node.expr))
        return self.b.guards.resolve(size)

    def _size_of(self, expression: Any) -> Size | None:
        """One of SymPy's polynomials as ours, if we know each of its atoms."""
        if expression.is_Integer:
            return int(expression)
        if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
            factors = [expression.base] * int(expression.exp)
        elif expression.is_Add or expression.is_Mul:
            factors = expression.args
        else:
            return self._named.get(expression)
        parts = [part for part in map(self._size_of, factors) if part is not None]
        if len(parts) < len(factors):
            return None
        return sum(parts[1:], parts[0]) if expression.is_Add else sizes.product(parts)

    def _tensor(self, source: Source, given: Any, expected: Any) -> Tensor:
        """Dynamo has guarded the graph's inputs, but an op in PyTorch may give other than it promised."""
        b, guards, of = self.b, self.b.guards, element_of(expected)
        shape_of, strides_of = Attribute(source, "shape"), Call(torch.Tensor.stride, (source,))
        guards.log += [
            Is(Attribute(source, "dtype", label=f"{source}.dtype"), given.dtype),
            Is(Attribute(source, "is_cpu", label=f"{source}.is_cpu"), given.is_cpu),
            Is(Call(torch.Tensor.is_neg, (source,), label=f"{source}.is_neg()"), given.is_neg()),
            sources.HasLength(shape_of, given.ndim),
        ]
        is_as_expected = (given.dtype, given.ndim) == (expected.dtype, expected.ndim)
        b.require(is_as_expected and given.is_cpu and not given.is_neg(), f"{source} is not as PyTorch described it")
        shape = b.extents(
            [
                self._size(Item(shape_of, axis, label=f"{source}.shape[{axis}]"), *pair)
                for axis, pair in enumerate(zip(given.shape, expected.shape))
            ]
        )
        if 0 in shape:
            return Tensor.full(b, 0, of, shape)
        pointer = self._integer(Call(torch.Tensor.data_ptr, (source,), label=f"address({source})"), given.data_ptr())
        b.require(not guards.decide(equal(pointer, 0)), f"{source} has no storage")
        width, steps = of.dtype.itemsize, given.stride()

        def along(axis: int) -> Size:
            return self._integer(Item(strides_of, axis, label=f"{source}.stride({axis})"), steps[axis]) * width

        strides = bind_strides(guards, shape, [step * width for step in steps], width, along)
        return Tensor(b, b.graph.add(Input(of.dtype, shape, (), source.label, pointer, strides, of.dtype)), of)

    def result(self, value: Tensor, expected: Any) -> Source:
        """A new tensor, with the strides that the rest of the graph expects: its views depend on them."""
        dtype, shape, node = value.element.dtype, value.shape, value.node
        order = tuple(sorted(range(value.rank), key=lambda axis: -hint(expected.stride(axis))))
        if node in self.buffers or not _lies_in(node, order):
            node = self.b.graph.add(Alloc(dtype, shape, (node,), order, dtype))
        self.buffers.append(node)
        strides = list(dense_strides(shape, order, 1))
        for axis, stride in enumerate(expected.stride()):  # of length 1, it still tells channels last from first
            if shape[axis] == 1 or 0 in shape:
                exact = self._size_of(stride.node.expr) if isinstance(stride, torch.SymInt) else stride
                strides[axis] = strides[axis] if exact is None else exact
        is_foreign = expected.dtype is torch.bfloat16  # to NumPy
        stored, steps = integer(2, True) if is_foreign else dtype, tuple(n * dtype.itemsize for n in strides)
        tensor = Call(torch.from_numpy, (sources.Window(sources.Buffer(node), stored, shape, steps, 0, True),))
        return Call(torch.Tensor.view, (tensor, Known(expected.dtype))) if is_foreign else tensor


def _lies_in(node: Node, order: tuple[int, ...]) -> bool:
    """Whether it is an updated buffer of the segment's own, with its axes in this order."""
    if not isinstance(node, Update):
        return False
    while isinstance(node, Update):
        node = node.operands[0]
    return isinstance(node, Alloc) and node.order == order
