"""Lists of lists, such as a table for dynamic programming or the neighbours in a graph. Dicts of lists have one too.

The outer list owns the inner ones, and holds their numbers. Their items lie end to end in its `cells`, and its `spans`
say where. An inner list that outgrows its room moves to the end.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import truth
from stridewise.frontends.numpy.numbers import as_size, of_size
from stridewise.frontends.numpy.operands import lift
from stridewise.frontends.numpy.scalars import only_node, require
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, Site, current, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.python.flow.built import Numbered, site_of
from stridewise.frontends.python.flow.forms import Items, Lost, Numbers
from stridewise.frontends.python.flow.items import UNKNOWN, Lists, holds_lists, real_items, sample_of
from stridewise.frontends.python.flow.lists import FIRST_ROOM, Growing, Rows, array_of, list_form
from stridewise.graph.nodes import Node
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.indexing import IndexMap
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import varies

START, LENGTH, ROOM = range(3)  # the columns of a span
MOST_WORDS = 1 << 25  # if most lists have been replaced or removed. Nothing frees those, so Python then takes over
_FAR = 1 << 32  # columns, to a site that is no place in the source
_SPAN = Items(tuple, (Numbers((int,)),) * 3)
_MOVED = Lost("this list is used by another name after it was put in a list")


def growing(site: Site, room: Size) -> Growing:
    return (Nested if holds_lists(current().history.growing[site]) else Growing)(site, room)


def _with_lists(form: Any, item: Any, change: Callable[[Any], Any]) -> Any:
    """The item, with a `change` wherever its form has a list."""
    if type(form) is Items:
        return tuple.__new__(form.cls, [_with_lists(each, x, change) for each, x in zip(form.forms, item)])
    return change(item) if type(form) is Lists else item


class Nested(Growing):
    def __init__(self, site: Site, room: Size) -> None:
        super().__init__(site, room)
        history, (file, line, column) = current().history, site
        spans, cells = (file, line, column + _FAR), (file, line, column + 2 * _FAR)
        history.growing[spans], form = _SPAN, history.growing.setdefault(cells, UNKNOWN)
        if cells in history.plain_lists or type(form) is Rows or holds_lists(form):
            self.plain()
        self.spans, self.cells = Growing(spans, FIRST_ROOM), Growing(cells, FIRST_ROOM)
        self._width: Size | None = None  # of the first inner list, if that is known at entry
        self.has_resized = False  # any of them

    def contents(self) -> Sequence[Any]:
        return self.spans, self.cells

    def item(self, index: Size) -> Any:
        return _with_lists(self.form, super().item(index), lambda number: Inner(self, as_size(number)))

    def _parts(self, item: Any) -> Sequence[Node]:
        self.widen(item)
        return self.form.parts(_with_lists(self.form, item, lambda x: of_size(self.adopt(x).number)))  # type: ignore[no-any-return]

    @traced
    def adopt(self, items: Any) -> Inner:
        """Copy a list in. The variables that meant it now mean the copy, and nothing else may use it again."""
        if type(items) is Inner and items.outer is self:
            return items
        self._agree_on_form(items)
        length = as_size(items.length())
        self._width = length if self._width is None and not varies(length) else self._width
        inner, start = Inner(self, as_size(self.spans.length())), 0 if length == 0 else self.reserve(length)
        self.spans.add_last((of_size(start), of_size(length), of_size(length)), self._require_little_waste)
        for column, part in zip(self.cells.part(start, length), items.used()) if length != 0 else ():
            column.write(part.node)
        items.state = _MOVED
        current().surroundings.flow.rebind(items, inner)
        return inner

    def _agree_on_form(self, items: Any) -> None:
        """Start again, unless the list lies in arrays just like the cells."""
        history, cells = current().history, self.cells
        if type(items) is Growing and items.form == cells.form:
            return
        site = items.site if type(items) is Growing else site_of(items)
        if site is None or site in history.plain_lists:
            self.plain()
        known = history.growing.get(site, UNKNOWN)
        if type(known) is Rows or holds_lists(known):
            self.plain()
        samples = [*(items if type(items) is list else ()), *([] if known is UNKNOWN else [sample_of(known)])]
        form = list_form(samples, cells.form) if samples else cells.form
        history.growing[site] = history.growing[cells.site] = form or self.plain()
        history.restart()

    def reserve(self, count: Size) -> Size:
        """The start of so many more cells."""
        start = as_size(self.cells.length())
        self.cells.make_room(start + count)
        self.cells.resize(of_size(start + count))
        return start

    def _require_little_waste(self) -> None:
        made = self.spans.length()
        is_wasteful = truth(made > 8 * self.length()) & truth(self.cells.length() + 3 * made > MOST_WORDS)
        current().fail_if(only_node(is_wasteful))

    @traced
    def as_array(self, dtype: Any = None) -> Tracer:
        """The inner lists are taken to have one length, or else NumPy raises."""
        if type(self.form) is not Lists:
            self.plain()
        [numbers], (starts, lengths, _) = self.used(), self.spans.columns
        require(at_least(as_size(self.length()), 1))
        width = self[0].length() if self._width is None or self.has_resized else of_size(self._width)
        require(at_least(as_size(width), 1))
        current().fail_if(lift((lengths[numbers] != width).any()).node)
        places = starts[numbers][:, None] + IMPLEMENTATIONS[np.arange](width)
        array = array_of(self.cells.form, [column[places] for column in self.cells.columns], dtype)
        return self.plain() if array is None else array

    def inner_builder(self) -> Callable[..., list[list[Any]]]:
        """It makes every inner list, from the arrays that the spans and the cells use."""
        return functools.partial(_real_lists, self.cells.form)

    def filler(self) -> Callable[[list[Any], list[list[Any]]], list[Any]]:
        """It puts those in the place of their numbers."""
        return functools.partial(_filled, self.form)

    def _slice(self, index: slice) -> Growing:
        self.plain()  # two lists would own the same ones


class Inner(Growing, Numbered):
    """It has no state of its own, so any number of these may stand for one list."""

    outer: Nested

    def __init__(self, outer: Nested, number: Size) -> None:
        self.outer, self.number = outer, number
        self.site, self.form = outer.cells.site, outer.cells.form
        self.row = self.as_row = None

    def contents(self) -> Sequence[Any]:
        return [self.outer]

    def _owner(self) -> Growing:
        return self.outer

    def _place(self, column: int) -> Tracer:
        return self.outer.spans.columns[column].viewed(IndexMap.of((), [self.number], []))

    def _read(self, column: int) -> Size:
        graph = current().graph
        return graph.define(graph.copy(self._place(column).node), "span", lowest=0)

    def _write(self, column: int, size: Size) -> None:
        self._place(column).write(current().graph.size(size))

    def length(self) -> Any:
        return of_size(self._read(LENGTH))

    @property
    def columns(self) -> tuple[Tracer, ...]:
        return self.outer.cells.part(self._read(START), self._read(ROOM))

    def resize(self, length: Any, columns: tuple[Tracer, ...] | None = None) -> None:
        if columns is not None:  # they start one item later
            self._write(START, self._read(START) + 1)
            self._write(ROOM, self._read(ROOM) - 1)
        self._write(LENGTH, as_size(length))
        self.outer.has_resized = True

    def _grow(self, count: Size) -> None:
        room = 2 * count + 2
        start = self.outer.reserve(room)
        for new, old in zip(self.outer.cells.part(start, self._read(LENGTH)), self.used()):
            new.write(old.node)
        self._write(START, start)
        self._write(ROOM, room)

    def extend(self, items: Any) -> None:
        super().extend(items.copy() if type(items) is Inner else items)  # which may be this very list


def _real_lists(form: Any, starts: Any, lengths: Any, _: Any, *cells: Any) -> list[list[Any]]:
    ends = np.cumsum(lengths)
    places = np.arange(lengths.sum()) + np.repeat(starts + lengths - ends, lengths)
    items = real_items(form, *(column[places] for column in cells))
    return [items[start:end] for start, end in zip((ends - lengths).tolist(), ends.tolist())]


def _filled(form: Any, items: list[Any], lists: list[list[Any]]) -> list[Any]:
    if type(form) is Lists:
        return [lists[number] for number in items]
    return [_with_lists(form, item, lists.__getitem__) for item in items]
