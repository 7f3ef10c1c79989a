"""Loops and branches: the host steers, and independent turns get a thread each."""

import numpy as np
from tensors import tensor

from stridewise import stablehlo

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
