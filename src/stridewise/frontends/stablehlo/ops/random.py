"""Random numbers. The specification leaves their exact values to the implementation."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.frontends.stablehlo.site import Site, rule
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import element, unsigned
from stridewise.graph.sizes import Shape, product

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


@rule("rng")
def rng(site: Site, a: Tensor, b: Tensor, shape: Tensor) -> Tensor:
    normal, of = site.choice("rng_distribution", "UNIFORM", "NORMAL") == "NORMAL", a.element
    site.of_kind("f" if normal else "biuf", site.scalar(a, "a"), site.scalar(b, "b"))

    def draw(a: Any, b: Any) -> list[Any]:
        generator = np.random.default_rng()
        if of.kind != "f":  # an empty interval gives its start
            return [
                generator.integers(
                    a.astype(object), np.maximum(a.astype(object), b.astype(object) - 1), None, a.dtype, True
                )
            ]
        low, high = a.astype(float), b.astype(float)
        if normal:
            return [low + high * generator.standard_normal(a.shape)]
        drawn = (low + (high - low) * generator.random(a.shape)).astype(of.stored).astype(a.dtype)
        return [np.where(drawn < b, drawn, a)]  # rounding may have reached the end

    size = site.shape(shape)
    return site.host(draw, [a.spread([], size), b.spread([], size)], (of, size))[0].rounded()


@rule("rng_bit_generator")
def rng_bit_generator(site: Site, state: Tensor) -> list[Tensor]:
    return _random_bits(site, state, site.static_shape(1))


@rule("@stablehlo.dynamic_rng_bit_generator")
def dynamic_rng_bit_generator(site: Site, state: Tensor, shape: Tensor) -> list[Tensor]:
    return _random_bits(site, state, site.shape(shape, 1))


def _random_bits(site: Site, state: Tensor, shape: Shape) -> list[Tensor]:
    """The state is a key and a counter. Each element takes the low bits of a word of its own."""
    algorithm, of = site.choice("rng_algorithm", "DEFAULT", "THREE_FRY", "PHILOX"), site.result(1).element
    lengths = [(2,)] if algorithm == "THREE_FRY" else [(2,), (3,)]
    site.require(
        state.element == unsigned(64) and state.shape in lengths, "the state must be a key and a counter, in ui64"
    )
    site.require(of.kind in "iuf", f"it can't make {of}")
    count, key = product(shape), state.at(0, 0)
    counters = state.at(0, 1) + Tensor.iota(site.b, (count,), 0).to(state.element)
    if algorithm == "PHILOX":
        [words] = site.host(_philox, [key, counters], (state.element, (count,)))
    else:
        words = _three_fry(key, counters)
    following = Tensor.iota(site.b, state.shape, 0).equals(1).pick(state + count, state)
    return [following, words.to(unsigned(of.bits)).from_bits(of).reshape(shape)]


def _philox(key: Any, counters: Any) -> list[Any]:
    return [np.random.Philox(key=int(key), counter=int(counters[:1].sum())).random_raw(len(counters))]


def _three_fry(key: Tensor, counter: Tensor) -> Tensor:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), on the halves of 64-bit words."""
    half = element("ui32")
    k0, k1, x0, x1 = ((word >> shift).to(half) for word in (key, counter) for shift in (0, 32))
    keys = k0, k1, k0 ^ k1 ^ _PARITY
    x0, x1 = x0 + k0, x1 + k1
    for n in range(1, 6):
        for rotation in _ROTATIONS[(n - 1) % 2]:
            x0 = x0 + x1
            x1 = (x1 << rotation | x1 >> 32 - rotation) ^ x0
        x0, x1 = x0 + keys[n % 3], x1 + keys[(n + 1) % 3] + n
    return x0.to(key.element) | x1.to(key.element) << 32
