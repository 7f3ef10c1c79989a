"""Reductions. Each first calls NumPy's on a tiny array, which gives the result's dtype and any error."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import extreme
from stridewise.frontends.numpy.functions.pointwise import UNSET
from stridewise.frontends.numpy.numbers import fixed, of_size
from stridewise.frontends.numpy.operands import (
    axes_of,
    deliver,
    lift,
    node_of,
    raise_if,
    require_broadcast,
    result_order,
    sample,
)
from stridewise.frontends.numpy.scalars import require
from stridewise.frontends.numpy.trace import abandon, current, implements
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Node, Op, Scan
from stridewise.layout.dtypes import BOOL, F16, F32, DType, is_half, kind, native
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.indexing import IndexMap, dense_strides, unit
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import typical, varies

ON_BOOLS = {np.add: np.logical_or, np.maximum: np.logical_or, np.multiply: np.logical_and, np.minimum: np.logical_and}


def plain_axis(axis: Any) -> Any:
    return tuple(map(fixed, axis)) if type(axis) is tuple else fixed(axis)


def probe(function: Callable[..., Any], x: Tracer, axis: Any, **options: Any) -> tuple[DType, tuple[int, ...]]:
    """The dtype of a reduction's result, and the axes that it reduces."""
    axis = plain_axis(axis)
    result = function(np.ones([int(n != 0) for n in x.dims], x.dtype), axis=axis, **options)
    axes = axes_of(axis, x.ndim) if x.ndim else ()
    if "initial" not in options and getattr(getattr(function, "__self__", None), "identity", None) is None:
        for extent in filter(varies, (x.dims[each] for each in axes)):
            if extent in current().selections:
                raise_if(lift(of_size(extent) == 0), partial(_error_of_nothing, function))
            else:
                require(at_least(extent, 1))
    return native(result.dtype), axes


def _error_of_nothing(function: Callable[..., Any]) -> Exception:
    try:
        function(np.empty(0))
    except ValueError as error:
        return error
    raise AssertionError(function)


def wide(dtype: DType) -> DType:
    return F32 if is_half(dtype) else dtype


def finish(node: Node, x: Tracer, axes: tuple[int, ...], keepdims: Any, out: Any, order: Any = "K") -> Any:
    if out is not None and out.dtype != node.dtype:  # NumPy would compute in it
        abandon("a reduction's `out` is compiled only if it has the result's dtype")
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    order = result_order([x], x.ndim, order)
    if keepdims and keepdims is not UNSET:
        node = current().graph.transpose(node, [kept.index(axis) if axis in kept else None for axis in range(x.ndim)])
    else:
        order = [kept.index(axis) for axis in order if axis in kept]
    return deliver(node, order, out, "unsafe")


@implements(np.ufunc.reduce)
def reduce(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = UNSET,
    where: Any = True,
) -> Any:
    graph, x = current().graph, lift(array)
    options = {} if initial is UNSET else {"initial": sample(initial)}
    dtype, axes = probe(ufunc.reduce, x, axis, dtype=dtype, **options)
    op = ops.of(ON_BOOLS.get(ufunc, ufunc) if dtype == BOOL else ufunc)
    if op.name not in ops.IDENTITIES and (options or is_half(dtype)):
        abandon(f"{ufunc.__name__}.reduce is not compiled with these arguments")
    node = graph.cast(node_of(x, dtype), wide(dtype))
    start = None if initial is UNSET else graph.cast(node_of(initial, dtype), node.dtype)
    if where is not True:
        mask = lift(where).astype(BOOL, casting="safe")
        require_broadcast(mask.dims, x.dims)
        skipped = graph.const(ufunc.identity, node.dtype) if ufunc.identity is not None else start
        if skipped is None:
            raise ValueError("a reduction with no identity needs `initial` to go with `where`")
        node = graph.map(ops.WHERE, node.dtype, node_of(mask, BOOL, x.dims), node, graph.broadcast(skipped, x.dims))
    shape = tuple(n for axis, n in enumerate(x.dims) if axis not in axes)
    if start and any(x.dims[axis] == 0 for axis in axes):
        node = graph.broadcast(start, shape)
    elif op is ops.MULTIPLY and kind(dtype) == "f" and 0 not in x.dims and any(x.dims[k] != 1 for k in axes):
        for extent in filter(varies, (x.dims[axis] for axis in axes)):
            require(at_least(extent, 1))
        node = _product_in_order(node, start, x, axes, dtype)
    else:
        node = _folded(op, node, axes)
        node = graph.map(op, node.dtype, graph.broadcast(start, shape), node) if start else node
    return finish(graph.cast(node, dtype), x, axes, keepdims, out)


def _folded(op: Op, terms: Node, axes: tuple[int, ...]) -> Node:
    """To fold what a mask selects is to fold everything, with the identity in place of the rest.

    Not so for ``a[:, mask]`` with many rows: finding the columns once costs nothing, and they may be few.
    """
    trace, graph = current(), current().graph
    for axis in axes if op.name in ops.IDENTITIES else ():
        selection = trace.selections.get(terms.shape[axis])
        if selection and not _are_many_rows(typical(sizes.product(terms.shape[:axis])), typical(selection.size)):
            nothing, more = graph.const(ops.identity(op.name, terms.dtype), terms.dtype), selection.mask.rank - 1
            if whole := selection.masked(terms, axis, nothing):
                others = [each + more * (each > axis) for each in axes]
                return graph.reduce(op, [whole], [*others, *range(axis + 1, axis + more + 1)])
    return graph.reduce(op, [terms], axes)


def _are_many_rows(rows: Size, length: Size) -> bool:
    return current().guards.decide(at_least(rows, 32) & at_least(rows * length, 1 << 15))


def _product_in_order(terms: Node, start: Node | None, x: Tracer, axes: tuple[int, ...], dtype: DType) -> Node:
    """The last of the running products. In another order, 2, 0.5, 2, 0.5, ... could give infinity times zero."""
    graph, order = current().graph, [axis for axis in result_order([x], x.ndim) if x.dims[axis] != 1]
    kept, folded = [axis for axis in range(x.ndim) if axis not in axes], [axis for axis in order if axis in axes]
    if dtype != F16 or order[-1] not in axes:  # only along a row of float16 does NumPy keep a wider product
        terms = graph.cast(terms, dtype)
    rows = Tracer.new(graph.merge(graph.transpose(terms, kept + folded), (*[1] * len(kept), len(folded))))
    if start:
        rows[..., 0] *= Tracer.new(graph.cast(start, terms.dtype))
    running = graph.add(Scan(terms.dtype, rows.dims, (rows.node,), ops.MULTIPLY, len(kept)))
    return graph.view(
        running,
        IndexMap.of(
            rows.dims[:-1], [*[0] * len(kept), rows.dims[-1] - 1], [unit(k, rows.ndim) for k in range(len(kept))]
        ),
    )


def _register(ufunc: np.ufunc, *names: str) -> None:
    def with_dtype(a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
        return reduce(ufunc, a, axis, *args, **options)

    def without_dtype(a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
        return reduce(ufunc, a, axis, BOOL if names[0] in ("any", "all") else None, *args, **options)

    implementation = with_dtype if ufunc in (np.add, np.multiply) else without_dtype
    implements(names[0], *(getattr(np, name) for name in names))(implementation)
    if names[0] in ("any", "all"):  # by position, these methods take a dtype that their signatures do not show
        implements(names[0])(lambda a, axis=None, **options: without_dtype(a, axis, **options))


_register(np.add, "sum")
_register(np.multiply, "prod")
_register(np.maximum, "max", "amax")
_register(np.minimum, "min", "amin")
_register(np.logical_or, "any")
_register(np.logical_and, "all")


def _average(x: Tracer, axes: tuple[int, ...], dtype: DType, ddof: Any = 0) -> Tracer:
    count = of_size(sizes.product(x.dims[axis] for axis in axes)) - ddof
    total = reduce(np.add, x, axes, dtype, keepdims=True)
    return total / (extreme(operator.gt, count, 0) if ddof else count)  # type: ignore[no-any-return]


def _statistic(function: Any, a: Any, axis: Any, dtype: Any) -> tuple[Tracer, DType, tuple[int, ...]]:
    x = lift(a)
    dtype = native(function(np.ones(1, x.dtype), dtype=dtype).dtype)
    if kind(dtype) not in "fc":
        abandon(f"{function.__name__} in {dtype} is not compiled")
    axis = plain_axis(axis)
    if isinstance(axis, bool | list):
        raise TypeError("axis must be None, an int or a tuple of ints")
    return x, dtype, axes_of(axis, x.ndim)


def _drop(x: Tracer, axes: tuple[int, ...], dtype: DType) -> Node:
    graph = current().graph
    return graph.cast(graph.transpose(x.node, [axis for axis in range(x.ndim) if axis not in axes]), dtype)


@implements(np.mean, "mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    x, dtype, axes = _statistic(np.mean, a, axis, dtype)
    return finish(_drop(_average(x, axes, wide(dtype)), axes, dtype), x, axes, keepdims, out)


def _spread(
    root: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    correction: Any = None,
) -> Any:
    x, result, axes = _statistic(np.var, a, axis, dtype)
    if correction is not None and ddof:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    centred = x - _average(x, axes, wide(_statistic(np.mean, x, axis, dtype)[1]))
    squares = centred.real**2 + centred.imag**2 if centred.dtype.kind == "c" else centred * centred
    variance = _average(squares, axes, wide(result), ddof if correction is None else correction)
    return finish(_drop(variance**0.5 if root else variance, axes, result), centred, axes, keepdims, out)


implements(np.var)(partial(_spread, False))
implements(np.std)(partial(_spread, True))
# The methods take no `correction`.
implements("var")(lambda *args, **options: _spread(False, *args, **options, correction=None))
implements("std")(lambda *args, **options: _spread(True, *args, **options, correction=None))


def _locate(op: Any, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    graph, x = current().graph, lift(a)
    _, axes = probe(op.function, x, axis)
    reduced = tuple(n if axis in axes else 1 for axis, n in enumerate(x.dims))
    steps = [step if axis in axes else 0 for axis, step in enumerate(dense_strides(reduced, range(x.ndim), 1))]
    pair = graph.cast(x.node, wide(native(x.dtype))), graph.iota(x.dims, 0, steps)
    return finish(graph.reduce(op, pair, axes, part=1), x, axes, keepdims, out, "C")


implements(np.argmax, "argmax")(partial(_locate, ops.ARGMAX))
implements(np.argmin, "argmin")(partial(_locate, ops.ARGMIN))
