"""The host's part of a nest, interpreted. It waits for the device only when it needs a value, or a check's verdict."""

from __future__ import annotations

import array
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stridewise.backends.cuda import execution
from stridewise.backends.cuda.driver import Device
from stridewise.backends.cuda.execution import Words
from stridewise.backends.cuda.nests.division import Division
from stridewise.backends.cuda.nests.pieces import WORD, Piece
from stridewise.errors import Abandoned
from stridewise.graph.regions import Name
from stridewise.loopir.kernel import Constant
from stridewise.loopir.statements import Allocate, Bind, FailIf, For, Get, GoTo, Integer, Run, Set, Target, When
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size, Symbol


class Deferred(NamedTuple):
    """A step, and the sizes of its own table, which are worked out each time that it runs."""

    step: execution.Launch | execution.HostCall
    table: Sequence[Size]


@dataclass(frozen=True)
class Steering:
    division: Division
    entry: Mapping[Symbol, int]  # the words that have the symbols that are known before the nest starts
    steps: Mapping[object, Deferred]  # for each `Piece`, and the step of each `Run`
    replays: bool  # whether an error in a host call abandons the call, for the plain function to raise it

    def run(self, words: Words[int], device: Device) -> None:
        with _Visit(self, words, device) as visit:
            visit.block(self.division.body)


class _Visit:
    def __init__(self, steering: Steering, words: Words[int], device: Device) -> None:
        self._steering, self._device = steering, device
        self._terms, self._names = steering.division.nest.terms, steering.division.names
        self._values = defaultdict[Symbol, int](int, {symbol: words[at] for symbol, at in steering.entry.items()})
        self._rooms: dict[object, tuple[int, int]] = {}  # each has an address and a capacity

    def __enter__(self) -> _Visit:
        outputs = max((len(piece.outputs) for piece in self._steering.division.pieces), default=0)
        self._values[self._names.frame] = frame = self._room(self._names.frame, WORD * (1 + outputs))
        self._device.clear(frame, WORD)
        return self

    def __exit__(self, *error: object) -> None:
        for address, _ in self._rooms.values():
            self._device.free(address)

    def _size(self, size: Size) -> int:
        return sizes.evaluate(size, self._values)

    def _term(self, number: int) -> int:
        if isinstance(term := self._terms[number], Constant):
            return int.from_bytes(term.data, "little", signed=True)
        return self._values[self._names[number]]

    def block(self, statements: Sequence[Any]) -> Name | None:
        """Gives the label that a jump out of it is on its way to."""
        label = None
        for each in statements:
            if label is None:
                label = self._do(each)
            elif isinstance(each, Target) and each.label is label:
                label = None
        return label

    def _do(self, statement: Any) -> Name | None:
        values, names = self._values, self._names
        match self._terms[statement] if isinstance(statement, int) else statement:
            case Piece() as piece:
                self._piece(piece)
            case Run(step=step):
                self._step(step)
            case Integer(size=size):
                values[names[statement]] = self._size(size)
            case Get(variable=variable):
                values[names[statement]] = values[names[variable]]
            case Set(variable=variable, value=number):
                values[names[variable]] = self._term(number)
            case Bind(symbol=symbol, value=number, within=None):
                values[symbol] = self._term(number)
            case Bind(symbol=symbol, value=number, within=within) if within is not None:
                index, extent = self._term(number), self._size(within)
                if not -extent <= index < extent:
                    raise Abandoned
                values[symbol] = index % extent
            case FailIf(flag=flag) if self._term(flag):
                raise Abandoned
            case Allocate():
                values[statement.memory.base] = self._allocate(statement)
            case When():
                return self.block(statement.then if self._term(statement.flag) else statement.otherwise)
            case For():
                for turn in itertools.count() if statement.count is None else range(self._size(statement.count)):
                    values[statement.index] = turn
                    if label := self.block(statement.body):
                        return label
            case GoTo(label=target):
                return target
        return None

    def _step(self, key: object) -> None:
        step, table = self._steering.steps[key]
        try:
            step.run(array.array("q", map(self._size, table)), self._device)
        except Exception as error:
            if self._steering.replays and isinstance(step, execution.HostCall):
                raise Abandoned from error
            raise

    def _piece(self, piece: Piece) -> None:
        if piece.scratch != 0:
            self._values[self._names.scratch] = self._room(self._names.scratch, self._size(piece.scratch))
        self._step(piece)
        if piece.may_fail or piece.outputs:
            frame = array.array("q", bytes(WORD * (1 + len(piece.outputs))))
            self._device.download(frame.buffer_info()[0], self._values[self._names.frame], WORD * len(frame))
            if frame[0]:
                raise Abandoned
            self._values.update(zip(piece.outputs, frame[1:]))

    def _allocate(self, statement: Allocate) -> int:
        held = {self._values[self._names[holder]] for holder in statement.holders}
        if statement.places:
            return next(place for place in map(self._size, statement.places) if place not in held)
        keys = ((statement, number) for number in itertools.count())
        key = next(key for key in keys if key not in self._rooms or self._rooms[key][0] not in held)
        return self._room(key, self._size(statement.nbytes))

    def _room(self, key: object, nbytes: int) -> int:
        """Memory that is kept for the next turn, and grows if it must."""
        if key in self._rooms and self._rooms[key][1] < nbytes:
            self._device.free(self._rooms.pop(key)[0])
        if key not in self._rooms:
            self._rooms[key] = self._device.allocate(nbytes), nbytes
        return self._rooms[key][0]
