"""Reading quantised elements in any kernel: neighbours from a window of decoded blocks, and others one by one."""

from __future__ import annotations

from functools import partial

from stridewise.backends.cpu.blocks.decode import Decoder
from stridewise.backends.cpu.blocks.fields import Fields
from stridewise.codegen import Builder, Module, Vec, minimum
from stridewise.layout.dtypes import F32, I64
from stridewise.layout.encodings import ENCODINGS
from stridewise.layout.fields import Coefficients, Quants
from stridewise.layout.formats import BlockType
from stridewise.runtime import link

MOST_LANES = 256  # that the window has room for


class BlockReader:
    """Make it at the start of a kernel, outside every loop."""

    def __init__(self, k: Builder, block_type: BlockType) -> None:
        self._k, self._type = k, block_type
        self._window = k.stack(2 * (MOST_LANES + block_type.block) * F32.itemsize)
        self._row, self._start, self._stop = k.var(0), k.var(0), k.var(0)  # of the elements in it

    def read(self, rows: Vec, columns: Vec, active: Vec | None, adjacent: bool) -> Vec:
        """In each of the first `active` lanes, element `columns` of the blocks that start at the address `rows`.

        `adjacent` promises that the lanes are neighbours in one row.
        """
        k, lanes = self._k, max(rows.lanes, columns.lanes)
        count = k.const(lanes) if active is None else minimum(active, lanes)
        if lanes == 1:
            return self._element(rows, columns)
        if adjacent and lanes <= MOST_LANES:
            return k.load(self._decoded(rows, columns[0], columns[0] + count), 0, F32, lanes)
        row_at, column_at, values = (k.stack(lanes * dtype.itemsize) for dtype in (I64, I64, F32))
        k.store(rows.splat(lanes), row_at)
        k.store(columns.splat(lanes), column_at)
        k.store(k.const(0, F32, lanes), values)
        with k.loop(0, count) as lane:
            value = self._element(k.load(row_at, lane * I64.itemsize), k.load(column_at, lane * I64.itemsize))
            k.store(value, values, lane * F32.itemsize)
        return k.load(values, 0, F32, lanes)

    def _decoded(self, row: Vec, start: Vec, stop: Vec) -> Vec:
        """The address of some elements in the window, which moves to the blocks that hold them if it must."""
        k, block, name = self._k, self._type.block, f"dequantize.{self._type}"
        with k.when((row != self._row.value) | (start < self._start.value) | (stop > self._stop.value)):
            self._row.value, self._start.value, self._stop.value = row, start & -block, stop + block - 1 & -block
            first, last = (block_at(self._type, row, column.value) for column in (self._start, self._stop))
            k.run(link.share(name, partial(_define, name, self._type)), self._window, first, last)
        return self._window + (start - self._start.value) * F32.itemsize

    def _element(self, row: Vec, column: Vec) -> Vec:
        encoding, block = ENCODINGS[self._type], self._type.block
        fields, position = Fields(self._k, block_at(self._type, row, column), self._type.itemsize), column & block - 1

        def of(field: Quants | Coefficients) -> Vec:
            return fields.element(field, position >> (block // len(field)).bit_length() - 1)

        scaled = of(encoding.quants) * of(encoding.scale)
        return scaled + of(encoding.minimum) if encoding.minimum else scaled


def block_at(block_type: BlockType, row: Vec, column: Vec) -> Vec:
    """The address of the block that holds an element of a row."""
    return row + (column >> block_type.block.bit_length() - 1) * block_type.itemsize


def _define(name: str, block_type: BlockType, module: Module) -> None:
    """``dequantize(target, first, last)`` decodes the blocks between two addresses."""
    k = module.function(name, I64, I64, I64)
    target, first, last = k.var(k.args[0]), *k.args[1:]
    with k.loop(first, last, block_type.itemsize) as address:
        for vector in Decoder(k, block_type, address).elements():
            k.store(vector, target.value)
            target.value += vector.lanes * F32.itemsize
