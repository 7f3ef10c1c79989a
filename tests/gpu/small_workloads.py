"""The benchmark's kernels, on inputs of the same layouts that are small enough to simulate."""

from unittest import mock

import numpy as np
from simulator.machine import Traffic

import stridewise as sw
from stridewise.cli.bench import kernels, workload
from stridewise.cli.bench.contenders import agrees

# Others stay. A length keeps its remainder by 8, and so its alignment.
SMALLER = {1 << 22: 8192, 1 << 20: 2048, 100_000: 800, 20_000: 200, 4096: 256, 3072: 72, 2048: 128, 1024: 80}
SMALLER |= {768: 136, 769: 65, 701: 69, 653: 45, 512: 40, 224: 32, 131: 35, 100: 4, 32: 2, 31: 3, 12: 2}


def inputs(name):
    def shrunk(make):
        return lambda *shape, **options: make(*(SMALLER.get(n, n) for n in shape), **options)

    makers = {each: shrunk(getattr(workload, each)) for each in ("normal", "integers", "several")}
    with mock.patch.multiple(kernels, **makers), mock.patch.object(np, "ones", _shrunk_ones):
        return kernels.KERNELS[name].inputs()


def _shrunk_ones(shape, dtype):
    return np.full([SMALLER.get(n, n) for n in shape], 1, dtype)


def least_bytes(arrays):
    """The sectors that hold some element, counted once."""
    total = 0
    for array in arrays:
        offsets = sum(np.indices(array.shape, sparse=True)[axis] * step for axis, step in enumerate(array.strides))
        total += 32 * len(np.unique((offsets - offsets.min()) // 32))
    return total


def run(name, simulator, args=None):
    """Check the answer. Gives the bytes that it moved, by each of `Traffic`'s counts, over the least that it could."""
    case, args, traffic = kernels.KERNELS[name], args or inputs(name), Traffic()
    if simulator:
        simulator.traffic = traffic
    got = sw.jit(case.function, strict=True, backend="cuda")(*args)
    assert agrees(got, case.function(*args), case.rtol, same_dtype=True)
    least = least_bytes([*args, got])
    return traffic.requested / least, traffic.by_block / least, traffic.by_launch / least
