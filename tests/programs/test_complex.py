"""Complex functions in compiled code: a normwise bound over the whole range, and NumPy's special values."""

import cmath
import itertools
import sys

import numpy as np
import pytest
from judge import judge

import stridewise as sw

FUNCTIONS = np.exp, np.sqrt, np.log, np.sin, np.cos, np.sinh, np.cosh, np.tan, np.tanh
DTYPES = np.complex64, np.complex128
# Windows' C library has other special values, and its compiler rounds some products in a third way. Those run in NumPy.
STRICT = sys.platform != "win32"
pytestmark = [] if STRICT else pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")


def numbers(parts, dtype):
    return np.array([complex(*pair) for pair in itertools.product(parts, repeat=2)]).astype(dtype)


def both(function, z, truth=None):
    with np.errstate(all="ignore"):
        if not STRICT and function in (np.cos, np.cosh, np.tan, np.tanh):
            return sw.jit(lambda z: function(z))(z), function(z)
        want = (truth or function)(z.astype(np.clongdouble)).astype(z.dtype)
        return sw.jit(lambda z: function(z), strict=True)(z), want


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_error_is_a_few_ulps_of_the_modulus(function, dtype):
    limits = np.finfo(dtype)
    edge = np.log(limits.max)
    sizes = [*np.geomspace(1e-9, 50, 60), 1, 1 + 4 * limits.eps, 0.6, 0.8, edge - 1, edge + 0.9, 1e6]
    sizes += [limits.smallest_subnormal, limits.tiny, limits.max]
    z = numbers([sign * float(x) for x in sizes for sign in (1, -1)], dtype)
    truth = np.vectorize(cmath.sqrt) if function is np.sqrt else None  # Windows' csqrt is wrong near the largest float
    got, want = (x.astype(np.clongdouble) for x in both(function, z, truth))
    with np.errstate(invalid="ignore"):
        close = abs(got - want) <= 4 * limits.eps * abs(want) + 2 * limits.smallest_subnormal
    assert not z[np.isfinite(want) & ~close].tolist()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_infinities_and_nans_are_numpys(function, dtype):
    z = numbers([0.0, -0.0, 2, -2, np.inf, -np.inf, np.nan], dtype)
    got, want = both(function, z)
    for part in (np.real, np.imag):
        signed = np.isfinite(z.real) & np.isfinite(z.imag) | ~np.isnan(want)  # C leaves the other signs open
        np.testing.assert_allclose(abs(part(got)), abs(part(want)), rtol=1e-6)
        np.testing.assert_allclose(part(got)[signed], part(want)[signed], rtol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_whole_powers_are_products(dtype):
    def f(z, n):
        return z**n, z**-2, z**0

    z = np.append(numbers([0.3, -1.7, 2.9, np.inf], dtype), dtype(0))
    for n in (-7, 5):
        judge(f, z, n)


def test_a_complex128_power_is_numpys_to_the_bit():
    def f(z, w):
        return -(z**w), z**7.7

    z, w = np.meshgrid(numbers([0, 1, -0.3, 2.5, 1e30], complex), numbers([0, 2, -1, 0.5, -2.7], complex))
    compiled = sw.jit(f)
    assert compiled.explain(z, w).ir()
    judge(f, z, w, compiled=compiled)


def test_a_complex64_power_has_numpys_zeros_and_nans():
    dtype = np.complex64
    z, w = np.meshgrid(numbers([0, 1, -0.3, 2.5, 40], dtype), numbers([0, 2, -1, 0.5, -2.7], dtype))
    with np.errstate(all="ignore"):
        got, want = sw.jit(np.power, strict=True)(z, w), z.astype(np.clongdouble) ** w
        bound = 4 * np.finfo(dtype).eps * (1 + np.where(z == 0, 0, abs(w * np.log(z)))) * abs(want)
    assert np.array_equal(np.isnan(got), np.isnan(want))
    assert not (abs(got - want) > bound).any()


def test_a_complex64_power_is_rounded_once():
    z, w = np.meshgrid(numbers([1, -0.3, 2.5, -40], np.complex64), numbers([2, -1, 0.5, 7.7], np.complex64))
    got, want = sw.jit(np.power, strict=True)(z, w), z.astype(complex) ** w
    assert (abs(got - want) <= np.finfo(np.float32).eps * abs(want)).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("step", [1, 2, -1])
def test_products_and_sizes_of_arrays_round_as_numpys_do(dtype, step):
    def f(z, w):
        return z * w, w * z, z**2, (0.3 + 0.7j) * z, z**3, z**6, abs(z)

    z, w = np.random.default_rng(0).standard_normal((2, 600)).view(complex).astype(dtype)
    judge(f, z[::step], w[::step], compiled=sw.jit(f, strict=STRICT or step > 0))
    judge(lambda z: abs(z), numbers([0.0, 3e-40, 3e38, -np.inf, np.nan], dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_and_sizes_of_scalars_round_as_numpys_do(dtype):
    def f(z):
        z[1 + STRICT :] *= z[0]
        return z[0] * z[1], z[0] * (0.3 + 0.7j), z[0] ** 2, abs(z[0]), np.abs(z[0]), np.multiply(z[0], z[1])

    compiled = sw.jit(f, strict=True)
    for z in np.random.default_rng(0).standard_normal((40, 6)).view(complex).astype(dtype):
        judge(f, z, compiled=compiled)


def test_the_order_of_complex_numbers():
    parts = np.array([-1.0, 0, 1, np.nan])
    z = np.stack(np.meshgrid(parts, parts), -1).view(complex).ravel()
    judge(lambda a, b: (a < b, a <= b, a > b, a >= b), z[:, None], z)


def test_indices_may_write_to_one_part_of_a_complex_array():
    def f(z, ids):
        z.real[ids] = ids[:, None]
        z.imag[1:, ids] *= 2

    judge(f, np.arange(20.0).reshape(4, 5) * (1 + 2j), np.array([2, 0, -2]))
