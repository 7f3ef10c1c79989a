"""What a function changes besides arrays. Its assignments to attributes and items are made again in each run.

Any other change to a shadow is an effect that we can't repeat, and the trace is given up.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

from stridewise.frontends.numpy.numbers import is_scalar
from stridewise.frontends.numpy.trace import abandon
from stridewise.graph.sources import Source

NEW = object()  # the old value of what was not there, or was not read


class Assignment(NamedTuple):
    setter: Callable[[Any, Any, Any], None]
    owner: Source
    key: Any
    value: Any
    old: Any

    @property
    def place(self) -> tuple[Source, Any]:
        return self.owner, self.key

    @property
    def label(self) -> str:
        return f"{self.owner}.{self.key}" if self.setter is setattr else f"{self.owner}[{self.key!r}]"


class Effects:
    def __init__(self) -> None:
        self.early: list[Assignment] | None = None  # those before the first step that may raise, once there is one
        self._attributes: dict[tuple[Source, str], Assignment] = {}
        self._containers: list[tuple[Source, Any, Any]] = []  # with the shadow, and a copy of it as it was
        self._frozen: list[tuple[str, Callable[[], list[Any]], list[Any]]] = []

    def set_attribute(self, owner: Source, name: str, value: Any, old: Any) -> None:
        earlier = self._attributes.get((owner, name))
        self._attributes[owner, name] = Assignment(setattr, owner, name, value, earlier.old if earlier else old)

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
        done = {each.place: each.value for each in self.early}
        for each in made:
            if done.get(each.place, NEW) is not each.value:
                reason = f"this step may raise an error, and it comes after an assignment to a part of {each.owner}"
                abandon(reason, "assign at the end of the function")

    def finish(self) -> tuple[list[Assignment], list[Assignment]]:
        """What to assign before the first step, and after the last.

        Steps let other threads run. So a counter goes up first, straight after the guards have read it.
        """
        for label, contents, before in self._frozen:
            if len(now := contents()) != len(before) or any(map(operator.is_not, now, before)):
                cannot_repeat(label)
        made = list(self._assignments())
        self._require_kept(made)
        early = self.early
        if early is None:
            early = [each for each in made if is_scalar(each.value) and each.old is not NEW]
        done = {each.place: each.value for each in early}
        late = [each for each in made if done.get(each.place, NEW) is not each.value]
        return early, [each._replace(old=done.get(each.place, each.old)) for each in late]

    def _require_kept(self, made: list[Assignment]) -> None:
        """An item that was put back as it was looks unassigned, but its early assignment would stand."""
        for each in self.early or ():
            if not any(other.place == each.place for other in made):
                cannot_repeat(each.owner.label)

    def _assignments(self) -> Iterator[Assignment]:
        yield from self._attributes.values()
        for source, now, before in self._containers:
            if isinstance(now, dict) and len(now) >= len(before) and all(map(operator.is_, now, before)):
                pairs = [(key, value, before.get(key, NEW)) for key, value in now.items()]
            elif isinstance(now, list) and len(now) == len(before):
                pairs = list(zip(range(len(now)), now, before))
            else:
                cannot_repeat(source.label)
            yield from (Assignment(operator.setitem, source, *each) for each in pairs if each[1] is not each[2])


def cannot_repeat(label: str) -> NoReturn:
    abandon(f"the function changes {label}, which compiled code would not do again", "return the new value")


def perform(result: Any, *actions: tuple[Any, ...]) -> Any:
    """Each action is a function and its arguments."""
    for function, *args in actions:
        function(*args)
    return result
