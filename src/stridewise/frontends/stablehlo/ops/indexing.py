"""Ops whose indices are data. Every index is clamped before it is used, so none can reach outside its tensor."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from stridewise.frontends.stablehlo import flow
from stridewise.frontends.stablehlo.ops import combiners
from stridewise.frontends.stablehlo.ops.conversion import converted
from stridewise.frontends.stablehlo.ops.shapes import sliced
from stridewise.frontends.stablehlo.ops.windows import Window, sliding
from stridewise.frontends.stablehlo.site import Site, rule
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import INDEX
from stridewise.symbolic.sizes import Shape, Size, product

Starts = dict[int, Tensor]  # for some axes, where each slice starts along it

_FAR = 1 << 62  # past the end of any axis, with room to add an offset


def _index(x: Tensor) -> Tensor:
    return (x.map(np.minimum, _FAR) if x.element.bits == 64 else x).to(INDEX)


def _slices(x: Tensor, starts: Starts, sizes: Sequence[Size]) -> Tensor:
    """It has the axes of the starts, and then those of a slice. Nothing is empty."""
    windows = sliding(x, x, [Window(size) for size in sizes])
    windows = windows.transpose([*starts, *range(x.rank, 2 * x.rank)])
    clamped = [start.clip(0, n - 1) for start, n in zip(starts.values(), windows.shape)]
    return windows.take(*clamped) if clamped else windows


def _fitting(site: Site, sizes: Sequence[Size], x: Tensor) -> Shape:
    for size, n in zip(sizes, x.shape):
        site.b.require_order(0, size, n, cause="a slice must fit in the operand")
    return site.b.extents(sizes)


def _scalar_starts(site: Site, x: Tensor, starts: Sequence[Tensor], sizes: Shape) -> Starts:
    site.require(len(starts) == x.rank, f"it needs {x.rank} start indices, not {len(starts)}")
    for start in starts:
        site.of_kind("iu", starts[0], site.scalar(start, "a start index"))
    return {axis: _index(start) for axis, start in enumerate(starts) if sizes[axis] != x.shape[axis]}


@rule("dynamic_slice", moves=True)
def dynamic_slice(site: Site, x: Tensor, *starts: Tensor) -> Tensor:
    sizes = _fitting(site, site.integers("slice_sizes", x.rank), x)
    moving = _scalar_starts(site, x, starts, sizes)
    return x.like(0).spread([], sizes) if 0 in sizes else _slices(x, moving, sizes)


@rule("real_dynamic_slice", moves=True)
def real_dynamic_slice(site: Site, x: Tensor, start: Tensor, limit: Tensor, strides: Tensor) -> Tensor:
    firsts, stops = site.folded(start, x.rank, "the start"), site.folded(limit, x.rank, "the limit")
    steps = site.sizes(strides, x.rank, "the strides")
    if all(map(site.importer.folding.is_known, firsts + stops)):
        return sliced(site, x, firsts, stops, steps)
    sizes = _fitting(site, site.known([b - a for a, b in zip(firsts, stops)], "the size of the slice"), x)
    moving = _scalar_starts(site, x, [start.reshape([x.rank]).at(0, axis) for axis in range(x.rank)], sizes)
    whole = x.like(0).spread([], sizes) if 0 in sizes else _slices(x, moving, sizes)
    return sliced(site, whole, [0] * x.rank, sizes, steps)


@rule("dynamic_update_slice", moves=True)
def dynamic_update_slice(site: Site, x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    site.alike(x, update)
    site.require(update.rank == x.rank, "the update must have the operand's rank")
    moving = _scalar_starts(site, x, starts, _fitting(site, update.shape, x))
    if 0 in update.shape or not moving:
        return x if moving else update
    result = x.stored()
    return result.updated(_slices(result, moving, update.shape), update)


def _starts(site: Site, indices: Tensor, x: Tensor, names: Sequence[str]) -> tuple[Starts, Shape, list[int]]:
    """What gather and scatter share: the starts, their shape, and the operand's axes that a slice keeps.

    `names` are those of the index map, the collapsed axes, and the batching axes of the operand and of the indices.
    """
    site.of_kind("iu", indices)
    mapped, collapsed, batching, paired = (site.integers(name) for name in names)
    site.distinct(mapped + batching, x.rank, f"{names[0]} and {names[2]}")
    site.distinct(collapsed + batching, x.rank, f"{names[1]} and {names[2]}")
    site.require(collapsed == sorted(collapsed) and batching == sorted(batching), f"{names[1]} must be sorted")
    vector = site.axis("index_vector_dim", indices.rank + 1, default=0)
    site.require(vector not in site.distinct(paired, indices.rank, names[3]), f"{names[3]} has index_vector_dim")
    site.agree([x.shape[a] for a in batching], [indices.shape[a] for a in paired], "the batching dimensions")
    if vector == indices.rank:
        indices = indices.transpose([*range(vector), None])
    site.agree([indices.shape[vector]], [len(mapped)], f"the lengths of an index and of {names[0]}")
    shape = indices.shape[:vector] + indices.shape[vector + 1 :]
    starts = {axis: Tensor.iota(site.b, shape, other - (other > vector)) for axis, other in zip(batching, paired)}
    starts |= {axis: _index(indices.at(vector, i)) for i, axis in enumerate(mapped)}
    return starts, shape, [axis for axis in range(x.rank) if axis not in collapsed + batching]


def _window_axes(site: Site, name: str, count: int, rank: int) -> list[int]:
    """The axes that choose a slice, and then the `count` that run within it."""
    within = site.axes(name, rank, count)
    site.require(within == sorted(within), f"{name} must be sorted")
    return [axis for axis in range(rank) if axis not in within] + within


@rule("gather", moves=True)
def gather(site: Site, x: Tensor, indices: Tensor) -> Tensor:
    return _gather(site.within("dimension_numbers"), x, indices, site.integers("slice_sizes", x.rank))


@rule("dynamic_gather", moves=True)
def dynamic_gather(site: Site, x: Tensor, indices: Tensor, sizes: Tensor) -> Tensor:
    return _gather(site.within("dimension_numbers"), x, indices, site.sizes(sizes, x.rank, "slice_sizes"))


def _gather(site: Site, x: Tensor, indices: Tensor, sizes: Sequence[Size]) -> Tensor:
    names = "start_index_map", "collapsed_slice_dims", "operand_batching_dims", "start_indices_batching_dims"
    starts, batch, kept = _starts(site, indices, x, names)
    sizes = _fitting(site, sizes, x)
    for axis in set(range(x.rank)).difference(kept):
        site.b.require_order(sizes[axis], 1, cause="a slice can't be longer than 1 along an axis that it loses")
    shape = (*batch, *(sizes[axis] for axis in kept))
    order = _window_axes(site, "offset_dims", len(kept), len(shape))
    if 0 in shape or 0 in x.shape:
        result = x.like(0).spread([], shape)
    else:
        result = _slices(x, starts, [size if axis in kept else 1 for axis, size in enumerate(sizes)])
        leading = list(range(len(batch))) if starts else [None] * len(batch)
        result = result.transpose([*leading, *(result.rank - x.rank + axis for axis in kept)], shape)
    return result.transpose([order.index(axis) for axis in range(len(shape))])


@rule("scatter", regions=1, moves=True)
def scatter(site: Site, *operands: Tensor) -> list[Tensor]:
    count = len(operands) // 2
    site.require(count and len(operands) % 2, "it takes inputs, indices, and an update for each input")
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    x, numbers = inputs[0], site.within("scatter_dimension_numbers")
    for each, update in zip(inputs, updates):
        site.alike(each, update)
        site.agree(each.shape, x.shape)
        site.agree(update.shape, updates[0].shape)
    names = "scatter_dims_to_operand_dims", "inserted_window_dims", "input_batching_dims"
    starts, batch, kept = _starts(numbers, indices, x, (*names, "scatter_indices_batching_dims"))
    site.require(updates[0].rank == len(batch) + len(kept), f"the updates must have rank {len(batch) + len(kept)}")
    order = _window_axes(numbers, "update_window_dims", len(kept), updates[0].rank)
    site.agree([updates[0].shape[axis] for axis in order[: len(batch)]], batch, "the updates and the indices")
    within = dict(zip(kept, order[len(batch) :]))
    sizes = [updates[0].shape[within[axis]] if axis in kept else 1 for axis in range(x.rank)]
    for axis in kept:
        site.b.require_order(sizes[axis], x.shape[axis], cause="an update must fit in the input")

    # An element is dropped alone if it falls outside, so each has its own index along the axes that have a start.
    rest = [axis for axis in range(x.rank) if axis not in starts]
    shape, lead = (*batch, *(sizes[axis] for axis in starts)), range(len(batch))
    places = [s.spread(lead, shape) + Tensor.iota(site.b, shape, len(batch) + i) for i, s in enumerate(starts.values())]
    values = [each.transpose([*order[: len(batch)], *map(within.get, (*starts, *rest))]) for each in updates]
    return scattered(site, 0, inputs, dict(zip(starts, places)), values)


def scattered(
    site: Site, region: int, inputs: Sequence[Tensor], places: Starts, values: Sequence[Tensor]
) -> list[Tensor]:
    """The inputs, with the values combined into them by a region. A value whose place is outside is dropped.

    The values have the axes of the places, and then the inputs' other axes, along which they start at 0.
    """
    elements, body = site.combined_elements(region, inputs), site.op.regions[region]
    inputs, values = ([converted(x, of) for x, of in zip(each, elements)] for each in (inputs, values))
    shape, rank = inputs[0].shape, inputs[0].rank
    if 0 in shape or 0 in values[0].shape:
        return inputs
    axes: list[int | None] = [*(places or [None]), *(axis for axis in range(rank) if axis not in places)]
    tail = values[0].shape[values[0].rank - (rank - len(places)) :]
    batch = values[0].shape[: values[0].rank - len(tail)]
    limits = [shape[axis] for axis in places] or [1]
    wanted = [*places.values()] or [Tensor.full(site.b, 0, INDEX, batch)]
    clamped = [place.clip(0, n - 1) for place, n in zip(wanted, limits)]
    inside = reduce(Tensor.__and__, map(Tensor.equals, wanted, clamped))

    def target(x: Tensor, at: Sequence[Tensor]) -> Tensor:
        return x.transpose(axes).box([0] * len(axes), [*limits, *tail]).take(*at)

    if found := [None] * len(inputs) if combiners.overwrites(body) else combiners.separate_ops(body, elements):
        mask = inside.spread(range(len(batch)), values[0].shape)
        olds = [combiners.ordered(op, x).stored() for op, x in zip(found, inputs)]
        news = map(combiners.ordered, found, values)
        results = (x.updated(target(x, clamped), new, op, mask) for x, new, op in zip(olds, news, found))
        return [*map(combiners.restored, results, elements)]

    def step(i: Tensor, state: flow.State) -> flow.State:
        is_inside, *at = (x.reshape([product(batch)]).take(i) for x in (inside, *clamped))
        old = [target(x, at) for x in state]
        given = [x.reshape([product(batch), *tail]).take(i) for x in values]
        new = [is_inside.pick(*pair) for pair in zip(site.apply(region, [*old, *given], elements), old)]
        return [x.updated(target(x, at), value) for x, value in zip(map(Tensor.stored, state), new)]

    return list(flow.repeat(site.b, product(batch), inputs, step))
