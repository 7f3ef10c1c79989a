"""How near each kernel of `stridewise bench` is to what this machine can do.

    python benchmarks/limits.py

A product is timed beside a large square one, scaled to as many multiplications. Any other row is timed beside a
compiled copy that moves as many bytes as the row's operands and result hold. The two take turns, so noise hits both.
"""

import numpy as np

import stridewise as sw
from stridewise.cli.bench.kernels import KERNELS
from stridewise.cli.bench.timing import seconds_per_call

SIDE = 1536
# In float32 multiplications: one of float64 counts twice, and a product of few rows is a row like any other.
PRODUCTS = {
    "matmul_f32": 1024**3,
    "matmul_f64": 2 * 701 * 653 * 769,
    "dense_gelu_m128": 128 * 768 * 3072,
    "scores_permuted_f16": 32 * 128 * 128 * 96,
    "attention": 2 * 12 * 512 * 512 * 64,
}


copy, multiply = sw.jit(lambda x: x.copy()), sw.jit(lambda a, b: a @ b)


def best_times(*runs):
    return np.min([[seconds_per_call(run, 0.03) for run in runs] for _ in range(6)], axis=0)


def describe(name, workload):
    args, compiled = workload.inputs(), sw.jit(workload.function)
    if name in PRODUCTS:
        squares = np.ones((2, SIDE, SIDE), np.float32)
        ours, square = best_times(lambda: compiled(*args), lambda: multiply(*squares))
        rate = SIDE**3 / square
        return f"{ours * rate / PRODUCTS[name]:6.2f} x its multiplications at {2 * rate / 1e9:.0f} GFLOP/s"
    half = np.ones(sum(x.nbytes for x in (*args, compiled(*args))) // 8, np.float32)  # it is read, and written
    ours, copying = best_times(lambda: compiled(*args), lambda: copy(half))
    return f"{ours / copying:6.2f} x a copy of its bytes"


if __name__ == "__main__":
    for name, workload in KERNELS.items():
        print(f"{name:22}{describe(name, workload)}", flush=True)
