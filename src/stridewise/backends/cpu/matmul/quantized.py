"""Forms that read a block-quantised B a block at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from stridewise.backends.cpu.blocks import int8
from stridewise.backends.cpu.blocks.decode import GROUP, Decoder, fastest_order, float_lanes
from stridewise.backends.cpu.blocks.reader import block_at
from stridewise.backends.cpu.loops.terms import Scope, TermEmitter
from stridewise.backends.cpu.loops.transpose import SIDE, transpose_block
from stridewise.backends.cpu.matmul import rounded
from stridewise.backends.cpu.matmul.forms import Dots, Form, Panels, lane_sums
from stridewise.backends.cpu.matmul.packing import Packed, Room
from stridewise.backends.cpu.matmul.product import Product, Range
from stridewise.codegen import Var, Vec, fma, minimum
from stridewise.layout.dtypes import F32
from stridewise.layout.encodings import ENCODINGS
from stridewise.loopir.kernel import Decode, Index
from stridewise.symbolic.guards import Guards, equal
from stridewise.symbolic.sizes import Size

AHEAD = 512  # bytes of B between their prefetch and their use


def dots_for(product: Product, guards: Guards) -> type[Form]:
    """The form for few rows and a B that runs along K. Its own are for sums that take whole blocks in order."""
    term, depth = product.kernel.terms[product.b.term], product.depth
    if not isinstance(term, Decode) or len(depth.loops) > 1 or depth.inner in product.kernel.free[term.args[0]]:
        return Dots
    column = product.kernel.terms[term.args[1]]
    if not isinstance(column, Index) or column.at.strides != ((depth.inner, 1),):
        return Dots
    if not all(guards.decide(equal(size % term.type.block, 0)) for size in (column.at.base, depth.size)):
        return Dots
    if not term.int8:
        return BlockDots
    return Int8Quads if term.type.block == GROUP else Int8Dots


class _Blockwise(Form):
    depth_multiple = 256  # whole blocks of any type

    def __init__(self, terms: TermEmitter, product: Product, words: Size, columns: Size, height: int) -> None:
        super().__init__(terms, product, words, columns, height)
        term = product.kernel.terms[product.b.term]
        assert isinstance(term, Decode)
        self._terms, self._term, self.encoding = terms, term, ENCODINGS[term.type]

    def _blocks(self, scope: Scope, columns: list[Vec]) -> Iterator[tuple[Vec, list[Decoder]]]:
        """Loop along K, a block at a time: its offset in a row of A, and a decoder for each column."""
        k, (first, last), block_type = self.k, self.depth, self._term.type
        scope = scope.at(self.product.depth.inner, first)
        places = [self._terms.values(self._term.args, scope.at(self.product.b.axis.inner, n)) for n in columns]
        rows = [block_at(block_type, *place) for place in places]
        with k.loop(0, (last - first).quotient(block_type.block)) as number:
            blocks = [row + number * block_type.itemsize for row in rows]
            for block, line in itertools.product(blocks, range(0, block_type.itemsize, 64)):
                k.prefetch(block, AHEAD + line)
            decoders = [Decoder(k, block_type, block) for block in blocks]
            yield number * (block_type.block * F32.itemsize), decoders


class BlockDots(_Blockwise, Dots):
    """For few rows: B goes from its blocks straight to registers."""

    description = "dot products with blocks"

    def __init__(self, terms: TermEmitter, product: Product, words: Size, columns: Size, height: int) -> None:
        super().__init__(terms, product, words, columns, height)
        self.lanes = float_lanes(self.k.target)

    def rows_of_a(self, scope: Scope, rows: Range, depth: Range, room: Room) -> Packed:
        k, copy = self.k, super().rows_of_a(scope, rows, depth, room)
        with k.loop(0, rows[1] - rows[0]) as row, k.loop(0, depth[1] - depth[0], self._term.type.block) as word:
            self.prepare(copy.line(row) + word * F32.itemsize)
        return copy

    def prepare(self, block: Vec) -> None:
        """Rewrite a block's worth of A's elements at an address, as `add` wants them."""
        k = self.k
        with k.loop(block, block + self._term.type.block * F32.itemsize, GROUP * F32.itemsize) as group:
            k.store(k.load(group, 0, F32, GROUP).shuffle(fastest_order(self.encoding, k.target)), group)

    def tile_columns(self, rows: int) -> int:
        """Decoding needs registers too."""
        room = self.k.target.registers * self.k.target.vector_bytes // (self.lanes * F32.itemsize)
        return max(min(room // 2 // rows, 4), 1)

    def tile(self, scope: Scope, starts: list[Vec], columns: list[Vec]) -> list[Vec]:
        sums = self.zeros(len(starts), len(columns))
        for offset, decoders in self._blocks(scope, columns):
            self.add([start + offset for start in starts], decoders, sums)
        return [lane_sums([total.value for total in totals]) for totals in sums]

    def add(self, lefts: list[Vec], decoders: list[Decoder], sums: list[list[Var]]) -> None:
        """Add the products of a block's worth of each row of A with each column's block."""
        k, offsets = self.k, itertools.count(0, self.lanes * F32.itemsize)
        for groups in zip(*(decoder.factors() for decoder in decoders)):
            unscaled = self.zeros(len(lefts), len(groups)) if groups[0].scale else sums
            for weights, offset in zip(zip(*(group.vectors for group in groups)), offsets):
                for left, totals in zip(lefts, unscaled):
                    x = k.load(left, offset, F32, self.lanes)
                    for total, w in zip(totals, weights):
                        total.value = fma(x, w, total.value)
            for column, scale in enumerate(group.scale() for group in groups if group.scale):
                for totals, parts in zip(sums, unscaled):
                    totals[column].value = fma(parts[column].value, scale, totals[column].value)


class Int8Dots(BlockDots):
    """A is rounded to int8 first, so that one instruction multiplies four pairs for each lane."""

    description = "int8 dot products with blocks"

    def __init__(self, terms: TermEmitter, product: Product, words: Size, columns: Size, height: int) -> None:
        super().__init__(terms, product, words, columns, height)
        self.lanes = int8.LANES

    def prepare(self, block: Vec) -> None:
        int8.Block.round(self.k, self.encoding, block)

    def add(self, lefts: list[Vec], decoders: list[Decoder], sums: list[list[Var]]) -> None:
        columns = [
            (int8.Block(self.k, self.encoding, each, lefts), totals) for each, totals in zip(decoders, zip(*sums))
        ]
        for block, totals in columns:
            block.add_minima(totals)
        for group, (block, totals) in itertools.product(range(len(self.encoding.quants) // GROUP), columns):
            block.add_group(group, totals)


class Int8Quads(Int8Dots):
    """Small blocks spend most of their time on their scales, unless four columns share that work."""

    def prepare(self, block: Vec) -> None:
        int8.Quad.round(self.k, self.encoding, block)

    def tile_columns(self, rows: int) -> int:
        return 4

    def tile(self, scope: Scope, starts: list[Vec], columns: list[Vec]) -> list[Vec]:
        [sums] = self.zeros(1, len(starts))
        for offset, decoders in self._blocks(scope, columns):
            quad = int8.Quad(self.k, self.encoding, [decoder.fields for decoder in decoders])
            for start, total in zip(starts, sums):
                total.value = quad.times(start + offset, total.value)
        return [int8.Quad.sums(total.value) for total in sums]


class Int8Panels(_Blockwise, Panels):
    """For many rows, rounded to int8: B's quants and scales are packed as they are, and never become floats."""

    description = "int8 panels of blocks"
    rounds_a = True

    def rows_of_a(self, scope: Scope, rows: Range, depth: Range, room: Room) -> Packed:
        copy = self.a.in_rows(scope, rows, depth, room, copy=True)
        with self.k.loop(0, rows[1] - rows[0]) as row:
            rounded.round_row(self.k, self.encoding, copy.line(row), (depth[1] - depth[0]).quotient(GROUP))
        return copy

    def take(self, scope: Scope, depth: Range, columns: Range) -> None:
        Form.take(self, scope, depth, columns)
        k, frame, axis, size = self.k, self.frame, self.product.b.axis, F32.itemsize
        words = rounded.Extras.of(self.encoding).words
        pitch = 2 * self.room.words + SIDE * size  # a group unpacks to less than two bytes an element
        strip = Packed(frame.reserve(pitch * self.lanes), frame.size(pitch))
        self._packed = Packed(frame.reserve(pitch * (self.room.lines + 2 * SIDE)), strip.pitch)
        with k.loop(*columns, self.lanes) as first:
            last = minimum(first + self.lanes, columns[1])
            with axis.each(frame, scope, first, last) as (inner, column):
                for offset, [decoder] in self._blocks(inner, [inner.index[axis.inner]]):
                    rounded.unpack_block(k, self.encoding, decoder, strip.line(column) + offset.quotient(GROUP) * words)
            panel, count = self.panels(first).address, (depth[1] - depth[0]).quotient(GROUP) * words
            transpose_block(k, size, panel, self.lanes * size, *strip, count, last - first)

    def panels(self, column: Vec) -> Packed:
        return Packed(self._packed.line(column - self.columns[0]), self._packed.pitch * self.lanes)

    def multiply(self, c: Packed, a: Packed, rows: Vec, columns: Range, adds: Vec) -> None:
        shape = rows, (self.depth[1] - self.depth[0]).quotient(GROUP), columns[1] - columns[0]
        rounded.multiply_tiles(self.k, rounded.Extras.of(self.encoding), c, a, self.panels(columns[0]), shape, adds)
