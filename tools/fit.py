"""Derive the polynomials and split constants of the vector maths.

    python tools/fit.py > src/stridewise/codegen/vmath/constants.py && ruff format src

Each polynomial has the least greatest weighted error on its interval (Remez's exchange, on a grid).
"""

import itertools

import numpy as np
from mpmath import (
    asin,
    atan,
    atanh,
    cbrt,
    cos,
    erf,
    erfc,
    expm1,
    floor,
    frexp,
    ldexp,
    log,
    lu_solve,
    mp,
    mpf,
    sin,
    sqrt,
)

mp.dps = 70
LN2, PI = log(2), +mp.pi
TYPES = {"F32": np.float32, "F64": np.float64}


def remez(function, weight, low, high, terms, points=500):
    """Coefficients, lowest first, and the greatest weighted error."""
    xs = [low + (high - low) * (1 - cos(PI * (i + 0.5) / points)) / 2 for i in range(points)]
    ys, ws = [function(x) for x in xs], [abs(weight(x)) for x in xs]
    nodes = [round((i + 0.7) * (points - 1) / (terms + 1)) for i in range(terms + 1)]
    for _ in range(40):
        rows = [[*(xs[i] ** p for p in range(terms)), (-1) ** j / ws[i]] for j, i in enumerate(nodes)]
        *coefficients, _ = lu_solve(rows, [ys[i] for i in nodes])
        errors = [w * (sum(c * x**p for p, c in enumerate(coefficients)) - y) for x, y, w in zip(xs, ys, ws)]
        runs = itertools.groupby(range(points), key=lambda i: errors[i] > 0)
        peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
        while len(peaks) > terms + 1:
            peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
        if peaks == nodes:
            break
        nodes = peaks
    return coefficients, max(map(abs, errors))


def series(f, head, power, top):
    """P in ``f(x) = head(x) + x**power * P(x*x)`` for x up to `top`, by relative error."""
    return lambda z: (f(sqrt(z)) - head(sqrt(z))) / sqrt(z) ** power, lambda z: sqrt(z) ** power / f(sqrt(z)), 0, top**2


def log_ratio(s):
    return 2 * atanh(s)


def exp_fit(top):
    return lambda r: (expm1(r) - r) / r**2, lambda r: r**2 / expm1(r), -top, top


def erfc_fit(top):
    return lambda t: log(erfc(1 + t), 2), lambda t: erfc(1 + t) * LN2, 0, top - 1


# Name: formula, then for float32 and for float64 the number of terms and the problem.
OCTANT = 1.02 * PI / 4  # a large argument's quadrant is found with some slack
POLYNOMIALS = {
    "EXP": ("exp(r) = 1 + r + r^2 P(r), |r| <= log(2)/2", (5, 10), [exp_fit(1.001 * LN2 / 2)] * 2),
    "EXP2": (
        "2^r = 1 + r P(r), |r| <= 1/2",
        (6, 11),
        [(lambda r: (2**r - 1) / r, lambda r: r / 2**r, -0.5, 0.5)] * 2,
    ),
    "LOG": ("log((1+s)/(1-s)) = 2s + s^3 P(s^2), |s| <= 1/5", (3, 7), [series(log_ratio, lambda s: 2 * s, 3, 0.2)] * 2),
    "LOG_TAIL": (
        "log((1+s)/(1-s)) = 2s + 2s^3/3 + s^5 P(s^2), |s| <= 1/5",
        (3, 8),
        [series(log_ratio, lambda s: 2 * s + 2 * s**3 / 3, 5, 0.2)] * 2,
    ),
    "INVERSE_CBRT": ("t^(-1/3) = P(t), 3/8 <= t <= 3", (7, 7), [(lambda t: 1 / cbrt(t), cbrt, 0.375, 3)] * 2),
    "SIN": ("sin(r) = r + r^3 P(r^2), |r| <= pi/4", (3, 6), [series(sin, lambda r: r, 3, OCTANT)] * 2),
    "COS": ("cos(r) = 1 + r^2 P(r^2), |r| <= pi/4", (4, 7), [series(cos, lambda r: 1, 2, OCTANT)] * 2),
    "ARCSIN": ("arcsin(s) = s + s^3 P(s^2), |s| <= 1/2", (5, 12), [series(asin, lambda s: s, 3, 0.5)] * 2),
    "ARCTAN": ("arctan(q) = q + q^3 P(q^2), |q| <= 1", (8, 20), [series(atan, lambda q: q, 3, 1)] * 2),
    "ERF": ("erf(x) = x + x P(x^2), |x| <= 1", (7, 12), [series(erf, lambda x: x, 1, 1)] * 2),
    "ERFC": ("erfc(1 + t) = 2^P(t), until erf rounds to 1", (7, 17), [erfc_fit(4), erfc_fit(6)]),
}

# Name: meaning, value, then for float32 and for float64 the bits of each part but the last, which takes what is left.
SPLITS = {
    "LN2": ("log(2); the first part times any exponent is exact", LN2, ([15], [40])),
    "LOG10_2": ("log10(2), likewise", log(2, 10), ([15], [40])),
    "LOG2_E": ("1 / log(2)", 1 / LN2, ([24], [53])),
    "LOG10_E": ("1 / log(10)", 1 / log(10), ([24], [53])),
    "TWO_THIRDS": ("2/3", mpf(2) / 3, ([24], [53])),
    "HALF_PI": ("pi/2", PI / 2, ([24, 24], [53, 53])),
    "HALF_PI_SHORT": ("pi/2; all parts but the last times a 20-bit integer are exact", PI / 2, (None, [33, 33, 33])),
}


def split(value, widths):
    """Parts that add up to `value`. They are cut towards zero, so all have one sign."""
    parts = []
    for width in widths:
        fraction, exponent = frexp(value - sum(parts))
        parts.append(ldexp(floor(ldexp(fraction, width)), exponent - width))
    return [*parts, value - sum(parts)]


def row(dtype, numbers):
    return f"    {dtype}: ({', '.join(str(TYPES[dtype](float(n))) for n in numbers)}),"


def main():
    print('"""Polynomials, lowest power first, and constants split into parts. Written by tools/fit.py."""\n')
    print("from stridewise.layout.dtypes import F32, F64, DType\n\nNumbers = dict[DType, tuple[float, ...]]")
    for name, (formula, sizes, problems) in POLYNOMIALS.items():
        print(f"\n# {formula}\n{name}: Numbers = {{")
        for dtype, terms, problem in zip(TYPES, sizes, problems):
            coefficients, error = remez(*problem, terms)
            print(f"    # error 2^{float(log(error, 2)):.1f}\n{row(dtype, coefficients)}")
        print("}")
    for name, (meaning, value, widths) in SPLITS.items():
        rows = [row(dtype, split(value, bits)) for dtype, bits in zip(TYPES, widths) if bits]
        print(f"\n# {meaning}\n{name}: Numbers = {{", *rows, "}", sep="\n")


if __name__ == "__main__":
    main()
