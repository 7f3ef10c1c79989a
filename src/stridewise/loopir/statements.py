"""A nest: a whole program as scalar statements, which a back end makes into one native function.

Its terms are numbered, as a kernel's are. A number among the statements says to compute that term there.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from stridewise.graph.nodes import Origin
from stridewise.graph.regions import Name
from stridewise.layout.dtypes import I64, DType, native
from stridewise.loopir.kernel import Apply, Constant
from stridewise.symbolic.sizes import Size, Symbol

FEW_HOLDERS = 8  # up to which a buffer has a place set aside for each, since the code to choose one is their square
LONG = 1 << 40


@dataclass(eq=False)
class Memory:
    """A buffer. Two of different families never overlap."""

    base: Symbol
    family: object = field(default_factory=object)
    is_callers: bool = False  # whether it may be an input, whose writes a failure must undo


@dataclass(eq=False)
class Variable:
    dtype: DType
    name: str = ""
    is_carried: bool = False  # whether it is read only at the top of one loop


# Terms


@dataclass(frozen=True)
class Integer:
    size: Size
    dtype: DType = I64
    args: tuple[()] = ()


@dataclass(frozen=True)
class Fetch:
    memory: Memory
    stored: DType
    offset: Size
    args: tuple[()] = ()

    @property
    def dtype(self) -> DType:
        return native(self.stored)


@dataclass(frozen=True)
class Get:
    variable: Variable
    args: tuple[()] = ()

    @property
    def dtype(self) -> DType:
        return self.variable.dtype


@dataclass(frozen=True)
class Random:
    """As the graph's `Draw`."""

    dtype: DType
    function: str
    bitgen: Size
    args: tuple[int, ...]


Term: TypeAlias = Constant | Apply | Integer | Fetch | Get | Random


# Statements


@dataclass(eq=False)
class Put:
    memory: Memory
    stored: DType
    offset: Size
    value: int


@dataclass(eq=False)
class Set:
    variable: Variable
    value: int


@dataclass(eq=False)
class Bind:
    """As the graph's `Define`."""

    symbol: Symbol
    value: int
    within: Size | None = None


@dataclass(eq=False)
class FailIf:
    flag: int


@dataclass(eq=False)
class For:
    """With no `count`, it goes on until a jump. If its turns are independent, they may share threads and lanes."""

    index: Symbol | None
    count: Size | None
    body: list[Statement]
    origin: Origin | None = None  # of a loop that the user wrote
    dependence: str | None = "its turns go in order"  # None if they need not
    threads: bool = False
    lanes: int = 1
    work: Size = 1  # roughly the instructions of a turn, if they share threads
    split: Split | None = None


@dataclass(eq=False)
class Split:
    """A loop's body in two: what is done `ahead` for several turns, the values `passed` on, and the `rest`."""

    ahead: For
    passed: dict[object, Variable]  # by the term or the symbol that each stands for
    rest: list[Statement]


@dataclass(eq=False)
class When:
    flag: int
    then: list[Statement]
    otherwise: list[Statement] = field(default_factory=list)
    is_a_choice: bool = False  # between a launch and plain loops, so that `otherwise` is right whatever the flag


@dataclass(eq=False)
class GoTo:
    label: Name


@dataclass(eq=False)
class Target:
    label: Name


@dataclass(eq=False)
class Allocate:
    """Binds the memory's base to an address that none of the `holders` has.

    It is one of the `places`. If there are none, the function that the statement is in finds the memory.
    """

    memory: Memory
    nbytes: Size
    holders: tuple[Variable, ...] = ()
    places: tuple[Size, ...] = ()


@dataclass(eq=False)
class Run:
    """A step of a plan: the launch of a kernel, or a call of Python."""

    step: Any
    memories: tuple[Memory, ...]
    writes_callers: bool = False


@dataclass(eq=False)
class Compact:
    """Lists the positions of the `count` true bytes among the first `size` of one memory, in another."""

    memories: tuple[Memory, Memory]
    size: Size
    count: Size


Statement: TypeAlias = int | Put | Set | Bind | FailIf | For | When | GoTo | Target | Allocate | Run | Compact


def blocks_of(statement: Statement) -> tuple[list[Statement], ...]:
    if isinstance(statement, When):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, For) else ()


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Each is followed by those inside it."""
    for statement in statements:
        yield statement
        for block in blocks_of(statement):
            yield from walk(block)


@dataclass(eq=False)
class Nest:
    terms: list[Term] = field(default_factory=list)
    body: list[Statement] = field(default_factory=list)

    @cached_property
    def symbols(self) -> frozenset[Symbol | None]:
        """Those that it gives values to. All others are known at entry."""
        found = (getattr(x, "index", getattr(x, "symbol", None)) for x in walk(self.body) if isinstance(x, For | Bind))
        return frozenset(found) | {x.memory.base for x in walk(self.body) if isinstance(x, Allocate)}

    def iterations(self) -> Size:
        """Only its having a loop or a launch tells, since a loop's count may not be known."""
        return LONG if any(isinstance(each, For | Run) for each in walk(self.body)) else 1

    def item(self, statement: Statement) -> Any:
        """The statement, or the term that it computes."""
        return self.terms[statement] if isinstance(statement, int) else statement

    def items(self, statements: Iterable[Statement]) -> Iterator[Any]:
        return map(self.item, walk(statements))

    def terms_read(self, statement: Statement) -> tuple[int, ...]:
        item = self.item(statement)
        if isinstance(item, Put | Set | Bind):
            return (item.value,)
        return (item.flag,) if isinstance(item, FailIf | When) else getattr(item, "args", ())

    def sizes_read(self, statement: Statement) -> list[Size]:
        item = self.item(statement)
        found = [getattr(item, name, None) for name in ("size", "offset", "within", "count", "nbytes")]
        found += [getattr(item, "bitgen", None), *getattr(item, "places", ())]
        found += [item.memory.base.size] if isinstance(item, Fetch | Put) else []
        return [size for size in found if size is not None]
