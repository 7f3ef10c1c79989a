"""LLVM IR written with Python's operators and ``with`` blocks, NumPy's ops in it, and its way to object code."""

from stridewise.codegen.builder import Builder, Module, Var
from stridewise.codegen.vec import Operand, Vec, concatenate, fma, maximum, minimum, where

__all__ = ["Builder", "Module", "Operand", "Var", "Vec", "concatenate", "fma", "maximum", "minimum", "where"]
