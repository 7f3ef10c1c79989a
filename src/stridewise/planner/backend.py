"""What the planner asks of a back end. It knows no instruction set."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from stridewise.graph.nodes import Node
from stridewise.layout.dtypes import DType


class Backend(Protocol):
    def supports_op(self, node: Node) -> str | None:
        """None if the node can go in a kernel, or else the reason why not."""

    def cost(self, op: str, dtype: DType) -> int:
        """Roughly the vector instructions that a scalar op takes."""


# Computes one node from its operands' arrays, for what a back end declines.
Evaluator = Callable[[Node, Sequence[Any]], Any]
