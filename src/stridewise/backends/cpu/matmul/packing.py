"""Reading a factor as vectors of words, and copying blocks of it to scratch. Casts and gathers happen on the way."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

from stridewise.backends.cpu.loops import access
from stridewise.backends.cpu.loops.access import Span
from stridewise.backends.cpu.loops.terms import Scope, TermEmitter
from stridewise.backends.cpu.loops.transpose import SIDE, transpose_block
from stridewise.backends.cpu.matmul.arithmetic import FLIP
from stridewise.backends.cpu.matmul.product import Factor, Product, Range, Run
from stridewise.codegen import Vec, minimum, where
from stridewise.codegen.convert import cast
from stridewise.loopir.kernel import Affine, Load
from stridewise.symbolic.sizes import Size

Reader = Callable[[Span], Vec]

ROWS_AHEAD = 8  # how early a piece of a row is prefetched: the hardware follows only long ones


class Packed(NamedTuple):
    """Lines of adjacent words, `pitch` bytes apart."""

    address: Vec
    pitch: Vec

    def line(self, number: Vec | int) -> Vec:
        return self.address + self.pitch * number


class Room(NamedTuple):
    """The most that a block holds."""

    lines: Size
    words: Size


def vector_scope(terms: TermEmitter, scope: Scope, lane: int, needs: list[int], written: list[Affine]) -> Scope:
    """A scope for a vector loop, with all that does not depend on the loop computed before it."""
    kernel, scope = terms.kernel, scope.inner()
    terms.values([n for n in kernel.cone(needs, scope.knows) if kernel.free[n] <= scope.index.keys()], scope)
    return terms.along(scope, lane, needs, written)


class Packer:
    """One factor of a product, in a kernel under construction."""

    def __init__(self, terms: TermEmitter, product: Product, factor: Factor) -> None:
        self._terms, self._frame, self._k = terms, terms.frame, terms.k
        self._product, self._factor, self._depth = product, factor, product.depth
        arithmetic = product.arithmetic
        self._word, self._group = arithmetic.total, arithmetic.group
        self._element = arithmetic.left if factor is product.a else arithmetic.right
        self._flips = arithmetic.flips and factor is product.b
        self._lanes = self._k.target.lanes(self._word.itemsize)

    # Vectors of words. Past the end of a run of K, an element of A is zero, and one of B is at least finite.

    def depth_spans(self, run: Run) -> Iterator[tuple[Span, Vec]]:
        """Loop over a run of K in vectors. Each span counts elements, and comes with its offset in a line."""
        stop = minimum(run.last * self._group, self._product.elements(self._frame, run.scope, self._depth.inner))
        for span in access.spans(self._k, run.first * self._group, stop, self._lanes * self._group):
            yield span, run.shift * self._word.itemsize + span.start * self._element.itemsize

    def along_depth(self, scope: Scope) -> Reader:
        """Reads one row of A, or one column of B."""
        scope = vector_scope(self._terms, scope, self._depth.inner, [self._factor.term], [])

        def read(span: Span) -> Vec:
            elements = self._elements(scope, span)
            return self._flipped(
                (elements if span.active is None else where(span.mask(), elements, 0)).view(self._word)
            )

        return read

    def across(self, scope: Scope, word: Vec) -> Reader:
        """Reads the words at one place along K."""
        loop, extent = self._depth.inner, self._product.elements(self._frame, scope, self._depth.inner)
        places = [word * self._group + part for part in range(self._group)]
        scopes = [scope.at(loop, minimum(place, extent - 1) if n else place) for n, place in enumerate(places)]
        scopes = [vector_scope(self._terms, each, self._factor.axis.inner, [self._factor.term], []) for each in scopes]

        def read(span: Span) -> Vec:
            parts = [self._elements(each, span) for each in scopes]
            if self._group == 1:
                return parts[0]
            if self._factor is self._product.a:
                parts[1:] = [where(place < extent, part, 0) for place, part in zip(places[1:], parts[1:])]
            bits, wide = 8 * self._element.itemsize, [part.bits(signed=False).to(self._word) for part in parts]
            return self._flipped(reduce(operator.or_, (part << bits * n for n, part in enumerate(wide))))

        return read

    def _elements(self, scope: Scope, span: Span) -> Vec:
        return cast(self._terms.values([self._factor.term], scope.inner(span=span))[0], self._element)

    def _flipped(self, words: Vec) -> Vec:
        return words ^ FLIP if self._flips else words

    def prefetch(self, scope: Scope, loop: int, ahead: Vec | int, lane: int, start: Vec, count: int = 1) -> None:
        """Ask for `count` elements from `start` along the loop `lane`, as they will be `ahead` turns of `loop` on."""
        terms = self._terms
        for load in map(terms.kernel.terms.__getitem__, terms.kernel.cone([self._factor.term])):
            if isinstance(load, Load) and not load.args and isinstance(step := load.at.stride(lane), int) and step > 0:
                address = terms.address(load.at, scope.at(lane, start)) + terms.step(load.at, loop) * ahead
                for offset in range(0, count * step, max(step, 64)):
                    self._k.prefetch(address, offset)

    def prefetch_across(self, scope: Scope, word: Vec, ahead: int, start: Vec, count: int) -> None:
        """Ask for what `across` would read, `ahead` words further along K."""
        for part in range(self._group):
            here = scope.at(self._depth.inner, word * self._group + part)
            self.prefetch(here, self._depth.inner, ahead * self._group, self._factor.axis.inner, start, count)

    # Blocks

    def in_place(self, scope: Scope, outer: Vec, word: Vec) -> Packed:
        """The block that starts there, of a factor that is a plain load. Its lines run as its memory does."""
        load, axis = self._product.plain_load(self._factor), self._factor.axis
        assert load is not None
        for loop in self._depth.loops[:-1]:  # the factor is unbroken, so the inner loop's stride reaches every word
            scope = scope.at(loop, self._k.const(0))
        address = self._terms.address(load.at, scope.at(axis.inner, outer).at(self._depth.inner, word))
        pitch = self._terms.step(load.at, axis.inner if self._factor.along_depth else self._depth.inner)
        return Packed(address, self._k.int64(pitch))

    def in_rows(self, scope: Scope, outer: Range, depth: Range, room: Room, copy: bool = False) -> Packed:
        """A block in lines along K: where it is if it lies so, and otherwise in scratch."""
        if self._product.lies_in_rows(self._factor) and not copy:
            return self.in_place(scope, outer[0], depth[0])
        block = self._reserve(room)
        self._pack(scope, outer, depth, block, True, room.lines)
        return block

    def in_tables(self, scope: Scope, outer: Range, depth: Range, room: Room) -> tuple[Vec, Vec]:
        """For a factor that is a load: the address of each of a block's rows, and the offset of each of its words."""
        frame, k, load = self._frame, self._k, self._terms.kernel.terms[self._factor.term]
        assert isinstance(load, Load)
        starts, offsets = frame.reserve(8 * room.lines), frame.reserve(8 * room.words)
        with self._factor.axis.each(frame, scope, *outer) as (inner, number):
            k.store(self._terms.address(load.at, inner), starts, 8 * number)
        corner = self._terms.address(load.at, scope)
        with self._depth.each(frame, scope, *depth) as (inner, number):
            k.store(self._terms.address(load.at, inner) - corner, offsets, 8 * number)
        return starts, offsets

    def in_panels(self, scope: Scope, outer: Range, depth: Range, room: Room) -> Packed:
        """A block in scratch, as the microkernel reads it. Each panel starts at the line of its first column."""
        k, (left, right), width = self._k, outer, self._product.arithmetic.panel(self._k.target)
        block = self._reserve(room)
        if not self._factor.along_depth and len(self._factor.axis.loops) == 1:
            self._deal(scope, outer, depth, block)
            return block
        with k.loop(left, right, width) as column:
            panel = Packed(block.line(column - left), k.const(width * self._word.itemsize))
            self._pack(scope, (column, minimum(column + width, right)), depth, panel, False, room.words)
        return block

    def _deal(self, scope: Scope, outer: Range, depth: Range, panels: Packed) -> None:
        """Read each row from end to end, which memory is quickest at, and give each panel its piece."""
        k, size, width = self._k, self._word.itemsize, self._product.arithmetic.panel(self._k.target)
        with self._depth.runs(self._frame, scope, *depth) as deep, k.loop(deep.first, deep.last) as word:
            read, line = self.across(deep.scope, word), panels.address + (deep.shift + word) * (width * size)
            for span in access.spans(k, *outer, self._lanes, width // self._lanes):
                column = span.start - outer[0]
                if span.active is None:
                    self.prefetch_across(deep.scope, word, ROWS_AHEAD, span.start, width)
                within = 0 if span.active is None else column & (width - 1)
                k.store(read(span), line, (column - within) * panels.pitch + within * size)

    def _reserve(self, room: Room) -> Packed:
        pitch = (room.words + SIDE) * self._word.itemsize
        return Packed(self._frame.reserve(pitch * room.lines), self._frame.size(pitch))

    def _pack(self, scope: Scope, outer: Range, depth: Range, target: Packed, by_depth: bool, longest: Size) -> None:
        """Copy a block, in lines that run along K if `by_depth`, and across it if not.

        The target has room for a square of `SIDE` words past each edge. It has at most `longest` lines.
        """
        k, size = self._k, self._word.itemsize
        if by_depth == self._factor.along_depth:
            self._copy(scope, outer, depth, target)
            return
        (start, stop), (first, last) = (depth, outer) if by_depth else (outer, depth)
        if self._product.plain_load(self._factor) and len(self._factor.axis.loops) == 1:
            transpose_block(k, size, *target, *self.in_place(scope, outer[0], depth[0]), last - first, stop - start)
            return
        pitch = (longest + SIDE) * size
        strip = Packed(self._frame.reserve(pitch * SIDE), self._frame.size(pitch))
        with k.loop(start, stop, SIDE) as at:
            lines = at, minimum(at + SIDE, stop)
            self._copy(scope, outer if by_depth else lines, lines if by_depth else depth, strip)
            corner = target.address + (at - start) * size
            transpose_block(k, size, corner, target.pitch, *strip, last - first, lines[1] - at)

    def _copy(self, scope: Scope, outer: Range, depth: Range, target: Packed) -> None:
        """Copy a block in lines that run as the factor's memory does."""
        frame, k, axis, size = self._frame, self._k, self._factor.axis, self._word.itemsize
        if self._factor.along_depth:
            with self._depth.runs(frame, scope, *depth) as run, axis.each(frame, run.scope, *outer) as (inner, number):
                read, line = self.along_depth(inner), target.line(number)
                for span, offset in self.depth_spans(run):
                    k.store(read(span), line, offset)
            return
        with (
            axis.runs(frame, scope, *outer) as run,
            self._depth.runs(frame, run.scope, *depth) as deep,
            k.loop(deep.first, deep.last) as word,
        ):
            read, line = self.across(deep.scope, word), target.line(deep.shift + word) + run.shift * size
            if len(self._depth.loops) == 1:
                panel = self._product.arithmetic.panel(k.target)
                self.prefetch_across(deep.scope, word, ROWS_AHEAD, run.first, panel + 1)
            for span in access.spans(k, run.first, run.last, self._lanes):
                # A run that starts partway along a line must not spill over its end, into the next line.
                access.write(k, read(span), line, size, span if axis.loops[1:] else Span(span.start, span.lanes))
