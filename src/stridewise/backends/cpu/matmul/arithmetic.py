"""How each pair of dtypes is multiplied and summed on each target, and in what tiles.

Operands travel as *words*, which are as wide as a sum. A word holds one element, or the two or four narrow integers,
adjacent along K, that one instruction multiplies in pairs and adds up. Every instruction here wraps as int32 does.
None saturates: ``pmaddubsw`` would turn 255 * 127 + 255 * 127 into 32767, so it is not used.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from stridewise.codegen import Vec, fma
from stridewise.codegen.target import Target
from stridewise.layout.dtypes import F32, F64, I8, I16, I32, I64, U8, DType, holds_every, kind


class Tiles(NamedTuple):
    """The sums that stay in registers, and the blocks that stay in each cache."""

    rows: int  # of the microkernel's tile
    vectors: int  # across it, which is the width of a panel
    unpacked_sums: int  # vectors in a tile whose B is read where it lies
    depth_bytes: int  # of a row of A: a tile's rows stay in the first-level cache
    block_bytes: int  # of packed B, which stays in the second


TILES = {
    "avx512": Tiles(6, 4, 16, 4096, 1 << 19),
    "neon": Tiles(6, 4, 16, 2048, 1 << 18),
}
SIXTEEN_REGISTERS = Tiles(6, 2, 8, 4096, 3 << 16)
UNFUSED = Tiles(4, 2, 8, 2048, 1 << 17)  # a product needs a register of its own before it is added

_PAIRS = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}


@dataclass(frozen=True)
class Arithmetic:
    total: DType  # of a sum, and of a word
    left: DType  # of the elements in A's words
    right: DType
    flips: bool = False  # whether B's bytes are moved by 128, to the signedness that the instruction wants

    @staticmethod
    def of(result: DType, left: DType, right: DType, target: Target) -> Arithmetic:
        """For operands whose values are those of the dtypes `left` and `right`."""
        if kind(result) == "f" or result.itemsize == 8:
            total = I64 if kind(result) != "f" else F64 if result == F64 else F32
            return Arithmetic(total, total, total)
        if left.itemsize == right.itemsize == 1:
            if target.has("avx512vnni") or target.has("avxvnni"):
                return Arithmetic(I32, left, U8 if left == I8 else I8, flips=left == right)
            if target.has("dotprod"):
                return Arithmetic(I32, left, left, flips=left != right)
        short = result.itemsize <= 2 or (holds_every(I16, left) and holds_every(I16, right))
        return Arithmetic(I32, I16, I16) if short and target.architecture == "x86_64" else Arithmetic(I32, I32, I32)

    def __str__(self) -> str:
        return str(self.total) if self.group == 1 else f"{self.left} by {self.right} in {self.total}"

    @property
    def size(self) -> int:
        """The bytes in a word."""
        return self.total.itemsize

    @property
    def group(self) -> int:
        """The elements in a word."""
        return self.size // self.left.itemsize

    def tiles(self, target: Target) -> Tiles:
        if target.name in TILES:
            return TILES[target.name]
        return SIXTEEN_REGISTERS if target.fma and self.total != I64 else UNFUSED

    def panel(self, target: Target) -> int:
        """The columns in a panel."""
        return self.tiles(target).vectors * target.lanes(self.size)

    def accumulate(self, total: Vec, a: Vec, b: Vec) -> Vec:
        """`total` plus the product of the words in each lane."""
        k, lanes = total.k, total.lanes
        if self.group == 1:
            return fma(a, b, total)
        if self.group == 2:
            return total + k.intrinsic(f"llvm.x86.{_PAIRS[4 * lanes]}", I32, lanes, a.view(I16), b.view(I16))
        if k.target.architecture == "aarch64":
            name = f"llvm.aarch64.neon.{'sdot' if self.left == I8 else 'udot'}.v4i32.v16i8"
            return k.intrinsic(name, I32, lanes, total, a.view(I8), b.view(I8))
        # Spelt with int32 operands, which every LLVM reads: newer ones upgrade the call.
        unsigned, signed = (a, b) if self.left == U8 else (b, a)
        return k.intrinsic(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", I32, lanes, total, unsigned, signed)


FLIP = 0x80808080  # what a word of zeros becomes when it is flipped
