"""The kinds of fault that array compilers have shipped."""

import ml_dtypes
import numpy as np
import pytest
from judge import judge
from numpy.lib.stride_tricks import as_strided

import stridewise as sw
from stridewise.testing import every_layout

rng = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return rng.uniform(1, 2, shape).astype(dtype)


def every_pair(values, others=None):
    a, b = np.meshgrid(values, values if others is None else others)
    return a.ravel(), b.ravel()


# Layouts


@pytest.mark.parametrize("shape", [(37, 21), (5, 1, 19), (3, 4, 5, 6)])
def test_every_layout_in_and_out(shape):
    def f(x, out):
        out[...] = x * 3 - x[::-1]
        return x + 1, x.max(axis=0), x.argmin(axis=-1)

    for source, target in zip(every_layout(floats(*shape)), list(every_layout(floats(*shape)))[::-1]):
        judge(f, source.array, target.array)


def test_fields_of_packed_records_are_updated_in_place():
    def f(flag, weight, total):
        total += weight * flag

    ours, theirs = (np.ones(131, [("flag", "u1"), ("weight", "f4"), ("total", "f8")]) for _ in range(2))
    ours["weight"] = theirs["weight"] = floats(131)
    sw.jit(f, strict=True)(*(ours[name] for name in ours.dtype.names))
    f(*(theirs[name] for name in theirs.dtype.names))
    assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("dtype", [">f2", ">f4", ">f8", ">i2", ">u4", ">i8", ">c8"])
def test_other_byte_order(dtype):
    def f(x, y):
        x += y
        return x + y, x.copy(), y.astype(x.dtype), x[::2]

    values = np.arange(77)
    judge(f, values.astype(dtype), values.astype(np.dtype(dtype).newbyteorder()))


@pytest.mark.parametrize("odd", [0, 4, -1000, 28])
def test_the_stride_of_a_size_one_axis_means_nothing(odd):
    for row in (28, 40):
        x = as_strided(floats(100), (9, 1, 7), (row, odd, 4))
        judge(lambda x: (x.reshape(-1), np.ascontiguousarray(x), x.ravel() * 2, x.max(axis=1)), x)


def test_a_broadcast_axis_is_not_a_short_one():
    x = np.broadcast_to(np.arange(11, dtype=np.float32), (13, 11))
    judge(lambda x: (x.sum(axis=0), x.sum(), x.argmax(axis=0), x.T * 2, x.mean(axis=0)), x)


@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0), (3, 0, 2)])
def test_empty_axes(shape):
    judge(lambda x: (x + 1, x.sum(axis=0), x.prod(axis=-1), x.all(), x.mean(), x[None] @ x[..., None, :].mT[..., 0]
                     if x.ndim == 1 else x @ x.mT), floats(*shape))  # fmt: skip
    judge(lambda x: x.max(), floats(*shape), raises=True)


def test_counts_beyond_32_bits():
    count = sw.jit(lambda x, n: np.broadcast_to(x, (n,)).sum(), strict=True)
    assert count(np.array([1], np.uint8), 2**32 + 7) == 2**32 + 7


# Aliasing


@pytest.mark.parametrize("n", [1, 7, 9, 70, 300])
@pytest.mark.parametrize(
    "statement",
    [
        "m += m.T",
        "m[1:] += m[:-1]",
        "m[:, :-1] = m[:, 1:] * 2",
        "m[::-1] = m",
        "m -= m[0]",
        "m -= m.max(axis=1, keepdims=True)",
        "m -= m.min(axis=0)",
        "m *= m[0, 0]",
        "m[...] = m @ m",
        "m.reshape(-1)[1:] += m.reshape(-1)[:-1]",
        "t = m[0].copy(); m[0] = m[-1]; m[-1] = t",
        "t = m * 2; m[0] = 0; m += t",
        "t = m[-1, 0]; m[-1] = 1; m[0] = t",
        "m += 1; t = m * 3; m *= 2; m[0] = t[0]",
        "t = m + 0; u = t[::-1]; t[0] = 9; m[...] = u",
    ],
)
def test_a_write_sees_the_values_from_before_it(statement, n):
    scope = {}
    exec(f"def f(m): {statement}", scope)
    judge(scope["f"], rng.integers(-9, 9, (n, n)).astype(np.int32))


def test_arguments_that_overlap_only_in_a_later_call():
    def f(a, b):
        before = b * 2
        a += b
        return before, b + 0

    compiled = sw.jit(f, strict=True)
    for first, second in [(0, 50), (0, 1), (1, 0), (0, 0), (50, 0), (0, 39)]:
        ours, theirs = np.arange(100.0), np.arange(100.0)
        got = compiled(ours[first : first + 40], ours[second : second + 40])
        want = f(theirs[first : first + 40], theirs[second : second + 40])
        np.testing.assert_array_equal([*got, ours[:40], ours[50:90]], [*want, theirs[:40], theirs[50:90]])


def test_a_captured_array_is_read_anew_and_may_overlap_an_argument():
    table = np.arange(20.0)

    def f(view):
        before = table * 2
        view += 100
        return before, table * 2

    compiled = sw.jit(f, strict=True)
    for view in (np.zeros(5), table[3:8], table[10:15]):
        old = table.copy()
        before, after = compiled(view)
        np.testing.assert_array_equal([before, after], [old * 2, table * 2])
    assert table[3] == 103


# Floating point


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("n", [5, 83])
def test_a_nan_wins_wherever_it_is(dtype, n):
    x = -floats(n + 1, n, dtype=dtype)
    x[np.arange(n), np.arange(n)] = np.nan
    x[0, -1], x[-1] = np.nan, -np.inf
    judge(lambda x: [g(x, axis=a) for g in (np.max, np.min, np.argmax, np.argmin) for a in (0, 1, None)], x)


@pytest.mark.parametrize("order", "CF")
def test_a_recomputed_product_meets_its_own_maximum(order):
    def f(x, scale):
        z = x * scale + 1
        e = np.exp(z - z.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    judge(f, np.asarray(floats(700, 301), order=order), np.float32(3e14), rtol=1e-6)


def test_no_identity_is_assumed_that_zeros_and_nans_break():
    x = np.tile(np.array([0.0, -0.0, 1.5, np.inf, -np.inf, np.nan, 1e-42], np.float32), 9)
    judge(
        lambda x: (x + 0.0, 0.0 - x, x * 0.0, x - x, x / x, x * 1, x / 3, x**0.5, np.power(x, 0.5), np.negative(-x)), x
    )


def test_a_product_is_rounded_before_it_is_added():
    judge(lambda a, b, c: a * b - c, *(floats(999) for _ in range(3)))


@pytest.mark.parametrize(
    "shape, axis", [((4_000_037,), 0), ((2, 1_000_003), 1), ((1_000_003, 2), 0), ((300_007, 9), 0)]
)
def test_a_long_float32_sum_does_not_drift(shape, axis):
    x = np.full(shape, 0.1, np.float32)
    got = sw.jit(lambda x: x.sum(axis=axis), strict=True)(x)
    np.testing.assert_allclose(got, x.sum(axis=axis, dtype=np.float64), rtol=3e-7)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_types_are_rounded_at_each_step_but_summed_in_float32(dtype):
    x = (floats(301) * 900).astype(dtype)
    judge(lambda x, y: (x * x / x, (x + x / x) - x, y - y.astype(x.dtype).astype(y.dtype)), x, floats(301))
    ones = np.ones(20_000, dtype)
    assert sw.jit(lambda x: x.sum(), strict=True)(ones) == dtype(20_000)


def test_the_exp_family_at_its_ends():
    x = np.tile(np.array([0, 1e-30, -3e-6, 50, -88, 88.7, 89.4, -104, 3e38, np.inf, -np.inf, np.nan], np.float32), 5)
    functions = np.exp, np.expm1, np.tanh, np.sinh, np.cosh
    with np.errstate(all="ignore"):
        for got, function in zip(sw.jit(lambda x: [g(x) for g in functions], strict=True)(x), functions):
            np.testing.assert_allclose(got, function(x), rtol=1e-6, atol=2e-45)


# Integers and promotion


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8"])
def test_integer_division_and_shifts_at_their_edges(dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.min + 1, 0, 1, 7, limits.bits, limits.bits + 1, limits.max], dtype)
    a, b = every_pair(np.concatenate([values, ~values]))
    judge(lambda a, b: (a // b, a % b, a << b, a >> b, a // 7, a % 4, a >> 100, abs(a), a * b), a, b)


@pytest.mark.parametrize("pair", ["i1 i1", "u1 i1", "u1 u1"])
def test_eight_bit_products_do_not_saturate(pair):
    a, b = (np.full((35, 67), np.iinfo(t).min or np.iinfo(t).max, t) for t in pair.split())

    def f(a, b, frame):
        frame[2:-2, 1:-1] += a.astype(np.int32) @ b.astype(np.int32).T

    judge(f, a, b, np.ones((39, 37), np.int32))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
def test_matmul_of_every_real_dtype(dtype):
    a, b = rng.integers(0, 4, (2, 19, 33)).astype(dtype), rng.integers(0, 4, (33, 21)).astype(dtype)
    judge(lambda a, b: (a @ b, a[0, 0] @ b, a @ b[:, 0], b[0] @ b[1]), a, b)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "uint64", "float16", "float32"])
@pytest.mark.parametrize(
    "scalar", [True, 3, 200, 300, -1, 2**40, 0.1, 1e300, np.float64(0.1), np.int8(3), np.float16(2)]
)
def test_python_scalars_are_weak_and_numpy_scalars_are_not(dtype, scalar):
    x = np.array([0, 1, 3, 200, 0.1] * 4).astype(dtype)
    for f in (
        lambda x, s: (x + s, s * x, x / s, np.maximum(x, s)),
        lambda x, s: (x < s, s == x, np.where(x > 1, x, s)),
    ):
        judge(f, x, scalar, raises=None)
        judge(lambda x, f=f: f(x, scalar), x, raises=None)


def test_a_negative_integer_power_leaves_earlier_writes_done_and_later_ones_undone():
    def f(a, b, exponents):
        a += 1
        powers = a**exponents
        b += 1
        return powers

    judge(f, np.arange(40), np.arange(40), np.arange(40) % 5)
    judge(f, np.arange(40), np.arange(40), 38 - np.arange(40), raises=True)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("order", "CF")
def test_a_product_takes_its_terms_in_order(dtype, order):
    def products(a):
        return a.prod(), a.prod(0), a.prod(-1, initial=0.3), a[::-1].prod((0, 2), keepdims=True, where=a > 0.9)

    a = np.random.default_rng(0).lognormal(0, 0.1, (5, 37, 21)).astype(dtype, order)
    judge(products if dtype != "f2" else lambda a: products(a)[:3], a)
    judge(lambda a: a.prod(), np.tile(np.array([2, 0.5], dtype), 50_000))


def test_a_buffer_is_not_filled_by_the_kernel_that_reloads_it():
    def f(a):
        total = sum([(a if len(a[a > 1]) % 2 else a) * i for i in (1, 2)])  # noqa: RUF034
        return total, sum([a * i for i in (1, 2)])

    judge(f, np.linspace(0.5, 3.5, 4))
