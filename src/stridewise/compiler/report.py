"""What `explain` returns."""

from __future__ import annotations

import linecache
import os
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from stridewise.backends.protocol import Scheduled
from stridewise.codegen import Module
from stridewise.errors import TraceError
from stridewise.graph.nodes import Alloc, Const, Host, Input, Iota, Node, Origin, Reshape, View
from stridewise.graph.printer import format_program
from stridewise.graph.sources import Fits
from stridewise.layout.classes import classify
from stridewise.planner.printer import PlanPrinter
from stridewise.planner.steps import Enter, HostCall, Launch, Leave
from stridewise.runtime import link
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Condition

MOST_LINES = 60  # of a section; what runs in NumPy is always listed
MOST_STEPS = 12  # that are listed with their repeats
LONGEST = 116  # characters in a line about the schedule
_CHECK = "check: raises the error of a bad index or value"


class Report:
    """How a call runs. Print it; `ir`, `llvm` and `assembly` give its code at each stage."""

    def __init__(self, name: str, guards: Sequence[object], outcome: Scheduled | TraceError) -> None:
        self._name, self._guards, self._outcome = name, guards, outcome
        jobs = outcome.jobs.values() if isinstance(outcome, Scheduled) else ()
        self._kernels = {job.schedule: job for job in jobs}

    def ir(self) -> str:
        """The program at each stage: its graph, its plan, and the loops of its kernels."""
        if isinstance(self._outcome, TraceError):
            return ""
        plan, jobs = self._outcome.plan, self._outcome.jobs
        printer = PlanPrinter(plan)
        stages = {
            "graph": format_program(plan.program).splitlines(),
            "plan": [*printer.steps()],
            "loops": [*printer.loops({launch: job.schedule for launch, job in jobs.items()})],
            "sizes": printer.sizes,
        }
        return "\n".join("\n  ".join([title, *lines]) for title, lines in stages.items() if lines)

    def llvm(self) -> str:
        return "\n\n".join(f"; {title}\n{module}" for title, module in self._modules())

    def assembly(self) -> str:
        return "\n".join(f"# {title}\n{link.assembly(module)}" for title, module in self._modules())

    def _modules(self) -> Iterator[tuple[str, Module]]:
        for number, job in enumerate(self._kernels.values(), 1):
            yield f"kernel {number}: {job.schedule}", job.module()

    def __repr__(self) -> str:
        outcome = self._outcome
        if isinstance(outcome, TraceError):
            lines = [f"{self._name} runs in NumPy: {outcome}", *_source([outcome.at])]
            return "\n".join([*lines, *_section("guards", _guards(self._guards))])
        plan, count = outcome.plan, len(self._kernels)
        lines = [f"{self._name}: {_some(len(plan.steps), 'step')}, {_some(count, 'kernel')} for {outcome.target}"]
        inputs = [self._input(node, outcome) for node in plan.program.nodes if isinstance(node, Input) and node.label]
        arena = sum(plan.guards.value(slot) for slot in plan.arena.slots)
        lines += _section("inputs", inputs) + _section("steps", _without_repeats(self._steps(outcome)))
        lines += _section("temporary memory", [f"{arena:,} bytes"] * bool(arena))
        lines += _section("guards", _guards(self._guards))
        suits = [line for line in _guards(plan.guards.log) if len(line) <= LONGEST]
        return "\n".join(lines + _section("sizes that this schedule suits", suits))

    @staticmethod
    def _input(node: Input, scheduled: Scheduled) -> str:
        shape, strides = ([scheduled.plan.guards.value(size) for size in each] for each in (node.shape, node.strides))
        if not shape:
            return f"{node.label}: {node.stored} scalar"
        layout = classify(shape, strides, node.dtype.itemsize)
        notes = [f"stride order {layout.order}", f"contiguity {layout.contiguity}"]
        for word, sign in (("broadcast", 0), ("reversed", -1)):
            if axes := [str(axis) for axis, (n, s) in enumerate(zip(shape, strides)) if n != 1 and np.sign(s) == sign]:
                notes.append(f"{word} along {', '.join(axes)}")
        return f"{node.label}: {node.stored}{shape}, {', '.join(notes)}"

    def _steps(self, scheduled: Scheduled) -> Iterator[str]:
        depth = 0
        for step in scheduled.plan.steps:
            if isinstance(step, Leave):
                depth -= 1
            elif isinstance(step, Enter):
                title = "compiled loop" if step.node.repeats else "compiled branch"
                yield textwrap.indent("\n".join([title, *_source([step.node.origin])]), "    " * depth)
                depth += 1
            else:
                yield textwrap.indent(self._step(step, scheduled), "    " * depth)

    def _step(self, step: Launch | HostCall, scheduled: Scheduled) -> str:
        if isinstance(step, HostCall):
            if step.node is None:
                return "NumPy: the reference back end evaluates the whole graph"
            title = f"NumPy: {step.node.name}, because {step.node.reason}" if isinstance(step.node, Host) else _CHECK
            return "\n".join([title, *_source([step.node.origin])])
        job = scheduled.jobs[step]
        tasks = _some(sizes.evaluate(job.tasks, scheduled.plan.guards.values), "task")
        work = [node for node in step.fused if not isinstance(node, View | Reshape | Const | Iota | Alloc)]
        title = f"kernel {list(self._kernels).index(job.schedule) + 1}: {job.schedule}, {tasks}"
        return "\n".join([title, f"  fuses {_names(work)}", *_source([node.origin for node in work])])


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _names(nodes: Sequence[Node]) -> str:
    counts = Counter(node.name for node in nodes if node.name != "copy") or {"copy": 1}
    return ", ".join(name if count == 1 else f"{name} x{count}" for name, count in counts.items())


def _source(origins: Sequence[Origin | None]) -> list[str]:
    places = dict.fromkeys(origin for origin in origins if origin)
    return [
        f"  {os.path.basename(file)}:{line}: {linecache.getline(file, line).strip()[:100]}" for file, line in places
    ]


def _guards(guards: Sequence[object]) -> list[str]:
    """Of several lower bounds on one size, only the last and tightest is shown."""
    lines: dict[object, str] = {}
    for guard in guards:
        if isinstance(guard, Condition) and guard.relation == ">=":
            lines[guard.size - sizes.terms_of(guard.size).get((), 0)] = str(guard)
        elif not isinstance(guard, Fits):
            lines[str(guard)] = str(guard)
    return list(lines.values())


def _without_repeats(steps: Iterable[str]) -> list[str]:
    """In a long plan, such as an unrolled loop, each step is listed where it first runs."""
    steps = list(steps)
    if len(steps) <= MOST_STEPS:
        return steps
    return [step if count == 1 else step + f"\n  runs {count} times" for step, count in Counter(steps).items()]


def _section(title: str, entries: list[str]) -> list[str]:
    kept = entries[:MOST_LINES] + [entry for entry in entries[MOST_LINES:] if entry.lstrip().startswith("NumPy")]
    if len(kept) < len(entries):
        entries = [*kept, f"and {len(entries) - len(kept)} more"]
    return [title, *(textwrap.indent(entry, "  ") for entry in entries)] if entries else []
