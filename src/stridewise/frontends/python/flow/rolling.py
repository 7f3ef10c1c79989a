"""A loop's body, traced once for all its turns."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from stridewise.frontends.numpy.scalars import classes_of, is_number
from stridewise.frontends.numpy.trace import Site, current
from stridewise.frontends.numpy.unrolling import SHORT
from stridewise.frontends.python.flow import moves, state
from stridewise.frontends.python.flow.forms import Arrays, Form, Lost, Numbers, Optional, Same
from stridewise.frontends.python.flow.joins import Join, Merge, Scope, form_for
from stridewise.frontends.python.flow.state import Slot, State
from stridewise.graph.nodes import Alloc, Const, Iota, Map, Memory, Node, Reload, Update, View
from stridewise.graph.regions import Address, Assign, Body, Define, Label, Loop, Phi, Pointer, all_nodes
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import typical, varies, varying

MOST_PASSES = 8
MOST_FUSED, MOST_FUSED_BY_SHAPE = 64, 16  # turns
WORTH_FUSING = 1 << 10  # elements
WORTH_SPECIALISING = 1 << 14  # turns of the loops round a short one


class Unsettled(Exception):
    """The first turn starts from another kind of value than the later ones, as in ``total = 0; total += row``."""


class Rolling:
    """`top` says what is live at the top of the loop. Edges to the `open` joins are dropped if a pass is."""

    def __init__(self, site: Site, scope: Scope, top: Join, assigned: Collection[str], open_: Sequence[Join]) -> None:
        self._site, self._scope, self._top, self._assigned, self._open = site, scope, top, assigned, open_

    def roll(self, count: Size | None, turn: Callable[[Size], bool], may_peel: bool) -> None:
        """`turn` traces the body for an index, and tells whether any path comes round."""
        graph, entry = current().graph, self._top.edge()
        index = varying(f"turn{graph.loops}", *((0, 0) if count is None else (count // 2, 0, count - 1)))
        seen = {slot: [value] for slot, value in entry.state.items()}
        forms = {slot: self._first_form(slot, value) for slot, value in entry.state.items()}
        origin, passes, edges = graph.origin, [entry.state], [len(join.edges) for join in self._open]
        for _ in range(MOST_PASSES):
            with graph.inside(body := Body(), repeats=True, index=index):
                merge = Merge(self._scope, forms, is_carried=True)
                state.restore(merge.state)
                bottom = self._top.edge() if turn(index.size) else None
            self._fuse_if_better(count, body)
            passes += [bottom.state] if bottom else []
            wider = self._widened(forms, seen, merge.state, passes, may_peel) if bottom else forms
            if wider == forms:
                break
            for join, before in zip(self._open, edges):
                del join.edges[before:]
            state.restore(entry.state)
            if may_peel and any(_is_poor(form) and not _is_poor(forms.get(slot)) for slot, form in wider.items()):
                raise Unsettled
            forms = wider
        else:
            raise Unsettled
        for edge in filter(None, (entry, bottom)):
            merge.feed(edge)
        graph.origin = origin
        graph.loop(index, count, body)

    def _first_form(self, slot: Slot, value: Any) -> Form:
        """A number that the body assigns will surely change. It may take the classes that it took before."""
        if slot.is_variable and is_number(value) and (name := self._scope.name(slot)) in self._assigned:
            return Numbers.of([*classes_of(value), *current().memo.get((self._site, name), ())])
        return Same(value)

    def _widened(
        self, forms: dict[Slot, Form], seen: dict[Slot, list[Any]], top: State, passes: list[State], may_peel: bool
    ) -> dict[Slot, Form]:
        """`passes` has the state at the entry, and at the bottom of each pass so far."""
        wider, outside, moved = dict(forms), state.outside(), moves.forms_for(passes)
        for slot, value in (outside | passes[-1]).items():
            if slot in outside and slot not in seen:  # it was first read in the body
                seen[slot], forms[slot], wider[slot] = [outside[slot]], Same(outside[slot]), Same(outside[slot])
            if slot not in seen or slot in moved:
                continue
            if value is not top.get(slot, seen[slot][0]) or type(forms[slot]) is moves.Moved:
                seen[slot].append(value)
                wider[slot] = form = form_for(self._scope, slot, seen[slot], None, may_peel and slot.key is not None)
                if isinstance(old := forms[slot], Numbers) and isinstance(form, Numbers | Same):
                    is_lost = isinstance(form, Same) and type(form.value) is Lost
                    wider[slot] = form if is_lost else Numbers.of([*old.classes, *classes_of(value)])
                    current().memo[self._site, self._scope.name(slot)] = getattr(wider[slot], "classes", ())
                elif isinstance(form, Same) and isinstance(old, Same) and not slot.is_variable and not _is_poor(form):
                    wider[slot] = old
        return wider | {slot: form for slot, form in moved.items() if slot in seen}

    def _fuse_if_better(self, count: Size | None, body: Body) -> None:
        """Some loops are better unrolled, if their count is a constant or comes from a shape.

        The taps of a filter on large arrays then become one pass over memory. The 3 channels of each of many pixels
        become plain statements, so that the loop over the pixels can share vectors.
        """
        trace = current()
        if count is None or varies(count) or self._site in trace.history.fused:
            return
        guards = trace.guards
        fields = {getattr(symbol.definition, "name", None) for symbol in sizes.symbols_in(guards.resolve(count))}
        volumes = [sizes.product(node.shape) for node in body.nodes if isinstance(node, Map)]
        is_large = any(not varies(volume) and guards.value(volume) >= WORTH_FUSING for volume in volumes)
        outer = math.prod(2 * guards.value(typical(index)) for index in trace.graph.indices)
        if is_large and all(map(_is_pointwise, body.nodes)):
            most = MOST_FUSED_BY_SHAPE if fields else MOST_FUSED
        elif outer >= WORTH_SPECIALISING and all(map(_is_scalar, all_nodes(body.nodes))):
            most = SHORT
        else:
            return
        if guards.value(count) <= most and fields <= {"shape"}:
            trace.history.fused[self._site] = most
            trace.history.restart()


def _is_poor(form: Form | None) -> bool:
    """Whether peeling a turn might give a better one."""
    if isinstance(form, Optional):
        return isinstance(form.form, Same) or _is_poor(form.form)
    if isinstance(form, Arrays):
        return not form.has_fixed_layout
    if isinstance(form, Same):
        return type(form.value) is Lost and form is not moves.TAKEN
    return any(map(_is_poor, getattr(form, "forms", ())))


def _is_scalar(node: Node) -> bool:
    return not isinstance(node, Loop) and (not node.rank or isinstance(node, Memory | View))


def _is_pointwise(node: Node) -> bool:
    if isinstance(node, Update):
        return node.is_whole
    return isinstance(
        node, Map | View | Alloc | Const | Iota | Reload | Phi | Assign | Define | Address | Pointer | Label
    )
