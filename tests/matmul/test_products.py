"""Products under jit. The operands hold whole numbers, so every order of summing gives NumPy's bits."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from judge import judge

import stridewise as sw
from stridewise.backends.cpu import job
from stridewise.backends.cpu.matmul import microkernel, schedule
from stridewise.backends.cpu.matmul.arithmetic import Arithmetic
from stridewise.codegen import Module, target
from stridewise.runtime import link

BF16 = ml_dtypes.bfloat16
random = np.random.default_rng(0)


def values(shape, dtype=np.float32):
    """Integers over their whole range, or small ones as floats."""
    if np.dtype(dtype).kind in "iu":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return random.integers(-4, 5, shape).astype(dtype)


def by_columns(x):
    return x.swapaxes(-1, -2).copy().swapaxes(-1, -2)


def product(a, b):
    return a @ b + 0  # adding zero hides the sign of a zero sum, which BLAS leaves to chance


def as_int32(a, b):
    return a.astype(np.int32) @ b.astype(np.int32)


def as_float32(a, b):
    return a.astype(np.float32) @ b.astype(np.float32) + 0


@pytest.fixture
def every_form(monkeypatch):
    """Small products get the forms that are otherwise kept for large ones."""
    monkeypatch.setattr(schedule, "LONG", 0)


def kernels():
    return sw.stats().compiles + sw.stats().disk_hits


@pytest.mark.parametrize(
    ("m", "k", "n", "lay", "form"),
    [
        (1, 70, 1100, np.asarray, "rows streamed"),
        (2, 437, 83, np.asarray, "rows streamed"),
        (7, 4200, 83, np.asarray, "rows streamed"),
        (1, 470, 83, by_columns, "dot products"),
        (2, 470, 83, by_columns, "dot products"),
        (7, 4200, 83, by_columns, "dot products"),
        (570, 270, 3, np.asarray, "dot products"),
        (53, 37, 83, np.asarray, "packed panels"),
        (253, 1100, 600, by_columns, "packed panels"),
    ],
)
@pytest.mark.parametrize(("function", "dtype"), [(product, np.float32), (as_int32, np.int8)])
def test_each_form(function, dtype, m, k, n, lay, form):
    a, b, compiled = values((m, k), dtype), lay(values((k, n), dtype)), sw.jit(function, strict=True)
    assert form in str(compiled.explain(a, b))
    judge(function, a, b, compiled=compiled)


@pytest.mark.parametrize(("m", "k", "dtype"), [(29, 300, np.float32), (80, 2100, np.float32), (39, 300, np.float64)])
def test_a_wide_transposed_operand_is_not_packed(m, k, dtype):
    a, b, compiled = values((m, k)), values((531, k), dtype).T, sw.jit(product, strict=True)
    assert "panels of the left operand" in str(compiled.explain(a, b))
    judge(product, a, b, compiled=compiled)


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "mirrored"),
    [
        (lambda x, c: x.T @ x + c, (600, 203), np.float32, True),
        (lambda x, c: (x + 1) @ (x + 1).mT + c, (2, 203, 37), np.float64, True),
        (lambda x, c: (x + 1) @ (x + 2).T + c, (203, 37), np.float32, False),
        (lambda x, c: x[:, 1:] @ x[:, :-1].T + c, (203, 37), np.float32, False),
        (lambda x, c: x @ x[::-1].T + c, (203, 37), np.float32, False),
        (lambda x, c: x @ x + c, (203, 203), np.float32, False),
    ],
)
def test_half_of_a_symmetric_product_is_mirrored(function, shape, dtype, mirrored):
    x, c, compiled = values(shape, dtype), values((203, 203), dtype), sw.jit(function, strict=True)
    assert ("half mirrored" in str(compiled.explain(x, c))) == mirrored
    judge(function, x, c, compiled=compiled)


@pytest.mark.parametrize(
    ("subscripts", "left", "right", "loop"),
    [("pc,c->p", (20_000, 3), (3,), "pointwise"), ("ijn,jkn->ikn", (6, 11, 301), (11, 5, 301), "across results")],
)
def test_tiny_matrices_share_vectors(subscripts, left, right, loop):
    def function(a, b):
        return np.einsum(subscripts, a, b) + 0

    a, b, compiled = values(left), values(right), sw.jit(function, strict=True)
    assert loop in str(compiled.explain(a, b))
    judge(function, a, b, compiled=compiled)


@pytest.mark.parametrize("lay", [np.asarray, by_columns])
def test_every_tail_with_a_sum_post_op(lay, every_form):
    def add_product(a, b, c):
        c += a.astype(np.int32) @ b.astype(np.int32)

    compiled, before = sw.jit(add_product, strict=True), kernels()

    def check(m, k, n):
        a, b, c = values((m, k), np.int8), lay(values((k, n), np.int8)), values((m, n + 3), np.int32)[:, :n]
        judge(add_product, a, b, c, compiled=compiled)

    for m in range(131):
        check(m, 45, 70)
    assert kernels() - before <= 6
    for m in (3, 19):
        for size in range(5, 70):
            check(m, 45, size)
            check(m, size, 70)


def test_small_products_share_one_kernel():
    compiled = sw.jit(product, strict=True)
    compiled(values((7, 9)), values((9, 11)))
    before = kernels()
    for m, k, n in [(2, 3, 4), (5, 40, 6), (132, 20, 4), (67, 48, 33)]:
        judge(product, values((m, k)), values((k, n)), compiled=compiled)
    assert kernels() == before


@pytest.mark.parametrize(
    ("function", "left", "right"),
    [
        (product, np.float64, np.float64),
        (product, np.float16, np.float16),
        (product, np.float32, np.float64),
        (product, np.int8, np.uint8),
        (product, np.int32, np.int32),
        (product, np.uint64, np.uint64),
        (product, bool, bool),
        (as_float32, np.float32, np.float16),
        (as_float32, BF16, BF16),
        (as_int32, np.uint8, np.int8),
        (as_int32, np.int8, np.uint8),
        (as_int32, np.uint8, np.uint8),
        (as_int32, np.int16, np.int16),
        (as_int32, np.uint16, np.int8),
    ],
)
def test_dtypes(function, left, right, every_form):
    judge(function, values((23, 35), left), values((35, 21), right))
    judge(function, values((3, 35), left), by_columns(values((35, 21), right)))


@pytest.mark.parametrize(("left", "right"), [(np.uint8(255), np.int8(-128)), (np.int8(-128), np.int8(-128))])
def test_extreme_bytes_do_not_saturate(left, right):
    assert judge(as_int32, np.full((20, 999), left), np.full((999, 20), right))[0, 0] == 999 * int(left) * int(right)


@pytest.mark.parametrize("m", [3, 20])
def test_layouts(m, every_form):
    layouts = [by_columns, lambda x: x[::-1, ::-1], lambda x: x.repeat(2, 1)[:, ::2], lambda x: x.astype(">f4")]
    for lay in [*layouts, lambda x: np.broadcast_to(x[0], x.shape)]:
        judge(product, lay(values((m, 19))), lay(values((19, 21))), at_end=m == 3)
    for lay in layouts[:3]:
        judge(lambda a, b, c: np.matmul(a, b, out=c), 5 + values((m, 19)), 5 + values((19, 21)), lay(values((m, 21))))


@pytest.mark.parametrize("lay", [np.asarray, by_columns])
@pytest.mark.parametrize("m", [3, 20])
def test_infinities_stay_in_their_own_sums(m, lay, every_form):
    a, b = 5 + values((m, 19)), lay(5 + values((19, 21)))
    a[-1, -1], b[-1, -1], b[0, 0] = np.inf, -np.inf, np.nan
    judge(product, a, b)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((35,), (35,)),
        ((35,), (35, 21)),
        ((21, 35), (35,)),
        ((5, 0), (0, 7)),
        ((0, 5), (5, 7)),
        ((20, 1), (1, 21)),
        ((2, 1, 9, 35), (3, 35, 21)),
        ((4, 9, 35), (35, 21)),
        ((9, 35), (4, 35, 21)),
        ((4000, 3, 3), (4000, 3, 3)),
        ((300, 8, 8), (300, 8, 8)),
        ((2000, 9), (9, 700)),
    ],
)
def test_shapes(left, right):
    judge(product, values(left), values(right))


@pytest.mark.parametrize(("left", "right"), [((2, 21, 35), (35,)), ((35,), (35, 21)), ((9, 35), (35, 21))])
def test_complex_numbers(left, right):
    judge(product, values(left) + 1j * values(left), values(right) + 1j * values(right))


@pytest.mark.parametrize(("function", "dtype"), [(product, np.float64), (as_int32, np.int8)])
@pytest.mark.parametrize(("m", "n", "lay"), [(1, 3, np.asarray), (5, 9, by_columns), (20, 21, np.asarray)])
def test_a_deep_product_is_shared_out(function, dtype, m, n, lay):
    a, b, compiled = values((m, 20_003), dtype), lay(values((20_003, n), dtype)), sw.jit(function, strict=True)
    assert "2 kernels" in str(compiled.explain(a, b))
    judge(function, a, b, compiled=compiled)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 3000, 900), (200, 1500, 300), (9, 40_000, 9)])
def test_sums_do_not_depend_on_the_threads(m, k, n, monkeypatch):
    a, b = (random.standard_normal(shape, np.float32) for shape in ((m, k), (k, n)))
    results = []
    for count in (1, 8):
        monkeypatch.setattr(schedule.threads, "default_count", lambda count=count: count)
        results.append(sw.jit(product, strict=True)(a, b))
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], a.astype(float) @ b, atol=1e-5 * k**0.5)


def test_casts_and_the_epilogue_fuse():
    def layer(x, w, bias):
        return np.tanh(x @ w.astype(np.float32).T / 64 + bias)

    args, compiled = (values((20, 35)), values((70, 35), np.float16), values(70)), sw.jit(layer, strict=True)
    assert "1 kernel" in str(compiled.explain(*args))
    judge(layer, *args, compiled=compiled, rtol=1e-6)


def test_out_may_overlap_an_operand():
    def overwrite(a, b):
        np.matmul(a, b, out=a)
        np.matmul(a[1:], b, out=b[:-1])
        b @= b.T

    judge(overwrite, abs(values((20, 20), float)), abs(values((20, 20), float)))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda a, b: np.dot(a, b), [(3, 4, 9), (5, 9, 6)]),
        (lambda a, b: np.inner(a, b), [(7, 9), (2, 6, 9)]),
        (lambda a, b: np.outer(a, b), [(7, 2), (9,)]),
        (lambda a, b: np.vdot(a, b), [(7, 9), (9, 7)]),
        (lambda a, b: np.tensordot(a, b, ([0, 2], [2, 1])), [(5, 20, 7), (21, 7, 5)]),
        (lambda a, b: np.tensordot(a, b, ([0, 2], [2, 1])), [(130, 6, 131), (7, 131, 130)]),
        (lambda a, b: np.einsum("bqhd,bkhd->bhqk", a, b), [(2, 19, 3, 8), (2, 21, 3, 8)]),
        (lambda a, b: np.einsum("...ij,...j", a, b), [(3, 19, 8), (3, 8)]),
        (lambda a, b, c: np.einsum("ij,jk,kl", a, b, c), [(5, 9), (9, 20), (20, 6)]),
        (lambda a, b: np.einsum("iij,jk->k", a, b), [(5, 5, 9), (9, 20)]),
        (lambda a, b: np.einsum(a, [0, 1], b, [2, 1], [2, 0]), [(19, 9), (20, 9)]),
    ],
)
def test_other_spellings(function, shapes):
    judge(function, *(5 + values(shape) for shape in shapes))


def test_mismatched_depth_is_numpys_error():
    judge(product, values((3, 4)), values((5, 6)), raises=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_scratch_is_bounded(dtype, monkeypatch):
    needs, choose = [], schedule.schedule

    def recording(kernel, guards, static, cpu, *options):
        work = choose(kernel, guards, static, cpu, *options)
        needs.append(guards.value(job.code_for(work.schedule, cpu).scratch(work.args)))
        return work

    monkeypatch.setattr(schedule, "schedule", recording)
    for m, k, n in [
        (8, 10**5, 10**5),
        (128, 10**5, 10**5),
        (10**5, 10**5, 10**5),
        (10**6, 9, 10**6),
        (10**6, 10**4, 9),
    ]:
        for a, b in [(huge((m, k), dtype), huge((k, n), dtype)), (huge((k, m), dtype).T, huge((n, k), dtype).T)]:
            sw.jit(product, strict=True).explain(a, b)
    assert 0 < max(needs) <= 8 << 20


def huge(shape, dtype):
    """An array with no memory behind it, to plan for and never to read."""
    one = np.zeros(1, dtype)
    return np.lib.stride_tricks.as_strided(one, shape, (shape[1] * one.itemsize, one.itemsize))


@pytest.mark.parametrize(
    ("level", "extra", "instruction"),
    [("neon", "dotprod", "sdot"), ("avx2", "avxvnni", "vpdpbusd"), ("avx2", "avx2", "vpmaddwd")],
)
def test_bytes_use_the_dot_product_instruction_of_the_cpu(level, extra, instruction):
    cpu = next(each for each in target.LEVELS if each.name == level)
    module = Module(replace(cpu, features=cpu.features | {extra}))
    int8 = np.dtype(np.int8)
    microkernel.define("tile", Arithmetic.of(np.dtype(np.int32), int8, int8, module.target), module)
    assert instruction in link.assembly(module)
