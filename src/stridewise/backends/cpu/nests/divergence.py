"""When the turns of a loop run side by side in lanes: what differs between them, and where some lanes sit idle."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stridewise.graph.regions import Name
from stridewise.loopir.kernel import Constant
from stridewise.loopir.statements import (
    Allocate,
    Bind,
    Compact,
    For,
    Get,
    GoTo,
    Nest,
    Random,
    Run,
    Set,
    Statement,
    Target,
    blocks_of,
    walk,
)
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Operation, Size
from stridewise.symbolic.varying import split


def escapes(statements: Sequence[Statement]) -> set[Name]:
    """The labels outside these statements that they jump to."""
    inside = list(walk(statements))
    return {x.label for x in inside if isinstance(x, GoTo)} - {x.label for x in inside if isinstance(x, Target)}


class Divergence:
    """`differing` has terms, symbols and variables. `masked` has the statements that some lanes may skip."""

    def __init__(self, nest: Nest, loop: For, is_masked: bool = False) -> None:
        assert loop.index is not None
        self._nest, self._loop, self._index = nest, loop, loop.index
        self.differing: set[object] = {loop.index}
        self.masked: set[Statement] = set()
        while True:
            before = len(self.differing) + len(self.masked)
            self._visit(loop.body, is_masked)
            if len(self.differing) + len(self.masked) == before:
                break

    def differs(self, size: Size | None) -> bool:
        return size is not None and not self.differing.isdisjoint(sizes.symbols_in(size))

    def step(self, size: Size) -> Size | None:
        """How much it grows from one lane to the next, if that is the same for all."""
        step, rest = split(size, self._index)
        atoms = (atom for monomial in sizes.terms_of(step) for atom in monomial if isinstance(atom, Operation))
        return None if self.differs(step) or self.differs(rest) or any(self.differs(x.size) for x in atoms) else step

    def loses_lanes(self, loop: For) -> bool:
        return self.differs(loop.count) or bool(escapes(loop.body))

    def _visit(self, block: Sequence[Statement], is_masked: bool) -> None:
        nest, away = self._nest, set[Name]()
        for each in block:
            away -= {each.label} if isinstance(each, Target) else set()
            here = is_masked or bool(away)
            self.masked |= {each} if here else set()
            item = nest.item(each)
            differs = any(x in self.differing for x in nest.terms_read(each)) or any(
                map(self.differs, nest.sizes_read(each))
            )
            if isinstance(each, int) and (differs or (isinstance(item, Get) and item.variable in self.differing)):
                self.differing.add(each)
            elif isinstance(each, Bind) and differs:
                self.differing.add(each.symbol)
            elif isinstance(each, Set) and (differs or (here and not each.variable.is_carried)):
                self.differing.add(each.variable)
            for inner in blocks_of(each):
                self._visit(inner, here or differs or (isinstance(each, For) and self.loses_lanes(each)))
            away |= escapes([each])

    def obstacle(self) -> str | None:
        """Why the turns can't share vectors."""
        items = list(self._nest.items(self._loop.body))
        if any(isinstance(item, Run | Allocate | Compact | Random) for item in items):
            return "it works on arrays"
        own = {key for each in walk(self._loop.body) for key in defined(each)}
        return None if self._is_scoped(self._loop.body, own) else "a value outlives its branch"

    def _is_scoped(self, block: Sequence[Statement], absent: set[object]) -> bool:
        """Code that no lane needs is jumped over, so a value must be used only where it has surely been computed."""
        nest, absent, since_jump = self._nest, set(absent), None
        for place, each in enumerate(block):
            if isinstance(each, Target) and since_jump is not None:
                absent |= since_jump
                since_jump = since_jump if escapes(block[: place + 1]) else None  # or else every lane is back
            used = [*nest.terms_read(each), *(x for size in nest.sizes_read(each) for x in sizes.symbols_in(size))]
            if any(x in absent and not (isinstance(x, int) and isinstance(nest.terms[x], Constant)) for x in used):
                return False
            if not all(self._is_scoped(inner, absent - set(defined(each))) for inner in blocks_of(each)):
                return False
            if not isinstance(each, For):
                absent -= set(defined(each))
                since_jump = None if since_jump is None else since_jump | set(defined(each))
            if since_jump is None and escapes([each]):
                since_jump = set[object]()
        return True


def defined(statement: Statement) -> Iterator[object]:
    if isinstance(statement, int):
        yield statement
    elif isinstance(statement, Bind | For):
        yield statement.symbol if isinstance(statement, Bind) else statement.index
    elif isinstance(statement, Allocate):
        yield statement.memory.base
