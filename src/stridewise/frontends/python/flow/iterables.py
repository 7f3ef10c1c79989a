"""The turns of whatever a `for` goes over, if they can be counted."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from stridewise.frontends.numpy.functions.creation import asarray
from stridewise.frontends.numpy.numbers import as_size, of_size
from stridewise.frontends.numpy.operands import same_size
from stridewise.frontends.numpy.scalars import require
from stridewise.frontends.numpy.sequences import Deferred, Range
from stridewise.frontends.numpy.trace import traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.numpy.turns import Turns
from stridewise.frontends.python.flow import state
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
