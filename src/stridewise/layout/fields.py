"""The fields of a quantised block: sequences of numbers, each told by where its bits lie and what they stand for.

`read` takes bytes of shape (blocks, itemsize), and defines what a field means. The kernels follow it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]


@dataclass(frozen=True)
class Plane:
    """`width` bits of each of some integers, within two bytes. `starts` count bits from the start of the block."""

    width: int
    starts: tuple[int, ...]

    def __add__(self, other: Plane) -> Plane:
        return Plane(self.width, self.starts + other.starts)

    def read(self, blocks: Bytes) -> NDArray[np.int32]:
        starts = np.array(self.starts, np.int32)
        low, high = (blocks[:, bit // 8].astype(np.int32) for bit in (starts, starts + self.width - 1))
        return (high << 8 | low) >> starts % 8 & (1 << self.width) - 1


def plane(byte: int, count: int, width: int, run: int = 1, shift: int = 0) -> Plane:
    """`run` integers lie in as many bytes, the next `run` in the next bits of those, and so on until they are full."""
    starts = []
    for number in range(count):
        filled, bit = divmod(number // run * width, 8)
        starts.append(8 * (byte + filled * run + number % run) + bit + shift)
    return Plane(width, tuple(starts))


def records(byte: int, count: int, size: int, width: int, *bits: int) -> Plane:
    """In each of `count` records of `size` bytes, an integer starts at each of `bits`."""
    return Plane(width, tuple(8 * (byte + number * size) + bit for number in range(count) for bit in bits))


@dataclass(frozen=True)
class Integers:
    """The bits of `planes`, lowest first, less `zero`. Only whole bytes are ever `signed`."""

    planes: tuple[Plane, ...]
    zero: int = 0
    signed: bool = False

    def __len__(self) -> int:
        return len(self.planes[0].starts)

    @property
    def width(self) -> int:
        return sum(each.width for each in self.planes)

    @property
    def bounds(self) -> tuple[int, int]:
        return (-128, 127) if self.signed else (-self.zero, (1 << self.width) - 1 - self.zero)

    def read(self, blocks: Bytes) -> Any:
        places = itertools.accumulate((each.width for each in self.planes), initial=0)
        total: Any = np.sum([each.read(blocks) << place for each, place in zip(self.planes, places)], 0, np.int32)
        return total.astype(np.int8) if self.signed else total - self.zero


def bits(*planes: Plane, zero: int = 0, signed: bool = False) -> Integers:
    return Integers(planes, zero, signed)


@dataclass(frozen=True)
class Trits:
    """-1, 0 or 1. A byte is a fraction of 256 with five digits in base 3: multiplying by a power brings one first."""

    places: tuple[int, ...]  # the byte of each
    powers: tuple[int, ...]
    bounds = -1, 1

    def __len__(self) -> int:
        return len(self.places)

    def __add__(self, other: Trits) -> Trits:
        return Trits(self.places + other.places, self.powers + other.powers)

    def read(self, blocks: Bytes) -> Any:
        return (blocks[:, self.places] * np.array(self.powers) % 256 * 3 >> 8) - 1


def trits(byte: int, run: int, digits: int) -> Trits:
    """The first digit of each of `run` bytes, then the second of each, and so on."""
    return Trits(tuple(range(byte, byte + run)) * digits, tuple(3 ** (n // run) for n in range(run * digits)))


@dataclass(frozen=True)
class Codebook:
    """A table whose rows are runs of quants, or single scales. It is made when it is first needed."""

    name: str
    make: Callable[[], NDArray[Any]]

    @cached_property
    def rows(self) -> NDArray[Any]:
        table = self.make()
        return table.reshape(len(table), -1)


@dataclass(frozen=True)
class Lookup:
    """Each index stands for a row of the codebook."""

    codebook: Codebook
    indices: Integers

    def __len__(self) -> int:
        return len(self.indices) * self.run

    @property
    def run(self) -> int:
        return int(self.codebook.rows.shape[1])

    @property
    def bounds(self) -> tuple[int, int]:
        return int(self.codebook.rows.min()), int(self.codebook.rows.max())

    def read(self, blocks: Bytes) -> Any:
        return self.codebook.rows[self.indices.read(blocks)].reshape(len(blocks), -1)


@dataclass(frozen=True)
class Signed:
    """Magnitudes, each times 1 or -1."""

    magnitudes: Lookup
    signs: Lookup

    def __len__(self) -> int:
        return len(self.magnitudes)

    @property
    def bounds(self) -> tuple[int, int]:
        return -self.magnitudes.bounds[1], self.magnitudes.bounds[1]

    def read(self, blocks: Bytes) -> Any:
        return self.magnitudes.read(blocks) * self.signs.read(blocks)


@dataclass(frozen=True)
class Half:
    """One float16."""

    bits: Integers

    def __len__(self) -> int:
        return 1

    def read(self, blocks: Bytes) -> Any:
        return self.bits.read(blocks).astype(np.uint16).view(np.float16).astype(np.float32)


def half(byte: int) -> Half:
    return Half(bits(plane(byte, 1, 16)))


@dataclass(frozen=True)
class Stepped:
    """``base * (step * factor + offset)`` for each step."""

    base: Half
    steps: Integers
    factor: float = 1
    offset: float = 0

    def __len__(self) -> int:
        return len(self.steps)

    def read(self, blocks: Bytes) -> Any:
        steps = self.steps.read(blocks).astype(np.float32) * self.factor
        return self.base.read(blocks) * (steps + self.offset if self.offset else steps)  # -0.0 + 0 is 0.0


Quants: TypeAlias = Integers | Trits | Lookup | Signed  # all of them fit in int8
Coefficients: TypeAlias = Half | Stepped | Lookup  # float32
