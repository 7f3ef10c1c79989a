"""A random draw as a call of NumPy's own C function; or for the legacy ones, as `graph.generators` defines them."""

from __future__ import annotations

import math

from stridewise.codegen import Builder, Module, Vec
from stridewise.codegen.vmath.floats import libm
from stridewise.graph.generators import NEXT, Legacy, exported
from stridewise.layout.dtypes import BOOL, F64, I32, I64, DType
from stridewise.runtime import link


def draw(k: Builder, name: str, dtype: DType, state: Vec, *args: Vec) -> Vec:
    if name in NEXT:
        return k.call(k.load(state, NEXT[name]), k.load(state), returns=dtype)
    if name == "legacy_exponential":
        return -libm("log", 1.0 - _uniform(k, state))
    if name not in _PAIRS:
        link.provide(name, exported(name) or 0)
    elif not k.module.defines(name):
        _define_normal(k.module, name)
    return k.call(name, state, *(x.to(I64) if x.dtype == BOOL else x for x in args), returns=dtype)


def _uniform(k: Builder, legacy: Vec) -> Vec:
    return draw(k, "next_double", F64, k.load(legacy))


def _define_normal(module: Module, name: str) -> None:
    k = module.function(name, I64, export=False)
    [legacy] = k.args

    def give(drawn: Vec, has_spare: int, spare: Vec) -> None:
        k.store(k.const(has_spare, I32), legacy, Legacy.has_gauss.offset)
        k.store(spare, legacy, Legacy.gauss.offset)
        k.ret(drawn)

    with k.when(k.load(legacy, Legacy.has_gauss.offset, I32) != 0):
        give(k.load(legacy, Legacy.gauss.offset, F64), 0, k.const(0, F64))
    drawn, spare = _PAIRS[name](k, legacy)
    give(drawn, 1, spare)


def _polar(k: Builder, legacy: Vec) -> tuple[Vec, Vec]:
    with k.forever() as leave_if:
        x, y = (2.0 * _uniform(k, legacy) - 1.0 for _ in range(2))
        square = x * x + y * y
        leave_if((square > 0) & (square < 1))
    factor = (-2.0 * libm("log", square) / square).apply("sqrt")
    return factor * y, factor * x


def _box_muller(k: Builder, legacy: Vec) -> tuple[Vec, Vec]:
    angle, radius = _uniform(k, legacy) * math.tau, (-2.0 * libm("log", 1.0 - _uniform(k, legacy))).apply("sqrt")
    return libm("cos", angle) * radius, libm("sin", angle) * radius


_PAIRS = {"legacy_gauss": _polar, "legacy_box_muller": _box_muller}
