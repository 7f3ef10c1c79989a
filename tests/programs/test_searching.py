"""Searches, interpolation, histograms and short convolutions compile, and give NumPy's answer to the bit."""

import numpy as np
import pytest
from judge import judge

import stridewise as sw

rng = np.random.default_rng(5)
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]


def keys_for(table):
    return np.concatenate([table, np.nextafter(table, 9), rng.normal(size=50) * 3, SPECIAL])


def test_searchsorted_in_tables_of_each_length():
    def f(table, keys):
        return np.searchsorted(table, keys), table.searchsorted(keys, "right")

    compiled = sw.jit(f, strict=True)
    for n in 2, 3, 4, 5, 7, 8, 9, 16, 100:
        table = np.sort(rng.normal(size=n).round(1))
        judge(f, table, keys_for(table), compiled=compiled)
    judge(f, np.arange(0, 90, 7, np.uint8), rng.integers(-5, 300, (4, 6)).T)
    judge(f, np.float32([0.1, 0.2, 0.3]), 0.2)


def test_interp():
    def f(x, xp, fp):
        return np.interp(x, xp, fp), np.interp(x[0], xp, fp, -1, right=fp[0])

    compiled = sw.jit(f, strict=True)
    for xp in np.linspace(-2, 2, 13), np.sort(rng.normal(size=13).round()), np.array([-np.inf, *range(11), np.inf]):
        for fp in rng.normal(size=13), rng.choice([*SPECIAL, np.inf, 1], 13):
            judge(f, keys_for(xp), xp, fp, compiled=compiled, rtol=1e-15)  # some builds of NumPy fuse the multiply-add
    for xp in np.sort(rng.normal(size=200).round(2)), np.geomspace(1e-9, 3, 200), np.zeros(200):
        judge(f, np.tile(keys_for(xp), 4), xp, rng.normal(size=200), compiled=compiled, rtol=1e-15)


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "i8"])
def test_histogram(dtype):
    def f(x, edges):
        return np.histogram(x, 7), np.histogram(x, 30, (1, 4)), np.histogram(x, edges, density=True)

    x, edges = (rng.integers(0, 60, (20, 30)) / 10).astype(dtype), np.array([0.5, 1, 1.1, 2, 5])
    compiled = sw.jit(f, strict=True)
    judge(f, x, edges, compiled=compiled)
    judge(f, np.full_like(x, 2), edges, compiled=compiled)


def test_histogram_with_weights_and_values_out_of_range():
    x = keys_for(np.linspace(-1, 1, 11))
    judge(lambda x, w: np.histogram(x, 10, (-1, 1), weights=w), x, rng.random(len(x)), rtol=1e-15)
    judge(lambda x: np.histogram(x * 2), x, raises=True)


@pytest.mark.parametrize(
    "function",
    [np.searchsorted, lambda t, x: np.interp(x, t, t * 2), lambda t, x: np.searchsorted(t, x.__iadd__(1))],
)
@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
def test_a_table_out_of_order_is_left_to_numpy(function):
    compiled = sw.jit(lambda table, x: function(table, x) + 1)
    for table in np.arange(9.0), rng.permutation(9.0 + np.arange(-9, 0)), np.array([*range(8), np.nan]):
        judge(compiled.__wrapped__, table, rng.random(40) * 9, compiled=compiled)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions(mode):
    def f(x, taps):
        return np.convolve(x, taps, mode), np.convolve(taps, x, mode) + 1, np.correlate(x, taps, mode)

    compiled = sw.jit(f, strict=True)
    for n, width in (50, 7), (50, 8), (9, 9), (20, 2), (20, 1):
        judge(f, rng.integers(-99, 99, n, np.int8), rng.integers(-99, 99, width, np.int8), compiled=compiled)
    judge(f, rng.random(40, np.float32), np.array([np.inf, 1, 2, 3, 4]), rtol=1e-15)


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
@pytest.mark.parametrize("axis", [0, 2, (1, 2)])
def test_the_median_of_a_few(dtype, axis):
    x = np.random.default_rng(0).integers(0, 9, (6, 3, 5)).astype(dtype)
    if dtype != "u1":
        x[0, 0, :3], x[1, 1], x[2, 2] = (np.nan, np.inf, -np.inf), -0.0, np.finfo(dtype).max
    judge(lambda x: (np.median(x, axis), np.median(x[3, :, 1:], keepdims=True)), x)


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("bins", [[-1, 0, 0, 2.5, 7], [7, 2.5, 0, 0, -1], [2, 2], [0, 3, 1]])
def test_digitize_takes_rising_and_falling_bins(bins, right):
    x = np.array([[-np.inf, -1, -0.0, 1, 2], [2.5, 3, 7, 8, np.nan]], np.float32).T
    judge(lambda x, bins: np.digitize(x, bins, right), x, np.array(bins), raises=bins == [0, 3, 1])


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.uint64, np.float32])
@pytest.mark.parametrize("members", [[5], [[1, 300], [-1, 7]], [0.0, 2.5, np.nan, 3.0], [*range(3, 90, 3)]])
def test_isin_compares_with_each_of_a_few_members(members, dtype):
    x = np.arange(-2, 298).astype(dtype).reshape(20, 15).T
    judge(lambda x, members: (np.isin(x, members), np.isin(x, [3, 255], invert=True)), x, np.array(members))
