"""What stands for `heapq`, `bisect` and sorting. With nothing to find out as the call runs, they are the real ones."""

from __future__ import annotations

import bisect
import functools
import heapq
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import truth
from stridewise.frontends.numpy.numbers import as_size, leaves, of_size
from stridewise.frontends.numpy.operands import lift
from stridewise.frontends.numpy.scalars import is_number, only_node, require
from stridewise.frontends.numpy.sequences import Deferred
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, current, traced, user_line
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.python.flow import algorithms, iterables
from stridewise.frontends.python.flow.built import run
from stridewise.frontends.python.flow.items import compared, is_open, item_form, picked
from stridewise.frontends.python.flow.lists import Growing, Rows, let_grow
from stridewise.frontends.python.flow.nested import Inner
from stridewise.symbolic.guards import at_least

FEW = 5  # items that are sorted with no loop


def _is_in_arrays(items: Any, *others: Any) -> bool:
    """A real list that can't stay so starts the trace again."""
    if type(items) is list and (current().graph.depth or any(map(is_open, (*items, *others)))):
        current().want_regions()
        let_grow(items, [*items, *others] if item_form([*items, *others]) else [])
    return type(items) in (Growing, Inner) and type(items.form) is not Rows


def _real(items: Any) -> Any:
    return items.plain() if isinstance(items, Deferred) else items


def _on_heap(real: Callable[..., Any], heap: Any, /, *item: Any) -> Any:
    if _is_in_arrays(heap, *item):
        return run(getattr(algorithms, real.__name__), heap, *item)
    return real(_real(heap), *item)


def _bisect(real: Callable[..., Any], a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    is_vector = type(a) is Tracer and a.ndim == 1
    is_table = type(a) in (list, tuple) and a and item_form([*a, x]) and any(map(is_open, (*a, x, lo, hi)))
    if key is not None or not (is_vector or is_table or (isinstance(a, Deferred) and isinstance(a, list | tuple))):
        return real(a, x, lo, hi, key=key)
    length = len(a) if is_table else a.length()
    low, high = (of_size(as_size(end)) for end in (lo, length if hi is None else hi))
    for end in low, high:
        require(at_least(as_size(end), 0))
    return run(algorithms.bisect, a, x, low, high, real is bisect.bisect_right)


def _insort(real: Callable[..., Any], search: Callable[..., Any], a: Any, x: Any, *bounds: Any, **options: Any) -> None:
    if options or not _is_in_arrays(a, x):
        return real(_real(a), x, *bounds, **options)  # type: ignore[no-any-return]
    return a.insert(_bisect(search, a, x, *bounds), x)  # type: ignore[no-any-return]


@traced
def sort(items: Any, /, *, key: Callable[[Any], Any] | None = None, reverse: Any = False) -> None:
    """``items.sort()``. With a NaN among the keys, the result follows from CPython's algorithm, so the call fails."""
    flow, site = current().surroundings.flow, (*user_line(), -3)
    if type(items) is list and (len(items) <= FEW or not _is_in_arrays(items)):
        return _sort_real(items, items if key is None else [key(x) for x in items], bool(operator.index(reverse)))
    keys = items if key is None else flow.collect(site, lambda take: flow.each(site, items, lambda x: take(key(x))))
    if not (_is_in_arrays(items) and _is_in_arrays(keys)):
        items.plain()
    for column in (x for x in keys.used() if x.dtype.kind == "f"):
        current().fail_if(lift(np.isnan(column).any()).node)
    order = IMPLEMENTATIONS[np.arange](items.length())
    return items.permute(run(algorithms.sorting_order, keys, order, order.copy(), bool(operator.index(reverse))))  # type: ignore[no-any-return]


def _sort_real(items: list[Any], keys: list[Any], falls: bool) -> None:
    pairs = list(zip(keys, items))
    if len(items) > FEW or not any(map(is_open, keys)) or not item_form(pairs):
        items[:] = [item for _, item in sorted(pairs, key=operator.itemgetter(0), reverse=falls)]
        return
    for x in filter(is_number, leaves(keys)):
        current().fail_if(only_node(truth(x != x)))
    for place in (place for end in range(1, len(pairs)) for place in reversed(range(end))):  # an insertion sort
        first, second = pairs[place : place + 2]
        swaps = only_node(truth(compared(operator.lt, *((first[0], second[0]) if falls else (second[0], first[0])))))
        pairs[place : place + 2] = (picked([(swaps, a), (swaps, b)]) for a, b in ((second, first), (first, second)))
    items[:] = [item for _, item in pairs]


def _sorted(iterable: Any, /, **options: Any) -> Any:
    flow, site = current().surroundings.flow, (*user_line(), -4)
    if iterables.may_roll(iterable):
        current().want_regions()
        items = flow.collect(site, lambda take: flow.each(site, iterable, take))
    else:
        items = flow.list(site, list(iterable))
    sort(items, **options)
    return items


_HEAPS = heapq.heapify, heapq.heappop, heapq.heappush, heapq.heappushpop, heapq.heapreplace
STAND_INS: dict[Any, Callable[..., Any]] = {
    sorted: _sorted,
    **{real: functools.partial(_on_heap, real) for real in _HEAPS},
    **{real: functools.partial(_bisect, real) for real in (bisect.bisect_left, bisect.bisect_right)},
    bisect.insort_left: functools.partial(_insort, bisect.insort_left, bisect.bisect_left),
    bisect.insort_right: functools.partial(_insort, bisect.insort_right, bisect.bisect_right),
}
