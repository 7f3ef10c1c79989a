"""Each way of walking memory, at sizes that reach it: threads, chunks, tiles, unrolling, streaming.

Each case is judged on this machine, and asserts the schedule that it reaches on the one that `schedules` describes.
"""

import re
from functools import reduce

import numpy as np
import pytest
import scipy.special
from fenced_memory import fenced_allocations
from judge import judge
from schedules import code_of, schedule_of, scheduled, temporary_bytes, widest

import stridewise as sw

rng = np.random.default_rng(1)


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x):
    return (x - x.mean(axis=-1, keepdims=True)) / x.std(axis=-1, keepdims=True)


@pytest.mark.parametrize("function", [softmax, layer_norm])
@pytest.mark.parametrize(
    ("shape", "order", "first"),
    [
        ((7, 9), "C", "along"),
        ((7, 9), "F", "across"),
        ((20_000, 3), "C", "pointwise unrolled threads"),
        ((20_000, 3), "F", "pointwise unrolled"),
        ((40_000, 7), "C", "across narrow transposed threads"),
        ((40_000, 7), "F", "across narrow threads"),
        ((300, 1000), "C", "along threads"),
        ((300, 1000), "F", "across"),
        ((3, 70_000), "C", "along chunks threads"),
        ((3, 70_000), "F", "along chunks unrolled threads"),
        ((40, 40_000), "C", "along threads"),
        ((40, 40_000), "F", "across chunks threads"),
        ((9, 11, 130), "C", "along"),
        ((9, 11, 130), "F", "across"),
    ],
)
def test_row_kernels(function, shape, order, first):
    x = np.asarray(normal(*shape, dtype=np.float64), order=order)
    judge(function, x, rtol=1e-11)
    schedule = schedule_of(function, x)
    assert schedule.startswith(first)
    assert "|" not in schedule or order == "F" or "chunks" in first


def test_a_pass_keeps_what_is_costly_for_the_next():
    def exponentials(function):
        return code_of(function, normal(300, 1000)).count("llvm.fma")

    assert exponentials(softmax) == exponentials(lambda x: np.exp(x - x.max(axis=1, keepdims=True)).sum(axis=1)) > 0


@pytest.mark.parametrize(
    ("function", "dtype", "step", "lanes"),
    [
        (lambda x: x + x, "float32", 1, 4 * 8),
        (lambda x: x + x, "float64", 1, 4 * 4),
        (lambda x: np.sin(x) + x, "float32", 1, 4 * 8),
        (lambda x: reduce(lambda y, _: np.tan(y), range(8), x), "float32", 1, 2 * 8),
        (lambda x: reduce(lambda y, _: y * x + 1, range(20), x), "float32", 1, 2 * 8),
        (lambda x: reduce(lambda y, _: y * x + 1, range(80), x), "float32", 1, 8),
        (lambda x: x + x, "float32", 9, 8),
    ],
)
def test_cheap_loops_take_several_vectors_at_a_time(function, dtype, step, lanes):
    assert widest("fadd", function, np.ones(9000, dtype)[::step]) == lanes


@pytest.mark.parametrize("name", ["sum", "prod", "min", "max", "mean", "var", "std", "any", "all", "argmin", "argmax"])
@pytest.mark.parametrize("shape", [(5, 6, 7), (3000, 3, 20)])
def test_reductions_over_any_axes(name, shape):
    x = 1 + normal(*shape, dtype=np.float64) / 1000
    x = x > 0.9965 if name in ("any", "all") else x
    axes = [None, 0, 1, -1] + [(0, 1), (0, 2), (2, 1), ()] * (not name.startswith("arg"))
    judge(lambda x: [getattr(x, name)(axis=axis, keepdims=axis == 1) for axis in axes], x, rtol=1e-10)
    judge(lambda x: [getattr(np, name)(x, axis) for axis in axes], x.transpose(1, 2, 0)[:, ::-1], rtol=1e-10)


@pytest.mark.parametrize(
    ("shape", "axis"), [((8, 16, 88, 88), (0, 2, 3)), ((6, 40_000), 1), ((5, 6, 9000), (0, 2)), ((900, 300), 0)]
)
def test_a_fold_inside_a_split_one_sees_all_of_its_axis(shape, axis):
    x = normal(*shape, dtype=np.float64) + 3
    for f in (
        lambda x: x.var(axis),
        lambda x: np.exp(x - x.max(axis, keepdims=True)).sum(axis),
        lambda x: (x > x.mean(axis, keepdims=True)).sum(axis) + x.min(axis),
    ):
        judge(f, x, rtol=1e-10)
        assert "chunks" in schedule_of(f, x)


@pytest.mark.parametrize("width", [2, 7, 100])
def test_negative_zeros_sum_as_in_numpy(width):
    judge(lambda x: (x.sum(axis=0), x.sum(axis=1)), np.full((20_000, width), -0.0))


def test_options_of_reductions():
    def f(x, out):
        x.sum(axis=0, out=out)
        return x.sum(where=x > 0), x.max(axis=1, initial=1), x.var(ddof=1), x.sum(dtype="f4"), (x > 0).mean(axis=0)

    judge(f, normal(30, 20, dtype=np.float64), np.zeros(20), rtol=1e-5)


@pytest.mark.parametrize("shape", [(500_009,), (900, 700), (60_000, 5), (3, 150_001)])
def test_no_sum_depends_on_the_number_of_threads(shape):
    f = sw.jit(lambda x: [x.sum(), x.sum(axis=0), x.var(axis=-1), x[None] @ x[None].swapaxes(-1, -2)[..., :3]
                          if x.ndim == 2 else x @ x], strict=True)  # fmt: skip
    x, before, seen = normal(*shape, dtype=np.float64), sw.get_num_threads(), set()
    try:
        for threads in (1, 2, 3, 7):
            sw.set_num_threads(threads)
            seen.add(b"".join(result.tobytes() for result in f(x)))
    finally:
        sw.set_num_threads(before)
    assert len(seen) == 1
    assert "chunks" in schedule_of(f.__wrapped__, x)


@pytest.mark.parametrize("shape", [(211, 301), (5, 83, 403), (1500, 1100)])
def test_the_kernels_of_a_plan_are_cut_in_equal_shares(shape, monkeypatch):
    def sweep(u):
        u[1:-1] = (u[2:] + u[:-2]) / u.std(axis=-1, keepdims=True)[1:-1]
        return u - u.mean(axis=0)

    u, seen = normal(*shape), set()
    for cores in (1, 2, 3, 16):
        monkeypatch.setenv("STRIDEWISE_NUM_THREADS", str(cores))
        compiled = sw.jit(sweep, strict=True)
        judge(sweep, u, compiled=compiled, rtol=1e-5)
        seen.add(compiled(u.copy()).tobytes())
        if cores == 2:
            counts = [int(count) for count in re.findall(r"pointwise.* (\d+) tasks?", str(compiled.explain(u)))]
            assert counts
            assert all(count % 2 == 0 for count in counts)
    assert len(seen) == 1


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "float32", ">f4", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(5, 70), (67, 63), (600, 1100)])
def test_transposes(dtype, shape):
    x = rng.integers(0, 100, shape).astype(dtype)
    judge(lambda x, y: (np.ascontiguousarray(x.T), y + x.T), x, np.ones(shape[::-1], dtype))
    assert "transposed" in schedule_of(lambda x, y: y + x.T, x, np.ones(shape[::-1], dtype))


@pytest.mark.parametrize("channels", [2, 3, 4, 5])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_short_inner_axes(channels, dtype):
    def f(pixels, planes, gains):
        interleaved = np.ascontiguousarray(planes.transpose(1, 2, 0))
        return pixels * gains, np.ascontiguousarray(pixels.transpose(2, 0, 1)), interleaved, pixels.argmax(axis=-1)

    pixels = rng.integers(0, 50, (131, 149, channels)).astype(dtype)
    judge(f, pixels, pixels.transpose(2, 0, 1).copy(), gains := np.arange(channels).astype(dtype))
    assert ("unrolled" if channels <= 4 else "narrow") in schedule_of(np.multiply, pixels, gains)


@pytest.mark.parametrize("width", [5, 6, 11, 16, 17, 23, 40, 41])
@pytest.mark.parametrize("dtype", ["uint8", "float32", ">f8"])
def test_narrow_rows(width, dtype):
    def f(x, planes, gains):
        x -= x.min(axis=-1, keepdims=True)
        return x * gains, x.argmax(axis=-1), x.sum(axis=0), x > x.mean(axis=-1, keepdims=True), planes.T.copy()

    x = rng.integers(0, 50, (7001, width + 2)).astype(dtype)
    judge(f, x[:, 1:-1], x.T[:width].copy(), np.arange(width).astype(dtype))
    assert schedule_of(lambda x: x.max(axis=-1), x[:, 1:-1]).startswith("across narrow" if width <= 40 else "along")


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("n", [2, 63, 300, 70_001])
def test_the_first_extreme_is_found(dtype, n):
    f = sw.jit(lambda x: (x.argmax(axis=-1), x.argmin(axis=-1), x.argmax()), strict=True)
    ends = (
        [0, 1] if dtype == "bool" else [-np.inf, np.inf] if "f" in dtype else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    )
    rows = [rng.integers(-9, 9, n), np.arange(n) % 2048, -np.arange(n) % 2048, *(np.full(n, end) for end in ends)]
    x = np.array([row.astype(dtype) for row in rows * 2])
    if "f" in dtype:
        x[5:, [n // 2, n - 1]] = np.nan
    judge(f.__wrapped__, x, compiled=f)


@pytest.mark.parametrize("place", [0, 70, 99_999, None])
def test_any_and_all_stop_early_but_not_too_early(place):
    x = np.arange(100_000) == place
    judge(lambda x, y: (x.any(), y.all(), x.reshape(100, -1).any(axis=1)), x, ~x)


@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
def test_scans_down_wide_rows(name):
    judge(lambda x: getattr(x, name)(axis=0), x := 1 + normal(9, 1003) / 100)
    assert schedule_of(lambda x: getattr(x, name)(axis=0), x).startswith("across")


@pytest.mark.parametrize(
    ("width", "schedule"),
    [(3, "across unrolled threads"), (8, "across narrow transposed threads"), (50, "along threads")],
)
def test_nested_reductions(width, schedule):
    def f(points, centres):
        distances = np.sqrt(((points[:, None, :] - centres[None]) ** 2).sum(axis=-1))
        return distances.min(axis=1)

    judge(f, normal(1500, width), normal(77, width), rtol=1e-5)
    assert schedule_of(f, normal(1500, width), normal(77, width)) == schedule
    judge(lambda p, c: softmax(-((p[:, None] - c) ** 2).sum(axis=-1)), normal(99, width), normal(77, width), rtol=1e-4)


@pytest.mark.parametrize("n", [20_000, 120_999, 300_000])
def test_a_long_inner_product(n):
    def f(x):
        return (x > 1).astype(np.float32) @ (x > 0).astype(np.float32).T

    judge(f, normal(1, n))
    assert schedule_of(f, normal(1, n)).startswith("along chunks")


def test_results_too_large_for_the_caches():
    def f(u):
        return u[1:, 1:] - u[:-1, :-1]

    judge(f, u := normal(1500, 2047, dtype=np.float64))
    assert schedule_of(f, u) == "pointwise streamed threads"
    assert "nontemporal" in code_of(f, u)
    assert schedule_of(f, u[:150]) == "pointwise threads"


def test_scipy_ufuncs():
    judge(lambda x: (scipy.special.erf(x), scipy.special.expit(x)), normal(1001), rtol=1e-6)


@pytest.mark.parametrize("shape", [(3, 5), (64, 48), (40_000, 3)])
def test_static_sizes(shape):
    judge(softmax, normal(*shape), compiled=sw.jit(softmax, strict=True, static_sizes=True), rtol=1e-5)


@pytest.mark.parametrize("function", [lambda x, y: x + y, lambda x, y: x.sum(axis=0) + y.max(axis=0)])
def test_code_does_not_grow_with_a_constant_step(function):
    x, compiled = normal(3, 200_000)[:, ::2000], sw.jit(function, strict=True, static_sizes=True)
    assert compiled.explain(x, x[::-1]).llvm().count("llvm.prefetch") < 500
    judge(function, x, x[::-1], compiled=compiled, rtol=1e-6)


def test_a_long_chain_is_cut_into_kernels():
    def f(x):
        for i in range(400):
            x = x * 0.99 + i
        return x

    before = sw.stats().compiles + sw.stats().disk_hits
    judge(f, normal(100))
    assert sw.stats().compiles + sw.stats().disk_hits - before <= 12


def adam(p, g, m, v):
    m *= 0.9
    m += 0.1 * g
    v *= 0.999
    v += 0.001 * g * g
    p -= 1e-3 * m / (np.sqrt(abs(v)) + 1e-8)


def cross(p, g, m, v):
    a, b = p[:, :3], g[:, :3]
    return np.stack([a[:, i - 2] * b[:, i - 1] - a[:, i - 1] * b[:, i - 2] for i in range(3)], axis=-1)


def pairs(p, g, m, v):
    m[:, 0], m[:, 2] = p[:, 0] - p[:, 1], p[:, 2] + p[:, 3]
    m[:, 1], m[:, 3] = p[:, 0] * v[:, 3], m[:, 2] + m[:, 0]


def leapfrog(p, g, m, v):
    p += v * 0.5
    v -= p * g


@pytest.mark.parametrize("function", [adam, cross, pairs, leapfrog])
def test_consecutive_updates_share_a_kernel(function):
    arrays = normal(4, 33_001, 4)
    judge(function, *arrays)
    assert "1 step," in str(sw.jit(function).explain(*arrays))


@pytest.mark.parametrize(
    "source",
    [
        "a[1:] = b[1:] * 2; b[1:] = a[:-1]",
        "b[1:] = a[:-1]; a[1:] = 0",
        "a[1:] = 1; a[:-1] = b[1:]",
        "a = a.reshape(-1, 2); a[:, 0] = a[:, 1]; a[:, 1] = a[:, 0] + a[:, 1]",
        "a[1:] += a[:-1]; b[1:] = a[1:]",
        "t = a + 1; a[:] = b; b[:] = t",
        "a += 1; b[:] = a[::-1]",
        "a += b; b += a.max()",
    ],
)
@pytest.mark.parametrize("shift", [None, 0, 1])
def test_updates_that_depend_on_each_other(source, shift):
    exec(f"def f(a, b): {source}", namespace := {})
    ours, theirs = (np.arange(160_000.0) % 97 for _ in range(2))
    start = 80_000 if shift is None else shift
    for f, x in (sw.jit(namespace["f"], strict=True), ours), (namespace["f"], theirs):
        f(x[:80_000], x[start : start + 80_000])
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("step", [-1, 2, -3])
def test_transposes_of_stepped_rows(step):
    judge(lambda x: np.ascontiguousarray(x.T), x := normal(301, 777)[:, ::step])
    assert schedule_of(lambda x: np.ascontiguousarray(x.T), x) == "pointwise transposed threads"


@pytest.mark.parametrize("threshold", [-9, 0, 3, 9])
def test_a_costly_side_of_a_choice(threshold):
    def f(x, t):
        y = np.where(x > t, np.sin(np.where(x < 3.1, x, np.tan(x))) * x, np.arctan(x))
        return y, np.where(x[:, :1] > t, np.cos(x), 0).sum(axis=0)

    judge(f, normal(300, 301, dtype=np.float64), threshold, rtol=1e-12)


def test_a_scan_goes_straight_into_its_result():
    def f(x):
        y = x.cumsum(axis=1)
        z = y.copy()
        z[0] = 0
        return y, z, x.cumsum(axis=0)

    judge(f, x := normal(30, 40).T)
    assert "1 step," in str(sw.jit(lambda x: x.cumsum(axis=0)).explain(x))


@pytest.mark.parametrize("shape", [(1280, 257), (1281, 257), (70, 2000), (5, 70_000)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_passes_down_columns(shape, dtype):
    def f(x, y):
        e = np.exp(x - (x + y).max(axis=0))
        return e / e.sum(axis=0)

    x = normal(*shape, dtype=dtype)
    judge(f, x, np.asfortranarray(x), rtol=1e-5)
    schedule = schedule_of(f, x, np.asfortranarray(x))
    assert re.fullmatch("across( narrow)? transposed threads", schedule) if shape[0] <= 1280 else "chunks" in schedule


def test_softmax_of_a_stepped_transpose_is_one_kernel():
    def softmax(x):
        e = np.exp(x - x.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    assert "1 step," in str(sw.jit(softmax).explain(normal(1000, 2000)[:, ::2].T))


@pytest.mark.parametrize("shape", [(4, 40_000), (5, 40_001), (4, 120_001), (4, 240_000), (4, 240_001), (3, 40_000)])
def test_passes_along_long_rows(shape):
    def f(x):
        e = np.exp(x - x.max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True)

    judge(f, x := normal(shape[0], 2 * shape[1])[:, ::2], rtol=1e-5)
    is_kept = shape[0] >= 4 and shape[1] <= 240_000
    assert schedule_of(f, x) == "along threads" if is_kept else schedule_of(f, x).startswith("along chunks")


@pytest.mark.parametrize("share", [0, 0.1, 1])
@pytest.mark.parametrize("shape", [(50, 70), (3000, 5), (3000, 70)])
def test_rows_that_a_mask_leaves_out(shape, share):
    def f(a, mask):
        total, peak = a[mask].sum(axis=0), np.where(mask[:, None], a, -np.inf).max(axis=0)
        spoilt = np.where(mask[:, None], a, 1).sum(axis=0)
        a[mask] *= 3
        return total, peak, spoilt

    mask = np.random.default_rng(0).random(shape[0]) < share
    for order in "CF":
        judge(f, np.rint(9 * normal(*shape)).copy(order), mask)


@pytest.mark.parametrize("shape", [(2, 2), (7, 33), (3000, 12), (3, 70_001)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_rolls_are_read_where_they_lie(shape, dtype):
    def f(x, shift):
        near = np.roll(x, 1, 0) + np.roll(x, -1, 1) + np.roll(x, (1, shift), (0, 1))
        sums = (np.roll(x, shift, 1) * x).sum(axis=1), np.roll(x, 1, 1).max(axis=0), np.roll(x, 5)[::-1].argmax()
        x[:] = np.roll(np.roll(x, 1, 1), shift, 1)
        return near, sums

    x = np.random.default_rng(0).integers(0, 99, shape).astype(dtype)
    for shift in 1, -37:
        judge(f, x.copy(), shift)
    judge(f, x.T, 3)


def test_a_periodic_stencil_is_one_kernel():
    laplacian = sw.jit(lambda u: sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u)
    assert "1 step," in str(laplacian.explain(normal(300, 300)))


def test_a_stencil_over_whole_rows_leaves_prefetching_to_the_hardware():
    def stencil(u):
        return u[:-2, 1:-1] + u[1:-1, 2:] + u[2:, 1:-1]

    compiled, u = sw.jit(stencil, strict=True), normal(1500, 3000)
    assert "llvm.prefetch" not in compiled.explain(u).llvm()
    assert "llvm.prefetch" in compiled.explain(u[:, :1500]).llvm()
    judge(stencil, u, compiled=compiled)


def test_the_sums_of_many_arrays_add_up_their_sizes():
    judge(lambda arrays: max(x.sum() for x in arrays), [np.arange(k, k + 40) for k in range(20)])


GATHERS = {
    "rows": lambda table, ids: table[ids] * 2,
    "products": lambda table, ids: (table[ids] * table[ids[::-1] - 1]).sum(axis=1),
    "bag": lambda table, ids: table[ids].sum(axis=0),
    "chunks": lambda table, ids: table[ids].max(),
}


@pytest.mark.parametrize("width", [17, 70])
@pytest.mark.parametrize("name", GATHERS)
def test_gathered_rows_are_prefetched_by_indices_that_exist(name, width):
    table = rng.integers(-9, 9, (20_000, width)).astype(np.float32)
    compiled = sw.jit(GATHERS[name], strict=True)
    with fenced_allocations():
        ids = rng.integers(0, len(table), 5003).copy()
    judge(GATHERS[name], table, ids, compiled=compiled)
    np.testing.assert_array_equal(compiled(table, ids), GATHERS[name](table, ids))  # past the last index is a fence
    jobs = scheduled(GATHERS[name], table, ids).jobs.values()
    assert any(job.schedule.misses is not None for job in jobs)


@pytest.mark.parametrize("width", [5, 9, 33])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.complex128])
def test_the_end_of_a_narrow_row_runs_on_only_into_rows_that_are_still_to_come(width, dtype):
    def anew(x, row, out):
        return x - row

    def into_a_part(x, row, out):
        out[1:-1] = x[2:] - row

    def into_columns(x, row, out):
        out[:, 1:] = x[:, 1:] - row[1:]

    def in_place(x, row, out):
        x -= row

    args = [rng.integers(0, 99, shape).astype(dtype) for shape in ((9001, width), width, (9001, width))]
    for function in anew, into_a_part, into_columns, in_place:
        judge(function, *args)
    overruns = [job.schedule.overruns for f in (anew, in_place) for job in scheduled(f, *args).jobs.values()]
    assert overruns == [True, False]


def test_columns_are_picked_from_a_few_rows_at_a_time():
    def pick(x, ids):
        return x[:, ids] * 2

    args = normal(203, 300), rng.integers(-300, 300, 4100)
    judge(pick, *args)
    assert [*scheduled(pick, *args).jobs.values()][-1].schedule.tiling.down


def test_an_update_of_gathered_rows_stages_its_values_but_not_its_indices():
    def step(table, ids, change):
        table[ids] -= change

    def follow(table, ids, change):
        ids[ids] = 0

    args = normal(500, 70), rng.integers(0, 500, 900), normal(900, 70)
    judge(step, *args)
    judge(follow, *args)
    assert temporary_bytes(step, *args) < 1.1 * args[2].nbytes


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: (x.argmax(axis=1) == 3).mean(), (40_003, 10)),
        (lambda x: np.abs(x - x.max(axis=1, keepdims=True)).sum(axis=1).max(), (40_003, 7)),
        (lambda x: (np.abs(x[:, None] - x).sum(axis=2) < 20).sum(), (301, 6)),
        (lambda x: np.abs(x[:, None] - x[::2] - 1).sum(axis=2).min(axis=1).max(), (401, 8)),
        (lambda x: (x * x).sum(axis=2).argmin(axis=1), (5, 33_001, 6)),
        (lambda x: (x / 64 + 1).prod(axis=1), (333, 201)),
        (lambda x: (x / 64 + 1).prod(axis=-1), (7, 1001, 9)),
    ],
)
def test_short_folds_inside_long_ones_and_products_in_order_run_across_rows(function, shape):
    x = rng.integers(-9, 9, shape).astype(np.float32)
    judge(function, x)
    assert any(job.schedule.kernel.across is not None for job in scheduled(function, x).jobs.values())


def test_the_rows_under_a_short_total_are_shared_out():
    def largest_row(x):
        return np.abs(x).sum(axis=1).max()

    x = rng.integers(-9, 9, (900, 700)).astype(np.float32)
    judge(largest_row, x)
    outcome = scheduled(largest_row, x)
    assert max(outcome.plan.guards.value(job.tasks) for job in outcome.jobs.values()) >= 4


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.complex128])
@pytest.mark.parametrize("shape", [(20_001, 2), (7, 3001, 3)])
def test_a_scan_down_a_few_columns_has_a_chain_for_each(shape, dtype):
    def walk(steps):
        return steps.cumsum(axis=-2)

    judge(walk, steps := rng.integers(0, 9, shape).astype(dtype))
    [job] = scheduled(walk, steps).jobs.values()
    assert job.schedule.kernel.across is None and len(job.schedule.kernel.folds) >= shape[-1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, ids: np.exp(x).cumsum(axis=2),
        lambda x, ids: x.std(axis=1).cumsum(axis=1),
        lambda x, ids: (t := x.sum(axis=1)) / t.sum(axis=1, keepdims=True),
        lambda x, ids: x.max(axis=1)[:, ids],
    ],
)
def test_what_would_lose_its_vectors_inside_a_fold_or_a_gather_is_stored(function):
    x, ids = rng.random((50, 10, 300)), rng.integers(0, 256, 300, np.uint8)
    judge(function, x, ids, rtol=1e-12)
    assert len(scheduled(function, x, ids).jobs) > 1


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float64])
@pytest.mark.parametrize("shape", [(9001, 6), (70, 51, 5, 2)])
def test_narrow_rows_roll_as_one_run(shape, dtype):
    def change(x, shift):
        return np.roll(x, shift, x.ndim // 4) - x

    def twice(x, shift):
        return np.roll(np.roll(x, shift, x.ndim // 4), 1, -1) * x[0]

    x, compiled = rng.integers(0, 99, shape).astype(dtype), sw.jit(change, strict=True)
    for shift in -1, 0, 3, 9002:
        judge(change, x, shift, compiled=compiled)
    judge(twice, x, 2)
    [job] = scheduled(change, x, 1).jobs.values()
    assert not job.schedule.kernel.narrow


def test_a_costly_factor_of_each_row_is_stored_only_if_the_rows_are_short():
    def weigh(x, w):
        return x * np.exp(w)[:, None]

    for width, kernels in (8, 2), (800, 1):
        judge(weigh, *(args := (normal(5000, width), normal(5000))), rtol=1e-6)
        assert len(scheduled(weigh, *args).jobs) == kernels


def test_a_loop_earns_a_kernel_for_short_rows_sooner_than_one_call_does():
    def once(points):
        return ((points - points[0]) ** 2).sum(axis=1)

    def often(points, turns):
        nearest = once(points)
        for turn in range(turns):
            nearest = np.minimum(nearest, ((points - points[turn]) ** 2).sum(axis=1))
        return nearest

    judge(often, points := rng.integers(0, 99, (1000, 3)), 7)
    *jobs, _ = scheduled(often, points, 7).jobs.values()
    kernels = [job.schedule.kernel for job in jobs]
    assert [any(fold.loops for fold in kernel.folds.values()) for kernel in kernels if kernel.folds] == [True, False]
