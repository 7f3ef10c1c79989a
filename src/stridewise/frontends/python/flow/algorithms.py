"""What Python's containers do in C, in plain Python. It is traced as a user's code is, so it becomes native loops.

Where a caller could see the difference, as in the order of a heap's items, each does just what CPython does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def sink(heap: list[Any], top: int, item: Any) -> None:
    """Put an item in the place of ``heap[top]``. The hole goes down to a leaf, and the item rises from there."""
    hole = top
    while 2 * hole + 1 < len(heap):
        child = 2 * hole + 1
        if child + 1 < len(heap):
            child += not heap[child] < heap[child + 1]
        heap[hole] = heap[child]
        hole = child
    rise(heap, top, hole, item)


def rise(heap: list[Any], top: int, hole: int, item: Any) -> None:
    while hole > top:
        parent = heap[(hole - 1) >> 1]
        if not item < parent:
            break
        heap[hole] = parent
        hole = (hole - 1) >> 1
    heap[hole] = item


def heappush(heap: list[Any], item: Any) -> None:
    heap.append(item)
    rise(heap, 0, len(heap) - 1, item)


def heappop(heap: list[Any]) -> Any:
    least, last = heap[0], heap.pop()
    if heap:
        sink(heap, 0, last)
    return least


def heapreplace(heap: list[Any], item: Any) -> Any:
    least = heap[0]
    sink(heap, 0, item)
    return least


def heappushpop(heap: list[Any], item: Any) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: list[Any]) -> None:
    top = len(heap) >> 1
    while top > 0:
        top -= 1
        sink(heap, top, heap[top])


def bisect(items: Any, item: Any, low: int, high: int, is_right: bool) -> int:
    while low < high:
        middle = (low + high) >> 1
        if (not item < items[middle]) if is_right else items[middle] < item:
            low = middle + 1
        else:
            high = middle
    return low


def sorting_order(keys: Any, order: Any, spare: Any, falls: bool) -> Any:
    """A stable merge sort of the positions in the array `order`. Runs of `width` are merged in pairs."""
    width = 1
    while width < len(order):
        place = left = middle = right = end = 0
        while place < len(order):
            if place == end:
                left, middle, end = place, min(place + width, len(order)), min(place + 2 * width, len(order))
                right = middle
            takes_right = left == middle
            if left < middle and right < end:
                first, second = keys[order[left]], keys[order[right]]
                takes_right = not not (first < second if falls else second < first)  # noqa: SIM208
            spare[place] = order[right if takes_right else left]
            place, left, right = place + 1, left + (not takes_right), right + takes_right
        order, spare, width = spare, order, 2 * width
    return order


def probe(slots: Any, entries: list[Any], key: Any, code: int) -> int:
    """The slot that has the number of the key's entry, or else the empty one where that would go."""
    place = code & (len(slots) - 1)
    while slots[place] != -1 and (slots[place] < 0 or entries[slots[place]][0] != key):  # -2 once had an entry
        place = (place + 1) & (len(slots) - 1)
    return place


def drop_deleted(slots: Any, entries: list[Any], is_kept: Any) -> None:
    """Keep only the entries that a slot has the number of. The array `is_kept` starts false."""
    place = number = count = 0
    while place < len(slots):
        if slots[place] >= 0:
            is_kept[slots[place]] = True
        place += 1
    while number < len(entries):
        entries[count] = entries[number]
        number, count = number + 1, count + (not not is_kept[number])  # noqa: SIM208
    while len(entries) > count:
        entries.pop()


def rehash(slots: Any, entries: list[Any], code_of: Callable[[Any], int]) -> None:
    number = 0
    while number < len(entries):
        key = entries[number][0]
        slots[probe(slots, entries, key, code_of(key))] = number
        number += 1


def index(items: list[Any], is_it: Callable[[Any], bool]) -> int:
    place = 0
    while not is_it(items[place]):  # past the end, the call fails
        place += 1
    return place


def below(word: Callable[[], int], count: int) -> int:
    """As many random bits as the count has, until they make less than it."""
    while True:
        if (drawn := word() >> (32 - count.bit_length())) < count:
            return drawn


def choice(below: Callable[[int], int], items: Any) -> Any:
    return items[below(len(items))]


def shuffle(below: Callable[[int], int], items: Any) -> None:
    last = len(items) - 1
    while last > 0:
        other = below(last + 1)
        items[last], items[other] = items[other], items[last]
        last -= 1
