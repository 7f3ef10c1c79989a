"""Transposing in registers, for operands whose fast axis is not the kernel's."""

from collections.abc import Sequence
from itertools import accumulate

from stridewise.backends.cpu.loops.access import Span, read, write
from stridewise.codegen import Builder, Module, Vec, concatenate, minimum, where
from stridewise.layout.dtypes import I64, integer
from stridewise.runtime import link

SIDE = 16  # of the largest square; the scratch of `transpose_block` has room for a whole one past each edge
PART_BYTES = 16  # x86 shuffles freely within so many


def zipped(rows: Sequence[Vec]) -> list[Vec]:
    """Transpose each square that lies within 128 bits. There, interleaving is one instruction on every target."""
    rows, side = list(rows), rows[0].lanes
    part = min(side, PART_BYTES // rows[0].dtype.itemsize)
    zips = [[i // part * part + half + i % part // 2 + i % 2 * side for i in range(side)] for half in (0, part // 2)]
    for _ in range(part.bit_length() - 1):
        pairs = [(first + i, first + i + part // 2) for first in range(0, len(rows), part) for i in range(part // 2)]
        rows = [rows[a].shuffle(picks, rows[b]) for a, b in pairs for picks in zips]
    return rows


def transposed(rows: Sequence[Vec]) -> list[Vec]:
    """The columns of a square of vectors: first within each 128 bits, then by whole 128-bit parts."""
    rows, side, part = zipped(rows), len(rows), PART_BYTES // rows[0].dtype.itemsize
    while part < side:
        low = [i - part + side if i & part else i for i in range(side)]
        for a in (a for a in range(side) if not a & part):
            x, y = rows[a], rows[a + part]
            rows[a], rows[a + part] = x.shuffle(low, y), x.shuffle([i + part for i in low], y)
        part *= 2
    return rows


def transpose_block(
    k: Builder,
    itemsize: int,
    scratch: Vec,
    pitch: Vec | int,
    operand: Vec,
    stride: Vec | int,
    rows: Vec,
    columns: Vec,
    step: int | None = None,
    back: bool = False,
) -> None:
    """Copy element (r, c) from ``operand + r * step + c * stride`` to ``scratch + r * pitch + c * itemsize``.

    Or `back` again. The step is one element unless it is given. Nothing outside the operand is touched.
    """
    step = step or itemsize
    name = f"transpose{itemsize}.{step}".replace("-", "minus") + ".back" * back
    function = link.share(name, lambda module: _define(module, name, itemsize, step, back))
    k.run(function, scratch, pitch, operand, stride, rows, columns)


def _define(module: Module, name: str, size: int, step: int, back: bool) -> None:
    k = module.function(name, *[I64] * 6)
    scratch, pitch, operand, stride, rows, columns = k.args
    side, dtype = min(SIDE, k.target.lanes(size)), integer(size)
    part = min(side, PART_BYTES // size)

    def move(span: Span) -> None:
        """A square, or a strip of `part` rows. A strip's loads and stores put its 128-bit parts in their places."""
        count, turn = span.lanes, transposed if span.lanes == side else zipped
        lines = accumulate([pitch] * (count - 1), initial=scratch + span.start * pitch + column * size)
        if back:
            for first, values in enumerate(turn([k.load(line, 0, dtype, side) for line in lines])):
                for start, piece in zip(starts[first::count], values.split(count)):
                    write(k, piece, start, step, span)
            return
        pieces = [read(k, start, step, dtype, span) for start in starts]
        for line, values in zip(lines, turn([concatenate(pieces[first::count]) for first in range(count)])):
            k.store(values, line)

    def prefetch(row: Vec) -> None:
        for start in starts:
            k.prefetch(start + side * stride, row * step, write=back, locality=2)

    with k.loop(0, columns, side) as column:
        # Past the last column, that one is read again, and what would be written goes to a spare line.
        starts = [operand + minimum(column + c, columns - 1) * stride for c in range(side)]
        if back:
            spare = scratch + rows * (pitch + size)
            starts = [where(column + c < columns, start, spare) for c, start in enumerate(starts)]
        with k.loop(0, squares := rows & -side, side) as row:
            prefetch(row)
            move(Span(row, side))
        with k.when(rows < part):
            move(Span(k.const(0), part, rows))
        with k.when((rows >= part) & (squares < rows)):
            prefetch(squares)
            with k.loop(squares, rows, part) as row:
                move(Span(minimum(row, rows - part), part))  # the last strip overlaps the one before, and needs no mask
