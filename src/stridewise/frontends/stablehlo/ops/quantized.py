"""Quantized types. As the specification has it, an op on them dequantizes, computes, and quantizes again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import DOUBLE, INDEX, Element, Quantization, TensorType, element


def around(run: Callable[..., list[Tensor]], operands: Sequence[Tensor], types: Sequence[Any], moves: bool) -> Any:
    """Run an op. One that only `moves` elements about is given the stored integers, if they share their scales."""
    schemes = [scheme for each in (*operands, *types) if (scheme := each.element.quantization)]
    if not schemes:
        return run(operands, types)
    if moves and len({(scheme.scales, scheme.zero_points) for scheme in schemes}) == 1:
        results = run(operands, types)  # the quantized dimension may have moved
        return [x.called(t.element) if x.element.name == t.element.name else x for x, t in zip(results, types)]
    results = run([dequantize(x) for x in operands], [TensorType(t.shape, _expressed(t.element)) for t in types])
    return [requantize(x, t.element) for x, t in zip(results, types)]


def requantize(x: Tensor, to: Element) -> Tensor:
    """The same real values, quantized as `to` is, if it is."""
    if x.element == to:
        return x
    x = dequantize(x)
    if (scheme := to.quantization) is None:
        return x
    x.b.require(x.element == scheme.expressed, f"{to} can't express {x.element}")
    scale, zero_point = _parameters(x, scheme)
    x = (x / scale.to(x.element)).rounded()
    whole = (x + zero_point.to(x.element)).rounded().widened().map(np.rint)
    whole = whole.to(DOUBLE) if to.bits > 16 else whole  # where the limits are exact
    return whole.equals(whole).pick(whole.clip(*scheme.limits), 0).to(to)


def dequantize(x: Tensor) -> Tensor:
    if (scheme := x.element.quantization) is None:
        return x
    scale, zero_point = _parameters(x, scheme)
    wide = INDEX if x.element.bits > 16 else element("i32")
    return ((x.to(wide) - zero_point.to(wide)).to(scheme.expressed) * scale.to(scheme.expressed)).rounded()


def _expressed(of: Element) -> Element:
    return of.quantization.expressed if of.quantization else of


def _parameters(x: Tensor, scheme: Quantization) -> tuple[Tensor, Tensor]:
    """The scale and the zero point of each element."""

    def spread(values: Sequence[float], of: Element) -> Tensor:
        if scheme.axis is None:
            return Tensor.full(x.b, values[0], of)
        x.b.agree(x.shape[scheme.axis : scheme.axis + 1], [len(values)], "the quantized dimension and its scales")
        return Tensor.literal(x.b, np.array(values, of.dtype), of).spread([scheme.axis], x.shape)

    return spread(scheme.scales, DOUBLE), spread(scheme.zero_points, INDEX)
