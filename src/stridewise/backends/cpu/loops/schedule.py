"""Cutting a kernel's outer loops into tasks, and choosing how its memory is walked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from stridewise.backends.cpu.job import Frame, Job
from stridewise.backends.cpu.loops import traffic
from stridewise.backends.cpu.loops.access import is_quick
from stridewise.backends.cpu.loops.choices import cost_of
from stridewise.backends.cpu.loops.nest import LoopEmitter, RowRoom
from stridewise.backends.cpu.loops.tiles import Range, Tiling, is_crosswise
from stridewise.backends.cpu.tuning import KEPT_COLUMN, KEPT_ROW, NARROW, TUNING
from stridewise.backends.parameters import Parameters
from stridewise.codegen import minimum
from stridewise.loopir.kernel import Kernel, Load
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Size, Symbol
from stridewise.symbolic.varying import varies

TASK_COST = 1 << 19  # elements times their cost: about ten microseconds, well above the price of handing a task over
SHARE = 1 << 14  # elements that earn a core of their own, in a plan of several kernels
KEPT_BYTES = 24, 8, 4  # of scratch for each element of a row: the first that fits. Other terms are recomputed
NARROW_TILE = 128  # iterations, so that a few tile buffers stay in the first-level cache
BLOCK_SIDE = 128  # elements, of the squares that are transposed under a fold
PICKED_ROWS, PICKED_COLUMNS = 64, 4096  # in a tile of columns that are gathered
BLOCK_BYTES = 1 << 19  # of transposed operands: they stay in the second-level cache


@dataclass(frozen=True)
class Cut:
    """A loop in `count` pieces of `length`; the last may be shorter."""

    length: Size
    count: Size

    @staticmethod
    def of(extent: Size, length: Size) -> Cut:
        return Cut(length, sizes.ceil_divide(extent, length))

    @staticmethod
    def evenly(extent: Size, longest: Size, multiple: int) -> Cut:
        length = sizes.round_up(sizes.ceil_divide(extent, sizes.ceil_divide(extent, longest)), multiple)
        return Cut.of(extent, length)


def task_ranges(frame: Frame, extents: Sequence[Size], cuts: Sequence[Cut]) -> list[Range]:
    """This task's piece of each loop. Tasks are numbered with the last loop running fastest."""
    ranges, rest = [], frame.task
    for place, (extent, cut) in reversed(list(enumerate(zip(extents, cuts)))):
        piece = rest
        if place:
            count = frame.size(cut.count)
            piece, rest = rest.remainder(count), rest.quotient(count)
        length = frame.size(cut.length)
        ranges.append((start := piece * length, minimum(start + length, frame.size(extent))))
    return ranges[::-1]


@dataclass(frozen=True)
class LoopSchedule:
    kernel: Kernel
    cuts: tuple[Cut, ...]  # of the parallel loops
    row: RowRoom
    tiling: Tiling
    streams: Size | None  # from here on, what makes a `traffic.Policy`
    misses: Size | None
    prefetches: bool
    overruns: bool

    def emit(self, frame: Frame) -> None:
        loops = self.kernel.parallel
        ranges = task_ranges(frame, [self.kernel.extents[loop] for loop in loops], self.cuts)
        streams, misses = (None if x is None else frame.size(x) != 0 for x in (self.streams, self.misses))
        policy = traffic.Policy(streams, misses, self.prefetches, self.overruns)
        LoopEmitter(frame, self.kernel, dict(zip(loops, ranges)), self.tiling, self.row, policy).emit()
        if streams is not None:
            with frame.k.when(streams):
                frame.k.fence()

    def __str__(self) -> str:
        kernel = self.kernel
        loops = f"{len(kernel.loops)} loop{'s' * (len(kernel.loops) != 1)}"
        turned = (is_crosswise(x, down, kernel.across) for x in kernel.accesses() for down in self.tiling.down)
        loops += ", transposing in registers" * any(turned)
        if not any(fold.loops for fold in kernel.folds.values()):
            return f"pointwise, {loops}"
        what = "chunks of a reduction" if kernel.chunks else "reduction"
        return f"{what} in {loops}, vectors {'along rows' if kernel.across is None else 'across results'}"


def schedule(kernel: Kernel, guards: Guards, static: bool, team: int = 0, table: Size = 0) -> Job:
    """A `team` is given if the plan has other kernels: it is the number of cores that will share them all.

    `table` is the bytes of the largest array from which it gathers rows.
    """
    repeated = _repeated_loops(kernel)
    row: Size = 0
    for loop in repeated:
        row = sizes.maximum(row, kernel.extents[loop])
    kernel, tiling = _tiled(kernel)
    if repeated and kernel.across is not None and not tiling.down and guards.decide(at_least(KEPT_COLUMN, row)):
        tiling = Tiling(NARROW_TILE, repeated, KEPT_COLUMN)
    cuts = _cuts(kernel, tiling, team)
    fitting = (nbytes for nbytes in KEPT_BYTES if guards.decide(at_least(4 * KEPT_ROW // nbytes, row)))
    kept = next(fitting, 0) if repeated and kernel.across is None else 0

    parameters = Parameters(static)
    chosen = LoopSchedule(
        parameters.kernel(kernel, shares_bases=True),
        tuple(Cut(parameters(cut.length), parameters(cut.count)) for cut in cuts),
        RowRoom(repeated, parameters(sizes.round_up(row, 64)), kept) if kept else RowRoom(),
        tiling,
        None if (streams := traffic.streaming(kernel)) is None else parameters(streams),
        None if table == 0 else parameters(table // traffic.NEAR_BYTES),
        traffic.wants_prefetches(kernel),
        traffic.may_overrun(kernel),
    )
    return Job(chosen, parameters.args, reduce(_times, [1, *(cut.count for cut in cuts)]))


def _times(a: Size, b: Size) -> Size:
    """Multiplied out, a product of n counts such as ``k // 8 + 1`` would have 2**n terms."""
    return a * b if len(sizes.terms_of(a)) < 8 or varies(a) else Symbol("tasks", 1, a).size * b


def _repeated_loops(kernel: Kernel) -> tuple[int, ...]:
    """The loops of folds that a later pass goes over again."""
    passes = {number: fold.loops for number, fold in kernel.folds.items() if len(fold.loops) == 1}
    again = {
        loops[0]
        for number, loops in passes.items()
        if loops[0] in kernel.loops or any(passes.get(n) == loops for n in kernel.cone(kernel.folds[number].args))
    }
    return tuple(sorted(again - {kernel.chunks and kernel.chunks.inner}))


def _tiled(kernel: Kernel) -> tuple[Kernel, Tiling]:
    """If some loads run along another loop than the stores do, go down that one inside tiles of the stores' loop.

    In ``a + b.T``, each element of `b` would otherwise bring in a cache line of its own. A tile is as tall as 1 KB of
    those loads, which is enough for the hardware to prefetch, and as wide as the second-level cache then allows.
    """
    if kernel.narrow and kernel.across is not None:
        return kernel, Tiling(NARROW_TILE, kernel.narrow, NARROW)
    if kernel.blocked:
        return kernel, Tiling(BLOCK_SIDE, kernel.blocked, BLOCK_SIDE)
    if kernel.scalar:
        return kernel, Tiling()
    if _folds_in_cache(kernel):
        return kernel, Tiling(2 * NARROW_TILE)
    if len(kernel.loops) < 2 or kernel.parallel != kernel.loops or any(f.loops or f.at for f in kernel.folds.values()):
        return kernel, Tiling()
    *others, across = kernel.loops
    loads = [term for term in kernel.terms if isinstance(term, Load)]
    itemsizes = {down: [x.stored.itemsize for x in loads if is_crosswise(x, down, across)] for down in others}
    down = max(others, key=lambda loop: len(itemsizes[loop]))
    picking = [loop for loop in others if any(_picks_columns(kernel, x, loop, across) for x in loads)]
    if any(len(store.args) > 1 for store in kernel.stores):
        return kernel, Tiling()
    if 0 < sum(itemsizes[down]) <= 32:
        height = 1024 // max(*itemsizes[down], 4)
        width = min(max(BLOCK_BYTES // (height * sum(itemsizes[down])) // 64 * 64, 64), 512)
    elif picking and not sum(itemsizes[down]):
        down, height, width = picking[-1], PICKED_COLUMNS, PICKED_ROWS
    else:
        return kernel, Tiling()
    loops = (*(loop for loop in others if loop != down), across, down)
    return replace(kernel, loops=loops, across=across), Tiling(width, (down,), height)


def _picks_columns(kernel: Kernel, load: Load, down: int, across: int) -> bool:
    """As ``x[:, ids]`` does, whose result lies by columns. A few rows of `x` at a time stay in the cache."""
    chosen_by = kernel.free[load.args[0]] if load.args else frozenset()
    return down in chosen_by and across not in chosen_by and not is_quick(load.at.stride(across), load.stored.itemsize)


def _folds_in_cache(kernel: Kernel) -> bool:
    """Whether no fold across a tile reads rows of it. Only those need wide tiles, and narrow ones make more tasks.

    ``x.sum(axis=0)`` streams rows. The distances from many points to a few centres read each point once.
    """
    folded = {loop for fold in kernel.folds.values() for loop in fold.loops}
    loads = (free for term, free in zip(kernel.terms, kernel.free) if isinstance(term, Load))
    return bool(folded) and kernel.across is not None and not any(kernel.across in x and x & folded for x in loads)


def _shares(elements: Size, cost: Size, team: int) -> Size:
    """How many tasks a kernel has, in a plan of several.

    What one kernel leaves in a core's cache should meet that core again, since moving it costs more than a cheap pass.
    So cheap kernels are cut by their size alone, in equal shares, and too few for any to be worth stealing.
    Arrays that outgrow the caches leave nothing there, and are cut as finely as they would be alone.
    """
    worth_moving = cost // (8 * TASK_COST)
    few = sizes.minimum(sizes.maximum(elements // SHARE, worth_moving), team)
    fine = sizes.minimum(elements // TUNING.cached, 1) * (cost // TASK_COST)
    return sizes.maximum(sizes.maximum(few, 1), sizes.maximum(worth_moving, fine) // team * team)


def _cuts(kernel: Kernel, tiling: Tiling, team: int) -> list[Cut]:
    """A task has at least a tile. From the innermost parallel loop outwards, it gains iterations until it has work.

    Small tasks balance the threads, and each costs an atomic add. ``x + y`` takes 27,000 elements at a time, and a
    softmax of rows of 1,000 takes a dozen rows.
    """
    loops = kernel.parallel
    cost = cost_of(kernel, range(len(kernel.terms))) + 4 * len(list(kernel.accesses()))
    work = max(cost, 1) * kernel.iterations(of_one=loops)
    tile = sizes.minimum(tiling.width, kernel.extents[kernel.across]) if kernel.across in loops else 1
    room = sizes.maximum(TASK_COST // (work * tile), 1)
    if team:
        results = kernel.volume(loops)
        room = sizes.ceil_divide(results, _shares(kernel.iterations(), results * work, team) * tile)
    cuts: list[Cut] = []
    for loop in reversed(loops):
        extent = kernel.extents[loop]
        if loop in tiling.down:
            cut = Cut.of(extent, extent) if loop in kernel.narrow else Cut.evenly(extent, tiling.height, 16)
        elif loop == kernel.across:
            cut = Cut.evenly(extent, room := room * tile, 64)
        else:
            cut = Cut.of(extent, sizes.round_up(room, 256) if loop == kernel.loops[-1] and not kernel.folds else room)
        cuts.append(cut)
        room = sizes.ceil_divide(room, sizes.minimum(extent, cut.length))
    return cuts[::-1]
