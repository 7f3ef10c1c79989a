"""Globals and the variables of closures that compiled code assigns, strings that it goes through, and lost bets."""

import numpy as np
import pytest
from judge import assert_same, judge

import stridewise as sw
from stridewise.compiler.pieces import Piece

pytestmark = pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
hits = 0


@pytest.fixture
def calls(monkeypatch):
    """What each call of a piece has given."""
    results, plain = [], Piece.__call__
    monkeypatch.setattr(Piece, "__call__", lambda *args: results.append(result := plain(*args)) or result)
    return results


def count_hit():
    global hits
    hits += 1


def count_hits(x, ids):
    for i in ids:
        if x[i] > 2:
            count_hit()


def test_a_global_counts_in_a_loop_and_an_error_leaves_it_as_python_would():
    compiled, x, before, traces = sw.jit(count_hits, strict=True), np.arange(9.0), hits, sw.stats().traces
    for _ in range(3):
        compiled(x, np.arange(9))
    with pytest.raises(IndexError):
        compiled(x, np.array([3, 4, 99, 5]))
    assert (hits - before, type(hits), sw.stats().traces - traces) == (20, int, 1)


def running_total():
    total = 0.0

    def add(x):
        nonlocal total
        total = total + x

    return add, lambda: total


def test_closures_see_one_another_only_if_they_share_a_cell():
    def f(x, add, read):
        for item in x:
            add(item)
        return read()

    compiled, x = sw.jit(f, strict=True), np.arange(9.0)
    (add, read), (other_add, other_read) = running_total(), running_total()
    pairs = (add, read), (other_add, read), (add, other_read), (add, read)
    assert [compiled(x, *pair) for pair in pairs] == [36, 36, 36, 108]


def test_a_loop_after_a_break_assigns_what_a_nested_function_reads(calls):
    def f(x):
        w, steps = np.zeros(3), 0

        def predict():
            nonlocal steps
            steps += 1
            return w * 0.5

        for _ in range(2):
            print(steps)
            for row in x:
                w = row + predict() + steps
        return w, steps

    judge(f, np.arange(300.0).reshape(100, 3), compiled=sw.jit(f))
    assert 0 < len(calls) < 10


def root(c):
    if c < 0:
        print("no root of", c)
        return None
    x = c + 1
    for _ in range(8):
        x = (x + c / x) / 2
    return x


def roots(cs):
    out = np.zeros(len(cs))
    for i in range(len(cs)):
        out[i] = root(cs[i])
    return out


def test_a_helper_that_seldom_prints_leaves_its_caller_compiled(calls, capsys):
    compiled, cs = sw.jit(roots), np.arange(200.0)
    assert_same(compiled(cs), roots(cs))
    assert len(calls) == 1
    cs[150] = -1
    for _ in range(2):
        assert_same(compiled(cs), roots(cs))
    assert capsys.readouterr().out == "no root of -1.0\n" * 4


def distance(s, t):
    table = np.add.outer(np.arange(len(s) + 1), np.arange(len(t) + 1))
    for i in range(len(s)):
        for j in range(len(t)):
            change = s[i] != t[j] and s[i] != "?"
            table[i + 1, j + 1] = min(table[i, j] + change, table[i, j + 1] + 1, table[i + 1, j] + 1)
    return table, s


def test_the_characters_of_strings_are_compared_with_no_new_trace():
    compiled, before = sw.jit(distance, strict=True), sw.stats().traces
    for s, t in (("kitten", "sitting"), ("fl?wed", "lawn"), ("naïve \ud800" * 9, "naive \ud800😀" * 5)):
        (got, given), (want, _) = compiled(s, t), distance(s, t)
        assert_same(got, want)
        assert given is s
    assert sw.stats().traces == before + 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, text: np.einsum(text, x),
        lambda x, text: x * (text in f"{text}!") + len("".join([text, text])),
        lambda x, text: x * sum([each.isalpha() for each in text]),
    ],
)
def test_a_long_string_is_still_a_string(function):
    judge(function, np.ones((2, 3)), "ij" + " " * 40 + "->ji")


@pytest.mark.parametrize("join", [np.stack, np.vstack, np.concatenate])
@pytest.mark.parametrize("shape", [(9, 3), (9, 2, 3)])
def test_a_list_that_a_loop_builds_is_joined(join, shape):
    def f(x, shifts):
        return join([np.roll(row, shift, 0) * 2 for row, shift in zip(x, shifts)])

    judge(f, np.arange(np.prod(shape) * 1.0).reshape(shape), np.arange(9) - 4)
