"""Functions that can't be compiled whole: what a break costs, everyday programs, and libraries' own functions.

Usage: breaks.py [cost | programs | libraries] [NAME...]. The libraries are SciPy, scikit-learn and scikit-image.
"""

import contextlib
import copy
import io
import math
import statistics
import sys
import time
import timeit
import warnings
from functools import partial

import numpy as np

import stridewise as sw
from stridewise.cli.bench.timing import seconds_per_call


def relax(u, turns, tick):
    for _ in range(turns):
        u[1:-1] = 0.25 * (u[2:] + u[:-2]) + 0.5 * u[1:-1] - 0.01 * u[1:-1] ** 2
        tick()


def relax_once(u):
    u[1:-1] = 0.25 * (u[2:] + u[:-2]) + 0.5 * u[1:-1] - 0.01 * u[1:-1] ** 2


def chatter(x, out):
    for item in x[:20]:
        print(f"{item:.3f}", file=out)
    out.seek(0)


def cost():
    u, turns, once = np.ones(16), 1000, sw.jit(relax_once)
    timers = partial(sw.jit(relax), u, turns, time.time), partial(timeit.Timer(partial(once, u)).timeit, turns)
    split, whole = (min(seconds_per_call(run, 0.2) for _ in range(5)) / turns * 1e6 for run in timers)
    print(f"a turn with a break: {split:.2f} us, of which {whole:.2f} us is a call of its statement, compiled alone")
    timers = [timeit.Timer(partial(f, np.ones(100), io.StringIO())) for f in (chatter, sw.jit(chatter))]
    plain, ours = (min(each) * 1e4 for each in zip(*([timer.timeit(100) for timer in timers] for _ in range(100))))
    print(f"a function that is all breaks: {plain:.1f} us, and {ours - plain:+.2f} us under jit")


def programs():
    from everyday import PROGRAMS

    return {name: (function, inputs(np.random.default_rng(0))) for name, (function, inputs) in PROGRAMS.items()}


def libraries():
    from scipy import integrate, signal, spatial, special, stats
    from skimage import color, exposure, metrics, restoration
    from sklearn import metrics as scores
    from sklearn import preprocessing

    r = np.random.default_rng(0)
    (x, y), table, rgb = r.random((2, 500_000)) + 0.1, r.random((2000, 100)), r.random((400, 400, 3))
    calls = [
        *((f, x) for f in (stats.zscore, stats.skew, stats.kurtosis, stats.gmean, stats.entropy, stats.circmean)),
        *((f, x, y) for f in (stats.pearsonr, spatial.distance.jensenshannon, scores.r2_score)),
        (integrate.simpson, x),
        (signal.chirp, x, 1.0, 2.0, 9.0),
        (special.logsumexp, table),
        (scores.mean_squared_log_error, x, y),
        (scores.pairwise.rbf_kernel, table),
        (preprocessing.scale, table),
        (color.rgb2lab, rgb),
        (color.rgb2hsv, rgb),
        (exposure.adjust_sigmoid, rgb),
        (metrics.normalized_root_mse, rgb, rgb[::-1]),
        (restoration.denoise_tv_chambolle, rgb[..., 0]),
    ]
    return {function.__name__: (function, args) for function, *args in calls}


def assert_close(got, want):
    assert type(got) is type(want), (type(got), type(want))
    if isinstance(want, dict):
        assert_close(list(got.items()), list(want.items()))
    elif isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_close(*pair)
    elif isinstance(want, str | bytes):
        assert got == want
    else:
        np.testing.assert_allclose(got, want, rtol=1e-4 if np.asarray(want).itemsize == 4 else 1e-6, atol=1e-9)


def compare(cases, names):
    sw.jit(np.negative)(np.ones(3))  # the runtime's own start-up
    ratios = []
    print(f"{'':28}{'NumPy':>10}{'jit':>10}{'ratio':>7}{'ready':>8}{'in Python':>11}")
    for name in names or cases:
        function, args = cases[name]
        compiled = sw.jit(function)
        with contextlib.redirect_stdout(io.StringIO()):
            start = time.perf_counter()
            got = compiled(*copy.deepcopy(args))
            first = time.perf_counter() - start
            assert_close(got, function(*copy.deepcopy(args)))
            plain, ours = (seconds_per_call(partial(f, *args), 0.5) for f in (function, compiled))
        ratios.append(plain / ours)
        lines = len(compiled.explain(*args).in_python)
        print(f"{name:28}{plain * 1e3:7.1f} ms{ours * 1e3:7.1f} ms{ratios[-1]:7.2f}{first - ours:6.2f} s{lines:11}")
    print(f"geomean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios, default=math.nan):.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", sw.FallbackWarning)
    part, *names = sys.argv[1:] or ["programs"]
    cost() if part == "cost" else compare({"programs": programs, "libraries": libraries}[part](), names)
