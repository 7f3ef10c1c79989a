"""Idioms that a naive schedule makes slower than NumPy: each gives NumPy's answer, by the schedule that avoids that."""

import itertools
import re
import sys
import tracemalloc

import numpy as np
import pytest
from judge import judge
from numpy.lib.stride_tricks import sliding_window_view as windows
from schedules import code_of, schedule_of, scheduled, temporary_bytes, widest

import stridewise as sw
from stridewise.backends.cpu import zeros
from stridewise.runtime import memory
from stridewise.symbolic import sizes

rng = np.random.default_rng(2)


def test_a_table_is_computed_once_if_it_is_read_often():
    def f(table, ids):
        return np.exp(table)[ids]

    small, large = rng.random(256), rng.random(100_000)
    for table, count, is_stored in (small, 100_000, True), (small, 10, False), (large, 1000, False):
        judge(f, table, ids := rng.integers(0, 256, count), rtol=1e-14)
        assert (temporary_bytes(f, table, ids) >= table.nbytes) == is_stored


@pytest.mark.parametrize(("function", "is_stored"), [(np.sin, True), (np.negative, False)])
def test_windows_share_what_is_costly(function, is_stored):
    def f(x):
        return windows(function(x), 5).sum(axis=1)

    judge(f, x := rng.random(20_000), rtol=1e-14)
    assert (temporary_bytes(f, x) >= x.nbytes) == is_stored


@pytest.mark.parametrize("place", [0, 5, -1, 1234])
def test_one_element_of_a_flattened_array_needs_no_copy(place):
    def f(a, i):
        return a.T.flat[i] + a[::2].ravel()[7]

    judge(f, a := rng.random((30, 40, 5)), place)
    assert temporary_bytes(f, a, place) == 0


@pytest.mark.parametrize("n", [5, 256, 70_001])
def test_the_first_hit_ends_a_search_of_bools(n):
    def f(mask):
        return mask.argmax(axis=-1), mask.argmin(axis=-1), mask[1].argmax(), mask[-1].argmin(), mask[0].any()

    hits = np.array([np.arange(n) >= first for first in (n, n - 1, n // 2, 3, 0)])
    for mask in hits, ~hits, hits[:, ::-1], (hits * np.uint8(2)).view(bool):
        judge(f, mask)
    assert schedule_of(np.argmax, hits[0]) == schedule_of(np.all, hits[0]) == "along"


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "uint16", "int16"])
@pytest.mark.parametrize("shape", [(700, 1031), (20_000, 70, 3)])
def test_small_integers_are_summed_without_wrapping(dtype, shape):
    f = lambda x: (x.sum(), x.sum(axis=0), x.sum(axis=(-2, -1)), x.mean(axis=1), x.sum(dtype="u2"))  # noqa: E731
    ends = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = np.full(shape, max(ends, key=abs), dtype)
    x[::7, ::5] = min(ends, key=abs)
    judge(f, x[:700])


def test_bools_are_counted_a_vector_of_bytes_at_a_time():
    assert widest("add", np.count_nonzero, np.ones(1000, bool)) == 2 * 32


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_division_by_one_number(dtype):
    def f(x, d):
        return x // d[:, None], x % d[:, None], x // 7, x % 100

    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = [n for base in (low, 0, high // 2, high // 3, high) for n in range(base - 3, base + 4) if low <= n <= high]
    x = rng.integers(low, high, 200, dtype)
    x = np.concatenate([np.array(edges, dtype), x >> rng.integers(0, 8 * x.itemsize, 200, dtype)])
    judge(f, x, x[:100])
    assert "div <" not in code_of(lambda x: x // x[0], x)


def test_bools_stay_in_vectors_down_columns():
    def f(mask):
        return mask.any(axis=0), mask.all(axis=0)

    judge(f, mask := rng.random((300, 517)) < 0.005)
    judge(f, ~mask)
    assert not re.search(r"alloca <(64|128) x i1>", code_of(f, mask))


def test_a_long_formula_is_one_kernel_and_a_long_iteration_is_cut():
    scales = tuple(1 + i / 50 for i in range(60))

    def formula(x):
        parts = [x * scale + 1 for scale in scales]
        for a, b in zip(parts, reversed(parts)):
            x = x * 0.5 + a * b
        return x - sum(parts)

    def iteration(x):
        for _ in range(60):
            x = (((x * 0.5 + 1) * 0.5 + 2) * 0.5 + 3) * 0.5 + 4
            x = x * 0.5 + 5
        return x

    for function in formula, iteration:
        judge(function, x := rng.random(2000))
    assert temporary_bytes(formula, x) == 0 < temporary_bytes(iteration, x)


def test_many_short_axes():
    axes = tuple(rng.permutation(16).tolist())
    judge(lambda x: x.transpose(axes).copy() + 1, rng.random((2,) * 16))


def test_the_offsets_of_many_parts_are_short_sums():
    compiled = sw.jit(lambda parts: np.concatenate(parts), strict=True)
    for _ in range(2):
        parts = [rng.random(n) for n in rng.integers(2, 9, 110)]
        np.testing.assert_array_equal(compiled(parts), np.concatenate(parts))
    jobs = compiled.explain(parts)._outcome.jobs.values()
    assert max(len(sizes.terms_of(arg)) for job in jobs for arg in job.args) < 60


SHIFTS = {
    "left": (np.s_[:-1], np.s_[1:]),
    "right": (np.s_[3:], np.s_[:-3]),
    "rows down": (np.s_[1:, :], np.s_[:-1, :]),
    "columns right": (np.s_[:, 1:], np.s_[:, :-1]),
    "diagonally": (np.s_[:-1, 2:], np.s_[1:, :-2]),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
@pytest.mark.parametrize("name", SHIFTS)
def test_a_shift_is_one_move(name, dtype):
    target, source = SHIFTS[name]

    def shift(x):
        x[target] = x[source]

    compiled = sw.jit(shift, strict=True)
    for shape in (7, 9), (150, 701):
        x = rng.integers(0, 256, shape).astype(dtype)
        judge(shift, x := x if isinstance(target, tuple) else x.ravel(), compiled=compiled)
    assert temporary_bytes(shift, x) == 0


def test_a_shift_of_a_reversed_or_transposed_view():
    def shift(x):
        x[1:] = x[:-1]
        x[:, :-1] = x[:, 1:]

    a = rng.random((70, 90))
    for x in a[::-1], a.T, a[:, ::-2]:
        judge(shift, x)


def test_a_few_flat_elements_are_not_found_by_a_copy():
    def f(a):
        return a.T.flat[3:90:7], a.T.flat[-2:-9:-1], a.T.flat[5:5]

    judge(f, a := rng.random((30, 7, 40)))
    assert temporary_bytes(f, a) < a.nbytes // 10


def test_short_loops_are_unrolled_until_a_long_one_is_innermost():
    image = rng.integers(0, 256, (90, 101, 3), np.uint8)
    for function in (lambda x: x.repeat(2, axis=1)), (lambda x: np.correlate(x.ravel() * 1.0, x[0, :7, 0] * 1.0)):
        judge(function, image)
        assert "pointwise unrolled" in schedule_of(function, image)


@pytest.mark.parametrize(("dtype", "depth"), [(np.float32, 7), (np.float32, 16), (np.float64, 8), (np.int16, 21)])
def test_a_tall_matrix_times_a_vector(dtype, depth):
    def f(a, x):
        return a @ x + 1, a[:-1].reshape(3, -1, depth)[:, 1:] @ x

    a = rng.integers(-9, 9, (6001, depth)).astype(dtype)
    judge(f, a, a[0])
    assert any("short dot products" in str(job.schedule) for job in scheduled(f, a, a[0]).jobs.values())


def test_clipped_and_wrapped_indices_need_no_check():
    def f(table, ids):
        return np.take(table, ids, mode="clip") + np.take(table, ids, mode="wrap")

    judge(f, *(args := (rng.random(9), rng.integers(-30, 30, 50))))
    assert len(scheduled(f, *args).plan.steps) == 1


@pytest.mark.parametrize("share", [0, 0.02, 0.7])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_columns_that_a_mask_leaves_out_are_skipped(share, dtype):
    def f(a, mask, level):
        a[..., mask] = 1
        a[1:, :, level > 1 - share] += 2

    compiled = sw.jit(f, strict=True)
    for shape in (3, 5, 7), (3, 90, 333):
        a, level = rng.integers(0, 99, shape).astype(dtype), rng.random(shape[-1])
        judge(f, a, level < share, level, compiled=compiled)
    assert "<64 x i1>" in code_of(f, a, level < share, level)


@pytest.mark.parametrize("share", [0, 0.02, 0.7])
def test_a_fold_skips_the_columns_that_a_mask_leaves_out(share):
    def f(a, mask):
        return a[:, mask].sum(), a[1:, mask].max(initial=-1)

    for shape in (5, 7), (400, 333):
        judge(f, a := rng.integers(0, 99, shape), mask := rng.random(shape[-1]) < share)
    assert "<64 x i1>" in code_of(lambda a, mask: a[:, mask].sum(), a[:20], mask)
    assert "gather" in str(sw.jit(f).explain(a, mask))


def test_a_plan_for_a_small_update_is_not_kept_for_a_large_one():
    @sw.jit(strict=True)
    def eliminate(a):
        a -= np.outer(a[:, 0], a[0])

    eliminate(np.ones((5, 5)))
    a = np.ones((1000, 1000))
    tracemalloc.start()
    eliminate(a)
    tracemalloc.reset_peak()
    eliminate(a)
    peak = tracemalloc.get_traced_memory()[1] - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert peak < a.nbytes // 4


@pytest.mark.filterwarnings("ignore:.*gammaln")
@pytest.mark.parametrize("shape", [(6,), (50, 70)])
@pytest.mark.parametrize("share", [0.2, 0.9])
def test_a_library_call_gets_the_elements_that_the_plain_function_gives_it(shape, share):
    special = pytest.importorskip("scipy.special")

    def selected(x):
        x = x.copy()
        x[x > 0] = special.gammaln(x[x > 0])
        return x

    def whole(x):
        return np.where(x > 0, special.gammaln(x), x)

    x = (rng.random(shape) < share) * 3.5
    x.flat[0] = 0  # a pole
    with special.errstate(all="raise"):
        np.testing.assert_array_equal(sw.jit(selected)(x), selected(x))
        with pytest.raises(special.SpecialFunctionError):
            sw.jit(whole)(x)


def test_gathered_rows_are_summed_across():
    def f(a, rows):
        return a[rows].sum(axis=0)

    judge(f, *(args := (rng.integers(0, 99, (90, 301)), rng.integers(-90, 90, 77))))
    assert schedule_of(f, *args).endswith("across")


def test_an_update_by_its_own_row_and_column_stages_only_those():
    def eliminate(a):
        a[1:] -= np.outer(a[1:, 0] / a[0, 0], a[0] + a[2])

    judge(eliminate, a := rng.random((90, 70)))
    assert temporary_bytes(eliminate, a) < a.nbytes / 10


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("divisor", [1, 3, 10, 255, 256, 32767, 65535, 65537, -255, 127.5, 0])
def test_integers_over_a_constant_have_the_bits_of_a_division(dtype, divisor):
    f = eval(f"lambda x: x.astype(dtype) / {divisor}", {"dtype": dtype})
    x = np.concatenate([np.arange(-70_000, 70_000), rng.integers(-(2**63), 2**63, 100_000) >> np.arange(100_000) % 48])
    with np.errstate(all="ignore"):
        assert sw.jit(f, strict=True)(x)[x != 0].tobytes() == f(x)[x != 0].tobytes()
        assert divisor == 0 or sw.jit(f, strict=True)(x * 0).tobytes() == f(x * 0).tobytes()
    assert ("fdiv" not in code_of(f, x)) == (divisor in range(1, 1 << 16))


@pytest.mark.parametrize("search", [np.argmax, np.argmin])
@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f4", "f8"])
def test_a_search_down_columns_keeps_the_first_of_equals(search, dtype):
    extremes = [-np.inf, np.inf, np.nan] if dtype[0] == "f" else [0, 1]
    x = rng.choice([0, 1, *extremes], (70, 90), p=[0.49, 0.48, *[0.03 / len(extremes)] * len(extremes)]).astype(dtype)
    x[:, : len(extremes)] = extremes
    x[:40, -len(extremes) :] = extremes
    judge(lambda x: search(x, axis=0), x)
    assert "across" in schedule_of(lambda x: search(x, axis=0), x)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_vectors_that_a_mask_leaves_out_are_not_read(share):
    def clear(x, mask):
        x[mask] = 0

    def clamp(x, mask):
        x[x < 0.5] = 0

    def total(x, mask):
        return x[mask].sum()

    x, mask = rng.random(1003), rng.random(1003) < share
    for function, skips in (clear, True), (total, True), (clamp, False):
        judge(function, x, mask, rtol=1e-13)
        assert ("reduce.or" in code_of(function, x, mask)) == skips


@pytest.mark.parametrize("step", [1, 2, -1])
def test_an_argument_is_selected_from_where_it_lies_unless_it_is_written(step):
    def select(x, mask):
        return x[mask] + 1, np.flatnonzero(mask)

    def select_and_clear(x, mask):
        kept, before = x[mask], mask.copy()
        x[:], mask[:] = 0, False
        return kept, np.flatnonzero(before)

    x, mask = rng.random(2000)[::step], (rng.random(2000) < 0.3)[::step]
    judge(select, x, mask)
    judge(select_and_clear, x, mask)
    assert (temporary_bytes(select, x, mask) < mask.size) == (step == 1)


def fills_lazily(function, *args):
    return "when first touched" in str(sw.jit(function, strict=True).explain(*args))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux zeroes the pages that it is given back")
@pytest.mark.parametrize("dtype", ["u1", "f8", "c16"])
def test_large_zeros_are_left_to_the_system(dtype, monkeypatch):
    def untouched(x):
        return np.zeros(len(x), dtype)

    def sparse(x):
        table = np.zeros(len(x), dtype)
        for i in range(x[0]):
            table[i * i] += 1
        return table

    def of_the_caller(x):
        a, b = x, x + 1
        for _ in range(x[0]):
            a[:] = 0
            a, b = b, a

    sw.jit(np.negative)(np.ones(3))  # builds the pool, with its real limit
    monkeypatch.setattr(zeros, "UNTOUCHED", 50_000)
    monkeypatch.setattr(memory, "LIMIT", 2_000_000)
    for function, count in itertools.product((untouched, sparse), (3001, 70_001, 2_000_001)):
        x = np.full(count, 50)
        sw.jit(lambda x: (x + 1).astype(dtype))(x)  # leaves a dirty block in the pool
        judge(function, x)
        assert fills_lazily(function, x) == (count > (50_000 if function is untouched else 2_000_000))
    assert not fills_lazily(of_the_caller, x)
    assert not fills_lazily(lambda x: np.full(len(x), -0.0), x)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint64])
def test_channels_of_bytes_are_widened_by_one_shuffle(channels, dtype):
    def f(image):
        return image[..., 0].astype(dtype) * 3 + image[..., -1].astype(dtype)

    def ends(image):
        return image.astype(dtype).max(axis=-1)

    for width, at_end in itertools.product((128, 131), (True, False)):
        image = rng.integers(0, 256, (300, width, channels), np.uint8)
        judge(f, image, at_end=at_end)
        judge(ends, image, at_end=at_end)
    assert "load <16 x i8>" in code_of(f, image)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_only_the_least_square_has_its_root_taken(dtype):
    def f(x):
        return np.sqrt(x).min(axis=1), np.sqrt(x + 1).max(axis=1)

    x = rng.random((6, 100)).astype(dtype)
    x[:5, 7] = -3, np.nan, -0.0, np.inf, -np.inf
    judge(f, x)
    graph = sw.jit(lambda x: np.sqrt(x).min(axis=1)).explain(x.astype("f4")).ir()
    assert graph.index("minimum") < graph.index("sqrt")
