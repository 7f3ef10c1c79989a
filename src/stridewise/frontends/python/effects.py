"""What a function changes besides arrays. Its assignments to attributes and items are made again after each run.

Any other change to a shadow is an effect that we can't repeat, and the trace is given up.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

from stridewise.frontends.numpy.numbers import is_scalar
from stridewise.frontends.numpy.trace import abandon
from stridewise.graph.sources import Source


class Assignment(NamedTuple):
    setter: Callable[[Any, Any, Any], None]
    owner: Source
    key: Any
    value: Any


class Effects:
    def __init__(self) -> None:
        self.early: list[Assignment] | None = None  # those before the first step that may raise, once there is one
        self._attributes: dict[tuple[Source, str], Any] = {}
        self._containers: list[tuple[Source, Any, Any]] = []  # with the shadow, and a copy of it as it was
        self._frozen: list[tuple[str, Callable[[], list[Any]], list[Any]]] = []

    def set_attribute(self, owner: Source, name: str, value: Any) -> None:
        self._attributes[owner, name] = value

    def watch(self, source: Source, shadow: list[Any] | dict[Any, Any]) -> None:
        """The function may assign to items of this shadow."""
        self._containers.append((source, shadow, shadow.copy()))

    def freeze(self, label: str, contents: Callable[[], list[Any]]) -> None:
        """The function may not change what `contents` gives."""
        self._frozen.append((label, contents, contents()))

    def exist(self) -> bool:
        return any(self._assignments())

    def before_fallible(self) -> None:
        """An error must not skip what Python had assigned by then. Numbers can be assigned before any step runs."""
        made = list(self._assignments())
        if self.early is None:
            self.early = [each for each in made if is_scalar(each.value)]
        self._require_kept(made)
        done = {(each.owner, each.key): each.value for each in self.early}
        for each in made:
            if (each.owner, each.key) not in done or done[each.owner, each.key] is not each.value:
                reason = f"this step may raise an error, and it comes after an assignment to a part of {each.owner}"
                abandon(reason, "assign at the end of the function")

    def finish(self) -> list[Assignment]:
        for label, contents, before in self._frozen:
            if len(now := contents()) != len(before) or any(map(operator.is_not, now, before)):
                cannot_repeat(label)
        made = list(self._assignments())
        self._require_kept(made)
        return made

    def _require_kept(self, made: list[Assignment]) -> None:
        """An item that was put back as it was looks unassigned, but its early assignment would stand."""
        for each in self.early or ():
            if not any((other.owner, other.key) == (each.owner, each.key) for other in made):
                cannot_repeat(each.owner.label)

    def _assignments(self) -> Iterator[Assignment]:
        for (owner, name), value in self._attributes.items():
            yield Assignment(setattr, owner, name, value)
        for source, now, before in self._containers:
            if isinstance(now, dict) and list(now)[: len(before)] == list(before):
                changed = [key for key in now if key not in before or now[key] is not before[key]]
            elif isinstance(now, list) and len(now) == len(before):
                changed = [key for key, item in enumerate(now) if item is not before[key]]
            else:
                cannot_repeat(source.label)
            yield from (Assignment(operator.setitem, source, key, now[key]) for key in changed)


def cannot_repeat(label: str) -> NoReturn:
    abandon(f"the function changes {label}, which compiled code would not do again", "return the new value")


def assign(result: Any, *assignments: tuple[Any, ...]) -> Any:
    """The last thing that a compiled call does."""
    for setter, owner, key, value in assignments:
        setter(owner, key, value)
    return result
