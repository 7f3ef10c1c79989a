"""Cutting a kernel's outer loops into tasks, and choosing how its memory is walked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stridewise.backends.cpu.ir import minimum
from stridewise.backends.cpu.job import Frame, Job, Parameters
from stridewise.backends.cpu.loops import traffic
from stridewise.backends.cpu.loops.nest import TILE, Nest, Range, crosswise_loads
from stridewise.backends.cpu.loops.terms import cost_of
from stridewise.graph import sizes
from stridewise.graph.guards import Guards, at_least
from stridewise.graph.sizes import Size
from stridewise.planner.kernel import Kernel

TASK_COST = 1 << 19  # elements times their cost: about ten microseconds, well above the price of handing a task over
LONGEST_KEPT_ROW = 1 << 15  # beyond this a row's terms are recomputed, so scratch stays within 1 MB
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
    row: Size | None  # room for a row of any pass, if rows are short enough to keep
    block: tuple[int, int] | None  # if some loads are transposed, the largest piece of the last two loops
    streams: Size | None  # if the kernel only writes its results: nonzero when they should bypass the caches

    def emit(self, frame: Frame) -> None:
        loops = self.kernel.parallel
        ranges = task_ranges(frame, [self.kernel.extents[loop] for loop in loops], self.cuts)
        streaming = None if self.streams is None else frame.size(self.streams) != 0
        Nest(frame, self.kernel, dict(zip(loops, ranges)), self.row).emit(streaming, self.block)
        if streaming is not None:
            with frame.k.when(streaming):
                frame.k.fence()

    def __str__(self) -> str:
        kernel = self.kernel
        loops = f"{len(kernel.loops)} loop{'s' * (len(kernel.loops) != 1)}"
        if not any(fold.loops for fold in kernel.folds.values()):
            return f"pointwise, {loops}" + ", transposing in registers" * bool(self.block)
        what = "chunks of a reduction" if kernel.chunks else "reduction"
        return f"{what} in {loops}, vectors {'along rows' if kernel.across is None else 'across results'}"


def schedule(kernel: Kernel, guards: Guards, static: bool) -> Job:
    kernel, block = _with_block(kernel)
    cuts = _cuts(kernel, block)
    passes = [fold.loops[0] for fold in kernel.folds.values() if len(fold.loops) == 1]
    row: Size = 0
    for loop in passes:
        if passes.count(loop) > 1 or loop in kernel.loops:
            row = sizes.maximum(row, kernel.extents[loop])
    keeps = row != 0 and guards.decide(at_least(LONGEST_KEPT_ROW, row))

    parameters = Parameters(static)
    chosen = LoopSchedule(
        parameters.kernel(kernel),
        tuple(Cut(parameters(cut.length), parameters(cut.count)) for cut in cuts),
        parameters(sizes.round_up(row, 64)) if keeps else None,
        block,
        None if (streams := traffic.streaming(kernel)) is None else parameters(streams),
    )
    return Job(chosen, parameters.args, sizes.product(cut.count for cut in cuts))


def _with_block(kernel: Kernel) -> tuple[Kernel, tuple[int, int] | None]:
    """If some loads run along another loop than the stores do, put that loop next to last, and size the blocks."""
    if len(kernel.loops) < 2 or kernel.parallel != kernel.loops or any(f.loops or f.at for f in kernel.folds.values()):
        return kernel, None
    *others, inner = kernel.loops
    outer = max(others, key=lambda loop: len(crosswise_loads(kernel, loop, inner)))
    itemsizes = [load.stored.itemsize for load in crosswise_loads(kernel, outer, inner).values()]
    if not itemsizes or sum(itemsizes) > 32:
        return kernel, None
    rows = 1024 // max(*itemsizes, 4)
    columns = min(max(BLOCK_BYTES // (rows * sum(itemsizes)) // 64 * 64, 64), 512)
    return replace(kernel, loops=(*(loop for loop in others if loop != outer), outer, inner)), (rows, columns)


def _cuts(kernel: Kernel, block: tuple[int, int] | None) -> list[Cut]:
    """From the innermost parallel loop outwards, give a task iterations until it has enough work."""
    loops = kernel.parallel
    cost = cost_of(kernel, range(len(kernel.terms))) + 4 * len(list(kernel.accesses()))
    room = sizes.maximum(TASK_COST // max(cost, 1) // kernel.volume(kernel.used_loops.difference(loops)), 1)
    cuts: list[Cut] = []
    for loop in reversed(loops):
        extent = kernel.extents[loop]
        if block and len(cuts) < 2:
            cuts.append(Cut.evenly(extent, block[1 - len(cuts)], 16 if cuts else 64))
        elif loop == kernel.across:
            cuts.append(Cut.evenly(extent, sizes.maximum(room, TILE), 64))
        else:
            cuts.append(
                Cut.of(extent, sizes.round_up(room, 256) if loop == kernel.loops[-1] and not kernel.folds else room)
            )
        room = sizes.maximum(room // sizes.minimum(extent, cuts[-1].length), 1)
    return cuts[::-1]
