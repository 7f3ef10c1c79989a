"""The microkernel: tiles of sums in registers, from rows of A and panels of B. Each arithmetic compiles its own."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from stridewise.backends.cpu.loops.transpose import SIDE
from stridewise.backends.cpu.matmul.arithmetic import Arithmetic
from stridewise.backends.cpu.matmul.packing import Packed
from stridewise.codegen import Builder, Module, Var, Vec, minimum, where
from stridewise.layout.dtypes import I64
from stridewise.runtime import link

UNROLL = 4  # steps along K in a turn. A core that is shared with another thread has no slots to spare for counting.
LINE, PAGE = 64, 4096  # bytes
STRIDE = 8  # bytes of a row for each prefetch, so that each row of a tile gets one within a line
LAG = 1024  # bytes. At 256, a float64 product of 1024 x 1024 matrices is a quarter slower


class Indirect(NamedTuple):
    """Rows of A wherever they lie: word `w` of row `r` is at ``starts[r] + offsets[w]``. Both are tables of int64.

    Meanwhile `rate` bytes of B are prefetched for each byte of a row, from `ahead` bytes past each panel.
    """

    starts: Vec
    offsets: Vec
    ahead: Vec
    rate: Vec


def multiply_tiles(
    k: Builder,
    arithmetic: Arithmetic,
    c: Packed,
    a: Packed | Indirect,
    panels: Packed,
    shape: tuple[Vec, Vec, Vec],
    adds: Vec,
) -> None:
    """``c = a @ panels``, or ``c += a @ panels`` if `adds`. `shape` is (rows, words, columns).

    The rows are at most a tile's, and `c` has room for whole tiles. Each line of `panels` is a panel.
    """
    name = f"tile.{arithmetic.left}.{arithmetic.right}" + ".indirect" * isinstance(a, Indirect)
    k.run(link.share(name, partial(define, name, arithmetic, kind=type(a))), *c, *panels, *shape, adds.to(I64), *a)


def put_tile(k: Builder, sums: list[list[Var]], lines: Iterable[Vec], adds: Vec) -> None:
    """Store each row of sums in its line, after adding what is there if `adds` is not zero."""
    width = k.target.vector_bytes
    places = [(total, line, n * width) for line, totals in zip(lines, sums) for n, total in enumerate(totals)]
    with k.when(adds != 0):
        for total, line, at in places:
            value = total.value
            total.value = value + k.load(line, at, value.dtype, value.lanes)
    for total, line, at in places:
        k.store(total.value, line, at)


def define(name: str, arithmetic: Arithmetic, module: Module, kind: type[Packed | Indirect] = Packed) -> None:
    k = module.function(name, *[I64] * (8 + len(kind._fields)))
    c, panels, a = Packed(*k.args[:2]), Packed(*k.args[2:4]), kind(*k.args[8:])
    rows, words, columns, adds = k.args[4:8]
    dtype, tiles, width = arithmetic.total, arithmetic.tiles(k.target), k.target.vector_bytes
    lanes, panel, size = k.target.lanes(dtype.itemsize), arithmetic.panel(k.target), dtype.itemsize
    turn = UNROLL * size
    numbers = [minimum(rows - 1, row) for row in range(tiles.rows)]  # past the last row, it is read again
    if isinstance(a, Indirect):
        starts = [k.load(a.starts, number * 8) for number in numbers]
    else:
        starts = [a.line(number) for number in numbers]
        # The hardware is slow to start on a new row, so the next tile's are prefetched, each in its turn.
        # Long rows that follow one another are a single stream.
        is_stream = (a.pitch <= (words + 2 * SIDE) * size) & (a.pitch >= PAGE)
        below, rate = k.stack(8 * LINE // STRIDE), where(is_stream, k.const(tiles.rows), 1)
        # Rows that are whole pages apart share a set of the cache. Twelve overflow it, so the prefetches lag.
        lag = where(~is_stream & (a.pitch & (PAGE - 1) == 0), minimum(words * size, LAG), 0)
        for number, at in enumerate(range(0, LINE, STRIDE)):
            row = where(is_stream, k.const(at % turn * tiles.rows), a.pitch * (number % tiles.rows) - lag)
            k.store(a.line(tiles.rows) + row, below, 8 * number)

    def prefetch(first: Vec, offset: Vec) -> None:
        for at in range(0, turn, STRIDE):
            if isinstance(a, Indirect):
                k.prefetch(first + a.ahead + at * a.rate, offset * a.rate, locality=2)
            elif arithmetic.group == 1:  # narrow integers have just been packed, and have no load slot to spare
                k.prefetch(k.load(below + 8 * at // STRIDE, (offset & (LINE - 1)) * (8 // STRIDE)), offset * rate)

    def tile(height: int, vectors: int, number: Vec) -> None:
        sums = [[k.var(k.const(0, dtype, lanes)) for _ in range(vectors)] for _ in range(height)]
        first = panels.line(number)

        def step(offset: Vec) -> None:
            place = k.load(a.offsets, offset * (8 // size)) if isinstance(a, Indirect) else offset
            right = [k.load(first + offset * panel, vector * width, dtype, lanes) for vector in range(vectors)]
            for start, totals in zip(starts, sums):
                left = k.load(start, place, dtype).splat(lanes)
                for total, each in zip(totals, right):
                    total.value = arithmetic.accumulate(total.value, left, each)

        middle: Vec | int = 0
        if height == tiles.rows:  # a shorter tile is the last
            with k.loop(0, middle := words * size & -turn, turn) as offset:
                prefetch(first, offset)
                for at in range(0, turn, size):
                    step(offset + at)
        with k.loop(middle, words * size, size) as offset:
            step(offset)
        lines = accumulate([c.pitch] * (height - 1), initial=c.address + number * (tiles.vectors * width))
        put_tile(k, sums, lines, adds)

    def whole_tiles(height: int) -> None:
        with k.loop(0, whole) as number:
            tile(height, tiles.vectors, number)

    # Tails have tiles of their own: whole panels at each even height, and each narrower one at the full height.
    vectors = (columns + (lanes - 1)) >> (lanes.bit_length() - 1)
    whole, rest = vectors >> (tiles.vectors.bit_length() - 1), vectors & (tiles.vectors - 1)
    k.switch((rows + 1) & -2, {height: partial(whole_tiles, height) for height in range(2, tiles.rows + 1, 2)})
    with k.when(rest != 0):
        k.switch(rest, {count: partial(tile, tiles.rows, count, whole) for count in range(1, tiles.vectors)})
