"""What every pass may assume of a kernel, and must leave true. The tests check it after each pass."""

from __future__ import annotations

from collections.abc import Iterator

from stridewise.graph.verify import InvalidIR
from stridewise.layout.dtypes import BOOL, I64
from stridewise.loopir.kernel import Fold, Kernel, Load, Second


def verify_kernel(kernel: Kernel, after: str) -> None:
    """`after` names the pass that made it."""
    if fault := next(_faults(kernel), None):
        raise InvalidIR(f"after {after}: {fault}")


def _faults(kernel: Kernel) -> Iterator[str]:
    terms, loops = kernel.terms, set(kernel.loops)
    for number, term in enumerate(terms):
        if any(not 0 <= arg < number for arg in term.args):
            yield f"t{number} must come after its args"
        elif isinstance(term, Load) and any(terms[arg].dtype != I64 for arg in term.args):
            yield f"the offset of t{number} must be an int64"
        elif isinstance(term, Fold) and (not term.args or len(term.args) % term.arity):
            yield f"t{number} must fold whole operands"
        elif isinstance(term, Second) and term.args[0] not in kernel.folds:
            yield f"t{number} must be part of a fold"
    if len(loops) != len(kernel.loops) or any(loop >= len(kernel.extents) for loop in kernel.used_loops):
        yield "each loop must be opened once, and have an extent"
    if any(depth > len(loops) for depth in kernel.depths):
        yield "a fold can be no deeper than the loops"
    for number in kernel.roots:
        if not kernel.free[number] <= loops:
            yield f"t{number} depends on a loop that is not open"
    for store in kernel.stores:
        if not loops.issuperset(dict(store.at.strides)):
            yield "a store's address depends on a loop that is not open"
        if [terms[arg].dtype for arg in store.args[1:]] != [I64, BOOL][: len(store.args) - 1]:
            yield "a scatter takes an int64 offset and a bool mask"
