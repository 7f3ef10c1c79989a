"""A call that traces lets go of its arguments as it returns, as the plain function does, and not at some later GC."""

import gc
import mmap
import types
import weakref
from contextlib import suppress

import numpy as np
import pytest

import stridewise as sw

pytestmark = pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


def rolled(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    return total


def broken(x):
    y = x * 2
    print(end="")
    return y + x


@pytest.mark.parametrize(
    ("function", "wrap"),
    [
        *((f, lambda x: x) for f in (np.sum, rolled, broken, lambda x: np.sort(x) + 1, lambda x: x[1000], repr)),
        (lambda model: model.w + 1, lambda x: types.SimpleNamespace(w=x)),
        (lambda items: items[0] + 1, lambda x: [x]),
        (lambda table: table["w"] + 1, lambda x: {"w": x}),
    ],
)
def test_an_argument_dies_with_its_last_name(function, wrap):
    compiled = sw.jit(function)
    for _ in range(2):
        alive = weakref.ref(x := np.ones(100))
        with suppress(IndexError):
            compiled(wrap(x))
        del x
        assert alive() is None


def test_a_buffer_can_be_resized_or_closed_afterwards():
    compiled = sw.jit(lambda buffer: np.asarray(buffer) + len(buffer), strict=True)
    raw = bytearray([1, 2])
    assert compiled(raw).tolist() == [3, 4]
    raw.append(7)
    assert compiled(raw).tolist() == [4, 5, 10]
    with mmap.mmap(-1, 64) as pages:
        assert sw.jit(np.sum, strict=True)(np.frombuffer(pages)) == 0


def test_a_function_may_resize_the_buffer_that_it_has_measured():
    def grow(buffer):
        ones = np.ones(len(buffer)) + 1
        buffer.append(1)
        return ones

    raw = bytearray(2)
    assert sw.jit(grow)(raw).tolist() == [2, 2]
    assert raw == b"\0\0\1"
