"""A tile: some iterations of the loop that vectors run across, and their values in scratch.

What would be a scalar in a register, such as a row's maximum, is a row buffer. An operand whose fast axis is another
loop is transposed into a tile buffer, or out of one, so that the vectors never gather or scatter.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from stridewise.backends.cpu.loops import access
from stridewise.backends.cpu.loops.terms import SLACK, RowBuffer, Scope, TermEmitter
from stridewise.backends.cpu.loops.transpose import SIDE, transpose_block
from stridewise.codegen import Vec, minimum
from stridewise.layout.dtypes import DType
from stridewise.loopir.kernel import Load, Store

Range = tuple[Vec, Vec]

TILE_BUFFER_BYTES = 3 << 18  # of all the tile buffers of a kernel, so that scratch stays within 1 MB


@dataclass(frozen=True)
class Tiling:
    width: int = 1024  # iterations that are worked on side by side
    down: tuple[int, ...] = ()  # the loops that a tile buffer may have a row for each iteration of
    height: int = 0  # the most iterations of those in one task


def is_crosswise(item: object, down: int, across: int | None) -> bool:
    """Whether this is an access that takes short steps along `down`, and long ones along `across`."""
    if not isinstance(item, Load | Store) or len(item.args) != isinstance(item, Store):
        return False
    size, step = item.stored.itemsize, item.at.stride(down)
    is_short = abs(step) == size if isinstance(item, Store) and isinstance(step, int) else access.is_quick(step, size)
    return is_short and step != 0 and not access.is_quick(item.at.stride(across), size)


class Tile:
    """`ranges` has this task's share of the parallel loops."""

    def __init__(self, terms: TermEmitter, tiling: Tiling, bounds: Range, ranges: dict[int, Range]) -> None:
        assert terms.kernel.across is not None
        self.loop, self.bounds = terms.kernel.across, bounds
        self._terms, self._tiling, self._ranges = terms, tiling, ranges
        self._room = TILE_BUFFER_BYTES
        self._blocks: dict[int, Range] = {}

    def row_buffer(self, dtype: DType) -> RowBuffer:
        address = self._terms.frame.reserve(self._tiling.width * dtype.itemsize + SLACK)
        return RowBuffer(address - self.bounds[0] * dtype.itemsize, dtype, self.loop)

    def tile_buffer(self, dtype: DType, down: int) -> RowBuffer | None:
        """A row for each iteration of `down`, if there is room for so many."""
        pitch = self._tiling.width * dtype.itemsize | 64  # an odd number of cache lines
        nbytes = (self._tiling.height + SIDE) * pitch + SLACK
        if down not in self._tiling.down or nbytes > self._room or self.is_due_for_blocks(down):
            return None
        self._room -= nbytes
        corner = self.bounds[0] * dtype.itemsize + self._range(down)[0] * pitch
        return RowBuffer(self._terms.frame.reserve(nbytes) - corner, dtype, self.loop, down, pitch)

    def fetch(self, terms: Iterable[int], scope: Scope) -> None:
        """Transpose each crosswise load among the terms, as soon as its other loops are open."""
        for number in terms:
            load = self._terms.kernel.terms[number]
            if isinstance(load, Load) and (buffer := self._buffer_for(load, scope)):
                self._transpose(load, buffer, scope)
                scope.buffers[number] = [buffer]

    @contextmanager
    def delivering(self, stores: Iterable[Store], scope: Scope) -> Iterator[Scope]:
        """A scope in which crosswise stores go to tile buffers. They are transposed into place afterwards."""
        buffers = {store: buffer for store in stores if (buffer := self._buffer_for(store, scope))}
        yield scope.inner(staged={store.at: buffer for store, buffer in buffers.items()})
        for store, buffer in buffers.items():
            self._transpose(store, buffer, scope)

    def is_due_for_blocks(self, loop: int) -> bool:
        return loop in self._terms.kernel.blocked and loop not in self._blocks

    @contextmanager
    def in_blocks(self, loop: int, whole: Range) -> Iterator[Range]:
        """A run-time loop over pieces of a long loop, each as tall as a tile buffer."""
        with self._terms.k.loop(*whole, self._tiling.height) as first:
            self._blocks[loop] = block = first, minimum(first + self._tiling.height, whole[1])
            yield block
            del self._blocks[loop]

    def _range(self, loop: int) -> Range:
        return self._blocks.get(loop) or self._ranges.get(loop) or (self._terms.k.const(0), self._terms.extent(loop))

    def _buffer_for(self, item: Load | Store, scope: Scope) -> RowBuffer | None:
        closed = [loop for loop, _ in item.at.strides if loop != self.loop and loop not in scope.index]
        if len(closed) == 1 and is_crosswise(item, closed[0], self.loop):
            return self.tile_buffer(item.stored, closed[0])
        return None

    def _transpose(self, item: Load | Store, buffer: RowBuffer, scope: Scope) -> None:
        assert buffer.down is not None
        (top, bottom), (left, right), size = self._range(buffer.down), self.bounds, item.stored.itemsize
        lines = buffer.origin + top * buffer.pitch + left * size, buffer.pitch
        address = self._terms.address(item.at, scope.at(buffer.down, top).at(self.loop, left))
        operand = address, self._terms.step(item.at, self.loop)
        step, k = item.at.stride(buffer.down), self._terms.k
        assert isinstance(step, int)
        transpose_block(k, size, *lines, *operand, bottom - top, right - left, step, back=isinstance(item, Store))
