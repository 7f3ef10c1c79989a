"""Rough counts of instructions, for cutting a loop into tasks and for knowing when to look at the clock."""

from __future__ import annotations

from collections.abc import Sequence

from stridewise.codegen import ops
from stridewise.loopir.kernel import Apply
from stridewise.loopir.statements import For, Nest, Run, Statement, When
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import typical

OPEN_TURNS = 16  # a guess, for a `while`
CALL = 2000  # of Python


def cost(nest: Nest, statement: Statement) -> int:
    term = nest.item(statement)
    return ops.cost(term.op, nest.terms[term.args[-1]].dtype) if isinstance(term, Apply) else 1


def own_work(nest: Nest, block: Sequence[Statement]) -> int:
    """Without the turns of inner loops, which count their own unless they are few."""
    total = 1
    for each in block:
        if isinstance(each, When):
            total += own_work(nest, each.then) + own_work(nest, each.otherwise)
        elif isinstance(each, For) and isinstance(each.count, int):
            total += min(each.count, 1 << 14) * own_work(nest, each.body)
        else:
            total += CALL if isinstance(each, Run) else cost(nest, each)
    return total


def work(nest: Nest, block: Sequence[Statement]) -> Size:
    """Of everything in the block, in terms of sizes that are known at entry."""
    total: Size = 0
    for each in block:
        if isinstance(each, When):
            total += sizes.maximum(work(nest, each.then), work(nest, each.otherwise))
        elif isinstance(each, For):
            total += (OPEN_TURNS if each.count is None else _about(each.count)) * (work(nest, each.body) + 1)
        elif isinstance(each, Run):
            total += _about(each.step.kernel.iterations()) if hasattr(each.step, "kernel") else CALL
        else:
            total += cost(nest, each)
    return total


def _about(count: Size) -> Size:
    return sizes.minimum(sizes.maximum(typical(count), 1), 1 << 15)  # so that no product of a few overflows
