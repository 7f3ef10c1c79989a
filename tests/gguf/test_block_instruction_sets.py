"""The code for one block, on every instruction set: with its optional features such as VNNI, and without."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest
from gguf_samples import KINDS, TYPES, block_of, dequantized, random_bytes, rounded
from judge import assert_same, fenced

from stridewise.backends.cpu.blocks import int8
from stridewise.backends.cpu.blocks.decode import GROUP, Decoder, fastest_order
from stridewise.backends.cpu.matmul.forms import lane_sums
from stridewise.codegen import Module
from stridewise.codegen.target import LEVELS, available
from stridewise.layout.dtypes import F32, I64
from stridewise.layout.encodings import ENCODINGS
from stridewise.runtime import link

TARGETS = {
    f"{level.name}{'+' * bool(extras)}": replace(level, features=level.features | extras)
    for level in LEVELS
    for extras in (frozenset(), level.extras)
}
TARGETS["avx2 in pairs"] = replace(TARGETS["avx2"], vector_bytes=64)  # AVX-512's lanes, on a CPU without it


def build(target, encodings):
    """For each type, ``f(blocks, x, elements, sums)``.

    It decodes the first of four blocks in both ways, rounds `x` in place, and multiplies that by each block.
    """
    module = Module(target)
    for block_type, encoding in encodings.items():
        k = module.function(block_type.name, *[I64] * 4)
        blocks, x, elements, sums = k.args
        decoder = Decoder(k, block_type, blocks)
        for number, vector in enumerate(decoder.elements()):
            k.store(vector, elements, number * vector.lanes * 4)
        factors = [w * group.scale() if group.scale else w for group in decoder.factors() for w in group.vectors]
        for number, vector in enumerate(factors):
            k.store(vector, elements, (block_type.block + number * vector.lanes) * 4)
        (quad_sums if block_type.block == GROUP else block_sums)(k, block_type, encoding, blocks, x, sums)
    return module


def quad_sums(k, block_type, encoding, blocks, x, sums):
    int8.Quad.round(k, encoding, x)
    quad = int8.Quad(k, encoding, [Decoder(k, block_type, blocks + n * block_type.itemsize).fields for n in range(4)])
    k.store(int8.Quad.sums(quad.times(x, k.const(0, F32, int8.LANES))), sums)


def block_sums(k, block_type, encoding, blocks, x, sums):
    int8.Block.round(k, encoding, x)
    with k.loop(0, 4) as n:
        block = int8.Block(k, encoding, Decoder(k, block_type, blocks + n * block_type.itemsize), [x])
        total = k.var(k.const(0, F32, int8.LANES))
        block.add_minima([total])
        for group in range(block_type.block // GROUP):
            block.add_group(group, [total])
        k.store(lane_sums([total.value]), sums, n * 4)


@pytest.mark.long
@pytest.mark.parametrize("target", TARGETS)
def test_it_builds_everywhere_and_is_right_where_it_can_run(target):
    runs, rng = TARGETS[target].features <= available()[-1].features, np.random.default_rng(0)
    encodings = {kind: each for kind, each in ENCODINGS.items() if kind.name.upper() in (TYPES if runs else KINDS)}
    module = build(TARGETS[target], encodings)
    if not runs:
        instructions = {line.split()[0] for line in link.assembly(module).splitlines() if line.strip()}
        assert not instructions & {"callq", "bl"}, "LLVM left something to a library"
        return
    library = link.Library(module)
    for block_type, encoding in encodings.items():
        name, order = block_type.name, fastest_order(encoding, TARGETS[target])
        run, count = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(library[name]), block_of(name.upper())
        for at_end in (False, True) * 8:
            blocks = fenced(random_bytes(name.upper(), (4, count), rng), at_end)[0]
            values, x = dequantized(name.upper(), blocks), rng.standard_normal((1, count), np.float32)
            x = np.sign(values[:1]) if at_end else x  # the largest sums
            elements, sums = np.empty((2, count), np.float32), np.empty(4, np.float32)
            arrays = blocks, x.copy(), elements, sums
            run(*(array.ctypes.data for array in arrays))
            assert_same(elements, np.stack([values[0], values[0].reshape(-1, GROUP)[:, order].ravel()]))
            assert (abs(sums - (rounded(x) * values).sum(axis=1)) < 1e-5 * abs(x * values).sum(axis=1)).all()
