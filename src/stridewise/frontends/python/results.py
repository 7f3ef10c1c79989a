"""From what the traced function returned to a recipe for building it, with NumPy's aliasing."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from stridewise.frontends.numpy.narrow import Narrow
from stridewise.frontends.numpy.numbers import Limited, Number, is_scalar
from stridewise.frontends.numpy.sequences import Deferred
from stridewise.frontends.numpy.trace import abandon, current
from stridewise.frontends.numpy.tracer import Cell, Choice, Extracted, Pick, Tracer
from stridewise.frontends.python import proxies
from stridewise.frontends.python.effects import NEW, Assignment, perform
from stridewise.frontends.python.standins import StandIn, unwrapped
from stridewise.frontends.python.values import is_a_value, is_plain_namedtuple
from stridewise.graph.nodes import Node
from stridewise.graph.sources import Attribute, Buffer, Call, Fits, HasType, Integer, Item, Known, Source, Window
from stridewise.symbolic import sizes


class Results:
    """`outputs` gathers the memory that the recipes refer to. `sources` says which shadows stand for real things."""

    def __init__(self, sources: dict[int, tuple[Any, Source]]) -> None:
        self._recipes = dict(sources)  # each keeps its object, so that no id is used twice
        self._buffers: dict[Cell, Buffer] = {}
        self.outputs: list[Node] = []

    def of_call(self, returned: Any, assignments: list[Assignment], actions: Sequence[Source] = ()) -> Source:
        """Numbers are replaced by calls of C functions alone, between which Python does not switch threads."""
        result, swaps, actions = self.recipe(returned), [], list(actions)
        for each in assignments:
            if is_scalar(each.value) and each.old is not NEW:
                swaps.append(Call(each.setter, (each.owner, Known(each.key), self._updated(each))))
            else:
                actions.append(Call(None, (Known(each.setter), each.owner, Known(each.key), self.recipe(each.value))))
        if swaps:
            result = Call(operator.getitem, (Call(None, (result, *swaps)), Known(0)))
        return Call(perform, (result, *actions)) if actions else result

    def _updated(self, assignment: Assignment) -> Source:
        """A counter is read again, in case another thread has raised it since the guards."""
        setter, owner, key, new, old = assignment
        if type(new) is type(old) is Number and new.symbolic is not None and old.symbolic is not None:
            step = new.symbolic - old.symbolic
            if set(sizes.symbols_in(step)).isdisjoint(sizes.symbols_in(old.symbolic)):
                current().guards.log.append(Fits(step))
                return Call(operator.add, ((Attribute if setter is setattr else Item)(owner, key), Integer(step)))
        return self.recipe(new)

    def recipe(self, x: Any) -> Source:
        if id(x) not in self._recipes:
            self._recipes[id(x)] = x, self._make(x)
        return self._recipes[id(x)][1]

    def _tuple(self, items: Iterable[Any]) -> Source:
        return Call(None, tuple(map(self.recipe, items)))

    def _make(self, x: Any) -> Source:
        cls = type(x)
        if cls is Tracer:
            return self._array(x)
        if cls is Narrow:
            return self._array(x.stored)
        if cls is Number:
            current().guards.log.append(HasType(x.recipe, type(x.sample)))  # an overflow must come before any effect
            return x.recipe  # type: ignore[no-any-return]
        if cls is Extracted:
            return Call(x.cls, (self._array(x.array),))
        if cls is Choice:
            return Call(operator.getitem, (self._tuple((x.number, x.scalar)), Call(bool, (self._array(x.condition),))))
        if issubclass(cls, Deferred):
            return self.recipe(x.plain())
        if issubclass(cls, Limited):
            x.refuse()
        if (cls is not tuple and is_a_value(x)) or cls in (type(...), type, StandIn):
            return Known(unwrapped(x))
        if cls in (np.finfo, np.iinfo):
            return Call(cls, (Known(x.dtype),))
        if cls is tuple:
            return self._tuple(x)
        if cls is list or is_plain_namedtuple(cls):
            return Call(list if cls is list else cls._make, (self._tuple(x),))
        if cls in (dict, OrderedDict):
            return Call(cls, (self._tuple(x.items()),))
        if cls is SimpleNamespace:
            return Call(_instance, (Known(cls), self._tuple(vars(x).items())))
        if proxies.is_proxy(x) and (attributes := proxies.made_attributes(x)) is not None:
            return Call(_instance, (Known(type(proxies.real_of(x))), self._tuple(attributes.items())))
        abandon(f"a {cls.__name__} can't be handed from compiled code to Python")

    def _array(self, x: Tracer) -> Source:
        cell = x.cell
        if x.path and isinstance(pick := x.path[-1], Pick) and x.writeable == pick.source.writeable:
            indices = self._tuple(Tracer.new(index, scalar=True) for index in pick.indices)
            return Call(operator.getitem, (self._array(pick.source), indices))
        if any(isinstance(step, Pick) for step in x.path):
            abandon("the function returns a view whose place depends on the values in an array", "return a copy")
        if not cell.owner and cell not in self._buffers:
            self.outputs.append(cell.memory())
            self._buffers[cell] = Buffer(cell.memory(), x.is_scalar)
        base = cell.owner.source if cell.owner else self._buffers[cell]
        if not x.is_view and x.writeable:
            return base
        steps = tuple(x.dtype.itemsize if n == 1 else step for n, step in zip(x.dims, x.steps))
        return Window(base, x.dtype, x.dims, steps, 0 if 0 in x.dims else x.offset, x.writeable)


def _instance(cls: Any, attributes: tuple[tuple[str, Any], ...]) -> Any:
    made = cls.__new__(cls)
    for name, value in attributes:
        object.__setattr__(made, name, value)
    return made
