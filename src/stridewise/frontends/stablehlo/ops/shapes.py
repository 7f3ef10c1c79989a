"""Ops that make tensors or rearrange them. Each `dynamic_` form differs only in where its numbers come from."""

from __future__ import annotations

from collections.abc import Sequence

from stridewise.frontends.stablehlo.ops.windows import Padding, padded
from stridewise.frontends.stablehlo.site import Site, rule
from stridewise.frontends.stablehlo.syntax import Literal
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import element
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.sizes import Poly, Shape, Size, ceil_divide, product


@rule("constant", "chlo.constant", raw=True)
def constant(site: Site) -> Tensor:
    literal, of = site.get("value", Literal), site.element
    site.require(literal.type.element.name == of.name, f"its value is a {literal.type}, not a {site.result()}")
    return Tensor.of(site.b, literal).called(of)


@rule("@AllocateBuffer")
def allocate_buffer(site: Site, *shapes: Tensor) -> Tensor:
    """JAX's `empty`. Zeros, so that a module can't read what was in memory before."""
    return Tensor.full(site.b, 0, site.element, site.stated_shape(shapes))


@rule("iota")
def iota(site: Site) -> Tensor:
    return _iota(site, site.static_shape())


@rule("dynamic_iota")
def dynamic_iota(site: Site, shape: Tensor) -> Tensor:
    return _iota(site, site.shape(shape))


def _iota(site: Site, shape: Shape) -> Tensor:
    site.require(site.element.kind != "b", "it can't count in booleans")
    return Tensor.iota(site.b, shape, site.axis("iota_dimension", len(shape))).to(site.element)


@rule("get_dimension_size", raw=True)
def get_dimension_size(site: Site, x: Tensor) -> Tensor:
    size, i32 = x.shape[site.axis("dimension", x.rank)], element("i32")
    site.b.require_order(size, i32.limits[1], cause="the size must fit in i32")
    return Tensor.full(site.b, size, i32)


@rule("set_dimension_size", moves=True)
def set_dimension_size(site: Site, x: Tensor, size: Tensor) -> Tensor:
    axis, limits = site.axis("dimension", x.rank), list(x.shape)
    limits[axis : axis + 1] = site.sizes(size, 1, "the size")
    return sliced(site, x, [0] * x.rank, limits, [1] * x.rank)


@rule("broadcast", moves=True)
def broadcast(site: Site, x: Tensor) -> Tensor:
    leading = site.integers("broadcast_sizes", len(site.result().shape) - x.rank, least=0)
    return x.spread(range(len(leading), len(leading) + x.rank), (*leading, *x.shape))


@rule("broadcast_in_dim", moves=True)
def broadcast_in_dim(site: Site, x: Tensor) -> Tensor:
    return _broadcast(site, x, site.static_shape())


@rule("dynamic_broadcast_in_dim", moves=True)
def dynamic_broadcast_in_dim(site: Site, x: Tensor, shape: Tensor) -> Tensor:
    return _broadcast(site, x, site.shape(shape))


def _broadcast(site: Site, x: Tensor, shape: Shape) -> Tensor:
    axes = site.axes("broadcast_dimensions", len(shape), x.rank)
    for n, axis in zip(x.shape, axes):
        if n != 1 and not (site.b.assuming and isinstance(n, Poly)):  # a size that is made up may turn out to be 1
            site.agree([n], [shape[axis]], f"dimension {axis} of the result and the operand's, unless that is 1,")
    return x.spread(axes, shape)


@rule("reshape", moves=True)
def reshape(site: Site, x: Tensor) -> Tensor:
    return _reshape(site, x, site.static_shape())


@rule("dynamic_reshape", moves=True)
def dynamic_reshape(site: Site, x: Tensor, shape: Tensor) -> Tensor:
    return _reshape(site, x, site.shape(shape))


def _reshape(site: Site, x: Tensor, shape: Shape) -> Tensor:
    site.agree([product(x.shape)], [product(shape)], "the numbers of elements")
    return x.reshape(shape)


@rule("transpose", moves=True)
def transpose(site: Site, x: Tensor) -> Tensor:
    return x.transpose(site.axes("permutation", x.rank, x.rank))


@rule("reverse", moves=True)
def reverse(site: Site, x: Tensor) -> Tensor:
    return x.reverse(site.axes("dimensions", x.rank))


@rule("slice", moves=True)
def slice_(site: Site, x: Tensor) -> Tensor:
    return sliced(site, x, *(site.integers(name, x.rank) for name in ("start_indices", "limit_indices", "strides")))


def sliced(site: Site, x: Tensor, start: Sequence[Size], limit: Sequence[Size], strides: Sequence[Size]) -> Tensor:
    for first, stop, n, stride in zip(start, limit, x.shape, strides):
        site.b.require_order(0, first, stop, n, cause="a slice needs 0 <= start <= limit <= size")
        site.require(site.b.holds(at_least(stride, 1)), "the strides must be positive")
    shape = site.b.extents([ceil_divide(stop - first, stride) for first, stop, stride in zip(start, limit, strides)])
    return x.box(start, shape, strides)


@rule("concatenate", moves=True)
def concatenate(site: Site, first: Tensor, *others: Tensor) -> Tensor:
    site.alike(first, *others)
    axis = site.axis("dimension", first.rank)
    for x in others:
        site.agree(x.shape, (*first.shape[:axis], *x.shape[axis : axis + 1], *first.shape[axis + 1 :]))
        site.require(x.rank == first.rank, "the operands must have one rank")
    if not others:
        return first
    key = axis, *(x.node for x in (first, *others))
    if key not in site.b.joined:
        site.b.joined[key] = joined([first, *others], axis).node
    return first.holding(site.b.joined[key])


def joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    shape, start = list(first.shape), [0 * n for n in first.shape]
    shape[axis] = sum((x.shape[axis] for x in parts[1:]), shape[axis])
    result = first.holding(first.b.place(first.element.dtype, tuple(shape)))
    for x in parts:
        result = result.updated(result.box(start, x.shape), x)
        start[axis] += x.shape[axis]
    return result


@rule("pad", moves=True)
def pad(site: Site, x: Tensor, fill: Tensor) -> Tensor:
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    return _pad(site, x, fill, [site.integers(name, x.rank) for name in names])


@rule("dynamic_pad", moves=True)
def dynamic_pad(site: Site, x: Tensor, fill: Tensor, low: Tensor, high: Tensor, interior: Tensor) -> Tensor:
    return _pad(site, x, fill, [site.sizes(each, x.rank, "the padding") for each in (low, high, interior)])


def _pad(site: Site, x: Tensor, fill: Tensor, amounts: Sequence[Sequence[Size]]) -> Tensor:
    site.alike(x, site.scalar(fill, "the padding value"))
    site.require(all(site.b.holds(at_least(n, 0)) for n in amounts[2]), "interior padding can't be negative")
    return padded(x, fill, [Padding(*each) for each in zip(*amounts)])
