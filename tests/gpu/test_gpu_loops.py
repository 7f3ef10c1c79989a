"""Loops and branches: the host steers, and independent turns get a thread each."""

import math

import numpy as np
import pytest
from judge import assert_same, judge
from tensors import tensor

import stridewise as sw
from stridewise import stablehlo

rng = np.random.default_rng(0)


def check(function, *args, reaches, **options):
    compiled = sw.jit(function, strict=True, backend="cuda")
    assert reaches in compiled.explain(*args).assembly()
    judge(function, *args, compiled=compiled, **options)


def collatz(starts):
    steps = np.empty(len(starts), np.int32)
    for i in range(len(starts)):
        n, count = starts[i], 0
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
            count += 1
        steps[i] = count
    return steps


def test_turns_that_diverge_get_a_thread_each():
    check(collatz, np.arange(1, 300), reaches="a thread for each turn")


def test_nested_loops_share_the_threads_and_inner_sums_keep_their_order():
    def distances(points):
        out = np.empty((len(points), len(points)))
        for i in range(len(points)):
            for j in range(len(points)):
                total = 0.0
                for k in range(points.shape[1]):
                    gap = points[i, k] - points[j, k]
                    total += gap * gap
                out[i, j] = math.sqrt(total)
        return out

    check(distances, rng.standard_normal((21, 7))[::-1, ::2], reaches="each turn of 2 loops")


def test_a_turn_has_arrays_of_its_own():
    def spans(x, width):
        out = np.empty(len(x) - width)
        for i in range(len(out)):
            window = np.cumsum(x[i : i + width])
            out[i] = window.max() - window.min()
        return out

    check(spans, rng.standard_normal(150), 9, reaches="a thread for each turn")


def test_an_error_in_one_turn_leaves_only_earlier_writes():
    def look_up(out, table, ids):
        for i in range(len(ids)):
            out[i] += table[ids[i]]

    table, ids = np.arange(5.0), rng.integers(-5, 5, 100)
    ids[70] = 5
    check(look_up, np.ones(100), table, ids, reaches="a thread for each turn", raises=True)
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        sw.jit(look_up, strict=True, backend="cuda")(out := tensor(np.ones(100)), tensor(table), tensor(ids))
    assert_same(out.numpy(), np.concatenate([1 + table[ids[:70]], np.ones(30)]))


def test_the_host_steers_a_solver():
    def relax(source):
        u = np.zeros_like(source)
        while True:
            new = source.copy()
            new[1:-1] += 0.2 * (u[2:] + u[:-2])
            if np.abs(new - u).max() < 0.1:
                return new
            u = new

    source = rng.standard_normal(2000)
    assert_same(sw.jit(relax, strict=True, backend="cuda")(tensor(source)).numpy(), relax(source))


def test_a_recurrence_runs_on_the_cpu():
    def smooth(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1] / 2

    x, expected = tensor(np.arange(200.0)), np.arange(200.0)
    with pytest.warns(sw.FallbackWarning, match="has no threads for this loop: one turn may write"):
        sw.jit(smooth, backend="cuda")(x)
    smooth(expected)
    assert_same(x.numpy(), expected)
    assert str(sw.jit(smooth, backend="cuda").explain(x)).startswith("smooth runs on the CPU")


def test_a_launch_in_a_rare_branch_does_not_keep_a_recurrence_on_the_device():
    def count_up(counts, ids):
        for i in ids:
            counts[i] += 1
            if counts[i] == 100:
                counts //= 2

    with pytest.raises(sw.Error, match="has no threads for this loop"):
        sw.jit(count_up, strict=True, backend="cuda")(np.zeros(5000, int), np.arange(99))


HALVING = """func.func @main(%x: tensor<500xf32>) -> tensor<500xf32> {
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %half = stablehlo.constant dense<0.5> : tensor<500xf32>
  %y = stablehlo.while(%v = %x) : tensor<500xf32> cond {
    %top = stablehlo.reduce(%v init: %one) applies stablehlo.maximum across dimensions = [0]
      : (tensor<500xf32>, tensor<f32>) -> tensor<f32>
    %go = stablehlo.compare GT, %top, %one : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %back = stablehlo.reverse %v, dims = [0] : tensor<500xf32>
    %next = stablehlo.multiply %back, %half : tensor<500xf32>
    stablehlo.return %next : tensor<500xf32>
  }
  return %y : tensor<500xf32>
}"""


def test_a_loop_that_runs_to_a_tolerance_keeps_its_arrays_on_the_device():
    x, model = np.arange(500, dtype=np.float32), stablehlo.load(HALVING, strict=True, backend="cuda")
    np.testing.assert_array_equal(model(tensor(x)).numpy(), x[::-1] / 512)
    np.testing.assert_array_equal(model(x / 500), x / 500)
    report = model.explain(x)
    assert "in one thread" in report.assembly() and "compiled loop" in str(report) and report.ir()
