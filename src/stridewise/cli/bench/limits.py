"""What this machine allows: the time to move a workload's bytes, and the time to issue its arithmetic."""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

import stridewise
from stridewise.backends.cpu.chaining import Chain
from stridewise.backends.cpu.loops.choices import cost_of, lanes_for
from stridewise.backends.protocol import Scheduled
from stridewise.cli.bench.timing import seconds_per_call
from stridewise.codegen import Module, fma
from stridewise.codegen.target import host
from stridewise.layout.dtypes import F32, I64, kind
from stridewise.loopir.kernel import Apply, Fold, Kernel, Load
from stridewise.runtime import link
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards

BUDGET = 0.05  # seconds for each measurement
CHAINS, ROUNDS = 12, 1 << 20  # enough independent sums to hide the latency of any FMA unit
LARGEST_COPY = 1 << 28  # bytes read and written, far beyond any cache

_copy = stridewise.jit(lambda x: x.copy(), strict=True)


@cache
def fma_rate() -> float:
    """Whole-vector multiply-adds a second, on all threads."""
    k, threads = Module(host()).function("spin", I64), stridewise.get_num_threads()
    x = k.args[0].to(F32).splat(host().lanes(4))
    sums = [k.var(x + chain) for chain in range(CHAINS)]
    with k.loop(0, ROUNDS):
        for total in sums:
            total.value = fma(total.value, x, x)
    k.store(sum((total.value for total in sums), x), k.stack(host().vector_bytes))  # or nothing would be computed
    library = link.Library(k.module)
    spin = ctypes.CFUNCTYPE(None, ctypes.c_int64)(library["spin"])
    with ThreadPoolExecutor(threads) as pool:
        return threads * CHAINS * ROUNDS / seconds_per_call(lambda: [*pool.map(spin, [1] * threads)], 4 * BUDGET)


@cache
def copy_rate(nbytes: int = LARGEST_COPY) -> float:
    """Bytes read and written a second by a plain copy that touches so many, and so meets the same caches."""
    x = np.ones(max(nbytes // 8, 2), F32)
    _copy(x)
    return 2 * x.nbytes / seconds_per_call(lambda: _copy(x), BUDGET)


def floors(function: Callable[..., Any], args: tuple[Any, ...], results: Sequence[Any]) -> dict[str, float]:
    """The seconds that a call must take, by each limit."""
    scheduled = stridewise.jit(function).explain(*args)._outcome
    assert isinstance(scheduled, Scheduled)
    instructions = sum(_instructions(launch.kernel, scheduled.plan.guards) for launch in scheduled.jobs)
    nbytes = sum(_touched(x) for x in (*args, *results) if isinstance(x, np.ndarray))
    return {"memory": nbytes / copy_rate(min(nbytes, LARGEST_COPY)), "FMA": instructions / fma_rate()}


def _touched(x: Any) -> int:
    """A step of a few elements brings in the gaps too."""
    low, high = byte_bounds(x)
    step = min((abs(stride) for stride in x.strides if stride), default=x.itemsize)
    return int(min(high - low, x.size * min(step, 64)))


def _instructions(kernel: object, guards: Guards) -> float:
    """Of arithmetic, by the op table's estimates. Integer products count as dot-product instructions do them."""
    if isinstance(kernel, Chain):
        blocks = guards.value(sizes.product(kernel.axes)) / guards.value(kernel.height)
        return blocks * sum(_instructions(each, guards) for each in kernel.kernels)
    assert isinstance(kernel, Kernel)
    total = 0.0
    for number, term in enumerate(kernel.terms):
        if isinstance(term, Fold) and term.op == "dot":
            factors = [kernel.terms[each] for each in kernel.cone(term.args)]
            stored = [x.stored.itemsize for x in factors if isinstance(x, Load)]
            lanes = host().lanes(term.dtype.itemsize if kind(term.dtype) == "f" else max(stored, default=8))
            total += guards.value(kernel.volume()) / lanes
        elif isinstance(term, Apply) and term.op != "cast":
            count = guards.value(kernel.volume(kernel.free[number]))
            total += cost_of(kernel, [number]) * count / lanes_for(kernel, host().vector_bytes)
    return total
