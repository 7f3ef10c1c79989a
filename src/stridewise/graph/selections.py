"""What a mask selects, and the rewrite that does without finding out where those elements are.

``x[mask]`` is a gather by the positions of the mask's true elements. But ``np.exp(x[mask]).sum()`` needs none of them:
it is the sum of ``where(mask, exp(x), 0)``, which is one pass. The positions are then unused, and are dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from stridewise.graph import ops
from stridewise.graph.nesting import Nesting
from stridewise.graph.nodes import Iota, Map, Node, Nonzero, View
from stridewise.layout.dtypes import I64
from stridewise.symbolic import sizes
from stridewise.symbolic.indexing import IndexMap, unit

T = TypeVar("T")
DEEPEST = 200  # operations between the gather and its use


class Selection:
    """`flat` has the positions in row-major order, and `indices` has them for each axis of the mask."""

    def __init__(self, graph: Nesting, mask: Node) -> None:
        self._graph, self.mask, self.count = graph, mask, graph.count(mask)
        self.positions = graph.add(Nonzero(I64, (self.count,), (mask,)))
        self.flat = rest = graph.copy(self.positions)
        digits = []
        for extent in (graph.size(n, rest.shape) for n in mask.shape[:0:-1]):
            above = graph.map(ops.of(np.floor_divide), I64, rest, extent)
            digits.append(graph.map(ops.of(np.subtract), I64, rest, graph.map(ops.MULTIPLY, I64, above, extent)))
            rest = above
        self.indices = (rest, *reversed(digits))
        self._wholes: dict[tuple[Node, int], Node | None] = {}

    def note_gather(self, gather: Node, source: Node) -> None:
        """The source has the mask's axes first. It is copied, since it may be written before the gather is used."""
        self._wholes[gather, 0] = self._graph.copy(source)

    def masked(self, node: Node, axis: int, otherwise: Node) -> Node | None:
        """``where(mask, node, otherwise)``, with the mask's axes in place of the one along which `node` is selected.

        It is None unless each selected element of `node` is a function of gathered elements in the same place.
        """
        graph, whole = self._graph, self._whole(node, axis, DEEPEST)
        if whole is None:
            return None
        axes = _spliced([None] * node.rank, axis, range(self.mask.rank))
        mask = graph.view(self.mask, IndexMap.picking(self.mask.shape, axes, whole.shape))
        return graph.map(ops.WHERE, node.dtype, mask, whole, graph.broadcast(otherwise, whole.shape))

    def _whole(self, node: Node, axis: int, depth: int) -> Node | None:
        if (node, axis) not in self._wholes:
            self._wholes[node, axis] = self._spread(node, axis, depth - 1) if depth else None
        return self._wholes[node, axis]

    def _spread(self, node: Node, axis: int, depth: int) -> Node | None:
        graph, rank, shape = self._graph, self.mask.rank, _spliced(node.shape, axis, self.mask.shape)
        match node:
            case Map() if not _may_object(node):
                operands = [self._whole(x, axis, depth) for x in node.operands]
                return graph.map(node.op, node.dtype, *filter(None, operands)) if all(operands) else None
            case Iota() if node.steps[axis] == 0:
                return graph.iota(shape, node.start, _spliced(node.steps, axis, [0] * rank))
            case View(operands=[x], index=index) if index.steps[axis] == unit(None, x.rank):
                steps = _spliced(index.steps, axis, [index.steps[axis]] * rank)
                return graph.view(x, IndexMap.of(shape, index.start, steps))
            case View(operands=[x], index=index):
                inner = next(each for each, step in enumerate(index.steps[axis]) if step != 0)
                is_all = index.start[inner] == 0 and x.shape[inner] == self.count
                is_alone = index.steps[axis] == unit(inner, x.rank) and sum(s[inner] != 0 for s in index.steps) == 1
                if not (is_all and is_alone and (whole := self._whole(x, inner, depth))):
                    return None
                start, *others = (_spliced(each, inner, [0] * rank) for each in (index.start, *index.steps))
                steps = _spliced(others, axis, [unit(inner + each, whole.rank) for each in range(rank)])
                return graph.view(whole, IndexMap.of(shape, start, steps))
        return None

    @property
    def size(self) -> sizes.Size:
        return sizes.product(self.mask.shape)


def _may_object(node: Map) -> bool:
    """To elements that are left out. An integer's negative power raises, and another library's ufunc may."""
    is_foreign = "." in node.name and node.name not in (ops.ERF.name, ops.EXPIT.name)
    return is_foreign or (node.name == "power" and node.dtype.kind == "i")


def _spliced(items: Sequence[T], place: int, new: Sequence[T]) -> tuple[T, ...]:
    return *items[:place], *new, *items[place + 1 :]
