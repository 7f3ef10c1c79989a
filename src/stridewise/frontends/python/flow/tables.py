"""Dicts and sets whose keys a call works out: ints, or tuples of them. They can gain keys, but not lose them."""

from __future__ import annotations

import functools
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import converted, truth
from stridewise.frontends.numpy.numbers import Scalar, as_size, leaves
from stridewise.frontends.numpy.scalars import apply, classes_of, is_number, only_node, require
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, Site, current, traced
from stridewise.frontends.numpy.turns import Turns
from stridewise.frontends.python.flow import algorithms, lists
from stridewise.frontends.python.flow.items import item_form
from stridewise.frontends.python.flow.lists import Built, Growing
from stridewise.frontends.python.flow.ordering import run
from stridewise.frontends.python.standins import unwrapped
from stridewise.layout.dtypes import I64
from stridewise.symbolic.guards import equal
from stridewise.symbolic.sizes import Size

FIRST_SLOTS = 64
GOLDEN = 0x61C8864680B583EB  # 2**64 / phi**2, whose multiples spread evenly


def _is_key(key: Any) -> bool:
    return all(is_number(x) and all(np.can_cast(cls, I64) for cls in classes_of(x)) for x in leaves(key))


@traced
def _code_of(key: Any) -> Scalar:
    """Equal keys, such as 1, True and ``np.int8(1)``, have one code."""
    code = current().graph.const(0, I64)
    for x in leaves(key):
        code = apply(np.multiply, apply(np.bitwise_xor, code, only_node(converted(int, x))), GOLDEN)
        code = apply(np.bitwise_xor, code, apply(np.right_shift, code, 32))
    return Scalar.of(int, code)


def _entries(real: Any) -> list[tuple[Any, ...]]:
    return [(key,) for key in real] if type(real) is set else list(real.items())


def let_grow(real: Any, entries: Iterable[tuple[Any, ...]] = ()) -> None:
    """As `lists.let_grow`. An entry is a key and its value, or in a set just the key."""
    entries = [*_entries(real), *entries]
    if all(_is_key(entry[0]) for entry in entries):
        lists.let_grow(real, entries)


def made(site: Site, empty: Any) -> Any:
    """What stands for a dict or a set that the traced code makes."""
    if lists.stays_real(site, empty):
        return empty
    return Set(site) if type(empty) is set else Dict(site, type(empty), getattr(empty, "default_factory", None))


class Table(Built):
    """The entries are in the order that they came. A hash table, at most half full, has their numbers."""

    def __init__(self, site: Site) -> None:
        self.site, self.entries = site, Growing(site, FIRST_SLOTS // 2)
        self._slots = types.CellType(IMPLEMENTATIONS[np.full](FIRST_SLOTS, -1))

    def contents(self) -> Sequence[Any]:
        return self.entries, self._slots

    def length(self) -> Any:
        return self.entries.length()

    def find(self, key: Any) -> tuple[Any, Any]:
        """The key's slot, and the number of its entry, which is -1 if it has none."""
        if not (item_form([key], self.entries.form.forms[0]) and _is_key(key)):
            self.plain()
        slots = self._slots.cell_contents
        place = run(algorithms.probe, slots, self.entries, key, _code_of(key))
        return place, converted(int, slots[place])

    def has(self, key: Any) -> Any:
        return self.find(key)[1] >= 0

    def enter(self, place: Any, *entry: Any) -> None:
        self._slots.cell_contents[place] = self.length()
        self.entries.append(entry)
        is_crowded = traced(truth)(2 * self.length() > self._slots.cell_contents.size)
        current().surroundings.flow.if_(is_crowded, self._spread, None)

    def _spread(self) -> None:
        self._slots.cell_contents = slots = IMPLEMENTATIONS[np.full](4 * self._slots.cell_contents.size, -1)
        run(algorithms.rehash, slots, self.entries, _code_of)


class Set(Table):
    """Only CPython knows its order, so it can't be gone over. Adding the same keys in turn gives the real one."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return set

    def add(self, key: Any, /) -> None:
        place, number = self.find(key)
        current().surroundings.flow.if_(number < 0, lambda: self.enter(place, key), None)

    def builder(self) -> Callable[[list[Any]], Any]:
        return _real_set


def _real_set(entries: list[Any]) -> set[Any]:
    return {key for (key,) in entries}


@Mapping.register  # for `match`
class Dict(Table):
    def __init__(self, site: Site, cls: type, default_factory: Callable[[], Any] | None) -> None:
        super().__init__(site)
        self._cls, self.default_factory = cls, default_factory

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._cls

    def contents(self) -> Sequence[Any]:
        return *super().contents(), self.default_factory

    def _value_or(self, number: Any, otherwise: Callable[[], Any]) -> Any:
        return current().surroundings.flow.choose(number >= 0, lambda: self.entries[number][1], otherwise)

    def __getitem__(self, key: Any) -> Any:
        if self.default_factory is not None:
            return self._with_default(key, self.default_factory)
        number = self.find(key)[1]
        current().fail_if(only_node(number < 0))
        return self.entries[number][1]

    def get(self, key: Any, default: Any = None, /) -> Any:
        if not item_form([default], self.entries.form.forms[1]):
            self.plain()
        return self._value_or(self.find(key)[1], lambda: default)

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        return self._with_default(key, lambda: default)

    def _with_default(self, key: Any, make: Callable[[], Any]) -> Any:
        place, number = self.find(key)

        def entered() -> Any:
            before, value = self.length(), make()
            if self.length() is not before:  # the slot may have been taken
                self.plain()
            self.enter(place, key, value)
            return value

        return self._value_or(number, entered)

    def __setitem__(self, key: Any, value: Any) -> None:
        place, number = self.find(key)

        def replace() -> None:
            self.entries[number] = self.entries[number][0], value

        current().surroundings.flow.if_(number >= 0, replace, lambda: self.enter(place, key, value))

    def turns(self, part: Callable[[Any], Any]) -> Iterator[Any]:
        count, entries = as_size(self.length()), self.entries

        def counts() -> list[Size]:
            require(equal(as_size(self.length()), count))  # or else Python raises
            return [count]

        return Turns(counts, lambda turn: part(entries.item(turn)), entries)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys())

    def keys(self) -> View:
        return View(self, type({}.keys()), lambda entry: entry[0])

    def values(self) -> View:
        return View(self, type({}.values()), lambda entry: entry[1])

    def items(self) -> View:
        return View(self, type({}.items()), lambda entry: entry)

    def builder(self) -> Callable[[list[Any]], Any]:
        factory = unwrapped(self.default_factory)
        if factory not in (None, bool, int, float):
            self.plain()
        return functools.partial(defaultdict, factory) if self._cls is defaultdict else dict


class View(Built):
    def __init__(self, table: Dict, cls: type, part: Callable[[Any], Any]) -> None:
        self.site, self._table, self._cls, self._part = table.site, table, cls, part

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._cls

    def contents(self) -> Sequence[Any]:
        return [self._table]

    def length(self) -> Any:
        return self._table.length()

    def __iter__(self) -> Iterator[Any]:
        return self._table.turns(self._part)
