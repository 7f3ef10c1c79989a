"""The lists that a whole function may return, as in ``return path`` from within a search and ``return None`` after it.

No traced code runs after that, so each list can stay as it is, with a number to say which one is meant.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stridewise.frontends.numpy.trace import current
from stridewise.frontends.python.flow.forms import UNBOUND, Form, Items, Mark, Numbers, Optional, form_of
from stridewise.frontends.python.flow.lists import Growing
from stridewise.frontends.python.flow.state import Slot, State
from stridewise.graph.nodes import Node
from stridewise.layout.dtypes import I64, DType


@dataclass(frozen=True, eq=False)
class Ending:
    """It is ``options[code]``. With no code yet, it is its own form."""

    options: Sequence[Any]
    code: Node | None = None

    def dtypes(self) -> Sequence[DType]:
        return [I64]

    def parts(self, value: Any) -> Sequence[Node]:
        return [current().graph.const([x is value for x in self.options].index(True), I64)]

    def build(self, phis: Iterator[Node]) -> Any:
        return Ending(self.options, next(phis))


class _EmptyElsewhere(Optional):
    """The state of a list that only some paths have made."""

    def build(self, phis: Iterator[Node]) -> Any:
        return super().build(phis).value


def forms_for(result: Slot, states: Sequence[State]) -> dict[Slot, Form]:
    """For the result and its lists; or nothing, if it is not such a one."""
    options = list({id(each[result]): each[result] for each in states}.values())
    lists = [x for x in options if type(x) is Growing]
    if (
        not lists
        or len(options) < 2
        or not all(x is None or type(x) is Growing or _is_empty(x, states) for x in options)
    ):
        return {}
    forms: dict[Slot, Form] = {result: Ending(options)}
    for slot in map(Slot, lists):
        columns = form_of([each[slot][1] for each in states if slot in each], Mark(-1, -1))
        forms[slot] = _EmptyElsewhere(Items(tuple, (Numbers((int,)), columns)), UNBOUND)
    return forms


def _is_empty(x: Any, states: Sequence[State]) -> bool:
    return type(x) is list and not any(each.get(Slot(x)) for each in states)
