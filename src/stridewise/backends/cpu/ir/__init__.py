"""LLVM IR written with Python's operators and ``with`` blocks, and its way to machine code."""

from stridewise.backends.cpu.ir.builder import Builder, Module, Var
from stridewise.backends.cpu.ir.vec import Operand, Vec, concatenate, fma, maximum, minimum, where

__all__ = ["Builder", "Module", "Operand", "Var", "Vec", "concatenate", "fma", "maximum", "minimum", "where"]
