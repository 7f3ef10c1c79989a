"""The same values in awkward layouts, with guard bytes round them and in every gap."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stridewise.layout.checks import LayoutError
from stridewise.layout.dtypes import kind
from stridewise.layout.layout import Layout
from stridewise.testing.tensors import as_array, can_hold, is_tensor, tensor_like

ALIGNMENT = 64  # of the byte that a layout's offset counts from


def _dense(x: NDArray[Any]) -> Layout:
    return Layout(x.shape, dtype=x.dtype)


def _spread(x: NDArray[Any], steps: Sequence[int], extra: Sequence[int]) -> Layout:
    """A slice of a larger dense array. `steps` and `extra` elements go to the last axes."""
    steps, extra = [*[1] * x.ndim, *steps][len(steps) :], [*[0] * x.ndim, *extra][len(extra) :]
    base = Layout([size * step + more for size, step, more in zip(x.shape, steps, extra)], dtype=x.dtype)
    return base[tuple(slice(0, size * step, step) for size, step in zip(x.shape, steps))]


def _stored_as(x: NDArray[Any], order: Sequence[int]) -> Layout:
    return _dense(x.transpose(order)).permute(np.argsort(order).tolist())


def _swapped(x: NDArray[Any], first: int) -> Layout:
    order = list(range(x.ndim))
    order[first : first + 2 or None] = reversed(order[first : first + 2 or None])
    return _stored_as(x, order)


def _flipped(layout: Layout, axes: slice) -> Layout:
    flips = range(layout.ndim)[axes]
    return layout[tuple(slice(None, None, -1 if axis in flips else 1) for axis in range(layout.ndim))]


def _broadcast(x: NDArray[Any]) -> Layout:
    """Stride 0 on each axis along which the values repeat, bit for bit."""
    same = [x.size and np.broadcast_to(x.take([0], a), x.shape).tobytes() == x.tobytes() for a in range(x.ndim)]
    return Layout([1 if repeats else size for size, repeats in zip(x.shape, same)], dtype=x.dtype).broadcast(x.shape)


def _unit_strides(x: NDArray[Any], elements: int) -> Layout:
    """Dense, but with another stride on each size-1 axis: this many elements, or two more if that is the usual one."""
    odd = elements * x.itemsize
    strides = zip(x.shape, _dense(x).strides)
    return Layout(x.shape, [s if n != 1 else odd if s != odd else odd + 2 * x.itemsize for n, s in strides], x.dtype)


def _everything(x: NDArray[Any]) -> Layout:
    return _flipped(_spread(x.T, [3], [1] * x.ndim).permute(range(x.ndim)[::-1]), slice(None, None, 2))


# Simplest first.
_LAYOUTS: dict[str, Callable[[NDArray[Any]], Layout]] = {
    "dense": _dense,
    "offset": lambda x: Layout(x.shape, None, x.dtype, x.itemsize),
    "padded rows": lambda x: _spread(x, [], [3]),
    "padded rows, every axis": lambda x: _spread(x, [], [1] * x.ndim),
    "permuted": lambda x: _swapped(x, -2),
    "permuted, outer axes": lambda x: _swapped(x, -3) if x.ndim > 2 else _dense(x),
    "permuted, column-major": lambda x: _stored_as(x, range(x.ndim)[::-1]),
    "permuted, channels last": lambda x: _stored_as(x, [0, *range(2, x.ndim), 1]) if x.ndim > 3 else _dense(x),
    "reversed": lambda x: _flipped(_dense(x), slice(-1, None)),
    "reversed, first axis": lambda x: _flipped(_dense(x), slice(1)),
    "reversed, every axis": lambda x: _flipped(_dense(x), slice(None)),
    "stepped": lambda x: _spread(x, [2], []),
    "stepped, every axis": lambda x: _spread(x, [2, 2, 3], []),
    "broadcast": _broadcast,
    "odd size-1 strides": lambda x: _unit_strides(x, 3),
    "odd size-1 strides, zero": lambda x: _unit_strides(x, 0),
    "unaligned": lambda x: Layout(x.shape, None, x.dtype, 1),
    "unaligned, odd strides": lambda x: Layout(
        x.shape, Layout(x.shape, dtype=np.dtype((np.void, x.itemsize + 1))).strides, x.dtype
    ),
    "reversed, permuted and stepped": _everything,
}
LAYOUTS = tuple(_LAYOUTS)


@dataclass(frozen=True, eq=False)
class Placed:
    """An array inside a buffer whose every other byte is a guard."""

    name: str
    array: Any  # an ndarray, or a PyTorch tensor if that is what was placed
    _layout: Layout
    _buffer: NDArray[np.uint8]
    _before: NDArray[np.uint8]

    def check_guards(self) -> None:
        """Raise AssertionError if a byte that is not part of an element has changed."""
        expected = self._before.copy()
        layout = self._layout
        opaque = Layout(layout.shape, layout.strides, np.dtype((np.void, layout.dtype.itemsize)), layout.offset)
        opaque.view(expected)[...] = opaque.view(self._buffer)
        changed = np.flatnonzero(expected != self._buffer)
        if changed.size:
            first, (low, high) = int(changed[0]), self._layout.bounds
            if first < low:
                where = f"{low - first} bytes before the array's start"
            elif first >= high:
                where = f"{first - high} bytes past the array's end"
            else:
                where = f"in a gap between elements, {first - low} bytes from the lowest"
            raise AssertionError(f"{changed.size} guard bytes were overwritten, the first {where}")


def place(values: ArrayLike, layout: str | Layout = "dense", seed: int | None = 0) -> Placed:
    """A copy of `values` in a layout, or in the one of `LAYOUTS` with that name.

    The guards hold small numbers drawn from `seed`, which a stray write would change. With None they are 0xFF bytes:
    NaN, which a stray read would spread.
    """
    x = as_array(values)
    name = layout if isinstance(layout, str) else repr(layout)
    if isinstance(layout, str):
        if layout not in _LAYOUTS:
            raise LayoutError(f"unknown layout {layout!r}: choose from {', '.join(map(repr, LAYOUTS))}")
        layout = _LAYOUTS[layout](x)
    if layout.blocks or (layout.shape, layout.dtype) != (x.shape, x.dtype):
        raise LayoutError(f"{layout} is not a plain layout for {x.dtype} values of shape {x.shape}")
    # Wide enough that a kernel which ignores a stride or its sign, or trusts a size-1 one, stays inside the buffer.
    low, high = layout.bounds
    unit_strides = [abs(stride) for size, stride in zip(x.shape, layout.strides) if size == 1]
    guard = 4096 + high - low + x.size * min(max([x.itemsize, *unit_strides]), 8 * x.itemsize)
    start = -(-(guard - min(low, 0)) // ALIGNMENT) * ALIGNMENT
    raw = np.empty(start + max(high, 0) + guard + ALIGNMENT, np.uint8)
    buffer = raw[-raw.ctypes.data % ALIGNMENT :][: raw.size - ALIGNMENT]
    inside = Layout(x.shape, layout.strides, x.dtype, start + layout.offset)
    pattern = np.roll(_guard_pattern(x.dtype, seed), inside.offset)  # in step with the elements
    buffer[:] = np.tile(pattern, buffer.size // pattern.size + 1)[: buffer.size]
    array = inside.view(buffer)
    array[...] = x
    if layout.overlaps and array.tobytes() != x.tobytes():
        raise LayoutError(f"{layout} gives one address to elements whose values differ")
    return Placed(
        name, tensor_like(values, buffer, inside) if is_tensor(values) else array, inside, buffer, buffer.copy()
    )


def layout_names(values: ArrayLike) -> list[str]:
    """Those of `LAYOUTS` that give these values a layout that no simpler one does, and that their library can hold."""
    x = as_array(values)
    distinct: dict[object, str] = {}
    for name, arrange in _LAYOUTS.items():
        if not can_hold(layout := arrange(x)) and is_tensor(values):
            continue
        # Only the layouts that are about size-1 strides count as new for them alone.
        unit_strides = layout.strides if name.startswith("odd size-1") and 1 in x.shape else None
        distinct.setdefault((layout, layout.bounds[0], unit_strides), name)
    return list(distinct.values())


def every_layout(values: ArrayLike, seed: int | None = 0) -> Iterator[Placed]:
    """`values` placed in each distinct layout of `LAYOUTS`, simplest first."""
    return (place(values, name, seed) for name in layout_names(values))


def _guard_pattern(dtype: np.dtype[Any], seed: int | None) -> NDArray[np.uint8]:
    if seed is None:
        return np.full(ALIGNMENT, 0xFF, np.uint8)
    numbers = np.random.default_rng(seed).integers(3, 100, 251)  # a prime count, so that no stride sees one value
    if kind(dtype) in ("", "b"):
        return np.repeat(numbers % 2 if kind(dtype) else numbers, dtype.itemsize).astype(np.uint8)
    return numbers.astype(dtype).view(np.uint8)
