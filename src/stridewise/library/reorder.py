"""`reorder`: an array in the layout of a oneDNN tag, and perhaps in another dtype."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from stridewise.compiler import jit
from stridewise.frontends.numpy.narrow import Narrow
from stridewise.frontends.numpy.operands import lift
from stridewise.frontends.numpy.trace import abandon
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.layout.checks import LayoutError
from stridewise.layout.dtypes import I8, U8, DType
from stridewise.layout.formats import ElementType, PackedType, element_type, packed_type, value_type
from stridewise.layout.layout import Layout
from stridewise.layout.narrow import INTEGER_BITS, MINIFLOATS, is_narrow, limits, widened
from stridewise.layout.onednn import parse_tag
from stridewise.library.primitive import Primitive
from stridewise.library.tensor import Activations, Tensor, empty


def saturated(x: Any, dtype: DType) -> Any:
    """`x` as another dtype. To an integer it rounds half to even and stops at the ends of the range; NaN gives 0.

    A float that has no infinity stops at the ends of its range too.
    """
    if x.dtype.kind == "c" != dtype.kind:
        raise TypeError(f"{dtype} can't hold complex numbers")
    if x.dtype == dtype:
        return x.astype(dtype)
    if is_narrow(x.dtype):
        x = x.astype(widened(x.dtype))
    if dtype.name in INTEGER_BITS:
        return np.clip(saturated(x, I8), *limits(dtype)).astype(dtype)
    if dtype.name in MINIFLOATS:
        x = x.astype(np.float64 if x.dtype.itemsize == 8 or x.dtype.kind in "iu" else np.float32)
        return (x if MINIFLOATS[dtype.name].specials == "ieee" else np.clip(x, *limits(dtype))).astype(dtype)
    if dtype.kind not in "iu" or x.dtype.kind == "b":
        return x.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if x.dtype.kind in "iu":
        return np.clip(x, max(low, np.iinfo(x.dtype).min), min(high, np.iinfo(x.dtype).max)).astype(dtype)
    x = np.rint(x.astype(np.float64 if x.dtype.itemsize == 8 else np.float32))
    if dtype.itemsize < 4:
        return np.where(x == x, np.clip(x, low, high), 0).astype(dtype)
    over = x >= float(high + 1)  # `high` itself may not be a float
    return np.where(over, dtype.type(high), np.where(over | (x != x), 0, np.maximum(x, low)).astype(dtype))


@jit(strict=True)
def _convert(target: NDArray[Any], source: NDArray[Any]) -> None:
    target[...] = saturated(source, target.dtype)


@jit(strict=True)
def _paired(codes: NDArray[Any]) -> Any:
    return codes[::2] & 15 | codes[1::2] << 4


def laid_out(source: NDArray[Any], layout: Layout, activations: Activations = "float32") -> Tensor:
    """For a dense layout."""
    if isinstance(layout.dtype, PackedType):  # first with a byte for each element
        strides = [2 * stride for stride in layout.strides]
        wide = laid_out(source, Layout(layout.shape, strides, value_type(layout.dtype), blocks=layout.blocks))
        return Tensor(_paired(wide._buffer), layout, activations=activations)
    result = Tensor(empty((layout.extent,), U8), layout)
    result._fill(source, _convert)
    return result


def refuse_tensor() -> NoReturn:
    abandon("a Tensor can't be made inside a compiled function", "make it outside, and pass it in")


def _element(dtype: DTypeLike) -> ElementType:
    """NumPy's reading comes first, so "i8" is int64 as in any other dtype argument."""
    if isinstance(dtype, str) and dtype == "f16":  # refused even on Windows, where NumPy has no such type
        raise LayoutError("NumPy reads 'f16' as a float of 16 bytes, which is not supported: write 'float16'")
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError):
        return packed_type(element_type(dtype))
    return packed_type(element_type(found))


def _reorder(x: ArrayLike | Tensor, tag: str, dtype: DTypeLike | None = None) -> NDArray[Any] | Tensor:
    """A copy of `x` that lies as `tag` says: an ndarray for a plain tag, and a `Tensor` for a blocked one or 4 bits.

    Padding is zero. A conversion to an integer dtype rounds half to even, and saturates.
    """
    source = np.asarray(x)
    layout = Layout.from_onednn(source.shape, _element(source.dtype if dtype is None else dtype), tag)
    if isinstance(x, Tensor) and layout == Layout.of(source):
        return source
    result = laid_out(source, layout)
    return result if layout.blocks else result.storage


def _traced_reorder(x: Any, tag: str, dtype: DTypeLike | None = None) -> Tracer | Narrow:
    x = x if type(x) is Narrow else lift(x)
    parsed, element = parse_tag(tag, x.ndim), _element(x.dtype if dtype is None else dtype)
    if parsed.blocks or not isinstance(element, np.dtype):
        refuse_tensor()
    converted = saturated(x, element)
    if is_narrow(element):
        return Narrow(Tracer.new(converted.values.node, parsed.order), element)
    return Tracer.new(converted.node, parsed.order, element)


reorder = Primitive(_reorder, _traced_reorder)
