"""Where paths meet."""

from __future__ import annotations

import types
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stridewise.frontends.numpy.trace import current, stop_rolling
from stridewise.frontends.python import appending, proxies
from stridewise.frontends.python.flow import endings, lists, moves, state, tables
from stridewise.frontends.python.flow.forms import UNBOUND, Form, Lost, Mark, Same, Unmergeable, form_of, note_sources
from stridewise.frontends.python.flow.state import Slot, State
from stridewise.graph.nesting import Stretch
from stridewise.graph.regions import Name, Phi


@dataclass
class Scope:
    """The variables of one running function. Only its `own` may be dropped where nothing reads them any more."""

    cells: Mapping[str, types.CellType] = field(default_factory=dict)
    own: frozenset[str] = frozenset()
    given: Sequence[Any] = ()  # what they first held, which its caller may hold too

    def name(self, slot: Slot) -> str:
        named = (name for name, cell in self.cells.items() if cell is slot.owner)
        return str(slot.key or next(named, "a value" if slot.is_variable else "a container"))

    def require_no_iterator(self, live: Iterable[str] | None) -> None:
        """Where paths that have jumped meet, one may have gone further through it than another."""
        dead = () if live is None else self.own.difference(live)
        state.require_no_iterator([*(cell for name, cell in self.cells.items() if name not in dead), *self.given])

    def state(self, live: Iterable[str] | None, roots: Sequence[Any]) -> State:
        dead = {Slot(self.cells[name]) for name in (() if live is None else self.own.difference(live))}
        kept = [cell for cell in self.cells.values() if Slot(cell) not in dead]
        return state.take([*kept, *self.given, *roots]) | dict.fromkeys(dead, UNBOUND)


class Edge(NamedTuple):
    stretch: Stretch  # at the end of the path, for what it assigns
    state: State


class Merge:
    """Phis for all that differs between some states."""

    def __init__(self, scope: Scope, forms: Mapping[Slot, Form], is_carried: bool = False) -> None:
        graph = current().graph
        self._forms = {slot: form for slot, form in forms.items() if type(form) is not Same}
        self._phis: dict[Slot, list[Phi]] = {
            slot: [graph.phi(dtype, scope.name(slot), is_carried) for dtype in form.dtypes()]
            for slot, form in self._forms.items()
        }
        self.state = {slot: form.build(iter(self._phis.get(slot, ()))) for slot, form in forms.items()}
        self._moved = [slot for slot, form in forms.items() if type(form) is moves.Moved]
        self.state |= {Slot(self.state[slot]): self.state[slot].state for slot in self._moved}

    def feed(self, edge: Edge) -> None:
        graph, values = current().graph, state.outside() | edge.state
        ours, theirs = (each | {x: each[Slot(each[x])] for x in self._moved} for each in (self.state, values))
        with graph.at(edge.stretch):
            parts = {slot: form.parts(theirs.get(slot, UNBOUND)) for slot, form in self._forms.items()}
            for slot, nodes in parts.items():  # only now, since those above may allocate
                note_sources(ours[slot], theirs.get(slot))
                for phi, node in zip(self._phis[slot], nodes, strict=True):
                    graph.assign(phi, node)


def form_for(
    scope: Scope,
    slot: Slot,
    values: Sequence[Any],
    since: Mark | None = None,
    may_peel: bool = False,
    is_last: bool = False,
) -> Form:
    """A variable that can't be merged does no harm until it is read. An attribute may settle after the first turn."""
    try:
        return form_of(values, since, slot.is_variable, is_last)
    except Unmergeable as error:
        if type(slot.owner) in (list, deque):
            if len(set(map(len, values))) > 1 and (source := proxies.capture().effects.source_of(slot.owner)):
                appending.may_be_appended_to(source)
            lists.let_grow(slot.owner, [item for value in values for item in value])
        elif type(slot.owner) in (dict, defaultdict, set):
            is_set = type(slot.owner) is set
            tables.let_grow(slot.owner, [(item,) if is_set else item for value in values for item in value])
        if slot.is_variable or may_peel:
            return Same(Lost(f"{scope.name(slot)} is {error} on different paths"))
        stop_rolling(f"{scope.name(slot)} changes in a way that a compiled loop or branch can't follow")


class Join:
    """A place that paths lead to. Until one of them depends on the call, it leaves no mark on the graph."""

    def __init__(
        self, scope: Scope, live: Iterable[str] | None, roots: Sequence[Any] = (), title: str = "join"
    ) -> None:
        self._scope, self._live, self._roots = scope, live, roots
        self._label, self._result = Name(title), types.CellType()
        self.edges: list[Edge] = []
        self.since: Mark | None = None  # set if the paths come out of a loop
        self.is_last = False  # whether it is where the whole function returns
        self.cleanups = 0  # the `with` and `finally` blocks that are open there

    def edge(self, value: Any = None) -> Edge:
        found = self._scope.state(self._live, [*self._roots, value])
        return Edge(current().graph.gap(), found | {Slot(self._result): value})

    def arrive(self, value: Any = None, jumps: bool = True) -> None:
        self.edges.append(self.edge(value))
        if jumps:
            self._scope.require_no_iterator(self._live)
            current().graph.jump(self._label)

    def close(self) -> Any:
        """Go on from here, with a state that covers every path. Gives the value that they brought."""
        edges, self.edges, graph = self.edges, [], current().graph
        graph.label(self._label)
        outside = state.outside()
        states = [outside | edge.state for edge in edges]
        shared = (slot for slot in states[0] if all(slot in each for each in states))
        last = Slot(self._result) if self.is_last else None
        forms = (last and endings.forms_for(last, states)) or moves.forms_for(states, self.since)
        for slot in (slot for slot in shared if slot not in forms):
            forms[slot] = form_for(self._scope, slot, [each[slot] for each in states], self.since, is_last=slot == last)
        merge = Merge(self._scope, forms)
        for edge in edges:
            merge.feed(edge)
        # What one path alone knows of, only that path can have brought here.
        state.restore({slot: value for each in states for slot, value in each.items()} | merge.state)
        return merge.state[Slot(self._result)]


@dataclass(frozen=True)
class Jump:
    """How a block ended, if not by running to its end. With no `target`, every path has already left it, or failed."""

    target: Join | None
    value: Any = None


GONE = Jump(None)
Block = Callable[..., Jump | None]
