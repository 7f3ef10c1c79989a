"""What the functions of one nest share, and what each has of its own: parameters, memory, and the way out."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from stridewise.backends.protocol import Code, HostJob
from stridewise.backends.undo import Undo
from stridewise.codegen import Builder, Module, Vec, maximum, where
from stridewise.codegen.builder import Int
from stridewise.layout.dtypes import BOOL, I64
from stridewise.loopir.statements import FEW_HOLDERS, Nest
from stridewise.planner.steps import Launch
from stridewise.runtime import caller, memory
from stridewise.symbolic.sizes import Atom, Size

FUEL = 1 << 20  # rough instructions between two looks at the clock
MOST_STACK = 1 << 15  # bytes in one frame
CAPACITY, BLOCK = 8, 16  # an entry in a table of blocks is an address and a capacity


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
        self._blocks: list[tuple[Vec, int]] = []  # tables of those from the pool, with their lengths
        self._entries: dict[Size, Vec] = {}  # of those with one block, by the address that it is known as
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

    def room(self, nbytes: Int, held: Sequence[Vec] = (), address: Size | None = None) -> Vec:
        """Each place that asks has memory of its own, which grows if it must, and is kept for its next turn.

        The `held` addresses may still be in use, so it takes turns among one block more than those.
        """
        k, count = self.k, len(held) + 1
        if isinstance(nbytes, int) and len(held) <= FEW_HOLDERS and self._stacked + nbytes * count <= MOST_STACK:
            self._stacked += nbytes * count
            return first_free([k.stack(max(nbytes, 1)) for _ in range(count)], held)
        with k.prologue():
            blocks = k.stack(BLOCK * count)
            k.store(k.const(0, I64, 2 * count), blocks)
        self._blocks.append((blocks, count))
        if address is not None and not held:
            self._entries[address] = blocks
        found = k.var(k.load(blocks))
        with k.when(k.const(True, BOOL) if held else k.load(blocks, CAPACITY) <= nbytes, likely=bool(held)):
            found.value = k.call(self._helper(_take_block), blocks, count, words(k, held), nbytes)
            self.stop_if(found.value == 0, caller.NO_MEMORY)
        return found.value

    def hand_over(self, array: Vec, address: Size, nbytes: Vec) -> None:
        """Let an ndarray own the block that it lies in, if that is large, and it nearly fills it."""
        if (entry := self._entries.get(address)) is not None:
            k, capacity = self.k, self.k.load(entry, CAPACITY)
            with k.when((nbytes >= memory.SMALLEST) & (capacity > nbytes) & (capacity - nbytes <= nbytes >> 2)):
                k.run("adopt_block", array)
                k.store(k.const(0, I64, 2), entry)

    def _helper(self, define: Callable[[Module], None]) -> str:
        if not self.k.module.defines(define.__name__):
            define(self.k.module)
        return define.__name__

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
        for blocks, count in self._blocks:
            k.run(self._helper(_free_blocks), blocks, count)


def words(k: Builder, values: Sequence[Vec]) -> Vec:
    """The address of an array of them."""
    address = k.stack(8 * len(values) + 8)
    for number, value in enumerate(values):
        k.store(value, address, 8 * number)
    return address


def first_free(places: Sequence[Vec], held: Sequence[Vec]) -> Vec:
    """There is one place more than can be held."""
    *others, chosen = places
    for place in reversed(others):
        chosen = where(functools.reduce(operator.or_, (place == each for each in held)), chosen, place)
    return chosen


def _take_block(module: Module) -> None:
    """The first block of a table that is not held, with room for more than `nbytes`; or 0 if memory has run out."""
    k = module.function(_take_block.__name__, *[I64] * 4, export=False)
    blocks, count, held, nbytes = k.args
    with k.loop(blocks, blocks + count * BLOCK, BLOCK) as entry:
        is_held = k.var(k.const(False, BOOL))
        with k.loop(0, count - 1) as number:
            is_held.value |= k.load(held, 8 * number) == k.load(entry)
        with k.when(~is_held.value | (k.load(entry) == 0)):
            with k.when((capacity := k.load(entry, CAPACITY)) <= nbytes):
                k.run("pool_free", 0, k.load(entry), 0)
                k.store(maximum(capacity + (capacity >> 1), nbytes + 1), entry, CAPACITY)
                k.store(k.call("pool_malloc", 0, k.load(entry, CAPACITY)), entry)
            k.ret(k.load(entry))
    k.ret(0)


def _free_blocks(module: Module) -> None:
    k = module.function(_free_blocks.__name__, I64, I64, export=False)
    blocks, count = k.args
    with k.loop(0, count) as number:
        k.run("pool_free", 0, k.load(blocks, number * BLOCK), 0)
