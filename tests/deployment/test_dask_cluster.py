"""Compiled functions, StableHLO modules and packed weights, sent to worker processes."""

from pathlib import Path

import fresh
import numpy as np
import pytest

import stridewise as sw
from stridewise.codegen import target

da, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")

SQUARE = """
    func.func @main(%x: tensor<50x70xf32>) -> tensor<50x70xf32> {
      %y = stablehlo.multiply %x, %x : tensor<50x70xf32>
      return %y : tensor<50x70xf32>
    }
"""


def test_workers_compile_for_their_own_cpu():
    least = target.available()[0].name
    x, w = np.random.default_rng(0).integers(-9, 9, (2, 200, 70)).astype(np.float32)
    packed, blocks = sw.pack(w.T), da.from_array(x, chunks=(50, -1))  # it is packed for another instruction set
    layer = sw.jit(lambda x: np.maximum(x @ packed, 0), strict=True)
    layer(x)

    options = {"n_workers": 2, "threads_per_worker": 2, "env": {"STRIDEWISE_ISA": least}}
    cluster = distributed.LocalCluster(host="127.0.0.1", dashboard_address=None, **options)
    with cluster, distributed.Client(cluster) as client:
        for function, args, expected in [
            (layer, (), np.maximum(x @ w.T, 0)),
            (sw.matmul, (packed,), x @ w.T),
            (sw.stablehlo.load(SQUARE, strict=True), (), x * x),
        ]:
            result = blocks.map_blocks(function, *args, chunks=(50, expected.shape[1]), meta=x[:0, :0])
            np.testing.assert_array_equal(result.compute(), expected)
        reports = client.run(lambda: str(layer.explain(x)))
        assert len(reports) == 2 and all(f"for {least}" in report for report in reports.values())


def test_a_function_of_a_notebook_reaches_a_process_that_cannot_import_it():
    notebook = """
        import cloudpickle, pickle
        OFFSET = np.arange(3.0)

        @sw.jit(strict=True)
        def shift(x, times=2, *, by=10):
            return shift(x + by * OFFSET, times - 1) if times else x

        assert pickle.loads(pickle.dumps(shift))(OFFSET)[1] == 21
        print(cloudpickle.dumps(shift).hex())
    """
    worker = f"import pickle; print(pickle.loads(bytes.fromhex({fresh.output(notebook)!r}))(np.ones(3)))"
    assert fresh.output(worker) == "[ 1. 21. 41.]"


def test_the_example_outgrows_its_workers():
    example = Path(__file__).parents[2] / "examples/dask_blocks.py"
    printed = fresh.output(f"os.execv(sys.executable, [sys.executable, {str(example)!r}, '2.5'])")
    assert "2.5 GB, on workers of 1 GB" in printed and "mean entropy: 6.867" in printed
