"""Small integer tensors as symbolic sizes. That is how a shape operand comes to be a shape.

Nothing is folded unless an op asks, so the same arithmetic on data is compiled like any other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.stablehlo.builder import Builder
from stridewise.graph import ops
from stridewise.graph.nodes import Alloc, Const, Input, Iota, Map, Node, Reshape, Update, View
from stridewise.graph.sources import Call, Field, Item, Known, Source
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Condition, at_least, equal, known
from stridewise.symbolic.sizes import Size, Symbol

MOST_ELEMENTS = 128
FAR = 1 << 61  # beyond any size, and near enough that a guard on it does not overflow


class Folding:
    def __init__(self, builder: Builder) -> None:
        self._b = builder
        self.arguments: dict[Node, tuple[Source, Any]] = {}  # each input of the call: its recipe and its array
        self._folded: dict[Node, Any] = {}
        self._unknown: set[Symbol] = set()
        self._undecided: dict[Size, Condition] = {}  # a comparison is guarded only if its answer comes to matter

    def sizes(self, node: Node) -> list[Size] | None:
        """The elements in order, if they are few. One that comes from data is a symbol that `is_known` is not."""
        pending = [node]  # a chain of arithmetic may be longer than Python's stack
        while pending:
            top = pending[-1]
            if missing := [x for x in self._needs(top) if x not in self._folded]:
                pending += missing
            elif pending.pop() not in self._folded:
                self._folded[top] = self._fold(top) if _is_small(top) else None
        return None if self._folded[node] is None else list(map(self._decided, self._folded[node].flat))

    def is_known(self, size: Size) -> bool:
        return self._unknown.isdisjoint(sizes.symbols_in(size))

    def _needs(self, node: Node) -> Sequence[Node]:
        return node.operands if _is_small(node) and isinstance(node, Map | View | Reshape | Alloc | Update) else ()

    def _decided(self, size: Size) -> Size:
        return int(self._b.guards.decide(self._undecided[size])) if size in self._undecided else size

    def _data(self) -> Size:
        self._unknown.add(symbol := Symbol("data"))
        return symbol.size

    def _fold(self, node: Node) -> Any:
        args = [self._folded[x] for x in self._needs(node)]
        shape: Any = node.shape  # of plain integers
        result: Any = np.empty(shape, object)
        if any(arg is None for arg in args):
            args = []
        elif isinstance(node, Update) and node.is_whole and len(args) == 3 and not node.op:
            return args[2]
        elif isinstance(node, Update) and isinstance(region := node.operands[1], View) and self._is_fixed(region):
            result[...] = args[0]
            for index in np.ndindex(args[2].shape):
                result[region.index(index)] = args[2][index]
            return result
        elif args and not isinstance(node, Map | View | Update):
            return args[0].reshape(result.shape)
        for index in np.ndindex(result.shape):
            result[index] = self._element(node, index, args)
        return result

    @staticmethod
    def _is_fixed(view: View) -> bool:
        return all(isinstance(n, int) for each in (view.index.start, *view.index.steps) for n in each)

    def _element(self, node: Node, index: tuple[int, ...], args: list[Any]) -> Size:
        match node:
            case Const():
                return int(np.frombuffer(node.data, node.dtype)[0])
            case Iota():
                return node.start + sizes.dot(index, node.steps)
            case Input() if node in self.arguments:
                source, array = self.arguments[node]
                if self._b.assuming:
                    return self._b.made_up()
                recipe = Call(int, (Item(source, index),), label=f"{source}{list(index)}")
                if abs(int(array[index])) < FAR:
                    return self._b.guards.symbol(recipe.label, int(array[index]), Field(recipe, "int"))
            case Input():
                match sizes.as_symbol(node.address):
                    case Symbol(definition=Field(source=Known(object=array))):
                        return int(array[index])
            case View() if args and self._is_fixed(node):
                return args[0][node.index(index)]  # type: ignore[no-any-return]
            case Map() if args:
                return self._apply(node, [arg[index] for arg in args])
        return self._data()

    def _apply(self, node: Map, args: list[Size]) -> Size:
        if node.op.name == "bitwise_and" and 0 in args:
            return 0
        decide, args = self._b.guards.decide, list(map(self._decided, args))
        if node.dtype.kind != "b" and node.op.name in _RING:
            result = _RING[node.op.name](*args)  # of data too, so that (start + n) - start is n
        elif not all(map(self.is_known, args)):
            return self._data()
        elif self._b.assuming and not all(isinstance(arg, int) for arg in args):
            return self._b.made_up()
        elif node.op is ops.WHERE:
            return args[2] if decide(equal(args[0], 0)) else args[1]
        elif node.op.name in _ORDER and node.dtype.kind != "b":
            return _ORDER[node.op.name](*args)
        elif node.op.name in _RELATIONS:
            condition, sense = _RELATIONS[node.op.name]
            asked = condition(*args) if sense else ~condition(*args)
            if isinstance(asked.size, int) or known(asked) or known(~asked):
                return int(decide(asked))
            self._undecided[answer := Symbol("comparison").size] = asked
            return answer
        elif node.op.name in ("quotient", "fmod") and not decide(equal(args[1], 0)):
            a, b = (1 if decide(at_least(arg, 0)) else -1 for arg in args)
            quotient = a * b * (a * args[0] // (b * args[1]))
            result = quotient if node.op is ops.QUOTIENT else args[0] - quotient * args[1]
        elif node.op.name == "sign":
            return decide(at_least(args[0], 1)) - decide(at_least(-1, args[0]))
        else:
            return self._exactly(node, args)
        if not self.is_known(result) or (self._b.assuming and not isinstance(result, int)):
            return result
        limits = np.iinfo(node.dtype)
        fits = decide(at_least(result, max(limits.min, -FAR))) and decide(at_least(min(limits.max, FAR), result))
        return result if fits else self._exactly(node, args)

    def _exactly(self, node: Map, args: list[Size]) -> int:
        """As NumPy computes it, for operands that are guarded to keep their values."""
        numbers = [self._b.guards.fix(arg) for arg in args]
        operands = [np.array(n % (1 << 64), np.uint64).astype(x.dtype) for n, x in zip(numbers, node.operands)]
        with np.errstate(all="ignore"):
            return int(np.array(node.op.function(*operands)).astype(node.dtype))


def _is_small(node: Node) -> bool:
    shape = [n for n in node.shape if isinstance(n, int)]
    return node.dtype.kind in "biu" and len(shape) == node.rank and math.prod(filter(None, shape)) <= MOST_ELEMENTS


_RING: dict[str, Callable[..., Size]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "negative": lambda a: -a,
    "cast": lambda a: a,
    "copy": lambda a: a,
}
_ORDER: dict[str, Callable[..., Size]] = {
    "minimum": sizes.minimum,
    "maximum": sizes.maximum,
}
_RELATIONS = {
    "equal": (equal, True),
    "not_equal": (equal, False),
    "greater_equal": (at_least, True),
    "less": (at_least, False),
    "less_equal": (lambda a, b: at_least(b, a), True),
    "greater": (lambda a, b: at_least(b, a), False),
}
