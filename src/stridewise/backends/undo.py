"""Abandoning a call: its writes and draws are undone, so that the plain function can run as if nothing had happened.

That is how a program with regions meets whatever it does not handle: a bad index, an int past 64 bits, a `raise`.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from stridewise.errors import Abandoned
from stridewise.graph.aliases import Aliases
from stridewise.graph.nodes import Input, Node, Update, root_of
from stridewise.graph.program import Program
from stridewise.graph.regions import all_nodes
from stridewise.graph.sources import Field
from stridewise.loopir.statements import Bind, FailIf, For, Nest, Put, Run, Statement, When, walk
from stridewise.planner.steps import HostCall
from stridewise.planner.storage import array_of
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size, Symbol

_ENTRY = struct.Struct("qq8s")  # of the journal: an address, a count of bytes, and what they were
ENTRY = _ENTRY.size
Notes = dict[Any, Any]


def written_inputs(program: Program) -> list[Node]:
    aliases = Aliases(program.nodes)
    written = {
        x for node in all_nodes(program.nodes) if isinstance(node, Update) for x in aliases.targets(root_of(node))
    }
    return [node for node in program.nodes if isinstance(node, Input) and node in written]


def notes_of(program: Program) -> Size:
    assert program.regions is not None
    return Symbol("notes", definition=Field(program.regions.notes, "id")).size


class Undo:
    """`writes` has the statements that change the caller's arrays, and that a failure may follow."""

    def __init__(self, program: Program, nest: Nest) -> None:
        self._replays, self._notes = bool(program.regions and program.regions.replays), notes_of(program)
        arrays = tuple(array for node in written_inputs(program) if (array := array_of(node, {})))
        self.nbytes: Size = sum(sizes.product(array.shape) * array.dtype.itemsize for array in arrays)
        self.save = HostCall(save, arrays, objects=(self._notes,))
        self.abandon = HostCall(_abandon_with_journal, (), objects=(self._notes,))
        self.writes: set[Statement] = set()
        self.may_fail = self._mark(nest.body, False)

    def guarded(self, step: HostCall) -> HostCall:
        if not self._replays:
            return step
        return replace(step, function=partial(guarded, step.function), objects=(*step.objects, self._notes))

    def _fails(self, statement: Statement) -> bool:
        if isinstance(statement, Run):
            return self._replays and isinstance(statement.step, HostCall)
        return isinstance(statement, FailIf) or (isinstance(statement, Bind) and statement.within is not None)

    def _mark(self, block: Sequence[Statement], fails: bool) -> bool:
        """Takes whether a failure may come after the block, and gives whether one may come after its start."""
        for each in reversed(block):
            if isinstance(each, For):
                fails = self._mark(each.body, fails or any(map(self._fails, walk(each.body))))
            elif isinstance(each, When):
                fails = any([self._mark(each.then, fails), self._mark(each.otherwise, fails)])
            elif fails and (
                each.memory.is_callers if isinstance(each, Put) else getattr(each, "writes_callers", False)
            ):
                self.writes.add(each)
            fails = fails or self._fails(each)
        return fails


def guarded(function: Callable[..., object], *args: Any) -> bool | None:
    """Takes its arguments, and then the notes. Gives False if it raises."""
    try:
        function(*args[:-1])
    except Exception as error:
        args[-1]["cause"] = error
        return False
    return None


def save(*args: Any) -> None:
    """Takes arrays, and then the notes."""
    *arrays, notes = args
    notes.setdefault("undo", []).extend(partial(array.__setitem__, ..., array.copy("K")) for array in arrays)


def abandon(notes: Notes, journal: bytes = b"") -> NoReturn:
    for restore in notes.pop("undo", ()):
        restore()
    for address, nbytes, old in reversed(list(_ENTRY.iter_unpack(journal))):
        ctypes.memmove(address, old, nbytes)
    raise Abandoned from notes.pop("cause", None)


def _abandon_with_journal(entries: int, count: int, notes: Notes) -> None:
    abandon(notes, ctypes.string_at(entries, count * ENTRY))
