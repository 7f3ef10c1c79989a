"""ggml's dialect: a type, `ne` in elements and `nb` in bytes, both innermost dimension first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from stridewise.layout.checks import LayoutError
from stridewise.layout.formats import BlockType, ElementType, ggml_name

MAX_DIMS = 4
Rule = Literal["libggml", "pr7857"]


@dataclass(frozen=True)
class GgmlTensor:
    """A `ggml_tensor`'s layout. Each method answers as the `ggml_` function of its name does, quirks included."""

    dtype: ElementType
    ne: tuple[int, ...]
    nb: tuple[int, ...]

    @property
    def type(self) -> str:
        return ggml_name(self.dtype)

    @property
    def blck_size(self) -> int:
        return self.dtype.block if isinstance(self.dtype, BlockType) else 1

    def is_contiguous(self, n: int = 0, rule: Rule = "libggml") -> bool:
        """`ggml_is_contiguous_n`: dimensions 1..n may have any stride, and those above must follow on from them.

        ggml PR 7857 skips every dimension of size 1. Today's libggml does not skip those among 1..n.
        """
        if rule not in ("libggml", "pr7857"):
            raise LayoutError(f"unknown rule {rule!r}: choose 'libggml' or 'pr7857'")
        if not self.is_contiguous_rows():
            return False
        expected = self.dtype.itemsize * (self.ne[0] // self.blck_size)
        for dim in range(1, MAX_DIMS):
            size, stride = self.ne[dim], self.nb[dim]
            if size == 1 and (dim > n or rule == "pr7857"):
                continue
            if dim > n and stride != expected:
                return False
            expected = size * stride
        return True

    def is_contiguous_rows(self) -> bool:
        return self.ne[0] == self.blck_size or self.nb[0] == self.dtype.itemsize

    def is_contiguous_channels(self) -> bool:
        return self.nb[1] > self.nb[0] > self.nb[2] == self.dtype.itemsize

    def is_contiguously_allocated(self) -> bool:
        return self.nbytes() == self.nelements() * self.dtype.itemsize // self.blck_size

    def is_permuted(self) -> bool:
        """Compares raw strides, even of size-1 dimensions, so a tensor can be both contiguous and permuted."""
        return list(self.nb) != sorted(self.nb)

    def is_transposed(self) -> bool:
        return self.nb[0] > self.nb[1]

    def is_empty(self) -> bool:
        return 0 in self.ne

    def nbytes(self) -> int:
        """ggml takes the blocks to lie along dimension 0, so for a permuted block tensor this is not the extent."""
        if self.is_empty():
            return 0
        reach = [(size - 1) * stride for size, stride in zip(self.ne, self.nb)]
        if self.blck_size == 1:
            return self.dtype.itemsize + sum(reach)
        return self.ne[0] * self.nb[0] // self.blck_size + sum(reach[1:])

    def nelements(self) -> int:
        return math.prod(self.ne)

    def nrows(self) -> int:
        return math.prod(self.ne[1:])

    def n_dims(self) -> int:
        return 1 + max((dim for dim, size in enumerate(self.ne) if size > 1), default=0)

    def can_repeat(self, other: "GgmlTensor") -> bool:
        """Whether `other`'s shape is a whole number of repetitions of this one."""
        if self.is_empty():
            return other.is_empty()
        return all(theirs % ours == 0 for ours, theirs in zip(self.ne, other.ne))

    def are_same_shape(self, other: "GgmlTensor") -> bool:
        return self.ne == other.ne

    def are_same_stride(self, other: "GgmlTensor") -> bool:
        return self.nb == other.nb

    def answers(self, rule: Rule = "libggml") -> dict[str, bool | int]:
        """Every answer about this tensor, by the function's name without `ggml_`."""
        plain = (
            *(self.is_contiguous_rows, self.is_contiguous_channels, self.is_contiguously_allocated),
            *(self.is_permuted, self.is_transposed, self.is_empty),
            *(self.nbytes, self.nelements, self.nrows, self.n_dims),
        )
        return {
            "is_contiguous": self.is_contiguous(),
            **{f"is_contiguous_{n}": self.is_contiguous(n, rule) for n in range(3)},
            **{ask.__name__: ask() for ask in plain},
        }


def describe(dtype: ElementType, shape: Sequence[int], strides: Sequence[int], whole: int) -> GgmlTensor:
    """The tensor with this NumPy shape and these byte strides. Dimensions that it lacks get the stride `whole`."""
    ggml_name(dtype)
    if any(size != 1 for size in shape[:-MAX_DIMS]):
        raise LayoutError(f"ggml has at most {MAX_DIMS} dimensions, and this layout has {len(shape)}")
    if any(stride < 0 and size > 1 for size, stride in zip(shape, strides)):
        raise LayoutError("ggml has no negative strides")
    ne = (*reversed(shape), *[1] * MAX_DIMS)
    nb = (*map(abs, reversed(strides)), *[whole] * MAX_DIMS)
    return GgmlTensor(dtype, ne[:MAX_DIMS], nb[:MAX_DIMS])
