"""Emitting the loops of a kernel. Each term is computed at the outermost place where it can be.

Vectors run either along the innermost loop of each pass, or across a tile of results while the loops inside go one
by one. Then what would be a scalar in a register, such as a row's maximum, is a line in scratch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from stridewise.backends.cpu.ir import Vec, minimum
from stridewise.backends.cpu.job import Frame
from stridewise.backends.cpu.loops import access, folds
from stridewise.backends.cpu.loops.terms import Line, Scope, TermEmitter, cost_of, lanes_for
from stridewise.backends.cpu.loops.traffic import Traffic
from stridewise.backends.cpu.loops.transpose import SIDE, transpose_block
from stridewise.graph.sizes import Size
from stridewise.layout.dtypes import DType
from stridewise.planner.kernel import Affine, Fold, Kernel, Load

Range = tuple[Vec, Vec]
Body = Callable[[Scope], None]

TILE = 1024  # results that are worked on side by side
WORTH_KEEPING = 8  # what a term must cost before a later pass reads it from scratch instead
KEPT_BYTES = 24  # of scratch, for each element of a row
SLACK = 512  # after a line, for the vector that runs past its end


class Nest:
    """`ranges` has this task's share of the parallel loops. `row` is room enough for any row worth keeping."""

    def __init__(self, frame: Frame, kernel: Kernel, ranges: dict[int, Range], row: Size | None = None) -> None:
        self.frame, self.k, self.kernel = frame, frame.k, kernel
        self.terms = TermEmitter(frame, kernel)
        self.lanes = lanes_for(kernel, frame.k.target.vector_bytes)
        self._ranges, self._row, self._kept_bytes = ranges, row, 0
        self._block: tuple[int, int] | None = None
        self._streams: Vec | None = None
        self._tile: Range | None = None

    def emit(self, streams: Vec | None = None, block: tuple[int, int] | None = None) -> None:
        """With `block`, the most that the last two ranges hold, loads that run the other way are transposed."""
        self._block, self._streams = block, streams
        written = [store.at for store in self.kernel.stores]
        self._sweep(self.kernel.loops, self.kernel.roots, written, self.terms.store, Scope(), True)

    # Loops

    def _sweep(
        self, loops: Sequence[int], needs: list[int], written: list[Affine], body: Body, scope: Scope, root: bool
    ) -> None:
        """Run `body`, which uses the terms in `needs`, for every iteration of `loops` and of the open tile."""
        self._hoist(needs, scope, inside=bool(loops))
        if not loops:
            for inner in self._across(scope, needs, written) if self._tile else [scope]:
                body(inner)
            return
        loop, *rest = loops
        start, stop = self._range(loop, scope, root)
        if root and loop == self.kernel.across:
            with self.k.loop(start, stop, TILE) as first:
                self._tile = first, minimum(first + TILE, stop)
                self._sweep(rest, needs, written, body, scope.inner(), root)
                self._tile = None
        elif not rest and self._vectorises(loop, needs, scope, root, written):
            for inner in self._along(loop, (start, stop), scope, needs, written):
                body(inner)
        else:
            staged = self._transpose(loop, rest[0], scope) if root and self._block and len(rest) == 1 else {}
            with self.k.loop(start, stop) as index:
                inner = scope.at(loop, index)
                for number, (line, pitch) in staged.items():
                    inner.lines[number] = [replace(line, origin=line.origin + (index - start) * pitch)]
                self._sweep(rest, needs, written, body, inner, root)

    def _range(self, loop: int, scope: Scope, root: bool) -> Range:
        if root and loop in self._ranges:
            return self._ranges[loop]
        stop, chunks = self.terms.extent(loop), self.kernel.chunks
        if chunks and loop == chunks.inner:
            stop = minimum(stop, self.frame.size(chunks.total) - scope.index[chunks.outer] * stop)
        return self.k.const(0), stop

    def _vectorises(self, loop: int, needs: list[int], scope: Scope, root: bool, written: list[Affine]) -> bool:
        """Whether an innermost loop can go a vector at a time: not if another loop runs inside it."""
        inside = (n for n in self.kernel.cone(needs, scope.knows) if self._loops_inside(n))
        merging = [store for store in self.kernel.stores if root and store.merges]
        if any(loop in self.kernel.free[store.args[1]] or store.at.stride(loop) == 0 for store in merging):
            return False  # two lanes could meet at one element
        scans = written and not root
        return not scans and not self._tile and not any(loop in self.kernel.free[n] for n in inside)

    def _loops_inside(self, number: int) -> bool:
        fold = self.kernel.folds.get(number)
        return fold is not None and bool(fold.loops or fold.at)

    def _along(
        self, loop: int, bounds: Range, scope: Scope, needs: list[int], written: list[Affine]
    ) -> Iterator[Scope]:
        cone = self.kernel.cone(needs, scope.knows)
        # Several vectors at once hide latency, while they fit the registers and are quick to compile.
        cost = cost_of(self.kernel, cone) * 32 // self.k.target.registers
        loads = [term for term in map(self.kernel.terms.__getitem__, cone) if isinstance(term, Load)]
        singly = any(load.args or not access.is_quick(load.at.stride(loop), load.stored.itemsize) for load in loads)
        singly |= any(not isinstance(at.stride(loop), int) for at in written)
        unroll = 1 if singly or cost > 200 else 2 if cost > 48 else 4
        scope = self.terms.along(scope, loop, needs, written)
        read = [load.at for load in loads if not load.args]
        traffic = Traffic(self.terms, scope, bounds, read, written, self._streams)
        for span in access.spans(self.k, *bounds, self.lanes, unroll, traffic.head):
            traffic.prefetch(span)
            yield scope.inner(span=span, streams=traffic.streams)

    def _across(self, scope: Scope, needs: list[int], written: Sequence[Affine] = ()) -> Iterator[Scope]:
        assert self._tile is not None and self.kernel.across is not None
        return self._along(self.kernel.across, self._tile, scope, needs, list(written))

    def _line(self, dtype: DType) -> Line:
        assert self._tile is not None and self.kernel.across is not None
        address = self.frame.reserve(TILE * dtype.itemsize + SLACK)
        return Line(address - self._tile[0] * dtype.itemsize, dtype, self.kernel.across)

    def _transpose(self, outer: int, inner: int, scope: Scope) -> dict[int, tuple[Line, int]]:
        """Copy this task's block of each load that runs along `outer` to scratch, where it runs along `inner`."""
        assert self._block is not None
        (top, bottom), (left, right) = self._ranges[outer], self._ranges[inner]
        staged = {}
        for number, load in crosswise_loads(self.kernel, outer, inner).items():
            size = load.stored.itemsize
            pitch = (self._block[1] * size + 63) // 64 * 64 | 64  # an odd number of cache lines
            target = self.frame.reserve((self._block[0] + SIDE) * pitch + SLACK)
            source = self.terms.address(load.at, scope.at(outer, top).at(inner, left))
            stride = self.terms.step(load.at, inner)
            transpose_block(self.k, size, target, pitch, source, stride, bottom - top, right - left)
            staged[number] = Line(target - left * size, load.stored, inner), pitch
        return staged

    # Hoisting

    def _hoist(self, needs: list[int], scope: Scope, inside: bool) -> None:
        """Compute what depends only on the loops that are open. `inside` says that more loops will open."""
        kernel, free = self.kernel, self.kernel.free
        tiled = {kernel.across} if self._tile else set()
        bound = scope.index.keys() | tiled

        waiting = [n for n in kernel.cone(needs, scope.knows) if self._loops_inside(n) and free[n] <= bound]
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
        if tiled and inside:
            wanted = {*needs, *(arg for n in pending if not free[n] <= bound for arg in kernel.terms[n].args)}
            lines = [n for n in pending if n in wanted and free[n] <= bound and tiled & free[n]]
            lines = [n for n in lines if not _is_plain_load(kernel, n, *tiled)]
            made = {n: self._line(kernel.terms[n].dtype) for n in lines}
            for inner in self._across(scope, lines) if lines else ():
                for value, line in zip(self.terms.values(lines, inner), made.values()):
                    self.terms.keep(value, line, inner)
            scope.lines |= {n: [line] for n, line in made.items()}

    # Folds

    def _fold_along(self, numbers: list[int], scope: Scope) -> None:
        """One pass for folds over the same loops, each in registers."""
        k, group = self.k, [self.kernel.folds[n] for n in numbers]
        loops, needs = group[0].loops, [arg for fold in group for arg in fold.args]
        written = [fold.at for fold in group if fold.at]
        tile, self._tile = self._tile, None
        self._hoist(needs, scope, inside=True)
        lanes = self.lanes if loops and self._vectorises(loops[-1], needs, scope, False, written) else 1
        states = [[k.var(part) for part in folds.identity(k, f, folds.state_types(f), lanes)] for f in group]
        kept = self._worth_keeping(numbers, scope)

        def body(inner: Scope) -> None:
            for fold, state in zip(group, states):
                parts = folds.gathered(fold, self.terms.values(fold.args, inner))
                if inner.span:
                    parts = folds.narrowed(fold, folds.masked(k, fold, parts, inner.span), lanes)
                for var, part in zip(state, self._take(fold, [var.value for var in state], parts, inner)):
                    var.value = part
            for value, line in zip(self.terms.values(kept, inner), kept.values()):
                self.terms.keep(value, line, inner)

        self._sweep(loops, needs, written, body, scope, False)
        self._tile = tile
        scope.lines |= {n: [line] for n, line in kept.items()}
        for number, fold, state in zip(numbers, group, states):
            first, *rest = folds.narrowed(fold, [var.value for var in state], 1)
            scope.values[number] = [first.to(fold.dtype), *rest]

    def _fold_across(self, numbers: list[int], scope: Scope) -> None:
        """One pass for folds over the same loops, for a tile of results at once, each in a line."""
        group = [self.kernel.folds[n] for n in numbers]
        states = [[self._line(dtype) for dtype in folds.state_types(fold)] for fold in group]
        for inner in self._across(scope, []):
            for fold, state in zip(group, states):
                for part, line in zip(folds.identity(self.k, fold, folds.state_types(fold), 1), state):
                    self.terms.keep(part, line, inner)

        def body(inner: Scope) -> None:
            for fold, state in zip(group, states):
                parts = folds.gathered(fold, self.terms.values(fold.args, inner))
                so_far = [self.terms.recall(line, inner) for line in state]
                for part, line in zip(self._take(fold, so_far, parts, inner), state):
                    self.terms.keep(part, line, inner)

        needs, written = [arg for fold in group for arg in fold.args], [fold.at for fold in group if fold.at]
        self._sweep(group[0].loops, needs, written, body, scope, False)
        scope.lines |= dict(zip(numbers, states))

    def _take(self, fold: Fold, so_far: folds.Parts, parts: folds.Parts, scope: Scope) -> folds.Parts:
        result = folds.combine(fold, so_far, [part.to(old.dtype) for part, old in zip(parts, so_far)])
        if fold.at:
            self.terms.write(access.encode(result[0], fold.dtype), fold.at, scope)
        return result

    def _worth_keeping(self, numbers: list[int], scope: Scope) -> dict[int, Line]:
        """Scratch for the costly terms of this pass that a later pass over the same row needs too."""
        kernel = self.kernel
        loops = kernel.folds[numbers[0]].loops
        if self._row is None or len(loops) != 1 or loops[0] == kernel.across:
            return {}
        args = [arg for n in numbers for arg in kernel.folds[n].args]
        row = scope.index.keys() | loops
        mine = {n for n in kernel.cone(args, scope.knows) if loops[0] in kernel.free[n] and kernel.free[n] <= row}
        later = kernel.cone(kernel.roots, lambda n: n in mine or n in numbers or scope.knows(n))
        kept = {}
        for number in sorted(mine & {*kernel.roots, *(arg for n in later for arg in kernel.terms[n].args)}):
            cone, dtype = kernel.cone([number], scope.knows), kernel.terms[number].dtype
            strided = any(isinstance(kernel.terms[n], Load) and not _is_plain_load(kernel, n, *loops) for n in cone)
            costly = strided or any(map(self._loops_inside, cone)) or cost_of(kernel, cone) >= WORTH_KEEPING
            paired = number in kernel.folds and len(folds.state_types(kernel.folds[number])) > 1
            if costly and not paired and self._kept_bytes + dtype.itemsize <= KEPT_BYTES:
                self._kept_bytes += dtype.itemsize
                kept[number] = Line(self.frame.reserve(self._row * dtype.itemsize + SLACK), dtype, loops[0])
        return kept


def _is_plain_load(kernel: Kernel, number: int, loop: int | None) -> bool:
    term = kernel.terms[number]
    return isinstance(term, Load) and not term.args and dict(term.at.strides).get(loop) == term.stored.itemsize  # type: ignore[arg-type]


def crosswise_loads(kernel: Kernel, outer: int, inner: int) -> dict[int, Load]:
    """The loads that are contiguous along `outer`, and take long steps along `inner`."""
    loads = {
        n: term for n, term in enumerate(kernel.terms) if isinstance(term, Load) and _is_plain_load(kernel, n, outer)
    }
    return {n: load for n, load in loads.items() if not access.is_quick(load.at.stride(inner), load.stored.itemsize)}
