"""Look-ups in sorted tables, histograms, and short convolutions. `hosted` takes the cases that these decline."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.errors import Abandoned
from stridewise.frontends.numpy.functions.arranging import sliding_window_view
from stridewise.frontends.numpy.functions.creation import asarray, uninitialised
from stridewise.frontends.numpy.functions.pointwise import where
from stridewise.frontends.numpy.functions.ranges import iota, linspace
from stridewise.frontends.numpy.numbers import as_size, is_scalar
from stridewise.frontends.numpy.operands import lift, node_of, raise_if, sample, scalar_if_bare, shape_of
from stridewise.frontends.numpy.trace import abandon, current, implements
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.layout.dtypes import F32, F64, I32, I64, DType, native

MOST_TAPS = 128  # beyond these, a call of BLAS for each result is as quick
MOST_BINS = 1 << 16  # so that float32 finds a value's bin to within one
SHALLOW = 128  # entries of a table that is searched as fast as NumPy steps through it
KEYS_FOR_A_GRID = 8  # for each entry of a larger table
FEW_MEMBERS = 32  # of a set, with each of which `np.isin` compares
FEW_KEYS = 16  # entries of a table for each key, from which checking its order costs more than the search


def _require(is_compiled: Any, name: str) -> None:
    if not is_compiled:
        abandon(f"np.{name} is not compiled with these arguments")


def _common_type(name: str, *arrays: Tracer) -> DType:
    dtype = native(np.result_type(*(x.dtype for x in arrays)))
    _require(dtype.kind in "iu" or dtype in (F32, F64), name)
    return dtype


def _at(table: Tracer, places: Any) -> Any:
    """``table[places]``, for places that are known to be in bounds."""
    return Tracer.new(current().graph.gather(table.node, [node_of(places, I64)]))


def _leave_to_numpy_if(condition: Any, reason: str) -> None:
    """NumPy's answer for a table that is out of order depends on its path. The plain function must then run instead.

    If anything has happened by then that it would repeat, that takes a program that can undo its work.
    """
    if current().is_repeatable():
        raise_if(condition, lambda: Abandoned(reason))
    else:
        current().fail_if(condition.any().node)


# Sorted tables


def _as_table(name: str, table: Tracer, keys: Tracer) -> Tracer:
    """In order and free of NaNs, as far as compiled code is concerned."""
    _require(table.ndim == 1 and table.size > 1 and table.size <= FEW_KEYS * keys.size + 1024, name)
    _leave_to_numpy_if(~(table[:-1] <= table[1:]), f"the table of np.{name} is out of order, or holds a NaN")
    return table


def _count_below(table: Tracer, keys: Any, inclusive: bool) -> Any:
    """A binary search with no branch. Its depth is all that is compiled in, so a table may double before it changes."""
    depth = 1
    while table.size > 1 << depth:
        depth += 1

    def is_below(places: Any) -> Any:  # a NaN comes after everything
        return ~(keys < _at(table, places)) if inclusive else ~(keys <= _at(table, places))

    # The first probe leaves a power of two of candidates, whichever way it goes.
    rest = table.size - (1 << depth - 1)
    place = is_below(rest).astype(I64) * rest
    for step in (1 << level for level in reversed(range(depth - 1))):
        place = where(is_below(probe := place + step), probe, place)
    return place + is_below(place)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    _require(sorter is None and side in ("left", "right"), "searchsorted")
    table, keys = asarray(a), asarray(v)
    dtype = _common_type("searchsorted", table, keys)
    found = _count_below(_as_table("searchsorted", table.astype(dtype), keys), keys.astype(dtype), side == "right")
    return scalar_if_bare(asarray(found).copy("C"))


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    edges, keys = asarray(bins), asarray(x)
    _require(edges.ndim == 1 and edges.size > 1 and type(right) is bool, "digitize")
    is_rising = edges[0] <= edges[-1]
    dtype = _common_type("digitize", edges, keys)
    table = _as_table("digitize", where(is_rising, edges, edges[::-1]).astype(dtype), keys)
    found = _count_below(table, keys.astype(dtype), not right)
    return scalar_if_bare(asarray(where(is_rising, found, edges.size - found)).copy("C"))


@implements(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False, *, kind: Any = None) -> Any:
    x, members = asarray(element), asarray(test_elements)
    _require(x.ndim and 0 < members.size <= FEW_MEMBERS and assume_unique is False and kind is None, "isin")
    _require(type(invert) is bool, "isin")
    _common_type("isin", x, members)
    found = (x[..., None] == members.ravel()).any(-1)
    return (~found if invert else found).copy("C")


def _interval(table: Any, keys: Any) -> Any:
    """For keys within the table's range, the last place that is not past them, short of the end.

    NumPy starts from the answer for the key before, which beats a deep search if keys are in order. So here a key
    starts from the answer for its cell of an even grid. Only a vector for which that fails is searched.
    """
    last = table.size - 2

    def search(keys: Any) -> Any:
        return np.clip(_count_below(table, keys, inclusive=True) - 1, 0, last)

    if table.size <= SHALLOW or keys.size <= SHALLOW:
        return search(keys)
    cells, span = 4 * table.size, table[-1] - table[0]
    starts = search(table[0] + iota(shape_of(cells), 0) * (span / cells))
    starts.cell.memory()
    guess = _at(starts, np.fmin(np.fmax((keys - table[0]) * (cells / span), 0), cells - 1).astype(I32))
    guess = np.minimum(guess + (_at(table[1:], guess) <= keys), last)
    return where((_at(table, guess) <= keys) & (keys < _at(table[1:], guess)), guess, search(keys))


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, xp, fp = map(asarray, (x, xp, fp))
    ends = [lift(end) for end in (left, right) if end is not None]
    _require(period is None and fp.shape == xp.shape and not any(end.ndim for end in ends), "interp")
    _require(xp.size <= SHALLOW or x.size <= SHALLOW or KEYS_FOR_A_GRID * xp.size <= x.size, "interp")
    _common_type("interp", x, xp, fp, *ends)
    x, fp = x.astype(F64), fp.astype(F64)
    xp = _as_table("interp", xp.astype(F64), x)
    place = _interval(xp, np.fmin(np.fmax(x, xp[0]), xp[-1]))
    x0, x1, y0, y1 = (_at(table, place) for table in (xp, xp[1:], fp, fp[1:]))
    slope = (y1 - y0) / (x1 - x0)
    y = where(np.isnan(y := slope * (x - x0) + y0), slope * (x - x1) + y1, y)  # NumPy's ways round an infinity
    y = where((x == x0) | (np.isnan(y) & (y0 == y1)), y0, y)
    y = where(x > xp[-1], fp[-1] if right is None else asarray(right, F64), where(x == xp[-1], fp[-1], y))
    y = where(x < xp[0], fp[0] if left is None else asarray(left, F64), y)
    return scalar_if_bare(asarray(where(np.isnan(x), x, y)).copy("C"))


# Histograms


def _even_bins(x: Any, count: Any, limits: Any) -> tuple[Any, Any, Any]:
    """The edges, each value's bin, and whether it is in any. A quotient finds the bin to within one."""
    _require(is_scalar(count) and isinstance(sample(count), int) and 0 < count <= MOST_BINS, "histogram")
    if limits is None:
        low, high = (end if end.dtype.kind == "f" else end.astype(F64) for end in (x.min(), x.max()))
        low, high = where(low == high, low - 0.5, low), where(low == high, high + 0.5, high)
    else:
        low, high = limits
        _require(type(limits) in (tuple, list) and all(lift(end).ndim == 0 for end in limits), "histogram")
    dtype = np.result_type(*map(sample, (low, high, x)))
    dtype = F64 if dtype.kind in "iu" else native(dtype)
    _require(dtype in (F32, F64), "histogram")
    edges = linspace(low, high, count + 1, dtype=dtype)
    _leave_to_numpy_if(~(edges[:-1] < edges[1:]), "the range of np.histogram is empty or not finite")
    is_kept, x = (x >= low) & (x <= high), x.astype(dtype)
    share = (x - edges[0]) / (edges[-1] - edges[0])
    place = np.fmin(np.fmax(share * count, 0), count - 1).astype(I32)
    place = place - (x < _at(edges, place)) + (x >= _at(edges[1:], place))
    return edges, np.clip(place, 0, count - 1), is_kept


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    x, graph = asarray(a), current().graph
    weights = None if weights is None else asarray(weights)
    _require(x.size > 0 and not isinstance(bins, str), "histogram")
    _require(weights is None or (weights.shape == x.shape and weights.dtype == F64 and is_scalar(bins)), "histogram")
    _common_type("histogram", x)
    if is_scalar(bins):
        edges, place, is_kept = _even_bins(x, bins, range)
    else:
        edges = asarray(bins)
        table, x = (each.astype(_common_type("histogram", edges, x)) for each in (edges, x))
        place = np.minimum(_count_below(_as_table("histogram", table, x), x, inclusive=True), edges.size - 1) - 1
        is_kept = (x >= table[0]) & (x <= table[-1])
    # Counting goes one value at a time, so the bins are worked out first, in vectors. The rest go in a spare one.
    places = asarray(where(is_kept, place, edges.size - 1), I32).copy().cell.memory()
    counts = uninitialised(edges.dims, I64 if weights is None else F64, (0,))
    counts[...] = 0
    counts.picked([graph.cast(places, I64)]).write(
        node_of(1 if weights is None else weights, counts.dtype, x.dims), ops.ADD
    )
    counts = counts[:-1].copy()
    return counts / (edges[1:] - edges[:-1]).astype(F64) / counts.sum() if density else counts, edges


# Convolutions


def _correlate(name: str, a: Tracer, taps: Tracer, mode: Any) -> Any:
    """Results whose window is whole are sums over a view. At each end, the few others leave out the missing terms."""
    _require(a.ndim == taps.ndim == 1 and type(mode) is str and mode in ("valid", "same", "full"), name)
    _require(0 < taps.size <= MOST_TAPS and taps.size <= a.size, name)
    dtype, width = _common_type(name, a, taps), taps.size
    a, taps = a.astype(dtype), taps.astype(dtype)
    whole = (sliding_window_view(a, width) * taps).sum(1, dtype)
    if mode == "valid":
        return whole
    before, after = (width - 1, width - 1) if mode == "full" else (width // 2, width - 1 - width // 2)

    def edge(first: Any, count: Any) -> Any:
        places = Tracer.new(current().graph.iota(shape_of((count, width)), as_size(first), (1, 1)))
        inside: Any = np.clip(places, 0, a.size - 1)
        return where(inside == places, _at(a, inside) * taps, 0).sum(1, dtype)

    result = uninitialised(shape_of(before + whole.size + after), dtype, (0,))
    result[before : before + whole.size] = whole
    result[:before], result[before + whole.size :] = edge(-before, before), edge(whole.size, after)
    return result


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    return _correlate("correlate", asarray(a), asarray(v), mode)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = asarray(a), asarray(v)
    _require(a.ndim == v.ndim == 1, "convolve")
    a, v = (v, a) if v.size > a.size else (a, v)
    return _correlate("convolve", a, v[::-1], mode)
