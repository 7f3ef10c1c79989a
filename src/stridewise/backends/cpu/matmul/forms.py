"""Three ways to multiply a few rows of A by a block of B, into sums in scratch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from stridewise.backends.cpu.ir import Vec, concatenate, minimum, where
from stridewise.backends.cpu.loops import access
from stridewise.backends.cpu.loops.terms import Scope, TermEmitter
from stridewise.backends.cpu.loops.transpose import SIDE
from stridewise.backends.cpu.matmul.microkernel import multiply_tile
from stridewise.backends.cpu.matmul.packing import Block, Source
from stridewise.backends.cpu.matmul.product import NO_LOOP, Product, Range
from stridewise.graph.sizes import Size


class Form:
    """A block of B has at most `words` by `columns`. Sums have room for a whole tile past each edge."""

    description: ClassVar[str]

    def __init__(self, terms: TermEmitter, product: Product, words: Size, columns: Size) -> None:
        self.frame, self.k, self.product, self.arithmetic = terms.frame, terms.k, product, product.arithmetic
        self.b, self.dtype = Source(terms, product, product.b), product.arithmetic.total
        self.lanes, self.most_words, self.most_columns = self.k.target.lanes(self.dtype.itemsize), words, columns

    def take(self, scope: Scope, depth: Range, columns: Range) -> None:
        """Start on a block of B."""
        self.scope, self.depth, self.columns = scope, depth, columns

    def multiply(self, c: Block, a: Block, rows: Vec, adds: Vec) -> None:
        """Set `c` to the product of `a` and the block, or if `adds` add that to it."""
        raise NotImplementedError

    def clear_unless(self, adds: Vec, c: Block, rows: Vec) -> None:
        k, (left, right) = self.k, self.columns
        with k.when(~adds), k.loop(0, rows) as row, k.loop(0, right - left, self.lanes) as column:
            k.store(k.const(0, self.dtype, self.lanes), c.line(row), column * self.dtype.itemsize)


class Panels(Form):
    """For many rows: B is packed in panels, a tile wide, which the microkernel reads from end to end."""

    description = "packed panels"

    def take(self, scope: Scope, depth: Range, columns: Range) -> None:
        super().take(scope, depth, columns)
        k, (left, right), width = self.k, columns, self.arithmetic.panel(self.k.target)
        column_bytes = (self.most_words + SIDE) * self.dtype.itemsize
        self._packed = Block(self.frame.reserve(column_bytes * self.most_columns), self.frame.size(column_bytes))
        with k.loop(left, right, width) as column:
            panel = Block(self._packed.line(column - left), k.const(width * self.dtype.itemsize))
            self.b.pack(scope, (column, minimum(column + width, right)), depth, panel, False, self.most_words)

    def panel(self, column: Vec) -> Vec:
        return self._packed.line(column - self.columns[0])

    def multiply(self, c: Block, a: Block, rows: Vec, adds: Vec) -> None:
        k, (left, right) = self.k, self.columns
        with k.loop(left, right, self.arithmetic.panel(k.target)) as column:
            tile = Block(c.address + (column - left) * self.dtype.itemsize, c.pitch)
            shape = rows, self.depth[1] - self.depth[0], right - column
            multiply_tile(k, self.arithmetic, tile, a, self.panel(column), shape, adds)


class ReadyPanels(Panels):
    """B lies in panels already: its inner loop runs across one."""

    description = "panels read in place"
    take = Form.take

    def panel(self, column: Vec) -> Vec:
        number = column.quotient(self.arithmetic.panel(self.k.target))
        scope = self.scope.at(self.product.b.axis.loops[0], number)
        return self.b.in_place(scope, self.k.const(0), self.depth[0]).address


class Dots(Form):
    """For few rows, and a B that runs along K: so do the vectors, and each sum's lanes are added at the end."""

    description = "dot products along K"

    def multiply(self, c: Block, a: Block, rows: Vec, adds: Vec) -> None:
        k, frame, product, size = self.k, self.frame, self.product, self.dtype.itemsize
        height = 1 if product.a.axis.inner == NO_LOOP else 4
        width = self.arithmetic.tiles(k.target).dot_columns * (2 if height == 1 else 1)
        self.clear_unless(adds, c, rows)
        with (
            product.b.axis.runs(frame, self.scope, *self.columns) as run,
            k.loop(run.first, run.last, width) as column,
            k.loop(0, rows, height) as row,
        ):
            # Past the last row or column, that one is read again.
            starts = [a.line(minimum(row + n, rows - 1)) for n in range(height)]
            columns = [minimum(column + n, run.last - 1) for n in range(width)]
            totals = self._tile(run.scope, starts, columns)
            real = k.const(range(width)) < run.last - column
            for number, total in enumerate(totals):
                line, offset = c.line(row + number), (run.shift + column) * size
                k.store(k.load(line, offset, self.dtype, width) + where(real, total, 0), line, offset)

    def _tile(self, scope: Scope, starts: list[Vec], columns: list[Vec]) -> list[Vec]:
        """For each row, a vector with the sum for each column."""
        k, product, loop = self.k, self.product, self.product.b.axis.inner
        sums = [[k.var(k.const(0, self.dtype, self.lanes)) for _ in columns] for _ in starts]
        with product.depth.runs(self.frame, scope, *self.depth) as run:
            scopes = [run.scope.at(loop, column) for column in columns]
            readers = [self.b.along_depth(each) for each in scopes]
            for span, offset in self.b.depth_spans(run):
                right = [read(span) for read in readers]
                for each in scopes if span.active is None and len(starts) > 1 else ():
                    self.b.prefetch(each, loop, len(columns), product.depth.inner, span.start)
                for start, totals in zip(starts, sums):
                    left = k.load(start, offset, self.dtype, self.lanes)
                    if span.active is not None:  # what follows this run in the line may be anything
                        left = where(span.mask(), left.view(self.arithmetic.left), 0).view(self.dtype)
                    for total, words in zip(totals, right):
                        total.value = self.arithmetic.accumulate(total.value, left, words)
        return [lane_sums([total.value for total in totals]) for totals in sums]


class Streams(Form):
    """For few rows, and a B that runs along N: several of its rows at a time are scaled and added to the sums."""

    description = "rows streamed along N"

    def multiply(self, c: Block, a: Block, rows: Vec, adds: Vec) -> None:
        k, frame, product = self.k, self.frame, self.product
        together = 8 // self.arithmetic.group
        self.clear_unless(adds, c, rows)
        with product.depth.runs(frame, self.scope, *self.depth) as deep:
            middle = deep.last - ((deep.last - deep.first) & (together - 1))
            for start, stop, count in (deep.first, middle, together), (middle, deep.last, 1):
                with k.loop(start, stop, count) as word, k.loop(0, rows) as row:
                    left = a.line(row) + (deep.shift + word) * self.dtype.itemsize
                    self._add(deep.scope, c.line(row), left, [word + n for n in range(count)])

    def _add(self, scope: Scope, line: Vec, left: Vec, words: list[Vec]) -> None:
        k, size = self.k, self.dtype.itemsize
        scales = [k.load(left, n * size, self.dtype).splat(self.lanes) for n in range(len(words))]
        with self.product.b.axis.runs(self.frame, scope, *self.columns) as run:
            readers = [self.b.across(run.scope, word) for word in words]
            for span in access.spans(k, run.first, run.last, self.lanes):
                offset = (run.shift + span.start) * size
                total = old = k.load(line, offset, self.dtype, self.lanes)
                for scale, read in zip(scales, readers):
                    total = self.arithmetic.accumulate(total, scale, read(span))
                k.store(total if span.active is None else where(span.mask(), total, old), line, offset)


def lane_sums(vectors: Sequence[Vec]) -> Vec:
    """The sum of each vector's lanes, as one vector. There are a power of two of them."""
    count, parts = len(vectors), list(vectors)
    each = parts[0].lanes  # the lanes that belong to one sum
    while each > 1:
        lanes, each = parts[0].lanes * min(len(parts), 2), each // 2
        low = [lane for lane in range(lanes) if not lane & each]
        pairs = zip(parts[::2], parts[1::2] or parts)
        parts = [x.shuffle(low, y) + x.shuffle([lane + each for lane in low], y) for x, y in pairs]
    assert len(parts) * parts[0].lanes == count
    return concatenate(parts)
