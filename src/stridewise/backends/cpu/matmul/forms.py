"""Ways to multiply a few rows of A by a block of B, into sums in scratch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from stridewise.backends.cpu.loops import access
from stridewise.backends.cpu.loops.access import Span
from stridewise.backends.cpu.loops.terms import Scope, TermEmitter
from stridewise.backends.cpu.loops.transpose import SIDE, transposed
from stridewise.backends.cpu.matmul.microkernel import Indirect, multiply_tiles
from stridewise.backends.cpu.matmul.packing import Packed, Packer, Room
from stridewise.backends.cpu.matmul.product import Product, Range
from stridewise.codegen import Var, Vec, concatenate, minimum, where
from stridewise.layout.dtypes import BOOL
from stridewise.symbolic.sizes import Size

TILE_ROWS = 4  # the most that are in registers at once, when B is not packed
BAND = 8  # long rows of B that are streamed side by side: even if they share a set of the cache, they fit in it
AHEAD = 256  # words of B, at least, between the prefetch of a column and its use
PANEL_AHEAD = 64  # the same, in rows of a panel
SHORT_AHEAD = 32  # and in short columns
LONG_ROW = 2048  # bytes from which the hardware prefetches a row of B as a stream of its own


class Form:
    """A block of B has at most `words` by `columns`, and `height` rows are multiplied by it at once.

    Sums have room for `height` rows, and for a whole tile past their last column.
    """

    description: ClassVar[str]
    depth_multiple: ClassVar[int] = SIDE  # of the words in a block
    rounds_a: ClassVar[bool] = False  # then each task must copy A, however it lies

    def __init__(self, terms: TermEmitter, product: Product, words: Size, columns: Size, height: int) -> None:
        self.frame, self.k, self.product, self.arithmetic = terms.frame, terms.k, product, product.arithmetic
        self.b, self.dtype = Packer(terms, product, product.b), product.arithmetic.total
        self.a, self.room, self.height = Packer(terms, product, product.a), Room(columns, words), height
        self.lanes = self.k.target.lanes(self.dtype.itemsize)

    def rows_of_a(self, scope: Scope, rows: Range, depth: Range, room: Room) -> Packed:
        """A task's share of A, as `multiply` wants it."""
        return self.a.in_rows(scope, rows, depth, room)

    def take(self, scope: Scope, depth: Range, columns: Range) -> None:
        """Start on a block of B."""
        self.scope, self.depth, self.columns = scope, depth, columns

    def multiply(self, c: Packed, a: Packed, rows: Vec, columns: Range, adds: Vec) -> None:
        """Set `c` to the product of `a` and some columns of the block, or if `adds` add that to it."""
        raise NotImplementedError

    def zeros(self, rows: int, columns: int) -> list[list[Var]]:
        return [[self.k.var(self.k.const(0, self.dtype, self.lanes)) for _ in range(columns)] for _ in range(rows)]

    def put(self, sums: Vec, line: Vec, column: Vec, adds: Vec, real: Vec | None = None) -> None:
        """Store sums, or add them to those in scratch. Lanes that are not `real` belong to another run."""
        offset = column * self.dtype.itemsize
        old = where(adds, self.k.load(line, offset, self.dtype, sums.lanes), 0)
        self.k.store(old + (sums if real is None else where(real, sums, 0)), line, offset)


class Panels(Form):
    """For many rows: B is packed in panels, a tile wide, which the microkernel reads from end to end."""

    description = "packed panels"

    def take(self, scope: Scope, depth: Range, columns: Range) -> None:
        super().take(scope, depth, columns)
        self._packed = self.b.in_panels(scope, columns, depth, self.room)

    def panels(self, column: Vec) -> Packed:
        """Those from a column on."""
        width = self.arithmetic.panel(self.k.target)
        return Packed(self._packed.line(column - self.columns[0]), self._packed.pitch * width)

    def multiply(self, c: Packed, a: Packed, rows: Vec, columns: Range, adds: Vec) -> None:
        shape = rows, self.depth[1] - self.depth[0], columns[1] - columns[0]
        multiply_tiles(self.k, self.arithmetic, c, a, self.panels(columns[0]), shape, adds)


class Windows(Panels):
    """For a convolution: A's rows are overlapping windows of an image, which packing would copy many times over.

    They are read where they lie instead, through a table of rows and a table of places within a row.
    """

    description = "windows read in place, packed panels"

    def rows_of_a(self, scope: Scope, rows: Range, depth: Range, room: Room) -> Packed:
        """The table of rows."""
        starts, self._offsets = self.a.in_tables(scope, rows, depth, room)
        self._starts, self._rows = starts, rows[1] - rows[0]
        return Packed(starts, self.k.const(8))

    def multiply(self, c: Packed, a: Packed, rows: Vec, columns: Range, adds: Vec) -> None:
        """Each tile of rows prefetches its share of the next block of B."""
        k, size, words = self.k, self.dtype.itemsize, self.depth[1] - self.depth[0]
        ahead = rate = k.const(0)
        if (following := self.following()) is not None:
            rate = k.const(self.arithmetic.panel(k.target) * self.height).quotient(self._rows) + 1
            ahead = following + (a.address - self._starts).quotient(8 * self.height) * words * size * rate
        shape, left = (rows, words, columns[1] - columns[0]), Indirect(a.address, self._offsets, ahead, rate)
        multiply_tiles(k, self.arithmetic, c, left, self.panels(columns[0]), shape, adds)

    def following(self) -> Vec | None:
        """The bytes from this block of B to the next, if that will come from memory."""
        return None


class ReadyPanels(Panels):
    """B lies in panels already: its inner loop runs across one."""

    description = "panels read in place"
    take = Form.take

    def panels(self, column: Vec) -> Packed:
        k, loop = self.k, self.product.b.axis.loops[0]
        number = column.quotient(self.arithmetic.panel(k.target))
        first, second = (self.b.in_place(self.scope.at(loop, number + n), k.const(0), self.depth[0]) for n in (0, 1))
        return Packed(first.address, second.address - first.address)


class Turned(Form):
    """For some rows, and a wide B that runs along K. Packing B would transpose it, so the factors trade places.

    A goes in panels, B is read as it lies, and it is the sums, which are far fewer, that are transposed.
    """

    description = "panels of the left operand"

    def rows_of_a(self, scope: Scope, rows: Range, depth: Range, room: Room) -> Packed:
        return self.a.in_panels(scope, rows, depth, room)

    def multiply(self, c: Packed, a: Packed, rows: Vec, columns: Range, adds: Vec) -> None:
        k, lanes, size, count = self.k, self.lanes, self.dtype.itemsize, columns[1] - columns[0]
        step, words = self.arithmetic.tiles(k.target).rows, self.depth[1] - self.depth[0]
        turned = Packed(self.frame.reserve((self.room.lines + SIDE) * self.height * size), k.const(self.height * size))
        with k.loop(0, count, step) as column:
            tile, b = (
                Packed(turned.line(column), turned.pitch),
                self.b.in_place(self.scope, columns[0] + column, self.depth[0]),
            )
            shape = minimum(count - column, step), words, rows
            multiply_tiles(k, self.arithmetic, tile, b, a, shape, k.const(False, BOOL))
        with k.loop(0, rows, lanes) as row, k.loop(0, count, lanes) as column:
            square = [k.load(turned.line(column + n), row * size, self.dtype, lanes) for n in range(lanes)]
            for n, sums in enumerate(transposed(square)):
                self.put(sums, c.line(row + n), column, adds)


class Dots(Form):
    """For few rows, and a B that runs along K: so do the vectors, and each sum's lanes are added at the end."""

    description = "dot products along K"

    def rows_of_a(self, scope: Scope, rows: Range, depth: Range, room: Room) -> Packed:
        self._ahead = self.k.const(AHEAD).quotient(depth[1] - depth[0]) + 1
        return self.a.in_rows(scope, rows, depth, room, copy=True)  # aligned, and with room for a whole last vector

    def multiply(self, c: Packed, a: Packed, rows: Vec, columns: Range, adds: Vec) -> None:
        k, height = self.k, min(self.height, TILE_ROWS)
        width = self.tile_columns(height)
        with self.product.b.axis.runs(self.frame, self.scope, *columns) as run:
            # A tile's columns are far apart, so that each moves on through memory as a long stream of its own.
            gap = (run.last - run.first + (width - 1)).quotient(width)
            with k.loop(run.first, run.first + gap) as first, k.loop(0, rows, height) as row:
                # Past the last row or column, that one is read again.
                starts = [a.line(minimum(row + n, rows - 1)) for n in range(height)]
                places = [first + gap * n for n in range(width)]
                totals = self.tile(run.scope, starts, [minimum(place, run.last - 1) for place in places])
                sums = [(x[n], c.line(row + i), place) for i, x in enumerate(totals) for n, place in enumerate(places)]
                with k.when(adds):
                    for total, line, place in sums:
                        self.put(total, line, run.shift + place, k.const(True, BOOL), place < run.last)
                with k.when(~adds):  # the next run overwrites what lies past this one
                    for total, line, place in sums:
                        k.store(total, line, (run.shift + place) * self.dtype.itemsize)

    def tile_columns(self, rows: int) -> int:
        return min(4, self.arithmetic.tiles(self.k.target).unpacked_sums // rows)

    def prefetches(self, streams: int, span: Span) -> bool:
        """Four streams keep memory busy by themselves, unless conversions slow them down."""
        return span.active is None and not (streams >= 4 and self.product.plain_load(self.product.b))

    def tile(self, scope: Scope, starts: list[Vec], columns: list[Vec]) -> list[Vec]:
        """For each row, a vector with the sum for each column."""
        k, product, loop = self.k, self.product, self.product.b.axis.inner
        sums = self.zeros(len(starts), len(columns))
        with product.depth.runs(self.frame, scope, *self.depth) as run:
            scopes = [run.scope.at(loop, column) for column in columns]
            readers = [self.b.along_depth(each) for each in scopes]
            for span, offset in self.b.depth_spans(run):
                right = [read(span) for read in readers]
                for each in scopes if self.prefetches(len(scopes), span) else ():
                    self.b.prefetch(each, loop, self._ahead, product.depth.inner, span.start)
                for start, totals in zip(starts, sums):
                    left = k.load(start, offset, self.dtype, self.lanes)
                    if span.active is not None:  # what follows this run in the line may be anything
                        left = where(span.mask(), left.view(self.arithmetic.left), 0).view(self.dtype)
                    for total, words in zip(totals, right):
                        total.value = self.arithmetic.accumulate(total.value, left, words)
        return [lane_sums([total.value for total in totals]) for totals in sums]


class ShortDots(Dots):
    """For a short K, where adding up lanes is most of the work: a whole vector of adjacent sums shares its shuffles."""

    description = "short dot products along K"

    def prefetches(self, streams: int, span: Span) -> bool:
        return False

    def multiply(self, c: Packed, a: Packed, rows: Vec, columns: Range, adds: Vec) -> None:
        k = self.k
        with (
            self.product.b.axis.runs(self.frame, self.scope, *columns) as run,
            k.loop(run.first, run.last, self.lanes) as first,
            k.loop(0, rows) as row,
        ):
            # Past the last column, that one is read again, and the next run overwrites those sums. K is one block.
            places = [minimum(first + n, run.last - 1) for n in range(self.lanes)]
            [total] = self.tile(run.scope, [a.line(row)], places)
            if load := self.product.plain_load(self.product.b):  # the hardware does not follow reads so out of order
                ahead = self.b.in_place(run.scope, first + SHORT_AHEAD, self.depth[0])
                nbytes = (self.depth[1] - self.depth[0]) * load.stored.itemsize
                is_dense = (ahead.pitch > 0) & (ahead.pitch <= nbytes + 64)
                with k.loop(0, where(is_dense, ahead.pitch * self.lanes, 0), 128) as offset:
                    k.prefetch(ahead.address, offset)
                    k.prefetch(ahead.address, offset + 64)
                with k.when(~is_dense), k.loop(0, nbytes + 63, 64) as offset:
                    for column in range(self.lanes):
                        k.prefetch(ahead.line(column), minimum(offset, nbytes - 1))
            k.store(total, c.line(row), (run.shift + first) * self.dtype.itemsize)


class Streams(Form):
    """For few rows, and a B that runs along N: a band of its rows is read side by side, from end to end."""

    description = "rows streamed along N"

    def multiply(self, c: Packed, a: Packed, rows: Vec, columns: Range, adds: Vec) -> None:
        k, product, height = self.k, self.product, min(self.height, TILE_ROWS)
        vectors = min(4, self.arithmetic.tiles(k.target).unpacked_sums // height)
        # Short rows are one stream between them, so more make a band, and the sums go to scratch less often.
        # The band decides the order of each sum, so it must not depend on this task's share of the columns.
        group, short = self.arithmetic.group, self.frame.size(product.b.axis.size) * self.dtype.itemsize <= LONG_ROW
        band = where(short, k.const(2 * BAND // group), max(BAND // group, 4))
        with (
            product.depth.runs(self.frame, self.scope, *self.depth) as deep,
            k.loop(deep.first, deep.last, band) as word,
            product.b.axis.runs(self.frame, deep.scope, *columns) as run,
        ):
            words, later = (word, minimum(word + band, deep.last)), adds | (deep.shift + word != 0)
            left = Packed(a.address + deep.shift * self.dtype.itemsize, a.pitch)
            for span in access.spans(k, run.first, run.last, self.lanes, vectors):
                with k.loop(0, rows, height) as row:
                    starts = [left.line(minimum(row + n, rows - 1)) for n in range(height)]
                    real = None if span.active is None else span.mask()
                    for number, total in enumerate(self._tile(run.scope, starts, words, span, short)):
                        self.put(total, c.line(row + number), run.shift + span.start, later, real)

    def _tile(self, scope: Scope, starts: list[Vec], words: Range, span: Span, short: Vec) -> list[Vec]:
        """For each row, the sums of a span of columns over a band."""
        k = self.k
        sums = self.zeros(len(starts), span.lanes // self.lanes)
        with k.loop(*words) as word:
            right = self.b.across(scope, word)(span).split(self.lanes)
            if len(starts) < TILE_ROWS:
                with k.when(short):
                    self.b.prefetch_across(scope, word, 2 * BAND // self.arithmetic.group, span.start, span.lanes)
            for start, totals in zip(starts, sums):
                left = k.load(start, word * self.dtype.itemsize, self.dtype).splat(self.lanes)
                for total, each in zip(totals, right):
                    total.value = self.arithmetic.accumulate(total.value, left, each)
        return [concatenate([total.value for total in totals]) for totals in sums]


class PanelStreams(Form):
    """For few rows, and a B in panels that need converting: each is one stream, and its sums stay in registers."""

    description = "panels streamed along K"

    def multiply(self, c: Packed, a: Packed, rows: Vec, columns: Range, adds: Vec) -> None:
        k, height, (first, last) = self.k, min(self.height, TILE_ROWS), self.depth
        tiles = self.arithmetic.tiles(k.target)
        turns = max(tiles.unpacked_sums // tiles.vectors // height, 1)  # sums enough that none waits for itself
        with self.product.b.axis.runs(self.frame, self.scope, *columns) as run, k.loop(0, rows, height) as row:
            starts = [a.line(minimum(row + n, rows - 1)) - first * self.dtype.itemsize for n in range(height)]
            span = Span(k.const(0), self.arithmetic.panel(k.target))
            sums = [[k.var(k.const(0, self.dtype, span.lanes)) for _ in range(turns)] for _ in starts]

            def add(word: Vec, turn: int) -> None:
                right = self.b.across(run.scope, word)(span)
                for start, totals in zip(starts, sums):
                    left = k.load(start, word * self.dtype.itemsize, self.dtype).splat(span.lanes)
                    totals[turn].value = self.arithmetic.accumulate(totals[turn].value, left, right)

            middle = last - (last - first).remainder(turns)
            with k.loop(first, middle, turns) as word:
                self.b.prefetch_across(run.scope, word, PANEL_AHEAD, span.start, turns * span.lanes)
                for turn in range(turns):
                    add(word + turn, turn)
            with k.loop(middle, last) as word:
                add(word, 0)
            for number, (total, *others) in enumerate(sums):
                self.put(sum((each.value for each in others), total.value), c.line(row + number), run.shift, adds)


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
