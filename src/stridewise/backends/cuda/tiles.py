"""Pointwise kernels in which a block takes a rectangle of two loops: transposes, and stencils."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from stridewise.backends.cuda.alignment import Aligned, Alignment
from stridewise.backends.cuda.builder import SHARED_LIMIT, THREADS, KernelBuilder, ceil_divided, divided
from stridewise.backends.cuda.job import Job
from stridewise.backends.cuda.terms import Lanes, Point, TermEmitter
from stridewise.backends.cuda.tuning import is_dense, likely, most_lanes
from stridewise.backends.parameters import Parameters
from stridewise.codegen import Vec, minimum, where
from stridewise.codegen.convert import carrier, decode
from stridewise.loopir.kernel import Kernel, Load
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least

NARROW = 4  # the side of a tile along a short loop, such as the one over a pixel's channels


@dataclass(frozen=True)
class Tiles:
    """A block's threads lie along the loop `across`. They read the `turned` loads along `down`, into shared memory."""

    kernel: Kernel
    aligned: Aligned
    down: int
    across: int
    height: int
    width: int
    turned: tuple[int, ...]

    def room(self, count: int) -> int:
        """The shared memory of the first few turned loads."""
        return _room(self.kernel, self.turned[:count], self.height, self.width)

    def _place(self, number: int, row: Vec, column: Vec) -> Vec:
        size = self.kernel.terms[number].dtype.itemsize
        return (row * (self.width + 1) + column) * size + self.room(self.turned.index(number))

    def emit(self, k: KernelBuilder) -> None:
        kernel, terms = self.kernel, TermEmitter(k, self.kernel, self.aligned)
        rows, columns = (terms.extent(loop, Point()) for loop in (self.down, self.across))
        rest, left = divided(k.block, ceil_divided(columns, self.width))
        rest, top = divided(rest, ceil_divided(rows, self.height))
        top, left = top * self.height, left * self.width
        height, width = minimum(rows - top, self.height), minimum(columns - left, self.width)
        outer = terms.digits(rest, [loop for loop in kernel.loops if loop not in (self.down, self.across)], Point())

        def at(row: Vec, column: Vec) -> Point:
            return Point(outer | {self.down: top + row, self.across: left + column})

        if self.turned:
            first, row = divided(k.thread, self.height)
            cells = [(row, first + step) for step in range(0, self.width, THREADS // self.height)]
            with k.when(row < height):
                lanes = Lanes([at(row, minimum(column, width - 1)) for row, column in cells])
                for number, raws in [(number, terms.load(number, lanes)) for number in self.turned]:
                    for cell, raw in zip(cells, raws):
                        k.write_shared(raw, self._place(number, *cell))
            k.sync_block()

        first, column = divided(k.thread, self.width)
        step, count = THREADS // self.width, most_lanes(kernel, 4)
        with k.when(column < width), k.loop(first, height, step * count) as start:
            # A lane that is past the end does the first one's work again.
            mine = [where(start + lane * step < height, start + lane * step, start) for lane in range(count)]
            points = [at(row, column) for row in mine]
            for number in self.turned:
                load = kernel.terms[number]
                assert isinstance(load, Load)
                for row, point in zip(mine, points):
                    raw = k.read_shared(self._place(number, row, column), carrier(load.stored))
                    point.values[number] = [decode(raw, load.stored)]
            terms.store(Lanes(points))

    def __str__(self) -> str:
        tiles = f"in tiles of {self.height} x {self.width}"
        return f"transposing, {tiles} in shared memory" if self.turned else f"pointwise, {tiles}"


def _room(kernel: Kernel, turned: tuple[int, ...], height: int, width: int) -> int:
    """Rows are an element longer than they need be, so that a column lies in different banks."""
    return sum(-(-height * (width + 1) * kernel.terms[number].dtype.itemsize // 8) * 8 for number in turned)


def _turned(kernel: Kernel, guards: Guards) -> tuple[int, tuple[int, ...]] | None:
    """The loop along which most loads lie, of those that do not lie along the stores; and these loads."""
    across = kernel.loops[-1]
    wanted: dict[int, list[int]] = defaultdict(list)
    for number, term in enumerate(kernel.terms):
        if isinstance(term, Load) and not term.args and term.at.stride(across) != 0:
            steps = {loop: abs(guards.value(s)) for loop, s in term.at.strides if is_dense(s, term.stored.itemsize)}
            if steps and (fastest := min(steps, key=steps.__getitem__)) != across:
                wanted[fastest].append(number)
    return max(((loop, tuple(numbers)) for loop, numbers in wanted.items()), key=lambda x: len(x[1]), default=None)


def _reads_rows_again(kernel: Kernel) -> bool:
    """Whether two loads are whole rows apart in one array, as in ``u[:-2] + u[2:]``. In a tile, they share a cache."""
    loads = [term.at for term in kernel.terms if isinstance(term, Load) and not term.args]
    starts = {(at.base, at.strides) for at in loads}
    below = ((at.base + rows * at.stride(kernel.loops[-2]), at) for at in loads for rows in (1, 2))
    return any(base != at.base and (base, at.strides) in starts for base, at in below)


def schedule(kernel: Kernel, alignment: Alignment, guards: Guards, parameters: Parameters) -> Job | None:
    """None if tiles would gain nothing. A wide tile wastes less of the sectors at its edges."""
    if len(kernel.loops) < 2:
        return None
    across = kernel.loops[-1]
    down, turned = _turned(kernel, guards) or (kernel.loops[-2], ())

    def reaches(height: int, width: int) -> bool:
        return likely(guards, at_least(kernel.extents[down], height) & at_least(kernel.extents[across], width))

    if not turned:
        shape = (32, 128) if _reads_rows_again(kernel) and reaches(32, 96) else None
    elif reaches(48, 48) and _room(kernel, turned, 64, 64) <= SHARED_LIMIT:
        shape = 64, 64
    elif reaches(2 * NARROW + 1, 2 * NARROW + 1):
        shape = 32, 32
    else:  # a warp covers all of a matrix that is small both ways
        shape = (NARROW, THREADS) if reaches(1, 32) else (THREADS, NARROW) if reaches(32, 1) else None
    if shape is None:
        return None
    while _room(kernel, turned, *shape) > SHARED_LIMIT:
        turned = turned[:-1]
    abstract = parameters.kernel(kernel)
    tiles = Tiles(abstract, alignment.of(kernel).renamed(kernel, abstract), down, across, *shape, turned)
    blocks = kernel.volume(loop for loop in kernel.loops if loop not in (down, across))
    blocks *= sizes.ceil_divide(kernel.extents[down], shape[0]) * sizes.ceil_divide(kernel.extents[across], shape[1])
    return Job(tiles, parameters.args, blocks, tiles.room(len(turned)))
