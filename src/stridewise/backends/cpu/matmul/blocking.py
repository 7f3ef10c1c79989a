"""Cutting a product into tasks for threads, and blocks for caches. No size lets a thread's scratch pass 8 MB."""

from __future__ import annotations

from math import lcm
from typing import NamedTuple

from stridewise.backends.cpu.loops.schedule import Cut
from stridewise.backends.cpu.loops.transpose import SIDE
from stridewise.backends.cpu.matmul.forms import TILE_ROWS, Dots, Form, Panels, Windows
from stridewise.backends.cpu.matmul.product import NO_LOOP, Product
from stridewise.codegen.target import Target
from stridewise.symbolic.guards import Condition, at_least
from stridewise.symbolic.sizes import Size, ceil_divide, maximum, minimum, round_up

TASK_WORK = 1 << 19  # products of words: some microseconds
READING_ROWS = 8  # reading B costs about as much as multiplying it by this many rows
STREAMING_ROWS = 24  # or this many, if it comes from memory and is used at once
SMALL = 128  # the longest axis of a product that is not cut at all
TALLEST = 1536  # rows in a task
KEPT_BYTES = 3 << 20  # of a task's sums, between one block of K and the next
PACKED_A_BYTES = 3 << 19
FEW_SUMS_BYTES = 1 << 14  # of the sums of a few rows, which stay in the first-level cache
RUN_BYTES = 2048  # of a row of a block of B, or of its results: enough for the hardware to prefetch
EPILOGUE_BYTES = 256  # of sums in a row: few enough that their stores drain while the next tile is multiplied
LARGEST_SQUARE = 384  # of a task of a symmetric product
TURNED_ROWS = 128  # at most, so that packed A stays near the second-level cache
TURNED_DEPTH_BYTES = 8192  # so that B's rows are mostly read whole, one after another
TURNED_COLUMNS = 48  # whole tiles, and whole squares to transpose


class Blocking(NamedTuple):
    cuts: list[Cut]  # of the batch, the rows and the columns
    depth: Cut  # it decides the order of each sum, so it never depends on the cores
    columns: Size  # in a block of B
    height: int  # the rows that are multiplied at once
    width: int | None  # and the columns, if not the whole block
    mirrors: bool = False  # whether tasks above the diagonal do the work of those below it


def is_small(product: Product) -> Condition:
    axes = product.batch, product.a.axis, product.b.axis, product.depth
    condition = at_least(TASK_WORK, product.batch.size * product.a.axis.size * product.b.axis.size * product.depth.size)
    for axis in axes:
        condition &= at_least(SMALL, axis.size)
    return condition


def small(product: Product, target: Target) -> Blocking:
    """Constants: working out cuts on each call would take as long as the product."""
    whole, arithmetic = Cut(SMALL, 1), product.arithmetic
    return Blocking([whole] * 3, whole, SMALL, arithmetic.tiles(target).rows, EPILOGUE_BYTES // arithmetic.size)


def in_panels(product: Product, target: Target, cores: int, form: type[Form]) -> Blocking:
    """Each task packs for itself, so the cuts fall first where that repeats least."""
    rows, words, arithmetic = product.a.axis.size, product.depth.size, product.arithmetic
    tiles, size, panel = arithmetic.tiles(target), arithmetic.size, max(arithmetic.panel(target), SIDE)
    tallest: Size
    widest: Size
    depth = Cut.evenly(words, tiles.depth_bytes // size, form.depth_multiple)
    if issubclass(form, Windows):
        batches, wanted = _batches(product, cores, 4)
        tallest, widest = TALLEST, _block_columns(product, target, depth)
    elif product.lies_in_rows(product.a) and not form.rounds_a:
        batches, wanted = _batches(product, cores, 8)
        tallest, widest = TALLEST, KEPT_BYTES // TALLEST // size
    else:  # every cut repeats some packing, so make few
        batches, wanted = _batches(product, cores, 1 if product.batch.inner == NO_LOOP else 2)
        tallest, widest = maximum(minimum(PACKED_A_BYTES // size // words, TALLEST), TALLEST // 4), 4096 // size
        tallest = minimum(tallest, 4 * product.b.axis.size + 16 * tiles.rows)  # with a narrow B, keep packed A in cache
    # A shallow B is quick to pack again, and wide pieces write their results in long runs.
    tallest = minimum(tallest, 2 * arithmetic.group * words + 16 * tiles.rows)
    down = ceil_divide(rows, tallest)
    across = _cut(product.b.axis.size, ceil_divide(wanted, down), widest, panel)
    down = maximum(down, ceil_divide(minimum(wanted, 2 * cores), across.count))
    team = ceil_divide(minimum(wanted, cores), across.count)
    down = ceil_divide(down, team) * team  # so that no core is left with one piece more than the others
    cuts = [batches, _cut(rows, minimum(down, ceil_divide(rows, 4 * tiles.rows)), tallest, tiles.rows), across]
    columns = minimum(_block_columns(product, target, depth), across.length)
    return Blocking(cuts, depth, columns, tiles.rows, EPILOGUE_BYTES // size)


def mirrored(product: Product, target: Target, cores: int) -> Blocking:
    """Square tasks: small ones do less twice on the diagonal, and large ones pack less often."""
    plain, side = in_panels(product, target, cores, Panels), product.a.axis.size
    multiple = lcm(plain.height, product.arithmetic.panel(target), SIDE)
    squares = Cut.evenly(side, minimum(maximum(side // 5, 96), LARGEST_SQUARE), multiple)
    columns = minimum(_block_columns(product, target, plain.depth), squares.length)
    return plain._replace(cuts=[Cut(1, product.batch.size), squares, squares], columns=columns, mirrors=True)


def turned(product: Product, target: Target, cores: int) -> Blocking:
    """Each task packs all of A."""
    rows, arithmetic = product.a.axis.size, product.arithmetic
    batches, wanted = _batches(product, cores, 2)
    across = _cut(product.b.axis.size, wanted, KEPT_BYTES // arithmetic.size // TURNED_ROWS, TURNED_COLUMNS)
    depth = Cut.evenly(product.depth.size, TURNED_DEPTH_BYTES // arithmetic.size, SIDE)
    height = arithmetic.panel(target)
    return Blocking([batches, Cut.evenly(rows, rows, height), across], depth, TURNED_COLUMNS, height, None)


def unpacked(product: Product, target: Target, cores: int, form: type[Form], height: int) -> Blocking:
    """All the rows at once, and there are at most `height`."""
    arithmetic, size, dots = product.arithmetic, product.arithmetic.size, issubclass(form, Dots)
    batches, wanted = _batches(product, cores, 2 if dots else 1, STREAMING_ROWS)  # a stream is quicker when it is long
    multiple = SIDE if dots else max(arithmetic.panel(target), SIDE)
    # A task more would keep one core at work alone: 20,000 columns are 6 tasks for 2 cores, and not 5.
    widest = FEW_SUMS_BYTES // size
    pieces = round_up(ceil_divide(product.b.axis.size, widest), cores)
    is_long = minimum(product.b.axis.size // widest, 1)
    across = _cut(product.b.axis.size, maximum(wanted, is_long * pieces), widest, multiple)
    # Whole rows of B are the easiest to prefetch, so K is cut only when A would outgrow the caches.
    depth_bytes = max(4 * arithmetic.tiles(target).depth_bytes, (1 << 17) // height)
    depth = Cut.evenly(product.depth.size, depth_bytes // size, form.depth_multiple)
    columns = minimum(FEW_SUMS_BYTES // size // min(height, TILE_ROWS), across.length)
    return Blocking([batches, Cut(product.a.axis.size, 1), across], depth, columns, height, None)


def _block_columns(product: Product, target: Target, depth: Cut) -> Size:
    arithmetic = product.arithmetic
    panel = max(arithmetic.panel(target), SIDE)
    longest = RUN_BYTES // arithmetic.group  # narrow integers are used up sooner, so their block must be nearer
    row_bytes = minimum(arithmetic.tiles(target).block_bytes // depth.length, longest)
    return row_bytes // (arithmetic.size * panel) * panel


def _batches(product: Product, cores: int, tasks_per_core: int, reading: int = READING_ROWS) -> tuple[Cut, Size]:
    """The batch in pieces, and how many tasks should share each of its products."""
    batch = product.batch.size
    work = batch * (product.a.axis.size + reading) * product.b.axis.size * product.depth.size
    wanted = maximum(minimum(work // TASK_WORK, tasks_per_core * cores), 1) if cores > 1 else 1
    return Cut.of(batch, maximum(batch // (4 * wanted), 1)), ceil_divide(wanted, batch)


def _cut(extent: Size, pieces: Size, longest: Size, multiple: int) -> Cut:
    return Cut.evenly(extent, minimum(ceil_divide(extent, pieces), longest), multiple)
