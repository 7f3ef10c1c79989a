"""A plan as one routine: its guards, its allocations, its steps with the GIL released, and its result."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import cast

from stridewise import settings
from stridewise.backends.protocol import HostJob, Scheduled
from stridewise.layout.dtypes import U8, DType
from stridewise.loopir.statements import Nest
from stridewise.planner.steps import HostCall, Launch, Plan
from stridewise.planner.storage import ALIGNMENT, Array, Buffer
from stridewise.runtime import cpython
from stridewise.runtime.assembler import Assembler, Register, Routine
from stridewise.runtime.caller import GIL_WORK, STOPPED
from stridewise.runtime.machine import CALL_WORDS, Opcode, thread_count
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Shape, Size


def assemble_in_host_memory(scheduled: Scheduled) -> Routine:
    """For a back end whose buffers are ndarrays, and whose kernels run on this process's threads."""
    return _PlanAssembler(scheduled.plan, cast("Mapping[Launch, HostJob]", scheduled.jobs)).routine


class _PlanAssembler:
    def __init__(self, plan: Plan, jobs: Mapping[Launch, HostJob]) -> None:
        self._codes = {step: job.compile() for step, job in jobs.items()}
        jobs = {step: jobs[step] for step in plan.steps if isinstance(step, Launch)}  # a nest launches the others
        self._plan, self._jobs = plan, jobs
        self._asm = asm = Assembler()
        asm.keeps += [*self._codes.values(), *(getattr(job, "keeps", ()) for job in jobs.values())]
        for guard in (*plan.program.guards, *plan.guards.log):
            asm.guard(guard)
        asm.emit(Opcode.COMMIT)

        self._threads = asm.load(asm.const(ctypes.addressof(thread_count())), 0)
        self._scratch_each = self._largest(self._codes[step].scratch(job.args) for step, job in jobs.items())
        scratch = self._allocate()
        # Arithmetic can fail, and failing needs the GIL, so all of it comes before the first step.
        self._arguments = {step: (asm.sizes(job.args), asm.size(job.tasks)) for step, job in jobs.items()}
        for step in plan.steps:
            if isinstance(step, HostCall) and step.when:
                asm.size(step.when.address)
            if isinstance(step, HostCall):
                for size in (
                    *step.sizes,
                    *step.objects,
                    *(s for a in step.arrays for s in (a.address, *a.shape, *a.strides)),
                ):
                    asm.size(size)
        work = asm.const(GIL_WORK) if len(jobs) > 8 else self._largest(step.kernel.iterations() for step in jobs)
        self._call = asm.pack([scratch, self._scratch_each, self._threads, work, *[asm.const(0)] * 3])
        if plan.program.prologue:
            asm.value(plan.program.prologue)
        self._release()
        for step in plan.steps:
            self._launch(step) if isinstance(step, Launch) else self._host_call(step)
        self._acquire()
        self.routine = asm.finish(asm.value(plan.program.result))

    def _largest(self, candidates: Iterable[Size]) -> Register:
        asm = self._asm
        largest, *others = [asm.size(size) for size in dict.fromkeys(candidates)] or [asm.const(0)]
        for other in others:
            largest = asm.compute(Opcode.MAX, largest, other)
        return largest

    # Memory

    def _allocate(self) -> Register:
        """Make the results, and one arena for the temporary buffers and the scratch. Returns the scratch's address."""
        asm, plan = self._asm, self._plan
        for node, array in plan.outputs.items():
            assert array.buffer.nbytes is not None
            layout = asm.sizes([*array.shape, *array.strides])
            asm.buffers[node] = made = self._new_array(array.dtype, array.shape, layout, asm.size(array.buffer.nbytes))
            self._bind(array.buffer, asm.load(made, cpython.DATA))
        for buffer, result in plan.arena.in_result.items():
            self._bind(buffer, asm.size(result.address))
        if not plan.arena.slots and self._scratch_each == asm.const(0):
            return asm.const(0)

        offsets = [asm.const(0)]
        for nbytes in plan.arena.slots:
            offsets.append(asm.compute(Opcode.ADD, offsets[-1], self._aligned(asm.size(nbytes))))
        scratch = asm.compute(Opcode.MULTIPLY, self._scratch_each, self._threads)
        total = asm.compute(Opcode.ADD, asm.compute(Opcode.ADD, offsets[-1], scratch), asm.const(ALIGNMENT))
        arena = self._new_array(U8, (0,), asm.pack([total, asm.const(1)]), total)
        start = self._aligned(asm.load(arena, cpython.DATA))
        for buffer, slot in plan.arena.slot_of.items():
            self._bind(buffer, asm.compute(Opcode.ADD, start, offsets[slot]))
        return asm.compute(Opcode.ADD, start, offsets[-1])

    def _new_array(self, dtype: DType, shape: Shape, layout: Register, nbytes: Register) -> Register:
        return self._asm.new("new_array", self._asm.object(dtype), self._asm.const(len(shape)), layout, nbytes)

    def _aligned(self, word: Register) -> Register:
        asm = self._asm
        return asm.compute(Opcode.AND, asm.compute(Opcode.ADD, word, asm.const(ALIGNMENT - 1)), asm.const(-ALIGNMENT))

    def _bind(self, buffer: Buffer, address: Register) -> None:
        symbol = sizes.as_symbol(buffer.address)
        assert symbol is not None
        self._asm.bound[symbol] = address

    # Steps

    def _launch(self, step: Launch) -> None:
        asm, job = self._asm, self._jobs[step]
        stopwatch = _Stopwatch() if settings.verbose() else None
        if stopwatch:
            self._host_call(HostCall(stopwatch.start, ()))
        kernel = asm.const(self._codes[step].address)
        if isinstance(step.kernel, Nest):
            asm.emit(Opcode.CALL, kernel, asm.pack([self._arguments[step][0], self._call], CALL_WORDS))
            asm.emit(Opcode.EQUAL, asm.emit(Opcode.LOAD, self._call, asm.const(STOPPED)), asm.const(0))
        else:
            asm.emit(Opcode.UNEQUAL, asm.call("launch", self._call, kernel, *self._arguments[step]), asm.const(0))
        if stopwatch:
            self._host_call(HostCall(stopwatch.reporter(str(job.schedule)), (), (job.tasks,)))

    def _release(self) -> None:
        self._asm.call("release_gil", self._call)

    def _acquire(self) -> None:
        self._asm.call("acquire_gil", self._call)

    def _host_call(self, step: HostCall) -> None:
        asm = self._asm
        with asm.guarded_by(asm.size(step.when.address)) if step.when else nullcontext():
            self._acquire()
            with asm.temporaries():
                numbers = [asm.new("PyLong_FromLongLong", asm.size(size)) for size in step.sizes]
                asm.apply(step.function, [*map(self._window, step.arrays), *numbers, *map(asm.size, step.objects)])
            self._release()

    def _window(self, array: Array) -> Register:
        asm = self._asm
        flags = asm.const(cpython.WRITEABLE)
        return asm.window(array.dtype, array.shape, array.strides, asm.size(array.address), flags, asm.const(0))


class _Stopwatch:
    """Prints a line for each kernel that runs."""

    def start(self) -> None:
        self._started = time.perf_counter()

    def reporter(self, what: str) -> Callable[[int], None]:
        return lambda tasks: settings.log(
            f"ran {what}: {tasks} task{'s' * (tasks != 1)} in {1e3 * (time.perf_counter() - self._started):.3f} ms"
        )
