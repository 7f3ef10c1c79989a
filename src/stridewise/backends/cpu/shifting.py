"""A shift within one array, as in ``x[:-1] = x[1:]``, in one pass.

The planner stages it through a buffer, since one task could overwrite what another has yet to read. A single task
needs no buffer if it walks away from what it writes, as `memmove` does, and it moves less than half as many bytes.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

from stridewise.backends.cpu.chaining import touches
from stridewise.loopir.kernel import Affine, Kernel, Load, Store
from stridewise.planner.steps import Launch
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least, known


def as_one_move(one: Launch, other: Launch) -> list[Launch] | None:
    """If the first launch fills the staging buffer of a shift, and the second empties it."""
    if one.fused != other.fused or not (first := _copy_of(one)) or not (second := _copy_of(other)):
        return None
    (kernel, source, staged), (last, unstaged, target) = first, second
    is_staged = staged.at == unstaged.at and (kernel.loops, kernel.extents) == (last.loops, last.extents)
    if not is_staged or (source.stored, source.at.strides) != (target.stored, target.at.strides):
        return None
    steps = [(target.at.stride(loop), kernel.extents[loop]) for loop in kernel.loops] + [(target.stored.itemsize, 1)]
    if not all(known(at_least(outer, step * count)) for (outer, _), (step, count) in pairwise(steps)):
        return None  # the loops do not go straight through memory
    gap = source.at.base + source.at.offset - target.at.base - target.at.offset
    move = replace(kernel, depths=(0,), stores=(target,))  # no loop is parallel
    if not known(at_least(gap, 0)):
        if not known(at_least(0, gap)):
            return None
        move = move.map_affines(lambda at, _: _backwards(at, kernel))
    return [Launch(move, tuple(buffer for buffer in one.buffers if not touches(staged.at, buffer)), one.fused)]


def _copy_of(launch: Launch) -> tuple[Kernel, Load, Store] | None:
    match launch.kernel:
        case Kernel(terms=[Load(args=[]) as load], stores=[Store(args=[_]) as store], across=None) as kernel:
            return kernel, load, store
    return None


def _backwards(at: Affine, kernel: Kernel) -> Affine:
    end = sizes.dot((step for _, step in at.strides), [kernel.extents[loop] - 1 for loop, _ in at.strides])
    return Affine(at.base + end, tuple((loop, -step) for loop, step in at.strides), at.offset)
