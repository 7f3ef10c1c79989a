"""Indices that a formula gives: unchecked where they are sure to fit, and never stored just to be checked."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from judge import judge

import stridewise as sw

TABLE = np.arange(100.0, 140)
KEYS = np.array([-(2**63), -(2**31), -300, -41, -40, -1, 0, 1, 39, 40, 127, 128, 255, 256, 2**31, 2**63 - 1])
SURE = {
    "remainder": lambda t, k: t[k % len(t)],
    "clip": lambda t, k: t[np.clip(k, 0, len(t) - 2) + 1],
    "mask": lambda t, k: t[(k >> 3) & 31],
    "nibble": lambda t, k: t[k.astype(np.uint8) >> 4],
    "hash": lambda t, k: t[k.astype(np.uint64) % len(t)],
    "choice": lambda t, k: t[np.where(k > 0, k & 7, -1)],
    "truth": lambda t, k: t[(k > 0).astype(int)],
    "wrap": lambda t, k: np.take(t, k.astype(np.int16), mode="wrap"),
}
STEPS = {
    "remainder": lambda k, n: k % n,
    "divisor": lambda k, n: n % k,
    "mask": lambda k, n: k & n,
    "shift": lambda k, n: k >> n,
    "add": lambda k, n: k + n,
    "subtract": lambda k, n: n - k,
    "least": np.maximum,
    "most": np.minimum,
    "clip": lambda k, n: np.clip(k, n, 39),
    "choice": lambda k, n: np.where(k > 1, k, n),
    "cast": lambda k, n: k.astype(("i1", "u1", "i4", "u4", "i8", "u8")[int(n) % 6]),
}


@pytest.mark.parametrize("name", SURE)
def test_indices_that_are_sure_to_fit_are_not_checked(name):
    compiled = sw.jit(SURE[name], strict=True)
    assert "1 step," in str(compiled.explain(TABLE, KEYS))
    judge(SURE[name], TABLE, KEYS, compiled=compiled)
    judge(SURE[name], TABLE[:9], KEYS, compiled=compiled, raises=None)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from([*STEPS]), st.sampled_from([-40, -1, 0, 3, 4, 39, 40, 41, 127])), max_size=4))
def test_no_formula_escapes_its_check(steps):
    def look_up(table, keys):
        for name, number in steps:
            keys = STEPS[name](keys, number)
        return table[keys]

    with np.errstate(all="ignore"):
        judge(look_up, TABLE, KEYS, raises=None)


def test_a_formula_is_checked_with_no_array_of_indices():
    def look_up(table, x):
        return table[(x * 40).astype(int)]

    compiled, x = sw.jit(look_up, strict=True), np.linspace(-1, 0.99, 5000)
    assert "8*x.shape[0] bytes, in" not in compiled.explain(TABLE, x).ir()
    judge(look_up, TABLE, x, compiled=compiled)
    x[[70, 300]] = 3, -2
    judge(look_up, TABLE, x, compiled=compiled, raises=True)


def test_a_bad_index_does_not_repeat_earlier_writes():
    def after_a_write(table, keys, turns):
        table += 1
        return table[keys * 2]

    def in_a_later_turn(table, keys, turns):
        for turn in range(turns):
            table[0] += table[keys * turn].sum()

    for function in after_a_write, in_a_later_turn:
        judge(function, TABLE, np.arange(30), 9, raises=True)
