"""Building a graph that has regions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stridewise.graph import ops
from stridewise.graph.build import Graph, N
from stridewise.graph.nodes import Check, Input, Iota, Node
from stridewise.graph.regions import Assign, Body, Define, If, Jump, Label, Loop, Name, Phi
from stridewise.layout.dtypes import BOOL, I64, DType
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Shape, Size, Symbol
from stridewise.symbolic.varying import split, typical, varies, varying, varying_in

Stretch = list[Node]


class Nesting(Graph):
    """`nodes` has every node in the order that they were made, and `top` has each in its place.

    Equal nodes are shared only within a stretch, since one from elsewhere might not have run.
    """

    def __init__(self) -> None:
        super().__init__()
        self.top = self._body = Body()
        self.stretch: Stretch = []
        self.top.stretches.append(self.stretch)
        self.is_plain = True  # until it has a region, a `define`, or a way to abandon a call
        self.loops = 0  # round the current stretch
        self.indices: tuple[Size, ...] = ()  # of those of them that say so
        self.depth = 0  # and regions of any kind
        self.rolled = 0  # loops so far
        self._counts: dict[Symbol, Node] = {}

    def add(self, node: N) -> N:
        count = len(self.nodes)
        node = super().add(node)
        if len(self.nodes) > count:
            (self.top.stretches[0] if isinstance(node, Input) else self.stretch).append(node)
        return node

    # Stretches

    def cut(self) -> Stretch:
        """End the stretch, and return it."""
        ended, self.stretch, self._interned, self.is_plain = self.stretch, [], {}, False
        self._body.stretches.append(self.stretch)
        return ended

    def gap(self) -> Stretch:
        """An empty stretch here, to be filled later."""
        self.cut()
        return self.cut()

    @contextmanager
    def at(self, stretch: Stretch) -> Iterator[None]:
        """Add to the end of an earlier stretch."""
        saved = self.stretch, self._interned
        self.stretch, self._interned = stretch, {}
        try:
            yield
        finally:
            self.stretch, self._interned = saved

    @contextmanager
    def inside(self, body: Body, repeats: bool = False, index: Symbol | None = None) -> Iterator[None]:
        """Fill a body. It is not in the graph until a loop or a branch is made of it."""
        outer, self._body, indices = self._body, body, self.indices
        self.indices += (index.size,) if index else ()
        self.loops, self.depth = self.loops + repeats, self.depth + 1
        self.cut()
        try:
            yield
        finally:
            self._body, self.loops, self.depth = outer, self.loops - repeats, self.depth - 1
            self.indices = indices
            self.cut()

    # Nodes

    def loop(self, index: Symbol | None, count: Size | None, body: Body) -> None:
        self.add(Loop(BOOL, (), (), index, count, body))
        self.rolled += 1
        self.cut()

    def branch(self, flag: Node, then: Body, otherwise: Body) -> None:
        self.add(If(BOOL, (), (flag,), then, otherwise))
        self.cut()

    def jump(self, label: Name) -> None:
        self.add(Jump(BOOL, (), (), label))

    def label(self, label: Name) -> None:
        self.cut()
        self.add(Label(BOOL, (), (), label))
        self.cut()

    def phi(self, dtype: DType, name: str, is_carried: bool = False) -> Phi:
        return self.add(Phi(dtype, (), (), Name(name), is_carried))

    def assign(self, phi: Phi, value: Node) -> None:
        self.add(Assign(phi.dtype, (), (value,), phi.variable))

    def fail_if(self, flag: Node) -> None:
        self.is_plain = False
        self.add(Check(BOOL, (), (flag,)))

    def define(self, value: Node, name: str = "", within: Size | None = None, **facts: Any) -> Size:
        """An int64 scalar as a size. The `facts` are those of `varying`."""
        if isinstance(value, Iota) and within is None and not facts:
            return value.start
        key = Define, value, within, *facts.items()
        if key not in self._interned:
            self.is_plain = False
            facts = facts if within is None else {"typical": within // 2, "lowest": 0, "highest": within - 1}
            symbol = varying(name or f"v{len(self.nodes)}", **facts)
            self._interned[key] = self.add(Define(I64, (), (value,), symbol, within))
        return self._interned[key].symbol.size  # type: ignore[no-any-return]

    def count(self, mask: Node) -> Size:
        """How many of its elements are true. The graph stays plain, since in the end nothing may need the size."""
        was_plain, size = self.is_plain, sizes.product(mask.shape)
        total = self.reduce(ops.ADD, [self.cast(mask, I64)], range(mask.rank))
        count = self.define(total, f"count{len(self._counts)}", typical=typical(size) // 2, lowest=0, highest=size)
        self.is_plain, self._counts[varying_in(count)[0]] = was_plain, total
        return count

    def size(self, size: Size, shape: Shape = ()) -> Node:
        """A count is given as the sum that it is, so that the mean of what a mask selects leaves the graph plain."""
        for symbol in varying_in(size) if self.is_plain and not shape else ():
            factor, rest = split(size, symbol)
            if symbol in self._counts and not varies(factor, rest):
                total = self._counts[symbol]
                total = total if factor == 1 else self.map(ops.MULTIPLY, I64, total, self.size(factor))
                return total if rest == 0 else self.map(ops.ADD, I64, total, self.size(rest))
        return super().size(size, shape)
