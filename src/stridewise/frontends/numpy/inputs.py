"""The caller's arrays: their layout class as symbols and guards, and which of them overlap."""

from __future__ import annotations

from typing import Any

from numpy.lib.array_utils import byte_bounds

from stridewise.frontends.numpy.strides import magnitude
from stridewise.frontends.numpy.trace import abandon, current
from stridewise.frontends.numpy.tracer import Cell, Tracer
from stridewise.graph.guards import at_least, equal
from stridewise.graph.indexing import dense_strides
from stridewise.graph.nodes import Input, Node, Reload
from stridewise.graph.sizes import Shape, Size
from stridewise.graph.values import Apart, Field, IsArray, Known, Value
from stridewise.layout.classes import classify
from stridewise.layout.dtypes import native

MOST_ARRAYS = 4096
SMALL_STEP = 4  # an innermost step of up to this many elements is part of the layout class


class Binding:
    """An array that exists before the call, and the tracer that stands for it."""

    def __init__(self, source: Value, array: Any) -> None:
        trace = current()
        if len(trace.bindings) >= MOST_ARRAYS:
            abandon(f"the function reads more than {MOST_ARRAYS:,} arrays")
        self.source, self._array, self.written = source, array, False
        self._class = classify(array.shape, array.strides, array.itemsize)
        trace.tests.append(IsArray(source, array.dtype, array.ndim))
        shape = tuple(self._extent(axis) for axis in range(array.ndim))
        strides = self._strides(shape) if array.size else dense_strides(shape, range(array.ndim), array.itemsize)
        address = trace.guards.symbol(f"address({source})", 0, Field(source, "address"))
        self.input = trace.graph.add(Input(native(array.dtype), shape, (), source.label, address, strides, array.dtype))
        self.tracer = Tracer(Cell(self.input, array.dtype, in_memory=True, owner=self), strides)
        self._bounds = byte_bounds(array) if array.size else (0, 0)
        self.group = [self]
        for other in trace.bindings:
            if other._bounds[0] < self._bounds[1] and self._bounds[0] < other._bounds[1]:
                self._join(other.group)
        trace.bindings.append(self)

    def _field(self, name: Any, axis: int) -> Size:
        value = getattr(self._array, name)[axis]
        return current().guards.symbol(f"{self.source}.{name}[{axis}]", value, Field(self.source, name, axis))

    def _extent(self, axis: int) -> Size:
        trace, extent = current(), self._field("shape", axis)
        return (
            trace.guards.fix(extent)
            if trace.static_sizes or self._array.shape[axis] < 2
            else trace.guards.extent(extent)
        )

    def _strides(self, shape: Shape) -> Shape:
        """A stride is 0, or follows on from the next axis inward, or is a small step, or else has a symbol."""
        guards, itemsize = current().guards, self._array.itemsize
        strides: list[Size] = [0] * len(shape)
        inner: Size = 0
        following: Size = itemsize
        for axis in (axis for axis in reversed(self._class.order) if shape[axis] != 1):
            stride, value = self._field("strides", axis), self._array.strides[axis]
            if self._class.contiguity[axis]:
                guards.decide(equal(stride, following))
                stride = following
            elif abs(value) <= SMALL_STEP * itemsize * (inner == 0):
                stride = guards.fix(stride)
            else:
                length = stride if value > 0 else guards.symbol(f"-{stride}", -value, -stride)
                guards.decide(at_least(length, SMALL_STEP * itemsize + 1 if inner == 0 else 1))
                guards.decide(at_least(length, inner))
                stride = length if value > 0 else -length
                guards.decide(equal(stride, following))
            strides[axis] = stride
            if value:
                inner, following = magnitude(stride), stride * shape[axis]
        return tuple(strides)

    def _join(self, group: list[Binding]) -> None:
        if group is not self.group:
            if len(self.group) > 1 and any(member.written for member in (*group, *self.group)):
                abandon(f"{self.source} overlaps several arrays, after one of them was written")
            group += self.group
            for member in self.group:
                member.group = group

    def is_writeable(self) -> bool:
        trace = current()
        if self not in trace.memo:
            flag = trace.guards.symbol(
                f"{self.source}.flags.writeable", 0x400 * self._array.flags.writeable, Field(self.source, "writeable")
            )
            trace.memo[self] = not trace.guards.decide(equal(flag, 0))
        return bool(trace.memo[self])

    def wrote(self, update: Node) -> None:
        if not self.written:
            self.written = True
            self._require_distinct_elements()
        for cell in (other.tracer.cell for other in self.group if other is not self):
            cell.value = current().graph.add(Reload(cell.value.dtype, cell.value.shape, (cell.value, update)))

    def _require_distinct_elements(self) -> None:
        reach: Size = self._array.itemsize
        for axis in reversed(self._class.order):
            extent, stride = self.input.shape[axis], magnitude(self.input.strides[axis])
            if extent != 1 and not current().guards.decide(at_least(stride, reach)):
                abandon(f"{self.source} is written, but its elements overlap one another")
            reach += stride * (extent - 1)

    def span(self) -> tuple[Size, Size]:
        low, high = self.input.address, self.input.address + self._array.itemsize
        for extent, stride, value in zip(self.input.shape, self.input.strides, self._array.strides):
            low, high = (low + stride * (extent - 1), high) if value < 0 else (low, high + stride * (extent - 1))
        return low, high


def guard_overlaps() -> list[Node]:
    """Put arrays that overlap in groups, and guard the rest to stay apart. Returns what was last written to each."""
    trace = current()
    bindings: list[Binding] = [binding for binding in trace.bindings if 0 not in binding.input.shape]
    written = [binding for binding in bindings if binding.written]
    if not written:
        return []
    numbers = {id(binding.group): number for number, binding in enumerate(bindings)}
    for binding in bindings:
        binding.input.group = numbers[id(binding.group)]
    if len(numbers) > 1:
        spans = [[(*b.span(), numbers[id(b.group)]) for b in bindings if b.written == side] for side in (True, False)]
        trace.tests.append(Apart(*map(tuple, spans)))
    return [binding.tracer.cell.value for binding in written]


def scalar_input(recipe: Value, dtype: Any) -> Node:
    """The number inside a scalar object, read where it lies."""
    trace = current()
    if recipe not in trace.memo:
        address = trace.guards.symbol(f"address({recipe})", 0, Field(recipe, "payload"))
        trace.memo[recipe] = trace.graph.add(Input(dtype, (), (), recipe.label, address, (), dtype))
    return trace.memo[recipe]  # type: ignore[no-any-return]


def literal_input(array: Any) -> Node:
    """An array that was made while tracing, and so is the same in every call."""
    trace, array = current(), array.copy(order="K")
    address = trace.guards.symbol("address(literal)", 0, Field(Known(array), "address"))
    return trace.graph.add(Input(native(array.dtype), array.shape, (), "", address, array.strides, array.dtype))
