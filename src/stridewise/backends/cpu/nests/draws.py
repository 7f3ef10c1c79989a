"""A random draw as a call of NumPy's own C function; or for the legacy ones, as `graph.generators` defines them."""

from __future__ import annotations

from stridewise.codegen import Builder, Module, Vec
from stridewise.codegen.vmath.floats import libm
from stridewise.graph.generators import NEXT_DOUBLE, Legacy, exported
from stridewise.layout.dtypes import BOOL, F64, I32, I64, DType
from stridewise.runtime import link


def draw(k: Builder, name: str, dtype: DType, state: Vec, *args: Vec) -> Vec:
    if name == "next_double":
        return _double(k, state)
    if name == "legacy_exponential":
        return -libm("log", 1.0 - _double(k, k.load(state)))
    if name != "legacy_gauss":
        link.provide(name, exported(name) or 0)
    elif not k.module.defines(name):
        _define_gauss(k.module)
    return k.call(name, state, *(x.to(I64) if x.dtype == BOOL else x for x in args), returns=dtype)


def _double(k: Builder, bitgen: Vec) -> Vec:
    return k.call(k.load(bitgen, NEXT_DOUBLE), k.load(bitgen), returns=F64)


def _define_gauss(module: Module) -> None:
    k = module.function("legacy_gauss", I64, export=False)
    [legacy] = k.args

    def keep(has_gauss: int, gauss: Vec) -> None:
        k.store(k.const(has_gauss, I32), legacy, Legacy.has_gauss.offset)
        k.store(gauss, legacy, Legacy.gauss.offset)

    with k.when(k.load(legacy, Legacy.has_gauss.offset, I32) != 0):
        spare = k.load(legacy, Legacy.gauss.offset, F64)
        keep(0, k.const(0, F64))
        k.ret(spare)
    with k.forever() as leave_if:
        x, y = (2.0 * _double(k, k.load(legacy)) - 1.0 for _ in range(2))
        square = x * x + y * y
        leave_if((square > 0) & (square < 1))
    factor = (-2.0 * libm("log", square) / square).apply("sqrt")
    keep(1, factor * x)
    k.ret(factor * y)
