"""Long lists, tuples and dicts. Only the items that are read get guards, so ``vocabulary[word]`` costs one look-up.

Any other use starts the trace again, with a shadow of the whole container.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.positions import position
from stridewise.frontends.numpy.inputs import Binding
from stridewise.frontends.numpy.numbers import Number, Scalar, as_size, bind, fixed, of_size
from stridewise.frontends.numpy.scalars import number
from stridewise.frontends.numpy.sequences import Deferred
from stridewise.frontends.numpy.trace import current, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.numpy.turns import Turns
from stridewise.frontends.numpy.veil import foreseen
from stridewise.frontends.python import appending, values
from stridewise.graph.sources import Call, HasLength, Is, Item, Known, Source, Tabulated
from stridewise.symbolic.varying import varies

LONG = 32  # items
MOST_RESTARTS = 4  # after so many, containers are shadowed whole: a list of fifty long lists must not cost fifty traces
_NUMBERS = {int, float, np.int32, np.int64, np.float32, np.float64}


def is_flat(items: list[Any]) -> bool:
    return bool(items) and set(map(type, items)) <= _NUMBERS


def _converted(dtype: Any, items: list[Any]) -> Any:
    return np.array(items, dtype) if is_flat(items) else None


def _alike(cls: type, items: list[Any]) -> Any:
    with suppress(OverflowError):
        return np.array(items, cls) if set(map(type, items)) == {cls} else None


def _column(width: int, place: int, cls: type, rows: list[Any]) -> Any:
    are_alike = set(map(type, rows)) == {tuple} and set(map(len, rows)) == {width}
    return _alike(cls, [row[place] for row in rows]) if are_alike else None


class _Container(Deferred):
    """`shadow` gives what stands for an item, from the item and its source."""

    def __init__(self, real: Any, source: Source, shadow: Callable[[Any, Source], Any]) -> None:
        self._real, self._source, self._shadow = real, source, shadow
        self._items: dict[Any, Any] = {}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def _item(self, key: Any) -> Any:
        if key not in self._items:
            self._items[key] = self._shadow(self._real[key], Item(self._source, key, label=f"{self._source}[{key!r}]"))
        return self._items[key]

    def as_array(self, dtype: Any = None) -> Tracer:
        return self.plain()  # type: ignore[no-any-return]

    def length(self) -> Any:
        current().guards.log.append(HasLength(self._source, len(self._real)))
        return len(self._real)

    def plain(self) -> Any:
        history = current().history
        history.unpacked.add(self._source.label)
        history.restart()


@Sequence.register  # for `match`
class LongSequence(_Container):
    def __getattr__(self, name: str) -> Any:
        if name in ("append", "extend") and type(self._real) is list:
            appending.may_be_appended_to(self._source)
        return super().__getattr__(name)

    def __getitem__(self, index: Any) -> Any:
        if type(index) in (Scalar, Tracer):
            return self._chosen(index)
        index = fixed(index) if type(index) is Number else index
        if type(index) is not int or not -len(self._real) <= index < len(self._real):
            self.plain()
        return self._item(index % self.length() if type(self._real) is tuple else index)  # it is read unchecked

    def length(self) -> Any:
        if type(self._real) is tuple:
            return super().length()
        return bind(Call(len, (self._source,), label=f"len({self._source})"), len(self._real))

    def _chosen(self, index: Any) -> Any:
        """An item that the call picks as it runs. All must be numbers of one type, or tuples of the same types."""
        if type(first := self._real[0]) is not tuple:
            return self._number(_alike, type(first), index)
        width = len(first) or self.plain()
        return tuple(self._number(functools.partial(_column, width, at), type(x), index) for at, x in enumerate(first))

    def _number(self, convert: Any, cls: type, index: Any) -> Any:
        if (key := (Tracer, cls, getattr(convert, "args", None))) not in self._items:
            convert = functools.partial(convert, cls)
            if cls not in _NUMBERS or (array := convert(self._real)) is None:
                self.plain()
            self._items[key] = Binding(Tabulated(convert, (self._source,), label=self._source.label), array).tracer
        table = self._items[key]
        return number(cls, table[of_size(position(index, table.dims[0]))].node)

    def __iter__(self) -> Iterator[Any]:
        first = self._real[0]
        if not _NUMBERS.issuperset(map(type, first if type(first) is tuple else [first])):
            self.plain()
        return Turns(
            lambda: [as_size(self.length())], lambda turn: self[of_size(turn)] if varies(turn) else self.plain()
        )


class NumberList(LongSequence):
    """A list such as token ids. NumPy's functions take it for an array, of any length."""

    @traced
    def as_array(self, dtype: Any = None) -> Tracer:
        if (key := (Tracer, dtype)) not in self._items:
            convert = functools.partial(_converted, dtype)
            source = Call(convert, (self._source,), label=self._source.label)
            self._items[key] = Binding(source, convert(self._real)).tracer
        return Tracer.new(self._items[key].node, dtype=self._items[key].dtype)

    length = Deferred.length


@Mapping.register
class LongDict(_Container):
    def _key(self, key: Any) -> Any:
        key = fixed(key) if type(key) is Number else key
        return key if values.is_a_value(key) and key == key else self.plain()

    def __contains__(self, key: Any) -> bool:
        found = (key := self._key(key)) in self._real
        holds = Call(operator.contains, (self._source, Known(key)), label=f"({key!r} in {self._source})")
        current().guards.log.append(Is(holds, found))
        return found

    def __getitem__(self, key: Any) -> Any:
        if (key := self._key(key)) not in self._real and key not in self:  # which guards its absence
            raise foreseen(KeyError(key))
        return self._item(key)

    def get(self, key: Any, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __or__(self, other: Any) -> Any:
        return self.plain()

    __ror__ = __ior__ = __or__


def deferring_class(real: Any, label: str) -> type[_Container] | None:
    """The class to stand for a container that is not to be shadowed whole."""
    history, cls = current().history, type(real)
    if cls not in (list, tuple, dict) or label in history.unpacked:
        return None
    if cls is list and is_flat(real):
        if history.lengths.setdefault(label, len(real)) != len(real) or len(real) >= LONG:
            history.lengths[label] = None
        return NumberList if history.lengths[label] is None else None
    if len(real) < LONG or len(history.unpacked) >= MOST_RESTARTS:
        return None
    return LongDict if cls is dict else LongSequence
