"""Masks as the positions of their true elements. How many those are is a size that varies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy.constants import constant
from stridewise.frontends.numpy.operands import lift
from stridewise.frontends.numpy.trace import current, implements
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Node
from stridewise.graph.selections import Selection
from stridewise.layout.dtypes import BOOL, I64
from stridewise.symbolic.guards import equal
from stridewise.symbolic.sizes import Shape


def positions_in(mask: Tracer) -> list[Tracer]:
    """An array of indices for each axis."""
    trace, node = current(), current().graph.copy(mask.node)
    if 0 in mask.dims:
        return [lift(np.empty(0, I64)) for _ in mask.dims]
    if all(isinstance(n, int) for n in mask.dims) and (known := constant(node)) is not None:
        return [lift(each.copy()) for each in known.nonzero()]
    if (count := trace.graph.count(node)) not in trace.selections:
        trace.selections[count] = selection = Selection(trace.graph, node)
        trace.ranges |= {index: (0, extent - 1) for index, extent in zip(selection.indices, mask.dims)}
        trace.ranges[selection.positions] = 0, selection.size - 1
    return [*map(Tracer.new, trace.selections[count].indices)]


def selection_of(indices: Sequence[Node], dims: Shape) -> Selection | None:
    """The selection, if these are all the positions in one mask, which has the first of the `dims`."""
    trace = current()
    found = trace.selections.get(indices[0].shape[0]) if indices[0].rank == 1 else None
    if found is None or found.indices != tuple(trace.memo.get((nonzero, x), x) for x in indices):
        return None
    return found if all(trace.guards.proves(equal(*pair)) for pair in zip(found.mask.shape, dims)) else None


@implements(np.nonzero, "nonzero")
def nonzero(a: Any) -> tuple[Tracer, ...]:
    """NumPy gives the columns of one table."""
    trace, mask = current(), lift(a).astype(BOOL)
    if not mask.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    graph, found = trace.graph, positions_in(mask)
    if mask.ndim == 1:
        return (found[0],)
    shape = found[0].dims[0], mask.ndim
    table, *others = (graph.broadcast(graph.transpose(x.node, [0, None]), shape) for x in found)
    for axis, other in enumerate(others, 1):
        is_its = graph.map(ops.of(np.equal), BOOL, graph.iota(shape, 0, (0, 1)), graph.size(axis, shape))
        table = graph.map(ops.WHERE, I64, is_its, other, table)
    whole = Tracer.new(table)
    columns = tuple(whole[:, axis] for axis in range(mask.ndim))
    trace.memo |= {(nonzero, column.node): x.node for column, x in zip(columns, found)}
    return columns


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if lift(condition).ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return np.take(lift(a), nonzero(condition)[0], axis, out)


implements("compress")(lambda a, condition, axis=None, out=None: compress(condition, a, axis, out))
implements(np.flatnonzero)(lambda a: positions_in(np.ravel(lift(a)).astype(BOOL))[0])  # type: ignore[arg-type]
