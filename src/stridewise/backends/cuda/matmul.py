"""Matrix products, in tiles in shared memory. The factors may be any terms, and the rest of the kernel is the epilogue.

A kernel with a dot is batches of an M x K matrix A times a K x N matrix B. Each of the four is any number of loops,
counted through as one, so a convolution is a product too.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

from stridewise.backends.cuda.alignment import Aligned, Alignment
from stridewise.backends.cuda.builder import THREADS, KernelBuilder, ceil_divided, divided
from stridewise.backends.cuda.job import Job
from stridewise.backends.cuda.terms import Lanes, Point, TermEmitter, unpacked
from stridewise.backends.cuda.tuning import WIDEST, is_dense, likely
from stridewise.backends.parameters import Parameters
from stridewise.codegen import Var, Vec, fma, minimum, where
from stridewise.codegen.convert import cast
from stridewise.layout.dtypes import F32, F64, I32, I64, DType, kind
from stridewise.loopir.kernel import Kernel, Load
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least

SIDE = 16  # a block is so many threads each way
DEPTH = 16  # of a tile, along K
THIN = 8  # rows or columns, below which most of a tile would be padding; such a product is a reduction of rows
LARGE = 1 << 21  # results, from which tiles of 128 x 128 still fill a device


class Factor(NamedTuple):
    term: int
    loops: tuple[int, ...]  # M's for A, and N's for B
    along_depth: bool  # whether its memory runs along K


@dataclass(frozen=True)
class Tiled:
    """Each thread keeps `span` x `span` sums in registers. Its rows, and its columns, are `SIDE` apart."""

    kernel: Kernel
    aligned: Aligned
    a: Factor
    b: Factor
    span: int

    @property
    def total(self) -> DType:
        """The type of the sums. Narrow integers wrap in int32 as they would in their own type."""
        [fold] = self.kernel.folds.values()
        return ((I32, I64), (F32, F64))[kind(fold.dtype) == "f"][fold.dtype.itemsize == 8]

    @property
    def side(self) -> int:
        return SIDE * self.span

    @property
    def pitch(self) -> int:
        """Bytes from one step of K to the next. The padding spreads a thread's neighbours over the banks."""
        return self.side * self.total.itemsize + WIDEST

    @property
    def batch(self) -> list[int]:
        return [loop for loop in self.kernel.loops if loop not in self.a.loops + self.b.loops]

    def emit(self, k: KernelBuilder) -> None:
        terms, [(number, fold)] = TermEmitter(k, self.kernel, self.aligned), self.kernel.folds.items()
        height, width = (terms.count(factor.loops, Point()) for factor in (self.a, self.b))
        rest, left = divided(k.block, ceil_divided(width, self.side))
        rest, top = divided(rest, ceil_divided(height, self.side))
        batch, (y, x) = Point(terms.digits(rest, self.batch, Point())), divided(k.thread, SIDE)
        top, left = top * self.side, left * self.side
        sums = [[k.var(k.const(0, self.total)) for _ in range(self.span)] for _ in range(self.span)]

        with k.loop(0, terms.count(fold.loops, batch), DEPTH) as start:
            cells = [*self._fetch(terms, self.a, batch, top, start), *self._fetch(terms, self.b, batch, left, start)]
            k.sync_block()  # all have finished with the tiles before
            for place, value in cells:
                k.write_shared(value, place)
            k.sync_block()
            with k.loop(0, DEPTH) as step:
                column, row = (self._line(k, factor, step, seat) for factor, seat in ((self.a, y), (self.b, x)))
                for (i, a), (j, b) in itertools.product(enumerate(column), enumerate(row)):
                    sums[i][j].value = fma(a, b, sums[i][j].value)

        with k.loop(top + y, minimum(top + self.side, height), SIDE) as m:
            outer = terms.at(batch, terms.digits(m, self.a.loops, batch))
            for j, total in enumerate(sums[0]):
                with k.when((n := left + x + j * SIDE) < width):
                    point = terms.at(outer, terms.digits(n, self.b.loops, batch))
                    point.values[number] = [cast(total.value, fold.dtype)]
                    terms.store(Lanes([point]))
            _shift(sums)

    def _place(self, factor: Factor, step: Vec, seat: Vec, turn: Vec | int) -> Vec:
        """Where element ``seat + turn * SIDE`` of a step is. Those that one thread needs are whole vectors."""
        size = self.total.itemsize
        vector, lane = divided(turn, WIDEST // size) if isinstance(turn, Vec) else divmod(turn, WIDEST // size)
        start = DEPTH * self.pitch * (factor is self.b)
        return step * self.pitch + (seat + vector * SIDE) * WIDEST + lane * size + start

    def _fetch(self, terms: TermEmitter, factor: Factor, batch: Point, first: Vec, start: Vec) -> list[tuple[Vec, Vec]]:
        """This thread's share of a tile, with the place of each element. Past the end of K they are zero."""
        k, [fold] = terms.k, self.kernel.folds.values()
        depth, extent, cells = terms.count(fold.loops, batch), terms.count(factor.loops, batch), []
        for cell in (k.thread + offset for offset in range(0, DEPTH * self.side, THREADS)):
            across, step = divided(cell, DEPTH) if factor.along_depth else divided(cell, self.side)[::-1]
            index = terms.digits(minimum(first + across, extent - 1), factor.loops, batch)
            index |= terms.digits(minimum(start + step, depth - 1), fold.loops, batch)
            value = cast(terms.value(factor.term, terms.at(batch, index)), self.total)
            turn, seat = divided(across, SIDE)
            cells.append((self._place(factor, step, seat, turn), where(start + step < depth, value, 0)))
        return cells

    def _line(self, k: KernelBuilder, factor: Factor, step: Vec, seat: Vec) -> list[Vec]:
        lanes = WIDEST // self.total.itemsize
        places = [self._place(factor, step, seat, turn) for turn in range(0, self.span, lanes)]
        return [x for place in places for x in unpacked(k.read_shared(place, self.total, lanes))]

    def __str__(self) -> str:
        text = f"matmul in {self.total}, in tiles of {self.side} x {self.side} in shared memory"
        return text + ", in chunks" * bool(self.kernel.chunks)


def _shift(sums: list[list[Var]]) -> None:
    """Move each row of sums up. Registers can't be indexed, and so the epilogue's code is needed for one row only."""
    for upper, lower in itertools.pairwise(sums):
        for a, b in zip(upper, lower):
            a.value = b.value


def _factors(kernel: Kernel) -> tuple[Factor, ...]:
    match list(kernel.folds.values()):
        case [fold] if fold.op == "dot" and fold.loops and len(fold.args) == 2:
            left, right = fold.args
        case _:
            return ()

    def factor(term: int, other: int) -> Factor:
        own = kernel.free[term] - kernel.free[other] - {kernel.chunks and kernel.chunks.outer}
        loads = [x for number in kernel.cone([term]) if isinstance(x := kernel.terms[number], Load)]
        along_depth = any(is_dense(x.at.stride(fold.loops[-1]), x.stored.itemsize) for x in loads)
        return Factor(term, tuple(loop for loop in kernel.loops if loop in own), along_depth)

    return factor(left, right), factor(right, left)


def _is_thin(kernel: Kernel, factor: Factor, guards: Guards) -> bool:
    return not likely(guards, at_least(kernel.volume(factor.loops), THIN))


def with_thin_loops_last(kernel: Kernel, guards: Guards) -> Kernel:
    """In ``x @ w.T`` with a few rows in `x`, the warps of a block then share a row of `w`, and so fetch it once."""
    found = _factors(kernel)
    thin = [factor.loops for factor in found if _is_thin(kernel, factor, guards)]
    if len(thin) != 1 or not all(factor.along_depth for factor in found):
        return kernel
    return replace(kernel, loops=tuple(sorted(kernel.loops, key=thin[0].__contains__)))


def factors(kernel: Kernel, guards: Guards) -> tuple[Factor, Factor] | None:
    """A and B, if the kernel is a product that is worth tiling. B has the loop that is fastest in the result."""
    if not (found := _factors(kernel)) or any(_is_thin(kernel, factor, guards) for factor in found):
        return None
    a, b = found
    return (a, b) if kernel.loops.index(a.loops[-1]) < kernel.loops.index(b.loops[-1]) else (b, a)


def schedule(kernel: Kernel, alignment: Alignment, guards: Guards, parameters: Parameters) -> Job | None:
    if (found := factors(kernel, guards)) is None:
        return None
    [fold], (height, width) = kernel.folds.values(), (kernel.volume(factor.loops) for factor in found)
    is_large = at_least(kernel.volume(kernel.loops), LARGE) & at_least(height, 128) & at_least(width, 128)
    span = 8 if fold.dtype.itemsize <= 4 and likely(guards, is_large) else 4
    abstract = parameters.kernel(kernel)
    tiled = Tiled(abstract, alignment.of(kernel).renamed(kernel, abstract), *found, span)
    tiles = sizes.ceil_divide(height, tiled.side) * sizes.ceil_divide(width, tiled.side)
    return Job(tiled, parameters.args, tiles * kernel.volume(tiled.batch), 2 * DEPTH * tiled.pitch)
