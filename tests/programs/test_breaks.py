"""Functions that can't be compiled whole. The plain function judges results, effects and their order."""

import contextlib
import functools
import logging
import runpy
import sys
import threading
import time
import traceback
import warnings

import numpy as np
import pytest
import scipy.stats
from judge import assert_same, judge, leaves

import stridewise as sw
from stridewise.compiler import gain
from stridewise.compiler.pieces import Piece

CASES = []
calls = 0


class Log:
    """Calling it is a break."""

    def __init__(self):
        self.seen = []

    def __getattribute__(self, name):
        return object.__getattribute__(self, name)

    def __call__(self, *things):
        self.seen.append([np.copy(x) if isinstance(x, np.ndarray) else x for x in things])
        return things[0] if things else None


def data(n=6):
    return np.linspace(0.5, 1.5, n)


@pytest.fixture
def done(monkeypatch):
    """The pieces that have run, one entry for each time."""
    pieces, plain = [], Piece.__call__

    def spy(piece, *args):
        if result := plain(piece, *args):
            pieces.append(piece)
        return result

    monkeypatch.setattr(Piece, "__call__", spy)
    return pieces


@pytest.fixture
def eager(monkeypatch):
    """Any run that traces is compiled, however small."""
    monkeypatch.setattr(gain, "break_even", lambda *_: 0)


def story(function):
    log, x, outcomes = Log(), data(), []
    for _ in range(3):
        try:
            outcomes.append(function(x, log))
        except Exception as error:
            outcomes.append(repr(error))
    return leaves([outcomes, x, log.seen])


def case(function):
    CASES.append(function)
    return function


@case
def between_statements(x, log):
    y = x * 2 + 1
    log(y)
    x += y
    log(x)
    return x * y


@case
def in_a_loop_with_jumps(x, log):
    total = 0
    for i in range(6):
        log(i)
        y = x * i + 1
        if i == 1:
            continue
        total = total + y
        if i == 4:
            break
        log(total)
    else:
        log("no break")
    while log(i):
        i -= 1
        if i == 2:
            return total * y, i


@case
def in_an_expression(x, log):
    return log(x * 2 + 1) * log(x * x - 3) + log(1)


@case
def a_break_changes_an_array(x, log):
    before = x * 2
    np.copyto(log(x), x + 1)
    return before + x * 2


@case
def a_variable_is_bound_on_some_turns(x, log):
    for i in range(3):
        log(i)
        if i:
            x += earlier * 2  # noqa: F821
        if i == 1:
            late = x + 1
        earlier = x * 0.5  # noqa: F841
        log(i)
    return late


@case
def a_variable_is_never_bound(x, log):
    log(0)
    x += 1
    if len(x) > 100:
        y = x * 2
    log(1)
    return y


@case
def a_handler_sees_what_was_assigned(x, log):
    y, ids = x, np.array([1, 99])
    try:
        log(0)
        y = x * 2
        x += 1
        z = y[ids]
        y = z * 3
    except IndexError:
        log(y)
    finally:
        log(x)
    return y


@case
def a_manager_swallows_an_error(x, log):
    ids = log(np.array([1, 99]))
    for manager in (contextlib.nullcontext(), contextlib.suppress(IndexError)):
        at = ids if isinstance(log(type(manager).__name__) and manager, contextlib.suppress) else ids[:1]
        y = x + 0
        with manager:
            log(0)
            y = x * 2
            y = y[at] + 1
        log(y)


@case
def an_error_leaves_earlier_effects(x, log):
    x += 1
    log(x)
    x *= 2
    x[np.array([99])] = 0
    log("never")


@case
def a_closure_reads_and_assigns(x, log):
    scale, count = 1, 0

    def scaled(v):
        return v * scale

    def bump():
        nonlocal count
        count += log(1)

    log(0)
    scale = 3
    y = scaled(x) + 1
    bump()
    return y * count + x, count


def inner(x, log, gain=2, *, offset=1):
    y = x * gain + offset
    log(y)
    return y * y + 1


@case
def in_helpers(x, log):
    outer = functools.partial(lambda v, k: inner(v + k, log, offset=k) * 2, k=3)
    return [outer(x * n) for n in (1, 2)]


class Base:
    def step(self, x, log):
        log(x)
        return x * 2 + 1


class Model(Base):
    def __call__(self, x, log):
        self.history, self.__weight = [], x + 1
        for _ in range(2):
            self.__weight = super().step(self.__weight * x, log) - x
            self.history.append(self.__weight.max())
        return self.history


@case
def in_methods(x, log):
    return log(0), Model()(x, log)


def stream(x, log):
    for i in range(2):
        y = x * i + 1
        log((yield y * y))


@case
def in_a_generator(x, log):
    return [log(y) for y in stream(x, log)]


@case
def a_global_is_rebound(x, log):
    global calls
    calls = 1
    y = x * 2 + log(calls)
    calls += 1
    return y * calls


@case
def variables_are_deleted(x, log):
    y = x * 2
    log(y)
    z = y + 1
    del y
    log(z)
    return y  # noqa: F821


def evaluate(text):
    return eval(text, sys._getframe(1).f_locals)


@case
def a_callee_reads_the_frame(x, log):
    a = x * 2 + 1  # noqa: F841
    return evaluate("a + x")


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
@pytest.mark.parametrize("function", CASES)
def test_it_is_split_and_comes_out_the_same(function, done, eager):
    for got, want in zip(story(sw.jit(function, backend="reference")), story(function), strict=True):
        assert_same(got, want)
    assert done


def simulate(u, steps, log):
    for step in range(steps):
        flux = u * u * 0.25 - u * 0.125
        u = u + flux * 0.5 - u * u * u * 0.0625
        log(step)
    return u


def test_a_loop_body_is_one_piece_and_warm_calls_trace_nothing(done):
    compiled, u = sw.jit(simulate), data(5000)
    with pytest.warns(sw.FallbackWarning, match=rf"py:{simulate.__code__.co_firstlineno + 4}: .*that line") as warned:
        compiled(u, 5, print)
    assert (len(warned), warned[0].filename) == (1, __file__)
    assert (len(done), len(set(done))) == (5, 1)
    before = sw.stats().traces
    assert_same(compiled(u := data(9000), 7, print), simulate(u, 7, Log()))
    assert sw.stats().traces == before


def small(x, log):
    log(0)
    return x * 2 + 1


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
def test_a_run_is_compiled_only_at_sizes_where_it_gains(done):
    compiled, counts = sw.jit(small), []
    for n in (10, 100_000, 10):
        assert_same(compiled(data(n), Log()), small(data(n), Log()))
        counts.append(len(done))
    assert counts == [0, 1, 1]


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
def test_a_function_that_is_all_breaks_ends_up_as_itself():
    def talk(x):
        return sys._getframe().f_code, repr(x)

    compiled = sw.jit(talk)
    assert [compiled(data())[0] is talk.__code__ for _ in range(3)] == [False, True, True]


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
def test_logging_warnings_and_tracebacks_show_the_users_lines(caplog):
    def helper(x):
        warnings.warn("old", DeprecationWarning, stacklevel=2)
        return int("x")

    def f(x):
        logging.getLogger("f").warning("here")
        return helper(x * 2)

    with pytest.warns(DeprecationWarning) as warned, pytest.raises(ValueError, match="literal") as raised:
        sw.jit(f)(data())
    first = f.__code__.co_firstlineno
    assert [(each.funcName, each.lineno) for each in caplog.records] == [("f", first + 1)]
    assert [(each.filename, each.lineno) for each in warned] == [(__file__, first + 2)]
    frames = [(each.name, each.lineno) for each in traceback.extract_tb(raised.tb)[-2:]]
    assert frames == [("f", first + 2), ("helper", first - 2)]


@pytest.mark.parametrize("line", [1, 2])
def test_an_error_of_compiled_code_shows_its_line(line):
    def f(x, ids):
        y = (x * 2)[ids]
        return np.linalg.inv(np.outer(y, y * 0)) + 1

    with pytest.raises((IndexError, np.linalg.LinAlgError)) as raised:
        sw.jit(f)(data(), np.array([0, 99 if line == 1 else 1]))
    lines = [each.lineno for each in traceback.extract_tb(raised.tb) if each.filename == __file__]
    assert lines[-1] == f.__code__.co_firstlineno + line


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
@pytest.mark.parametrize("terms", [100, 900])
def test_a_formula_may_be_too_deep_to_take_apart(terms, tmp_path):
    (path := tmp_path / "long.py").write_text(f"def f(x, log):\n    log(0)\n    return {' + '.join('x' * terms)}\n")
    function = runpy.run_path(str(path))["f"]
    assert_same(sw.jit(function, backend="reference")(data(), Log()), function(data(), Log()))
    assert sw.jit(function).explain(data(), Log()).in_python


def test_strict_raises_before_any_effect():
    log = Log()
    with pytest.raises(sw.Error, match=r"test_breaks\.py"):
        sw.jit(between_statements, strict=True)(data(), log)
    assert not log.seen


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
def test_threads_may_make_the_first_call_together():
    compiled, u, results = sw.jit(simulate), data(5000), []
    threads = [threading.Thread(target=lambda: results.append(compiled(u, 9, Log()))) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert len(results) == 4
    for result in results:
        assert_same(result, simulate(u, 9, Log()))


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
def test_a_tensor_that_a_break_makes_stays_a_tensor(eager):
    class Tensor:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

        def __mul__(self, other):
            return "its own product"

    def f(x, log):
        tensor = log(Tensor(x))
        return tensor * 2

    assert sw.jit(f)(data(), Log()) == "its own product"


class Kind:
    pass


RANGES = {np.float64: 1.0, np.uint8: 255.0, bool: 2.0, Kind: 3.0}
SETTINGS = threading.local()


@functools.lru_cache(8)
def is_array_type(cls, module):
    return cls is module.ndarray


def keyed_by_types(x):
    names = [cls.__name__ for cls in RANGES if cls is not Kind]
    return x / RANGES[x.dtype.type] + RANGES[Kind] + RANGES.get(int, 5), names


def like_an_array_api_helper(x):
    try:
        other = sys.modules["no such module"]
    except KeyError:
        other = None
    return np.array(x, copy=np._CopyMode.IF_NEEDED), x * is_array_type(type(x), np) * SETTINGS.gain, other


def read_only(x):
    y, view = x * 2, x[1:]
    y.setflags(write=False)
    view.flags.writeable = False
    return y, view, y.flags.writeable


@pytest.mark.parametrize("function", [keyed_by_types, like_an_array_api_helper, read_only])
def test_what_libraries_do_is_no_break(function):
    compiled = sw.jit(function, strict=True)
    for SETTINGS.gain, RANGES[Kind] in ((2, 3.0), (5, 4.0)):
        judge(function, data(), compiled=compiled)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
def test_a_function_of_scipys_gains_as_it_is(done):
    function, x = scipy.stats.skew, data(50_000) ** 2
    compiled = sw.jit(function)
    assert_same(compiled(x), function(x), 1e-12)
    assert done
    x[7] = np.nan
    assert_same(compiled(x, nan_policy="omit"), function(x, nan_policy="omit"), 1e-12)


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
def test_a_long_list_is_not_made_an_array_for_one_item(done):
    def look_up(table, x):
        total = 0.0
        for _ in range(10):
            str(id(x))
            total += table[x.argmax()] * (x * x).sum()
        return total

    x = data(50)
    assert_same(sw.jit(look_up)(table := [0.5] * 100_000, x), look_up(table, x), 1e-12)
    assert not any("table" in str(piece.report()) for piece in done)


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
def test_a_piece_is_not_used_for_later_cases_that_have_too_little_work(done):
    def totals(arrays, log):
        for x in arrays:
            y = x * 2 + 1
            log(repr(y))

    arrays, ours, theirs = [np.ones(100_000), *[np.arange(3)] * 20], Log(), Log()
    sw.jit(totals)(arrays, ours)
    totals(arrays, theirs)
    assert ours.seen == theirs.seen
    assert len(done) == 1


def test_an_inner_function_keeps_its_code_when_the_outer_one_gets_hooks():
    def f(x):
        def total(y):
            return np.sum(y)

        time.perf_counter()
        return total, (lambda: np.abs(x)), (lambda: np.exp(x))

    with warnings.catch_warnings(action="ignore", category=sw.FallbackWarning):
        ours = sw.jit(f)(np.ones(3))
    assert all(a.__code__ is b.__code__ for a, b in zip(ours, f(np.ones(3))))
