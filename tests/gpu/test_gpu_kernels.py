"""Each schedule of the cuda back end, judged by NumPy. Every case says which schedule it must reach."""

import random
import re

import ml_dtypes
import numpy as np
import pytest
from judge import judge
from random_programs import Program

import stridewise as sw
from stridewise.cli.check import ops
from stridewise.testing import every_layout

rng = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def whole(*shape, dtype=np.int32, high=100):
    return rng.integers(0, high, shape).astype(dtype)


def check(function, *args, reaches, rtol=0):
    compiled = sw.jit(function, strict=True, backend="cuda")
    assert re.search(reaches, report := compiled.explain(*args).details()), report
    judge(function, *args, compiled=compiled, rtol=rtol)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


# Pointwise


@pytest.mark.parametrize(("dtype", "lanes"), [("u1", 16), ("f2", 8), ("f4", 4), ("f8", 2)])
def test_aligned_arrays_go_16_bytes_at_a_time(dtype, lanes):
    compiled = sw.jit(lambda x, y: x * y + x, strict=True, backend="cuda")
    for n in (2, 15, 16, 17, 4099):
        x, y = whole(n, dtype=dtype, high=9), whole(n, dtype=dtype, high=9)
        np.testing.assert_array_equal(compiled(x, y), x * y + x)
    report = compiled.explain(x, y)
    assert f"a vector of {lanes}" in str(report) and re.search(r"ld\.global\.(v4\..32|v2\..64)", report.assembly())


def test_one_kernel_serves_all_sizes_and_scalars():
    compiled = sw.jit(lambda x, scale, shift: x * scale - shift, strict=True, backend="cuda")
    kernels = set()
    for n, scale in ((7, 0.5), (1000, -3.0), (4097, 1e9)):
        x, shift = floats(n), np.float16(n)
        np.testing.assert_array_equal(compiled(x, scale, shift), x * scale - shift)
        kernels.add(compiled.explain(x, scale, shift).assembly())
    assert len(kernels) == 1


def test_every_layout_in_and_out():
    def f(x, out):
        out[...] = x * 3 - x[::-1]
        return x.max(axis=0), x.argmin(axis=-1)

    for source, target in zip(every_layout(floats(37, 21)), list(every_layout(floats(37, 21)))[::-1]):
        judge(f, source.array, target.array, compiled=sw.jit(f, strict=True, backend="cuda"))


def test_a_plan_for_aligned_arrays_is_not_given_others():
    compiled, memory = sw.jit(lambda x: x + 1, strict=True, backend="cuda"), np.zeros(1000, np.uint8)
    for start in (0, 4, 1, 16):
        x = memory[start : start + 400].view(np.float32)
        np.testing.assert_array_equal(compiled(x), x + 1)


def test_overlapping_arguments_overlap_on_the_device():
    def f(a, b):
        a[1:] += a[:-1]
        a *= 2
        return b + 0

    ours, theirs = np.arange(900.0), np.arange(900.0)
    np.testing.assert_array_equal(sw.jit(f, strict=True, backend="cuda")(ours, ours[::-3]), f(theirs, theirs[::-3]))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_slow_paths_need_no_c_library(dtype):
    x = np.ldexp(floats(300, dtype=dtype), whole(300, high=np.finfo(dtype).maxexp - 3))
    y = floats(300, dtype=dtype)
    check(lambda x, y: (np.fmod(x, y), x % y), x, y, reaches="pointwise")
    for function in (np.sin, np.cos, np.tan):
        got = sw.jit(lambda x, f=function: f(x), strict=True, backend="cuda")(x)
        np.testing.assert_array_max_ulp(got, function(x.astype("f8")).astype(dtype), 4)


@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "tile"),
    [
        ((70, 45), (1, 0), "f8", "32 x 32"),
        ((130, 50), (1, 0), "i2", "64 x 64"),
        ((3, 33, 5, 65), (2, 0, 3, 1), "f2", "32 x 32"),
        ((2, 500, 3), (0, 2, 1), "u1", "4 x 256"),
        ((3, 700), (1, 0), "c8", "256 x 4"),
    ],
)
def test_transposes(shape, axes, dtype, tile):
    check(lambda x: np.ascontiguousarray(x + x), whole(*shape, dtype=dtype).transpose(axes), reaches=f"tiles of {tile}")


def test_a_stencil_goes_in_tiles_also_in_place():
    def f(u, total):
        total += u[:-2, 1:-1] - u[2:, 1:-1] * u[1:-1, 2:]

    check(f, floats(37, 150), floats(35, 148), reaches="tiles of 32 x 128")


# Folds


@pytest.mark.parametrize(
    ("shape", "axis", "reaches"),
    [
        ((300, 5), 1, "1 thread for"),
        ((33, 100), 1, "along rows, 8 threads"),
        ((9, 301), 1, "along rows, 32 threads"),
        ((3, 2052), 1, "along rows, 256 threads"),
        ((20_001,), 0, "along rows, 256 threads for each, in chunks"),
        ((50, 70), 0, "down columns, 8 threads"),
        ((701, 41), 0, "down columns, 8 threads for each, in chunks"),
        ((6001, 3), 0, "down columns, 64 threads for each, in chunks"),
        ((9, 5, 20), (0, 2), "32 threads"),
    ],
)
def test_reductions(shape, axis, reaches):
    x = whole(*shape, dtype=np.float32)
    x.flat[x.size // 2] = np.nan
    last = axis if isinstance(axis, int) else -1
    check(lambda x: (x.sum(axis), x.min(axis), x.argmax(last), (x > 98).any(axis)), x, reaches=reaches)


def test_a_sum_has_the_same_bits_at_any_address():
    compiled, x = sw.jit(lambda x: x.sum(1), strict=True, backend="cuda"), floats(5, 400) * 1e4 ** floats(5, 400)
    moved = np.zeros(2001, np.float32)[1:].reshape(5, 400)
    moved[...] = x
    assert compiled.explain(x).assembly() != compiled.explain(moved).assembly()
    assert compiled(x).tobytes() == compiled(moved).tobytes()


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((40, 24), 1), ((9, 301), 1), ((5, 3000), 1), ((1003,), 0), ((101, 40), 0), ((400, 256), 0), ((4, 6, 10), (1, 2))],
)
def test_a_normalisation_is_one_kernel_that_keeps_its_row(shape, axis):
    check(softmax, floats(*shape), axis, reaches="(?s)1 step.*kept in shared memory", rtol=1e-6)


def test_a_row_is_normalised_in_place():
    def centre(x):
        x -= x.max(axis=1, keepdims=True)

    for shape in ((9, 40), (9, 200), (3, 1100)):
        check(centre, floats(*shape), reaches="along rows")


def test_folds_inside_folds():
    def nearest(points, centres):
        return np.abs(points[:, None] - centres).sum(-1).argmin(1)

    check(nearest, whole(50, 3), whole(40, 3), reaches="(?s)1 step.*folds")


@pytest.mark.parametrize("dtype", ["f4", "f2", "i8", "u1"])
def test_scans_keep_their_order(dtype):
    x = floats(5, 101, dtype=dtype) if "f" in dtype else whole(5, 101, dtype=dtype)
    check(lambda x: (x.cumsum(1), np.maximum.accumulate(x, 1)), x, reaches="scans along rows, 32 threads")
    check(lambda x: x.T.copy().cumsum(0), x, reaches="scans")


def test_products_keep_their_order():
    check(lambda x: (x.prod(1), x.prod(0)), 1 + floats(20, 70) / 9, reaches="scans")


# Gathers and scatters


def test_rows_of_a_table_are_gathered_in_vectors():
    check(lambda table, ids: table[ids] * 2, floats(30, 64), whole(50, high=60) - 30, reaches="a vector of 4")


def test_a_bad_index_raises_and_leaves_earlier_writes():
    def f(x, ids):
        x += 1
        x[ids] = 0

    judge(f, floats(10), np.array([1, 10]), compiled=sw.jit(f, strict=True, backend="cuda"), raises=True)


@pytest.mark.parametrize("rest", [(), (5,)])
@pytest.mark.parametrize("count", [40, 1100])
def test_scatters_keep_their_order(count, rest):
    def f(last, sums, counts, ids, values):
        last[ids] = values
        np.add.at(sums, ids, values)
        np.add.at(counts, ids, 1)

    targets = floats(90, *rest), floats(90, *rest), whole(90, *rest)
    check(f, *targets, whole(count, high=90), floats(count, *rest), reaches="by owner" if count > 40 else "one warp")


def test_a_scatter_of_folds():
    def f(x, ids, rows):
        x[ids] = rows - rows.max(1, keepdims=True)

    check(f, floats(9, 20), whole(30, high=9), floats(30, 20), reaches="scatter")


# Products


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "f2", ml_dtypes.bfloat16, "f4", "f8"])
def test_products_of_every_real_dtype(dtype):
    high = 100 if np.dtype(dtype).kind in "iu" else 2
    a, b = whole(67, 19, dtype=dtype, high=high), whole(19, 70, dtype=dtype, high=high)
    check(lambda a, b: a @ b, a, b, reaches="tiles of 64 x 64")
    check(lambda a, b: a[:3] @ a.T, a, b, reaches="folds")
    check(lambda a, b: a @ b[:, 0], a, b, reaches="folds")


def test_int8_products_are_exact():
    a, b = np.full((9, 300), -128, np.int8), rng.choice(np.int8([-128, 127]), (300, 9))
    check(lambda a, b: a.astype(np.int32) @ b.astype(np.int32) + 1, a, b, reaches="(?s)1 step.*matmul in int32")


def test_batches_in_any_layout_with_an_epilogue():
    def f(a, b, bias):
        return np.maximum(a @ b + bias, 0)

    a, b = whole(20, 3, 33, dtype="f4").transpose(1, 0, 2), whole(3, 70, 33, dtype="f4").swapaxes(1, 2)
    check(f, a, b[:, ::-1], whole(70, dtype="f4") - 9e4, reaches="(?s)1 step.*matmul")


def test_large_tiles(monkeypatch):
    monkeypatch.setattr("stridewise.backends.cuda.matmul.LARGE", 1)
    check(lambda a, b: a.T @ b, whole(21, 130, dtype="f4"), whole(21, 259, dtype="f4"), reaches="128 x 128")


def test_a_deep_product_is_cut_in_chunks():
    check(lambda a: a.T @ a, whole(8201, 9, high=9), reaches="matmul.*in chunks")
    check(lambda a: a @ a, whole(9001, high=9), reaches="folds.*in chunks")


# Many at once


@pytest.mark.parametrize("op", ["add", "floor_divide", "tanh", "astype", "var", "nn.gelu"])
@pytest.mark.parametrize("dtype", ["i2", "f2", "f8"])
def test_a_share_of_the_check_command(op, dtype):
    finding = ops._examine("cuda", (op, np.dtype(dtype)))
    assert not finding.refusals["cuda"] and finding.faults and not any(finding.faults.values())


@pytest.mark.long
@pytest.mark.parametrize("seed", range(10, 30))
def test_random_programs(seed):
    Program(random.Random(seed)).check("cuda")
