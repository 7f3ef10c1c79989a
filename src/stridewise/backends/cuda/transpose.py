"""Pointwise kernels that read along one loop and write along another. Tiles turn round in shared memory."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from stridewise.backends.cuda.alignment import Aligned, Alignment
from stridewise.backends.cuda.builder import SHARED_LIMIT, THREADS, WARP, KernelBuilder, ceil_divided, divided
from stridewise.backends.cuda.job import Job
from stridewise.backends.cuda.terms import Lanes, Point, TermEmitter
from stridewise.backends.parameters import Parameters
from stridewise.codegen import Vec, minimum
from stridewise.codegen.convert import carrier, decode
from stridewise.loopir.kernel import SHORT, Kernel, Load
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Size

TILE = 4 * THREADS  # elements
NARROW = 4  # the side of a tile along a short loop, such as the one over a pixel's channels
ITEM = 8  # bytes that each element of a tile has room for


@dataclass(frozen=True)
class Tiles:
    """A block reads the `turned` loads with its threads along the loop `down`, and does the rest along `across`."""

    kernel: Kernel
    aligned: Aligned
    down: int
    across: int
    height: int
    turned: tuple[int, ...]

    @property
    def width(self) -> int:
        return TILE // self.height

    @property
    def room(self) -> int:
        """For one load. Rows are an element longer than they need be, so that a column lies in 32 different banks."""
        return self.height * (self.width + 1)

    def emit(self, k: KernelBuilder) -> None:
        kernel, terms = self.kernel, TermEmitter(k, self.kernel, self.aligned)
        rows, columns = (terms.extent(loop, Point()) for loop in (self.down, self.across))
        rest, left = divided(k.block, ceil_divided(columns, self.width))
        rest, top = divided(rest, ceil_divided(rows, self.height))
        top, left = top * self.height, left * self.width
        outer = terms.digits(rest, [loop for loop in kernel.loops if loop not in (self.down, self.across)], Point())

        def place(number: int, row: Vec, column: Vec) -> Vec:
            start = self.turned.index(number) * self.room * ITEM
            return (row * (self.width + 1) + column) * kernel.terms[number].dtype.itemsize + start

        cells = [divided(k.thread + start, self.height)[::-1] for start in range(0, TILE, THREADS)]
        inside = [(minimum(top + row, rows - 1), minimum(left + column, columns - 1)) for row, column in cells]
        lanes = Lanes([Point(outer | {self.down: row, self.across: column}) for row, column in inside])
        for number, raws in [(number, terms.load(number, lanes)) for number in self.turned]:
            for cell, raw in zip(cells, raws):
                k.write_shared(raw, place(number, *cell))
        k.sync_block()
        with k.loop(k.thread, TILE, THREADS) as flat:
            row, column = divided(flat, self.width)
            with k.when((top + row < rows) & (left + column < columns)):
                point = Point(outer | {self.down: top + row, self.across: left + column})
                for number in self.turned:
                    load = kernel.terms[number]
                    assert isinstance(load, Load)
                    raw = k.read_shared(place(number, row, column), carrier(load.stored))
                    point.values[number] = [decode(raw, load.stored)]
                terms.store(Lanes([point]))

    def __str__(self) -> str:
        return f"transposing, in tiles of {self.height} x {self.width} in shared memory"


def is_dense(stride: Size, itemsize: int) -> bool:
    """Whether neighbours along a loop share sectors. Such small steps are part of a layout's class."""
    return isinstance(stride, int) and 0 < abs(stride) <= SHORT * itemsize


def schedule(kernel: Kernel, alignment: Alignment, guards: Guards, parameters: Parameters) -> Job | None:
    """None if no load would gain."""
    if len(kernel.loops) < 2:
        return None
    across = kernel.loops[-1]
    wanted: dict[int, list[int]] = defaultdict(list)
    for number, term in enumerate(kernel.terms):
        if isinstance(term, Load) and not term.args and term.at.stride(across) != 0:
            steps = {loop: abs(guards.value(s)) for loop, s in term.at.strides if is_dense(s, term.stored.itemsize)}
            if steps and (fastest := min(steps, key=steps.__getitem__)) != across:
                wanted[fastest].append(number)
    if not wanted:
        return None
    down, turned = max(wanted.items(), key=lambda item: len(item[1]))
    is_low, is_narrow = (guards.decide(at_least(2 * NARROW, kernel.extents[loop])) for loop in (down, across))
    if is_low and is_narrow:  # a warp covers all of so small a matrix anyway
        return None
    height = NARROW if is_low else TILE // NARROW if is_narrow else WARP
    room = (TILE + height) * ITEM
    turned = turned[: SHARED_LIMIT // room]
    abstract = parameters.kernel(kernel)
    tiles = Tiles(abstract, alignment.of(kernel).renamed(kernel, abstract), down, across, height, tuple(turned))
    blocks = kernel.volume(loop for loop in kernel.loops if loop not in (down, across))
    blocks *= sizes.ceil_divide(kernel.extents[down], height) * sizes.ceil_divide(kernel.extents[across], tiles.width)
    return Job(tiles, parameters.args, blocks, len(turned) * room)
