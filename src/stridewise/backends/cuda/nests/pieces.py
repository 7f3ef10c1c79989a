"""Statements of a nest as a kernel: an independent loop with a thread for each turn, or a stretch for one thread."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stridewise.backends.cuda.builder import THREADS, KernelBuilder, divided
from stridewise.backends.cuda.job import Job, Written
from stridewise.backends.cuda.scalars import from_bits, passed, to_bits
from stridewise.backends.cuda.tuning import WIDEST
from stridewise.backends.parameters import Parameters, computed
from stridewise.codegen import Var, Vec, ops, where
from stridewise.codegen.convert import carrier, decode, encode
from stridewise.graph.regions import Name
from stridewise.layout.dtypes import I64, U64, DType, integer
from stridewise.loopir.kernel import Apply, Constant
from stridewise.loopir.statements import (
    Allocate,
    Bind,
    FailIf,
    Fetch,
    For,
    Get,
    GoTo,
    Integer,
    Nest,
    Put,
    Set,
    Statement,
    Target,
    Variable,
    When,
    walk,
)
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Atom, Size, Symbol

WORD = 8
POLL = 1024  # turns of an open loop between two looks at whether another thread has failed
MOST_SCRATCH = 256 << 20  # bytes of the turns' own arrays; with more, each thread takes several turns


class Names(dict[object, Symbol]):
    """A symbol for each term and variable. The host keeps their values as it does a size's, in the bits of an int64."""

    def __init__(self) -> None:
        self.frame = Symbol("frame")  # a word that says whether a check has failed, and then what a piece gives back
        self.scratch = Symbol("scratch")

    def __missing__(self, key: object) -> Symbol:
        return self.setdefault(key, key if isinstance(key, Symbol) else Symbol("value"))


@dataclass(eq=False)
class Piece:
    job: Job
    statements: list[Statement]
    outputs: Sequence[Symbol]
    may_fail: bool
    scratch: Size = 0


class Emitter:
    """What the statements do not define themselves is a parameter."""

    def __init__(self, nest: Nest, names: Names, aligned: bool, exported: Collection[object] = ()) -> None:
        self.k, self._nest, self._names, self._aligned, self._exported = KernelBuilder(), nest, names, aligned, exported
        self._parameters = Parameters(static=True)
        self._known: dict[object, Vec] = {}
        self._variables: dict[Variable, Var] = {}
        self._labels: dict[Name, str] = {}
        self._outputs: dict[Symbol, int] = {}
        self._may_fail = False
        self._room: Size = 0  # bytes of scratch that a thread has used so far
        self._scratch: Vec | None = None

    def stretch(self, statements: list[Statement]) -> Piece:
        self.k.exit_if(self.k.thread != 0)
        self._block(statements)
        for variable in dict.fromkeys(each.variable for each in walk(statements) if isinstance(each, Set)):
            self._give_back(variable, self._variable(variable).value)
        return self._piece("scalar statements, in one thread", statements, 1)

    def turns(self, loops: Sequence[For]) -> Piece:
        """Each loop ends with the next one. A thread does one turn of the innermost, and all that leads to it."""
        k, counts = self.k, [sizes.maximum(loop.count or 0, int(loop is not loops[0])) for loop in loops]
        total, room = sizes.product(counts), sum(map(_room_for, walk(loops[:1])))
        blocks = sizes.ceil_divide(total, THREADS)
        if room != 0:
            blocks = sizes.minimum(blocks, sizes.maximum(MOST_SCRATCH // sizes.maximum(room * THREADS, 1), 1))
        me = k.block * THREADS + k.thread
        self._scratch = self._given(self._names.scratch.size) + me * self._given(room) if room != 0 else None
        with k.loop(me, self._given(total), self._given(blocks * THREADS)) as flat:
            done = k.label("done")
            for loop, count in zip(loops[:0:-1], counts[::-1]):
                flat, self._known[loop.index] = divided(flat, self._given(count))
            self._known[loops[0].index] = flat
            for loop in loops:
                if loop is not loops[0]:  # it may have no turns, and what leads to it must still be checked
                    k.goto_if(self._known[loop.index] >= self._given(loop.count or 0), done)
                self._block(loop.body if loop is loops[-1] else loop.body[:-1])
            k.place(done)
        title = "a thread for each turn" + f" of {len(loops)} loops" * (len(loops) > 1)
        return self._piece(title, [loops[0]], blocks, room * blocks * THREADS)

    def _piece(self, title: str, statements: list[Statement], blocks: Size, scratch: Size = 0) -> Piece:
        job = Job(Written(str(self.k.module), title, self.k.module), self._parameters.args, blocks)
        return Piece(job, statements, list(self._outputs), self._may_fail, scratch)

    # Values

    def _given(self, size: Size) -> Vec:
        return self.k.size(self._parameters(size))

    def _value(self, number: int) -> Vec:
        term = self._nest.terms[number]
        if isinstance(term, Constant):
            bits = np.frombuffer(term.data, integer(term.dtype.itemsize))[0].item()
            return from_bits(self.k.const(bits), term.dtype)
        return self._known[number] if number in self._known else self._from_host(number, term.dtype)

    def _from_host(self, key: object, dtype: DType) -> Vec:
        return from_bits(self._given(self._names[key].size), dtype)

    def _variable(self, variable: Variable) -> Var:
        if variable not in self._variables:
            with self.k.prologue():
                self._variables[variable] = self.k.var(self._from_host(variable, variable.dtype))
        return self._variables[variable]

    def _size(self, size: Size) -> Vec:
        return computed(self.k, size, self._atom)

    def _atom(self, atom: Atom) -> Vec | None:
        if self._known.keys().isdisjoint(sizes.symbols_in(atom.size)):
            return self._given(atom.size)
        return self._known.get(atom)

    def _define(self, key: object, value: Vec) -> None:
        self._known[key] = value
        if key in self._exported:
            self._give_back(key, value)

    def _give_back(self, key: object, value: Vec) -> None:
        number = self._outputs.setdefault(self._names[key], len(self._outputs))
        self.k.write(to_bits(value), self._given(self._names.frame.size) + WORD * (number + 1))

    def _term(self, number: int) -> Vec:
        match term := self._nest.terms[number]:
            case Integer():
                return self._size(term.size)
            case Fetch() if bits := passed(term.memory.base.size + term.offset, term.dtype):
                return from_bits(self._given(bits), term.dtype)
            case Fetch():
                address = self._size(term.memory.base.size + term.offset)
                return decode(self.k.read(address, carrier(term.stored), aligned=self._aligned), term.stored)
            case Get():
                return self._variable(term.variable).value
            case Apply():
                return ops.apply(term.op, term.dtype, *map(self._value, term.args))
        assert isinstance(term, Constant)
        return self._value(number)

    # Statements

    def _block(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, statement: Any) -> None:
        k = self.k
        match statement:
            case int():
                self._define(statement, self._term(statement))
            case Put():
                raw = encode(self._value(statement.value), statement.stored)
                k.write(raw, self._size(statement.memory.base.size + statement.offset), self._aligned)
            case Set():
                self._variable(statement.variable).value = self._value(statement.value)
            case Bind():
                self._define(statement.symbol, self._index(statement))
            case FailIf():
                self._fail_if(self._value(statement.flag))
            case When(is_a_choice=True):
                self._block(statement.otherwise)
            case When():
                otherwise, after = k.label("else"), k.label("endif")
                k.goto_if(~self._value(statement.flag), otherwise)
                self._block(statement.then)
                k.goto(after)
                k.place(otherwise)
                self._block(statement.otherwise)
                k.place(after)
            case GoTo():
                k.goto(self._labels.setdefault(statement.label, k.label("join")))
            case Target():
                k.place(self._labels.setdefault(statement.label, k.label("join")))
            case Allocate():
                self._known[statement.memory.base] = self._allocate(statement)
            case For():
                self._loop(statement)
            case _:
                raise TypeError(f"a thread can't do {statement}")

    def _index(self, bind: Bind) -> Vec:
        index = self._value(bind.value)
        if bind.within is not None:
            extent = self._size(bind.within)
            index = where(index < 0, index + extent, index)
            self._fail_if(index.view(U64) >= extent.view(U64))
        return index

    def _fail_if(self, flag: Vec) -> None:
        self._may_fail = True
        with self.k.when(flag, likely=False):
            self.k.signal(self._given(self._names.frame.size))
            self.k.ret()

    def _allocate(self, statement: Allocate) -> Vec:
        """One more place than there are pointers that may still hold an earlier one."""
        assert self._scratch is not None
        held = [self._variable(holder).value for holder in statement.holders]
        each = sizes.round_up(statement.nbytes, WIDEST)
        chosen, *others = (self._scratch + self._given(self._room + each * n) for n in range(len(held) + 1))
        self._room += _room_for(statement)
        for place in others:
            chosen = where(functools.reduce(operator.or_, (place == x for x in held)), chosen, place)
        return chosen

    def _loop(self, loop: For) -> None:
        k = self.k
        if loop.count is not None:
            with k.loop(0, self._size(loop.count)) as index:
                self._define(loop.index, index)
                self._block(loop.body)
            return
        turn = k.var(k.const(0, I64))
        with k.forever():
            self._define(loop.index, turn.value)
            self._block(loop.body)
            turn.value += 1
            with k.when(turn.value & POLL - 1 == 0, likely=False):  # Python would never have come to this turn
                k.exit_if(k.is_signalled(self._given(self._names.frame.size)))


def _room_for(statement: Statement) -> Size:
    if not isinstance(statement, Allocate):
        return 0
    return sizes.round_up(statement.nbytes, WIDEST) * (len(statement.holders) + 1)
