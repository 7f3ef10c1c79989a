"""Two products that go over one matrix, as in ``a.T @ (a @ x)``, as a chain: the second finds each block in cache.

The second sums over the rows, so each block leaves partial sums, and a third kernel adds those up.
"""

from __future__ import annotations

from dataclasses import replace

from stridewise.backends.cpu.chaining import FEWEST_BLOCKS, LARGEST_BLOCK, Chain, touches
from stridewise.backends.cpu.loops.arrange import arrange
from stridewise.backends.cpu.tuning import TUNING
from stridewise.loopir.kernel import Decode, Fold, Kernel, Load
from stridewise.planner.loops import split_reduction
from stridewise.planner.steps import Launch
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Symbol

BLOCK_BYTES = 1 << 18  # of the matrix, for the second-level cache
FEWEST_ROWS = 16  # in a block, so that the partial sums are a small part of the traffic
FEW = 8  # uses of each element of the matrix. With more, arithmetic takes longer than reading


def _product_of(kernel: Kernel) -> Fold | None:
    return next((fold for fold in kernel.folds.values() if fold.op == "dot" and len(fold.loops) == 1), None)


def _factors(kernel: Kernel, product: Fold) -> list[Load]:
    return [term for term in map(kernel.terms.__getitem__, kernel.cone(product.args)) if isinstance(term, Load)]


def with_matrix_read_once(one: Launch, other: Launch, guards: Guards) -> list[Launch] | None:
    """What should replace two launches in a row, if they are such products."""
    first, second = one.kernel, other.kernel
    if not (isinstance(first, Kernel) and isinstance(second, Kernel)) or first.chunks:
        return None
    if not ((along := _product_of(first)) and (down := _product_of(second))):
        return None
    [depth], [summed] = along.loops, down.loops
    rows, width = second.chunks.total if second.chunks else second.extents[summed], first.extents[depth]
    shared = [
        (a, loop)
        for a in _factors(first, along)
        for b in _factors(second, down)
        for loop in first.loops
        if a.at.base == b.at.base and a.at.stride(depth) == a.stored.itemsize and first.extents[loop] == rows
        if a.at.stride(loop) == b.at.stride(summed) != 0
    ]
    if not shared or not _passes_rows(one, shared[0][1], second, down):
        return None
    [(matrix, loop), *_] = shared
    row_bytes, size = width * matrix.stored.itemsize, rows * width
    height = second.extents[summed] if second.chunks else sizes.maximum(BLOCK_BYTES // row_bytes, FEWEST_ROWS)
    pays = at_least(size, TUNING.cached + 1) & at_least(
        FEW * size, sizes.maximum(first.iterations(), second.iterations())
    )
    if not guards.decide(pays & at_least(rows, FEWEST_BLOCKS * height) & at_least(LARGEST_BLOCK, height * row_bytes)):
        return None

    used, sums = (*one.buffers, *other.buffers), []
    if not second.chunks:
        (second, last), partials = split_reduction(second, down.loops, height)
        used += tuple(partials)
        sums = [Launch(kernel, used, other.fused) for kernel in arrange(last, (), guards)[0]]
    chunks = second.chunks
    assert chunks is not None
    # The first product's last block overlaps the one before. The second's must not, and is shorter.
    row, number = Symbol("corner", low=0), Symbol("block", low=0)
    first, second = _part(first, loop, row, height), _part(second, chunks.outer, number, 1)
    second = replace(second, chunks=replace(chunks, total=rows - number.size * height))
    chain = Chain((first, second), (rows,), height, (row,), Symbol("scratch"), 0, number)
    return [Launch(chain, used, (*one.fused, *other.fused)), *sums]


def _passes_rows(one: Launch, loop: int, second: Kernel, down: Fold) -> bool:
    """Whether the first product only fills new buffers, of which a block of the second needs the same rows alone."""
    first = one.kernel
    assert isinstance(first, Kernel)
    for store in first.stores:
        buffer = next((each for each in one.buffers if each.nbytes is not None and touches(store.at, each)), None)
        if buffer is None or len(store.args) > 1 or sum(touches(at, buffer) for at in first.affines()) > 1:
            return False
        places = {(store.at.stride(n), first.extents[n]) for n in first.loops if n != loop}
        for load in (load for load in _factors(second, down) if touches(load.at, buffer)):
            others = {(s, second.extents[n]) for n, s in load.at.strides if n in second.loops}
            others -= {(load.at.stride(c.outer), second.extents[c.outer]) for c in [second.chunks] if c}
            is_same_row = load.at.base == store.at.base and load.at.stride(down.loops[0]) == store.at.stride(loop)
            if load.args or not is_same_row or not others <= places:
                return False
    return not any(isinstance(term, Decode) for term in second.terms)  # whose address is a value


def _part(kernel: Kernel, loop: int, start: Symbol, count: sizes.Size) -> Kernel:
    """For `count` iterations of a loop, from `start`."""
    moved = kernel.map_affines(lambda at, _: replace(at, base=at.base + at.stride(loop) * start.size))
    return replace(moved, extents=(*kernel.extents[:loop], count, *kernel.extents[loop + 1 :]))
