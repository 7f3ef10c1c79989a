"""Hypothesis strategies for layouts, and for the sizes at which vector loops break."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from stridewise.layout.layout import Layout

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy


def tail_sizes(max_size: int = 130, min_size: int = 0) -> "SearchStrategy[int]":
    """Any size in the range, favouring 0, 1 and those next to a multiple of a vector's length."""
    from hypothesis import strategies as st

    whole = (count << power for power in range(max_size.bit_length()) for count in (1, 3))
    edges = {min_size, max_size, *(size + side for size in whole for side in (-1, 0, 1))}
    return st.integers(min_size, max_size) | st.sampled_from(sorted(n for n in edges if min_size <= n <= max_size))


def layouts(
    shape: Sequence[int] | None = None, dtype: DTypeLike = "float32", *, broadcast: bool = False, unaligned: bool = True
) -> "SearchStrategy[Layout]":
    """Permuted, padded, stepped and reversed layouts, with any stride on size-1 axes. They shrink towards dense.

    Without `shape` there are up to four axes, one of them a tail size. With `broadcast` some strides may be 0, so
    the layout holds only values that repeat. `unaligned` allows offsets that are not a whole number of elements.
    """
    from hypothesis import strategies as st

    @st.composite
    def drawn(draw: st.DrawFn) -> Layout:
        sizes = draw(st.lists(st.integers(1, 5), max_size=4)) if shape is None else list(shape)
        if shape is None and sizes:
            sizes[-1 - draw(st.integers(0, len(sizes) - 1))] = draw(tail_sizes())
        itemsize = run = Layout((), dtype=dtype).dtype.itemsize
        strides = [0] * len(sizes)
        for axis in reversed(draw(st.permutations(range(len(sizes))))):
            if sizes[axis] == 1:
                strides[axis] = draw(st.sampled_from([run, 0, 3 * itemsize, -5 * itemsize, 2**33]))
            elif not (broadcast and draw(st.booleans())):
                strides[axis] = run * draw(st.sampled_from([1, 1, -1, 2, -2, 3]))
                run = abs(strides[axis]) * max(sizes[axis], 1) + itemsize * draw(st.sampled_from([0, 0, 1, 3]))
        shift = draw(st.sampled_from([0, itemsize, *([1] if unaligned else [])]))
        return Layout(sizes, strides, dtype, Layout(sizes, strides, dtype).offset + shift)

    return drawn()
