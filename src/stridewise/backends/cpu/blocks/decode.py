"""One block as vectors: of its integers, its coefficients, or its float32 elements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from stridewise.codegen import Builder, Vec, fma, where
from stridewise.codegen.convert import cast
from stridewise.codegen.target import Target
from stridewise.codegen.vec import type_of
from stridewise.layout.dtypes import BOOL, F16, F32, I8, I32, U8, U32, DType, integer
from stridewise.layout.encodings import Coefficient, Encoding, Integers, Plane

GROUP = 32  # the elements of the smallest block
Part = Sequence[int]  # the numbers of some elements in their block


def float_lanes(target: Target) -> int:
    """At least a byte's worth of single bits. Narrower targets take two registers."""
    return max(target.lanes(F32.itemsize), 8)


def fastest_order(encoding: Encoding, target: Target) -> list[int]:
    """The order in which a group's elements are quickest to decode.

    Several planes are joined while they are bytes. Then shifts can take out every fourth, and none changes its lane.
    """
    if len(encoding.quants.planes) > 1 and float_lanes(target) == GROUP // 4:
        return sorted(range(GROUP), key=lambda element: element % 4)
    return list(range(GROUP))


class Factors(NamedTuple):
    """Vectors of elements. If there is a `scale`, each has yet to be multiplied by what that returns."""

    vectors: Iterable[Vec]
    scale: Callable[[], Vec] | None = None


class Decoder:
    """Emits reads of the block at an address. Every position in the block is a constant, so all of it unrolls."""

    def __init__(self, k: Builder, encoding: Encoding, address: Vec) -> None:
        self._k, self._encoding, self._address = k, encoding, address
        self._lanes = float_lanes(k.target)
        self._looks_up = k.target.has("avx512f") and [plane.width for plane in encoding.quants.planes] in ([4], [4, 1])
        self._products: dict[Coefficient, Vec] = {}  # the address of each group's, once they are worked out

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
            if shared and not (encoding.minimum or self._looks_up):
                yield Factors(self._quants(group, parts), partial(self.scales, parts[0]))
            else:
                yield Factors(self._elements(group, parts))

    def _elements(self, group: Part, parts: list[Part]) -> Iterator[Vec]:
        if self._looks_up:
            return map(self._looked_up, parts)
        return map(self._scaled, self._quants(group, parts), parts)

    def _quants(self, group: Part, parts: list[Part]) -> Iterator[Vec]:
        """As floats. The parts of the group are runs of neighbours, or every fourth element."""
        quants = self._encoding.quants
        if len(quants.planes) == 1:
            words = (self.integers(quants, part, I32, quants.zero) for part in parts)
        elif parts[0][1] == group[1]:
            words = (each.to(I32) for each in self.integers(quants, group, I8, quants.zero).split(self._lanes))
        else:
            fours = self.integers(quants, group, I8, quants.zero).view(I32)
            words = (fours << 24 - bit >> 24 if quants.zero else fours >> bit & 255 for bit in range(0, 32, 8))
        return (each.to(F32) for each in words)

    def _scaled(self, quants: Vec, part: Part) -> Vec:
        if self._encoding.minimum is None:
            return quants * self.scales(part)
        return fma(quants, self.scales(part), self.minima(part))

    def _looked_up(self, part: Part) -> Vec:
        """A vector holds the sixteen values that a nibble can stand for, and a permutation ignores all other bits."""
        k, quants = self._k, self._encoding.quants
        low, *high = quants.planes
        nibbles = self._shifted(low, part, I32).view(I32)

        def look_up(first: int) -> Vec:
            table = self._scaled(k.const(range(first - quants.zero, first - quants.zero + 16), F32), part)
            return k.intrinsic("llvm.x86.avx512.permvar.sf.512", F32, 16, table, nibbles)

        return where(self._is_set(high[0], part, I32), look_up(16), look_up(0)) if high else look_up(0)

    # Coefficients, with a lane for each of some elements

    def scales(self, part: Part) -> Vec:
        return self._spread(self._encoding.scale, part)

    def minima(self, part: Part) -> Vec:
        assert self._encoding.minimum is not None
        return self._spread(self._encoding.minimum, part)

    def _spread(self, coefficient: Coefficient, part: Part) -> Vec:
        k, steps = self._k, coefficient.steps
        if steps is None:
            return self._half(coefficient, len(part))
        if coefficient not in self._products:  # in memory, since a load broadcasts for nothing
            self._products[coefficient] = slot = k.stack(len(steps) * F32.itemsize)
            integers = self.integers(steps, range(len(steps)), I32, steps.zero)
            k.store(self._half(coefficient, len(steps)) * integers.to(F32), slot)
        groups = self._owners(coefficient, part)
        loaded = k.load(self._products[coefficient], groups[0] * F32.itemsize, F32, groups[-1] - groups[0] + 1)
        return loaded.shuffle(group - groups[0] for group in groups)

    def _owners(self, coefficient: Coefficient, part: Part) -> list[int]:
        """For each element, the number of the step that applies to it."""
        return [element * coefficient.groups // len(self._encoding.quants) for element in part]

    def _half(self, coefficient: Coefficient, lanes: int) -> Vec:
        value = cast(self._k.load(self._address, coefficient.byte, F16).splat(lanes), F32)
        return -value if coefficient.negated else value

    # Integers

    def integers(self, integers: Integers, part: Part, dtype: DType, zero: int = 0) -> Vec:
        """Some of them less `zero`, in int8 or int32 lanes."""
        if integers.width == 8:
            return self._bytes(integers.planes[0], part).view(I8).to(dtype) - zero
        low, *others = integers.planes
        total, place = self._field(low, part, dtype, 0), low.width
        for plane in others:
            if plane.width == 1:  # either choice takes off `zero` too
                chosen = where(self._is_set(plane, part, dtype), total.like((1 << place) - zero), -zero)
                total, zero = total + chosen, 0
            else:
                total = total | self._field(plane, part, dtype, place)
            place += plane.width
        return total - zero

    def _field(self, plane: Plane, part: Part, dtype: DType, place: int) -> Vec:
        """A plane's bits, moved to `place`."""
        mask = self._k.const((1 << plane.width) - 1 << place, dtype, len(part))
        return (self._shifted(plane, part, dtype) << place).view(dtype) & mask

    def _shifted(self, plane: Plane, part: Part, dtype: DType) -> Vec:
        """Words in which each lane of `dtype` has its bits lowest. Bytes go in fours, since x86 can't shift one."""
        words = self._bytes(plane, part).to(integer(dtype.itemsize, signed=False)).view(U32)
        return words >> self._k.const([plane.starts[number] % 8 for number in part[:: 4 // dtype.itemsize]], U32)

    def _is_set(self, plane: Plane, part: Part, dtype: DType) -> Vec:
        k, starts = self._k, tuple(plane.starts[number] for number in part)
        if starts == tuple(range(starts[0], starts[0] + len(part))):  # they lie as a mask does
            word = k.load(self._address, starts[0] // 8, integer(len(part) // 8))
            return k.assign(BOOL, len(part), f"bitcast {word} to {type_of(BOOL, len(part))}")
        bits = k.const([1 << start % 8 for start in starts], dtype)
        return self._bytes(plane, part).to(dtype) & bits == bits

    def _bytes(self, plane: Plane, part: Part) -> Vec:
        """For each integer, the byte that has its bits."""
        places = [plane.starts[number] // 8 for number in part]
        first = min(places)
        loaded = self._k.load(self._address, first, U8, 1 << (max(places) - first).bit_length())
        return loaded.shuffle(place - first for place in places)


def _parts(whole: Part, length: int) -> list[Part]:
    return [whole[start : start + length] for start in range(0, len(whole), length)]
