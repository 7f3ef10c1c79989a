"""Where a branch saves more than it costs, in kernels that choose with `where`: sparse masks are common."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from stridewise.backends import folds
from stridewise.backends.cpu.loops.choices import cost_of
from stridewise.loopir.kernel import Affine, Apply, Constant, Fold, Index, Kernel, Load, Term

WORTH_A_BRANCH = 20  # what work must cost, since a branch that is guessed wrong costs as much
LONGEST_SIDE = 256  # terms, which bounds how deep branches nest


def _is_choice(term: Term) -> bool:
    return isinstance(term, Apply) and term.op == "where"


def costly_sides(kernel: Kernel) -> set[int]:
    """The terms that only one `where` uses, and that cost more than a branch round them.

    ``np.where(x > 3, np.sin(x), x)`` takes no sine of a vector in which nothing is above 3.
    """
    choices = list(filter(_is_choice, kernel.terms))
    users = Counter([*kernel.roots, *(arg for term in kernel.terms for arg in term.args)] if choices else ())
    sides = set()
    for side in (side for choice in choices for side in choice.args[1:] if users[side] == 1):
        own, uses = [side] * (side not in kernel.folds), Counter[int]()
        for arg in (arg for number in own if len(own) <= LONGEST_SIDE for arg in kernel.terms[number].args):
            uses[arg] += 1
            own += [arg] * (uses[arg] == users[arg] and arg not in kernel.folds)  # nothing else uses it
        if cost_of(kernel, own) >= WORTH_A_BRANCH and len(own) <= LONGEST_SIDE:
            sides.add(side)
    return sides


def edges(kernel: Kernel, loop: int, loads: Iterable[Load]) -> dict[int, tuple[Affine, int]]:
    """The tests ``position < bound`` that decide where these loads read, as in a roll. Each changes once in a loop."""
    found = {}
    for number in kernel.cone(arg for load in loads for arg in load.args):
        match kernel.terms[number]:
            case Apply(op="less", args=[left, bound]) if isinstance(position := kernel.terms[left], Index):
                if position.at.stride(loop) == 1 and loop not in kernel.free[bound]:
                    found[number] = position.at, bound
    return found


def mask_of_stores(kernel: Kernel) -> int | None:
    """The condition without which every store would only put back what is there, as in ``a[mask] = ...``."""
    if any(len(store.args) > 1 for store in kernel.stores):
        return None
    return _mask(kernel, [(store.args[0], Load(store.stored, store.at)) for store in kernel.stores])


def picks_columns(kernel: Kernel, mask: int | None, rows: int, columns: int) -> bool:
    """Whether the mask is the same for every row, as in ``a[:, mask] = 0`` or ``a[:, mask].sum()``."""
    return mask is not None and kernel.across is None and kernel.free[mask] & {rows, columns} == {columns}


def spares_loads(kernel: Kernel, mask: int, needs: list[int], lane: int | None) -> bool:
    """Whether skipping each vector that the mask leaves out saves reading memory, and so is worth a wrong guess.

    ``x[rare] = 0`` then touches little of `x`. ``x[x < 0] = 0`` must read all of it anyway.
    """

    def bytes_read(terms: list[int]) -> int:
        cone = ((kernel.terms[number], kernel.free[number]) for number in kernel.cone(terms))
        return sum(term.stored.itemsize for term, free in cone if isinstance(term, Load) and lane in free)

    return bytes_read(needs) >= max(3 * bytes_read([mask]), 4)


def mask_of_folds(kernel: Kernel, group: Sequence[Fold]) -> int | None:
    """The condition without which no fold would change, as in ``a[mask].sum(axis=0)``."""
    if any(fold.at or fold.arity > 1 for fold in group):
        return None
    idle = {fold: Constant(fold.dtype, np.array(folds.start(fold)).astype(fold.dtype).tobytes()) for fold in group}
    return _mask(kernel, [(arg, idle[fold]) for fold in group for arg in fold.args])


def _mask(kernel: Kernel, values: Iterable[tuple[int, Term]]) -> int | None:
    """`c`, if each value is ``where(c, ..., its term)``."""
    terms = kernel.terms
    masks = {
        terms[n].args[0] if _is_choice(terms[n]) and terms[terms[n].args[2]] == idle else None for n, idle in values
    }
    return masks.pop() if len(masks) == 1 else None
