"""How a nest runs each fused kernel: as loops of its own, by a launch, or whichever suits the sizes of the turn."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from stridewise.graph.nodes import Check, Update
from stridewise.layout.dtypes import BOOL
from stridewise.loopir.inline import can_inline, inline
from stridewise.loopir.kernel import Kernel, Load
from stridewise.loopir.statements import FailIf, Memory, Run, When
from stridewise.loopir.writer import Writer
from stridewise.planner.device import Device
from stridewise.planner.places import Places
from stridewise.planner.plan import Lowered, arranged
from stridewise.planner.steps import HostCall, Step
from stridewise.planner.storage import Buffer
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import split, typical, varies

# Iterations up to which plain loops beat a launch.
BRIEF = 32
BRIEF_PRODUCT = 512  # which would pack its operands first
BRIEF_IN_LANES = 1 << 12  # when the turns of a loop round them will share vectors
ENOUGH_TURNS = 16  # to fill those vectors
MOST_INLINED = 64  # kernels of unknown size. LLVM takes 20 ms for each, while launches of one kernel share its code


class Launcher:
    """Unless it may `specialise`, sizes have no say in the code, as a module with dynamic shapes promises."""

    def __init__(self, writer: Writer, places: Places, device: Device, guards: Guards, specialise: bool) -> None:
        self._specialises, self._inlined = specialise, 0
        self._writer, self._places, self._device, self._guards = writer, places, device, guards

    def run(self, steps: Sequence[Lowered | HostCall], kept: Collection[Buffer]) -> None:
        """The `kept` buffers are read afterwards."""
        ways = [self._way(step) for step in steps]
        for way, run in itertools.groupby(range(len(steps)), ways.__getitem__):
            numbers = list(run)
            if way == "launch":
                later = {buffer for step in steps[numbers[-1] + 1 :] for buffer in step.buffers}
                self._launch([steps[number] for number in numbers], {*kept, *later})  # type: ignore[misc]
                continue
            for step in (steps[number] for number in numbers):
                self._allocate(step.buffers)
                if isinstance(step, HostCall):
                    self._call(step)
                elif way == "inline":
                    self._inline(step)
                else:
                    self._either(step)

    def _way(self, step: Lowered | HostCall) -> str:
        if isinstance(step, HostCall):
            return "call"
        kernel, guards = step.kernels[0], self._guards
        volume = kernel.iterations()
        is_steady = not varies(volume) and not isinstance(volume, int)
        if can_inline(kernel) and (not is_steady or (self._places.loops and self._may_inline())):
            limit = _brief(kernel) * (2 if is_steady else 1)  # a launch also costs a kernel to compile
            if guards.decide(at_least(limit, typical(guards.resolve(volume)))) or self._joins_lanes(kernel):
                self._inlined += is_steady
                return "inline"
        return "either" if varies(volume) else "launch"

    def _may_inline(self) -> bool:
        return self._specialises and self._inlined < MOST_INLINED

    def _joins_lanes(self, kernel: Kernel) -> bool:
        """Whether neighbouring turns of the loop read neighbouring elements, as in ``x[i : i + 100].std()``."""
        loop = self._places.loops[-1] if self._places.loops else None
        if loop is None or loop.dependence or loop.index is None or loop.count is None or varies(kernel.iterations()):
            return False
        steps = [(split(x.at.base, loop.index)[0], x.stored.itemsize) for x in kernel.accesses()]
        is_gather = any(isinstance(x, Load) and x.args for x in kernel.terms)
        if kernel.loops or is_gather or not all(step in (0, itemsize) for step, itemsize in steps):
            return False
        turns = typical(self._guards.resolve(loop.count))
        return self._guards.decide(at_least(BRIEF_IN_LANES, kernel.iterations()) & at_least(turns, ENOUGH_TURNS))

    def _allocate(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self._places.allocate(buffer)

    def _inline(self, step: Lowered) -> None:
        if not all(map(can_inline, step.kernels)):
            return self._writer.emit(FailIf(self._writer.number(True, BOOL)))
        for kernel in step.kernels:
            inline(kernel, self._writer, self._places.memories)

    def _either(self, step: Lowered) -> None:
        """A kernel takes it that each of its loops has two turns or more."""
        writer, kernel = self._writer, step.kernels[0]
        margins: list[Size] = [kernel.extents[loop] - 2 for loop in sorted(kernel.used_loops)]
        margins += [kernel.iterations() - _brief(kernel)] * can_inline(kernel)
        margin = writer.integer(functools.reduce(sizes.minimum, margins))
        writer.emit(choice := When(writer.apply("greater_equal", BOOL, margin, writer.integer(0)), []))
        choice.is_a_choice = all(map(can_inline, step.kernels))
        with writer.into(choice.then):
            self._launch([step], step.buffers)
        with writer.into(choice.otherwise):
            self._inline(step)

    def _launch(self, lowered: Sequence[Lowered], kept: Collection[Buffer]) -> None:
        if self._places.loops and self._specialises:
            lowered = [replace(x, kernels=[replace(each, is_repeated=True) for each in x.kernels]) for x in lowered]
        steps: Sequence[Step] = [launch for each in lowered for launch in arranged(each, self._device, self._guards)]
        if not any(varies(kernel.iterations()) for each in lowered for kernel in each.kernels):
            steps = self._device.combine(steps, kept, self._guards)
        for step in steps:
            self._allocate(step.buffers)
            memories = tuple(map(self._places.memory, step.buffers))
            updates = any(isinstance(node, Update) for node in getattr(step, "fused", ()))
            self._writer.emit(
                Run(step, memories, updates and any(memory.is_callers for memory in self._written(lowered)))
            )

    def _written(self, lowered: Sequence[Lowered]) -> list[Memory]:
        bases = (store.at.base for each in lowered for kernel in each.kernels for store in kernel.stores)
        return [
            self._places.memories[x] for base in bases for x in sizes.symbols_in(base) if x in self._places.memories
        ]

    def _call(self, step: HostCall) -> None:
        writer = self._writer
        run = Run(replace(step, when=None), tuple(self._places.memory(array.buffer) for array in step.arrays))
        if step.when is None:
            return writer.emit(run)
        memory = self._places.memory(step.when.buffer)
        [flag] = writer.fetch(memory, BOOL, step.when.address - memory.base.size)
        writer.emit(FailIf(flag) if isinstance(step.node, Check) and step.node.error is None else When(flag, [run]))


def _brief(kernel: Kernel) -> int:
    return BRIEF_PRODUCT if len(kernel.loops) > 1 and any(fold.op == "dot" for fold in kernel.folds.values()) else BRIEF
