"""Choosing a form for a product."""

from __future__ import annotations

from dataclasses import replace

from stridewise.backends.cpu.blocks import int8
from stridewise.backends.cpu.job import Job
from stridewise.backends.cpu.loops import schedule as loops
from stridewise.backends.cpu.loops.arrange import arrange
from stridewise.backends.cpu.loops.schedule import Cut
from stridewise.backends.cpu.loops.transpose import SIDE
from stridewise.backends.cpu.matmul import blocking, filters
from stridewise.backends.cpu.matmul.blocking import TURNED_ROWS, Blocking
from stridewise.backends.cpu.matmul.forms import (
    TILE_ROWS,
    Dots,
    Form,
    Panels,
    PanelStreams,
    ReadyPanels,
    ShortDots,
    Streams,
    Turned,
    Windows,
)
from stridewise.backends.cpu.matmul.nest import ProductSchedule
from stridewise.backends.cpu.matmul.nibbles import nibbles_for
from stridewise.backends.cpu.matmul.product import NO_LOOP, Product
from stridewise.backends.cpu.matmul.quantized import Int8Dots, Int8Panels, dots_for
from stridewise.backends.cpu.tuning import LONG, NARROW
from stridewise.backends.parameters import Parameters
from stridewise.codegen.target import Target
from stridewise.layout.dtypes import BOOL
from stridewise.loopir.kernel import SHORT, Apply, Kernel, Load, with_args
from stridewise.runtime import threads
from stridewise.symbolic.guards import Condition, Guards, at_least, equal, known
from stridewise.symbolic.sizes import Size, maximum, minimum, round_up

FEW_ROWS = 16  # the most rows for which B is not worth packing
FEW_COLUMNS = 7  # the most that would leave vectors so empty that the factors should trade places
SHORT_BYTES = 160  # along K, up to which adding up the lanes of a sum costs as much as its products
DEPTH_PER_ROW = 32  # words of K for each row after the first, from which dot products pay


def schedule(kernel: Kernel, guards: Guards, static: bool, target: Target, alone: bool, convolves: bool) -> Job:
    """If `alone`, one thread will do all of the tasks. If it `convolves`, B holds filters."""
    [fold] = kernel.folds.values()
    if not fold.loops or fold.dtype == BOOL:
        return _as_reduction(kernel, guards, static)
    product = Product.of(kernel, target, guards)
    if product.b.axis.inner == NO_LOOP or _earns(_is_tiny(product), kernel.iterations(), guards):
        return _as_reduction(kernel, guards, static)
    rows, columns, lanes = product.a.axis.size, product.b.axis.size, target.lanes(product.arithmetic.size)
    narrow = at_least(max(SHORT, min(lanes - 1, FEW_COLUMNS)), columns) & at_least(rows, 4 * SIDE)
    if _earns(narrow, product.batch.size * rows * kernel.volume(fold.loops), guards):
        product = Product.of(kernel, target, guards, swap=True)  # a few columns are a few rows of the transpose
    form = _form(product, guards, target)
    if convolves and form in (Panels, Turned):
        in_place = product.is_stored(product.a) and product.arithmetic.group == 1
        if ready := filters.packed(product, product.arithmetic.panel(target), guards):
            # A microkernel prefetches only one operand. Of a 1 x 1 convolution's, the image is often the larger.
            streams_a = product.lies_in_rows(product.a) and guards.decide(at_least(rows, 4 * columns))
            product, form = ready, filters.FilteredWindows if in_place and not streams_a else filters.Filters
        elif in_place and form is Panels and _overlaps(product, guards):
            form = Windows
    blocks = _blocking(product, form, guards, target, 1 if alone else threads.default_count())
    return _job(product, form, blocks, static, target)


def _earns(small: Condition, work: Size, guards: Guards) -> bool:
    """A size that happens to be small earns a kernel of its own only when there is much work."""
    return known(small) or guards.decide(small & at_least(work, LONG))


def _overlaps(product: Product, guards: Guards) -> bool:
    """Whether A's rows are windows, which start nearer to one another than their length."""
    load = product.kernel.terms[product.a.term]
    assert isinstance(load, Load)
    step, *spans = (abs(guards.value(load.at.stride(n))) for n in (product.a.axis.inner, *product.depth.loops))
    return len(spans) > 1 and step <= max(spans) and not product.lies_in_rows(product.a)


def _is_tiny(product: Product) -> Condition:
    """Whether all that a tile would span is too short for one, as when points are rotated or pixels weighted."""
    kernel, rows, columns = product.kernel, product.a.axis.size, product.b.axis.size
    if kernel.chunks:
        weighted_sum = product.a.axis.inner == NO_LOOP and not product.b.along_depth
        return at_least(SIDE if weighted_sum else SHORT, maximum(rows, columns))
    if _is_interleaved(product):
        return at_least(NARROW, minimum(rows, columns))
    if product.a.axis.inner == NO_LOOP and _slides(product):
        return at_least(NARROW, kernel.volume(product.depth.loops))
    width = minimum(rows, columns) if product.b.along_depth else columns
    return at_least(SHORT, maximum(kernel.volume(product.depth.loops), width))


def _slides(product: Product) -> bool:
    """Whether B is a sliding window of a vector, so that a filter can run across its results."""
    load = product.kernel.terms[product.b.term]
    loops = product.b.axis.inner, product.depth.inner
    return isinstance(load, Load) and all(load.at.stride(loop) == load.stored.itemsize for loop in loops)


def _is_interleaved(product: Product) -> bool:
    """Whether the batch is the fastest axis of the result and of the factors, so that vectors can run along it."""
    kernel, loop = product.kernel, product.kernel.loops[-1]
    loads = [kernel.terms[number] for number in kernel.cone([product.a.term, product.b.term])]
    return loop in product.batch.loops and all(
        load.at.stride(loop) in (0, load.stored.itemsize) for load in loads if isinstance(load, Load)
    )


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
    depths = (len(kernel.loops),) if fold.loops else ()
    [arranged], _ = arrange(replace(kernel, terms=terms, stores=stores, depths=depths), (), guards)
    return loops.schedule(arranged, guards, static)


def _form(product: Product, guards: Guards, target: Target) -> type[Form]:
    b, width = product.b, product.arithmetic.panel(target)
    if _is_in_panels(product, width, guards):
        if product.plain_load(b):
            return ReadyPanels
        if guards.decide(at_least(FEW_ROWS // 2, product.a.axis.size)):
            return PanelStreams
    unpacked = nibbles_for(product, guards) or (dots_for(product, guards) if b.along_depth else Streams)
    if _has_few_rows(product, unpacked, width, guards):
        return ShortDots if unpacked is Dots and _has_short_sums(product, guards) else unpacked
    if issubclass(unpacked, Int8Dots) and int8.has_dot(target):  # with less, rounding many rows gains nothing on floats
        return Int8Panels
    return Turned if product.lies_in_rows(b) and guards.decide(_pays_to_turn(product, target)) else Panels


def _has_short_sums(product: Product, guards: Guards) -> bool:
    """As in 20,000 rows of 12 times a vector."""
    short = at_least(SHORT_BYTES // product.arithmetic.size, product.depth.size)
    return product.batch.inner == NO_LOOP and _earns(short, product.kernel.iterations(), guards)


def _pays_to_turn(product: Product, target: Target) -> Condition:
    """The rows will lie across vectors, so they must nearly fill them."""
    rows, columns, lanes = product.a.axis.size, product.b.axis.size, target.lanes(product.arithmetic.size)
    full = at_least(TURNED_ROWS, rows) & at_least(rows + 7, round_up(rows, lanes))
    return full & at_least(columns, maximum(4 * rows, 256)) & at_least(product.depth.size, 128)


def _pays_to_mirror(product: Product) -> Condition:
    return at_least(product.a.axis.size, 128) & at_least(product.depth.size, 32)


def _has_few_rows(product: Product, unpacked: type[Form], width: int, guards: Guards) -> bool:
    rows, columns = product.a.axis.size, product.b.axis.size
    few = at_least(FEW_ROWS, rows)
    if unpacked is Streams:  # more rows than two tiles would push a wide band out of the first-level cache
        few &= at_least(maximum(2 * TILE_ROWS - rows, 4 * width - columns), 0)
    elif unpacked is Dots:  # adding up the lanes of every sum must cost less than transposing B would
        few &= at_least(product.depth.extents[-1], DEPTH_PER_ROW * (rows - 1))
    else:  # decoding B into panels is dear at any size
        return guards.decide(few)
    # A batch of a few rows each is attention to one new token. Its B grows, and that must not compile again.
    if known(at_least(2 * TILE_ROWS, rows)) or (
        product.batch.inner != NO_LOOP and guards.decide(at_least(TILE_ROWS, rows))
    ):
        return True
    return _earns(few, product.batch.size * columns * product.kernel.volume(product.depth.loops), guards)


def _is_in_panels(product: Product, width: int, guards: Guards) -> bool:
    """Whether B is made from one array, which lies as `sw.pack` leaves floats."""
    b, kernel = product.b, product.kernel
    loads = [term for number in kernel.cone([b.term]) if isinstance(term := kernel.terms[number], Load)]
    if b.along_depth or len(b.axis.loops) != 2 or len(product.depth.loops) > 1 or product.arithmetic.group > 1:
        return False
    if len(loads) != 1 or (load := loads[0]).args or load.at.stride(b.axis.inner) != load.stored.itemsize:
        return False
    pitch = load.at.stride(product.depth.inner)
    return guards.decide(equal(b.axis.extents[1], width)) and guards.decide(equal(pitch, width * load.stored.itemsize))


def _blocking(product: Product, form: type[Form], guards: Guards, target: Target, cores: int) -> Blocking:
    if form is Turned:
        return blocking.turned(product, target, cores)
    if not issubclass(form, Panels):
        height = next((n for n in (1, 2) if guards.decide(at_least(n, product.a.axis.size))), FEW_ROWS)
        return blocking.unpacked(product, target, cores, form, height)
    if guards.decide(blocking.is_small(product)):
        return blocking.small(product, target)
    if (
        form is Panels
        and product.is_symmetric()
        and not product.arithmetic.flips
        and guards.decide(_pays_to_mirror(product))
    ):
        return blocking.mirrored(product, target, cores)
    return blocking.in_panels(product, target, cores, form)


def _job(product: Product, form: type[Form], blocks: Blocking, static: bool, target: Target) -> Job:
    parameter, (batches, rows, columns) = Parameters(static), blocks.cuts
    block = parameter(blocks.columns)
    chosen = ProductSchedule(
        product=product.abstracted(parameter.kernel(product.kernel), parameter),
        form=form,
        cuts=tuple(Cut(parameter(cut.length), parameter(cut.count)) for cut in blocks.cuts),
        words=parameter(blocks.depth.length),
        columns=block,
        height=blocks.height,
        width=blocks.width or block,
        unroll=product.arithmetic.tiles(target).vectors if blocks.width else 1,
        room=parameter(round_up(rows.length, SIDE) + SIDE),
        keeps=1 if blocks.mirrors else parameter(minimum(blocks.depth.count - 1, 1)),
        mirrors=blocks.mirrors,
    )
    return Job(chosen, parameter.args, batches.count * rows.count * columns.count)
