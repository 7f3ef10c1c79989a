"""Iterators whose items can be worked out from the number of the turn, so that a loop over one can be rolled."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from stridewise.frontends.numpy.trace import current, stop_rolling
from stridewise.frontends.numpy.unrolling import MOST_LAYERS, SHORT, affordable
from stridewise.symbolic.sizes import Size


class Turns:
    """`counts` gives those of some nested loops, and `item` takes the size of each index. As an iterator it unrolls."""

    def __init__(
        self, counts: Callable[[], Sequence[Size]], item: Callable[..., Any], *owners: Any, is_triangular: bool = False
    ) -> None:
        self.counts, self.item = counts, item
        self.owners = owners  # lists. If a turn may change one, the count must be asked for again
        self.is_triangular = is_triangular  # whether each loop is shorter by the indices of those round it
        self._rest: Iterator[Any] | None = None

    @property
    def is_fresh(self) -> bool:
        return self._rest is None

    def use_up(self) -> None:
        self._rest = iter(lambda: stop_rolling("this goes on with an iterator that a compiled loop has used"), None)

    def __iter__(self) -> Turns:
        return self

    def __next__(self) -> Any:
        if self._rest is None:
            trace, counts = current(), self.counts()
            if not all(isinstance(count, int) and count <= SHORT for count in counts):
                trace.want_regions()
            for owner in self.owners:
                owner.plain()
            ranges = [range(max(trace.guards.fix(count), 0)) for count in counts]
            turns, total = _nested(ranges, self.is_triangular), math.prod(map(len, ranges))
            self._rest = itertools.starmap(self.item, affordable(turns, total) if total > MOST_LAYERS else turns)
        return next(self._rest)


def _nested(ranges: Sequence[range], is_triangular: bool) -> Iterator[tuple[int, ...]]:
    if not ranges:
        yield ()
    for first in current().turns(ranges[0]) if ranges else ():
        inner = [each[: len(each) - first * is_triangular] for each in ranges[1:]]
        yield from ((first, *rest) for rest in _nested(inner, is_triangular))
