"""Which ops PyTorch should rewrite as simpler ones before we see them."""

from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from stridewise.frontends.aten.call import RULES, name_of

# Beyond those that lead to core ATen, these lead to ops in our table.
_MORE = """
    _adaptive_avg_pool2d _batch_norm_no_update _batch_norm_with_update_functional _native_batch_norm_legit
    _native_batch_norm_legit_functional _addmm_activation addmv batch_norm_backward diagonal_scatter dist
    linalg_vector_norm narrow_copy native_batch_norm native_group_norm permute_copy repeat unbind_copy
    upsample_bilinear2d view_copy
"""
# PyTorch's own kernels for these are quicker than their decompositions.
_WHOLE = "col2im", "isin", "max_unpool2d", "max_unpool3d", "unfold_backward"


@cache
def decompositions() -> dict[Any, Any]:
    """A random op stays whole, so that a seed gives the numbers that it gives in eager mode."""
    table = {**core_aten_decompositions(), **get_decompositions([getattr(torch.ops.aten, op) for op in _MORE.split()])}
    return {
        op: decomposition
        for op, decomposition in table.items()
        if name_of(op) not in RULES and not name_of(op).startswith(_WHOLE)
        if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ())
    }
