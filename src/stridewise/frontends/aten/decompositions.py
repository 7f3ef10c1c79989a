"""Which ops PyTorch should rewrite as simpler ones before we see them."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch._decomp import core_aten_decompositions, get_decompositions

from stridewise.frontends.aten.call import RULES, name_of

# Beyond those that lead to core ATen, these lead to ops in our table.
_MORE = """
    _batch_norm_no_update _batch_norm_with_update_functional _native_batch_norm_legit
    _native_batch_norm_legit_functional _addmm_activation addmv batch_norm_backward diagonal_scatter dist
    linalg_vector_norm narrow_copy native_batch_norm native_group_norm permute_copy repeat unbind_copy
    upsample_bilinear2d view_copy
"""
# PyTorch's own kernels for these are quicker than their decompositions.
_WHOLE = "col2im", "isin", "max_unpool2d", "max_unpool3d", "unfold_backward"


def _even_pool(x: Any, size: Sequence[int]) -> Any:
    """Windows of unequal lengths would be gathers, which take three times as long as PyTorch's kernel."""
    if 0 in size or any(n % count != 0 for n, count in zip(x.shape[-2:], size)):
        return NotImplemented
    return F.avg_pool2d(x, [n // count for n, count in zip(x.shape[-2:], size)])


def _encoder_layer(x: Any, width: int, heads: int, *others: Any) -> Any:
    """The one op that `nn.TransformerEncoderLayer` is in inference. Its masks have rules of their own, so they stay."""
    inward, outward, (is_gelu, norm_first, eps) = others[:2], others[2:4], others[4:7]
    norms, up, down, mask = (others[7:9], others[9:11]), others[11:13], others[13:15], others[15:16]
    if x.is_nested or any(each is not None for each in mask):
        return NotImplemented

    def attend(x: Any) -> Any:
        q, k, v = F.linear(x, *inward).unflatten(-1, (3, heads, width // heads)).permute(2, 0, 3, 1, 4)
        return F.linear(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2), *outward)

    def feed(x: Any) -> Any:
        return F.linear((F.gelu if is_gelu else F.relu)(F.linear(x, *up)), *down)

    for block, norm in zip((attend, feed), norms):
        normalised = partial(F.layer_norm, normalized_shape=[width], weight=norm[0], bias=norm[1], eps=eps)
        x = x + block(normalised(x)) if norm_first else normalised(x + block(x))
    return x.contiguous()


_OWN = {"_adaptive_avg_pool2d": _even_pool, "_transformer_encoder_layer_fwd": _encoder_layer}


@cache
def decompositions() -> dict[Any, Any]:
    """A random op stays whole, so that a seed gives the numbers that it gives in eager mode."""
    table = {**core_aten_decompositions(), **get_decompositions([getattr(torch.ops.aten, op) for op in _MORE.split()])}
    table |= {getattr(torch.ops.aten, op).default: decomposition for op, decomposition in _OWN.items()}
    return {
        op: decomposition
        for op, decomposition in table.items()
        if name_of(op) not in RULES and not name_of(op).startswith(_WHOLE)
        if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ())
    }
