"""Arrays of narrow types, such as float8 and int4. They can be viewed, converted and multiplied as matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.frontends.numpy.numbers import Limited
from stridewise.frontends.numpy.trace import current, traced
from stridewise.frontends.numpy.tracer import Cell, Tracer
from stridewise.graph.narrow import decoded, encoded
from stridewise.layout.dtypes import DType, kind
from stridewise.layout.narrow import is_narrow, widened
from stridewise.symbolic.indexing import dense_strides

_VIEWS = ("transpose", "swapaxes", "reshape", "squeeze")


class Narrow(Limited):
    """`array` has the narrow dtype, or for packed elements holds their values. Nothing else may see the former."""

    hint = "convert it with astype first"

    def __init__(self, array: Tracer, dtype: DType) -> None:
        self.array, self.dtype = array, dtype
        self.reason = f"arrays of {dtype} can only be viewed, converted and multiplied as matrices"

    @staticmethod
    def of(values: Tracer, dtype: DType, order: Any = "K") -> Narrow:
        """``values.astype(dtype)``."""
        wide, axes = widened(dtype), values.order(order)
        exact = kind(values.dtype) in "biu" if wide.kind in "iu" else kind(values.dtype) == "f" or values.itemsize <= 2
        if values.is_scalar or not exact:  # a wide integer would be rounded twice
            Narrow(values, dtype).refuse()
        cell = Cell(encoded(current().graph, values.node, dtype), dtype, tuple(axes))
        return Narrow(Tracer(cell, dense_strides(values.dims, axes, dtype.itemsize)), dtype)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def values(self) -> Tracer:
        x = self.array
        return Tracer.new(decoded(current().graph, x.node), x.order()) if x.dtype == self.dtype else x

    @property
    def stored(self) -> Tracer:
        """With the narrow dtype."""
        return (self if self.array.dtype == self.dtype else Narrow.of(self.array, self.dtype)).array

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size"):
            return getattr(self.array, name)
        if name in ("T", "mT"):
            return self._viewed(lambda x: getattr(x, name))
        if name in _VIEWS:
            return lambda *args, **kwargs: self._viewed(lambda x: getattr(x, name)(*args, **kwargs))
        return super().__getattr__(name)

    def __getitem__(self, key: Any) -> Narrow:
        return self._viewed(lambda x: x[key])

    @traced
    def _viewed(self, view: Callable[[Tracer], Tracer]) -> Narrow:
        array = view(self.array)
        return self.refuse() if array.is_scalar else Narrow(array, self.dtype)

    @traced
    def __setitem__(self, key: Any, value: Any) -> None:
        if key is not ... or type(value) is not Narrow or (value.dtype, value.shape) != (self.dtype, self.shape):
            self.refuse()
        self.array.write(value.stored.node)

    @traced
    def astype(self, dtype: Any, order: Any = "K", *, copy: Any = True) -> Any:
        dtype = np.dtype(dtype)
        if dtype == self.dtype and not copy and order in ("K", None):
            return self
        if widened(dtype).kind in "iu" and widened(self.dtype).kind == "f":  # ml_dtypes has its own way with NaN
            self.refuse()
        return Narrow.of(self.values, dtype, order) if is_narrow(dtype) else self.values.astype(dtype, order)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        name, (first, *rest) = function.__name__, args or [None]
        if first is self and name in _VIEWS:
            return self._viewed(lambda x: function(x, *rest, **kwargs))
        if first is not self or name not in ("array", "asarray") or len(rest) > 1 or kwargs.keys() - {"dtype"}:
            self.refuse()
        dtype = rest[0] if rest else kwargs.get("dtype")
        return self.astype(self.dtype if dtype is None else dtype, copy=name == "array")

    @traced
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is not np.matmul or method != "__call__":
            self.refuse()
        return current().library.call_ufunc(ufunc, method, *inputs, **options)

    def __matmul__(self, other: Any) -> Any:
        return self.__array_ufunc__(np.matmul, "__call__", self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return self.__array_ufunc__(np.matmul, "__call__", other, self)


def as_factors(a: Any, b: Any) -> list[Any]:
    """The operands of a matrix product, with each narrow one in the dtype that NumPy multiplies it in."""
    if Narrow not in (type(a), type(b)):
        return [a, b]
    dtypes = np.matmul.resolve_dtypes((a.dtype, b.dtype, None))
    return [x.astype(dtype) if type(x) is Narrow else x for x, dtype in zip((a, b), dtypes)]
