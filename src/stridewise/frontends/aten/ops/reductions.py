"""Folds along axes, and the normalisations that are made of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.aten.call import Call, axes_of, axis_of, broadcast, fold, rule
from stridewise.frontends.stablehlo.tensor import Operand, Tensor
from stridewise.frontends.stablehlo.types import DOUBLE, PRED
from stridewise.graph import ops
from stridewise.graph.nodes import Op, Scan
from stridewise.symbolic.sizes import product

Dims = int | Sequence[int] | None
MAXIMUM, MINIMUM = ops.of(np.maximum), ops.of(np.minimum)
_ON_BOOLS = {ops.ADD: ops.OR, MAXIMUM: ops.OR, ops.MULTIPLY: ops.AND, MINIMUM: ops.AND}


def _folded(op: Op, x: Tensor, axes: Sequence[int]) -> Tensor:
    return fold(_ON_BOOLS[op] if x.kind == "b" else op, x, axes)


def _kept(total: Tensor, x: Tensor, axes: Sequence[int], keep: bool = True) -> Tensor:
    """With the axes of `x` that were folded back in place, at length 1."""
    rest = iter(range(total.rank))
    return total.transpose([None if axis in axes else next(rest) for axis in range(x.rank)]) if keep else total


def _across(total: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Repeated along the axes of `x` that were folded."""
    return total.spread([axis for axis in range(x.rank) if axis not in axes], x.shape)


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return fold(ops.ADD, x, axes) / product(x.shape[axis] for axis in axes)


def _reduction(op: Op) -> Callable[..., Tensor]:
    def reduce(call: Call, x: Tensor, dims: Dims = None, keep: bool = False) -> Tensor:
        axes = axes_of(x, dims)
        return _kept(_folded(op, call.tensor(x).widened(), axes), x, axes, keep)

    return reduce


rule("sum sum.dim_IntList")(_reduction(ops.ADD))
rule("prod prod.dim_int")(_reduction(ops.MULTIPLY))
rule("amax max")(_reduction(MAXIMUM))
rule("amin min")(_reduction(MINIMUM))


@rule("any any.dim any.dims")
def any_(call: Call, x: Tensor, dims: Dims = None, keep: bool = False) -> Tensor:
    axes = axes_of(x, dims) if dims != [] else []
    return _kept(fold(ops.OR, x.to(PRED), axes), x, axes, keep)


@rule("mean mean.dim")
def mean(call: Call, x: Tensor, dims: Dims = None, keep: bool = False) -> Tensor:
    axes = axes_of(x, dims)
    return _kept(_mean(call.wide(x), axes), x, axes, keep)


def _moments(x: Tensor, axes: Sequence[int], correction: Operand = 0) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the deviations from it, and the variance. Two passes lose nothing to cancellation."""
    centre = _mean(x, axes)
    deviations = x - _across(centre, x, axes)
    freedom = x.like(product(x.shape[axis] for axis in axes)) - x.like(correction).to(x.element)
    return centre, deviations, fold(ops.ADD, deviations * deviations, axes) / freedom.map(np.maximum, 0)


@rule("var_mean.correction")
def var_mean(call: Call, x: Tensor, dims: Dims, correction: Operand | None, keep: bool) -> list[Tensor]:
    axes = axes_of(x, dims)
    centre, _, variance = _moments(x.widened(), axes, 1 if correction is None else correction)
    return [_kept(each, x, axes, keep) for each in (variance, centre)]


rule("var.correction")(lambda *args: var_mean(*args)[0])


def search(op: Op, x: Tensor, places: Tensor, axes: Sequence[int]) -> list[Tensor]:
    """The greatest or least element, and its place. A NaN wins, and of equals the one with the least place."""
    pair = x.widened(), places
    return [each.holding(x.b.graph.reduce(op, [y.node for y in pair], axes, i)) for i, each in enumerate(pair)]


def _extreme(op: Op, parts: int | slice) -> Callable[..., Any]:
    def find(call: Call, x: Tensor, dim: int | None, keep: bool) -> Any:
        axes = axes_of(x, dim)
        counted = Tensor.iota(call.b, (product(x.shape[axis] for axis in axes),), 0)
        places = counted.reshape([x.shape[axis] for axis in axes]).spread(axes, x.shape)
        return [_kept(each, x, axes, keep) for each in search(op, x, places, axes)][parts]

    return find


for _name, _op in (("max", ops.ARGMAX), ("min", ops.ARGMIN)):
    rule(f"{_name}.dim")(_extreme(_op, slice(2)))
    rule(f"arg{_name}")(_extreme(_op, 1))


def _running(op: Op) -> Callable[..., Tensor]:
    def scan(call: Call, x: Tensor, dim: int) -> Tensor:
        call.require(call.element.kind != "b", "it accumulates bools")
        x = call.tensor(x).to(DOUBLE) if call.element.name == "f32" else call.tensor(x).widened()  # as PyTorch does
        if not x.rank or 0 in x.shape:
            return x
        return x.holding(call.b.graph.add(Scan(x.element.dtype, x.shape, (x.node,), op, axis_of(x, dim))))

    return scan


rule("cumsum")(_running(ops.ADD))
rule("cumprod")(_running(ops.MULTIPLY))


def exponentials(x: Tensor, axes: Sequence[int], safe: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """The peak, ``exp(x - peak)`` and the sum of that. If `safe`, a row that is all -inf gives 0, zeros and 1."""
    peak = fold(MAXIMUM, x, axes)
    peak = peak.equals(-np.inf).pick(0, peak) if safe else peak
    powers = (x - _across(peak, x, axes)).exp()
    total = fold(ops.ADD, powers, axes)
    return peak, powers, total.equals(0).pick(1, total) if safe else total


def softmax(call: Call, x: Tensor, dim: int, safe: bool) -> Tensor:
    x, axes = call.wide(x), axes_of(x, dim)
    _, powers, total = exponentials(x, axes, safe)
    return powers * _across(1 / total, x, axes)


rule("_softmax")(lambda call, x, dim, _: softmax(call, x, dim, safe=False))
rule("_safe_softmax")(lambda call, x, dim: softmax(call, x, dim, safe=True))


@rule("_log_softmax")
def log_softmax(call: Call, x: Tensor, dim: int, to_float: bool) -> Tensor:
    x, axes = x.widened(), axes_of(x, dim)
    peak, _, total = exponentials(x, axes)
    return x - _across(peak, x, axes) - _across(total.log(), x, axes)


@rule("native_layer_norm")
def layer_norm(
    call: Call, x: Tensor, shape: Sequence[Any], gain: Tensor | None, bias: Tensor | None, eps: Operand
) -> list[Tensor]:
    x, axes = x.widened(), range(x.rank - len(shape), x.rank)
    centre, deviations, variance = _moments(x, axes)
    scale = 1 / (variance + call.wide(eps)).sqrt()
    y = deviations * _across(scale, x, axes)
    for op, term in ((Tensor.__mul__, gain), (Tensor.__add__, bias)):
        y = y if term is None else op(*broadcast(y, term.to(y.element)))
    return [y, _kept(centre, x, axes), _kept(scale, x, axes)]


@rule("_native_batch_norm_legit_no_training")
def batch_norm(call: Call, x: Tensor, *others: Any) -> list[Tensor]:
    """One multiply and one add for each element, which a convolution before it takes as its epilogue."""
    x = x.widened()
    given = [default if each is None else each for each, default in zip(others, (1, 0))]
    gain, bias, centre, variance, _, eps = (call.tensor(each, x.element) for each in (*given, *others[2:]))
    scale = gain / (variance + eps).sqrt()
    shift = bias - centre * scale
    nothing = x.like(0).spread([], (0,))
    return [x * scale.spread([1], x.shape) + shift.spread([1], x.shape), nothing, nothing]
