"""The cpu back end: a `Backend` to a dispatcher, and a `Device` to the planner."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from stridewise.backends import reference
from stridewise.backends.cpu import chain, zeros
from stridewise.backends.cpu.chaining import Chain, chained
from stridewise.backends.cpu.job import Job
from stridewise.backends.cpu.loops import schedule
from stridewise.backends.cpu.loops.arrange import arrange
from stridewise.backends.cpu.rereading import with_matrix_read_once
from stridewise.backends.cpu.shifting import as_one_move
from stridewise.backends.cpu.tuning import TUNING
from stridewise.backends.protocol import Scheduled
from stridewise.backends.routine import assemble_in_host_memory
from stridewise.codegen import ops
from stridewise.codegen.target import host
from stridewise.graph.nodes import Dot, Gather, Map, Node, Reduce, Scan
from stridewise.graph.ops import IDENTITIES
from stridewise.graph.program import Program
from stridewise.layout.dtypes import DType
from stridewise.loopir import complex as pairs
from stridewise.loopir.kernel import Affine, Constant, Index, Kernel
from stridewise.loopir.statements import Nest
from stridewise.planner.plan import make_plan
from stridewise.planner.steps import Launch, Step, all_steps
from stridewise.planner.storage import Buffer
from stridewise.runtime import threads
from stridewise.runtime.assembler import Routine
from stridewise.symbolic.guards import Guards
from stridewise.symbolic.sizes import Size, Symbol, largest, product


class Cpu:
    name, tuning = "cpu", TUNING

    def schedule(self, program: Program, values: dict[Symbol, int]) -> Scheduled:
        if program.regions:
            return self._schedule_nest(program, Guards(values, program.regions.resolve))
        plan = make_plan(program, self, Guards(values))
        uses = Counter(buffer for step in plan.steps for buffer in step.buffers)
        untouched = {buffer for buffer, count in uses.items() if count == 1}
        return Scheduled(plan, self.jobs(plan.steps, plan.guards, program.static_sizes, untouched), host().name)

    def _schedule_nest(self, program: Program, guards: Guards) -> Scheduled:
        from stridewise.backends.cpu.nests.choose import choose  # a tenth of the time that importing takes
        from stridewise.backends.cpu.nests.job import NestJob
        from stridewise.planner.nests import make_nest_plan

        plan = make_nest_plan(program, self, guards)
        whole, *inner = all_steps(plan.steps)
        assert isinstance(whole, Launch) and isinstance(whole.kernel, Nest)
        choose(whole.kernel, guards, host())
        jobs = self.jobs(inner, guards, program.static_sizes)
        return Scheduled(plan, {**jobs, whole: NestJob(whole.kernel, program, jobs)}, host().name)

    def jobs(
        self, steps: Sequence[Step], guards: Guards, static: bool, untouched: Collection[Buffer] = ()
    ) -> dict[Launch, Job]:
        """A job for each launch among the steps. With `static`, sizes that are numbers go into the code."""
        launches = [step for step in steps if isinstance(step, Launch)]
        fills = {launch: job for launch in launches if (job := zeros.schedule(launch, untouched, guards))}
        others = [launch for launch in launches if launch not in fills]
        jobs = fills | dict(zip(others, _jobs_for(others, guards, static), strict=True))
        return {launch: jobs[launch] for launch in launches}

    def assemble(self, scheduled: Scheduled) -> Routine:
        return assemble_in_host_memory(scheduled)

    # What the planner asks

    def supports_op(self, node: Node) -> str | None:
        if pairs.involved(node):
            return pairs.refusal(node)
        if isinstance(node, Map):
            return ops.refusal(node.op.name, [x.dtype for x in node.operands], node.dtype)
        if isinstance(node, Reduce | Scan) and node.op.name not in IDENTITIES:
            return f"there is no kernel that folds with {node.op.name}"
        return None

    def cost(self, op: str, dtype: DType) -> int:
        return pairs.cost(op) if dtype.kind == "c" or op == "complex" else ops.cost(op, dtype)

    def evaluate(self, node: Node, operands: Sequence[Any]) -> Any:
        return reference.evaluate(node, operands)

    def arrange(self, kernel: Kernel, split: tuple[int, ...], guards: Guards) -> tuple[list[Kernel], list[Buffer]]:
        return arrange(kernel, split, guards)

    def combine(self, steps: Sequence[Step], kept: Collection[Buffer], guards: Guards) -> list[Step]:
        result: list[Step] = []
        for step in steps:
            before, joined = result[-1] if result else None, None
            if isinstance(before, Launch) and isinstance(step, Launch):
                joined = as_one_move(before, step) or with_matrix_read_once(before, step, guards)
            if joined:
                result[-1:] = joined
            else:
                result.append(step)
        return chained(result, kept, guards)


def _jobs_for(launches: Sequence[Launch], guards: Guards, static: bool) -> list[Job]:
    steps = [launch.kernel for launch in launches if isinstance(launch.kernel, Kernel | Chain)]
    flat = [kernel for step in steps for kernel in (step.kernels if isinstance(step, Chain) else [step])]
    kernels = iter(_with_varying_constants_passed(flat))
    team = threads.default_count() if len(steps) > 1 else 0

    def next_job(launch: Launch, alone: bool) -> Job:
        kernel = next(kernels)
        if any(fold.op == "dot" for fold in kernel.folds.values()):
            from stridewise.backends.cpu.matmul import schedule as matmul  # a tenth of the time that importing takes

            convolves = all(node.contracted > 1 for node in launch.fused if isinstance(node, Dot))
            return matmul.schedule(kernel, guards, static, host(), alone, convolves)
        return schedule.schedule(kernel, guards, static, 0 if alone else team, _largest_table(launch))

    return [
        chain.schedule(step, [next_job(launch, alone=True) for _ in step.kernels], static)
        if isinstance(step, Chain)
        else next_job(launch, alone=False)
        for launch, step in zip(launches, steps)
    ]


def _largest_table(launch: Launch) -> Size:
    tables = [
        node.operands[0] for node in launch.fused if isinstance(node, Gather) and node.rank > node.operands[1].rank
    ]
    return largest([0, *(product(x.shape) * x.dtype.itemsize for x in tables)])


def _with_varying_constants_passed(kernels: Sequence[Kernel]) -> list[Kernel]:
    """An unrolled loop gives kernels that differ only in a literal. With that as a parameter, they are one."""

    def outline(kernel: Kernel) -> tuple[object, ...]:
        return tuple((type(term), term.dtype, term.args, getattr(term, "op", "")) for term in kernel.terms)

    seen: dict[object, dict[int, set[bytes]]] = defaultdict(lambda: defaultdict(set))
    literals = [seen[outline(kernel)] for kernel in kernels]
    for kernel, values in zip(kernels, literals):
        for number, term in enumerate(kernel.terms):
            if isinstance(term, Constant):
                values[number].add(term.data)

    def passed(kernel: Kernel, values: dict[int, set[bytes]]) -> Kernel:
        terms = list(kernel.terms)
        for number, term in enumerate(terms):
            if isinstance(term, Constant) and len(values[number]) > 2:
                terms[number] = Index(term.dtype, Affine(int.from_bytes(term.data, "little", signed=True), ()))
        return replace(kernel, terms=tuple(terms))

    return [passed(kernel, values) for kernel, values in zip(kernels, literals)]
