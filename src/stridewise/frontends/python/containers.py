"""Long lists, tuples and dicts. Only the items that are read get guards, so ``vocabulary[word]`` costs one look-up.

Any other use starts the trace again, with a shadow of the whole container.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.positions import position
from stridewise.frontends.numpy.inputs import Binding
from stridewise.frontends.numpy.numbers import Number, Scalar, as_size, fixed, of_size
from stridewise.frontends.numpy.scalars import number
from stridewise.frontends.numpy.sequences import Deferred
from stridewise.frontends.numpy.trace import current, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.numpy.turns import Turns
from stridewise.frontends.numpy.veil import foreseen
from stridewise.frontends.python import values
from stridewise.graph.sources import Call, HasLength, Is, Item, Known, Source
from stridewise.symbolic.varying import varies

LONG = 32  # items
MOST_RESTARTS = 4  # after so many, containers are shadowed whole: a list of fifty long lists must not cost fifty traces


def is_flat(items: list[Any]) -> bool:
    return bool(items) and set(map(type, items)) <= {int, float}


def _converted(dtype: Any, items: list[Any]) -> Any:
    return np.array(items, dtype) if is_flat(items) else None


def _alike(items: list[Any]) -> Any:
    return np.array(items, type(items[0])) if is_flat(items) and len(set(map(type, items))) == 1 else None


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
    def __getitem__(self, index: Any) -> Any:
        index = fixed(index) if type(index) is Number else index
        if type(index) is not int or not -len(self._real) <= index < len(self._real):
            self.plain()
        return self._item(index % self.length() if type(self._real) is tuple else index)  # it is read unchecked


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

    def __getitem__(self, index: Any) -> Any:
        if type(index) not in (Scalar, Tracer):
            return super().__getitem__(index)
        if _alike not in self._items:
            if (array := _alike(self._real)) is None:
                self.plain()
            self._items[_alike] = Binding(Call(_alike, (self._source,), label=self._source.label), array).tracer
        table = self._items[_alike]
        return number(type(self._real[0]), table[of_size(position(index, table.dims[0]))].node)

    def __iter__(self) -> Iterator[Any]:
        return Turns(
            lambda: [as_size(self.length())], lambda turn: self[of_size(turn)] if varies(turn) else self.plain()
        )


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
