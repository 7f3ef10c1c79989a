"""Runs pointwise ops in a bare loop, with nothing of the compiler but the builder and the op table."""

import ctypes
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from stridewise.codegen import Module, ops, target
from stridewise.layout.dtypes import BOOL, I64, U8
from stridewise.runtime import link

BF16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype("f2"), BF16, np.dtype("f4"), np.dtype("f8")]
INTEGERS = [np.dtype(f"{sign}{size}") for sign in "iu" for size in (1, 2, 4, 8)]
DTYPES = [BOOL, *INTEGERS, *FLOATS]


@dataclass(frozen=True)
class Loop:
    """One op. An operand is a dtype, or a NumPy scalar to compile in as a constant. By default, one vector a step."""

    name: str
    operands: tuple
    result: np.dtype
    lanes: int = 0


def build(loops, level):
    module = Module(level)
    for number, loop in enumerate(loops):
        dtypes = [x.dtype if isinstance(x, np.generic) else x for x in loop.operands]
        lanes = loop.lanes or level.lanes(max(dtype.itemsize for dtype in (*dtypes, loop.result)))
        k = module.function(f"loop{number}", *[I64] * (2 + len(dtypes)))
        count, out, *sources = k.args
        with k.loop(0, count, lanes) as i:
            args = [
                k.const(x.item(), dtype, lanes)
                if isinstance(x, np.generic)
                else k.load(source, i * dtype.itemsize, stored(dtype), lanes).to(dtype)
                for x, dtype, source in zip(loop.operands, dtypes, sources)
            ]
            result = ops.apply(loop.name, loop.result, *args)
            k.store(result.to(stored(loop.result)), out, i * loop.result.itemsize)
    return module


def stored(dtype):
    return U8 if dtype == BOOL else dtype


def compiled(loops, level=None):
    """A function of one-dimensional arrays for each loop. All share one module, which is quicker to compile."""
    library = link.Library(build(loops, level or target.host()))

    def runner(number, loop):
        def run(*arrays):
            count = len(arrays[0])
            padded = [np.resize(x, -(-count // 256) * 256) for x in arrays]
            out = np.empty(len(padded[0]), loop.result)
            function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (2 + len(arrays)))(library[f"loop{number}"])
            function(len(out), *(x.ctypes.data for x in (out, *padded)))
            return out[:count]

        return run

    return [runner(number, loop) for number, loop in enumerate(loops)]


def edges(dtype):
    """The values at which ops change their behaviour."""
    if dtype == BOOL:
        return np.array([False, True])
    if dtype in INTEGERS:
        near_powers = [(1 << n) + step for n in (3, 4, 5, 6, 7, 15, 31, 50, 51, 53, 63) for step in (-1, 0)]
        sizes = np.array([0, 1, 2, 3, 6, 100, *near_powers], np.uint64)
        return np.unique(np.concatenate([sizes, -sizes]).astype(dtype))
    info = ml_dtypes.finfo(dtype)
    whole = 2.0**info.nmant
    limits = [info.smallest_subnormal, info.tiny, info.max, info.eps, 0.5 - float(info.eps) / 4, whole - 0.5, whole + 1]
    sizes = np.array([0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 1000, np.inf, np.nan, *map(float, limits)]).astype(dtype)
    return np.concatenate([sizes, -sizes])


def grid(*dtypes):
    """Every combination of edge values."""
    return [x.ravel() for x in np.meshgrid(*map(edges, dtypes))]


def assert_same(result, expected, what, args):
    """The same bits, except that any NaN stands for any other."""
    assert result.dtype == expected.dtype, what
    bits = f"u{result.dtype.itemsize}"
    wrong = (result.view(bits) != expected.view(bits)) & ((result == result) | (expected == expected))
    first = [x[wrong][:5] for x in (*args, result, expected)]
    assert not wrong.any(), f"{what}: {wrong.sum()} wrong; operands, result and NumPy's: {first}"
