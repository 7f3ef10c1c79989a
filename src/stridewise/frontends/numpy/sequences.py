"""Ranges and buffers. Their lengths stay symbolic, for as long as they are used only as arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy.inputs import Binding
from stridewise.frontends.numpy.numbers import Number, Scalar, as_size, fixed, of_size
from stridewise.frontends.numpy.scalars import require
from stridewise.frontends.numpy.trace import abandon, current, traced, user_line
from stridewise.frontends.numpy.tracer import Tracer, is_plain_dtype
from stridewise.frontends.numpy.turns import Turns
from stridewise.frontends.numpy.unrolling import SHORT
from stridewise.frontends.numpy.veil import Veiled, instances_have, no_attribute
from stridewise.graph.sources import Call, Source
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import varies

_SPECIAL = "len iter reversed contains getitem setitem delitem eq ne lt le gt ge hash add radd iadd mul rmul imul repr"


class Deferred(Veiled):
    """Any other use is a use of `plain()`."""

    def as_array(self, dtype: Any = None) -> Tracer:
        raise NotImplementedError

    def plain(self) -> Any:
        raise NotImplementedError

    def length(self) -> Any:
        return self.as_array().length()

    def __bool__(self) -> bool:
        return bool(self.length())

    def __getattr__(self, name: str) -> Any:
        if not instances_have(self.__class__, name):
            raise no_attribute(self.__class__, name)
        return getattr(self.plain(), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain().__reduce_ex__(protocol)


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.plain(), name)(*(x.plain() if isinstance(x, Deferred) else x for x in args))


for _name in (f"__{name}__" for name in _SPECIAL.split()):
    setattr(Deferred, _name, _forwarded(_name))


@Sequence.register  # for `match`
class Range(Deferred):
    def __init__(self, bounds: tuple[Any, ...]) -> None:
        self._bounds = bounds

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return range

    def as_array(self, dtype: Any = None) -> Tracer:
        call = current().library.call_numpy
        if dtype is None and varies(self._count()):
            require(at_least(self._count(), 1))
            return call(np.arange, *self._bounds)  # type: ignore[no-any-return]
        if dtype is not None or not (numbers := call(np.arange, *self._bounds)).length():
            numbers = call(np.array, self.plain(), dtype)  # if it is empty, NumPy makes floats
        return numbers  # type: ignore[no-any-return]

    def plain(self) -> range:
        return range(*map(fixed, self._bounds))

    def length(self) -> Any:
        return of_size(sizes.maximum(self._count(), 0))

    def _count(self) -> Size:
        """It may be negative. A step that varies is taken to be positive."""
        start, stop, step = self._bounds
        if type(step) is Scalar:
            require(at_least(as_size(step), 1))
        if type(step) is Scalar or step > 0:
            return as_size((stop - start + (step - 1)) // step)
        return as_size((start - stop + (-step - 1)) // -step)

    def __iter__(self) -> Iterator[int]:
        start, _, step = map(as_size, self._bounds)
        return Turns(lambda: [self._count()], lambda turn: _of_turn(start + turn * step, turn))

    def __reversed__(self) -> Iterator[int]:
        start, _, step = map(as_size, self._bounds)
        count = self._count()
        return Turns(lambda: [count], lambda turn: _of_turn(start + (count - 1 - turn) * step, turn))


def _of_turn(size: Size, turn: Size) -> Any:
    """A loop is unrolled so that its variable is a plain int."""
    return current().guards.fix(size) if isinstance(turn, int) and not varies(size) else of_size(size)


@traced
def range_of(*bounds: Any) -> range | Range:
    """Stands for `range`."""
    given = [of_size(as_size(x)) for x in bounds]
    numbers = range(*(x.sample if type(x) is Number else 1 if type(x) is Scalar else x for x in given))  # it may raise
    if set(map(type, given)) == {int} and not numbers[SHORT:]:
        return numbers
    return Range((0, given[0], 1) if len(given) == 1 else (*given, 1)[:3])


@Sequence.register
class Exporter(Deferred):
    """A `bytearray` or another object with the buffer protocol. NumPy sees an array on its memory."""

    def __init__(self, real: Any, source: Source) -> None:
        self._real, self._source = real, source
        self._array: Tracer | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    @traced
    def as_array(self, dtype: Any = None) -> Tracer:
        """Each is a new view, in the buffer's own dtype."""
        if self._array is None:
            if not is_plain_dtype((array := np.asarray(self._real)).dtype):
                self.plain()
            self._array = Binding(Call(np.asarray, (self._source,), label=self._source.label), array).tracer
        return self._array.then(None, self._array.dims, self._array.steps)

    def length(self) -> Any:
        return self.as_array().length() if isinstance(self._real, Sequence) else self.plain()

    def __getattr__(self, name: str) -> Any:
        self.plain()

    def plain(self) -> Any:
        abandon(f"{self._source} ({type(self._real).__name__}) is compiled only as an array", "use np.asarray")


def for_each(count: Any, turn: Callable[[Any], None]) -> None:
    """A loop in one of our own functions."""
    trace = current()
    trace.want_regions()
    trace.surroundings.flow.each((*user_line(), -2), range_of(count), turn)
