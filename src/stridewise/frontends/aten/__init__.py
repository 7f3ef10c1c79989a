"""PyTorch's ATen graphs. Only `torch.compile` imports this, and so torch.

`partition` cuts a graph into segments and the ops that stay in PyTorch. A segment is a front end of its own, which
lowers each of its ops by the table in `ops`. Like StableHLO's, a functionalised graph has only values, so the rules
are written on that front end's `Tensor`.
"""

from stridewise.frontends.aten import ops
from stridewise.frontends.aten.decompositions import decompositions
from stridewise.frontends.aten.partition import partition
from stridewise.frontends.aten.segment import Segment

__all__ = ["Segment", "decompositions", "ops", "partition"]
