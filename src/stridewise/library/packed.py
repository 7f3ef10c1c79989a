"""4-bit elements under `jit`. Kernels load whole words, and each element is one nibble of its word."""

from __future__ import annotations

from stridewise.frontends.numpy.trace import current
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph.narrow import NIBBLE, NIBBLE_FOR_INT8, codec
from stridewise.layout.dtypes import F32, I8, U8, DType, integer
from stridewise.layout.formats import value_type
from stridewise.layout.layout import Layout
from stridewise.layout.narrow import widened
from stridewise.layout.onednn import Block, block_counts

PER_WORD = 8  # elements in a word as wide as a float's lane


def in_words(layout: Layout) -> tuple[Layout, tuple[Block, ...]]:
    """The same memory as integers, and the blocks of its elements, of which the last is now a word.

    A word is four bytes, the width of a float's lane, wherever neighbours along one axis fill those.
    """
    (*outer, (axis, _)), strides = layout.blocks, list(layout.strides)
    size = 1
    if outer and outer[-1].axis == axis and outer[-1].size % 4 == 0:
        size, outer[-1] = 4, Block(axis, outer[-1].size // 4)
    elif not outer and strides[axis] == 1 and layout.shape[axis] % PER_WORD == 0:
        size = strides[axis] = 4
    word = Block(axis, 2 * size)
    dtype = integer(size, signed=widened(value_type(layout.dtype)) == I8)
    words = Layout(block_counts(layout.shape, [word]), strides, dtype, layout.offset, outer)
    return words, (*words.blocks, word)


def traced_values(words: Tracer, dtype: DType, int8: bool) -> Tracer:
    """With a new last axis, for the elements of each word."""
    graph, shape = current().graph, (*words.dims, 2 * words.itemsize)
    spread = graph.broadcast(graph.transpose(words.node, [*range(words.ndim), None]), shape)
    places = graph.iota(shape, 0, [*[0] * words.ndim, 1])
    if widened(dtype) == F32:
        return Tracer.new(graph.map(codec(dtype)[1], F32, graph.map(NIBBLE, U8, spread, places)))
    return Tracer.new(graph.map(NIBBLE_FOR_INT8 if int8 else NIBBLE, widened(dtype), spread, places))
