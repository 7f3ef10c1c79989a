"""Python's rules for an index and a slice. What guards can't settle for a whole call is worked out as it runs."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.frontends.numpy.numbers import Scalar, as_size
from stridewise.frontends.numpy.operands import index_node
from stridewise.frontends.numpy.scalars import apply, require, test
from stridewise.frontends.numpy.trace import current
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import varies


def position(item: Any, extent: Size) -> Size:
    graph, guards = current().graph, current().guards
    if (type(item) is Scalar and item.polynomial is None) or (type(item) is Tracer and not item.is_constant()):
        return graph.define(index_node(item), within=extent)
    index = as_size(item)
    if varies(index, extent):
        for each in (index, index + extent):
            if guards.proves(at_least(each, 0)) and guards.proves(at_least(extent - 1, each)):
                return each
        return graph.define(graph.size(index), within=extent)
    index = index if guards.decide(at_least(index, 0)) else index + extent
    if not (guards.decide(at_least(index, 0)) and guards.decide(at_least(extent - 1, index))):
        raise IndexError("index is out of bounds")
    return index


def span(item: slice, extent: Size) -> tuple[Size, Size, Size]:
    """The start, length and step of a slice, clamped as Python clamps them."""
    graph, guards = current().graph, current().guards
    step = 1 if item.step is None else as_size(item.step)
    if varies(step):  # as in a sieve; it is taken to be positive
        require(at_least(step, 1))
        is_rising = True
    elif (step := guards.fix(step)) == 0:
        raise ValueError("slice step cannot be zero")
    else:
        is_rising = step > 0
    low, high = (0, extent) if is_rising else (-1, extent - 1)
    ends = (item.start, low if is_rising else high), (item.stop, high if is_rising else low)
    start, stop = (default if x is None else _clamped(as_size(x), extent, low, high) for x, default in ends)
    distance, stride = (stop - start, step) if is_rising else (start - stop, -step)
    if not varies(distance):
        if not guards.decide(at_least(distance, 1)):
            return 0, 0, 1
    elif not guards.proves(at_least(distance, 0)):
        node = apply(np.maximum, graph.size(distance), 0)
        distance = graph.define(node, typical=extent // 2, lowest=0, highest=extent)
    return start, guards.extent(sizes.ceil_divide(distance, stride)), step


def _clamped(index: Size, extent: Size, low: Size, high: Size) -> Size:
    graph, guards = current().graph, current().guards
    if not varies(index, extent):
        if guards.decide(at_least(index, 0)):
            return index if guards.decide(at_least(high, index)) else high
        return index + extent if guards.decide(at_least(index + extent, low)) else low
    if guards.proves(at_least(index, 0)):
        return index if guards.proves(at_least(high, index)) else sizes.minimum(index, high)
    if guards.proves(at_least(-1, index)):
        return index + extent if guards.proves(at_least(index + extent, low)) else sizes.maximum(index + extent, low)
    ends = graph.size(sizes.maximum(index + extent, low)), graph.size(sizes.minimum(index, high))
    node = apply(ops.WHERE, test(np.less, graph.size(index), 0), *ends)
    return graph.define(node, typical=extent // 2, lowest=low, highest=high)
