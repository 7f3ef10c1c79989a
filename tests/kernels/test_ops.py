"""Every op that is not transcendental gives NumPy's bits, in every dtype."""

import itertools
import re

import numpy as np
import pytest
from accuracy import FUNCTIONS, ufunc
from lanes import BF16, DTYPES, FLOATS, INTEGERS, Loop, assert_same, build, compiled, edges, grid

from stridewise.codegen import ops, target
from stridewise.layout.dtypes import BOOL, F16, F32, F64, I32, I64, U64, integer, kind
from stridewise.runtime import link

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NOT_UFUNCS = ("cast", "copy", "where", "clip", "bitcast", "quotient", "leading_zeros", "fma", "c_hypot")
NOT_UFUNCS += ("add_overflows", "subtract_overflows", "multiply_overflows")
NARROW = ("nibble", "encoding", "decoding")  # these have tests of their own
UFUNCS = [name for name in ops.TABLE if name not in NOT_UFUNCS and not name.startswith(NARROW)]
EXACT = [name for name in UFUNCS if name not in (*FUNCTIONS, "float_power")]


def loops_of(names, dtype, lanes=0):
    """The loops that NumPy has for operands of `dtype` itself."""
    for name in names:
        operands = (dtype, I32) if name == "ldexp" else (dtype,) * ufunc(name).nin
        try:
            *resolved, result = ufunc(name).resolve_dtypes((*operands, None))
        except TypeError:
            continue
        if tuple(resolved) == operands:
            yield Loop(name, operands, result, lanes)


def samples(dtype, rng, count=3000):
    """Any bits at all, and values of a size that programs meet."""
    if dtype == BOOL:
        return rng.random(2 * count) < 0.5
    modest = rng.standard_normal(count) * np.exp2(rng.uniform(-2, min(8 * dtype.itemsize - 3, 56), count))
    if kind(dtype) == "f":
        modest[::2] = np.rint(modest[::2] * 4) / 4
    modest = (abs(modest) if kind(dtype) == "u" else modest).astype(dtype)
    return np.concatenate([np.frombuffer(rng.bytes(count * dtype.itemsize), dtype), modest])


def operands_for(dtypes):
    rng = np.random.default_rng(1)
    return [np.concatenate([corner, samples(dtype, rng)]) for corner, dtype in zip(grid(*dtypes), dtypes)]


def signalling(x):
    quiet = 1 << {BF16: 6, F16: 9, F32: 22, F64: 51}[x.dtype]
    return np.isnan(x) & (x.view(integer(x.dtype.itemsize)) & quiet == 0)


def settled(name, args):
    """Where NumPy's answer does not vary with the CPU, the C library or the place in the array."""
    x, y = args[0], args[-1]
    if name == "reciprocal" and kind(x.dtype) != "f":
        return x != 0  # infinity cast to an integer
    if name in ("fmax", "fmin") and kind(x.dtype) == "f":
        return ((x != 0) | (y != 0)) & ~signalling(x) & ~signalling(y)
    if name in ("maximum", "minimum") and target.host().architecture != "x86_64":
        return (x != 0) | (y != 0)
    return np.ones(len(x), bool)


def check(loops):
    for loop, run in zip(loops, compiled(loops)):
        assert ops.refusal(loop.name, loop.operands, loop.result) is None
        args = operands_for(loop.operands)
        args = [x[settled(loop.name, args)] for x in args]
        assert_same(run(*args), ufunc(loop.name)(*args), loop, args)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("lanes", [0, 1], ids=["vector", "scalar"])
def test_exact_ops_give_numpys_bits(dtype, lanes):
    check(list(loops_of(EXACT, dtype, lanes)))


@pytest.mark.parametrize("dtype", [I32, I64, F16, F32, F64], ids=str)
@pytest.mark.parametrize("lanes", [2, 32])
def test_any_lane_count_serves(dtype, lanes):
    check(list(loops_of(["floor_divide", "maximum", "ldexp", "ceil"], dtype, lanes)))


def test_loops_of_mixed_dtypes():
    relations = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
    loops = [Loop(name, pair, BOOL) for name in relations for pair in [(I64, U64), (U64, I64)]]
    check(loops + [Loop("ldexp", (dtype, I64), dtype) for dtype in (F16, F32, F64)])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_power_wraps_and_ends_for_any_exponent(dtype):
    x, n = operands_for([dtype, dtype])
    result = compiled([Loop("power", (dtype, dtype), dtype)])[0](x, n)
    np.testing.assert_array_equal(result[n >= 0], x[n >= 0] ** n[n >= 0], strict=True)


@pytest.mark.parametrize("dtype", [np.dtype(code) for code in ("i1", "u2", "i4", "i8", "u8")], ids=str)
def test_integer_ops_with_a_constant(dtype):
    numbers = np.array([0, 1, -1, 7, -7, 8, np.iinfo(integer(dtype.itemsize)).min]).astype(dtype)
    loops = [Loop(name, (dtype, n), dtype) for name in ("floor_divide", "remainder", "fmod") for n in numbers]
    loops += [Loop("power", (dtype, dtype.type(n)), dtype) for n in (0, 1, 2, 13)]
    (x,) = operands_for([dtype])
    for loop, run in zip(loops, compiled(loops)):
        assert_same(run(x), ufunc(loop.name)(x, np.full_like(x, loop.operands[1])), loop, [x])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_extremes_with_a_constant(dtype):
    numbers = np.array([0, -0.0, 1.5, -np.inf, np.nan], dtype)
    loops = [Loop(name, (dtype, n), dtype) for name in ("maximum", "minimum") for n in numbers]
    for loop, run in zip(loops, compiled(loops)):
        x, y = np.broadcast_arrays(edges(dtype), loop.operands[1])
        x, y = (v[settled(loop.name, [x, y])] for v in (x, y))
        assert_same(run(x), ufunc(loop.name)(x, y), loop, [x])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_where_copy_and_clip(dtype):
    loops = [
        Loop("where", (BOOL, dtype, dtype), dtype),
        Loop("copy", (dtype,), dtype),
        Loop("clip", (dtype,) * 3, dtype),
    ]
    where, copy, clip = compiled(loops)
    choice, x, y = operands_for([BOOL, dtype, dtype])
    assert where(choice, x, y).tobytes() == np.where(choice, x, y).tobytes()
    assert copy(x).tobytes() == x.tobytes()
    args = operands_for([dtype] * 3)
    np.testing.assert_array_equal(clip(*args).astype(F64), np.clip(*args).astype(F64))  # NumPy's zeros vary in sign


def hard_to_round(dtype):
    """Every half value, the midpoints between neighbours, and the values next to those."""
    if dtype.itemsize == 2:
        return np.arange(1 << 16, dtype=np.uint16).view(dtype)
    if kind(dtype) != "f":
        return np.array(
            [(1 << n) + (1 << (n - p)) + d for n in range(25, 63) for p in (8, 24) for d in (-1, 0, 1)]
        ).astype(dtype)
    values = np.concatenate([hard_to_round(half).astype(F64) for half in (F16, BF16)])
    ties = np.append((values[1:] + values[:-1]) / 2, [65520, -65520]).astype(dtype)
    return np.concatenate([values.astype(dtype), ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])


@pytest.mark.parametrize("source", DTYPES, ids=str)
@pytest.mark.parametrize("lanes", [0, 1], ids=["vector", "scalar"])
def test_casts_give_the_bits_of_astype(source, lanes):
    loops = [Loop("cast", (source,), dtype, lanes) for dtype in DTYPES]
    values = np.concatenate([*operands_for([source]), hard_to_round(source)])
    for loop, run in zip(loops, compiled(loops)):
        x = values
        if kind(source) == "f" and kind(loop.result) in "iu":
            limits, whole = np.iinfo(loop.result), np.trunc(x.astype(F64))
            x = x[(whole >= limits.min) & (whole < limits.max + 1.0)]
        assert_same(run(x), x.astype(loop.result), loop, [x])


@pytest.mark.parametrize("real", [F32, F64], ids=str)
def test_int64s_of_every_size_go_to_floats_and_back(real):
    edges = [sign * (1 << n) + d for n in range(63) for sign in (1, -1) for d in (-1, 0, 1, 1 << n >> 24, 1 << n >> 53)]
    whole = np.array([*range(-20, 20), *edges, -(2**63)], I64)
    floats = np.concatenate([whole.astype(real), whole.astype(real) * real.type(0.7)])
    loops = [Loop("cast", (I64,), real, 0), Loop("cast", (real,), I64, 0)]
    for loop, run, x in zip(loops, compiled(loops), [np.append(whole, 2**63 - 1), floats]):
        assert_same(run(x), x.astype(loop.result), loop, [x])


def test_every_real_ufunc_with_one_result_has_a_row():
    elementwise = [u for u in vars(np).values() if isinstance(u, np.ufunc) and u.nout == 1 and not u.signature]
    assert {u.__name__ for u in elementwise} - set(ops.TABLE) == {"isnat"}


def test_refusals_give_the_reason():
    assert "complex64" in ops.refusal("add", [np.dtype("c8")] * 2, np.dtype("c8"))
    assert "complex128" in ops.refusal("cast", [F32], np.dtype("c16"))
    assert "no scipy.gamma" in ops.refusal("scipy.gamma", [F32], F32)
    assert "no gcd for float32" in ops.refusal("gcd", [F32, F32], F32)


def test_costs_rank_the_ops():
    assert ops.cost("add", F64) < ops.cost("divide", F32) < ops.cost("exp", F32) < ops.cost("exp", F64)


def test_arm_code_calls_only_what_it_declares():
    """x86 code is linked by the other tests, which a call that LLVM added would make fail."""
    loops = [loop for dtype in (I64, F32, F64) for loop in loops_of(UFUNCS, dtype)]
    loops += [Loop("cast", (a,), b, n) for a, b in itertools.permutations([I64, *FLOATS], 2) for n in (1, 8)]
    module = build(loops, next(level for level in target.LEVELS if level.name == "neon"))
    assert set(re.findall(r"\bbl\s+(\w+)", link.assembly(module))) == module.imports
