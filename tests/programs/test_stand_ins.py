"""Stand-ins do not show through, all that a trace read is guarded, and errors and effects are the plain function's.

A case is source text. It defines `f`, and `see` notes what comes of each call. It runs with and without `jit`.
"""

import linecache
import signal
import sys
import textwrap
import time
import warnings

import numpy as np
import pytest
from random_python import described

import stridewise as sw

PRELUDE = """
import array, collections, contextlib, copy, dataclasses, enum, functools, itertools, math, operator, sys, threading
import types, typing, warnings
from unittest import mock
import numpy as np
x, k = np.arange(1.0, 5.0), np.array([2, 0, 1])
"""

# Each is returned from ``f(x, k, n, s)``, beside an array.
COMPILED = [
    "np.arange(start=1, stop=len(x)), np.arange(stop=n), np.clip(x, max=n), np.add.reduce(x, axis=None)",
    "x.sum().imag, k.max().real",
    "x.astype('f4') * np.real(s + 1j), x.astype('f4') * (float(x[0]) * True)",
    "len(x) is len(x + 1), x.dtype.type is (np.float64 if n else None), x.T.T is x",
    "isinstance(n, int), isinstance(x[0], float), isinstance(len(x), np.integer), type(s) is float",
    "hasattr(x, 'dims'), hasattr(n, 'shape'), getattr(x, 'is_contiguous', 3), hasattr(x[0], '__len__')",
    "all(e > 0 for e in (n, s)), any(e < 0 for e in (n, s)), tuple(e for e in x.shape)",
    "functools.reduce(lambda y, _: y[len(y) // 10 :] * 2, range(30), np.ones(len(x) * 1000)).shape",
]
EITHER = [
    "[0] * (k.max() + 1), (k[0] * 'ab')",
    "np.allclose(x, x) is True",
    "(lambda: 0).__qualname__, n is s",
    "np.require(np.zeros(2), requirements='W').fill(3)",
    "(x * 1j).astype(float)",
    "k.__setitem__(0, x[0] * np.inf)",
    "k.__setitem__(0, x[0] * np.nan)",
    "k.astype(np.int8).__setitem__(0, x.sum() * 100)",
    "x[np.uint64(2**64 - 1) - k[1].astype(np.uint64)]",
    "np.clip(x, 2)",
    "np.arange(start=3)",
    "np.zeros(True)",
    "np.add(x, 1, casting='equiv')",
    "np.convolve(x * 2, x, n)",
]
STORIES = {
    "an error holds a stand-in": """
        @jit
        def f(x, n):
            assert x.ndim == 1, x.shape
            if n < 0:
                raise ValueError("negative", n)
            return x * n
        see(f, x, 1); see(f, x, -1); see(f, x[None], 1)
    """,
    "an exception's own code runs once": """
        log = []
        class Loud(Exception):
            def __init__(self):
                log.append(1)
        @jit
        def f(x):
            raise Loud()
        see(f, x); see(list, log)
    """,
    "except sees no error of tracing": """
        @jit
        def f(x):
            try:
                return x + len(x.dims)
            except AttributeError:
                return -x
        see(f, x)
    """,
    "match on a long list": """
        @jit
        def f(x, weights):
            match weights:
                case [first, *_]:
                    return x * first
        see(f, x, list(range(5, 50)))
    """,
    "a missing attribute appears": """
        options = types.SimpleNamespace()
        f = jit(lambda x: x * getattr(options, "gain", 1))
        see(f, x); options.gain = 3; see(f, x)
    """,
    "a named tuple's class changes": """
        class Params(typing.NamedTuple):
            rate: float = 2.0
            table: np.ndarray = np.ones(4)
        f = jit(lambda x: x * Params().table * Params().rate)
        see(f, x); Params().table[0] = 5; see(f, x); Params.__new__.__defaults__ = 3.0, x; see(f, x)
    """,
    "an enum's member changes": """
        Mode = enum.Enum("Mode", {"A": [1], "B": 2})
        f = jit(lambda x: x * Mode.A.value[0] * getattr(Mode.B, "gain", 1))
        see(f, x); Mode.A.value[0] = 4; see(f, x); Mode.B.gain = 3; see(f, x)
    """,
    "a class gains a special method": """
        class Flag: ...
        f = jit(lambda x, flag: x + 1 if flag else x - 1)
        see(f, x, Flag()); Flag.__len__ = lambda self: 0; see(f, x, Flag())
    """,
    "an import is replaced": """
        @jit
        def f(x):
            import chosen_
            return x * chosen_.gain
        for gain in (2, 3):
            with mock.patch.dict(sys.modules, chosen_=types.SimpleNamespace(gain=gain)):
                see(f, x)
        see(f, x)
    """,
    "an empty cell is filled": """
        def outer():
            @jit
            def f(x):
                try:
                    return x * late
                except NameError:
                    return -x
            see(f, x); late = 3; see(f, x)
        outer()
    """,
    "equal ranges and dtypes": """
        f = jit(lambda x, span, kind: x.astype(kind) + span.start)
        for args in (range(0), np.dtype("f4")), (range(5, 5), np.dtype("f4")):
            see(f, x, *args)
        g = jit(lambda x, kind: x.astype(kind))
        see(g, x, np.dtype("f4")); see(g, x, np.dtype("f4", metadata={"unit": "m"}))
    """,
    "a patch begins and ends": """
        f = jit(lambda x: np.floor(x / 3) + math.sqrt(4))
        for name in ("numpy.floor", "math.sqrt"):
            with mock.patch(name, abs):
                see(f, x)
            see(f, x)
    """,
    "errstate and ComplexWarning": """
        f, g = jit(lambda x: 1 / (x - 1)), jit(lambda x: (x * 1j).astype(float))
        see(f, x); see(g, x)
        with np.errstate(divide="raise"), warnings.catch_warnings():
            warnings.simplefilter("error", np.exceptions.ComplexWarning)
            see(f, x); see(g, x)
    """,
    "buffers keep their own arithmetic": """
        f = jit(lambda x, b: (x * (b[0] + b[1]), b * 2))
        see(f, x, bytearray([200, 100])); see(f, x, array.array("b", [100, 100]))
    """,
    "a counter that threads share": """
        stats, big = types.SimpleNamespace(calls=0), np.ones(100_000)
        @jit
        def f(x):
            stats.calls += 1
            return np.sqrt(x).sum()
        threads = [threading.Thread(target=lambda: [f(big) for _ in range(100)]) for _ in range(4)]
        [each.start() for each in threads]; [each.join() for each in threads]
        see(vars, stats)
    """,
}


def told(source, jit):
    def see(function, *args):
        try:
            seen.append(described((function(*args), [x for x in args if type(x) is np.ndarray]), {}))
        except sw.Error:
            raise
        except Exception as error:
            seen.append(described(error, {}))

    seen, text = [], PRELUDE + textwrap.dedent(source)
    linecache.cache["<case>"] = len(text), None, text.splitlines(True), "<case>"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(compile(text, "<case>", "exec"), {"__name__": "case", "jit": jit, "see": see})
    return seen


def agree(source, **options):
    assert told(source, sw.jit(**options)) == told(source, lambda f: f)


@pytest.mark.parametrize("expression", COMPILED + EITHER)
def test_an_expression(expression):
    source = f"@jit\ndef f(x, k, n, s):\n    return ({expression}), x + 1\nsee(f, x, k, 2, 0.5)"
    agree(source, strict=expression in COMPILED)


@pytest.mark.parametrize("name", STORIES)
def test_a_story(name):
    agree(STORIES[name])


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports came with Python 3.15")
def test_a_lazy_import_compiles():
    agree("lazy import numpy.linalg as la\nsee(jit(lambda x: x / la.norm(x, 1)), x)", strict=True)


def test_a_long_plan_needs_no_deep_stack():
    source = """
        @jit
        def f(a, b):
            for _ in (0,) * 250:
                a[1:] = a[:-1] - b.max()
                b[1:] = b[:-1] * 0 + a.min() * 0
        see(f, x, np.arange(7.0))
    """
    agree(source, strict=True)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs SIGALRM")
def test_a_signal_handlers_error_is_not_taken_for_the_functions():
    def f(x):
        for _ in (0,) * 10_000:
            x = x + 1
        time.sleep(2)  # so the alarm falls within the call, however quick the trace is

    def expire(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGALRM, expire)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            sw.jit(f)(np.ones(3))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
