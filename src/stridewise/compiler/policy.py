"""When to stop tracing. Running in NumPy is always right, so nothing here needs to be exact."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from stridewise.graph.values import (
    Arguments,
    Attribute,
    Call,
    Equals,
    Field,
    HasLength,
    HasType,
    Is,
    IsArray,
    Item,
    Known,
    Test,
    Value,
)
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Condition, at_least

MOST_VALUES = 8  # that one guard may have asked for, over all of a function's traces
MOST_TRACES = 512
DETAILED_REFUSALS, MOST_REFUSALS = 3, 16
RECENT = 12  # guards before a refusal, among which its cause is likely to be
REPEATS = 4


def outline(tests: Sequence[Test], earlier: int) -> list[Test]:
    """A few quick tests for calls like one that was refused. They grow looser with the `earlier` refusals."""
    if earlier >= MOST_REFUSALS:
        return []
    flags = [test for test in tests if isinstance(test, Is | Equals) and _is_safe(test.value)]
    types = [test for test in tests if isinstance(test, HasType) and _is_safe(test.value)]
    recent = set(map(id, (*flags[-RECENT:], *types[-1:])))
    kept: list[Test] = []
    for test in tests:
        if isinstance(test, Condition):
            kept += _loosened(test) if earlier < DETAILED_REFUSALS else ()
        elif isinstance(test, HasLength):
            kept += [test] * isinstance(test.value, Arguments)
        elif isinstance(test, IsArray | HasType):
            kept += [test] * (_is_argument(test.value) or (id(test) in recent and earlier < DETAILED_REFUSALS))
        elif isinstance(test, Is | Equals) and earlier < DETAILED_REFUSALS:
            kept += [test] * (id(test) in recent or _is_argument(test.value))
    return kept


def _is_argument(value: Value) -> bool:
    return isinstance(value, Item) and isinstance(value.owner, Arguments)


def _is_safe(value: Value) -> bool:
    """Whether it can be got without the tests that came before it."""
    if isinstance(value, Item | Attribute):
        return _is_safe(value.owner)
    if isinstance(value, Call):
        return value.function in (hasattr, operator.contains) and all(map(_is_safe, value.args))
    return isinstance(value, Known | Arguments)


def _loosened(test: Condition) -> Iterator[Condition]:
    """Of an argument's size that was fixed: that it is still 0 or 1, or else still large."""
    constant = sizes.terms_of(test.size).get((), 0)
    symbol = sizes.as_symbol(test.size - constant)
    if test.relation == "==" and symbol and isinstance(field := symbol.definition, Field) and _is_argument(field.value):  # noqa: SIM102
        if field.name in ("int", "shape"):
            yield test if -constant < 2 else at_least(symbol.size, max(2, -constant // 8))


class Churn:
    """Notices a function whose traces each fit too few calls. Dtypes and layouts don't count: they are few."""

    def __init__(self) -> None:
        self._asked: dict[str, set[Hashable]] = defaultdict(set)
        self._traces = 0
        self._calls: Counter[Hashable] = Counter()
        self.cause: str | None = None
        self.warned = False

    def note(self, tests: Sequence[Test]) -> None:
        self._traces += 1
        subjects: dict[str, list[Test]] = defaultdict(list)
        for test in tests:
            if subject := _subject(test):
                subjects[subject].append(test)
        for subject, group in subjects.items():
            self._asked[subject].add(tuple(map(_demand, group)))
            if len(self._asked[subject]) >= MOST_VALUES and not self.cause:
                exact = [test for test in group if getattr(test, "relation", "==") == "=="]
                self.cause = f"the guard `{(exact or group)[-1]}` keeps failing"
        if self._traces >= MOST_TRACES and not self.cause:
            self.cause = "the types and layouts of its arguments keep changing"

    def is_due(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether a call has come back often enough to be worth a trace after all, as a layer's number does."""
        if len(self._calls) > MOST_TRACES:
            self._calls.clear()
        key = tuple([x.shape if type(x) is np.ndarray else x if type(x) in (int, float, str) else id(x) for x in args])
        key += tuple([x for x in kwargs.values() if type(x) in (int, float, str)])
        self._calls[key] = count = self._calls.get(key, 0) + 1
        return count == REPEATS and self._traces < MOST_TRACES


def _subject(test: Test) -> str | None:
    """What a guard is about, whatever value it asks for."""
    if isinstance(test, Is | Equals | HasLength):
        return test.value.label
    if not isinstance(test, Condition):
        return None
    symbols = list(sizes.symbols_in(test.size))
    if any(getattr(symbol.definition, "name", "") == "strides" for symbol in symbols):
        return None
    return " ".join(sorted({symbol.name for symbol in symbols}))


def _demand(test: Test) -> Hashable:
    if isinstance(test, Condition):
        return test.relation, *test.size.terms.values()  # type: ignore[union-attr]
    if isinstance(test, Equals) and isinstance(test.object, np.dtype):
        return None
    if isinstance(test, Is):
        return None if isinstance(test.object, type) else id(test.object)
    return repr(test.object) if isinstance(test, Equals) else str(test)
