"""A kernel step as the runtime sees it: code that is free of sizes, and the sizes to call it with."""

from __future__ import annotations

import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from stridewise import settings
from stridewise.backends.parameters import number_of, value_of
from stridewise.codegen import Builder, Module, Vec
from stridewise.codegen.target import Target, host
from stridewise.layout.dtypes import I64
from stridewise.runtime import link
from stridewise.runtime.machine import thread_count
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size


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


class Frame:
    """A kernel under construction: ``kernel(parameters, task, scratch)``. Each thread has scratch of its own."""

    def __init__(self, target: Target) -> None:
        self.k: Builder = Module(target).function("kernel", I64, I64, I64)
        self.parameters, self.task, self.scratch = self.k.args
        self.scratch_bytes: Size = 0

    def size(self, size: Size) -> Vec:
        """A polynomial in the parameters, as a value. They are read here, so keep this out of inner loops."""
        return value_of(self.k, size, lambda number: self.k.load(self.parameters, 8 * number))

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
            self._library.object_code()  # so that the time is this kernel's own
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
