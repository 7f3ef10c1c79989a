"""The fields of a block, in registers. Each follows the `read` of its class in `layout.fields`."""

from __future__ import annotations

from collections.abc import Sequence

from stridewise.codegen import Builder, Vec, concatenate, where
from stridewise.codegen.convert import cast
from stridewise.codegen.target import Target
from stridewise.codegen.vec import type_of
from stridewise.layout import codebooks
from stridewise.layout.dtypes import BOOL, F16, F32, I8, I32, I64, U8, U16, U32, DType, integer
from stridewise.layout.fields import Coefficients, Half, Integers, Lookup, Plane, Quants, Signed, Stepped, Trits

Part = Sequence[int]  # the numbers of some elements of a field


def is_nibble_lookup(quants: Quants) -> bool:
    return isinstance(quants, Lookup) and quants.run == 1 and quants.indices.width == 4


class Fields:
    """Emits reads of the block of `itemsize` bytes at an address, and of no byte outside it."""

    def __init__(self, k: Builder, address: Vec, itemsize: int) -> None:
        self._k, self._address, self._itemsize = k, address, itemsize

    # Vectors. Every position in the block is a constant.

    def quants(self, quants: Quants, part: Part, excess: int = 0) -> Vec:
        """Some neighbours, each plus `excess`, in int8 lanes."""
        match quants:
            case Integers():
                return self.integers(quants, part, I8, excess)
            case Trits():  # a third of 256 is between 85 and 86
                moved = self._bytes([quants.places[n] for n in part]) * self._k.const(
                    [quants.powers[n] for n in part], U8
                )
                return (moved > 85).to(I8) + (moved > 170).to(I8) + (excess - 1)
            case Signed() if quants.signs.codebook is codebooks.SIGNS:  # a bit for each, so they need no table
                [plane], magnitudes = quants.signs.indices.planes, self.quants(quants.magnitudes, part)
                signs = Plane(1, tuple(start + bit for start in plane.starts for bit in range(8)))
                return where(self.is_set(signs, part, I8), excess - magnitudes, magnitudes + excess)
            case Signed():
                return _with_signs(self.quants(quants.magnitudes, part), self.quants(quants.signs, part)) + excess
            case Lookup() if is_nibble_lookup(quants) and _shuffles_bytes(self._k.target):
                table = self._k.const([int(value) + excess for value in quants.codebook.rows.flat], I8)
                return _shuffled(table, self.integers(quants.indices, part, I8))
            case Lookup():
                table, word = self._table(quants, excess), integer(quants.run)
                indices = self._indices(quants.indices, [number // quants.run for number in part[:: quants.run]])
                return concatenate([self._k.load(table, index * quants.run, word) for index in indices]).view(I8)

    def _indices(self, integers: Integers, part: Part) -> list[Vec]:
        """As scalars. Eight that have their bits in several planes are joined in one vector, and read back."""
        if len(integers.planes) == 1 or len(part) < 8:
            return [self._integer(integers, number) for number in part]
        k, slot = self._k, self._k.stack(len(part) * I32.itemsize)
        k.store(self.integers(integers, part, I32), slot)
        return [k.load(slot, number * I32.itemsize, U32).to(I64) for number in range(len(part))]

    def coefficients(self, field: Coefficients, lanes: int) -> Vec:
        """All of them, or the only one in each of `lanes`."""
        match field:
            case Half():
                return cast(self.bits(field).to(U16).view(F16).splat(lanes), F32)
            case Stepped():
                steps = self.integers(field.steps, range(len(field)), I32).to(F32)
                return _stepped(field, self.coefficients(field.base, len(field)), steps)
            case Lookup():
                return concatenate([self.element(field, number) for number in range(len(field))]).splat(lanes)

    def integers(self, integers: Integers, part: Part, dtype: DType, excess: int = 0) -> Vec:
        """Some of them, each plus `excess`, in int8 or int32 lanes."""
        (low, *others), zero = integers.planes, integers.zero - excess
        if integers.signed:
            return self._bytes([low.starts[number] // 8 for number in part]).view(I8).to(dtype) - zero
        total, place = self._plane(low, part, dtype, 0), low.width
        for plane in others:
            if plane.width == 1:  # either choice takes off `zero` too
                chosen = where(self.is_set(plane, part, dtype), total.like((1 << place) - zero), -zero)
                total, zero = total + chosen, 0
            else:
                total = total | self._plane(plane, part, dtype, place)
            place += plane.width
        return total - zero

    def _plane(self, plane: Plane, part: Part, dtype: DType, place: int) -> Vec:
        """A plane's bits, moved to `place`."""
        mask = self._k.const((1 << plane.width) - 1 << place, dtype, len(part))
        return (self.shifted(plane, part, dtype) << place).view(dtype) & mask

    def shifted(self, plane: Plane, part: Part, dtype: DType) -> Vec:
        """Words in which each lane of `dtype` has its bits lowest. Bytes go in fours, since x86 can't shift one."""
        starts, lane = [plane.starts[number] for number in part], integer(dtype.itemsize, signed=False)
        words = self._bytes([start // 8 for start in starts]).to(lane)
        if any(start % 8 + plane.width > 8 for start in starts):
            words = words | self._bytes([(start + plane.width - 1) // 8 for start in starts]).to(lane) << 8
        return words.view(U32) >> self._k.const([start % 8 for start in starts[:: 4 // dtype.itemsize]], U32)

    def is_set(self, plane: Plane, part: Part, dtype: DType) -> Vec:
        k, starts = self._k, tuple(plane.starts[number] for number in part)
        if starts == tuple(range(starts[0], starts[0] + len(part))):  # they lie as a mask does
            word = k.load(self._address, starts[0] // 8, integer(len(part) // 8))
            return k.assign(BOOL, len(part), f"bitcast {word} to {type_of(BOOL, len(part))}")
        bits = k.const([1 << start % 8 for start in starts], dtype)
        return self._bytes([start // 8 for start in starts]).to(dtype) & bits == bits

    def _bytes(self, places: Sequence[int]) -> Vec:
        count = 1 << (max(places) - min(places)).bit_length()
        if count > self._itemsize:
            return concatenate([self._bytes(half) for half in (places[: len(places) // 2], places[len(places) // 2 :])])
        first = min(*places, self._itemsize - count)
        return self._k.load(self._address, first, U8, count).shuffle(place - first for place in places)

    # Scalars. A position that is known only at run time finds its bits through a table.

    def element(self, field: Quants | Coefficients, number: Vec | int) -> Vec:
        """As a float32."""
        k = self._k
        match field:
            case Integers():
                value = self._integer(field, number)
                return (value.to(I8) if field.signed else value - field.zero).to(F32)
            case Trits():
                byte = k.load(self._address, self._entry(field.places, number), U8).to(I64)
                return (((byte * self._entry(field.powers, number) & 255) * 3 >> 8) - 1).to(F32)
            case Lookup():
                dtype, shift = field.codebook.rows.dtype, field.run.bit_length() - 1
                place = self._integer(field.indices, number >> shift) * field.run + (number & field.run - 1)
                return k.load(self._table(field), place * dtype.itemsize, dtype).to(F32)
            case Signed():
                return self.element(field.magnitudes, number) * self.element(field.signs, number)
            case Half():
                return self.coefficients(field, 1)
            case Stepped():
                return _stepped(field, self.element(field.base, 0), self.element(field.steps, number))

    def bits(self, field: Half) -> Vec:
        """As an int64."""
        return self._integer(field.bits, 0)

    def _integer(self, integers: Integers, number: Vec | int) -> Vec:
        """The bits alone, as an int64."""
        k, parts, place = self._k, [], 0
        for plane in integers.planes:
            start = self._entry(plane.starts, number)
            if isinstance(start, int):
                word = k.load(self._address, start >> 3, U8 if start % 8 + plane.width <= 8 else U16).to(I64)
            else:
                low, high = (k.load(self._address, bit >> 3, U8).to(I64) for bit in (start, start + plane.width - 1))
                word = high << 8 | low
            parts.append((word >> (start & 7) & (1 << plane.width) - 1) << place)
            place += plane.width
        return sum(parts[1:], parts[0])

    def _entry(self, values: tuple[int, ...], number: Vec | int) -> Vec | int:
        if isinstance(number, int):
            return values[number]
        table = self._k.table(f"{hash(values) % 2**64:x}", values, U16)  # that of integers is the same in every process
        return self._k.load(table, number * U16.itemsize, U16).to(I64)

    def _table(self, lookup: Lookup, excess: int = 0) -> Vec:
        """Whole rows are its items, which keeps the text of the module short."""
        k, name, rows = self._k, f"{lookup.codebook.name}.{excess}", lookup.codebook.rows
        if rows.dtype == F32:
            return k.table(name, rows.view(I32).ravel().tolist(), I32)
        word = integer(lookup.run)
        return k.table(name, (rows.astype(I32) + excess).astype(I8).view(word).ravel().tolist(), word)


class SideBySide(Fields):
    """Vectors of quants whose lower half is from one block, and whose upper half is from another."""

    def __init__(self, lower: Fields, upper: Fields) -> None:
        self._k, self._lower, self._upper = lower._k, lower, upper

    def quants(self, quants: Quants, part: Part, excess: int = 0) -> Vec:
        if isinstance(quants, Integers) or (is_nibble_lookup(quants) and _shuffles_bytes(self._k.target)):
            return super().quants(quants, part, excess)
        half = part[: len(part) // 2]
        return concatenate([block.quants(quants, half, excess) for block in (self._lower, self._upper)])

    def _bytes(self, places: Sequence[int]) -> Vec:
        half = len(places) // 2
        return concatenate([self._lower._bytes(places[:half]), self._upper._bytes(places[half:])])


def _stepped(field: Stepped, base: Vec, steps: Vec) -> Vec:
    steps = steps if field.factor == 1 else steps * field.factor
    return base * (steps + field.offset if field.offset else steps)


def _shuffles_bytes(target: Target) -> bool:
    return target.has("ssse3") or target.has("neon")


def _shuffled(table: Vec, indices: Vec) -> Vec:
    """For each index, that one of sixteen bytes."""
    k = table.k
    if k.target.has("avx2"):
        return k.intrinsic("llvm.x86.avx2.pshuf.b", I8, 32, concatenate([table, table]), indices)
    name = "llvm.aarch64.neon.tbl1.v16i8" if k.target.has("neon") else "llvm.x86.ssse3.pshuf.b.128"
    return concatenate([k.intrinsic(name, I8, 16, table, each) for each in indices.split(16)])


def _with_signs(magnitudes: Vec, signs: Vec) -> Vec:
    if magnitudes.k.target.has("avx2"):
        return magnitudes.k.intrinsic("llvm.x86.avx2.psign.b", I8, 32, magnitudes, signs)
    return where(signs < 0, -magnitudes, magnitudes)
