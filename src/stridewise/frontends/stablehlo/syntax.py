"""A parsed module."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from stridewise.errors import Error
from stridewise.frontends.stablehlo.types import TensorType, Type
from stridewise.graph.nodes import Origin

MOST_NESTING = 64  # of brackets and regions in the text; and of regions and calls when it runs
MOST_RANK = 32  # a window doubles it, and NumPy stops at 64


class ModuleError(Error):
    """A StableHLO module is malformed, needs what is not here, or does not accept these arguments."""

    def __init__(self, cause: str, at: Origin | None = None) -> None:
        super().__init__(cause, at)
        self.cause, self.at = cause, at

    def __str__(self) -> str:
        return f"{self.at[0]}:{self.at[1]}: {self.cause}" if self.at else self.cause


class NeedsMore(ModuleError):
    """The module is sound, but needs several processes, or upstream's interpreter."""


@dataclass(eq=False)
class Literal:
    """A tensor constant. `array` has the type's stored dtype, and no axes if all the elements are the same."""

    type: TensorType
    array: Any


@dataclass(frozen=True, eq=False, slots=True)
class Name:
    """An SSA value."""

    type: Type


@dataclass(frozen=True, eq=False, slots=True)
class Operation:
    """`name` lacks the prefix of the stablehlo and func dialects. Attributes are named as in the generic syntax."""

    name: str
    operands: list[Name]
    results: list[Name]
    attributes: dict[str, Any]
    regions: list[Region]
    at: Origin


@dataclass(frozen=True, eq=False, slots=True)
class Region:
    arguments: list[Name]
    operations: list[Operation]  # without the closing return
    returned: list[Name]
    at: Origin


@dataclass(frozen=True, eq=False)
class Module:
    at: Origin
    functions: dict[str, Region] = field(default_factory=dict)

    @property
    def entry(self) -> str:
        """The name of the function to run: main, or the only one."""
        if "main" not in self.functions and len(self.functions) != 1:
            raise ModuleError(f"there is no function @main among the module's {len(self.functions)}", self.at)
        return "main" if "main" in self.functions else next(iter(self.functions))
