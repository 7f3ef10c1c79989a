"""Transposing in registers, for operands whose fast axis is not the kernel's."""

from collections.abc import Sequence

from stridewise.backends.cpu.ir import Builder, Module, Vec, link, minimum
from stridewise.backends.cpu.loops.access import read, spans
from stridewise.layout.dtypes import I64, integer

SIDE = 16  # of the largest square; the target of `transpose_block` has room for a whole one past each edge


def transposed(rows: Sequence[Vec]) -> list[Vec]:
    """The columns of a square of vectors.

    First within each 128 bits, where interleaving is one instruction on every target, then by whole 128-bit parts.
    """
    rows, side = list(rows), len(rows)
    part = min(side, 16 // rows[0].dtype.itemsize)
    zips = [[i // part * part + half + i % part // 2 + i % 2 * side for i in range(side)] for half in (0, part // 2)]
    for _ in range(part.bit_length() - 1):
        pairs = [(first + i, first + i + part // 2) for first in range(0, side, part) for i in range(part // 2)]
        rows = [rows[a].shuffle(picks, rows[b]) for a, b in pairs for picks in zips]
    while part < side:
        low = [i - part + side if i & part else i for i in range(side)]
        for a in (a for a in range(side) if not a & part):
            x, y = rows[a], rows[a + part]
            rows[a], rows[a + part] = x.shuffle(low, y), x.shuffle([i + part for i in low], y)
        part *= 2
    return rows


def transpose_block(
    k: Builder, itemsize: int, target: Vec, pitch: Vec | int, source: Vec, stride: Vec | int, rows: Vec, columns: Vec
) -> None:
    """Copy element (r, c) from ``source + r * itemsize + c * stride`` to ``target + r * pitch + c * itemsize``."""
    name = f"transpose{itemsize}"
    k.run(
        link.share(name, lambda module: _define(module, name, itemsize)), target, pitch, source, stride, rows, columns
    )


def _define(module: Module, name: str, size: int) -> None:
    k = module.function(name, *[I64] * 6)
    target, pitch, source, stride, rows, columns = k.args
    side = min(SIDE, k.target.lanes(size))
    with k.loop(0, columns, side) as column:
        # Past the last column, that one is read again.
        starts = [source + minimum(column + c, columns - 1) * stride for c in range(side)]
        for span in spans(k, k.const(0), rows, side):
            square = [read(k, start, size, integer(size), span) for start in starts]
            for start in starts:
                k.prefetch(start + side * stride, span.start * size, locality=2)
            address = target + span.start * pitch + column * size
            for row in transposed(square):
                k.store(row, address)
                address = address + pitch
