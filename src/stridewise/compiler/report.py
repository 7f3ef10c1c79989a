"""What `explain` returns."""

from __future__ import annotations

import builtins
import linecache
import os
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import NamedTuple

import numpy as np

from stridewise.backends.protocol import Scheduled
from stridewise.codegen import Module
from stridewise.errors import TraceError
from stridewise.graph.nodes import Alloc, Const, Host, Input, Iota, Node, Origin, Reshape, View
from stridewise.graph.printer import format_program
from stridewise.graph.sources import Apart, Arguments, Attribute, Call, Equals, Field, Fits, Guard, HasLength, Is, Known
from stridewise.layout.classes import classify
from stridewise.loopir.listing import how_it_runs
from stridewise.loopir.statements import For, Nest, Run, Statement, blocks_of
from stridewise.planner.printer import PlanPrinter
from stridewise.planner.steps import HostCall, Launch, Step
from stridewise.runtime import link
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Condition, Guards

MOST_LINES = 8  # of a section, unless details are asked for
MOST_STEPS = 12  # that are listed with their repeats; and of a long plan's kernels, those that are listed at all
MOST_SOURCE = 4  # lines of source under a step
LONGEST = 116  # characters in a line about the schedule
_CHECK = "check: raises the error of a bad index or value"


class InPython(NamedTuple):
    """Something that leaves compiled code."""

    file: str
    line: int
    reason: str


@dataclass(frozen=True)
class Breaks:
    """Of a call that can't be compiled whole. Its pieces are known once such a call has run."""

    errors: Sequence[TraceError]
    pieces: Sequence[Report] = ()
    leaves_device: bool = False  # whether the whole call is handed to the cpu back end


class Report:
    """How a call runs. Print it, or its `details`. `ir`, `llvm` and `assembly` give its code at each stage."""

    def __init__(self, name: str, guards: Sequence[Guard], outcome: Scheduled | Breaks) -> None:
        self._name, self._guards, self._outcome = name, guards, outcome
        jobs = outcome.jobs.values() if isinstance(outcome, Scheduled) else ()
        self._kernels = {job.schedule: job for job in jobs}

    @property
    def in_python(self) -> list[InPython]:
        """Everything that leaves compiled code: the lines that Python runs, and library calls between kernels."""
        outcome = self._outcome
        errors = outcome.errors if isinstance(outcome, Breaks) else outcome.departures
        found = [InPython(*(error.at or ("", 0)), error.advice) for error in errors]
        found += [each for piece in getattr(outcome, "pieces", ()) for each in piece.in_python]
        return sorted(dict.fromkeys(found), key=lambda each: each[:2])

    def ir(self) -> str:
        """The program at each stage: its graph, its plan, and the loops of its kernels."""
        if isinstance(self._outcome, Breaks):
            return "\n\n".join(f"{piece._name}\n{piece.ir()}" for piece in self._outcome.pieces)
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
        return "\n".join(f"// {title}\n{link.assembly(module)}" for title, module in self._modules())

    def _modules(self) -> Iterator[tuple[str, Module]]:
        for piece in getattr(self._outcome, "pieces", ()):
            yield from piece._modules()
        for number, job in enumerate(self._kernels.values(), 1):
            yield f"kernel {number}: {job.schedule}", job.module()

    def __repr__(self) -> str:
        return self._text(brief=True)

    def details(self) -> str:
        """The report with nothing left out: every step, input and guard, and the sizes that the schedule suits."""
        return self._text(brief=False)

    def _text(self, brief: bool) -> str:
        outcome, most = self._outcome, MOST_LINES if brief else None
        guards = _section("guards", _guards([x for x in self._guards if not (brief and _is_plain(x))]), most)
        if isinstance(outcome, Breaks):
            title = f"{self._name} runs in NumPy at {_some(len(outcome.errors), 'line')}"
            breaks = ["\n".join([each.advice, *_source([each.at])]) for each in outcome.errors]
            if outcome.leaves_device:
                return "\n".join(
                    [f"{self._name} runs on the CPU, on copies of its arrays", *_section("because", breaks)]
                )
            pieces = [piece._text(brief) for piece in outcome.pieces]
            sections = _section("in Python", breaks) + guards * (not brief) + _section("compiled", pieces, most)
            return "\n".join([f"{title}, and the rest is compiled where that gains", *sections])
        plan, calls = outcome.plan, len(outcome.departures)
        steps = list(self._steps(outcome, brief))
        counts = [_some(len(steps), "step"), f"{_some(len(self._kernels), 'kernel')} for {outcome.target}"]
        lines = [f"{self._name}: {', '.join(counts + [_some(calls, 'call') + ' of NumPy'] * bool(calls))}"]
        lines += _section("steps", _main_steps(steps, plan.guards) if brief else [text for text, _ in steps])
        inputs = [self._input(node, outcome) for node in plan.program.nodes if isinstance(node, Input) and node.label]
        arena = sum(plan.guards.value(slot) for slot in plan.arena.slots)
        lines += _section("inputs", inputs, most) + _section("temporary memory", [f"{arena:,} bytes"] * bool(arena))
        suits = [] if brief else [line for line in _guards(plan.guards.log) if len(line) <= LONGEST]
        return "\n".join(lines + guards + _section("sizes that this schedule suits", suits))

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

    def _steps(self, scheduled: Scheduled, brief: bool) -> Iterator[tuple[str, Step | None]]:
        for step in scheduled.plan.steps:
            if isinstance(step, Launch) and isinstance(step.kernel, Nest):
                yield from list(self._nested(step.kernel.body, scheduled, brief, "")) or [("compiled branches", None)]
            else:
                yield self._step(step, scheduled, brief), step

    def _nested(
        self, block: Sequence[Statement], scheduled: Scheduled, brief: bool, margin: str
    ) -> Iterator[tuple[str, Step | None]]:
        for each in block:
            is_users = isinstance(each, For) and each.origin is not None
            if isinstance(each, Run) and (isinstance(each.step, HostCall) or each.step in scheduled.jobs):
                yield textwrap.indent(self._step(each.step, scheduled, brief), margin), each.step
            elif isinstance(each, For) and is_users:
                lines = [f"compiled loop: {how_it_runs(each)}", *_source([each.origin])]
                yield textwrap.indent("\n".join(lines), margin), None
            for inner in blocks_of(each):
                yield from self._nested(inner, scheduled, brief, margin + "    " * is_users)

    def _step(self, step: Launch | HostCall, scheduled: Scheduled, brief: bool) -> str:
        if isinstance(step, HostCall):
            if step.node is None:
                return "NumPy: the reference back end evaluates the whole graph"
            title = f"NumPy: {step.node.name}, because {step.node.reason}" if isinstance(step.node, Host) else _CHECK
            title = "hands over a result" if isinstance(step.node, Host) and not step.node.reason else title
            return "\n".join([title, *_source([step.node.origin])])
        job = scheduled.jobs[step]
        tasks = _some(sizes.evaluate(job.tasks, scheduled.plan.guards.values), "task")
        work = _work(step)
        title = f"kernel {list(self._kernels).index(job.schedule) + 1}: {job.schedule}, {tasks}"
        source = _source([node.origin for node in work])
        if brief and len(source) > MOST_SOURCE:
            source[1:-1] = [f"  ... and {len(source) - 2} lines between"]
        return "\n".join([title, f"  fuses {_names(work)}", *source])


def summary_of(step: Launch | HostCall) -> tuple[str, tuple[Origin, ...]]:
    """A few words, and its lines."""
    if isinstance(step, Launch):
        what, nodes = f"compiled: {textwrap.shorten(_names(_work(step)), 32, placeholder=' ...')}", _work(step)
    else:
        what = f"NumPy: {step.node.name}" if isinstance(step.node, Host) else "check" if step.node else "reference"
        nodes = [step.node] if step.node else []
    return what, tuple(dict.fromkeys(node.origin for node in nodes if node.origin))


def _work(step: Launch) -> list[Node]:
    return [node for node in step.fused if not isinstance(node, View | Reshape | Const | Iota | Alloc)]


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
            lines[guard.size - sizes.constant_of(guard.size)] = str(guard)
        elif not isinstance(guard, Fits):
            lines[str(guard)] = str(guard)
    return list(lines.values())


def _is_plain(guard: Guard) -> bool:
    """Whether anyone would expect it: that types, layouts and code stay the same, and that shapes still agree."""
    match guard:
        case Condition():
            definitions = [symbol.definition for symbol in sizes.symbols_in(guard.size)]
            fields = {each.name for each in definitions if isinstance(each, Field)}
            is_small = abs(sizes.constant_of(guard.size)) <= 2  # sizes 0 and 1 have code of their own
            return bool(fields - {"shape", "int"}) or (fields != {"int"} and (is_small or guard.relation == ">="))
        case Is(source=Call(needs_no_guards=True)):  # that a name is still missing, or errors are still quiet
            return True
        case Is(source=Attribute(name="__mro__")) | Equals(source=Call(args=[Known()], function=builtins.tuple)):
            return True  # that a class has the same bases and names
        case Is():
            return callable(guard.object) or isinstance(guard.object, ModuleType | CodeType) or not guard.source.label
        case Equals():
            return isinstance(guard.object, np.dtype)
        case HasLength():
            return isinstance(guard.source, Arguments)
    return not isinstance(guard, Apart)


def _main_steps(steps: Sequence[tuple[str, Step | None]], guards: Guards) -> list[str]:
    """A long plan lists each step once, where it first runs; and of its kernels, only those with the most work."""
    if len(steps) <= MOST_STEPS:
        return [text for text, _ in steps]
    runs, work = Counter(text for text, _ in steps), Counter[str]()
    for text, step in steps:
        if isinstance(step, Launch) or _CHECK in text:
            work[text] += guards.value(step.kernel.iterations()) if isinstance(step, Launch) else 0
    minor = {text for text, _ in work.most_common()[MOST_STEPS:]}
    listed = [text + f"\n  runs {count} times" * (count > 1) for text, count in runs.items() if text not in minor]
    return listed + [f"and {_some(sum(runs[text] for text in minor), 'smaller step')}"] * bool(minor)


def _section(title: str, entries: list[str], most: int | None = None) -> list[str]:
    if most is not None and len(entries) > most + 1:
        entries = [*entries[:most], f"and {len(entries) - most} more"]
    return [title, *(textwrap.indent(entry, "  ") for entry in entries)] if entries else []
