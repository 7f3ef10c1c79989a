"""A parsed module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stridewise.errors import Error
from stridewise.frontends.stablehlo.types import TensorType, Type
from stridewise.graph.nodes import Origin

MOST_NESTING = 64  # of brackets and regions in the text; and of regions and calls when it runs
MOST_RANK = 32  # a window doubles it, and NumPy stops at 64
_WRAPPED = "_wrapped_jax_export_main"


class Offset(int):
    """In a binary file, what stands for a line's number."""

    def __str__(self) -> str:
        return f"byte {int(self)}"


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
    labels: tuple[str, ...] = ()  # what the exporter called the entry's arguments, if anything

    def define(self, symbol: str, body: Region, results: Sequence[Type]) -> None:
        if symbol in self.functions:
            raise ModuleError(f"@{symbol} is defined twice", body.at)
        if (returned := [name.type for name in body.returned]) != list(results):
            raise ModuleError(f"@{symbol} returns {listed(returned)}, but declares {listed(results)}", body.at)
        self.functions[symbol] = body

    def labelled(self, labels: Mapping[Name, str]) -> Module:
        if "main" not in self.functions and len(self.functions) != 1:
            return self
        main = self.functions[self.entry]
        passed: dict[Name, str] = {}
        for op in main.operations:  # with symbolic sizes, JAX's main only checks them and calls the real function
            if op.attributes.get("callee") == _WRAPPED and _WRAPPED in self.functions:
                passed |= {x: labels.get(name, "") for x, name in zip(op.operands, self.functions[_WRAPPED].arguments)}
        return replace(self, labels=tuple(labels.get(name) or passed.get(name, "") for name in main.arguments))

    @property
    def names(self) -> list[str]:
        """Those of the entry's arguments. One with no label of its own is arg0, arg1 and so on, by its place."""
        plain = [f"arg{i}" for i in range(len(self.functions[self.entry].arguments))]
        uses = Counter([*self.labels, *plain])
        return [label if label and uses[label] == 1 else name for label, name in zip(self.labels or plain, plain)]

    @property
    def entry(self) -> str:
        """The name of the function to run: main, or the only one."""
        if "main" not in self.functions and len(self.functions) != 1:
            raise ModuleError(f"there is no function @main among the module's {len(self.functions)}", self.at)
        return "main" if "main" in self.functions else next(iter(self.functions))


def listed(types: Sequence[Type]) -> str:
    return f"({', '.join(map(str, types))})"
