"""One block as vectors: of its integers, its coefficients, or its float32 elements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from stridewise.backends.cpu.blocks.fields import Fields, Part, is_nibble_lookup
from stridewise.codegen import Builder, Vec, fma, where
from stridewise.codegen.target import Target
from stridewise.layout.dtypes import F32, I32
from stridewise.layout.encodings import ENCODINGS, Encoding
from stridewise.layout.fields import Coefficients, Integers, Lookup, Quants
from stridewise.layout.formats import BlockType

GROUP = 32  # the elements of the smallest block


def float_lanes(target: Target) -> int:
    """At least a byte's worth of single bits. Narrower targets take two registers."""
    return max(target.lanes(F32.itemsize), 8)


def fastest_order(encoding: Encoding, target: Target) -> list[int]:
    """The order in which a group's elements are quickest to decode.

    Planes are joined, and codebooks read, in bytes. Then shifts can take out every fourth, and none changes its lane.
    """
    if not _is_one_plane(encoding.quants) and float_lanes(target) == GROUP // 4:
        return sorted(range(GROUP), key=lambda element: element % 4)
    return list(range(GROUP))


class Factors(NamedTuple):
    """Vectors of elements. If there is a `scale`, each has yet to be multiplied by what that returns."""

    vectors: Iterable[Vec]
    scale: Callable[[], Vec] | None = None


class Decoder:
    """Emits reads of the block at an address. Every position in the block is a constant, so all of it unrolls."""

    def __init__(self, k: Builder, block_type: BlockType, address: Vec) -> None:
        self._k, self._encoding, self._lanes = k, ENCODINGS[block_type], float_lanes(k.target)
        self.fields = Fields(k, address, block_type.itemsize)
        self._table = _as_table(self._encoding.quants) if k.target.has("avx512f") else None
        self._stored: dict[Coefficients, Vec] = {}  # their address, once they are worked out

    def elements(self) -> Iterator[Vec]:
        """All of them, in order, with the bits that NumPy's dequantisation gives."""
        for group in _parts(range(len(self._encoding.quants)), GROUP):
            yield from self._elements(group, _parts(group, self._lanes))

    def factors(self) -> Iterator[Factors]:
        """Each group in its `fastest_order`. A scale that its vectors share is left out, for their sum to take."""
        encoding = self._encoding
        for group in _parts(range(len(encoding.quants)), GROUP):
            parts = _parts([group[number] for number in fastest_order(encoding, self._k.target)], self._lanes)
            shared = all(self._owners(encoding.scale, part) == self._owners(encoding.scale, parts[0]) for part in parts)
            if shared and not (encoding.minimum or self._table):
                yield Factors(self._quants(group, parts), partial(self.scales, parts[0]))
            else:
                yield Factors(self._elements(group, parts))

    def _elements(self, group: Part, parts: list[Part]) -> Iterator[Vec]:
        if self._table:
            return map(self._looked_up, parts)
        return map(self._scaled, self._quants(group, parts), parts)

    def _quants(self, group: Part, parts: list[Part]) -> Iterator[Vec]:
        """As floats. The parts of the group are runs of neighbours, or every fourth element."""
        quants = self._encoding.quants
        if isinstance(quants, Integers) and _is_one_plane(quants):
            words = (self.fields.integers(quants, part, I32) for part in parts)
        elif parts[0][1] == group[1]:
            words = (each.to(I32) for each in self.fields.quants(quants, group).split(self._lanes))
        else:
            fours, signed = self.fields.quants(quants, group).view(I32), quants.bounds[0] < 0
            words = (fours << 24 - bit >> 24 if signed else fours >> bit & 255 for bit in range(0, 32, 8))
        return (each.to(F32) for each in words)

    def _scaled(self, quants: Vec, part: Part) -> Vec:
        if self._encoding.minimum is None:
            return quants * self.scales(part)
        return fma(quants, self.scales(part), self.minima(part))

    def _looked_up(self, part: Part) -> Vec:
        """A vector holds the sixteen values that a nibble can stand for, and a permutation ignores all other bits."""
        assert self._table is not None
        k, (indices, quants) = self._k, self._table
        low, *high = indices.planes
        nibbles = self.fields.shifted(low, part, I32).view(I32)

        def look_up(first: int) -> Vec:
            table = self._scaled(k.const(quants[first : first + 16], F32), part)
            return k.intrinsic("llvm.x86.avx512.permvar.sf.512", F32, 16, table, nibbles)

        return where(self.fields.is_set(high[0], part, I32), look_up(16), look_up(0)) if high else look_up(0)

    # Coefficients, with a lane for each of some elements

    def scales(self, part: Part) -> Vec:
        return self._spread(self._encoding.scale, part)

    def minima(self, part: Part) -> Vec:
        assert self._encoding.minimum is not None
        return self._spread(self._encoding.minimum, part)

    def _spread(self, field: Coefficients, part: Part) -> Vec:
        k = self._k
        if len(field) == 1:
            return self.fields.coefficients(field, len(part))
        if field not in self._stored:  # in memory, since a load broadcasts for nothing
            self._stored[field] = slot = k.stack(len(field) * F32.itemsize)
            k.store(self.fields.coefficients(field, len(field)), slot)
        owners = self._owners(field, part)
        loaded = k.load(self._stored[field], owners[0] * F32.itemsize, F32, owners[-1] - owners[0] + 1)
        return loaded.shuffle(owner - owners[0] for owner in owners)

    def _owners(self, field: Coefficients, part: Part) -> list[int]:
        """For each element, the number of the coefficient that applies to it."""
        return [element * len(field) // len(self._encoding.quants) for element in part]


def _is_one_plane(quants: Quants) -> bool:
    return isinstance(quants, Integers) and len(quants.planes) == 1


def _as_table(quants: Quants) -> tuple[Integers, Sequence[int]] | None:
    """Indices of four bits, or of four and one, and the quant that each stands for."""
    if isinstance(quants, Lookup) and is_nibble_lookup(quants):
        return quants.indices, quants.codebook.rows.ravel().tolist()
    if isinstance(quants, Integers) and [plane.width for plane in quants.planes] in ([4], [4, 1]):
        return quants, range(-quants.zero, 32 - quants.zero)
    return None


def _parts(whole: Part, length: int) -> list[Part]:
    return [whole[start : start + length] for start in range(0, len(whole), length)]
