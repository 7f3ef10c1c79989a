"""Arranging a kernel's loops: merge them, unroll the very short ones, and choose which one fills the vectors."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import replace

from stridewise.backends.cpu.loops.choices import cost_of
from stridewise.backends.cpu.tuning import LONG, NARROW
from stridewise.layout.dtypes import BOOL, I8, I16, I32, U8, U16, holds_every
from stridewise.loopir.kernel import SHORT, Affine, Apply, Fold, Kernel, Load, Terms, pruned, with_args
from stridewise.planner.loops import merge, split_reduction, unroll
from stridewise.planner.storage import Buffer
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Size

UNROLL_LIMIT = 400  # terms
TAPS = 9  # iterations of a fold across results that are still unrolled
SHORT_ROWS_WORK = 512  # elements
TRANSPOSED, SINGLY = 3, 8  # the effort of filling a vector in these ways, if a plain load's is 1
GATHERED = 6  # and of a lane at a time by indices that are data, which often stay within one row
MISSING = 32  # and of a lane at a time, if each lane misses the cache
DEEP = 1 << 14  # terms in each sum of a product, from which it may be cut in chunks
LONGEST = 1 << 24  # terms in a chunk, since Ctrl-C is seen only between tasks
PARTIALS = 1 << 16  # results that the chunks of a split reduction may leave between them
PARTIAL_TYPES = {BOOL: U8, U8: U16, I8: I16, U16: I32, I16: I32}  # each holds a sum of `PARTIAL_SUM` of its key


def arrange(kernel: Kernel, split: tuple[int, ...], guards: Guards) -> tuple[list[Kernel], list[Buffer]]:
    """The kernels to run, and the buffers that they need between them. `split` has the loops of folds to share out."""
    if kernel.chunks:  # it has been arranged as a product, and its chunks must stay as they are
        return [_with_small_steps(_with_lanes(kernel, guards), guards)], []
    kernel = merge(kernel)
    for dot in (fold for fold in kernel.folds.values() if fold.op == "dot"):
        (product, *sums), buffers = split_reduction(kernel, dot.loops if _is_deep(kernel, dot, guards) else (), _chunks)
        return [product, *(_with_lanes(each, guards) for each in sums)], buffers  # a back end loops over a product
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
    return [_with_records(_with_small_steps(_with_lanes(kernel, guards), guards)) for kernel in kernels], buffers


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
    is_plain = all(not load.args and _effort(load, kernel.loops[-1], kernel, guards) <= 1 for load in loads)
    is_light = cost_of(kernel, range(len(kernel.terms))) * TAPS <= UNROLL_LIMIT // 2
    return is_plain and is_light and _is_small(kernel.extents[loop], TAPS, kernel, guards)


def _chunks(results: Size, work: Size) -> Size:
    return sizes.minimum(sizes.minimum(sizes.maximum(64, work // LONGEST), PARTIALS // results), work // LONG)


def _is_small(size: Size, limit: int, kernel: Kernel, guards: Guards) -> bool:
    """Whether to specialise for a small size. That compiles a kernel for each such size, so there must be much work.

    The 3 channels of a photograph earn one. Those of a 5 by 3 array do not.
    """
    return guards.decide(at_least(limit, size) & at_least(kernel.iterations(), _worth_specialising(kernel)))


def _is_short(loop: int, kernel: Kernel, guards: Guards) -> bool:
    """Whether to give up vectors along a loop, at the price of a kernel for each such size.

    A vector of 3 takes 20 ns. NumPy copies short rows quicker than that, but is slower still to reduce them.
    The 4 of a ``tensor<?x4xf32>`` has no such price, and a threshold on the other size would only add a kernel.
    """
    extent, volume = kernel.extents[loop], kernel.iterations()
    if isinstance(extent, int) and not isinstance(volume, int) and not kernel.folds:
        return extent <= SHORT
    least = _worth_specialising(kernel) if kernel.folds else SHORT_ROWS_WORK
    return guards.decide(at_least(SHORT, extent) & at_least(volume, least))


def _worth_specialising(kernel: Kernel) -> int:
    return LONG // 16 if kernel.is_repeated else LONG


def _is_deep(kernel: Kernel, dot: Fold, guards: Guards) -> bool:
    """Whether a product has so few results, and so much to sum for each, that threads should share the sums.

    ``x.T @ x`` on a million rows of 8 has 64 results: cut by results, it would be one task.
    """
    deep = at_least(kernel.volume(dot.loops), DEEP) & at_least(PARTIALS // 4, kernel.volume(kernel.loops))
    for loop in kernel.loops:
        deep &= at_least(256, kernel.extents[loop])
    return guards.decide(deep)


def _may_reorder(kernel: Kernel) -> bool:
    """Order matters in a scan or a scatter."""
    return not any(fold.at for fold in kernel.folds.values()) and all(len(store.args) == 1 for store in kernel.stores)


def _folds_a_transpose(kernel: Kernel, split: tuple[int, ...], guards: Guards) -> bool:
    """Whether a split reduction covers both axes of operands that disagree on the fast one: ``(a * b.T).sum()``."""
    nests = {fold.loops for fold in kernel.folds.values()}
    if len(nests) != 1 or len(nest := nests.pop()) < 2 or not set(nest) <= set(split):
        return False
    loads = (term for term in kernel.terms if isinstance(term, Load))
    is_crossed = any(
        _effort(x, nest[-1], kernel, guards) == SINGLY and _effort(x, nest[0], kernel, guards) == 1 for x in loads
    )
    return is_crossed and _is_wide((nest[0], nest[-1]), kernel, guards)


def _folds_narrow_folds(kernel: Kernel, split: tuple[int, ...], guards: Guards) -> bool:
    """Whether a total has short folds inside it: ``(scores.argmax(axis=1) == labels).sum()``, on rows of 10."""
    outer = [fold for fold in kernel.folds.values() if fold.loops and set(fold.loops) <= set(split)]
    inner = [fold.loops[-1] for fold in kernel.folds.values() if fold.loops and fold not in outer]
    if not (outer and any(_is_narrow(loop, kernel, guards) for loop in inner)):
        return False
    rows, results = kernel.extents[outer[0].loops[0]], kernel.volume(kernel.loops)
    return guards.decide(at_least(rows, NARROW + 1) & at_least(TAPS, results))  # more results would fill vectors


def _is_wide(loops: tuple[int, int], kernel: Kernel, guards: Guards) -> bool:
    """Whether two loops are long enough to be transposed in blocks, and their work too large for the nearest cache."""
    shorter = sizes.minimum(*(kernel.extents[loop] for loop in loops))
    return _may_reorder(kernel) and guards.decide(at_least(shorter, NARROW + 1) & at_least(kernel.iterations(), LONG))


def _short_loops(kernel: Kernel) -> list[int]:
    """The loops that would waste most of a vector if they were short: of folds, and the fastest of each access."""
    if scans := [fold for fold in kernel.folds.values() if fold.at]:  # the 3 of a random walk, a chain for each
        size = scans[0].dtype.itemsize
        inside = [loop for fold in kernel.folds.values() if not fold.at for loop in reversed(fold.loops)]
        across = [x for x in kernel.loops if scans[0].at and scans[0].at.stride(x) == size * len(scans)]
        return [loop for loop in dict.fromkeys(inside + across) if loop not in scans[0].loops]
    if not _may_reorder(kernel):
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


def _with_lanes(kernel: Kernel, guards: Guards) -> Kernel:
    """Vectorise across results, not along each innermost loop, if that suits the loops and what they read.

    Each way is weighed by the effort of filling a vector from every load. ``x.sum(axis=0)`` would gather along its
    fold, and reads neighbours across its results. ``x.sum(axis=1)`` on rows of 7 reads neighbours along its fold, but
    would leave vectors half empty and add up their lanes for each row, so a transposition costs less.
    """
    folds = [fold for fold in kernel.folds.values() if fold.loops]
    if any(len(store.args) > 1 for store in kernel.stores):  # a scatter keeps its order, and its lanes could meet
        return kernel
    if folds:
        reads = [(load, fold.loops[-1]) for fold in folds for load in _reads(kernel, fold)]
        levels = (0, *kernel.depths)
    elif len(kernel.loops) > 1 and _is_narrow(last := kernel.loops[-1], kernel, guards):
        kernel = replace(kernel, narrow=(last,))
        reads = [(x, last) for x in kernel.terms if isinstance(x, Load) and _effort(x, last, kernel, guards) == SINGLY]
        levels = (0, len(kernel.loops) - 1)
    else:
        return kernel
    shared = [loop for loop in kernel.loops[: levels[-1]] if not (kernel.chunks and loop == kernel.chunks.outer)]
    narrow = [loop for loop in dict.fromkeys(loop for _, loop in reads) if shared and _is_narrow(loop, kernel, guards)]

    chained = [loop for fold in folds for loop in fold.loops if shared and _is_a_chain(fold, kernel, guards)]

    def along(load: Load, loop: int) -> int:
        if loop in chained:
            return SINGLY
        if any(is_crossed(load, loop, lanes) for lanes in candidates):
            return MISSING
        return max(_effort(load, loop, kernel, guards), TRANSPOSED + 1 if loop in narrow else 0)

    def is_crossed(load: Load, loop: int, lanes: int) -> bool:
        """Whether it runs across the results, and another load along a long fold, as in ``(a * b.T).sum(1)``."""

        def efforts(x: Load) -> tuple[int, int]:
            return _effort(x, loop, kernel, guards), _effort(x, lanes, kernel, guards)

        disagrees = efforts(load) == (SINGLY, 1) and any(efforts(x) == (1, SINGLY) for x, _ in reads)
        return bool(folds) and disagrees and _is_wide((loop, lanes), kernel, guards)

    def across(load: Load, loop: int, lanes: int) -> int:
        effort, count = _effort(load, lanes, kernel, guards), guards.value(kernel.extents[lanes])
        may_turn = loop in (*narrow, *chained) or any(is_crossed(x, loop, lanes) for x, own in reads if own == loop)
        if load.args and may_turn:  # gathered rows can't be transposed, and only the shortest are better read by lanes
            may_turn = _is_small(kernel.extents[loop], TAPS, kernel, guards)
        turns = may_turn and load.at.stride(loop) == load.stored.itemsize and count >= NARROW
        return min(effort, TRANSPOSED) if turns else effort

    candidates = [loop for loop in reversed(shared) if guards.value(kernel.extents[loop]) > 1]
    efforts = {lanes: sum(across(load, loop, lanes) for load, loop in reads) for lanes in candidates}
    if not efforts or min(efforts.values()) >= sum(along(load, loop) for load, loop in reads):
        return kernel
    lanes = min(efforts, key=efforts.__getitem__)
    turned = [(load, loop) for load, loop in reads if across(load, loop, lanes) == TRANSPOSED or loop in kernel.loops]
    # The tile goes inside the other loops of its level, but for those that would transpose the same data again.
    start, end = next((a, b) for a, b in itertools.pairwise(levels) if lanes in kernel.loops[a:b])
    others = [loop for loop in kernel.loops[start:end] if loop != lanes]
    inside = [loop for loop in others if turned and all(load.at.stride(loop) == 0 for load, _ in turned)]
    level = (*(loop for loop in others if loop not in inside), lanes, *inside)
    blocked = {loop for load, loop in turned if across(load, loop, lanes) == TRANSPOSED}.difference(narrow)
    narrow = [loop for loop in narrow if any(loop == each for _, each in turned)]
    loops = (*kernel.loops[:start], *level, *kernel.loops[end:])
    return replace(
        kernel, loops=loops, across=lanes, narrow=tuple(narrow), blocked=() if narrow else (*sorted(blocked),)
    )


def _is_a_chain(fold: Fold, kernel: Kernel, guards: Guards) -> bool:
    """Whether it keeps its order and leaves one result, as ``x.prod(axis=1)`` does. Each step waits for the last."""
    is_ordered = fold.at is not None and fold.at.stride(fold.loops[-1]) == 0
    return is_ordered and guards.decide(at_least(kernel.iterations(), LONG))


def _is_narrow(loop: int, kernel: Kernel, guards: Guards) -> bool:
    chunked = kernel.chunks is not None and loop == kernel.chunks.inner
    return not chunked and _may_reorder(kernel) and _is_small(kernel.extents[loop], NARROW, kernel, guards)


def _reads(kernel: Kernel, fold: Fold) -> list[Load]:
    """The loads that are in the fold's own loops."""
    inside = kernel.cone(fold.args, lambda n: n in kernel.folds and bool(kernel.folds[n].loops))
    terms = (kernel.terms[number] for number in inside if kernel.free[number].intersection(fold.loops))
    return [term for term in terms if isinstance(term, Load)]


def _effort(load: Load, loop: int, kernel: Kernel, guards: Guards) -> int:
    """Of filling a vector along the loop: a splat, a load, a few loads and a shuffle, or a load for each lane."""
    if any(isinstance(kernel.terms[n], Load) and loop in kernel.free[n] for n in kernel.cone(load.args)):
        return GATHERED
    step = abs(guards.value(load.at.stride(loop))) / load.stored.itemsize
    return 0 if step == 0 else 1 if step == 1 else 2 if step <= SHORT else SINGLY


def _with_small_steps(kernel: Kernel, guards: Guards) -> Kernel:
    """Make a constant of a small step along a vectorised loop, such as the number of channels of an image."""
    inner = [kernel.loops[-1:], *(fold.loops[-1:] for fold in kernel.folds.values())]
    lanes = {kernel.across} if kernel.across is not None else set(itertools.chain(*inner))

    def fixed(at: Affine, itemsize: int) -> Affine:
        steps = {loop: step for loop, step in at.strides if loop in lanes and not isinstance(step, int)}
        small = [k for k, s in steps.items() if guards.value(s) > 0 and _is_small(s, SHORT * itemsize, kernel, guards)]
        return at.with_strides({loop: guards.fix(steps[loop]) for loop in small}) if small else at

    return kernel.map_affines(fixed)


def _with_records(kernel: Kernel) -> Kernel:
    """Give one base to accesses that between them cover whole records, as ``p[:, 0]`` and ``p[:, 1]`` may."""
    fields: dict[tuple[object, ...], set[int]] = defaultdict(set)

    def split(at: Affine, itemsize: int) -> tuple[tuple[object, ...], int]:
        constant = sizes.constant_of(at.base)
        return (at.base - constant, at.strides, itemsize), constant + at.offset

    def is_record_step(step: Size, itemsize: int) -> bool:
        return isinstance(step, int) and itemsize < step <= SHORT * itemsize

    for access in kernel.accesses():
        if any(is_record_step(step, access.stored.itemsize) for _, step in access.at.strides):
            key, offset = split(access.at, access.stored.itemsize)
            fields[key].add(offset)

    def rebased(at: Affine, itemsize: int) -> Affine:
        key, offset = split(at, itemsize)
        first, *others = sorted(fields.get(key, [0]))
        if not others or others[-1] - first != len(others) * itemsize:
            return at
        return Affine(at.base + at.offset - (offset - first), at.strides, offset - first)

    return kernel.map_affines(rebased) if fields else kernel
