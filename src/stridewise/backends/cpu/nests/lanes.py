"""Several turns of a loop at once, one in each lane. Branches and inner loops keep a mask of the lanes in them."""

from __future__ import annotations

from collections.abc import Sequence

from stridewise.backends.cpu.nests.divergence import Divergence, escapes
from stridewise.backends.cpu.nests.values import Values
from stridewise.backends.cpu.nests.work import own_work
from stridewise.codegen import Vec, ops, where
from stridewise.codegen.builder import Var
from stridewise.codegen.convert import carrier, decode, encode
from stridewise.codegen.vec import concatenate
from stridewise.graph.regions import Name
from stridewise.layout.dtypes import BOOL, U64
from stridewise.loopir.kernel import Apply
from stridewise.loopir.statements import (
    Bind,
    FailIf,
    Fetch,
    For,
    Get,
    GoTo,
    Integer,
    Put,
    Set,
    Statement,
    Target,
    Term,
    When,
    walk,
)

WORTH_SKIPPING = 12  # rough instructions


def _is_light(item: object) -> bool:
    """Whether it is safe to do with no lane in the mask."""
    is_a_name = isinstance(item, Bind) and item.within is None
    return is_a_name or isinstance(item, Integer | Apply | Get | Set | GoTo)


class Lanes:
    """Code runs only while some lane is in the mask, so what is the same in all lanes is computed once, and safely."""

    def __init__(self, outer: Values, loop: For, first: Vec, stop: Vec | None = None) -> None:
        """With a `stop`, only the turns before it are run."""
        self._k, self._nest, self._function, self._loop = outer.k, outer.nest, outer.function, loop
        self._lanes, self._divergence = loop.lanes, Divergence(outer.nest, loop, is_masked=stop is not None)
        self._values = Values(outer.function, outer)
        self._values.known[loop.index] = first + self._k.const(range(loop.lanes))
        self._firsts = Values(outer.function, self._values)  # as the first lane has them
        self._firsts.known[loop.index] = first
        self._all = self._k.const(True, BOOL, loop.lanes)
        self._mask = self._k.var(self._all if stop is None else self._values[loop.index] < stop)
        self._waiting: dict[Name, Var] = {}  # the lanes that have jumped to each label

    def run(self) -> Values:
        for each in walk(self._loop.body):
            if isinstance(each, Set):
                self._values.variable(each.variable, self._lanes if each.variable in self._divergence.differing else 1)
        self._block(self._loop.body)
        return self._values

    def _block(self, block: Sequence[Statement]) -> None:
        k, rejoin = self._k, self._k.label("rejoin")
        self._waiting |= {x.label: k.var(~self._all) for x in block if isinstance(x, Target)}
        for place, each in enumerate(block):
            if isinstance(each, Target):
                k.place(rejoin)
                rejoin = k.label("rejoin")
                self._mask.value |= self._waiting[each.label].value
                if place + 1 < len(block) and block[place + 1] not in self._divergence.masked:
                    self._mask.value = self._all
                elif escapes(block[: place + 1]):
                    k.goto_if(~self._mask.value.any(), rejoin)
                continue
            mask = self._mask.value if each in self._divergence.masked else None
            if isinstance(each, int):
                self._values.known[each] = self._term(self._nest.terms[each], mask)
            else:
                self._statement(each, mask)
            if escapes([each]):
                k.goto_if(~self._mask.value.any(), rejoin)
        k.place(rejoin)

    def _term(self, term: Term, mask: Vec | None) -> Vec:
        values = self._values
        match term:
            case Integer():
                return values.size(term.size)
            case Get():
                return values[term.variable]
            case Fetch():
                return decode(self._load(term, mask), term.stored)
        assert isinstance(term, Apply)
        args = [values[arg] for arg in term.args]
        lanes = max(arg.lanes for arg in args)
        native = min(self._k.target.lanes(args[-1].dtype.itemsize), lanes)
        if mask is not None and lanes > 1 and ops.cost(term.op, args[-1].dtype) > 16:  # rubbish might take a slow path
            args = [where(mask, arg, 1) if arg.lanes > 1 else arg for arg in args]
        pieces = zip(*(arg.split(native) if arg.lanes > 1 else [arg.splat(native)] * (lanes // native) for arg in args))
        return concatenate([ops.apply(term.op, term.dtype, *piece) for piece in pieces])

    def _statement(self, statement: Statement, mask: Vec | None) -> None:
        values = self._values
        match statement:
            case Put():
                self._store(statement, encode(values[statement.value].splat(self._lanes), statement.stored), mask)
            case Set():
                variable, value = values.variables[statement.variable], values[statement.value]
                is_plain = statement.variable.is_carried  # idle lanes will not read a carried one
                variable.value = value if mask is None or is_plain else where(mask, value, variable.value)
            case Bind():
                index = values[statement.value]
                if statement.within is not None:
                    index = where(index < 0, index + (extent := values.size(statement.within)), index)
                    self._fail_if(index.view(U64) >= extent.view(U64), mask)
                values.known[statement.symbol] = index
            case FailIf():
                self._fail_if(values[statement.flag], mask)
            case GoTo():
                self._waiting[statement.label].value |= self._mask.value
                self._mask.value = ~self._all
            case When():
                self._branch(statement)
            case For():
                self._inner_loop(statement)

    def _fail_if(self, flag: Vec, mask: Vec | None) -> None:
        self._function.stop_if((flag if mask is None or flag.lanes == 1 else flag & mask).any())

    # Control flow

    def _branch(self, branch: When) -> None:
        k, flag, before = self._k, self._values[branch.flag], self._mask.value
        after = k.var(~self._all)
        for arm, taken in ((branch.then, flag), (branch.otherwise, ~flag)):
            self._mask.value = before & taken
            is_light = all(map(_is_light, map(self._nest.item, arm)))
            is_harmless = is_light and not any(isinstance(x, Set) and x.variable.is_carried for x in arm)
            if flag.lanes > 1 and is_harmless and own_work(self._nest, arm) < WORTH_SKIPPING:
                for each in arm:
                    if isinstance(each, int):
                        self._values.known[each] = self._term(self._nest.terms[each], self._mask.value)
                    else:
                        self._statement(each, self._mask.value)
            else:
                with k.when(taken if flag.lanes == 1 else self._mask.value.any()):
                    self._block(arm)
            after.value |= self._mask.value
        self._mask.value = after.value if escapes([branch]) else before

    def _inner_loop(self, loop: For) -> None:
        k, before = self._k, self._mask.value
        count = None if loop.count is None else self._values.size(loop.count)
        turn, finished = k.var(0), k.var(~self._all)
        with k.forever() as leave_if:
            self._values.known[loop.index] = turn.value
            if count is not None and count.lanes == 1:
                leave_if(turn.value >= count)
            elif count is not None:
                finished.value |= self._mask.value & (turn.value >= count)
                self._mask.value &= turn.value < count
                leave_if(~self._mask.value.any())
            self._block(loop.body)
            if escapes(loop.body):
                leave_if(~self._mask.value.any())
            turn.value += 1
            if not isinstance(loop.count, int) or loop.count > 64:
                self._function.spend(own_work(self._nest, loop.body))
        self._mask.value = self._mask.value | finished.value if escapes(loop.body) else before

    # Memory

    def _addresses(self, access: Fetch | Put, mask: Vec | None) -> list[tuple[Vec, Vec]]:
        """A base and an offset for each lane."""
        base, step = access.memory.base.size, self._divergence.step(access.memory.base.size + access.offset)
        if step is not None and mask is None:
            start, first, stride = (self._firsts.size(x) for x in (base, access.offset, step))
            return [(start + stride * lane, first) for lane in range(self._lanes)]
        places = self._values.size(base + access.offset).splat(self._lanes)
        places = places if mask is None else where(mask, places, self._k.stack(8))
        return [(places[lane], self._k.const(0)) for lane in range(self._lanes)]

    def _is_dense(self, access: Fetch | Put, mask: Vec | None) -> bool:
        can_mask = access.stored.itemsize in self._k.target.masked_sizes
        step = self._divergence.step(access.memory.base.size + access.offset)
        return step == access.stored.itemsize and (mask is None or can_mask)

    def _load(self, fetch: Fetch, mask: Vec | None) -> Vec:
        k, dtype, family = self._k, carrier(fetch.stored), self._function.unit.family(fetch.memory.family)
        is_same = not self._divergence.differs(fetch.memory.base.size + fetch.offset)
        if is_same or self._is_dense(fetch, mask):
            base, offset = self._firsts.size(fetch.memory.base.size), self._firsts.size(fetch.offset)
            return k.load(base, offset, dtype, *(() if is_same else (self._lanes, mask)), family=family)
        result = Vec(k, dtype, self._lanes, "poison")
        for lane, (base, offset) in enumerate(self._addresses(fetch, mask)):
            result = result.with_lane(lane, k.load(base, offset, dtype, family=family))
        return result

    def _store(self, put: Put, raw: Vec, mask: Vec | None) -> None:
        k, family = self._k, self._function.unit.family(put.memory.family)
        if self._is_dense(put, mask):
            k.store(raw, self._firsts.size(put.memory.base.size), self._firsts.size(put.offset), mask, family=family)
            return
        for lane, (base, offset) in enumerate(self._addresses(put, mask)):
            k.store(raw[lane], base, offset, family=family)
