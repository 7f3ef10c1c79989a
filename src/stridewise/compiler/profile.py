"""What `profile` returns: where one call's time went, by compiled step and by line of Python."""

from __future__ import annotations

import dataclasses
import functools
import html
import linecache
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, NamedTuple

from stridewise.backends.protocol import Accelerator, Backend, Scheduled
from stridewise.compiler.report import summary_of
from stridewise.errors import COMPILED, TraceError
from stridewise.frontends.python import authors
from stridewise.graph.nodes import Origin
from stridewise.graph.program import Program
from stridewise.loopir.statements import For, Nest, Run, Statement, blocks_of, walk
from stridewise.planner.steps import HostCall, Launch, Step
from stridewise.runtime.assembler import Routine
from stridewise.symbolic.sizes import Symbol

MOST_ROWS = 25
MOST_SOURCE = 4  # lines of a step
PASSING = 20e-6  # seconds in which Python only passes a line that compiled code does


class Place(NamedTuple):
    """Where time goes: a compiled step, a library call between steps, or a line that Python runs."""

    what: str
    lines: tuple[Origin, ...] = ()


COMPILING, BETWEEN = Place("compiling"), Place("guards and calls")
_BRANCHES = Place("compiled, outside loops")


class Clock:
    """Charges each moment to one place."""

    def __init__(self) -> None:
        self.seconds: dict[Place, float] = {}
        self.visits: Counter[Place] = Counter()
        self._place, self._since = BETWEEN, time.perf_counter()

    def switch(self, place: Place) -> None:
        now = time.perf_counter()
        self.seconds[self._place] = self.seconds.get(self._place, 0) + now - self._since
        self.visits[place] += 1
        self._place, self._since = place, time.perf_counter()

    @contextmanager
    def following(self, home: str, ours: Mapping[CodeType, Place]) -> Iterator[None]:
        """Switches at each of the user's lines, and in `ours`. A library's time goes to the line that called it."""

        def on_call(frame: FrameType, *_: Any) -> Any:
            code, caller = frame.f_code, self._place
            is_users = code.co_name != COMPILED and authors.is_users(code.co_filename, home)
            if caller is COMPILING or not (code in ours or is_users):
                return None
            if code in ours:
                self.switch(ours[code])
                frame.f_trace_lines = False

            def on_event(frame: FrameType, event: str, _: Any) -> Any:
                if event == "line":
                    self.switch(Place("Python", ((code.co_filename, frame.f_lineno),)))
                elif event == "return":
                    self.switch(caller)
                return on_event

            return on_event

        outer = sys.gettrace()
        self.switch(BETWEEN)
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(outer)
            self.switch(BETWEEN)


class Timed:
    """A back end whose plans switch a clock before each step."""

    def __init__(self, backend: Backend, clock: Clock) -> None:
        self.name, self._backend, self._clock = backend.name, backend, clock

    def schedule(self, program: Program, values: dict[Symbol, int]) -> Scheduled:
        return self._backend.schedule(program, values)

    def assemble(self, scheduled: Scheduled) -> Routine:
        steps: list[Step] = []
        for step in scheduled.plan.steps:
            is_nest = isinstance(step, Launch) and isinstance(step.kernel, Nest)
            steps += self._switch(_BRANCHES if is_nest else Place(*summary_of(step))), step
            if isinstance(step, Launch) and isinstance(step.kernel, Nest):
                self._instrument(step.kernel.body, _BRANCHES)
        plan = dataclasses.replace(scheduled.plan, steps=[*steps, self._switch(BETWEEN)])
        return self._backend.assemble(dataclasses.replace(scheduled, plan=plan))

    def _instrument(self, block: list[Statement], outer: Place) -> None:
        """A loop of scalar work is timed as a whole, since a switch takes longer than many of its turns."""
        made: list[Statement] = []
        for each in block:
            place = Place(*summary_of(each.step)) if isinstance(each, Run) else outer
            if isinstance(each, For) and each.origin:
                place = Place("compiled loop", (each.origin,))
            is_open = not isinstance(each, For) or (not each.threads and Run in map(type, walk(each.body)))
            for inner in blocks_of(each) if is_open else ():
                self._instrument(inner, place)
            made += [each] if place is outer else [Run(self._switch(place), ()), each, Run(self._switch(outer), ())]
        block[:] = made

    def _switch(self, place: Place) -> Step:
        return HostCall(functools.partial(self._clock.switch, place), ())


class TimedAccelerator(Timed, Accelerator):
    """Each switch waits for the device, so a kernel's time is its own."""

    def __init__(self, backend: Any, clock: Clock) -> None:
        super().__init__(backend, clock)
        self._accelerator: Accelerator = backend
        self.host = Timed(backend.host, clock)

    def declines(self, program: Program, values: dict[Symbol, int]) -> TraceError | None:
        return self._accelerator.declines(program, values)

    def on_host(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._accelerator.on_host(function, args, kwargs)


class Row(NamedTuple):
    seconds: float
    what: str
    lines: tuple[Origin, ...]


class Profile:
    """Print it. `result` is what the call returned, and `rows` has all that the table is made from, longest first."""

    def __init__(self, name: str, clock: Clock, result: Any) -> None:
        self.result, self._name = result, name
        seconds = Counter(clock.seconds)
        self._compiling = seconds.pop(COMPILING, 0)
        compiled = {line for place in seconds if place.what != "Python" for line in place.lines}
        for place in [each for each in seconds if each.what == "Python" and each.lines[0] in compiled]:
            if seconds[place] < PASSING * clock.visits[place]:
                seconds[BETWEEN] += seconds.pop(place)
        self.rows = [Row(spent, *place) for place, spent in seconds.most_common()]
        self._total = sum(seconds.values())

    def _title(self) -> str:
        in_python = sum(row.seconds for row in self.rows if row.what == "Python") / self._total
        spent = f"{_duration(self._total)}, {in_python:.0%} of it in Python"
        return f"{self._name}: {spent}; tracing and compiling took {_duration(self._compiling)} more"

    def _table(self) -> Iterator[tuple[str, str, str, str, str]]:
        yield "time", "share", "step", "line", "source"
        rows, rest = self.rows[:MOST_ROWS], self.rows[MOST_ROWS:]
        rows += [Row(sum(row.seconds for row in rest), f"{len(rest)} more", ())] * bool(rest)
        for seconds, what, lines in rows:
            texts = [(f"{os.path.basename(file)}:{at}", linecache.getline(file, at).strip()[:80]) for file, at in lines]
            if len(texts) > MOST_SOURCE:
                texts[MOST_SOURCE - 2 : -1] = [("", f"... and {len(texts) - MOST_SOURCE + 1} lines between")]
            first, *others = texts or [("", "")]
            yield _duration(seconds), f"{seconds / self._total:.0%}", what, *first
            yield from (("", "", "", *text) for text in others)

    def __repr__(self) -> str:
        table = list(self._table())
        widths = [max(map(len, column)) for column in zip(*table)]
        aligns: list[Callable[[str, int], str]] = [str.rjust, str.rjust, str.ljust, str.ljust, str.ljust]
        lines = ("  ".join(align(text, width) for align, text, width in zip(aligns, row, widths)) for row in table)
        return "\n".join([self._title(), *(line.rstrip() for line in lines)])

    def _repr_html_(self) -> str:
        styles = ["text-align: right"] * 2 + ["text-align: left"] * 2 + ["text-align: left; font-family: monospace"]

        def row(texts: tuple[str, ...], tag: str) -> str:
            cells = (f'<{tag} style="{style}">{html.escape(text)}</{tag}>' for style, text in zip(styles, texts))
            return f"<tr>{''.join(cells)}</tr>"

        head, *body = self._table()
        caption = f"<caption>{html.escape(self._title())}</caption>"
        return f"<table>{caption}{row(head, 'th')}{''.join(row(each, 'td') for each in body)}</table>"


def _duration(seconds: float) -> str:
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * factor:.1f} {unit}"
