"""A string that depends on the path that a call takes, as after ``state = "long" if cheap else "flat"``."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from stridewise.frontends.numpy.numbers import Limited, Scalar
from stridewise.frontends.numpy.scalars import selected, test
from stridewise.frontends.numpy.trace import current, stop_rolling, traced
from stridewise.graph import ops
from stridewise.graph.nodes import Node
from stridewise.layout.dtypes import I64, DType

MOST_CHOICES = 64


class Word(Limited):
    """It is ``choices[code]``. It can be compared, stored and returned."""

    def __init__(self, choices: tuple[str, ...], code: Node) -> None:
        self.choices, self.code = choices, code

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return str

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        """Start again without it, since peeling or unrolling a loop may leave a real string here."""
        history = current().history
        if not history.plain_words.issuperset(self.choices):
            history.plain_words.update(self.choices)
            history.restart()
        stop_rolling("which string this is depends on the path that a call takes")

    def cases(self) -> list[tuple[Node, str]]:
        return [(test(np.equal, self.code, code), choice) for code, choice in enumerate(self.choices)]


def _comparison(relation: Callable[[str, str], bool]) -> Callable[[Word, Any], Any]:
    def method(self: Word, other: Any) -> Any:
        if type(other) is str:
            flags = [flag for flag, choice in self.cases() if relation(choice, other)]
        elif type(other) is Word:
            flags = [test(ops.AND, p, q) for p, a in self.cases() for q, b in other.cases() if relation(a, b)]
        else:
            self.refuse()
        return bool(flags) and Scalar.of(bool, functools.reduce(functools.partial(test, np.logical_or), flags))

    return traced(method)


for _name in "eq", "ne", "lt", "le", "gt", "ge":
    setattr(Word, f"__{_name}__", _comparison(getattr(operator, _name)))


@dataclass(frozen=True)
class Words:
    """Their form: one phi, for the code."""

    choices: tuple[str, ...]

    @staticmethod
    def of(values: Sequence[Any], known: Sequence[str] = ()) -> Words | None:
        if not all(type(x) in (str, Word) for x in values):
            return None
        choices = {*known, *(choice for x in values for choice in (x.choices if type(x) is Word else [x]))}
        is_merged = len(choices) <= MOST_CHOICES and current().history.plain_words.isdisjoint(choices)
        return Words(tuple(sorted(choices))) if is_merged else None

    def dtypes(self) -> Sequence[DType]:
        return [I64]

    def parts(self, value: Any) -> Sequence[Node]:
        def code(choice: str) -> Node:
            return current().graph.const(self.choices.index(choice), I64)

        if type(value) is str:
            return [code(value)]
        is_same = value.choices == self.choices
        return [value.code if is_same else selected([(flag, code(choice)) for flag, choice in value.cases()])]

    def build(self, phis: Iterator[Node]) -> Any:
        code = next(phis)
        return Word(self.choices, code) if self.choices[1:] else self.choices[0]
