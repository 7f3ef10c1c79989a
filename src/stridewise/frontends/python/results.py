"""From what the traced function returned to a recipe for building it, with NumPy's aliasing."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.creation import uninitialised
from stridewise.frontends.numpy.narrow import Narrow
from stridewise.frontends.numpy.numbers import Limited, Number, Scalar, is_scalar
from stridewise.frontends.numpy.random import Random
from stridewise.frontends.numpy.scalars import cases, holds, only_node, test
from stridewise.frontends.numpy.sequences import Deferred
from stridewise.frontends.numpy.trace import abandon, current, stop_rolling
from stridewise.frontends.numpy.tracer import Cell, Pick, Tracer
from stridewise.frontends.python import proxies
from stridewise.frontends.python.effects import NEW, Assignment, perform
from stridewise.frontends.python.flow.endings import Ending
from stridewise.frontends.python.flow.forms import UNBOUND, Maybe
from stridewise.frontends.python.flow.lists import Growing, Queue, Rows
from stridewise.frontends.python.flow.nested import Inner, Nested
from stridewise.frontends.python.flow.pointers import leaves_of
from stridewise.frontends.python.flow.tables import Table
from stridewise.frontends.python.flow.words import Word
from stridewise.frontends.python.standins import StandIn, unwrapped
from stridewise.frontends.python.values import is_a_value, is_plain_namedtuple
from stridewise.graph.nodes import Host, Node, Op, root_of
from stridewise.graph.regions import Address
from stridewise.graph.sources import Attribute, Buffer, Call, Field, Fits, HasType, Integer, Item, Known, Source, Window
from stridewise.layout.dtypes import BOOL, I64
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import equal
from stridewise.symbolic.sizes import Size, Symbol
from stridewise.symbolic.varying import varies


class Results:
    """`outputs` gathers the memory that the recipes refer to. `sources` says which shadows stand for real things."""

    def __init__(self, sources: dict[int, tuple[Any, Source]]) -> None:
        self._recipes = dict(sources)  # each keeps its object, so that no id is used twice
        self._given = sources
        self._buffers: dict[Cell, Source] = {}
        self._listed = {x for cell in current().in_lists for x in _cells_behind(cell)}
        given = ((Known(x.number), x.owner.source) for x in sorted(self._listed, key=lambda x: x.number) if x.owner)
        self._by_serial = Call(dict, (Call(None, tuple(Call(None, pair) for pair in given)),))  # the arrays in lists
        self._present: Node | None = None  # unless this is true, the pointers that are being read are null
        self.outputs: list[Node] = []

    def of_call(self, returned: Any, assignments: list[Assignment], actions: Sequence[Source] = ()) -> Source:
        """Numbers are replaced by calls of C functions alone, between which Python does not switch threads."""
        result, swaps, actions = self.recipe(returned), [], list(actions)
        for each in assignments:
            if is_scalar(each.value) and each.old is not NEW:
                swaps.append(Call(each.setter, (each.owner, Known(each.key), self._updated(each))))
            else:
                actions.append(Call(None, (Known(each.setter), each.owner, Known(each.key), self.recipe(each.value))))
        if swaps:
            result = Call(operator.getitem, (Call(None, (result, *swaps)), Known(0)))
        return Call(perform, (result, *actions)) if actions else result

    def _updated(self, assignment: Assignment) -> Source:
        """A counter is read again, in case another thread has raised it since the guards."""
        setter, owner, key, new, old, _ = assignment
        if type(new) is type(old) is Number and new.symbolic is not None and old.symbolic is not None:
            step = new.symbolic - old.symbolic
            if set(sizes.symbols_in(step)).isdisjoint(sizes.symbols_in(old.symbolic)):
                current().guards.log.append(Fits(step))
                return Call(operator.add, ((Attribute if setter is setattr else Item)(owner, key), Integer(step)))
        return self.recipe(new)

    def recipe(self, x: Any) -> Source:
        if id(x) not in self._recipes:
            self._recipes[id(x)] = x, self._make(x)
        return self._recipes[id(x)][1]

    def _tuple(self, items: Iterable[Any]) -> Source:
        return Call(None, tuple(map(self.recipe, items)))

    def _make(self, x: Any) -> Source:
        cls = type(x)
        if cls is Tracer:
            return self._array(x)
        if cls is Narrow:
            return self._array(x.stored)
        if cls is Number:
            current().guards.log.append(HasType(x.recipe, type(x.sample)))  # an overflow must come before any effect
            return x.recipe  # type: ignore[no-any-return]
        if cls is Scalar:
            options = [(flag, Call(case.__class__, (self._scalar(only_node(case)),))) for flag, case in cases(x)]
            return self._chosen(options)
        if cls is Maybe:
            return self._maybe(x)
        if cls is Ending:
            return Call(operator.getitem, (self._tuple(x.options), self._scalar(x.code)))
        if cls is Word:
            return Call(operator.getitem, (Known(x.choices), self._scalar(x.code)))
        if cls is Inner:
            return Call(operator.getitem, (self._inner_lists(x.outer), self._scalar(current().graph.size(x.number))))
        if cls is Nested:
            return Call(x.filler(), (self._exported(x.builder(), *x.used()), self._inner_lists(x)))
        if issubclass(cls, Growing):
            items = self._exported(x.builder(), *x.used())
            items = Call(_one_for_each_serial, (self._by_serial, items)) if type(x.form) is Rows else items
            return Call(deque, (items, Known(x.maxlen))) if cls is Queue else items
        if issubclass(cls, Table):
            return Call(x.builder(), (self.recipe(x.entries()),))
        if cls is Random:
            return x.source  # type: ignore[no-any-return]
        if issubclass(cls, Deferred):
            return self.recipe(x.plain())
        if issubclass(cls, Limited):
            x.refuse()
        if (cls is not tuple and is_a_value(x)) or cls in (type(...), type, StandIn):
            return Known(unwrapped(x))
        if cls in (np.finfo, np.iinfo):
            return Call(cls, (Known(x.dtype),))
        if cls is tuple:
            return self._tuple(x)
        if cls is list or is_plain_namedtuple(cls):
            return Call(list if cls is list else cls._make, (self._tuple(x),))
        if cls is defaultdict and unwrapped(x.default_factory) in (None, bool, int, float, list, set):
            return Call(cls, (self.recipe(x.default_factory), self._tuple(x.items())))
        if cls is deque:
            return Call(deque, (self._tuple(x), Known(x.maxlen)))
        if cls in (dict, OrderedDict):
            return Call(cls, (self._tuple(x.items()),))
        if cls is SimpleNamespace:
            return Call(_instance, (Known(cls), self._tuple(vars(x).items())))
        if proxies.is_proxy(x) and (attributes := proxies.made_attributes(x)) is not None:
            return Call(_instance, (Known(type(proxies.real_of(x))), self._tuple(attributes.items())))
        abandon(f"compiled code can't make an object of the type {cls.__name__}")

    def _inner_lists(self, outer: Nested) -> Source:
        """They are made once, so that two names for one list stay so."""
        if id(outer.cells) not in self._recipes:
            made = self._exported(outer.inner_builder(), *outer.spans.used(), *outer.cells.used())
            self._recipes[id(outer.cells)] = outer.cells, made
        return self._recipes[id(outer.cells)][1]

    def _maybe(self, x: Maybe) -> Source:
        if x.missing is UNBOUND:
            current().fail_if(test(np.logical_not, x.present))
            return self.recipe(x.value)
        if not self._is_merged(x.value):
            stop_rolling("the function returns a container that only some of its paths make")
        outer = self._present
        self._present = x.present if outer is None else test(np.logical_and, outer, x.present)
        value, self._present = self.recipe(x.value), outer
        return self._chosen([(x.present, value), (None, Known(x.missing))])

    def _is_merged(self, x: Any) -> bool:
        """What is in a list or an object has not come through phis, and is there only on the path that made it."""
        if issubclass(type(x), tuple):
            return all(map(self._is_merged, x))
        return type(x) in (Tracer, Scalar, Number, Maybe, Word) or is_a_value(x) or id(x) in self._given

    def _scalar(self, node: Node) -> Source:
        return self._array(Tracer.new(node, scalar=True))

    def _chosen(self, options: Sequence[tuple[Node | None, Source]]) -> Source:
        """The first whose flag is true, or else the last."""
        *others, (_, chosen) = options
        for flag, option in reversed(others):
            assert flag is not None
            chosen = Call(operator.getitem, (Call(None, (chosen, option)), Call(bool, (self._scalar(flag),))))
        return chosen

    def _size(self, size: Size) -> Size:
        """One that varies is handed out as a number, and read back."""
        if not varies(size):
            return size
        return Symbol("size", definition=Field(self._scalar(current().graph.size(size)), "int")).size

    def _exported(self, function: Callable[..., Any], *arrays: Tracer, keeps: bool = False) -> Source:
        """What can't be allocated before the call starts is made by Python, at the end, and left in the notes."""
        trace, key = current(), object()
        op = Op("result", functools.partial(_note, key, function))
        trace.graph.add(Host(BOOL, (), tuple(x.node for x in arrays), op, "", objects=(trace.notes_id,), keeps=keeps))
        return Item(trace.notes, key)

    def _array(self, x: Tracer) -> Source:
        (cell := x.cell).settle_doubt()
        if x.path and isinstance(pick := x.path[-1], Pick) and x.writeable == pick.source.writeable:
            indices = self._tuple(Tracer.new(index, scalar=True) for index in pick.indices)
            return Call(operator.getitem, (self._array(pick.source), indices))
        if any(isinstance(step, Pick) for step in x.path):
            abandon("the function returns a view whose place depends on the values in an array", "return a copy")
        if not cell.owner and cell not in self._buffers:
            self._buffers[cell] = self._as_in_lists(cell, self._whole(cell, x.is_scalar))
        base = cell.owner.source if cell.owner else self._buffers[cell]
        if not x.is_view and x.writeable:
            return base
        steps = tuple(x.dtype.itemsize if n == 1 else self._size(step) for n, step in zip(x.dims, x.steps))
        offset = 0 if 0 in x.dims else self._size(x.offset)
        return Window(base, x.dtype, tuple(map(self._size, x.dims)), steps, offset, x.writeable)

    def _as_in_lists(self, cell: Cell, made: Source) -> Source:
        """After ``path.append(x); return x, path``, the last item is `x` itself."""
        if self._listed.isdisjoint(_cells_behind(cell)):
            return made
        if any(x.is_view for x in leaves_of(cell)):
            stop_rolling("the function returns a view of an array that is in a list")
        for x in _cells_behind(cell):
            if (items := current().memo.get((Growing, x))) is not None:  # it was read from that list
                items.require_no_views(set())
        return Call(dict.setdefault, (self._by_serial, Call(int, (self._scalar(cell.serial()),)), made))

    def _whole(self, cell: Cell, is_scalar: bool) -> Source:
        """A buffer that takes turns with others is copied out, and one whose size varies is handed over at the end."""
        if cell.is_pointer and len(cell.order) != len(cell.shape):
            stop_rolling("the function returns one of several arrays that lie differently in memory")
        made = (
            self._copy(cell) if cell.is_pointer or (cell.is_pointed_at and cell.loops) or varies(*cell.shape) else None
        )
        if made is None:
            self.outputs.append(cell.memory())
        options = self._same_as_others(cell) if cell.is_pointer or cell.is_pointed_at else []
        return self._chosen([*options, *self._of_the_callers(cell), (None, made or Buffer(cell.memory(), is_scalar))])

    def _copy(self, cell: Cell) -> Source:
        if self._present is not None and cell.is_pointer and not varies(*cell.shape):
            made = uninitialised(cell.shape, cell.stored, cell.order)
            current().surroundings.flow.if_(Scalar.of(bool, self._present), lambda: made.write(cell.value), None)
            return self._array(made)
        copy = Tracer.new(cell.value, cell.order, cell.stored)
        if not varies(*cell.shape):
            return self._array(copy)
        if not cell.in_memory:
            copy.cell.memory()
        whole = Tracer(cell, copy.steps) if cell.in_memory else copy
        return self._exported(functools.partial(_own, cell.order), whole, keeps=True)

    def _of_the_callers(self, pointer: Cell) -> list[tuple[Node, Source]]:
        """Each array of the caller's that a pointer may be, or be a view of, with the flag that says when."""
        leaves, options, trace = leaves_of(pointer), [], current()
        owners = {x.cell: x.cell.owner for x in leaves if x.cell.owner}
        for a, b in itertools.combinations(owners, 2):
            trace.fail_if(_are_one(a, b))  # their addresses would not tell them apart
        for cell, owner in owners.items():
            flag, source = _are_one(pointer, cell), owner.source
            if views := [x for x in leaves if x.is_view and (x.cell is cell or x.cell.is_pointer)]:
                if any(x.cell is cell and not x.is_view for x in leaves):  # nothing tells `x` from ``x[:]``
                    sized = [holds(equal(a, b)) for a, b in zip(pointer.shape, cell.shape)]
                    trace.fail_if(functools.reduce(functools.partial(test, np.logical_and), sized, flag))
                strides = root_of(pointer.memory()).strides  # type: ignore[attr-defined]
                dims, steps = (tuple(map(self._size, each)) for each in (pointer.shape, strides))
                source = Window(source, pointer.stored, dims, steps, self._size(pointer.offset), views[0].writeable)
            options.append((flag, source))
        return options

    def _same_as_others(self, cell: Cell) -> list[tuple[Node, Source]]:
        """Copies would hide that two results are one array. If they may be parts of one, the call bets they are not."""
        options = []
        for other, source in self._buffers.items():
            these, those = _cells_behind(cell), _cells_behind(other)
            if any(not x.owner for x in these & those):
                if any(x.is_view for x in (*leaves_of(cell), *leaves_of(other))):
                    current().fail_if(_are_one(cell, other))
                else:
                    options.append((_are_one(cell, other), source))
        return options


def _are_one(a: Cell, b: Cell) -> Node:
    """Whether they are in the same buffer. A null pointer is in none."""
    first = _address(a)
    return test(np.logical_and, test(np.equal, first, _address(b)), test(np.not_equal, first, 0))


def _address(cell: Cell) -> Node:
    return current().graph.add(Address(I64, (), (cell.memory(),)))


def _cells_behind(cell: Cell) -> set[Cell]:
    return {cell, *(x.cell for x in leaves_of(cell))}


def _one_for_each_serial(known: dict[int, Any], items: list[tuple[int, Any]]) -> list[Any]:
    return [known.setdefault(serial, array) for serial, array in items]


def _note(key: object, function: Callable[..., Any], *args: Any) -> None:
    args[-1][key] = function(*args[:-1])


def _own(order: Sequence[int], array: Any) -> Any:
    if array.flags.owndata:
        return array
    if list(order) == sorted(order):
        return np.array(array, order="C")
    return np.array(array.transpose(order), order="C").transpose(np.argsort(order))


def _instance(cls: Any, attributes: tuple[tuple[str, Any], ...]) -> Any:
    made = cls.__new__(cls)
    for name, value in attributes:
        object.__setattr__(made, name, value)
    return made
