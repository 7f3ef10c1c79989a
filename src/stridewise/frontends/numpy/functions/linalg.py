"""`solve`, `inv`, `det` and `cholesky` of small real matrices, written out on their elements.

As in NumPy, the work is in float64, and LU pivots on the largest element of a column. Whether a matrix that is nearly
singular counts as singular depends on LAPACK's own rounding, so then the call fails, and NumPy decides.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions import hosted  # noqa: F401  (whose versions take what these don't)
from stridewise.frontends.numpy.functions.creation import uninitialised
from stridewise.frontends.numpy.operands import same_size
from stridewise.frontends.numpy.scalars import apply, test
from stridewise.frontends.numpy.sequences import for_each
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, current, implements
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Node
from stridewise.layout.dtypes import F32, F64
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.varying import varies

LARGEST = 6  # rows. The code grows with the cube, and LAPACK's call costs little more from here on
CANCELLED = 2.0**-44  # a pivot that is this small a part of the terms that made it may be only their rounding
Matrix = list[list[Node]]


def _minus_product(x: Node, a: Node, b: Node) -> Node:
    return apply(np.subtract, x, apply(np.multiply, a, b))


def _unless_cancelled(pivot: Node, bulk: Node) -> None:
    """It is also false for a NaN, or for a pivot so small or large that its reciprocal would lose bits."""
    floor = apply(np.maximum, apply(np.multiply, bulk, CANCELLED), 1e-290)
    current().fail_if(test(ops.NOT, test(ops.AND, test(np.greater, pivot, floor), test(np.less, pivot, 1e290))))


def _eliminated(rows: Matrix, is_checked: bool) -> tuple[Matrix, Node]:
    """The rows in upper triangular form, and the sign of their permutation. Columns past the square go along."""
    graph, n = current().graph, len(rows)
    sign = graph.const(1, F64)
    for k in range(n):
        for i in range(k + 1, n):
            swaps = test(np.greater, *(apply(np.absolute, rows[each][k]) for each in (i, k)))
            pairs = list(zip(rows[k], rows[i]))
            rows[k], rows[i] = ([apply(ops.WHERE, swaps, x[1 - side], x[side]) for x in pairs] for side in (0, 1))
            sign = apply(ops.WHERE, swaps, apply(np.negative, sign), sign)
        pivot = rows[k][k]
        if is_checked:
            terms = (apply(np.absolute, apply(np.multiply, rows[k][j], rows[j][k])) for j in range(k))
            _unless_cancelled(apply(np.absolute, pivot), _total([graph.const(0, F64), *terms]))
        else:  # under a pivot of zero there are only zeros
            pivot = apply(ops.WHERE, test(np.equal, pivot, 0), graph.const(1, F64), pivot)
        for row in rows[k + 1 :]:
            row[k] = apply(np.divide, row[k], pivot)
            row[k + 1 :] = (_minus_product(x, row[k], y) for x, y in zip(row[k + 1 :], rows[k][k + 1 :]))
    return rows, sign


def _total(terms: Sequence[Node], ufunc: np.ufunc = np.add) -> Node:
    return terms[0] if len(terms) == 1 else apply(ufunc, _total(terms[:-1], ufunc), terms[-1])


def _solution(a: Matrix, b: Matrix) -> Matrix:
    n, (rows, _) = len(a), _eliminated([left + right for left, right in zip(a, b)], is_checked=True)
    x = [row[n:] for row in rows]
    for k in reversed(range(n)):
        x[k] = [apply(np.divide, each, rows[k][k]) for each in x[k]]
        for i in range(k):
            x[i] = [_minus_product(each, rows[i][k], known) for each, known in zip(x[i], x[k])]
    return x


def _inverse(a: Matrix) -> Matrix:
    return _solution(a, [[current().graph.const(i == j, F64) for j in range(len(a))] for i in range(len(a))])


def _determinant(a: Matrix) -> Matrix:
    """NumPy sums the logarithms, so there a product of the first few pivots may leave the range of floats."""
    rows, sign = _eliminated(a, is_checked=False)
    for size in (apply(np.absolute, row[k]) for k, row in enumerate(rows)):
        is_ordinary = test(ops.AND, test(np.greater, size, 1e-50), test(np.less, size, 1e50))
        current().fail_if(test(ops.NOT, test(np.logical_or, is_ordinary, test(np.equal, size, 0))))
    return [[apply(np.add, _total([sign, *(row[k] for k, row in enumerate(rows))], np.multiply), 0)]]


def _factor(a: Matrix) -> Matrix:
    lower = [[current().graph.const(0, F64)] * len(a) for _ in a]
    for i, row in enumerate(lower):
        for j in range(i + 1):
            rest = a[i][j]
            for k in range(j):
                rest = _minus_product(rest, row[k], lower[j][k])
            if i == j:
                _unless_cancelled(rest, a[i][i])
            row[j] = apply(np.sqrt, rest) if i == j else apply(np.divide, rest, lower[j][j])
    return lower


def _is_small(*arrays: Any) -> bool:
    """A lone matrix outside any loop is left to LAPACK, which saves compiling it."""
    trace, a = current(), arrays[0]
    if not all(type(x) is Tracer and (x.dtype in (F32, F64) or x.dtype.kind in "iu") for x in arrays) or a.ndim < 2:
        return False
    extents = [n for x in arrays for n in x.dims[-2:]]
    if not (trace.graph.loops or a.ndim > 2) or varies(*extents) or any(0 in x.dims for x in arrays):
        return False
    return all(trace.guards.decide(at_least(LARGEST, n)) for n in extents) and same_size(*a.dims[-2:])


def _for_each_matrix(function: Callable[..., Matrix], rank: int, *arrays: Tracer) -> Any:
    """The arrays are stacks of matrices, all of one shape. `rank` is that of each result."""
    graph, fix = current().graph, current().guards.fix
    dtype, batch = F32 if all(x.dtype == F32 for x in arrays) else F64, arrays[0].dims[:-2]
    shapes = [[*map(fix, x.dims[-2:])] for x in arrays]
    out = uninitialised((*batch, *shapes[-1][:rank]), dtype, range(len(batch) + rank))

    def fill(*index: Any) -> None:
        if len(index) < len(batch):
            return for_each(out.shape[len(index)], lambda turn: fill(*index, turn))
        given = (
            [[graph.cast(x[*index, i, j].node, F64) for j in range(n)] for i in range(m)]
            for x, (m, n) in zip(arrays, shapes)
        )
        for i, row in enumerate(function(*given)):
            for j, node in enumerate(row):
                out[*index, *(i, j)[:rank]] = Tracer.new(node, scalar=True)

    fill()
    return out if out.ndim else out[()]


def _if_small(original: Any, function: Callable[[Matrix], Matrix], rank: int) -> None:
    otherwise = IMPLEMENTATIONS[original]

    @implements(original)
    def either(a: Any, **options: Any) -> Any:
        return _for_each_matrix(function, rank, a) if not options and _is_small(a) else otherwise(a, **options)


_if_small(np.linalg.inv, _inverse, 2)
_if_small(np.linalg.det, _determinant, 0)
_if_small(np.linalg.cholesky, _factor, 2)
_solve_in_numpy = IMPLEMENTATIONS[np.linalg.solve]


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    if not _is_small(a, b) or not b.ndim:
        return _solve_in_numpy(a, b)
    right = b[:, None] if b.ndim == 1 else b
    if not same_size(right.dims[-2], a.dims[-1]):
        raise ValueError("solve: the shapes do not match")
    batch = np.broadcast_shapes(a.shape[:-2], right.shape[:-2])
    stacks: Any = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, right))
    return _for_each_matrix(_solution, min(b.ndim, 2), *stacks)
