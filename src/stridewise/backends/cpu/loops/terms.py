"""Emitting a kernel's terms and stores at one point of its loops, for one element or for a vector of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from stridewise.backends import folds
from stridewise.backends.cpu.blocks.reader import BlockReader
from stridewise.backends.cpu.job import Frame
from stridewise.backends.cpu.loops import access, branches, choices
from stridewise.backends.cpu.loops.access import Span
from stridewise.codegen import Vec, minimum, ops, where
from stridewise.codegen.convert import carrier, decode, encode
from stridewise.codegen.vmath import exact
from stridewise.layout.dtypes import BOOL, U8, DType, integer, is_half
from stridewise.loopir.kernel import (
    SHORT,
    Affine,
    Apply,
    Constant,
    Decode,
    Fold,
    Index,
    Kernel,
    Load,
    Second,
    Store,
    Term,
)
from stridewise.symbolic.sizes import constant_of

SLACK = 512  # after a row buffer, for the vector that runs past its end


@dataclass(frozen=True)
class RowBuffer:
    """A term's values along a loop, in scratch: iteration `i` is at ``origin + i * itemsize``.

    There is room for a whole vector past the end, so tails need no mask.
    With `down` it is a tile buffer: a row buffer for each iteration of that loop, `pitch` bytes apart.
    """

    origin: Vec
    stored: DType
    loop: int
    down: int | None = None
    pitch: int = 0


@dataclass
class Scope:
    """What is at hand at one point. What an inner scope learns does not outlive it."""

    index: dict[int, Vec] = field(default_factory=dict)  # of each loop that is open, and goes one by one
    values: dict[int, list[Vec]] = field(default_factory=dict)  # the parts of each term that has been computed
    buffers: dict[int, list[RowBuffer]] = field(default_factory=dict)
    staged: dict[Affine, RowBuffer] = field(default_factory=dict)  # buffers that take the place of some stores
    run: tuple[Vec, Vec] | None = None  # iterations of a fold's innermost loop, to be done for this span alone
    rows: dict[Affine, Vec] = field(default_factory=dict)  # addresses, but for the part that `lane` adds
    lane: int | None = None  # the loop that goes a vector at a time
    span: Span | None = None
    writable: Span | None = None  # a longer one, if stores may run on past its end
    streams: Vec | None = None  # true if stores of whole cache lines should bypass the caches

    def inner(self, **changes: object) -> Scope:
        return replace(self, index={**self.index}, values={**self.values}, buffers={**self.buffers}, **changes)  # type: ignore[arg-type]

    def at(self, loop: int, index: Vec) -> Scope:
        scope = self.inner()
        scope.index[loop] = index
        return scope

    def knows(self, term: int) -> bool:
        return term in self.values or term in self.buffers


class TermEmitter:
    def __init__(self, frame: Frame, kernel: Kernel) -> None:
        self.frame, self.k, self.kernel = frame, frame.k, kernel
        rows = [row_of(at) for at in kernel.affines()]
        sizes = [*kernel.extents, *(s for at in rows for s in (at.base, *dict(at.strides).values()))]
        self._sizes = {size: frame.size(size) for size in dict.fromkeys(sizes)}
        self._readers = {term: BlockReader(self.k, term.type) for term in kernel.terms if isinstance(term, Decode)}
        self._costly_sides = branches.costly_sides(kernel)
        # Accesses that walk side by side, and that between them may cover whole records.
        self._fields: dict[tuple[type, DType, Affine], set[int]] = defaultdict(set)
        for item in kernel.accesses():
            if len(item.args) == isinstance(item, Store):
                self._fields[type(item), item.stored, replace(item.at, offset=0)].add(item.at.offset)

    def extent(self, loop: int) -> Vec:
        return self._sizes[self.kernel.extents[loop]]

    def stop(self, loop: int, scope: Scope) -> Vec:
        """Its extent, which is less in the last chunk of a split reduction."""
        extent, chunks = self.extent(loop), self.kernel.chunks
        if chunks and loop == chunks.inner:
            return minimum(extent, self.frame.size(chunks.total) - scope.index[chunks.outer] * extent)
        return extent

    def step(self, at: Affine, loop: int | None) -> Vec | int:
        stride = at.stride(loop)
        return stride if isinstance(stride, int) else self._sizes[stride]

    def address(self, at: Affine, scope: Scope) -> Vec:
        """The affine at the scope's indices, taking zero for every loop that has none."""
        row, offset = scope.rows.get(shared := row_of(at)), at.offset + constant_of(at.base)
        if row is None:
            row = self._sizes[shared.base]
            for loop, _ in at.strides:
                if loop in scope.index:
                    row = row + scope.index[loop] * self.step(at, loop)
        return row + offset if offset else row

    def along(self, scope: Scope, lane: int, terms: Iterable[int], also: Iterable[Affine] = ()) -> Scope:
        """A scope for a vector loop, with the addresses that the terms need worked out before it starts."""
        cone = [self.kernel.terms[number] for number in self.kernel.cone(terms, scope.knows)]
        affines = [*also, *(term.at for term in cone if isinstance(term, Load | Index))]
        rows = {at: self.address(at, scope) for at in dict.fromkeys(map(row_of, affines))}
        return scope.inner(lane=lane, rows=rows)

    # Terms

    def values(self, terms: Iterable[int], scope: Scope) -> list[Vec]:
        """Each term, with a lane for every iteration of the scope's span. Folds with loops must be known already."""
        terms = list(terms)
        put_off = {*self._costly_sides}.difference(terms)
        for number in self.kernel.cone(terms, lambda number: scope.knows(number) or number in put_off):
            scope.values[number] = self._compute(number, scope)
        return [self._parts(number, scope)[0].splat(scope.span.lanes if scope.span else 1) for number in terms]

    def _parts(self, number: int, scope: Scope) -> list[Vec]:
        if number not in scope.values:
            parts = [self.recall(buffer, scope) for buffer in scope.buffers[number]]
            scope.values[number] = [parts[0].to(self.kernel.terms[number].dtype), *parts[1:]]
        return scope.values[number]

    def _compute(self, number: int, scope: Scope) -> list[Vec]:
        term = self.kernel.terms[number]
        for arg in term.args:
            if arg in self._costly_sides and not scope.knows(arg):
                self._compute_if_chosen(arg, term, scope)
        args = [self._parts(arg, scope)[0] for arg in term.args]
        lanes = max((arg.lanes for arg in args), default=1)
        match term:
            case Constant():
                dtype = integer(2) if is_half(term.dtype) else term.dtype
                return [self.k.const(np.frombuffer(term.data, dtype)[0].item(), dtype).view(term.dtype)]
            case Index():
                return [self._index(term, scope)]
            case Load():
                return [decode(self._load(term, args[0] if args else None, scope), term.stored)]
            case Decode():
                column = self.kernel.terms[term.args[1]]
                adjacent = args[0].lanes == 1 and isinstance(column, Index) and (scope.lane, 1) in column.at.strides
                active = scope.span.active if scope.span else None
                return [self._readers[term].read(args[0], args[1], active, adjacent)]
            case Apply() if divisor := choices.whole_divisor(self.kernel, term, self.k.target):
                return [exact.divide_wholes(args[0], divisor)]
            case Apply(op="cast") if (channel := self._channel(term, scope)) is not None:
                return [ops.apply(term.op, term.dtype, channel)]
            case Apply():
                return [ops.apply(term.op, term.dtype, *(arg.splat(lanes) for arg in args))]
            case Second():
                return self._parts(term.args[0], scope)[1:]
            case Fold():
                assert not term.loops
                parts = folds.gathered(term, [arg.splat(lanes) for arg in args])
                return [parts[0] + 0] if term.op == "add" else parts  # as in NumPy, -0.0 sums to 0.0

    def _compute_if_chosen(self, side: int, choice: Term, scope: Scope) -> None:
        """Branch round one side of a `where` when no lane takes it, as with a sparse mask."""
        condition = self._parts(choice.args[0], scope)[0]
        value = self.k.var(self.k.const(0, choice.dtype, scope.span.lanes if scope.span else 1))
        with self.k.when((condition if side == choice.args[1] else ~condition).any()):
            [value.value] = self.values([side], scope.inner())
        scope.values[side] = [value.value]

    def _index(self, term: Index, scope: Scope) -> Vec:
        value = self.address(term.at, scope)
        if scope.span and scope.lane in dict(term.at.strides):
            step = self.step(term.at, scope.lane)
            return (value + scope.span.start * step) + self.k.const(range(scope.span.lanes)) * step
        return value.to(BOOL) if term.dtype == BOOL else value.to(integer(term.dtype.itemsize)).view(term.dtype)

    def _load(self, load: Load, extra: Vec | None, scope: Scope) -> Vec:
        dtype = carrier(load.stored)
        if not scope.span or (scope.lane not in dict(load.at.strides) and (extra is None or extra.lanes == 1)):
            return self.k.load(self.address(load.at, scope), 0 if extra is None else extra, dtype)
        if record := self._record(load, scope):
            base = self.address(replace(load.at, offset=record[0]), scope)
            return access.read_interleaved(self.k, base, len(record), dtype, scope.span)[record.index(load.at.offset)]
        base, extra = _folded(self.address(load.at, scope), extra)
        return access.read(self.k, base, self.step(load.at, scope.lane), dtype, scope.span, extra)

    def _channel(self, cast: Apply, scope: Scope) -> Vec | None:
        """The operand as int32s, if the cast widens one channel of an image of bytes."""
        [number] = cast.args
        load, span = self.kernel.terms[number], scope.span
        if not (isinstance(load, Load) and load.stored == U8 and not load.args and number not in scope.buffers):
            return None
        step = load.at.stride(scope.lane)
        if cast.dtype.itemsize < 4 or not isinstance(step, int) or step not in (3, 4):
            return None
        if not span or span.active is not None or span.lanes < 8:
            return None
        return access.read_widened(self.k, self.address(load.at, scope), step, span)

    def _record(self, item: Load | Store, scope: Scope) -> list[int] | None:
        """The offsets of an access and its neighbours, if together they cover memory with no gaps."""
        step, size = self.step(item.at, scope.lane), item.stored.itemsize
        offsets = sorted(self._fields.get((type(item), item.stored, replace(item.at, offset=0)), ()))
        if not isinstance(step, int) or not 1 < len(offsets) <= SHORT or len(item.args) != isinstance(item, Store):
            return None
        return offsets if offsets == list(range(offsets[0], offsets[0] + step, size)) and step % size == 0 else None

    # Stores

    def store(self, scope: Scope) -> None:
        """Do all of the kernel's stores, after all of its reads."""
        stores, span = self.kernel.stores, scope.writable or scope.span
        self.values([arg for store in stores for arg in store.args], scope)
        encoded = {store.at: encode(self.values(store.args[:1], scope)[0], store.stored) for store in stores}
        for store in stores:
            extra = self._parts(store.args[1], scope)[0] if store.args[1:] else None
            if store.at in scope.staged:
                self.keep(self.values(store.args, scope)[0], scope.staged[store.at], scope)
            elif span and (record := self._record(store, scope)):
                if store.at.offset == record[0]:
                    fields = [encoded[replace(store.at, offset=offset)] for offset in record]
                    access.write_interleaved(self.k, fields, self.address(store.at, scope), span)
            elif store.merges:
                self._merge(store, scope)
            else:
                self.write(encoded[store.at], store.at, scope, extra)

    def _merge(self, store: Store, scope: Scope) -> None:
        """Read, combine and write back. No two lanes have one address, since the loops see to that."""
        value, _, *mask = self.values(store.args, scope)
        extra = self._parts(store.args[1], scope)[0]
        old = decode(self._load(Load(store.stored, store.at, (0,)), extra, scope), store.stored)
        new = ops.apply(store.op, old.dtype, old, value) if store.op else value
        self.write(encode(where(mask[0], new, old) if mask else new, store.stored), store.at, scope, extra)

    def write(self, raw: Vec, at: Affine, scope: Scope, extra: Vec | None = None) -> None:
        k, span, step = self.k, scope.writable or scope.span, self.step(at, scope.lane)
        base, extra = _folded(self.address(at, scope), extra)
        if span is None:
            k.store(raw, base)
            return
        whole = span.active is None and raw.lanes * raw.dtype.itemsize >= 64 and extra is None
        if scope.streams is None or not whole or not isinstance(step, int) or step != raw.dtype.itemsize:
            access.write(k, raw, base, step, span, extra)
            return
        aligned = scope.streams & ((base + span.start * step) & 63 == 0)
        with k.when(aligned):
            k.stream(raw, base, span.start * step)
        with k.when(~aligned):
            k.store(raw, base, span.start * step)

    # Row buffers

    def recall(self, buffer: RowBuffer, scope: Scope) -> Vec:
        origin, offset, lanes = self._place(buffer, scope)
        return decode(self.k.load(origin, offset, carrier(buffer.stored), lanes), buffer.stored)

    def keep(self, value: Vec, buffer: RowBuffer, scope: Scope) -> None:
        origin, offset, lanes = self._place(buffer, scope)
        self.k.store(encode(value.splat(lanes), buffer.stored), origin, offset)

    def _place(self, buffer: RowBuffer, scope: Scope) -> tuple[Vec, Vec, int]:
        origin = buffer.origin if buffer.down is None else buffer.origin + scope.index[buffer.down] * buffer.pitch
        if scope.span and scope.lane == buffer.loop:
            return origin, scope.span.start * buffer.stored.itemsize, scope.span.lanes
        return origin, scope.index[buffer.loop] * buffer.stored.itemsize, 1


def row_of(at: Affine) -> Affine:
    """Without its constant, which can be part of an instruction."""
    constant = constant_of(at.base)
    return Affine(at.base - constant, at.strides) if constant or at.offset else at


def _folded(base: Vec, extra: Vec | None) -> tuple[Vec, Vec | None]:
    """An offset that is the same in every lane belongs in the base."""
    return (base + extra, None) if extra is not None and extra.lanes == 1 else (base, extra)
