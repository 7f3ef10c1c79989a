"""What some values have in common, and how the rest of each goes through phis."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from stridewise.frontends.numpy.numbers import Limited, Scalar, of_size
from stridewise.frontends.numpy.scalars import classes_of, flag_of, is_number, nodes_of, number
from stridewise.frontends.numpy.trace import current, stop_rolling
from stridewise.frontends.numpy.tracer import Cell, Pick, Retyping, Tracer
from stridewise.frontends.python.flow.built import Numbered
from stridewise.frontends.python.flow.words import Word, Words
from stridewise.frontends.python.values import ABSENT, is_a_value
from stridewise.graph.nodes import Node
from stridewise.graph.regions import Address, Pointer
from stridewise.layout.dtypes import BOOL, I64, DType, native
from stridewise.symbolic.guards import equal
from stridewise.symbolic.indexing import dense_strides
from stridewise.symbolic.sizes import Shape, Size, Symbol
from stridewise.symbolic.varying import typical, varies, varying_in

UNBOUND: Any = type("Unbound", (), {})()


class Unmergeable(Exception):
    pass


class Mark(NamedTuple):
    """A moment of the trace. What a loop has made since is used after it only by way of a phi."""

    nodes: int
    symbols: int

    @staticmethod
    def now() -> Mark:
        return Mark(len(current().graph.nodes), Symbol("").serial)

    def precedes(self, *sizes: Size) -> bool:
        return any(symbol.serial > self.symbols for size in sizes for symbol in varying_in(size))

    def precedes_value(self, x: Any) -> bool:
        if type(x) is Tracer:
            return x.cell.born > self.nodes or self.precedes(x.offset, *x.dims, *x.steps)
        if type(x) is Maybe:
            return x.present.position >= self.nodes
        if issubclass(type(x), Numbered):
            return self.precedes(x.number)
        if type(x) is Word:
            return x.code.position >= self.nodes
        return type(x) is Scalar and any(node.position >= self.nodes for node in (*x.nodes.values(), *x.flags.values()))


class Maybe(Limited):
    """A variable that some paths leave as None, or unbound. Reading it bets that this call took another."""

    def __init__(self, present: Node, value: Any, missing: Any) -> None:
        self.present, self.value, self.missing = present, value, missing

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        stop_rolling("whether this is None depends on the path that a call takes")


class Lost(Limited):
    """What a variable holds when its values on different paths have too little in common."""

    def __init__(self, why: str) -> None:
        self.why = why

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        stop_rolling(self.why)


class Form(Protocol):
    def dtypes(self) -> Sequence[DType]:
        """Of its phis."""

    def parts(self, value: Any) -> Sequence[Node]:
        """What to assign to them."""

    def build(self, phis: Iterator[Node]) -> Any:
        """The value that they stand for."""


@dataclass(frozen=True, eq=False)
class Same:
    value: Any

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and (
            _are_same(self.value, other.value) or type(self.value) is type(other.value) is Lost
        )

    __hash__ = None  # type: ignore[assignment]

    def dtypes(self) -> Sequence[DType]:
        return []

    def parts(self, value: Any) -> Sequence[Node]:
        return []

    def build(self, phis: Iterator[Node]) -> Any:
        return self.value


@dataclass(frozen=True)
class Numbers:
    """A phi for each dtype; and if there are several classes, one to say when it is each."""

    classes: tuple[type, ...]

    @staticmethod
    def of(classes: Any) -> Numbers:
        return Numbers(tuple(sorted(set(classes), key=str)))

    def _values(self) -> list[DType]:
        return list(dict.fromkeys(map(np.dtype, self.classes)))

    def _flagged(self) -> tuple[type, ...]:
        return self.classes if self.classes[1:] else ()

    def dtypes(self) -> Sequence[DType]:
        return self._values() + [BOOL] * len(self._flagged())

    def parts(self, value: Any) -> Sequence[Node]:
        nodes, graph = nodes_of(value), current().graph
        values = [nodes.get(dtype) or graph.const(0, dtype) for dtype in self._values()]
        return values + [flag_of(value, cls) for cls in self._flagged()]

    def build(self, phis: Iterator[Node]) -> Any:
        nodes = {dtype: next(phis) for dtype in self._values()}
        if self._flagged():
            return Scalar(nodes, {cls: next(phis) for cls in self.classes})
        [cls], [node] = self.classes, nodes.values()
        return (
            of_size(current().graph.define(node, str(getattr(node, "variable", ""))))
            if cls is int
            else number(cls, node)
        )


@dataclass(frozen=True)
class Items:
    cls: type
    forms: tuple[Form, ...]

    def dtypes(self) -> Sequence[DType]:
        return [dtype for form in self.forms for dtype in form.dtypes()]

    def parts(self, value: Any) -> Sequence[Node]:
        return [part for form, item in zip(self.forms, value, strict=True) for part in form.parts(item)]

    def build(self, phis: Iterator[Node]) -> Any:
        return tuple.__new__(self.cls, [form.build(phis) for form in self.forms])


@dataclass(frozen=True)
class OneOf:
    """Of the containers in one outer container."""

    outer: int  # its id, since its `==` is a list's
    like: Any = field(compare=False)

    def dtypes(self) -> Sequence[DType]:
        return [I64]

    def parts(self, value: Any) -> Sequence[Node]:
        return [current().graph.size(value.number)]

    def build(self, phis: Iterator[Node]) -> Any:
        return type(self.like)(self.like.outer, current().graph.define(next(phis), "list"))


@dataclass(frozen=True)
class Optional:
    form: Form
    missing: Any

    def dtypes(self) -> Sequence[DType]:
        return [BOOL, *self.form.dtypes()]

    def parts(self, value: Any) -> Sequence[Node]:
        graph = current().graph
        if value is self.missing:
            return [graph.const(0, dtype) for dtype in self.dtypes()]
        if type(value) is Maybe:
            return [value.present, *self.form.parts(value.value)]
        return [graph.const(True, BOOL), *self.form.parts(value)]

    def build(self, phis: Iterator[Node]) -> Any:
        return Maybe(next(phis), self.form.build(phis), self.missing)


@dataclass(frozen=True, eq=False)
class Arrays:
    """A buffer's address and its serial have phis, as does each size that is None here.

    `order` is given if they are dense.
    """

    dtype: DType
    dims: tuple[Size | None, ...]
    steps: tuple[Size | None, ...]
    offset: Size | None
    order: tuple[int, ...] | None
    first: Tracer

    def __eq__(self, other: object) -> bool:
        return type(other) is Arrays and self._key() == other._key()

    __hash__ = None  # type: ignore[assignment]

    def _key(self) -> tuple[Any, ...]:
        known = [None if size is None else current().guards.resolve(size) for size in self._sizes()]
        return self.dtype, known, self.order

    def _sizes(self) -> tuple[Size | None, ...]:
        return *self.dims, *self.steps, self.offset

    @property
    def has_fixed_layout(self) -> bool:
        return None not in self.steps

    def dtypes(self) -> Sequence[DType]:
        return [I64] * (2 + self._sizes().count(None))

    def parts(self, value: Any) -> Sequence[Node]:
        graph, memory = current().graph, value.cell.memory()
        value.cell.is_pointed_at = value.cell.pinned = True
        own = *value.dims, *value.steps[: len(self.steps)], value.offset + value.cell.offset
        changing = [graph.size(size) for size, known in zip(own, self._sizes()) if known is None]
        return [graph.add(Address(I64, (), (memory,))), value.cell.serial(), *changing]

    def build(self, phis: Iterator[Node]) -> Any:
        trace, address, serial, first = current(), next(phis), next(phis), self.first
        graph = trace.graph
        dims = tuple(
            graph.define(next(phis), "length", typical=typical(n), lowest=0) if known is None else known
            for known, n in zip(self.dims, first.dims)
        )
        steps = tuple(
            graph.define(next(phis), "stride", typical=typical(n)) if known is None else known
            for known, n in zip(self.steps, first.steps)
        )
        steps = steps if self.order is None else dense_strides(dims, self.order, self.dtype.itemsize)
        offset = graph.define(next(phis), "offset") if self.offset is None else self.offset
        pointer = graph.add(Pointer(native(self.dtype), dims, (address,), offset, steps, self.dtype))
        cell = Cell(pointer, self.dtype, self.order or (), in_memory=True)
        cell.pinned, cell.offset, cell.is_pointer, cell.given_serial = True, offset, True, serial
        trace.pointers += 1
        made = Tracer(cell, steps)
        made.writeable = first.writeable
        return made


def _are_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) is not tuple and is_a_value(a) and is_a_value(b) and repr(a) == repr(b))


def form_of(values: Sequence[Any], since: Mark | None = None, is_variable: bool = False, is_last: bool = False) -> Form:
    """Only a variable may be None or unbound on some paths, since only the reading of one is watched.

    So may a part of the `last` value, which the whole function returns, since no traced code will read that.
    """
    first = values[0]
    if issubclass(type(first), tuple) and all(type(x) is type(first) and len(x) == len(first) for x in values):
        if since is None and all(x is first for x in values):
            return Same(first)
        forms = tuple(form_of(items, since, is_last, is_last) for items in zip(*values))
        return Same(first) if all(type(form) is Same for form in forms) else Items(type(first), forms)
    if all(_are_same(first, x) for x in values) and not (since and since.precedes_value(first)):
        return Same(first)
    for x in values:
        if type(x) is Lost:
            return Same(x)
    gaps = (value.missing if type(value) is Maybe else value for value in values)
    missing = {id(x): x for x in gaps if x is None or x is UNBOUND or x is ABSENT}
    if len(missing) == 1 and (is_variable or id(ABSENT) in missing):
        present = [x.value if type(x) is Maybe else x for x in values if id(x) not in missing]
        return Optional(form_of(present, Mark(-1, -1)), *missing.values())  # even a lone value needs its phis
    if all(map(is_number, values)):
        return Numbers.of(itertools.chain(*map(classes_of, values)))
    if all(issubclass(type(x), Numbered) and x.outer is first.outer for x in values):
        return OneOf(id(first.outer), first)
    if words := Words.of(values):
        return words
    if all(type(x) is Tracer and not x.is_scalar for x in values):
        return _arrays(values, since)
    raise Unmergeable(" and ".join(dict.fromkeys(map(_title, values))))


def _title(x: Any) -> str:
    if type(x) is Tracer and not x.is_scalar:
        return f"a {x.ndim}-d {x.dtype} array"
    return "nothing" if x is UNBOUND else "None" if x is None or type(x) is Maybe else f"a {x.__class__.__name__}"


def _arrays(values: Sequence[Tracer], since: Mark | None) -> Arrays:
    first, guards = values[0], current().guards
    kinds = {(x.dtype, x.ndim, x.writeable) for x in values}
    if len(kinds) > 1 or any(x.overlaps or any(isinstance(step, Pick | Retyping) for step in x.path) for x in values):
        raise Unmergeable(" and ".join(dict.fromkeys(map(_title, values))))

    def common(sizes: Shape) -> Size | None:
        sizes = tuple(map(guards.resolve, sizes))
        if varies(*sizes):
            return sizes[0] if len(set(sizes)) == 1 and not (since and since.precedes(sizes[0])) else None
        return sizes[0] if all(guards.proves(equal(size, sizes[0])) for size in sizes) else None

    dims = tuple(map(common, zip(*(x.dims for x in values))))
    offset = common(tuple(x.offset + x.cell.offset for x in values))
    for order in (tuple(range(first.ndim)), tuple(reversed(range(first.ndim)))):
        if all(_is_dense(x, order) for x in values):
            return Arrays(first.dtype, dims, (), offset, order, first)
    return Arrays(first.dtype, dims, tuple(map(common, zip(*(x.steps for x in values)))), offset, None, first)


def _is_dense(x: Tracer, order: Sequence[int]) -> bool:
    return all(n == 1 or a == b for n, a, b in zip(x.dims, x.steps, dense_strides(x.dims, order, x.itemsize)))


def note_sources(made: Any, value: Any) -> None:
    """Tell the pointers in a built value of the arrays that one path brings."""
    if type(made) is Maybe:
        note_sources(made.value, value.value if type(value) is Maybe else value)
    elif issubclass(type(made), tuple) and type(value) is type(made) and made is not value:
        for pair in zip(made, value):
            note_sources(*pair)
    elif type(made) is type(value) is Tracer and made is not value and made.cell.is_pointer:
        made.cell.sources.append(value)
