"""Recipes for the Python values of a call, and the tests that decide whether a trace fits it."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from stridewise.graph.nodes import Node
from stridewise.layout.dtypes import DType
from stridewise.symbolic.guards import Condition
from stridewise.symbolic.sizes import Shape, Size


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """How to get a Python object in any call. `label` is what the user would call it."""

    label: str = field(default="", kw_only=True)

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True, eq=False, slots=True)
class Arguments(Value):
    """The call's tuple of positional arguments, or its dict of keywords."""

    keywords: bool


@dataclass(frozen=True, eq=False, slots=True)
class Known(Value):
    object: Any


@dataclass(frozen=True, eq=False, slots=True)
class Item(Value):
    owner: Value
    key: Any


@dataclass(frozen=True, eq=False, slots=True)
class Attribute(Value):
    owner: Value
    name: str


@dataclass(frozen=True, eq=False, slots=True)
class Call(Value):
    """``function(*args)``, for a function without effects; the tuple of `args` if there is no function."""

    function: Callable[..., Any] | None
    args: tuple[Value, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Integer(Value):
    size: Size


@dataclass(frozen=True, eq=False, slots=True)
class Buffer(Value):
    """The ndarray that owns the buffer of a `Place`, or with `scalar` the NumPy scalar in it."""

    memory: Node
    scalar: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class Window(Value):
    """A new ndarray on the data of another, `offset` bytes in."""

    base: Value
    dtype: DType
    shape: Shape
    strides: Shape
    offset: Size
    writeable: bool  # if the base is


@dataclass(frozen=True, slots=True)
class Field:
    """The definition of a symbol: an integer that is read from a Python value.

    `address` is that of an array's first element, and `payload` that of the number inside a scalar.
    """

    value: Value
    name: Literal["int", "shape", "strides", "address", "payload", "writeable"]
    axis: int = 0


# Tests. Each fails, too, if getting its value raises.


@dataclass(frozen=True, slots=True)
class Is:
    value: Value
    object: Any

    def __str__(self) -> str:
        return f"{self.value} is {getattr(self.object, '__name__', None) or reprlib.repr(self.object)}"


@dataclass(frozen=True, slots=True)
class Equals:
    value: Value
    object: Any

    def __str__(self) -> str:
        return f"{self.value} == {reprlib.repr(self.object)}"


@dataclass(frozen=True, slots=True)
class HasType:
    value: Value
    type: type

    def __str__(self) -> str:
        return f"type({self.value}) is {self.type.__name__}"


@dataclass(frozen=True, slots=True)
class HasLength:
    value: Value
    length: int

    def __str__(self) -> str:
        return f"len({self.value}) == {self.length}"


@dataclass(frozen=True, slots=True)
class IsArray:
    value: Value
    dtype: DType
    rank: int

    def __str__(self) -> str:
        return f"{self.value} is a {self.rank}-d {self.dtype} ndarray"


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


Test: TypeAlias = Condition | Is | Equals | HasType | HasLength | IsArray | Fits | Apart
