"""A short tour of each kind of kernel. It also runs under qemu for AArch64, and on each way of installing."""

import random

import ml_dtypes
import numpy as np
import pytest
from judge import judge
from random_programs import Program

import stridewise as sw
from stridewise.cli.bench import kernels


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@pytest.fixture(autouse=True)
def three_threads():
    before = sw.get_num_threads()
    sw.set_num_threads(3)
    yield
    sw.set_num_threads(before)


@pytest.mark.parametrize("dtype, rtol", [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_maths_and_reductions(dtype, rtol):
    x = normal(301, 263, dtype=dtype)
    judge(kernels.softmax, x, rtol=rtol)
    judge(kernels.softmax, x[:, ::2].T, rtol=rtol)
    judge(kernels.gelu, x[::-1], rtol=rtol)
    judge(kernels.haversine, *x[:4] / 9, rtol=rtol)
    judge(lambda x: (np.log(x * x), x.argmax(axis=0), abs(x) ** x, abs(x).sum()), x, rtol=rtol)


def test_extremes_keep_nans_and_halves_round_as_numpy_does():
    x = normal(67) * 1e4
    x[::7] = np.nan, np.inf, -np.inf, -0.0, 1e-40, 65520, 6e-8, 2049, 0.5, -1.5
    judge(lambda x: (np.maximum(x, 1), np.fmin(x, 1), x.max(), np.rint(x), x / 3, np.sqrt(x)), x)
    judge(lambda x: (x.astype(np.float16) * 3, x.astype(ml_dtypes.bfloat16) + x.astype(ml_dtypes.bfloat16)), x)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_transposes(dtype):
    judge(kernels.dense_copy, np.arange(150 * 131).reshape(150, 131).astype(dtype).T)


@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_products(rows, dtype):
    judge(kernels.dense_gelu, *(normal(*shape, dtype=dtype) for shape in [(rows, 99), (77, 99), (77,)]), rtol=1e-5)


@pytest.mark.parametrize("left, right", [("i1", "i1"), ("u1", "i1"), ("u1", "u1")])
def test_int8_products_are_exact(left, right):
    a, b = np.random.default_rng(0).integers(0, 256, (2, 67, 67))
    judge(kernels.int8_matmul_sum, a.astype(left), b.astype(right), a.astype(np.int32))


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("block_type, itemsize", [("q8_0", 34), ("q4_0", 18)])
def test_int8_activations_times_blocks(block_type, itemsize, rows):
    random = np.random.default_rng(0)
    blocks, x = random.integers(0, 256, (21, 3, itemsize), np.uint8), random.integers(-127, 128, (rows, 96))
    blocks.view(np.float16)[..., 0], x[:, ::32] = 0.5, 127  # so that nothing is rounded
    w = sw.Tensor(blocks, sw.Layout((21, 96), dtype=block_type), activations="int8")
    np.testing.assert_array_equal(sw.jit(lambda x, w: x @ w.T, strict=True)(x.astype("f4"), w), x @ np.asarray(w).T)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    Program(random.Random(seed)).check()
