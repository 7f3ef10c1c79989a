"""The Python state that a region might change: variables, and whatever containers and objects they lead to."""

from __future__ import annotations

import functools
import types
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from stridewise.frontends.numpy.trace import abandon, current, stop_rolling
from stridewise.frontends.python import proxies
from stridewise.frontends.python.flow.built import Built, Numbered
from stridewise.frontends.python.flow.forms import UNBOUND, Maybe
from stridewise.frontends.python.flow.lists import Growing
from stridewise.frontends.python.values import contents

MOST_SLOTS = 512  # since each branch compares them all


@dataclass(frozen=True, eq=False)
class Slot:
    """A cell, a container or a `Growing` list; or with a `key`, an attribute of an object from outside."""

    owner: Any
    key: Any = None

    def __hash__(self) -> int:
        return hash((id(self.owner), self.key))

    def __eq__(self, other: object) -> bool:
        return type(other) is Slot and self.owner is other.owner and self.key == other.key

    @property
    def is_variable(self) -> bool:
        return type(self.owner) is types.CellType

    def get(self) -> Any:
        return _frozen(self.owner) if self.key is None else self.owner.get(self.key, UNBOUND)

    def set(self, value: Any) -> None:
        owner = self.owner
        if self.key is not None:
            proxies.capture().effects.reset_attribute(owner, self.key, *[value] * (value is not UNBOUND))
        elif self.is_variable:
            owner.cell_contents = value
            if value is UNBOUND:
                del owner.cell_contents
        elif issubclass(type(owner), Growing):
            owner.state = value
        else:
            owner.clear()
            (owner.update if isinstance(owner, dict | set) else owner.extend)(value)


def _frozen(owner: Any) -> Any:
    if type(owner) is types.CellType:
        return [*contents(owner), UNBOUND][0]
    if issubclass(type(owner), Growing):
        return owner.state
    return tuple(owner.items() if isinstance(owner, dict) else owner)


State: TypeAlias = dict[Slot, Any]
_CONTAINERS = list, dict, set, deque, types.CellType, Growing


def take(roots: Iterable[Any]) -> State:
    """What came from outside the function is always there, even if no root leads to it."""
    effects = proxies.capture().effects
    state: State = {Slot(read, name): read[name] for read, name in effects.attributes() if name in read}
    for thing in _reach([*roots, *state.values(), *effects.containers(), *effects.tails.values()]):
        if issubclass(type(thing), _CONTAINERS) and not issubclass(type(thing), Numbered):
            state[Slot(thing)] = _frozen(thing)
    if len(state) > MOST_SLOTS and not current().history.is_whole:
        abandon(f"this loop or branch can reach more than {MOST_SLOTS} containers and variables", "use an array")
    return state


def may_change(code: Any, owners: Sequence[Any]) -> bool:
    """Whether a function or a block can reach one of these lists."""
    return bool(owners) and not take([code]).keys().isdisjoint(map(Slot, owners))


def reaches_list(code: Any) -> bool:
    """One that is kept in arrays."""
    return any(issubclass(type(thing), Growing) for thing in _reach([code]))


def outside() -> State:
    """As it was when the trace first saw it. It stands in where a state was taken before that."""
    effects = proxies.capture().effects
    state: State = {Slot(read, name): effects.original(read, name, UNBOUND) for read, name in effects.attributes()}
    return state | {Slot(now): _frozen(before) for now, before in effects.originals()}


def restore(state: State) -> None:
    for slot, value in (outside() | state).items():
        now = slot.get()
        is_kept = now is value or (not slot.is_variable and slot.key is None and _are_alike(now, value))
        if not is_kept:
            slot.set(value)


def _are_alike(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) is tuple and len(a) == len(b) and all(map(_are_alike, a, b)))


def require_no_iterator(blocks: Iterable[Any]) -> None:
    """Nothing tells how far a region has advanced one."""
    for thing in _reach(blocks):
        if hasattr(type(thing), "__next__") and not proxies.is_proxy(thing):
            stop_rolling("this loop or branch uses an iterator from outside it")


def _reach(roots: Iterable[Any]) -> Iterator[Any]:
    seen: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        if id(thing := pending.pop()) not in seen:
            seen[id(thing)] = thing
            yield thing
            pending += _held_by(thing)


def _held_by(thing: Any) -> Iterable[Any]:
    cls = type(thing)
    if cls is types.CellType:
        return contents(thing)
    if issubclass(cls, dict):
        return dict.values(thing)
    if issubclass(cls, list | tuple | deque):
        return thing  # type: ignore[no-any-return]
    if cls is types.FunctionType:
        return *(thing.__closure__ or ()), thing.__defaults__, thing.__kwdefaults__
    if cls in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
        return thing.__self__, getattr(thing, "__func__", None)
    if cls is functools.partial:
        return thing.func, thing.args, thing.keywords
    if cls is types.SimpleNamespace:
        return [vars(thing)]
    if issubclass(cls, Built):
        return thing.contents()  # type: ignore[no-any-return]
    if cls is Maybe:
        return [thing.value]
    return [proxies.made_attributes(thing)] if proxies.is_proxy(thing) else ()
