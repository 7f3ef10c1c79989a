"""A 4096 x 4096 matrix times a vector: every block type beside Q4_K, and 4-bit and f8 weights beside float16.

    python benchmarks/quantized.py [NAME ...]

The weights are random, so that each type is really the one that is timed: a quantiser substitutes others in a model
that is too narrow. Needs the `test` extra.
"""

import argparse
import copy
import sys
import time
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np

import stridewise as sw

sys.path[:0] = [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/gguf")]
from gguf_samples import TYPES, random_bytes  # noqa: E402

SIDE = 4096
MODEL_BYTES = 1 << 28
RNG = np.random.default_rng(0)


@sw.jit(strict=True)
def linear(x, w):
    return x @ w.T


def best(calls, rounds):
    """The seconds of each call. They take turns, so that all of them meet the same disturbances."""
    times = [float("inf")] * len(calls)
    for _ in range(rounds):
        for number, call in enumerate(calls):
            for _ in range(5):
                began = time.perf_counter()
                call()
                times[number] = min(times[number], time.perf_counter() - began)
    return times


def block_products(name, x):
    rows = np.tile(random_bytes(name, (64, SIDE), RNG), (SIDE // 64, 1))
    layout = sw.Layout((SIDE, SIDE), dtype=name)
    return [partial(linear, x, sw.Tensor(rows, layout, activations=each)) for each in ("float32", "int8")]


def narrow_weights():
    """By name, weights and the attributes of their product. Groups are of 128, as in most 4-bit models."""
    codes = np.tile(RNG.integers(0, 16, (64, SIDE), np.int8), (SIDE // 64, 1))
    signed, unsigned = (codes - 8).astype(ml_dtypes.int4), codes.astype(ml_dtypes.uint4)
    scales = {"b_scale": RNG.random((SIDE // 128, SIDE)).astype(np.float16)}
    both = scales | {"b_zero_point": unsigned[: SIDE // 128]}
    return {
        "float16": (sw.pack(codes.astype(np.float16)), {}),
        "s4, scales": (sw.pack(signed), scales),
        "u4, zero points": (sw.pack(unsigned), both),
        "u4, int8 activations": (sw.pack(unsigned, activations="int8"), both),
        "u4, tag ba": (sw.reorder(unsigned, "ba"), both),
        "f8_e4m3": (sw.pack(codes.astype(ml_dtypes.float8_e4m3fn)), {}),
        "f8_e5m2": (sw.pack(codes.astype(ml_dtypes.float8_e5m2)), {}),
    }


def in_turn(x, copies, attributes):
    for w in copies:
        sw.matmul(x, w, **attributes)


def narrow_products(x, w, attributes):
    """With one matrix, which may stay in cache, and with as many as fill `MODEL_BYTES`, as a model's layers do."""
    copies = [copy.deepcopy(w) for _ in range(MODEL_BYTES // w.storage.nbytes)]
    return [(partial(in_turn, x, each, attributes), len(each)) for each in ([w], copies)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="only the rows that start with one of these")
    parser.add_argument("--rows", type=int, default=1, help="of the left operand (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()
    x, wanted = RNG.standard_normal((args.rows, SIDE), np.float32), tuple(args.names) or ""

    print(f"{'ms, and beside Q4_K':24}{'float32':>16}{'int8':>16}")
    q4_k = block_products("Q4_K", x)
    for name in (name for name in TYPES if name.startswith(wanted)):
        times = best(block_products(name, x) + q4_k, args.rounds)
        print(f"{name:24}", *(f"{1e3 * ours:8.3f} {ours / peer:5.2f}x" for ours, peer in zip(times, times[2:])))

    print(f"{'ms, and beside float16':24}{'one matrix':>16}{'many in turn':>16}")
    weights = narrow_weights()
    halves = narrow_products(x, *weights["float16"])
    for name in (name for name in weights if name.startswith(wanted)):
        calls, counts = zip(*narrow_products(x, *weights[name]), *halves)
        times = np.divide(best(calls, args.rounds), counts)
        print(f"{name:24}", *(f"{1e3 * ours:8.3f} {ours / peer:5.2f}x" for ours, peer in zip(times, times[2:])))


if __name__ == "__main__":
    main()
