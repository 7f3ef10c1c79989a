"""What a user is told of the lines that Python runs, and of where a call's time goes."""

import linecache
import logging
import time
import warnings
from collections import deque

import numpy as np
import pytest
import scipy.sparse
from judge import assert_same

import stridewise as sw

X = np.linspace(0, 1, 20_000)
runs = 0


def marked(*functions):
    """The numbers of their lines that end in a comment."""
    numbers = {line for function in functions for *_, line in function.__code__.co_lines() if line}
    return sorted(number for number in numbers if linecache.getline(__file__, number).endswith("# break\n"))


def damped(y):
    logging.getLogger("tests").debug("damping")  # break
    return np.exp(-y * y) * 0.5 + y * 2


def train(x, matrix, losses):
    global runs
    print("start")  # break
    y = matrix @ x  # break
    for _ in range(3):
        y = damped(y * 2 + x * x)
        losses.append(np.mean((y - x) ** 2))  # break
        if time.time() < 0:  # break
            return None
    runs += 1
    print(f"{y.mean():.3f}")  # break
    return y


def test_explain_lists_every_break_at_the_users_line_and_runs_none(capsys):
    losses, before = deque(), runs
    report = sw.jit(train).explain(X, scipy.sparse.eye_array(len(X), format="csr"), losses)
    assert [(each.file, each.line) for each in report.in_python] == [(__file__, n) for n in marked(damped, train)]
    assert "inside scipy" in report.in_python[2].reason
    assert all(each.reason in str(report) for each in report.in_python)
    assert (losses, runs, capsys.readouterr().out) == (deque(), before, "")


def test_one_warning_names_every_break_and_explain_then_shows_the_pieces():
    compiled, matrix = sw.jit(train), scipy.sparse.eye_array(len(X), format="csr")
    with pytest.warns(sw.FallbackWarning) as warned:
        for x in (X, X, X.astype(np.float32)):
            compiled(x, matrix, deque())
    [warning] = warned
    assert [int(line.split(":")[-2]) for line in str(warning.message).splitlines()[1:]] == marked(damped, train)
    report = compiled.explain(X, matrix, deque())
    assert "damped, line" in str(report)
    assert "exp" in report.ir()
    assert "define" in report.llvm()


def test_a_library_call_is_listed_with_no_warning():
    def f(x):
        return np.sort(x * 2) + 1  # break

    sw.jit(f)(X)
    assert [(each.line, each.reason) for each in sw.jit(f).explain(X).in_python] == [
        (*marked(f), "np.sort has no kernel")
    ]
    assert sw.jit(lambda x: x * 2).explain(X).in_python == []


def test_strict_names_the_line_of_an_effect():
    def f(x, seen):
        y = x * 2
        seen.pop()  # break
        return y + 1

    with pytest.raises(sw.Error, match=f"py:{marked(f)[0]}: this changes seen"):
        sw.jit(f, strict=True)(X, [1])


def test_a_profile_runs_the_call_once_and_has_a_row_for_each_step_and_line():
    def f(x, seen):
        y = np.sort(np.exp(x * x + 1)) * 2 + x
        time.sleep(0.02)  # break
        seen.append(len(y) < 2)
        return y

    seen, line = [], f.__code__.co_firstlineno + 1
    with warnings.catch_warnings(action="error"):
        profile = sw.jit(f).profile(X, seen)
    assert seen == [False]
    assert_same(profile.result, f(X, []), 1e-14)
    rows = {(row.what, *(at for _, at in row.lines)): row.seconds for row in profile.rows}
    assert rows["Python", *marked(f)] >= 0.02
    assert {("compiled: multiply, add, exp", line), ("NumPy: np.sort", line)} <= rows.keys()
    assert "time.sleep(0.02)" in str(profile)
    assert "len(y) &lt; 2" in profile._repr_html_()


def test_a_profile_of_a_function_that_is_compiled_whole():
    profile = sw.jit(lambda x, k=1: x * k + 1, strict=True).profile(X, k=3)
    assert_same(profile.result, X * 3 + 1)
    assert sorted(row.what for row in profile.rows) == ["compiled: cast, multiply, add", "guards and calls"]
