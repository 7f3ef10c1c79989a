"""Whole programs: what falling back costs, how soon a long one is ready, traces while decoding, and peak memory."""

import argparse
import time
import timeit
import tracemalloc
import warnings
from functools import partial

import numpy as np

import stridewise as sw
from stridewise.cli.bench.programs import PROGRAMS
from stridewise.cli.bench.timing import seconds_per_call
from stridewise.runtime.machine import runtime


def branching(x, y):
    return x + y if x[0] > 0 else x - y


def fallback():
    """Microseconds a call, for a function that runs in NumPy after all."""
    warnings.simplefilter("ignore", sw.FallbackWarning)
    generator = np.random.default_rng(0)
    cases = {
        "a branch on values": (branching, np.ones(8), np.ones(8)),
        "a random draw": (lambda x: x + generator.random(), np.ones(8)),
        "a selection, from nested dicts": (lambda x, p: x[x > p["a"]["w"]], np.ones(8), {"a": {"w": np.zeros(8)}}),
    }
    for name, (function, *args) in cases.items():
        (compiled := sw.jit(function))(*args)
        plain, ours = (
            seconds_per_call(partial(timeit.Timer(partial(f, *args)).timeit, 1000), 0.5) * 1e3
            for f in (function, compiled)
        )
        print(f"{name:32} plain {plain:5.2f} us, under jit {ours - plain:+.2f} us")


def chain(x, turns):
    for _ in range(turns):  # five operations
        x = np.tanh(x * 0.5 + 0.1) - x / 3
    return x


def stencil(u, turns):
    for _ in range(turns):  # five, counting the assignment
        u[1:-1] = 0.25 * (u[2:] + u[:-2]) + 0.5 * u[1:-1]


def ready():
    """Seconds to the first result."""
    sw.jit(np.negative)(np.ones(3))  # the runtime's own start-up
    for function in (chain, stencil):
        for operations in (5_000, 50_000):
            with warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always")
                start = time.perf_counter()
                sw.jit(function)(np.ones(1000), operations // 5)
            outcome = "fell back" if warned else "compiled"
            print(f"{function.__name__:8} {operations:6,} operations: {time.perf_counter() - start:5.2f} s, {outcome}")


def decoding():
    """Traces and kernels for 200 steps of attention over a cache that grows."""
    generator = np.random.default_rng(0)
    weights, (keys, values) = generator.standard_normal((3, 64, 64), np.float32) / 8, np.zeros((2, 200, 64), np.float32)

    @sw.jit(strict=True)
    def step(x, position):
        query, keys[position], values[position] = x @ weights
        scores = keys[: position + 1] @ query / 8
        shares = np.exp(scores - scores.max())
        return shares / shares.sum() @ values[: position + 1]

    before = sw.stats()
    for position in range(200):
        step(generator.standard_normal(64, np.float32), position)
    after = sw.stats()
    kernels = after.compiles + after.disk_hits - before.compiles - before.disk_hits
    print(f"200 calls: {after.traces - before.traces} traces, {kernels} kernels")


def memory():
    """The most megabytes that a call holds at once, with the buffer pool empty before it."""
    for name, workload in PROGRAMS.items():
        compiled, peaks = sw.jit(workload.function, strict=True), []
        compiled(*workload.inputs())
        for function in (workload.function, compiled):
            args = workload.inputs()
            runtime().empty_pool()
            tracemalloc.start()
            function(*args)
            peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
            tracemalloc.stop()
        print(f"{name:22} NumPy {peaks[0]:7.2f} MB, stridewise {peaks[1]:7.2f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (fallback, ready, decoding, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
