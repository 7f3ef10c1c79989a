"""The positions of a mask's true bytes. A block of them becomes one word, so a sparse mask is mostly skipped."""

from __future__ import annotations

from stridewise.codegen import Builder, Module, Vec, minimum, ops, where
from stridewise.layout.dtypes import BOOL, I64, U8

BLOCK = 64
DENSE = 12  # true bytes in a block, from which a table beats finding them one by one
# For each byte, the places of its bits, a byte each: 0b101 gives 0x0200.
_PLACES = [sum(bit << 8 * place for place, bit in enumerate(b for b in range(8) if n >> b & 1)) for n in range(256)]
_NAME = "compact"


def compact(k: Builder, mask: Vec, length: Vec, positions: Vec, count: Vec) -> None:
    if not k.module.defines(_NAME):
        _define(k.module)
    k.run(_NAME, mask, length, positions, count)


def _define(module: Module) -> None:
    """It writes exactly `count` positions, even if another thread has changed the mask since it was counted."""
    k = module.function(_NAME, I64, I64, I64, I64, export=False)
    mask, length, positions, count = k.args
    done, whole = k.var(0), length & -BLOCK
    with k.loop(0, whole, BLOCK) as first:
        bits = k.var(k.assign(I64, 1, f"bitcast {k.load(mask, first, U8, BLOCK) != 0} to i64"))
        start = done.value
        done.value = minimum(start + ops.apply("bitwise_count", U8, bits.value.bits(signed=False)).to(I64), count)
        with k.when(is_dense := (done.value - start > DENSE) & (start + BLOCK <= count)):
            _put_by_table(k, bits.value, first, positions + 8 * start)
        with k.loop(start, where(is_dense, start, done.value)) as place:
            k.store(
                first + k.intrinsic("llvm.cttz.i64", I64, 1, bits.value, k.const(False, BOOL)), positions, 8 * place
            )
            bits.value &= bits.value - 1
    with k.loop(whole, length) as position, k.when((k.load(mask, position, U8) != 0) & (done.value < count)):
        k.store(position, positions, 8 * done.value)
        done.value += 1
    with k.loop(done.value, count) as place:
        k.store(0, positions, 8 * place)


def _put_by_table(k: Builder, bits: Vec, first: Vec, target: Vec) -> None:
    """Each byte of the word writes eight positions, and the next overwrites those that it had no bits for."""
    table = k.table("places", _PLACES, I64)
    for shift in range(0, BLOCK, 8):
        byte = bits >> shift & 255
        k.store(k.load(table, 8 * byte, U8, 8).to(I64) + (first + shift), target)
        target += 8 * ops.apply("bitwise_count", U8, byte.bits(signed=False)).to(I64)
