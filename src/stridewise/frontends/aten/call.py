"""The table of ops, and what a rule is given: one call of an op, and the dtypes that PyTorch found for its results."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from stridewise.frontends.stablehlo.builder import Builder
from stridewise.frontends.stablehlo.tensor import Operand, Tensor
from stridewise.frontends.stablehlo.types import INDEX, SINGLE, Element, element
from stridewise.graph.nodes import Check, Op, Origin
from stridewise.graph.ops import OR
from stridewise.symbolic.sizes import Shape, Size

F = TypeVar("F", bound=Callable[..., Any])

ELEMENTS = {
    torch.bool: "i1",
    torch.uint8: "ui8",
    **{getattr(torch, f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"float{bits}"): f"f{bits}" for bits in (16, 32, 64)},
    torch.bfloat16: "bf16",
}
# PyTorch has already applied these to the result that it expects, and no rule needs them.
_OF_THE_RESULT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "requires_grad"}
_FRAME = re.compile(r'File "(.*)", line (\d+)')


@dataclass(frozen=True)
class Rule:
    """A `free` op computes no element: it is a view, or arithmetic on sizes. Whoever needs it does it again."""

    function: Callable[..., Any]
    free: bool


RULES: dict[str, Rule] = {}


def rule(names: str, free: bool = False) -> Callable[[F], F]:
    """Registers ``function(call, *arguments)`` for overloads such as ``"add.Tensor add.Scalar"``.

    It gets every argument of the schema, and declines by `Call.require`. Its results are cast to their dtypes.
    """

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(names.split(), Rule(function, free)))
        return function

    return register


def name_of(target: Any) -> str:
    """``aten.relu.default`` is ``relu``, and Python's ``operator.mul`` is ``py.mul``."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removeprefix("aten.").removesuffix(".default")
    is_pythons = getattr(target, "__module__", None) in ("_operator", "torch")
    return f"py.{target.__name__}" if is_pythons else str(target)


def origin_of(node: Any) -> Origin:
    """The innermost line of the model that led to an FX node."""
    file, line = (_FRAME.findall(node.meta.get("stack_trace") or "") or [("<graph>", 0)])[-1]
    return file, int(line)


def lower(b: Builder, node: Any, value_of: Callable[[Any], Any]) -> Any:
    """What an FX node gives: a tensor, a size, or a list of tensors."""
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), value_of)
    if schema := getattr(node.target, "_schema", None):
        given = dict(zip((each.name for each in schema.arguments), args)) | kwargs
        wanted = [each for each in schema.arguments if each.name not in _OF_THE_RESULT]
        args = [given.get(each.name, each.default_value) for each in wanted]
    b.at = origin_of(node)
    return _typed(RULES[name_of(node.target)].function(Call(b, node), *args), node.meta["val"])


def _typed(value: Any, expected: Any) -> Any:
    if isinstance(expected, tuple | list):
        return [_typed(*pair) for pair in zip(value, expected, strict=True)]
    return cast(value, element_of(expected)) if isinstance(expected, torch.Tensor) else value


def element_of(tensor: Any) -> Element:
    return element(ELEMENTS[tensor.dtype])


def cast(x: Tensor, to: Element) -> Tensor:
    """PyTorch takes a float to uint8 by way of int64, so -1.0 gives 255; and to a half type by way of float32."""
    if x.kind == "f" and to.kind == "u":
        x = x.to(INDEX)
    return (x.to(SINGLE) if to.kind == "f" and to.bits == 16 and x.element != to else x).to(to)


def widened(of: Element) -> Element:
    """Half types are computed in float32, and rounded once for each op."""
    return SINGLE if of.kind == "f" and of.bits < 32 else of


@dataclass(frozen=True)
class Call:
    b: Builder
    node: Any

    def require(self, holds: object, reason: str) -> None:
        """If it does not hold, this call stays in PyTorch."""
        self.b.require(holds, reason)

    @property
    def element(self) -> Element:
        """That of the first result."""
        expected = self.node.meta["val"]
        return element_of(expected[0] if isinstance(expected, tuple | list) else expected)

    @property
    def promoted(self) -> Element:
        """The type in which the first two arguments are compared."""
        examples = [_example(torch.fx.node.map_arg(x, lambda node: node.meta["val"])) for x in self.node.args[:2]]
        return element(ELEMENTS[torch.result_type(*examples)])

    def tensor(self, value: Operand, of: Element | None = None) -> Tensor:
        """A tensor or a number in a type, which by default is the result's."""
        of = of or self.element
        if isinstance(value, Tensor):
            return cast(value, of)
        is_sound = of.kind not in "iu" or not isinstance(value, float) or abs(value) < 2.0**63
        self.require(is_sound and not isinstance(value, complex), f"{value} does not fit in {of}")
        return Tensor.full(self.b, value, of)

    def wide(self, value: Operand) -> Tensor:
        """As the result is computed. A scalar is not rounded to a half type first."""
        is_scalar = not (isinstance(value, Tensor) and value.rank)
        return self.tensor(value if is_scalar else self.tensor(value), widened(self.element))

    def shape(self, sizes: Sequence[Size]) -> Shape:
        return self.b.extents(sizes)


def _example(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty([1][: value.ndim], dtype=value.dtype, device="meta")
    return {torch.SymInt: 1, torch.SymFloat: 1.0}.get(type(value), value)


# What several families of ops share


def axis_of(x: Tensor, dim: int) -> int:
    return dim % max(x.rank, 1)


def axes_of(x: Tensor, dims: int | Sequence[int] | None) -> list[int]:
    """None, or an empty list, means all of them. A scalar takes 0 and -1, though it has no axis."""
    dims = [dims] if isinstance(dims, int) else dims
    return sorted({axis_of(x, dim) for dim in dims}) if dims and x.rank else [*range(x.rank)]


def replaced(sizes: Sequence[Any], axis: int, *others: Any) -> tuple[Any, ...]:
    return (*sizes[:axis], *others, *sizes[axis + 1 :])


def expanded(x: Tensor, shape: Sequence[Size]) -> Tensor:
    shape, lead = tuple(map(x.b.guards.resolve, shape)), len(shape) - x.rank
    x.b.agree([n for n in x.shape if n != 1], [m for n, m in zip(x.shape, shape[lead:]) if n != 1])
    return x.spread(range(lead, len(shape)), shape)


def broadcast(*tensors: Tensor) -> list[Tensor]:
    rank = max(x.rank for x in tensors)
    columns = zip(*((1,) * (rank - x.rank) + x.shape for x in tensors))
    shape = [next((n for n in column if n != 1), 1) for column in columns]
    return [expanded(x, shape) for x in tensors]


def narrowed(x: Tensor, axis: int, start: Size, length: Size, step: Size = 1) -> Tensor:
    first, shape = replaced([0] * x.rank, axis, start), replaced(x.shape, axis, *x.b.extents([length]))
    return x.box(first, shape, replaced([1] * x.rank, axis, step))


def fold(op: Op, x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.holding(x.b.graph.reduce(op, [x.node], axes))


def raise_if(condition: Tensor, error: Callable[..., Exception], *details: Tensor, sizes: Shape = ()) -> None:
    """If any of the `condition` is true when the segment runs, it raises ``error(*details, *sizes)``."""
    operands = [fold(OR, condition, range(condition.rank)), *details]
    condition.b.graph.add(Check(condition.element.dtype, (), tuple(x.node for x in operands), error, sizes))
