"""Strings that a loop goes through, as in an edit distance. Their characters can only be compared."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from stridewise.frontends.numpy.functions.positions import position
from stridewise.frontends.numpy.inputs import Binding
from stridewise.frontends.numpy.numbers import Limited, as_size, of_size
from stridewise.frontends.numpy.scalars import is_number, number
from stridewise.frontends.numpy.sequences import Deferred
from stridewise.frontends.numpy.trace import current, stop_rolling, traced
from stridewise.frontends.numpy.turns import Turns
from stridewise.frontends.python import proxies
from stridewise.frontends.python.flow.items import is_open
from stridewise.graph.sources import Call, HasType, Source

LONG = 32  # characters


def _codes(text: str) -> Any:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")


def is_deferred(text: str, source: Source) -> bool:
    """A short one is most likely an option, until a loop indexes it."""
    history = current().history
    return source.label not in history.unpacked and (len(text) >= LONG or source.label in history.texts)


class Text(Deferred):
    def __init__(self, real: str, source: Source) -> None:
        current().guards.log.append(HasType(source, str))
        current().history.texts.add(source.label)
        self._label = source.label
        self._codes = Binding(Call(_codes, (source,), label=source.label), _codes(real)).tracer

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return str

    def length(self) -> Any:
        return self._codes.length()

    @traced
    def __getitem__(self, index: Any) -> Character:
        if not is_number(index):
            self.plain()
        code = self._codes[of_size(position(index, self._codes.dims[0]))]
        return Character(self, number(int, code.astype(np.int64).node))

    def __iter__(self) -> Iterator[Any]:
        return Turns(lambda: [as_size(self.length())], lambda turn: self[of_size(turn)])

    def plain(self, *_: Any, **__: Any) -> NoReturn:
        """Start again, with the real string."""
        history = current().history
        history.unpacked.add(self._label)
        history.restart()

    as_array = __str__ = __format__ = __mod__ = __rmod__ = __int__ = __float__ = __complex__ = __array__ = plain


class Character(Limited):
    def __init__(self, text: Text, code: Any) -> None:
        self._text, self._code = text, code

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return str

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        self._text.plain()

    def __eq__(self, other: object) -> Any:
        if type(other) is Character:
            return self._code == other._code
        return self._code == ord(other) if type(other) is str and len(other) == 1 else self.refuse()

    def __ne__(self, other: object) -> Any:
        return (self == other) == False  # noqa: E712

    __hash__ = refuse


class Indexed:
    """A real string, just as it is about to be given an index."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __getitem__(self, index: Any) -> Any:
        history = current().history
        if is_open(index):
            labels = {each.label for each in proxies.capture().places_of(self._text)}
            if not labels <= history.texts:
                history.texts |= labels
                history.restart()
            stop_rolling("the characters of a string are compiled only if it is passed in, and they are only compared")
        return self._text[index]
