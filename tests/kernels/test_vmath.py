"""Transcendental functions stay within their bounds on the whole range, and lanes do not affect each other."""

import math
from functools import cache

import accuracy
import numpy as np
import pytest
from accuracy import FUNCTIONS, arguments, errors, truth, ufunc
from lanes import BF16, Loop, assert_same, compiled, grid

from stridewise.layout.dtypes import F16, F32, F64

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

functions = cache(accuracy.functions)
each_dtype = pytest.mark.parametrize("dtype", [F32, F64], ids=str)


def assert_within(bound, name, result, args):
    found = errors(result, *truth(name, args))
    worst = found.argmax()
    assert found[worst] <= bound, f"{name}{tuple(x[worst] for x in args)} = {result[worst]!r}"


@each_dtype
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_is_within_the_bound(name, dtype):
    drawn = arguments(name, dtype, 2000 if accuracy.needs_mpmath(name, dtype) else 40_000)
    args = [np.concatenate(parts) for parts in zip(grid(*[dtype] * len(drawn)), drawn)]
    bound = 4 if name.startswith("logaddexp") else 3  # their judge is NumPy, whose own error adds to ours
    assert_within(bound, name, functions(dtype)[name](*args), args)


@each_dtype
@pytest.mark.parametrize("lanes", [1, 2, 32])
def test_a_lane_depends_on_nothing_else(dtype, lanes):
    names = FUNCTIONS if lanes == 1 else ["exp", "log", "sin", "power"]
    for name, run in accuracy.functions(dtype, lanes=lanes, names=names).items():
        args = arguments(name, dtype, 4000)
        order = np.random.default_rng(2).permutation(len(args[0]))
        moved = [x[order] for x in args]
        assert_same(run(*moved), functions(dtype)[name](*args)[order], name, moved)


@each_dtype
def test_results_that_the_type_holds_are_exact(dtype):
    """Programs take floors of these, or compare them."""
    f, info = functions(dtype), np.finfo(dtype)
    powers = [(b, n) for b in range(-300, 300) for n in range(60) if abs(b) ** n < 2**info.nmant]
    base, exponent = np.array(powers, dtype).T
    twos, tens = np.arange(info.minexp - info.nmant, info.maxexp), np.arange(11 if dtype == F32 else 23)
    roots, legs = np.arange(-255, 256), np.arange(1, 500)
    cases = [
        ("power", [base, exponent], [b**n for b, n in powers]),
        ("power", [np.full(len(twos), 2), twos], np.ldexp(1.0, twos)),
        ("power", [legs**2, np.full(len(legs), 0.5)], legs),
        ("exp2", [twos], np.ldexp(1.0, twos)),
        ("log2", [np.ldexp(1.0, twos)], twos),
        ("log10", [[float(10 ** int(n)) for n in tens]], tens),
        ("cbrt", [roots**3], roots),
        ("hypot", [3 * legs, 4 * legs], 5 * legs),
        ("logaddexp", [[0], [0]], [math.log(2)]),
        ("logaddexp2", [[0, -1], [0, -1]], [1, 0]),
        ("exp", [[0]], [1]),
        ("cosh", [[0]], [1]),
        ("sin", [[math.pi / 2]], [1]),
        ("cos", [[0, 1e-9, math.pi]], [1, 1, -1]),
        ("arcsin", [[1]], [math.pi / 2]),
        ("arccos", [[1, 0, -1]], [0, math.pi / 2, math.pi]),
        ("arctan", [[1, math.inf]], [math.pi / 4, math.pi / 2]),
        ("arctan2", [[0, 1], [-1, 0]], [math.pi, math.pi / 2]),
        ("tanh", [[20, 1e30, -math.inf]], [1, 1, -1]),
        ("scipy.erf", [[6, 1e30, -math.inf]], [1, 1, -1]),
        ("scipy.expit", [[0, 50, -math.inf]], [0.5, 1, 0]),
    ]
    for name, args, expected in cases:
        args = [np.array(x, dtype) for x in args]
        assert_same(f[name](*args), np.array(expected, dtype), name, args)


@each_dtype
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "scipy.erf", "scipy.expit"])
def test_bounded_functions_never_exceed_one(name, dtype):
    assert abs(functions(dtype)[name](np.linspace(-25, 25, 200_001, dtype=dtype))).max() <= 1


@each_dtype
def test_power_with_a_constant_exponent(dtype):
    exponents = -2, -1, 0, 1, 2, 3, 4, 5, -3, 12, -13, 16, 0.5, 1.5, -0.5, -1.5, 2.5
    loops = [Loop("power", (dtype, dtype.type(y)), dtype) for y in exponents]
    x = np.concatenate([*grid(dtype), *arguments("cbrt", dtype, 8000)])
    for loop, run in zip(loops, compiled(loops)):
        assert_within(3, "power", run(x), [x, np.full_like(x, loop.operands[1])])


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_half_types_round_the_float32_result(dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    for name, run in accuracy.functions(dtype, names=["exp", "log", "tanh", "sin", "power"]).items():
        args = [every, np.random.default_rng(3).permutation(every)][: ufunc(name).nin]
        assert_same(run(*args), functions(F32)[name](*(x.astype(F32) for x in args)).astype(dtype), name, args)
