"""A list keeps copies of its arrays. When Python is given the list, some items must be the very arrays again.

In ``chain = [x]`` the item is the caller's, and after a rejected step ``chain.append(x)`` repeats the item before.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stridewise.frontends.numpy.scalars import selected, test
from stridewise.frontends.numpy.trace import current
from stridewise.frontends.numpy.tracer import Cell, Tracer
from stridewise.graph.nodes import Node, root_of
from stridewise.graph.regions import Address, all_nodes
from stridewise.layout.dtypes import I64

NEW, REPEAT = -1, -2  # any other origin is the number of one of the trace's bindings


class Entry(NamedTuple):
    item: Tracer
    loops: int  # round the `append`
    node: Node  # that it made, which is not in the graph if that pass of the loop was dropped

    @property
    def is_new(self) -> bool:
        """Whether the array was made in the same turn."""
        cell = self.item.cell
        return not (cell.owner or cell.is_pointer) and cell.loops >= self.loops


def are_one(a: Cell, b: Cell) -> Node:
    """Whether they are in the same buffer. A null pointer is in none."""
    first, second = (current().graph.add(Address(I64, (), (cell.memory(),))) for cell in (a, b))
    return test(np.logical_and, test(np.equal, first, second), test(np.not_equal, first, 0))


def origin_of(item: Tracer, last: Any) -> Node:
    trace, cell = current(), item.cell
    given = [(number, each.tracer) for number, each in enumerate(trace.bindings)]
    given = [(at, x) for at, x in given if x.cell is cell or (cell.is_pointer and x.ndim == item.ndim)]
    options = [(are_one(cell, x.cell), at) for at, x in given]
    options += [(are_one(cell, last.cell), REPEAT)] if type(last) is Tracer else []
    return selected([(flag, trace.graph.const(at, I64)) for flag, at in [*options, (item.node, NEW)]])


def in_graph(entries: Sequence[Entry]) -> list[Entry]:
    nodes = set(all_nodes(current().graph.top.nodes))
    return [each for each in entries if each.node in nodes]


def are_all_new(entries: Sequence[Entry]) -> bool:
    return all(each.is_new for each in entries) and len({each.item.cell for each in entries}) == len(entries)


def can_be_told(entries: Sequence[Entry]) -> bool:
    """Whether an array can come again only straight after itself, as the values of one variable do."""
    pointers, pending = set(), [each.item for each in entries if each.item.cell.is_pointer]
    sources = Counter[Cell]()
    while pending:
        if (x := pending.pop()).is_view:
            return False
        if x.cell.is_pointer and x.cell not in pointers:
            pointers.add(x.cell)
            pending += x.cell.sources
            sources.update(each.cell for each in x.cell.sources if not each.cell.is_pointer)
    names = {str(root_of(cell.memory()).operands[0].variable) for cell in pointers}  # type: ignore[attr-defined]
    deepest = max(each.loops for each in entries)
    comes_back = any(count > 1 and not cell.owner and cell.loops < deepest for cell, count in sources.items())
    others = [
        each
        for each in entries
        if not each.item.cell.is_pointer and not (each.item.cell.owner and not each.item.is_view)
    ]
    return len(names) <= 1 and not comes_back and are_all_new(others)


def restore(items: list[Any], origins: Sequence[int], given: Sequence[Any]) -> list[Any]:
    for place, origin in enumerate(origins):
        if origin != NEW:
            items[place] = items[place - 1] if origin == REPEAT else given[origin]
    return items
