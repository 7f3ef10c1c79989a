"""Convolutions as networks have them: large, with constant filters. JAX judges them, on whole numbers."""

import numpy as np
import pytest

import stridewise as sw

jax = pytest.importorskip("jax")
PACKED = "panels packed beforehand"


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def convolved(x, filters, layout="NHWC", stride=1, **options):
    numbers = layout, "HWIO" if layout == "NHWC" else "OIHW", layout
    return jax.lax.conv_general_dilated(x, filters, (stride, stride), "SAME", dimension_numbers=numbers, **options)


def agreed(function, *args):
    """The text of the module's report, once it has given JAX's answer."""
    module = sw.stablehlo.load(jax.export.export(jax.jit(function))(*args), strict=True)
    np.testing.assert_array_equal(module(*args), np.asarray(function(*args)), strict=True)
    return module.explain(*args).details()


FILTERS = {
    "whole panels": lambda: whole(3, 3, 20, 128),
    "a ragged panel": lambda: whole(3, 3, 130, 75),
    "one pixel": lambda: whole(1, 1, 20, 75),
    "a slice": lambda: jax.numpy.asarray(whole(5, 3, 24, 90))[1:4, :, 3:23, 10:85],
    "reversed": lambda: jax.numpy.flip(whole(3, 3, 20, 75), (0, 1)),
}


@pytest.mark.parametrize("name", FILTERS)
def test_constant_filters_are_packed_once(name):
    x = whole(2, 9, 11, FILTERS[name]().shape[2])
    assert PACKED in agreed(lambda x: convolved(x, FILTERS[name]()).clip(0), x)


def test_deep_filters_are_read_in_blocks():
    filters = whole(3, 3, 250, 300)
    assert "windows read in place" in agreed(lambda x: convolved(x, filters), whole(1, 5, 7, 250))


def test_filters_that_are_passed_may_change():
    x, filters = whole(2, 9, 11, 20), whole(3, 3, 20, 75)
    module = sw.stablehlo.load(jax.export.export(jax.jit(convolved))(x, filters), strict=True)
    for _ in range(2):
        np.testing.assert_array_equal(module(x, filters), convolved(x, filters))
        filters += 1


def test_filters_that_are_the_bits_of_a_constant():
    bits = whole(3, 3, 20, 75).view(np.int32)
    agreed(lambda x: convolved(x, jax.lax.bitcast_convert_type(bits, np.float32)), whole(2, 9, 11, 20))


@pytest.mark.parametrize(("features", "groups"), [(3, 1), (20, 1), (24, 24)])
def test_channels_first(features, groups):
    filters = whole(72, features // groups, 3, 3)
    agreed(lambda x: convolved(x, filters, "NCHW", 2, feature_group_count=groups), whole(2, features, 19, 22))


@pytest.mark.parametrize("edges", [[(0, 0), (1, 2), (3, 0)], [(1, 1), (2, 2), (0, 0)], [(2, 1), (-3, 1), (0, -2)]])
def test_a_large_array_is_padded_a_side_at_a_time(edges):
    x = whole(3, 310, 300)
    agreed(lambda x: jax.lax.pad(x, np.float32(7), [(*pair, 0) for pair in edges]), x)
