"""A nest's statements as code, one turn at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from stridewise.backends.cpu.nests import calls, tasks
from stridewise.backends.cpu.nests.compaction import compact
from stridewise.backends.cpu.nests.draws import draw
from stridewise.backends.cpu.nests.lanes import Lanes
from stridewise.backends.cpu.nests.scalar_maths import from_c_library, is_in_c_library
from stridewise.backends.cpu.nests.unit import first_free
from stridewise.backends.cpu.nests.values import Values
from stridewise.backends.cpu.nests.work import own_work
from stridewise.codegen import Vec, minimum, ops, where
from stridewise.codegen.convert import carrier, decode, encode
from stridewise.graph.regions import Name
from stridewise.layout.dtypes import U64
from stridewise.loopir.kernel import Apply, Constant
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
    Put,
    Random,
    Run,
    Set,
    Split,
    Statement,
    Target,
    Term,
    When,
    walk,
)
from stridewise.symbolic import sizes

STRIP = 1 << 14  # turns of an innermost loop between two looks at the fuel
SHORT_ARMS = 10  # rough instructions


class Statements:
    def __init__(self, values: Values, is_saved: bool = False) -> None:
        """If the caller's arrays are `is_saved`, writes to them need no record."""
        self.values, self.function, self.k, self.nest = values, values.function, values.k, values.nest
        self._is_saved = is_saved
        self._labels: dict[Name, str] = {}

    def block(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, int):
                self.values.known[statement] = self._term(self.nest.terms[statement])
            else:
                self._statement(statement)

    def _term(self, term: Term) -> Vec:
        k, values = self.k, self.values
        match term:
            case Integer():
                return values.size(term.size)
            case Fetch():
                family = self.function.unit.family(term.memory.family)
                raw = k.load(
                    values.size(term.memory.base.size), values.size(term.offset), carrier(term.stored), family=family
                )
                return decode(raw, term.stored)
            case Get():
                return values[term.variable]
            case Random():
                return draw(k, term.function, term.dtype, values.size(term.bitgen), *(values[x] for x in term.args))
        assert isinstance(term, Apply)
        args = [values[arg] for arg in term.args]
        return (
            from_c_library(k, term.op, *args)
            if is_in_c_library(self.nest, term)
            else ops.apply(term.op, term.dtype, *args)
        )

    def _statement(self, statement: Statement) -> None:
        k, values, function = self.k, self.values, self.function
        match statement:
            case Put():
                base, offset = values.size(statement.memory.base.size), values.size(statement.offset)
                if statement in function.unit.undo.writes and not self._is_saved:
                    calls.record(function, base + offset, statement.stored.itemsize)
                raw = encode(values[statement.value], statement.stored)
                k.store(raw, base, offset, family=function.unit.family(statement.memory.family))
            case Set():
                values.variable(statement.variable).value = values[statement.value]
            case Bind():
                values.known[statement.symbol] = self._index(statement)
            case FailIf():
                function.stop_if(values[statement.flag])
            case When():
                self._branch(statement)
            case GoTo():
                k.goto(self._label(statement.label))
            case Target():
                k.place(self._label(statement.label))
            case Allocate():
                values.known[statement.memory.base] = self._allocate(statement)
            case Run():
                self._save_for(statement)
                calls.run(values, statement.step)
            case Compact():
                mask, positions = (values.size(memory.base.size) for memory in statement.memories)
                compact(k, mask, values.size(statement.size), positions, values.size(statement.count))
                function.spend(values.size(statement.size))
            case For():
                self._loop(statement)

    def _label(self, name: Name) -> str:
        if name not in self._labels:
            self._labels[name] = self.k.label("join")
        return self._labels[name]

    def _index(self, bind: Bind) -> Vec:
        """One unsigned comparison passes the usual index. A negative one takes a second."""
        if bind.within is None:
            return self.values[bind.value]
        index, extent = self.k.var(self.values[bind.value]), self.values.size(bind.within)
        with self.k.when(index.value.view(U64) >= extent.view(U64), likely=False):
            self.k.run("llvm.sideeffect")  # or LLVM would add with no branch, and every load would wait for that
            index.value += extent
            self.function.stop_if(index.value.view(U64) >= extent.view(U64))
        return index.value

    def _branch(self, branch: When) -> None:
        if self._is_better_flat(branch):
            return self._flatten(branch)
        k = self.k
        otherwise, after = k.label("else"), k.label("endif")
        k.goto_if(~self.values[branch.flag], otherwise)
        self.block(branch.then)
        k.goto(after)
        k.place(otherwise)
        self.block(branch.otherwise)
        k.place(after)

    def _is_better_flat(self, branch: When) -> bool:
        """LLVM turns short arms into selects, which no data can mispredict. A check in one would stop it."""
        items = [*map(self.nest.item, branch.then + branch.otherwise)]
        is_pure = all(
            isinstance(x, Apply | Integer | Get | Set | FailIf) or (isinstance(x, Bind) and x.within is None)
            for x in items
        )
        arithmetic = [x for x in branch.then + branch.otherwise if isinstance(self.nest.item(x), Apply)]
        checks = [self.nest.terms[x.flag] for x in items if isinstance(x, FailIf)]
        is_open = bool(checks) and Constant not in map(type, checks)  # LLVM must see that nothing follows a `raise`
        return is_pure and is_open and own_work(self.nest, arithmetic) <= SHORT_ARMS

    def _flatten(self, branch: When) -> None:
        values, flag = self.values, self.values[branch.flag]
        for arm, taken in ((branch.then, flag), (branch.otherwise, ~flag)):
            for each in arm:
                if isinstance(each, Set):
                    variable = values.variable(each.variable)
                    variable.value = where(taken, values[each.value], variable.value)
                elif isinstance(each, FailIf):
                    with self.k.when(values[each.flag], likely=False):
                        self.k.run("llvm.sideeffect")  # so that `taken` is not tested first
                        self.function.stop_if(taken)
                else:
                    self.block([each])

    def _allocate(self, statement: Allocate) -> Vec:
        values, function = self.values, self.function
        held = [values.variable(holder).value for holder in statement.holders]
        if statement.places:
            return first_free([function.atom(*sizes.symbols_in(place)) for place in statement.places], held)
        nbytes = statement.nbytes if isinstance(statement.nbytes, int) else values.size(statement.nbytes)
        return function.room(nbytes, held, statement.memory.base.size)

    def _save_for(self, statement: Statement) -> None:
        """Before writes that keep no record, copy the arrays that they change."""
        if not self._is_saved and not self.function.unit.undo.writes.isdisjoint(walk([statement])):
            calls.save(self.function)

    # Loops

    def _loop(self, loop: For) -> None:
        if loop.count is None:
            return self._open_loop(loop)
        count = self.values.size(loop.count)
        if loop.threads or loop.lanes > 1:
            with self.k.when(count > 0):
                self._save_for(loop)
        if loop.threads:
            tasks.share(self.values, loop, count, lambda values, *span: Statements(values, True).turns(loop, *span))
        else:
            self.turns(loop, self.k.const(0), count)

    def _open_loop(self, loop: For) -> None:
        turn = self.k.var(0)
        with self.k.forever():
            self.values.known[loop.index] = turn.value
            self.block(loop.body)
            turn.value += 1
            self.function.spend(own_work(self.nest, loop.body))

    def turns(self, loop: For, start: Vec, stop: Vec) -> None:
        def one(index: Vec) -> None:
            self.values.known[loop.index] = index
            self.block(loop.body)

        if loop.split:
            return self._count(loop, start, stop, loop.split.ahead.lanes, partial(self._in_two_parts, loop.split, stop))
        if loop.lanes == 1:
            return self._count(loop, start, stop, 1, one)
        whole = start + ((stop - start) & -loop.lanes)
        self._count(loop, start, whole, loop.lanes, lambda index: Lanes(self.values, loop, index).run())
        if isinstance(loop.count, int) and not loop.count % loop.lanes:
            return
        # A mask slows a store that the next turn reads. But a costly function gains, and must round as in other turns.
        if any(is_in_c_library(self.nest, term) for term in self.nest.items(loop.body)):
            with self.k.when((start < stop) & (whole < stop)):
                Lanes(self.values, loop, whole, stop).run()
        else:
            was_saved, self._is_saved = self._is_saved, True
            with self.k.loop(where(stop > start, whole, stop), stop) as index:
                one(index)
            self._is_saved = was_saved

    def _in_two_parts(self, split: Split, stop: Vec, first: Vec) -> None:
        """A vector's worth of turns."""
        k, values, lanes = self.k, self.values, split.ahead.lanes
        rows = {x: k.stack(lanes * x.dtype.itemsize) for x in split.passed.values()}
        for is_due, end in ((first + lanes <= stop, None), (first + lanes > stop, stop)):
            with k.when(is_due):
                found = Lanes(values, split.ahead, first, end).run()
                for x, row in rows.items():
                    k.store(encode(found[x].splat(lanes), x.dtype), row)
        with k.loop(0, minimum(stop - first, lanes)) as lane:
            values.known[split.ahead.index] = first + lane
            for key, x in split.passed.items():
                values.known[key] = decode(k.load(rows[x], lane * x.dtype.itemsize, carrier(x.dtype)), x.dtype)
            self.block(split.rest)

    def _count(self, loop: For, start: Vec, stop: Vec, step: int, turn: Callable[[Vec], object]) -> None:
        """An innermost loop goes in strips, so that the turns themselves make no call."""
        k, work = self.k, own_work(self.nest, loop.body)
        is_innermost = not any(isinstance(each, For | Run) for each in walk(loop.body))
        is_short = isinstance(loop.count, int) and loop.count * work <= STRIP
        if not is_innermost or is_short:
            with k.loop(start, stop, step) as index:
                turn(index)
                if not is_innermost:
                    self.function.spend(work)
            return
        with k.loop(start, stop, STRIP) as first:
            last = first + minimum(stop - first, STRIP)
            with k.loop(first, last, step) as index:
                turn(index)
            self.function.spend((last - first) * work)
