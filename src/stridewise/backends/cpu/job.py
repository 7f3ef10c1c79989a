"""A kernel step as the runtime sees it: code that is free of sizes, and the sizes to call it with."""

from __future__ import annotations

import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Protocol

from stridewise import settings
from stridewise.codegen import Builder, Module, Vec
from stridewise.codegen.target import Target, host
from stridewise.layout.dtypes import I64
from stridewise.loopir.kernel import SHORT, Affine, Kernel
from stridewise.runtime import link
from stridewise.runtime.machine import thread_count
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Atom, Poly, Size, Supplied, Symbol


class Schedule(Protocol):
    """All that decides a kernel's code, and so the key of the kernel cache. Its sizes are ints or parameters."""

    def emit(self, frame: Frame) -> None: ...

    def __hash__(self) -> int: ...

    def __str__(self) -> str:
        """How the work is done, in a few words."""


@dataclass(frozen=True)
class Job:
    """The kernel is called once for each task, on any thread, with these arguments."""

    schedule: Schedule
    args: Sequence[Size]
    tasks: Size

    def module(self) -> Module:
        return build(self.schedule, host()).k.module

    def compile(self) -> Code:
        return code_for(self.schedule, host())


@dataclass(frozen=True)
class _Argument(Supplied):
    number: int


@cache
def _parameter(number: int) -> Poly:
    return Symbol(f"p{number}", low=0, definition=_Argument(number)).size


def number_of(parameter: Atom) -> int:
    assert isinstance(parameter, Symbol) and isinstance(parameter.definition, _Argument)
    return parameter.definition.number


class Parameters:
    """Turns sizes into a kernel's parameters, and collects the arguments for them."""

    def __init__(self, static: bool) -> None:
        self.args: list[Size] = []
        self._static = static
        self._seen: dict[Size, Size] = {}

    def always(self, size: Size) -> Size:
        """Equal symbolic sizes share a parameter. Equal numbers do not, since that may be chance."""
        if size not in self._seen or not isinstance(size, Poly):
            self._seen[size] = _parameter(len(self.args))
            self.args.append(size)
        return self._seen[size]

    def __call__(self, size: Size) -> Size:
        return size if self._static and isinstance(size, int) else self.always(size)

    def kernel(self, kernel: Kernel) -> Kernel:
        """The kernel without its sizes and addresses. Small steps stay, since they decide how memory is read."""
        bases: dict[tuple[Size, object], Size] = {}
        steps: dict[tuple[int, Size], Size] = {}

        def abstract(at: Affine, itemsize: int) -> Affine:
            if (at.base, at.strides) not in bases:
                bases[at.base, at.strides] = self.always(at.base)
            for loop, stride in at.strides:
                if (loop, stride) not in steps:
                    steps[loop, stride] = self(stride)
            small = {loop: s for loop, s in at.strides if isinstance(s, int) and abs(s) <= SHORT * itemsize}
            strides = tuple((loop, small.get(loop) or steps[loop, stride]) for loop, stride in at.strides)
            return Affine(bases[at.base, at.strides], strides, at.offset)

        used = kernel.used_loops
        return replace(
            kernel.map_affines(abstract),
            extents=tuple(self(extent) if loop in used else 0 for loop, extent in enumerate(kernel.extents)),
            chunks=kernel.chunks and replace(kernel.chunks, total=self(kernel.chunks.total)),
        )


class Frame:
    """A kernel under construction: ``kernel(parameters, task, scratch)``. Each thread has scratch of its own."""

    def __init__(self, target: Target) -> None:
        self.k: Builder = Module(target).function("kernel", I64, I64, I64)
        self.parameters, self.task, self.scratch = self.k.args
        self.scratch_bytes: Size = 0

    def size(self, size: Size) -> Vec:
        """A polynomial in the parameters, as a value. They are read here, so keep this out of inner loops."""
        total = self.k.const(sizes.terms_of(size).get((), 0))
        for monomial, factor in sizes.terms_of(size).items():
            if monomial:
                term, *others = (self.k.load(self.parameters, 8 * number_of(atom)) for atom in monomial)
                for other in (*others, *[factor] * (factor != 1)):
                    term = term * other
                total = term if total.name == "0" else total + term
        return total

    def reserve(self, nbytes: Size) -> Vec:
        """The address of more scratch. Sizes must be multiples of 64, which keeps it aligned."""
        address = self.scratch + self.size(self.scratch_bytes)
        self.scratch_bytes += nbytes
        return address


class Code:
    """A compiled schedule."""

    def __init__(self, schedule: Schedule, target: Target) -> None:
        start = time.perf_counter()
        frame = build(schedule, target)
        self._library, self._scratch = link.Library(frame.k.module, thread_count().value), frame.scratch_bytes
        settings.counters["disk_hits" if self._library.from_disk else "compiles"] += 1
        if settings.verbose():
            self._library.find("kernel")  # waits for LLVM, so that the time is this kernel's own
            verb, elapsed = "loaded" if self._library.from_disk else "compiled", time.perf_counter() - start
            settings.log(f"{verb} a kernel for {target.name} in {1e3 * elapsed:.0f} ms: {schedule}")

    @property
    def address(self) -> int:
        return self._library["kernel"]

    def scratch(self, args: Sequence[Size]) -> Size:
        """The bytes that each thread needs."""
        return sizes.substitute(self._scratch, {s: args[number_of(s)] for s in sizes.symbols_in(self._scratch)})


def build(schedule: Schedule, target: Target) -> Frame:
    frame = Frame(target)
    schedule.emit(frame)
    return frame


RECENT_LIMIT = 1024
_in_use: weakref.WeakValueDictionary[tuple[Schedule, Target], Code] = weakref.WeakValueDictionary()
_recent: dict[Code, None] = {}  # keeps the latest alive after their plans have gone


def code_for(schedule: Schedule, target: Target) -> Code:
    with link.lock:
        code = _in_use.get((schedule, target))
        if code is None:
            code = _in_use[schedule, target] = Code(schedule, target)
        _recent[code] = _recent.pop(code, None)
        if len(_recent) > RECENT_LIMIT:
            del _recent[next(iter(_recent))]
        return code
