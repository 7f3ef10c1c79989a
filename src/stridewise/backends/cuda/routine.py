"""A plan as one routine: its guards, the table of its sizes, one call that runs it on the device, and its result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import cast

from stridewise.backends.cuda import execution
from stridewise.backends.cuda.execution import Execution, Place, Region
from stridewise.backends.cuda.job import Job
from stridewise.backends.cuda.nests.division import Division
from stridewise.backends.cuda.nests.steering import Deferred, Steering
from stridewise.backends.cuda.results import on_device
from stridewise.backends.cuda.scalars import Bits, is_in_object
from stridewise.backends.cuda.schedule import ScheduledNest
from stridewise.backends.protocol import Scheduled
from stridewise.backends.undo import Undo, written_inputs
from stridewise.graph.nodes import Input
from stridewise.graph.sources import Field, IsArray, Source
from stridewise.loopir.statements import Run, walk
from stridewise.planner.steps import HostCall, Launch, Plan, Step
from stridewise.planner.storage import Array, Buffer
from stridewise.runtime import cpython
from stridewise.runtime.assembler import Assembler, Register, Routine
from stridewise.runtime.machine import Opcode
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size, Symbol
from stridewise.symbolic.varying import varies

ALIGNMENT = 256  # of temporary buffers, as of the driver's own


Table = Callable[[Sequence[Size]], int]  # adds some sizes, and gives the number of the first


def assemble(scheduled: Scheduled) -> Routine:
    division = scheduled.division if isinstance(scheduled, ScheduledNest) else None
    return _PlanAssembler(scheduled.plan, cast("Mapping[Launch, Job]", scheduled.jobs), division).routine


class _PlanAssembler:
    def __init__(self, plan: Plan, jobs: Mapping[Launch, Job], division: Division | None) -> None:
        self._plan, self._jobs, self._asm = plan, jobs, Assembler()
        asm, program = self._asm, plan.program
        arrays = [guard for guard in program.guards if isinstance(guard, IsArray)]
        self._given = {guard.source for guard in arrays}
        self._on_gpu = list(dict.fromkeys(guard.source for guard in arrays if guard.on_gpu))
        self._inputs: list[Source] = [*self._on_gpu]
        self._nodes = {sizes.as_symbol(node.address): node for node in program.nodes if isinstance(node, Input)}
        self._written = set(written_inputs(program))
        self._run = Execution(len(self._on_gpu))
        self._words: list[Register] = []
        self._regions: dict[Symbol, Region | None] = {}
        self._groups: dict[object, Region] = {}

        for guard in (*program.guards, *plan.guards.log):
            asm.guard(guard)
        asm.emit(Opcode.COMMIT)
        self._allocate()
        for step in plan.steps:
            made = self._steering(division) if division and isinstance(step, Launch) else self._step(step, None)
            self._run.steps.append(made)
        table = asm.new("PyBytes_FromStringAndSize", asm.pack(self._words), asm.const(8 * len(self._words)))
        inputs = [asm.value(source) for source in self._inputs]
        prologue, result = on_device([program.prologue, program.result], self._on_gpu)
        if prologue:
            asm.value(prologue)
        outputs = asm.apply(self._run, [table, *inputs])
        for number, node in enumerate(plan.outputs):
            asm.buffers[node] = asm.load(outputs, cpython.TUPLE_ITEMS + 8 * number)
        self.routine = asm.finish(asm.value(result))

    # Memory. A buffer's symbol is bound to its offset in its region.

    def _allocate(self) -> None:
        asm, plan, run = self._asm, self._plan, self._run
        for array in plan.outputs.values():
            self._bind(array.buffer, region := Region(nbytes=self._table([array.buffer.nbytes or 0])), asm.const(0))
            run.outputs.append((region, self._place(array)))
        for buffer, result in plan.arena.in_result.items():
            self._bind(buffer, self._regions[_symbol(result)], asm.const(0))
        offsets = [asm.const(0)]
        for nbytes in plan.arena.slots:
            offsets.append(asm.compute(Opcode.ADD, offsets[-1], asm.size(sizes.round_up(nbytes, ALIGNMENT))))
        run.arena.nbytes = len(self._words)
        self._words.append(offsets[-1])
        for buffer, slot in plan.arena.slot_of.items():
            self._bind(buffer, run.arena, offsets[slot])

    def _bind(self, buffer: Buffer, region: Region | None, offset: Register) -> None:
        self._regions[_symbol(buffer)], self._asm.bound[_symbol(buffer)] = region, offset

    def _region(self, symbol: Symbol) -> Region | None:
        """The one that a symbol is an address in. None if it is no address, or is right as it is."""
        if symbol not in self._regions:
            field = symbol.definition
            is_ndarray = isinstance(field, Field) and field.name == "address" and field.source not in self._on_gpu
            self._regions[symbol] = self._copy_of(field.source, self._nodes[symbol]) if is_ndarray else None  # type: ignore[union-attr]
        return self._regions[symbol]

    def _copy_of(self, source: Source, node: Input) -> Region:
        group = node if node.group is None else node.group
        if group not in self._groups:
            self._groups[group] = Region()
            (self._run.copied if source in self._given else self._run.literals).append(self._groups[group])
        region = self._groups[group]
        region.inputs.append(len(self._inputs))
        region.written += [len(self._inputs)] * (node in self._written)
        self._inputs.append(source)
        return region

    # The table

    def _table(self, words: Sequence[Size], relocate: bool = True) -> int:
        """Add some sizes, and return the number of the first."""
        for size in words:
            for symbol in sizes.symbols_in(size):
                if isinstance(symbol.definition, Bits):
                    self._asm.bound[symbol] = self._bits(symbol.definition)
                elif relocate and (region := self._region(symbol)):
                    assert sizes.terms_of(size).get((symbol,)) == 1, f"{size} is no address"
                    region.relocations.append(len(self._words))
            self._words.append(self._asm.size(size))
        return len(self._words) - len(words)

    def _bits(self, bits: Bits) -> Register:
        load = Opcode.LOAD if bits.nbytes == 8 else Opcode.LOAD8 if bits.nbytes == 1 else Opcode.LOAD32
        return self._asm.load(self._asm.size(bits.address), 0, load)

    def _place(self, array: Array, table: Table | None = None) -> Place:
        words = [array.address, *array.shape, *array.strides]
        on_host = is_in_object(array.address) or (table is None and self._stays_on_host(array))
        start = table(words) if table else self._table(words, relocate=not on_host)
        return Place(start, array.dtype, len(array.shape), on_host)

    def _stays_on_host(self, array: Array) -> bool:
        """Whether it is in an ndarray that no kernel changes."""
        symbol = sizes.as_symbol(array.buffer.address)
        if symbol not in self._nodes or not (symbol and isinstance(symbol.definition, Field)):
            return False
        node, groups = self._nodes[symbol], {x.group for x in self._written if isinstance(x, Input)} - {None}
        return symbol.definition.source not in self._on_gpu and node not in self._written and node.group not in groups

    # Steps

    def _step(self, step: Step | Job, table: Table | None) -> execution.Launch | execution.HostCall:
        add = table or self._table
        if not isinstance(step, HostCall):
            job = step if isinstance(step, Job) else self._jobs[step]
            return execution.Launch(job.ptx(), add([job.tasks, job.shared, *job.args]))
        places, first = [self._place(array, table) for array in step.arrays], add(step.sizes)
        when = self._place(step.when, table) if step.when else None
        results, operands = places[: step.results], places[step.results :]
        return execution.HostCall(step.function, results, operands, slice(first, first + len(step.sizes)), when)

    def _deferred(self, step: Step | Job) -> Deferred:
        words: list[Size] = []

        def add(more: Sequence[Size]) -> int:
            words.extend(more)
            return len(words) - len(more)

        return Deferred(self._step(step, add), words)

    def _steering(self, division: Division) -> Steering:
        nest, program = division.nest, self._plan.program
        steps: dict[object, Deferred] = {piece: self._deferred(piece.job) for piece in division.pieces}
        steps |= {each.step: self._deferred(each.step) for each in walk(division.body) if isinstance(each, Run)}
        needed = [size for each in steps.values() for size in each.table]
        needed += [piece.scratch for piece in division.pieces]
        needed += [size for each in walk(division.body) for size in nest.sizes_read(each)]
        entry = {
            symbol: self._table([symbol.size])
            for symbol in dict.fromkeys(symbol for size in needed for symbol in sizes.symbols_in(size))
            if symbol in self._regions or not (symbol.definition is None or varies(symbol.size))
        }
        if Undo(program, nest).writes:
            written = (_symbol(Buffer(node.address)).definition for node in self._written if isinstance(node, Input))
            sources = {field.source for field in written if isinstance(field, Field)}
            self._run.saved += [number for number, source in enumerate(self._on_gpu) if source in sources]
        return Steering(division, entry, steps, bool(program.regions and program.regions.replays))


def _symbol(buffer: Buffer) -> Symbol:
    symbol = sizes.as_symbol(buffer.address)
    assert symbol is not None
    return symbol
