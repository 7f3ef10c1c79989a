"""Writing a nest's statements. A value is the numbers of its terms: two for a complex one, and else one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from stridewise.layout.dtypes import DType
from stridewise.loopir import complex as pairs
from stridewise.loopir.kernel import Apply, Constant, Terms
from stridewise.loopir.statements import Bind, Fetch, For, Get, Integer, Memory, Nest, Put, Set, Statement, Variable
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import varying

Value: TypeAlias = tuple[int, ...]


def parts_of(dtype: DType) -> list[DType]:
    return [np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}")] * 2 if dtype.kind == "c" else [dtype]


class Writer(Terms):
    """Unlike a kernel's, equal terms stay apart: each is computed where it stands."""

    def __init__(self) -> None:
        super().__init__()
        self.nest = Nest(self.list)  # type: ignore[arg-type]
        self.block = self.nest.body

    def add(self, term: Any) -> int:
        if isinstance(term, Constant):
            return super().add(term)
        self.list.append(term)
        self.block.append(len(self.list) - 1)
        return len(self.list) - 1

    def emit(self, statement: Statement) -> None:
        self.block.append(statement)

    @contextmanager
    def into(self, block: list[Statement]) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    @contextmanager
    def loop(self, count: Size) -> Iterator[Size]:
        index = varying(f"k{len(self.list)}", count // 2, 0, count - 1)
        self.emit(loop := For(index, count, []))
        with self.into(loop.body):
            yield index.size

    # Values

    def constant(self, dtype: DType, data: bytes) -> Value:
        parts = parts_of(dtype)
        return tuple(self.add(Constant(x, data[n * x.itemsize : (n + 1) * x.itemsize])) for n, x in enumerate(parts))

    def number(self, value: Any, dtype: DType) -> int:
        return self.add(Constant(dtype, np.array(value, dtype).tobytes()))

    def integer(self, size: Size) -> int:
        return self.add(Integer(size))

    def size(self, term: int) -> Size:
        if isinstance(found := self.list[term], Integer):
            return found.size
        self.emit(Bind(symbol := varying(f"t{term}"), term))
        return symbol.size

    def compute(self, op: str, dtype: DType, *args: Value) -> Value:
        if op == "copy":
            return args[0]
        if dtype.kind != "c" and all(len(arg) == 1 for arg in args):
            return (self.add(Apply(dtype, op, tuple(term for (term,) in args))),)
        return tuple(part.number for part in pairs.apply(op, dtype, [pairs.Real(self, n) for x in args for n in x]))

    def fetch(self, memory: Memory, stored: DType, offset: Size) -> Value:
        return tuple(self.add(Fetch(memory, x, offset + n * x.itemsize)) for n, x in enumerate(parts_of(stored)))

    def put(self, memory: Memory, stored: DType, offset: Size, value: Value) -> None:
        for n, (part, term) in enumerate(zip(parts_of(stored), value, strict=True)):
            self.emit(Put(memory, part, offset + n * part.itemsize, term))

    def get(self, variables: Sequence[Variable]) -> Value:
        return tuple(self.add(Get(variable)) for variable in variables)

    def set(self, variables: Sequence[Variable], value: Value) -> None:
        for variable, term in zip(variables, value, strict=True):
            self.emit(Set(variable, term))
