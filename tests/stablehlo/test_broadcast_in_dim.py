"""`sw.broadcast_in_dim`, inside and outside `jit`."""

import numpy as np
import pytest

import stridewise as sw


def spread(x, shape, dims):
    return sw.broadcast_in_dim(x, shape, dims)


both = pytest.mark.parametrize("function", [spread, sw.jit(spread, strict=True)], ids=["plain", "jit"])
X = np.array([[1, 2, 3], [4, 5, 6]])


@both
@pytest.mark.parametrize(
    ("x", "shape", "dims", "want"),
    [
        (X, (2, 3, 2), (2, 1), [[[1, 4], [2, 5], [3, 6]]] * 2),
        (X, (3, 2), (1, 0), X.T.tolist()),
        (X[:1], (2, 3, 2), (2, 1), [[[1, 1], [2, 2], [3, 3]]] * 2),
        (np.array(7), (2,), (), [7, 7]),
    ],
)
def test_it_is_a_view(function, x, shape, dims, want):
    got = function(x, shape, dims)
    assert got.tolist() == want and np.shares_memory(got, x) and not got.flags.writeable


@both
@pytest.mark.parametrize(
    ("shape", "dims", "message"),
    [
        ((2, 3), (0,), "dims has length 1 but the operand has rank 2"),
        ((2, 3), (0, 2), "not an axis"),
        ((2, 3), (0, -1), "not an axis"),
        ((2, 3), (0, 0), "twice"),
        ((2, 4), (0, 1), "neither 1 nor the 4"),
        ((2, 3, -1), (0, 1), "negative size"),
    ],
)
def test_each_constraint(function, shape, dims, message):
    with pytest.raises(ValueError, match=message):
        function(X, shape, dims)


def test_sizes_stay_symbolic():
    @sw.jit(strict=True)
    def centre(x):
        return x - sw.broadcast_in_dim(x.max(axis=1), x.shape, [0])

    centre(X)
    traces, x = sw.stats().traces, np.arange(35).reshape(5, 7)
    np.testing.assert_array_equal(centre(x), x - x.max(axis=1, keepdims=True))
    assert sw.stats().traces == traces
