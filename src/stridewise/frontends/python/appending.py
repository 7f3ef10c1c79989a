"""Lists from outside that a function appends to, as in ``self.losses.append(loss)``.

What it appends is kept in a *tail*, which joins the real list when the call ends. So nothing depends on how long that
list has grown, or on the items that are not read.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from stridewise.frontends.numpy import numbers
from stridewise.frontends.numpy.sequences import Deferred
from stridewise.frontends.numpy.trace import abandon, current
from stridewise.frontends.python.flow import making
from stridewise.graph.sources import Call, Known, Source

LAST = 4  # items at the end that may be read


def empty_tails() -> dict[str, Any]:
    """They are made before any loop, though a list may first be read inside one."""
    return {label: making.made((label, 0, 0), []) for label in sorted(current().history.appended)}


def may_be_appended_to(source: Source) -> None:
    """Start again, with a tail for this list, unless that has been tried."""
    history = current().history
    if source.label not in history.appended:
        history.appended.add(source.label)
        history.restart()


@Sequence.register  # for `match`
class Appended(Deferred):
    """`shadow` gives what stands for an item, from the item and its source."""

    def __init__(self, real: list[Any], source: Source, tail: Any, shadow: Callable[[Any, Source], Any]) -> None:
        self._real, self._source, self._tail, self._shadow = real, source, tail, shadow
        self.append, self.extend = tail.append, tail.extend

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def __iadd__(self, items: Any) -> Appended:
        self.extend(items)
        return self

    def _added(self) -> Any:
        return len(self._tail) if type(self._tail) is list else self._tail.length()

    def length(self) -> Any:
        before = Call(len, (self._source,), label=f"len({self._source})")
        return numbers.bind(before, len(self._real)) + self._added()

    def __getitem__(self, index: Any) -> Any:
        if type(index) is not int or not -LAST <= index < 0:
            self.plain()
        flow, added = current().surroundings.flow, self._added()

        def earlier(place: int) -> Any:
            """The item, if no more than ``place - index`` have been added."""
            if place == index:
                return self._old(place)
            is_there = flow.truth(added == place - index)
            return flow.choose(is_there, lambda: self._old(place), lambda: earlier(place - 1))

        return flow.choose(flow.truth(added >= -index), lambda: self._tail[index], lambda: earlier(-1))

    def _old(self, index: int) -> Any:
        place = Call(operator.getitem, (self._source, Known(index)), label=f"{self._source}[{index}]")
        if numbers.bind(Call(len, (self._source,), label=f"len({self._source})"), len(self._real)) < -index:
            raise IndexError("list index out of range")
        return self._shadow(self._real[index], place)

    def plain(self, *_: Any, **__: Any) -> NoReturn:
        can = f"append, extend, len and reading one of the last {LAST} items are"
        abandon(f"this use of {self._source}, a list that grows, is not compiled", can)

    as_array = plain
