"""One block as vectors: of its integers, its coefficients, or its float32 elements."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from stridewise.backends.cpu.convert import cast
from stridewise.backends.cpu.ir import Builder, Vec, fma, where
from stridewise.backends.cpu.ir.vec import type_of
from stridewise.backends.cpu.target import Target
from stridewise.layout.dtypes import BOOL, F16, F32, I8, I32, U8, U32, DType, integer
from stridewise.layout.encodings import Coefficient, Encoding, Integers, Plane


def float_lanes(target: Target) -> int:
    """At least a byte's worth of single bits. Narrower targets take two registers."""
    return max(target.lanes(F32.itemsize), 8)


class Decoder:
    """Emits reads of the block at an address. Every position in the block is a constant, so all of it unrolls."""

    def __init__(self, k: Builder, encoding: Encoding, address: Vec) -> None:
        self._k, self._encoding, self._address = k, encoding, address

    def elements(self) -> Iterator[Vec]:
        """All of them, in order, with the bits that NumPy's dequantisation gives."""
        quants, lanes = self._encoding.quants, float_lanes(self._k.target)
        for start in range(0, len(quants), lanes):
            part = range(start, start + lanes)
            yield self._scaled(self.integers(quants, part, I32, quants.zero).to(F32), part)

    def _scaled(self, quants: Vec, part: range) -> Vec:
        if self._encoding.minimum is None:
            return quants * self.scales(part)
        return fma(quants, self.scales(part), self.minima(part))

    # Coefficients, with a lane for each of some elements

    def scales(self, part: range) -> Vec:
        return self._spread(self._scales, part)

    def minima(self, part: range) -> Vec:
        return self._spread(self._minima, part)

    def _spread(self, groups: Vec, part: range) -> Vec:
        if groups.dtype == F16:  # converting a whole vector takes one instruction less than broadcasting afterwards
            return cast(groups.splat(len(part)), F32)
        return groups.shuffle(element * groups.lanes // len(self._encoding.quants) for element in part)

    @cached_property
    def _scales(self) -> Vec:
        return self._by_group(self._encoding.scale)

    @cached_property
    def _minima(self) -> Vec:
        assert self._encoding.minimum is not None
        return self._by_group(self._encoding.minimum)

    def _by_group(self, coefficient: Coefficient) -> Vec:
        half, steps = self._k.load(self._address, coefficient.byte, F16), coefficient.steps
        half = (half.bits() ^ 0x8000).view(F16) if coefficient.negated else half
        if steps is None:
            return half
        return cast(half.splat(len(steps)), F32) * self.integers(steps, range(len(steps)), I32, steps.zero).to(F32)

    # Integers

    def integers(self, integers: Integers, part: range, dtype: DType, zero: int = 0) -> Vec:
        """Some of them less `zero`, in int8 or int32 lanes."""
        if integers.width == 8:
            return self._bytes(integers.planes[0], part).view(I8).to(dtype) - zero
        low, *others = integers.planes
        total, place = self._field(low, part, dtype, 0), low.width
        for plane in others:
            first = plane.starts[part[0]]
            if plane.starts[part.start : part.stop] == tuple(range(first, first + len(part))):
                total, zero = total + where(self._mask(first, len(part)), total.like((1 << place) - zero), -zero), 0
            else:
                total = total | self._field(plane, part, dtype, place)
            place += plane.width
        return total - zero

    def _field(self, plane: Plane, part: range, dtype: DType, place: int) -> Vec:
        """A plane's bits, moved to `place`. Bytes are shifted four at a time, since x86 can't shift one."""
        together = U32.itemsize // dtype.itemsize
        words = self._bytes(plane, part).to(integer(dtype.itemsize, signed=False)).view(U32)
        shifts = self._k.const([plane.starts[number] % 8 for number in part[::together]], U32)
        mask = int.from_bytes([(1 << plane.width) - 1] * together, "little")
        return (((words >> shifts) & mask) << place).view(dtype)

    def _bytes(self, plane: Plane, part: range) -> Vec:
        """For each integer, the byte that has its bits."""
        places = [plane.starts[number] // 8 for number in part]
        first = min(places)
        loaded = self._k.load(self._address, first, U8, 1 << (max(places) - first).bit_length())
        return loaded.shuffle(place - first for place in places)

    def _mask(self, bit: int, lanes: int) -> Vec:
        """Adjacent bits, as a bool in each lane."""
        word = self._k.load(self._address, bit // 8, integer(lanes // 8))
        return self._k.assign(BOOL, lanes, f"bitcast {word} to {type_of(BOOL, lanes)}")
