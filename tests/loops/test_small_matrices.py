"""`solve`, `inv`, `det` and `cholesky` of small matrices, in compiled code."""

import numpy as np
import pytest
from judge import judge

_random = np.random.default_rng(0)


def each_of(a, b):
    total = np.zeros_like(b[0])
    for m, v in zip(a, b):
        total += np.linalg.solve(m, v) + np.linalg.inv(m) @ v * np.linalg.det(m)
        total += np.linalg.cholesky(m @ m.T)[-1]
    return total


def stacked(a, b):
    return np.linalg.solve(a, b[..., None]), np.linalg.solve(a, b[0]), np.linalg.inv(a), np.linalg.det(a)


def matrices(n, dtype=float):
    """Well conditioned, and in need of pivoting."""
    a = _random.uniform(-1, 1, (20, n, n)) + 3 * n * np.eye(n)
    return np.array([each[_random.permutation(n)] for each in a], dtype), _random.uniform(-1, 1, (20, n)).astype(dtype)


@pytest.mark.parametrize(("n", "dtype"), [(1, "f8"), (2, "f4"), (3, "f8"), (5, "f8")])
def test_in_a_loop(n, dtype):
    judge(each_of, *matrices(n, dtype), rtol=1e-12 if dtype == "f8" else 1e-5)


@pytest.mark.parametrize(("n", "dtype"), [(2, "i8"), (3, "f4")])
def test_in_a_stack(n, dtype):
    judge(stacked, *matrices(n, dtype), rtol=1e-12 if dtype == "i8" else 1e-6)


@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky])
def test_numpy_refuses_a_singular_one(function):
    a = np.stack([np.eye(2)] * 9)
    a[5] = [[1, 2], [2, 4]]
    judge(lambda a: function(a), a, raises=True)


def test_the_determinant_of_a_singular_one_is_zero():
    judge(lambda a: np.linalg.det(a), np.stack([[[0.0, 1], [0, 2]], [[1, 2], [2, 4]]] * 4))
