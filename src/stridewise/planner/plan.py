"""A plan: the steps that run a program, and the memory that they need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from stridewise.graph.build import Graph
from stridewise.graph.nodes import Check, Control, Host, Input, Node, Parameter, Result
from stridewise.graph.program import Program
from stridewise.graph.rewrite import rebuild
from stridewise.loopir.complex import as_pairs
from stridewise.loopir.kernel import Kernel
from stridewise.planner.backend import Backend, Evaluator
from stridewise.planner.chains import Chain, chains_in
from stridewise.planner.fusion import Fusion
from stridewise.planner.group import Group
from stridewise.planner.loops import arrange
from stridewise.planner.lower import Lowering
from stridewise.planner.partition import partition
from stridewise.planner.storage import Array, Buffer, assign_arena
from stridewise.planner.survey import survey
from stridewise.symbolic.guards import Guards
from stridewise.symbolic.sizes import Shape, Size


@dataclass(frozen=True, eq=False)
class Launch:
    kernel: Kernel | Chain
    fused: tuple[Node, ...]  # for reports


@dataclass(frozen=True, eq=False)
class HostCall:
    """Calls ``function(*arrays, *sizes)`` in Python; only if the bool in `when` is true, if there is one."""

    function: Callable[..., None]
    arrays: tuple[Array, ...]
    sizes: Shape = ()
    when: Array | None = None
    node: Host | Check | None = None


@dataclass(frozen=True, eq=False)
class Enter:
    """The steps from here to the matching `Leave` run if the bool in `when` is true; in a loop, while it is."""

    when: Array
    node: Control


class Leave:
    pass


Step: TypeAlias = Launch | HostCall | Enter | Leave


@dataclass(frozen=True, eq=False)
class Plan:
    """It fits the calls that pass the program's guards and then the conditions in ``guards.log``."""

    program: Program
    guards: Guards
    steps: Sequence[Step]
    outputs: dict[Node, Array]  # by the keys of `program.outputs`
    slot_of: dict[Buffer, int]  # for each temporary buffer, its slot of the arena
    slots: Sequence[Size]  # in bytes


def make_plan(program: Program, backend: Backend, evaluate: Evaluator, guards: Guards) -> Plan:
    steps: list[Step] = []
    uses: list[list[Buffer]] = []  # by step

    def plan(nodes: Sequence[Node]) -> Callable[[Node], Array]:
        """Add the steps of a graph. Returns where each of its stored nodes is."""
        nodes, became = partition(nodes, backend, evaluate)
        facts, arrays = survey(nodes, backend, guards)
        results: dict[Node, list[Result]] = {}
        for node in nodes:
            if isinstance(node, Result):
                results.setdefault(node.operands[0], []).append(node)
        for step in Fusion(nodes, facts, arrays, guards).steps:
            if isinstance(step, Group):
                launch(step, arrays)
            elif isinstance(step, Control):
                control(step, [arrays[x] for x in step.operands])
            else:
                assert isinstance(step, Host | Check)
                steps.append(call := _host_call(step, results.get(step, []), arrays))
                uses.append([array.buffer for array in (*call.arrays, call.when) if array])
        return lambda node: arrays[became[node]]

    def launch(group: Group, arrays: dict[Node, Array]) -> None:
        lowered = Lowering(group, arrays)
        fused = tuple(sorted({*group.roots, *(node for node, _ in group.recipes)}, key=lambda node: node.position))
        used = list(lowered.buffers)
        for whole in lowered.kernels:
            kernels, buffers = arrange(as_pairs(whole), lowered.split, guards)
            steps.extend(Launch(kernel, fused) for kernel in kernels)
            used += buffers
            uses.extend([used] * len(kernels))

    def control(node: Control, operands: list[Array]) -> None:
        def bound(graph: Graph, x: Node) -> Node:
            if isinstance(x, Parameter):
                array = operands[x.number]
                x = Input(x.dtype, x.shape, (), "", array.address, array.strides, array.dtype)
            return graph.add(x)

        steps.append(Enter(operands[0], node))
        uses.append(held := [array.buffer for array in operands])
        plan(rebuild(node.block.nodes, bound)[0])
        uses.append(held)  # so they outlive every temporary of the block
        steps.append(Leave())

    place_of = plan(program.nodes)
    outputs = {key: place_of(node) for key, node in program.outputs.items()}
    returned = {array.buffer for array in outputs.values()}
    kernels = [step.kernel if isinstance(step, Launch) and isinstance(step.kernel, Kernel) else None for step in steps]
    for run, chain, gone in reversed(list(chains_in(kernels, uses, returned, guards))):
        fused = {node for step in steps[run] if isinstance(step, Launch) for node in step.fused}
        steps[run] = [Launch(chain, tuple(sorted(fused, key=lambda node: node.position)))]
        uses[run] = [[buffer for used in uses[run] for buffer in used if buffer not in gone]]
    allocated = [[buffer for buffer in dict.fromkeys(used) if buffer.nbytes is not None] for used in uses]
    return Plan(program, guards, steps, outputs, *assign_arena(allocated, guards, returned))


def _host_call(node: Host | Check, results: list[Result], arrays: dict[Node, Array]) -> HostCall:
    operands = tuple(arrays[x] for x in node.operands)
    if isinstance(node, Check):
        error = node.error

        def fail(*details: Any) -> None:
            raise error(*details)

        return HostCall(fail, operands[1:], node.sizes, operands[0], node)
    function, numbers = node.op.function, [result.number for result in results]
    fills = node.fills and bool(results)

    def call(*args: Any) -> None:
        returned = function(*args[1:], out=args[0]) if fills else function(*args[len(numbers) :])
        for out, number in zip(args, numbers):
            if returned[number] is not out:
                out[...] = returned[number]

    return HostCall(call, (*(arrays[result] for result in results), *operands), node.sizes, node=node)
