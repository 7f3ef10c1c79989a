"""Choosing a form for a product, its blocks, and its tasks."""

from __future__ import annotations

from dataclasses import replace

from stridewise.backends.cpu.job import Job, Parameters
from stridewise.backends.cpu.loops import schedule as loops
from stridewise.backends.cpu.loops.schedule import Cut
from stridewise.backends.cpu.loops.transpose import SIDE
from stridewise.backends.cpu.matmul.forms import Dots, Form, Panels, ReadyPanels, Streams
from stridewise.backends.cpu.matmul.nest import ProductSchedule
from stridewise.backends.cpu.matmul.product import NO_LOOP, Product
from stridewise.backends.cpu.runtime import threads
from stridewise.backends.cpu.target import Target
from stridewise.graph.guards import Guards, at_least, equal
from stridewise.graph.sizes import Size, ceil_divide, maximum, minimum, round_up
from stridewise.layout.dtypes import BOOL
from stridewise.planner.kernel import SHORT, Apply, Kernel, with_args
from stridewise.planner.loops import arrange

FEW_ROWS = 16  # the most rows for which B is not worth packing
TASK_WORK = 1 << 19  # products of words: some microseconds
EPILOGUE_BYTES = 256  # of sums in a row: few enough that their stores drain while the next tile is multiplied
READING_ROWS = 8  # reading B costs about as much as multiplying it by this many rows


def schedule(kernel: Kernel, guards: Guards, static: bool, target: Target) -> Job:
    [fold] = kernel.folds.values()
    if not fold.loops or fold.dtype == BOOL:
        return _as_reduction(kernel, guards, static)
    product = Product.of(kernel, target, guards)
    rows, columns, depth = product.a.axis.size, product.b.axis.size, kernel.volume(fold.loops)
    tiny = at_least(SHORT, maximum(rows if kernel.chunks else depth, columns))
    if product.b.axis.inner == NO_LOOP or guards.decide(tiny):
        return _as_reduction(kernel, guards, static)
    if guards.decide(at_least(SHORT, columns) & at_least(rows, 4 * SIDE) & at_least(depth, 2 * SIDE)):
        product = Product.of(kernel, target, guards, swap=True)  # a few columns are a few rows of the transpose
    return _job(product, _form(product, guards, target), guards, static, target)


def _as_reduction(kernel: Kernel, guards: Guards, static: bool) -> Job:
    """A product with no matrix in it, or only tiny ones, is better as a plain sum: short loops are then unrolled."""
    [(number, fold)] = kernel.folds.items()

    def moved(args: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(arg + (arg >= number) for arg in args)

    terms = (
        *kernel.terms[:number],
        Apply(fold.dtype, "multiply", fold.args),
        replace(fold, op="add", args=(number,)),
        *(with_args(term, moved(term.args)) for term in kernel.terms[number + 1 :]),
    )
    stores = tuple(replace(store, args=moved(store.args)) for store in kernel.stores)
    [arranged], _ = arrange(replace(kernel, terms=terms, stores=stores), (), guards)
    return loops.schedule(arranged, guards, static)


def _form(product: Product, guards: Guards, target: Target) -> type[Form]:
    b, rows, width = product.b, product.a.axis.size, product.arithmetic.panel(target)
    if b.along_depth:
        few = at_least(FEW_ROWS, rows) & at_least(product.depth.extents[-1], rows + rows)
        return Dots if guards.decide(few) else Panels
    if (load := product.plain_load(b)) and len(b.axis.loops) == 2:
        ready = (
            equal(b.axis.extents[1], width),
            equal(load.at.stride(product.depth.inner), width * load.stored.itemsize),
        )
        if all(map(guards.decide, ready)):
            return ReadyPanels
    narrow = at_least(FEW_ROWS, rows) & at_least(4 * width, b.axis.size)
    return Streams if guards.decide(at_least(FEW_ROWS // 2, rows)) or guards.decide(narrow) else Panels


def _job(product: Product, form: type[Form], guards: Guards, static: bool, target: Target) -> Job:
    arithmetic, size = product.arithmetic, product.arithmetic.total.itemsize
    tiles, tiled, dots = arithmetic.tiles(target), issubclass(form, Panels), issubclass(form, Dots)
    panel = round_up(arithmetic.panel(target), SIDE) if not dots else SIDE
    packs_a = dots or not (product.a.along_depth and product.plain_load(product.a) and len(product.a.axis.loops) == 1)

    depth = Cut.evenly(product.depth.size, tiles.depth_bytes // size * (1 if tiled else 4), form.depth_multiple)
    if tiled:
        height, columns = tiles.rows, minimum(tiles.block_bytes // (size * panel) // depth.length, 8) * panel
    else:
        height = next((n for n in (1, 2) if guards.decide(at_least(n, product.a.axis.size))), FEW_ROWS)
        columns = 16384 // size // min(height, 4)
    cuts = _cuts(product, packs_a, tiled, height, panel)

    parameter = Parameters(static)
    columns = parameter(minimum(columns, cuts[2].length))
    chosen = ProductSchedule(
        product.abstracted(parameter.kernel(product.kernel), parameter),
        form,
        packs_a,
        tuple(Cut(parameter(cut.length), parameter(cut.count)) for cut in cuts),
        parameter(depth.length),
        columns,
        height,
        EPILOGUE_BYTES // size if tiled else columns,
        tiles.vectors if tiled else 1,
        parameter(round_up(cuts[1].length, SIDE) + SIDE),
        parameter(minimum(depth.count - 1, 1)),
    )
    return Job(chosen, parameter.args, cuts[0].count * cuts[1].count * cuts[2].count)


def _cuts(product: Product, packs_a: bool, tiled: bool, height: int, panel: Size) -> list[Cut]:
    """Of the batch, the rows and the columns. Each task packs for itself, so cut first where that repeats least.

    The longest pieces bound the scratch: under 4 MB of sums, 2 MB of A and 1 MB of B.
    """
    batch, rows, columns = product.batch.size, product.a.axis.size, product.b.axis.size
    size, cores = product.arithmetic.total.itemsize, threads.default_count()
    work = batch * (rows + READING_ROWS) * columns * product.depth.size
    wanted = maximum(minimum(work // TASK_WORK, cores * (2 if packs_a == tiled else 8)), 1)
    batches = Cut.of(batch, maximum(batch // (4 * wanted), 1))
    wanted = ceil_divide(wanted, batch)
    tallest, widest = (384, 4096 // size) if packs_a else (1536, 2048 // size)
    widest = widest if tiled else 16384 // size
    tallest = minimum(tallest, 2 * product.depth.size + 16 * height)  # a shallow B is quick to pack again
    across = ceil_divide(wanted, ceil_divide(rows, tallest))
    pieces = Cut.evenly(columns, minimum(ceil_divide(columns, across), widest), panel)
    if not tiled:
        return [batches, Cut(rows, 1), pieces]
    down = ceil_divide(minimum(wanted, 2 * cores), pieces.count)
    return [batches, Cut.evenly(rows, minimum(maximum(ceil_divide(rows, down), 4 * height), tallest), height), pieces]
