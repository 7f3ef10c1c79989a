"""How loops run: on threads and in lanes, in constant memory, and until Ctrl-C."""

import _thread
import math
import signal
import threading

import numpy as np
import pytest
import random_flow
from fresh import run
from judge import judge

import stridewise as sw

_random = np.random.default_rng(0)


def escapes(xs, limit):
    counts = np.zeros(len(xs), np.int32)
    for i, c in enumerate(xs):
        z = 0.0
        while counts[i] < limit and abs(z) < 2:
            z, counts[i] = z * z + c, counts[i] + 1
    return counts


def newton(xs, limit):
    out = np.empty_like(xs)
    for i in range(len(xs)):
        root = 1.0
        for _ in range(limit):
            root -= (step := (root * root * root - xs[i]) / (3 * root * root + 0.5))
            if abs(step) < 1e-9:
                break
        out[i] = root
    return out


def waves(xs, limit):
    out = np.empty_like(xs)
    for i in range(len(xs)):
        out[i] = math.sin(xs[i]) + math.exp(xs[i] / limit)
    return out


@pytest.fixture
def threads():
    before = sw.get_num_threads()
    yield sw.set_num_threads
    sw.set_num_threads(before)


@pytest.mark.parametrize("program", [escapes, newton, waves])
def test_independent_turns_give_the_same_bits_on_any_threads(program, threads):
    xs, compiled = _random.uniform(-2, 1, 3001), sw.jit(program, strict=True)
    assert "its turns share threads" in str(compiled.explain(xs, 20))
    first = judge(program, xs, 20, compiled=compiled, rtol=1e-15 * (program is waves))
    for count in (1, 3):
        threads(count)
        np.testing.assert_array_equal(compiled(xs, 20), first)


def test_turns_with_inner_loops_share_vectors():
    assert "threads and vectors" in str(sw.jit(newton).explain(np.ones(1000), 20))


def running(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


def summing(x):
    total = 0.0
    for t in x:
        total += t
    return total


@pytest.mark.parametrize(("program", "cause"), [(running, "write an element of x"), (summing, "needs total from")])
def test_explain_names_the_dependence(program, cause):
    x = _random.random(100)
    assert cause in str(sw.jit(program).explain(x))
    judge(program, x)


def test_a_bad_index_on_a_thread_raises_in_order():
    def look_up(out, table, ids):
        for i in range(len(ids)):
            out[i] = table[ids[i]] * 2

    ids = _random.integers(-9, 9, 200_000)
    ids[[70_000, 150_000]] = 11, 12
    judge(look_up, np.zeros(len(ids)), np.arange(9.0), ids, raises=True)


def for_ever(x):
    while x[0] > 0:
        x[1] += 1


def very_long(x):
    for i in range(len(x)):
        t = x[i]
        while t > 0:
            t = t * 0.5 + 1
        x[i] = t


@pytest.mark.parametrize("program", [for_ever, very_long])
def test_ctrl_c_stops_a_loop(program, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores the signal
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    (compiled := sw.jit(program, strict=True))(-np.ones(10_000))
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(np.ones(10_000))


MEMORY = """
import resource, numpy as np, stridewise as sw

@sw.jit(strict=True)
def churn(x, turns):
    for i in range(turns):
        kept = x[x > i % 3]
        x = np.concatenate([kept, np.ones(len(x) - len(kept))]) * 1.0 + 1 / len(x)
    return x

peaks = [(churn(np.ones(5000), turns), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)[1] for turns in (9, 20_000)]
assert peaks[1] < 1.05 * peaks[0], peaks
"""


def test_memory_does_not_grow_with_the_turns(tmp_path):
    pytest.importorskip("resource")
    (script := tmp_path / "churn.py").write_text(MEMORY)
    done = run(f"import runpy; runpy.run_path({str(script)!r})")
    assert not done.returncode, done.stderr


@pytest.mark.long
@pytest.mark.parametrize("seed", [6, 7, 11, 12, 15, 16, 20, 21])
def test_random_programs(seed):
    assert not random_flow.check(seed)


@pytest.mark.parametrize("size", [3, 500])
def test_an_array_that_many_places_may_have_made(size):
    def best_of(rows, steps):
        best, least = rows[0].copy(), np.inf
        for step in range(steps):
            for row in rows:
                if (cost := row[step % len(row)]) < least:
                    best, least = row * step + best, cost
        return best

    rng, compiled = np.random.default_rng(0), sw.jit(best_of, strict=True)
    rows = tuple(rng.random(size) for _ in range(12))
    judge(best_of, rows, 50, compiled=compiled)
    assert compiled.explain(rows, 50).llvm().count("icmp eq") < 12**3 / 2


def test_short_loops_inside_one_another_are_not_unrolled_for_ever():
    def with_a_loop(x):
        for i in range(len(x)):
            x[i] += sum(1 for _ in "abcd" for _ in "abcd" for _ in "abcd" for _ in "abcd" for _ in "abcd" for _ in "ab")
            x[i] += sum(2 for _ in "abcd" for _ in "abcd" for _ in "abcd" for _ in "abcd" for _ in "abcd" for _ in "ab")

    with pytest.warns(sw.FallbackWarning, match="this loop is long"):
        judge(with_a_loop, np.arange(10.0), compiled=sw.jit(with_a_loop))
