"""Loops and branches mean what they do in Python."""

import itertools
import math
import pickle
import runpy
import warnings

import numpy as np
import pytest
from judge import judge

import stridewise as sw
from stridewise.cli.bench.loops import LOOPS

X = np.array([0.5, -1.25, 3, 0, -0.75, 2.5, 1, -2, 4.5])


def stepped(x, n):
    total = 0
    for i in range(n - 1, -len(x), -3):
        total += x[i % len(x)] * i
    return total


def searching(x, n):
    for i, t in enumerate(x, 1):  # noqa: B007
        if t < 0:
            continue
        if t > n:
            break
    else:
        return -1, None
    return i, t


def paired(x, n):
    out = np.zeros((3, len(x)))
    for (i, j), t in zip(np.ndindex(out.shape), reversed(range(40))):
        out[i, j] = t
    for i, j in itertools.product(range(3), range(min(n, len(x)))):
        out[i, j] += x[j] if 0 <= x[j] < 3 and not (i == j or x[j] == 1) else -1
    return out


def builtins(x, n):
    a = sum(int(t) for t in x if t > 0), max(abs(t) for t in x), min(x), any(t > n for t in x), all(x)
    return a, [divmod(round(t * n), 3) for t in x], [math.floor(t) + math.isqrt(n) for t in x]


def type_changes(x, n):
    best = 0
    for t in x[:n]:
        best = t if t > best + 1 else best + 1
    return best


def may_be_none(x, n):
    first = None
    for i in range(len(x)):
        if first is None and x[i] > n:
            first = i
    return first


def converging(x, n):
    for turn in range(1, 6):
        x = x / 2
        if abs(x).max() < n / 40:
            return x, turn
    return None, -1


def on_one_path(x, n):
    if x[0] < n:
        return x[1] * 2
    for t in x:
        x[2] += t


def extremes(x, n):
    x = np.where(x > n - 5, np.nan, np.where(x < 0, -np.inf, x))
    return [(x[i : i + 3].argmax(), x[:i].argmin()) for i in range(1, len(x))]


def chain(x, n):
    """The list has the argument, arrays that come again, and a result."""
    path = [x]
    for i in range(len(x)):
        if path[0][i] > n - 4:
            x = x * 2
        path.append(x)
    path.append(path[3])
    return x, path, path[2]


def stack(x, n):
    pending, spans = [], []
    for i, t in enumerate(x):
        while pending and x[pending[-1]] < t + n - 3:
            spans.append((pending.pop(), i))
        pending.append(i)
    return pending, spans


def swapping(x, n):
    a, b = x, x * 2
    for _ in range(n):
        a[1:] = a[:-1] + b[1:] / 4
        a, b = b, a
    return a


def triangle(x, n):
    table = np.outer(x, x)
    for i in range(len(x)):
        for j in range(i):
            table[i, j] -= table[i, :j] @ table[:j, j] / 64
        table[i, i + 1 : i + n] *= 2
    return table


def on_a_ring(x, n):
    return [x[(i + 1) % len(x)] - x[(i - n) % len(x)] + (i - 1) % (n + 1) for i in range(len(x))]


def rolling(x, n):
    out = np.zeros((len(x), len(x)))
    for i, shift in enumerate(x.astype(int) * n):
        out[i] = np.roll(x, shift) + np.median(x[max(i - 2, 0) : i + 2])
    return out


def listing(x, n):
    found = list(np.flatnonzero(x > n - 4))
    found.extend(np.flatnonzero(x < 0))
    return found, x[x < n].tolist()


class Filter:
    def __init__(self):
        self.level, self.seen = 0.0, 0

    def take(self, t):
        self.level, self.seen = (self.level + float(t)) / 2, self.seen + 1
        return self.level > 1


def with_helpers(x, n):
    def below(limit):
        return lambda t: t < limit

    smooth, test = Filter(), below(n)
    return [smooth.take(t) for t in x if test(t)], smooth.level, smooth.seen


PROGRAMS = stepped, searching, paired, builtins, type_changes, may_be_none, stack, swapping, triangle, on_a_ring


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(
    "program", [*PROGRAMS, converging, chain, extremes, on_one_path, rolling, listing, with_helpers]
)
def test_compiled_whole(program, backend):
    compiled = sw.jit(program, strict=True, backend=backend)
    for n in (3, 8, 0):
        judge(program, X, n, compiled=compiled, rtol=1e-14 * (program is triangle))


@pytest.mark.parametrize("name", LOOPS)
def test_the_benchmarks(name):
    """On a corner of their inputs, since the plain functions are slow."""
    function, args = LOOPS[name].function, LOOPS[name].inputs()
    if name not in ("sparse_product", "breadth_first"):
        args = [
            x[(slice(30),) * x.ndim].copy() if np.ndim(x) else min(x, 200 if name == "knapsack" else 9) for x in args
        ]
    judge(function, *args, rtol=1e-9)


def past_the_end(x, n):
    for i in range(n):
        x[i - 2] += x[i + 4]


def dividing(x, n):
    for i in range(len(x)):
        x[i] = 1 / (n - i)


def unbound(x, n):
    for t in x:
        if t > n:
            found = t
    x[0] = 7
    return found


def raising(x, n):
    for i in range(len(x)):
        x[i] *= 2
        if x[i] >= n:
            raise ValueError(f"element {i}")


def rooting(x, n):
    for i in range(len(x)):
        x[i] = math.sqrt(x[i] + 10 - n)


@pytest.mark.parametrize("program", [past_the_end, dividing, unbound, raising, rooting])
def test_an_error_leaves_earlier_writes_done_and_later_ones_undone(program):
    judge(program, X, 8 + (program is rooting), raises=True)


def test_many_writes_are_undone():
    judge(past_the_end, np.arange(100_000.0), 100_000, raises=True)


def windows(x, n):
    found = [x[i : i + n] for i in range(len(x) - n)]
    x *= 2
    return found


def resumed(x, n):
    rest = enumerate(x)
    for _, t in rest:
        if t > n:
            break
    return [i for i, _ in rest]


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
@pytest.mark.parametrize("program", [windows, resumed, lambda x, n: [x[i : i + n] for i in range(len(x) - n)]])
def test_what_compiled_code_cannot_stand_for_is_left_to_python(program):
    judge(program, X, 2, compiled=sw.jit(program))


def factorial(n):
    total = 1
    for i in range(2, n + 1):
        total *= i
    return total


def counting(x, start):
    for t in x:
        if t > 0:
            start += 1
    return start


def from_data(x):
    count = int(x[0])
    for t in x:
        if t > 0:
            count += 1
    return count


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
def test_ints_do_not_wrap():
    assert [*map(sw.jit(factorial), (10, 20, 21, 30))] == [*map(math.factorial, (10, 20, 21, 30))]
    compiled = sw.jit(counting)
    assert [compiled(X, start) for start in (7, 2**63 - 2)] == [12, 2**63 + 3]
    assert sw.jit(from_data)(np.full(9, 2**63 - 2)) == 2**63 + 7


def shifted(out, x):
    for i in range(len(out)):
        out[i] = x[i] + 1


@pytest.mark.parametrize("shift", [0, 1, 5000])
def test_arguments_that_overlap(shift):
    compiled, ours, theirs = sw.jit(shifted, strict=True), np.zeros(10_000), np.zeros(10_000)
    compiled(np.zeros(5000), np.ones(5000))
    compiled(ours[shift:][:5000], ours[:5000])
    shifted(theirs[shift:][:5000], theirs[:5000])
    np.testing.assert_array_equal(ours, theirs)


def test_another_count_needs_no_trace():
    (compiled := sw.jit(swapping, strict=True))(X.copy(), 5)
    before = sw.stats()
    for n in (6, 1, 1000):
        judge(swapping, X, n, compiled=compiled)
    assert sw.stats() == before


def test_a_function_that_was_sent_to_another_process_compiles():
    cloudpickle = pytest.importorskip("cloudpickle")

    class Band:
        def holds(self, t):
            return t > 0 and t < 3  # a secret

    band, doubled = Band(), lambda t: t if t > 1 else 2 * t

    def local(x):
        return sum(doubled(t) for t in x if band.holds(t))

    sent = cloudpickle.dumps(sw.jit(local, strict=True))
    assert b"secret" not in sent
    assert pickle.loads(sent)(X) == local(X)


def test_with_no_source_a_branch_on_values_runs_in_python():
    exec("def f(x):\n    for t in x:\n        if t < 0: return t", scope := {})
    with pytest.warns(sw.FallbackWarning, match="without its source"):
        assert sw.jit(scope["f"])(X) == -1.25


def deep(x, levels):
    if levels and x[levels % len(x)] < 9:
        return deep(x, levels - 1) + 1
    return 0


def test_recursion_on_values_is_refused():
    with pytest.raises(sw.Error, match="how deep this recursion goes"):
        sw.jit(deep, strict=True)(X, 100)


def test_deep_nesting_is_refused(tmp_path):
    ifs = "".join(f"{' ' * level}if x[{level % 9}] < {level + 9}:\n" for level in range(1, 40))
    (path := tmp_path / "nested.py").write_text(f"def f(x):\n{ifs}{' ' * 40}return x[0]\n")
    with pytest.raises(sw.Error, match="nested more than 32 deep"):
        sw.jit(runpy.run_path(str(path))["f"], strict=True)(X)


def test_a_recursion_on_shapes_compiles_inside_a_loop():
    def coarsened(u):
        return u if len(u) < 3 else u + np.repeat(coarsened(u[::2] * 0.5), 2)

    def cycles(u, count):
        for _ in range(count):
            u = coarsened(u)
        return u

    judge(cycles, np.arange(64.0), 10)


def test_a_long_recursion_is_left_to_python_before_it_is_unrolled():
    def halves(x):
        if len(x) == 1:
            return x * 2
        return np.concatenate([halves(x[::2]) + 1, halves(x[1::2])])

    x = np.arange(2048.0)
    with pytest.warns(sw.FallbackWarning, match="this recursion makes too many calls"):
        np.testing.assert_array_equal(sw.jit(halves)(x), halves(x))
    judge(halves, x[:32])


def test_a_helper_may_give_none():
    def first_above(row, least):
        for i, x in enumerate(row):
            if x > least:
                return i, x
        return None

    def relayed(row):
        return first_above(row, 0.9)

    def f(a):
        total = misses = 0
        for row in a:
            found = relayed(row)
            if found is None:
                misses += 1
            else:
                total += found[0] * found[1]
            misses += not first_above(row, 0.5)
        return total, misses

    total, misses = judge(f, np.random.default_rng(0).random((40, 5)))
    assert total > 0 < misses


def test_none_does_not_pass_through_a_builtin_unseen():
    def positive(x):
        if x > 0:
            return x
        return None

    def f(a):
        found = tuple(map(positive, a[:3]))
        return found is None or None in found

    with warnings.catch_warnings(action="ignore", category=sw.FallbackWarning):
        compiled = sw.jit(f)
        assert [compiled(np.array([1.0, x, 2.0])) for x in (1, -1)] == [False, True]
