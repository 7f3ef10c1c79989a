"""Writing small modules, and running them on both back ends."""

import textwrap
import warnings

import ml_dtypes
import numpy as np

import stridewise as sw

NAMES = {
    "bool": "i1",
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8E4M3FN",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
}
BF16, F8, I4 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4
BACKENDS = "cpu", "reference"


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def whole(*shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def type_of(x):
    name = x.dtype.name
    element = NAMES.get(name, name.replace("float", "f").replace("uint", "ui").replace("int", "i"))
    return f"tensor<{''.join(f'{n}x' for n in x.shape)}{element}>"


def listed(values):
    return f"array<i64{': ' * bool(len(values))}{', '.join(map(str, values))}>"


def pairs(values):
    return f"dense<{[list(pair) for pair in values]}> : tensor<{len(values)}x2xi64>"


def region(body, *elements):
    """The arguments are %a, %b and so on. One op's name stands for a region that applies it."""
    types = [f"tensor<{element}>" for element in elements]
    if " " not in body:
        body = f"%r = stablehlo.{body} %a, %b : {types[0]}\nstablehlo.return %r : {types[0]}"
    return f"{{ ^bb0({', '.join(f'%{name}: {each}' for name, each in zip('abcdef', types))}):\n{body}\n}}"


def one_op(name, args, results, attributes="", regions=()):
    """A module that applies an op to its arguments. `results` are arrays of the results' types."""
    inputs, outputs = ", ".join(map(type_of, args)), ", ".join(map(type_of, results))
    operands = ", ".join(f"%arg{i}" for i in range(len(args)))
    bodies = f"({', '.join(regions)})" if regions else ""
    name = name if "." in name else f"stablehlo.{name}"
    return (
        f"func.func @main({', '.join(f'%arg{i}: {type_of(x)}' for i, x in enumerate(args))}) -> ({outputs}) {{\n"
        f'  %0:{len(results)} = "{name}"({operands}) {bodies} {{{attributes}}} : ({inputs}) -> ({outputs})\n'
        f"  return {', '.join(f'%0#{i}' for i in range(len(results)))} : {outputs}\n}}"
    )


def results_of(text, args, backend="cpu", compiled=True):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sw.FallbackWarning)
        got = sw.stablehlo.load(textwrap.dedent(text), strict=compiled, backend=backend)(*args)
    return got if isinstance(got, tuple) else (got,)


def expect_module(text, args, want, rtol=0, atol=0, compiled=True):
    """With no tolerance, the signs of zeros count too."""
    for backend in BACKENDS:
        for got, each in zip(results_of(text, args, backend, compiled), want, strict=True):
            assert (got.dtype, got.shape) == (each.dtype, each.shape)
            if got.dtype.kind not in "biuc":
                got, each = got.astype(float), each.astype(float)
                assert rtol or atol or (np.signbit(got) == np.signbit(each))[each == 0].all(), (backend, got)
            if rtol or atol:
                np.testing.assert_allclose(got, each, rtol, atol, err_msg=backend)
            else:
                np.testing.assert_array_equal(got, each, err_msg=backend)


def expect(name, args, want, attributes="", regions=(), **options):
    want = [np.asarray(x) for x in (want if isinstance(want, list) else [want])]
    expect_module(one_op(name, args, want, attributes, regions), args, want, **options)
