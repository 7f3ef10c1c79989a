"""From what the traced function returned to a recipe for building it, with NumPy's aliasing."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.frontends.numpy.capture import is_plain_namedtuple
from stridewise.frontends.numpy.numbers import Number, is_scalar
from stridewise.frontends.numpy.operands import lift
from stridewise.frontends.numpy.trace import abandon
from stridewise.frontends.numpy.tracer import Cell, Tracer
from stridewise.graph.nodes import Node
from stridewise.graph.values import Buffer, Call, Known, Value, Window

_IMMUTABLE = (str, bytes, range, type(None), type(...), np.dtype, type)


class Results:
    """`outputs` gathers the memory that the recipes refer to. `sources` says which shadows stand for real things."""

    def __init__(self, sources: dict[int, Value]) -> None:
        self._recipes = dict(sources)
        self._buffers: dict[Cell, Buffer] = {}
        self.outputs: list[Node] = []

    def recipe(self, x: Any) -> Value:
        if id(x) not in self._recipes:
            self._recipes[id(x)] = self._make(x)
        return self._recipes[id(x)]

    def _make(self, x: Any) -> Value:
        cls = type(x)
        if cls is Tracer:
            return self._array(x)
        if cls is Number:
            return x.recipe  # type: ignore[no-any-return]
        if cls is np.ndarray and x.base is None:
            return self._array(lift(x))
        if is_scalar(x) or issubclass(cls, _IMMUTABLE):
            return Known(x)
        if cls is tuple:
            return Call(None, tuple(map(self.recipe, x)))
        if cls is list or is_plain_namedtuple(cls):
            return Call(list if cls is list else cls._make, (Call(None, tuple(map(self.recipe, x))),))
        if cls is dict:
            return Call(
                _dict, (Call(None, tuple(map(self.recipe, x))), Call(None, tuple(map(self.recipe, x.values()))))
            )
        abandon(f"the function returns a {cls.__name__}", "return arrays, numbers, or tuples, lists and dicts of them")

    def _array(self, x: Tracer) -> Value:
        cell = x.cell
        if not cell.owner and cell not in self._buffers:
            self.outputs.append(cell.memory())
            self._buffers[cell] = Buffer(cell.memory(), x.is_scalar)
        base = cell.owner.source if cell.owner else self._buffers[cell]
        if not x.is_view and x.writeable:
            return base
        steps = tuple(x.dtype.itemsize if n == 1 else step for n, step in zip(x.dims, x.steps))
        return Window(base, x.dtype, x.dims, steps, 0 if 0 in x.dims else x.offset, x.writeable)


def _dict(keys: tuple[Any, ...], items: tuple[Any, ...]) -> dict[Any, Any]:
    return dict(zip(keys, items))
