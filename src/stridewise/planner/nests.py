"""Plans a graph that has regions, as one nest. Scalars become its terms, and array operations its loops or launches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stridewise.graph import regions
from stridewise.graph.aliases import Aliases
from stridewise.graph.nodes import Alloc, Check, Const, Host, Input, Iota, Map, Node, Nonzero, Reload, Update, root_of
from stridewise.graph.nodes import Memory as Version
from stridewise.graph.program import Program
from stridewise.graph.regions import Name, all_nodes
from stridewise.graph.tidy import symbols_used
from stridewise.graph.verify import verify_graph
from stridewise.layout.dtypes import BOOL
from stridewise.loopir.dependence import dependence
from stridewise.loopir.promote import promote
from stridewise.loopir.statements import Bind, Compact, FailIf, For, GoTo, Random, Statement, Target, Variable, When
from stridewise.loopir.writer import Value, Writer, parts_of
from stridewise.planner.batches import Batch, is_free, needs
from stridewise.planner.device import Device
from stridewise.planner.launches import Launcher
from stridewise.planner.places import Places
from stridewise.planner.plan import lower_nodes
from stridewise.planner.steps import Launch, Plan
from stridewise.planner.storage import Array, Buffer, array_of
from stridewise.settings import verifying
from stridewise.symbolic.guards import Guards
from stridewise.symbolic.sizes import Symbol, product


def make_nest_plan(program: Program, device: Device, guards: Guards) -> Plan:
    if verifying():
        verify_graph(program.nodes, "the front end")
    return _Lowering(program, device, guards).plan()


def _last_uses(program: Program) -> dict[Node, float]:
    """The position of the last node that needs each, itself or by way of a view or a symbol."""
    nodes = list(all_nodes(program.nodes))
    last: dict[Node, float] = dict.fromkeys(nodes, -1) | dict.fromkeys(program.outputs.values(), math.inf)
    definitions = {x.symbol: x for x in nodes if isinstance(x, regions.Define)}
    for node in reversed(nodes):
        when = max(last[node], node.position) if is_free(node) else node.position
        for x in (*needs(node), *(definitions[symbol] for symbol in symbols_used(node) if symbol in definitions)):
            last[x] = max(last[x], when)
        if isinstance(node, Update | Reload):
            last[node.operands[0]] = max(last[node.operands[0]], last[node])
    return last


class _Lowering:
    def __init__(self, program: Program, device: Device, guards: Guards) -> None:
        self._program, self._device, self._guards = program, device, guards
        self._writer, self._aliases, self._last_uses = Writer(), Aliases(program.nodes), _last_uses(program)
        self._places = Places(self._writer, guards)
        self._launcher = Launcher(
            self._writer, self._places, device, guards, bool(program.regions and program.regions.replays)
        )
        self._values: dict[Node, Value] = {}  # of scalars
        self._arrays: dict[Node, Array] = {}  # of what is in memory. A buffer is listed by its first version
        self._variables: dict[Name, list[Variable]] = {}
        self._waiting: dict[Node, None] = {}
        self._position = 0
        self._phis = {x.variable: x for x in all_nodes(program.nodes) if isinstance(x, regions.Phi)}

    def plan(self) -> Plan:
        nest = self._writer.nest
        self._block(self._program.nodes, nest.body)
        outputs = {key: self._arrays[root_of(node)] for key, node in self._program.outputs.items()}
        returned = {array.buffer for array in outputs.values()}
        promote(nest, [self._places.memory(buffer) for buffer in returned])
        arena = self._places.settle(returned)
        step = Launch(nest, (*returned, *arena.slot_of), ())
        return Plan(self._program, self._guards, [step], outputs, arena)

    def _block(self, nodes: Sequence[Node], block: list[Statement]) -> None:
        with self._writer.into(block):
            for node in nodes:
                self._position = node.position
                self._node(node)
            self._position += 1
            self._flush()

    def _node(self, node: Node) -> None:
        if is_free(node):
            return
        if isinstance(node, regions.Control | regions.Draw):
            self._flush()
            self._control(node)
        elif isinstance(
            node, regions.Phi | regions.Assign | regions.Define | regions.Address | regions.Pointer | Input
        ):
            # A waiting node may allocate, and must not take a buffer that a pointer is about to let go of.
            if isinstance(node, regions.Address) or any(map(self._waits, node.operands)):
                self._flush()
            self._binding(node)
        elif isinstance(node, Nonzero):
            self._compact(node)
        elif not self._at_once(node):
            self._waiting[node] = None

    # Control flow

    def _control(self, node: Node) -> None:
        writer = self._writer
        match node:
            case regions.Loop():
                end = max(x.position for x in all_nodes([node]))
                reason = dependence(node, self._aliases, self._guards, lambda x: self._last_uses[x] > end)
                writer.emit(loop := For(node.index, node.count, [], node.origin, reason))
                with self._places.inside(loop):
                    self._block(node.body.nodes, loop.body)
            case regions.If():
                writer.emit(branch := When(self._scalar(node.operands[0])[0], []))
                self._block(node.then.nodes, branch.then)
                self._block(node.otherwise.nodes, branch.otherwise)
                for arm, other in ((branch.then, branch.otherwise), (branch.otherwise, branch.then)):
                    if arm and self._is_an_end(arm[-1]):  # so what follows the branch only ever follows the other arm
                        writer.block += other
                        other.clear()
                        break
            case regions.Jump():
                writer.emit(GoTo(node.label))
            case regions.Label():
                writer.emit(Target(node.label))
            case regions.Draw():
                args = tuple(term for x in node.operands for term in self._scalar(x))
                self._values[node] = (writer.add(Random(node.dtype, node.function, node.bitgen, args)),)

    def _is_an_end(self, statement: Statement) -> bool:
        if isinstance(statement, FailIf):
            return statement.flag == self._writer.number(True, BOOL)
        return isinstance(statement, GoTo)

    def _binding(self, node: Node) -> None:
        writer = self._writer
        match node:
            case Input():
                self._arrays[node] = array = Array(Buffer(node.address), node.stored, node.shape, node.strides)
                self._places.adopt(array.buffer, self._aliases.family(node), is_callers=True)
            case regions.Phi():
                self._values[node] = writer.get(self._variable(node.variable))
            case regions.Assign():
                writer.set(self._variable(node.variable), self._scalar(node.operands[0]))
            case regions.Define():
                writer.emit(Bind(node.symbol, self._scalar(node.operands[0])[0], node.within))
            case regions.Address():
                self._values[node] = (writer.integer(self._locate(node.operands[0]).buffer.address),)
            case regions.Pointer():
                writer.emit(Bind(base := Symbol("pointer"), self._scalar(node.operands[0])[0]))
                self._arrays[node] = array = Array(
                    Buffer(base.size), node.stored, node.shape, node.strides, node.offset
                )
                is_callers = any(isinstance(x, Input) for x in self._aliases.targets(node))
                self._places.adopt(array.buffer, self._aliases.family(node), is_callers)

    def _variable(self, name: Name) -> list[Variable]:
        if name not in self._variables:
            phi = self._phis[name]
            self._variables[name] = [Variable(part, name.text, phi.is_carried) for part in parts_of(phi.dtype)]
        return self._variables[name]

    # Scalars

    def _at_once(self, node: Node) -> bool:
        """Lower it now, if it is simple and need not wait for an array operation."""
        writer = self._writer
        if isinstance(node, Reload):
            return not self._waiting
        if isinstance(node, Alloc) and not node.operands:
            self._arrays[node] = array = Array.new(node.stored, node.shape, node.order)
            self._allocate(node, array.buffer)
            return True
        if isinstance(node, Update):
            _, region, value, *mask = node.operands
            if self._waiting or mask or node.op or not self._is_at_hand(value) or not (place := self._view(region)):
                return False
            writer.put(self._places.memory(place.buffer), place.dtype, place.offset, self._scalar(value))
            return True
        if not all(map(self._is_at_hand, node.operands)):
            return False
        if isinstance(node, Check) and node.error is None:
            writer.emit(FailIf(self._scalar(node.operands[0])[0]))
        elif isinstance(node, Map) and not self._device.supports_op(node):
            self._values[node] = writer.compute(node.op.name, node.dtype, *map(self._scalar, node.operands))
        else:
            return False
        return True

    def _waits(self, node: Node) -> bool:
        return any(map(self._waits, node.operands)) if is_free(node) else node in self._waiting

    def _is_at_hand(self, node: Node) -> bool:
        if node.rank or self._waits(node):
            return False
        return node in self._values or isinstance(node, Const | Iota) or self._view(node) is not None

    def _view(self, node: Node) -> Array | None:
        """Where it is, if strides can say."""
        if not is_free(node):
            return self._arrays.get(root_of(node))
        if not node.operands or not (source := self._view(node.operands[0])):
            return None
        return array_of(node, {node.operands[0]: source})

    def _scalar(self, node: Node) -> Value:
        if node in self._values:
            return self._values[node]
        if isinstance(node, Const):
            return self._writer.constant(node.dtype, node.data)
        if isinstance(node, Iota):
            return (self._writer.integer(node.start),)
        if (place := self._view(node)) is None:  # an element of a view that strides can't express
            self._waiting[node] = None
            return self._fetch(self._flush(node)[node])
        return self._fetch(place)

    def _fetch(self, place: Array) -> Value:
        return self._writer.fetch(self._places.memory(place.buffer), place.dtype, place.offset)

    # Arrays

    def _locate(self, node: Node) -> Array:
        """A scalar is put in memory for the occasion."""
        if node not in self._values:
            return self._arrays[root_of(node)]
        array = Array.new(node.dtype, (), ())
        self._writer.put(self._places.allocate(array.buffer), node.dtype, 0, self._values[node])
        return array

    def _compact(self, node: Nonzero) -> None:
        """The mask was computed, or is an argument in one run, so it lies in row-major order."""
        self._flush()
        mask, positions = self._arrays[node.operands[0]], Array.new(node.dtype, node.shape, (0,))
        self._arrays[node] = positions
        memories = self._places.memory(mask.buffer), self._places.allocate(positions.buffer)
        self._writer.emit(Compact(memories, product(mask.shape), node.shape[0]))

    def _allocate(self, node: Node, buffer: Buffer) -> None:
        pointers = self._aliases.holders(node)
        holders = tuple(self._variable(pointer.operands[0].variable)[0] for pointer in pointers)  # type: ignore[attr-defined]
        self._places.allocate(buffer, holders, self._aliases.family(node) if pointers else None)

    def _flush(self, *also: Node) -> dict[Node, Array]:
        """Run the waiting nodes. Those that are used from here on end up in memory, or as terms if they are scalars."""
        if not self._waiting:
            return {}
        waiting, self._waiting = self._waiting, {}
        wanted = [*also, *self._outliving(waiting)]
        nodes, homes = Batch(waiting, self._aliases, self._locate).finish(wanted)
        steps, arrays = lower_nodes(nodes, self._device, self._guards)
        found = {node: arrays[home] for node, home in homes.items()}
        for node, array in found.items():
            self._allocate(node, array.buffer)
        self._launcher.run(steps, {array.buffer for array in found.values()})
        for node, array in found.items():
            if node.rank or isinstance(node, Version):
                self._arrays[node] = replace(array, shape=node.shape)
            elif not is_free(node):
                self._values[node] = self._fetch(array)
        return found

    def _outliving(self, waiting: dict[Node, None]) -> Iterator[Node]:
        for node in waiting:
            if (
                self._last_uses[node] >= self._position
                and not isinstance(node, Update | Reload | Host)
                and not is_free(node)
            ):
                yield node
