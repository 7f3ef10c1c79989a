"""A large `np.zeros` as pages that the system fills when they are first touched, as NumPy's are.

A table of 40 GB with a few entries in it then takes only their pages. Smaller arrays come from the pool, where writing
zeros is cheaper than faulting pages in, unless the program leaves them untouched.
"""

from __future__ import annotations

import mmap
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from stridewise.backends.cpu.job import Frame, Job
from stridewise.backends.parameters import Parameters
from stridewise.layout.dtypes import I32
from stridewise.loopir.kernel import Constant, Kernel
from stridewise.planner.steps import Launch
from stridewise.planner.storage import Buffer
from stridewise.runtime import memory
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import typical

UNTOUCHED = 32 << 20  # bytes from which the C library's `calloc` always gives fresh pages


@dataclass(frozen=True)
class FreshPages:
    address: Size
    nbytes: Size

    def __str__(self) -> str:
        return "zeros, in pages that are filled when first touched"

    def emit(self, frame: Frame) -> None:
        k, start, nbytes = frame.k, frame.size(self.address), frame.size(self.nbytes)
        first, last = (start + (mmap.PAGESIZE - 1)) & -mmap.PAGESIZE, (start + nbytes) & -mmap.PAGESIZE
        zero = k.const(0, I32)
        with k.when(first < last):
            refusal = k.call("madvise", first, last - first, k.const(mmap.MADV_DONTNEED, I32), returns=I32)
            with k.when(refusal == 0):  # locked memory can't be given back
                k.call("memset", start, zero, first - start)
                k.call("memset", last, zero, start + nbytes - last)
                k.ret()
        k.call("memset", start, zero, nbytes)


def schedule(launch: Launch, untouched: Collection[Buffer], guards: Guards) -> Job | None:
    """If it only writes a long run of zero bytes, in memory of our own: an argument's may be a mapped file."""
    kernel = launch.kernel
    if not isinstance(kernel, Kernel) or any(buffer.nbytes is None for buffer in launch.buffers):
        return None
    if not all(isinstance(term, Constant) and not any(term.data) for term in kernel.terms) or len(kernel.loops) != 1:
        return None
    [loop], at, width = kernel.loops, kernel.stores[0].at, kernel.stores[0].stored.itemsize
    step = width * len(kernel.stores)  # a complex number has a store for each part
    parts = [(replace(at, offset=at.offset + offset), width, 1) for offset in range(0, step, width)]
    if at.stride(loop) != step or [(x.at, x.stored.itemsize, len(x.args)) for x in kernel.stores] != parts:
        return None
    nbytes, parameter = kernel.extents[loop] * step, Parameters(static=False)
    least = UNTOUCHED if all(buffer in untouched for buffer in launch.buffers) else memory.LIMIT + 1
    if not (guards.decide(at_least(typical(guards.resolve(nbytes)), least)) and _discarding_gives_zeros()):
        return None
    return Job(FreshPages(parameter(at.base + at.offset), parameter(nbytes)), parameter.args, 1)


@cache
def _discarding_gives_zeros() -> bool:
    """Linux promises it, but some emulators of Linux ignore the call, and a sandbox may refuse it."""
    if sys.platform != "linux":
        return False
    with mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as page:
        page[0] = 1
        with suppress(OSError):
            page.madvise(mmap.MADV_DONTNEED)
        return page[0] == 0
