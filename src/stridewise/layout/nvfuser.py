"""nvFuser's dialect: sizes that may be symbolic, a contiguity flag for each axis, and a stride order.

Strides count elements. `stride_order[axis]` is the axis's rank in memory, 0 innermost; an empty one means row-major.
`contiguity` is listed in memory order, outermost first.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from stridewise.layout.checks import LayoutError, integers
from stridewise.layout.classes import follow_on, memory_order

SYMBOLIC = -1


class NvFuserError(LayoutError):
    """Something that nvFuser refuses. `code` is a short name for the reason."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Descriptor:
    """The arguments of `define_tensor`, checked as nvFuser checks them."""

    shape: tuple[int, ...]
    contiguity: tuple[bool | None, ...]
    stride_order: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        verify_shape(self.shape)
        if len(self.contiguity) != len(self.shape):
            counts = f"contiguity has length {len(self.contiguity)} but shape has length {len(self.shape)}"
            raise NvFuserError("contiguity_length", f"lists of unequal length: {counts}")
        _outermost_first(self.stride_order, len(self.shape))

    @property
    def order(self) -> tuple[int, ...]:
        """The axes, outermost in memory first."""
        return _outermost_first(self.stride_order, len(self.shape))

    @property
    def expanded(self) -> tuple[bool, ...]:
        """By logical axis: whether one element is repeated along it."""
        flags = dict(zip(self.order, self.contiguity))
        return tuple(flags[axis] is None and size != 1 for axis, size in enumerate(self.shape))

    def strides(self, sizes: Sequence[int]) -> tuple[int, ...]:
        """The tightest strides that fit. A False flag says only that there is a gap, so it gets the smallest one."""
        if len(sizes) != len(self.shape) or any(n not in (SYMBOLIC, size) for n, size in zip(self.shape, sizes)):
            raise LayoutError(f"sizes {list(sizes)} do not fit the shape {list(self.shape)}")
        strides, run = [0] * len(sizes), 1
        for axis, flag in zip(reversed(self.order), reversed(self.contiguity)):
            if flag is not None:
                strides[axis] = run if flag else run + 1
                run = strides[axis] * max(sizes[axis], 1)
            elif sizes[axis] == 1:
                strides[axis] = run
        return tuple(strides)


def compute_tensor_descriptor(sizes: Sequence[int], strides: Sequence[int], static_sizes: bool = True) -> Descriptor:
    if len(sizes) != len(strides):
        counts = f"sizes has length {len(sizes)} but strides has length {len(strides)}"
        raise NvFuserError("rank_mismatch", f"lists of unequal length: {counts}")
    if any(stride < 0 for stride in strides):
        raise NvFuserError("negative_stride", "nvFuser has no negative strides")
    order = memory_order(strides)  # unlike our own classes, nvFuser sorts size-1 axes by their strides too
    flags = follow_on(sizes, strides, 1, order)
    ranks = tuple(order[::-1].index(axis) for axis in range(len(order)))
    return Descriptor(builder_sizes(sizes, static_sizes), tuple(flags[axis] for axis in order), ranks)


def builder_sizes(sizes: Sequence[int], static_sizes: bool) -> tuple[int, ...]:
    """The shape that a fusion is built for: as given, or symbolic except for sizes of 1."""
    for axis, size in enumerate(sizes):
        if size < 0:
            raise NvFuserError("negative_size", f"negative size: sizes[{axis}] is {size}")
    return tuple(size if static_sizes or size == 1 else SYMBOLIC for size in sizes)


def contiguity_vector(shape: Sequence[int], stride_order: Sequence[int], contiguous: bool) -> tuple[bool | None, ...]:
    """One flag spread over every axis, in memory order."""
    return tuple(None if shape[axis] == 1 else contiguous for axis in _outermost_first(stride_order, len(shape)))


def verify_shape(shape: Sequence[int]) -> None:
    for axis, size in enumerate(integers("shape", shape)):
        if size < SYMBOLIC:
            raise NvFuserError("bad_extent", f"shape[{axis}] is {size}: a size is 0 or more, or -1 for a symbolic one")


def check_stride_order(stride_order: Sequence[int]) -> tuple[int, ...]:
    """The stride order with its negative entries wrapped."""
    rank = len(stride_order)
    for entry in integers("stride_order", stride_order):
        if not -rank <= entry < rank:
            raise NvFuserError("stride_order_range", f"stride_order has {entry}, outside [{-rank}, {rank - 1}]")
    wrapped = tuple(entry % rank for entry in stride_order)
    if len(set(wrapped)) != rank:
        raise NvFuserError("stride_order_duplicate", f"stride_order {list(stride_order)} repeats an entry")
    return wrapped


def _outermost_first(stride_order: Sequence[int], rank: int) -> tuple[int, ...]:
    if not stride_order:
        return tuple(range(rank))
    if len(stride_order) != rank:
        counts = f"stride_order has length {len(stride_order)} but shape has length {rank}"
        raise NvFuserError("stride_order_length", f"lists of unequal length: {counts}")
    return tuple(map(check_stride_order(stride_order).index, reversed(range(rank))))
