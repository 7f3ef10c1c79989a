"""Matrix products, and attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.frontends.aten.call import Call, expanded, fold, narrowed, rule
from stridewise.frontends.aten.ops.reductions import exponentials
from stridewise.frontends.stablehlo.ops.shapes import joined
from stridewise.frontends.stablehlo.tensor import Operand, Tensor
from stridewise.graph import ops

MOST_KEYS = 512  # of attention's backward pass
BAND, MOST_BANDS = 128, 4  # the fewest queries in a band of causal attention; each band has kernels of its own


def multiplied(a: Tensor, b: Tensor, batch: int, contracted: int = 1) -> Tensor:
    """(batch, m, k) by (batch, k, n), where each is any number of axes. Half types are summed in float32."""
    a.b.agree(a.shape[:batch] + a.shape[a.rank - contracted :], b.shape[: batch + contracted])
    a, b = a.widened(), b.widened()
    return a.holding(a.b.graph.dot(a.node, b.node, batch, contracted))


@rule("mm bmm mv dot")
def matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    call.require(a.element == b.element and a.kind != "b", "its operands' types are an error")
    return multiplied(a, b, max(a.rank - 2, 0))


@rule("addmm baddbmm")
def addmm(call: Call, bias: Tensor, a: Tensor, b: Tensor, beta: Operand, alpha: Operand) -> Tensor:
    total = matmul(call, a, b)
    total = total if alpha == 1 else total * call.wide(alpha)
    if beta == 0:  # then not even a NaN in the bias counts
        return total
    bias = expanded(call.wide(bias), total.shape)
    return total + (bias if beta == 1 else call.wide(beta).equals(0).pick(0, bias * call.wide(beta)))


def _grouped(x: Tensor, groups: Tensor) -> Tensor:
    """(batch, head, ...) as (batch, group, head in the group, ...). Keys and values have one head for each group."""
    count = groups.shape[1]
    each = x.b.guards.exact_quotient(x.shape[1], count) if count != 0 else None
    x.b.require(each is not None, "the heads do not fall into groups")
    return x.reshape([x.shape[0], count, *x.b.extents([each or 0]), *x.shape[2:]])


def _scores(
    call: Call, q: Tensor, k: Tensor, is_causal: bool, mask: Tensor | None, scale: Tensor, first: int = 0
) -> Tensor:
    """(batch, group, head, query, key). The queries start with number `first`."""
    scores = multiplied(_grouped(q, k), k.transpose([0, 1, 3, 2]), 2) * scale
    if mask is not None:
        call.require(mask.kind == "f", "its mask is not of floats")
        scores += _grouped(expanded(call.wide(mask), (*q.shape[:3], k.shape[2])), k)
    if is_causal:
        query, key = (Tensor.iota(call.b, scores.shape, axis) for axis in (3, 4))
        scores = (key <= query + first).pick(scores, -np.inf)
    return scores


def _scale(call: Call, q: Tensor, given: Operand | None) -> Tensor:
    return 1 / call.wide(q.shape[-1]).sqrt() if given is None else call.wide(given)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    call: Call,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float,
    causal: bool,
    mask: Tensor | None,
    scale: Operand | None,
) -> list[Tensor]:
    """The result, and the logarithm of each row's sum, from which the backward pass finds the weights again."""
    call.require(dropout == 0, "it has dropout")
    scale, (queries, keys) = _scale(call, q, scale), (q.shape[2], k.shape[2])
    if not (causal and mask is None and isinstance(queries, int) and queries == keys and queries >= 2 * BAND):
        return _attended(_scores(call, q, k, causal, mask, scale), q, v)
    # A band of queries needs no key after its own last, so four bands do five eighths of the work.
    # Each is stored at once, which keeps its kernels together for the back end to chain.
    height, bands = max(BAND, -(-queries // MOST_BANDS)), []
    for first in range(0, queries, height):
        count = min(height, queries - first)
        rows, (seen, values) = narrowed(q, 2, first, count), (narrowed(x, 2, 0, first + count) for x in (k, v))
        bands.append([x.stored() for x in _attended(_scores(call, rows, seen, True, None, scale, first), rows, values)])
    return [joined(parts, 2) for parts in zip(*bands)]


def _attended(scores: Tensor, q: Tensor, v: Tensor) -> list[Tensor]:
    """The scores are scaled and masked once, as they are stored, and only the short rows of the result are divided."""
    peak, powers, total = exponentials(scores.stored(), [4], safe=True)
    mixed = multiplied(powers, v, 2)
    mixed *= (1 / total).spread(range(4), mixed.shape)
    return [mixed.reshape([*q.shape[:3], v.shape[3]]), (peak + total.log()).reshape(q.shape[:3])]


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(call: Call, upstream: Tensor, q: Tensor, k: Tensor, v: Tensor, *others: Any) -> list[Tensor]:
    """Unlike PyTorch's, this stores the weights of every head. So it takes only sequences for which that is cheap."""
    result, logarithm, dropout, causal, mask, scale = others
    call.require(dropout == 0, "it has dropout")
    call.b.require_order(k.shape[2], MOST_KEYS, cause="the sequence is too long")
    scale = _scale(call, q, scale)
    scores = _scores(call, q, k, causal, mask, scale)
    q, upstream, result, logarithm = (_grouped(x, k).widened() for x in (q, upstream, result, logarithm))
    weights = (scores - logarithm.spread(range(4), scores.shape)).exp()
    mean = fold(ops.ADD, upstream * result, [4]).spread(range(4), scores.shape)
    slopes = weights * (multiplied(upstream, v.transpose([0, 1, 3, 2]), 2) - mean) * scale
    by_key = (multiplied(a.transpose([0, 1, 4, 2, 3]), b, 2, 2) for a, b in ((slopes, q), (weights, upstream)))
    return [multiplied(slopes, k, 2).reshape([q.shape[0], q.shape[1] * q.shape[2], *q.shape[3:]]), *by_key]
