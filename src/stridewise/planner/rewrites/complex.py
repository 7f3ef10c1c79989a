"""A product of complex matrices as one real product, in which the larger operand is read where it lies.

Its memory is also a real matrix, with twice the length along its fastest axis. If that axis is summed over, each
element ``x + iy`` of the smaller operand becomes the block ``[[x, -y], [y, x]]``. If not, it becomes ``[x, y]``, and
the four real products of each pair are combined afterwards.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from stridewise.graph import ops
from stridewise.graph.build import Graph
from stridewise.graph.nodes import Alloc, Dot, Node, Parts
from stridewise.graph.rewrite import with_operands
from stridewise.planner.storage import Array, array_of
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.indexing import IndexMap, unit

SMALLEST_MATRIX, LEAST_WORK = 256, 4096  # elements and multiplications, below which a plain sum is quicker


def with_real_products(nodes: Sequence[Node], guards: Guards) -> tuple[Sequence[Node], dict[Node, Node]]:
    """The new nodes, and what became of each old one."""
    if not any(map(_is_complex_product, nodes)):
        return nodes, {node: node for node in nodes}
    arrays: dict[Node, Array] = {}
    users = Counter(x for node in nodes for x in node.operands)
    graph, became = Graph(), dict[Node, Node]()
    for old in nodes:
        graph.origin, node = old.origin, with_operands(old, [became[x] for x in old.operands])
        if isinstance(node, Dot) and _is_complex_product(node):
            node = _product(graph, node, arrays, guards)
        elif _copies_a_product(node) and users[old.operands[0]] == 1:
            node = node.operands[0]
        else:
            node = graph.add(node)
        if isinstance(node, Parts):
            arrays[node] = Array.new(node.dtype, node.shape, range(node.rank))
        elif array := array_of(node, arrays):
            arrays[node] = array
        became[old] = node
    return graph.nodes, became


def _copies_a_product(node: Node) -> bool:
    """Whether it would only make again the row-major buffer that `_by_parts` has filled."""
    match node:
        case Alloc(operands=[Parts()]):
            return node.stored == node.dtype and node.order == tuple(range(node.rank))
    return False


def _is_complex_product(node: Node) -> bool:
    return isinstance(node, Dot) and node.dtype.kind == "c"


def _product(graph: Graph, node: Dot, arrays: dict[Node, Array], guards: Guards) -> Node:
    (a, b), batch, depth = node.operands, node.batch, node.contracted
    rows, columns = a.rank - batch - depth, b.rank - batch - depth
    left, right = (sizes.product(x.shape[batch:]) for x in (a, b))
    pays = at_least(sizes.maximum(left, right), SMALLEST_MATRIX)
    pays &= at_least(sizes.product((*a.shape, *b.shape[batch + depth :])), LEAST_WORK)
    is_matrix_stored = (rows and a in arrays) or (columns and b in arrays)  # or else a vector's sums fuse with it
    if not (depth and ((rows and columns) or is_matrix_stored) and guards.decide(pays)):
        return graph.summed_products(a, b, batch, depth)
    if columns and not (rows and guards.decide(at_least(left, right))):
        return _by_parts(graph, a, b, arrays.get(b), batch, depth, guards, is_turned=False)
    large = _turned(graph, a, batch, rows)
    array = arrays.get(large) or array_of(large, arrays)
    return _by_parts(graph, _turned(graph, b, batch, depth), large, array, batch, depth, guards, is_turned=True)


def _turned(graph: Graph, x: Node, batch: int, first: int) -> Node:
    """With the `first` axes after the batch moved to the end."""
    return graph.transpose(x, [*range(batch), *range(batch + first, x.rank), *range(batch, batch + first)])


def _by_parts(
    graph: Graph, small: Node, large: Node, array: Array | None, batch: int, depth: int, guards: Guards, is_turned: bool
) -> Node:
    """``small @ large``, or its transpose if it `is_turned`."""
    rows, half = small.rank - batch - depth, np.finfo(small.dtype).dtype
    real, imag = (graph.map(op, half, small) for op in (ops.REAL, ops.IMAG))
    outer, summed = batch + rows, batch + depth

    def is_fastest(axis: int) -> bool:
        return array is not None and array.dtype.isnative and array.strides[axis] == array.dtype.itemsize

    def order(rank: int) -> tuple[int, ...]:
        mine, rest = range(batch, outer + 1), range(outer + 1, rank)
        return (*range(batch), *rest, *mine) if is_turned and rows else tuple(range(rank))

    def stacked(values: Sequence[Node], pairs: int) -> Node:
        """With an axis of 2 after the rows; and if there are two `pairs`, another after the summed axes."""
        shape = (*small.shape[:outer], 2, *small.shape[outer:], *[2] * (pairs - 1))
        memory: Node = graph.add(Alloc(half, shape, (), order(len(shape)), half))
        for place, value in zip(itertools.product((0, 1), repeat=pairs), values):
            memory = graph.update(memory, _at(graph, memory, dict(zip((outer, len(shape) - 1), place))), value)
        return memory

    def joined(real: Node, imag: Node) -> Node:
        product = graph.map(ops.COMPLEX, small.dtype, real, imag)
        return _turned(graph, product, batch, rows) if is_turned else product

    is_deep = at_least(sizes.product(small.shape[outer:]), 2 * sizes.product(small.shape[batch:outer]))
    if is_fastest(-1) and guards.decide(is_deep):  # twice the results cost less than a copy of the large operand
        sums = _stored(graph, graph.dot(stacked([real, imag], 1), _parts(graph, large), batch, depth))
        rr, ri, ir, ii = (_at(graph, sums, {outer: i, sums.rank - 1: j}) for i in (0, 1) for j in (0, 1))
        return joined(graph.map(ops.SUBTRACT, half, rr, ii), graph.map(ops.ADD, half, ri, ir))
    if not is_fastest(summed - 1):
        along = (*range(batch), *range(summed, large.rank), *range(batch, summed))
        large = graph.add(Alloc(large.dtype, large.shape, (large,), along, large.dtype))
    pairs = graph.transpose(_parts(graph, large), [*range(summed), large.rank, *range(summed, large.rank)])
    blocks = stacked([real, graph.map(ops.of(np.negative), half, imag), imag, real], 2)
    sums = graph.dot(blocks, pairs, batch, depth + 1)
    if is_turned and rows:  # the two parts of each result come out side by side
        sums = graph.transpose(sums, order(sums.rank))
        return graph.add(Parts(small.dtype, sums.shape[:-1], (_stored(graph, sums),)))
    sums = _stored(graph, sums)
    return joined(*(_at(graph, sums, {outer: i}) for i in (0, 1)))


def _stored(graph: Graph, x: Node) -> Node:
    return graph.add(Alloc(x.dtype, x.shape, (x,), tuple(range(x.rank)), x.dtype))


def _parts(graph: Graph, x: Node) -> Node:
    return graph.add(Parts(np.finfo(x.dtype).dtype, (*x.shape, 2), (x,)))


def _at(graph: Graph, x: Node, places: dict[int, int]) -> Node:
    """With some axes fixed at an index, and dropped."""
    kept = [axis for axis in range(x.rank) if axis not in places]
    start = tuple(places.get(axis, 0) for axis in range(x.rank))
    return graph.view(
        x, IndexMap.of(tuple(x.shape[axis] for axis in kept), start, [unit(axis, x.rank) for axis in kept])
    )
