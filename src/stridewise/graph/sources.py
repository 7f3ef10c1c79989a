"""Sources say how to get the Python values of a call. Guards decide whether a trace fits that call."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from stridewise.graph.nodes import Node
from stridewise.layout.dtypes import DType
from stridewise.symbolic.guards import Condition
from stridewise.symbolic.sizes import Shape, Size, Supplied


@dataclass(frozen=True, eq=False, slots=True)
class Source:
    """How to get a Python object in any call. `label` is what the user would call it."""

    label: str = field(default="", kw_only=True)

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True, eq=False, slots=True)
class Arguments(Source):
    """The call's tuple of positional arguments, or its dict of keywords."""

    keywords: bool


@dataclass(frozen=True, eq=False, slots=True)
class Known(Source):
    object: Any


@dataclass(frozen=True, eq=False, slots=True)
class Immutable(Known):
    """An array whose elements are constants of the program."""


@dataclass(frozen=True, eq=False, slots=True)
class Item(Source):
    owner: Source
    key: Any


@dataclass(frozen=True, eq=False, slots=True)
class Attribute(Source):
    owner: Source
    name: str


@dataclass(frozen=True, eq=False, slots=True)
class Call(Source):
    """``function(*args)``, for a function without effects; the tuple of `args` if there is no function."""

    function: Callable[..., Any] | None
    args: tuple[Source, ...]
    needs_no_guards: bool = False  # whether it is harmless, whatever its arguments turn out to be


@dataclass(frozen=True, eq=False, slots=True)
class Tabulated(Call):
    """A list's items as an array, which the plain function has no need to make."""


@dataclass(frozen=True, eq=False, slots=True)
class Integer(Source):
    size: Size


@dataclass(frozen=True, eq=False, slots=True)
class Buffer(Source):
    """The ndarray that owns the buffer of an `Alloc`, or with `scalar` the NumPy scalar in it."""

    memory: Node
    scalar: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class Window(Source):
    """A new ndarray on the data of another, `offset` bytes in."""

    base: Source
    dtype: DType
    shape: Shape
    strides: Shape
    offset: Size
    writeable: bool  # if the base is


@dataclass(frozen=True, slots=True)
class Field(Supplied):
    """The definition of a symbol: an integer that is read from a Python value.

    `address` is that of an array's first element, `payload` that of the number inside a scalar, and `id` the object's.
    """

    source: Source
    name: Literal["int", "shape", "strides", "address", "payload", "writeable", "id"]
    axis: int = 0


# Guards. Each fails, too, if getting its value raises.


@dataclass(frozen=True, slots=True)
class Is:
    source: Source
    object: Any

    def __str__(self) -> str:
        return f"{self.source} is {getattr(self.object, '__name__', None) or reprlib.repr(self.object)}"


@dataclass(frozen=True, slots=True)
class Equals:
    source: Source
    object: Any

    def __str__(self) -> str:
        return f"{self.source} == {reprlib.repr(self.object)}"


@dataclass(frozen=True, slots=True)
class HasType:
    source: Source
    type: type

    def __str__(self) -> str:
        return f"type({self.source}) is {self.type.__name__}"


@dataclass(frozen=True, slots=True)
class HasLength:
    source: Source
    length: int

    def __str__(self) -> str:
        return f"len({self.source}) == {self.length}"


@dataclass(frozen=True, slots=True)
class IsArray:
    source: Source
    dtype: DType
    rank: int
    on_gpu: bool = False  # then it is a `DeviceArray`

    def __str__(self) -> str:
        return f"{self.source} is a {self.rank}-d {self.dtype} {'array on a GPU' if self.on_gpu else 'ndarray'}"


@dataclass(frozen=True, slots=True)
class Fits:
    """Working out the size overflows nothing in 64 bits."""

    size: Size


@dataclass(frozen=True, slots=True)
class Apart:
    """No span of bytes that is written meets a span of another group. Each is (start, stop, group)."""

    written: tuple[tuple[Size, Size, int], ...]
    others: tuple[tuple[Size, Size, int], ...]

    def __str__(self) -> str:
        return "the arrays that are written overlap no others than they did"


Guard: TypeAlias = Condition | Is | Equals | HasType | HasLength | IsArray | Fits | Apart
