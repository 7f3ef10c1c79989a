"""A GPU kernel under construction: its threads, its two kinds of memory, and how threads talk to each other."""

from __future__ import annotations

from typing import Any

from stridewise.backends.cuda.tuning import WIDEST
from stridewise.backends.parameters import value_of
from stridewise.codegen import Builder, Module, Vec
from stridewise.codegen.builder import Int
from stridewise.codegen.target import CUDA
from stridewise.codegen.vec import type_of
from stridewise.layout.dtypes import BOOL, I32, I64, U32, DType, integer
from stridewise.symbolic.sizes import Size

WARP = 32
SECTOR = 32  # bytes, the least that memory moves
THREADS = 256  # in every block
SHARED_LIMIT = 48 << 10  # bytes for a block, on any GPU and with no opting in


class KernelBuilder(Builder):
    """``kernel(parameters)``, for a one-dimensional grid. The parameters are one array of int64s, passed by value."""

    def __init__(self) -> None:
        super().__init__(Module(CUDA), "kernel", ())
        self.module.add(self)
        self.module.declare("shared", f"@shared = external addrspace(3) global [0 x i8], align {WIDEST}")
        self._parameters: set[int] = set()
        self.thread, self.block = (self._special(name) for name in ("tid.x", "ctaid.x"))

    def head(self) -> str:
        parameters = f"ptr byval([{max(self._parameters, default=0) + 1} x i64]) align 8 %parameters"
        # Without a least number of blocks, the assembler spills a few registers to fit one more on a multiprocessor.
        bounds = f'"nvvm.maxntid"="{THREADS}" "nvvm.minctasm"="1"'
        return f"define ptx_kernel void @{self.name}({parameters}) convergent nounwind {bounds}"

    def _special(self, register: str) -> Vec:
        return self.call(f"llvm.nvvm.read.ptx.sreg.{register}", returns=U32).to(I64)

    def size(self, size: Size) -> Vec:
        """A polynomial in the parameters, as a value."""
        return value_of(self, size, self._parameter)

    def _parameter(self, number: int) -> Vec:
        """Loaded at the kernel's start, where LLVM can still name it. That costs no register: it is a constant."""
        if number not in self._parameters:
            self._entry.append(f"%place{number} = getelementptr i64, ptr %parameters, i64 {number}")
            self._entry.append(f"%p{number} = load i64, ptr %place{number}, align 8")
            self._parameters.add(number)
        return Vec(self, I64, 1, f"%p{number}")

    def exit_if(self, condition: Vec) -> None:
        """End this thread. Barriers and shuffles do not wait for threads that have ended."""
        with self.when(condition):
            self.ret()

    # Memory. An access is aligned to its whole size, or else is made a byte at a time.

    def read(self, address: Vec, dtype: DType, lanes: int = 1, aligned: bool = True) -> Vec:
        return self._read(self._global(address), dtype, lanes, aligned)

    def write(self, value: Vec, address: Vec, aligned: bool = True) -> None:
        self._write(value, self._global(address), aligned)

    def load(self, address: Int, offset: Int = 0, dtype: DType = I64, lanes: int = 1, *_: Any, **__: Any) -> Vec:
        """For the tables of the op table. Their addresses are generic ones."""
        pointer = self.define(f"addrspacecast {self.pointer(address, offset)} to ptr addrspace(1)")
        return self._read(f"ptr addrspace(1) {pointer}", dtype, lanes, True)

    def read_shared(self, offset: Vec, dtype: DType, lanes: int = 1) -> Vec:
        return self._read(self._shared(offset), dtype, lanes, True)

    def write_shared(self, value: Vec, offset: Vec) -> None:
        self._write(value, self._shared(offset), True)

    def _global(self, address: Vec) -> str:
        return "ptr addrspace(1) " + self.define(f"inttoptr {address} to ptr addrspace(1)")

    def _shared(self, offset: Vec) -> str:
        return "ptr addrspace(3) " + self.define(f"getelementptr i8, ptr addrspace(3) @shared, {offset}")

    def _read(self, pointer: str, dtype: DType, lanes: int, aligned: bool) -> Vec:
        alignment = dtype.itemsize * lanes if aligned else 1
        return self.assign(dtype, lanes, f"load {type_of(dtype, lanes)}, {pointer}, align {alignment}")

    def _write(self, value: Vec, pointer: str, aligned: bool) -> None:
        self.emit(f"store {value}, {pointer}, align {value.dtype.itemsize * value.lanes if aligned else 1}")

    # Between threads

    def sync_block(self) -> None:
        self.run("llvm.nvvm.barrier0")

    def sync_warp(self) -> None:
        self.run("llvm.nvvm.bar.warp.sync", self._everyone)

    @property
    def _everyone(self) -> Vec:
        return self.const(-1, I32)

    def shuffle(self, value: Vec, lane: Int) -> Vec:
        """The value that another thread of this warp has. `lane` counts modulo 32."""
        if value.dtype == BOOL:
            return self.shuffle(value.to(I32), lane) != 0
        size, source = value.dtype.itemsize, self.int64(lane).to(I32)

        def moved(word: Vec) -> Vec:
            last = self.const(WARP - 1, I32)
            return self.call("llvm.nvvm.shfl.sync.idx.i32", self._everyone, word.to(U32), source, last, returns=U32)

        bits = value.bits(signed=False)
        if size < 8:
            return moved(bits).to(integer(size)).view(value.dtype)
        return (moved(bits >> 32).to(I64) << 32 | moved(bits).to(I64)).view(value.dtype)

    def signal(self, address: Vec) -> None:
        """Set a word that any thread may set or test at any time."""
        self.emit(f"store volatile i64 1, {self._global(address)}, align 8")

    def is_signalled(self, address: Vec) -> Vec:
        return self.assign(I64, 1, f"load volatile i64, {self._global(address)}, align 8") != 0

    def peers(self, key: Vec) -> Vec:
        """A bit for each thread of this warp that has the same int64."""
        return self.call("llvm.nvvm.match.any.sync.i64", self._everyone, key, returns=U32)

    def any_in_warp(self, flag: Vec) -> Vec:
        return self.call("llvm.nvvm.vote.any.sync", self._everyone, flag, returns=BOOL)


def divided(a: Vec, b: Int) -> tuple[Vec, Vec]:
    """The quotient and remainder of int64s that are not negative. LLVM divides in 32 bits when both fit."""
    quotient = a.bits(signed=False).quotient(b.bits(signed=False) if isinstance(b, Vec) else b).view(I64)
    return quotient, a - quotient * b


def ceil_divided(a: Vec, b: int) -> Vec:
    return a if b == 1 else divided(a + (b - 1), b)[0]
