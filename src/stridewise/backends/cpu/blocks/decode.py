"""One block as vectors: of its integers, its coefficients, or its float32 elements."""

from __future__ import annotations

from collections.abc import Iterator

from stridewise.backends.cpu.convert import cast
from stridewise.backends.cpu.ir import Builder, Vec, fma, where
from stridewise.backends.cpu.ir.vec import type_of
from stridewise.backends.cpu.target import Target
from stridewise.layout.dtypes import BOOL, F16, F32, I8, I32, U8, U32, DType, integer
from stridewise.layout.encodings import Coefficient, Encoding, Integers, Plane

GROUP = 32  # the elements of the smallest block


def float_lanes(target: Target) -> int:
    """At least a byte's worth of single bits. Narrower targets take two registers."""
    return max(target.lanes(F32.itemsize), 8)


class Decoder:
    """Emits reads of the block at an address. Every position in the block is a constant, so all of it unrolls."""

    def __init__(self, k: Builder, encoding: Encoding, address: Vec) -> None:
        self._k, self._encoding, self._address = k, encoding, address
        self._products: dict[Coefficient, Vec] = {}  # the address of each group's, once they are worked out

    def elements(self) -> Iterator[Vec]:
        """All of them, in order, with the bits that NumPy's dequantisation gives."""
        quants, lanes = self._encoding.quants, float_lanes(self._k.target)
        for part in _parts(range(len(quants)), GROUP):
            if self._k.target.has("avx512f") and [plane.width for plane in quants.planes] in ([4], [4, 1]):
                yield from (self._looked_up(each) for each in _parts(part, lanes))
                continue
            if len(quants.planes) == 1:
                vectors = [self.integers(quants, each, I32, quants.zero) for each in _parts(part, lanes)]
            else:  # planes are cheaper to join while they are bytes
                vectors = self.integers(quants, part, I8, quants.zero).split(lanes)
            for each, vector in zip(_parts(part, lanes), vectors):
                yield self._scaled(vector.to(I32).to(F32), each)

    def _scaled(self, quants: Vec, part: range) -> Vec:
        if self._encoding.minimum is None:
            return quants * self.scales(part)
        return fma(quants, self.scales(part), self.minima(part))

    def _looked_up(self, part: range) -> Vec:
        """A vector holds the sixteen values that a nibble can stand for, and a permutation ignores all other bits."""
        k, quants = self._k, self._encoding.quants
        low, *high = quants.planes
        nibbles = self._shifted(low, part, I32).view(I32)

        def look_up(first: int) -> Vec:
            table = self._scaled(k.const(range(first - quants.zero, first - quants.zero + 16), F32), part)
            return k.intrinsic("llvm.x86.avx512.permvar.sf.512", F32, 16, table, nibbles)

        return where(self._is_set(high[0], part, I32), look_up(16), look_up(0)) if high else look_up(0)

    # Coefficients, with a lane for each of some elements

    def scales(self, part: range) -> Vec:
        return self._spread(self._encoding.scale, part)

    def minima(self, part: range) -> Vec:
        assert self._encoding.minimum is not None
        return self._spread(self._encoding.minimum, part)

    def _spread(self, coefficient: Coefficient, part: range) -> Vec:
        k, steps = self._k, coefficient.steps
        if steps is None:
            return self._half(coefficient, len(part))
        if coefficient not in self._products:  # in memory, since a load broadcasts for nothing
            self._products[coefficient] = slot = k.stack(len(steps) * F32.itemsize)
            integers = self.integers(steps, range(len(steps)), I32, steps.zero)
            k.store(self._half(coefficient, len(steps)) * integers.to(F32), slot)
        groups = [element * len(steps) // len(self._encoding.quants) for element in part]
        loaded = k.load(self._products[coefficient], groups[0] * F32.itemsize, F32, groups[-1] - groups[0] + 1)
        return loaded.shuffle(group - groups[0] for group in groups)

    def _half(self, coefficient: Coefficient, lanes: int) -> Vec:
        value = cast(self._k.load(self._address, coefficient.byte, F16).splat(lanes), F32)
        return -value if coefficient.negated else value

    # Integers

    def integers(self, integers: Integers, part: range, dtype: DType, zero: int = 0) -> Vec:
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

    def _field(self, plane: Plane, part: range, dtype: DType, place: int) -> Vec:
        """A plane's bits, moved to `place`."""
        mask = self._k.const((1 << plane.width) - 1 << place, dtype, len(part))
        return (self._shifted(plane, part, dtype) << place).view(dtype) & mask

    def _shifted(self, plane: Plane, part: range, dtype: DType) -> Vec:
        """Words in which each lane of `dtype` has its bits lowest. Bytes go in fours, since x86 can't shift one."""
        words = self._bytes(plane, part).to(integer(dtype.itemsize, signed=False)).view(U32)
        return words >> self._k.const([plane.starts[number] % 8 for number in part[:: 4 // dtype.itemsize]], U32)

    def _is_set(self, plane: Plane, part: range, dtype: DType) -> Vec:
        k, starts = self._k, plane.starts[part.start : part.stop]
        if starts == tuple(range(starts[0], starts[0] + len(part))):  # they lie as a mask does
            word = k.load(self._address, starts[0] // 8, integer(len(part) // 8))
            return k.assign(BOOL, len(part), f"bitcast {word} to {type_of(BOOL, len(part))}")
        bits = k.const([1 << start % 8 for start in starts], dtype)
        return self._bytes(plane, part).to(dtype) & bits == bits

    def _bytes(self, plane: Plane, part: range) -> Vec:
        """For each integer, the byte that has its bits."""
        places = [plane.starts[number] // 8 for number in part]
        first = min(places)
        loaded = self._k.load(self._address, first, U8, 1 << (max(places) - first).bit_length())
        return loaded.shuffle(place - first for place in places)


def _parts(whole: range, length: int) -> list[range]:
    return [whole[start : start + length] for start in range(0, len(whole), length)]
