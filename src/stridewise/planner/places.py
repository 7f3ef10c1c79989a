"""Where the buffers of a nest live: in results, in the arena, or wherever the back end finds room as it runs."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from stridewise.loopir.statements import (
    FEW_HOLDERS,
    Allocate,
    Compact,
    Fetch,
    For,
    Memory,
    Put,
    Run,
    Statement,
    Variable,
    blocks_of,
)
from stridewise.loopir.writer import Writer
from stridewise.planner.storage import Arena, Buffer, assign_arena
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards
from stridewise.symbolic.sizes import Symbol
from stridewise.symbolic.varying import varies

SMALL = 512  # bytes that are better on the stack


class Places:
    def __init__(self, writer: Writer, guards: Guards) -> None:
        self._writer, self._guards = writer, guards
        self.memories: dict[Symbol, Memory] = {}
        self.loops: list[For] = []  # those that are open
        self._buffers: dict[Memory, Buffer] = {}
        self._private: set[Memory] = set()  # each thread needs its own
        self._pointed_at: set[Memory] = set()

    @contextmanager
    def inside(self, loop: For) -> Iterator[None]:
        self.loops.append(loop)
        yield
        self.loops.pop()

    def memory(self, buffer: Buffer) -> Memory:
        return next(self.memories[symbol] for symbol in sizes.symbols_in(buffer.address) if symbol in self.memories)

    def adopt(self, buffer: Buffer, family: object, is_callers: bool) -> Memory:
        [base] = sizes.symbols_in(buffer.address)
        self.memories[base] = Memory(base, family, is_callers)
        return self.memories[base]

    def allocate(self, buffer: Buffer, holders: tuple[Variable, ...] = (), family: object = None) -> Memory:
        """Unless that has been done. Pointers may hold it from earlier turns, and then it has a `family`."""
        if buffer.nbytes is None or sizes.as_symbol(buffer.address) in self.memories:
            return self.memory(buffer)
        memory = self.adopt(buffer, object() if family is None else family, is_callers=False)
        self._buffers[memory] = buffer
        self._writer.emit(Allocate(memory, buffer.nbytes, holders if self.loops else ()))
        if holders:
            self._pointed_at.add(memory)
        if any(loop.dependence is None for loop in self.loops):
            self._private.add(memory)
        return memory

    def settle(self, returned: Collection[Buffer]) -> Arena:
        """Give places to the buffers whose sizes are known at entry. Those that share one become a family."""
        nest = self._writer.nest
        rooms: dict[Memory, list[Buffer]] = {}
        for item in nest.items(nest.body):
            if isinstance(item, Allocate):
                buffer, is_small = self._buffers[item.memory], isinstance(item.nbytes, int) and item.nbytes <= SMALL
                is_found_later = varies(item.nbytes) or item.memory in self._private or len(item.holders) > FEW_HOLDERS
                if buffer in returned:
                    item.places = (buffer.address,)
                elif not (is_small or is_found_later):
                    rooms[item.memory] = [
                        Buffer(Symbol("room").size, item.nbytes) for _ in range(len(item.holders) + 1)
                    ]
                    item.places = tuple(room.address for room in rooms[item.memory])
        always = [memory for memory in rooms if memory in self._pointed_at]
        uses = [always, *self._uses(nest.body), always]
        arena = assign_arena(
            [[room for memory in step for room in rooms.get(memory, ())] for step in uses], self._guards
        )
        for memory in rooms.keys() - self._pointed_at:
            memory.family = "slot", arena.slot_of[rooms[memory][0]]
        return arena

    def _uses(self, block: list[Statement]) -> Iterator[list[Memory]]:
        """The memories of each statement. A loop ends with all that it uses but did not allocate, for the next turn."""
        nest = self._writer.nest
        for statement in block:
            item = nest.item(statement)
            if isinstance(item, Fetch | Put | Allocate | Run | Compact):
                yield list(item.memories) if isinstance(item, Run | Compact) else [item.memory]
            inner = [step for each in blocks_of(statement) for step in self._uses(each)]
            yield from inner
            if isinstance(item, For):
                own = {each.memory for each in nest.items(item.body) if isinstance(each, Allocate)}
                yield list(dict.fromkeys(memory for step in inner for memory in step if memory not in own))
