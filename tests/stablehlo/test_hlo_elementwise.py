"""Elementwise ops, mostly where the specification and NumPy part ways."""

import numpy as np
import pytest
from hlo_text import BF16, F8, I4, expect, expect_module, f32, i32, listed, one_op, pairs, region, type_of
from scipy import special

import stridewise as sw

inf, nan = np.inf, np.nan
LEAST = -(2**31)


def u8(values):
    return np.array(values, np.uint8)


@pytest.mark.parametrize(
    ("name", "args", "want"),
    [
        ("divide", [i32([7, -7, 7, 5, LEAST]), i32([2, 2, -2, 0, -1])], i32([3, -3, -3, -1, LEAST])),
        ("divide", [u8([7, 7]), u8([2, 0])], u8([3, 255])),
        ("remainder", [i32([7, -7, 7, 5, LEAST]), i32([2, 2, -2, 0, -1])], i32([1, -1, 1, 5, 0])),
        ("remainder", [f32([7.5, -7.5]), f32([-2, 2])], f32([1.5, -1.5])),
        ("power", [i32([2, 2, 1, -1, -1, 0]), i32([5, -1, -3, -3, -2, 0])], i32([32, 0, 1, -1, 1, 1])),
        ("shift_left", [i32([1, 1, 1]), i32([31, 32, -1])], i32([LEAST, 0, 0])),
        ("shift_right_logical", [i32([-1, -1, -1]), i32([28, 32, -1])], i32([15, 0, 0])),
        ("shift_right_arithmetic", [u8([128, 128, 64]), u8([1, 200, 9])], u8([192, 255, 0])),
        ("popcnt", [i32([-1, 0, 5])], i32([32, 0, 2])),
        ("count_leading_zeros", [i32([-1, 0, 5])], i32([0, 32, 29])),
        ("maximum", [f32([0, -0.0, nan, 1, 3]), f32([-0.0, 0, 1, nan, 2])], f32([0, 0, nan, nan, 3])),
        ("minimum", [f32([0, -0.0, nan, 1, 3]), f32([-0.0, 0, 1, nan, 2])], f32([-0.0, -0.0, nan, nan, 2])),
        ("sign", [f32([-0.0, 0, nan, -3, inf])], f32([-0.0, 0, nan, -1, 1])),
        ("round_nearest_afz", [f32([0.5, -2.5, 0.49999997, -0.2, inf])], f32([1, -3, 0, -0.0, inf])),
        ("round_nearest_even", [f32([0.5, -2.5, 1.5])], f32([0, -2, 2])),
        ("add", [np.array([True, True, False]), np.array([True, False, False])], np.array([True, True, False])),
        ("clamp", [f32(0), f32([-1, 0.5, nan, 7]), f32([1, 1, 1, 5])], f32([0, 0.5, nan, 5])),
        ("select", [np.array(False), i32([1, 2]), i32([3, 4])], i32([3, 4])),
        ("convert", [f32([-1.9, 3e9, -3e9, nan, inf])], i32([-1, -LEAST - 1, LEAST, 0, -LEAST - 1])),
        ("convert", [f32([-1.9, 300, 7.9])], u8([0, 255, 7])),
        ("convert", [np.array([1j, 2 + 0j], np.complex64)], np.array([False, True])),
        ("bitcast_convert", [f32([1])], u8([[0, 0, 128, 63]])),
        ("bitcast_convert", [u8([[0, 0, 128, 63]])], f32([1])),
        ("bitcast_convert", [np.array([1.5 - 2j])], np.array([1.5 - 2j]).view(np.complex64)[None]),
        ("bitcast_convert", [np.array([1.5 - 2j]).view(np.complex64)[None]], np.array([1.5 - 2j])),
        ("complex", [f32([1]), f32([2])], np.array([1 + 2j], np.complex64)),
        ("abs", [np.array([3 + 4j], np.complex64)], f32([5])),
        ("chlo.mulhi", [np.array([-(2**62), 2**63 - 1])] * 2, np.array([2**60, 2**62 - 1])),
        ("chlo.mulhi", [np.array([2**64 - 1], np.uint64)] * 2, np.array([2**64 - 2], np.uint64)),
    ],
)
def test_exact(name, args, want):
    expect(name, args, want)


@pytest.mark.parametrize(
    ("name", "args", "want"),
    [
        ("add", [np.array([7, -8], I4), np.array([1, -1], I4)], np.array([-8, 7], I4)),
        ("shift_right_logical", [np.array([-1], I4), np.array([1], I4)], np.array([7], I4)),
        ("add", [np.array([16, 1], F8), np.array([1, 0.5], F8)], np.array([16, 1.5], F8)),
        ("convert", [f32([100, -100, 3.9])], np.array([7, -8, 3], I4)),
    ],
)
def test_narrow_types(name, args, want):
    expect(name, args, want, compiled=False)


def test_total_order():
    x = f32([-nan, -inf, -1, -0.0, 0, 1e-45, inf, nan])
    a, b = np.broadcast_arrays(x[:, None], x)
    how = "comparison_direction = #stablehlo<comparison_direction LT>, compare_type = #stablehlo<comparison_type {}>"
    expect("compare", [a, b], np.arange(8)[:, None] < np.arange(8), how.format("TOTALORDER"))
    expect("compare", [a, b], a < b, how.format("FLOAT"))


def test_reduce_precision():
    x, want = f32([65505, 65520, 1 + 2**-11, 1 + 3 * 2**-11, -1e-6, nan]), f32([65504, inf, 1, 1 + 2**-9, -0.0, nan])
    expect("reduce_precision", [x], want, "exponent_bits = 5 : i32, mantissa_bits = 10 : i32")


def test_half_types_round_once():
    x = np.linspace(0.1, 9, 50).astype(BF16)
    expect("rsqrt", [x], (1 / np.sqrt(x.astype(np.float32))).astype(BF16))


def test_complex_functions_run_in_numpy():
    z = np.array([1 + 2j, -0.5 + 0.1j], np.complex64)
    expect("logistic", [z], 1 / (1 + np.exp(-z)), rtol=1e-6, compiled=False)
    expect("cbrt", [z], z ** (1 / 3), rtol=1e-6, compiled=False)


SPREAD = np.concatenate([np.linspace(-9.1, 9.1, 201), [1e-20, 25.5]])


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 6e-7), (np.float64, 2e-14)])
@pytest.mark.parametrize(
    ("name", "judge", "x"),
    [
        ("chlo.erfc", special.erfc, [*np.linspace(-5, 9, 201), inf, -inf, nan]),
        ("chlo.erf_inv", special.erfinv, [*np.linspace(-1, 1, 201), 1e-30, 1e-5, 1 - 1e-7, 1 - 2e-16, 2]),
        ("chlo.bessel_i1e", special.i1e, [*SPREAD, 1e6, inf]),
        ("logistic", special.expit, SPREAD),
    ],
)
def test_special_functions(name, judge, x, dtype, rtol):
    x = np.array(x, dtype)
    expect(name, [x], judge(x.astype(float)).astype(dtype), rtol=rtol)


def test_the_gamma_family():
    x = np.array([*SPREAD[SPREAD != 0], 1, 2, 1e100])
    expect("chlo.lgamma", [np.array([*x, 0, -3, inf])], special.gammaln([*x, 0, -3, inf]), rtol=1e-14, atol=2e-14)
    expect("chlo.digamma", [x], special.digamma(x), rtol=1e-13, atol=1e-14)
    q, n = np.linspace(0.1, 30, 40), np.arange(40.0) % 5
    expect("chlo.zeta", [n + 1.5, q], special.zeta(n + 1.5, q), rtol=1e-13)
    expect("chlo.polygamma", [n, q], special.polygamma(n, q), rtol=1e-13)


def test_quantized_types():
    columns, even = "tensor<2x2x!quant.uniform<i8:f32:1, {0.5:1, 0.25:-2}>>", "tensor<2x2x!quant.uniform<i8:f32, 2.0>>"
    text = f"""
    func.func @main(%x: tensor<2x2xf32>) -> ({columns}, {even}, tensor<2x2xf32>) {{
      %q = stablehlo.uniform_quantize %x : (tensor<2x2xf32>) -> {columns}
      %square = stablehlo.multiply %q, %q : ({columns}, {columns}) -> {even}
      %back = stablehlo.uniform_dequantize %q : ({columns}) -> tensor<2x2xf32>
      return %q, %square, %back : {columns}, {even}, tensor<2x2xf32>
    }}"""
    want = np.int8([[7, 2], [-128, 6]]), np.int8([[4, 0], [127, 2]]), f32([[3, 1], [-64.5, 2]])
    expect_module(text, [f32([[3.1, 1], [-100, 2]])], want)


def test_complex_log_plus_one_keeps_a_small_argument():
    x = np.array([1e-20, 1e-20 + 1e-20j, -1e-9j, 0.3 - 0.1j, -3 + 1e-3j, 1e300 + 1e300j])
    want = np.array([1e-20, 1e-20 + 1e-20j, 5e-19 - 1e-9j, *np.log(1 + x[3:])])
    expect("log_plus_one", [x], want, rtol=1e-15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, BF16, F8])
@pytest.mark.parametrize(("name", "sign"), [("maximum", 1), ("minimum", -1)])
def test_the_zeros_are_ordered_in_every_fold(name, sign, dtype):
    def typed(values):
        return (sign * np.array(values, float)).astype(dtype)

    rows = [[0, -0.0, -2], [-0.0, 0, -0.0], [-0.0, -0.0, -3], [-1, nan, 2], [-4, -2, -3]]
    x, least, want = typed(rows), np.asarray(typed(-8)), typed([0, 0, -0.0, nan, -2])
    fold = [region(name, *[type_of(least)[7:-1]] * 2)]
    expect(name, [x[:, 0], x[:, 1]], typed([0, 0, -0.0, nan, -2]))
    expect("reduce", [x, least], want, f"dimensions = {listed([1])}", fold)
    window = f"window_dimensions = {listed([1, 3])}, padding = {pairs([(0, 0), (0, 0)])}"
    expect("reduce_window", [x, least], want[:, None], window, fold)
    numbers = "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1"
    args = [x[:, 0], i32([*range(5)] * 2), x[:, 1:].T.ravel()]
    expect("scatter", args, want, f"scatter_dimension_numbers = #stablehlo.scatter<{numbers}>", fold)


def accuracy(mode, tolerance=""):
    return f"result_accuracy = #stablehlo.result_accuracy<{tolerance}mode = #stablehlo.result_accuracy_mode<{mode}>>"


@pytest.mark.parametrize("asked", [accuracy("HIGHEST"), accuracy("TOLERANCE", "atol = 0.0, ulps = 1, ")])
def test_result_accuracy_rounds_once(asked):
    x = np.linspace(-3, 3, 2000, dtype=np.float32)
    expect("tanh", [x], np.tanh(x.astype(float)).astype(np.float32), asked)


def test_a_tolerance_that_f64_may_miss_is_refused():
    x = np.array([0.5, 1])
    for met in ("ulps = 4, ", "rtol = 1.0e-12, ", "atol = 1.0e-12, "):
        expect("tanh", [x], np.tanh(x), accuracy("TOLERANCE", met), rtol=1e-15)
    with pytest.raises(sw.stablehlo.ModuleError, match="result_accuracy asks for more"):
        sw.stablehlo.load(one_op("tanh", [x], [x], accuracy("TOLERANCE", "ulps = 1, ")))(x)
