"""The positions of a mask's true bytes. A block of them becomes one word, so a sparse mask is mostly skipped."""

from __future__ import annotations

from stridewise.codegen import Builder, Module, Vec, minimum, ops
from stridewise.layout.dtypes import BOOL, I64, U8

BLOCK = 64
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
        with k.loop(start, done.value) as place:
            k.store(
                first + k.intrinsic("llvm.cttz.i64", I64, 1, bits.value, k.const(False, BOOL)), positions, 8 * place
            )
            bits.value &= bits.value - 1
    with k.loop(whole, length) as position, k.when((k.load(mask, position, U8) != 0) & (done.value < count)):
        k.store(position, positions, 8 * done.value)
        done.value += 1
    with k.loop(done.value, count) as place:
        k.store(0, positions, 8 * place)
