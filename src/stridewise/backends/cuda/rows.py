"""Kernels with folds: reductions, normalisations and scans. Each iteration of the parallel loops is a row.

A team of threads makes passes over its row: one for each set of folds, and one for the stores. It shares out the
loops of a pass, and any loops inside those are each thread's own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

from stridewise.backends import folds
from stridewise.backends.cuda.alignment import Aligned, Alignment
from stridewise.backends.cuda.builder import SECTOR, SHARED_LIMIT, THREADS, WARP, KernelBuilder, divided
from stridewise.backends.cuda.job import Job
from stridewise.backends.cuda.teams import ALONE, Team
from stridewise.backends.cuda.terms import Lanes, Point, TermEmitter, packed, unpacked
from stridewise.backends.cuda.tuning import BLOCKS, WIDEST, is_dense, likely, most_lanes
from stridewise.backends.parameters import Parameters
from stridewise.codegen import Vec, minimum, where
from stridewise.codegen.convert import carrier, encode
from stridewise.loopir.kernel import Kernel, Load
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Size


class Pass(NamedTuple):
    loops: tuple[int, ...]
    folds: tuple[int, ...]  # with none, it does the stores
    roots: tuple[int, ...]  # the terms that each iteration needs


def fold_passes(
    kernel: Kernel, roots: Iterable[int], open_loops: Collection[int], known: Collection[int]
) -> list[Pass]:
    """For the folds under `roots` that need no other loops. Those that can, share a pass: ``x.min(1), x.max(1)``."""
    cone = kernel.cone(roots, known.__contains__)
    pending = [n for n in cone if kernel.opens_loops(n) and kernel.free[n].issubset(open_loops)]
    passes = []
    while pending:
        first = kernel.folds[pending[0]]
        alike = [n for n in pending if kernel.folds[n].loops == first.loops and not (first.at or kernel.folds[n].at)]
        ready = [n for n in alike if set(pending).isdisjoint(kernel.cone(kernel.folds[n].args))] or pending[:1]
        passes.append(Pass(first.loops, tuple(ready), tuple(arg for n in ready for arg in kernel.folds[n].args)))
        pending = [n for n in pending if n not in ready]
    return passes


def store_pass(kernel: Kernel, depth: int) -> Pass:
    """From so many open loops, to the next place where folds are computed."""
    stop = min((each for each in kernel.depths if each > depth), default=len(kernel.loops))
    return Pass(kernel.loops[depth:stop], (), tuple(arg for store in kernel.stores for arg in store.args))


def _varying(kernel: Kernel, each: Pass) -> list[int]:
    """The terms that are computed inside a pass."""
    return kernel.cone(each.roots, lambda number: kernel.free[number].issubset(kernel.parallel))


@dataclass(frozen=True)
class Rows:
    kernel: Kernel
    aligned: Aligned
    team: Team = ALONE
    lanes: int = 1  # adjacent iterations that a member does together
    ragged: bool = True
    kept: tuple[int, ...] = ()  # loads that the first pass leaves in shared memory, so that a row is read once

    def emit(self, k: KernelBuilder) -> None:
        emitter, parallel = RowEmitter(k, self), self.kernel.parallel
        row = k.block * self.team.per_block + self.team.row(k)
        k.exit_if(row >= emitter.count(parallel, Point()))
        point = Point(emitter.digits(row, parallel, Point()))
        emitter.prepare(self.kernel.roots, point, self.team)
        if self.kernel.stores:
            self.team.sync(k)  # the stores may overwrite what another member has read
            emitter.stores(len(parallel), point, self.team)

    def __str__(self) -> str:
        what = "scans" if any(fold.at for fold in self.kernel.folds.values()) else "folds"
        way = "down columns" if self.team.across else "along rows"
        text = f"{what} {way}, {self.team.size} thread{'s' * (self.team.size > 1)} for each"
        return text + ", kept in shared memory" * bool(self.kept) + ", in chunks" * bool(self.kernel.chunks)

    @property
    def exchange_bytes(self) -> int:
        """The start of shared memory, where teams combine their results."""
        return sum(map(self.team.room, self.kernel.folds.values()))

    def kept_bytes(self, before: int | None = None) -> int:
        """What a block keeps in each step of a pass: of all the kept loads, or those before one."""
        numbers = self.kept if before is None else self.kept[: self.kept.index(before)]
        return THREADS * self.lanes * sum(self.kernel.terms[number].dtype.itemsize for number in numbers)


class RowEmitter(TermEmitter):
    def __init__(self, k: KernelBuilder, rows: Rows) -> None:
        super().__init__(k, rows.kernel, rows.aligned)
        self._rows, self._exchanged = rows, 0
        self._step: Vec | None = None  # the number of this member's turn, in a team's pass
        self._filled: set[int] = set()

    def prepare(self, roots: Sequence[int], point: Point, team: Team = ALONE) -> None:
        """Compute all that the roots need and that depends on the open loops alone."""
        for each in fold_passes(self.kernel, roots, point.index, point.values):
            self._hoist(each, point)
            (self._scan if self.kernel.folds[each.folds[0]].at else self._fold)(each, point, team)
        self._hoist(Pass((), (), tuple(roots)), point)

    def _hoist(self, each: Pass, point: Point) -> None:
        around = point.index.keys() - each.loops
        cone = self.kernel.cone(each.roots, point.values.__contains__)
        self.compute([number for number in cone if self.kernel.free[number] <= around], Lanes([point]))

    def _iterations(self, each: Pass, outer: Point, team: Team) -> Iterator[Lanes]:
        """This member's share of a pass. The caller's code may be emitted twice, as in `vector`."""
        k, rows = self.k, self._rows
        count = rows.lanes if team.size > 1 and each.loops else 1
        with k.loop(team.member(k), self.count(each.loops, outer, count), team.size) as flat:
            self._step = divided(flat, team.size)[0] if team.size > 1 else None
            for lanes in self.vector(flat, each.loops, outer, count, rows.ragged):
                if count == 1:
                    self.prepare(each.roots, lanes.points[0])
                yield lanes
        self._filled.update(_varying(self.kernel, each))

    def load(self, number: int, lanes: Lanes) -> list[Vec]:
        """A member takes the same elements in every pass, so what it keeps is its own, and needs no barrier."""
        k, rows, load = self.k, self._rows, self.kernel.terms[number]
        if number not in rows.kept:
            return super().load(number, lanes)
        assert self._step is not None and isinstance(load, Load)
        place = self._step * rows.kept_bytes() + (k.thread * rows.lanes + lanes.first) * load.dtype.itemsize
        place += rows.exchange_bytes + rows.kept_bytes(before=number)
        if number in self._filled:
            return unpacked(k.read_shared(place, carrier(load.stored), len(lanes.points)))
        k.write_shared(packed(raws := super().load(number, lanes)), place)
        return raws

    def _fold(self, each: Pass, point: Point, team: Team) -> None:
        k, chosen = self.k, {number: self.kernel.folds[number] for number in each.folds}
        states = {n: [*map(k.var, folds.identity(k, f, folds.state_types(f), 1))] for n, f in chosen.items()}
        for lanes in self._iterations(each, point, team):
            self.compute(each.roots, lanes)
            for number, fold in chosen.items():
                taken = reduce(partial(folds.combine, fold), (self.operand(fold, lane) for lane in lanes.points))
                for variable, x in zip(states[number], folds.combine(fold, [v.value for v in states[number]], taken)):
                    variable.value = x
        for number, fold in chosen.items():
            first, *rest = team.combine(k, fold, [variable.value for variable in states[number]], self._exchanged)
            self._exchanged += team.room(fold)
            point.values[number] = [first.to(fold.dtype), *rest]

    def _scan(self, each: Pass, point: Point, team: Team) -> None:
        k, fold = self.k, self.kernel.folds[each.folds[0]]
        assert fold.at is not None
        [nothing] = folds.identity(k, fold, [fold.dtype], 1)
        running, count = k.var(nothing), self.count(each.loops, point)
        keeps_all = any(fold.at.stride(loop) != 0 for loop in each.loops)  # a product keeps only its end
        with k.loop(0, count, team.size) as start:
            flat = start + team.member(k)
            here = self.at(point, self.digits(minimum(flat, count - 1), each.loops, point))
            self.prepare(each.roots, here)
            value = where(flat < count, self.operand(fold, here)[0], nothing)
            mine, running.value = team.scan(k, fold, running.value, value)
            with k.when(flat < count if keeps_all else flat == count - 1):
                k.write(encode(mine, fold.dtype), self.address(fold.at, here))
        point.values[each.folds[0]] = [running.value]

    def stores(self, depth: int, point: Point, team: Team) -> None:
        each = store_pass(self.kernel, depth)
        for lanes in self._iterations(each, point, team):
            if depth + len(each.loops) < len(self.kernel.loops):
                self.stores(depth + len(each.loops), lanes.points[0], ALONE)
            else:
                self.store(lanes)


# Choosing


def lies_across(kernel: Kernel, passes: Sequence[Pass]) -> bool:
    """Whether more accesses are dense from row to row than along a pass."""

    def dense(loops: Iterable[int]) -> int:
        inner = set(loops)
        return sum(any(is_dense(item.at.stride(n), item.stored.itemsize) for n in inner) for item in loads)

    folded = {number for each in passes if each.folds for number in _varying(kernel, each)}
    loads = [term for number in folded if isinstance(term := kernel.terms[number], Load)]
    rows = kernel.parallel[-1:]
    strides = [(item.at.stride(n), item.stored.itemsize) for item in loads for n in rows]
    is_unit = any(stride == itemsize for stride, itemsize in strides)
    along = dense(loop for each in passes for loop in each.loops[-1:])
    return dense(rows) > along or (is_unit and dense(rows) == along)


def passes_of(kernel: Kernel) -> list[Pass]:
    passes = fold_passes(kernel, kernel.roots, kernel.parallel, ())
    return passes + [store_pass(kernel, len(kernel.parallel))] * bool(kernel.stores)


def _team(kernel: Kernel, passes: Sequence[Pass], guards: Guards) -> Team:
    """The smallest team that coalesces and fills the device, since a larger one spends longer combining.

    Of 4096 rows of 1000, each gets a warp. Of 8 such rows, each gets a block.
    """
    length, rows = sizes.largest(kernel.volume(each.loops) for each in passes), kernel.volume(kernel.parallel)

    def reaches(size: Size, least: int) -> bool:
        return likely(guards, at_least(size, least))

    scans = any(fold.at for fold in kernel.folds.values())
    if not reaches(length, 16):
        return ALONE
    if lies_across(kernel, passes):
        if scans or (len(passes) <= 2 and reaches(rows, BLOCKS * THREADS)):
            return ALONE
        if not reaches(kernel.extents[kernel.parallel[-1]], 16):
            return Team(64, across=True)
        # Columns that are passed over again must fit in shared memory. The fewest that fill a sector may still do so.
        itemsize = max(item.stored.itemsize for item in kernel.accesses())
        is_tall = len(passes) > 2 and reaches(length * itemsize * WARP, SHARED_LIMIT - (4 << 10))
        return Team(max(THREADS * itemsize // SECTOR, 8) if is_tall else 8, across=True)
    if not (scans or reaches(length, 128)):
        return Team(8)
    is_long = not scans and reaches(length, 512) and (reaches(length, 1025) or not reaches(rows, BLOCKS))
    return Team(THREADS if is_long else WARP)


def schedule(kernel: Kernel, alignment: Alignment, guards: Guards, parameters: Parameters) -> Job:
    """The order of a sum follows from sizes and strides alone. Addresses decide only how elements are fetched."""
    passes = passes_of(kernel)
    team, passes = _team(kernel, passes, guards), [each for each in passes if each.loops]
    varying = [_varying(kernel, each) for each in passes]
    accesses = [
        (item, each.loops[-1])
        for each, numbers in zip(passes, varying)
        for item in (*(kernel.terms[number] for number in numbers), *(() if each.folds else kernel.stores))
        if item in kernel.stores or isinstance(item, Load)
    ]
    is_flat = len(kernel.depths) <= 1 and not any(kernel.opens_loops(n) for numbers in varying for n in numbers)
    is_flat &= team.size > 1 and not any(fold.at for fold in kernel.folds.values())
    lanes, ragged = 1, team.across or kernel.chunks is not None or not kernel.parallel
    if is_flat:
        itemsize = max((item.stored.itemsize for item, _ in accesses), default=WIDEST // 4)
        lanes = min(most_lanes(kernel, itemsize), 4 if team.across else WIDEST)
        if not (ragged or all(alignment.divides(lanes, kernel.extents[each.loops[-1]]) for each in passes)):
            lanes = 1
    wide = [(item, loop) for item, loop in accesses if lanes > 1 and alignment.is_wide(kernel, item, loop, lanes)]

    abstract = parameters.kernel(kernel)
    rows = Rows(abstract, alignment.of(kernel, wide).renamed(kernel, abstract), team, lanes, ragged)
    shared: Size = rows.exchange_bytes
    if is_flat and len({each.loops for each in passes}) == 1:
        *outer, inner = passes[0].loops
        reads = Counter(n for numbers in varying for n in numbers if isinstance(kernel.terms[n], Load))
        keeping = replace(rows, kept=tuple(n for n, count in reads.items() if count > 1 and inner in kernel.free[n]))
        steps = sizes.ceil_divide(kernel.volume(outer) * sizes.ceil_divide(kernel.extents[inner], lanes), team.size)
        if guards.proves(at_least(SHARED_LIMIT, needed := shared + steps * keeping.kept_bytes())):
            rows, shared = keeping, needed
    return Job(rows, parameters.args, sizes.ceil_divide(kernel.volume(kernel.parallel), team.per_block), shared)
