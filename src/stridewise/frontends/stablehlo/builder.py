"""The graph under construction, and its guards."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn

from stridewise.frontends.stablehlo.syntax import ModuleError
from stridewise.graph.binding import bind_literal
from stridewise.graph.nesting import Nesting
from stridewise.graph.nodes import Alloc, Node, Origin
from stridewise.graph.regions import Body
from stridewise.layout.dtypes import DType
from stridewise.symbolic.guards import Condition, TraceGuards, at_least, equal
from stridewise.symbolic.sizes import Poly, Shape, Size


@cache
def _memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 1 << 40


class Builder:
    """With `assuming`, the sizes are made up: what an op demands of them is taken to hold, unless it never can."""

    def __init__(self, at: Origin, assuming: bool, within: tuple[Nesting, TraceGuards] | None = None) -> None:
        self._graph, self.guards = within or (Nesting(), TraceGuards())
        self.assuming = assuming
        self.at, self.subject = at, ""  # the line and the op that an error is put down to
        self.joined: dict[object, Node] = {}  # concatenations: an export builds each of its shapes many times over
        self._literals: dict[int, Node] = {}

    @property
    def graph(self) -> Nesting:
        self._graph.origin = self.at
        return self._graph

    def made_up(self) -> Size:
        return self.guards.symbol("?", 2, None)

    # Constraints

    def fail(self, cause: str) -> NoReturn:
        raise ModuleError(f"{self.subject}: {cause}" if self.subject else cause, self.at)

    def require(self, holds: object, cause: str) -> None:
        if not holds:
            self.fail(cause)

    def holds(self, condition: Condition) -> bool:
        """Whether something that an op demands of sizes is so. It is guarded to stay so."""
        if self.assuming and isinstance(size := self.guards.resolve(condition.size), Poly):
            self.guards._learn(Condition(size, condition.relation))
            return True
        return self.guards.decide(condition)

    def require_order(self, *sizes: Size, cause: str) -> None:
        for low, high in zip(sizes, sizes[1:]):  # noqa: RUF007
            if not self.holds(at_least(high, low)):
                self.fail(f"{cause}: {self.guards.value(low)} is greater than {self.guards.value(high)}")

    def agree(self, a: Sequence[Size], b: Sequence[Size], what: str = "the shapes") -> None:
        if a != b and (len(a) != len(b) or not all(self.holds(equal(m, n)) for m, n in zip(a, b))):
            self.fail(f"{what} must agree, but are {self.show(a)} and {self.show(b)}")

    def show(self, shape: Sequence[Size]) -> str:
        sizes = [self.guards.resolve(n) for n in shape]
        return (
            f"[{', '.join('?' if self.assuming and isinstance(n, Poly) else str(self.guards.value(n)) for n in sizes)}]"
        )

    def extents(self, sizes: Sequence[Size]) -> Shape:
        """Computed sizes, as a shape."""
        for size in sizes:
            if not self.holds(at_least(size, 0)):
                self.fail(f"a size of {self.show(sizes)} is negative")
        settled = self.guards.resolve if self.assuming else self.guards.extent
        return tuple(settled(n) if isinstance(n, Poly) else n for n in sizes)

    def require_room(self, shape: Shape, dtype: DType) -> None:
        known = [n if isinstance(n, int) else 1 if self.assuming else self.guards.value(n) for n in shape]
        if math.prod(filter(None, known)) * dtype.itemsize > _memory():
            self.fail(f"a tensor of shape {self.show(shape)} is too large to allocate")

    # Nodes

    def place(self, dtype: DType, shape: Shape, *value: Node) -> Node:
        self.require_room(shape, dtype)
        return self.graph.add(Alloc(dtype, shape, value, tuple(range(len(shape))), dtype))

    def literal(self, array: Any) -> Node:
        if id(array) not in self._literals:
            self._literals[id(array)] = bind_literal(self._graph, self.guards, array)
        return self._literals[id(array)]

    @contextmanager
    def region(self, body: Body, repeats: bool = False) -> Iterator[None]:
        at, joined, self.joined = self.at, self.joined, {}
        with self._graph.inside(body, repeats):
            yield
        self.at, self.joined = at, joined
