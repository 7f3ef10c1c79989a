"""Many rows of A, rounded to int8, times a block-quantised B that stays in integers.

Each group of 32 along K is summed exactly, and then scaled. So a tile has both integer and float sums in registers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from stridewise.backends.cpu.blocks import int8
from stridewise.backends.cpu.blocks.decode import GROUP, Decoder
from stridewise.backends.cpu.matmul.arithmetic import Arithmetic
from stridewise.backends.cpu.matmul.forms import lane_sums
from stridewise.backends.cpu.matmul.microkernel import put_tile
from stridewise.backends.cpu.matmul.packing import Packed
from stridewise.codegen import Builder, Module, Var, Vec, fma, minimum
from stridewise.layout.dtypes import F32, I8, I32, I64, DType
from stridewise.layout.encodings import Encoding
from stridewise.runtime import link

WORD = 4
QUADS = GROUP // WORD  # the words that hold a group's quants. Its other fields follow them
SCALE, SUM, EXCESS, RECORD = (WORD * (QUADS + n) for n in (0, 1, 3, 5))  # of a group of A, in bytes


@dataclass(frozen=True)
class Extras:
    """What a group of B has after its quants: for each of its `parts` a scale, and perhaps a minimum."""

    parts: int
    has_minimum: bool

    @staticmethod
    def of(encoding: Encoding) -> Extras:
        parts = max(len(encoding.scale) * GROUP // len(encoding.quants), 1)
        assert parts <= (RECORD - EXCESS) // WORD
        return Extras(parts, encoding.minimum is not None)

    @property
    def words(self) -> int:
        return QUADS + self.parts * (1 + self.has_minimum)


def round_row(k: Builder, encoding: Encoding, line: Vec, groups: Vec) -> None:
    """In place, from floats to records."""
    parts, excess = Extras.of(encoding).parts, int8.excess_of(encoding.quants, k.target)
    with k.loop(0, groups) as group:
        quants, scale, quads = int8.rounded(k, k.load(line, group * (GROUP * WORD), F32, GROUP))
        record, sums = line + group * RECORD, lane_sums(quads.split(QUADS // parts))
        k.store(quants, record)
        k.store(scale, record, SCALE)
        k.store(sums.to(F32) * scale, record, SUM)
        k.store(sums * -excess, record, EXCESS)


def unpack_block(k: Builder, encoding: Encoding, decoder: Decoder, target: Vec) -> None:
    """Write the words of each of its groups."""
    extras = Extras.of(encoding)
    for group in range(len(encoding.quants) // GROUP):
        part, record = range(group * GROUP, (group + 1) * GROUP), target + group * extras.words * WORD
        k.store(int8.with_excess(decoder, encoding.quants, part, k.target), record)
        k.store(decoder.scales(part[:: GROUP // extras.parts]), record, GROUP)
        if extras.has_minimum:
            k.store(decoder.minima(part[:: GROUP // extras.parts]), record, GROUP + extras.parts * WORD)


def multiply_tiles(
    k: Builder, extras: Extras, c: Packed, a: Packed, panels: Packed, shape: tuple[Vec, Vec, Vec], adds: Vec
) -> None:
    """As in `microkernel`, but `shape` is (rows, groups, columns), and a panel is one vector wide."""
    name = f"rounded.{extras.parts}.{extras.has_minimum:d}"
    k.run(link.share(name, partial(_define, name, extras)), *c, *a, *panels, *shape, adds.to(I64))


def _define(name: str, extras: Extras, module: Module) -> None:
    k = module.function(name, *[I64] * 10)
    c, a, panels = (Packed(*k.args[n : n + 2]) for n in (0, 2, 4))
    rows, groups, columns, adds = k.args[6:]
    width, lanes, height = k.target.vector_bytes, k.target.lanes(WORD), Arithmetic(F32, F32, F32).tiles(k.target).rows
    vectors = k.target.registers // 16
    starts = [a.line(minimum(rows - 1, row)) for row in range(height)]  # past the last row, it is read again
    with k.loop(0, (columns + (lanes - 1)).quotient(lanes), vectors) as first:
        sums = [[k.var(k.const(0, F32, lanes)) for _ in range(vectors)] for _ in range(height)]
        right = k.var(panels.line(first))
        with k.loop(0, groups * RECORD, RECORD) as offset:
            lines = [right.value + panels.pitch * vector for vector in range(vectors)]
            _add_group(k, extras, [start + offset for start in starts], lines, sums)
            right.value += extras.words * width
        put_tile(k, sums, [c.line(row) + first * width for row in range(height)], adds)


def _add_group(k: Builder, extras: Extras, records: list[Vec], panels: list[Vec], sums: list[list[Var]]) -> None:
    """Add the products of a group in each row of A with that group in each panel."""
    lanes, quads = k.target.lanes(WORD), QUADS // extras.parts

    def left(offset: int, dtype: DType) -> Iterator[Vec]:
        return (k.load(record, offset, dtype).splat(lanes) for record in records)

    def right(word: int, dtype: DType) -> list[Vec]:
        return [k.load(panel, word * k.target.vector_bytes, dtype, lanes) for panel in panels]

    for part in range(extras.parts):
        exact = [[excess] * len(panels) for excess in left(EXCESS + part * WORD, I32)]
        for quad in range(part * quads, (part + 1) * quads):
            weights = [words.view(I8) for words in right(quad, I32)]
            for x, row in zip(left(quad * WORD, I32), exact):
                row[:] = (int8.dot(w, x.view(I8), start) for w, start in zip(weights, row))
        scales = right(QUADS + part, F32)
        for x, row, totals in zip(left(SCALE, F32), exact, sums):
            for scale, products, total in zip(scales, row, totals):
                total.value = fma(products.to(F32), scale * x, total.value)
    for part in range(extras.parts * extras.has_minimum):
        minima = right(QUADS + extras.parts + part, F32)
        for x, totals in zip(left(SUM + part * WORD, F32), sums):
            for least, total in zip(minima, totals):
                total.value = fma(least, x, total.value)
