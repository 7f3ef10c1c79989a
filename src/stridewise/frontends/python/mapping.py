"""NumPy's functions that call one of the user's again and again, as loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.creation import asarray, uninitialised
from stridewise.frontends.numpy.numbers import as_size
from stridewise.frontends.numpy.operands import axis_of, lift, shape_of
from stridewise.frontends.numpy.scalars import is_mixed, is_number, narrowed, require
from stridewise.frontends.numpy.sequences import for_each
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, abandon
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.numpy.veil import Veiled
from stridewise.frontends.python.standins import unwrapped
from stridewise.symbolic.guards import at_least

_AS_IN_PYTHON = np.dtype(int), np.dtype(float), np.dtype(complex)


def _each_index(shape: Sequence[Any], turn: Callable[[tuple[Any, ...]], None], index: tuple[Any, ...] = ()) -> None:
    if len(index) == len(shape):
        return turn(index)
    return for_each(shape[len(index)], lambda number: _each_index(shape, turn, (*index, number)))


def _first_index(shape: Sequence[Any]) -> tuple[int, ...]:
    """NumPy learns the dtype from there, and refuses if there is nothing."""
    for extent in shape:
        require(at_least(as_size(extent), 1))
    return (0,) * len(shape)


class Vectorized(Veiled):
    """Stands for an `np.vectorize` of a function of numbers."""

    def __init__(self, pyfunc: Any = None, otypes: Any = None, *others: Any, **options: Any) -> None:
        if pyfunc is None or others or options or not (otypes is None or len(otypes) == 1):
            abandon("np.vectorize is compiled only with no options, or with one type in `otypes`")
        self._function, self._dtype = pyfunc, None if otypes is None else np.dtype(unwrapped(otypes[0]))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.vectorize

    def __getattr__(self, name: str) -> Any:
        abandon(f"reading {name} from an np.vectorize is not compiled")

    def __call__(self, *args: Any, **options: Any) -> Any:
        arrays = [asarray(x) for x in args if type(x) is Tracer or (is_number(x) and not is_mixed(x))]
        is_usual = all(x.dtype in _AS_IN_PYTHON and x.is_contiguous() for x in arrays) and any(x.ndim for x in arrays)
        if options or len(arrays) < len(args) or not is_usual:
            abandon("np.vectorize is compiled only for arrays in C order, of the dtypes of Python's own numbers")
        shape = IMPLEMENTATIONS[np.broadcast_shapes](*(x.shape for x in arrays))
        spread: list[Any] = [np.broadcast_to(x, shape) for x in arrays]

        def at(index: tuple[Any, ...]) -> Any:
            value = self._function(*(x[index].item() for x in spread))
            return value if is_number(value) else abandon("np.vectorize is compiled only for a function of numbers")

        dtype = self._dtype or np.dtype(narrowed(at(_first_index(shape))).__class__)
        out = uninitialised(shape_of(shape), dtype, range(len(shape)))
        _each_index(shape, lambda index: out.__setitem__(index, at(index)))
        return out


def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    x: Any = asarray(arr)
    rows = np.moveaxis(x, axis := axis_of(axis, x.ndim), -1)
    if x.ndim != 2:
        abandon("np.apply_along_axis is compiled only for a matrix")

    def of_row(number: Any) -> Tracer:
        value = func1d(rows[number], *args, **kwargs)
        return lift(narrowed(value) if is_mixed(value) else value)

    first = of_row(*_first_index(rows.shape[:1]))
    out: Any = uninitialised((rows.dims[0], *first.dims), first.dtype, range(first.ndim + 1))
    out[0] = first
    for_each(rows.shape[0] - 1, lambda number: out.__setitem__(number + 1, of_row(number + 1)))
    return out.transpose([*range(out.ndim)] if axis else [*range(1, out.ndim), 0])
