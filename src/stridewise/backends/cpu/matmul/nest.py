"""The loop nest of a product: blocks of K, then of N, then tiles of rows, with the epilogue on each while it is hot."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from stridewise.backends.cpu.job import Frame
from stridewise.backends.cpu.loops import access
from stridewise.backends.cpu.loops.schedule import Cut, task_ranges
from stridewise.backends.cpu.loops.terms import Scope, TermEmitter
from stridewise.backends.cpu.loops.transpose import SIDE, transpose_block
from stridewise.backends.cpu.matmul.arithmetic import FLIP
from stridewise.backends.cpu.matmul.forms import Form, Panels, lane_sums
from stridewise.backends.cpu.matmul.packing import Packed, Room, vector_scope
from stridewise.backends.cpu.matmul.product import Product, Range
from stridewise.codegen import Builder, Vec, minimum
from stridewise.codegen.convert import cast
from stridewise.loopir.kernel import Load, Store
from stridewise.symbolic.sizes import Size


@dataclass(frozen=True)
class ProductSchedule:
    """`words`, `columns` and `room` are multiples of `SIDE`, which keeps scratch aligned."""

    product: Product
    form: type[Form]
    cuts: tuple[Cut, ...]  # of the batch, the rows and the columns
    words: Size  # in a block of K. They decide the order of each sum, so they depend on K alone.
    columns: Size  # in a block of B
    height: int  # the rows that are multiplied at once
    width: Size  # and the columns
    unroll: int  # the vectors that go through the epilogue side by side
    room: Size  # for a task's rows
    keeps: Size  # 1 if K has several blocks, so that all of a task's sums are kept; 0 if those of one tile are enough
    mirrors: bool  # whether the product is symmetric, and only its upper half is multiplied

    def emit(self, frame: Frame) -> None:
        _ProductEmitter(frame, self).emit()

    def __str__(self) -> str:
        return f"matmul of {self.product.arithmetic}, {self.form.description}" + ", half mirrored" * self.mirrors


def _pieces(k: Builder, whole: Range, length: Vec | int) -> Iterator[Range]:
    """A run-time loop over a range, in pieces."""
    with k.loop(*whole, length) as start:
        yield start, minimum(start + length, whole[1])


class _ProductEmitter:
    def __init__(self, frame: Frame, schedule: ProductSchedule) -> None:
        self.frame, self.k, self.schedule, self.product = frame, frame.k, schedule, schedule.product
        self.terms = TermEmitter(frame, self.product.kernel)
        self.dtype = self.product.arithmetic.total
        self.lanes = self.k.target.lanes(self.dtype.itemsize)
        # What flipping B's bytes has added to each sum of a row.
        self._excess = frame.reserve(schedule.room * self.dtype.itemsize) if self.product.arithmetic.flips else None

    def emit(self) -> None:
        frame, k, schedule, product, size = self.frame, self.k, self.schedule, self.product, self.dtype.itemsize
        extents = [product.batch.size, product.a.axis.size, product.b.axis.size]
        batches, (top, bottom), (left, right) = task_ranges(frame, extents, schedule.cuts)
        if schedule.mirrors:
            with k.when(top > left):
                k.ret()
        form = schedule.form(self.terms, product, schedule.words, schedule.columns, schedule.height)
        pitch = (schedule.width + schedule.keeps * schedule.cuts[2].length + 4 * SIDE) * size
        sums = Packed(frame.reserve(pitch * (schedule.keeps * schedule.room + schedule.height)), frame.size(pitch))
        words, block, width, keeps = map(frame.size, (schedule.words, schedule.columns, schedule.width, schedule.keeps))

        with product.batch.each(frame, Scope(), *batches) as (scope, _):
            total = product.words(frame, scope)
            for depth in _pieces(k, (k.const(0), total), words):
                a = form.rows_of_a(scope, (top, bottom), depth, Room(schedule.room, schedule.words))
                if self._excess is not None:
                    self._add_excess(self._excess, a, bottom - top, depth)
                for held in _pieces(k, (left, right), block):
                    form.take(scope, depth, held)
                    for rows in _pieces(k, (top, bottom), schedule.height):
                        row = rows[0] - top
                        for columns in _pieces(k, held, width):
                            c = Packed(sums.line(keeps * row) + keeps * (columns[0] - left) * size, sums.pitch)
                            form.multiply(c, Packed(a.line(row), a.pitch), rows[1] - rows[0], columns, depth[0] != 0)
                            with k.when(depth[1] == total):
                                self._epilogue(scope, c, rows, columns, row)
            if schedule.mirrors:
                with k.when(top < left):
                    self._mirror(scope, sums, (left, right), (top, bottom))

    def _mirror(self, scope: Scope, sums: Packed, rows: Range, columns: Range) -> None:
        """Finish a square below the diagonal, from the sums of the one above it."""
        k, size = self.k, self.dtype.itemsize
        pitch = (self.schedule.room + 4 * SIDE) * size
        strip = Packed(self.frame.reserve(pitch * SIDE), self.frame.size(pitch))
        for top, bottom in _pieces(k, rows, SIDE):
            source = sums.address + (top - rows[0]) * size, sums.pitch
            transpose_block(k, size, *strip, *source, bottom - top, columns[1] - columns[0])
            self._epilogue(scope, strip, (top, bottom), columns, top - rows[0])

    def _add_excess(self, excesses: Vec, a: Packed, rows: Vec, depth: Range) -> None:
        """A row's excess is its product with a column of flipped zeros."""
        k, size, words = self.k, self.dtype.itemsize, depth[1] - depth[0]
        zeros = k.const(0, self.dtype, self.lanes)
        with k.loop(0, rows) as row:
            line, total = a.line(row), k.var(zeros)
            k.store(zeros, line, words * size)
            with k.loop(0, words, self.lanes) as word:
                left = k.load(line, word * size, self.dtype, self.lanes)
                total.value = self.product.arithmetic.accumulate(total.value, left, zeros.like(FLIP))
            excess = k.var(lane_sums([total.value]))
            with k.when(depth[0] != 0):
                excess.value += k.load(excesses, row * size, self.dtype)
            k.store(excess.value, excesses, row * size)

    def _epilogue(self, scope: Scope, c: Packed, rows: Range, columns: Range, first: Vec) -> None:
        """Whatever the kernel does with finished sums. `first` is the number of their first row in this task."""
        frame, k, product, size = self.frame, self.k, self.product, self.dtype.itemsize
        kernel = product.kernel
        [(number, fold)] = kernel.folds.items()
        with (
            product.b.axis.runs(frame, scope, *columns) as run,
            product.a.axis.each(frame, run.scope, *rows) as (inner, row),
        ):
            line = c.line(row) + run.shift * size
            excess = None if self._excess is None else k.load(self._excess, (first + row) * size, self.dtype)
            inner.values[number] = []  # known, so that nothing looks at the factors
            inner = vector_scope(self.terms, inner, product.b.axis.inner, kernel.roots, [s.at for s in kernel.stores])
            for span in access.spans(k, run.first, run.last, self.lanes, self.schedule.unroll):
                total, here = k.load(line, span.start * size, self.dtype, span.lanes), inner.inner(span=span)
                here.values[number] = [cast(total if excess is None else total - excess, fold.dtype)]
                self.terms.store(here)
                if issubclass(self.schedule.form, Panels):
                    self._prefetch_below(inner, span)

    def _prefetch_below(self, scope: Scope, span: access.Span) -> None:
        """Ask for what the epilogue of the next tile down will touch. Its runs are too short for the hardware."""
        terms, kernel = self.terms, self.product.kernel
        down, across = self.product.a.axis.inner, self.product.b.axis.inner
        loads = [kernel.terms[number] for number in kernel.cone(kernel.roots, scope.knows)]
        items: list[Load | Store] = [
            *kernel.stores,
            *(load for load in loads if isinstance(load, Load) and not load.args),
        ]
        for at, size in dict.fromkeys((item.at, item.stored.itemsize) for item in items):
            if at.stride(across) == size and at.stride(down) != 0:
                address = terms.address(at, scope) + terms.step(at, down) * self.schedule.height
                for offset in range(0, span.lanes * size, 64):
                    self.k.prefetch(address, span.start * size + offset, locality=2)
