"""An ndarray as an input of a graph: its layout class becomes guards, and the rest of its layout symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from stridewise.graph.build import Graph
from stridewise.graph.nodes import Input
from stridewise.graph.sources import Field, Immutable, IsArray, Source
from stridewise.layout.classes import classify
from stridewise.layout.device import DeviceArray
from stridewise.layout.dtypes import native
from stridewise.symbolic.guards import TraceGuards, at_least, equal
from stridewise.symbolic.indexing import dense_strides
from stridewise.symbolic.sizes import Shape, Size

SMALL_STEP = 4  # an innermost step of up to this many elements is part of the layout class


def bind_array(graph: Graph, guards: TraceGuards, source: Source, array: Any, static: bool = False) -> Input:
    """The input for whatever `source` gives, so long as it is of the same class as `array`."""
    guards.log.append(IsArray(source, array.dtype, array.ndim, type(array) is DeviceArray))
    extents = [_field(guards, source, array, "shape", axis) for axis in range(array.ndim)]
    shape = tuple(guards.fix(size) if static or n < 2 else guards.extent(size) for size, n in zip(extents, array.shape))
    if array.size or sum(n > 1 for n in array.shape) > 1:  # even with no elements, strides order the axes of a sum
        along = partial(_field, guards, source, array, "strides")
        strides = bind_strides(guards, shape, array.strides, array.itemsize, along)
    else:
        strides = dense_strides(shape, range(array.ndim), array.itemsize)
    return _input(graph, guards, source, array, shape, strides)


def bind_literal(graph: Graph, guards: TraceGuards, array: Any) -> Input:
    """The input for an array that is the same in every call, and that nobody else will change."""
    return _input(graph, guards, Immutable(array), array, array.shape, array.strides)


def _input(graph: Graph, guards: TraceGuards, source: Source, array: Any, shape: Shape, strides: Shape) -> Input:
    address = guards.symbol(f"address({source})", array.ctypes.data, Field(source, "address"))
    return graph.add(Input(native(array.dtype), shape, (), source.label, address, strides, array.dtype))


def _field(guards: TraceGuards, source: Source, array: Any, name: Any, axis: int) -> Size:
    return guards.symbol(f"{source}.{name}[{axis}]", getattr(array, name)[axis], Field(source, name, axis))


def bind_strides(
    guards: TraceGuards, shape: Shape, values: Sequence[int], itemsize: int, along: Callable[[int], Size]
) -> Shape:
    """A stride is 0, or follows on from the next axis inward, or is a small step, or else has a symbol.

    `values` are the strides in this call, in bytes, and ``along(axis)`` reads one in any call.
    """
    layout, small = classify([*map(guards.value, shape)], values, itemsize), SMALL_STEP * itemsize
    strides: list[Size] = [0] * len(shape)
    inner: Size = 0  # the length of the last stride that moved
    following: Size = itemsize
    for axis in (axis for axis in reversed(layout.order) if shape[axis] != 1):
        stride, value = along(axis), values[axis]
        if layout.contiguity[axis]:
            guards.decide(equal(stride, following))
            stride = following
        elif abs(value) <= (small if inner == 0 else 0):
            stride = guards.fix(stride)
        else:
            length = stride if value > 0 else guards.symbol(f"-{stride}", -value, -stride)
            guards.decide(at_least(length, small + 1 if inner == 0 else 1))
            guards.decide(at_least(length, inner))
            stride = length if value > 0 else -length
            guards.decide(equal(stride, following))
        strides[axis] = stride
        if value:
            inner, following = stride if value > 0 else -stride, stride * shape[axis]
    return tuple(strides)
