"""The part of a loop that need not wait for the turn before, though the rest must.

In ``total += math.exp(x[i])`` the exponentials of several turns share a vector, and are then added one by one, in the
user's order. So are the distances of a loop that counts pairs in a histogram.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from stridewise.backends.cpu.nests.divergence import defined, escapes
from stridewise.codegen import ops
from stridewise.layout.dtypes import I64
from stridewise.loopir.kernel import Apply
from stridewise.loopir.statements import (
    Allocate,
    Bind,
    Compact,
    FailIf,
    Fetch,
    For,
    Get,
    GoTo,
    Integer,
    Nest,
    Put,
    Random,
    Run,
    Set,
    Split,
    Statement,
    Target,
    Variable,
    When,
    walk,
)
from stridewise.symbolic import sizes


def split(nest: Nest, loop: For, mentions: Counter[Variable]) -> Split | None:
    """`mentions` has how often the whole nest reads or sets each variable."""
    if loop.count is None or escapes(loop.body) or any(isinstance(x, Run | Compact) for x in walk(loop.body)):
        return None  # a later turn may never come, or a kernel may write what it reads
    parts = _Parts(nest, _Independence(nest, loop, mentions).early)
    rest = parts.rest(loop.body)
    ahead = replace(loop, body=parts.ahead(loop.body), dependence=None)
    is_whole = parts.needed.isdisjoint(key for x in parts.early if isinstance(x, For) for key in _defined_in(x))
    if not (parts.passed and is_whole) or _magnifies_errors(nest, ahead.body, rest):
        return None
    return Split(ahead, parts.passed, rest)


def variables_in(nest: Nest, block: Sequence[Statement]) -> Counter[Variable]:
    return Counter(item.variable for item in nest.items(block) if isinstance(item, Get | Set))


def _read(nest: Nest, statement: Statement) -> Iterator[object]:
    for each in walk([statement]):
        yield from nest.terms_read(each)
        yield from (symbol for size in nest.sizes_read(each) for symbol in sizes.symbols_in(size))


def _defined_in(statement: Statement) -> set[object]:
    return {key for each in walk([statement]) for key in defined(each)}


class _Independence:
    """`early` has the statements that have no effect, and need nothing from the others or from an earlier turn.

    A loop is among them as a whole. A branch is if its condition is, whatever it holds.
    """

    def __init__(self, nest: Nest, loop: For, mentions: Counter[Variable]) -> None:
        self._nest = nest
        self._written = {item.memory.family for item in nest.items(loop.body) if isinstance(item, Put)}
        inside = variables_in(nest, loop.body)
        carried = (x.variable for x in map(nest.item, loop.body) if isinstance(x, Get) and x.variable.is_carried)
        self._late: set[object] = {*carried, *(x for x in inside if inside[x] < mentions[x])}
        while True:
            before = len(self._late)
            self.early: set[Statement] = set()
            self._has_checked = self._has_jumped = False  # by what is late
            self._visit(loop.body)
            if len(self._late) == before:
                break

    def _visit(self, block: Sequence[Statement]) -> None:
        for place, each in enumerate(block):
            if isinstance(each, When) and not self._has_jumped and each.flag not in self._late:
                self.early.add(each)
                self._visit(each.then)
                self._visit(each.otherwise)
            elif isinstance(each, Target) or (not self._has_jumped and self._is_early(each, block[place + 1 :])):
                self.early.add(each)
            else:
                self._late |= {*_defined_in(each), *variables_in(self._nest, [each])}
                self._has_checked |= any(isinstance(x, FailIf) and self._tests_integers(x.flag) for x in walk([each]))
                self._has_jumped |= bool(escapes([each]))

    def _tests_integers(self, flag: int) -> bool:
        """Only such a check can be what keeps a later load in bounds."""
        term = self._nest.terms[flag]
        return term.dtype.kind != "f" and (not isinstance(term, Apply) or any(map(self._tests_integers, term.args)))

    def _is_early(self, statement: Statement, after: Sequence[Statement]) -> bool:
        """The rest won't know how an early loop ended, so its `break` may jump over early statements only."""
        whole = [statement]
        if isinstance(statement, For) and escapes(whole):
            whole += takewhile(lambda each: not isinstance(each, When | For | Target), after)
            if escapes([*whole, *(x for x in after[len(whole) - 1 :][:1] if isinstance(x, Target))]):
                return False
        read = (key for each in whole for key in _read(self._nest, each))
        is_free = self._late.isdisjoint([*read, *variables_in(self._nest, whole)])
        return is_free and all(map(self._is_pure, self._nest.items(whole)))

    def _is_pure(self, item: object) -> bool:
        if isinstance(item, Fetch):
            return item.memory.family not in self._written and not self._has_checked
        return not isinstance(item, Put | Allocate | Random)


class _Parts:
    """Both parts keep the early branches and jumps. `passed` has a variable for each value that the rest is given."""

    def __init__(self, nest: Nest, early: set[Statement]) -> None:
        self._nest, self.early = nest, early
        self.needed: set[object] = set()
        self.passed: dict[object, Variable] = {}

    def rest(self, block: Sequence[Statement]) -> list[Statement]:
        kept: list[Statement] = []
        for each in reversed(block):
            item, keys = self._nest.item(each), self.needed.intersection(defined(each))
            is_repeated = isinstance(item, GoTo | Target) or (keys and isinstance(item, Integer | Fetch))
            if isinstance(each, When) and each in self.early:
                then, otherwise = self.rest(each.then), self.rest(each.otherwise)
                kept += [When(each.flag, then, otherwise)] * bool(then or otherwise)
                self.needed.update([each.flag] * bool(then or otherwise))
            elif each not in self.early or is_repeated:
                kept.append(each)
                self.needed.update(_read(self._nest, each))
            else:
                self.passed |= {key: Variable(getattr(item, "dtype", I64)) for key in keys}
        return kept[::-1]

    def ahead(self, block: Sequence[Statement]) -> list[Statement]:
        kept: list[Statement] = []
        for each in filter(self.early.__contains__, block):
            if isinstance(each, When):
                each = When(each.flag, self.ahead(each.then), self.ahead(each.otherwise))
            kept.append(each)
            if isinstance(each, Bind) and each.symbol in self.passed:
                self._nest.terms.append(Integer(each.symbol.size))
                kept += [number := len(self._nest.terms) - 1, Set(self.passed[each.symbol], number)]
            elif isinstance(each, int) and each in self.passed:
                kept.append(Set(self.passed[each], each))
        return kept


def _magnifies_errors(nest: Nest, ahead: Sequence[Statement], rest: Sequence[Statement]) -> bool:
    """A forced pendulum is chaotic, so its force must come from the C library, as the plain function's does."""

    def functions(block: Sequence[Statement]) -> list[Apply]:
        return [x for x in nest.items(block) if isinstance(x, Apply) and x.dtype.kind == "f"]

    late = {each for each in walk(rest) if isinstance(nest.item(each), Apply | Get | Fetch)}.difference(ahead)
    is_linear = not any(
        ops.TABLE[x.op].is_transcendental or (x.op in ("multiply", "square", "divide") and late.issuperset(x.args))
        for x in functions(rest)
    )
    return not is_linear and any(ops.TABLE[x.op].is_transcendental for x in functions(ahead))
