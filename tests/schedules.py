"""The schedules that a call would get on one described machine, whatever this one is: AVX2, with four cores."""

import os
import re
from unittest import mock

import stridewise as sw
from stridewise.backends.cpu import backend
from stridewise.backends.cpu.chain import ChainSchedule
from stridewise.backends.cpu.job import build, number_of
from stridewise.backends.cpu.loops.schedule import LoopSchedule
from stridewise.codegen.target import LEVELS
from stridewise.symbolic import sizes

[AVX2] = [level for level in LEVELS if level.name == "avx2"]


def scheduled(function, *args):
    with mock.patch.object(backend, "host", lambda: AVX2), mock.patch.dict(os.environ, STRIDEWISE_NUM_THREADS="4"):
        return sw.jit(function, strict=True).explain(*args)._outcome


def schedule_of(function, *args):
    """A few words for each kernel, in order, with " | " between kernels."""
    outcome = scheduled(function, *args)
    return " | ".join(_words(job, outcome.plan.guards) for job in outcome.jobs.values())


def code_of(function, *args):
    """The LLVM IR of every kernel."""
    return "\n".join(str(build(job.schedule, AVX2).k.module) for job in scheduled(function, *args).jobs.values())


def widest(operation, function, *args):
    """The most lanes that one such instruction has, such as "fadd"."""
    return max(map(int, re.findall(rf"= {operation} <(\d+) x", code_of(function, *args))), default=1)


def temporary_bytes(function, *args):
    """One for each temporary that borrows a result's memory."""
    plan = scheduled(function, *args).plan
    return sum(map(plan.guards.value, plan.arena.slots)) + len(plan.arena.in_result)


def _words(job, guards):
    schedule = job.schedule
    if not isinstance(schedule, LoopSchedule):
        return "chain" if isinstance(schedule, ChainSchedule) else "product"
    kernel, folds = schedule.kernel, schedule.kernel.folds.values()
    reduces = any(fold.loops for fold in folds)
    streams = [guards.value(job.args[number_of(p)]) for p in sizes.symbols_in(schedule.streams or 0)]
    words = {
        "pointwise": not reduces,
        "along": reduces and kernel.across is None,
        "across": reduces and kernel.across is not None,
        "chunks": kernel.chunks,
        "unrolled": any(at.offset for at in kernel.affines()) or any(len(fold.args) > fold.arity for fold in folds),
        "narrow": kernel.narrow,
        "transposed": "transposing" in str(schedule),
        "streamed": any(streams),
        "threads": guards.value(job.tasks) > 1,
    }
    return " ".join(word for word, holds in words.items() if holds)
