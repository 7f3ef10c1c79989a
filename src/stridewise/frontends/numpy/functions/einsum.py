"""``np.einsum``: diagonals and lone sums first, then products of pairs, the smallest result first."""

from __future__ import annotations

import itertools
import math
import operator
import string
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from stridewise.frontends.numpy import strides as rules
from stridewise.frontends.numpy.functions.products import contract, summed_in
from stridewise.frontends.numpy.functions.shapes import pick
from stridewise.frontends.numpy.numbers import derive, fixed
from stridewise.frontends.numpy.operands import broadcast_shapes, deliver, lift, node_of, same_size
from stridewise.frontends.numpy.trace import abandon, current, implements
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Node
from stridewise.layout.classes import memory_order
from stridewise.layout.dtypes import kind, native
from stridewise.symbolic.indexing import IndexMap
from stridewise.symbolic.sizes import Size

LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of NumPy's integer subscripts
Labels = list[int]  # the axes under an ellipsis are negative, and the last of them is -1


class _Factor(NamedTuple):
    node: Node
    labels: Labels

    def arranged(self, labels: Labels) -> Node:
        return current().graph.transpose(self.node, [self.labels.index(label) for label in labels])


@implements(np.einsum)
def einsum(
    *args: Any, out: Any = None, dtype: Any = None, order: Any = "K", casting: Any = "safe", optimize: Any = False
) -> Any:
    subscripts, given = (args[0], args[1:]) if isinstance(args[0], str) else _from_lists(args)
    arrays = [lift(x) for x in given]
    inputs, result = _parse(subscripts, [x.ndim for x in arrays])
    model = None if optimize is False else _model(subscripts, arrays, optimize, out, dtype, order, casting)
    arrays, inputs = map(list, zip(*map(_diagonal, arrays, inputs)))
    if len(arrays) == 1 and out is None and len(result) == len(inputs[0]):  # NumPy returns a view, whatever the dtype
        view = pick(arrays[0], [inputs[0].index(label) for label in result])
        return view if result else view[()]

    if dtype is not None and not np.dtype(dtype).isnative:
        abandon("np.einsum is not compiled for a dtype of the other byte order")
    typed = [x.dtype for x in (*arrays, out) if x is not None]
    dtype = native(np.result_type(*typed) if dtype is None else np.dtype(dtype))
    if not all(np.can_cast(x.dtype, dtype, casting) for x in arrays):
        raise TypeError(f"an operand can't be cast to {dtype} by the rule {casting!r}")
    if out is not None and not np.can_cast(out.dtype, dtype, casting):  # NumPy reads it too
        raise TypeError(f"`out` can't be cast to {dtype} by the rule {casting!r}")
    extents: dict[int, Size] = {}
    for x, labels in zip(arrays, inputs):
        for label, extent in zip(labels, x.dims):
            [extents[label]] = broadcast_shapes((extents.get(label, 1),), (extent,))
    graph, wide = current().graph, summed_in(dtype)
    factors = [
        _Factor(graph.cast(node_of(x, dtype, tuple(extents[label] for label in labels)), wide), labels)
        for x, labels in zip(arrays, inputs)
    ]
    node = graph.cast(_multiplied(factors, result, extents).arranged(result), dtype)
    if model is None:
        return deliver(node, _order(arrays, inputs, result, order), out, casting)
    if model.dtype != dtype:
        abandon("np.einsum with `optimize` is not compiled for these dtypes")
    return Tracer.new(node, memory_order(model.strides), scalar=type(model) is not np.ndarray)


def _model(subscripts: str, arrays: list[Tracer], optimize: Any, out: Any, *options: Any) -> Any:
    """What NumPy gives for tiny operands of the same layouts, when it takes the path that it would for these.

    Its last product of a pair decides the memory order. Which pair that is depends on the sizes, and so is guarded.
    """
    (dtype, order, casting), dtypes = options, {x.dtype for x in arrays}
    if out is not None or (len(dtypes) > 1 and (len(arrays) > 2 or any(kind(x) not in "fc" for x in dtypes))):
        abandon("np.einsum with `optimize` is compiled only for operands of one dtype, and without `out`")
    paths = partial(_path, subscripts, tuple(optimize) if type(optimize) is list else optimize)
    shapes = [x.shape for x in arrays]
    if len(arrays) > 2:
        fixed(derive(lambda *shapes: hash(paths(*shapes)), *shapes))
    path = paths(*(tuple(map(current().guards.value, x.dims)) for x in arrays))
    return np.einsum(subscripts, *map(_tiny, arrays), optimize=list(path), dtype=dtype, order=order, casting=casting)


@lru_cache(256)
def _path(subscripts: str, optimize: Any, *shapes: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(np.einsum_path(subscripts, *(np.broadcast_to(0, n) for n in shapes), optimize=optimize)[0])


def _tiny(x: Tracer) -> Any:
    order, shape = x.order(), [n if n in (0, 1) else 2 for n in x.dims]
    stored = [shape[axis] if x.steps[axis] != 0 else min(shape[axis], 1) for axis in order]
    return np.broadcast_to(np.zeros(stored, x.dtype).transpose(np.argsort(order).astype(int)), shape)


def _from_lists(args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The form ``einsum(a, [0, 1], b, [1, 2], [0, 2])``, in letters."""

    def spelled(labels: Any) -> str:
        letters = dict(enumerate(LETTERS))
        return "".join("..." if label is ... else letters[operator.index(label)] for label in labels)

    pairs = args[: len(args) // 2 * 2]
    output = f"->{spelled(args[-1])}" if len(args) % 2 else ""
    return ",".join(map(spelled, pairs[1::2])) + output, pairs[::2]


def _parse(subscripts: str, ranks: list[int]) -> tuple[list[Labels], Labels]:
    """The labels of each operand, and of the result. NumPy has the last word on what is wrong with them."""

    def labels(text: str, hidden: int) -> Labels:
        before, dots, after = text.partition("...")
        return [*map(LETTERS.index, before), *(range(-hidden, 0) if dots else ()), *map(LETTERS.index, after)]

    np.einsum(subscripts, *(np.zeros((1,) * rank) for rank in ranks))
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    inputs = [labels(text, rank - len(text) + 3) for text, rank in zip(left.split(","), ranks, strict=True)]
    every = sorted(itertools.chain(*inputs))
    if arrow:
        return inputs, labels(right, len({label for label in every if label < 0}))
    return inputs, [label for label in dict.fromkeys(every) if label < 0 or every.count(label) == 1]


def _diagonal(x: Tracer, labels: Labels) -> tuple[Tracer, Labels]:
    """A view in which each label has one axis."""
    extents = dict(zip(labels, x.dims))
    if len(extents) == len(labels):
        return x, labels
    if not all(same_size(extents[label], extent) for label, extent in zip(labels, x.dims)):
        raise ValueError("the axes of a repeated subscript differ in length")
    steps = [tuple(int(label == own) for label in labels) for own in extents]
    shape = tuple(map(current().guards.resolve, extents.values()))
    return x.viewed(IndexMap.of(shape, [0] * x.ndim, steps)), list(extents)


def _multiplied(factors: list[_Factor], result: Labels, extents: dict[int, Size]) -> _Factor:
    def wanted(*used: _Factor) -> set[int]:
        """The labels of these factors that the result or another factor has too."""
        elsewhere = set(result).union(*(x.labels for x in factors if not any(x is each for each in used)))
        return elsewhere.intersection(itertools.chain(*(x.labels for x in used)))

    def price(pair: tuple[_Factor, _Factor]) -> int:
        return math.prod(current().guards.value(extents[label]) for label in wanted(*pair))

    factors = [_summed(x, wanted(x)) for x in factors]
    while len(factors) > 1:
        a, b = min(itertools.combinations(factors, 2), key=price)
        factors = [_product(a, b, wanted(a, b)), *(x for x in factors if x is not a and x is not b)]
    return factors[0]


def _summed(x: _Factor, kept: set[int]) -> _Factor:
    axes = [axis for axis, label in enumerate(x.labels) if label not in kept]
    node = current().graph.reduce(ops.ADD, [x.node], axes) if axes else x.node
    return _Factor(node, [label for label in x.labels if label in kept])


def _product(a: _Factor, b: _Factor, kept: set[int]) -> _Factor:
    shared = [label for label in a.labels if label in b.labels]
    batch, depth = [label for label in shared if label in kept], [label for label in shared if label not in kept]
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))
    node = contract(a.arranged(batch + rows + depth), b.arranged(batch + depth + columns), len(batch), len(depth))
    return _Factor(node, batch + rows + columns)


def _order(arrays: list[Tracer], inputs: list[Labels], result: Labels, order: Any) -> rules.Order:
    """NumPy sorts every axis by the operands' strides, the summed ones too."""
    if order in ("A", "a"):
        order = "F" if all(x.is_contiguous("F") for x in arrays) else "C"
    if order not in ("K", "k", None):
        return rules.named_order(order, len(result))
    every = result + sorted(set(itertools.chain(*inputs)).difference(result))
    steps = [tuple(dict(zip(labels, x.steps)).get(label, 0) for label in every) for x, labels in zip(arrays, inputs)]
    return tuple(axis for axis in rules.common_order(steps, len(every)) if axis < len(result))
