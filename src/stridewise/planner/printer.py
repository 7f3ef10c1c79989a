"""A plan as text: its buffers and steps, and then the loops of each launch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from stridewise.loopir.kernel import Kernel
from stridewise.loopir.listing import format_nest
from stridewise.loopir.printer import format_kernel
from stridewise.loopir.statements import Nest
from stridewise.planner.steps import Launch, Plan, Step, all_steps
from stridewise.planner.storage import Buffer
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Atom, Operation, Size, Symbol


class PlanPrinter:
    """Names new buffers b0, b1, ..., launches k0, k1, ..., and long sizes s0, s1, ..., in order of first use."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        steps = list(all_steps(plan.steps))
        used = [buffer for step in steps for buffer in step.buffers]
        made = [b for b in dict.fromkeys([*used, *(x.buffer for x in plan.outputs.values())]) if b.nbytes is not None]
        self._buffers = {buffer: f"b{number}" for number, buffer in enumerate(made)}
        self._names: dict[Atom, Size] = {
            sizes.symbols_in(buffer.address)[0]: Symbol(name).size for buffer, name in self._buffers.items()
        }
        self.sizes: list[str] = []  # the definitions of those that have been named so far
        launches = (step for step in steps if isinstance(step, Launch))
        self._launches = {launch: f"k{number}" for number, launch in enumerate(launches)}

    def steps(self) -> Iterator[str]:
        returned = {array.buffer for array in self._plan.outputs.values()}
        for buffer, name in self._buffers.items():
            home = "a result" if buffer in returned else self._home(buffer)
            yield f"{name}: {self._size(buffer.nbytes or 0)} bytes, {home}"
        yield from map(self._step, self._plan.steps)

    def loops(self, notes: Mapping[Launch, object]) -> Iterator[str]:
        for launch, name in self._launches.items():
            yield f"{name}: {notes[launch]}" if launch in notes else f"{name}:"
            if isinstance(launch.kernel, Nest):
                yield from (f"  {line}" for line in format_nest(launch.kernel, self._size, self._step))
            parts = [launch.kernel] if isinstance(launch.kernel, Kernel) else getattr(launch.kernel, "kernels", ())
            yield from (f"  {line}" for kernel in parts for line in format_kernel(kernel, self._size))

    def _home(self, buffer: Buffer) -> str:
        arena = self._plan.arena
        if buffer in arena.in_result:
            return f"in {self._buffers[arena.in_result[buffer]]} before that is written"
        return f"in slot {arena.slot_of[buffer]}" if buffer in arena.slot_of else "placed as it runs"

    def _step(self, step: Step) -> str:
        buffers = ", ".join(dict.fromkeys(self._size(buffer.address) for buffer in step.buffers))
        if isinstance(step, Launch):
            fused = " ".join(f"%{x.position}" for x in step.fused)
            return f"launch {self._launches[step]}({buffers})" + f" for {fused}" * bool(fused)
        return f"call {step.node.name}({buffers}) for %{step.node.position}" if step.node else f"call({buffers})"

    def _size(self, size: Size) -> str:
        return str(self._named(size))

    def _named(self, size: Size) -> Size:
        terms = sizes.terms_of(size)
        return sizes.dot(terms.values(), (sizes.product(map(self._atom, monomial)) for monomial in terms))

    def _atom(self, atom: Atom) -> Size:
        if isinstance(atom, Operation) and atom not in self._names:
            short = Operation(atom.op, self._named(atom.a), self._named(atom.b), atom.low)
            self._names[atom] = Symbol(name := f"s{len(self.sizes)}").size
            self.sizes.append(f"{name} = {short}")
        return self._names.get(atom, atom.size)
