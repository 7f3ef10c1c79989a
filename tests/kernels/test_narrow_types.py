"""Floats of 8 bits or fewer, and 4-bit integers, convert as ml_dtypes converts them."""

import ctypes

import ml_dtypes
import numpy as np
import pytest
from judge import assert_same

import stridewise as sw
from stridewise.codegen import Module, narrow
from stridewise.codegen.target import available
from stridewise.layout.dtypes import F32, I64, U8
from stridewise.layout.narrow import MINIFLOATS, limits
from stridewise.runtime import link

E4M3, INT4 = ml_dtypes.float8_e4m3fn, ml_dtypes.int4


def converted(target, emit, source, dtype):
    module, result = Module(target), np.empty(source.shape, dtype)
    k = module.function("convert", I64, I64)
    with k.loop(0, len(source), 8) as at:
        k.store(emit(k.load(k.args[0], at * source.itemsize, source.dtype, 8)), k.args[1], at * dtype.itemsize)
    library = link.Library(module)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(library["convert"])(source.ctypes.data, result.ctypes.data)
    return result


@pytest.mark.parametrize("target", available(), ids=lambda target: target.name)
@pytest.mark.parametrize("name", MINIFLOATS)
def test_every_code_and_every_tie(name, target):
    form, dtype = MINIFLOATS[name], getattr(ml_dtypes, name)
    codes = np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype=U8)
    with np.errstate(invalid="ignore"):
        assert_same(converted(target, lambda x: narrow.decode(form, x), codes, F32), codes.view(dtype).astype(F32))
    if form.specials != "fnu":
        floats = ((np.arange(1 << 16, dtype=np.uint32)[:, None] << 16) + np.uint32([0, 1, 0xFFFF])).view(F32).ravel()
        with np.errstate(all="ignore"):
            assert_same(converted(target, lambda x: narrow.encode(form, x), floats, U8), floats.astype(dtype).view(U8))


@pytest.mark.parametrize("name", [*MINIFLOATS, "int4", "uint4"])
def test_limits(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    info = ml_dtypes.iinfo(dtype) if "int" in name else ml_dtypes.finfo(dtype)
    assert limits(dtype) == (float(info.min), float(info.max))


USES = {
    "decoded": lambda w, x: w.astype(np.float32) * x,
    "views": lambda w, x: w.T[1:, ::-2].astype(np.float64).sum(axis=0) + w.reshape(-1)[:3].astype(np.float16),
    "a view": lambda w, x: w[1:].swapaxes(0, 1),
    "a copy": lambda w, x: np.array(w.T),
    "encoded": lambda w, x: (x.astype(np.int8) if w.dtype == INT4 else x).astype(w.dtype),
    "rounded once": lambda w, x: (x.astype(float) + 1e-12).astype(E4M3),
    "product": lambda w, x: x.T @ w,
    "product on the left": lambda w, x: w @ x.T,
}


@pytest.mark.parametrize("dtype", [E4M3, INT4])
@pytest.mark.parametrize("use", USES)
def test_arrays_of_them_under_jit(use, dtype):
    rng = np.random.default_rng(0)
    w, x = rng.integers(-8, 8, (5, 19)).astype(dtype), rng.integers(-99, 99, (5, 19)).astype(F32) / 4
    got, want = sw.jit(USES[use], strict=True)(w, x), USES[use](w, x)
    assert (got.dtype, got.strides, np.shares_memory(got, w)) == (want.dtype, want.strides, np.shares_memory(want, w))
    assert_same(got.astype(float), want.astype(float))


@pytest.mark.parametrize(
    "use", [lambda w: w + w, lambda w: w.sum(), lambda w: w[0], lambda w: np.array(w, ndmin=2), np.exp]
)
def test_their_own_arithmetic_is_left_to_numpy(use):
    w = np.linspace(-9, 9, 40).astype(E4M3)
    with pytest.warns(sw.FallbackWarning), np.errstate(all="ignore"):
        got, want = sw.jit(lambda w: use(w))(w), use(w)
    assert (type(got), got.dtype, got.tobytes()) == (type(want), want.dtype, want.tobytes())
