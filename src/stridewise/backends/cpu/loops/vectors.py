"""Choosing the loop that fills a kernel's vectors, and making the steps along it quick to read."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import replace

from stridewise.backends.cpu.tuning import LONG, NARROW
from stridewise.loopir.kernel import SHORT, Affine, Fold, Kernel, Load
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Size

TAPS = 9  # iterations of a fold across results that are still unrolled
TRANSPOSED, SINGLY = 3, 8  # the effort of filling a vector in these ways, if a plain load's is 1
GATHERED = 6  # and of a lane at a time by indices that are data, which often stay within one row
MISSING = 32  # and of a lane at a time, if each lane misses the cache


def with_lanes(kernel: Kernel, guards: Guards) -> Kernel:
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
    elif len(kernel.loops) > 1 and is_narrow(last := kernel.loops[-1], kernel, guards):
        kernel = replace(kernel, narrow=(last,))
        reads = [
            (x, last) for x in kernel.terms if isinstance(x, Load) and effort_of(x, last, kernel, guards) == SINGLY
        ]
        levels = (0, len(kernel.loops) - 1)
    else:
        return kernel
    shared = [loop for loop in kernel.loops[: levels[-1]] if not (kernel.chunks and loop == kernel.chunks.outer)]
    narrow = [loop for loop in dict.fromkeys(loop for _, loop in reads) if shared and is_narrow(loop, kernel, guards)]

    chained = [loop for fold in folds for loop in fold.loops if shared and _is_a_chain(fold, kernel, guards)]

    def along(load: Load, loop: int) -> int:
        if loop in chained:
            return SINGLY
        if any(is_crossed(load, loop, lanes) for lanes in candidates):
            return MISSING
        return max(effort_of(load, loop, kernel, guards), TRANSPOSED + 1 if loop in narrow else 0)

    def is_crossed(load: Load, loop: int, lanes: int) -> bool:
        """Whether it runs across the results, and another load along a long fold, as in ``(a * b.T).sum(1)``."""

        def efforts(x: Load) -> tuple[int, int]:
            return effort_of(x, loop, kernel, guards), effort_of(x, lanes, kernel, guards)

        disagrees = efforts(load) == (SINGLY, 1) and any(efforts(x) == (1, SINGLY) for x, _ in reads)
        return bool(folds) and disagrees and is_wide((loop, lanes), kernel, guards)

    def across(load: Load, loop: int, lanes: int) -> int:
        effort, count = effort_of(load, lanes, kernel, guards), guards.value(kernel.extents[lanes])
        may_turn = loop in (*narrow, *chained) or any(is_crossed(x, loop, lanes) for x, own in reads if own == loop)
        if load.args and may_turn:  # gathered rows can't be transposed, and only the shortest are better read by lanes
            may_turn = is_small(kernel.extents[loop], TAPS, kernel, guards)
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


def is_narrow(loop: int, kernel: Kernel, guards: Guards) -> bool:
    chunked = kernel.chunks is not None and loop == kernel.chunks.inner
    return not chunked and may_reorder(kernel) and is_small(kernel.extents[loop], NARROW, kernel, guards)


def is_wide(loops: tuple[int, int], kernel: Kernel, guards: Guards) -> bool:
    """Whether two loops are long enough to be transposed in blocks, and their work too large for the nearest cache."""
    shorter = sizes.minimum(*(kernel.extents[loop] for loop in loops))
    return may_reorder(kernel) and guards.decide(at_least(shorter, NARROW + 1) & at_least(kernel.iterations(), LONG))


def is_small(size: Size, limit: int, kernel: Kernel, guards: Guards) -> bool:
    """Whether to specialise for a small size. That compiles a kernel for each such size, so there must be much work.

    The 3 channels of a photograph earn one. Those of a 5 by 3 array do not.
    """
    return guards.decide(at_least(limit, size) & at_least(kernel.iterations(), worth_specialising(kernel)))


def worth_specialising(kernel: Kernel) -> int:
    return LONG // 16 if kernel.is_repeated else LONG


def may_reorder(kernel: Kernel) -> bool:
    """Order matters in a scan or a scatter."""
    return not any(fold.at for fold in kernel.folds.values()) and all(len(store.args) == 1 for store in kernel.stores)


def _reads(kernel: Kernel, fold: Fold) -> list[Load]:
    """The loads that are in the fold's own loops."""
    inside = kernel.cone(fold.args, lambda n: n in kernel.folds and bool(kernel.folds[n].loops))
    terms = (kernel.terms[number] for number in inside if kernel.free[number].intersection(fold.loops))
    return [term for term in terms if isinstance(term, Load)]


def effort_of(load: Load, loop: int, kernel: Kernel, guards: Guards) -> int:
    """Of filling a vector along the loop: a splat, a load, a few loads and a shuffle, or a load for each lane."""
    if any(isinstance(kernel.terms[n], Load) and loop in kernel.free[n] for n in kernel.cone(load.args)):
        return GATHERED
    step = abs(guards.value(load.at.stride(loop))) / load.stored.itemsize
    return 0 if step == 0 else 1 if step == 1 else 2 if step <= SHORT else SINGLY


def with_small_steps(kernel: Kernel, guards: Guards) -> Kernel:
    """Make a constant of a small step along a vectorised loop, such as the number of channels of an image."""
    inner = [kernel.loops[-1:], *(fold.loops[-1:] for fold in kernel.folds.values())]
    lanes = {kernel.across} if kernel.across is not None else set(itertools.chain(*inner))

    def fixed(at: Affine, itemsize: int) -> Affine:
        steps = {loop: step for loop, step in at.strides if loop in lanes and not isinstance(step, int)}
        small = [k for k, s in steps.items() if guards.value(s) > 0 and is_small(s, SHORT * itemsize, kernel, guards)]
        return at.with_strides({loop: guards.fix(steps[loop]) for loop in small}) if small else at

    return kernel.map_affines(fixed)


def with_records(kernel: Kernel) -> Kernel:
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
