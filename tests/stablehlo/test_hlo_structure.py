"""Ops with many attributes, in seeded random cases, beside the specification's formulas taken an element at a time."""

import random

import numpy as np
import pytest
from hlo_text import BF16, expect, f32, i32, listed, one_op, pairs, region, results_of, whole

SEEDS = range(8)
SUBTRACT = region("subtract", "f32", "f32")  # no kernel folds with it
ADD = region("add", "f32", "f32")


def spec_pad(x, fill, low, high, interior):
    shape = [a + b + n + max(n - 1, 0) * gap for n, a, b, gap in zip(x.shape, low, high, interior)]
    result = np.full(shape, fill, x.dtype)
    for index in np.ndindex(x.shape):
        at = tuple(a + i * (gap + 1) for i, a, gap in zip(index, low, interior))
        if all(0 <= i < n for i, n in zip(at, shape)):
            result[at] = x[index]
    return result


def spec_windows(x, sizes, strides, dilations):
    """The shape of the result, and for each of its indices the slices of a window."""
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations)]
    shape = [max((n - span) // stride + 1, 0) for n, span, stride in zip(x.shape, spans, strides)]
    return shape, {
        index: tuple(slice(i * s, i * s + span, d) for i, s, span, d in zip(index, strides, spans, dilations))
        for index in np.ndindex(*shape)
    }


def numbers(rng, count, low, high):
    return [rng.randint(low, high) for _ in range(count)]


@pytest.mark.parametrize("seed", SEEDS)
def test_pad(seed):
    rng, x = random.Random(seed), whole(5, 4)
    low, high, interior = numbers(rng, 2, -2, 3), numbers(rng, 2, -2, 3), numbers(rng, 2, 0, 2)
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    attributes = ", ".join(f"{name} = {listed(each)}" for name, each in zip(names, (low, high, interior)))
    expect("pad", [x, f32(0.5)], spec_pad(x, 0.5, low, high, interior), attributes)


@pytest.mark.parametrize("seed", SEEDS)
def test_reduce_window(seed):
    rng, x = random.Random(seed), whole(6, 9)
    sizes, strides, bases, dilations = (numbers(rng, 2, 1, most) for most in (3, 3, 2, 2))
    low, high = numbers(rng, 2, -1, 2), numbers(rng, 2, -1, 2)
    padded = spec_pad(x, 3, low, high, [base - 1 for base in bases])
    shape, windows = spec_windows(padded, sizes, strides, dilations)
    sums = f32([padded[window].sum() for window in windows.values()]).reshape(shape)
    attributes = (
        f"window_dimensions = {listed(sizes)}, window_strides = {listed(strides)}, base_dilations = {listed(bases)}, "
        f"window_dilations = {listed(dilations)}, padding = {pairs([*zip(low, high)])}"
    )
    expect(
        "reduce_window",
        [x, f32(3)],
        *((3 + sums, attributes, [ADD]) if seed % 2 else (3 - sums, attributes, [SUBTRACT])),
    )


@pytest.mark.parametrize("backwards", [False, True])
def test_a_long_cumulative_sum_is_not_quadratic(backwards):
    x, step = whole(500_000, dtype=np.int32), -1 if backwards else 1
    text = one_op(
        "reduce_window",
        [x, i32(0)],
        [x],
        f"window_dimensions = {listed(x.shape)}, padding = {pairs([(len(x) - 1, 0)[::step]])}",
        [region("add", "i32", "i32")],
    )
    text = text.replace(", %arg1: tensor<i32>", "").replace(
        "{\n", "{ %arg1 = stablehlo.constant dense<0> : tensor<i32>\n", 1
    )
    np.testing.assert_array_equal(results_of(text, [x])[0], x[::step].cumsum()[::step])


@pytest.mark.parametrize("seed", range(12))
def test_convolution(seed):
    rng, count = random.Random(seed), 1 + seed % 2
    features, batches = [(1, 1), (2, 1), (1, 2)][seed % 3]
    depth = 1 if seed in (7, 10) else 3  # with groups, 1 is a depthwise convolution
    x = whole(2 * batches, depth * features, *numbers(rng, count, 5, 9))
    kernel = whole(5 * features * batches, depth, *numbers(rng, count, 1, 3))
    strides, spacings, dilations, flips = (*(numbers(rng, count, 1, 2) for _ in range(3)), numbers(rng, count, 0, 1))
    low, high = numbers(rng, count, -1, 2), numbers(rng, count, -1, 2)

    padded = spec_pad(x, 0, [0, 0, *low], [0, 0, *high], [0, 0, *(n - 1 for n in spacings)])
    shape, windows = spec_windows(padded[0, 0], kernel.shape[2:], strides, dilations)
    want = np.zeros((2, len(kernel), *shape), np.float32)
    groups = np.split(padded, features, 1) if features > 1 else np.split(padded, batches, 0)
    for (n, o, *place), _ in np.ndenumerate(want):
        window = groups[o // 5][n, :, *windows[*place]]
        want[n, o, *place] = (np.flip(window, [1 + i for i in range(count) if flips[i]]) * kernel[o]).sum()

    orders = [rng.sample(range(count + 2), count + 2) for _ in range(3)]
    left, right, out = (
        f"[{', '.join([*letters, '0', '1'][axis] for axis in order)}]"
        for letters, order in zip(("bf", "oi", "bf"), orders)
    )
    attributes = (
        f"dimension_numbers = #stablehlo.conv<{left}x{right}->{out}>, window_strides = {listed(strides)}, "
        f"padding = {pairs([*zip(low, high)])}, lhs_dilation = {listed(spacings)}, rhs_dilation = {listed(dilations)}, "
        f"window_reversal = array<i1: {', '.join(['false', 'true'][flip] for flip in flips)}>, "
        f"feature_group_count = {features}, batch_group_count = {batches}"
    )
    x, kernel, want = map(np.transpose, (x, kernel, want + 0), orders)
    expect("convolution", [x, kernel], want, attributes, atol=1e-30)


class Slices:
    """Random dimension numbers for a gather or a scatter on a (4, 5, 3) operand. Some indices are far outside it."""

    shape = 4, 5, 3

    def __init__(self, seed):
        rng = random.Random(seed)
        self.batching = [2] * (seed % 2)
        others = [axis for axis in range(3) if axis not in self.batching]
        self.mapped = rng.sample(others, rng.randint(1, 2))
        self.collapsed = sorted(rng.sample(others, rng.randint(0, 2)))
        self.kept = [axis for axis in others if axis not in self.collapsed]
        self.sizes = [rng.randint(1, n) if axis in self.kept else 1 for axis, n in enumerate(self.shape)]
        self.vectors = np.random.default_rng(seed).choice(
            [-(2**63), -1, 0, 0, 1, 1, 2, 4, 2**63 - 1], (3, 4, len(self.mapped))
        )
        self.vector_axis = rng.randint(0, 2)
        self.indices = np.moveaxis(self.vectors, 2, self.vector_axis)
        self.paired = [int(self.vector_axis == 0)] * len(self.batching)
        self.within = sorted(rng.sample(range(2 + len(self.kept)), len(self.kept)))
        batch, window = iter((3, 4)), (self.sizes[axis] for axis in self.kept)
        self.outer = [next(window if axis in self.within else batch) for axis in range(2 + len(self.kept))]

    def place(self, index, clamp):
        batch = [i for axis, i in enumerate(index) if axis not in self.within]
        start = dict(zip(self.mapped, self.vectors[*batch].tolist())) | dict(zip(self.batching, batch))
        if clamp:
            start = {axis: min(max(i, 0), self.shape[axis] - self.sizes[axis]) for axis, i in start.items()}
        offset = {axis: index[other] for axis, other in zip(self.kept, self.within)}
        return tuple(start.get(axis, 0) + offset.get(axis, 0) for axis in range(3))

    def attribute(self, kind, *names):
        values = self.within, self.collapsed, self.batching, self.paired, self.mapped, self.vector_axis
        return f"#stablehlo.{kind}<{', '.join(f'{n} = {v}' for n, v in zip((*names, 'index_vector_dim'), values))}>"


@pytest.mark.parametrize("seed", range(12))
def test_gather(seed):
    case, x = Slices(seed), np.arange(60, dtype=np.float32).reshape(Slices.shape)
    want = f32([x[case.place(index, clamp=True)] for index in np.ndindex(*case.outer)]).reshape(case.outer)
    batching = "operand_batching_dims", "start_indices_batching_dims"
    numbers = case.attribute("gather", "offset_dims", "collapsed_slice_dims", *batching, "start_index_map")
    expect("gather", [x, case.indices], want, f"dimension_numbers = {numbers}, slice_sizes = {listed(case.sizes)}")


@pytest.mark.parametrize("seed", range(12))
def test_scatter(seed):
    case, x = Slices(seed), whole(*Slices.shape)
    name, combine = [("add", np.add), ("maximum", np.maximum), ("subtract", np.subtract)][seed % 3]
    updates, want = whole(*case.outer), x.copy()
    for index, value in np.ndenumerate(updates):
        at = case.place(index, clamp=False)
        if all(0 <= i < n for i, n in zip(at, x.shape)):
            want[at] = combine(want[at], value)
    batching = "input_batching_dims", "scatter_indices_batching_dims"
    names = "update_window_dims", "inserted_window_dims", *batching, "scatter_dims_to_operand_dims"
    attributes = f"scatter_dimension_numbers = {case.attribute('scatter', *names)}"
    expect("scatter", [x, case.indices, updates], want, attributes, [region(name, "f32", "f32")])
    np.testing.assert_array_equal(x, whole(*Slices.shape))


@pytest.mark.parametrize(("start", "clamped"), [(np.int64(-(2**63)), 0), (np.int8(1), 1), (np.uint64(2**64 - 1), 3)])
def test_dynamic_slices_clamp(start, clamped):
    x, starts = whole(5, 6), [np.array(start)] * 2
    window = slice(clamped, clamped + 2), slice(clamped, clamped + 3)
    expect("dynamic_slice", [x, *starts], x[window], f"slice_sizes = {listed([2, 3])}")
    want = x.copy()
    want[window] = 50
    expect("dynamic_update_slice", [x, np.full((2, 3), 50, np.float32), *starts], want)


@pytest.mark.parametrize(
    ("name", "attributes", "want"),
    [
        ("transpose", f"permutation = {listed([2, 0, 1])}", lambda x: x.transpose(2, 0, 1)),
        ("reverse", f"dimensions = {listed([0, 2])}", lambda x: x[::-1, :, ::-1]),
        ("reshape", "", lambda x: x.reshape(4, 1, 6)),
        ("broadcast", f"broadcast_sizes = {listed([2])}", lambda x: np.stack([x, x])),
        ("get_dimension_size", "dimension = 1", lambda x: i32(3)),
        ("all_gather", "all_gather_dim = 0, replica_groups = dense<0> : tensor<1x1xi64>", lambda x: x),
        (
            "slice",
            f"start_indices = {listed([1, 0, 1])}, limit_indices = {listed([2, 3, 4])}, strides = {listed([9, 2, 2])}",
            lambda x: x[1:, ::2, 1::2],
        ),
    ],
)
def test_rearranging_a_strided_array(name, attributes, want):
    x = whole(8, 3, 2)[::-2].T
    expect(name, [x], want(x), attributes)


def test_concatenate():
    parts = [whole(2, n) for n in (3, 0, 9)]
    expect("concatenate", parts, np.hstack(parts), "dimension = 1")


@pytest.mark.parametrize(("operands", "result"), [(np.float32, np.float32), (np.int8, np.int32), (BF16, np.float32)])
def test_dot_general(operands, result):
    a, b = whole(5, 2, 7, 3, dtype=operands), whole(3, 9, 2, 5, dtype=operands)
    numbers = (
        "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [1], rhs_batching_dimensions = [2], "
        "lhs_contracting_dimensions = [3, 0], rhs_contracting_dimensions = [0, 3]>"
    )
    expect("dot_general", [a, b], np.einsum("kbmj,jnbk->bmn", a.astype(result), b.astype(result)), numbers, atol=1e-30)


@pytest.mark.parametrize("mode", ["rows", "contracting"])
def test_ragged_dot(mode):
    a, sizes = whole(6, 6), i32([2, 0, 3])
    numbers = "ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], {}>"
    if mode == "rows":
        b, rest = (
            whole(3, 6, 4),
            "rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]",
        )
        want = np.vstack([a[:2] @ b[0], a[2:5] @ b[2], np.zeros((1, 4), np.float32)])
    else:
        b, rest = whole(6, 4), "rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [1]"
        want = np.stack([a[:, part] @ b[part] for part in (slice(2), slice(0), slice(2, 5))])
    expect("chlo.ragged_dot", [a, b, sizes], want, numbers.format(rest), atol=1e-30)


def test_reduce():
    x, dimensions = whole(4, 5, 6), f"dimensions = {listed([2, 0])}"
    expect("reduce", [x, f32(100)], 100 + x.sum((0, 2)), dimensions, [ADD])
    expect("reduce", [x, f32(100)], 100 - x.sum((0, 2)), dimensions, [SUBTRACT])
    expect("reduce", [x[:0], f32(7)], np.full(5, 7, np.float32), dimensions, [region("maximum", "f32", "f32")])
    expect(
        "reduce",
        [np.full((9, 1, 9), 100, np.int8), np.array(0, np.int8)],
        i32([8100]),
        dimensions,
        [region("add", "i32", "i32")],
    )


ARGMAX = """
%gt = stablehlo.compare GT, %a, %c : (tensor<f32>, tensor<f32>) -> tensor<i1>
%nan = stablehlo.compare NE, %a, %a : (tensor<f32>, tensor<f32>) -> tensor<i1>
%eq = stablehlo.compare EQ, %a, %c : (tensor<f32>, tensor<f32>) -> tensor<i1>
%lt = stablehlo.compare {tie}, %b, %d : (tensor<i32>, tensor<i32>) -> tensor<i1>
%wins = stablehlo.or %gt, %nan : tensor<i1>
%ties = stablehlo.and %eq, %lt : tensor<i1>
%first = stablehlo.or %wins, %ties : tensor<i1>
%value = stablehlo.select %wins, %a, %c : tensor<i1>, tensor<f32>
%index = stablehlo.select %first, %b, %d : tensor<i1>, tensor<i32>
stablehlo.return %value, %index : tensor<f32>, tensor<i32>"""


@pytest.mark.parametrize(("tie", "want"), [("LT", [1, 2]), ("GT", [3, 2])])
def test_argmax_and_a_region_that_is_nearly_argmax(tie, want):
    x, positions = f32([[1, 5, 2, 5], [9, 0, np.nan, 1]]), i32([range(4)] * 2)
    body = region(ARGMAX.format(tie=tie), "f32", "i32", "f32", "i32")
    expect(
        "reduce",
        [x, positions, f32(-np.inf), i32(0)],
        [f32([5, np.nan]), i32(want)],
        "dimensions = array<i64: 1>",
        [body],
    )


def comparison(direction, *elements):
    body = f"%r = stablehlo.compare {direction}, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>"
    return region(f"{body}\nstablehlo.return %r : tensor<i1>", "f32", "f32", *elements)


def test_select_and_scatter():
    x, source = f32([1, 5, 5, 2, -1]), f32([10, 20, 30, 40, 50])
    attributes = f"window_dimensions = {listed([3])}, padding = {pairs([(1, 1)])}"
    expect("select_and_scatter", [x, source, f32(1)], f32([1, 61, 41, 51, 1]), attributes, [comparison("GE"), ADD])


@pytest.mark.parametrize("n", [0, 1, 2, 7, 64, 201])
def test_sort_is_stable(n):
    keys, payload = whole(3, n), np.arange(3 * n, dtype=np.int32).reshape(3, n)[:, ::-1]
    order = np.argsort(-keys, axis=1, kind="stable")
    want = [np.take_along_axis(x, order, 1) for x in (keys, payload)]
    expect("sort", [keys, payload], want, "dimension = -1", [comparison("GT", "i32", "i32")])


def test_a_comparator_that_is_no_order_still_permutes():
    x = f32([np.nan, 3, 1, np.nan, 2, 7, 7])
    [got] = results_of(one_op("sort", [x], [x], "dimension = 0", [comparison("NE")]), [x])
    np.testing.assert_array_equal(np.sort(got), np.sort(x))


def test_top_k():
    expect("chlo.top_k", [f32([[1, 4, 4, np.nan, 0]])], [f32([[np.nan, 4, 4]]), i32([[3, 1, 2]])], "k = 3")


@pytest.mark.parametrize(("dtype", "k"), [(np.int32, 1), (np.uint32, 9), (np.float16, 9), (np.int64, 9)])
def test_top_k_takes_the_first_of_equals(dtype, k):
    x = whole(2, 3, 40, dtype=dtype)
    places = np.argsort(-x.astype(float), kind="stable")[..., :k]
    expect("chlo.top_k", [x], [np.take_along_axis(x, places, -1), i32(places)], f"k = {k}")


def test_map():
    expect("map", [whole(2, 3), f32([[1] * 3] * 2)], whole(2, 3) - 1, f"dimensions = {listed([0, 1])}", [SUBTRACT])


def test_batch_norm():
    x, scale, offset, grad = (
        whole(4, 3, 5, dtype=float),
        np.array([1, 2, 3.0]),
        np.array([0, 1, -1.0]),
        whole(5, 3, 4, dtype=float).T,
    )
    attributes, mean, var = "epsilon = 1.0e-3 : f32, feature_index = 1", x.mean((0, 2)), x.var((0, 2))

    def forward(x):
        return (x - x.mean((0, 2), keepdims=True)) / np.sqrt(x.var((0, 2), keepdims=True) + 1e-3)

    want = forward(x) * scale[:, None] + offset[:, None]
    expect("batch_norm_training", [x, scale, offset], [want, mean, var], attributes, rtol=1e-9)
    expect("batch_norm_inference", [x, scale, offset, mean, var], want, attributes, rtol=1e-9)
    nudges = np.eye(x.size).reshape(-1, *x.shape) * 1e-5
    slopes = [((forward(x + d) - forward(x - d)) * scale[:, None] * grad).sum() / 2e-5 for d in nudges]
    want = [np.reshape(slopes, x.shape), (forward(x) * grad).sum((0, 2)), grad.sum((0, 2))]
    expect("batch_norm_grad", [x, scale, mean, var, grad], want, attributes, atol=1e-6)


def test_fft():
    x, kind = whole(3, 4, 5, dtype=float), "fft_length = array<i64: 4, 5>, fft_type = #stablehlo<fft_type {}>"
    expect("fft", [x], np.fft.rfft2(x), kind.format("RFFT"), atol=1e-12, compiled=False)
    expect("fft", [np.fft.rfft2(x)], x, kind.format("IRFFT"), atol=1e-12, compiled=False)
    expect("fft", [x + 1j], np.fft.ifft2(x + 1j), kind.format("IFFT"), atol=1e-12, compiled=False)


def test_cholesky_reads_one_triangle_and_fails_with_nan():
    a, want = f32([[[4, 2], [99, 10]], [[-1, 0], [0, 1]]]), f32([[[2, 1], [0, 3]], [[np.nan] * 2] * 2])
    expect("cholesky", [a], want, "lower = false", compiled=False)


@pytest.mark.parametrize("left", [True, False])
@pytest.mark.parametrize("how", ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
def test_triangular_solve(left, how):
    a, x = whole(2, 3, 3) + 0.5j, whole(2, 3, 3).mT - 1j
    matrix = {"NO_TRANSPOSE": np.tril(a), "TRANSPOSE": np.tril(a).mT, "ADJOINT": np.tril(a).mT.conj()}[how]
    attributes = f"left_side = {str(left).lower()}, lower = true, unit_diagonal = false"
    attributes += f", transpose_a = #stablehlo<transpose {how}>"
    expect("triangular_solve", [a, matrix @ x if left else x @ matrix], x, attributes, atol=1e-4, compiled=False)


def test_three_fry_gives_the_published_answer():
    """Random123's known answer for a key and a counter of zero."""
    state, want = np.zeros(2, np.uint64), [np.uint64([0, 1]), np.uint64([0x99BA4EFE_6B200159])]
    expect("rng_bit_generator", [state], want, "rng_algorithm = #stablehlo<rng_algorithm THREE_FRY>")


def test_philox_gives_the_published_answer():
    state, want = np.zeros(3, np.uint64), [np.uint64([0, 1, 0]), np.uint32([0x6627E8D5, 0xE169C58D, 0xBC57AC4C])]
    expect("rng_bit_generator", [state], want, "rng_algorithm = #stablehlo<rng_algorithm PHILOX>")


@pytest.mark.parametrize(
    ("how", "a", "b", "mean", "deviation"),
    [("UNIFORM", i32(2), i32(5), 3, 0.816), ("UNIFORM", f32(0), f32(1), 0.5, 0.289), ("NORMAL", f32(3), f32(2), 3, 2)],
)
def test_rng(how, a, b, mean, deviation):
    args = [a, b, np.array([100_000])]
    text = one_op("rng", args, [np.empty(100_000, a.dtype)], f"rng_distribution = #stablehlo<rng_distribution {how}>")
    [got] = results_of(text, args, compiled=False)
    assert (got.mean(), got.std()) == pytest.approx((mean, deviation), abs=0.1)
