"""A kernel as plain statements, for work that is too small to be worth a launch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from stridewise.graph import ops
from stridewise.layout.dtypes import BOOL, F32, F64, I64, kind
from stridewise.loopir.kernel import Affine, Apply, Constant, Decode, Fold, Index, Kernel, Load, Second, Store
from stridewise.loopir.statements import Memory, Variable, When
from stridewise.loopir.writer import Writer
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size, Symbol

MOST_UNROLLED = 1024  # terms. With constant indices, a small array can live in registers
LONGEST_UNROLLED = 8

Indices = Mapping[int, Size]  # of the open loops
Known = dict[int, tuple[int, ...]]  # for each of the kernel's terms that has been computed, its parts in the nest


def can_inline(kernel: Kernel) -> bool:
    return not any(isinstance(term, Decode) for term in kernel.terms)


def inline(kernel: Kernel, writer: Writer, memories: Mapping[Symbol, Memory]) -> None:
    """`memories` has each buffer by the symbol for its address. Any extent may be 0."""
    _Inliner(kernel, writer, memories).run()


class _Inliner:
    def __init__(self, kernel: Kernel, writer: Writer, memories: Mapping[Symbol, Memory]) -> None:
        self._kernel, self._writer, self._memories = kernel, writer, memories
        self._unrolled: set[int] = set()
        room = MOST_UNROLLED // len(kernel.terms)
        for loop in sorted(kernel.used_loops, reverse=True):
            if isinstance(extent := kernel.extents[loop], int) and extent <= min(room, LONGEST_UNROLLED):
                self._unrolled.add(loop)
                room //= max(extent, 1)

    def run(self) -> None:
        def store(indices: Indices, known: Known) -> None:
            for each in self._kernel.stores:
                self._store(each, indices, known)

        self._nest(self._kernel.loops, self._kernel.roots, {}, {}, store)

    def _nest(
        self,
        loops: Sequence[int],
        roots: Sequence[int],
        indices: Indices,
        known: Known,
        innermost: Callable[[Indices, Known], None],
    ) -> None:
        """Open the loops. Each term that the roots need is computed as soon as its own loops are open."""
        for number in sorted(self._ready(roots, frozenset(indices), known, set())):
            known[number] = self._compute(number, indices, known)
        if not loops:
            return innermost(indices, known)
        for index in self._turns(loops[0]):
            self._nest(loops[1:], roots, {**indices, loops[0]: index}, dict(known), innermost)

    def _turns(self, loop: int) -> Iterator[Size]:
        if loop in self._unrolled:
            yield from range(self._kernel.extents[loop])  # type: ignore[arg-type]
        else:
            with self._writer.loop(self._kernel.extents[loop]) as index:
                yield index

    def _ready(self, roots: Iterable[int], opened: frozenset[int], known: Known, seen: set[object]) -> set[int]:
        """A fold may use the number of a loop that is open, but it means a loop of its own."""
        found, pending = set(), list(roots)
        while pending:
            number = pending.pop()
            is_ready = self._kernel.free[number] <= opened
            if (number, opened) not in seen and not (is_ready and number in known):
                seen.add((number, opened))
                term = self._kernel.terms[number]
                found |= {number} if is_ready else set()
                if isinstance(term, Fold):
                    found |= self._ready(term.args, opened.difference(term.loops), known, seen)
                else:
                    pending += term.args
        return found

    def _compute(self, number: int, indices: Indices, known: Known) -> tuple[int, ...]:
        writer, term = self._writer, self._kernel.terms[number]
        if isinstance(term, Fold):
            return self._fold(term, indices, known)
        args = [known[arg][0] for arg in term.args]
        match term:
            case Constant():
                return (writer.add(term),)
            case Index():
                return (writer.integer(_at(term.at, indices)),)
            case Load():
                memory, offset = self._place(term.at, indices, args)
                return writer.fetch(memory, term.stored, offset)
            case Second():
                return known[term.args[0]][1:]
        assert isinstance(term, Apply)
        return (writer.apply(term.op, term.dtype, *args),)

    def _place(self, at: Affine, indices: Indices, gathered: Sequence[int] = ()) -> tuple[Memory, Size]:
        memory = next(self._memories[x] for x in sizes.symbols_in(at.base) if x in self._memories)
        return memory, _at(at, indices) - memory.base.size + sum(map(self._writer.size, gathered))

    def _store(self, store: Store, indices: Indices, known: Known) -> None:
        writer, (value, *rest) = self._writer, (known[arg][0] for arg in store.args)
        memory, offset = self._place(store.at, indices, rest[:1])
        if rest[1:]:
            writer.emit(masked := When(rest[1], []))
        with writer.into(masked.then if rest[1:] else writer.block):
            if store.op:
                value = writer.apply(
                    store.op, writer.list[value].dtype, *writer.fetch(memory, store.stored, offset), value
                )
            writer.put(memory, store.stored, offset, (value,))

    def _fold(self, fold: Fold, indices: Indices, known: Known) -> tuple[int, ...]:
        """As in a kernel, a float32 sum is kept in float64, and a running sum keeps a first -0.0."""
        writer, is_sum = self._writer, fold.op in ("add", "dot")
        dtype = F64 if is_sum and fold.dtype == F32 and not fold.at else fold.dtype
        first = -0.0 if is_sum and fold.at and kind(dtype) == "f" else ops.identity(fold.op, dtype)
        state = [Variable(dtype), Variable(I64)][: 1 + fold.op.startswith("arg")]
        outer = {loop: index for loop, index in indices.items() if loop not in fold.loops}
        start = self._first_position(fold, outer)
        position = writer.number(np.iinfo(I64).max, I64) if start is None else writer.integer(start)
        writer.set(state, (writer.number(first, dtype), position)[: len(state)])

        def take(indices: Indices, known: Known) -> None:
            so_far, args = writer.get(state), [known[arg][0] for arg in fold.args]
            if len(state) == 2:
                return writer.set(state, self._better(fold, so_far, args, is_in_order=start is not None))
            [value] = [writer.apply("multiply", fold.dtype, *args)] if fold.op == "dot" else args
            value = value if dtype == fold.dtype else writer.apply("cast", dtype, value)
            writer.set(state, total := (writer.apply("add" if is_sum else fold.op, dtype, *so_far, value),))
            if fold.at:
                memory, offset = self._place(fold.at, indices)
                writer.put(memory, dtype, offset, total)

        valid = {number: parts for number, parts in known.items() if self._kernel.free[number].isdisjoint(fold.loops)}
        self._nest(fold.loops, fold.args, outer, valid, take)
        result, *found = writer.get(state)
        return (result if dtype == fold.dtype else writer.apply("cast", fold.dtype, result)), *found

    def _first_position(self, fold: Fold, outer: Indices) -> Size | None:
        """For an argmax that meets its positions in rising order."""
        term = self._kernel.terms[fold.args[-1]]
        if not (fold.op.startswith("arg") and isinstance(term, Index) and len(fold.loops) == 1):
            return None
        return _at(term.at, {**outer, fold.loops[0]: 0}) if dict(term.at.strides).get(fold.loops[0]) == 1 else None

    def _better(self, fold: Fold, old: Sequence[int], new: Sequence[int], is_in_order: bool) -> tuple[int, ...]:
        """Of two (value, index) pairs. A NaN wins, and of equals the earlier."""

        def test(op: str, *args: int) -> int:
            return self._writer.apply(op, BOOL, *args)

        (x, i), (y, j) = old, new
        if is_in_order:
            loses = test("less_equal" if fold.op == "argmax" else "greater_equal", y, x)
            wins = test("logical_and", test("logical_not", loses), test("equal", x, x))
        else:
            earlier = test("less", j, i)
            beats = test("greater" if fold.op == "argmax" else "less", y, x)
            wins = test("logical_or", beats, test("logical_and", test("equal", y, x), earlier))
            is_first_nan = test("logical_and", test("isnan", y), test("logical_or", test("equal", x, x), earlier))
            wins = test("logical_or", wins, is_first_nan)
        return self._writer.apply("where", fold.dtype, wins, y, x), self._writer.apply("where", I64, wins, j, i)


def _at(at: Affine, indices: Indices) -> Size:
    return at.base + at.offset + sum(indices[loop] * stride for loop, stride in at.strides)
