"""Dividing a nest between the host, which follows its outer loops and branches, and kernels."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import Any

from stridewise.backends.cuda.nests.pieces import Emitter, Names, Piece
from stridewise.backends.cuda.tuning import likely
from stridewise.errors import TraceError
from stridewise.loopir.kernel import Apply
from stridewise.loopir.statements import (
    Allocate,
    Bind,
    FailIf,
    Fetch,
    For,
    GoTo,
    Nest,
    Put,
    Run,
    Statement,
    Target,
    When,
    blocks_of,
    walk,
)
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least

FEW_TURNS = 64  # too few for a thread each, if there is more to share out inside them


def _in_a_thread(block: Sequence[Statement]) -> Iterator[Statement]:
    """As `walk`. But where there is a choice between a launch and plain loops, a thread takes the loops."""
    for each in block:
        yield each
        for inner in (each.otherwise,) if isinstance(each, When) and each.is_a_choice else blocks_of(each):
            yield from _in_a_thread(inner)


def _in_every_turn(block: Sequence[Statement]) -> Iterator[Statement]:
    """As `walk`, but not into the program's own branches."""
    for each in block:
        yield each
        for inner in () if isinstance(each, When) and not each.is_a_choice else blocks_of(each):
            yield from _in_every_turn(inner)


def _unshared(block: Sequence[Statement], threaded: Container[Statement]) -> Iterator[Statement]:
    """As `walk`, but not into what many threads would do."""
    for each in block:
        yield each
        for inner in () if each in threaded or (isinstance(each, When) and each.is_a_choice) else blocks_of(each):
            yield from _unshared(inner, threaded)


class Division:
    """`body` is the nest's, with a `Piece` for each part that the device runs.

    It is right for any nest. If a long loop would go one turn at a time, `objection` says that the CPU would be better.
    """

    def __init__(self, nest: Nest, guards: Guards, aligned: bool) -> None:
        self.nest, self.names, self._guards, self._aligned = nest, Names(), guards, aligned
        self.pieces: list[Piece] = []
        self.objection: TraceError | None = None
        self._reads = self._terms_read(nest.body)
        self._threaded: dict[For, list[For]] = {}
        self._choose(nest.body)
        self.body = self._divided(nest.body)

    def _terms_read(self, block: Sequence[Statement]) -> Counter[int]:
        return Counter(number for each in walk(block) for number in self.nest.terms_read(each))

    # Which loops get threads

    def _choose(self, block: Sequence[Statement]) -> None:
        for each in block:
            if isinstance(each, For) and self._may_thread(each):
                loops = self._collapsed(each)
                has_more = any(isinstance(x, Run) or self._may_thread(x) for x in walk(loops[-1].body))
                turns = sizes.product(loop.count or 0 for loop in loops)
                if not has_more or likely(self._guards, at_least(turns, FEW_TURNS)):
                    self._threaded[each] = loops
                    for loop in loops:
                        loop.threads = True
                    continue
            for inner in blocks_of(each):
                self._choose(inner)
            if isinstance(each, For) and each.origin and not self._is_worth_steering(each):
                self._object_to(each)

    def _is_worth_steering(self, loop: For) -> bool:
        """Not if its turns store single elements and only some launch, as when a queue sometimes has to grow."""
        stores_singly = any(isinstance(x, Put) for x in _unshared(loop.body, self._threaded))
        return any(map(self._is_a_launch, _in_every_turn(loop.body) if stores_singly else walk(loop.body)))

    def _is_a_launch(self, statement: Statement) -> bool:
        return isinstance(statement, Run) or statement in self._threaded

    def _object_to(self, loop: For) -> None:
        if not (isinstance(loop.count, int) and loop.count < FEW_TURNS):
            cause = loop.dependence or "each turn makes arrays of a size of its own"
            self.objection = TraceError(f"the cuda back end has no threads for this loop: {cause}", loop.origin)

    @staticmethod
    def _own_symbols(loop: For) -> frozenset[object]:
        return Nest(body=[loop]).symbols

    def _may_thread(self, loop: Statement) -> bool:
        """A thread can't launch a kernel, and its memory is set aside before it starts."""
        if not isinstance(loop, For) or loop.dependence or loop.count is None:
            return False
        inside, own = list(_in_a_thread(loop.body)), self._own_symbols(loop)
        rooms = (x.nbytes for x in walk(loop.body) if isinstance(x, Allocate))
        return not any(isinstance(x, Run) for x in inside) and all(own.isdisjoint(sizes.symbols_in(n)) for n in rooms)

    def _collapsed(self, outer: For) -> list[For]:
        """With the loops inside it whose turns can have threads too, as the columns of an image's rows can.

        Each of those threads repeats what comes before the inner loop, so that may only compute and check.
        """
        loops, own = [outer], self._own_symbols(outer)
        written = {x.memory.family for x in walk(outer.body) if isinstance(x, Put)}
        while loops[-1].body and self._may_thread(inner := loops[-1].body[-1]):
            assert isinstance(inner, For) and inner.count is not None
            before = loops[-1].body[:-1]
            read = {x.memory.family for x in self.nest.items(before) if isinstance(x, Fetch)}
            only_computes = all(isinstance(x, int | Bind | FailIf) for x in before) and read.isdisjoint(written)
            if not (only_computes and own.isdisjoint(sizes.symbols_in(inner.count))):
                break
            loops.append(inner)
        return loops

    # Cutting

    def _needs_host(self, statement: Statement) -> bool:
        inside = list(walk([statement]))
        labels = {x.label for x in inside if isinstance(x, Target)}
        leaves = any(isinstance(x, GoTo) and x.label not in labels for x in inside)
        steers = any(self._is_a_launch(x) or isinstance(x, Allocate) for x in inside)
        return leaves or steers or isinstance(statement, Target)

    def _divided(self, block: Sequence[Statement]) -> list[Any]:
        divided: list[Any] = []
        for needs_host, group in itertools.groupby(block, self._needs_host):
            run = list(group)
            if needs_host:
                divided += map(self._steered, run)
            elif any(isinstance(x, Apply | Fetch | Put) for x in self.nest.items(run)):
                exported = {*(self._reads - self._terms_read(run)), *Nest(body=run).symbols} - {None}
                divided.append(self._noted(Emitter(self.nest, self.names, self._aligned, exported).stretch(run)))
            else:  # such as a swap of two arrays, which the host can do with no wait for the device
                divided += run
        return divided

    def _steered(self, statement: Statement) -> Any:
        match statement:
            case For() if statement in self._threaded:
                return self._noted(Emitter(self.nest, self.names, self._aligned).turns(self._threaded[statement]))
            case For():
                return replace(statement, body=self._divided(statement.body))
            case When():
                return replace(
                    statement, then=self._divided(statement.then), otherwise=self._divided(statement.otherwise)
                )
        return statement

    def _noted(self, piece: Piece) -> Piece:
        self.pieces.append(piece)
        return piece
