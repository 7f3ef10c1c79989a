"""The graph evaluated in NumPy, one node at a time. It is the definition of each primitive."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from stridewise.backends.protocol import Scheduled
from stridewise.backends.routine import assemble_in_host_memory
from stridewise.graph import ops
from stridewise.graph.nodes import (
    Alloc,
    Check,
    Const,
    Control,
    Dequantize,
    Dot,
    Gather,
    Host,
    Input,
    Iota,
    Map,
    Node,
    Op,
    Parameter,
    Reduce,
    Reload,
    Reshape,
    Result,
    Scan,
    Update,
    View,
)
from stridewise.graph.program import Program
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
    roots: dict[Node, Node] = {}
    for node in program.nodes:
        roots[node] = roots[node.operands[0]] if isinstance(node, Update | Reload) else node
    given = [node for node in program.nodes if isinstance(node, Input)] + [roots[x] for x in program.outputs.values()]
    arrays: dict[Node, Array] = {node: array for node in given if (array := array_of(node, {}))}

    def run(*args: Any) -> None:
        memory, values = dict(zip(arrays, args)), dict(zip(program.symbols, args[len(arrays) :]))
        _run(program.nodes, memory, lambda size: sizes.evaluate(size, values))

    guards.log += [Fits(symbol.size) for symbol in program.symbols]  # even one that no node uses is passed to `run`
    step = HostCall(run, tuple(arrays.values()), tuple(symbol.size for symbol in program.symbols))
    return Plan(program, guards, [step], {key: arrays[roots[x]] for key, x in program.outputs.items()}, Arena())


def _run(nodes: Sequence[Node], memory: dict[Node, Any], number: Callable[[Size], int]) -> None:
    values: dict[Node, Any] = {}
    for node in nodes:
        args = [values[x] for x in node.operands]
        shape = tuple(map(number, node.shape))
        match node:
            case Input() | Parameter():
                values[node] = memory[node]
            case Alloc() | Result():
                back = np.argsort(node.order)
                fresh = np.empty([shape[axis] for axis in node.order], node.dtype).transpose(back)
                values[node] = memory.get(node, fresh)
                if args:
                    values[node][...] = args[0][node.number] if isinstance(node, Result) else args[0]
            case Update(operands=[_, Gather() as region, *_]):
                target, *indices = (values[x] for x in region.operands)
                _scatter(target, indices, node.op, *args[2:])
                values[node] = args[0]
            case Update():
                args[1][...] = args[2].copy()
                values[node] = args[0]
            case Reload():
                values[node] = args[0]
            case Check():
                if args[0]:
                    raise node.error(*args[1:], *map(number, node.sizes))
            case Control():
                given: dict[Node, Any] = {x: args[x.number] for x in node.block.nodes if isinstance(x, Parameter)}
                while args[0]:
                    _run(node.block.nodes, given, number)
                    if not node.repeats:
                        break
                values[node] = None
            case Host():
                values[node] = node.op.function(*args, *map(number, node.sizes))
            case Iota():
                grids = np.indices(shape, np.int64, sparse=True)
                steps = [grid * number(step) for grid, step in zip(grids, node.steps)]
                values[node] = np.asarray(sum(steps, np.full(shape, number(node.start), np.int64)))
            case View():
                offset, strides = node.index.strides(args[0].strides)
                first = as_strided(args[0], (2, 1), (number(offset), 0))[1]
                values[node] = as_strided(first, shape, tuple(map(number, strides)))
            case Reshape():
                values[node] = args[0].reshape(shape)
            case _:
                values[node] = evaluate(node, args)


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
