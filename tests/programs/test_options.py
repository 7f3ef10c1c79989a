"""Every function of docs/jit.md, with each option that NumPy gives it and with arguments that NumPy refuses.

A call may be compiled or may run in NumPy, but it has NumPy's outcome: no option is accepted and ignored.
The tests try every option with a few values. Run this file to try each with all of them, or give it some names.
"""

import ast
import inspect
import itertools
import math
import random
import re
import sys
import warnings

import numpy as np
import pytest
from judge import judge
from test_manual import table

import stridewise as sw

scipy = pytest.importorskip("scipy")
pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="NumPy's C functions have no signatures"),
]

_random = np.random.default_rng(0)
ARGUMENTS = {
    "a": np.asfortranarray(_random.uniform(-3, 3, (3, 4))),
    "c": _random.uniform(-3, 3, (3, 4)),
    "s": np.array([[4.0, 1, 0.5], [2, 5, 1], [0.25, 3, 6]]),
    "t": _random.uniform(-3, 3, (2, 3, 4)).astype(np.float32),
    "v": np.array([0.5, np.nan, -np.inf, 3.25]),
    "u": np.array([0.5, 1.5, 4.0]),
    "z": np.array([1 + 2j, -3j, 0.5]),
    "i": np.array([2, 0, 1]),
    "j": np.array([[2, 0, 1, 1]] * 3, np.uint8),
    "b": _random.random((3, 4)) < 0.5,
    "n": 1,
    "x": 1.5,
}

# The arguments of a call that compiles. A function that is not here takes `a`, or in `math` a number.
_CALLS = {
    "a, c": "allclose append array_equal copyto divmod inner isclose kron vdot vecdot outer ufunc.outer",
    "a, 1": "expand_dims delete partition argpartition percentile nanpercentile quantile nanquantile repeat roll tile",
    "a, 2": "full_like fill hsplit array_split pad",
    "a, 3": "vsplit split",
    "a, i": "take",
    "a, -1, 1": "clip",
    "a, 0, 1": "moveaxis swapaxes",
    "a, 1, 7": "insert",
    "a, 'f4'": "astype",
    "a, (4, 3)": "reshape",
    "a, (2, 3, 4)": "broadcast_to",
    "a, (2, 2)": "sliding_window_view",
    "a, b, 1.5": "putmask",
    "a, j, 1": "take_along_axis",
    "a, j, 7, 1": "put_along_axis",
    "a, i, 2": "ufunc.at",
    "b": "packbits nonzero",
    "b[0], u": "np.compress",
    "u, b[0]": ".compress",
    "c, i[::-1]": "ufunc.reduceat",
    "i, j[0]": "intersect1d union1d setdiff1d setxor1d",
    "b, a, c": "where",
    "[b], [a]": "select",
    "[c, c]": "block",
    "[a, c]": "column_stack concatenate dstack hstack stack vstack",
    "i, [u, u * 2, u * 3]": "choose",
    "i, i": "ix_ isin",
    "i, (2, 2)": "unravel_index",
    "j": "unpackbits",
    "j[0]": "bincount",
    "s": "cholesky cond det eigh eigvalsh inv slogdet expm",
    "s, a": "dot matmul lstsq solve solve_triangular",
    "s, 7": "fill_diagonal",
    "s, s": "cross tensordot cdist convolve2d correlate2d",
    "s, 1": "tensorinv gaussian_filter",
    "s, 2": "median_filter",
    "s, u": "convolve1d",
    "(0, 0), u[None], u": "solve_banded",
    "t, 2": "dsplit",
    "u, u": "convolve correlate fftconvolve digitize histogram2d meshgrid polyval searchsorted",
    "u, u, u": "interp lfilter",
    "u, (2, 2), (8, 8)": "as_strided",
    "u[:1]": "item",
    "u[0]": "tolist",
    "u[1]": "math.acosh",
    "u[0], u[1]": "math.atan2 math.copysign math.fmod math.hypot math.pow",
    "i[0]": "math.isqrt",
    "i[0], i[2]": "math.gcd",
    "v": "isneginf isposinf nan_to_num nanargmax nanargmin nancumsum nanmax nanmin nanmedian",
    "z": "angle conj conjugate imag real",
    "3": "arange eye identity tri",
    "1, 2": "linspace",
    "(2, 3)": "empty indices ndarray ones zeros",
    "(2, 3), x": "full",
    "(2, 3), (3,)": "broadcast_shapes",
    "lambda p, q, k=1: p * k - q, (2, 3)": "fromfunction",
    "'ij,ik->jk', a, c": "einsum",
}
CALLS = {name: arguments for arguments, names in _CALLS.items() for name in names.split()}
NO_OPTIONS = {".T", ".flags", ".flat", ".imag", ".mT", ".real", ".strides", "np.mgrid", "np.ogrid"}
FUNCTIONS = [name for name in re.findall("`(.+?)`", table()) if name not in NO_OPTIONS]
UFUNCS = {"np.subtract": "a, c", "np.less": "a, x", "np.sqrt": "j", "np.power": "j, 2"}

# What each option is for, as far as its name tells, and then what any might be given by mistake.
MEANT = {
    "axis": "0; -1; (1, 0); (0,); (); None; n",
    "axes": "(1, 0); [0, 1]; 1; ([0], [1]); [(0, 1)] * 3; None",
    "dtype": "np.float32; int; bool; 'F'; '>f8'; None",
    "order": "'C'; 'F'; 'A'; 'K'; 'f'; None",
    "casting": "'no'; 'equiv'; 'safe'; 'same_kind'; 'unsafe'; 'same_value'",
    "out": "c; c[0]; c[:, 0]; c[0, 0, ...]; s; t[0]; j; u; i; (c,); ...; None",
    "where": "b; b[0]; False; True",
    "mode": "'clip'; 'wrap'; 'raise'; 'edge'; 'reflect'; 'same'; 'r'",
    "device": "'cpu'; 'gpu'",
    "signature": "'ff->f'; (None, None, 'f4')",
    "weights": "c; c[0]; u",
    "shape": "(3, 4); 12; (2, 2, 3)",
    "indexing": "'ij'",
    "optimize": "True; 'greedy'; 'optimal'; ['einsum_path', (0, 1)]",
    "ord": "1; -1; np.inf; 'fro'; 'nuc'; 3",
}
MISTAKEN = (
    "True; False; None; 0; 1; 2; -1; 7; 1.0; 1.5; -0.5; np.nan; 1j; n; x; n - 1; np.True_; np.int8(1); np.uint64(1); "
    "np.float32(2); 'no'; ''; b'C'; (); []; (1,); [1]; (0, 0); [0, 1]; (1.0, 2); (True, 2); [[1]]; range(2); {1}; {}; "
    "np.array(1); np.array([1]); np.array([0, 1]); i; i[2]; u; u[0]; c; b; z; float; ...; np._NoValue"
)
ANY = MISTAKEN.split("; ")
# Values with which NumPy itself would read memory that is not there, or has not been written.
UNSAFE = {"as_strided": {"x", "shape", "strides"}, "ndarray": {"buffer", "strides"}}
CRASHES_NUMPY = re.compile(r"(cum|accumulate).*(\.\.\.|array\(1\))")  # given an `out` with no axes
# The part of a result that is judged, where the rest is unwritten.
SEEN = dict.fromkeys(("empty", "empty_like", "ndarray"), "(lambda y: (y.shape, y.dtype, y.flags.f_contiguous))({})")
SEEN |= {"histogram2d": "[y.copy() for y in {}]"}
SCOPE = {"np": np, "math": math, "scipy": scipy}


class Function:
    def __init__(self, name):
        self.name, self.short = name, name.rpartition(".")[2]
        text = UFUNCS.get(name) or CALLS.get(name) or CALLS.get(self.short, "u[0]" if name.startswith("math.") else "a")
        self.given = [ast.unparse(each) for each in ast.parse(f"f({text})", mode="eval").body.args]
        self.callee = name.replace("ufunc.", "np.add.")
        if name.startswith("."):
            self.callee, self.given = self.given[0] + name, self.given[1:]
        signatures = [self.callee, *[f"np.{self.short}"] * (name[0] == "." and hasattr(np, self.short))]
        self.parameters, *twin = (self._parameters(each) for each in signatures)
        more = {"ufunc.reduce": ["keepdims", "initial", "where"], "np.pad": ["constant_values", "reflect_type"]}
        more = more.get(name, [])
        if any(each.kind is each.VAR_KEYWORD for each in self.parameters) and not name.startswith("scipy"):
            more += ["out", "dtype", "order", "casting", "subok", "where"]
        named = [each.name for each in self.parameters[len(self.given) :] if each.kind is not each.VAR_KEYWORD]
        self.options = list(dict.fromkeys([*named, *(each.name for rest in twin for each in rest[1:]), *more]))

    @staticmethod
    def _parameters(callee):
        try:
            return list(inspect.signature(eval(callee, SCOPE | ARGUMENTS)).parameters.values())
        except ValueError:  # `math.log`
            return []

    def call(self, *arguments):
        text = f"{self.callee}({', '.join(arguments)})"
        return SEEN.get(self.short, "{}").format(text)

    def variants(self, values):
        """`values` gives those to try for a parameter, by its name."""
        given, unsafe = self.given, UNSAFE.get(self.short, ())
        names = [each.name for each in self.parameters]
        yield self.call(*given, "misspelt=1")
        yield self.call(*given, *["None"] * 9)
        for at in range(len(given)):
            yield self.call(*given[:at])
            if len(names) >= len(given):
                yield self.call(*given[:at], *map("{}={}".format, names[at:], given[at:]))
            for value in values(name := names[min(at, len(names) - 1)] if names else ""):
                yield from [self.call(*given[:at], value, *given[at + 1 :])] * (name not in unsafe)
        for option in self.options:
            for value in values(option):
                yield from [self.call(*given, f"{option}={value}")] * (option not in unsafe)
        for each in self.parameters[len(given) :]:  # by position, even those that may only be named
            yield from (self.call(*given, value) for value in values(each.name)[:2] if each.name not in unsafe)
            given = [*given, "np._NoValue" if each.default is np._NoValue else _spelled(each.default)]

    def pairs(self, source, count):
        options = [name for name in self.options if name not in UNSAFE.get(self.short, ())]
        for _ in range(count * (len(options) > 1)):
            chosen = source.sample(options, source.randint(2, min(3, len(options))))
            yield self.call(*self.given, *(f"{name}={source.choice(meant(name))}" for name in chosen))


def _spelled(default):
    return default.__name__ if type(default) is type and default is not inspect.Parameter.empty else repr(default)


def meant(name):
    return MEANT.get(name, "True; 2; False; 0.5").split("; ")


def judged(text):
    """Beside a kernel, since a lone library call is not worth compiling."""
    names = [name for name in ARGUMENTS if name == "i" or re.search(rf"(?<![\w.']){name}(?![\w='])", text)]
    try:
        function = eval(f"lambda {', '.join(names)}: ({text}, i + 1)", dict(SCOPE))
    except SyntaxError:  # a default that has no spelling
        return
    compiled, arguments = sw.jit(function, backend="reference", strict=True), [ARGUMENTS[name] for name in names]
    judge(function, *arguments, compiled=compiled, rtol=1e-5, raises=None)


def faults(texts):
    for text in itertools.filterfalse(CRASHES_NUMPY.search, dict.fromkeys(texts)):
        try:
            judged(text)
        except sw.Error:
            pass  # it is left to NumPy
        except Exception as error:
            yield f"{text}: {type(error).__name__}: {' '.join(str(error).split())[:150]}"


@pytest.mark.long
@pytest.mark.parametrize("name", [*FUNCTIONS, *UFUNCS])
def test_no_option_is_accepted_and_ignored(name):
    function, source = Function(name), random.Random(name)
    judged(function.call(*function.given))
    values = lambda option: [source.choice(meant(option)), source.choice(ANY)]  # noqa: E731
    assert not list(faults([*function.variants(values), *function.pairs(source, 2)]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or [*FUNCTIONS, *UFUNCS]:
        function = Function(name)
        texts = [*function.variants(lambda option: meant(option) + ANY), *function.pairs(random.Random(0), 40)]
        for fault in faults(texts):
            print(fault, flush=True)
