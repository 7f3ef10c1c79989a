"""Functions that pick, replace, drop or add elements, written in terms of indexing and joining."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.creation import array, asarray
from stridewise.frontends.numpy.functions.indexing import at
from stridewise.frontends.numpy.functions.pointwise import copyto
from stridewise.frontends.numpy.functions.positions import position
from stridewise.frontends.numpy.functions.ranges import arange
from stridewise.frontends.numpy.functions.shapes import broadcast_to, concatenate, moveaxis, ravel, sequence, stack
from stridewise.frontends.numpy.numbers import Limited, Scalar, as_size, is_scalar, leaves, of_size
from stridewise.frontends.numpy.operands import axis_of, lift, raise_if, shape_of, weak_type
from stridewise.frontends.numpy.scalars import is_number, require
from stridewise.frontends.numpy.trace import abandon, current, implements
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.layout.dtypes import BOOL, I64
from stridewise.symbolic.guards import at_least

FEW_OF_FLAT = 16  # elements that can be copied in the time that it takes to find one by division


def _along(arr: Any, axis: Any) -> tuple[Any, int]:
    x = asarray(arr)
    return (ravel(x), 0) if axis is None else (x, axis_of(axis, x.ndim))


def _place(index: Any, extent: Any, limit: Any) -> Any:
    place = of_size(as_size(index))
    if Scalar in map(type, (place, extent)):
        require(at_least(as_size(limit), as_size(place) + 1))
        return (
            place if current().guards.proves(at_least(as_size(place), 0)) else of_size(position(place, as_size(extent)))
        )
    if not -extent <= place < limit:
        raise IndexError("index is out of bounds")
    return place + extent if place < 0 else place


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    x, axis = _along(arr, axis)
    if not is_number(obj) or isinstance(obj, bool | np.bool):
        abandon("np.delete is compiled only for one index")
    place = _place(obj, x.shape[axis], x.shape[axis])
    return _joined(x, axis, x[at(axis, slice(place))], x[at(axis, slice(place + 1, None))])


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    x, axis = _along(arr, axis)
    if not is_number(obj) or isinstance(obj, bool | np.bool):
        abandon("np.insert is compiled only for one index")
    place = _place(obj, x.shape[axis], x.shape[axis] + 1)
    new = moveaxis(array(values, x.dtype, copy=None, ndmin=x.ndim), 0, axis)
    new = broadcast_to(new, (*x.shape[:axis], new.shape[axis], *x.shape[axis + 1 :]))
    return _joined(x, axis, x[at(axis, slice(place))], new, x[at(axis, slice(place, None))])


def _joined(like: Tracer, axis: int, *parts: Any) -> Any:
    order = "F" if like.is_fortran() else "C"
    return concatenate(parts, axis).astype(like.dtype, order, copy=False)


@implements(np.block)
def block(arrays: Any) -> Any:
    def depth(nested: Any) -> int:
        if type(nested) is tuple:
            raise TypeError("np.block takes only lists")
        [inner] = set(map(depth, nested)) if type(nested) is list else [-1]
        return inner + 1

    def joined(nested: Any, levels: int) -> Any:
        if not levels:
            return array(nested, ndmin=rank)
        return concatenate([joined(item, levels - 1) for item in nested], -levels)

    rank = max(depth(arrays), *(lift(x).ndim for x in leaves(arrays)))
    if not all(lift(x).is_contiguous() for x in leaves(arrays)):  # NumPy's order would depend on their sizes
        abandon("np.block is compiled only for C-contiguous arrays")
    return joined(arrays, depth(arrays))


@implements(np.choose, "choose")
def choose(a: Any, choices: Any, /) -> Any:
    picks, options = lift(a).astype(I64, casting="safe"), list(sequence(choices))
    raise_if((picks < 0) | (picks >= len(options)), lambda: ValueError("invalid entry in choice array"))
    chosen = np.select([picks == number for number in range(len(options))], options, options[0]).copy("C")
    return chosen if chosen.ndim else chosen[()]


@implements(np.putmask)
def putmask(a: Tracer, /, mask: Any, values: Any) -> None:
    if not is_scalar(values) and lift(values).shape != a.shape:
        abandon("np.putmask is compiled only with a number, or with values of the array's shape")
    copyto(a, values, "safe", asarray(mask, BOOL).reshape(a.shape))


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    rest, digits = lift(indices).astype(I64, casting="same_kind"), []
    flat, size = rest, 1
    if 0 in (dims := shape_of(shape)) or not dims:
        abandon("np.unravel_index is not compiled for an empty shape")
    for extent in map(of_size, reversed(dims)):
        rest, digit = divmod(rest, extent)
        digits.append(digit)
        size *= extent
    raise_if(rest != 0, _unravelling, flat, lift(size))
    if not flat.ndim:
        return tuple(reversed(digits))
    together = stack(digits[::-1], -1).copy("C")  # NumPy's are views of one array
    return tuple(together[..., axis] for axis in range(len(dims)))


def _unravelling(flat: Any, size: Any) -> Exception:
    first = flat[(flat < 0) | (flat >= size)][0]
    return ValueError(f"index {first} is out of bounds for array with size {size}")


class Flat(Limited):
    """``a.flat``."""

    reason, hint = "`flat` is compiled only when it is indexed by a slice or an int", "use ravel()"

    def __init__(self, array: Tracer) -> None:
        self.array = array

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.flatiter

    def __getitem__(self, key: Any) -> Any:
        x, key = self.array, self._checked(key)
        if type(key) is slice and x.ndim > 1 and x.size and x.reshape(-1).cell is not x.cell:
            places = arange(x.size)[key]
            if places.size * FEW_OF_FLAT <= x.size:
                return x[tuple(places // math.prod(x.shape[axis + 1 :]) % n for axis, n in enumerate(x.shape))]
        return ravel(x)[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        view = self.array.reshape(-1)
        if view.cell is not self.array.cell or lift(value).shape not in ((), view[self._checked(key)].shape):
            abandon(
                "assigning to `flat` is compiled only for evenly spaced elements, and values that need no repeating"
            )
        if type(value) is Tracer and value.cell is view.cell:  # NumPy would read what it had just written
            self.refuse()
        if view.dtype.kind == "i" and not weak_type(value) and not np.can_cast(lift(value).dtype, view.dtype):
            self.refuse()  # what does not fit raises another error than it does elsewhere
        view[self._checked(key)] = value

    def _checked(self, key: Any) -> Any:
        return key if key is ... or type(key) is slice or is_scalar(key) else self.refuse()


implements("flat")(Flat)
