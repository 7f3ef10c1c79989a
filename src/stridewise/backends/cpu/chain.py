"""A chain as one kernel. Each task takes a block of rows, and calls the kernel of each link on it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass

from stridewise.backends.cpu.chaining import Chain
from stridewise.backends.cpu.job import Frame, Job, Schedule
from stridewise.backends.cpu.loops.schedule import Cut, task_ranges
from stridewise.backends.parameters import Parameters, number_of
from stridewise.codegen import Vec, minimum
from stridewise.layout.dtypes import I64
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Shape, Size, Symbol


@dataclass(frozen=True)
class Argument:
    """``base + sum(step * variable)``, over the block's corner, the scratch and the block's number."""

    base: Size
    steps: tuple[tuple[int, Size], ...]


@dataclass(frozen=True)
class Link:
    schedule: Schedule
    args: tuple[Argument, ...]
    tasks: Size


@dataclass(frozen=True)
class ChainSchedule:
    links: tuple[Link, ...]
    axes: Shape
    cuts: tuple[Cut, ...]
    scratch_bytes: Size

    def __str__(self) -> str:
        return f"a block of rows at a time ({'; '.join(str(link.schedule) for link in self.links)})"

    def emit(self, frame: Frame) -> None:
        *outer, (start, _) = task_ranges(frame, self.axes, self.cuts)
        row = minimum(start, frame.size(self.axes[-1] - self.cuts[-1].length))
        variables = [*(index for index, _ in outer), row, frame.reserve(self.scratch_bytes), frame.task]
        for number, link in enumerate(self.links):
            _call(frame, f"link{number}", link, variables)


def _call(frame: Frame, name: str, link: Link, variables: list[Vec]) -> None:
    k, inner = frame.k, copy.copy(frame)
    inner.k, inner.scratch_bytes = k.module.function(name, I64, I64, I64, export=False), 0
    inner.parameters, inner.task, inner.scratch = inner.k.args
    link.schedule.emit(inner)
    need = sizes.terms_of(inner.scratch_bytes)  # a polynomial in the link's parameters, to be put in the chain's
    own: dict[object, Size] = {p: link.args[number_of(p)].base for p in sizes.symbols_in(inner.scratch_bytes)}
    products = (sizes.product(own[parameter] for parameter in monomial) for monomial in need)
    scratch, args = frame.reserve(sizes.dot(need.values(), products)), k.stack(8 * len(link.args))
    for number, arg in enumerate(link.args):
        value = sum((frame.size(step) * variables[n] for n, step in arg.steps), frame.size(arg.base))
        k.store(value, args, 8 * number)
    with k.loop(0, frame.size(link.tasks)) as task:
        k.run(name, args, task, scratch)


def schedule(chain: Chain, jobs: Sequence[Job], static: bool) -> Job:
    """`jobs` are those of the chain's kernels."""
    parameter, variables = Parameters(static), (*chain.corner, chain.scratch, chain.number)

    def argument(size: Size) -> Argument:
        origin: dict[Symbol, Size] = dict.fromkeys(variables, 0)
        base = sizes.substitute(size, origin)
        steps = [sizes.substitute(size, origin | {variable: 1}) - base for variable in variables]
        return Argument(parameter.always(base), tuple((n, parameter(s)) for n, s in enumerate(steps) if s != 0))

    cuts = [*(Cut(1, extent) for extent in chain.axes[:-1]), Cut.of(chain.axes[-1], chain.height)]
    chosen = ChainSchedule(
        tuple(Link(job.schedule, tuple(map(argument, job.args)), parameter(job.tasks)) for job in jobs),
        tuple(map(parameter, chain.axes)),
        tuple(Cut(parameter(cut.length), parameter(cut.count)) for cut in cuts),
        parameter(chain.scratch_bytes),
    )
    return Job(chosen, parameter.args, sizes.product(cut.count for cut in cuts))
