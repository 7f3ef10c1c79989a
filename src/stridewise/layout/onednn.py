"""oneDNN's dialect: format tags and memory descriptors.

A tag lists the axes outermost first, as letters. A capital marks an axis that is also split into inner blocks, and
those follow, outermost first: in `aBcd16b`, runs of 16 along axis b lie innermost.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stridewise.layout.checks import LayoutError
from stridewise.layout.classes import classify
from stridewise.layout.formats import ElementType, PackedType, onednn_name

LETTERS = "abcdefghijkl"  # oneDNN has at most 12 axes

# The logical axes behind the named tags: activations, weights, and recurrent networks' tensors.
_ACTIVATIONS = ("nc", "ncw", "nchw", "ncdhw")
_WEIGHTS = ("oi", "oiw", "oihw", "oidhw", "goiw", "goihw", "goidhw")
_RECURRENT = ("tn", "tnc", "ldnc", "ldio", "ldgo", "ldigo")
_FAMILIAR = r"nc(d?h)?w|n(d?h)?wc|chwn|oi(d?h)?w|o(d?h)?wi|(d?h)?wio|nC(d?h)?w(4|8|16)c|OIhw(8i8o|16i16o)"


class Block(NamedTuple):
    axis: int
    size: int


def block_sizes(blocks: Sequence[Block], rank: int) -> tuple[int, ...]:
    """By axis, how many of its elements one whole inner block holds."""
    return tuple(math.prod(block.size for block in blocks if block.axis == axis) for axis in range(rank))


def block_counts(shape: Sequence[int], blocks: Sequence[Block]) -> tuple[int, ...]:
    return tuple(-(-size // block) for size, block in zip(shape, block_sizes(blocks, len(shape))))


@dataclass(frozen=True)
class Tag:
    order: tuple[int, ...]
    """The axes, outermost first."""

    blocks: tuple[Block, ...] = ()
    """The inner blocks, outermost first."""

    def __str__(self) -> str:
        return self.spelled(LETTERS)

    def spelled(self, letters: str) -> str:
        split = {block.axis for block in self.blocks}
        outer = "".join(letters[axis].upper() if axis in split else letters[axis] for axis in self.order)
        return outer + "".join(f"{size}{letters[axis]}" for axis, size in self.blocks)

    def names(self) -> list[str]:
        """The familiar names of this tag: nhwc and ohwi for acdb."""
        spellings = (self.spelled(axes) for axes in (*_ACTIVATIONS, *_WEIGHTS) if len(axes) == len(self.order))
        return [name for name in spellings if re.fullmatch(_FAMILIAR, name)]

    def strides(self, shape: Sequence[int]) -> tuple[int, ...]:
        """In elements, from one outer block to the next."""
        counts, strides = block_counts(shape, self.blocks), [0] * len(shape)
        run = math.prod(block.size for block in self.blocks)
        for axis in reversed(self.order):
            strides[axis] = run
            run *= max(counts[axis], 1)
        return tuple(strides)


def parse_tag(text: str, rank: int) -> Tag:
    """Read a plain, named or blocked tag. As in benchdnn, an `x` stands for the axes not named: abx, axb, aBx16b."""
    if text in ("any", "undef"):
        raise LayoutError(f"the tag {text!r} leaves the layout open: name the one that was chosen")
    match = re.fullmatch(r"([a-zA-Z]+)((?:[1-9][0-9]{0,8}[a-zA-Z])*)", text)
    if not match:
        raise LayoutError(f"unknown tag {text!r}: a tag is letters and then blocks, like ab, nhwc or BA16a64b4a")
    outer, inner = match[1].lower(), re.findall(r"(\d+)(\D)", match[2].lower())
    if open_ended := outer.count("x") == 1:
        named = outer.replace("x", "")
        if sorted(named) == list(LETTERS[: len(named)]):
            outer = "".join(c for c in outer.replace("x", LETTERS[len(named) :]) if c in LETTERS[:rank])
    families = (LETTERS[: len(outer)], *_ACTIVATIONS, *_WEIGHTS, *_RECURRENT)
    letters = next((family for family in families if sorted(family) == sorted(outer)), None)
    if letters is None:
        raise LayoutError(f"unknown tag {text!r}: its letters must name each axis once, like acdb, nhwc or hwio")
    for _, letter in inner:
        if letter not in letters:
            raise LayoutError(f"unknown tag {text!r}: it has a block of {letter!r}, which is not one of its axes")
    split = {letter for _, letter in inner}
    proper = "".join(c.upper() if c in split else c for c in match[1].lower()) + match[2].lower()
    if text != proper:
        raise LayoutError(f"unknown tag {text!r}: capitals mark the axes that have blocks (did you mean {proper}?)")
    if len(letters) != rank:
        most = "at most " if open_ended else ""
        raise LayoutError(f"the tag {text!r} is for {most}{len(letters)} axes, but the tensor has {rank}")
    return Tag(tuple(map(letters.index, outer)), tuple(Block(letters.index(c), int(size)) for size, c in inner))


def in_pairs(shape: Sequence[int], strides: Sequence[int], blocks: Sequence[Block]) -> tuple[list[int], list[Block]]:
    """For 4-bit elements: strides in bytes, and blocks that end in the pair that shares a byte."""
    counts, blocks = block_counts(shape, blocks), [block for block in blocks if block.size > 1]
    stepping = [axis for axis, count in enumerate(counts) if count > 1 and 0 not in shape]
    if blocks:
        axis, size = blocks.pop()
        if size % 2:
            raise LayoutError(f"4-bit elements lie two to a byte, so the innermost block must be even, not {size}")
        blocks.append(Block(axis, size // 2))
        halved = [stride // 2 for stride in strides]
    else:
        adjacent = [axis for axis in stepping if strides[axis] == 1]
        single = [axis for axis in range(len(shape)) if axis not in stepping]
        if not adjacent and not single:
            raise LayoutError("4-bit elements lie two to a byte, so some axis must have the stride 1")
        axis = (adjacent or single)[-1]
        stepping = [other for other in stepping if other != axis]
        halved = [1 if other == axis else stride // 2 for other, stride in enumerate(strides)]
    if odd := [strides[other] for other in stepping if strides[other] % 2]:
        raise LayoutError(f"4-bit elements lie two to a byte, so a stride of {odd[0]} would end in the middle of one")
    return halved, [*blocks, Block(axis, 2)]


def from_pairs(shape: Sequence[int], strides: Sequence[int], blocks: Sequence[Block]) -> tuple[list[int], list[Block]]:
    """The inverse of `in_pairs`."""
    (*outer, (axis, _)), doubled = blocks, [2 * stride for stride in strides]
    if not outer and strides[axis] == 1:
        doubled[axis] = 1
        return doubled, []
    size = outer.pop().size if outer and outer[-1].axis == axis else 1
    return doubled, [*outer, Block(axis, 2 * size)]


@dataclass(frozen=True)
class MemoryDesc:
    """A `dnnl::memory::desc`. `tag` is in the letters a, b, c..., and None where the strides match no tag."""

    tag: str | None
    dims: tuple[int, ...]
    dtype: str
    padded_dims: tuple[int, ...]
    size_bytes: int
    strides: tuple[int, ...]
    inner_blks: tuple[int, ...]
    inner_idxs: tuple[int, ...]


def describe(dtype: ElementType, shape: Sequence[int], strides: Sequence[int], blocks: Sequence[Block]) -> MemoryDesc:
    """The descriptor of a tensor whose strides count elements."""
    if not 1 <= len(shape) <= len(LETTERS):
        raise LayoutError(f"oneDNN has 1 to {len(LETTERS)} axes, and this layout has {len(shape)}")
    counts = block_counts(shape, blocks)
    run = math.prod(block.size for block in blocks)
    for stride, count in sorted(zip(strides, counts)):
        if count > 1 and stride and 0 not in shape:
            if stride < 0:
                raise LayoutError("oneDNN has no negative strides")
            if stride < run:
                raise LayoutError(f"oneDNN needs each stride to clear the axes inside it, and {stride} is below {run}")
            run = stride * count
    tag = _matching_tag(shape, strides, tuple(blocks))
    return MemoryDesc(
        tag=str(tag) if tag else None,
        dims=tuple(shape),
        dtype=onednn_name(dtype),
        padded_dims=tuple(count * size for count, size in zip(counts, block_sizes(blocks, len(shape)))),
        size_bytes=0 if 0 in shape else -(-run // 2) if isinstance(dtype, PackedType) else run * dtype.itemsize,
        strides=tuple(map(abs, strides)),
        inner_blks=tuple(block.size for block in blocks),
        inner_idxs=tuple(block.axis for block in blocks),
    )


def _matching_tag(shape: Sequence[int], strides: Sequence[int], blocks: tuple[Block, ...]) -> Tag | None:
    """A tag whose strides differ at most where they are never used. Size-1 axes keep their place in it."""
    counts = block_counts(shape, blocks)
    # The stride of an axis with a single block is never used, but it does tell BA16a16b from AB16a16b.
    as_written = tuple(sorted(range(len(shape)), key=lambda axis: (-strides[axis], -counts[axis])))
    if blocks and Tag(as_written, blocks).strides(shape) == tuple(strides):
        return Tag(as_written, blocks)
    tag = Tag(classify(counts, strides, 1).order, blocks)
    agrees = all(count == 1 or ours == theirs for count, ours, theirs in zip(counts, tag.strides(shape), strides))
    return tag if agrees or 0 in shape else None
