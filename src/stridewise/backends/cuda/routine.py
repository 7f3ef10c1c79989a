"""A plan as one routine: its guards, the table of its sizes, one call that runs it on the device, and its result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from stridewise.backends.cuda import execution
from stridewise.backends.cuda.execution import Execution, Place, Region
from stridewise.backends.cuda.job import Job
from stridewise.backends.cuda.results import on_device
from stridewise.graph.nodes import Input, Node, Reload, Update
from stridewise.graph.sources import Field, IsArray, Source
from stridewise.loopir.kernel import Affine, Index, Kernel, Load, Term, pruned
from stridewise.planner.steps import HostCall, Launch, Plan
from stridewise.planner.storage import Array, Buffer
from stridewise.runtime import cpython
from stridewise.runtime.assembler import Assembler, Register, Routine
from stridewise.runtime.machine import Opcode
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size, Supplied, Symbol

ALIGNMENT = 256  # of temporary buffers, as of the driver's own


@dataclass(frozen=True)
class Bits(Supplied):
    """The definition of a symbol: so many bytes of host memory, as an integer."""

    address: Size
    nbytes: int


def with_scalars_passed(kernel: Kernel) -> Kernel:
    """The number in a scalar object goes to a kernel as a parameter, and so needs no copy to the device."""

    def passed(term: Term) -> Term:
        if not isinstance(term, Load) or not any(_is_scalar(symbol) for symbol in sizes.symbols_in(term.at.base)):
            return term
        bits = Symbol("scalar", definition=Bits(term.at.base + term.at.offset, term.dtype.itemsize))
        return Index(term.dtype, Affine(bits.size, ()))

    return pruned(replace(kernel, terms=tuple(map(passed, kernel.terms))))


def _is_scalar(symbol: Symbol) -> bool:
    return isinstance(symbol.definition, Field) and symbol.definition.name == "payload"


def assemble(plan: Plan, jobs: Mapping[Launch, Job]) -> Routine:
    return _PlanAssembler(plan, jobs).routine


class _PlanAssembler:
    def __init__(self, plan: Plan, jobs: Mapping[Launch, Job]) -> None:
        self._plan, self._asm = plan, Assembler()
        asm, program = self._asm, plan.program
        arrays = [guard for guard in program.guards if isinstance(guard, IsArray)]
        self._given = {guard.source for guard in arrays}
        self._on_gpu = list(dict.fromkeys(guard.source for guard in arrays if guard.on_gpu))
        self._inputs: list[Source] = [*self._on_gpu]
        self._nodes = {sizes.as_symbol(node.address): node for node in program.nodes if isinstance(node, Input)}
        self._written = _written(program.nodes)
        self._run = Execution(len(self._on_gpu))
        self._words: list[Register] = []
        self._regions: dict[Symbol, Region | None] = {}
        self._groups: dict[object, Region] = {}

        for guard in (*program.guards, *plan.guards.log):
            asm.guard(guard)
        asm.emit(Opcode.COMMIT)
        self._allocate()
        filled: set[Buffer] = set()
        for step in plan.steps:
            assert isinstance(step, Launch | HostCall)
            self._run.steps.append(self._launch(jobs[step]) if isinstance(step, Launch) else self._call(step, filled))
            filled.update(step.buffers)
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

    def _place(self, array: Array) -> Place:
        symbol = sizes.as_symbol(array.buffer.address)
        node, field = self._nodes.get(symbol), symbol and symbol.definition
        on_host = node is not None and isinstance(field, Field) and field.source not in self._on_gpu
        if node in self._written or any(
            node and node.group is not None and x.group == node.group for x in self._written
        ):
            on_host = False
        start = self._table([array.address, *array.shape, *array.strides], relocate=not on_host)
        return Place(start, array.dtype, len(array.shape), on_host)

    def _launch(self, job: Job) -> execution.Launch:
        return execution.Launch(job.ptx(), self._table([job.tasks, job.shared, *job.args]))

    def _call(self, step: HostCall, filled: set[Buffer]) -> execution.HostCall:
        places = [self._place(array) for array in step.arrays]
        is_new = [array.buffer.nbytes is not None and array.buffer not in filled for array in step.arrays]
        count = [*is_new, False].index(False)
        first = self._table(step.sizes)
        when = self._place(step.when) if step.when else None
        return execution.HostCall(
            step.function, places[:count], places[count:], slice(first, first + len(step.sizes)), when
        )


def _symbol(buffer: Buffer) -> Symbol:
    symbol = sizes.as_symbol(buffer.address)
    assert symbol is not None
    return symbol


def _written(nodes: Sequence[Node]) -> set[Input]:
    roots: dict[Node, Node] = {}
    for node in nodes:
        roots[node] = roots[node.operands[0]] if isinstance(node, Update | Reload) else node
    return {root for node, root in roots.items() if isinstance(node, Update) and isinstance(root, Input)}
