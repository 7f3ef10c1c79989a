"""Ops that fold with a region, over axes or over windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stridewise.frontends.stablehlo import flow
from stridewise.frontends.stablehlo.ops import combiners
from stridewise.frontends.stablehlo.ops.conversion import converted
from stridewise.frontends.stablehlo.ops.indexing import scattered
from stridewise.frontends.stablehlo.ops.windows import Padding, Window, sliding
from stridewise.frontends.stablehlo.site import Site, rule
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import INDEX
from stridewise.graph.nodes import Op, Scan
from stridewise.symbolic.indexing import dense_strides
from stridewise.symbolic.sizes import Size, product

Tensors = list[Tensor]


def _inputs_and_initial_values(site: Site, operands: Sequence[Tensor]) -> tuple[Tensors, Tensors]:
    """In the element types of the region, which may be wider."""
    count = len(operands) // 2
    site.require(count and len(operands) % 2 == 0, "it takes inputs, and an initial value for each")
    inputs, initial = operands[:count], operands[count:]
    for x, value in zip(inputs, initial):
        site.alike(x, site.scalar(value, "an initial value"))
        site.agree(x.shape, inputs[0].shape)
    elements = site.combined_elements(0, inputs)
    return [*map(converted, inputs, elements)], [*map(converted, initial, elements)]


def folded(op: Op, x: Tensor, axes: Sequence[int]) -> Tensor:
    wide = combiners.ordered(op, x.widened())
    return combiners.restored(wide.holding(x.b.graph.reduce(op, [wide.node], axes)), x.element)


def _in_order(inputs: Tensors, axes: Sequence[int], state: Tensors, step: Callable[..., Tensors]) -> Tensors:
    """``state = step([*state, *elements])`` for the elements at each index of the axes. `state` starts as scalars."""
    b, shape = inputs[0].b, inputs[0].shape
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    extents = tuple(shape[axis] for axis in axes)

    def turn(i: Tensor, state: flow.State) -> flow.State:
        index = [i // stride % n for stride, n in zip(dense_strides(extents, range(len(axes)), 1), extents)]
        return step([*state, *(x.transpose([*axes, *kept]).take(*index) if axes else x for x in inputs)])

    return list(flow.repeat(b, product(extents), [x.spread([], tuple(shape[a] for a in kept)) for x in state], turn))


def _reduce(site: Site, inputs: Tensors, initial: Tensors, axes: Sequence[int]) -> Tensors:
    region, elements = site.op.regions[0], [x.element for x in inputs]

    def combine(arguments: Tensors) -> Tensors:
        return site.apply(0, arguments, elements)

    if 0 in inputs[0].shape:
        return [x.spread([], tuple(n for a, n in enumerate(inputs[0].shape) if a not in axes)) for x in initial]
    if found := combiners.separate_ops(region, elements):
        totals = [folded(op, x, axes) for op, x in zip(found, inputs)]
        return totals if all(map(combiners.is_identity, found, initial)) else combine([*initial, *totals])
    if op := combiners.search_op(region, elements):
        bias = -(2**63) if elements[1].name == "ui64" else 0  # keeps their order as signed numbers
        pair = [inputs[0].widened(), inputs[1].to(INDEX) ^ bias]
        best, at = (x.holding(site.b.graph.reduce(op, [y.node for y in pair], axes, i)) for i, x in enumerate(pair))
        return combine([*initial, best.to(elements[0]), (at ^ bias).to(elements[1])])
    return _in_order(inputs, axes, initial, combine)


@rule("reduce", regions=1)
def reduce(site: Site, *operands: Tensor) -> Tensors:
    inputs, initial = _inputs_and_initial_values(site, operands)
    return _reduce(site, inputs, initial, sorted(site.axes("dimensions", inputs[0].rank)))


def _windows(site: Site, rank: int) -> list[Window]:
    names = "window_strides", "base_dilations", "window_dilations"
    factors = [site.integers(name, rank, default=1, least=1) for name in names]
    edges = site.integers("padding", 2 * rank, default=0)
    return _zipped(site.integers("window_dimensions", rank, least=1), *factors, edges)


def _zipped(*lists: Sequence[Size]) -> list[Window]:
    *each_axis, edges = lists
    return [
        Window(size, stride, dilation, Padding(low, high, base - 1))
        for size, stride, base, dilation, low, high in zip(*each_axis, edges[::2], edges[1::2])
    ]


@rule("reduce_window", regions=1)
def reduce_window(site: Site, *operands: Tensor) -> Tensors:
    inputs, initial = _inputs_and_initial_values(site, operands)
    return _reduce_windows(site, inputs, initial, _windows(site, inputs[0].rank))


@rule("@stablehlo.dynamic_reduce_window", regions=1)
def dynamic_reduce_window(site: Site, *operands: Tensor) -> Tensors:
    """JAX's form for windows of symbolic size. The attributes are five more operands."""
    inputs, initial = _inputs_and_initial_values(site, operands[:-5])
    rank = inputs[0].rank
    lists = [site.sizes(x, rank, "the window") for x in operands[-5:-1]]
    for size in (size for each in lists for size in each):
        site.b.require_order(1, size, cause="window sizes, strides and dilations must be positive")
    lists[0] = list(site.b.extents(lists[0]))
    return _reduce_windows(site, inputs, initial, _zipped(*lists, site.sizes(operands[-1], 2 * rank, "the padding")))


def _reduce_windows(site: Site, inputs: Tensors, initial: Tensors, windows: list[Window]) -> Tensors:
    found = combiners.separate_ops(site.op.regions[0], [x.element for x in inputs])
    if found and len(found) == 1 and combiners.is_identity(found[0], initial[0]):  # noqa: SIM102
        if running := _running(found[0], inputs[0], windows):
            return [running]
    views = [sliding(x, fill, windows) for x, fill in zip(inputs, initial)]
    return _reduce(site, views, initial, range(len(windows), 2 * len(windows)))


def _running(op: Op, x: Tensor, windows: list[Window]) -> Tensor | None:
    """A cumulative sum is written as windows as long as the axis, but need not take quadratic time."""
    moving = [axis for axis, window in enumerate(windows) if window != Window()]
    if len(moving) != 1 or 0 in x.shape:
        return None
    n = x.shape[moving[0]]
    for padding, flipped in ((Padding(low=n - 1), []), (Padding(high=n - 1), moving)):
        if windows[moving[0]] == Window(n, padding=padding):
            wide = combiners.ordered(op, x.widened()).reverse(flipped)
            scan = x.b.graph.add(Scan(wide.element.dtype, x.shape, (wide.node,), op, moving[0]))
            return combiners.restored(wide.holding(scan).reverse(flipped), x.element)
    return None


@rule("select_and_scatter", regions=2)
def select_and_scatter(site: Site, x: Tensor, source: Tensor, initial: Tensor) -> Tensor:
    site.alike(x, source, site.scalar(initial, "the initial value"))
    site.require(len(compared := site.elements(0)) == 2, "the select region takes two arguments")
    x, windows, size = converted(x, compared[0]), _windows(site, x.rank), product(x.shape)
    nowhere = Tensor.full(site.b, -1, INDEX)
    places = Tensor.iota(site.b, (size,), 0).reshape(x.shape)
    candidates = [sliding(x, x.like(0), windows), sliding(places, nowhere, windows)]
    site.agree(source.shape, candidates[0].shape[: x.rank], "the source's shape and the numbers of windows")

    def choose(arguments: Tensors) -> Tensors:
        best, at, value, place = arguments
        stays = (place < 0) | (at >= 0) & site.test(0, [best, value])
        return [stays.pick(best, value), stays.pick(at, place)]

    _, chosen = _in_order(candidates, range(x.rank, 2 * x.rank), [x.like(0), nowhere], choose)
    return scattered(site, 1, [initial.spread([], (size,))], {0: chosen}, [source])[0].reshape(x.shape)


@rule("map", regions=1, moves=True)
def map_(site: Site, first: Tensor, *others: Tensor) -> Tensors:
    site.require(site.integers("dimensions") == [*range(first.rank)], "dimensions must list every dimension in order")
    for x in others:
        site.agree(x.shape, first.shape)
    return site.apply(0, [first, *others], [site.element])
