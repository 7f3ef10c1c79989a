"""How often a function is traced, when it is given up on, and what whole programs hold in memory."""

import re
import tracemalloc
import types

import numpy as np
import pytest
from judge import judge

import stridewise as sw
from stridewise.cli.bench.programs import PROGRAMS
from stridewise.compiler.dispatcher import MOST_ROUTINES
from stridewise.frontends.numpy import trace
from stridewise.runtime.machine import runtime


def traces_in(run):
    before = sw.stats().traces
    run()
    return sw.stats().traces - before


def test_a_position_that_grows_needs_three_traces_at_most():
    def step(keys, x, position):
        keys[position] = x
        return keys[: position + 1] @ x

    compiled, (ours, theirs) = sw.jit(step, strict=True), np.zeros((2, 200, 4))

    def decode():
        for position, x in enumerate(np.arange(800.0).reshape(200, 4)):
            np.testing.assert_array_equal(compiled(ours, x, position), step(theirs, x, position))

    assert traces_in(decode) <= 3


def test_a_fallback_is_remembered_for_other_sizes():
    compiled = sw.jit(lambda x: print(x.size))
    with pytest.warns(sw.FallbackWarning, match="print") as warned:
        compiled(np.ones(2))
        assert traces_in(lambda: [compiled(np.ones(n)) for n in range(3, 50)]) == 0
    assert len(warned) == 1


def test_a_fallback_for_one_item_spares_other_types():
    f = sw.jit(lambda batch: batch["x"] * 2)
    with pytest.warns(sw.FallbackWarning):
        f({"x": np.ma.array([1.0, 2.0])})
    assert traces_in(lambda: f({"x": np.ones(2)})) == 1


def test_a_guard_that_keeps_failing_is_named_once_and_tracing_stops():
    compiled = sw.jit(lambda x, name: x + len(name))
    with pytest.warns(sw.FallbackWarning, match="each call needs a new trace.*name ==") as warned:
        assert traces_in(lambda: [compiled(np.ones(2), "a" * n) for n in range(100)]) == 8
    assert len(warned) == 1
    assert compiled(np.ones(2), "a" * 200)[0] == 201


def test_the_plans_of_a_function_are_bounded():
    compiled = sw.jit(lambda x, name: x, strict=True)
    for n in range(MOST_ROUTINES + 5):
        compiled(np.ones(2), str(n))
    assert traces_in(lambda: compiled(np.ones(2), "9")) == 0
    assert traces_in(lambda: compiled(np.ones(2), "0")) == 1


def test_a_chain_may_be_longer_than_pythons_stack():
    def chain(x, scale):
        for _ in range(1100):
            x, scale = x + 1, scale * 0.999
        return x * scale

    judge(chain, np.arange(5.0), 2.0)


def constant_loop(a):
    for _ in range(100_000):
        a[0] += 1


def nested_loops(a):
    for _ in range(len(a) // 10):
        for row in a:
            for j in reversed(range(len(row))):
                row[j] += 1


@pytest.mark.parametrize("function", [constant_loop, nested_loops])
def test_a_long_loop_with_no_source_is_given_up_early(function, monkeypatch):
    spent, function = [], types.FunctionType(function.__code__.replace(co_filename="<lost>"), {})
    monkeypatch.setattr(trace, "user_line", lambda: spent.append(trace.current().spent))
    assert "unrolls to more than" in str(sw.jit(function).explain(np.ones((100, 100))))
    assert max(spent) < trace.BUDGET // 10


def test_loops_in_step_are_not_taken_for_nested_ones():
    def f(a):
        return sum(x * y * i for i, x, y in zip(range(len(a)), a, a))

    judge(f, np.ones(400), compiled=sw.jit(f, strict=True, backend="reference"))


def test_explain_shows_kernels_on_both_sides_of_a_library_call():
    def f(a, b):
        return np.linalg.solve(a * 2, b) + 1

    report = str(sw.jit(f).explain(np.eye(3), np.ones(3)))
    steps = re.findall(r"^  (kernel|NumPy).*\n(?:.*fuses.*\n)? *test_policy.py:\d+: return", report, re.MULTILINE)
    assert steps == ["kernel", "NumPy", "kernel"]


def peak_of(function, args):
    runtime().empty_pool()
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["horizontal_diffusion", "gemver", "kmeans"])
def test_a_program_holds_no_more_memory_than_in_numpy(name):
    function, inputs = PROGRAMS[name].function, PROGRAMS[name].inputs
    (compiled := sw.jit(function, strict=True))(*inputs())
    assert peak_of(compiled, inputs()) <= peak_of(function, inputs())


def products(x, w):
    for _ in range(4):
        x = x @ w
    return x


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
@pytest.mark.parametrize("function", [products, lambda x, w: np.sort(x * 2) + 1])
def test_a_result_lends_its_memory_until_it_is_written(function):
    compiled, w = sw.jit(function), np.eye(8)[::-1].copy()
    for rows in (5_000, 200_000):
        judge(function, x := np.arange(rows * 8.0).reshape(-1, 8), w, compiled=compiled)
    assert peak_of(compiled, (x, w)) <= peak_of(function, (x, w)) + x.nbytes // 2


def test_a_fault_of_the_compiler_leaves_the_call_to_python(monkeypatch):
    monkeypatch.setenv("STRIDEWISE_VERIFY", "0")
    monkeypatch.setattr("stridewise.backends.cpu.backend.make_plan", lambda *_: [][0])
    with pytest.warns(sw.FallbackWarning, match="a fault in stridewise.*IndexError"):
        assert sw.jit(lambda x: (x + 1).sum())(np.ones(9)) == 18


def test_a_recursion_on_an_argument_is_not_traced_to_its_end():
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    with pytest.warns(sw.FallbackWarning, match="this recursion makes too many calls"):
        assert sw.jit(fibonacci)(21) == 10946


def test_rows_of_a_long_list_do_not_each_get_a_trace():
    def f(grid):
        best = np.zeros((len(grid), 40))
        for i in range(len(grid)):
            for j in range(40):
                best[i, j] = grid[i][j] + best[i - 1, j]
        return best

    grid, before = np.random.default_rng(0).random((200, 40)).tolist(), sw.stats().traces
    with pytest.warns(sw.FallbackWarning):
        np.testing.assert_array_equal(sw.jit(f)(grid), f(grid))
    assert sw.stats().traces - before < 100
