"""Between narrow types and those that hold their values. Only a bitcast ever has a narrow operand or result."""

from functools import cache
from typing import Any

import numpy as np

from stridewise.graph import ops
from stridewise.graph.build import Graph
from stridewise.graph.nodes import Node, Op
from stridewise.layout.dtypes import F32, F64, I8, U8, DType
from stridewise.layout.narrow import INTEGER_BITS, MINIFLOATS, widened


@cache
def codec(dtype: DType) -> tuple[Op, Op]:
    """From a wider float to the bits of a narrow one, and back."""
    form = MINIFLOATS[dtype.name]
    mask = (2 << form.exponent_bits + form.mantissa_bits) - 1 & 255

    def encode(x: Any) -> Any:
        return x.astype(dtype).view(U8)

    def decode(x: Any) -> Any:
        return (x & mask).view(dtype)

    return Op(f"encoding of {dtype.name}", encode), Op(f"decoding of {dtype.name}", decode)


def _nibble(word: Any, place: Any) -> Any:
    nibble = (word >> 4 * place.astype(word.dtype) & 15).astype(I8)
    return (nibble ^ 8) - 8 if word.dtype.kind == "i" else nibble


# One of the 4-bit integers in a word, counted from its low end, and signed if the word is.
NIBBLE = Op("nibble", _nibble)
NIBBLE_FOR_INT8 = Op("nibble_for_int8", _nibble)  # a product with it may round its other factor, as with `Dequantize`


def decoded(graph: Graph, x: Node) -> Node:
    """The values of a narrow array."""
    if x.dtype.name in MINIFLOATS:
        return graph.map(codec(x.dtype)[1], F32, graph.map(ops.BITCAST, U8, x))
    wide = widened(x.dtype)
    spare = graph.const(8 - INTEGER_BITS[x.dtype.name], wide, x.shape)
    top = graph.map(ops.of(np.left_shift), wide, graph.map(ops.BITCAST, wide, x), spare)
    return graph.map(ops.of(np.right_shift), wide, top, spare)


def encoded(graph: Graph, x: Node, dtype: DType) -> Node:
    """A float rounds to the nearest even code, and an integer wraps."""
    if dtype.name in MINIFLOATS:
        bits = graph.map(codec(dtype)[0], U8, x if x.dtype == F64 else graph.cast(x, F32))
    else:
        mask = graph.const((1 << INTEGER_BITS[dtype.name]) - 1, U8, x.shape)
        bits = graph.map(ops.of(np.bitwise_and), U8, graph.cast(x, U8), mask)
    return graph.map(ops.BITCAST, dtype, bits)
