"""Sorting by any comparator, in compiled code: a bitonic network, which ties by position to make it stable."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from stridewise.frontends.stablehlo import flow
from stridewise.frontends.stablehlo.ops.elementwise import total_order
from stridewise.frontends.stablehlo.site import Site, rule
from stridewise.frontends.stablehlo.syntax import Operation
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import INDEX, element
from stridewise.graph import ops
from stridewise.symbolic.sizes import Size

MOST_PICKS = 256  # beyond these, sorting a row is faster than a pass over it for each
_LAST_PLACE = (1 << 31) - 1

Precedes = Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]


def _sorted(inputs: Sequence[Tensor], axis: int, precedes: Precedes) -> list[Tensor]:
    """Each exchange puts the lesser element first, so a partner past the end is left out, and any length will do."""
    b, rank = inputs[0].b, inputs[0].rank
    if 0 in inputs[0].shape:
        return list(inputs)
    order = [axis, *(other for other in range(rank) if other != axis)]  # vectors run across the other axes
    inputs = [x.transpose(order) for x in inputs]
    shape = inputs[0].shape

    def exchange(state: flow.State) -> flow.State:
        run, gap, *columns = state  # sorted runs of length `run` are being merged, by comparing across `gap`
        own = Tensor.iota(b, shape[:1], 0)
        partner = own ^ gap.equals(run).pick(2 * run - 1, gap)
        partner = (partner < shape[0]).pick(partner, own)
        is_first, theirs = (own < partner).spread([0], shape), [x.take(partner) for x in columns]
        *first, i = map(is_first.pick, columns, theirs)
        *second, j = map(is_first.pick, theirs, columns)
        backward, forward = precedes(second, first), precedes(first, second)
        swaps = backward.equals(forward).pick(j < i, backward)
        merged = gap.equals(1)
        return [merged.pick(2 * run, run), merged.pick(2 * run, gap >> 1), *map(swaps.pick, theirs, columns)]

    one = Tensor.full(b, 1, INDEX)
    b.require_order(shape[0], 1 << 32, cause="the dimension is too long to sort")
    positions = Tensor.iota(b, shape, 0).to(element("ui32"))
    results = flow.loop([one, one, *inputs, positions], lambda state: state[0] < shape[0], exchange)
    return [x.transpose([order.index(a) for a in range(rank)]) for x in results[2:-1]]


@rule("sort", regions=1, moves=True)
def sort(site: Site, first: Tensor, *others: Tensor) -> list[Tensor]:
    axis = site.get("dimension", int, -1)
    site.require(-first.rank <= axis < first.rank, f"dimension must be in [{-first.rank}, {first.rank}), not {axis}")
    return _sorted_by_region(site, [first, *others], axis % first.rank)


def _sorted_by_region(site: Site, inputs: Sequence[Tensor], axis: int) -> list[Tensor]:
    for x in inputs:
        site.agree(x.shape, inputs[0].shape)
    return _sorted(inputs, axis, lambda a, b: site.test(0, [x for pair in zip(a, b) for x in pair]))


@rule("@ApproxTopK", "@stablehlo.dynamic_approx_top_k", regions=1)
def approximate_top_k(site: Site, x: Tensor, indices: Tensor, *others: Tensor) -> list[Tensor]:
    """The exact answer. The other operands are two initial values, then `k` if that is dynamic."""
    options = site.within("mhlo.backend_config")
    axis = options.axis("reduction_dim", x.rank)
    dynamic = "top_k" not in options.attributes and len(others) > 2
    [k] = site.sizes(others[2], 1, "k") if dynamic else [options.get("top_k", int)]
    site.require(options.get("aggregate_to_topk", int), "only aggregate_to_topk = true is supported")
    order = [*(other for other in range(x.rank) if other != axis), axis]
    rows = [each.transpose(order) for each in (x, indices)]
    if (direction := _direction(site)) is None or not _can_pick(site, rows[0], k):
        return _first(site, k, _sorted_by_region(site, [x, indices], axis), axis)
    site.agree(x.shape, indices.shape)
    site.test(0, [each.like(0) for each in (x, x, indices, indices)])  # checks it
    keys = rows[0] + 0.0 if x.kind == "f" else rows[0]  # to the comparator, -0.0 ties with 0.0
    places = _picked(keys, site.b.guards.fix(k), least=direction == "LT")
    return [_at(each, places).transpose([order.index(a) for a in range(x.rank)]) for each in rows]


def _direction(site: Site) -> str | None:
    """GT or LT, if the comparator is no more than that of the two values."""
    region = site.op.regions[0]
    match region.operations:
        case [Operation(name="compare", attributes={"comparison_direction": "GT" | "LT" as direction}) as op]:
            is_plain = op.operands == region.arguments[:2] and op.results == region.returned
            return direction if is_plain and op.attributes.get("compare_type") != "TOTALORDER" else None
    return None


def _first(site: Site, k: Size, inputs: Sequence[Tensor], axis: int) -> list[Tensor]:
    shape = inputs[0].shape
    site.b.require_order(0, k, shape[axis], cause="k must be within its dimension")
    return [x.box([0] * x.rank, site.b.extents([*shape[:axis], k, *shape[axis + 1 :]])) for x in inputs]


@rule("chlo.top_k")
def top_k(site: Site, x: Tensor) -> list[Tensor]:
    return _top(site, x, site.get("k", int))


@rule("@mhlo.topk")
def custom_top_k(site: Site, x: Tensor) -> list[Tensor]:
    return _top(site, x, site.within("mhlo.attributes").get("k", int))


@rule("@stablehlo.dynamic_top_k")
def dynamic_top_k(site: Site, x: Tensor, k: Tensor) -> list[Tensor]:
    return _top(site, x, *site.sizes(k, 1, "k"))


def _top(site: Site, x: Tensor, k: Size) -> list[Tensor]:
    site.of_kind("biuf", x)
    site.require(x.rank, "the operand can't be a scalar")
    if _can_pick(site, x, k):
        places = _picked(x, site.b.guards.fix(k))
        return [_at(x, places), places.to(element("i32"))]
    key = total_order if x.kind == "f" else lambda x: x
    positions = Tensor.iota(site.b, x.shape, x.rank - 1).to(element("i32"))
    return _first(site, k, _sorted([x, positions], x.rank - 1, lambda a, b: key(a[0]) > key(b[0])), x.rank - 1)


def _can_pick(site: Site, x: Tensor, k: Size) -> bool:
    if not isinstance(k, int) or not 0 < k <= MOST_PICKS or x.element.bits > 32 or 0 in x.shape:
        return False
    site.b.require_order(k, x.shape[-1], 1 << 31, cause="k must be within a last dimension that fits in i32")
    return True


def _picked(x: Tensor, k: int, least: bool = False) -> Tensor:
    """The places of the `k` greatest in each row, or of the `least`.

    Each element gets one integer for its value and its place. A pass finds the greatest that is below the last.
    """
    b, rows, last = x.b, x.shape[:-1], x.rank - 1
    order = total_order(x).to(INDEX) if x.kind == "f" else x.to(INDEX) - x.element.limits[0]
    order = 0xFFFFFFFF - order if least else order
    ranks = ((order << 31) + (_LAST_PLACE - Tensor.iota(b, x.shape, last))).stored()

    def pick(i: Tensor, state: flow.State) -> flow.State:
        previous, found = state[0].spread(range(last), x.shape), state[1].stored()
        best = (ranks <= previous).pick(ranks, -1)
        best = best.holding(b.graph.reduce(ops.of(np.maximum), [best.node], [last]))
        return [best - 1, found.updated(found.take(i), best)]

    start = [Tensor.full(b, INDEX.limits[1], INDEX, shape) for shape in (rows, (k, *rows))]
    places = _LAST_PLACE - (flow.repeat(b, k, start, pick)[1] & _LAST_PLACE)
    return places.transpose([*range(1, x.rank), 0])


def _at(x: Tensor, places: Tensor) -> Tensor:
    return x.take(*(Tensor.iota(x.b, places.shape, axis) for axis in range(x.rank - 1)), places)
