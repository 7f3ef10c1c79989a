"""Arguments that stress each transcendental function, and its error in units in the last place (ULP)."""

import mpmath
import numpy as np
import scipy.special
from lanes import Loop, compiled

from stridewise.layout.dtypes import F32, F64

UNARY = """exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan arcsin arccos arctan
           sinh cosh tanh arcsinh arccosh arctanh scipy.erf scipy.expit"""
BINARY = "power hypot arctan2 logaddexp logaddexp2"
FUNCTIONS = [*UNARY.split(), *BINARY.split()]

# What judges float64 where long double is no wider, or has no such function.
MPMATH = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "scipy.erf": "erf",
    "scipy.expit": "sigmoid",
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
}


def ufunc(name):
    return getattr(scipy.special, name.removeprefix("scipy.")) if "." in name else getattr(np, name)


def functions(dtype, level=None, lanes=0, names=FUNCTIONS):
    return dict(zip(names, compiled([Loop(name, (dtype,) * ufunc(name).nin, dtype, lanes) for name in names], level)))


def spread(rng, dtype, count):
    """Every binade alike, dense round zero and one, and at the edges of the exponential's range."""
    info, part = np.finfo(dtype), count // 8
    overflow, underflow = np.log(float(info.max)), np.log(float(info.smallest_subnormal))
    pieces = [
        np.frombuffer(rng.bytes(part * dtype.itemsize), dtype),
        rng.uniform(0, 1.1, part),
        rng.uniform(0, 7, part),
        np.exp2(rng.uniform(-30, 42, part)),
        np.exp2(rng.uniform(-4, 6, part)),
        1 + rng.uniform(-1, 1, part) * np.exp2(rng.uniform(-info.nmant, 0, part)),
        rng.uniform(0, -1.5 * underflow, part),
        rng.choice([overflow, underflow], part // 2) + rng.uniform(-1, 1, part // 2),
        np.exp2(rng.uniform(info.minexp - info.nmant, info.minexp + 2, part // 2)),
    ]
    values = np.concatenate([piece.astype(dtype) for piece in pieces])
    return rng.permutation(values * rng.choice(np.array([-1, 1], dtype), len(values)))


def arguments(name, dtype, count, seed=0):
    rng = np.random.default_rng(seed)
    args = [spread(rng, dtype, count) for _ in range(ufunc(name).nin)]
    x, third = args[0], len(args[0]) // 3
    if name in ("sin", "cos", "tan"):  # next to the zeros and poles, where the reduction cancels
        x[:third] = np.rint(np.exp2(rng.uniform(0, 34 if dtype == F64 else 20, third))) * (np.longdouble(np.pi) / 2)
    if name == "power":  # results all over the range, where the logarithm's error is magnified
        x[: 2 * third] = abs(x[: 2 * third])
        x[: third // 2] = rng.uniform(0.7, 1.55, third // 2)
        args[1][:third] = rng.uniform(-1.06, 1.01, third) * np.log(np.finfo(dtype).max) / np.log(x[:third])
        args[1][-third:] = np.rint(args[1][-third:])
    if name.startswith("logaddexp"):  # results near zero, where the greater operand hides no error
        x[:third] = rng.standard_normal(third) * 10 ** rng.uniform(-6, 0.5, third)
        args[1][:third] = rng.uniform(-8, 1, third)
    if name in ("hypot", "arctan2"):
        args[1][:third] = x[:third] * rng.uniform(-3, 3, third)
    return args


def needs_mpmath(name, dtype):
    return dtype == F64 and (name == "scipy.erf" or np.finfo(np.longdouble).nmant < 63)


def truth(name, args):
    """NumPy's answer, and what a wider precision adds to it in ULP."""
    dtype, usual = args[0].dtype, ufunc(name)(*args)
    if name.startswith(
        "logaddexp"
    ):  # where the sum cancels NumPy is far from the truth, and NumPy's answer is promised
        return usual, 0
    ulp = np.spacing(np.nextafter(abs(usual), 0))
    if needs_mpmath(name, dtype):
        function = MPMATH.get(name, name)
        function = getattr(mpmath, function) if isinstance(function, str) else function
        with mpmath.workprec(100):
            rows = zip(usual.tolist(), ulp.tolist(), *(x.tolist() for x in args))
            return usual, np.array(
                [float((function(*map(mpmath.mpf, x)) - y) / u) if 0 < abs(y) < np.inf else 0 for y, u, *x in rows]
            )
    wide = ufunc(name)(*(x.astype(F64 if dtype == F32 else np.longdouble) for x in args))
    # SciPy's expit is 0 wherever exp(-x) overflows, which is a little before the true value is.
    return usual, np.where(np.isfinite(usual) & (usual != 0), (wide - usual) / ulp, 0).astype(F64)


def errors(result, usual, excess):
    """ULP from the true value. A NaN or an infinity out of place, or a wrong sign, is infinitely wrong."""
    distance = abs((result - usual) / np.spacing(np.nextafter(abs(usual), 0)) - excess)
    same_special = (np.isnan(result) & np.isnan(usual)) | (np.isinf(result) & (result == usual))
    comparable = np.isfinite(distance) & (np.signbit(result) == np.signbit(usual))
    return np.where(same_special, 0, np.where(comparable, distance, np.inf))
