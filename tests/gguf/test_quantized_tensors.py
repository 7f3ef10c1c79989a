"""Block-quantised tensors act as their dequantised values do, inside and outside `jit`."""

import itertools
import pickle
import sys

import numpy as np
import pytest
from gguf_samples import KINDS, TYPES, block_of, rounded, sample
from judge import assert_same

import stridewise as sw
from stridewise.backends.cpu.blocks.int8 import has_dot
from stridewise.codegen.target import host
from stridewise.layout.encodings import ENCODINGS

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def as_many_rows(x):
    """Those are rounded only where the CPU has a dot product of bytes."""
    return rounded(x) if has_dot(host()) else x


@sw.jit(strict=True)
def linear(x, w):
    return x @ w.T


def assert_product(got, x, values):
    """Within the bound for a float32 sum in any order, and far inside it for long ones."""
    x, values = x.astype(float), values.astype(float)
    assert (got.dtype, got.shape) == (np.float32, (x @ values.T).shape)
    assert (abs(got - x @ values.T) <= 8 * 2.0**-24 * (abs(x) @ abs(values.T))).all()


@pytest.mark.parametrize("name", TYPES)
def test_any_bits_dequantise_exactly_as_in_gguf(name):
    w, values = sample(name, (700, 512), tame=False)
    assert name == "NVFP4" or not np.isfinite(values).all()
    assert_same(np.asarray(w), values)
    assert_same(sw.jit(lambda w: w.astype(np.float32), backend="reference")(w), values)
    assert_same(sw.jit(lambda w: w[:, ::-1].copy(), strict=True)(w), values[:, ::-1])  # an element at a time


@pytest.mark.parametrize("name", KINDS)
def test_products_read_the_blocks(name):
    block = block_of(name)
    for rows, columns, depth in (1, 37, 3 * block), (1, 3, 9 * 512), (2, 5, 2 * block), (7, 21, 512), (40, 70, 768):
        (w, values), x = sample(name, (columns, depth)), normal(rows, depth)
        assert_product(linear(x, w), x, values)
        report = str(linear.explain(x, w))
        assert "1 step" in report
        assert ("dot products with blocks" in report) == (rows < 40)


@pytest.mark.parametrize("name", TYPES)
def test_a_unit_vector_picks_each_weight_exactly(name):
    w, values = sample(name, (5, 2 * block_of(name)))
    np.testing.assert_array_equal([linear(x[None], w)[0] for x in np.eye(w.shape[1], dtype=np.float32)], values.T)


@pytest.mark.parametrize("name", TYPES)
def test_int8_products_round_only_the_activations(name):
    for rows, columns, depth in (1, 37, 3 * block_of(name)), (1, 3, 9 * 512), (6, 21, 512):
        (w, values), x = sample(name, (columns, depth), activations="int8"), normal(rows, depth)
        x[:, :32], x[:, 32:64] = 0, np.sign(values[0, 32:64])  # no scale at all, and the largest sums
        got = linear(x, w)
        assert_same(got, rounded(x) @ values.T, rtol=1e-5)
        typical = np.sqrt(x**2 @ values.T**2).max()  # of a sum: three of them may all happen to be small
        assert 1e-4 < abs(got - x @ values.T).max() / typical < 3e-2


@pytest.mark.parametrize("name", KINDS)
def test_int8_products_of_many_rows(name):
    for rows, columns, depth in (17, 9, block_of(name)), (41, 83, 768), (130, 601, 2304):
        (w, values), x = sample(name, (columns, depth), activations="int8"), normal(rows, depth)
        x[0, :32], x[1, :32] = 0, np.sign(values[0, :32])
        assert_same(linear(x, w), as_many_rows(x) @ values.T, rtol=1e-5)


@pytest.mark.parametrize("name", ["Q5_1", "Q6_K"])
def test_int8_products_of_many_rows_take_batches_and_epilogues(name):
    (w, values), x = sample(name, (70, 512), activations="int8"), normal(3, 512, 50).swapaxes(1, 2)
    layer = sw.jit(lambda x, w: np.maximum(x[..., 256:] @ w[3:, 256:].T + x[..., :67], 0), strict=True)
    assert_same(layer(x, w), np.maximum(as_many_rows(x)[..., 256:] @ values[3:, 256:].T + x[..., :67], 0), rtol=1e-5)


@pytest.mark.parametrize("value", [-128, 127])
def test_int8_sums_never_saturate(value):
    blocks = np.full((4, 2, 34), value, np.int8)
    blocks.view(np.float16)[..., 0] = 1
    w = sw.Tensor(blocks, sw.Layout((4, 64), dtype="q8_0"), activations="int8")
    for x, rows in itertools.product((127, -127), (1, 40)):
        got = linear(np.full((rows, 64), x, np.float32), w)
        np.testing.assert_array_equal(got, np.full((rows, 4), 64 * x * value))


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_special_activations_are_not_lost(special):
    x = normal(1, 96)
    x[0, 40] = special
    w, values = sample("Q4_1", (9, 96))
    with np.errstate(invalid="ignore"):
        assert_same(linear(x, w), x @ values.T)
    w, _ = sample("Q4_1", (9, 96), activations="int8")
    assert np.isnan(linear(x, w)).all()
    assert np.isfinite(linear(np.vstack([x, normal(30, 96)]), w)).sum(axis=1).tolist() == [0] + [9] * 30


IDS = np.array([[3, -1], [0, 3]])
USES = {
    "table": lambda w, x: w[IDS],
    "one row": lambda w, x: w[2],
    "elements": lambda w, x: w[IDS, IDS * 77],
    "cast": lambda w, x: w.astype(np.float16),
    "pointwise": lambda w, x: w * x[0] + 1,
    "across blocks": lambda w, x: w[1:, 5:-3] - x[0, 5:-3],
    "stepped": lambda w, x: -w[::-2, ::-3],
    "transposed": lambda w, x: np.ascontiguousarray(w.T),
    "reshaped": lambda w, x: w.reshape(-1, 8).max(axis=1),
    "down columns": lambda w, x: w.sum(axis=0),
    "on the left": lambda w, x: w @ x[0],
    "untransposed": lambda w, x: x[:, :6] @ w,
    "one dot": lambda w, x: w[1] @ x[0],
    "whole blocks": lambda w, x: x[:, 256:] @ w[1:, 256:].T,
    "parts of blocks": lambda w, x: x[:, 7:263] @ w[:, 7:263].T,
    "chosen rows": lambda w, x: x @ w[IDS[0]].T,
    "both sides": lambda w, x: w @ w.T,
    "epilogue": lambda w, x: np.maximum(x @ w.T + x[:, :6], 0),
    "float64": lambda w, x: x.astype(np.float64) @ w.T,
    "float16": lambda w, x: x.astype(np.float16) @ w.T,
    "einsum": lambda w, x: np.einsum("nk,mk->nm", w, x),
    "sw.matmul": lambda w, x: sw.matmul(x, w.T, post_ops=["relu"]),
}


@pytest.mark.parametrize("name", ["Q5_0", "Q4_K"])
@pytest.mark.parametrize("use", USES)
def test_any_use_gives_numpys_answer(name, use):
    (w, values), x, function = sample(name, (6, 512)), normal(3, 512), USES[use]
    want = function(values, x)
    assert_same(sw.jit(function, strict=True)(w, x), want, rtol=1e-5)
    assert_same(function(w, x), want, rtol=1e-5)


def test_a_stack_of_experts():
    (w, values), x = sample("Q4_0", (4, 10, 64)), normal(2, 1, 64)
    route = sw.jit(lambda w, x, picks: x @ w[picks].swapaxes(1, 2), strict=True)
    assert_same(route(w, x, IDS[0]), x @ values[IDS[0]].swapaxes(1, 2), rtol=1e-5)
    assert "dot products with blocks" in str(route.explain(w, x, IDS[0]))


def test_layouts_with_gaps_between_rows():
    (w, values), x = sample("Q8_0", (9, 128)), normal(1, 64)
    part = sw.Tensor(w.storage.copy(), w.layout[::-2, 32:96])
    assert_product(linear(x, part), x, values[::-2, 32:96])
    assert_same(np.asarray(pickle.loads(pickle.dumps(part.T))), values[::-2, 32:96].T)
    with pytest.raises(sw.Error, match="adjacent"):
        sw.Tensor(w.storage.copy(), sw.Layout((4, 64), (136, 68), "q8_0"))


def test_one_trace_serves_every_size_but_not_another_type():
    product = sw.jit(lambda x, w: x @ w.T, strict=True)
    traces = []
    for name, columns, depth in ("Q4_0", 9, 64), ("Q4_0", 50, 320), ("IQ4_NL", 9, 64), ("Q5_0", 9, 64):
        (w, values), x, before = sample(name, (columns, depth)), normal(depth), sw.stats().traces
        assert_product(product(x, w), x, values)  # IQ4_NL has the same bytes to a block as Q4_0
        traces.append(sw.stats().traces - before)
    assert traces == [1, 0, 1, 1]


def test_the_sum_does_not_depend_on_the_threads():
    (w, _), x, before = sample("Q5_K", (900, 1024)), normal(1, 1024), sw.get_num_threads()
    try:
        results = [sw.set_num_threads(count) or linear(x, w) for count in (1, 3)]
    finally:
        sw.set_num_threads(before)
    assert_same(*results)


def test_errors_are_numpys():
    w, _ = sample("Q8_0", (6, 64))
    for call in (lambda f: f), sw.jit:
        with pytest.raises(IndexError, match="index 6 is out of bounds for axis 0 with size 6"):
            call(lambda w, ids: w[ids])(w, np.array([1, 6]))
        with pytest.raises(ValueError, match="mismatch in its core dimension"):
            call(lambda x, w: x @ w.T)(normal(2, 32), w)
        with pytest.raises(ValueError, match="read-only"):
            call(lambda w: np.negative(w, out=w))(w)


def test_empty_tensors():
    for shape in (0, 64), (3, 0):
        w = sw.Tensor(b"", sw.Layout(shape, dtype="q4_0"))
        assert_same(np.asarray(w), np.zeros(shape, np.float32))
        assert_same(linear(normal(2, shape[1]), w), np.zeros((2, shape[0]), np.float32))


@pytest.mark.parametrize(("name", "width", "levels"), [("q1_0", 1, [-1, 1]), ("q2_0", 2, [-1, 0, 1, 2])])
def test_types_that_the_gguf_package_lacks(name, width, levels):
    blocks = RNG.integers(0, 256, (6, 3, 18), np.uint8)
    blocks.view(np.float16)[..., 0] = scales = normal(6, 3).astype(np.float16)
    codes = np.unpackbits(blocks[..., 2:], axis=-1, bitorder="little").reshape(6, 3, -1, width) @ [1, 2][:width]
    values = (np.float32(levels)[codes] * scales[..., None]).reshape(6, -1)
    w, x = sw.Tensor(blocks, sw.Layout(values.shape, dtype=name)), normal(1, values.shape[1])
    assert_same(np.asarray(w), values)
    assert_product(linear(x, w), x, values)
    assert_same(linear(x, sw.Tensor(blocks, w.layout, activations="int8")), rounded(x) @ values.T, rtol=1e-5)


def test_one_function_takes_any_number_of_types():
    """As the layers of a model with mixed types do. A warning that it needs too many traces would be an error."""
    add_width = sw.jit(lambda x, w: x + w.shape[1])
    assert all(add_width(np.zeros(2), sample(name, (2, 256))[0]).tolist() == [256, 256] for name in TYPES)


def test_a_type_that_nobody_can_read():
    w = sw.Tensor(bytes(292), sw.Layout((1, 256), dtype="q8_K"))
    for use in np.asarray, sw.jit(lambda w: w + 1), lambda w: normal(256) @ w.T:
        with pytest.raises(sw.Error, match="can't read q8_K"):
            use(w)


def test_a_codebook_needs_the_gguf_package(monkeypatch):
    w, _ = sample("IQ2_S", (1, 256))
    monkeypatch.delitem(vars(ENCODINGS[w.layout.dtype].quants.magnitudes.codebook), "rows", raising=False)
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(sw.Error, match="the codebook of IQ2_S is in the gguf package: pip install"):
        sw.jit(lambda w: w + 1)(w)
