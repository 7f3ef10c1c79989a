"""Random programs on random layouts and sizes, judged by NumPy, with unreadable pages round every argument."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from judge import judge
from random_programs import Program

import stridewise as sw
from stridewise.testing import LAYOUTS, place


@pytest.mark.long
@pytest.mark.parametrize("batch", range(4))
@settings(max_examples=60)
@given(seed=st.integers(0, 249))
def test_random_programs(batch, seed):
    Program(random.Random(4 * seed + batch)).check()


@pytest.mark.long
@settings(max_examples=100)
@given(seed=st.integers(0, 249))
def test_random_programs_on_the_reference(seed):
    Program(random.Random(seed)).check("reference")


def test_the_judge_notices_wrong_values_strides_and_aliasing():
    x = np.arange(6.0).reshape(2, 3)
    for right, wrong in [
        (lambda x: x * 0.0, lambda x: x * -0.0),
        (lambda x: x.T + 1, lambda x: np.ascontiguousarray(x.T) + 1),
        (lambda x: x[:], lambda x: x.copy()),
    ]:
        with pytest.raises(AssertionError):
            judge(right, x, compiled=sw.jit(wrong, strict=True))


@pytest.mark.parametrize("layout", ["dense", "reversed", "stepped", "permuted", "unaligned, odd strides"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_every_tail_length(layout, dtype):
    assert layout in LAYOUTS

    def f(x, out):
        np.add(x, x, out=out)
        return np.ascontiguousarray(x), x.max(axis=1, initial=0), x.sum(axis=0)

    compiled = sw.jit(f, strict=True)
    for n in [*range(70), 127, 128, 129, 255, 257, 300]:
        x = (np.arange(3 * n).reshape(3, n) % 23).astype(dtype)
        judge(f, place(x, layout).array, place(x, layout).array, compiled=compiled, at_end=n % 4 != 3)
