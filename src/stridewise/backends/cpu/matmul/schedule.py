"""Choosing a form for a product, its blocks, and its tasks."""

from __future__ import annotations

from dataclasses import replace

from stridewise.backends.cpu.job import Job, Parameters
from stridewise.backends.cpu.loops import schedule as loops
from stridewise.backends.cpu.loops.schedule import Cut
from stridewise.backends.cpu.loops.transpose import SIDE
from stridewise.backends.cpu.matmul.forms import TILE_ROWS, Dots, Form, Panels, ReadyPanels, Streams
from stridewise.backends.cpu.matmul.nest import ProductSchedule
from stridewise.backends.cpu.matmul.product import NO_LOOP, Product
from stridewise.backends.cpu.matmul.quantized import dots_for
from stridewise.backends.cpu.runtime import threads
from stridewise.backends.cpu.target import Target
from stridewise.graph.guards import Condition, Guards, at_least, equal, known
from stridewise.graph.sizes import Size, ceil_divide, maximum, minimum, round_up
from stridewise.layout.dtypes import BOOL
from stridewise.planner.fusion import LONG
from stridewise.planner.kernel import SHORT, Apply, Kernel, with_args
from stridewise.planner.loops import arrange

FEW_ROWS = 16  # the most rows for which B is not worth packing
TASK_WORK = 1 << 19  # products of words: some microseconds
EPILOGUE_BYTES = 256  # of sums in a row: few enough that their stores drain while the next tile is multiplied
SUMS_BYTES = 1 << 14  # of a few rows' sums, which stay in the first-level cache
PACKED_A_BYTES = 3 << 19
SMALL = 128
READING_ROWS = 8  # reading B costs about as much as multiplying it by this many rows


def schedule(kernel: Kernel, guards: Guards, static: bool, target: Target, alone: bool = False) -> Job:
    """If `alone`, one thread will do all of the tasks."""
    [fold] = kernel.folds.values()
    if not fold.loops or fold.dtype == BOOL:
        return _as_reduction(kernel, guards, static)
    product = Product.of(kernel, target, guards)
    rows, columns, depth = product.a.axis.size, product.b.axis.size, kernel.volume(fold.loops)
    tiny = at_least(SHORT, maximum(rows if kernel.chunks else depth, columns))
    if product.b.axis.inner == NO_LOOP or _earns(tiny, kernel.volume(), guards):
        return _as_reduction(kernel, guards, static)
    narrow = at_least(SHORT, columns) & at_least(rows, 4 * SIDE) & at_least(depth, 2 * SIDE)
    if _earns(narrow, product.batch.size * rows * depth, guards):
        product = Product.of(kernel, target, guards, swap=True)  # a few columns are a few rows of the transpose
    return _job(
        product, _form(product, guards, target), guards, static, target, 1 if alone else threads.default_count()
    )


def _earns(small: Condition, work: Size, guards: Guards) -> bool:
    """A size that happens to be small earns a kernel of its own only when there is much work."""
    return known(small) or guards.decide(small & at_least(work, LONG))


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
    if _is_in_panels(product, width, guards):
        return ReadyPanels
    elements = product.batch.size * b.axis.size * product.kernel.volume(product.depth.loops)  # of B
    if b.along_depth:
        unpacked = dots_for(product, guards)
        few = at_least(FEW_ROWS, rows) & at_least(product.depth.extents[-1], 2 * rows)
    else:
        unpacked = Streams
        few = at_least(FEW_ROWS, rows) & at_least(maximum(FEW_ROWS // 2 - rows, 4 * width - b.axis.size), 0)
    if unpacked not in (Dots, Streams):  # decoding B into panels is dear at any size
        return unpacked if guards.decide(few) else Panels
    # A batch of a few rows each is attention to one new token. Its B grows, and that must not compile again.
    decoding = product.batch.inner != NO_LOOP and guards.decide(at_least(TILE_ROWS, rows))
    return unpacked if decoding or known(at_least(FEW_ROWS // 2, rows)) or _earns(few, elements, guards) else Panels


def _is_in_panels(product: Product, width: int, guards: Guards) -> bool:
    b, load = product.b, product.plain_load(product.b)
    if b.along_depth or load is None or len(b.axis.loops) != 2:
        return False
    pitch = load.at.stride(product.depth.inner)
    return guards.decide(equal(b.axis.extents[1], width)) and guards.decide(equal(pitch, width * load.stored.itemsize))


def _job(product: Product, form: type[Form], guards: Guards, static: bool, target: Target, cores: int) -> Job:
    a, arithmetic, size = product.a, product.arithmetic, product.arithmetic.total.itemsize
    tiles, tiled, dots = arithmetic.tiles(target), issubclass(form, Panels), issubclass(form, Dots)
    panel = SIDE if dots else max(arithmetic.panel(target), SIDE)
    packs_a = dots or not (a.along_depth and product.plain_load(a) and len(a.axis.loops) == 1)

    if tiled and guards.decide(_is_small(product)):  # constants, since working out cuts would take as long as the work
        depth, height, columns = Cut(SMALL, 1), tiles.rows, SMALL
        cuts = [Cut(SMALL, 1)] * 3
    elif tiled:
        depth = Cut.evenly(product.depth.size, tiles.depth_bytes // size, form.depth_multiple)
        height, columns = tiles.rows, minimum(tiles.block_bytes // (size * panel) // depth.length, 8) * panel
        cuts = _tile_cuts(product, cores, packs_a, height, panel)
    else:
        height = next((n for n in (1, 2) if guards.decide(at_least(n, a.axis.size))), FEW_ROWS)
        # Whole rows of B are the easiest to prefetch, so K is cut only when A would outgrow the caches.
        depth = Cut.evenly(
            product.depth.size, max(4 * tiles.depth_bytes, (1 << 17) // height) // size, form.depth_multiple
        )
        columns = SUMS_BYTES // size // min(height, TILE_ROWS)
        batches, wanted = _batch_cut(product, cores, 8 if dots else 2)  # a stream is quicker when it is long
        cuts = [batches, Cut(a.axis.size, 1), _cut(product.b.axis.size, wanted, SUMS_BYTES // size, panel)]

    parameter = Parameters(static)
    columns = parameter(minimum(columns, cuts[2].length))
    chosen = ProductSchedule(
        product=product.abstracted(parameter.kernel(product.kernel), parameter),
        form=form,
        packs_a=packs_a,
        cuts=tuple(Cut(parameter(cut.length), parameter(cut.count)) for cut in cuts),
        words=parameter(depth.length),
        columns=columns,
        height=height,
        width=EPILOGUE_BYTES // size if tiled else columns,
        unroll=tiles.vectors if tiled else 1,
        room=parameter(round_up(cuts[1].length, SIDE) + SIDE),
        keeps=parameter(minimum(depth.count - 1, 1)),
    )
    return Job(chosen, parameter.args, cuts[0].count * cuts[1].count * cuts[2].count)


def _is_small(product: Product) -> Condition:
    small = at_least(TASK_WORK, product.batch.size * product.a.axis.size * product.b.axis.size * product.depth.size)
    for axis in product.batch, product.a.axis, product.b.axis, product.depth:
        small &= at_least(SMALL, axis.size)
    return small


def _batch_cut(product: Product, cores: int, per_core: int) -> tuple[Cut, Size]:
    """The batch in pieces, and how many tasks should share each of its products."""
    batch = product.batch.size
    work = batch * (product.a.axis.size + READING_ROWS) * product.b.axis.size * product.depth.size
    wanted = maximum(minimum(work // TASK_WORK, per_core * cores), 1) if cores > 1 else 1
    return Cut.of(batch, maximum(batch // (4 * wanted), 1)), ceil_divide(wanted, batch)


def _tile_cuts(product: Product, cores: int, packs_a: bool, height: int, panel: int) -> list[Cut]:
    """Of the batch, the rows and the columns. Each task packs for itself, so cut first where that repeats least.

    The longest pieces bound the scratch: 3 MB of sums, under 2 MB of A, and 1 MB of B.
    """
    rows, columns, words = product.a.axis.size, product.b.axis.size, product.depth.size
    size = product.arithmetic.total.itemsize
    if packs_a:  # every cut repeats some packing, so make few
        batches, wanted = _batch_cut(product, cores, 1 if product.batch.inner == NO_LOOP else 2)
        tallest, widest = maximum(minimum(PACKED_A_BYTES // size // words, 1536), 384), 4096 // size
    else:
        batches, wanted = _batch_cut(product, cores, 8)
        tallest, widest = 1536, 2048 // size
    # A shallow B is quick to pack again, and wide pieces write their results in long runs.
    tallest = minimum(tallest, 2 * product.arithmetic.group * words + 16 * height)
    down = ceil_divide(rows, tallest)
    across = _cut(columns, ceil_divide(wanted, down), widest, panel)
    team = ceil_divide(minimum(wanted, cores), across.count)
    down = maximum(down, ceil_divide(minimum(wanted, 2 * cores), across.count))
    down = ceil_divide(down, team) * team  # so that no core is left with one piece more than the others
    return [batches, _cut(rows, minimum(down, ceil_divide(rows, 4 * height)), tallest, height), across]


def _cut(extent: Size, pieces: Size, longest: Size, multiple: int) -> Cut:
    return Cut.evenly(extent, minimum(ceil_divide(extent, pieces), longest), multiple)
