"""Ops that make a tensor from numbers, or from copies of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stridewise.frontends.aten.call import Call, axes_of, axis_of, expanded, rule
from stridewise.frontends.aten.ops.views import select, sliced
from stridewise.frontends.stablehlo.ops.shapes import joined
from stridewise.frontends.stablehlo.ops.windows import Padding, padded
from stridewise.frontends.stablehlo.tensor import Operand, Tensor
from stridewise.frontends.stablehlo.types import DOUBLE, INDEX
from stridewise.symbolic.sizes import Poly, Size, ceil_divide, maximum

rule("clone _to_copy lift_fresh_copy prims.convert_element_type")(lambda call, x: x)
rule("copy")(lambda call, x, source: expanded(source, x.shape))
rule("flip")(lambda call, x, dims: x.reverse(axes_of(x, dims) if dims else []))
rule("scalar_tensor")(lambda call, value: call.tensor(value))
rule("full")(lambda call, shape, value: call.tensor(value).spread([], call.shape(shape)))
rule("full_like fill.Scalar")(lambda call, x, value: call.tensor(value).spread([], x.shape))
rule("empty.memory_format")(lambda call, shape: call.tensor(0).spread([], call.shape(shape)))
rule("empty_like")(lambda call, x: call.tensor(0).spread([], x.shape))
rule("empty_permuted empty_strided")(lambda call, shape, _: call.tensor(0).spread([], call.shape(shape)))


@rule("prims.iota")
def iota(call: Call, length: Size, start: Size, step: Size) -> Tensor:
    return Tensor(call.b, call.b.graph.iota(call.shape([length]), start, [step]), INDEX)


@rule("arange.start_step")
def arange(call: Call, start: Any, stop: Any, step: Any) -> Tensor:
    if all(isinstance(n, int | Poly) for n in (start, stop)) and isinstance(step, int):
        return iota(call, maximum(ceil_divide((stop - start) * (1 if step > 0 else -1), abs(step)), 0), start, step)
    is_fixed = all(isinstance(n, int | float) for n in (start, stop, step))
    call.require(is_fixed and call.element.kind == "f", "its length is found in floating point")
    count = Tensor.iota(call.b, (int(call.node.meta["val"].shape[0]),), 0).to(DOUBLE)
    return count * float(step) + float(start)


@rule("cat")
def cat(call: Call, parts: Sequence[Tensor], dim: int) -> Tensor:
    """For old programs' sake, PyTorch skips a part of shape (0,), whatever the rank of the others."""
    first, *others = [call.tensor(x) for x in parts if x.shape != (0,)] or parts[:1]
    axis = axis_of(first, dim)
    for x in others:
        call.b.agree(x.shape[:axis] + x.shape[axis + 1 :], first.shape[:axis] + first.shape[axis + 1 :])
    return joined([first, *others], axis) if others else first


@rule("constant_pad_nd")
def pad(call: Call, x: Tensor, edges: Sequence[Size], value: Operand) -> Tensor:
    paddings = [*map(Padding, edges[::2], edges[1::2]), *[Padding()] * (x.rank - len(edges) // 2)]
    return padded(x, call.tensor(value), paddings[::-1])


def _overwritten(call: Call, memory: Tensor, region: Tensor, source: Tensor) -> Tensor:
    return memory.updated(region, expanded(call.tensor(source), region.shape))


@rule("slice_scatter")
def slice_scatter(call: Call, x: Tensor, source: Tensor, *where: Any) -> Tensor:
    return _overwritten(call, x := x.stored(), sliced(call, x, *where), source)


@rule("select_scatter")
def select_scatter(call: Call, x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor:
    return _overwritten(call, x := x.stored(), select(call, x, dim, index), source)
