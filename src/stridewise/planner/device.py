"""What the planner asks of a back end that runs kernels. The planner itself knows no instruction set and no cache."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from stridewise.graph.nodes import Node
from stridewise.layout.dtypes import DType
from stridewise.loopir.kernel import Kernel
from stridewise.planner.steps import Step
from stridewise.planner.storage import Buffer
from stridewise.symbolic.guards import Guards


@dataclass(frozen=True)
class Tuning:
    """The numbers that fusion weighs. Costs are in the units of `Device.cost`, and sizes in elements."""

    round_trip: int  # the cost of storing a value and loading it in another kernel
    cheap: int  # a cost that hides behind the loads and stores of any loop
    task: int  # the size of work that is worth handing to another thread
    few_rows: int  # reductions along rows, too few to give every thread some
    few_columns: int  # the same, for reductions down columns, which are shared out in wide tiles
    kept_row: int  # the longest row that stays in cache from one pass over it to the next
    kept_column: int  # the same, for the height of a tile of columns
    cached: int  # the largest array that is read as fast in tiles of columns as in whole rows
    short_run: int = 0  # the longest run of memory that is too short to be worth reading by itself


class Device(Protocol):
    tuning: Tuning

    def supports_op(self, node: Node) -> str | None:
        """None if the node can go in a kernel, or else the reason why not."""

    def evaluate(self, node: Node, operands: Sequence[Any]) -> Any:
        """Compute a node that it does not support, from its operands' ndarrays."""

    def cost(self, op: str, dtype: DType) -> int:
        """Roughly the vector instructions that a scalar op takes."""

    def arrange(self, kernel: Kernel, split: tuple[int, ...], guards: Guards) -> tuple[list[Kernel], list[Buffer]]:
        """The kernels to run for this one, and the buffers between them. `split` has the loops of a split reduction."""

    def combine(self, steps: Sequence[Step], kept: Collection[Buffer], guards: Guards) -> list[Step]:
        """The steps, with one launch for any run that is better so. The `kept` buffers must end up whole in memory."""
