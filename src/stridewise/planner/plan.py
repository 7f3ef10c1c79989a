"""Planning: from a graph to kernels and host calls, and then to the memory that they share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from stridewise import settings
from stridewise.errors import at_line
from stridewise.graph.nodes import Check, Host, Node, Result
from stridewise.graph.program import Program
from stridewise.graph.verify import verify_graph
from stridewise.loopir.complex import as_pairs
from stridewise.loopir.kernel import Kernel
from stridewise.loopir.verify import verify_kernel
from stridewise.planner.device import Device
from stridewise.planner.fusion import Fusion
from stridewise.planner.group import Group
from stridewise.planner.lower import Lowering
from stridewise.planner.partition import partition
from stridewise.planner.rewrites.complex import with_real_products
from stridewise.planner.rewrites.merges import with_merges_first
from stridewise.planner.rewrites.pieces import in_pieces
from stridewise.planner.rewrites.sharing import sharing_operands
from stridewise.planner.rewrites.snapshots import with_snapshots
from stridewise.planner.rewrites.stages import in_stages
from stridewise.planner.steps import HostCall, Launch, Plan, Step
from stridewise.planner.storage import Array, Buffer, assign_arena
from stridewise.planner.survey import survey
from stridewise.symbolic.guards import Guards


def make_plan(program: Program, device: Device, guards: Guards) -> Plan:
    nodes, cut = in_pieces(program.nodes, program.outputs.values(), guards, device.tuning)
    nodes, shared = sharing_operands(nodes, guards, device.tuning)
    program = replace(program, nodes=tuple(nodes), outputs={key: shared[cut[x]] for key, x in program.outputs.items()})
    steps, arrays = plan_nodes(nodes, device, guards)
    outputs = {key: arrays[node] for key, node in program.outputs.items()}
    returned = {array.buffer for array in outputs.values()}
    steps = device.combine(steps, returned, guards)
    return Plan(program, guards, steps, outputs, assign_arena([step.buffers for step in steps], guards, returned))


def plan_nodes(nodes: Sequence[Node], device: Device, guards: Guards) -> tuple[list[Step], dict[Node, Array]]:
    """The steps that run some nodes, and where each stored one is. New buffers are symbols, with no memory yet."""
    lowered, arrays = lower_nodes(nodes, device, guards)
    steps: list[Step] = []
    for step in lowered:
        steps += arranged(step, device, guards) if isinstance(step, Lowered) else [step]
    return steps, arrays


@dataclass(frozen=True)
class Lowered:
    """A group of fused nodes as kernels, whose loops no device has arranged yet."""

    kernels: Sequence[Kernel]
    split: tuple[int, ...]
    buffers: tuple[Buffer, ...]
    fused: tuple[Node, ...]


def lower_nodes(
    nodes: Sequence[Node], device: Device, guards: Guards
) -> tuple[list[Lowered | HostCall], dict[Node, Array]]:
    _verify(nodes, "the front end")
    became = {node: node for node in nodes}
    for rewrite in (
        partial(with_real_products, guards=guards),
        partial(partition, device=device),
        partial(with_merges_first),
        partial(with_snapshots, guards=guards),
        partial(in_stages, device=device, guards=guards),
    ):
        rewritten, changes = rewrite(nodes)
        if rewritten is not nodes:
            nodes, became = rewritten, {old: changes[new] for old, new in became.items() if new in changes}
            _verify(nodes, rewrite.func.__name__)
    facts, arrays = survey(nodes, device, guards)
    results: dict[Node, list[Result]] = {}
    for node in nodes:
        if isinstance(node, Result):
            results.setdefault(node.operands[0], []).append(node)
    steps: list[Lowered | HostCall] = []
    for step in Fusion(nodes, facts, arrays, guards, device.tuning).steps:
        if isinstance(step, Group):
            steps.append(_lowered(step, arrays))
        else:
            assert isinstance(step, Host | Check)
            steps.append(_host_call(step, results.get(step, []), arrays))
    return steps, {old: arrays[new] for old, new in became.items() if new in arrays}


def _verify(nodes: Sequence[Node], after: str) -> None:
    if settings.verifying():
        verify_graph(nodes, after)


def _lowered(group: Group, arrays: dict[Node, Array]) -> Lowered:
    lowering = Lowering(group, arrays)
    for kernel in lowering.kernels if settings.verifying() else ():
        verify_kernel(kernel, "lowering")
    fused = tuple(sorted({*group.roots, *(node for node, _ in group.recipes)}, key=lambda node: node.position))
    return Lowered([*map(as_pairs, lowering.kernels)], lowering.split, tuple(lowering.buffers), fused)


def arranged(lowered: Lowered, device: Device, guards: Guards) -> list[Launch]:
    parts = [device.arrange(kernel, lowered.split, guards) for kernel in lowered.kernels]
    kernels = [kernel for kernels, _ in parts for kernel in kernels]
    for kernel in kernels if settings.verifying() else ():
        verify_kernel(kernel, "arranging loops")
    used = (*lowered.buffers, *(buffer for _, buffers in parts for buffer in buffers))
    return [Launch(kernel, used, lowered.fused) for kernel in kernels]


def _host_call(node: Host | Check, results: list[Result], arrays: dict[Node, Array]) -> HostCall:
    operands = tuple(arrays[x] for x in node.operands)
    if isinstance(node, Check):
        error = node.error

        def fail(*details: Any) -> None:
            assert error is not None  # or else the nest abandons the call, and this does not run
            raise error(*details)

        return HostCall(at_line(fail, node.origin), operands[1:], node.sizes, operands[0], node)
    function, numbers = node.op.function, [result.number for result in results]
    fills = node.fills and bool(results)

    def call(*args: Any) -> None:
        returned = function(*args[1:], out=args[0]) if fills else function(*args[len(numbers) :])
        for out, number in zip(args, numbers):
            if returned[number] is not out:
                out[...] = returned[number]

    def call_for_one(out: Any, *args: Any) -> None:
        out[...] = function(*args)[0]

    filled = tuple(arrays[result] for result in results)
    located = at_line(call_for_one if numbers == [0] and not fills else call, node.origin)
    return HostCall(located, (*filled, *operands), node.sizes, node=node, objects=node.objects, results=len(filled))
