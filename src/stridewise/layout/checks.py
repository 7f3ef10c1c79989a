"""The errors of this package, and the checks that every dialect makes."""

import operator
from collections.abc import Iterable, Sized
from typing import SupportsIndex

from stridewise.errors import Error


class LayoutError(Error, ValueError):
    """A layout is malformed, or can't be viewed or spelled as asked."""


class LayoutIndexError(LayoutError, IndexError):
    """An index that a layout does not have."""


def integers(name: str, values: Iterable[SupportsIndex]) -> tuple[int, ...]:
    try:
        found = tuple(map(operator.index, values))
    except TypeError:
        raise LayoutError(f"{name} must be a list of integers, not {values!r}") from None
    if any(abs(value) >= 2**63 for value in found):
        raise LayoutError(f"{name} has an entry that does not fit in a signed 64-bit integer")
    return found


def sizes(name: str, values: Iterable[SupportsIndex]) -> tuple[int, ...]:
    found = integers(name, values)
    for axis, size in enumerate(found):
        if size < 0:
            raise LayoutError(f"negative size: {name}[{axis}] is {size}")
    return found


def same_length(**lists: Sized) -> None:
    if len({len(values) for values in lists.values()}) > 1:
        counts = " but ".join(f"{name} has length {len(values)}" for name, values in lists.items())
        raise LayoutError(f"lists of unequal length: {counts}")
