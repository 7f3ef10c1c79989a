"""A few rows times 4-bit weights whose words hold eight neighbours along K. Each lane takes the word of one column."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from stridewise.backends.cpu.blocks import int8
from stridewise.backends.cpu.blocks.decode import GROUP
from stridewise.backends.cpu.loops import access
from stridewise.backends.cpu.loops.access import Span
from stridewise.backends.cpu.loops.terms import Scope, TermEmitter
from stridewise.backends.cpu.loops.transpose import zipped
from stridewise.backends.cpu.matmul.forms import BAND, TILE_ROWS, Form, lane_sums
from stridewise.backends.cpu.matmul.packing import Packed, Room
from stridewise.backends.cpu.matmul.product import NIBBLES, Axis, Product, Range, Run
from stridewise.codegen import Vec, concatenate, fma, minimum
from stridewise.graph.narrow import NIBBLE_FOR_INT8
from stridewise.layout.dtypes import F32, I8, I32, U32, kind
from stridewise.loopir.kernel import Apply, Index, Load
from stridewise.symbolic.guards import Guards, equal
from stridewise.symbolic.sizes import Size

PER_WORD = 8
PER_GROUP = GROUP // PER_WORD  # words. They fill 128 bits


class Weights(NamedTuple):
    """B as ``(value - zero) * scale``, by the numbers of its terms. The last two hold for a whole run of words."""

    word: int
    value: int
    is_integer: bool  # whether the value is the nibble itself, and any zero point a small integer
    may_round: bool  # whether A may be rounded to int8
    zero: int | None
    scale: int | None

    @staticmethod
    def of(product: Product) -> Weights | None:
        """None if B is anything else."""
        kernel, b, loops = product.kernel, product.b, product.depth.loops
        terms = kernel.terms
        if product.arithmetic.total != F32 or kernel.chunks or len(b.axis.loops) > 1 or len(loops) < 2:
            return None

        def peeled(number: int, op: str) -> tuple[int, int | None]:
            term = terms[number]
            is_steady = isinstance(term, Apply) and term.op == op and kernel.free[term.args[1]].isdisjoint(loops[-2:])
            return (term.args[0], term.args[1]) if is_steady and term.dtype == F32 else (number, None)

        def uncast(number: int) -> int | None:
            """The narrow integer that a float32 was made from."""
            term = terms[number]
            if not isinstance(term, Apply) or term.op != "cast" or term.dtype != F32:
                return None
            source = terms[term.args[0]].dtype
            return term.args[0] if kind(source) in ("i", "u") and source.itemsize == 1 else None

        unscaled, scale = peeled(b.term, "multiply")
        value, zero = peeled(unscaled, "subtract")
        nibbles = [n for n in kernel.cone([value]) if isinstance(term := terms[n], Apply) and term.op in NIBBLES]
        if len(nibbles) != 1:
            return None
        nibble = terms[nibbles[0]]
        assert isinstance(nibble, Apply)
        word, place = (terms[number] for number in nibble.args)
        fastest = loops[-2] if b.along_depth else b.axis.inner
        if not isinstance(word, Load) or word.args or not word.at.stride(fastest) == word.stored.itemsize == 4:
            return None
        rest = kernel.cone([value], lambda number: number == nibbles[0])
        if any(loops[-2] in kernel.free[number] for number in rest if not isinstance(terms[number], Apply)):
            return None  # something else changes from word to word, as the scales of groups of 8 do
        if not isinstance(place, Index) or place.at.strides != ((loops[-1], 1),):
            return None
        is_integer = uncast(value) == nibbles[0] and (zero is None or uncast(zero) is not None)
        may_round = uncast(value) == nibbles[0] and nibble.op == NIBBLE_FOR_INT8.name
        return Weights(nibble.args[0], value, is_integer, may_round, zero, scale)


def nibbles_for(product: Product, guards: Guards) -> type[Form] | None:
    """The form for few rows, if B is such weights and each sum takes whole words in order."""
    weights, extents = Weights.of(product), product.depth.extents
    if weights is None or extents[-1] != PER_WORD:
        return None
    if (weights.may_round or product.b.along_depth) and not guards.decide(equal(extents[-2] % PER_GROUP, 0)):
        return None if product.b.along_depth else Nibbles
    return Int8Nibbles if weights.may_round else Nibbles


class Nibbles(Form):
    """A tile sums a band of words for a span of columns, and then applies their scale."""

    description = "4-bit words"
    depth_multiple = GROUP
    vectors = 2  # across a tile: each needs registers for its zero points too

    def __init__(self, terms: TermEmitter, product: Product, words: Size, columns: Size, height: int) -> None:
        super().__init__(terms, product, words, columns, height)
        weights = Weights.of(product)
        assert weights is not None
        self._terms, self._weights = terms, weights
        self._excess = 8 if kind(product.kernel.terms[weights.word].dtype) == "i" else 0
        self._words = Axis(product.depth.loops[:-1], product.depth.extents[:-1])

    def multiply(self, c: Packed, a: Packed, rows: Vec, columns: Range, adds: Vec) -> None:
        k, weights, height = self.k, self._weights, min(self.height, TILE_ROWS)
        for span, (run, band) in self._tiles(columns):
            left = Packed(a.address + run.shift * (PER_WORD * F32.itemsize), a.pitch)
            with k.loop(0, rows, height) as row:
                starts = [left.line(minimum(row + n, rows - 1)) for n in range(height)]
                scope = run.scope.inner(lane=self.product.b.axis.inner, span=span)
                zero = k.const(0, F32, span.lanes) if weights.zero is None else self._value(weights.zero, scope)
                for number, total in enumerate(self.tile(scope, starts, band, zero)):
                    scaled = total if weights.scale is None else total * self._value(weights.scale, scope)
                    self.put(scaled, c.line(row + number), span.start - columns[0], adds | (run.shift + band[0] != 0))

    def _tiles(self, columns: Range) -> Iterator[tuple[Span, tuple[Run, Range]]]:
        """Loop over spans and bands, in the order that reads memory in long streams."""
        spans = partial(access.spans, self.k, *columns, self.lanes, self.vectors)
        if self.product.b.along_depth:
            return ((span, band) for span in spans() for band in self._bands(span))
        return ((span, band) for band in self._bands() for span in spans())

    def _bands(self, span: Span | None = None) -> Iterator[tuple[Run, Range]]:
        first, last = (end.quotient(PER_WORD) for end in self.depth)
        with self._words.runs(self.frame, self.scope, first, last) as run:
            if span is not None:  # a row of scales is far from the last, so the hardware will not fetch it
                lane = self.product.b.axis.inner
                self.b.prefetch(run.scope.at(self._words.inner, run.first), lane, 2 * span.lanes, lane, span.start)
            with self.k.loop(run.first, run.last, BAND) as word:
                yield run, (word, minimum(word + BAND, run.last))

    def tile(self, scope: Scope, starts: list[Vec], band: Range, zero: Vec) -> list[Vec]:
        """For each row, the unscaled sums of a span of columns over a band."""
        k, turns = self.k, 2 if len(starts) == 1 else 1  # one sum alone would wait for each multiply-add to finish
        sums = [[k.var(zero.like(0)) for _ in range(turns)] for _ in starts]
        biases = [zero + (2.0**power + self._excess) for power in _POWERS]
        count = PER_GROUP if self.product.b.along_depth else 1
        with k.loop(*band, count) as first:
            weights = (
                w for word in self._load(scope, first, count) for w in self._less_zero(word, scope, zero, biases)
            )
            for place, w in enumerate(weights):
                for start, totals in zip(starts, sums):
                    x = k.load(start + first * (PER_WORD * F32.itemsize), place * F32.itemsize, F32).splat(zero.lanes)
                    totals[place % turns].value = fma(x, w, totals[place % turns].value)
        return [sum((total.value for total in totals[1:]), totals[0].value) for totals in sums]

    def _value(self, term: int, scope: Scope) -> Vec:
        return self._terms.values([term], scope)[0]

    def _load(self, scope: Scope, first: Vec, count: int) -> list[Vec]:
        """Some words along K, each with a lane for every column of the span."""
        load, span, lane = self.product.kernel.terms[self._weights.word], scope.span, self.product.b.axis.inner
        if not self.product.b.along_depth:
            return [self._value(self._weights.word, scope.at(self._words.inner, first + n)) for n in range(count)]
        assert isinstance(load, Load) and span is not None
        corner = self._terms.address(load.at, scope.at(self._words.inner, first).at(lane, span.start))
        # Past the last column, that one is read again.
        columns = [n if span.active is None else minimum(span.active - 1, n) for n in range(span.lanes)]
        groups = [self.k.load(corner + self._terms.step(load.at, lane) * n, 0, load.dtype, count) for n in columns]
        return zipped([concatenate(groups[n::count]) for n in range(count)])

    def _unsigned(self, word: Vec) -> Vec:
        """Each nibble is then too large by the excess."""
        return word.view(U32) ^ self._excess * 0x11111111

    def _less_zero(self, word: Vec, scope: Scope, zero: Vec, biases: list[Vec]) -> Iterator[Vec]:
        if self._weights.is_integer:
            return _integers(self._unsigned(word), biases)
        scope = scope.inner()
        scope.values[self._weights.word] = [word]
        places = (scope.at(self.product.depth.inner, self.k.const(place)) for place in range(PER_WORD))
        return (self._value(self._weights.value, each) - zero for each in places)


# A float32 from 2**23 on has units in its lowest bits, one from 2**19 on has them four bits higher, and so on.
_POWERS = 23, 19, 15, 11


def _integers(bits: Vec, biases: list[Vec]) -> Iterator[Vec]:
    """Each nibble less its zero point, exactly, in two instructions.

    Once every bit of the exponent is set, one mask keeps both a nibble and the exponent under which it counts units.
    """
    for half in bits, bits >> 16:
        ready = half | 0x7F800000
        for place, (power, bias) in enumerate(zip(_POWERS, biases)):
            yield (ready & (127 + power << 23 | 15 << 4 * place)).view(F32) - bias


class Int8Nibbles(Nibbles):
    """A is rounded to int8 first, so that one instruction multiplies four of a word's nibbles in each lane."""

    description = "int8 products with 4-bit words"

    def rows_of_a(self, scope: Scope, rows: Range, depth: Range, room: Room) -> Packed:
        """Each group of floats makes way for its quants, its scale, and the sum of its quants."""
        k, copy = self.k, self.a.in_rows(scope, rows, depth, room, copy=True)
        with k.loop(0, rows[1] - rows[0]) as row, k.loop(0, depth[1] - depth[0], GROUP) as first:
            record = copy.line(row) + first * F32.itemsize
            quants, scale, quads = int8.rounded(k, k.load(record, 0, F32, GROUP))
            # The low nibbles of a word's bytes are its even elements, and the high ones its odd.
            k.store(quants.shuffle(sorted(range(GROUP), key=lambda n: (n // PER_WORD, n % 2))), record, int8.QUANTS)
            k.store(scale, record, int8.SCALE)
            k.store(lane_sums([quads]).to(F32), record, int8.SUMS)
        return copy

    def tile(self, scope: Scope, starts: list[Vec], band: Range, zero: Vec) -> list[Vec]:
        k, lanes, offset = self.k, zero.lanes, -(zero + self._excess)
        sums = [k.var(zero.like(0)) for _ in starts]
        with k.loop(*band, PER_GROUP) as first:
            words = map(self._unsigned, self._load(scope, first, PER_GROUP))
            ws = [(word >> shift & 0x0F0F0F0F).view(I8) for word in words for shift in (0, 4)]
            for start, total in zip(starts, sums):
                record = start + first * (PER_WORD * F32.itemsize)
                xs = [k.load(record, int8.QUANTS + at, I32).splat(lanes).view(I8) for at in range(0, GROUP, 4)]
                scale, whole = (k.load(record, at, F32).splat(lanes) for at in (int8.SCALE, int8.SUMS))
                total.value = fma(fma(offset, whole, int8.dots(ws, xs, 15).to(F32)), scale, total.value)
        return [total.value for total in sums]
