"""Chains: kernels that run in turn on each block of rows, so that what passes between them stays in cache.

Fusion can't put a reduction after a product, or one product after another. Attention is both: its scores would go to
memory and back twice. In a chain they exist only a block at a time, in each thread's scratch.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from stridewise.loopir.kernel import Affine, Kernel, Load, Store
from stridewise.planner.steps import Launch, Step
from stridewise.planner.storage import ALIGNMENT, Buffer
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least, known
from stridewise.symbolic.sizes import Shape, Size, Symbol

LONGEST = 5  # kernels in a chain
HEIGHT = 128  # rows, at least, where there are so many: a product packs its other operand again for each block
BLOCK_BYTES = 1 << 18  # shorter rows come in taller blocks, of about this much
SMALLEST_BLOCK, LARGEST_BLOCK = 1 << 16, 1 << 22  # bytes
FEWEST_BLOCKS = 16  # with fewer, threads would go short of work, and the buffers are small anyway
MOST_WORK = 256  # multiplications for each element that stays in cache: beyond that, packing again costs more

Placing = list[tuple[int, Size]]  # for each axis of a chain, a kernel's loop and how far one step moves it


@dataclass(frozen=True)
class Chain:
    """A block is `height` rows along the last axis. The last block ends on the last row, so it may repeat a few."""

    kernels: tuple[Kernel, ...]  # for one block. Their addresses are linear in `corner` and `scratch`.
    axes: Shape
    height: Size
    corner: tuple[Symbol, ...]  # the index of the block's first row
    scratch: Symbol  # the address of `scratch_bytes`
    scratch_bytes: Size
    number: Symbol = field(default_factory=lambda: Symbol("block"))  # of the block; addresses are linear in it too

    def iterations(self) -> Size:
        return sizes.product(self.axes) * (self.kernels[0].iterations() // self.height)


def chained(steps: Sequence[Step], kept: Collection[Buffer], guards: Guards) -> list[Step]:
    """The steps, with one launch for each run that is better as a chain. `kept` must end up whole in memory."""
    kernels = [step.kernel if isinstance(step, Launch) and isinstance(step.kernel, Kernel) else None for step in steps]
    result = list(steps)
    for run, chain, gone in reversed(list(_chains_in(kernels, [step.buffers for step in steps], kept, guards))):
        fused = {node for step in steps[run] if isinstance(step, Launch) for node in step.fused}
        buffers = tuple(buffer for step in steps[run] for buffer in step.buffers if buffer not in gone)
        result[run] = [Launch(chain, buffers, tuple(sorted(fused, key=lambda node: node.position)))]
    return result


def _chains_in(
    kernels: Sequence[Kernel | None], uses: Sequence[Collection[Buffer]], kept: Collection[Buffer], guards: Guards
) -> Iterator[tuple[slice, Chain, list[Buffer]]]:
    """Each run, with the buffers that its chain does away with. `kernels` has None for a step of another kind."""
    last = {buffer: step for step, used in enumerate(uses) for buffer in used}
    first = {buffer: step for step, used in reversed(list(enumerate(uses))) for buffer in used}
    done = 0
    for start in range(len(kernels)):
        for stop in range(min(start + LONGEST, len(kernels)), start + 1, -1):
            run = [kernel for kernel in kernels[start:stop] if kernel]
            if start < done or len(run) < stop - start or not any(map(_multiplies, run)):
                continue
            made = [b for b in dict.fromkeys(b for used in uses[start:stop] for b in used) if b.nbytes is not None]
            inner = [b for b in made if b not in kept and start <= first[b] < last[b] < stop]
            linked = all(any(first[b] < step <= last[b] for b in inner) for step in range(start + 1, stop))
            if linked and _may_interleave(run, made, inner) and (chain := _chain(run, inner, guards)):
                done = stop
                yield slice(start, stop), chain, inner


def _multiplies(kernel: Kernel) -> bool:
    return any(fold.op == "dot" for fold in kernel.folds.values())


def touches(at: Affine, buffer: Buffer) -> bool:
    return sizes.as_symbol(buffer.address) in sizes.symbols_in(at.base)


def _may_interleave(kernels: list[Kernel], made: list[Buffer], inner: list[Buffer]) -> bool:
    """What leaves the chain must go to a buffer that nothing else in it touches. Then a row may be done twice, too."""
    if any(kernel.chunks or any(fold.at for fold in kernel.folds.values()) for kernel in kernels):
        return False
    for kernel in kernels:
        for store in kernel.stores:
            buffer = next((buffer for buffer in made if touches(store.at, buffer)), None)
            if buffer is None or len(store.args) > 1:
                return False
            others = [at for other in kernels for at in other.affines() if other is not kernel]
            others += [load.at for load in kernel.accesses() if isinstance(load, Load)]
            if buffer not in inner and any(touches(at, buffer) for at in others):
                return False
    return True


def _chain(kernels: list[Kernel], inner: list[Buffer], guards: Guards) -> Chain | None:
    """A chain saves the inner buffers' trips through memory, and packs a product's other operand for each block.

    Attention with heads of 64 gains. Two layers of width 4,096 do so much work for each element that they would lose.
    """
    largest = max(inner, key=lambda buffer: guards.value(buffer.nbytes or 0))
    # Its axes, but the fastest, are those of the chain. Some kernels have merged them, so ask the one with the most.
    accesses = [(kernel, x) for kernel in kernels for x in kernel.accesses() if touches(x.at, largest)]
    if not accesses:  # the kernels of one group are all said to use all of its buffers
        return None
    kernel, access = max(accesses, key=lambda pair: len(pair[1].at.strides))
    loops = sorted(dict(access.at.strides), key=lambda loop: -guards.value(access.at.stride(loop)))[:-1]
    axes = tuple(kernel.extents[loop] for loop in loops)
    divisions = {buffer: sizes.divide(buffer.nbytes or 0, sizes.product(axes)) for buffer in inner}
    if not axes or any(rest != 0 for _, rest in divisions.values()):
        return None
    pitches = {buffer: pitch for buffer, (pitch, _) in divisions.items()}
    placings = [placing for kernel in kernels if (placing := _placing(kernel, axes, pitches))]
    if len(placings) < len(kernels):
        return None

    row_bytes = sizes.dot(pitches.values(), [1] * len(pitches))
    # Very long rows come in shorter blocks, since the other choice is the whole buffer in memory.
    fitting = sizes.minimum(sizes.maximum(LARGEST_BLOCK // row_bytes, HEIGHT // 8), HEIGHT)
    blocks = sizes.ceil_divide(axes[-1], sizes.maximum(BLOCK_BYTES // row_bytes, fitting))
    height = sizes.ceil_divide(axes[-1], blocks)
    pays = at_least(sizes.product(axes[:-1]) * blocks, FEWEST_BLOCKS)
    pays &= at_least(height * row_bytes, SMALLEST_BLOCK) & at_least(LARGEST_BLOCK, height * row_bytes)
    for kernel in filter(_multiplies, kernels):
        pays &= at_least(
            MOST_WORK * sizes.product(axes) * pitches[largest], kernel.iterations() * access.stored.itemsize
        )
    if not guards.decide(pays):
        return None

    corner, scratch = tuple(Symbol("corner", low=0) for _ in axes), Symbol("scratch")
    homes: dict[Buffer, Size] = {}
    used: Size = 0
    for buffer, pitch in pitches.items():
        homes[buffer], used = scratch.size + used, used + sizes.round_up(height * pitch, ALIGNMENT)
    blocked = (_for_block(kernel, placing, corner, height, homes) for kernel, placing in zip(kernels, placings))
    return Chain(tuple(blocked), axes, height, corner, scratch, used)


def _placing(kernel: Kernel, axes: Shape, pitches: dict[Buffer, Size]) -> Placing | None:
    """The loops that walk the chain's axes, if they are parallel, and the same for each access to an inner buffer."""
    walks = [
        _walk(kernel, access, axes, buffer, pitch)
        for access in kernel.accesses()
        for buffer, pitch in pitches.items()
        if touches(access.at, buffer)
    ]
    mentions = sum(touches(at, buffer) for at in kernel.affines() for buffer in pitches)
    if not walks or len(walks) < mentions:  # an address that is a value may lead to any row
        return None
    first, free = walks[0], set(kernel.parallel).difference(*(fold.loops for fold in kernel.folds.values()))
    return first if first and all(walk == first for walk in walks) and free >= dict(first).keys() else None


def _walk(kernel: Kernel, access: Load | Store, axes: Shape, buffer: Buffer, pitch: Size) -> Placing | None:
    """The loops that step from row to row of a buffer, if all the others stay within a row."""
    strides = dict(access.at.strides)
    placing: Placing = []
    while len(placing) < len(axes):
        rest = axes[: len(axes) - len(placing)]
        loop = next((n for n, s in strides.items() if s == pitch * sizes.product(axes[len(rest) :])), None)
        merged = [
            rest[n:] for n in range(len(rest)) if loop is not None and kernel.extents[loop] == sizes.product(rest[n:])
        ]
        if loop is None or not merged:
            return None
        placing[:0] = [(loop, sizes.product(merged[0][n + 1 :])) for n in range(len(merged[0]))]
        del strides[loop]
    start = access.at.base - buffer.address + access.at.offset
    end = start + sizes.dot(strides.values(), [kernel.extents[loop] - 1 for loop in strides]) + access.stored.itemsize
    within = all(known(at_least(size, 0)) for size in (start, pitch - end, *strides.values()))
    return placing if within and not (isinstance(access, Load) and access.args) else None


def _for_block(
    kernel: Kernel, placing: Placing, corner: tuple[Symbol, ...], height: Size, homes: dict[Buffer, Size]
) -> Kernel:
    def moved(at: Affine, _: int) -> Affine:
        for buffer, home in homes.items():
            if touches(at, buffer):
                return replace(at, base=at.base - buffer.address + home)
        steps = [at.stride(loop) * step for loop, step in placing]
        return replace(at, base=at.base + sizes.dot(steps, [index.size for index in corner]))

    extents = dict(enumerate(kernel.extents)) | dict.fromkeys(dict(placing), 1) | {placing[-1][0]: height}
    return replace(kernel.map_affines(moved), extents=tuple(extents.values()))
