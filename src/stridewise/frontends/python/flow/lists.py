"""Lists and deques that compiled loops change. The items lie in arrays, one for each phi that an item would need."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import truth
from stridewise.frontends.numpy.functions.creation import uninitialised
from stridewise.frontends.numpy.functions.positions import position
from stridewise.frontends.numpy.numbers import as_size, of_size
from stridewise.frontends.numpy.operands import lift, same_size
from stridewise.frontends.numpy.scalars import is_number, require
from stridewise.frontends.numpy.trace import Site, current, stop_rolling, traced, user_line
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.numpy.turns import Turns
from stridewise.frontends.python.flow import algorithms
from stridewise.frontends.python.flow.built import Built, run, site_of
from stridewise.frontends.python.flow.forms import Items, Numbers
from stridewise.frontends.python.flow.items import UNKNOWN, Lists, are_equal, item_form, real_items
from stridewise.frontends.python.flow.pointers import leaves_of
from stridewise.graph.nodes import Node, root_of
from stridewise.layout.dtypes import I64, DType
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.indexing import IndexMap, dense_strides
from stridewise.symbolic.sizes import Shape, Size
from stridewise.symbolic.varying import varies

FIRST_ROOM = 64  # elements


@dataclass(frozen=True)
class Rows:
    """The form of items that are arrays. They have one shape, and the list holds a copy and the serial of each."""

    dtype: DType
    ndim: int
    are_lists: bool = False  # nested ones of one length, for as long as they are only made into an array

    def dtypes(self) -> Sequence[DType]:
        return [self.dtype, I64]


def list_form(items: Sequence[Any], known: Any = None) -> Any:
    """As `item_form`, and a list may hold arrays and lists too."""
    arrays: list[Any] = [x.as_row if type(x) is Growing else x for x in items]
    known = None if known is UNKNOWN else known
    if type(known) is not Lists and all(type(x) is Tracer and x.ndim and x.dtype.isnative for x in arrays):
        found = {*(Rows(x.dtype, x.ndim, x is not item) for x, item in zip(arrays, items)), *filter(None, [known])}
        return found.pop() if len(found) == 1 else None
    return item_form(items, known, takes_lists=True)


def let_grow(container: Any, samples: Sequence[Any]) -> None:
    """Start again, with arrays in place of this container, if it is one that the traced code has made."""
    history, site = current().history, site_of(container)
    if site and site not in history.plain_lists and samples and (form := list_form(samples)):
        history.growing[site] = form
        history.restart()


@Sequence.register  # for `match`
class Growing(Built):
    """Its `state` is its length and its arrays, which paths merge as they would any others."""

    def __init__(self, site: Site, room: Size) -> None:
        self.site, self.form = site, current().history.growing[site]
        self.row: Shape | None = None  # the shape of an item that is an array
        self.held: list[Tracer] = []  # the arrays that it has copies of
        self.as_row: Tracer | None = None  # all its items, if nothing but the list that it is an item of can reach it
        columns = tuple(uninitialised((room,), dtype, [0]) for dtype in self.form.dtypes())
        self.state: tuple[Any, tuple[Tracer, ...]] = 0, columns

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def length(self) -> Any:
        return self.state[0]

    @property
    def columns(self) -> tuple[Tracer, ...]:
        return self.state[1]

    def resize(self, length: Any, columns: tuple[Tracer, ...] | None = None) -> None:
        self.state = length, columns or self.columns

    def part(self, start: Size, count: Size) -> tuple[Tracer, ...]:
        """Views of the room for some items, which are not arrays."""
        return tuple(column.viewed(IndexMap.of((count,), [start], [(1,)])) for column in self.columns)

    def make_row(self, length: Size) -> None:
        if type(self.form) in (Numbers, Rows) and current().guards.decide(at_least(length, 1)):
            self.resize(of_size(length))
            self.as_row = self.as_array()

    def __bool__(self) -> bool:
        return bool(self.length() != 0)

    def used(self, first: Size | None = None) -> list[Tracer]:
        """Views of the items in each array; or of one, with no axis for the list."""
        row = self.row or ((0,) * self.form.ndim if type(self.form) is Rows else ())
        shape = (as_size(self.length()), *row)
        steps = [(step,) for step in dense_strides(shape, range(len(shape)), 1)]
        index = IndexMap.of(shape, [0], steps) if first is None else IndexMap.of(row, [first * steps[0][0]], steps[1:])
        flat = IndexMap.of(shape[:1], [0], [(1,)]) if first is None else IndexMap.of((), [first], [])
        return [column.viewed(flat if number else index) for number, column in enumerate(self.columns)]

    def widen(self, item: Any) -> None:
        """Start again, if its form does not take in this item."""
        if (form := list_form([item], self.form)) != self.form:
            self._start_again_with(form)

    def _start_again_with(self, form: Any) -> NoReturn:
        current().history.growing[self.site] = form or self.plain()
        current().history.restart()

    def _parts(self, item: Any) -> Sequence[Node]:
        self.widen(item)
        form = self.form
        if type(form) is not Rows:
            return form.parts(item)  # type: ignore[no-any-return]
        item = item.as_row if form.are_lists else item
        self.row = self.row or item.dims
        if (
            varies(*item.dims)
            or 0 in item.dims
            or not all(map(same_size, self.row, item.dims))
            or not item.is_contiguous()
        ):
            self.plain()
        node = current().graph.copy(item.node)
        item.cell.is_listed = True
        self.held.append(item)
        current().in_lists.append(item.cell)
        if item.cell.in_memory:
            current().listed.append((root_of(item.cell.value), node))
        return [node, item.cell.serial()]

    def append(self, item: Any, /) -> None:
        self.add_last(item)

    @traced
    def add_last(self, item: Any, before_growing: Callable[[], None] | None = None) -> None:
        parts, count = self._parts(item), as_size(self.length())
        self.make_room(count + 1, before_growing)
        for place, node in zip(self.used(count), parts):
            place.write(node)
        self.resize(of_size(count + 1))

    def make_room(self, count: Size, before_growing: Callable[[], None] | None = None) -> None:
        def grow() -> None:
            if before_growing:
                before_growing()
            self._grow(count)

        is_full = truth(of_size(count * sizes.product(self.row or ())) > self.columns[0].size)
        current().surroundings.flow.if_(is_full, grow, None)

    def _grow(self, count: Size) -> None:
        rooms = 2 * count * sizes.product(self.row or ()) + FIRST_ROOM, 2 * count + FIRST_ROOM
        columns = tuple(uninitialised((rooms[k > 0],), x.dtype, [0]) for k, x in enumerate(self.columns))
        old = self.used()
        self.resize(self.length(), columns)
        for new, part in zip(self.used(), old):
            new.write(part.node)

    def extend(self, items: Any) -> None:
        if items is self:
            self.plain()
        current().surroundings.flow.each((*self.site[:2], -1), items, self.append)

    def __iadd__(self, items: Any) -> Growing:
        self.extend(items)
        return self

    def __add__(self, items: Any) -> Growing:
        return self.copy().__iadd__(items) if isinstance(items, list) else self.plain()

    def __radd__(self, items: Any) -> Growing:
        """Python comes here for ``real += self`` too, which must change the real one."""
        if type(items) is list:
            let_grow(items, [*items, self.item(0)])
        self.plain()

    def item(self, index: Size) -> Any:
        if type(self.form) is not Rows:
            return self.form.build(iter([current().graph.copy(place.node) for place in self.used(index)]))
        if self.form.are_lists:
            self._start_again_with(Lists())
        if self.row is None:
            self.plain()
        row, serial = self.used(index)
        copy = Tracer.new(row.node)
        copy.cell.is_listed, copy.cell.given_serial = True, current().graph.copy(serial.node)
        current().in_lists.append(copy.cell)
        current().memo[Growing, copy.cell] = self
        return copy

    def _position(self, index: Any) -> Size:
        return position(index, as_size(self.length())) if is_number(index) else self.plain()

    def _movable(self) -> list[Any]:
        return self.plain() if type(self.form) is Rows else self.used()

    @traced
    def __getitem__(self, index: Any) -> Any:
        return self._slice(index) if type(index) is slice else self.item(self._position(index))

    def _slice(self, index: slice) -> Growing:
        part, columns = Growing(self.site, 1), tuple(column[index].copy() for column in self._movable())
        part.resize(columns[0].shape[0], columns)
        return part

    def copy(self) -> Growing:
        return self[:]  # type: ignore[no-any-return]

    def _test_for(self, item: Any) -> Callable[[Any], Any]:
        return functools.partial(are_equal, item) if item_form([item], self.form) else self.plain()

    def index(self, item: Any, /, *bounds: Any) -> Any:
        return self.plain() if bounds else run(algorithms.index, self, self._test_for(item))

    def count(self, item: Any, /) -> Any:
        flow, site, is_it = current().surroundings.flow, (*user_line(), -1), self._test_for(item)
        return flow.consume(site, sum, lambda take: flow.each(site, self, lambda x: take(is_it(x))))

    def remove(self, item: Any, /) -> None:
        del self[self.index(item)]

    @traced
    def __setitem__(self, index: Any, item: Any) -> None:
        if type(index) is slice:
            return self._splice(index, item)
        parts = self._parts(item)
        for place, node in zip(self.used(self._position(index)), parts):
            place.write(node)

    def _splice(self, index: slice, items: Any) -> None:
        new, first = self[:0].__iadd__(items), self._movable()[0]
        start = self.length() - first[index.start :].length() if index.step is None else self.plain()
        stop = start + first[index].length()

        def resize() -> None:
            rest = self[stop:]
            self.resize(start)
            self.extend(new)
            self.extend(rest)

        current().surroundings.flow.if_(truth(stop - start != new.length()), resize, None)
        for column, part in zip(self.used(), new.used()):
            column[start : start + new.length()] = part

    @traced
    def __delitem__(self, index: Any) -> None:
        if type(index) is slice:
            return self._splice(index, ())
        place, length = self._position(index), self.length()
        if type(index) is int and index == 0:  # as in a queue: the arrays start one item later
            steps = [1 if number else sizes.product(self.row or ()) for number in range(len(self.columns))]
            rest = (x.viewed(IndexMap.of((x.dims[0] - n,), [n], [(1,)])) for x, n in zip(self.columns, steps))
            return self.resize(length - 1, tuple(rest))
        if not (type(index) is int and index == -1):
            for column in self._movable():
                column[of_size(place) : -1] = column[of_size(place + 1) :]
        self.resize(length - 1)

    def pop(self, index: Any = -1, /) -> Any:
        item = self[index]
        del self[index]
        return item

    @traced
    def insert(self, index: Any, item: Any, /) -> None:
        place = self.length() - self._movable()[0][of_size(as_size(index)) :].length()
        self.append(item)
        item = self[-1]
        for column in self.used():
            column[place + 1 :] = column[place:-1]
        self[place] = item

    def clear(self) -> None:
        self.resize(0)

    def reverse(self) -> None:
        self.permute(slice(None, None, -1))

    @traced
    def permute(self, order: Any) -> None:
        for column in self._movable():
            column[:] = column[order].copy()

    def __iter__(self) -> Iterator[Any]:
        return Turns(lambda: [as_size(self.length())], self.item, self._owner())

    def _owner(self) -> Growing:
        return self

    def __reversed__(self) -> Iterator[Any]:
        count = as_size(self.length())

        def item(turn: Size) -> Any:
            require(at_least(as_size(self.length()), count - turn))  # Python stops if the list has shrunk past it
            return self.item(count - 1 - turn)

        return Turns(lambda: [count], item, self._owner())

    @traced
    def as_array(self, dtype: Any = None) -> Tracer:
        """NumPy makes an empty list an array of floats, with one axis. Unless that fits, it is taken to have items."""
        array = array_of(self.form, self.used(), dtype)
        if array is None:
            self.plain()
        if array.ndim > 1 or (dtype is None and array.dtype != float):
            require(at_least(as_size(self.length()), 1))
        return array

    def builder(self) -> Callable[..., list[Any]]:
        """It makes the real list from the arrays that `used` gives. An item that is an array comes with its serial."""
        if type(self.form) is not Rows:
            return functools.partial(real_items, self.form)
        if self.form.are_lists:
            self._start_again_with(Lists())
        self.require_no_views(set())
        return _real_rows

    def require_no_views(self, seen: set[int]) -> None:
        """A copy can stand for a view only inside compiled code, where no write to either is let through."""
        seen.add(id(self))
        for x in (each for item in self.held for each in (item, *leaves_of(item.cell))):
            if x.is_view:
                self.plain()
            if (other := current().memo.get((Growing, x.cell))) is not None and id(other) not in seen:
                other.require_no_views(seen)


class Queue(Growing):
    """A deque."""

    def __init__(self, site: Site, room: Size, maxlen: int | None) -> None:
        super().__init__(site, room)
        self.maxlen, self._edits = maxlen, 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return deque

    def append(self, item: Any, /) -> None:
        self._edits += 1
        super().append(item)
        if self.maxlen is not None:
            is_over = traced(truth)(self.length() > self.maxlen)
            current().surroundings.flow.if_(is_over, functools.partial(self.__delitem__, 0), None)

    def __delitem__(self, index: Any) -> None:
        self._edits += 1
        super().__delitem__(index)

    def pop(self) -> Any:  # type: ignore[override]
        return super().pop()

    def popleft(self) -> Any:
        return super().pop(0)

    def clear(self) -> None:
        self._edits += 1
        super().clear()

    def __iter__(self) -> Iterator[Any]:
        """Python raises if it is edited meanwhile. A loop that edits it is traced twice, so this is sure to notice."""
        edits = self._edits
        return Turns(lambda: [as_size(self.length())] if self._edits == edits else self.plain(), self.item, self)

    _slice = _splice = __add__ = __radd__ = insert = permute = __reversed__ = Built.plain


def array_of(form: Any, columns: Sequence[Tracer], dtype: Any) -> Tracer | None:
    """What NumPy makes of items that lie in these columns. None unless they are numbers, tuples or arrays."""
    forms: Any = form.forms if type(form) is Items else [form]
    if not all(type(each) in (Numbers, Rows) for each in forms):
        return None
    rest = iter(columns)
    parts = [_widest(each, [next(rest) for _ in each.dtypes()]) for each in forms]
    array: Any = np.stack(parts, axis=-1) if type(form) is Items else parts[0].copy()
    if dtype is not None and not np.can_cast(array.dtype, dtype):
        stop_rolling(f"this converts a list of {array.dtype} to {dtype}")
    return array if dtype is None else array.astype(dtype)  # type: ignore[no-any-return]


def _widest(form: Any, columns: Sequence[Any]) -> Any:
    """Numbers of several dtypes, as in ``[0, 0.5]``, as one array. It bets that one of them has the array's dtype."""
    dtypes = list(dict.fromkeys(map(np.dtype, form.classes))) if type(form) is Numbers else []
    if len(dtypes) < 2:
        return columns[0]
    if (widest := np.result_type(*dtypes)) not in dtypes:
        stop_rolling("this makes an array of a list whose numbers have several dtypes")
    array, is_widest = columns[dtypes.index(widest)], False
    for cls, flags in zip(form.classes, columns[len(dtypes) :]):
        if np.dtype(cls) == widest:
            is_widest = flags.any() | is_widest
        else:
            array = np.where(flags, columns[dtypes.index(np.dtype(cls))], array)
    current().fail_if(lift(~is_widest).node)
    return array


def _real_rows(rows: Any, serials: Any) -> list[Any]:
    return [(serial, row.copy()) for row, serial in zip(rows, serials.tolist())]
