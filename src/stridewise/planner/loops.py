"""Changes to a kernel's loops that any back end may ask for: merging, unrolling, and splitting a reduction."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

from stridewise.layout.dtypes import I64
from stridewise.loopir.kernel import Affine, Chunks, Fold, Kernel, Load, Second, Store, Term, Terms, pruned, with_args
from stridewise.planner.storage import Array, Buffer
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size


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


def split_reduction(
    kernel: Kernel, split: tuple[int, ...], chunks: Callable[[Size, Size], Size] | Size
) -> tuple[list[Kernel], list[Buffer]]:
    """A split reduction as two kernels: one folds chunks, in parallel, and the other their results.

    ``chunks(results, work)`` says how many are wanted, unless `chunks` is their length. It knows sizes alone, so the
    order of a sum never depends on the number of threads.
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
    if callable(chunks):
        length = sizes.ceil_divide(total, sizes.maximum(chunks(results, kernel.volume(nest) * results), 1))
        length = sizes.round_up(length, 64) if len(nest) == 1 else length
    else:
        length = chunks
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
