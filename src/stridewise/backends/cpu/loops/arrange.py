"""Arranging a kernel's loops: merge them, unroll the very short ones, and choose which one fills the vectors."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import replace

from stridewise.backends.cpu.tuning import LONG, NARROW
from stridewise.layout.dtypes import I64
from stridewise.loopir.kernel import (
    SHORT,
    Affine,
    Chunks,
    Fold,
    Kernel,
    Load,
    Second,
    Store,
    Term,
    Terms,
    pruned,
    with_args,
)
from stridewise.planner.storage import Array, Buffer
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Size

UNROLL_LIMIT = 400  # terms
TRANSPOSED, SINGLY = 3, 8  # the effort of filling a vector in these ways, if a plain load's is 1
DEEP = 1 << 14  # terms in each sum of a product, from which it may be cut in chunks
LONGEST = 1 << 24  # terms in a chunk, since Ctrl-C is seen only between tasks
PARTIALS = 1 << 16  # results that the chunks of a split reduction may leave between them


def arrange(kernel: Kernel, split: tuple[int, ...], guards: Guards) -> tuple[list[Kernel], list[Buffer]]:
    """The kernels to run, and the buffers that they need between them. `split` has the loops of folds to share out."""
    if kernel.chunks:  # it has been arranged as a product, and its chunks must stay as they are
        return [_with_small_steps(_with_lanes(kernel, guards), guards)], []
    kernel = merge(kernel)
    for dot in (fold for fold in kernel.folds.values() if fold.op == "dot"):
        (product, *sums), buffers = split_reduction(kernel, dot.loops if _is_deep(kernel, dot, guards) else ())
        return [product, *(_with_lanes(each, guards) for each in sums)], buffers  # a back end loops over a product
    for loop in _short_loops(kernel):
        if len(kernel.terms) * SHORT <= UNROLL_LIMIT and _is_small(kernel.extents[loop], SHORT, kernel, guards):
            kernel = unroll(kernel, loop, guards.fix(kernel.extents[loop]))
    kernels, buffers = split_reduction(kernel, split)
    return [_with_records(_with_small_steps(_with_lanes(kernel, guards), guards)) for kernel in kernels], buffers


def _is_small(size: Size, limit: int, kernel: Kernel, guards: Guards) -> bool:
    """Whether to specialise for a small size. That compiles a kernel for each such size, so there must be much work.

    The 3 channels of a photograph earn one. Those of a 5 by 3 array do not.
    """
    return guards.decide(at_least(limit, size) & at_least(kernel.volume(), LONG))


def _is_deep(kernel: Kernel, dot: Fold, guards: Guards) -> bool:
    """Whether a product has so few results, and so much to sum for each, that threads should share the sums.

    ``x.T @ x`` on a million rows of 8 has 64 results: cut by results, it would be one task.
    """
    deep = at_least(kernel.volume(dot.loops), DEEP) & at_least(PARTIALS // 4, kernel.volume(kernel.loops))
    for loop in kernel.loops:
        deep &= at_least(256, kernel.extents[loop])
    return guards.decide(deep)


def _without(kernel: Kernel, loop: int) -> Kernel:
    """With a loop taken out of every nest. Nothing may depend on it any more."""

    def rest(loops: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(each for each in loops if each != loop)

    terms = tuple(replace(t, loops=rest(t.loops)) if isinstance(t, Fold) else t for t in kernel.terms)
    depths = tuple(sorted({len(rest(kernel.loops[:depth])) for depth in kernel.depths}))
    return replace(kernel, loops=rest(kernel.loops), depths=depths, terms=terms)


def merge(kernel: Kernel) -> Kernel:
    """Make one loop of two that are always nested together, and that walk everything as one would."""
    nests = [fold.loops for fold in kernel.folds.values()]
    nests += [kernel.loops[a:b] for a, b in itertools.pairwise((0, *kernel.depths, len(kernel.loops)))]
    for outer, inner in (pair for nest in nests for pair in itertools.pairwise(nest)):
        together = all((outer, inner) in itertools.pairwise(nest) for nest in nests if outer in nest or inner in nest)
        if together and all(at.stride(outer) == at.stride(inner) * kernel.extents[inner] for at in kernel.affines()):
            extents = list(kernel.extents)
            extents[inner] = extents[inner] * extents[outer]
            kernel = kernel.map_affines(lambda at, _, outer=outer: at.with_strides({outer: 0}))  # type: ignore[misc]
            return merge(replace(_without(kernel, outer), extents=tuple(extents)))
    return kernel


def _may_reorder(kernel: Kernel) -> bool:
    """Order matters in a scan or a scatter."""
    return not any(fold.at for fold in kernel.folds.values()) and all(len(store.args) == 1 for store in kernel.stores)


def _short_loops(kernel: Kernel) -> list[int]:
    """The loops that would waste most of a vector if they were short: of folds, and the fastest of each access."""
    if not _may_reorder(kernel):
        return []
    loops = [loop for fold in kernel.folds.values() for loop in reversed(fold.loops)]
    loops += [
        loop for access in kernel.accesses() for loop, step in access.at.strides if step == access.stored.itemsize
    ]
    return list(dict.fromkeys(loops)) if len(kernel.used_loops) > 1 else []


def unroll(kernel: Kernel, loop: int, count: int) -> Kernel:
    """Replace a loop by copies of the terms and stores that depend on it."""

    def moved(at: Affine, index: int) -> Affine:
        stride, at = at.stride(loop), at.with_strides({loop: 0})
        if isinstance(stride, int) and abs(stride) <= 16:
            return replace(at, offset=at.offset + index * stride)
        return replace(at, base=at.base + index * stride)

    terms = Terms()
    copies: list[list[int]] = []
    for term in kernel.terms:
        copies.append([])
        for index in range(count):
            copy: Term = with_args(term, [copies[arg][index] for arg in term.args])
            if isinstance(term, Fold) and loop in term.loops:
                copy = with_args(term, [copies[arg][each] for each in range(count) for arg in term.args])
            elif at := getattr(term, "at", None):
                copy = replace(copy, at=moved(at, index))  # type: ignore[arg-type]
            copies[-1].append(terms.add(copy))
    stores = tuple(
        Store(store.stored, moved(store.at, index), tuple(copies[arg][index] for arg in store.args))
        for store in kernel.stores
        for index in range(count if loop in kernel.loops else 1)
    )
    return _without(replace(kernel, terms=tuple(terms.list), stores=stores), loop)


def split_reduction(kernel: Kernel, split: tuple[int, ...]) -> tuple[list[Kernel], list[Buffer]]:
    """A split reduction as two kernels: one folds chunks, in parallel, and the other their results.

    The chunks depend on sizes alone, so the order of a sum never depends on the number of threads.
    """
    outermost = kernel.cone(kernel.roots, lambda number: number in kernel.folds)
    direct = {*kernel.roots, *(arg for number in outermost for arg in kernel.terms[number].args)}
    folds = {n: f for n, f in kernel.folds.items() if n in direct and f.loops and set(f.loops) <= set(split)}
    if len({fold.loops for fold in folds.values()}) != 1 or kernel.parallel != kernel.loops:
        return [kernel], []
    folds = {n: replace(fold, op="add") if fold.op == "dot" else fold for n, fold in folds.items()}  # of the chunks
    nest = next(iter(folds.values())).loops
    loop, chunk_loop = nest[0], len(kernel.extents)
    inside = kernel.cone(arg for fold in folds.values() for arg in fold.args)
    if loop in kernel.loops or any(loop in kernel.folds[n].loops for n in inside if n in kernel.folds):
        return [kernel], []  # something else needs the whole loop
    results, total = kernel.volume(kernel.loops), kernel.extents[loop]
    work = kernel.volume(nest) * results
    wanted = sizes.minimum(sizes.minimum(sizes.maximum(64, work // LONGEST), PARTIALS // results), work // LONG)
    length = sizes.ceil_divide(total, sizes.maximum(wanted, 1))
    length = sizes.round_up(length, 64) if len(nest) == 1 else length
    count = sizes.ceil_divide(total, length)

    first, second = Terms(kernel.terms), list(kernel.terms)
    loops = (chunk_loop, *kernel.loops)
    shape = (count, *(kernel.extents[each] for each in kernel.loops))
    stores, buffers = [], []
    loads: list[Term] = []
    for number, fold in folds.items():
        for part in [number, first.add(Second(I64, (number,)))][: fold.arity]:
            array = Array.new(first.list[part].dtype, shape, range(len(shape)))
            at = Affine(array.address, ()).with_strides(dict(zip(loops, array.strides)))
            stores.append(Store(array.dtype, at, (part,)))
            loads.append(Load(array.dtype, at))
            buffers.append(array.buffer)
    # The second kernel starts with the loads of the partial results, so every other term moves down.
    second = [with_args(term, [arg + len(loads) for arg in term.args]) for term in second]
    sources = iter(range(len(loads)))
    for number, fold in folds.items():
        second[number] = replace(fold, args=tuple(itertools.islice(sources, fold.arity)), loops=(chunk_loop,))
    moved = tuple(replace(store, args=tuple(arg + len(loads) for arg in store.args)) for store in kernel.stores)

    extents = [*kernel.extents, count]
    last = replace(kernel, depths=(len(kernel.loops),), extents=tuple(extents), terms=(*loads, *second), stores=moved)
    extents[loop] = length
    early = Kernel(tuple(extents), loops, (len(loops),), tuple(first.list), (), chunks=Chunks(chunk_loop, loop, total))
    early = early.map_affines(lambda at, _: at.with_strides({chunk_loop: at.stride(loop) * length}))
    return [pruned(replace(early, stores=tuple(stores))), pruned(last)], buffers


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
        reads = [(x, last) for x in kernel.terms if isinstance(x, Load) and _effort(x, last, guards) == SINGLY]
        levels = (0, len(kernel.loops) - 1)
    else:
        return kernel
    shared = [loop for loop in kernel.loops[: levels[-1]] if not (kernel.chunks and loop == kernel.chunks.outer)]
    narrow = [loop for loop in dict.fromkeys(loop for _, loop in reads) if shared and _is_narrow(loop, kernel, guards)]

    def along(load: Load, loop: int) -> int:
        return max(_effort(load, loop, guards), TRANSPOSED + 1 if loop in narrow else 0)

    def across(load: Load, loop: int, lanes: int) -> int:
        effort, count = _effort(load, lanes, guards), guards.value(kernel.extents[lanes])
        turns = loop in narrow and load.at.stride(loop) == load.stored.itemsize and count >= NARROW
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
    narrow = [loop for loop in narrow if any(loop == each for _, each in turned)]
    return replace(
        kernel, loops=(*kernel.loops[:start], *level, *kernel.loops[end:]), across=lanes, narrow=tuple(narrow)
    )


def _is_narrow(loop: int, kernel: Kernel, guards: Guards) -> bool:
    chunked = kernel.chunks is not None and loop == kernel.chunks.inner
    return not chunked and _may_reorder(kernel) and _is_small(kernel.extents[loop], NARROW, kernel, guards)


def _reads(kernel: Kernel, fold: Fold) -> list[Load]:
    """The loads that are in the fold's own loops."""
    inside = kernel.cone(fold.args, lambda n: n in kernel.folds and bool(kernel.folds[n].loops))
    terms = (kernel.terms[number] for number in inside if kernel.free[number].intersection(fold.loops))
    return [term for term in terms if isinstance(term, Load)]


def _effort(load: Load, loop: int, guards: Guards) -> int:
    """Of filling a vector along the loop: a splat, a load, a few loads and a shuffle, or a load for each lane."""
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
        constant = sizes.terms_of(at.base).get((), 0)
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
