"""Real containers, just as they are about to be given an index or a key that may not be known until the call runs."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.positions import position
from stridewise.frontends.numpy.numbers import Number, is_scalar, of_size
from stridewise.frontends.numpy.operands import lift
from stridewise.frontends.numpy.scalars import holds, number, only_node
from stridewise.frontends.numpy.trace import current, stop_rolling, traced
from stridewise.frontends.python.flow import lists, tables
from stridewise.frontends.python.flow.items import are_equal, is_open, item_form, picked
from stridewise.symbolic.guards import equal

LONGEST_CHOICE = 32  # items among which an index or a key may choose


class Indexed:
    """A list, a tuple or a deque."""

    def __init__(self, items: Any) -> None:
        self._items = items

    @traced
    def _chosen(self, key: Any) -> Any:
        items, classes = self._items, {x.__class__ for x in self._items}
        if items and len(classes) == 1 and all(is_scalar(x) and type(x) is not Number for x in items):
            table = np.array(items)
            if table.dtype == np.dtype(cls := classes.pop()):
                return number(cls, lift(table)[of_size(position(key, len(items)))].node)
        lists.let_grow(items, list(items))
        if not 0 < len(items) <= LONGEST_CHOICE or not item_form(items):
            stop_rolling("the index of this list or tuple is not known until the call runs")
        index = position(key, len(items))
        return picked([(holds(equal(index, place)), item) for place, item in enumerate(items)])

    def _changed_at(self, index: Any, *new: Any) -> Any:
        if is_open((index.start, index.stop) if type(index) is slice else index):
            lists.let_grow(self._items, [*self._items, *new])
        return self._items

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            return self._changed_at(key)[key]
        return self._chosen(key) if is_open(key) else self._items[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._changed_at(key, *[value] * (type(key) is not slice))[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._changed_at(key)[key]

    def pop(self, *index: Any) -> Any:
        return self._changed_at(index).pop(*index)

    def insert(self, index: Any, item: Any, /) -> None:
        self._changed_at(index, item).insert(index, item)

    def index(self, item: Any, /, *bounds: Any) -> Any:
        return self._changed_at((item, *self._items)).index(item, *bounds)

    def count(self, item: Any, /) -> Any:
        return self._changed_at((item, *self._items)).count(item)

    def remove(self, item: Any, /) -> None:
        self._changed_at((item, *self._items)).remove(item)


class Keyed:
    """A dict or a set. To read one that is short, the key is compared with each of its own."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def _flags(self, key: Any) -> list[Any]:
        keys = list(self._real)
        if len(keys) > LONGEST_CHOICE or not item_form([key, *keys]):
            tables.let_grow(self._real)
            stop_rolling("this key is not known until the call runs")
        return [are_equal(key, each) for each in keys]

    @traced
    def has(self, key: Any) -> Any:
        return functools.reduce(operator.or_, self._flags(key), False)

    @traced
    def _chosen(self, key: Any, *default: Any) -> Any:
        flags, values = [*self._flags(key), True], [*self._real.values(), *default]
        if len(values) > 1 and not item_form(values):
            stop_rolling("this key is not known until the call runs, and the values are not all of one kind")
        if not default:
            current().fail_if(only_node(self.has(key) ^ True))
        if not values:
            raise KeyError(key)
        return picked(list(zip(map(only_node, flags), values))) if values[1:] else values[0]

    def _given(self, key: Any, *value: Any) -> Any:
        if is_open(key):
            tables.let_grow(self._real, [(key, *value)])
        return self._real

    def __getitem__(self, key: Any) -> Any:
        if is_open(key) and type(self._real) is defaultdict and self._real.default_factory is not None:
            return self._given(key, self._real.default_factory())[key]
        return self._chosen(key) if is_open(key) else self._real[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._given(key, value)[key] = value

    def _taken(self, key: Any) -> Any:
        """If it is empty, a real one can go on until it is given a key."""
        if is_open(key):
            tables.let_grow(self._real)
        return None if is_open(key) and not self._real else key

    def __delitem__(self, key: Any) -> None:
        del self._real[self._taken(key)]

    def pop(self, *key_and_default: Any) -> Any:
        return self._real.pop(*map(self._taken, key_and_default[:1]), *key_and_default[1:])

    def discard(self, key: Any, /) -> None:
        self._real.discard(self._taken(key))

    def remove(self, key: Any, /) -> None:
        self._real.remove(self._taken(key))

    def get(self, key: Any, default: Any = None, /) -> Any:
        return self._chosen(key, default) if is_open(key) else self._real.get(key, default)

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        return self._given(key, default).setdefault(key, default)

    def add(self, key: Any, /) -> None:
        self._given(key).add(key)


METHODS = "add", "count", "discard", "get", "index", "insert", "pop", "remove", "setdefault", "sort"


def method(owner: Any, name: str) -> Callable[..., Any] | None:
    """What to call in place of one of the `METHODS`."""
    wrapper = Indexed if type(owner) is list else Keyed if type(owner) in (dict, defaultdict, set) else None
    return getattr(wrapper(owner), name, None) if wrapper and hasattr(owner, name) else None
