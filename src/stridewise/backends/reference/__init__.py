"""The graph evaluated in NumPy, one node at a time. It is the definition of each primitive."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from stridewise.backends import undo
from stridewise.backends.protocol import Scheduled
from stridewise.backends.routine import assemble_in_host_memory
from stridewise.errors import Abandoned
from stridewise.graph import ops
from stridewise.graph.generators import draw
from stridewise.graph.nodes import (
    Alloc,
    Check,
    Const,
    Dequantize,
    Dot,
    Gather,
    Host,
    Input,
    Iota,
    Map,
    Node,
    Nonzero,
    Op,
    Reduce,
    Reload,
    Reshape,
    Result,
    Scan,
    Update,
    View,
    root_of,
)
from stridewise.graph.program import Program
from stridewise.graph.regions import (
    Address,
    Assign,
    Control,
    Define,
    Draw,
    If,
    Jump,
    Label,
    Loop,
    Name,
    Phi,
    Pointer,
    all_nodes,
)
from stridewise.graph.sources import Fits
from stridewise.layout.encodings import dequantize
from stridewise.planner.steps import HostCall, Plan
from stridewise.planner.storage import Arena, Array, array_of
from stridewise.runtime.assembler import Routine
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards
from stridewise.symbolic.sizes import Size, Symbol


class Reference:
    name = "reference"

    def schedule(self, program: Program, values: dict[Symbol, int]) -> Scheduled:
        return Scheduled(_plan(program, Guards(values)), {}, "NumPy")

    def assemble(self, scheduled: Scheduled) -> Routine:
        return assemble_in_host_memory(scheduled)


def _plan(program: Program, guards: Guards) -> Plan:
    """One host call, which is given the inputs and the results to fill. Nothing is fused."""
    given = [node for node in program.nodes if isinstance(node, Input)] + [*map(root_of, program.outputs.values())]
    arrays: dict[Node, Array] = {node: array for node in given if (array := array_of(node, {}))}
    found = [symbol for node in all_nodes(program.nodes) for symbol in _objects_of(node)]
    symbols = list(dict.fromkeys([*program.symbols, *found]))
    replays = program.regions is not None and program.regions.replays
    written = undo.written_inputs(program) if replays else []

    def run(*args: Any) -> None:
        memory = dict(zip(arrays, args))
        interpreter = _Interpreter(memory, dict(zip(symbols, args[len(arrays) :])))
        if not replays:
            interpreter.block(program.nodes)
            return
        undo.save(*(memory[node] for node in written), notes := args[-1])
        if undo.guarded(interpreter.block, program.nodes, notes) is False:
            undo.abandon(notes)

    guards.log += [Fits(symbol.size) for symbol in program.symbols]  # even one that no node uses is passed to `run`
    objects = (undo.notes_of(program),) if replays else ()
    step = HostCall(run, tuple(arrays.values()), tuple(symbol.size for symbol in symbols), objects=objects)
    return Plan(program, guards, [step], {key: arrays[root_of(x)] for key, x in program.outputs.items()}, Arena())


def _objects_of(node: Node) -> list[Symbol]:
    found = node.objects if isinstance(node, Host) else (node.bitgen,) if isinstance(node, Draw) else ()
    return [symbol for size in found for symbol in sizes.symbols_in(size)]


class _Address(int):
    """It keeps its buffer alive."""

    array: Any


class _Interpreter:
    def __init__(self, memory: dict[Node, Any], symbols: dict[Symbol, int]) -> None:
        self._memory, self._symbols = memory, symbols
        self._values: dict[Node | Name, Any] = {}

    def _number(self, size: Size) -> int:
        return sizes.evaluate(size, self._symbols)

    def block(self, nodes: Sequence[Node]) -> Name | None:
        """Gives the label that it jumps out to, if it does."""
        away = None
        for node in nodes:
            if away:
                away = None if isinstance(node, Label) and node.label is away else away
            elif isinstance(node, Control):
                away = self._control(node)
            else:
                self._values[node] = self._value(node, [self._values[x] for x in node.operands])
        return away

    def _control(self, node: Control) -> Name | None:
        if isinstance(node, If):
            return self.block((node.then if self._values[node.operands[0]] else node.otherwise).nodes)
        if isinstance(node, Loop):
            for turn in itertools.count() if node.count is None else range(self._number(node.count)):
                self._symbols |= {node.index: turn} if node.index else {}
                if away := self.block(node.body.nodes):
                    return away
        return node.label if isinstance(node, Jump) else None

    def _value(self, node: Node, args: list[Any]) -> Any:
        number, shape = self._number, tuple(map(self._number, node.shape))
        match node:
            case Input():
                return self._memory[node]
            case Alloc() | Result():
                dtype = node.stored if isinstance(node, Alloc) else node.dtype
                fresh = np.empty([shape[axis] for axis in node.order], dtype).transpose(np.argsort(node.order))
                made = self._memory.get(node, fresh)
                if args:
                    made[...] = args[0][node.number] if isinstance(node, Result) else args[0]
                return made
            case Update(operands=[_, Gather() as region, *_]):
                target, *indices = (self._values[x] for x in region.operands)
                _scatter(target, indices, node.op, *args[2:])
            case Update():
                args[1][...] = args[2].copy()
            case Check():
                if args[0]:
                    raise node.error(*args[1:], *map(number, node.sizes)) if node.error else Abandoned
            case Host():
                objects = (ctypes.cast(number(size), ctypes.py_object).value for size in node.objects)
                lent = [x.view() for x in args] if node.keeps else args
                return node.op.function(*lent, *map(number, node.sizes), *objects)
            case Iota():
                grids = np.indices(shape, np.int64, sparse=True)
                steps = [grid * number(step) for grid, step in zip(grids, node.steps)]
                return np.asarray(sum(steps, np.full(shape, number(node.start), np.int64)))
            case View():
                offset, strides = node.index.strides(args[0].strides)
                return _window(args[0], number(offset), shape, tuple(map(number, strides)))
            case Reshape():
                return args[0].reshape(shape)
            case Phi() | Assign() | Define() | Address() | Pointer() | Draw():
                return self._binding(node, args)
            case _ if not isinstance(node, Reload):
                return evaluate(node, args)
        return args[0]

    def _binding(self, node: Node, args: list[Any]) -> Any:
        number = self._number
        match node:
            case Phi():
                return self._values[node.variable]
            case Assign():
                self._values[node.variable] = args[0] if isinstance(args[0], _Address) else args[0].copy()
            case Define():
                value = int(args[0])
                self._symbols[node.symbol] = value if node.within is None else range(number(node.within))[value]
            case Address() | Pointer() if args[0] is None or (isinstance(node, Pointer) and not args[0]):
                return np.array(0) if isinstance(node, Address) else None  # on a path that left it as None
            case Address():
                address = _Address(getattr(args[0], "start", args[0]).ctypes.data)
                address.array = getattr(args[0], "start", args[0])
                return address
            case Pointer():
                shape, strides = (tuple(map(number, each)) for each in (node.shape, node.strides))
                view = _window(args[0].array, number(node.offset), shape, strides).view(_Pointed)
                view.start = args[0].array
                return view
            case Draw():
                return np.array(draw(node.function, number(node.bitgen), node.dtype, *args), node.dtype)


class _Pointed(np.ndarray[Any, Any]):
    start: Any  # the whole buffer


def _window(array: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    return as_strided(as_strided(array, (2, 1), (offset, 0))[1], shape, strides)


def _scatter(target: Any, indices: list[Any], op: Op | None, value: Any, mask: Any = None) -> None:
    places, value = tuple(index.copy() for index in indices), value.copy()
    if mask is not None:
        inner = np.indices(target.shape[len(indices) :], sparse=True)
        outer = [index.reshape(index.shape + (1,) * len(inner)) for index in indices]
        places, value = tuple(np.broadcast_to(each, mask.shape)[mask] for each in (*outer, *inner)), value[mask]
    if op is None:
        target[places] = value
    else:
        with np.errstate(all="ignore"):
            op.function.at(target, places, value)  # type: ignore[attr-defined]


def evaluate(node: Node, args: Sequence[Any]) -> Any:
    """A new array with the value of a node that computes."""
    with np.errstate(all="ignore"):
        match node:
            case Const():
                result = np.frombuffer(node.data, node.dtype)[0]
            case Map(op=ops.BITCAST):
                result = args[0].astype(node.operands[0].dtype).view(node.dtype)
            case Map():
                result = node.op.function(*args)
                result = result.real if node.op is ops.CAST and node.dtype.kind not in "cb" else result
            case Reduce(op=ops.ARGMAX | ops.ARGMIN):
                best = (np.max if node.op is ops.ARGMAX else np.min)(args[0], node.axes, keepdims=True)
                wins = (args[0] == best) | (args[0] != args[0])
                first = np.min(args[1], node.axes, where=wins, initial=np.iinfo(np.int64).max)
                result = first if node.part else best.squeeze(node.axes)
            case Reduce():
                result = node.op.function.reduce(args[0], node.axes, node.dtype)  # type: ignore[attr-defined]
            case Scan():
                result = node.op.function.accumulate(args[0], node.axis, node.dtype)  # type: ignore[attr-defined]
            case Gather():
                result = args[0][tuple(args[1:])]
            case Nonzero():
                result = np.flatnonzero(args[0])
            case Dequantize():
                result = dequantize(node.type, args[0])
            case Dot():
                a, b = args
                batch, inner = a.shape[: node.batch], b.shape[node.batch : node.batch + node.contracted]
                rows, columns = a.shape[len(batch) : a.ndim - len(inner)], b.shape[len(batch) + len(inner) :]
                m, k, n = map(math.prod, (rows, inner, columns))
                result = (a.reshape(*batch, m, k) @ b.reshape(*batch, k, n)).reshape(batch + rows + columns)
            case _:
                raise TypeError(f"{node.name} computes nothing")
        return np.array(result).astype(node.dtype, copy=False)
