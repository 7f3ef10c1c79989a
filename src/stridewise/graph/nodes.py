"""The primitives. Nodes never change once they are in a graph, and their order there is the order of the program.

Most nodes are plain values. `Memory` nodes are versions of a buffer: an `Update` makes the next version in place,
so a version is read only by nodes that come before that. Strides appear nowhere else.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from stridewise.layout.dtypes import DType
from stridewise.layout.formats import BlockType
from stridewise.symbolic.indexing import IndexMap
from stridewise.symbolic.sizes import Shape, Size

Origin = tuple[str, int]


@dataclass(frozen=True, slots=True)
class Op:
    """A function of arrays, with the name that back ends know it by. The function is its definition."""

    name: str
    function: Callable[..., Any]


@dataclass(eq=False, slots=True, repr=False)
class Node:
    interned: ClassVar[bool] = True  # whether two with equal fields are one

    dtype: DType
    shape: Shape
    operands: tuple[Node, ...]
    position: int = field(default=-1, kw_only=True)
    origin: Origin | None = field(default=None, kw_only=True)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def name(self) -> str:
        op = getattr(self, "op", None)
        return op.name if op else type(self).__name__.lower()


@dataclass(eq=False, slots=True, repr=False)
class Const(Node):
    """A scalar literal, held as bytes so that 0.0 is not -0.0 and a NaN equals itself."""

    data: bytes


@dataclass(eq=False, slots=True, repr=False)
class Iota(Node):
    """The int64 ``start + sum(index * steps)``. With no axes it is a size, as a value."""

    start: Size
    steps: Shape


@dataclass(eq=False, slots=True, repr=False)
class Map(Node):
    """A scalar op on each element. The operands have the result's shape, and the dtypes that the op computes in."""

    op: Op


@dataclass(eq=False, slots=True, repr=False)
class View(Node):
    index: IndexMap


@dataclass(eq=False, slots=True, repr=False)
class Reshape(Node):
    """Merges runs of adjacent axes, ``groups[a]`` of them into axis `a`. Splitting an axis is a `View`."""

    groups: tuple[int, ...]


@dataclass(eq=False, slots=True, repr=False)
class Reduce(Node):
    """Folds the operands together over `axes`, which go. Each operand has a result; this node is number `part`."""

    op: Op
    axes: tuple[int, ...]
    part: int = 0


@dataclass(eq=False, slots=True, repr=False)
class Scan(Node):
    """The running fold along an axis, in order."""

    op: Op
    axis: int


@dataclass(eq=False, slots=True, repr=False)
class Dot(Node):
    """(batch, m, k) by (batch, k, n) gives (batch, m, n). Each of the four is any number of axes."""

    batch: int
    contracted: int


@dataclass(eq=False, slots=True, repr=False)
class Gather(Node):
    """``source[indices]``: an int64 index, in bounds, for each leading axis of the source. All have one shape."""


@dataclass(eq=False, slots=True, repr=False)
class Dequantize(Node):
    """The float32 elements of rows of blocks. The operand is an input of bytes, (..., blocks, itemsize), in dense rows.

    With `int8`, a product may round its other factor to int8, in blocks of 32 with a scale each.
    """

    type: BlockType
    int8: bool = False


@dataclass(eq=False, slots=True, repr=False)
class Opaque(Node):
    """A step of its own, which nothing fuses into and which is never dropped. Its operands are in memory."""


@dataclass(eq=False, slots=True, repr=False)
class Check(Opaque):
    """Raises ``error(*details, *sizes)`` if the first operand, a bool scalar, is true. The others are the details.

    With no `error` the call is abandoned: its writes are undone, and the plain function runs in its place.
    """

    error: Callable[..., Exception] | None = None
    sizes: Shape = ()


@dataclass(eq=False, slots=True, repr=False)
class Host(Opaque):
    """Calls ``op.function(*operands, *sizes)`` in Python for a sequence of arrays. Each is a `Result` node."""

    interned = False
    op: Op
    reason: str  # why it leaves compiled code; empty if it only hands over a result
    sizes: Shape = ()
    fills: bool = False  # whether it may be given ``out=`` the buffer of its one result, to fill and return
    objects: Shape = ()  # the ids of Python objects, which follow the sizes
    keeps: bool = False  # whether an operand may be given to it for good: such an array owns its data


@dataclass(eq=False, slots=True, repr=False)
class Memory(Node):
    interned = False


@dataclass(eq=False, slots=True, repr=False)
class Input(Memory):
    """Memory that exists before the call. Inputs in the same `group` may overlap."""

    label: str
    address: Size
    strides: Shape
    stored: DType  # `dtype` in the byte order of the data
    group: int | None = None


@dataclass(eq=False, slots=True, repr=False)
class Alloc(Memory):
    """A new dense buffer that holds its operand, if it has one. `order` lists its axes, outermost first."""

    order: tuple[int, ...]
    stored: DType  # `dtype` in the byte order of the buffer


@dataclass(eq=False, slots=True, repr=False)
class Result(Memory):
    """One of the arrays from a `Host` call, in a new dense buffer."""

    number: int
    order: tuple[int, ...]


@dataclass(eq=False, slots=True, repr=False)
class Nonzero(Memory):
    """The row-major positions of the true elements of a computed mask. Its one extent is their count."""


@dataclass(eq=False, slots=True, repr=False)
class Update(Memory):
    """Operands: memory, a region of it, and a value. The region is the memory itself, or views or a gather of it.

    A gather is written in row-major order. Then `op` may combine each old element with the value,
    and a fourth operand may say which elements to write.
    """

    op: Op | None = None

    @property
    def is_whole(self) -> bool:
        return self.operands[0] is self.operands[1]


@dataclass(eq=False, slots=True, repr=False)
class Reload(Memory):
    """Its first operand again: past the start or end of a region, or an update of memory that may overlap it."""


@dataclass(eq=False, slots=True, repr=False)
class Parts(Memory):
    """The memory of a complex array as real numbers, with a last axis of 2, or the reverse. The planner makes it."""


def viewed(node: Node) -> Node:
    """What is under any views and reshapes."""
    while isinstance(node, View | Reshape):
        node = node.operands[0]
    return node


def root_of(memory: Node) -> Node:
    """The first version."""
    while isinstance(memory, Update | Reload):
        memory = memory.operands[0]
    return memory
