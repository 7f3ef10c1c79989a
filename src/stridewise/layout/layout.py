"""`Layout`: where each element of a tensor lies in a buffer."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stridewise.layout import ggml, nvfuser, onednn, strided
from stridewise.layout.checks import LayoutError, LayoutIndexError, integers, same_length, sizes
from stridewise.layout.formats import BlockType, PackedType, TypeLike, element_type, ggml_name, is_ggml_block
from stridewise.layout.onednn import Block, block_counts
from stridewise.layout.picture import draw
from stridewise.layout.placement import Placement
from stridewise.layout.svg import to_svg


class Layout(Placement):
    """A shape, byte strides and an element type, in NumPy's axis order. It holds no data.

    An axis may be split into inner `blocks`, which lie densely and innermost; its stride then steps from one whole
    block to the next. A block-quantised type has one such block, whose elements share an address. So has a 4-bit
    type, as its last: the pair in a byte.

    Layouts are equal when they place elements alike from their first one on: neither `offset` nor a stride that is
    never used (of a size-1 axis, or of an empty tensor) counts.
    """

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Layout":
        if not isinstance(array, np.ndarray):
            raise LayoutError(f"Layout.of takes a NumPy array, not {type(array).__name__}")
        return cls(array.shape, array.strides, array.dtype)

    # Views

    def permute(self, *axes: int | Sequence[int]) -> "Layout":
        """As `np.transpose`: axis i of the result is `axes[i]` of this layout."""
        given = _unpacked("axes", axes)
        order = [axis + self.ndim if axis < 0 else axis for axis in given]
        if sorted(order) != list(range(self.ndim)):
            raise LayoutError(f"axes {given} are not a permutation of {self.ndim} axes")
        return self._rearranged([(axis, self.shape[axis], self.strides[axis]) for axis in order], self.offset)

    def __getitem__(self, key: Any) -> "Layout":
        """NumPy's basic indexing. A blocked axis can be cut only between blocks."""
        axes: list[tuple[int | None, int, int]] = []
        offset, axis = self.offset, 0
        for item in _spelled_out(key, self.ndim):
            if item is None:
                axes.append((None, 1, 0))
                continue
            size, stride, block = self.shape[axis], self.strides[axis], self.block_shape[axis]
            if isinstance(item, slice):
                try:
                    kept = range(size)[item]
                except (TypeError, ValueError) as error:
                    raise LayoutIndexError(f"bad slice on axis {axis}: {error}") from None
                start, step = kept.start if kept else 0, kept.step if len(kept) > 1 else 1
                whole = not kept or (step == 1 and start % block == 0 and (kept.stop % block == 0 or kept.stop == size))
                axes.append((axis, len(kept), stride * step))
            else:
                start, whole = self._position(axis, item), False
            if block > 1 and not whole:
                raise LayoutError(
                    f"axis {axis} lies in blocks of {block}, and a view can only take a run of whole ones"
                )
            offset += start // block * stride
            axis += 1
        return self._rearranged(axes, offset)

    def broadcast(self, shape: Sequence[int], dims: Sequence[int] | None = None) -> "Layout":
        """As `np.broadcast_to`, or with `dims` as StableHLO's `broadcast_in_dim`: axis i becomes axis `dims[i]`."""
        shape = sizes("shape", shape)
        if len(shape) < self.ndim:
            raise LayoutError(f"can't broadcast {self.shape} to {shape}, which has fewer axes")
        dims = range(len(shape) - self.ndim, len(shape)) if dims is None else integers("dims", dims)
        strided.check_broadcast(self.shape, shape, dims)
        axes: list[tuple[int | None, int, int]] = [(None, size, 0) for size in shape]
        for axis, dim in enumerate(dims):
            if self.shape[axis] == shape[dim]:
                axes[dim] = (axis, shape[dim], self.strides[axis])
            elif self.block_shape[axis] > 1:
                raise LayoutError(f"axis {axis} lies in blocks, so it can't be stretched without a copy")
        return self._rearranged(axes, self.offset)

    def reshape(self, *shape: int | Sequence[int]) -> "Layout":
        """As `np.reshape` with `copy=False`. One size may be -1."""
        new = given = _unpacked("shape", shape)
        if given.count(-1) == 1 and (rest := -math.prod(given)) > 0:
            new = tuple(self.size // rest if size == -1 else size for size in given)
        if math.prod(sizes("shape", new)) != self.size:
            raise LayoutError(f"can't reshape {self.size} elements to {given}")
        if new == self.shape:
            return self
        moved: dict[int, int] = {}
        for axis in sorted({block.axis for block in self.blocks}):
            # Blocks survive in a new axis that has as many elements inside it, if no padding is gained or lost.
            old, block, inside = self.shape[axis], self.block_shape[axis], math.prod(self.shape[axis + 1 :])
            for place, size in enumerate(new):
                whole = size == old or size % block == old % block == 0
                if whole and math.prod(new[place + 1 :]) == inside and place not in moved.values():
                    moved.setdefault(axis, place)
            if axis not in moved:
                raise LayoutError(f"reshaping {self.shape} to {new} would cut through the blocks of axis {axis}")
        blocks = [Block(moved[axis], size) for axis, size in self.blocks]
        old_counts, counts = block_counts(self.shape, self.blocks), block_counts(new, blocks)
        strides = strided.reshaped_strides(old_counts, self.strides, self.dtype.itemsize, counts)
        if strides is None:
            raise LayoutError(f"reshaping {self.shape} with strides {self.strides} to {new} needs a copy")
        return Layout(new, strides, self.dtype, self.offset, blocks)

    # Dialects

    @classmethod
    def from_ggml(cls, type: TypeLike, ne: Sequence[int], nb: Sequence[int] | None = None) -> "Layout":
        """From `ne` and `nb`, innermost first, so the shape is `ne` reversed. Without `nb` the tensor is dense."""
        dtype, ne = element_type(type), sizes("ne", ne)
        ggml_name(dtype)
        if nb is not None:
            same_length(ne=ne, nb=(nb := integers("nb", nb)))
        if not 1 <= len(ne) <= ggml.MAX_DIMS:
            raise LayoutError(f"ggml has 1 to {ggml.MAX_DIMS} dimensions, and ne has {len(ne)}")
        shape, strides = ne[::-1], None if nb is None else nb[::-1]
        if strides is None or not isinstance(dtype, BlockType):
            return cls(shape, strides, dtype)
        # ggml does not record where a permutation took the blocks. They most likely run along an axis that steps by
        # one block; of several, one that makes nothing overlap, and then the innermost.
        whole = [axis for axis in reversed(range(len(ne))) if shape[axis] % dtype.block == 0]
        if not whole:
            raise LayoutError(
                f"{dtype} has blocks of {dtype.block}, and no axis of ne {list(ne)} is a whole number of blocks"
            )
        readings = [cls(shape, strides, dtype, blocks=[(axis, dtype.block)]) for axis in whole]
        return min(readings, key=lambda it: (it.strides[it.blocks[0].axis] != dtype.itemsize, it.overlaps))

    def to_ggml(self) -> ggml.GgmlTensor:
        if self.blocks and not isinstance(self.dtype, BlockType):
            raise LayoutError("ggml has no inner blocks, except those of its quantised types")
        runs = [abs(stride) * size for size, stride in zip(self.storage.shape, self.strides) if size != 1]
        return ggml.describe(self.dtype, self.shape, self.strides, max(runs, default=self.dtype.itemsize))

    @classmethod
    def from_torch(
        cls, size: Sequence[int], stride: Sequence[int], dtype: TypeLike = "float32", storage_offset: int | None = None
    ) -> "Layout":
        """From strides and an offset that count elements, as PyTorch's, nvFuser's and DLPack's do."""
        element, size, stride = element_type(dtype), sizes("size", size), integers("stride", stride)
        same_length(size=size, stride=stride)
        if isinstance(element, BlockType):
            raise LayoutError(f"strides can't count elements of {element}, which are stored in blocks")
        offset = None if storage_offset is None else storage_offset * element.itemsize
        return cls(size, [step * element.itemsize for step in stride], element, offset)

    def to_torch(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The size and the stride, in elements."""
        return self.shape, self._forward_element_strides("PyTorch")

    @classmethod
    def from_nvfuser(
        cls,
        shape: Sequence[int],
        contiguity: bool | Sequence[bool | None] = True,
        stride_order: Sequence[int] = (),
        dtype: TypeLike = "float32",
        sizes: Sequence[int] | None = None,
    ) -> "Layout":
        """The tightest layout that `define_tensor` accepts with these arguments. `sizes` fills in a symbolic shape."""
        if isinstance(contiguity, bool):
            contiguity = nvfuser.contiguity_vector(shape, stride_order, contiguity)
        descriptor = nvfuser.Descriptor(tuple(shape), tuple(contiguity), tuple(stride_order))
        if sizes is None and nvfuser.SYMBOLIC in shape:
            raise LayoutError(f"the shape {list(shape)} is symbolic, so a layout needs its sizes= too")
        sizes = shape if sizes is None else sizes
        return cls.from_torch(sizes, descriptor.strides(sizes), dtype)

    def to_nvfuser(self, static_sizes: bool = True) -> nvfuser.Descriptor:
        return nvfuser.compute_tensor_descriptor(self.shape, self._forward_element_strides("nvFuser"), static_sizes)

    @classmethod
    def from_onednn(
        cls, dims: Sequence[int], dtype: TypeLike, tag: str, strides: Sequence[int] | None = None
    ) -> "Layout":
        """From a format tag. `strides`, in elements, replace the tag's dense ones."""
        element, dims = element_type(dtype), sizes("dims", dims)
        if is_ggml_block(element):
            raise LayoutError(f"oneDNN has no type {element}")
        parsed = onednn.parse_tag(tag, len(dims))
        strides = parsed.strides(dims) if strides is None else integers("strides", strides)
        same_length(dims=dims, strides=strides)
        if isinstance(element, PackedType):
            strides, blocks = onednn.in_pairs(dims, strides, parsed.blocks)
            return cls(dims, strides, element, blocks=blocks)
        return cls(dims, [step * element.itemsize for step in strides], element, blocks=parsed.blocks)

    def to_onednn(self) -> onednn.MemoryDesc:
        if is_ggml_block(self.dtype):
            raise LayoutError(f"oneDNN has no type {self.dtype}")
        if isinstance(self.dtype, PackedType):
            return onednn.describe(self.dtype, self.shape, *onednn.from_pairs(self.shape, self.strides, self.blocks))
        return onednn.describe(self.dtype, self.shape, self._element_strides("oneDNN"), self.blocks)

    def _repr_svg_(self) -> str:
        return to_svg(draw(self, repr(self)))

    def _rearranged(self, axes: Sequence[tuple[int | None, int, int]], offset: int) -> "Layout":
        """A view, from each of its axes' (source axis or None, size, stride)."""
        sources = [source for source, _, _ in axes]
        blocks = [(sources.index(axis), size) for axis, size in self.blocks]
        return Layout([size for _, size, _ in axes], [stride for _, _, stride in axes], self.dtype, offset, blocks)

    def _element_strides(self, library: str) -> tuple[int, ...]:
        itemsize = self.dtype.itemsize
        for size, stride in zip(self.storage.shape, self.strides):
            if size > 1 and stride % itemsize:
                raise LayoutError(
                    f"{library} counts strides in elements, and {stride} bytes is not a whole number of them"
                )
        return tuple(stride // itemsize for stride in self.strides)

    def _forward_element_strides(self, library: str) -> tuple[int, ...]:
        if self.blocks:
            raise LayoutError(f"{library} can't describe blocks with one stride for each axis")
        if any(stride < 0 and size > 1 for size, stride in zip(self.shape, self.strides)):
            raise LayoutError(f"{library} has no negative strides")
        if isinstance(self.dtype, np.dtype) and not self.dtype.isnative:
            raise LayoutError(f"{library} has no byte-swapped types")
        return tuple(map(abs, self._element_strides(library)))


def _unpacked(name: str, values: tuple[Any, ...]) -> tuple[int, ...]:
    """The integers of `f(2, 3)` or of `f((2, 3))`."""
    return integers(name, values[0] if len(values) == 1 and isinstance(values[0], Iterable) else values)


def _spelled_out(key: Any, rank: int) -> list[int | slice | None]:
    """An index with one integer or slice for every axis."""
    items = list(key) if isinstance(key, tuple) else [key]
    for item in items:
        if isinstance(item, bool) or not (item is None or item is ... or isinstance(item, int | np.integer | slice)):
            raise LayoutIndexError(
                f"a view takes integers, slices, None and ..., and {type(item).__name__} needs a copy"
            )
    missing = rank - sum(item is not None and item is not ... for item in items)
    if missing < 0 or items.count(...) > 1:
        raise LayoutIndexError(f"too many indices for a layout with {rank} axes")
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * missing
    return [int(item) if isinstance(item, np.integer) else item for item in items]
