"""Arranging a kernel's loops: merge them, unroll the very short ones, and cut long folds in chunks."""

from __future__ import annotations

from dataclasses import replace

from stridewise.backends.cpu.loops.choices import cost_of
from stridewise.backends.cpu.loops.vectors import (
    SINGLY,
    TAPS,
    effort_of,
    is_narrow,
    is_small,
    is_wide,
    may_reorder,
    with_lanes,
    with_records,
    with_small_steps,
    worth_specialising,
)
from stridewise.backends.cpu.tuning import LONG, NARROW
from stridewise.layout.dtypes import BOOL, I8, I16, I32, U8, U16, holds_every
from stridewise.loopir.kernel import SHORT, Apply, Fold, Kernel, Load, Terms, pruned, with_args
from stridewise.planner.loops import merge, split_reduction, unroll
from stridewise.planner.storage import Buffer
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Size

UNROLL_LIMIT = 400  # terms
SHORT_ROWS_WORK = 512  # elements
DEEP = 1 << 14  # terms in each sum of a product, from which it may be cut in chunks
LONGEST = 1 << 24  # terms in a chunk, since Ctrl-C is seen only between tasks
PARTIALS = 1 << 16  # results that the chunks of a split reduction may leave between them
PARTIAL_TYPES = {BOOL: U8, U8: U16, I8: I16, U16: I32, I16: I32}  # each holds a sum of `PARTIAL_SUM` of its key


def arrange(kernel: Kernel, split: tuple[int, ...], guards: Guards) -> tuple[list[Kernel], list[Buffer]]:
    """The kernels to run, and the buffers that they need between them. `split` has the loops of folds to share out."""
    if kernel.chunks:  # it has been arranged as a product, and its chunks must stay as they are
        return [with_small_steps(with_lanes(kernel, guards), guards)], []
    kernel = merge(kernel)
    for dot in (fold for fold in kernel.folds.values() if fold.op == "dot"):
        (product, *sums), buffers = split_reduction(kernel, dot.loops if _is_deep(kernel, dot, guards) else (), _chunks)
        return [product, *(with_lanes(each, guards) for each in sums)], buffers  # a back end loops over a product
    kernel = _unrolled(kernel, guards)
    if not kernel.folds and len(kernel.loops) > 1 and all(_is_short(loop, kernel, guards) for loop in kernel.loops):
        return [replace(kernel, scalar=True)], []  # as for a transpose of shape (2,) * 16
    if _folds_a_transpose(kernel, split, guards) or _folds_narrow_folds(kernel, split, guards):
        # Each row is a chunk, so that vectors can run across the rows.
        (rows, *rest), buffers = split_reduction(kernel, split, 1)
        kernels = [replace(unroll(rows, rows.chunks.inner, 1), chunks=None) if rows.chunks else rows, *rest]
    else:
        kernels, buffers = split_reduction(kernel, split, _chunks)
    kernels = [_with_partial_sums(kernel) for kernel in kernels]
    return [with_records(with_small_steps(with_lanes(kernel, guards), guards)) for kernel in kernels], buffers


def _unrolled(kernel: Kernel, guards: Guards) -> Kernel:
    """Each loop that goes leaves another innermost, which may be short too: ``image.repeat(2, axis=1)`` has 3 by 2."""
    whole = kernel
    for loop in _short_loops(kernel):
        is_short = _is_short(loop, whole, guards) or _is_a_few_taps(loop, kernel, guards)
        if len(kernel.terms) * SHORT <= UNROLL_LIMIT and is_short:
            kernel = unroll(kernel, loop, guards.fix(kernel.extents[loop]))
    while kernel is not whole and len(kernel.parallel) == len(kernel.loops) > 1 and len(kernel.stores) <= SHORT:
        if len(kernel.terms) * SHORT > UNROLL_LIMIT or not _is_short(loop := kernel.loops[-1], whole, guards):
            break
        kernel = unroll(kernel, loop, guards.fix(kernel.extents[loop]))
    return kernel


def _is_a_few_taps(loop: int, kernel: Kernel, guards: Guards) -> bool:
    """Whether a fold is a short sum of neighbouring vectors, as in a filter of 5 taps.

    As a loop it would keep its results in a row buffer, which costs more than so few terms do.
    """
    if [fold.loops for fold in kernel.folds.values()] != [(loop,)] or not kernel.loops or loop in kernel.loops:
        return False
    loads = (term for term in kernel.terms if isinstance(term, Load))
    is_plain = all(not load.args and effort_of(load, kernel.loops[-1], kernel, guards) <= 1 for load in loads)
    is_light = cost_of(kernel, range(len(kernel.terms))) * TAPS <= UNROLL_LIMIT // 2
    return is_plain and is_light and is_small(kernel.extents[loop], TAPS, kernel, guards)


def _chunks(results: Size, work: Size) -> Size:
    return sizes.minimum(sizes.minimum(sizes.maximum(64, work // LONGEST), PARTIALS // results), work // LONG)


def _is_short(loop: int, kernel: Kernel, guards: Guards) -> bool:
    """Whether to give up vectors along a loop, at the price of a kernel for each such size.

    A vector of 3 takes 20 ns. NumPy copies short rows quicker than that, but is slower still to reduce them.
    The 4 of a ``tensor<?x4xf32>`` has no such price, and a threshold on the other size would only add a kernel.
    """
    extent, volume = kernel.extents[loop], kernel.iterations()
    if isinstance(extent, int) and not isinstance(volume, int) and not kernel.folds:
        return extent <= SHORT
    least = worth_specialising(kernel) if kernel.folds else SHORT_ROWS_WORK
    return guards.decide(at_least(SHORT, extent) & at_least(volume, least))


def _is_deep(kernel: Kernel, dot: Fold, guards: Guards) -> bool:
    """Whether a product has so few results, and so much to sum for each, that threads should share the sums.

    ``x.T @ x`` on a million rows of 8 has 64 results: cut by results, it would be one task.
    """
    deep = at_least(kernel.volume(dot.loops), DEEP) & at_least(PARTIALS // 4, kernel.volume(kernel.loops))
    for loop in kernel.loops:
        deep &= at_least(256, kernel.extents[loop])
    return guards.decide(deep)


def _folds_a_transpose(kernel: Kernel, split: tuple[int, ...], guards: Guards) -> bool:
    """Whether a split reduction covers both axes of operands that disagree on the fast one: ``(a * b.T).sum()``."""
    nests = {fold.loops for fold in kernel.folds.values()}
    if len(nests) != 1 or len(nest := nests.pop()) < 2 or not set(nest) <= set(split):
        return False
    loads = (term for term in kernel.terms if isinstance(term, Load))
    is_crossed = any(
        effort_of(x, nest[-1], kernel, guards) == SINGLY and effort_of(x, nest[0], kernel, guards) == 1 for x in loads
    )
    return is_crossed and is_wide((nest[0], nest[-1]), kernel, guards)


def _folds_narrow_folds(kernel: Kernel, split: tuple[int, ...], guards: Guards) -> bool:
    """Whether a total has short folds inside it: ``(scores.argmax(axis=1) == labels).sum()``, on rows of 10."""
    outer = [fold for fold in kernel.folds.values() if fold.loops and set(fold.loops) <= set(split)]
    inner = [fold.loops[-1] for fold in kernel.folds.values() if fold.loops and fold not in outer]
    if not (outer and any(is_narrow(loop, kernel, guards) for loop in inner)):
        return False
    rows, results = kernel.extents[outer[0].loops[0]], kernel.volume(kernel.loops)
    return guards.decide(at_least(rows, NARROW + 1) & at_least(TAPS, results))  # more results would fill vectors


def _short_loops(kernel: Kernel) -> list[int]:
    """The loops that would waste most of a vector if they were short: of folds, and the fastest of each access."""
    if scans := [fold for fold in kernel.folds.values() if fold.at]:  # the 3 of a random walk, a chain for each
        size = scans[0].dtype.itemsize
        inside = [loop for fold in kernel.folds.values() if not fold.at for loop in reversed(fold.loops)]
        across = [x for x in kernel.loops if scans[0].at and scans[0].at.stride(x) == size * len(scans)]
        return [loop for loop in dict.fromkeys(inside + across) if loop not in scans[0].loops]
    if not may_reorder(kernel):
        return []
    loops = [loop for fold in kernel.folds.values() for loop in reversed(fold.loops)]
    loops += [
        loop for access in kernel.accesses() for loop, step in access.at.strides if step == access.stored.itemsize
    ]
    return list(dict.fromkeys(loops)) if len(kernel.used_loops) > 1 else []


def _with_partial_sums(kernel: Kernel) -> Kernel:
    """Add small integers in a small type first. A vector holds 32 bytes of ``mask.sum()``, and only 4 of its int64s."""

    def source(number: int) -> int:
        term = kernel.terms[number]
        return term.args[0] if isinstance(term, Apply) and term.op == "cast" else number

    partials = {}
    for number, fold in kernel.folds.items():
        small, *others = {kernel.terms[source(arg)].dtype for arg in fold.args}
        is_sum = fold.op == "add" and fold.loops and not fold.at and len(fold.args) <= SHORT and not others
        if is_sum and small in PARTIAL_TYPES and holds_every(fold.dtype, PARTIAL_TYPES[small]):
            partials[number] = PARTIAL_TYPES[small]
    if not partials:
        return kernel
    terms = Terms()
    moved: list[int] = []
    for number, term in enumerate(kernel.terms):
        if isinstance(term, Fold) and (dtype := partials.get(number)) is not None:
            args = tuple(terms.apply("cast", dtype, moved[source(arg)]) for arg in term.args)
            moved.append(terms.add(replace(term, args=args, partial=dtype)))
        else:
            moved.append(terms.add(with_args(term, [moved[arg] for arg in term.args])))
    stores = tuple(replace(store, args=tuple(moved[arg] for arg in store.args)) for store in kernel.stores)
    return pruned(replace(kernel, terms=tuple(terms.list), stores=stores))
