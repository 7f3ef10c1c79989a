"""What a function changes besides arrays. Its assignments to attributes, items and variables are made in each run.

So is what it appends to a list. Any other change to a shadow can't be repeated, and the trace is given up.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CellType, FrameType
from typing import Any, NamedTuple, NoReturn

from stridewise.errors import TraceError
from stridewise.frontends.numpy.numbers import is_scalar
from stridewise.frontends.numpy.trace import current, is_library, user_line
from stridewise.frontends.numpy.veil import is_traced
from stridewise.frontends.python.values import contents
from stridewise.graph.nodes import Origin
from stridewise.graph.sources import Source

NEW = object()  # the old value of what was not there, or was not read
MOST_LINES = 5000  # that are followed to find where an effect is


class Assignment(NamedTuple):
    setter: Callable[[Any, Any, Any], None]
    owner: Source
    key: Any
    value: Any
    old: Any
    name: str = ""  # if it is of a variable

    @property
    def place(self) -> tuple[Source, Any]:
        return self.owner, self.key

    @property
    def label(self) -> str:
        return self.name or f"{self.owner}{f'.{self.key}' if self.setter is setattr else [self.key]}"


class Effects:
    def __init__(self) -> None:
        self._attributes: dict[tuple[Source, str], Assignment] = {}
        self._read: dict[tuple[Source, str], dict[str, Any]] = {}  # where the shadow of each of those keeps its values
        self._containers: list[tuple[Source, Any, Any]] = []  # with the shadow, and a copy of it as it was
        self.tails: dict[str, Any] = {}  # by label, what is appended to each list that is known to grow
        self._extended: dict[str, Source] = {}
        self._frozen: list[tuple[str, Callable[[], list[Any]], list[Any]]] = []

    def set_attribute(self, read: dict[str, Any], owner: Source, name: str, value: Any, old: Any) -> None:
        earlier = self._attributes.get((owner, name))
        read[name], self._read[owner, name] = value, read
        self._attributes[owner, name] = Assignment(setattr, owner, name, value, earlier.old if earlier else old)

    def watch_global(self, read: dict[str, Any], owner: Source, name: str) -> None:
        """Python assigns it in `read`, unseen."""
        self._read[owner, name] = read
        self._attributes[owner, name] = Assignment(operator.setitem, owner, name, NEW, read.get(name, NEW), name)

    # For loops and branches, which go back to earlier states

    def attributes(self) -> Iterator[tuple[dict[str, Any], str]]:
        return ((read, name) for (_, name), read in self._read.items())

    def _place(self, read: dict[str, Any], name: str) -> tuple[Source, str]:
        return next(place for place, each in self._read.items() if each is read and place[1] == name)

    def original(self, read: dict[str, Any], name: str, default: Any) -> Any:
        return default if (old := self._attributes[self._place(read, name)].old) is NEW else old

    def reset_attribute(self, read: dict[str, Any], name: str, value: Any = NEW) -> None:
        read[name] = value
        if value is NEW:
            del read[name]

    def containers(self) -> list[Any]:
        return [now for _, now, _ in self._containers]

    def originals(self) -> Iterator[tuple[Any, Any]]:
        return ((now, before) for _, now, before in self._containers)

    def watch(self, source: Source, shadow: list[Any] | dict[Any, Any] | CellType) -> None:
        """The function may assign to items of this shadow, or to the variable whose cell it is."""
        self._containers.append(
            (source, shadow, CellType(*contents(shadow)) if type(shadow) is CellType else shadow.copy())
        )

    def lend_tail(self, source: Source) -> Any:
        """None if there is none by this label, or another list has it."""
        if source.label in self.tails and self._extended.setdefault(source.label, source) is source:
            return self.tails[source.label]
        return None

    def grown(self) -> Iterator[Source]:
        """The lists with no tail that might only have been appended to."""
        for source, now, before in self._containers:
            if type(now) is list and len(now) > len(before) and all(map(operator.is_, now, before)):
                yield source

    def source_of(self, shadow: Any) -> Source | None:
        return next((source for source, now, _ in self._containers if now is shadow), None)

    def freeze(self, label: str, read: Callable[[], list[Any]]) -> None:
        """The function may not change what `read` gives."""
        self._frozen.append((label, read, read()))

    def exist(self) -> bool:
        return any(self.grown()) or any(self._assignments())

    def finish(self) -> tuple[list[Assignment], list[Assignment]]:
        """What to assign before the first step, and after the last.

        Steps let other threads run. So a counter goes up first, straight after the guards have read it; unless a
        step may fail.
        """
        for label in self._thawed():
            cannot_repeat(label)
        made, is_sure = list(self._assignments()), current().graph.is_plain and not current().is_fallible
        early = [each for each in made if is_scalar(each.value) and each.old is not NEW and is_sure]
        done = {each.place: each.value for each in early}
        late = [each for each in made if done.get(each.place, NEW) is not each.value]
        return early, [each._replace(old=done.get(each.place, each.old)) for each in late]

    def can_be_repeated(self) -> bool:
        return not any(self._thawed()) and all(_only_assigned(now, before) for _, now, before in self._containers)

    def _thawed(self) -> Iterator[str]:
        for label, read, before in self._frozen:
            if len(now := read()) != len(before) or any(map(operator.is_not, now, before)):
                yield label

    def _assignments(self) -> Iterator[Assignment]:
        for place, each in self._attributes.items():
            value = self._read[place].get(each.key, NEW)
            if each.name and value is NEW and each.old is not NEW:
                cannot_repeat(each.name)
            if value is not NEW and not (each.name and value is each.old):
                yield each._replace(value=value)
        for label, source in self._extended.items():
            if type(tail := self.tails[label]) is not list or tail:
                yield Assignment(_extend, source, None, tail, NEW)
        for source, now, before in self._containers:
            if not _only_assigned(now, before):
                cannot_repeat(source.label)
            if type(now) is CellType:
                new, old = ([*contents(cell), NEW][0] for cell in (now, before))
                yield from [Assignment(setattr, source, "cell_contents", new, old, source.label)] * (new is not old)
                continue
            if isinstance(now, dict):
                pairs = [(key, value, before.get(key, NEW)) for key, value in now.items()]
            else:
                pairs = list(zip(range(len(now)), now, before))
            yield from (Assignment(operator.setitem, source, *each) for each in pairs if each[1] is not each[2])


def _extend(items: list[Any], _: None, tail: list[Any]) -> None:
    items.extend(tail)


def _only_assigned(now: Any, before: Any) -> bool:
    if type(now) is CellType:
        return len(contents(now)) >= len(contents(before))
    if isinstance(now, dict):
        return len(now) >= len(before) and all(map(operator.is_, now, before))
    return len(now) == len(before)


class Unrepeatable(TraceError):
    """It is noticed some time after the line that caused it."""


def cannot_repeat(label: str) -> NoReturn:
    current().fail(error := Unrepeatable(f"this changes {label} in a way that is not compiled", user_line()))
    raise error


@contextmanager
def first_failure(holds: Callable[[], bool]) -> Iterator[list[Origin]]:
    """Asks after each traced line whether something `holds`. The list gets the stack of the line that broke it."""
    stack: list[Origin] = []
    found: list[Origin] = []
    budget, outer = iter(range(MOST_LINES)), sys.gettrace()

    def on_event(frame: FrameType, event: str, _: Any) -> Any:
        if not is_traced(frame) or is_library(frame.f_code.co_filename) or event == "exception":
            return None if event == "call" else on_event
        if not found and next(budget, None) is not None and not holds():
            found.extend(stack)
        if event != "call":
            del stack[-1:]
        if event != "return":
            stack.append((frame.f_code.co_filename, frame.f_lineno))
        return on_event

    sys.settrace(on_event)
    try:
        yield found
    finally:
        sys.settrace(outer)


def perform(result: Any, *actions: tuple[Any, ...]) -> Any:
    """Each action is a function and its arguments."""
    for function, *args in actions:
        function(*args)
    return result
