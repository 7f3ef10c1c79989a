"""Batch normalization, as the specification decomposes it."""

from __future__ import annotations

from stridewise.frontends.stablehlo.ops.reductions import folded
from stridewise.frontends.stablehlo.site import Site, rule
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.graph import ops
from stridewise.symbolic.sizes import product


class _Features:
    """Between a tensor and vectors that have an element for each of its features."""

    def __init__(self, site: Site, x: Tensor, *vectors: Tensor) -> None:
        site.of_kind("f", x, *vectors)
        self._axis, self._shape = site.axis("feature_index", x.rank), x.shape
        self._others = [axis for axis in range(x.rank) if axis != self._axis]
        self._epsilon = site.real("epsilon")
        for vector in vectors:
            site.agree(vector.shape, [x.shape[self._axis]], "each vector and the feature dimension")

    def spread(self, vector: Tensor) -> Tensor:
        return vector.widened().spread([self._axis], self._shape)

    def sum(self, x: Tensor) -> Tensor:
        return folded(ops.ADD, x.widened(), self._others)

    def mean(self, x: Tensor) -> Tensor:
        return self.sum(x) / product(self._shape[axis] for axis in self._others)

    def deviation(self, variance: Tensor) -> Tensor:
        return self.spread((variance.widened() + self._epsilon).sqrt())

    def normalized(self, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return (x.widened() - self.spread(mean)) / self.deviation(variance)


@rule("batch_norm_inference")
def batch_norm_inference(site: Site, x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, var: Tensor) -> Tensor:
    each = _Features(site, x, scale, offset, mean, var)
    return (each.spread(scale) * each.normalized(x, mean, var) + each.spread(offset)).to(x.element)


@rule("batch_norm_training")
def batch_norm_training(site: Site, x: Tensor, scale: Tensor, offset: Tensor) -> list[Tensor]:
    each = _Features(site, x, scale, offset)
    centred = x.widened() - each.spread(mean := each.mean(x))
    variance = each.mean(centred * centred)
    result = each.spread(scale) * each.normalized(x, mean, variance) + each.spread(offset)
    return [value.to(x.element) for value in (result, mean, variance)]


@rule("batch_norm_grad")
def batch_norm_grad(site: Site, x: Tensor, scale: Tensor, mean: Tensor, var: Tensor, grad: Tensor) -> list[Tensor]:
    each = _Features(site, x, scale, mean, var)
    site.alike(x, grad)
    site.agree(x.shape, grad.shape)
    normalized, grad = each.normalized(x, mean, var), grad.widened()
    free = grad - each.spread(each.mean(grad)) - normalized * each.spread(each.mean(grad * normalized))
    results = free * each.spread(scale) / each.deviation(var), each.sum(grad * normalized), each.sum(grad)
    return [value.to(x.element) for value in results]
