"""Which schedule each kernel gets."""

from __future__ import annotations

from stridewise.backends.cuda import matmul, pointwise, rows, scatter, tiles
from stridewise.backends.cuda.alignment import Alignment
from stridewise.backends.cuda.builder import WARP
from stridewise.backends.cuda.job import Job
from stridewise.backends.cuda.routine import with_scalars_passed
from stridewise.backends.cuda.tuning import BLOCKS, TASK
from stridewise.backends.parameters import Parameters
from stridewise.graph.nodes import Input
from stridewise.loopir.kernel import Kernel
from stridewise.planner.loops import merge, split_reduction
from stridewise.planner.steps import Launch, Plan
from stridewise.planner.storage import Buffer
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Size

DEEP = 1 << 13  # terms in each sum of a product, from which it may be cut in chunks
TILE = 64 * 64  # results of a product that one block computes


def arrange(kernel: Kernel, split: tuple[int, ...], guards: Guards) -> tuple[list[Kernel], list[Buffer]]:
    if scatter.is_scatter(kernel):
        return scatter.arrange(kernel, guards)
    kernel = matmul.with_thin_loops_last(merge(kernel), guards)
    if kernel.loops and matmul.factors(kernel, guards):
        per_block = TILE
    else:
        per_block = WARP if kernel.folds and rows.lies_across(kernel, rows.passes_of(kernel)) else 1
    for dot in (fold for fold in kernel.folds.values() if fold.op == "dot"):
        is_idle = at_least(BLOCKS // 8 * per_block, kernel.volume(kernel.loops))
        split = dot.loops if guards.decide(at_least(kernel.volume(dot.loops), DEEP) & is_idle) else ()

    def chunks(results: Size, work: Size) -> Size:
        """As many as fill the device, if each block still has work enough."""
        return sizes.minimum(BLOCKS * per_block // results, work // results // max(TASK // per_block, 128))

    return split_reduction(kernel, split, chunks)


def jobs(plan: Plan) -> dict[Launch, Job]:
    alignment = Alignment((node for node in plan.program.nodes if isinstance(node, Input)), plan.guards)
    launches = [step for step in plan.steps if isinstance(step, Launch)]
    return {step: _job(step.kernel, alignment, plan.guards, plan.program.static_sizes) for step in launches}  # type: ignore[arg-type]


def _job(kernel: Kernel, alignment: Alignment, guards: Guards, static: bool) -> Job:
    kernel, parameters = with_scalars_passed(kernel), Parameters(static)
    if scatter.is_scatter(kernel):
        return scatter.schedule(kernel, alignment, parameters)
    if any(map(kernel.opens_loops, kernel.folds)):
        product = matmul.schedule(kernel, alignment, guards, parameters)
        return product or rows.schedule(kernel, alignment, guards, parameters)
    return tiles.schedule(kernel, alignment, guards, parameters) or pointwise.schedule(kernel, alignment, parameters)
