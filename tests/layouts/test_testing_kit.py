"""The testing kit passes sound kernels, and catches planted faults."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import find, given, settings
from numpy.lib.stride_tricks import as_strided

from stridewise.layout.checks import LayoutError
from stridewise.layout.layout import Layout
from stridewise.testing import LAYOUTS, check_layouts, every_layout, layouts, place, tail_sizes

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
X = np.arange(12, dtype=np.float32).reshape(3, 4)


def assumes_contiguity(x):
    return as_strided(x, (x.size,), (x.itemsize,)).reshape(x.shape) * 2


def trusts_a_size_one_stride(x):
    """Takes the middle axis's stride for the distance between rows, where the rows look packed."""
    if x.flags.c_contiguous:
        x = as_strided(x, x.shape, (x.strides[1] * x.shape[1], *x.strides[1:]))
    return x * 2


def writes_past_its_tail(x, out):
    """Copies whole vectors of 8."""
    x, out = (as_strided(a, (-(-a.size // 8) * 8,)) for a in (x, out))
    out[:] = x


def doubles_past_its_tail(x):
    as_strided(x, (x.size + 1,))[:] *= 2


def reads_past_its_tail(x):
    return (as_strided(x, (x.size + 1,)) * np.append(np.ones(x.size), 0)).sum()


def ignores_the_sign(x):
    return as_strided(x, strides=[abs(stride) for stride in x.strides]) + 1


def clears_whole_rows(x):
    as_strided(x, (1, max(x.strides[0] // x.itemsize, x.shape[1])))[:] = 0
    x[...] = 0


def needs_alignment(x):
    if not x.flags.aligned:
        raise TypeError("not aligned")


def wrong_when_broadcast(x):
    return x + (0 in x.strides)


def wrong_unless_one_is_dense(a, b):
    return a + b + (not a.flags.c_contiguous and not b.flags.c_contiguous)


@pytest.mark.parametrize(
    ("kernel", "args", "message"),
    [
        (assumes_contiguity, [X], "'padded rows': the result is wrong in 8 of 12"),
        (trusts_a_size_one_stride, [X.reshape(3, 1, 4)], "'odd size-1 strides': the result is wrong"),
        (writes_past_its_tail, [X.ravel(), np.zeros(12, np.float32)], "'dense': it wrote outside argument 1.* past"),
        (doubles_past_its_tail, [X.ravel()], "'dense': it wrote outside argument 0"),
        (reads_past_its_tail, [X.ravel()], "'dense': the result .* nan"),
        (ignores_the_sign, [X], "'reversed'"),
        (clears_whole_rows, [X], "'padded rows': it wrote outside argument 0.* in a gap"),
        (needs_alignment, [X], "'unaligned': it raised TypeError: not aligned"),
        (wrong_when_broadcast, [np.tile(X[0], (3, 1))], "'broadcast'"),
        (wrong_unless_one_is_dense, [X, X + 1], "'padded rows'"),
    ],
)
def test_planted_faults_are_caught_at_the_simplest_layout(kernel, args, message):
    with pytest.raises(AssertionError, match=f"{kernel.__name__} fails on the layout {message}"):
        check_layouts(kernel, *args)


def reproduce(kernel, *args):
    with pytest.raises(AssertionError) as caught:
        check_layouts(kernel, *args)
    scope = {kernel.__name__: kernel, "args": args}
    exec(textwrap.dedent(str(caught.value).split("To reproduce")[1].split("\n", 1)[1]), scope)
    return scope["result"]


@pytest.mark.parametrize("x", [X, np.arange(600.0).reshape(20, 30)])
def test_the_code_in_the_message_reproduces_a_wrong_result(x):
    assert not np.array_equal(reproduce(assumes_contiguity, x), x * 2)


def test_the_code_in_the_message_reproduces_a_stray_write():
    with pytest.raises(AssertionError, match=r"^\d+ guard bytes"):
        reproduce(doubles_past_its_tail, X.ravel())


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "bfloat16", ">f4", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (5,), (3, 1, 4), (2, 3, 2, 3)])
def test_numpy_passes(dtype, shape):
    x = np.random.default_rng(0).uniform(0, 3, shape).astype(Layout((), dtype=dtype).dtype)
    assert check_layouts(lambda a, b: (a * b, {"total": a.sum()}), x, x.copy())[0] == "dense"


def test_every_layout_is_tried_where_it_applies():
    x = np.broadcast_to(np.arange(48.0).reshape(2, 2, 1, 3, 1, 4), (2, 2, 1, 3, 2, 4))
    assert tuple(check_layouts(np.exp, x)) == LAYOUTS


def test_an_output_is_judged_but_never_broadcast():
    def kernel(x, out):
        out[...] = np.sqrt(x)

    out = np.zeros_like(X)
    assert "broadcast" not in check_layouts(kernel, X, out, reference=lambda x, out: np.sqrt(x, out=out))
    assert not out.any()
    with pytest.raises(AssertionError, match="'dense': argument 1 afterwards is wrong"):
        check_layouts(kernel, X, out, reference=lambda x, out: np.square(x, out=out))
    with pytest.raises(AssertionError, match="it gave no result"):
        check_layouts(lambda x: None, X, reference=np.sqrt)


def test_an_array_passed_twice_stays_one_array():
    assert check_layouts(lambda a, b: a is b, X, X, reference=lambda a, b: True)


def test_tolerance():
    check_layouts(lambda x: x * np.float32(1.001), X, reference=np.positive, rtol=2e-3)
    for wrong in (lambda x: x * np.float32(1.001), lambda x: x[:1], lambda x: x + 1j):
        with pytest.raises(AssertionError, match="'dense'"):
            check_layouts(wrong, X, reference=np.positive)


def test_skip_takes_families():
    assert not [name for name in check_layouts(ignores_the_sign, X, skip=["reversed"]) if "reversed" in name]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: check_layouts(abs, 3), "needs a NumPy array"),
        (lambda: check_layouts(abs, X, skip=["sideways"]), "unknown layout 'sideways'"),
        (lambda: check_layouts(abs, np.array([None])), "not plain values"),
        (lambda: place(X, "sideways"), "unknown layout"),
        (lambda: place(X, Layout((4, 3))), "shape"),
        (lambda: place(X, Layout((3, 4), (0, 4))), "values differ"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(LayoutError, match=message):
        action()


def test_every_layout_holds_the_values():
    found = {placed.name: placed.array for placed in every_layout(X)}
    assert all(np.array_equal(array, X) for array in found.values())
    assert [found[name].strides for name in ("padded rows", "permuted", "reversed", "stepped")] == [
        (28, 4),
        (4, 12),
        (16, -4),
        (32, 8),
    ]
    assert [found[name].ctypes.data % 64 for name in ("dense", "offset", "unaligned")] == [0, 4, 1]


@quick
@given(layouts(dtype="float64"))
def test_drawn_layouts_can_be_placed_and_written(layout):
    values = np.arange(float(layout.size)).reshape(layout.shape)
    placed = place(values, layout)
    assert Layout.of(placed.array) == layout
    placed.array[...] += 1
    np.testing.assert_array_equal(placed.array, values + 1)
    placed.check_guards()


def test_strategies_reach_the_awkward_cases_and_shrink():
    assert find(layouts((3, 4)), lambda it: True, settings=quick).is_contiguous
    assert find(layouts((3, 4), broadcast=True), lambda it: it.overlaps, settings=quick).strides.count(0) == 1
    assert find(layouts((3, 4)), lambda it: it.offset % 4, settings=quick).offset == 1
    assert find(tail_sizes(), lambda n: n > 16, settings=quick) == 17


def test_optional_packages_are_not_imported():
    code = "import sys, numpy, stridewise.testing as kit; kit.check_layouts(abs, numpy.ones(3)); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "stridewise.testing" in loaded
    assert not {"hypothesis", "ml_dtypes"} & set(loaded)


def test_an_exception_on_the_dense_layout_is_a_failure_unless_the_reference_raised_it():
    with pytest.raises(AssertionError, match="'dense': it raised IndexError"):
        check_layouts(lambda x: x[9], X)
    with pytest.raises(IndexError):
        check_layouts(abs, X, reference=lambda x: x[9])


def test_a_kernel_may_refuse_a_layout_but_not_be_wrong():
    def total(x, checks=True):
        if x.strides[-1] != x.itemsize or (checks and not x.flags.c_contiguous):
            raise ValueError("not contiguous")
        return np.lib.stride_tricks.as_strided(x, (x.size,), (x.itemsize,)).sum()

    x = np.arange(6.0).reshape(2, 3)
    assert check_layouts(total, x, may_refuse=ValueError) == ["dense", "offset", "unaligned"]
    with pytest.raises(AssertionError, match="'padded rows': the result is wrong"):
        check_layouts(total, x, False, may_refuse=True)
    with pytest.raises(AssertionError, match="raised ValueError"):
        check_layouts(total, x, may_refuse=KeyError)
    with pytest.raises(AssertionError, match="'dense': it raised ZeroDivisionError"):
        check_layouts(lambda x: 1 // 0, x, reference=np.sum, may_refuse=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "bool"])
def test_pytorch_tensors(dtype):
    torch = pytest.importorskip("torch")
    x = (torch.arange(12).reshape(3, 1, 4) % 5).to(getattr(torch, dtype))
    tried = check_layouts(lambda x, out: torch.mul(x, x, out=out), x, x.clone())
    assert {"permuted, column-major", "stepped", "odd size-1 strides"} <= set(tried) and "reversed" not in tried
    with pytest.raises(
        AssertionError, match=rf"(?s)'padded rows'.*torch.{dtype}, shape \(3, 1, 4\), stride \(7, 7, 1\)"
    ):
        check_layouts(lambda x: x.as_strided((12,), (1,)), x)
    with pytest.raises(AssertionError, match="wrote outside argument 0"):
        check_layouts(lambda x: x.as_strided((13,), (1,)).fill_(0), x)


def test_a_tensor_that_requires_grad_can_be_differentiated():
    torch = pytest.importorskip("torch")
    x = torch.linspace(0, 1, 6).reshape(2, 3).requires_grad_()
    assert check_layouts(lambda x: torch.autograd.grad(x.sin().sum(), x), x, reference=lambda x: (x.cos(),))
