"""Ops that change the element type."""

from __future__ import annotations

import operator
from functools import reduce

import numpy as np

from stridewise.frontends.stablehlo.ops.quantized import dequantize, requantize
from stridewise.frontends.stablehlo.site import Site, rule
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import Element, element, unsigned
from stridewise.graph import ops


def converted(x: Tensor, to: Element) -> Tensor:
    """A float saturates on its way to an integer, and NaN gives 0. A complex number loses its imaginary part."""
    if x.element == to:
        return x
    if to.quantization:
        return requantize(converted(x, to.quantization.expressed), to)
    x = dequantize(x)
    if x.kind == "c" and to.kind != "c":
        x = x.real
    if x.kind != "f" or to.kind not in "iu":
        return x.to(to)
    x, (low, high) = x.widened(), to.limits
    over = x >= float(high + 1)  # `high` itself may not be a float
    return over.pick(high, (over | x.differs(x)).pick(0, x.map(np.maximum, low)).to(to))


@rule("convert", pointwise=True)
def convert(site: Site, x: Tensor) -> Tensor:
    return converted(x, site.element)


@rule("uniform_quantize", "uniform_dequantize", pointwise=True)
def uniform_quantize(site: Site, x: Tensor) -> Tensor:
    """All that these do is done around every op on quantized types."""
    site.of_kind("f", x)
    return x


@rule("bitcast_convert", pointwise=True, raw=True)
def bitcast_convert(site: Site, x: Tensor) -> Tensor:
    """Between widths, the last axis of the narrower type holds the pieces, least significant first."""
    to = site.element
    site.require((x.kind == "c") == (to.kind == "c"), "both types must be complex, or neither")
    if x.element == to:
        return x
    if x.kind != "c":
        return _regrouped(site, x, to)
    if to.bits < x.element.bits:
        axes, shape = range(x.rank), (*x.shape, 2)
        words = (
            Tensor.iota(site.b, shape, x.rank).equals(0).pick(x.real.spread(axes, shape), x.imag.spread(axes, shape))
        )
        parts = words.bits().to(unsigned(32)), (words.bits() >> 32).to(unsigned(32))
    else:
        site.agree(x.shape[-1:], [2], "the last dimension and the ratio of the widths")
        words = x.real.bits().to(unsigned(64)) | x.imag.bits().to(unsigned(64)) << 32
        parts = words.at(x.rank - 1, 0), words.at(x.rank - 1, 1)
    return complex_(site, *(part.from_bits(to.part) for part in parts))


def _regrouped(site: Site, x: Tensor, to: Element) -> Tensor:
    old, new = x.element.bits, to.bits
    site.require(max(old, new) % min(old, new) == 0, f"{old} bits can't be regrouped as {new}")
    bits = x.bits()
    if new < old:
        shape = (*x.shape, old // new)
        shifts = (Tensor.iota(site.b, shape, x.rank) * new).to(bits.element)
        bits = (bits.spread(range(x.rank), shape) >> shifts).to(unsigned(new)) & (1 << new) - 1
    elif new > old:
        site.agree(x.shape[-1:], [new // old], "the last dimension and the ratio of the widths")
        bits = reduce(operator.or_, (bits.at(x.rank - 1, i).to(unsigned(new)) << i * old for i in range(new // old)))
    return bits.from_bits(to)


@rule("reduce_precision", pointwise=True)
def reduce_precision(site: Site, x: Tensor) -> Tensor:
    site.of_kind("f", x)
    exponent_bits, mantissa_bits = site.get("exponent_bits", int), site.get("mantissa_bits", int)
    site.require(exponent_bits >= 1 and mantissa_bits >= 0, "it needs exponent_bits >= 1 and mantissa_bits >= 0")
    result = wide = x.widened()
    if mantissa_bits < x.element.finfo.nmant:  # to the nearest, and from a tie to even
        dropped, bits = wide.element.finfo.nmant - mantissa_bits, wide.bits()
        bits = bits + (bits >> dropped & 1) + ((1 << dropped - 1) - 1)
        result = (bits >> dropped << dropped).from_bits(wide.element)
    if exponent_bits < x.element.finfo.nexp:
        bias, size = (1 << exponent_bits - 1) - 1, abs(result)
        size = (size >= 2.0 ** (bias + 1)).pick(np.inf, (size < 2.0 ** (1 - bias)).pick(0, size))
        result = size.map(np.copysign, wide)
    return wide.differs(wide).pick(wide if mantissa_bits else np.inf, result).to(x.element)  # no room for a NaN


@rule("complex", pointwise=True)
def complex_(site: Site, real: Tensor, imag: Tensor) -> Tensor:
    site.of_kind("f", real, imag)
    site.require(real.element.bits >= 32, f"there is no complex<{real.element}>")
    return real.map(ops.COMPLEX, imag, result=element(f"complex<{real.element}>"))


@rule("real", pointwise=True)
def real(site: Site, x: Tensor) -> Tensor:
    site.of_kind("fc", x)
    return x.real if x.kind == "c" else x


@rule("imag", pointwise=True)
def imag(site: Site, x: Tensor) -> Tensor:
    site.of_kind("fc", x)
    return x.imag if x.kind == "c" else x.like(0).spread([], x.shape)
