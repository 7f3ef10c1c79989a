"""The cuda back end: an `Accelerator` to a dispatcher, and a `Device` to the planner.

The rest of the package is imported on first use, so that a process with no use for a GPU does not wait for it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from stridewise.backends.cpu.backend import Cpu
from stridewise.backends.cuda.tuning import TUNING
from stridewise.backends.protocol import Accelerator, Scheduled
from stridewise.errors import TraceError
from stridewise.graph import nodes, regions
from stridewise.graph.nodes import Node
from stridewise.graph.program import Program
from stridewise.layout.dtypes import DType
from stridewise.loopir.kernel import Kernel
from stridewise.planner.steps import Step
from stridewise.planner.storage import Buffer
from stridewise.runtime.assembler import Routine
from stridewise.symbolic.guards import Guards
from stridewise.symbolic.sizes import Symbol

# Any other kind of node, even one that is added later, is left to the cpu back end.
_KNOWN = {
    *(nodes.Const, nodes.Iota, nodes.Map, nodes.View, nodes.Reshape, nodes.Reduce, nodes.Scan, nodes.Dot, nodes.Gather),
    *(nodes.Input, nodes.Alloc, nodes.Update, nodes.Reload, nodes.Check, nodes.Host, nodes.Result),
    *(regions.Loop, regions.If, regions.Label, regions.Jump, regions.Phi, regions.Assign, regions.Define),
    *(regions.Address, regions.Pointer),
}


def _unknown(node: Node) -> str | None:
    if type(node) not in _KNOWN:
        return f"the cuda back end has no kernel for a {type(node).__name__.lower()} node"
    if isinstance(node, nodes.Host) and node.objects:
        return "the cuda back end can't build a Python object, such as a list that a loop appends to"
    return None


class Cuda(Accelerator):
    name, tuning = "cuda", TUNING

    def __init__(self) -> None:
        self.host = self._cpu = Cpu()

    def schedule(self, program: Program, values: dict[Symbol, int]) -> Scheduled:
        from stridewise.backends.cuda import schedule

        return schedule.schedule(program, self, values)

    def assemble(self, scheduled: Scheduled) -> Routine:
        from stridewise.backends.cuda import routine

        return routine.assemble(scheduled)

    def declines(self, program: Program, values: dict[Symbol, int]) -> TraceError | None:
        """An op that has no kernel is one step in NumPy, and is no reason to leave the device."""
        for node in regions.all_nodes(program.nodes):
            if reason := _unknown(node):
                return TraceError(reason, node.origin)
        return self.schedule(program, values).division.objection if program.regions else None  # type: ignore[attr-defined]

    def on_host(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from stridewise.backends.cuda import transfers

        return transfers.on_host(function, args, kwargs)

    # What the planner asks

    def supports_op(self, node: Node) -> str | None:
        from stridewise.backends.cuda.probe import calls_c

        reason = _unknown(node) or self._cpu.supports_op(node)  # the table of ops is shared
        if not reason and isinstance(node, nodes.Map) and calls_c(node):
            return f"{node.name} needs the C library, which a GPU lacks"
        return reason and reason.replace("the cpu back end", "the cuda back end")

    def cost(self, op: str, dtype: DType) -> int:
        return self._cpu.cost(op, dtype)

    def evaluate(self, node: Node, operands: Sequence[Any]) -> Any:
        return self._cpu.evaluate(node, operands)

    def arrange(self, kernel: Kernel, split: tuple[int, ...], guards: Guards) -> tuple[list[Kernel], list[Buffer]]:
        from stridewise.backends.cuda import schedule

        return schedule.arrange(kernel, split, guards)

    def combine(self, steps: Sequence[Step], kept: Collection[Buffer], guards: Guards) -> list[Step]:
        return list(steps)
