"""sw.matmul, sw.pack and sw.reorder."""

import json
import pickle
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import stridewise as sw
from stridewise.cli.matmul.arguments import read_cases
from stridewise.library.post_ops import BINARY, ELTWISE
from stridewise.library.wide import EXACT

CASES = Path(__file__).parents[3] / "shared" / "conformance" / "onednn" / "matmul"
INDEX = (CASES / "index.jsonl").read_text().splitlines() if CASES.is_dir() else []
random = np.random.default_rng(0)
equal = np.testing.assert_array_equal


def whole(shape, dtype=np.float32, low=-4, high=4):
    return random.integers(low, high, shape, endpoint=True).astype(dtype)


@pytest.mark.parametrize("case", [json.loads(line) for line in INDEX], ids=lambda case: case["name"])
def test_libdnnl_agrees(case):
    data = np.load(CASES / f"{case['name']}.npz")
    [problem] = (each.problem for each in read_cases(case["problem"].split()))
    want, options = data["dst"], {"bias": data.get("bias"), "post_ops": []}
    for ours, theirs in [("a", "src"), ("b", "wei"), ("out", "dst")]:
        options |= {f"{ours}_scale": data.get(f"{theirs}_scale"), f"{ours}_zero_point": data.get(f"{theirs}_zp")}
    for number, post_op in enumerate(problem.post_ops):
        options["post_ops"].append((post_op.name, *post_op.numbers, *(data[f"post{number}"] for _ in post_op.operands)))
    tags = {name: tag.replace("any", "abx") for name, tag in problem.tags.items()}
    a, b = (sw.reorder(data[name], tags[name]) for name in ("src", "wei"))
    got = sw.matmul(a, b, sw.reorder(data.get("dst_in", np.ones_like(want)), tags["dst"]), **options)
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * max(1, abs(want).max()) * (want.dtype.kind == "f"))


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (np.uint8, np.int8, np.int32),
        (np.int64, np.int8, np.int64),
        (np.bool_, np.bool_, np.int32),
        (np.float16, np.float16, np.float16),
        (ml_dtypes.bfloat16, np.float16, np.float32),
        (np.float32, np.int8, np.float32),
    ],
)
def test_default_dtype(left, right, result):
    a, b = whole((5, 9), left, low=0), whole((9, 7), right)
    equal(sw.matmul(a, b), (a.astype(int) @ b.astype(int)).astype(result), strict=True)


def test_zero_points_and_a_sum_stay_exact_above_float32():
    a, b, out = whole((19, 2000), np.uint8, 200, 255), whole((2000, 21), np.int8, 100, 127), whole((19, 21), np.int32)
    zero = whole(21, np.int32)
    want = (a.astype(int) - 3) @ (b.astype(int) - zero) + 2 * (out - 1)
    assert want.min() > 2**24
    assert sw.matmul(a, b, out, a_zero_point=3, b_zero_point=zero, post_ops=[("sum", 2, 1)]) is out
    equal(out, want)


def test_an_integer_result_rounds_half_to_even_and_saturates():
    a, b = np.array([[1], [3], [5], [-3], [127], [-128]], np.int8), np.array([[1, 100]], np.int8)
    want = [[0, 50], [2, 127], [2, 127], [-2, -128], [64, 127], [-64, -128]]
    equal(sw.matmul(a, b, dtype=np.int8, a_scale=0.5), np.array(want, np.int8), strict=True)


def test_inside_jit_it_is_one_kernel():
    @sw.jit(strict=True)
    def layer(x, w, bias):
        return sw.matmul(x, w, bias=bias, post_ops=["relu", ("mul", bias)]) + 1

    x, w, bias = whole((20, 35)), whole((35, 128)), whole(128)
    for weights in (w, sw.pack(w)):
        equal(layer(x, weights, bias), np.maximum(x @ w + bias, 0) * bias + 1)
        assert "1 kernel" in str(layer.explain(x, weights, bias))


def test_out_may_be_an_operand():
    a, b = whole((20, 20)), whole((20, 20))
    want = a @ b + a
    equal(sw.matmul(a, b, a, post_ops=["sum"]), want)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8])
@pytest.mark.parametrize(("left", "right"), [((20, 35), (35, 70)), ((35,), (35, 128)), ((2, 3, 35), (2, 35, 9))])
def test_packed_weights_stand_for_the_matrix(dtype, left, right):
    a, w = whole(left, dtype, -1, 1), whole(right, dtype, -3, 3)
    packed = sw.pack(w)
    equal(np.asarray(packed), w, strict=True)
    equal(sw.matmul(a, packed), a @ w)
    equal(a @ packed, a @ w, strict=True)


@pytest.mark.parametrize("columns", [128, 200])
def test_packed_weights_are_read_in_place(columns):
    compiled = sw.jit(lambda a, w: sw.matmul(a, w), strict=True)
    assert "panels read in place" in str(compiled.explain(whole((20, 35)), sw.pack(whole((35, columns)))))


@pytest.mark.parametrize(("left", "right"), [("ab", "BA16a64b4a"), ("Ab8a", "AB4b4a"), ("aB16b", "Ba16b")])
def test_blocked_operands(left, right):
    a, b = whole((19, 35)), whole((35, 70))
    equal(sw.matmul(sw.reorder(a, left), sw.reorder(b, right)), a @ b)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"b": whole((4, 5))}, "K is 3 in a, of shape (2, 3), but 4 in b"),
        ({"b": 2.0}, "an operand is a scalar"),
        ({"a": whole((2, 2, 3)), "b": whole((3, 3, 5))}, "do not broadcast"),
        ({"b_scale": whole(4)}, "b_scale has the shape (4,), which does not broadcast to (3, 5)"),
        ({"bias": 1j}, "bias must hold real numbers"),
        ({"out": whole((5, 2))}, "out must be an ndarray of shape (2, 5)"),
        ({"out": [[0] * 5] * 2}, "out must be an ndarray, not a list"),
        ({"a": whole((2, 3), complex), "post_ops": ["abs"]}, "abs needs a real product"),
        ({"a": whole((2, 3), complex), "post_ops": [("max", 0)]}, "max needs a real product"),
        ({"out": whole((2, 5)), "dtype": np.int8}, "dtype is int8, but out has float32"),
        ({"post_ops": ["gelu2"]}, "unknown post-op 'gelu2'"),
        ({"post_ops": "relu"}, "post_ops is a list"),
        ({"post_ops": [("clip", 1)]}, "clip takes 2 arguments, not 1"),
        ({"post_ops": ["sum"]}, "needs out="),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises((ValueError, TypeError), match=re.escape(cause)):
        sw.matmul(**{"a": whole((2, 3)), "b": whole((3, 5))} | options)


@pytest.mark.parametrize("tag", ["nhwc", "nChw16c", "nChw8c", "ABcd4b16a4b"])
@pytest.mark.parametrize("shape", [(16, 32, 3, 5), (2, 19, 1, 5)])
def test_reorder_puts_each_element_at_its_offset_and_pads_with_zeros(tag, shape):
    x, layout = whole(shape, low=1, high=1000), sw.Layout.from_onednn(shape, "f32", tag)
    want = np.zeros(layout.extent // 4, np.float32)
    want[layout.offsets() // 4] = x
    got = sw.reorder(x, tag)
    equal(getattr(got, "storage", got), layout.view(want))
    for other in ("nchw", "nChw4c"):
        equal(np.asarray(sw.reorder(got, other)), x, strict=True)


@pytest.mark.parametrize(
    ("dtype", "want"),
    [(np.uint8, [0, 2, 2, 0, 255, 0, 0]), (np.int32, [0, 2, 2, -2, 2**31 - 1, -(2**31), 0])],
)
def test_reorder_rounds_and_saturates(dtype, want):
    x = np.array([[0.5, 1.5, 2.5, -1.5, 2.0**31, -np.inf, np.nan]], np.float32)
    equal(np.asarray(sw.reorder(x, "aB4b", dtype)), np.array([want], dtype), strict=True)
    equal(sw.jit(lambda x: sw.reorder(x, "ba", dtype), strict=True)(x), np.array([want], dtype), strict=True)


@pytest.mark.parametrize("tag", ["abc", "a?", "aB"])
def test_reorder_refuses_a_tag_that_does_not_fit(tag):
    with pytest.raises(sw.Error, match=re.escape(tag)):
        sw.reorder(whole((2, 3)), tag)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, name) for name in ("i1", "i2", "i8", "u1", "u8", "f4")), ("s8", "i1"), ("bf16", ml_dtypes.bfloat16)],
)
def test_reorder_reads_a_dtype_as_numpy_does(name, dtype):
    x = whole((2, 3), low=0)
    equal(sw.reorder(x, "ba", name), x.astype(dtype), strict=True)
    equal(sw.jit(lambda x: sw.reorder(x, "ba", name), strict=True)(x), x.astype(dtype), strict=True)


def test_reorder_does_not_guess_at_f16():
    with pytest.raises(sw.Error, match="write 'float16'"):
        sw.reorder(whole((2, 3)), "ba", "f16")


def test_pack_says_why_it_is_not_compiled():
    x = whole((3, 3))
    with pytest.warns(sw.FallbackWarning, match="a Tensor can't be made inside a compiled function"):
        equal(sw.jit(lambda x: x @ sw.pack(x))(x), x @ x)


def test_complex_attributes_keep_their_precision():
    assert sw.matmul([[3 + 4j]], [[1 + 0j]], a_scale=0.1, bias=1)[0, 0] == pytest.approx(1.3 + 0.4j, rel=1e-15)
    equal(sw.matmul([[-3.0]], [[1.0]], dtype=complex, post_ops=["abs"]), [[3 + 0j]], strict=True)


@pytest.mark.parametrize(
    ("a", "options", "want"),
    [
        (np.int8(-1), {"dtype": np.uint64}, np.uint64(0)),
        (np.uint32(1), {"a_zero_point": 2, "dtype": np.float32}, np.float32(-1)),
        (np.uint32(1), {"b_zero_point": 2}, np.uint32(0)),
        (np.uint64(2**63 + 1), {"bias": 0}, np.uint64(2**63 + 1)),
        (np.uint64(1), {"bias": -2, "dtype": np.float32}, np.float32(-1)),
        (np.uint64(1), {"bias": -5, "out_zero_point": 10}, np.uint64(6)),
        (np.uint64(2**63), {"bias": 1, "out_scale": 2.0}, np.uint64(2**62)),
        (np.int64(2**63 - 1), {"bias": 1}, np.int64(2**63 - 1)),
        (np.int64(2**53 + 1), {"post_ops": ["relu"]}, np.int64(2**53 + 1)),
        (np.int64(-8), {"post_ops": [("relu", 0.5)]}, np.int64(-4)),
        (np.int64(2**62 + 1), {"bias": -(2**62), "post_ops": [("mul", 2**62 + 3)]}, np.int64(2**62 + 3)),
    ],
)
def test_integers_at_the_ends_of_their_range(a, options, want):
    equal(sw.matmul(np.full((1, 1), a), np.ones((1, 1), a.dtype), **options), np.full((1, 1), want), strict=True)


@pytest.mark.parametrize(("left", "right"), [(np.int64, np.uint64), (np.uint64, np.int64)])
@pytest.mark.parametrize("name", EXACT)
def test_post_ops_on_64_bit_integers_agree_with_python(name, left, right):
    edges = [-(2**63), -(2**53) - 1, -1, 0, 1, 3, 2**53 + 1, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 1]
    x, y = (np.array([n for n in edges if np.iinfo(t).min <= n <= np.iinfo(t).max], t) for t in (left, right))
    args = [] if name in ELTWISE else {"sum": [2, 1, y], "select": [y, y]}.get(name, [y])
    python = {"round": lambda x: x, "sum": lambda x, scale, zero, old: x + scale * (old - zero)}
    want = (ELTWISE | BINARY | python)[name](*(np.asarray(v).astype(object) for v in (x[:, None], *args)))
    for dtype in (np.int64, np.uint64, np.int32):
        got = sw.matmul(x[:, None], np.ones((1, y.size), left), dtype=dtype, post_ops=[(name, *args)])
        assert (got.astype(object) == np.clip(want.astype(object), np.iinfo(dtype).min, np.iinfo(dtype).max)).all()


def test_pack_and_reorder_pickle():
    assert pickle.loads(pickle.dumps([sw.pack, sw.reorder])) == [sw.pack, sw.reorder]


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_integers_saturate_even_past_64_bits(dtype):
    def exact(values):
        return np.clip(values, int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)).tolist()

    a = np.array([[-(2**31)] * 4, [2**31 - 1] * 4, [3, -(2**31), 2**31 - 1, 1]], np.int32)
    wide = a.astype(object)
    assert sw.matmul(a, a.T, dtype=dtype).tolist() == exact(wide @ wide.T)
    assert sw.matmul(a, a[0], dtype=dtype, a_zero_point=2**40).tolist() == exact((wide - 2**40) @ wide[0])
    small = np.int8([[100, -100], [-100, -90]])
    product, huge = small.astype(object) @ small.astype(object), np.int64(2**62)
    assert sw.matmul(small, small, dtype=dtype, post_ops=[("mul", huge)]).tolist() == exact(product * 2**62)
    assert sw.matmul(small, small, dtype=dtype, bias=2**63 - 1).tolist() == exact(product + (2**63 - 1))
