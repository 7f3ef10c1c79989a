"""How each pass of a kernel goes: its vectors, its unrolling, and what it leaves to the next pass.

These are functions of the kernel and the target alone, and none can change what a term computes. The emitter asks,
and decides nothing itself. A `cone` is the terms that a pass has yet to compute.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Sequence

import numpy as np

from stridewise.backends.cpu.loops.access import is_quick
from stridewise.codegen import ops
from stridewise.codegen.target import Target
from stridewise.layout.dtypes import F32, F64, I64, kind
from stridewise.loopir.kernel import Affine, Apply, Constant, Fold, Index, Kernel, Load

WORTH_KEEPING = 8  # what a term must cost before a later pass reads it from scratch instead
CHASE = 4  # loads that each wait for the one before
RUN = 8  # rows that are folded in registers before a row buffer is updated: so many fit in one set of the cache


def cost_of(kernel: Kernel, terms: Iterable[int]) -> int:
    """Roughly the vector instructions that one element of these terms takes."""
    total = 0
    for number in terms:
        term = kernel.terms[number]
        if isinstance(term, Apply):
            total += ops.cost(term.op, kernel.terms[term.args[-1]].dtype)
        elif kernel.free[number]:
            total += len(term.args) + 1
    return total


def lanes_for(kernel: Kernel, vector_bytes: int) -> int:
    """As many as a register holds of the widest float, or with no floats of the widest integer.

    More would spill the temporaries of the maths, and fewer would leave registers part empty. So ``table[ids]`` on
    float32 has 8 lanes on AVX2, and its int64 indices take two registers.
    """
    offsets = {arg for term in kernel.terms if isinstance(term, Load) for arg in term.args}
    jumps = {n for n in offsets if not any(isinstance(kernel.terms[each], Load) for each in kernel.cone([n]))}
    folds = [fold for fold in kernel.folds.values() if fold.loops]
    if kernel.across is None and folds:  # what is outside the innermost loops is scalar, whatever its type
        jumps |= {fold.args[1] for fold in folds if looks_for_records(kernel, fold)}
        inner = {*kernel.loops[max(kernel.depths, default=0) :][-1:], *(fold.loops[-1] for fold in folds)}
    else:
        inner = set(kernel.used_loops)
    types = [kernel.terms[n].dtype for n in kernel.cone(kernel.roots, jumps.__contains__) if inner & kernel.free[n]]
    types += [store.stored for store in kernel.stores if not folds or inner.intersection(dict(store.at.strides))]
    floats = [max(dtype.itemsize, 4) for dtype in types if kind(dtype) == "f"]
    return vector_bytes // max(floats or [dtype.itemsize for dtype in types] or [I64.itemsize])


def unrolling(
    kernel: Kernel, cone: Sequence[int], loop: int, written: Sequence[Affine], hoisted: Container[int], target: Target
) -> int:
    """The vectors in each turn of a loop. Several hide latency, but they take registers and compile time.

    ``x + y`` has four, and a long formula of sums and products two, or one. A polynomial is a single chain, so a GELU
    has four although they spill. What is read or written an element at a time has latency hidden already, unless each
    address comes from the load before, as in a binary search.
    """
    loads = [term for term in map(kernel.terms.__getitem__, cone) if isinstance(term, Load)]
    gathers = any(loop in kernel.free[arg] and arg not in hoisted for load in loads for arg in load.args)
    strided = any(not is_quick(load.at.stride(loop), load.stored.itemsize) for load in loads)
    if gathers and _longest_chase(kernel, cone) > CHASE:
        return 4
    if gathers or strided or any(not isinstance(at.stride(loop), int) for at in written):
        return 1
    cost = cost_of(kernel, cone)
    chains = [n for n in cone if isinstance(term := kernel.terms[n], Apply) and ops.TABLE[term.op].is_transcendental]
    if 2 * cost_of(kernel, chains) > cost:
        return 1 if cost > 600 else 2 if cost > 250 else 4
    pressure = cost * 32 // target.registers
    return 1 if pressure > 200 else 2 if pressure > 48 else 4


def _longest_chase(kernel: Kernel, cone: Sequence[int]) -> int:
    depths: dict[int, int] = {}
    for number in cone:
        term = kernel.terms[number]
        depths[number] = max((depths.get(arg, 0) for arg in term.args), default=0) + isinstance(term, Load)
    return max(depths.values())


def folds_in_runs(kernel: Kernel, cone: Sequence[int], mask: int | None) -> bool:
    """Whether a fold across a tile should keep each vector of results in a register for `RUN` rows.

    That saves a load and a store for each row of ``x.sum(axis=0)``. But what is the same all along a row is computed
    again for each vector, so it must be the lesser part: in ``(x * np.exp(w)[:, None]).sum(axis=0)`` it is not.
    """
    if mask is not None and kernel.across not in kernel.free[mask]:
        return False  # whole rows can be left out instead
    shared = [number for number in cone if kernel.across not in kernel.free[number]]
    return 2 * cost_of(kernel, shared) <= cost_of(kernel, cone) + 2


def worth_keeping(
    kernel: Kernel, folds: Sequence[int], opened: Collection[int], tiled: bool, is_known: Callable[[int], bool]
) -> list[int]:
    """The terms of a pass that a later one over the same row should read from scratch, and not compute again.

    That costs a store and a load. Softmax keeps its exponentials, and layer norm subtracts its mean twice.
    """
    loops = kernel.folds[folds[0]].loops
    if len(loops) != 1 or loops[0] == kernel.across:
        return []
    lane = kernel.across if tiled else loops[0]
    own = {loops[0], lane}
    args = [arg for n in folds for arg in kernel.folds[n].args]
    mine = {n for n in kernel.cone(args, is_known) if own <= kernel.free[n] <= own.union(opened)}
    later = kernel.cone(kernel.roots, lambda n: n in mine or n in folds or is_known(n))

    def is_costly(number: int) -> bool:
        cone = kernel.cone([number], is_known)
        strided = any(isinstance(kernel.terms[n], Load) and not is_plain_load(kernel, n, lane) for n in cone)
        return strided or any(map(kernel.opens_loops, cone)) or cost_of(kernel, cone) >= WORTH_KEEPING

    return [
        n for n in sorted(mine & {*kernel.roots, *(a for n in later for a in kernel.terms[n].args)}) if is_costly(n)
    ]


def is_plain_load(kernel: Kernel, number: int, loop: int | None) -> bool:
    """Whether it reads neighbours along the loop, so that a copy in scratch would be no quicker to read."""
    term = kernel.terms[number]
    return isinstance(term, Load) and not term.args and term.at.stride(loop) == term.stored.itemsize


def looks_for_records(kernel: Kernel, fold: Fold) -> bool:
    """Whether an argmax should keep one best value and branch on beating it, rather than a best for each lane.

    In random order, n values hold about log(n) records, so most vectors of ``x.argmax()`` cost one comparison.
    """
    if fold.op not in ("argmax", "argmin") or len(fold.loops) != 1 or len(fold.args) != 2:
        return False
    position = kernel.terms[fold.args[1]]
    return isinstance(position, Index) and position.at.stride(fold.loops[0]) == 1


def whole_divisor(kernel: Kernel, term: Apply, target: Target) -> int | None:
    """The divisor, if this divides integers by a small whole constant, as ``pixels / 255`` does.

    Two multiplications then give the same bits, in a quarter of the divider's time.
    """
    if term.op != "divide" or not target.fma:
        return None
    over, under = (kernel.terms[arg] for arg in term.args)
    if not (isinstance(over, Apply) and over.op == "cast" and isinstance(under, Constant)):
        return None
    if not (term.dtype == under.dtype and term.dtype in (F32, F64)):
        return None
    divisor = np.frombuffer(under.data, under.dtype)[0].item()
    is_whole = kind(kernel.terms[over.args[0]].dtype) in "iub" and divisor.is_integer()
    return int(divisor) if is_whole and 0 < divisor < 1 << 16 else None
