"""Planning: from a graph to kernels and host calls, and then to the memory that they share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from stridewise import settings
from stridewise.graph.build import Graph
from stridewise.graph.nodes import Check, Control, Host, Input, Node, Parameter, Result
from stridewise.graph.program import Program
from stridewise.graph.rewrite import rebuild
from stridewise.graph.verify import verify_graph
from stridewise.loopir.complex import as_pairs
from stridewise.loopir.verify import verify_kernel
from stridewise.planner.device import Device
from stridewise.planner.fusion import Fusion
from stridewise.planner.group import Group
from stridewise.planner.lower import Lowering
from stridewise.planner.partition import partition
from stridewise.planner.steps import Enter, HostCall, Launch, Leave, Plan, Step
from stridewise.planner.storage import Array, assign_arena
from stridewise.planner.survey import survey
from stridewise.symbolic.guards import Guards


def make_plan(program: Program, device: Device, guards: Guards) -> Plan:
    steps, arrays = plan_nodes(program.nodes, device, guards)
    outputs = {key: arrays[node] for key, node in program.outputs.items()}
    returned = {array.buffer for array in outputs.values()}
    steps = device.combine(steps, returned, guards)
    return Plan(program, guards, steps, outputs, assign_arena([step.buffers for step in steps], guards, returned))


def plan_nodes(nodes: Sequence[Node], device: Device, guards: Guards) -> tuple[list[Step], dict[Node, Array]]:
    """The steps that run some nodes, and where each stored one is. New buffers are symbols, with no memory yet."""
    _verify(nodes, "the front end")
    nodes, became = partition(nodes, device)
    _verify(nodes, "partitioning")
    facts, arrays = survey(nodes, device, guards)
    results: dict[Node, list[Result]] = {}
    for node in nodes:
        if isinstance(node, Result):
            results.setdefault(node.operands[0], []).append(node)
    steps: list[Step] = []
    for step in Fusion(nodes, facts, arrays, guards, device.tuning).steps:
        if isinstance(step, Group):
            steps += _launches(step, arrays, device, guards)
        elif isinstance(step, Control):
            steps += _control(step, [arrays[x] for x in step.operands], device, guards)
        else:
            assert isinstance(step, Host | Check)
            steps.append(_host_call(step, results.get(step, []), arrays))
    return steps, {old: arrays[new] for old, new in became.items() if new in arrays}


def _verify(nodes: Sequence[Node], after: str) -> None:
    if settings.verifying():
        verify_graph(nodes, after)


def _launches(group: Group, arrays: dict[Node, Array], device: Device, guards: Guards) -> Iterator[Launch]:
    lowered = Lowering(group, arrays)
    fused = tuple(sorted({*group.roots, *(node for node, _ in group.recipes)}, key=lambda node: node.position))
    arranged = [device.arrange(as_pairs(kernel), lowered.split, guards) for kernel in lowered.kernels]
    if settings.verifying():
        for kernel, (kernels, _) in zip(lowered.kernels, arranged):
            verify_kernel(kernel, "lowering")
            for each in kernels:
                verify_kernel(each, "arranging loops")
    used = (*lowered.buffers, *(buffer for _, buffers in arranged for buffer in buffers))
    return (Launch(kernel, used, fused) for kernels, _ in arranged for kernel in kernels)


def _control(node: Control, operands: list[Array], device: Device, guards: Guards) -> list[Step]:
    def bound(graph: Graph, x: Node) -> Node:
        if isinstance(x, Parameter):
            array = operands[x.number]
            x = Input(x.dtype, x.shape, (), "", array.address, array.strides, array.dtype)
        return graph.add(x)

    held = tuple(array.buffer for array in operands)
    body, _ = plan_nodes(rebuild(node.block.nodes, bound)[0], device, guards)
    return [Enter(operands[0], node, held), *body, Leave(held)]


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
