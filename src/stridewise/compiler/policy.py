"""When to stop tracing. Running in NumPy is always right, so nothing here needs to be exact."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from stridewise.graph.sources import (
    Arguments,
    Attribute,
    Call,
    Equals,
    Field,
    Guard,
    HasLength,
    HasType,
    Is,
    IsArray,
    Item,
    Known,
    Source,
)
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Condition, at_least

MOST_VALUES = 8  # that one guard may have asked for, over all of a function's traces
MOST_TRACES = 512
MOST_ROUTINES = 64  # that one function keeps; the oldest makes way
DETAILED_REFUSALS, MOST_REFUSALS = 3, 16
RECENT = 12  # guards before a refusal, among which its cause is likely to be
REPEATS = 4


def outline(guards: Sequence[Guard], earlier: int) -> list[Guard]:
    """A few quick guards for calls like one that was refused. They grow looser with the `earlier` refusals."""
    if earlier >= MOST_REFUSALS:
        return []
    flags = [guard for guard in guards if isinstance(guard, Is | Equals) and _is_safe(guard.source)]
    types = [guard for guard in guards if isinstance(guard, HasType) and _is_safe(guard.source)]
    recent = set(map(id, (*flags[-RECENT:], *types[-1:])))
    kept: list[Guard] = []
    for guard in guards:
        if isinstance(guard, Condition):
            kept += _loosened(guard) if earlier < DETAILED_REFUSALS else ()
        elif isinstance(guard, HasLength):
            kept += [guard] * isinstance(guard.source, Arguments)
        elif isinstance(guard, IsArray | HasType):
            kept += [guard] * (_is_argument(guard.source) or (id(guard) in recent and earlier < DETAILED_REFUSALS))
        elif isinstance(guard, Is | Equals) and earlier < DETAILED_REFUSALS:
            kept += [guard] * (id(guard) in recent or _is_argument(guard.source))
    return kept


def _is_argument(source: Source) -> bool:
    return isinstance(source, Item) and isinstance(source.owner, Arguments)


def _is_safe(source: Source) -> bool:
    """Whether it can be got without the guards that came before it."""
    if isinstance(source, Item | Attribute):
        return _is_safe(source.owner)
    if isinstance(source, Call):
        return source.needs_no_guards and all(map(_is_safe, source.args))
    return isinstance(source, Known | Arguments)


def _loosened(guard: Condition) -> Iterator[Condition]:
    """Of an argument's size that was fixed: that it is still 0 or 1, or else still large."""
    constant = sizes.constant_of(guard.size)
    symbol = sizes.as_symbol(guard.size - constant)
    field = symbol and symbol.definition
    is_of_argument = isinstance(field, Field) and field.name in ("int", "shape") and _is_argument(field.source)
    if symbol and guard.relation == "==" and is_of_argument:
        yield guard if -constant < 2 else at_least(symbol.size, max(2, -constant // 8))


class Churn:
    """Notices a function whose traces each fit too few calls. Dtypes and layouts don't count: they are few."""

    def __init__(self) -> None:
        self._asked: dict[Hashable, set[Hashable]] = defaultdict(set)
        self._traces = 0
        self._calls: Counter[Hashable] = Counter()
        self.cause: str | None = None
        self.warned = False

    def note(self, guards: Sequence[Guard]) -> None:
        self._traces += 1
        subjects: dict[str, list[Guard]] = defaultdict(list)
        for guard in guards:
            if subject := _subject(guard):
                subjects[subject].append(guard)
        # The types of `Tensor`s are like dtypes, and each fixes other things, such as the bytes of a block.
        types = tuple(_demand(group[0]) for subject, group in subjects.items() if subject.endswith("._encoding"))
        for subject, group in subjects.items():
            (asked := self._asked[types, subject]).add(tuple(map(_demand, group)))
            if len(asked) >= MOST_VALUES and not self.cause:
                exact = [guard for guard in group if getattr(guard, "relation", "==") == "=="]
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
        return count == REPEATS and self._traces < MOST_ROUTINES


def _subject(guard: Guard) -> str | None:
    """What a guard is about, whatever value it asks for."""
    if isinstance(guard, Is | Equals | HasLength):
        return guard.source.label
    if not isinstance(guard, Condition):
        return None
    symbols = list(sizes.symbols_in(guard.size))
    if any(getattr(symbol.definition, "name", "") == "strides" for symbol in symbols):
        return None
    return " ".join(sorted({symbol.name for symbol in symbols}))


def _demand(guard: Guard) -> Hashable:
    if isinstance(guard, Condition):
        return guard.relation, *guard.size.terms.values()  # type: ignore[union-attr]
    if isinstance(guard, Equals) and isinstance(guard.object, np.dtype):
        return None
    if isinstance(guard, Is):
        return None if isinstance(guard.object, type) else id(guard.object)
    return repr(guard.object) if isinstance(guard, Equals) else str(guard)
