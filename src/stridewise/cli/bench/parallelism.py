"""How many cores a call could keep busy: its work, over the work of its longest chain of tasks."""

import math
import os
from collections.abc import Callable
from typing import Any
from unittest import mock

import stridewise
from stridewise.backends.cpu.chaining import Chain
from stridewise.backends.cpu.loops.choices import cost_of
from stridewise.backends.cpu.nests.tasks import MOST_TASKS, TASK_WORK
from stridewise.backends.protocol import Scheduled
from stridewise.loopir.kernel import Kernel
from stridewise.loopir.statements import For, Nest, walk
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards
from stridewise.symbolic.varying import typical

CORES = 32  # of the machine that the plan is made for


def parallelism(function: Callable[..., Any], args: tuple[Any, ...]) -> float | None:
    """Launches run one after another, so the chain has one task of each. None if nothing could share threads.

    A launch inside a loop counts once, which is exact when that loop has all of the work. A loop whose
    turns share threads counts as a launch.
    """
    with mock.patch.dict(os.environ, STRIDEWISE_NUM_THREADS=str(CORES)):
        scheduled = stridewise.jit(function).explain(*args)._outcome
    assert isinstance(scheduled, Scheduled)
    guards = scheduled.plan.guards
    launches = [
        (_work(launch.kernel, guards), guards.value(job.tasks))
        for launch, job in scheduled.jobs.items()
        if isinstance(launch.kernel, Kernel | Chain)
    ]
    nests = [launch.kernel for launch in scheduled.jobs if isinstance(launch.kernel, Nest)]
    launches += [_shared(x, guards) for nest in nests for x in walk(nest.body) if isinstance(x, For) and x.threads]
    chain = sum(work / tasks for work, tasks in launches if tasks)
    return sum(work for work, _ in launches) / chain if chain else None


def _shared(loop: For, guards: Guards) -> tuple[float, int]:
    assert loop.count is not None
    turns, each = guards.value(typical(loop.count)), max(guards.value(loop.work), 1)
    return turns * each, min(math.ceil(turns / (TASK_WORK * loop.lanes // each + loop.lanes)), MOST_TASKS)


def _work(kernel: Kernel | Chain, guards: Guards) -> float:
    """By the op table's costs. Each term counts once for each iteration of the loops that it depends on."""
    if isinstance(kernel, Chain):
        blocks = guards.value(sizes.product(kernel.axes)) / guards.value(kernel.height)
        return blocks * sum(_work(each, guards) for each in kernel.kernels)
    total = len(kernel.stores) * guards.value(kernel.volume(kernel.loops))
    for number, loops in enumerate(kernel.free):
        fold = kernel.folds.get(number)
        cost, loops = (1, loops.union(fold.loops)) if fold else (cost_of(kernel, [number]), loops)
        total += cost * guards.value(kernel.volume(loops))
    return total
