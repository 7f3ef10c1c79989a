"""Runs a module on tensors that record what is done to them. Calls are inlined, and every constraint is checked."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from stridewise.frontends.stablehlo.builder import Builder
from stridewise.frontends.stablehlo.folding import Folding
from stridewise.frontends.stablehlo.ops import RULES, quantized
from stridewise.frontends.stablehlo.site import Site, Value
from stridewise.frontends.stablehlo.syntax import MOST_NESTING, Module, ModuleError, Name, Operation, Region
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import TOKEN, TensorType, TupleType, Type
from stridewise.symbolic.guards import equal

MOST_OPERATIONS = 1_000_000  # once calls are inlined


class Importer:
    def __init__(self, module: Module, builder: Builder) -> None:
        self.b, self.folding = builder, Folding(builder)
        self._module = module
        self._values: dict[Name, Any] = {}  # no function is ever open twice, so one table serves all
        self._lifted = False  # whether tensors stand in for the scalars that the text declares

    def call(self, name: str, arguments: Sequence[Value]) -> list[Any]:
        return self.run(self._module.functions[name], arguments, self._lifted)

    def run(self, region: Region, arguments: Sequence[Value], lifted: bool = False) -> list[Any]:
        b = self.b
        outside = b.at, b.subject, self._lifted
        self._lifted = lifted
        self._bind(region.arguments, arguments, "argument")
        for op in region.operations:
            b.at = op.at
            self._bind(op.results, self._operation(op, [self._values[name] for name in op.operands]), "result")
        b.at, b.subject, self._lifted = outside
        return [self._values[name] for name in region.returned]

    def _bind(self, names: Sequence[Name], values: Sequence[Value], what: str) -> None:
        self.b.require(len(names) == len(values), f"there are {len(values)} {what}s, where {len(names)} are declared")
        for number, (name, value) in enumerate(zip(names, values)):
            if not self._fits(value, name.type):
                self.b.fail(f"{what} {number} is a {self._describe(value)}, but is declared a {name.type}")
            self._values[name] = value

    def _fits(self, value: Value, declared: Type) -> bool:
        if isinstance(declared, TupleType):
            items = declared.items
            return isinstance(value, tuple) and len(value) == len(items) and all(map(self._fits, value, items))
        if not isinstance(value, Tensor) or value.element != declared.element:
            return False
        if self._lifted:
            self.b.require(not declared.shape, "a region on scalars may hold only scalars")
            return True
        shape = value.shape
        self.b.require_room(shape, declared.element.dtype)
        return len(shape) == len(declared.shape) and all(
            n is None or n == size or self.b.holds(equal(size, n)) for size, n in zip(shape, declared.shape)
        )

    def _describe(self, value: Value) -> str:
        if isinstance(value, tuple):
            return f"tuple<{', '.join(map(self._describe, value))}>"
        sizes = self.b.show(value.shape)[1:-1].replace(", ", "x")
        return f"tensor<{sizes}{'x' * bool(sizes)}{value.element}>"

    def _operation(self, op: Operation, operands: list[Any]) -> Sequence[Value]:
        b, (name, op) = self.b, _meant(self._module, op)
        b.subject = name
        if (rule := RULES.get(name)) is None:
            b.subject = ""
            b.fail(f"unknown {'custom call' if op.name == 'custom_call' else 'op'} {name}")
        least, most = _arity(rule.function)
        if not least <= len(operands) <= most:
            b.fail(f"it takes {'at least ' * (most > least)}{least} operands, not {len(operands)}")
        if rule.regions not in (None, len(op.regions)):
            b.fail(f"it has {rule.regions} regions, not {len(op.regions)}")
        types = [result.type for result in op.results]
        if not rule.any_type and not all(isinstance(x, Tensor) and x.element is not TOKEN for x in operands):
            b.fail("its operands must be tensors")
        if not rule.any_type and not all(isinstance(t, TensorType) and t.element is not TOKEN for t in types):
            b.fail("its results must be tensors")
        if self._lifted and not rule.pointwise and any(x.rank for x in operands if isinstance(x, Tensor)):
            b.require(name in _KEEPS_A_SCALAR, "only elementwise ops are supported in a region on scalars")
            return operands[:1]
        if rule.pointwise and not rule.any_type and not self._lifted:
            shapes = [x.shape for i, x in enumerate(operands) if x.rank or i not in rule.scalars]
            for shape in shapes[1:]:
                b.agree(shapes[0], shape)

        def run(operands: Sequence[Value], types: Sequence[Type]) -> list[Any]:
            results = rule.function(Site(self, op, types, op.attributes), *operands)
            return results if isinstance(results, list) else [results]

        return run(operands, types) if rule.any_type or rule.raw else quantized.around(run, operands, types, rule.moves)


_KEEPS_A_SCALAR = ("broadcast_in_dim", "reshape", "transpose")


@cache
def _arity(function: Callable[..., Any]) -> tuple[int, float]:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    least = sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)
    return least, float("inf") if any(each.kind is each.VAR_POSITIONAL for each in parameters) else least


def _meant(module: Module, op: Operation) -> tuple[str, Operation]:
    """The name of an op's rule, and the op in the form that the rule takes."""
    if op.name == "custom_call":
        return f"@{op.attributes.get('call_target_name')}", replace(op, regions=_called(module, op))
    match op.name, op.attributes:
        case "composite", {"name": "chlo.top_k", "composite_attributes": {"k": k}}:  # its decomposition sorts it all
            return "chlo.top_k", replace(op, attributes={"k": k})
        case "composite", {"name": str(name)} if name.startswith("chlo.") and name in RULES and RULES[name].pointwise:
            return name, op  # an artifact wraps CHLO's ops so, and should give what its text gives
    return op.name, op


def _called(module: Module, op: Operation) -> list[Region]:
    key = {"call": "callee", "composite": "decomposition", "custom_call": "called_computations"}.get(op.name)
    names = op.attributes.get(key, []) if key else []
    names = names if isinstance(names, list) else [names]
    for name in names:
        if not isinstance(name, str) or name not in module.functions:
            raise ModuleError(f"there is no function @{name}", op.at)
    return [module.functions[name] for name in names]


def check_calls(module: Module) -> None:
    """Refuse a module that can't be inlined: it calls what is missing, recurses, or is too deep or too large."""
    measured: dict[Region, tuple[int, int]] = {}

    def measure(region: Region, path: tuple[Region, ...]) -> tuple[int, int]:
        """Its operations, and its depth."""
        if region in path:
            raise ModuleError("this function calls itself, and recursion is not supported", region.at)
        if region not in measured and len(path) < MOST_NESTING:
            count, depth = 1 + len(region.operations), 0
            for op in region.operations:
                again = [] if op.name in ("if", "case") else op.regions[:1]  # a condition or a comparator
                for inner in (*op.regions, *again, *_called(module, op)):
                    more, deep = measure(inner, (*path, region))
                    count, depth = count + more, max(depth, deep)
            measured[region] = count, depth + 1
        if region not in measured or len(path) + measured[region][1] > MOST_NESTING:
            raise ModuleError(f"regions and calls are nested more than {MOST_NESTING} deep", region.at)
        if measured[region][0] > MOST_OPERATIONS:
            raise ModuleError(f"with its calls inlined, this has more than {MOST_OPERATIONS:,} operations", region.at)
        return measured[region]

    measure(module.functions[module.entry], ())
