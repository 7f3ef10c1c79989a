"""What stands for an array while tracing: a cell, which holds the current value, and a view of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeAlias

import numpy as np

from stridewise.frontends.numpy import strides as rules
from stridewise.frontends.numpy.constants import constant
from stridewise.frontends.numpy.numbers import Symbolic, of_size
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, abandon, current, stop_rolling, traced
from stridewise.frontends.numpy.turns import Turns
from stridewise.frontends.numpy.veil import instances_have, no_attribute
from stridewise.graph import ops
from stridewise.graph.nodes import Alloc, Node, Op, Reload, root_of
from stridewise.graph.sources import Source
from stridewise.layout.dtypes import I64, DType, kind
from stridewise.symbolic import sizes
from stridewise.symbolic.indexing import IndexMap, dense_strides
from stridewise.symbolic.sizes import Shape, Size

_MIXER = 0x5851F42D4C957F2D  # odd, and no small multiple of it is near a multiple of 2**64
_SOUGHT_FIRST = "__array_struct__", "__array_interface__", "__array_priority__"  # by NumPy, before it tries __array__


@dataclass(frozen=True, eq=False)
class Pick:
    """Selects along the leading axes of `source`, by indices that come from data."""

    source: Tracer
    indices: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Retyping:
    """Sees the same bytes as another dtype. `write` takes the old elements and the view's new ones."""

    dtype: DType
    read: Callable[[Node], Node]
    write: Callable[[Node, Node], Node] | None = None


# One step from a cell towards a view. A tuple has the groups of axes to merge.
Step: TypeAlias = IndexMap | tuple[int, ...] | Retyping | Pick


class Owner(Protocol):
    """The caller's array behind a cell."""

    source: Source

    def is_writeable(self) -> bool: ...

    def wrote(self, update: Node) -> None: ...


class Cell:
    """The data of one array and all its views. A write replaces `value`, so every alias sees it.

    Once it is used across the start or the end of a region, it is `pinned` to one buffer, and is written in place.
    """

    def __init__(
        self, value: Node, stored: DType, order: rules.Order = (), in_memory: bool = False, owner: Owner | None = None
    ) -> None:
        trace = current()
        self._value, self.stored, self.order, self.owner = value, stored, order, owner
        self.shape = value.shape
        self.in_memory = in_memory  # whether `value` is a version of this cell's own buffer
        self.pinned = owner is not None
        self.is_fixed = False  # as a NumPy scalar's is, whose value holds wherever it is used
        self.is_listed = False  # whether a list holds a copy of it, in place of the array itself
        self.is_pointer = self.is_pointed_at = False
        self.sources: list[Tracer] = []  # of a pointer: the arrays that paths bring to it
        self.offset: Size = 0  # and where it starts in its buffer
        self.doubt: tuple[Node, int] | None = None  # see `Tracer.unless_a_view_of`
        self.number, self.turns = (trace.cells + 1), () if owner else trace.graph.indices
        self.given_serial: Node | None = None  # of a pointer, or of an item of a list
        trace.cells += 1
        self.born, self.loops = len(trace.graph.nodes), trace.graph.loops
        self._seen = trace.graph.stretch, trace.epoch

    @property
    def value(self) -> Node:
        trace = current()
        graph, (stretch, epoch) = trace.graph, self._seen
        if self.doubt and (stretch is not graph.stretch or self.doubt[1] != trace.writes):
            self.settle_doubt()
        if not self.is_fixed and (stretch is not graph.stretch or (self.pinned and epoch != trace.epoch)):
            with graph.at(stretch):
                first = root_of(self._stored())
            self.pinned, self.value = True, graph.add(Reload(first.dtype, first.shape, (first,)))
        return self._value

    @value.setter
    def value(self, node: Node) -> None:
        self._value, self._seen = node, (current().graph.stretch, current().epoch)

    def serial(self) -> Node:
        """An int64 that tells the array from any other, even from the one that its line made in another turn."""
        graph = current().graph
        serial = self.given_serial or graph.const(self.number, I64)
        for turn in () if self.given_serial else self.turns:
            serial = graph.map(ops.MULTIPLY, I64, serial, graph.const(_MIXER, I64))
            serial = graph.map(ops.ADD, I64, serial, graph.size(turn))
        return serial

    def settle_doubt(self) -> None:
        if self.doubt:
            current().fail_if(self.doubt[0])

    def memory(self) -> Node:
        self.settle_doubt()
        self.value = self.value
        return self._stored()

    def _stored(self) -> Node:
        if not self.in_memory:
            place = Alloc(self._value.dtype, self._value.shape, (self._value,), self.order, self.stored)
            self._value, self.in_memory = current().graph.add(place), True
        return self._value


_CONDITIONS = "such a test is compiled in the `if`, `while`, `and` and `or` of a function whose source can be found"


def is_plain_dtype(dtype: DType) -> bool:
    """NumPy passes metadata on by rules of its own, and ``==`` does not see it."""
    return bool(kind(dtype)) and dtype.metadata is None and dtype.names is None


def require_dtype(dtype: DType) -> None:
    if not is_plain_dtype(dtype):
        abandon(f"{dtype}{' with metadata' * bool(dtype.metadata)} is not a dtype that stridewise computes in")


class Tracer(Symbolic):
    """`dims` and `steps` are the shape and strides that NumPy's array would have, as sizes.

    `is_scalar` marks a NumPy scalar, and `is_view` an array that does not own its cell.
    A view that `overlaps` is writeable to NumPy, though its elements may share memory.
    """

    __slots__ = ("_dims", "_dtype", "_steps", "cell", "is_scalar", "is_view", "offset", "overlaps", "path", "writeable")

    def __init__(self, cell: Cell, steps: Shape, is_scalar: bool = False) -> None:
        self.cell, self._dtype, self.is_scalar = cell, cell.stored, is_scalar
        self._dims, self._steps = cell.shape, steps
        self.path: tuple[Step, ...] = ()
        self.offset: Size = 0
        self.is_view, self.writeable, self.overlaps = False, True, False

    @staticmethod
    def new(node: Node, order: Sequence[int] | None = None, dtype: DType | None = None, scalar: bool = False) -> Tracer:
        """A fresh array; or a NumPy scalar, if `scalar` is set and it has no axes."""
        dtype = node.dtype if dtype is None or (scalar and not node.rank) else dtype  # a scalar has no byte order
        require_dtype(dtype)
        if order is None or 0 in node.shape:  # a new empty array has strides of 0, which stand for C order
            order = range(node.rank)
        cell = Cell(current().graph.copy(node), dtype, tuple(order))
        cell.is_fixed = scalar and not node.rank
        return Tracer(cell, dense_strides(node.shape, cell.order, dtype.itemsize), cell.is_fixed)

    @staticmethod
    def on(memory: Node, order: Sequence[int], dtype: DType | None = None) -> Tracer:
        """An array that owns a new buffer."""
        cell = Cell(memory, memory.dtype if dtype is None else dtype, tuple(order), in_memory=True)
        return Tracer(cell, dense_strides(memory.shape, order, memory.dtype.itemsize))

    @property
    def dims(self) -> Shape:
        self._dims = tuple(map(current().guards.resolve, self._dims))
        return self._dims

    @property
    def steps(self) -> Shape:
        """That of an axis of length 1 is 0."""
        resolve = current().guards.resolve
        self._steps = tuple(0 if n == 1 else resolve(step) for n, step in zip(self._dims, self._steps))
        return self._steps

    def is_contiguous(self, order: str = "C") -> bool:
        return rules.is_contiguous(self.dims, self.steps, self.dtype.itemsize, order)

    def order(self, letter: Any = "K") -> rules.Order:
        return rules.order_like(self.dims, self.steps, self.dtype.itemsize, letter)

    def is_fortran(self) -> bool:
        return rules.is_fortran(self.dims, self.steps, self.dtype.itemsize)

    def unless_a_view_of(self, source: Tracer) -> Tracer:
        """This copy, where NumPy gives a view for some values of the sizes that vary, as in ``a[:, :k].ravel()``.

        The two differ only once something is written, or the copy is kept. From then on, those sizes fail the call.
        """
        if flag := rules.doubt(source.dims, source.steps):
            self.cell.doubt = flag, current().writes
        return self

    # Reading and writing

    @property
    def node(self) -> Node:
        return _follow(self.cell.value, self.path)

    def then(self, step: Step | None, dims: Shape, steps: Shape, offset: Size = 0) -> Tracer:
        """A view, one step further on."""
        view = Tracer(self.cell, steps)
        view.path, view._dims, view.offset, view._dtype = self.path, dims, self.offset + offset, self._dtype
        view.is_view, view.writeable, view.overlaps = True, self.writeable, self.overlaps
        if step is not None:
            view.path = _extended(self.path, step)
        return view

    def picked(self, indices: Sequence[Node]) -> Tracer:
        """The rows that indices from data select. It is a view to us, though to NumPy only if they are scalars."""
        if self.path and isinstance(pick := self.path[-1], Pick):  # a[k][j] is a[k, j]
            return pick.source.picked(
                [*(current().graph.broadcast(k, indices[0].shape) for k in pick.indices), *indices]
            )
        count, shape = len(indices), indices[0].shape
        return self.then(Pick(self, tuple(indices)), shape + self.dims[count:], (0,) * len(shape) + self.steps[count:])

    def retyped(self, step: Retyping, dims: Shape, steps: Shape, offset: int = 0) -> Tracer:
        view = self.then(step, dims, steps, offset)
        view._dtype = step.dtype
        return Tracer.new(view.node, scalar=True) if self.is_scalar else view

    def viewed(self, index: IndexMap) -> Tracer:
        if self.is_scalar:  # it can't be changed through a view
            return Tracer.new(self.node).viewed(index)
        if self.path and isinstance(pick := self.path[-1], Pick):  # a[k][j] is a[:, j][k], which can be written
            rows = pick.source.viewed(index.after_axes(pick.source.dims[: len(pick.indices)]))
            row = rows.picked(pick.indices)
            row.writeable = self.writeable
            return row
        offset, steps = index.strides(self.steps)
        return self.then(None if index.is_identity(self.dims) else index, index.shape, steps, offset)

    def is_writeable(self) -> bool:
        return self.writeable and not self.is_scalar and (not self.cell.owner or self.cell.owner.is_writeable())

    def write(self, value: Node, op: Op | None = None) -> None:
        """Give the elements new values. With an `op`, those of a pick are combined with them, one at a time."""
        if not self.is_writeable():
            raise ValueError("assignment destination is read-only")
        if self.overlaps:
            abandon("this writes through a view whose elements may overlap")
        trace, graph, cell, path = current(), current().graph, self.cell, self.path
        if cell.is_listed:
            stop_rolling("this changes an array after it was put in a list")
        if (value is self.node and not op) or 0 in self.dims:
            return
        cell.settle_doubt()
        trace.writes += 1
        if path[1:] and isinstance(path[-1], Pick) and isinstance(last := path[-2], Retyping) and last.write:
            path = (*path[:-2], path[-1], last)  # z.real[ids] is z[ids].real
        if path and isinstance(last := path[-1], Retyping) and last.write and not op:
            value = last.write(_follow(cell.value, path := path[:-1]), value)
        if any(isinstance(step, Retyping) for step in path):
            abandon("this writes through a view that has another dtype than its array")
        if any(isinstance(step, Pick) for step in path[:-1]):
            abandon("this writes to a selection from a row that was chosen by a value in an array", "use one index")
        if not (path or cell.pinned):
            cell.value, cell.in_memory = graph.copy(value), False
            return
        after = graph.update(before := cell.memory(), _follow(before, path), value, op)
        trace.epoch += bool(cell.pinned and trace.pointers)
        cell.value = after
        if cell.owner and after is not before:
            cell.owner.wrote(after)

    # What user code sees. The rest of ndarray's attributes are registered by the modules that implement them.

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that isinstance answers as it would for the real thing
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def dtype(self) -> DType:
        return self._dtype

    @dtype.setter
    def dtype(self, _: Any) -> None:
        abandon("setting an array's dtype is not compiled", "use view()")

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(of_size, self.dims))

    @shape.setter
    def shape(self, shape: Any) -> None:
        if current().graph.depth or self.cell.is_pointer or self.cell.is_pointed_at:
            stop_rolling("setting an array's shape is not compiled in a loop or a branch", "use reshape()")
        if self.cell.owner and not self.is_view:
            abandon("setting the shape of the caller's array is not compiled", "use reshape()")
        view = self.reshape(shape, copy=False)
        for name in Tracer.__slots__:
            setattr(self, name, getattr(view, name))

    @property
    def ndim(self) -> int:
        return len(self._dims)

    @property
    def size(self) -> Any:
        return of_size(sizes.product(self.dims))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.dtype.itemsize

    def __getattr__(self, name: str) -> Any:
        cls = self.__class__
        if not instances_have(cls, name):
            raise no_attribute(cls, name)
        if name in _SOUGHT_FIRST:
            raise AttributeError(name)
        if name not in IMPLEMENTATIONS:
            abandon(f"{cls.__name__}.{name} is not compiled")
        if callable(getattr(cls, name)):
            return lambda *args, **kwargs: IMPLEMENTATIONS[name](self, *args, **kwargs)
        return IMPLEMENTATIONS[name](self)

    @traced
    def length(self) -> Any:
        if not self._dims:
            raise TypeError("len() of unsized object")
        return of_size(self.dims[0])

    def __len__(self) -> int:
        return int(self.length())

    def __iter__(self) -> Iterator[Any]:
        self.length()
        return Turns(lambda: self.dims[:1], lambda turn: self[of_size(turn)])

    def __reversed__(self) -> Iterator[Any]:
        return self[::-1].__iter__()  # type: ignore[no-any-return]

    if TYPE_CHECKING:  # installed by functions/indexing.py

        def __getitem__(self, key: Any) -> Any: ...

        def __setitem__(self, key: Any, value: Any) -> None: ...

    def __copy__(self, _: Any = None) -> Tracer:
        return Tracer.new(self.node, self.order(), self.dtype, self.is_scalar)

    __deepcopy__ = __copy__

    def is_constant(self) -> bool:
        return constant(self.node) is not None

    def concrete(self, what: str = "this", hint: str | None = None) -> Any:
        """The real array or scalar, if no input has a say in it. It is a copy, so it may only be read."""
        array = constant(self.node)
        if array is None:
            current().want_regions()
            stop_rolling(f"{what} depends on the values in an array, which are not known while tracing", hint)
        array.flags.writeable = False
        return array[()] if self.is_scalar else array

    def __bool__(self) -> bool:
        return bool(self.concrete("this condition", _CONDITIONS))

    def _escape(self, *_: Any, **__: Any) -> NoReturn:
        abandon("this needs the values in an array, which are not known while tracing")

    def _text(self, *_: Any) -> NoReturn:
        abandon("making text of an array or of a number from one is not compiled")

    __array__ = __dlpack__ = __buffer__ = __reduce_ex__ = _escape
    __str__ = __repr__ = __format__ = _text


for _name in ("int", "float", "complex", "index", "contains", "hash"):
    setattr(Tracer, f"__{_name}__", lambda self, *args, name=f"__{_name}__": getattr(self.concrete(), name)(*args))


for _name in ("real", "imag", "flat"):  # assigning to one of these assigns to its elements
    setattr(
        Tracer,
        _name,
        property(
            lambda self, name=_name: IMPLEMENTATIONS[name](self),  # type: ignore[misc]
            lambda self, value, name=_name: IMPLEMENTATIONS[name](self).__setitem__(..., value),  # type: ignore[misc]
        ),
    )


def _extended(path: tuple[Step, ...], step: Step) -> tuple[Step, ...]:
    """Index maps merge. A retyping that can be written through stays last, where `write` looks for it."""
    match path:
        case (*rest, IndexMap() as last) if isinstance(step, IndexMap):
            return (*rest, last.then(step))
        case (*rest, Retyping(write=write) as last) if write and not isinstance(step, Retyping | Pick):
            return (*_extended(tuple(rest), step), last)
    return (*path, step)


def _follow(node: Node, path: Sequence[Step]) -> Node:
    graph = current().graph
    for step in path:
        if isinstance(step, IndexMap):
            node = graph.view(node, step)
        elif isinstance(step, Retyping):
            node = step.read(node)
        elif isinstance(step, Pick):
            node = graph.gather(node, step.indices)
        else:
            node = graph.merge(node, step)
    return node
