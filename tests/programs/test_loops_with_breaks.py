"""Loops that need Python in only some turns, lists that grow, and paths that end in different ways."""

import copy
import types

import numpy as np
import pytest
from judge import assert_same, leaves

import stridewise as sw
from stridewise.compiler import searches

pytestmark = pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
CASES = []


def case(function):
    CASES.append(function)
    return function


@pytest.fixture
def begun(monkeypatch):
    """How many turns each call of a loop's piece has begun."""
    counts, plain = [], searches.Turns.do
    monkeypatch.setattr(searches.Turns, "do", lambda *args: counts.append(done := plain(*args)) or done)
    return counts


def story(function, *args):
    args, notes, outcomes = copy.deepcopy(args), {}, []
    for _ in range(2):
        try:
            outcomes.append(function(*args, notes.setdefault))
        except IndexError as error:
            outcomes.append(repr(error))
    return leaves([outcomes, args, [(k, next(v) if k == "items" else v) for k, v in notes.items()]])


def assert_same_story(function, *args, **options):
    for got, want in zip(story(sw.jit(function, **options), *args), story(function, *args), strict=True):
        assert_same(got, want)


@case
def reports_now_and_then(x, note):
    costs = []
    for i in range(3, 600, 3):
        x = x * 0.5 + i
        cost = x.max()
        if i % 100 == 0:
            if cost > 500:
                x[0] = 0
                note(i, cost)
            else:
                note(-i, len(costs))
            x[1] += 1
        costs.append(cost)
    else:
        note("end", i)
    return x, costs, cost


@case
def converges(x, note):
    status, change = "running", 1
    while change > 0:
        new = x * 0.75 + 1
        change, x = abs(new - x).max(), new
        if change < 1e-9:
            note("converged", change)
            status = "done"
            break
    else:
        note("never")
    return x, status


@case
def goes_over_items(x, note):
    total = 0
    for i, (value, k) in enumerate(zip(x, note("items", iter(range(1000)))), 7):
        total += value * k
        if k % 40 == 5:
            note(i, total)
            continue
        for j in range(k):
            x[j] += 1
            if x[j] > 90:
                return total, j


@case
def fails_in_a_late_turn(x, note):
    for i in range(200):
        x[i] += i
        if i == 30:
            note(i, x.copy())


@pytest.mark.parametrize("function", CASES)
def test_the_turns_between_breaks_are_one_call(function, begun):
    assert_same_story(function, np.linspace(0, 1, 100))
    assert max(filter(None, begun)) > 20


def test_a_progress_bar_moves_in_steps(begun):
    tqdm = pytest.importorskip("tqdm").tqdm

    def f(x, note):
        for i in (bar := tqdm(range(2000), mininterval=0)):
            x = x * 0.5 + i
        return x, bar.n

    assert_same_story(f, np.ones(4))
    assert set(begun) == {20}


def test_a_loop_that_needs_python_in_most_turns_loses_its_piece(begun):
    def f(x, note):
        for i in range(500):
            x[0] += i
            if i % 2:
                note(i)

    assert_same_story(f, np.ones(4))
    assert 0 < len(begun) < 100


def test_a_long_loop_that_cannot_be_rolled_is_not_unrolled():
    def f(x):
        path = []
        for _ in range(2000):
            path.insert(0, x := x * 0.5 + 1)
        return path[0]

    report = sw.jit(f).explain(np.ones(4))
    assert [each.line for each in report.in_python] == [f.__code__.co_firstlineno + 2]


@pytest.mark.parametrize("old", [1, 100])
def test_a_list_from_outside_grows_with_no_new_trace(old):
    def fit(model, x, turns):
        model.seen += [x]
        for _ in range(turns):
            if x.max() > 0:
                model.losses.append(x.max() + model.losses[-1] + len(model.losses))
            x = x - 0.25
        return model.losses

    ours, theirs = (types.SimpleNamespace(losses=[np.float64(1)] * old, seen=[]) for _ in range(2))
    compiled, before, x = sw.jit(fit, strict=True), sw.stats().traces, np.ones(4)
    for turns in range(5, 20):
        assert compiled(ours, x, turns) is ours.losses
        assert_same(np.array(ours.losses), np.array(fit(theirs, x, turns)))
    assert [each is x for each in ours.seen] == [True] * 15
    assert sw.stats().traces - before <= 2


def test_one_list_under_two_names_is_appended_to_in_order():
    def f(x, a, b):
        for i in range(6):
            a.append(x[i])
            b.append(-x[i])

    compiled, x = sw.jit(f), np.arange(6.0)
    compiled(x, [], [])
    compiled(x, ours := [], ours)
    f(x, theirs := [], theirs)
    assert ours == theirs


def array_or_none(x):
    if x.sum() > 5:
        return x * 2, x.max()
    return None


def dict_or_none(x):
    if x.sum() > 5:
        return {"part": x[: int(x[0])] * 2}
    return None


@pytest.mark.parametrize("function", [array_or_none, dict_or_none])
def test_a_result_that_only_some_paths_make(function):
    compiled = sw.jit(function, strict=function is array_or_none)
    for x in (np.ones(9), np.zeros(9)):
        assert repr(compiled(x)) == repr(function(x))


def tail_of(x):
    while x[0] < 3:
        x = x[1:]
    return x


def one_of_two_parts(x):
    return x[:2] if x[0] > 0 else x[3:]


def all_or_a_part(x):
    return x if x[0] > 0 else x[1:]


def last_window(x):
    for i in range(len(x) - 2):
        window = x[i : i + 2]
    return window


@pytest.mark.parametrize("function", [tail_of, one_of_two_parts, all_or_a_part, last_window])
def test_which_part_of_an_argument_is_returned_depends_on_the_path(function):
    judged, x = sw.jit(function, strict=True), np.arange(8.0)
    assert judged(x).__array_interface__ == function(x).__array_interface__
    ours, theirs = sw.jit(function)(x := x + 5), function(x)
    assert (ours.__array_interface__, ours is x) == (theirs.__array_interface__, theirs is x)


def test_two_results_are_one_array_on_some_paths():
    def f(x):
        best = x = x + 0
        for _ in range(9):
            x = x * 0.5 + 1
            if x[0] > best[0]:
                best = x
        return x, best

    compiled = sw.jit(f, strict=True)
    for x in (np.zeros(3), np.full(3, 9.0)):
        (a, b), (c, d) = compiled(x), f(x)
        assert (a.tolist(), b.tolist(), a is b) == (c.tolist(), d.tolist(), c is d)


def test_lists_of_numbers_and_of_tuples_are_tables():
    def f(edges, weights, n):
        total, trail = np.zeros(n), [0]
        for i, j, w in edges:
            total[i] += w * weights[j]
            trail.append(total[i])
        return total, np.array(trail), np.sort([x * 2 for x in total])

    compiled, before = sw.jit(f), sw.stats().traces
    for count in (200, 300):
        args = [(i % 7, i % 40, i / 3) for i in range(count)], list(np.arange(40.0)), 7
        for got, want in zip(compiled(*args), f(*args), strict=True):
            assert_same(got, want)
    assert sw.stats().traces == before + 1


def test_an_attribute_may_get_its_first_array_in_a_loop():
    def fit(layer, x):
        for start in range(0, len(x), 2):
            layer.batch = x[start : start + 2]
            layer.output = layer.batch * 2

    ours, theirs, x = types.SimpleNamespace(output=None), types.SimpleNamespace(output=None), np.arange(20.0)
    sw.jit(fit, strict=True)(ours, x), fit(theirs, x)
    assert ours.batch.__array_interface__ == theirs.batch.__array_interface__
    assert_same(ours.output, theirs.output)


def starts_with_the_argument(x):
    path = [x]
    for _ in range(9):
        path.append(x := x * 2)
    return path


def appends_first(x):
    path = []
    for _ in range(9):
        path.append(x)
        x = x * 2
    return path


def repeats_an_item(x):
    path = []
    for i in range(9):
        if i % 3 == 1:
            x = x * 2
        path.append(x)
    return path


def alternates(x):
    path, x, y = [], x + 0, x + 1
    for _ in range(9):
        x, y = y, x
        path.append(x)
    return path


def appends_views(x):
    return [x[i : i + 2] for i in range(9)]


@pytest.mark.parametrize(
    "function", [starts_with_the_argument, appends_first, repeats_an_item, alternates, appends_views]
)
def test_the_items_of_a_list_share_memory_as_they_would(function):
    def sharing(items):
        return [(a.tolist(), a is b, np.shares_memory(a, b)) for a in items for b in (x, *items)]

    x, compiled = np.arange(20.0), sw.jit(function, strict=True)
    assert sharing(compiled(x)) == sharing(function(x))
    assert ("compiled loop" in str(compiled.explain(x))) == (function is not appends_views)


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("rate", [0.5, 1.0])
def test_an_array_is_returned_beside_the_list_that_it_may_end(before, rate):
    def descend(x):
        x, path = x + 0, []
        for _ in range(9):
            if before:
                path.append(x)
            x = x * rate
            if not before:
                path.append(x)
        return x, path

    (x, path), (want, wanted) = sw.jit(descend, strict=rate < 1)(np.ones(3)), descend(np.ones(3))
    assert_same(np.array([x, *path]), np.array([want, *wanted]))
    assert [each is x for each in path] == [each is want for each in wanted]
