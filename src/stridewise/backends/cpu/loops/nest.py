"""Emitting the loops of a kernel. Each term is computed at the outermost place where it can be.

Vectors run either along the innermost loop of each pass, or across a tile of results while the loops inside go one
by one. `schedule` has cut the loops, and `choices` and `branches` say how each pass goes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from stridewise.backends import folds
from stridewise.backends.cpu.job import Frame
from stridewise.backends.cpu.loops import access, branches, choices
from stridewise.backends.cpu.loops.choices import RUN
from stridewise.backends.cpu.loops.folds import Records, Search, State
from stridewise.backends.cpu.loops.terms import SLACK, RowBuffer, Scope, TermEmitter
from stridewise.backends.cpu.loops.tiles import Range, Tile, Tiling
from stridewise.backends.cpu.loops.traffic import (
    Policy,
    Traffic,
    prefetch_gathered,
    prefetch_narrow,
    prefetch_run,
)
from stridewise.codegen import Vec, minimum, where
from stridewise.codegen.convert import encode
from stridewise.loopir.kernel import Affine, Apply, Fold, Index, Kernel, Load
from stridewise.symbolic.sizes import Size

MASK_LANES = 64  # of a mask that are tested at once
DENSE = 3  # a mask is, if one in so many vectors has a hit
DEEPEST = 4  # loops whose counters LLVM may analyse: the time that takes is exponential in their number


@dataclass(frozen=True)
class Pass:
    """What some loops are for: `body` runs in each iteration, uses the terms in `needs` and writes at `written`."""

    body: Callable[[Scope], None]
    needs: list[int]
    written: list[Affine]
    is_root: bool = False  # it does the kernel's stores, and is not a fold
    mask: int | None = None  # a condition without which an iteration changes nothing

    @staticmethod
    def of(group: Sequence[Fold], body: Callable[[Scope], None]) -> Pass:
        return Pass(body, [arg for fold in group for arg in fold.args], [fold.at for fold in group if fold.at])

    @property
    def scans(self) -> bool:
        return bool(self.written) and not self.is_root


@dataclass(frozen=True)
class RowRoom:
    """Scratch for what one pass over these loops leaves to the next: so many bytes for each of `length` elements."""

    loops: tuple[int, ...] = ()
    length: Size = 0
    nbytes: int = 0


class LoopEmitter:
    """`ranges` has this task's share of the parallel loops."""

    def __init__(
        self,
        frame: Frame,
        kernel: Kernel,
        ranges: dict[int, Range],
        tiling: Tiling,
        row: RowRoom,
        policy: Policy,
    ) -> None:
        self.frame, self.k, self.kernel = frame, frame.k, kernel
        self.terms = TermEmitter(frame, kernel)
        self.lanes = choices.lanes_for(kernel, frame.k.target.vector_bytes)
        self._ranges, self._tiling, self._row, self._policy = ranges, tiling, row, policy
        self._kept_bytes = 0
        self._tile: Tile | None = None

    def emit(self) -> None:
        written = [store.at for store in self.kernel.stores]
        is_tiled = self.kernel.across is not None  # a tile buffer is stored whole
        mask = None if is_tiled else branches.mask_of_stores(self.kernel)
        self._sweep(self.kernel.loops, Pass(self.terms.store, self.kernel.roots, written, True, mask), Scope())

    # Loops

    def _sweep(self, loops: Sequence[int], work: Pass, scope: Scope) -> None:
        """Do the work for every iteration of `loops` and of the open tile."""
        self._hoist(work.needs, scope, inside=bool(loops))
        if work.mask in scope.values and (loops or self._tile):
            with self.k.when(scope.values[work.mask][0]):
                self._sweep(loops, replace(work, mask=None), scope.inner())
            return
        if not loops:
            for inner in self._across(scope, work.needs, work) if self._tile else [scope]:
                work.body(inner)
            return
        loop, *rest = loops
        start, stop = self._range(loop, scope, work)
        if work.is_root and loop == self.kernel.across:
            with self.k.loop(start, stop, self._tiling.width) as first:
                bounds = first, minimum(first + self._tiling.width, stop)
                self._tile = Tile(self.terms, self._tiling, bounds, self._ranges)
                self._sweep(rest, work, scope.inner())
                self._tile = None
        elif len(rest) == 1 and self._skips_columns(loop, rest[0], work, scope):
            self._chosen_columns(loop, (start, stop), rest[0], work, scope)
        elif not rest and not self._tile and self._is_innermost(loop, work, scope):
            for bounds, stretch in self._stretches(loop, (start, stop), scope, work.needs):
                for inner in self._along(loop, bounds, stretch, work.needs, work):
                    self._unless_masked(work, inner)
        elif not rest and self._tile and self._tile.is_due_for_blocks(loop):
            with self._tile.in_blocks(loop, (start, stop)) as block:
                self._tile.fetch(self.kernel.cone(work.needs, scope.knows), scope := scope.inner())
                self._one_by_one(loop, block, rest, work, scope)
        else:
            self._one_by_one(loop, (start, stop), rest, work, scope)

    def _unless_masked(self, work: Pass, scope: Scope) -> None:
        if work.mask is None or not branches.spares_loads(self.kernel, work.mask, work.needs, scope.lane):
            work.body(scope)
            return
        with self.k.when(self.terms.values([work.mask], scope)[0].any()):
            work.body(scope.inner())

    def _one_by_one(self, loop: int, bounds: Range, rest: list[int], work: Pass, scope: Scope) -> None:
        start, stop = bounds
        if not rest and self._tile and not work.is_root and self._folds_in_runs(loop, work, scope):
            with self.k.loop(start, stop, RUN) as first:
                for inner in self._across(scope.inner(run=(first, minimum(first + RUN, stop))), work.needs):
                    work.body(inner)
        else:
            stores = self.kernel.stores if work.is_root and not rest else ()
            delivering = self._tile.delivering(stores, scope) if self._tile else nullcontext(scope)
            with delivering as outer, self.k.loop(start, stop) as index:
                self._sweep(rest, work, outer.at(loop, index.frozen() if len(rest) >= DEEPEST else index))

    def _skips_columns(self, rows: int, columns: int, work: Pass, scope: Scope) -> bool:
        if not branches.picks_columns(self.kernel, work.mask, rows, columns):
            return False
        return all(self._is_innermost(loop, work, scope) for loop in (rows, columns))

    def _chosen_columns(self, loop: int, rows: Range, lane: int, work: Pass, scope: Scope) -> None:
        """Go down the rows of each vector of columns in which the mask has a hit, and skip the others.

        If most have one, whole rows are quicker to read.
        """
        k, (start, stop), wide = self.k, self._range(lane, scope, work), max(MASK_LANES, self.lanes)

        def is_hit(span: access.Span) -> Vec:
            assert work.mask is not None
            return (self.terms.values([work.mask], scope.inner(lane=lane, span=span))[0] & span.mask()).any()

        def hits() -> Iterator[access.Span]:
            with (
                k.loop(start, stop, wide) as first,
                k.when(is_hit(access.Span(first, wide, stop - first))),
                k.loop(first, minimum(first + wide, stop), self.lanes) as column,
                k.when(is_hit(span := access.Span(column, self.lanes, stop - column))),
            ):
                yield span

        count = k.var(0)
        for _ in hits():
            count.value += self.lanes
        with k.when(is_dense := DENSE * count.value > stop - start):
            self._one_by_one(loop, rows, [lane], replace(work, mask=None), scope.inner())
        with k.when(~is_dense & (count.value > 0)):
            for span in hits():
                with k.loop(*rows) as row:
                    work.body(scope.at(loop, row).inner(lane=lane, span=span))

    def _range(self, loop: int, scope: Scope, work: Pass) -> Range:
        if work.is_root and loop in self._ranges:
            return self._ranges[loop]
        return self.k.const(0), self.terms.stop(loop, scope)

    def _is_innermost(self, loop: int, work: Pass, scope: Scope) -> bool:
        """Whether a last loop may go in any order, a vector at a time: not if another loop runs inside it."""
        merging = [store for store in self.kernel.stores if work.is_root and store.merges]
        if any(loop in self.kernel.free[store.args[1]] or store.at.stride(loop) == 0 for store in merging):
            return False  # two lanes could meet at one element
        inside = (n for n in self.kernel.cone(work.needs, scope.knows) if self.kernel.opens_loops(n))
        return not (work.scans or self.kernel.scalar) and not any(loop in self.kernel.free[n] for n in inside)

    def _loads(self, needs: list[int], scope: Scope) -> list[Load]:
        terms = map(self.kernel.terms.__getitem__, self.kernel.cone(needs, scope.knows))
        return [term for term in terms if isinstance(term, Load)]

    def _stretches(self, loop: int, bounds: Range, scope: Scope, needs: list[int]) -> Iterator[tuple[Range, Scope]]:
        """Cut a loop wherever a load jumps, so that in each stretch it reads neighbours."""
        kernel, loads = self.kernel, self._loads(needs, scope)
        cuts = {
            edge: self.terms.values([bound], scope)[0] - self.terms.address(position, scope)
            for edge, (position, bound) in branches.edges(kernel, loop, loads).items()
        }
        if not cuts:
            yield bounds, scope
            return
        reached = self.k.var(bounds[0])
        with self.k.forever() as leave_if:
            start, stop, scope = reached.value, bounds[1], scope.inner()
            for edge, cut in cuts.items():
                scope.values[edge] = [ahead := start < cut]
                stop = where(ahead, minimum(cut, stop), stop)
            for offset in (arg for load in loads for arg in load.args):
                inputs = (n for n in kernel.cone([offset], scope.values.__contains__))
                if all(isinstance(kernel.terms[n], Apply) for n in inputs):
                    self.terms.values([offset], scope)
            yield (start, stop), scope
            leave_if(stop == bounds[1])
            reached.value = stop

    def _along(
        self, loop: int, bounds: Range, scope: Scope, needs: list[int], work: Pass | None = None
    ) -> Iterator[Scope]:
        written = [at for at in work.written if at not in scope.staged] if work else []
        cone, loads = self.kernel.cone(needs, scope.knows), self._loads(needs, scope)
        unroll = choices.unrolling(self.kernel, cone, loop, written, scope.values, self.k.target)
        scope = self.terms.along(scope, loop, needs, written)
        read = [load.at for load in loads if not load.args and not scope.run]
        if self._policy.misses is not None:
            stores = self.kernel.stores if work and work.is_root else ()
            prefetch_gathered(self.terms, [*loads, *stores], scope, bounds, self._policy.misses)
        if loop in self.kernel.narrow:  # over so few iterations, nothing else pays for its setting up
            prefetch_narrow(self.terms, read, scope)
            end = bounds[1] * self._rows_left(scope) if self._policy.overruns else None
            with self.k.loop(*bounds, self.lanes) as start:
                span = access.Span(start, self.lanes, bounds[1] - start)
                yield scope.inner(span=span, writable=None if end is None else replace(span, active=end - start))
            return
        traffic = Traffic(self.terms, scope, bounds, read, written, self._policy.streams)
        head = None if work and work.scans else traffic.head  # a head's idle lanes would spoil the running values
        for span in access.spans(self.k, *bounds, self.lanes, unroll, head):
            if self._policy.prefetches:
                traffic.prefetch(span)
            yield scope.inner(span=span, streams=traffic.streams)

    def _rows_left(self, scope: Scope) -> Vec:
        """In this task, with the present one."""
        outer = self.kernel.loops[-2]
        return self._ranges[outer][1] - scope.index[outer]

    def _across(self, scope: Scope, needs: list[int], work: Pass | None = None) -> Iterator[Scope]:
        assert self._tile is not None
        return self._along(self._tile.loop, self._tile.bounds, scope, needs, work)

    def _folds_in_runs(self, loop: int, work: Pass, scope: Scope) -> bool:
        cone = self.kernel.cone(work.needs, scope.knows)
        return self._is_innermost(loop, work, scope) and choices.folds_in_runs(self.kernel, cone, work.mask)

    # Hoisting

    def _hoist(self, needs: list[int], scope: Scope, inside: bool) -> None:
        """Compute what depends only on the loops that are open. `inside` says that more loops will open."""
        kernel, free, tile = self.kernel, self.kernel.free, self._tile
        tiled = {tile.loop} if tile else set()
        bound = scope.index.keys() | tiled
        if tile:
            tile.fetch(kernel.cone(needs, scope.knows), scope)

        waiting = [n for n in kernel.cone(needs, scope.knows) if kernel.opens_loops(n) and free[n] <= bound]
        while waiting:
            first = waiting[0]
            together = [
                n
                for n in waiting
                if (kernel.folds[n].loops, tiled & free[n]) == (kernel.folds[first].loops, tiled & free[first])
                and set(waiting).isdisjoint(kernel.cone(kernel.folds[n].args, scope.knows))
            ]
            (self._fold_across if tiled & free[first] else self._fold_along)(together, scope)
            waiting = [n for n in waiting if n not in together]

        pending = kernel.cone(needs, scope.knows)
        self.terms.values([n for n in pending if free[n] <= scope.index.keys()], scope)
        if tile and inside:
            wanted = {*needs, *(arg for n in pending if not free[n] <= bound for arg in kernel.terms[n].args)}
            buffers = [n for n in pending if n in wanted and free[n] <= bound and tiled & free[n]]
            buffers = [n for n in buffers if not choices.is_plain_load(kernel, n, tile.loop)]
            made = {n: tile.row_buffer(kernel.terms[n].dtype) for n in buffers}
            for inner in self._across(scope, list(made)) if made else ():
                self._keep(made, inner)
            scope.buffers |= {n: [buffer] for n, buffer in made.items()}

    def _keep(self, buffers: dict[int, RowBuffer], scope: Scope) -> None:
        for value, buffer in zip(self.terms.values(buffers, scope), buffers.values()):
            self.terms.keep(value, buffer, scope)

    def _buffers_to_keep(self, numbers: list[int], scope: Scope) -> dict[int, RowBuffer]:
        """Scratch for the terms that the pass of these folds leaves to a later one, while there is room."""
        kernel, tile = self.kernel, self._tile
        loops, kept = kernel.folds[numbers[0]].loops, {}
        for number in choices.worth_keeping(kernel, numbers, scope.index, tile is not None, scope.knows):
            dtype = kernel.terms[number].dtype
            if number in kernel.folds and len(folds.state_types(kernel.folds[number])) > 1:
                continue  # a buffer holds one part
            if tile and (buffer := tile.tile_buffer(dtype, loops[0])):
                kept[number] = buffer
            elif not tile and loops[0] in self._row.loops and self._kept_bytes + dtype.itemsize <= self._row.nbytes:
                self._kept_bytes += dtype.itemsize
                kept[number] = RowBuffer(self.frame.reserve(self._row.length * dtype.itemsize + SLACK), dtype, loops[0])
        return kept

    # Folds

    def _fold_along(self, numbers: list[int], scope: Scope) -> None:
        """One pass for folds over the same loops, each in registers."""
        group = [self.kernel.folds[n] for n in numbers]
        loops = group[0].loops

        def body(inner: Scope) -> None:
            for state in states:
                self._take(state, inner)
            self._keep(kept, inner)
            if len(states) == 1 and not kept and not work.scans and (settled := states[0].is_settled()) is not None:
                leave_if(settled)

        work = Pass.of(group, body)
        tile, self._tile = self._tile, None
        self._hoist(work.needs, scope, inside=True)
        lanes = self.lanes if loops and self._is_innermost(loops[-1], work, scope) else 1
        states = [self._state(fold, lanes) for fold in group]
        kept = self._buffers_to_keep(numbers, scope)
        with self.k.forever() as leave_if:
            mask = None if kept else branches.mask_of_folds(self.kernel, group)
            self._sweep(loops, replace(work, mask=mask), scope)
            leave_if(self.k.const(1) != 0)
        self._tile = tile
        scope.buffers |= {n: [buffer] for n, buffer in kept.items()}
        scope.values |= {number: state.result() for number, state in zip(numbers, states)}

    def _state(self, fold: Fold, lanes: int) -> State:
        if lanes > 1 and choices.looks_for_records(self.kernel, fold):
            return Search(self.k, fold)
        lanes = lanes if fold.partial is None else min(lanes, self.k.target.lanes(8))
        return State(self.k, fold, folds.state_types(fold), lanes)

    def _take(self, state: State, scope: Scope) -> None:
        if isinstance(state, Search):
            value, position = state.fold.args
            index = self.kernel.terms[position]
            assert scope.span is not None and isinstance(index, Index)
            args = [*self.terms.values([value], scope), self.terms.address(index.at, scope) + scope.span.start]
        else:
            args = self.terms.values(state.fold.args, scope)
        state.take(args, scope.span)
        self._write_running(state.fold, state.parts, scope)

    def _write_running(self, fold: Fold, parts: folds.Parts, scope: Scope) -> None:
        if fold.at:
            self.terms.write(encode(parts[0], fold.dtype), fold.at, scope)

    def _fold_across(self, numbers: list[int], scope: Scope) -> None:
        """One pass for folds over the same loops, for a tile of results at once, each in a row buffer."""
        assert self._tile is not None
        group = [self.kernel.folds[n] for n in numbers]
        totals = [[self._tile.row_buffer(dtype) for dtype in folds.state_types(fold)] for fold in group]
        kept = self._buffers_to_keep(numbers, scope)
        for inner in self._across(scope, []):
            for fold, buffers in zip(group, totals):
                for part, buffer in zip(folds.identity(self.k, fold, folds.state_types(fold), 1), buffers):
                    self.terms.keep(part, buffer, inner)

        def body(inner: Scope) -> None:
            for fold, buffers, parts in zip(group, totals, self._gather(group, kept, inner)):
                so_far = [self.terms.recall(buffer, inner) for buffer in buffers]
                parts = folds.combine(fold, so_far, parts)
                self._write_running(fold, parts, inner)
                for part, buffer in zip(parts, buffers):
                    self.terms.keep(part, buffer, inner)

        mask = None if kept else branches.mask_of_folds(self.kernel, group)
        self._sweep(group[0].loops, replace(Pass.of(group, body), mask=mask), scope)
        scope.buffers |= dict(zip(numbers, totals)) | {n: [buffer] for n, buffer in kept.items()}

    def _gather(self, group: list[Fold], kept: dict[int, RowBuffer], scope: Scope) -> list[folds.Parts]:
        """What one iteration, or the scope's run of them, adds to each fold."""
        if scope.run is None:
            self._keep(kept, scope)
            return [folds.gathered(fold, self.terms.values(fold.args, scope)) for fold in group]
        assert scope.span is not None
        kernel, loop = self.kernel, group[0].loops[-1]
        cone = kernel.cone([arg for fold in group for arg in fold.args], scope.knows)
        steady = {arg for n in cone for arg in kernel.terms[n].args if loop not in kernel.free[arg]}
        self.terms.values(sorted(steady), scope)
        first = scope.at(loop, scope.run[0]).inner(rows={})
        states = [
            Records(self.k, fold, *self.terms.values(fold.args[1:], first))
            if choices.looks_for_records(kernel, fold)
            else State(self.k, fold, folds.operand_types(fold), scope.span.lanes)
            for fold in group
        ]
        with self.k.loop(*scope.run) as index:
            inner = scope.at(loop, index).inner(rows={})
            prefetch_run(self.terms, [kernel.terms[n] for n in cone], loop, inner)
            self._keep(kept, inner)
            for state in states:
                state.take(self.terms.values(state.fold.args, inner), None)
        return [state.parts for state in states]
