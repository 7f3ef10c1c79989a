"""Scalars that go to a kernel as parameters, in the bits of an int64, and so need no copy to the device."""

from __future__ import annotations

from dataclasses import dataclass, replace

from stridewise.codegen import Vec
from stridewise.graph.sources import Field
from stridewise.layout.dtypes import BOOL, I64, DType, integer
from stridewise.loopir.kernel import Affine, Index, Kernel, Load, Term, pruned
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size, Supplied, Symbol


@dataclass(frozen=True)
class Bits(Supplied):
    """The definition of a symbol: so many bytes of host memory, as an integer."""

    address: Size
    nbytes: int


def is_in_object(address: Size) -> bool:
    """Whether it is that of the number inside a scalar object."""
    fields = (symbol.definition for symbol in sizes.symbols_in(address))
    return any(isinstance(field, Field) and field.name == "payload" for field in fields)


def passed(address: Size, dtype: DType) -> Size | None:
    """What is at the address, if that is inside a scalar object."""
    return Symbol("scalar", definition=Bits(address, dtype.itemsize)).size if is_in_object(address) else None


def with_scalars_passed(kernel: Kernel) -> Kernel:
    def changed(term: Term) -> Term:
        bits = isinstance(term, Load) and passed(term.at.base + term.at.offset, term.dtype)
        return Index(term.dtype, Affine(bits, ())) if bits else term

    return pruned(replace(kernel, terms=tuple(map(changed, kernel.terms))))


def from_bits(word: Vec, dtype: DType) -> Vec:
    bits = word if dtype.itemsize == 8 else word.to(integer(dtype.itemsize))
    return bits != 0 if dtype == BOOL else bits.view(dtype)


def to_bits(value: Vec) -> Vec:
    return (value if value.dtype == BOOL else value.bits()).to(I64)
