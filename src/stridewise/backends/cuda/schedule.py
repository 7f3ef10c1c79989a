"""Which schedule each kernel gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stridewise.backends.cuda import matmul, pointwise, rows, scatter, tiles
from stridewise.backends.cuda.alignment import Alignment
from stridewise.backends.cuda.builder import WARP
from stridewise.backends.cuda.job import Job
from stridewise.backends.cuda.nests.division import Division
from stridewise.backends.cuda.scalars import with_scalars_passed
from stridewise.backends.cuda.tuning import BLOCKS, TASK, likely
from stridewise.backends.parameters import Parameters
from stridewise.backends.protocol import Scheduled
from stridewise.codegen.target import CUDA
from stridewise.graph.nodes import Input
from stridewise.graph.program import Program
from stridewise.loopir.kernel import Kernel
from stridewise.loopir.statements import Allocate, Nest, Run, walk
from stridewise.planner.device import Device
from stridewise.planner.loops import merge, split_reduction
from stridewise.planner.nests import make_nest_plan
from stridewise.planner.plan import make_plan
from stridewise.planner.steps import Launch, Step
from stridewise.planner.storage import Buffer
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Size, Symbol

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
        split = dot.loops if likely(guards, at_least(kernel.volume(dot.loops), DEEP) & is_idle) else ()

    def chunks(results: Size, work: Size) -> Size:
        """As many as fill the device, if each block still has work enough."""
        return sizes.minimum(BLOCKS * per_block // results, work // results // max(TASK // per_block, 128))

    return split_reduction(kernel, split, chunks)


@dataclass(frozen=True)
class ScheduledNest(Scheduled):
    division: Division


def schedule(program: Program, device: Device, values: dict[Symbol, int]) -> Scheduled:
    inputs = [node for node in program.nodes if isinstance(node, Input)]
    if not program.regions:
        plan = make_plan(program, device, guards := Guards(values))
        return Scheduled(plan, _jobs(plan.steps, Alignment(inputs, guards), guards, program.static_sizes), CUDA.name)
    plan = make_nest_plan(program, device, guards := Guards(values, program.regions.resolve))
    [nest] = (step.kernel for step in plan.steps if isinstance(step, Launch) and isinstance(step.kernel, Nest))
    alignment = Alignment(
        inputs, guards, nest.symbols - {x.memory.base for x in walk(nest.body) if isinstance(x, Allocate)}
    )
    division = Division(nest, guards, alignment.are_natural())
    jobs = _jobs([x.step for x in walk(division.body) if isinstance(x, Run)], alignment, guards, program.static_sizes)
    jobs |= {Launch(Nest(nest.terms, piece.statements), (), ()): piece.job for piece in division.pieces}
    return ScheduledNest(plan, jobs, CUDA.name, division)


def _jobs(steps: Sequence[Step], alignment: Alignment, guards: Guards, static: bool) -> dict[Launch, Job]:
    kernels = {step: step.kernel for step in steps if isinstance(step, Launch) and isinstance(step.kernel, Kernel)}
    return {step: _job(kernel, alignment, guards, static) for step, kernel in kernels.items()}


def _job(kernel: Kernel, alignment: Alignment, guards: Guards, static: bool) -> Job:
    kernel, parameters = with_scalars_passed(kernel), Parameters(static)
    if scatter.is_scatter(kernel):
        return scatter.schedule(kernel, alignment, parameters)
    if any(map(kernel.opens_loops, kernel.folds)):
        product = matmul.schedule(kernel, alignment, guards, parameters)
        return product or rows.schedule(kernel, alignment, guards, parameters)
    return tiles.schedule(kernel, alignment, guards, parameters) or pointwise.schedule(kernel, alignment, parameters)
