"""The threads that share one row of a kernel, and how they combine what each has found."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from stridewise.backends import folds
from stridewise.backends.cuda.builder import THREADS, WARP, KernelBuilder, divided
from stridewise.backends.folds import Parts
from stridewise.codegen import Vec, where
from stridewise.codegen.convert import carrier, decode, encode
from stridewise.layout.dtypes import kind
from stridewise.loopir.kernel import Fold

SLOT = 8  # bytes for one part of a result


@dataclass(frozen=True)
class Team:
    """A block holds ``THREADS // size`` teams, each with a row of its own.

    Neighbouring threads should read neighbouring memory. So they are members of one team if rows lie along memory,
    as for ``x.sum(axis=1)``. If rows lie `across` it, as for ``x.sum(axis=0)``, they are in neighbouring teams.
    """

    size: int
    across: bool = False

    @property
    def per_block(self) -> int:
        return THREADS // self.size

    @property
    def spacing(self) -> int:
        """From one member's thread to the next one's."""
        return self.per_block if self.across else 1

    @property
    def in_warp(self) -> int:
        return max(min(self.size, WARP // self.spacing), 1)

    @property
    def warps(self) -> int:
        return self.size // self.in_warp

    def room(self, fold: Fold) -> int:
        """The shared memory that `combine` needs."""
        return (self.warps > 1) * self.warps * self.per_block * len(folds.state_types(fold)) * SLOT

    def row(self, k: KernelBuilder) -> Vec:
        """This thread's team, among those of its block."""
        return divided(k.thread, self.per_block)[1] if self.across else divided(k.thread, self.size)[0]

    def member(self, k: KernelBuilder) -> Vec:
        return divided(k.thread, self.per_block)[0] if self.across else divided(k.thread, self.size)[1]

    def sync(self, k: KernelBuilder) -> None:
        if self.size > 1:
            k.sync_block() if self.warps > 1 else k.sync_warp()

    def combine(self, k: KernelBuilder, fold: Fold, parts: Parts, start: int) -> Parts:
        """The whole team's result, in every member. The tree is fixed, so the same data gives the same bits."""
        for level in range(self.in_warp.bit_length() - 1):
            parts = folds.combine(fold, parts, [k.shuffle(x, k.thread ^ (self.spacing << level)) for x in parts])
        warp, seat = divided(self.member(k), self.in_warp)
        if self.warps == 1:  # maximum(0.0, -0.0) depends on the order, so all take the first member's
            return [k.shuffle(x, k.thread - seat * self.spacing) for x in parts] if self.size > 1 else parts

        def slot(warp: Vec | int, part: int) -> Vec:
            return (self.row(k) + (part * self.warps + warp) * self.per_block) * SLOT + start

        with k.when(seat == 0):
            for part, x in enumerate(parts):
                k.write_shared(encode(x, x.dtype), slot(warp, part))
        k.sync_block()
        found = (
            [decode(k.read_shared(slot(other, part), carrier(x.dtype)), x.dtype) for part, x in enumerate(parts)]
            for other in range(self.warps)
        )
        return reduce(lambda a, b: folds.combine(fold, a, b), found)

    def scan(self, k: KernelBuilder, fold: Fold, before: Vec, value: Vec) -> tuple[Vec, Vec]:
        """This member's running result, and the last member's. The team is one warp, or one thread.

        Integers take five doubling steps. Floats are added one after another, since NumPy's rounding depends on it.
        """

        def join(a: Vec, b: Vec) -> Vec:
            return folds.combine(fold, [a], [b])[0]

        if self.size == 1:
            return (mine := join(before, value)), mine
        member, mine = self.member(k), value
        if kind(fold.dtype) == "f":
            for other in range(WARP):
                before = join(before, k.shuffle(value, other))
                mine = where(member == other, before, mine)
            return mine, before
        for distance in (1, 2, 4, 8, 16):
            mine = where(member >= distance, join(k.shuffle(mine, member - distance), mine), mine)
        return (mine := join(before, mine)), k.shuffle(mine, WARP - 1)


ALONE = Team(1)
