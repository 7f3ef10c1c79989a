"""What the functions of one nest share, and what each has of its own: parameters, memory, and the way out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from stridewise.backends.protocol import Code, HostJob
from stridewise.backends.undo import Undo
from stridewise.codegen import Builder, Module, Vec, maximum
from stridewise.codegen.builder import Int, Var
from stridewise.loopir.statements import Nest
from stridewise.planner.steps import Launch
from stridewise.runtime import caller
from stridewise.symbolic.sizes import Atom, Size

FUEL = 1 << 20  # rough instructions between two looks at the clock
MOST_STACK = 1 << 15  # bytes in one frame


@dataclass(eq=False)
class Unit:
    nest: Nest
    module: Module
    jobs: Mapping[Launch, HostJob]
    undo: Undo
    args: list[Size | Code] = field(default_factory=list)  # a kernel stands for its address
    keeps: list[object] = field(default_factory=list)  # objects whose addresses are among the args
    _numbers: dict[object, int] = field(default_factory=dict)
    _families: dict[object, int] = field(default_factory=dict)

    def number(self, key: object, arg: Size | Code) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self.args)
            self.args.append(arg)
        return self._numbers[key]

    def family(self, key: object) -> int:
        return self._families.setdefault(key, len(self._families))


class Function:
    """One under construction. `call` is the address of the words that `caller` describes."""

    def __init__(self, unit: Unit, k: Builder, parameters: Vec, call: Vec, is_task: bool = False) -> None:
        self.unit, self.k, self.parameters, self.call, self.is_task = unit, k, parameters, call, is_task
        self._read: dict[int, Vec] = {}
        self._blocks: list[Var] = []  # from the pool
        self._stacked = 0
        self._exit, self._stops = k.label("exit"), {x: k.label("stop") for x in (caller.FAILED, caller.NO_MEMORY)}
        self._fuel = k.var(FUEL)
        self.journal = k.const(0)  # its address, in the function that keeps one

    # Parameters

    def atom(self, atom: Atom) -> Vec:
        return self._parameter(atom, atom.size)

    def kernel(self, code: Code) -> Vec:
        return self._parameter(code, code)

    def thing(self, thing: object) -> Vec:
        self.unit.keeps.append(thing)
        return self._parameter(("id", id(thing)), id(thing))

    def _parameter(self, key: object, arg: Size | Code) -> Vec:
        if (number := self.unit.number(key, arg)) not in self._read:
            with self.k.prologue():
                self._read[number] = self.k.load(self.parameters, 8 * number)
        return self._read[number]

    # Memory

    def room(self, nbytes: Int) -> Vec:
        """Each place that asks has memory of its own, which grows if it must, and is kept for its next turn."""
        k = self.k
        if isinstance(nbytes, int) and self._stacked + nbytes <= MOST_STACK:
            self._stacked += nbytes
            return k.stack(max(nbytes, 1))
        with k.prologue():
            block, capacity = k.var(0), k.var(-1)
        self._blocks.append(block)
        with k.when(capacity.value < nbytes, likely=False):
            k.run("pool_free", 0, block.value, 0)
            capacity.value = maximum(capacity.value + (capacity.value >> 1), nbytes)
            block.value = k.call("pool_malloc", 0, capacity.value)
            self.stop_if(block.value == 0, caller.NO_MEMORY)
        return block.value

    # Leaving

    def stop_if(self, flag: Vec, cause: int = caller.FAILED) -> None:
        if flag.number:  # LLVM must see that nothing follows
            self.k.goto(self._stops[cause])
        else:
            self.k.goto_if(flag, self._stops[cause], likely=False)

    def leave_if(self, flag: Vec) -> None:
        """For when the cause has been noted."""
        self.k.goto_if(flag, self._exit, likely=False)

    def spend(self, work: Int) -> None:
        """Every so often, see whether a signal or another thread has stopped the call."""
        self._fuel.value = left = self._fuel.value - work
        with self.k.when(left < 0, likely=False):
            self._fuel.value = FUEL
            self.poll()

    def poll(self) -> None:
        self.k.module.declare("interrupted", "declare i64 @interrupted(i64) cold memory(inaccessiblemem: readwrite)")
        self.leave_if(self.k.assign(self.call.dtype, 1, f"call i64 @interrupted({self.call})") != 0)

    def finish(self) -> None:
        """Every way out comes here."""
        k = self.k
        for cause, label in self._stops.items():
            k.goto(self._exit)
            k.place(label)
            k.swap_if(0, cause, self.call, caller.STOPPED)
        k.place(self._exit)
        for block in self._blocks:
            k.run("pool_free", 0, block.value, 0)
