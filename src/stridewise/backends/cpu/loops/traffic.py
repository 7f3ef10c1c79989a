"""Keeping the memory system busy in a vector loop: prefetching rows, aligning stores, and bypassing the caches."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from stridewise.backends.cpu.loops.access import Span
from stridewise.backends.cpu.loops.terms import Scope, TermEmitter, row_of
from stridewise.backends.cpu.tuning import LAG
from stridewise.codegen import Vec, maximum, minimum, where
from stridewise.codegen.vmath.integers import leading_zeros
from stridewise.loopir.kernel import Affine, Apply, Constant, Index, Kernel, Load, Store, Term
from stridewise.symbolic.sizes import Size

LINE = 64
AHEAD = 2048  # bytes of work between a prefetch and its use
NARROW_AHEAD = 16  # the same, in narrow rows
LONG_ROW = 2048  # bytes from which a masked head, which aligns the stores, pays for itself
MOST_STREAMS = 6  # with more, the prefetches cost more than the misses that they hide
NEAR_BYTES = 1 << 20  # of a table, whose rows stay near enough not to need prefetching
STREAMING_BYTES = 44 << 20  # of traffic in one kernel, by when its results have left the last cache anyway


class Policy(NamedTuple):
    """How a kernel treats memory. None is for what can't apply to it, and a `Vec` is decided as it runs."""

    streams: Vec | None  # whether its results bypass the caches
    misses: Vec | None  # whether the table that it gathers from is too large for them
    prefetches: bool
    overruns: bool


def streaming(kernel: Kernel) -> Size | None:
    """Nonzero if the results should bypass the caches; None if they never should.

    That saves reading each line before it is overwritten, and costs whoever reads the result a trip to memory. So a
    copy of 100 MB streams, and one of 1 MB does not. Nor does ``x += 1``, which has read its lines anyway.
    """
    loads = [term for term in kernel.terms if isinstance(term, Load)]
    if not kernel.loops or {store.at.base for store in kernel.stores} & {load.at.base for load in loads}:
        return None
    written = sum(store.stored.itemsize for store in kernel.stores)
    read = sum(load.stored.itemsize for load in loads if len(load.at.strides) >= len(kernel.loops))
    return kernel.volume(kernel.loops) * (written + min(read, 2 * written)) // STREAMING_BYTES  # a stencil rereads


def wants_prefetches(kernel: Kernel) -> bool:
    """Not if it is a stencil over whole rows, such as ``u[:-2, 1:-1] + u[1:-1, 2:] + u[2:, 1:-1]``.

    Each of those is one long run to the hardware, most were read a row ago, and the loads leave no slot to spare.
    """
    if kernel.folds or kernel.across is not None or len(kernel.loops) < 2:
        return True
    *_, outer, inner = kernel.loops
    loads = [term for term in kernel.terms if isinstance(term, Load)]
    rows = {row_of(load.at) for load in loads if load.at.stride(outer) != 0 != load.at.stride(inner)}
    gaps = (at.stride(outer) - kernel.extents[inner] * at.stride(inner) for at in rows)
    return len(rows) < 3 or not all(isinstance(gap, int) and 0 <= gap <= LINE for gap in gaps)


def may_overrun(kernel: Kernel) -> bool:
    """Whether the vector that ends a narrow row may be stored whole, since the next row overwrites the excess.

    The rows must follow one another, and not be read first. On AVX2, a row of 6 floats is then one store and not three.
    """
    if kernel.folds or kernel.across is not None or kernel.narrow != kernel.loops[-1:] or len(kernel.parallel) < 2:
        return False
    *_, outer, inner = kernel.loops
    read = {row_of(term.at).base for term in kernel.terms if isinstance(term, Load)}
    return all(
        len(store.args) == 1
        and row_of(at := store.at).base not in read
        and at.stride(outer) == kernel.extents[inner] * at.stride(inner)
        for store in kernel.stores
    )


def prefetch_narrow(terms: TermEmitter, read: Sequence[Affine], scope: Scope) -> None:
    """The hardware does not follow short rows that lie apart."""
    outer = next(reversed(scope.index), None)
    for at in dict.fromkeys(replace(at, offset=0) for at in read if outer in dict(at.strides)):
        terms.k.prefetch(terms.address(at, scope), terms.step(at, outer) * NARROW_AHEAD)


def prefetch_gathered(
    terms: TermEmitter, accesses: Sequence[Load | Store], scope: Scope, bounds: tuple[Vec, Vec], misses: Vec
) -> None:
    """Ask for the starts of the rows of ``table[ids]`` that a later turn will want: the hardware can't foresee them."""
    k, rows = terms.k, {offset: x for x in accesses if (offset := _row_offset(terms.kernel, x, scope)) is not None}
    for offset, access in [*rows.items()][:MOST_STREAMS]:
        with k.when(misses):
            outer, step = next(reversed(scope.index)), terms.step(access.at, scope.lane)
            nbytes = minimum((bounds[1] - bounds[0]) * step, AHEAD)
            turn = minimum(scope.index[outer] + _rows_ahead(nbytes), terms.stop(outer, scope) - 1)
            later = Scope(scope.index | {outer: turn})
            row = terms.address(access.at, later) + terms.values([offset], later)[0] + bounds[0] * step
            with k.loop(row & -LINE, row + nbytes, LINE) as line:
                k.prefetch(line, 0)


def _row_offset(kernel: Kernel, access: Load | Store, scope: Scope) -> int | None:
    """The term that picks a dense row, if it changes from turn to turn, and can be worked out early by plain loads."""
    offsets, size = access.args[isinstance(access, Store) :], access.stored.itemsize
    if not (offsets and scope.index and access.at.stride(scope.lane) in (size, 2 * size)):
        return None
    cone, free = [kernel.terms[number] for number in kernel.cone(offsets[:1])], kernel.free[offsets[0]]
    reads = [term for term in cone if not isinstance(term, Apply | Constant | Index)]
    is_plain = reads and all(isinstance(term, Load) and not term.args for term in reads)
    return offsets[0] if is_plain and next(reversed(scope.index)) in free <= scope.index.keys() else None


def _rows_ahead(nbytes: Vec) -> Vec:
    """About ``AHEAD / nbytes``, with no division."""
    return maximum(AHEAD >> (63 - leading_zeros(nbytes | 1)), 1)


def prefetch_run(terms: TermEmitter, cone: Sequence[Term], loop: int, scope: Scope) -> None:
    """In a run down the rows of a tile, ask for the same columns of the next run, a little way behind."""
    assert scope.run is not None and scope.span is not None
    span, later = scope.span, scope.at(loop, scope.index[loop] + (scope.run[1] - scope.run[0]))
    for at in dict.fromkeys(replace(term.at, offset=0) for term in cone if isinstance(term, Load) and not term.args):
        if at.stride(loop) != 0 and isinstance(step := terms.step(at, scope.lane), int):
            for offset in range(0, span.lanes * step, max(step, LINE)):
                terms.k.prefetch(terms.address(at, later), span.start * step + offset - LAG, locality=2)


class Traffic:
    """Set up just before a vector loop. `head` is how many iterations align its first store, if that is known."""

    def __init__(
        self,
        terms: TermEmitter,
        scope: Scope,
        bounds: tuple[Vec, Vec],
        read: Sequence[Affine],
        written: Sequence[Affine],
        streams: Vec | None,
    ) -> None:
        self._terms, self._scope, self._k = terms, scope, terms.k
        self._count = bounds[1] - bounds[0]
        self.head: Vec | None = None
        self.streams: Vec | None = None
        step = self._step(written[0]) if written else 0
        if step in (1, 2, 4, 8):
            nbytes, address = self._count * step, terms.address(written[0], scope) + bounds[0] * step
            self.head = where(nbytes >= LONG_ROW, (-address & (LINE - 1)).quotient(step), 0)
            if streams is not None:  # a line that is written partly one way and partly the other is slow
                self.streams = streams & ((nbytes >= LONG_ROW) | (nbytes & (4 * LINE - 1) == 0))
        self._ahead = [*self._targets(read, False), *self._targets(written, True)]

    def _step(self, at: Affine) -> int:
        step = self._terms.step(at, self._scope.lane)
        return step if isinstance(step, int) else 0

    def _targets(self, places: Sequence[Affine], write: bool) -> list[tuple[Vec, int, bool]]:
        """The hardware follows one long run by itself, but it loses track at the end of each row."""
        kernel = self._terms.kernel
        if kernel.narrow and kernel.across is not None:  # these rows go on in the next tile
            short = [at for at in dict.fromkeys(replace(at, offset=0) for at in places) if self._step(at)]
            return [
                (self._terms.address(at, self._scope) + self._count * self._step(at), self._step(at), write)
                for at in short
            ]
        outer = next(reversed(self._scope.index), None)
        rows = [*{row_of(at): replace(at, offset=0) for at in places if outer in dict(at.strides)}.values()]
        targets = []
        for at in (at for at in rows if self._step(at) and len(rows) <= MOST_STREAMS):
            step = self._step(at)
            nbytes = minimum(self._count * abs(step), 8 * AHEAD)
            below = _rows_ahead(nbytes) * self._terms.step(at, outer)
            distance = where(nbytes > 4 * AHEAD, AHEAD if step > 0 else -AHEAD, below)
            address = self._terms.address(at, self._scope) + distance
            targets.append((address, step, write))
        return targets

    def prefetch(self, span: Span) -> None:
        """Lines that are about to be streamed are left out of the cache."""
        for address, step, write in self._ahead:
            with self._k.when(~self.streams) if write and self.streams is not None else nullcontext():
                for offset in range(0, span.lanes * abs(step), max(abs(step), LINE)):
                    self._k.prefetch(address, span.start * step + (offset if step > 0 else -offset), write)
