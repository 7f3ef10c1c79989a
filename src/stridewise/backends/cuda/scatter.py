"""Scatters, in NumPy's order: where indices repeat, the last write wins, and ``np.add.at`` rounds as a loop would.

Atomics would keep neither. So each address has one *owner*, a warp that does all of its iterations, in order.
A large scatter first hands the iterations out to their owners with a stable counting sort: count, scan, place.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from stridewise.backends.cuda.alignment import Aligned, Alignment
from stridewise.backends.cuda.builder import SECTOR, THREADS, WARP, KernelBuilder, divided
from stridewise.backends.cuda.job import Job
from stridewise.backends.cuda.terms import Point, TermEmitter
from stridewise.backends.cuda.tuning import likely
from stridewise.backends.parameters import Parameters
from stridewise.codegen import Vec, minimum, ops, where
from stridewise.codegen.convert import decode, encode
from stridewise.layout.dtypes import I64, U32
from stridewise.loopir.kernel import Affine, Fold, Kernel, Load, Store, Terms, pruned
from stridewise.planner.storage import Array, Buffer
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Size

SHARE = 512  # iterations that are worth a warp of their own
MOST_WARPS = 512  # each has a counter for every other, and a block's must fit in shared memory
WARPS = THREADS // WARP
WORD = I64.itemsize
_GOLDEN = 0x9E3779B1  # spreads sectors over the owners, whatever their stride


class Sort(NamedTuple):
    """The number of `warps`, and the addresses of tables of int64s. A warp both owns addresses and sorts a chunk."""

    warps: Size
    counts: Size  # [owner, chunk]
    running: Size  # their running sums over the chunks
    ends: Size  # [owner]: the running sums of the totals
    order: Size  # the iterations, by owner


@dataclass(frozen=True)
class Sorted(Kernel):
    """One of the launches of a large scatter."""

    phase: Literal["count", "place", "write"] = "write"
    sort: Sort | None = None


def is_scatter(kernel: Kernel) -> bool:
    return any(len(store.args) > 1 for store in kernel.stores)


# Arranging


def arrange(kernel: Kernel, guards: Guards) -> tuple[list[Kernel], list[Buffer]]:
    if any(map(kernel.opens_loops, kernel.folds)):
        first, kernel, staging = _staged(kernel)
        kernels, buffers = arrange(kernel, guards)
        return [first, *kernels], staging + buffers
    if not likely(guards, at_least(count := kernel.iterations(), 2 * SHARE)):
        return [kernel], []
    warps = sizes.minimum(sizes.maximum(count // SHARE, 1), MOST_WARPS)
    tables = [Array.new(I64, (size,), (0,)) for size in (warps * warps, warps * warps, warps, count)]
    sort = Sort(warps, *(table.address for table in tables))

    def phase(name: Literal["count", "place", "write"]) -> Sorted:
        return Sorted(kernel.extents, kernel.loops, kernel.depths, kernel.terms, kernel.stores, phase=name, sort=sort)

    grid = ((0, warps * WORD), (1, WORD))
    over_chunks = _scan((warps, warps), Affine(sort.counts, grid), Affine(sort.running, grid))
    totals = Affine(sort.running + (warps - 1) * WORD, grid[:1])
    over_owners = _scan((warps,), totals, Affine(sort.ends, ((0, WORD),)))
    return [phase("count"), over_chunks, over_owners, phase("place"), phase("write")], [x.buffer for x in tables]


def _scan(extents: tuple[Size, ...], source: Affine, target: Affine) -> Kernel:
    *rows, last = range(len(extents))
    return Kernel(extents, tuple(rows), (len(rows),), (Load(I64, source), Fold(I64, "add", (0,), (last,), target)), ())


def _staged(kernel: Kernel) -> tuple[Kernel, Kernel, list[Buffer]]:
    """A kernel that computes the folds and the values in parallel, and a scatter that only moves them."""
    shape = tuple(kernel.extents[loop] for loop in kernel.loops)
    terms, first, buffers = Terms(kernel.terms), [], []
    loads: dict[int, int] = {}
    for arg in dict.fromkeys(kernel.roots):
        array = Array.new(kernel.terms[arg].dtype, shape, range(len(shape)))
        at = Affine(array.address, ()).with_strides(dict(zip(kernel.loops, array.strides)))
        first.append(Store(array.dtype, at, (arg,)))
        loads[arg] = terms.add(Load(array.dtype, at))
        buffers.append(array.buffer)
    second = tuple(replace(store, args=tuple(loads[arg] for arg in store.args)) for store in kernel.stores)
    # A scatter's depth of 0 only said that it goes in order.
    has_total = any(not kernel.free[number] for number in kernel.folds)
    depths = tuple(depth for depth in kernel.depths if depth or has_total) or (len(kernel.loops),)
    moving = replace(kernel, depths=(0,), terms=tuple(terms.list), stores=second)
    return replace(kernel, depths=depths, stores=tuple(first)), pruned(moving), buffers


# Emitting


@dataclass(frozen=True)
class InOrder:
    """With no `sort`, one warp does it all."""

    kernel: Kernel
    aligned: Aligned
    phase: str
    sort: Sort | None

    def emit(self, k: KernelBuilder) -> None:
        emitter = _Emitter(k, self.kernel, self.aligned)
        k.exit_if(emitter.warp >= k.size(self.sort.warps if self.sort else 1))
        if self.sort and self.phase != "write":
            emitter.hand_out(self.sort, places=self.phase == "place")
        else:
            emitter.write_own(self.sort)

    def __str__(self) -> str:
        return f"scatter, sorted by owner: {self.phase}" if self.sort else "scatter, in one warp"


class _Emitter(TermEmitter):
    """Several stores are the parts of one complex number, so the first speaks for all."""

    def __init__(self, k: KernelBuilder, kernel: Kernel, aligned: Aligned) -> None:
        super().__init__(k, kernel, aligned)
        self.warp, self._lane = divided(k.block * THREADS + k.thread, WARP)
        self._total = self.count(kernel.loops, Point())

    def _visit(self, iteration: Vec, is_real: Vec) -> tuple[Point, Vec, Vec]:
        """Its point, the address that it has, and whether it writes there."""
        store, point = self.kernel.stores[0], Point(self.digits(iteration, self.kernel.loops, Point()))
        _, *mask = (self.value(arg, point) for arg in store.args[1:])
        return point, self.address(store.at, point, store.args[1:2]), is_real & mask[0] if mask else is_real

    def _peers(self, key: Vec, writes: Vec) -> tuple[Vec, Vec]:
        """The lanes that write and have this key, as bits; and whether this is the last of them."""
        peers = self.k.peers(where(writes, key, ~self._lane))
        return peers, writes & (peers >> self._lane.to(U32) == 1)

    def _word(self, table: Size, number: Vec) -> Vec:
        return self.k.size(table) + number * WORD

    def _start(self, sort: Sort, owner: Vec) -> Vec:
        """Of an owner's iterations, in the sorted order."""
        k, last = self.k, (owner + 1) * self.k.size(sort.warps) - 1
        return k.read(self._word(sort.ends, owner), I64) - k.read(self._word(sort.running, last), I64)

    def hand_out(self, sort: Sort, places: bool) -> None:
        """Go through one chunk with a cursor for each owner. From zero, that counts; from the scans, it places."""
        k, lane, warps = self.k, self._lane, self.k.size(sort.warps)

        def cursor(owner: Vec) -> Vec:
            return (divided(k.thread, WARP)[0] * warps + owner) * WORD

        def entry(table: Size, owner: Vec) -> Vec:
            return self._word(table, owner * warps + self.warp)

        with k.loop(lane, warps, WARP) as owner:
            first = k.const(0)
            if places:
                first = self._start(sort, owner) + k.read(entry(sort.running, owner), I64)
                first -= k.read(entry(sort.counts, owner), I64)
            k.write_shared(first, cursor(owner))
        length = divided(self._total + warps - 1, warps)[0]
        stop = minimum((self.warp + 1) * length, self._total)
        with k.loop(self.warp * length, stop, WARP) as start:
            _, address, writes = self._visit(minimum(start + lane, stop - 1), start + lane < stop)
            owner = (divided(address, SECTOR)[0].to(U32) * _GOLDEN).to(I64) * warps >> 32
            peers, is_last = self._peers(owner, writes)
            k.sync_warp()
            place = k.read_shared(cursor(owner), I64) + _ones(peers & ((1 << lane) - 1).to(U32))
            k.sync_warp()
            with k.when(is_last):
                k.write_shared(place + 1, cursor(owner))
            if places:
                with k.when(writes):
                    k.write(start + lane, self._word(sort.order, place))
        if not places:
            k.sync_warp()
            with k.loop(lane, warps, WARP) as owner:
                k.write(k.read_shared(cursor(owner), I64), entry(sort.counts, owner))

    def write_own(self, sort: Sort | None) -> None:
        """32 iterations at a time. Of the lanes that have one address, the last writes for all."""
        k = self.k
        first = self._start(sort, self.warp) if sort else k.const(0)
        stop = k.read(self._word(sort.ends, self.warp), I64) if sort else self._total
        with k.loop(first, stop, WARP) as start:
            number = minimum(start + self._lane, stop - 1)
            iteration = k.read(self._word(sort.order, number), I64) if sort else number
            point, address, writes = self._visit(iteration, start + self._lane < stop)
            peers, is_last = self._peers(address, writes)
            for store in self.kernel.stores:
                value = self.value(store.args[0], point)
                address = self.address(store.at, point, store.args[1:2])
                if store.op:
                    value = self._combined(store, address, value, where(is_last, peers, 0))
                with k.when(is_last):
                    self.write(encode(value, store.stored), store, address)
            k.sync_warp()

    def _combined(self, store: Store, address: Vec, value: Vec, lanes: Vec) -> Vec:
        """What is at the address, combined with the value of each of some lanes, lowest first."""
        k, total, rest = self.k, self.k.var(value), self.k.var(lanes)
        assert store.op is not None
        with k.when(lanes != 0):
            total.value = decode(self.read(store, address), store.stored)
        with k.forever() as leave_if:
            left = rest.value
            leave_if(~k.any_in_warp(left != 0))
            taken = k.shuffle(value, where(left != 0, _ones((left & -left) - 1), self._lane))
            total.value = where(left != 0, ops.apply(store.op, value.dtype, total.value, taken), total.value)
            rest.value = left & left - 1
        return total.value


def _ones(bits: Vec) -> Vec:
    return bits.apply("ctpop").to(I64)


def schedule(kernel: Kernel, alignment: Alignment, parameters: Parameters) -> Job:
    abstract, (phase, sort) = parameters.kernel(kernel), ("write", None)
    if isinstance(kernel, Sorted):
        abstract, phase, sort = replace(abstract, sort=None), kernel.phase, kernel.sort  # type: ignore[call-arg]
    how = InOrder(abstract, alignment.of(kernel).renamed(kernel, abstract), phase, None)
    if sort is None:
        return Job(how, parameters.args, 1)
    how = replace(how, sort=Sort(*map(parameters.always, sort)))
    return Job(
        how, parameters.args, sizes.ceil_divide(sort.warps, WARPS), (phase != "write") * WARPS * sort.warps * WORD
    )
