"""Whole modules: control flow, dynamic shapes, and what `load` gives."""

import pickle

import numpy as np
import pytest
from hlo_samples import BRANCHES, LAYERS, SCAN
from hlo_text import BACKENDS, expect_module, f32, i32, one_op, whole

import stridewise as sw
from stridewise.stablehlo import ModuleError, load


def running_sums(x):
    sums = (f32([0, 10, 20]) + x.cumsum(0)).astype(np.float32)
    return sums[-1], sums


@pytest.mark.parametrize("x", [whole(1, 3), whole(5, 3), whole(3, 18).T[::-2], whole(4, 3).astype(">f4")])
def test_a_loop_on_any_size_and_layout(x):
    expect_module(SCAN, [x], running_sums(x))


def test_new_sizes_trace_and_compile_nothing():
    model = load(SCAN, strict=True)
    model(whole(5, 3))
    before = sw.stats()
    for n in (2, 33, 700):
        np.testing.assert_array_equal(model(whole(n, 3))[1], running_sums(whole(n, 3))[1])
    assert sw.stats() == before


def test_a_loop_fills_its_rows_in_place():
    """A copy of all the rows on each turn would move a terabyte."""
    x = whole(300_000, 3)
    np.testing.assert_array_equal(load(SCAN, strict=True)(x)[1], running_sums(x)[1])


def test_loop_state_changes_all_at_once():
    pair = "tensor<4xi32>, tensor<4xi32>"
    text = f"""
    func.func @main(%x: tensor<4xi32>, %n: tensor<i32>) -> ({pair}) {{
      %one = stablehlo.constant dense<1> : tensor<i32>
      %r:3 = stablehlo.while(%a = %x, %b = %x, %i = %n) : {pair}, tensor<i32>
      cond {{
        %more = stablehlo.compare GE, %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %back = stablehlo.reverse %b, dims = [0] : tensor<4xi32>
        %head = stablehlo.slice %a [0:2] : (tensor<4xi32>) -> tensor<2xi32>
        %moved = stablehlo.dynamic_update_slice %a, %head, %i
          : (tensor<4xi32>, tensor<2xi32>, tensor<i32>) -> tensor<4xi32>
        %sum = stablehlo.add %a, %back : tensor<4xi32>
        %j = stablehlo.subtract %i, %one : tensor<i32>
        stablehlo.return %sum, %moved, %j : {pair}, tensor<i32>
      }}
      return %r#0, %r#1 : {pair}
    }}"""
    for n in (0, 3):
        a = b = x = i32([1, 20, 300, 4000])
        for i in range(n, 0, -1):
            moved = a.copy()
            moved[min(i, 2) :][:2] = a[:2]
            a, b = a + b[::-1], moved
        expect_module(text, [x, i32(n)], [a, b])


@pytest.mark.parametrize("backend", BACKENDS)
def test_branches_tuples_and_composites(backend):
    model, x = load(BRANCHES, strict=True, backend=backend), f32([2, 3])
    for which, flag, want in [(0, True, x), (1, True, -x), (1, False, x * x), (-5, True, -x), (9, False, x * x)]:
        [got] = model(which, (x, flag))
        assert got.tolist() == want.tolist() and not np.shares_memory(got, x)


def test_short_forms_and_resources():
    x = whole(1, 4, 4, 2)
    inner = (x[0] @ f32([1, 2]))[::2, ::2]
    want = (np.pad(inner, [(1, 0), (0, 0)]) @ inner.T)[[2, 0, 2]].sum(1)
    expect_module(LAYERS, [x, i32([[2], [-1], [7]])], [want], atol=1e-30)


def test_sharding_and_futures_change_nothing():
    text = """
    sdy.mesh @mesh = <["i"=1]>
    func.func @main(%x: tensor<3xf32>) -> tensor<2xf32> {
      %0 = sdy.sharding_constraint %x <@mesh, [{"i"}]> : tensor<3xf32>
      %1 = "stablehlo.async_start"(%0) ({ ^bb0(%y: tensor<3xf32>):
        %tail = stablehlo.slice %y [1:3] : (tensor<3xf32>) -> tensor<2xf32>
        stablehlo.return %tail : tensor<2xf32>
      }) : (tensor<3xf32>) -> !stablehlo.future<tensor<2xf32>>
      %2 = "stablehlo.async_done"(%1) : (!stablehlo.future<tensor<2xf32>>) -> tensor<2xf32>
      return %2 : tensor<2xf32>
    }"""
    expect_module(text, [f32([1, 2, 3])], [f32([2, 3])])


def test_chlo_scan():
    text = """
    func.func @main(%x: tensor<2x3xf32>, %c: tensor<2xf32>) -> (tensor<2x3xf32>, tensor<2xf32>) {
      %0:2 = chlo.scan(%x) inits(%c) dimension=1 attributes {is_reverse = true} {
      ^bb0(%row: tensor<2xf32>, %carry: tensor<2xf32>):
        %1 = stablehlo.add %row, %carry : tensor<2xf32>
        stablehlo.return %carry, %1 : tensor<2xf32>, tensor<2xf32>
      } : (tensor<2x3xf32>, tensor<2xf32>) -> (tensor<2x3xf32>, tensor<2xf32>)
      return %0#0, %0#1 : tensor<2x3xf32>, tensor<2xf32>
    }"""
    expect_module(text, [f32([[1, 2, 3], [4, 5, 6]]), f32([0, 10])], [f32([[5, 3, 0], [21, 16, 10]]), f32([6, 25])])


SIZED = """
func.func @main(%shape: tensor<2xi64>) -> tensor<?x?xi64> {
  %two = stablehlo.constant dense<[1, -2]> : tensor<2xi64>
  %sizes = stablehlo.divide %shape, %two : tensor<2xi64>
  %0 = stablehlo.dynamic_iota %sizes, dim = 1 : (tensor<2xi64>) -> tensor<?x?xi64>
  return %0 : tensor<?x?xi64>
}"""


def test_a_shape_from_an_argument():
    model = load(SIZED, strict=True)
    for rows, columns in [(2, 3), (0, 4), (1, 1), (7, 5)]:
        assert model(np.array([rows, -2 * columns - 1])).tolist() == [list(range(columns))] * rows
    with pytest.raises(ModuleError, match=r":5: dynamic_iota: a size of \[-1, 2\] is negative"):
        model(np.array([-1, -4]))


@pytest.mark.parametrize("sizes", [(2**40, -(2**40)), (2**60, -(2**60)), (2**45, -4)])
def test_a_size_that_is_too_large_for_a_compiled_plan(sizes):
    model = load(SIZED)
    model(np.array([2, -4]))
    with pytest.raises((ModuleError, MemoryError)):
        model(np.array(sizes))


def test_shape_assertion():
    model = load(SCAN)
    model(whole(2, 3))
    with pytest.raises(ModuleError, match=r"^<text>:8: n is 0, not \{1\}$"):
        model(whole(0, 3))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([whole(2, 3, dtype=float)], "its dtype must be float32, not float64"),
        ([whole(2, 4)], r"argument 0 is a tensor<\?x3xf32>, so its shape can't be \(2, 4\)"),
        ([whole(3)], "its shape can't be"),
        (["x"], "must be an array, not a str"),
        ([], "it takes 1 argument, not 0"),
    ],
)
def test_wrong_arguments(args, message):
    model = load(SCAN)
    model(whole(2, 3))
    with pytest.raises(ModuleError, match=f"^<text>:3: @main: .*{message}"):
        model(*args)


@pytest.mark.parametrize("number", [1.5, 2**31, 2**70])
def test_a_number_is_never_changed_to_fit(number):
    with pytest.raises(ModuleError, match="its dtype must be int32"):
        load(BRANCHES)(number, (f32([1, 2]), True))


def test_pickle():
    model = load(LAYERS)
    args = whole(1, 4, 4, 2), i32([[0], [1], [2]])
    want = model(*args)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(*args), want)
    assert pickle.loads(pickle.dumps(load(BRANCHES)))(0, (f32([1, 2]), True))[0].tolist() == [1, 2]


def test_explain_shows_loops():
    report = str(load(SCAN).explain(whole(4, 3)))
    assert "compiled loop" in report and "NumPy" not in report


def test_what_runs_in_numpy_is_never_silent():
    a = f32([[4]])
    text = one_op("cholesky", [a], [a])
    assert "NumPy: cholesky" in str(load(text).explain(a))
    with pytest.warns(sw.FallbackWarning, match="<text>:2: cholesky has no kernel"):
        assert load(text)(a) == 2
    with pytest.raises(sw.Error, match="cholesky has no kernel"):
        load(text, strict=True)(a)


def test_names_never_reach_generated_code():
    name = "x\\22) ret void } \\0A import os"
    text = SCAN.replace("@plus", f'@"{name}"').replace("%next", "%secret")
    model = load(text, strict=True)
    assert model(whole(2, 3))[0].tolist() == running_sums(whole(2, 3))[0].tolist()
    code = model.explain(whole(2, 3)).llvm()
    assert "import os" not in code and "secret" not in code


def test_an_export_keeps_its_pytrees():
    jax = pytest.importorskip("jax")

    def function(layer, x, unused, *, scale):
        return {"y": jax.nn.gelu(x @ layer["w"], approximate=False) * scale, "best": (x.argmax(1),)}

    layer, x = {"w": whole(3, 4) / 9}, jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3"), np.float32)
    exported = jax.export.export(jax.jit(function), platforms=["cuda", "cpu"])(layer, x, 1, scale=2.0)
    got, want = (f(layer, whole(5, 3), 1, scale=2.0) for f in (pickle.loads(pickle.dumps(load(exported))), function))
    np.testing.assert_allclose(got["y"], want["y"], rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(got["best"], want["best"])

    bytecode = jax.export.export(jax.jit(lambda x: x + 1))(x).mlir_module_serialized
    np.testing.assert_array_equal(load(bytecode)(whole(2, 3)), whole(2, 3) + 1)
