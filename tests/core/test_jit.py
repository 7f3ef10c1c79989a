"""What `jit` promises beyond values: compiling once, memory, errors and fallback."""

import gc
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.special
from judge import judge

import stridewise as sw


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def work_done(action):
    before = sw.stats()
    action()
    traces, compiles, disk_hits = np.subtract(sw.stats(), before)
    return traces, compiles + disk_hits


def test_two_hundred_shapes_need_four_traces_and_kernels():
    rng, compiled = np.random.default_rng(0), sw.jit(softmax, strict=True)
    shapes = [(1, 1), (1, 9), (9, 1), (2, 2), (3, 3), *rng.integers(1, 1200, (195, 2))]

    def sweep():
        for shape in shapes:
            x = rng.random(shape, np.float32)
            np.testing.assert_allclose(compiled(x), softmax(x), rtol=1e-5)

    assert max(work_done(sweep)) <= 4


def test_offsets_pitches_and_scalar_values_are_not_compiled_in():
    f = sw.jit(lambda x, gain, skip: x[skip:] * gain + skip, strict=True)
    base = np.arange(4000.0).reshape(50, 80)
    f(base[:20, :30], 0.5, 2)

    def others():
        for x, gain, skip in [(base[3:, 5:50], -2.0, 7), (base[::2, 1:9], np.inf, 3), (base[:9, :9], 0.0, 0)]:
            np.testing.assert_array_equal(f(x, gain, skip), f.__wrapped__(x, gain, skip))

    assert work_done(others) == (0, 0)


def test_sizes_that_only_happen_to_match_are_not_tied():
    f = sw.jit(lambda a, b: a[:, None] * b, strict=True)
    f(np.ones(5), np.ones(5))
    assert work_done(lambda: f(np.ones(6), np.ones(9))) == (0, 0)


def test_a_branch_on_sizes_retraces_and_reuses_kernels():
    f = sw.jit(lambda x: x * 1.25 + 7 if len(x) > 10 else x[1:] * 1.25 + 7, strict=True)
    f(np.ones(20))
    assert work_done(lambda: judge(f.__wrapped__, np.ones(5), compiled=f)) == (1, 0)


def test_static_sizes_compile_for_each_shape():
    f = sw.jit(lambda x: x * 1.75, strict=True, static_sizes=True)
    assert work_done(lambda: [f(np.ones(n)) for n in (101, 102, 101)]) == (2, 2)


def test_nested_arguments_and_results():
    def f(pair, *, named):
        a, (b,) = pair
        return {"sum": [a + b, (named["w"] * named["k"],)], "same": a, "rows": len(a), "none": None}

    x = np.arange(4.0)
    got = sw.jit(f, strict=True)((x, [x + 1]), named={"w": x, "k": 3})
    np.testing.assert_equal(got, f((x, [x + 1]), named={"w": x, "k": 3}))
    assert got["same"] is x and type(got["sum"][1]) is tuple and type(got["rows"]) is int


@pytest.mark.parametrize("n", [10, 1 << 20])
def test_a_result_is_an_ordinary_array_that_no_later_call_changes(n):
    f = sw.jit(lambda x: x + 1, strict=True)
    kept = f(np.zeros(n))
    view = f(np.ones(n))[::2]
    for _ in range(3):
        f(np.full(n, 7.0))
    assert type(kept) is np.ndarray and kept.flags.owndata and kept.flags.aligned and kept.base is None
    assert (kept == 1).all() and (view == 2).all()
    kept.resize(2 * n, refcheck=False)
    assert kept.sum() == n


@pytest.mark.parametrize("function", [softmax, lambda x: np.ascontiguousarray(x * 2 + x[::-1])])
@pytest.mark.parametrize(
    "arrange",
    [lambda x: x, lambda x: x.T, lambda x: x[::-1, ::2], lambda x: x.reshape(4, -1), lambda x: x.reshape(8, -1).T],
)
def test_a_fused_kernel_allocates_its_result_and_a_megabyte_a_thread(function, arrange):
    f, x = sw.jit(function, strict=True), arrange(np.ones((2000, 2000), np.float32))
    f(x)
    tracemalloc.start()
    result = f(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.nbytes <= peak <= result.nbytes + sw.get_num_threads() * 2**20


def test_calls_leak_no_references():
    x, gain = np.ones(5, ">f8"), 12345.678
    f = sw.jit(lambda x, gain: (x, x[1:], x.copy(), x.sum(), gain * 2, [len(x)]), strict=True)
    f(x, gain)
    gc.collect()
    counts = [sys.getrefcount(thing) for thing in (x, gain, x.dtype)]
    for _ in range(100):
        f(x, gain)
    assert [sys.getrefcount(thing) for thing in (x, gain, x.dtype)] == counts


def test_an_allocation_that_fails_raises_memory_error():
    f = sw.jit(lambda x, n: np.broadcast_to(x, (n, n)) + 1, strict=True)
    f(np.ones(1), 3)
    with pytest.raises(MemoryError):
        f(np.ones(1), 2**28)
    assert f(np.ones(1), 3).sum() == 18


READ_ONLY = np.ones(3)
READ_ONLY.flags.writeable = False


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "mistake",
    [
        lambda a, b: a + np.ones(4),
        lambda a, b: a.sum(axis=2),
        lambda a, b: a.astype(np.int8, casting="safe"),
        lambda a, b: np.add(a, 1, out=np.zeros(3, int)),
        lambda a, b: np.add(b, 1, out=b),
        lambda a, b: a.reshape(2, -1),
        lambda a, b: a[3],
        lambda a, b: a @ np.ones((2, 2)),
        lambda a, b: a & 1,
    ],
)
def test_bad_input_raises_what_numpy_raises_after_the_same_writes(mistake, strict):
    def f(a, b):
        a += 1
        mistake(a, b)
        a += 1

    judge(f, np.zeros(3), READ_ONLY, compiled=sw.jit(f, strict=strict), raises=True)


def test_an_array_that_turns_read_only_is_noticed():
    def f(a):
        a += 1

    compiled = sw.jit(f, strict=True)
    compiled(np.ones(3))
    judge(f, READ_ONLY, compiled=compiled, raises=True)


def halve_until_small(x):
    x += 1
    while len(str(x.max() // 1)) > 1 and x.max() > 1:
        x /= 2
    return x


def test_a_fallback_runs_once_and_warns_once_naming_the_line():
    f, line = sw.jit(halve_until_small), halve_until_small.__code__.co_firstlineno + 2
    with pytest.warns(sw.FallbackWarning, match=rf"test_jit.py:{line}: making text of") as caught:
        for _ in range(3):
            assert f(np.array([2.0])) == 0.75
    assert len(caught) == 1
    x = np.array([2.0])
    with pytest.raises(sw.Error, match="making text of"):
        sw.jit(halve_until_small, strict=True)(x)
    assert x == 2


def test_masked_arrays_keep_their_meaning():
    x, f = np.ma.masked_array([1.0, 2, 30], [0, 0, 1]), sw.jit(lambda x: (x * 2).sum())
    assert f(x.data) == 66
    with pytest.warns(sw.FallbackWarning, match="MaskedArray"):
        assert f(x) == 6


def test_an_op_with_no_kernel_runs_in_numpy_between_kernels():
    def f(x):
        return scipy.special.j0(x * 2) + 1

    x = np.linspace(0, 5, 50)
    judge(f, x, compiled=sw.jit(f))  # with no warning
    assert [
        line.split()[0] for line in str(sw.jit(f).explain(x)).splitlines() if line.startswith(("  kernel", "  NumPy"))
    ] == [
        "kernel",
        "NumPy:",
        "kernel",
    ]
    with pytest.raises(sw.Error, match="j0"):
        sw.jit(f, strict=True)(x)


def test_rebinding_a_global_or_a_closure_cell_is_noticed():
    scope = {"np": np, "w": np.ones(3)}
    exec("def f(x): return x * w", scope)
    offset = 1

    def outer(x):
        return scope_function(x) + offset

    scope_function = scope["f"]
    compiled = sw.jit(outer, strict=True)
    for scope["w"], offset in [(np.ones(3), 1), (np.arange(3.0), 1), (2, 1), (2, 0.5), (2, np.arange(3))]:  # noqa: B007
        np.testing.assert_array_equal(compiled(np.ones(3)), outer(np.ones(3)))


def test_explain_shows_layouts_fusion_guards_and_code_and_runs_nothing():
    x = np.ones((40, 60), np.float32)[:, ::2]
    report = sw.jit(softmax).explain(x)
    for part in ("1 kernel", "contiguity (True, False)", "exp", "e = np.exp(x - x.max("):
        assert part in str(report)
    assert "guards" not in str(report)
    for part in ("x.shape[0] >= 2", "np is numpy", "sizes that this schedule suits"):
        assert part in report.details()
    assert "x float>" in report.llvm() and "kernel" in report.assembly()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "runs in NumPy" in str(sw.jit(halve_until_small).explain(x))
    assert (x == 1).all()


def test_a_long_report_keeps_the_heavy_steps_and_the_guards_that_may_surprise():
    source = "".join(f"    a[{i}] = np.roll(a[{i}], 1).cumsum() + {i}\n" for i in range(40))
    exec(f"def f(a, big, mode):\n{source}    return np.tanh(big) if mode == 'up' else big", scope := {"np": np})
    report = sw.jit(scope["f"], strict=True).explain(np.ones((40, 9)), np.ones(9999), "up")
    lines = str(report).splitlines()
    assert lines[1] == "steps" and len(lines) < 60 < 200 < len(report.details().splitlines())
    assert "    fuses tanh" in lines and "smaller steps" in str(report)
    assert lines[lines.index("guards") + 1] == "  mode == 'up'"


def test_the_reference_back_end_compiles_nothing():
    f = sw.jit(softmax, strict=True, backend="reference")
    assert work_done(lambda: judge(softmax, np.eye(5), compiled=f, rtol=1e-12)) == (1, 0)


def test_clear_caches_drops_traces():
    f = sw.jit(lambda x: x + 1, strict=True)
    f(np.ones(3))
    sw.clear_caches()
    assert work_done(lambda: f(np.ones(3))) == (1, 0)


def test_bad_options():
    with pytest.raises(ValueError, match="backend"):
        sw.jit(softmax, backend="gpu")
    with pytest.raises(TypeError, match="needs a function"):
        sw.jit(3)
    with pytest.raises(ValueError, match="from 1 to"):
        sw.set_num_threads(0)
