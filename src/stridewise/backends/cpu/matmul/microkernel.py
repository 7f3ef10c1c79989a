"""The microkernel: a tile of sums in registers, from rows of A and a panel of B. Each arithmetic compiles one."""

from __future__ import annotations

from functools import partial

from stridewise.backends.cpu.ir import Builder, Module, Vec, link, minimum, where
from stridewise.backends.cpu.matmul.arithmetic import Arithmetic
from stridewise.backends.cpu.matmul.packing import Block
from stridewise.layout.dtypes import I64


def multiply_tile(
    k: Builder, arithmetic: Arithmetic, c: Block, a: Block, panel: Vec, shape: tuple[Vec, Vec, Vec], adds: Vec
) -> None:
    """``c = a @ panel``, or ``c += a @ panel`` if `adds`. `shape` is (rows, words, columns); `c` has a whole tile."""
    name = f"tile.{arithmetic.left}.{arithmetic.right}"
    k.run(link.share(name, partial(define, name, arithmetic)), *c, *a, panel, *shape, adds.to(I64))


def define(name: str, arithmetic: Arithmetic, module: Module) -> None:
    k = module.function(name, *[I64] * 9)
    c, a = Block(*k.args[:2]), Block(*k.args[2:4])
    panel, rows, words, columns, adds = k.args[4:]
    dtype, tiles, width = arithmetic.total, arithmetic.tiles(k.target), k.target.vector_bytes
    lanes = k.target.lanes(dtype.itemsize)

    def tile(height: int, vectors: int) -> None:
        starts = [a.line(minimum(rows - 1, row)) for row in range(height)]  # past the last row, it is read again
        sums = [[k.var(k.const(0, dtype, lanes)) for _ in range(vectors)] for _ in starts]
        below = a.line(height)
        with k.loop(0, words * dtype.itemsize, dtype.itemsize) as offset:
            k.prefetch(below, offset * 8)  # the rows of the next tile: short ones are too short for the hardware
            line = panel + offset * (tiles.vectors * lanes)
            right = [k.load(line, vector * width, dtype, lanes) for vector in range(vectors)]
            for start, totals in zip(starts, sums):
                left = k.load(start, offset, dtype).splat(lanes)
                for total, each in zip(totals, right):
                    total.value = arithmetic.accumulate(total.value, left, each)
        places = [(total, c.line(row), n * width) for row, totals in enumerate(sums) for n, total in enumerate(totals)]
        with k.when(adds != 0):
            for total, line, at in places:
                total.value += k.load(line, at, dtype, lanes)
        for total, line, at in places:
            k.store(total.value, line, at)

    # Tails have tiles of their own: a whole panel at each height, and each narrower one at the full height.
    vectors = (columns + (lanes - 1)).quotient(lanes)
    cases = {height: partial(tile, height, tiles.vectors) for height in range(1, tiles.rows + 1)}
    cases |= {-count: partial(tile, tiles.rows, count) for count in range(1, tiles.vectors)}
    k.switch(where(vectors < tiles.vectors, -vectors, rows), cases)
