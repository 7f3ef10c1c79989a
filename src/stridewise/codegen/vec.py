"""Values in LLVM IR: lanes of one dtype, with the operators of the machine.

These are LLVM's semantics, not NumPy's: a shift by the width or a division by zero is undefined here.
The op table builds NumPy's on top.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Protocol, TypeAlias

import numpy as np

from stridewise.codegen.target import Target
from stridewise.layout.dtypes import BOOL, I32, I64, DType, integer, is_half, kind

Operand: TypeAlias = "Vec | int | float"


class Emitter(Protocol):
    """Where a value's instructions go."""

    target: Target

    def define(self, instruction: str) -> str: ...

    def invoke(self, callee: str, returns: str, *args: Vec | str) -> str: ...

    def assign(self, dtype: DType, lanes: int, instruction: str) -> Vec: ...

    def intrinsic(self, name: str, dtype: DType, lanes: int, *args: Vec) -> Vec: ...


@cache
def type_of(dtype: DType, lanes: int = 1) -> str:
    """The LLVM type. One lane is a scalar, a bool is one bit, and a half type is carried as its 16 bits."""
    if dtype == BOOL:
        element = "i1"
    elif kind(dtype) == "f" and not is_half(dtype):
        element = "float" if dtype.itemsize == 4 else "double"
    else:
        element = f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def suffix_of(dtype: DType, lanes: int) -> str:
    """The type as the name of an overloaded intrinsic spells it."""
    element = type_of(dtype).replace("float", "f32").replace("double", "f64")
    return element if lanes == 1 else f"v{lanes}{element}"


def literal(value: float, dtype: DType) -> str:
    if dtype == BOOL:
        return "true" if value else "false"
    if kind(dtype) != "f":
        half_range = 1 << (8 * dtype.itemsize - 1)
        return str((int(value) + half_range) % (2 * half_range) - half_range)
    with np.errstate(over="ignore"):
        rounded = np.array(value, dtype)
    return str(rounded.view(np.int16)) if is_half(dtype) else "0x" + struct.pack(">d", float(rounded)).hex()


def constant(k: Emitter, value: float | Sequence[float], dtype: DType, lanes: int = 1) -> Vec:
    """A number in every lane, or a sequence with a number for each."""
    element = type_of(dtype)
    if isinstance(value, Sequence):
        if len(value) > 1:
            return Vec(k, dtype, len(value), f"<{', '.join(f'{element} {literal(v, dtype)}' for v in value)}>")
        value = value[0]
    text = literal(value, dtype)
    return Vec(k, dtype, lanes, text if lanes == 1 else f"splat ({element} {text})")


def alike(*operands: Operand) -> list[Vec]:
    """The operands with one dtype and one lane count: numbers and scalars are splatted."""
    values = [x for x in operands if isinstance(x, Vec)]
    first, lanes = values[0], max(x.lanes for x in values)
    if any(x.dtype != first.dtype for x in values):
        raise TypeError(f"mixed dtypes: {', '.join(str(x.dtype) for x in values)}")
    return [x.splat(lanes) if isinstance(x, Vec) else constant(first.k, x, first.dtype, lanes) for x in operands]


def _binary(signed: str = "", unsigned: str = "", floats: str = "", flip: bool = False) -> Callable[..., Vec]:
    instructions = {"i": signed, "u": unsigned or signed, "b": unsigned or signed, "f": floats}

    def method(self: Vec, other: Operand) -> Vec:
        a, b = alike(other, self) if flip else alike(self, other)
        instruction = instructions[kind(a.dtype)]
        if not instruction or is_half(a.dtype):
            raise TypeError(f"no instruction like {signed or floats} for {a.dtype}")
        return a.k.assign(BOOL if "cmp" in instruction else a.dtype, a.lanes, f"{instruction} {a}, {b.name}")

    return method


class Vec:
    """Lanes of one dtype. Python numbers and one-lane values are splatted; mixing dtypes is an error."""

    __slots__ = ("dtype", "k", "lanes", "name", "scalar")

    def __init__(self, k: Emitter, dtype: DType, lanes: int, name: str, scalar: Vec | None = None) -> None:
        self.k, self.dtype, self.lanes, self.name = k, dtype, lanes, name
        self.scalar = scalar  # what every lane holds, if this is a splat

    __add__ = __radd__ = _binary("add", floats="fadd")
    __mul__ = __rmul__ = _binary("mul", floats="fmul")
    __sub__, __rsub__ = _binary("sub", floats="fsub"), _binary("sub", floats="fsub", flip=True)
    __truediv__, __rtruediv__ = _binary(floats="fdiv"), _binary(floats="fdiv", flip=True)
    quotient, remainder = _binary("sdiv", "udiv"), _binary("srem", "urem")  # both round towards zero
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __xor__ = __rxor__ = _binary("xor")
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", flip=True)
    __rshift__, __rrshift__ = _binary("ashr", "lshr"), _binary("ashr", "lshr", flip=True)
    __lt__, __le__ = _binary("icmp slt", "icmp ult", "fcmp olt"), _binary("icmp sle", "icmp ule", "fcmp ole")
    __gt__, __ge__ = _binary("icmp sgt", "icmp ugt", "fcmp ogt"), _binary("icmp sge", "icmp uge", "fcmp oge")
    __eq__ = _binary("icmp eq", floats="fcmp oeq")  # type: ignore[assignment]
    __ne__ = _binary("icmp ne", floats="fcmp une")  # type: ignore[assignment]

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a Vec has no value until the code runs: use where() or Builder.when()")

    def __neg__(self) -> Vec:
        return self.k.assign(self.dtype, self.lanes, f"fneg {self}") if kind(self.dtype) == "f" else 0 - self

    def __invert__(self) -> Vec:
        return self ^ -1

    def __abs__(self) -> Vec:
        if kind(self.dtype) == "f":
            return self.apply("fabs")
        return where(self < 0, -self, self) if kind(self.dtype) == "i" else self

    def __getitem__(self, lane: int | Vec) -> Vec:
        if self.lanes == 1:
            return self
        return self.k.assign(
            self.dtype, 1, f"extractelement {self}, {lane if isinstance(lane, Vec) else f'i32 {lane}'}"
        )

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    @property
    def is_constant(self) -> bool:
        return not self.name.startswith(("%", "ptrtoint"))

    @property
    def number(self) -> float | None:
        """The value of a constant that is the same in every lane; otherwise None."""
        if not self.is_constant or self.name.startswith(("<", "poison")):
            return None
        text = self.name.rstrip(")").rpartition(" ")[2]
        if self.dtype == BOOL:
            return text == "true"
        if text.startswith("0x"):
            return float(struct.unpack(">d", bytes.fromhex(text[2:]))[0])
        value = np.array(int(text), integer(self.dtype.itemsize)).view(self.dtype)
        return float(value) if is_half(self.dtype) else int(value)

    def like(self, value: float) -> Vec:
        return constant(self.k, value, self.dtype, self.lanes)

    def apply(self, intrinsic: str, *others: Operand) -> Vec:
        """Call ``llvm.<intrinsic>``, whose operands and result all have one type."""
        args = alike(self, *others)
        lanes = args[0].lanes
        return self.k.intrinsic(f"llvm.{intrinsic}.{suffix_of(self.dtype, lanes)}", self.dtype, lanes, *args)

    def view(self, dtype: DType) -> Vec:
        """The same bits as another dtype, in as many lanes as they fill."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        if type_of(dtype, lanes) == self.type:
            return Vec(self.k, dtype, lanes, self.name)
        return self.k.assign(dtype, lanes, f"bitcast {self} to {type_of(dtype, lanes)}")

    def bits(self, signed: bool = True) -> Vec:
        return self.view(integer(self.dtype.itemsize, signed))

    def to(self, dtype: DType) -> Vec:
        """Convert as C does. A float that the integer type can't hold gives some value. Not for half types."""
        old, new = kind(self.dtype), kind(dtype)
        if dtype == self.dtype:
            return self
        if is_half(dtype) or is_half(self.dtype):
            raise TypeError("half types are converted by convert.cast")
        if new == "b":
            return self != 0
        if old == "f":
            wider = dtype.itemsize > self.dtype.itemsize
            instruction = {"f": "fpext" if wider else "fptrunc", "i": "fptosi", "u": "fptoui"}[new]
        elif new == "f":
            instruction = "sitofp" if old == "i" else "uitofp"
        elif old == "b" or dtype.itemsize > self.dtype.itemsize:
            instruction = "sext" if old == "i" else "zext"
        else:
            instruction = "trunc" if dtype.itemsize < self.dtype.itemsize else "bitcast"
        result = self.k.assign(dtype, self.lanes, f"{instruction} {self} to {type_of(dtype, self.lanes)}")
        return result.frozen() if old == "f" != new else result

    def frozen(self) -> Vec:
        """The same value, but never poison, and of an origin that LLVM does not look into."""
        return self.k.assign(self.dtype, self.lanes, f"freeze {self}")

    def abreast(self) -> Vec:
        """The same floats, but no register of them may be used until all are ready. It takes no instruction.

        Four registers are meant as four chains that hide each other's latency. To save registers, LLVM would finish
        one chain before it starts the next, and a core looks too few instructions ahead to overlap them again.
        """
        k, lanes = self.k, self.k.target.lanes(self.dtype.itemsize)
        if k.target.architecture != "x86_64" or self.lanes not in (2 * lanes, 4 * lanes):
            return self
        parts = self.split(lanes)
        types = f"{{{', '.join(part.type for part in parts)}}}"
        operands = ",".join(["=v"] * len(parts) + [str(n) for n in range(len(parts))])
        tied = k.define(f'call {types} asm "", "{operands}"({", ".join(map(str, parts))}) nounwind memory(none)')
        parts = [k.assign(self.dtype, lanes, f"extractvalue {types} {tied}, {n}") for n in range(len(parts))]
        return concatenate(parts)

    def splat(self, lanes: int) -> Vec:
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"mixed lane counts: {self.lanes} and {lanes}")
        if self.is_constant:
            return Vec(self.k, self.dtype, lanes, f"splat ({self})", self)
        first = Vec(self.k, self.dtype, lanes, "poison").with_lane(0, self)
        mask = f"<{lanes} x i32> zeroinitializer"
        return Vec(
            self.k, self.dtype, lanes, self.k.define(f"shufflevector {first}, {first.type} poison, {mask}"), self
        )

    def with_lane(self, lane: int | Vec, value: Vec) -> Vec:
        if self.lanes == 1:
            return value
        index = lane if isinstance(lane, Vec) else f"i32 {lane}"
        return self.k.assign(self.dtype, self.lanes, f"insertelement {self}, {value}, {index}")

    def shuffle(self, picks: Iterable[int], other: Vec | None = None) -> Vec:
        """The lanes numbered in `picks`; those of `other` are numbered on from this one's."""
        picks = list(picks)
        if len(picks) == 1:
            return self[picks[0]] if other is None or picks[0] < self.lanes else other[picks[0] - self.lanes]
        if self.lanes == 1:
            return self.splat(2).with_lane(1, self if other is None else other).shuffle(picks)
        second = f"{self.type} poison" if other is None else other
        return self.k.assign(self.dtype, len(picks), f"shufflevector {self}, {second}, {constant(self.k, picks, I32)}")

    def split(self, lanes: int) -> list[Vec]:
        """Cut into pieces of `lanes` lanes."""
        return (
            [self] if lanes == self.lanes else [self.shuffle(range(i, i + lanes)) for i in range(0, self.lanes, lanes)]
        )

    def any(self) -> Vec:
        if self.lanes == 1:
            return self
        return self.k.intrinsic(f"llvm.vector.reduce.or.{suffix_of(BOOL, self.lanes)}", BOOL, 1, self)

    def first(self) -> Vec:
        """The number of the first true lane, as an int64. There must be one."""
        wide = f"i{self.lanes}"
        bits = self.k.define(f"bitcast {self} to {wide}")
        count = self.k.invoke(f"llvm.cttz.{wide}", wide, f"{wide} {bits}", "i1 true")
        cast = "zext" if self.lanes < 64 else "trunc" if self.lanes > 64 else "bitcast"
        return self.k.assign(I64, 1, f"{cast} {wide} {count} to i64")


def concatenate(parts: Sequence[Vec]) -> Vec:
    """The lanes of a power-of-two number of equal vectors, as one."""
    while len(parts) > 1:
        parts = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def where(condition: Vec, a: Operand, b: Operand) -> Vec:
    x, y = alike(a, b)
    lanes = max(condition.lanes, x.lanes)
    hint = ", !unpredictable !{}" * (lanes == 1)  # or LLVM makes a branch of it, to skip a load
    return x.k.assign(x.dtype, lanes, f"select {condition}, {x.splat(lanes)}, {y.splat(lanes)}{hint}")


def fma(a: Operand, b: Operand, c: Operand) -> Vec:
    """``a * b + c``: rounded once where the target has the instruction, twice elsewhere."""
    x, y, z = alike(a, b, c)
    return x.apply("fma", y, z) if x.k.target.fma and kind(x.dtype) == "f" else x * y + z


def minimum(a: Operand, b: Operand) -> Vec:
    """The lesser, or `b` if either is NaN: one instruction on x86."""
    x, y = alike(a, b)
    return where(x < y, x, y)


def maximum(a: Operand, b: Operand) -> Vec:
    """The greater, or `b` if either is NaN: one instruction on x86."""
    x, y = alike(a, b)
    return where(x > y, x, y)
