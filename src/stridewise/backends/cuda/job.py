"""A launch as the driver sees it: PTX that is free of sizes, a grid, and the sizes to call it with."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol

from stridewise import settings
from stridewise.backends.cuda.builder import KernelBuilder
from stridewise.codegen import Module, disk, emit
from stridewise.runtime import link
from stridewise.symbolic.sizes import Size


class Schedule(Protocol):
    """All that decides a kernel's code, and so the key of the kernel cache. Its sizes are ints or parameters."""

    def emit(self, k: KernelBuilder) -> None: ...

    def __hash__(self) -> int: ...

    def __str__(self) -> str:
        """How the work is done, in a few words."""


@dataclass(frozen=True)
class Written:
    """Code that is known by its text."""

    text: str
    title: str
    module: Module = field(compare=False)

    def __str__(self) -> str:
        return self.title


@dataclass(frozen=True)
class Job:
    schedule: Schedule | Written
    args: Sequence[Size]
    tasks: Size  # blocks of threads
    shared: Size = 0  # bytes for each

    def module(self) -> Module:
        return _module(self.schedule)

    def ptx(self) -> bytes:
        return _ptx(self.schedule)


def _module(schedule: Schedule | Written) -> Module:
    if isinstance(schedule, Written):
        return schedule.module
    schedule.emit(k := KernelBuilder())
    return k.module


@lru_cache(1024)
def _ptx(schedule: Schedule | Written) -> bytes:
    start, module = time.perf_counter(), _module(schedule)
    assert not module.imports, f"a GPU has no {module.imports}"
    with link.lock:
        entry = disk.Entry(emit.recipe(module))
        if not (from_disk := bool(text := entry.read() or b"")):
            entry.write(text := emit.assembly(module).encode())
    settings.counters["disk_hits" if from_disk else "compiles"] += 1
    if settings.verbose():
        verb, elapsed = "loaded" if from_disk else "compiled", time.perf_counter() - start
        settings.log(f"{verb} a kernel for {module.target.name} in {1e3 * elapsed:.0f} ms: {schedule}")
    return text
