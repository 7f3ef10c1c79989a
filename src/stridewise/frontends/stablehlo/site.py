"""What the function for an op is given, and the table of those functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from stridewise.frontends.stablehlo.builder import Builder
from stridewise.frontends.stablehlo.folding import Folding
from stridewise.frontends.stablehlo.syntax import Literal, Operation, Region
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import PRED, Element, TensorType, Type
from stridewise.graph.nodes import Host, Op, Result
from stridewise.symbolic.sizes import Shape, Size

Value: TypeAlias = "Tensor | tuple[Value, ...]"
F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_KINDS = {"b": "booleans", "i": "signed integers", "u": "unsigned integers", "f": "floats", "c": "complex numbers"}


@dataclass(frozen=True)
class Rule:
    """``function(site, *operands)`` gives the op's result, or a list of them."""

    function: Callable[..., Any]
    regions: int | None = 0  # how many it has, if that is fixed
    moves: bool = False  # it only moves elements about, so quantized ones stay as they are
    raw: bool = False  # it is given the stored integers of a quantized type, whatever their scales
    any_type: bool = False  # it takes tuples and tokens too
    pointwise: bool = False  # it may be in a region that is applied to whole tensors at once
    scalars: tuple[int, ...] = ()  # the operands of such an op that may be scalars, when the others are not


RULES: dict[str, Rule] = {}


def rule(*names: str, **options: Any) -> Callable[[F], F]:
    def register(function: F) -> F:
        RULES.update(dict.fromkeys(names, Rule(function, **options)))
        return function

    return register


class Importer(Protocol):
    b: Builder
    folding: Folding

    def run(self, region: Region, arguments: Sequence[Value], lifted: bool = False) -> list[Any]: ...

    def call(self, name: str, arguments: Sequence[Value]) -> list[Any]: ...


class Site:
    """One use of an op. Whatever it is asked for is checked, so that a broken module ends in a `ModuleError`."""

    def __init__(self, importer: Importer, op: Operation, types: Sequence[Type], attributes: dict[str, Any]) -> None:
        self.importer, self.op, self.types, self.attributes = importer, op, types, attributes
        self.b = importer.b
        self.require, self.fail, self.agree = self.b.require, self.b.fail, self.b.agree

    # Types

    def result(self, number: int = 0) -> TensorType:
        found = self.types[number] if number < len(self.types) else None
        return found if isinstance(found, TensorType) else self.fail(f"result {number} must be a tensor")

    @property
    def element(self) -> Element:
        return self.result().element

    def static_shape(self, number: int = 0) -> Shape:
        shape = self.result(number).shape
        self.require(None not in shape, "the result's shape must be static")
        return tuple(n or 0 for n in shape)

    def of_kind(self, kinds: str, *tensors: Tensor) -> None:
        """They have one element type, of one of these kinds."""
        first = tensors[0].element
        if first.kind not in kinds:
            self.fail(f"it takes {' or '.join(_KINDS[kind] for kind in kinds)}, not {first}")
        for x in tensors:
            if x.element != first:
                self.fail(f"the element types must agree, but are {first} and {x.element}")

    def alike(self, *tensors: Tensor) -> None:
        self.of_kind("biufc", *tensors)

    def scalar(self, x: Tensor, what: str) -> Tensor:
        self.require(x.rank == 0, f"{what} must be a scalar")
        return x

    # Attributes

    def get(self, name: str, kind: type[T], default: T | None = None) -> T:
        value = self.attributes.get(name, default)
        self.require(value is not None, f"the attribute {name} is missing")
        return value if isinstance(value, kind) else self.fail(f"the attribute {name} has the wrong type")

    def within(self, name: str) -> Site:
        """For the fields of an attribute."""
        return Site(self.importer, self.op, self.types, self.get(name, dict))

    def real(self, name: str, default: float | None = None) -> float:
        value = self.attributes.get(name)
        return float(value) if isinstance(value, int) else self.get(name, float, default)

    def choice(self, name: str, *options: str, default: str | None = None) -> str:
        value = self.get(name, str, default)
        self.require(value in options, f"{name} must be one of {', '.join(options)}, not {value}")
        return value

    def integers(
        self, name: str, count: int | None = None, default: int | None = None, least: int = -(2**62)
    ) -> list[int]:
        """A list, in any spelling; pairs are flattened. If it is missing it is empty, or `count` times `default`."""
        value = self.attributes.get(name, [])
        if isinstance(value, Literal) and math.prod(shape := [n or 0 for n in value.type.shape]) <= 1024:
            value = np.broadcast_to(value.array, shape).ravel().tolist()
        self.require(isinstance(value, list), f"{name} must be a list of integers")
        values = [n for item in value for n in (item if isinstance(item, list) else [item])]
        if not values and count is not None and default is not None:
            return [default] * count
        self.require(all(isinstance(n, int) and n < 2**62 for n in values), f"{name} must be a list of integers")
        self.require(count in (None, len(values)), f"{name} must have {count} entries, not {len(values)}")
        self.require(all(n >= least for n in values), f"each of {name} must be at least {least}, but they are {values}")
        return [int(n) for n in values]

    def axis(self, name: str, rank: int, default: int | None = None) -> int:
        axis = self.get(name, int, default)
        self.require(0 <= axis < rank, f"{name} must be in [0, {rank}), not {axis}")
        return int(axis)

    def axes(self, name: str, rank: int, count: int | None = None) -> list[int]:
        return self.distinct(self.integers(name, count), rank, name)

    def distinct(self, axes: list[int], rank: int, what: str) -> list[int]:
        self.require(
            all(0 <= axis < rank for axis in axes), f"each of {what} must be in [0, {rank}), but they are {axes}"
        )
        self.require(len(set(axes)) == len(axes), f"{what} must not repeat, but they are {axes}")
        return axes

    # Shape operands

    def folded(self, x: Tensor, count: int, what: str) -> list[Size]:
        """Some of these may stand for data."""
        self.of_kind("iu", x)
        sizes = self.importer.folding.sizes(x.node)
        return sizes if sizes is not None and len(sizes) == count else self.fail(f"{what} must have {count} elements")

    def known(self, sizes: Sequence[Size], what: str, declared: Sequence[int | None] = ()) -> list[Size]:
        """A size that comes from data will do only if the result's type states it."""
        stated = [*declared, *[None] * len(sizes)]
        found = [size if self.importer.folding.is_known(size) else n for size, n in zip(sizes, stated)]
        self.require(None not in found, f"{what} is computed from data; it may depend only on shapes and on arguments")
        return [size for size in found if size is not None]

    def sizes(self, x: Tensor, count: int, what: str) -> list[Size]:
        return self.known(self.folded(x, count, what), what)

    def shape(self, x: Tensor, number: int = 0) -> Shape:
        """The shape of a result, from the operand that holds it."""
        declared, what = self.result(number).shape, "the output shape"
        self.require(x.rank == 1, f"{what} must have one dimension")
        sizes = self.known(self.folded(x, len(declared), what), what, declared)
        self.agree(sizes, [size if n is None else n for size, n in zip(sizes, declared)], f"{what} and the result's")
        return self.b.extents(sizes)

    def stated_shape(self, shapes: Sequence[Tensor], number: int = 0) -> Shape:
        """The shape of a custom call's result. If any is dynamic, the call's last operands hold them all."""
        return self.shape(shapes[number], number) if number < len(shapes) else self.static_shape(number)

    # Regions and the host

    def elements(self, region: int) -> list[Element]:
        """Those of the arguments of a region on scalars."""
        types = [name.type for name in self.op.regions[region].arguments]
        scalars = [each.element for each in types if isinstance(each, TensorType) and not each.shape]
        self.require(len(scalars) == len(types), "the arguments of the region must be scalars")
        return scalars

    def combined_elements(self, region: int, inputs: Sequence[Tensor]) -> list[Element]:
        """The types in which a region combines the inputs with others like them. They may be wider."""
        count, elements = len(inputs), self.elements(region)
        self.require(
            elements == 2 * elements[:count] and len(elements) == 2 * count,
            f"the region must take {count} scalars twice",
        )
        for x, of in zip(inputs, elements):
            alike = x.kind == of.kind or {x.kind, of.kind} == {"i", "u"}
            self.require(of.quantization or (alike and of.bits >= x.element.bits), f"{x.element} can't become {of}")
        self.apply(region, [Tensor.full(self.b, 0, of) for of in elements], elements[:count])  # checks it
        return elements[:count]

    def apply(self, region: int, arguments: Sequence[Tensor], gives: Sequence[Element]) -> list[Tensor]:
        """A region on scalars, applied to each element of tensors that have one shape or are scalars."""
        results = self.importer.run(self.op.regions[region], arguments, lifted=True)
        found = [x.element if isinstance(x, Tensor) else None for x in results]
        self.require(found == list(gives), f"the region must return ({', '.join(map(str, gives))})")
        shape = max((x.shape for x in arguments), key=len, default=())
        return [x if x.rank else x.spread([], shape) for x in results]

    def test(self, region: int, arguments: Sequence[Tensor]) -> Tensor:
        return self.apply(region, arguments, [PRED])[0]

    def host(
        self,
        function: Callable[..., Any],
        operands: Sequence[Tensor],
        *results: tuple[Element, Shape],
        sizes: Shape = (),
    ) -> list[Tensor]:
        """Call ``function(*operands, *sizes)`` in NumPy. It returns a sequence of arrays."""
        graph, op = self.b.graph, Op(self.b.subject, np.errstate(all="ignore")(function))
        nodes = tuple(x.node for x in operands)
        call = graph.add(Host(PRED.dtype, (), nodes, op, f"{op.name} has no kernel", sizes))
        return [
            Tensor(self.b, graph.add(Result(element.dtype, shape, (call,), i, tuple(range(len(shape))))), element)
            for i, (element, shape) in enumerate(results)
        ]
