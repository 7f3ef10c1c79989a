"""Few rows of A times a block-quantised B, which goes from its blocks straight to registers."""

from __future__ import annotations

from collections.abc import Iterator

from stridewise.backends.cpu.blocks import int8
from stridewise.backends.cpu.blocks.decode import GROUP, Decoder, float_lanes
from stridewise.backends.cpu.blocks.reader import block_at
from stridewise.backends.cpu.ir import Var, Vec, fma
from stridewise.backends.cpu.loops.terms import Scope, TermEmitter
from stridewise.backends.cpu.matmul.forms import Dots, Form, lane_sums
from stridewise.backends.cpu.matmul.packing import Block
from stridewise.backends.cpu.matmul.product import Product, Range
from stridewise.graph.guards import Guards, equal
from stridewise.graph.sizes import Size
from stridewise.layout.dtypes import F32
from stridewise.layout.encodings import ENCODINGS
from stridewise.planner.kernel import Decode, Index

AHEAD = 4096  # bytes of B: rows are too short for the hardware to follow several of them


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
    return Int8Dots if term.int8 else BlockDots


class BlockDots(Dots):
    description = "dot products with blocks"
    depth_multiple = 256  # whole blocks of any type

    def __init__(self, terms: TermEmitter, product: Product, words: Size, columns: Size, height: int) -> None:
        super().__init__(terms, product, words, columns, height)
        term = product.kernel.terms[product.b.term]
        assert isinstance(term, Decode)
        self._terms, self._term, self.encoding = terms, term, ENCODINGS[term.type]
        self.lanes = float_lanes(self.k.target)

    def tile_columns(self, rows: int) -> int:
        """Decoding needs registers too."""
        room = self.k.target.registers * self.k.target.vector_bytes // (self.lanes * F32.itemsize)
        return max(min(room // 2 // rows, 4), 1)

    def tile(self, scope: Scope, starts: list[Vec], columns: list[Vec]) -> list[Vec]:
        sums = self.zeros(len(starts), len(columns))
        for offset, decoders in self._blocks(scope, columns):
            self.add([start + offset for start in starts], decoders, sums)
        return [lane_sums([total.value for total in totals]) for totals in sums]

    def _blocks(self, scope: Scope, columns: list[Vec]) -> Iterator[tuple[Vec, list[Decoder]]]:
        """Loop along K, a block at a time: its offset in a row of A, and a decoder for each column."""
        k, (first, last), block_type = self.k, self.depth, self._term.type
        scope, stride = scope.at(self.product.depth.inner, first), len(columns) * block_type.itemsize
        places = [self._terms.values(self._term.args, scope.at(self.product.b.axis.inner, n)) for n in columns]
        rows = [block_at(block_type, *place) for place in places]
        with k.loop(0, (last - first).quotient(block_type.block)) as number:
            # Rows usually follow one another, so this sweeps the tiles to come in the order of their memory.
            for line in range(0, stride, 64):
                k.prefetch(rows[-1] + number * stride, AHEAD + line)
            decoders = [Decoder(k, self.encoding, row + number * block_type.itemsize) for row in rows]
            yield number * (block_type.block * F32.itemsize), decoders

    def add(self, lefts: list[Vec], decoders: list[Decoder], sums: list[list[Var]]) -> None:
        """Add the products of a block's worth of each row of A with each column's block."""
        for number, weights in enumerate(zip(*(decoder.elements() for decoder in decoders))):
            for left, totals in zip(lefts, sums):
                x = self.k.load(left, number * self.lanes * F32.itemsize, F32, self.lanes)
                for total, w in zip(totals, weights):
                    total.value = fma(x, w, total.value)


class Int8Dots(BlockDots):
    """A is rounded to int8 first, so that one instruction multiplies four pairs for each lane."""

    description = "int8 dot products with blocks"

    def __init__(self, terms: TermEmitter, product: Product, words: Size, columns: Size, height: int) -> None:
        super().__init__(terms, product, words, columns, height)
        self.lanes, pitch = int8.LANES, words * F32.itemsize
        self._rounded = Block(self.frame.reserve(pitch * height), self.frame.size(pitch))

    def multiply(self, c: Block, a: Block, rows: Vec, columns: Range, adds: Vec) -> None:
        k, (first, last) = self.k, self.depth
        with k.loop(0, rows) as row, k.loop(0, (last - first) * F32.itemsize, int8.RECORD) as offset:
            int8.round_group(k, self.encoding, self._rounded.line(row) + offset, a.line(row) + offset)
        super().multiply(c, self._rounded, rows, columns, adds)

    def add(self, lefts: list[Vec], decoders: list[Decoder], sums: list[list[Var]]) -> None:
        for group in range(len(self.encoding.quants) // GROUP):
            for column, decoder in enumerate(decoders):
                weights = int8.Weights(self.k, self.encoding, decoder, group)
                for left, totals in zip(lefts, sums):
                    totals[column].value = weights.times(left + group * int8.RECORD, totals[column].value)
