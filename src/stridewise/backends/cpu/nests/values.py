"""The values of a nest's terms, variables and sizes, at one place in a function."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.backends.cpu.nests.unit import Function
from stridewise.backends.parameters import computed
from stridewise.codegen import Vec
from stridewise.codegen.builder import Var
from stridewise.layout.dtypes import integer, is_half
from stridewise.loopir.kernel import Constant
from stridewise.loopir.statements import Variable
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Atom, Size, Symbol


class Values:
    """A key is a term's number, a symbol or a variable. What is not `known` here comes from `outer`."""

    def __init__(self, function: Function, outer: Values | None = None) -> None:
        self.function, self.k, self.nest, self.outer = function, function.k, function.unit.nest, outer
        self.known: dict[object, Vec] = {}
        self.variables: dict[Variable, Var] = {}

    def __getitem__(self, key: Any) -> Vec:
        if key in self.known:
            return self.known[key]
        if key in self.variables:
            return self.variables[key].value
        if isinstance(key, int) and isinstance(term := self.nest.terms[key], Constant):
            dtype = integer(2) if is_half(term.dtype) else term.dtype
            return self.k.const(np.frombuffer(term.data, dtype)[0].item(), dtype).view(term.dtype)
        return self.from_outside(key)

    def from_outside(self, key: Any) -> Vec:
        return self.variable(key).value if self.outer is None else self.outer[key]

    def variable(self, variable: Variable, lanes: int = 1) -> Var:
        if variable not in self.variables:
            with self.k.prologue():
                self.variables[variable] = self.k.var(self.k.const(0, variable.dtype, lanes))
        return self.variables[variable]

    def size(self, size: Size) -> Vec:
        return computed(self.k, size, self._atom)

    def _atom(self, atom: Atom) -> Vec | None:
        if self.nest.symbols.isdisjoint(sizes.symbols_in(atom.size)):
            return self.function.atom(atom)
        return self[atom] if isinstance(atom, Symbol) else None


class Captures(Values):
    """Those of a task. What it needs from outside is passed in a block of words, in the order that it asked."""

    def __init__(self, function: Function, words: Vec, first: int) -> None:
        super().__init__(function)
        self._words, self._first = words, first
        self.wanted: list[Any] = []

    def from_outside(self, key: Any) -> Vec:
        dtype = self.nest.terms[key].dtype if isinstance(key, int) else getattr(key, "dtype", self._words.dtype)
        with self.k.prologue():
            self.known[key] = self.k.load(self._words, 8 * (self._first + len(self.wanted)), dtype)
        self.wanted.append(key)
        return self.known[key]
