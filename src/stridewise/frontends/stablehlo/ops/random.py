"""Random numbers. The specification leaves their exact values to the implementation."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from stridewise.frontends.stablehlo.site import Site, rule
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import unsigned
from stridewise.symbolic.guards import at_least, equal
from stridewise.symbolic.indexing import unit
from stridewise.symbolic.sizes import Shape, ceil_divide, product

_U64 = unsigned(64)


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
    """The state is a key and a counter. Words are dealt out as XLA does on a CPU, so a seed gives the same bits."""
    algorithm, of = site.choice("rng_algorithm", "DEFAULT", "THREE_FRY", "PHILOX"), site.result(1).element
    lengths = [(2,)] if algorithm == "THREE_FRY" else [(2,), (3,)]
    site.require(state.element == _U64 and state.shape in lengths, "the state must be a key and a counter, in ui64")
    site.require(of.kind in "iuf", f"it can't make {of}")
    key, low = state.at(0, 0), state.at(0, 1)
    is_wide = of.bits == 64
    if algorithm == "THREE_FRY":
        blocks = _Blocks(site, shape or (1,), 1 if is_wide else 2, _paired_axis(site, shape or (1,)))
        words = _three_fry(key, low + blocks.numbers)
    else:
        blocks = _Blocks(site, (product(shape),), 2 if is_wide else 4, 0)
        high = state.at(0, 2) if state.shape == (3,) else key
        words = _philox(key, counter := low + blocks.numbers, high + (counter < low).to(_U64))
    bits = blocks.dealt([a.to(_U64) | b.to(_U64) << 32 for a, b in zip(words[::2], words[1::2])] if is_wide else words)
    place, after = Tensor.iota(site.b, state.shape, 0), low + product(blocks.numbers.shape)
    following = place.equals(1).pick(after, state + (place.equals(2) & (after < low)).to(_U64))
    return [following, bits.to(unsigned(of.bits)).from_bits(of).reshape(shape)]


def _paired_axis(site: Site, shape: Shape) -> int:
    """The first that is even, or else the longest."""
    if site.b.assuming:
        return 0
    decide, axes = site.b.guards.decide, range(len(shape))
    even = (axis for axis in axes if decide(equal(shape[axis] % 2, 0)))
    longest = (axis for axis in axes if all(decide(at_least(shape[axis], n)) for n in shape))
    return next(itertools.chain(even, longest))


class _Blocks:
    """A tensor that is made in blocks of `length` elements along an axis. `numbers` counts the blocks."""

    def __init__(self, site: Site, shape: Shape, length: int, axis: int) -> None:
        self._shape, self._axis = shape, axis
        counts = site.b.extents([ceil_divide(n, length) if a == axis else n for a, n in enumerate(shape)])
        self.numbers = Tensor.iota(site.b, (product(counts),), 0).reshape(counts).to(_U64)

    def dealt(self, words: Sequence[Tensor]) -> Tensor:
        first, axis, rank = words[0], self._axis, len(self._shape)
        whole = [n * len(words) if a == axis else n for a, n in enumerate(first.shape)]
        result = first.holding(first.b.place(first.element.dtype, tuple(whole)))
        steps = [len(words) if a == axis else 1 for a in range(rank)]
        for i, word in enumerate(words):
            start = [i * one for one in unit(axis, rank)]
            result = result.updated(result.box(start, first.shape, steps), word)
        return result.box([0] * rank, self._shape)


# Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011)


def _halves(*words: Tensor) -> list[Tensor]:
    return [(word >> shift).to(unsigned(32)) for word in words for shift in (0, 32)]


def _three_fry(key: Tensor, counter: Tensor) -> list[Tensor]:
    """Threefry-2x32, with 20 rounds."""
    k0, k1, x0, x1 = _halves(key, counter)
    keys = k0, k1, k0 ^ k1 ^ 0x1BD11BDA
    x0, x1 = x0 + k0, x1 + k1
    for n in range(1, 6):
        for rotation in (13, 15, 26, 6) if n % 2 else (17, 29, 16, 24):
            x0 = x0 + x1
            x1 = (x1 << rotation | x1 >> 32 - rotation) ^ x0
        x0, x1 = x0 + keys[n % 3], x1 + keys[(n + 1) % 3] + n
    return [x0, x1]


def _philox(key: Tensor, low: Tensor, high: Tensor) -> list[Tensor]:
    """Philox-4x32, with 10 rounds."""
    k0, k1, x0, x1, x2, x3 = _halves(key, low, high)
    for _ in range(10):
        low0, high0, low2, high2 = _halves(x0.to(_U64) * 0xD2511F53, x2.to(_U64) * 0xCD9E8D57)
        x0, x1, x2, x3 = high2 ^ x1 ^ k0, low2, high0 ^ x3 ^ k1, low0
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return [x0, x1, x2, x3]
