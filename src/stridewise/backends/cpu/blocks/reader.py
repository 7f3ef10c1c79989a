"""Reading quantised elements in any kernel and in any order, through a buffer that holds the last block decoded."""

from __future__ import annotations

from functools import partial

from stridewise.backends.cpu.blocks.decode import Decoder
from stridewise.backends.cpu.ir import Builder, Module, Vec, link, minimum
from stridewise.layout.dtypes import F32, I64
from stridewise.layout.encodings import ENCODINGS
from stridewise.layout.formats import BlockType


class BlockReader:
    """Make it at the start of a kernel, outside every loop."""

    def __init__(self, k: Builder, block_type: BlockType) -> None:
        self._k, self._type = k, block_type
        self._buffer, self._held = k.stack(block_type.block * F32.itemsize), k.var(0)

    def read(self, rows: Vec, columns: Vec, active: Vec | None, adjacent: bool) -> Vec:
        """In each of the first `active` lanes, element `columns` of the blocks that start at the address `rows`.

        `adjacent` promises that the lanes are neighbours in one row.
        """
        k, block, lanes = self._k, self._type.block, max(rows.lanes, columns.lanes)
        if lanes == 1:
            return k.load(self._find(rows, columns), 0, F32)
        if not adjacent:
            return self._one_by_one(rows.splat(lanes), columns.splat(lanes), active)
        values, first = k.var(k.const(0, F32, lanes)), columns[0]
        straddles = first & (block - 1) > block - lanes
        with k.when(~straddles, likely=True):
            values.value = k.load(self._find(rows, first), 0, F32, lanes)
        with k.when(straddles, likely=False):
            values.value = self._one_by_one(rows.splat(lanes), first + k.const(range(lanes)), active)
        return values.value

    def _one_by_one(self, rows: Vec, columns: Vec, active: Vec | None) -> Vec:
        k, lanes = self._k, rows.lanes
        values = k.var(k.const(0, F32, lanes))
        with k.loop(0, lanes if active is None else minimum(active, lanes)) as lane:
            value = k.load(self._find(rows[lane], columns[lane]), 0, F32)
            values.value = values.value.with_lane(lane, value)
        return values.value

    def _find(self, row: Vec, column: Vec) -> Vec:
        """Decode an element's block, unless that is the one held. Returns the element's address in the buffer."""
        k, block_type, name = self._k, self._type, f"dequantize.{self._type}"
        address = row + (column >> block_type.block.bit_length() - 1) * block_type.itemsize
        with k.when(address != self._held.value):
            k.run(link.share(name, partial(_define, name, block_type)), self._buffer, address)
            self._held.value = address
        return self._buffer + (column & (block_type.block - 1)) * F32.itemsize


def _define(name: str, block_type: BlockType, module: Module) -> None:
    k = module.function(name, I64, I64)
    target, source = k.args
    for number, vector in enumerate(Decoder(k, ENCODINGS[block_type], source).elements()):
        k.store(vector, target, number * vector.lanes * F32.itemsize)
