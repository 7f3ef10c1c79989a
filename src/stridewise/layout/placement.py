"""`Placement`: the address of each element of a tensor. `Layout` adds views, dialects and a picture to it."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stridewise.layout import strided
from stridewise.layout.checks import LayoutError, LayoutIndexError, integers, same_length, sizes
from stridewise.layout.classes import LayoutClass, classify
from stridewise.layout.formats import BlockType, ElementType, PackedType, TypeLike, element_type, type_name
from stridewise.layout.onednn import Block, block_counts, block_sizes

MAX_RANK = 64  # NumPy's limit


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Placement:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: ElementType
    offset: int
    """Bytes from the start of the buffer to the element at index 0."""
    blocks: tuple[Block, ...]
    """(axis, size) of each inner block, outermost first."""

    def __init__(
        self,
        shape: Iterable[int],
        strides: Iterable[int] | None = None,
        dtype: TypeLike = "float32",
        offset: int | None = None,
        blocks: Iterable[tuple[int, int]] = (),
    ) -> None:
        """Without `strides` the layout is dense and row-major. Without `offset` its lowest byte is byte 0."""
        shape, element = sizes("shape", shape), element_type(dtype)
        inner = _checked_blocks(shape, element, blocks)
        counts = block_counts(shape, inner)
        items = math.prod(block.size for block in inner[: -1 if isinstance(element, BlockType) else None])
        steps = strided.dense_strides(counts, items * element.itemsize) if strides is None else strides
        if math.prod(max(count, 1) for count in counts) * items * element.itemsize >= 2**63:
            raise LayoutError(f"a tensor of shape {shape} is too large: its bytes can't be counted in 63 bits")
        steps = integers("strides", steps)
        same_length(shape=shape, strides=steps)
        if offset is None:
            offset = 0 if 0 in shape else -sum(min(0, step * (count - 1)) for count, step in zip(counts, steps))
        (offset,) = integers("offset", [offset])
        vars(self).update(shape=shape, strides=steps, dtype=element, offset=offset, blocks=inner)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def block_shape(self) -> tuple[int, ...]:
        """By axis, the elements in one whole inner block: 1 for an axis that is not blocked."""
        return block_sizes(self.blocks, self.ndim)

    @property
    def padded_shape(self) -> tuple[int, ...]:
        """The shape rounded up to whole blocks."""
        return tuple(map(operator.mul, block_counts(self.shape, self.blocks), self.block_shape))

    @cached_property
    def opaque(self) -> Self:
        """The same bytes, with one item for each quantised block or pair of 4-bit elements."""
        if not isinstance(self.dtype, BlockType):
            return self
        shape, item = block_counts(self.shape, self.blocks[-1:]), np.dtype((np.void, self.dtype.itemsize))
        return type(self)(shape, self.strides, item, self.offset, self.blocks[:-1])

    @cached_property
    def storage(self) -> Self:
        """The same bytes with no blocks: each axis counts whole blocks, and the inner blocks follow as new axes.

        A type's own block, which is the last, gets no new axis: it is one opaque item.
        """
        if not self.blocks:
            return self
        if isinstance(self.dtype, BlockType):
            return self.opaque.storage
        counts = block_counts(self.shape, self.blocks)
        inner = Placement([block.size for block in self.blocks], dtype=self.dtype)
        return type(self)(counts + inner.shape, self.strides + inner.strides, self.dtype, self.offset)

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest byte of the buffer that is used, and one past the highest, padding included."""
        if not self.size:
            return self.offset, self.offset
        storage = self.storage
        reach = [stride * (size - 1) for size, stride in zip(storage.shape, storage.strides)]
        low = self.offset + sum(step for step in reach if step < 0)
        return low, low + sum(map(abs, reach)) + self.dtype.itemsize

    @property
    def extent(self) -> int:
        """Bytes from the lowest used to the highest, gaps included."""
        low, high = self.bounds
        return high - low

    @property
    def overlaps(self) -> bool:
        """Whether two elements (or two quantised blocks) share a byte."""
        return strided.overlaps(self.storage.shape, self.storage.strides, self.dtype.itemsize)

    @property
    def is_contiguous(self) -> bool:
        """Whether the layout is dense and row-major. Only a quantised type's rows may be in blocks."""
        in_rows = all(block.axis == self.ndim - 1 for block in self.blocks)
        return in_rows and self == Placement(self.shape, dtype=self.dtype)

    @property
    def layout_class(self) -> LayoutClass:
        """The class of `storage`, which is all that a compiled kernel depends on."""
        return classify(self.storage.shape, self.storage.strides, self.dtype.itemsize)

    def offset_of(self, index: Sequence[int]) -> int:
        """The byte offset in the buffer of one element, or of the quantised block that holds it."""
        index = integers("index", index)
        if len(index) != self.ndim:
            raise LayoutIndexError(f"the index {index} does not have the {self.ndim} axes of the shape {self.shape}")
        outer, inner = [self._position(axis, i) for axis, i in enumerate(index)], []
        for axis, size in reversed(self.blocks):
            outer[axis], within = divmod(outer[axis], size)
            inner.append(within)
        return self.offset + sum(map(operator.mul, outer + inner[::-1], self.storage.strides))

    def offsets(self) -> NDArray[np.int64]:
        """`offset_of` every element, as an array of this shape."""
        if max(map(abs, self.bounds)) >= 2**63:
            raise LayoutError("this layout's offsets do not fit in 64 bits")
        total = np.full(self.shape, self.offset, np.int64)
        for axis, size in enumerate(self.shape if self.size else ()):
            along, index = np.zeros(size, np.int64), np.arange(size)
            inner_strides = (*self.storage.strides[self.ndim :], 0)[: len(self.blocks)]
            for block, stride in zip(reversed(self.blocks), reversed(inner_strides)):
                if block.axis == axis:
                    index, within = np.divmod(index, block.size)
                    along += within * stride
            total += (along + index * self.strides[axis]).reshape(size, *[1] * (self.ndim - axis - 1))
        return total

    def check_fits(self, nbytes: int) -> None:
        """Refuse a layout that reaches outside a buffer of this size."""
        low, high = self.bounds
        if self.size and (low < 0 or high > nbytes):
            raise LayoutError(f"the layout reaches outside its buffer: it uses bytes {low} to {high - 1} of {nbytes}")

    def view(self, buffer: Any) -> NDArray[Any]:
        """An array of `storage`'s shape over a contiguous buffer, once it is known to fit."""
        try:
            raw = np.frombuffer(buffer, np.uint8)
        except (TypeError, ValueError, BufferError) as error:
            raise LayoutError(f"a buffer must be contiguous bytes: {error}") from None
        self.check_fits(raw.size)
        storage = self.storage
        assert not isinstance(storage.dtype, BlockType)
        return np.ndarray(storage.shape, storage.dtype, raw, self.offset if self.size else 0, storage.strides)

    def __eq__(self, other: object) -> bool:
        return self._identity() == other._identity() if isinstance(other, Placement) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        offset = f", offset={self.offset}" if self.offset or self.bounds[0] else ""
        blocks = f", blocks={[tuple(block) for block in self.blocks]}" if self.blocks else ""
        return f"Layout({self.shape}, {self.strides}, {type_name(self.dtype)!r}{offset}{blocks})"

    def _identity(self) -> tuple[object, ...]:
        used = [stride for size, stride in zip(self.storage.shape, self.strides) if size > 1 and self.size]
        return self.shape, tuple(used), type(self.dtype), self.dtype, self.blocks

    def _position(self, axis: int, index: int) -> int:
        if not -self.shape[axis] <= index < self.shape[axis]:
            raise LayoutIndexError(f"index {index} is out of bounds for axis {axis} with size {self.shape[axis]}")
        return index % self.shape[axis]


def _checked_blocks(shape: tuple[int, ...], dtype: ElementType, given: Iterable[tuple[int, int]]) -> tuple[Block, ...]:
    blocks = tuple(Block(*integers("a block", block)) for block in given)
    for axis, size in blocks:
        if not 0 <= axis < len(shape) or size < 1:
            raise LayoutError(f"a block of {size} on axis {axis} does not fit a layout with {len(shape)} axes")
    if len(shape) + len(blocks) > MAX_RANK:
        raise LayoutError(f"a layout has at most {MAX_RANK} axes, and this one has {len(shape) + len(blocks)}")
    if not isinstance(dtype, BlockType):
        return tuple(block for block in blocks if block.size > 1)
    if not shape:
        raise LayoutError(f"{dtype} has blocks of {dtype.block}, and a row of 1 is not a whole number of blocks")
    blocks = blocks or (Block(len(shape) - 1, dtype.block),)
    if isinstance(dtype, PackedType):
        if blocks[-1].size != dtype.block:
            raise LayoutError(f"the last block of {dtype} is the pair in a byte, so its size must be 2")
        return tuple(block for block in blocks if block.size > 1)
    if [block.size for block in blocks] != [dtype.block]:
        raise LayoutError(f"{dtype} has one block of {dtype.block} elements, and takes no others")
    if (size := shape[blocks[0].axis]) % dtype.block:
        raise LayoutError(f"{dtype} has blocks of {dtype.block}, and a row of {size} is not a whole number of blocks")
    return blocks
