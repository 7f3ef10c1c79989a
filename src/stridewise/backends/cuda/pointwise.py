"""Kernels with no fold. Neighbouring threads take neighbouring elements, so a warp's accesses coalesce."""

from __future__ import annotations

from dataclasses import dataclass

from stridewise.backends.cuda.alignment import Aligned, Alignment
from stridewise.backends.cuda.builder import THREADS, KernelBuilder
from stridewise.backends.cuda.job import Job
from stridewise.backends.cuda.terms import Lanes, Point, TermEmitter
from stridewise.backends.cuda.tuning import most_lanes
from stridewise.backends.parameters import Parameters
from stridewise.codegen import where
from stridewise.loopir.kernel import Kernel
from stridewise.symbolic import sizes


@dataclass(frozen=True)
class Vectors:
    """A thread does one vector of adjacent elements. If `ragged`, the last thread may have only part of one."""

    kernel: Kernel
    aligned: Aligned
    lanes: int
    ragged: bool

    def emit(self, k: KernelBuilder) -> None:
        terms, loops, flat = TermEmitter(k, self.kernel, self.aligned), self.kernel.loops, k.block * THREADS + k.thread
        k.exit_if(flat >= terms.count(loops, Point(), self.lanes))
        for lanes in terms.vector(flat, loops, Point(), self.lanes, self.ragged):
            terms.store(lanes)

    def __str__(self) -> str:
        return f"pointwise, a vector of {self.lanes} for each thread"


@dataclass(frozen=True)
class Elements:
    """A thread does a few elements that are a block apart. That coalesces at any alignment."""

    kernel: Kernel
    aligned: Aligned
    lanes: int

    def emit(self, k: KernelBuilder) -> None:
        terms, loops = TermEmitter(k, self.kernel, self.aligned), self.kernel.loops
        first, count = k.block * (THREADS * self.lanes) + k.thread, terms.count(loops, Point())
        k.exit_if(first >= count)
        others = [first + lane * THREADS for lane in range(1, self.lanes)]
        # A lane that is past the end does the first one's work again.
        places = [first, *(where(flat < count, flat, first) for flat in others)]
        terms.store(Lanes([Point(terms.digits(flat, loops, Point())) for flat in places]))

    def __str__(self) -> str:
        return f"pointwise, {self.lanes} for each thread"


def schedule(kernel: Kernel, alignment: Alignment, parameters: Parameters) -> Job:
    abstract, volume = parameters.kernel(kernel), kernel.volume(kernel.loops)
    if not kernel.loops:
        return Job(Elements(abstract, alignment.of(kernel).renamed(kernel, abstract), 1), parameters.args, 1)
    *outer, inner = kernel.loops
    walking = [item for item in kernel.accesses() if item.at.stride(inner) != 0]
    lanes = most_lanes(kernel, max(item.stored.itemsize for item in walking))
    is_wide = lanes > 1 and all(alignment.is_wide(kernel, item, inner, lanes) for item in walking)
    if is_wide and (not outer or alignment.divides(lanes, kernel.extents[inner])):
        aligned = alignment.of(kernel, [(item, inner) for item in walking]).renamed(kernel, abstract)
        how: Vectors | Elements = Vectors(abstract, aligned, lanes, ragged=not outer)
    else:
        how = Elements(abstract, alignment.of(kernel).renamed(kernel, abstract), min(lanes, 4))
    return Job(how, parameters.args, sizes.ceil_divide(volume, THREADS * how.lanes))
