"""The caller's arrays: whether they may be written, and which of them overlap."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from stridewise.frontends.numpy.intervals import WIDEST
from stridewise.frontends.numpy.strides import magnitude
from stridewise.frontends.numpy.trace import abandon, current
from stridewise.frontends.numpy.tracer import Cell, Tracer
from stridewise.graph.binding import bind_array, bind_literal
from stridewise.graph.nodes import Input, Node, Reload
from stridewise.graph.sources import Apart, Call, Field, Known, Source
from stridewise.layout.classes import memory_order
from stridewise.symbolic.guards import at_least, equal
from stridewise.symbolic.sizes import Size

MOST_ARRAYS = 4096


class Binding:
    """An array that exists before the call, and the tracer that stands for it."""

    def __init__(self, source: Source, array: Any) -> None:
        trace = current()
        if len(trace.bindings) >= MOST_ARRAYS:
            abandon(f"the function reads more than {MOST_ARRAYS:,} arrays")
        self.source, self._array, self.written = source, array, False
        trace.releases.callback(delattr, self, "_array")
        self.input = bind_array(trace.graph, trace.guards, source, array, trace.static_sizes)
        self.tracer = Tracer(Cell(self.input, array.dtype, in_memory=True, owner=self), self.input.strides)
        self.group = [self]
        bounds, count = trace.memo.setdefault(Binding, np.empty((MOST_ARRAYS, 2), np.uintp)), len(trace.bindings)
        bounds[count] = low, high = byte_bounds(array) if array.size else (0, 0)
        for number in np.flatnonzero((bounds[:count, 0] < high) & (low < bounds[:count, 1])):
            self._join(trace.bindings[number].group)
        trace.bindings.append(self)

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

    def note_write(self) -> None:
        if not self.written:
            self.written = True
            self._require_distinct_elements()
            if not self.is_writeable():
                abandon(f"{self.source} may be written, but it is read-only")

    def wrote(self, update: Node) -> None:
        self.note_write()
        for cell in (other.tracer.cell for other in self.group if other is not self):
            cell.value = current().graph.add(Reload(cell.value.dtype, cell.value.shape, (cell.value, update)))

    def _require_distinct_elements(self) -> None:
        reach: Size = self._array.itemsize
        for axis in reversed(memory_order(self._array.strides)):
            extent, stride = self.input.shape[axis], magnitude(self.input.strides[axis])
            if extent != 1 and not current().guards.decide(at_least(stride, reach)):
                abandon(f"{self.source} is written, but its elements overlap one another")
            reach += stride * (extent - 1)

    def span(self) -> tuple[Size, Size]:
        low, high = self.input.address, self.input.address + self._array.itemsize
        for extent, stride, value in zip(self.input.shape, self.input.strides, self._array.strides):
            low, high = (low + stride * (extent - 1), high) if value < 0 else (low, high + stride * (extent - 1))
        return low, high


def guard_overlaps() -> tuple[list[Node], dict[Node, int]]:
    """Guard arrays that are apart to stay so. Returns what was last written to each, and the group of each input."""
    trace = current()
    bindings: list[Binding] = [binding for binding in trace.bindings if 0 not in binding.input.shape]
    written = [binding for binding in bindings if binding.written]
    if not written:
        return [], {}
    numbers = {id(binding.group): number for number, binding in enumerate(bindings)}
    if len(numbers) > 1:
        spans = [[(*b.span(), numbers[id(b.group)]) for b in bindings if b.written == side] for side in (True, False)]
        trace.guards.log.append(Apart(*map(tuple, spans)))
    last = [binding.tracer.cell.value for binding in written if trace.graph.is_plain]
    return last, {b.input: numbers[id(b.group)] for b in bindings}


def scalar_input(recipe: Source, dtype: Any) -> Node:
    """The number inside a scalar object, read where it lies."""
    trace = current()
    if (key := _formula(recipe)) not in trace.memo:
        address = trace.guards.symbol(f"address({recipe})", 0, Field(recipe, "payload"))
        trace.memo[key] = trace.graph.add(Input(dtype, (), (), recipe.label, address, (), dtype))
    return trace.memo[key]  # type: ignore[no-any-return]


def _formula(recipe: Source, depth: int = 3) -> object:
    """Equal for two that do the same arithmetic, so that ``d > L / 2`` is one mask however often it is written."""
    if isinstance(recipe, Call) and getattr(recipe.function, "__module__", "") == "_operator" and depth:
        return recipe.function, *(_formula(arg, depth - 1) for arg in recipe.args)
    is_literal = isinstance(recipe, Known) and type(recipe.object) in (int, float)
    return repr(recipe.object) if is_literal else recipe  # type: ignore[attr-defined]


def literal_input(array: Any) -> Node:
    """An array that was made while tracing, and so is the same in every call."""
    trace = current()
    node = bind_literal(trace.graph, trace.guards, array.copy(order="K"))
    if array.dtype.kind in "iu" and array.size:
        low, high = int(array.min()), int(array.max())
        if max(-low, high) < WIDEST:
            trace.ranges[node] = low, high
    return node
