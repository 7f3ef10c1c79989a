"""Dicts and sets whose keys a call works out: ints, or tuples of them."""

from __future__ import annotations

import functools
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import converted
from stridewise.frontends.numpy.numbers import Scalar, as_size, leaves
from stridewise.frontends.numpy.scalars import apply, classes_of, is_number, only_node, require
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, Site, current, traced
from stridewise.frontends.numpy.turns import Turns
from stridewise.frontends.python.flow import algorithms, lists, making, nested
from stridewise.frontends.python.flow.built import Built, run, stays_real
from stridewise.frontends.python.flow.items import item_form
from stridewise.frontends.python.flow.lists import Growing
from stridewise.frontends.python.standins import unwrapped
from stridewise.layout.dtypes import I64
from stridewise.symbolic.guards import equal
from stridewise.symbolic.sizes import Size

FIRST_SLOTS = 64
EMPTY, DELETED = -1, -2  # in a slot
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
    if stays_real(site, empty):
        return empty
    return Set(site) if type(empty) is set else Dict(site, type(empty), getattr(empty, "default_factory", None))


class Table(Built):
    """The entries are in the order that they came. A hash table, at most half full, has their numbers.

    A deleted entry stays until the table is made afresh.
    """

    def __init__(self, site: Site) -> None:
        self.site, self._entries = site, nested.growing(site, FIRST_SLOTS // 2)
        self._slots, self._deleted = types.CellType(IMPLEMENTATIONS[np.full](FIRST_SLOTS, EMPTY)), types.CellType(0)
        self._shrinks = site in current().history.shrinking

    def contents(self) -> Sequence[Any]:
        return self._entries, self._slots, self._deleted

    def length(self) -> Any:
        return self._entries.length() - self._deleted.cell_contents

    def entries(self) -> Growing:
        """With none that has been deleted."""
        if self._shrinks:
            _if(self._deleted.cell_contents > 0, self._make_afresh)
        return self._entries

    def _find(self, key: Any) -> tuple[Any, Any]:
        """The key's slot, and the number of its entry, which is -1 if it has none."""
        if not (item_form([key], self._entries.form.forms[0]) and _is_key(key)):
            self.plain()
        slots = self._slots.cell_contents
        place = run(algorithms.probe, slots, self._entries, key, _code_of(key))
        return place, converted(int, slots[place])

    def has(self, key: Any) -> Any:
        return self._find(key)[1] >= 0

    def _enter(self, place: Any, *entry: Any) -> None:
        self._slots.cell_contents[place] = self._entries.length()
        self._entries.append(entry)
        _if(2 * self._entries.length() > self._slots.cell_contents.size, self._make_afresh)

    def _make_afresh(self) -> None:
        if self._shrinks:
            is_kept = IMPLEMENTATIONS[np.zeros](self._entries.length(), bool)
            run(algorithms.drop_deleted, self._slots.cell_contents, self._entries, is_kept)
        count = 1 << (3 * self._entries.length() + FIRST_SLOTS).bit_length()
        self._slots.cell_contents, self._deleted.cell_contents = IMPLEMENTATIONS[np.full](count, EMPTY), 0
        run(algorithms.rehash, self._slots.cell_contents, self._entries, _code_of)

    def _delete(self, place: Any) -> None:
        if not self._shrinks:
            current().history.shrinking.add(self.site)
            current().history.restart()
        self._slots.cell_contents[place] = DELETED
        self._deleted.cell_contents += 1

    def _present(self, key: Any) -> tuple[Any, Any]:
        place, number = self._find(key)
        current().fail_if(only_node(number < 0))
        return place, number


def _if(condition: Any, then: Callable[[], None], otherwise: Callable[[], None] | None = None) -> None:
    current().surroundings.flow.if_(condition, then, otherwise)


class Set(Table):
    """Only CPython knows its order, so it can't be gone over. Adding the same keys in turn gives the real one."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return set

    def add(self, key: Any, /) -> None:
        place, number = self._find(key)
        _if(number < 0, lambda: self._enter(place, key))

    def discard(self, key: Any, /) -> None:
        place, number = self._find(key)
        _if(number >= 0, lambda: self._delete(place))

    def remove(self, key: Any, /) -> None:
        self._delete(self._present(key)[0])

    def builder(self) -> Callable[[list[Any]], Any]:
        return self.plain() if self._shrinks else _real_set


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
        return current().surroundings.flow.choose(number >= 0, lambda: self._entries[number][1], otherwise)

    def _default(self) -> Any:
        assert self.default_factory is not None
        if unwrapped(self.default_factory) is list and type(self._entries) is nested.Nested:
            return making.made(self._entries.cells.site, [])
        return self.default_factory()

    def __getitem__(self, key: Any) -> Any:
        if self.default_factory is not None:
            return self._with_default(key, self._default)
        return self._entries[self._present(key)[1]][1]

    def get(self, key: Any, default: Any = None, /) -> Any:
        entries = self._entries
        if not item_form([default], entries.form.forms[1], takes_lists=default.__class__ is list):
            self.plain()
        if type(entries) is nested.Nested:
            return self._value_or(self._find(key)[1], lambda: entries.adopt(default))
        return self._value_or(self._find(key)[1], lambda: default)

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        return self._with_default(key, lambda: default)

    def _with_default(self, key: Any, make: Callable[[], Any]) -> Any:
        place, number = self._find(key)

        def entered() -> Any:
            before, value = self._entries.state, make()
            if self._entries.state is not before:  # the slot may have been taken
                self.plain()
            self._enter(place, key, value)
            return self._entries[-1][1] if type(self._entries) is nested.Nested else value

        return self._value_or(number, entered)

    def __setitem__(self, key: Any, value: Any) -> None:
        place, number = self._find(key)

        def replace() -> None:
            self._entries[number] = self._entries[number][0], value

        _if(number >= 0, replace, lambda: self._enter(place, key, value))

    def __delitem__(self, key: Any) -> None:
        self._delete(self._present(key)[0])

    def pop(self, key: Any, /, *default: Any) -> Any:
        value = self.get(key, *default) if default else self._entries[self._present(key)[1]][1]
        _if(self.has(key), lambda: self.__delitem__(key))
        return value

    def turns(self, part: Callable[[Any], Any]) -> Iterator[Any]:
        entries = self.entries()
        count = as_size(entries.length())

        def counts() -> list[Size]:
            for length in self.length(), entries.length():
                require(equal(as_size(length), count))  # or else Python raises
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
        if factory not in (None, bool, int, float, list):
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
