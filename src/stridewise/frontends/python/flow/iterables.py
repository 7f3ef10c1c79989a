"""The turns of whatever a `for` goes over, if they can be counted."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator
from typing import Any

from stridewise.frontends.numpy.functions.creation import asarray
from stridewise.frontends.numpy.numbers import as_size, leaves, of_size
from stridewise.frontends.numpy.operands import same_size
from stridewise.frontends.numpy.scalars import is_number, require
from stridewise.frontends.numpy.sequences import Deferred, Range
from stridewise.frontends.numpy.trace import current, stop_rolling, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.numpy.turns import Turns
from stridewise.frontends.python.flow import state
from stridewise.frontends.python.flow.indexed import LONGEST_CHOICE, Indexed
from stridewise.frontends.python.flow.items import item_form
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least, equal
from stridewise.symbolic.sizes import Size


def counted(iterator: Any) -> tuple[Turns, list[Turns]] | None:
    """With the iterators that it would use up. `zip` and its kin tell what they hold when asked to pickle."""
    if type(iterator) is Turns:
        return (iterator, [iterator]) if iterator.is_fresh else None
    if type(iterator) is type(iter(range(0))):
        pickled: Any = iterator.__reduce__()
        _, (numbers,), done = pickled
        return (iter(Range((numbers.start, numbers.stop, numbers.step))), []) if not done else None  # type: ignore[return-value]
    if type(iterator) not in (enumerate, zip, map):
        return None
    _, held, *strict = iterator.__reduce__()
    inner = held[:1] if type(iterator) is enumerate else held[1:] if type(iterator) is map else held
    found = [counted(each) for each in inner]
    parts = [each[0] for each in found if each and len(each[0].counts()) == 1]
    used = [turns for each in found if each for turns in each[1]]
    if not parts or len(parts) < len(found) or len(set(map(id, used))) < len(used):
        return None
    owners = [owner for part in parts for owner in part.owners]
    if type(iterator) is enumerate:
        return Turns(parts[0].counts, lambda turn: (of_size(turn + held[1]), parts[0].item(turn)), *owners), used
    if type(iterator) is map and state.may_change(held[0], owners):
        return None

    def counts() -> list[Size]:
        return [part.counts()[0] for part in parts]

    if any(strict) and not all(same_size(count, counts()[0]) for count in counts()):
        return None
    combine = held[0] if type(iterator) is map else lambda *items: items

    def shortest() -> list[Size]:
        for count in counts() if any(strict) else ():
            require(equal(count, counts()[0]))
        return [functools.reduce(sizes.minimum, counts())]

    return Turns(shortest, lambda turn: combine(*(part.item(turn) for part in parts)), *owners), used


def neighbours(items: Any, body: Any) -> Turns | None:
    """``for dx, dy in ((0, 1), (1, 0), (0, -1), (-1, 0))``, in a search. Code for a heap or a set is long to repeat."""
    if not (type(items) in (tuple, list) and 2 < len(items) <= LONGEST_CHOICE and current().graph.loops):
        return None
    first = tuple(items)
    if not item_form(first) or not all(map(is_number, leaves(first))) or not state.reaches_list(body):
        return None

    def item(turn: Size) -> Any:
        if len(items) != len(first) or any(map(operator.is_not, items, first)):
            stop_rolling("this loop changes the list that it goes over")
        return Indexed(first)[of_size(turn)]

    return Turns(lambda: [len(first)], item)


def may_roll(items: Any) -> bool:
    """Whether its items may be many, and are not known while tracing."""
    if type(items) in (Turns, enumerate, zip, map):
        return counted(items) is not None
    return (type(items) is Tracer and not items.is_constant()) or isinstance(items, Deferred)


@traced
def ndindex(*shape: Any) -> Iterator[Any]:
    """Stands for `np.ndindex`."""
    counts = [as_size(n) for n in (shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape)]
    for count in counts:
        require(at_least(count, 0))
    return Turns(lambda: counts, lambda *turns: tuple(map(of_size, turns)))


def ndenumerate(arr: Any) -> Iterator[Any]:
    """Stands for `np.ndenumerate`."""
    x: Any = asarray(arr)
    return Turns(lambda: x.dims, lambda *turns: (index := tuple(map(of_size, turns)), x[index]))


def product(*iterables: Any, repeat: int = 1) -> Iterator[Any]:
    """Stands for `itertools.product`. The rows of an array are views, so it is no matter when they are taken."""
    is_lazy = [type(x) in (range, Range) or (type(x) is Tracer and x.ndim > 1) for x in iterables]
    if not all(is_lazy) or not any(isinstance(x, Deferred) or type(x) is Tracer for x in iterables):
        return itertools.product(*iterables, repeat=repeat)
    parts = [found[0] for x in iterables * repeat if (found := counted(iter(x)))]
    counts = [part.counts()[0] for part in parts]
    return Turns(lambda: counts, lambda *turns: tuple(part.item(turn) for part, turn in zip(parts, turns)))


def combinations(iterable: Any, r: Any) -> Iterator[Any]:
    """Stands for `itertools.combinations`, which takes the elements of a vector at once."""
    if type(r) is not int or r < 1 or type(iterable) not in (Range, Tracer):
        return itertools.combinations(iterable, r)
    part: Any = iter(iterable.copy() if type(iterable) is Tracer and iterable.ndim == 1 else iterable)

    def item(*gaps: Size) -> tuple[Any, ...]:
        return tuple(part.item(place + before) for before, place in enumerate(itertools.accumulate(gaps)))

    return Turns(lambda: [part.counts()[0] - (r - 1)] * r, item, is_triangular=True)
