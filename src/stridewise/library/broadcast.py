"""`broadcast_in_dim`: broadcasting as StableHLO states it, with each axis of the operand sent where the caller says."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stridewise.frontends.numpy.functions.shapes import broadcast_to
from stridewise.frontends.numpy.operands import lift
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.layout.checks import integers, sizes
from stridewise.layout.strided import check_broadcast
from stridewise.library.primitive import Primitive
from stridewise.symbolic.indexing import IndexMap


def _broadcast_in_dim(x: ArrayLike, shape: Sequence[int], dims: Sequence[int]) -> NDArray[Any]:
    """A read-only view of `x` with this shape, in which axis `i` of `x` has become axis ``dims[i]``.

    Each axis of `x` has the size of the axis that it becomes, or size 1. Along any other axis, everything repeats.
    """
    x, shape, dims = np.asarray(x), sizes("shape", shape), integers("dims", dims)
    check_broadcast(x.shape, shape, dims)
    new = [axis for axis in range(len(shape)) if axis not in dims]
    return np.broadcast_to(np.expand_dims(x.transpose(np.argsort(dims)), new), shape)


def _traced_broadcast_in_dim(x: Any, shape: Sequence[Any], dims: Sequence[int]) -> Tracer:
    x, dims = lift(x), integers("dims", dims)
    check_broadcast([None] * x.ndim, [None] * len(shape), dims)  # `broadcast_to` guards the sizes
    axes = [dims.index(axis) if axis in dims else None for axis in range(len(shape))]
    return broadcast_to(x.viewed(IndexMap.picking(x.dims, axes)), shape)


broadcast_in_dim = Primitive(_broadcast_in_dim, _traced_broadcast_in_dim)
