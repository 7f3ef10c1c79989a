"""`Layout`'s measures and views, with NumPy as the judge."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stridewise import Error
from stridewise.layout.classes import LayoutClass, classify
from stridewise.layout.layout import Layout
from stridewise.layout.origin import origin
from stridewise.testing import layouts

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
shapes = st.lists(st.integers(0, 4), max_size=4)
views = shapes.flatmap(lambda shape: layouts(shape, "int16", broadcast=True))
raw = st.lists(st.tuples(st.integers(1, 4), st.integers(-30, 30)), max_size=4).map(
    lambda axes: Layout([size for size, _ in axes], [stride for _, stride in axes], "int16")
)
bounds = st.none() | st.integers(-5, 5)
slices = st.builds(slice, bounds, bounds, st.sampled_from([None, 1, 2, -1, -3]))


def array_of(layout):
    buffer = np.zeros(layout.bounds[1], np.uint8)
    return layout.view(buffer), buffer


def assert_same(layout, array, buffer):
    assert layout == Layout.of(array)
    assert not array.size or layout.offset == array.ctypes.data - buffer.ctypes.data


@quick
@given(views, st.data())
def test_views_match_numpy(layout, data):
    array, buffer = array_of(layout)
    assert layout.is_contiguous == array.flags.c_contiguous
    axes = data.draw(st.permutations(range(layout.ndim)))
    assert_same(layout.permute(axes), array.transpose(axes), buffer)
    key = [data.draw(slices | st.integers(-n, n - 1) if n else slices) for n in layout.shape]
    key = (*key[: data.draw(st.integers(0, len(key)))], None, ...)
    assert_same(layout[key], array[key], buffer)
    shape = (2, *(3 if size == 1 else size for size in layout.shape))
    assert_same(layout.broadcast(shape), np.broadcast_to(array, shape), buffer)


def shapes_of(size):
    divisors = [n for n in range(1, size + 1) if size % n == 0] or [0, 2]
    return [s for rank in range(4) for s in itertools.product(divisors, repeat=rank) if math.prod(s) == size]


@quick
@given(views)
def test_reshape_is_free_exactly_when_numpy_needs_no_copy(layout):
    array, buffer = array_of(layout)
    for shape in shapes_of(layout.size):
        try:
            expected = array.reshape(shape, copy=False)
        except ValueError:
            with pytest.raises(ValueError, match="needs a copy"):
                layout.reshape(shape)
        else:
            assert_same(layout.reshape(shape), expected, buffer)


@settings(quick, max_examples=600)
@given(raw)
def test_offsets_extent_and_overlap_match_a_count_of_every_byte(layout):
    array, buffer = array_of(layout)
    addresses = [array[(*index, ...)].ctypes.data - buffer.ctypes.data for index in np.ndindex(layout.shape)]
    assert layout.offsets().ravel().tolist() == addresses == list(map(layout.offset_of, np.ndindex(layout.shape)))
    used = [address + byte for address in addresses for byte in range(2)]
    assert layout.bounds == (min(used), max(used) + 1)
    assert layout.overlaps == (len(set(used)) < len(used))


@quick
@given(views | raw)
def test_the_origin_rebuilds_the_layout(layout):
    if layout.size and (found := origin(layout.shape, layout.strides, 2)):
        rebuilt = np.broadcast_to(
            np.empty(found.base, np.int16)[(*found.slices, ...)].transpose(found.axes), layout.shape
        )
        assert Layout.of(rebuilt) == layout


@quick
@given(st.lists(st.integers(1, 7), min_size=3, max_size=3), st.tuples(slices, slices, slices))
def test_every_slice_of_a_dense_array_has_an_origin(shape, key):
    view = np.empty(shape)[key].T
    assert not view.size or origin(view.shape, view.strides, 8)


def test_equality_ignores_only_strides_that_are_never_used():
    assert len({Layout((3, 1, 4), (16, 16, 4)), Layout((3, 1, 4), (16, -999, 4)), Layout((3, 1, 4), offset=8)}) == 1
    assert Layout((0, 4), (1, 2)) == Layout((0, 4))
    others = [Layout((3, 4)), Layout((3, 4), (20, 4)), Layout((3, 4), dtype="int32"), Layout((4, 3)), (3, 4)]
    assert all(a != b for a, b in itertools.combinations(others, 2))


def test_classes():
    assert classify((3, 1, 4), (4, 999, 12), 4) == LayoutClass((2, 1, 0), (True, None, True))
    assert classify((2, 3, 4), (-16, 0, -4), 4) == LayoutClass((0, 1, 2), (True, None, False))
    assert Layout((5, 7))[:, :3].layout_class == Layout((50, 9))[1:, 2:].layout_class != Layout((5, 7)).layout_class


def test_broadcast_in_dim():
    x = np.array([[1, 2, 3], [4, 5, 6]])
    assert Layout.of(x).broadcast((2, 3, 2), dims=(2, 1)).view(x).tolist() == [[[1, 4], [2, 5], [3, 6]]] * 2


@pytest.mark.parametrize(
    "layout",
    [Layout.from_onednn((2, 10, 2, 3), "f32", "nChw4c"), Layout((2, 96, 2, 3), None, "q8_0", blocks=[(1, 32)])],
)
def test_views_of_blocked_layouts_keep_every_address(layout):
    offsets, block, channels = layout.offsets(), layout.block_shape[1], layout.shape[1]
    for view, expected in [
        (layout.permute(3, 1, 0, 2), offsets.transpose(3, 1, 0, 2)),
        (layout[1, block:, ::-1], offsets[1, block:, ::-1]),
        (layout[:1].broadcast((2, 5, *layout.shape[1:])), np.broadcast_to(offsets[:1], (2, 5, *layout.shape[1:]))),
        (layout.reshape(2, 1, channels, -1), offsets.reshape(2, 1, channels, -1)),
    ]:
        np.testing.assert_array_equal(view.offsets(), expected, strict=True)
    for key in (0, slice(1, None), slice(block + 1), slice(None, None, -1)):
        with pytest.raises(ValueError, match=f"blocks of {block}"):
            layout[:, key]
    with pytest.raises(ValueError, match="cut through the blocks"):
        layout.reshape(2, -1)


def test_storage_is_a_pad_a_reshape_and_a_transpose():
    layout = Layout.from_onednn((5, 3), "s8", "BA2a4b2a")
    x = np.arange(1, 16, dtype=np.int8).reshape(5, 3)
    buffer = np.zeros(layout.extent, np.int8)
    layout.view(buffer)[...] = np.pad(x, [(0, 3), (0, 1)]).reshape(2, 2, 2, 1, 4).transpose(0, 3, 1, 4, 2)
    assert layout.padded_shape == (8, 4)
    np.testing.assert_array_equal(buffer[layout.offsets()], x)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Layout((2, 3), (4,)), "unequal length"),
        (lambda: Layout((2, -3)), r"negative size: shape\[1\] is -3"),
        (lambda: Layout((2.5,)), "integers"),
        (lambda: Layout((2**40, 2**40)), "too large"),
        (lambda: Layout((2,), (2**63,)), "64-bit"),
        (lambda: Layout((1,) * 65), "at most 64 axes"),
        (lambda: Layout((2,), dtype="f17"), "unknown type 'f17'"),
        (lambda: Layout((2,), dtype=object), "not plain values"),
        (lambda: Layout((), dtype="q4_0"), "whole number of blocks"),
        (lambda: Layout((2,), blocks=[(1, 4)]), "does not fit"),
        (lambda: Layout((2, 33), dtype="q4_0"), "whole number of blocks"),
        (lambda: Layout.of([1, 2]), "NumPy array"),
        (lambda: Layout((2, 3)).view(bytes(23)), "outside its buffer"),
        (lambda: Layout((2,), (-4,), offset=0).view(bytes(99)), "outside its buffer"),
        (lambda: Layout((2,)).view(np.zeros(8)[::2]), "contiguous"),
        (lambda: Layout((2, 3)).permute(0, 0), "permutation"),
        (lambda: Layout((2, 3))[2], "out of bounds"),
        (lambda: Layout((2, 3))[0, 0, 0], "too many"),
        (lambda: Layout((2, 3))[[0, 1]], "needs a copy"),
        (lambda: Layout((2, 3))[::0], "bad slice"),
        (lambda: Layout((2, 3)).offset_of((1,)), "2 axes"),
        (lambda: Layout((2, 3)).reshape(4, -1), "can't reshape"),
        (lambda: Layout((2, 3)).broadcast((2, 4)), "neither 1 nor"),
        (lambda: Layout((2, 2)).broadcast((2, 2), (1, 1)), "twice"),
    ],
)
def test_bad_input_names_its_cause(action, message):
    with pytest.raises(ValueError, match=message) as caught:
        action()
    assert isinstance(caught.value, Error)
