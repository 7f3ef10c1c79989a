"""4-bit and f8 operands, scales for groups along K, and integer sums that pass int32."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from judge import fenced

import stridewise as sw

INT4, UINT4, E2M1 = ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn
E4M3, E5M2, E8M0 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu
random = np.random.default_rng(0)
equal = np.testing.assert_array_equal

LAYOUTS = {
    "a byte each": lambda w: w,
    "packed": sw.pack,
    "ab": lambda w: sw.reorder(w, "ab"),
    "ba": lambda w: sw.reorder(w, "ba"),
    "blocked": lambda w: sw.reorder(w, "BA16a2b2a"),
}


def draw(shape, dtype):
    """Small whole numbers, so that every order of summing gives the same bits."""
    return random.integers(0 if dtype == UINT4 else -8, 16 if dtype == UINT4 else 8, shape).astype(dtype)


def powers(shape, dtype=np.float16):
    return (2.0 ** random.integers(-2, 2, shape)).astype(dtype)


def spread(x, size, axis=0):
    return x.astype(float).repeat(size, axis)


@pytest.mark.parametrize("dtype", [INT4, UINT4, E2M1])
@pytest.mark.parametrize(("shape", "layout"), [((19, 21), "packed"), ((3, 10), "ab"), ((16, 3), "ba")])
def test_four_bits_come_back(dtype, shape, layout):
    w = draw(shape, dtype)
    unpacked = np.asarray(pickle.loads(pickle.dumps(LAYOUTS[layout](w))))
    assert (unpacked.dtype, unpacked.astype(float).tolist()) == (w.dtype, w.astype(float).tolist())


def test_four_bits_are_stored_as_four_bits_with_the_first_low():
    assert sw.pack(draw((64, 128), INT4)).storage.nbytes == 64 * 128 // 2
    assert sw.reorder(np.array([[1, -2, 99, -99]]), "ab", INT4).storage.tobytes() == b"\xe1\x87"


@pytest.mark.parametrize("rows", [1, 21])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_groups_along_k(layout, rows):
    x, w = draw((rows, 192), np.float32), draw((192, 38), UINT4)
    scale, zero = powers((6, 38)), draw((3, 38), UINT4)
    args, options = (x, LAYOUTS[layout](w)), {"b_scale": scale, "b_zero_point": zero}
    equal(sw.matmul(*args, **options), x @ ((w.astype(float) - spread(zero, 64)) * spread(scale, 32)))
    assert "1 kernel" in str(sw.matmul.explain(*args, **options))


@pytest.mark.parametrize(("left", "right"), [(np.int8, INT4), (E4M3, E5M2), (ml_dtypes.bfloat16, E2M1)])
def test_groups_on_both_sides(left, right):
    a, b, a_scale, b_scale = draw((2, 5, 96), left), draw((96, 9), right), powers((5, 3), E8M0), powers((2, 1), E4M3)
    want = (a.astype(float) * spread(a_scale, 32, 1)) @ (b.astype(float) * spread(b_scale, 48))
    equal(sw.matmul(a, sw.pack(b), dtype=np.float32, a_scale=a_scale, b_scale=b_scale), want)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 8 * 67, 35), (2, 96, 16), (7, 8 * 1100, 5 * 16 + 3)])
@pytest.mark.parametrize(("dtype", "zero"), [(INT4, None), (INT4, np.int8), (UINT4, np.float32), (E2M1, None)])
def test_few_rows_read_packed_words(dtype, zero, rows, depth, columns):
    x, w = draw((rows, depth), np.float32), draw((depth, columns), dtype)
    zero = None if zero is None else (draw(columns, np.int8) * (15 if zero == np.int8 else 0.25)).astype(zero)
    packed = sw.Tensor(fenced(sw.pack(w).storage.ravel().view(np.uint8), True)[0], sw.pack(w).layout)
    assert "4-bit words" in str(sw.matmul.explain(x, packed, b_zero_point=zero))
    equal(sw.matmul(x, packed, b_zero_point=zero), x @ (w.astype(float) - (0 if zero is None else zero)))


@pytest.mark.parametrize(("dtype", "rows", "group"), [(INT4, 1, 32), (UINT4, 6, 96), (E2M1, 2, 192), (INT4, 1, 8)])
def test_few_rows_read_columns_of_words(dtype, rows, group):
    x, w, scale = draw((rows, 192), np.float32), draw((192, 37), dtype), powers((192 // group, 37))
    columns = sw.reorder(w, "ba")
    columns = sw.Tensor(fenced(columns.storage.ravel("K").view(np.uint8), True)[0], columns.layout)
    assert ("4-bit words" in str(sw.matmul.explain(x, columns, b_scale=scale))) == (group > 8)
    equal(sw.matmul(x, columns, b_scale=scale), x @ (w.astype(float) * spread(scale, group)))


def test_a_weight_at_its_zero_point_cancels_any_activation():
    x, w = np.ones((1, 32), np.float32), np.full((32, 16), 9, UINT4)
    x[0, 3], w[3] = 1e30, 8
    equal(sw.matmul(x, sw.pack(w), b_zero_point=8), 31)


@pytest.mark.parametrize(("dtype", "rows", "group"), [(INT4, 1, 32), (UINT4, 5, 96)])
def test_int8_activations_are_rounded_in_groups(dtype, rows, group):
    w, scale, zero = draw((192, 37), dtype), powers((192 // group, 37)), draw((192 // group, 37), dtype)
    quants = random.choice([-127, 127, 126, 0, -3], (rows, 192))
    quants[:, ::32], quants[0, :32], w[:32, 0] = 127, 127, 15 if dtype == UINT4 else 7  # the largest sum
    steps = spread(powers((rows, 6)), 32, 1)
    x = ((quants + np.where(quants == -3, 0.25, 0)) * steps).astype(np.float32)
    got = sw.matmul(x, sw.pack(w, activations="int8"), b_scale=scale, b_zero_point=zero)
    equal(got, (quants * steps) @ ((w.astype(float) - spread(zero, group)) * spread(scale, group)))


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_few_rows_stream_packed_halves(rows):
    x, w = draw((rows, 203), np.float32), draw((203, 192), np.float16)
    assert "panels streamed" in str(sw.matmul.explain(x, sw.pack(w)))
    equal(sw.matmul(x, sw.pack(w)), x @ w)


def test_a_module_takes_packed_words():
    module = sw.stablehlo.load(
        """func.func @main(%x: tensor<1x64xf32>, %w: tensor<64x24xi4>) -> tensor<1x24xf32> {
          %0 = stablehlo.convert %w : (tensor<64x24xi4>) -> tensor<64x24xf32>
          %1 = stablehlo.dot %x, %0 : (tensor<1x64xf32>, tensor<64x24xf32>) -> tensor<1x24xf32>
          return %1 : tensor<1x24xf32>
        }""",
        strict=True,
    )
    x, w = draw((1, 64), np.float32), draw((64, 24), INT4)
    assert "4-bit words" in str(module.explain(x, sw.pack(w)))
    equal(module(x, sw.pack(w)), x @ w.astype(float))


def test_another_number_of_groups_needs_no_new_trace():
    linear = sw.jit(lambda x, w, scale: sw.matmul(x, w, b_scale=scale), strict=True)
    for groups in 4, 7:
        x, w, scale = draw((3, 32 * groups), np.float32), draw((32 * groups, 64), INT4), powers((groups, 64))
        packed, before = sw.pack(w), sw.stats().traces
        equal(linear(x, packed, scale), x @ (w.astype(float) * spread(scale, 32)))
        assert sw.stats().traces - before == (groups == 4)


def test_a_narrow_result_saturates():
    a, b = np.array([[1000.0], [-1000], [3.3]], np.float32), np.ones((1, 2), np.float32)
    assert sw.matmul(a, b, dtype=E4M3)[:, 0].astype(float).tolist() == [448, -448, 3.25]
    assert sw.matmul(a, b, out=np.zeros((3, 2), INT4))[:, 0].astype(int).tolist() == [7, -8, 3]


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((5, 8), "5 groups do not divide K, which is 64"), ((2, 4), r"\(2, 4\).*even as 2 groups"), ((2,), "broadcast")],
)
def test_scales_of_the_wrong_shape(shape, cause):
    with pytest.raises(ValueError, match=f"b_scale has the shape.*{cause}"):
        sw.matmul(np.ones((3, 64)), np.ones((64, 8)), b_scale=np.ones(shape))


@pytest.mark.parametrize(
    ("dtype", "value", "depth", "zero"),
    [
        (np.uint8, 255, 33_025, None),
        (np.uint8, 255, 33_026, None),
        (np.uint8, 255, 100_001, 3),
        (np.int8, -128, 40_000, 127),
        (np.int8, 1, 50, np.int32(2**30)),
        (np.int16, -32768, 2, None),
        (np.int32, 2**20, 9, None),
    ],
)
def test_a_sum_that_passes_int32_is_exact_and_then_saturates(dtype, value, depth, zero):
    a, b = np.full((2, depth), value, dtype), np.full((depth, 3), value, dtype)
    a[1, ::2] = 0
    want = (a.astype(int) - int(zero or 0)) @ b.astype(int)
    equal(sw.matmul(a, b, a_zero_point=zero), want.clip(-(2**31), 2**31 - 1).astype(np.int32), strict=True)
    equal(sw.matmul(a, b, dtype=np.float64, a_zero_point=zero), want)
