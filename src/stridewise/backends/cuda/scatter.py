"""Scatters, in NumPy's order: where indices repeat, the last write wins, and ``np.add.at`` rounds as a loop would."""

from __future__ import annotations

from dataclasses import dataclass, replace

from stridewise.backends.cuda.alignment import Aligned, Alignment
from stridewise.backends.cuda.builder import THREADS, WARP, KernelBuilder, divided
from stridewise.backends.cuda.job import Job
from stridewise.backends.cuda.terms import Point, TermEmitter
from stridewise.backends.parameters import Parameters
from stridewise.codegen import minimum, ops, where
from stridewise.codegen.convert import decode, encode
from stridewise.layout.dtypes import I64, U32
from stridewise.loopir.kernel import Affine, Kernel, Load, Store, Terms, pruned
from stridewise.planner.storage import Array, Buffer
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size

LINE = 128  # bytes that one warp owns together
MOST_BLOCKS = 16  # each warp looks at every index, so more would only repeat that work
WORK = 1 << 12  # iterations that are worth another block


@dataclass(frozen=True)
class InOrder:
    """Each warp owns some lines of the target. It goes through all iterations, 32 at a time, and does its own.

    Lanes that have the same address take turns, lowest first.
    """

    kernel: Kernel
    aligned: Aligned
    blocks: Size

    def emit(self, k: KernelBuilder) -> None:
        terms, loops = TermEmitter(k, self.kernel, self.aligned), self.kernel.loops
        (warp, lane), count = divided(k.block * THREADS + k.thread, WARP), terms.count(loops, Point())
        lower_lanes = ((1 << lane) - 1).to(U32)
        with k.loop(0, count, WARP) as start:
            for store in self.kernel.stores:  # several are the parts of a complex number
                point = Point(terms.digits(minimum(start + lane, count - 1), loops, Point()))
                terms.value(store.args[1], point)
                address = terms.address(store.at, point, store.args[1:2])
                line = divided(address, LINE)[0].to(U32).to(I64)
                is_mine = (start + lane < count) & (divided(line, k.size(self.blocks) * (THREADS // WARP))[1] == warp)
                with k.when(k.any_in_warp(is_mine)):
                    value, *mask = (terms.value(arg, point) for arg in (store.args[0], *store.args[2:]))
                    writes = is_mine & mask[0] if mask else is_mine
                    earlier = (k.peers(where(writes, address, ~lane)) & lower_lanes).apply("ctpop").to(I64)
                    turn = k.var(0)
                    with k.forever() as leave_if:
                        with k.when(writes & (earlier == turn.value)):
                            if store.op:
                                old = decode(terms.read(store, address), store.stored)
                                value = ops.apply(store.op, old.dtype, old, value)
                            terms.write(encode(value, store.stored), store, address)
                        k.sync_warp()
                        turn.value += 1
                        leave_if(~k.any_in_warp(earlier >= turn.value))

    def __str__(self) -> str:
        return "scatter, in order"


def is_scatter(kernel: Kernel) -> bool:
    return any(len(store.args) > 1 for store in kernel.stores)


def staged(kernel: Kernel) -> tuple[list[Kernel], list[Buffer]]:
    """A scatter as a kernel that does its folds for each element, in parallel, and one that only moves the results."""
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
    moving = replace(kernel, depths=(0,), terms=tuple(terms.list), stores=second)
    return [replace(kernel, stores=tuple(first)), pruned(moving)], buffers


def schedule(kernel: Kernel, alignment: Alignment, parameters: Parameters) -> Job:
    abstract, blocks = parameters.kernel(kernel), sizes.minimum(sizes.ceil_divide(kernel.volume(), WORK), MOST_BLOCKS)
    how = InOrder(abstract, alignment.of(kernel).renamed(kernel, abstract), parameters.always(blocks))
    return Job(how, parameters.args, blocks)
