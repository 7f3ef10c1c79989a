"""Lists that compiled loops append to or index. The items lie in arrays, one for each phi that an item would need."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import extreme, truth
from stridewise.frontends.numpy.functions.creation import uninitialised
from stridewise.frontends.numpy.functions.positions import position
from stridewise.frontends.numpy.numbers import Number, Scalar, as_size, is_scalar, of_size
from stridewise.frontends.numpy.operands import lift, same_size
from stridewise.frontends.numpy.scalars import choose, classes_of, holds, is_number, number, require
from stridewise.frontends.numpy.sequences import Deferred
from stridewise.frontends.numpy.trace import Site, current, stop_rolling, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.numpy.turns import Turns
from stridewise.frontends.python.flow.forms import Items, Numbers
from stridewise.frontends.python.flow.pointers import leaves_of
from stridewise.graph.nodes import Node, root_of
from stridewise.layout.dtypes import I64, DType
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least, equal
from stridewise.symbolic.indexing import IndexMap, dense_strides
from stridewise.symbolic.sizes import Shape, Size
from stridewise.symbolic.varying import varies

FIRST_ROOM = 64  # elements
LONGEST_CHOICE = 32  # items of a real list among which an index may choose
LONG = 64  # copies, from which ``[0] * n`` is kept in an array from the start


@dataclass(frozen=True)
class Rows:
    """The form of items that are arrays. They have one shape, and the list holds a copy and the serial of each."""

    dtype: DType
    ndim: int
    are_lists: bool = False  # nested ones, which can only be made into an array

    def dtypes(self) -> Sequence[DType]:
        return [self.dtype, I64]


def item_form(items: Sequence[Any], known: Any = None) -> Any:
    """The narrowest that takes in the items and the `known` form; None if there is none."""
    if all(map(is_number, items)) and (known is None or type(known) is Numbers):
        return Numbers.of([*getattr(known, "classes", ()), *(cls for x in items for cls in classes_of(x))])
    arrays: list[Any] = [x.as_row if type(x) is Growing else x for x in items]
    if all(type(x) is Tracer and x.ndim and x.dtype.isnative for x in arrays):
        found = {*(Rows(x.dtype, x.ndim, x is not item) for x, item in zip(arrays, items)), *filter(None, [known])}
        return found.pop() if len(found) == 1 else None
    if all(type(x) is tuple and all(map(is_number, x)) for x in items) and (known is None or type(known) is Items):
        lengths = {*map(len, items), *([len(known.forms)] if known else [])}
        forms = known.forms if known else [None] * max(lengths)
        return Items(tuple, tuple(map(item_form, zip(*items), forms))) if len(lengths) == 1 else None
    return None


def made(site: Site, items: list[Any]) -> Any:
    """What stands for a list that the traced code makes."""
    trace = current()
    if site not in trace.history.growing:
        trace.memo[let_grow, id(items)] = site, items
        return items
    growing = Growing(site, max(len(items), FIRST_ROOM))
    growing.extend(items)
    return growing


def repeated(site: Site, item: Any, count: Any) -> Any:
    """``[item] * count``."""
    history, is_count = current().history, is_number(count) and issubclass(count.__class__, int | np.integer)
    if is_count and is_number(item) and site not in history.plain_lists:
        size = as_size(count)
        if varies(size) or current().guards.value(size) > LONG or site in history.growing:
            history.growing[site] = form = item_form([item], history.growing.get(site))
            length = as_size(extreme(lambda a, b: a > b, of_size(size), 0))
            growing = Growing(site, length + 1)
            for column, node in zip(growing.state[1], form.parts(item)):
                column[...] = Tracer.new(node, scalar=True)
            growing.state = of_size(length), growing.state[1]
            return growing
    result = [item] * count
    return made(site, result) if type(result) is list and site not in history.growing else result


def let_grow(items: list[Any], samples: Sequence[Any]) -> None:
    """Start again, with arrays in place of this list, if it is one that the traced code has made."""
    trace = current()
    site, _ = trace.memo.get((let_grow, id(items)), (None, None))
    if site and site not in trace.history.plain_lists and samples and (form := item_form(samples)):
        trace.history.growing[site] = form
        trace.history.restart()


@Sequence.register  # for `match`
class Growing(Deferred):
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

    def plain(self) -> NoReturn:
        history = current().history
        history.plain_lists.add(self.site)
        del history.growing[self.site]
        history.restart()

    def length(self) -> Any:
        return self.state[0]

    def make_row(self, length: Size) -> None:
        if type(self.form) is not Items and current().guards.decide(at_least(length, 1)):
            self.state = of_size(length), self.state[1]
            self.as_row = self.as_array()

    def __len__(self) -> int:
        self.plain()

    def __bool__(self) -> bool:
        return bool(self.length() != 0)

    def used(self, first: Size | None = None) -> list[Tracer]:
        """Views of the items in each array; or of one, with no axis for the list."""
        row = self.row or ((0,) * self.form.ndim if type(self.form) is Rows else ())
        shape = (as_size(self.length()), *row)
        steps = [(step,) for step in dense_strides(shape, range(len(shape)), 1)]
        index = IndexMap.of(shape, [0], steps) if first is None else IndexMap.of(row, [first * steps[0][0]], steps[1:])
        flat = IndexMap.of(shape[:1], [0], [(1,)]) if first is None else IndexMap.of((), [first], [])
        return [column.viewed(flat if number else index) for number, column in enumerate(self.state[1])]

    def _parts(self, item: Any) -> Sequence[Node]:
        history = current().history
        if (form := item_form([item], self.form)) != self.form:
            if form is None:
                self.plain()
            history.growing[self.site] = form
            history.restart()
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

    @traced
    def append(self, item: Any) -> None:
        parts, count = self._parts(item), as_size(self.length())
        needed = (count + 1) * sizes.product(self.row or ())
        is_full = truth(of_size(needed) > self.state[1][0].size)
        current().surroundings.flow.if_(is_full, functools.partial(self._grow, 2 * needed, 2 * count + 2), None)
        for place, node in zip(self.used(count), parts):
            place.write(node)
        self.state = of_size(count + 1), self.state[1]

    def _grow(self, elements: Size, items: Size) -> None:
        columns = tuple(uninitialised((items if k else elements,), x.dtype, [0]) for k, x in enumerate(self.state[1]))
        old, self.state = self.used(), (self.state[0], columns)
        for new, part in zip(self.used(), old):
            new.write(part.node)

    def extend(self, items: Any) -> None:
        if items is self:
            self.plain()
        current().surroundings.flow.each((*self.site[:2], -1), items, self.append)

    def __iadd__(self, items: Any) -> Growing:
        self.extend(items)
        return self

    def _item(self, index: Size) -> Any:
        if type(self.form) is not Rows:
            return self.form.build(iter([current().graph.copy(place.node) for place in self.used(index)]))
        if self.row is None or self.form.are_lists:
            self.plain()
        row, serial = self.used(index)
        copy = Tracer.new(row.node)
        copy.cell.is_listed, copy.cell.given_serial = True, current().graph.copy(serial.node)
        current().in_lists.append(copy.cell)
        current().memo[Growing, copy.cell] = self
        return copy

    def _position(self, index: Any) -> Size:
        return position(index, as_size(self.length())) if is_number(index) else self.plain()

    @traced
    def __getitem__(self, index: Any) -> Any:
        return self._slice(index) if type(index) is slice else self._item(self._position(index))

    def _slice(self, index: slice) -> Growing:
        if type(self.form) is Rows:
            self.plain()
        part, columns = Growing(self.site, 1), tuple(column[index].copy() for column in self.used())
        part.state = columns[0].shape[0], columns
        return part

    def copy(self) -> Growing:
        return self[:]  # type: ignore[no-any-return]

    @traced
    def index(self, item: Any, *bounds: Any) -> Any:
        if bounds or type(self.form) is not Numbers or self.form.classes[1:] or classes_of(item) != self.form.classes:
            self.plain()
        found = self.used()[0] == item
        current().fail_if(lift(~found.any()).node)  # a NaN too, which may be found by its identity
        return found.argmax().item()

    @traced
    def __setitem__(self, index: Any, item: Any) -> None:
        parts = self._parts(item)
        for place, node in zip(self.used(self._position(index)), parts):
            place.write(node)

    @traced
    def pop(self, index: Any = -1, /) -> Any:
        item = self[-1] if type(index) is int and index == -1 else self.plain()
        self.state = self.length() - 1, self.state[1]
        return item

    def __iter__(self) -> Iterator[Any]:
        return Turns(lambda: [as_size(self.length())], self._item, owner=self)

    def __reversed__(self) -> Iterator[Any]:
        count = as_size(self.length())
        return Turns(lambda: [count], lambda turn: self._item(count - 1 - turn), owner=self)

    @traced
    def as_array(self, dtype: Any = None) -> Tracer:
        """NumPy makes an empty list an array of floats, with one axis. Unless that fits, it is taken to have items."""
        form = self.form
        forms: Any = form.forms if type(form) is Items else [form]
        used = iter(self.used())
        columns = [_widest(each, [next(used) for _ in each.dtypes()]) for each in forms]
        array: Any = np.stack(columns, axis=1) if type(form) is Items else columns[0].copy()
        if array.ndim > 1 or (dtype is None and array.dtype != float):
            require(at_least(as_size(self.length()), 1))
        if dtype is not None and not np.can_cast(array.dtype, dtype):
            stop_rolling(f"this converts a list of {array.dtype} to {dtype}")
        return array if dtype is None else array.astype(dtype)  # type: ignore[no-any-return]

    def builder(self) -> Callable[..., list[Any]]:
        """It makes the real list from the arrays that `used` gives. An item that is an array comes with its serial."""
        if type(self.form) is Rows and self.form.are_lists:
            self.plain()
        if type(self.form) is Rows:
            self.require_no_views(set())
        return functools.partial(_items, self.form)

    def require_no_views(self, seen: set[int]) -> None:
        """A copy can stand for a view only inside compiled code, where no write to either is let through."""
        seen.add(id(self))
        for x in (each for item in self.held for each in (item, *leaves_of(item.cell))):
            if x.is_view:
                self.plain()
            if (other := current().memo.get((Growing, x.cell))) is not None and id(other) not in seen:
                other.require_no_views(seen)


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


def _items(form: Any, *columns: Any) -> list[Any]:
    if type(form) is Rows:
        return [(serial, row.copy()) for row, serial in zip(columns[0], columns[1].tolist())]
    if type(form) is Items:
        rest = iter(columns)
        return list(zip(*(_items(each, *[next(rest) for _ in each.dtypes()]) for each in form.forms)))
    values = dict(zip(dict.fromkeys(map(np.dtype, form.classes)), columns))
    cases = [
        list(values[np.dtype(cls)]) if issubclass(cls, np.generic) else values[np.dtype(cls)].tolist()
        for cls in form.classes
    ]
    if len(cases) == 1:
        return cases[0]
    return [cases[case][at] for at, case in enumerate(np.argmax(columns[len(values) :], axis=0).tolist())]


class Indexed:
    """A real list or tuple, just as it is about to be given an index."""

    def __init__(self, items: Any) -> None:
        self._items = items

    @staticmethod
    def is_open(key: Any) -> bool:
        return type(key) is Scalar or (type(key) is Tracer and key.is_scalar and not key.is_constant())

    @traced
    def _chosen(self, key: Any) -> Any:
        items, classes = self._items, {x.__class__ for x in self._items}
        if items and len(classes) == 1 and all(is_scalar(x) and type(x) is not Number for x in items):
            table = np.array(items)
            if table.dtype == np.dtype(cls := classes.pop()):
                return number(cls, lift(table)[of_size(position(key, len(items)))].node)
        if type(items) is list:
            let_grow(items, items)
        if not 0 < len(items) <= LONGEST_CHOICE or not item_form(items) or type(item_form(items)) is Rows:
            stop_rolling("the index of this list or tuple is not known until the call runs")
        index = position(key, len(items))
        flags = [holds(equal(index, place)) for place in range(len(items))]
        if type(items[0]) is tuple:
            return tuple(choose(list(zip(flags, column))) for column in zip(*items))
        return choose(list(zip(flags, items)))

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice and type(self._items) is list and any(map(self.is_open, (key.start, key.stop))):
            let_grow(self._items, self._items)
        return self._chosen(key) if self.is_open(key) else self._items[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.is_open(key) and type(self._items) is list:
            let_grow(self._items, [*self._items, value])
        self._items[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._items[key]
