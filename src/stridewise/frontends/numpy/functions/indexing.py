"""Indexing and assignment."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.creation import asarray
from stridewise.frontends.numpy.numbers import Number, as_size
from stridewise.frontends.numpy.operands import dims_of, lift, node_of, require_broadcast, weak_type
from stridewise.frontends.numpy.trace import abandon, current, implements
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import sizes
from stridewise.graph.guards import at_least
from stridewise.graph.indexing import IndexMap, unit
from stridewise.graph.sizes import Shape, Size


def _is_integer(item: Any) -> bool:
    plain = item.sample if type(item) is Number else item
    return issubclass(type(plain), int | np.integer) and type(plain) is not bool


def _position(item: Any, extent: Size) -> Size:
    guards, index = current().guards, as_size(item)
    index = index if guards.decide(at_least(index, 0)) else index + extent
    if not (guards.decide(at_least(index, 0)) and guards.decide(at_least(extent - 1, index))):
        raise IndexError("index is out of bounds")
    return index


def _range(item: slice, extent: Size) -> tuple[Size, Size, int]:
    """The start, length and step of a slice, clamped as Python clamps them."""
    guards = current().guards
    step = 1 if item.step is None else guards.fix(as_size(item.step))
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(bound: Any, default: Size) -> Size:
        if bound is None:
            return default
        if guards.decide(at_least(index := as_size(bound), 0)):
            return index if guards.decide(at_least(high, index)) else high
        return index + extent if guards.decide(at_least(index + extent, low)) else low

    start, stop = clamped(item.start, low if step > 0 else high), clamped(item.stop, high if step > 0 else low)
    distance = stop - start if step > 0 else start - stop
    if not guards.decide(at_least(distance, 1)):
        return 0, 0, 1
    return start, guards.extent(sizes.ceil_divide(distance, abs(step))), step


def _basic(x: Tracer, key: Any) -> tuple[Tracer, bool]:
    """The view that a basic index selects, and whether the index names one element, which NumPy gives as a scalar."""
    items = list(key) if type(key) is tuple else [key]
    for item in items:
        if not (item is None or item is ... or type(item) is slice or _is_integer(item)):
            abandon("indexing with an array or a list is not compiled")
    used, ellipses = sum(item is not None and item is not ... for item in items), sum(item is ... for item in items)
    if used > x.ndim or ellipses > 1:
        raise IndexError("too many indices for array")
    element = len(items) == x.ndim and all(map(_is_integer, items))
    place = next((i for i, item in enumerate(items) if item is ...), len(items))
    items[place : place + 1] = [slice(None)] * (x.ndim - used)

    dims = x.dims
    start: list[Size] = []
    shape: list[Size] = []
    steps: list[Shape] = []
    for item in items:
        axis = len(start)
        if item is None:
            shape.append(1)
            steps.append(unit(None, x.ndim))
        elif type(item) is slice:
            first, length, step = _range(item, dims[axis])
            start.append(first)
            shape.append(length)
            steps.append(tuple(step * each for each in unit(axis, x.ndim)))
        else:
            start.append(_position(item, dims[axis]))
    return x.viewed(IndexMap.of(shape, start, steps)), element


@implements("__getitem__")
def getitem(x: Tracer, key: Any) -> Tracer:
    view, element = _basic(x, key)
    return Tracer.new(view.node, scalar=True) if element else view


@implements("__setitem__")
def setitem(x: Tracer, key: Any, value: Any) -> None:
    if x.is_scalar:
        raise TypeError("a NumPy scalar does not support item assignment")
    view, element = _basic(x, key)
    if not weak_type(value):
        value = asarray(value, x.dtype) if type(value) in (list, tuple) else lift(value)
        if element and value.ndim:
            raise ValueError("setting an array element with a sequence.")
        while value.ndim > view.ndim and value.dims[0] == 1:
            value = value[0, ...]
    require_broadcast(dims_of(value), view.dims)
    view.write(node_of(value, x.dtype, view.dims))
