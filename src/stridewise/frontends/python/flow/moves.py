"""A variable that means another list on each path, as after ``frontier = next_level``.

Where the paths meet, a new list takes over the arrays of whichever was meant. The old ones can't be used after that.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from stridewise.frontends.numpy.trace import current
from stridewise.frontends.python.flow.built import site_of
from stridewise.frontends.python.flow.forms import Form, Lost, Mark, Same, form_of
from stridewise.frontends.python.flow.items import holds_lists, item_form, sample_of
from stridewise.frontends.python.flow.lists import Growing, Queue, Rows
from stridewise.frontends.python.flow.state import Slot, State
from stridewise.graph.nodes import Node
from stridewise.layout.dtypes import DType

_LISTS = list, deque, Growing, Queue
TAKEN = Same(Lost("this list has two names on some paths, and one on others"))


@dataclass(frozen=True)
class Moved:
    """The form of such a variable is that of its list's state."""

    form: Form
    like: Growing = field(compare=False)

    def dtypes(self) -> Sequence[DType]:
        return self.form.dtypes()

    def parts(self, value: Any) -> Sequence[Node]:
        return self.form.parts(value)

    def build(self, phis: Iterator[Node]) -> Any:
        made = object.__new__(type(self.like))
        vars(made).update(vars(self.like), state=self.form.build(phis))
        return made


def forms_for(states: Sequence[State], since: Mark | None = None) -> dict[Slot, Form]:
    """For those variables, and for the lists that they take over."""
    forms: dict[Slot, Form] = {}
    taken: set[tuple[int, Slot]] = set()
    for slot in (slot for slot, value in states[0].items() if slot.is_variable and type(value) in _LISTS):
        lists: list[Any] = [each.get(slot) for each in states]
        if len(set(map(id, lists))) < 2 or not _are_alike(lists, states):
            continue
        mine = set(enumerate(map(Slot, lists)))
        values = [each[Slot(x)] for x, each in zip(lists, states)]
        if taken.isdisjoint(mine) and Lost not in map(type, values):
            taken |= mine
            forms[slot] = Moved(form_of(values, since), lists[0])
            forms |= dict.fromkeys(map(Slot, lists), TAKEN)
    return forms


def _are_alike(lists: Sequence[Any], states: Sequence[State]) -> bool:
    """If they could be made so, the trace starts again."""
    history = current().history
    if not all(type(x) in _LISTS for x in lists) or len({(x.__class__, _maxlen(x)) for x in lists}) > 1:
        return False
    sites: list[Any] = [x.site if type(x) in (Growing, Queue) else site_of(x) for x in lists]
    known = [history.growing.get(site) for site in sites]
    if None in sites or not history.plain_lists.isdisjoint(sites):
        return False
    if Rows in map(type, known) or any(map(holds_lists, known)):
        return False
    if None not in known and len(set(known)) == 1:
        return all(type(x) in (Growing, Queue) for x in lists)
    samples = [sample_of(form) for form in known if form]
    samples += [item for x, each in zip(lists, states) if type(x) in (list, deque) for item in each[Slot(x)]]
    if samples and (form := item_form(samples)):
        history.growing |= dict.fromkeys(sites, form)
        history.restart()
    return False


def _maxlen(x: Any) -> int | None:
    return x.maxlen if type(x) in (deque, Queue) else None
