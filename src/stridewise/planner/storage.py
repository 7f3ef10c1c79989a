"""Where values live: buffers, arrays on them, and the arena that temporary buffers share."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from stridewise.graph.nodes import Alloc, Input, Node, Parts, Reload, Reshape, Result, Update, View
from stridewise.layout.dtypes import DType
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.indexing import dense_strides
from stridewise.symbolic.sizes import Shape, Size, Symbol

ALIGNMENT = 64
WORTH_REUSING = 1 << 18  # bytes of a result


@dataclass(eq=False)
class Buffer:
    """Memory that an input brings, or that the plan allocates: then `address` is a symbol that stands for it."""

    address: Size
    nbytes: Size | None = None
    group: object = field(default_factory=object)  # buffers that may overlap have the same


@dataclass(frozen=True)
class Array:
    buffer: Buffer
    dtype: DType  # with its byte order
    shape: Shape
    strides: Shape
    offset: Size = 0

    @staticmethod
    def new(dtype: DType, shape: Shape, order: Sequence[int]) -> Array:
        buffer = Buffer(Symbol("buffer").size, sizes.product(shape) * dtype.itemsize)
        return Array(buffer, dtype, shape, dense_strides(shape, order, dtype.itemsize))

    @property
    def address(self) -> Size:
        return self.buffer.address + self.offset


def array_of(node: Node, arrays: dict[Node, Array]) -> Array | None:
    """Where a node already is, if it is memory or a view that strides can express. `arrays` has its operands."""
    match node:
        case Input():
            buffer = Buffer(node.address) if node.group is None else Buffer(node.address, group=node.group)
            return Array(buffer, node.stored, node.shape, node.strides)
        case Alloc():
            return Array.new(node.stored, node.shape, node.order)
        case Result():
            return Array.new(node.dtype, node.shape, node.order)
        case Update() | Reload():
            return arrays[node.operands[0]]
        case Parts(operands=[x]):
            strides = (*arrays[x].strides, node.dtype.itemsize)[: node.rank]
            return replace(arrays[x], dtype=node.dtype, shape=node.shape, strides=strides)
        case View(operands=[x]) if x in arrays:
            offset, strides = node.index.strides(arrays[x].strides)
            return replace(arrays[x], shape=node.shape, strides=strides, offset=arrays[x].offset + offset)
        case Reshape(operands=[x]) if x in arrays:
            axes = iter(zip(x.shape, arrays[x].strides))
            runs = [[next(axes) for _ in range(count)] for count in node.groups]
            if all(outer == n * inner for run in runs for (_, outer), (n, inner) in zip(run, run[1:])):  # noqa: RUF007
                return replace(arrays[x], shape=node.shape, strides=tuple(run[-1][1] for run in runs))
    return None


@dataclass(frozen=True)
class Arena:
    """The memory of a plan's temporary buffers: each has a slot, or borrows a result that is not yet written."""

    slots: Sequence[Size] = ()  # in bytes
    slot_of: dict[Buffer, int] = field(default_factory=dict)
    in_result: dict[Buffer, Buffer] = field(default_factory=dict)


def assign_arena(uses: Sequence[Collection[Buffer]], guards: Guards, returned: Collection[Buffer] = ()) -> Arena:
    """Share slots among temporary buffers that are never live together; `uses` has the buffers of each step.

    A slot is as large as the largest buffer that it holds.
    """
    uses = [[buffer for buffer in dict.fromkeys(buffers) if buffer.nbytes is not None] for buffers in uses]
    in_result = dict(_reusing_outputs(uses, guards, returned))
    uses = [[buffer for buffer in buffers if buffer not in returned and buffer not in in_result] for buffers in uses]
    last = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    slot_of: dict[Buffer, int] = {}
    slots: list[list[Size]] = []
    hints: list[int] = []
    free: list[int] = []
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in slot_of and buffer.nbytes is not None:
                need = guards.value(buffer.nbytes)
                # A small buffer does not take a large slot, which the next large buffer would then lack.
                fitting = [slot for slot in free if hints[slot] <= max(4 * need, 4096)]
                if fitting:
                    free.remove(slot := min(fitting, key=lambda slot: abs(hints[slot] - need)))
                    slots[slot].append(buffer.nbytes)
                    hints[slot] = max(hints[slot], need)
                else:
                    slot = len(slots)
                    slots.append([buffer.nbytes])
                    hints.append(need)
                slot_of[buffer] = slot
        free += [slot_of[buffer] for buffer in buffers if last[buffer] == step]
    return Arena(list(map(sizes.largest, slots)), slot_of, in_result)


def _reusing_outputs(
    uses: Sequence[Collection[Buffer]], guards: Guards, returned: Collection[Buffer]
) -> Iterator[tuple[Buffer, Buffer]]:
    """Results are allocated before the first step. Until one is written, large temporaries take turns in its memory."""
    first = {buffer: step for step, buffers in reversed(list(enumerate(uses))) for buffer in buffers}
    last = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    size = {buffer: guards.value(buffer.nbytes or 0) for buffer in last}
    vacant_before = {result: first[result] for result in last if result in returned and size[result] >= WORTH_REUSING}
    for buffer in sorted((each for each in last if each not in returned), key=lambda each: (-last[each], -size[each])):
        for result, step in vacant_before.items():
            suits = last[buffer] < step and size[result] // 4 <= size[buffer] <= size[result]
            if suits and guards.decide(at_least(result.nbytes or 0, buffer.nbytes or 0)):
                vacant_before[result] = first[buffer]
                yield buffer, result
                break
