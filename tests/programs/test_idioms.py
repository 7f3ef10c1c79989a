"""What people write inside loops, with lists, keys and NumPy's own loops. Each must compile whole."""

import linecache

import numpy as np
import pytest
from judge import judge

import stridewise as sw

RANDOM = np.random.default_rng(0)
ARGS = RANDOM.integers(0, 9, (9, 9)) / 8, np.cumsum(RANDOM.integers(1, 3, 9)) / 8
halved = np.vectorize(lambda v, k: v / 2 if v > 0.5 else k, otypes=[float])


@pytest.mark.parametrize(
    "value",
    [
        "max(range(i, n), key=lambda j: a[j, i]) + min(x, key=lambda v: abs(v - a[i, 0]))",
        "np.array([[a[p, q] * i + (p == q) for q in range(n)] for p in range(n)]).T[i] @ x",
        "np.array([[[p * q + r for r in x] for q in range(n)] for p in range(i + 1)]).max()",
        "sum(marks[-3:]) + len(marks[::-2]) + sum(marks[1:i]) + marks.copy()[0] + marks.index(max(marks))",
        "np.delete(x, i)[3] + np.delete(a, -i, axis=1)[2, 3] + np.insert(x, i + 1, 7)[4]",
        "np.array(list(map(np.max, a)))[i] + sum(map(lambda p, q: p * q, a[i], x))",
        "(x[i] in a[i]) + (i not in x)",
        "sum(v * p - q for (p, q), v in np.ndenumerate(a[i:]))",
        "np.vectorize(lambda v: v * 2 if v > 0.5 else 0.5)(a[i])[3] + halved(a, i)[i, 2]",
        "np.apply_along_axis(lambda r, k: r.max() * k, 1, a, i)[2] + np.apply_along_axis(np.cumsum, 0, a)[i, 1]",
        "np.gradient(a[i])[0] + np.asarray_chkfinite(x)[i] + np.fft.fftfreq(n, x[i])[1]",
    ],
)
def test_it_compiles_in_a_loop(value):
    lines = "def f(a, x):", "n, marks = len(x), [x[0]]", "for i in range(n):", f"    marks.append(x[i] * 0 + ({value}))"
    text, scope = "\n    ".join([*lines, "return marks\n"]), dict(globals())
    name = f"<{value}> "
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), scope)
    judge(scope["f"], *ARGS, rtol=1e-13)
    assert "loop" in str(sw.jit(scope["f"]).explain(*ARGS))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, x: np.apply_along_axis(lambda r: np.outer(r, x), 0, a),
        lambda a, x: np.apply_along_axis(lambda r: r[:2] > 0.5, -1, a),
        lambda a, x: np.vectorize(lambda v, w: int(v > w))(a, x),
        lambda a, x: max(range(3), key=lambda j: -x[j]),
    ],
)
def test_the_result_is_laid_out_as_numpys(function):
    judge(function, *ARGS)


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda a, x: np.vectorize(lambda v: v * 3.5 if v > 0.5 else 0)(x),
        lambda a, x: [[p * q for p in x] for q in x],
        lambda a, x: np.delete(x, int(x[-1] * 99)),
        lambda a, x: max(x[x > 99], key=abs),
    ],
)
def test_what_the_loop_does_not_expect_is_left_to_python(function):
    def outcome(f):
        try:
            return repr(f(*ARGS))
        except (IndexError, ValueError) as error:
            return repr(error)

    assert outcome(sw.jit(function)) == outcome(function)
