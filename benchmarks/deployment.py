"""What a deployment cares about: start-up, the cost of a call, memory over time, and very large arrays."""

import argparse
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import timeit
import tracemalloc
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

import stridewise as sw
from stridewise.cli.bench.contenders import WORKLOADS
from stridewise.cli.bench.kernels import dense_copy, softmax
from stridewise.cli.bench.timing import seconds_per_call
from stridewise.cli.bench.workload import normal, several

FIRST_RESULT = """
import numpy as np, stridewise as sw

@sw.jit
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)

softmax(np.ones((64, 1000), np.float32))
"""


def start():
    """Whole processes, from launch to exit, with Python's bytecode cached as an installation leaves it."""
    with tempfile.TemporaryDirectory() as warm:
        cases = {
            "import numpy": ("import numpy", warm),
            "import stridewise": ("import stridewise", warm),
            "softmax, warm cache": (FIRST_RESULT, warm),
            "softmax, no cache": (FIRST_RESULT, os.devnull),
        }
        times = dict.fromkeys(cases, np.inf)
        for _, (name, (code, cache)) in itertools.product(
            range(20), cases.items()
        ):  # in turns, so that noise is shared
            variables = os.environ | {"STRIDEWISE_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
            run = partial(subprocess.run, [sys.executable, "-c", code], env=variables, check=True)
            times[name] = min(times[name], timeit.timeit(run, number=1))
    for name, seconds in times.items():
        print(f"{name:22}{1e3 * seconds:6.0f} ms{seconds / times['import numpy']:6.2f}x")


def call():
    """A warm call on 256 elements."""
    x, y = several(2, 256)
    names = {"x": x, "y": y, "add": sw.jit(lambda x, y: x + y, strict=True)}
    for statement in "x + y", "add(x, y)":
        thousand = partial(timeit.Timer(statement, globals=names).timeit, 1000)
        thousand()
        print(f"{statement:22}{1e3 * seconds_per_call(thousand, 0.5):6.2f} us")


def interrupt():
    """From Ctrl-C to KeyboardInterrupt, half a second into calls that would take many."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    long, wide = np.ones(100_000), np.ones((9000, 9000), np.float32)
    for name, (function, x) in {
        "sums of rows": (lambda x: np.sin(x[:, None] * x).sum(axis=1), long),
        "one sum": (lambda x: np.sin(x[:, None] * x).sum(), long),
        "a product": (lambda x: x @ x, wide),
    }.items():
        compiled = sw.jit(function, strict=True)
        due = time.perf_counter() + 0.5
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        try:
            compiled(x)
        except KeyboardInterrupt:
            print(f"{name:22}{1e3 * (time.perf_counter() - due):6.0f} ms")


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def growth():
    """Resident memory after warm-up, which is the first hundredth of the calls. It reads Linux's /proc."""
    compiled, x = sw.jit(softmax, strict=True), normal(100, 1000)
    shapes = [(rows, columns) for rows in range(1, 101) for columns in range(1, 1000, 10)]
    np.random.default_rng(0).shuffle(shapes)
    for name, inputs in {
        "a million calls": [x[:4, :64]] * 10**6,
        "10,000 shapes": [x.reshape(-1)[: rows * columns].reshape(rows, columns) for rows, columns in shapes],
    }.items():
        for array in inputs[: len(inputs) // 100]:
            compiled(array)
        before = resident_megabytes()
        for array in inputs:
            compiled(array)
        print(f"{name:22}{resident_megabytes() - before:+6.1f} MB")


def huge():
    """Every element of results from 4.4 GB of bytes, against NumPy. It needs 9 GB of memory."""
    rows, columns, period = 66_000, 66_001, 251
    x = np.resize(np.arange(period, dtype=np.uint8), (rows, columns))  # so row i and row i + period are equal

    def repeats(result, first_rows):
        return all(
            (result[i : i + period] == first_rows[: len(result) - i]).all() for i in range(0, len(result), period)
        )

    checks = {
        "pointwise": (lambda x: x * 3 + 1, lambda result: repeats(result, x[:period] * 3 + 1)),
        "reduction": (lambda x: x.sum(), lambda result: result == x.sum()),
        "transposing copy": (lambda x: dense_copy(x.T), lambda result: repeats(result, x[:, :period].T.copy())),
    }
    for name, (function, is_right) in checks.items():
        if not is_right(sw.jit(function, strict=True)(x)):
            sys.exit(f"{name}: wrong")
        print(f"{name:22}right on {x.nbytes / 2**30:.2f} GiB")


def tenfold(x):
    """An array with the same kind of layout, and its first axis ten times as long."""
    shape = 10 * len(x), *x.shape[1:]
    strides = [10 * stride if abs(stride) > abs(x.strides[0]) else stride for stride in x.strides]
    reaches = [(n - 1) * stride for n, stride in zip(shape, strides)]
    buffer = np.empty(sum(map(abs, reaches)) + x.itemsize, np.uint8)
    result = np.ndarray(shape, x.dtype, buffer, -sum(min(reach, 0) for reach in reaches), strides)
    for part in np.split(result, 10):
        part[...] = x
    return result


def enlarged(function, args):
    """Ten times the steps, if they come first; or else ten times the first axis, or the last, in a way that fits."""
    first, *rest = args
    if isinstance(first, int):
        return 10 * first, *rest
    if isinstance(first, np.ndarray):
        for make in (
            lambda: [tenfold(x) if np.shape(x)[:1] == first.shape[:1] else x for x in args],
            lambda: [tenfold(first), *rest],
            lambda: [tenfold(x.T).T for x in args],
        ):
            with suppress(ValueError, IndexError):
                function(*(larger := make()))
                return larger
    return None


def peak_bytes(run):
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def costs(function, args):
    ours = partial(sw.jit(function, strict=True), *args)
    ours()
    times = seconds_per_call(ours, 0.3), seconds_per_call(partial(function, *args), 0)
    return np.array([*times, max(peak_bytes(ours), 1024)])  # a program that works in place allocates nothing


def scaling(group):
    """How much time and memory grow when a workload is ten times as large. NumPy's time is a measure of the work."""
    print(f"{'':22}{'time':>8}{'NumPy':>8}{'memory':>8}")
    for name, workload in WORKLOADS.items():
        if workload.group == group and (large := enlarged(workload.function, small := workload.inputs())):
            ratios = costs(workload.function, large) / costs(workload.function, small)
            print(f"{name:22}" + "".join(f"{ratio:7.1f}x" for ratio in ratios))


PARTS = {part.__name__: part for part in (start, call, interrupt, growth, huge)}
PARTS |= {f"scaling-{group}": partial(scaling, group) for group in ("dense", "strided", "reduce", "matmul", "programs")}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=PARTS)
    for part in parser.parse_args().parts:
        PARTS[part]()
