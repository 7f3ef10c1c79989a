"""Random draws give NumPy's stream, and leave the generator as NumPy does."""

import linecache
import random
import threading

import numpy as np
import pytest
from judge import assert_same, leaves

import stridewise as sw
from stridewise.graph import twister

KINDS = {"generator": np.random.default_rng, "legacy": np.random.RandomState}
BOTH = """random(); random(3); standard_normal(); standard_normal((2, 5)); normal(x[0], 2); normal(x, scale=t);
    uniform(); uniform(-t, 3, size=len(x)); exponential(t); standard_exponential(); laplace(); logistic(1);
    gumbel(scale=2); poisson(t); poisson(x * 20); choice(7); choice(x); choice(len(x), p=x / x.sum());
    choice(x, (2, 3), p=x / x.sum()); choice([-1, 1], 6)"""
NATIVE = {
    "generator": f"""{BOTH}; integers(10); integers(-3, i + 1, endpoint=True); integers(2**40, size=5); lognormal(0, t);
        gamma(t, 2); beta(1, t); geometric(0.3); chisquare(3); standard_t(4); rayleigh(); standard_cauchy()""",
    "legacy": f"{BOTH}; rand(); rand(2, 3); randn(); randn(3); randint(10); randint(-3, i + 1, 6); randint(2**40)",
}
IN_NUMPY = """binomial(10, 0.3); binomial(i, x / 9); permutation(5); permutation(x); choice(x, 2, replace=False);
    dirichlet(x); multinomial(5, x / x.sum(), 2); multivariate_normal(x[:2], np.eye(2)); triangular(0, t, 9);
    weibull(t, ())"""


def drawing(calls, count="n"):
    """A function that adds up each of the draws, over the turns of a loop."""
    calls = [f"rng.{each.strip()}" for each in calls.split(";")]
    sums = "".join(f"        s{k} = s{k} + {call}\n" for k, call in enumerate(calls))
    names = ", ".join(f"s{k}" for k in range(len(calls)))
    first = "".join(f"    s{k} = {call}\n" for k, call in enumerate(calls))
    text = f"def f(rng, x, t, n):\n    i = 2\n{first}    for i in range({count}):\n{sums}    return x + 1, {names}\n"
    name, scope = f"<draws {hash(text)}>", {"np": np}
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), scope)
    return scope["f"]


def state_of(rng):
    return repr(rng.get_state(legacy=False) if hasattr(rng, "get_state") else rng.bit_generator.state)


def outcome(function, rng, *args):
    try:
        return leaves(function(rng, *args)), state_of(rng)
    except (ValueError, IndexError) as error:
        return [repr(error)], state_of(rng)


def judge_draws(function, make, *args, compiled=None):
    with np.printoptions(threshold=1000):
        got, ours = outcome(compiled or sw.jit(function), make(5), *args)
        want, theirs = outcome(function, make(5), *args)
    for a, b in zip(got, want, strict=True):
        assert_same(a, b)
    assert ours == theirs


X = np.array([0.5, 1.5, 2, 0.25, 3])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("kind", KINDS)
def test_draws_in_a_loop_are_native(kind, backend):
    function = drawing(NATIVE[kind])
    compiled = sw.jit(function, backend=backend)
    judge_draws(function, KINDS[kind], X, 1.5, 7, compiled=compiled)
    if backend == "cpu" and np.dtype("l") == np.int64:
        lines = {each.line for each in compiled.explain(KINDS[kind](0), X, 1.5, 7).in_python}
        assert max(lines) <= 2 + len(NATIVE[kind].split(";"))  # which are before the loop


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", ["n", "0"])
@pytest.mark.parametrize("kind", KINDS)
def test_other_draws_are_library_steps(kind, count):
    judge_draws(drawing(f"random(); {IN_NUMPY}", count), KINDS[kind], X, 1.5, 7)


def walk(rng, x, scale):
    for i in range(len(x)):
        x[i] += rng.normal(0, scale - i)
    return x[rng.poisson(3) + len(x) - 3]


@pytest.mark.parametrize("scale", [2.5, 50.0])
@pytest.mark.parametrize("kind", KINDS)
def test_an_error_leaves_the_earlier_draws_made(kind, scale):
    judge_draws(lambda rng, x: walk(rng, x.copy(), scale), KINDS[kind], X)


def seeded(seed, n):
    np.random.seed(seed)
    order, total = np.arange(n), 0.0
    np.random.shuffle(order)
    for _ in range(n):
        total += np.random.rand() - np.random.normal()
    return order, total


def own(seed, n):
    rng, old, total = np.random.default_rng(seed), np.random.RandomState(seed), 0.0
    for _ in range(n):
        total += rng.random() + old.randn()
    return total, rng


@pytest.mark.filterwarnings("error")
def test_seeds():
    before, ours, made = np.random.get_state(), sw.jit(seeded), sw.jit(own, strict=True)
    for seed in (1, 2, 1):
        np.testing.assert_equal((ours(seed, 9), np.random.randn()), (seeded(seed, 9), np.random.randn()))
        (a, first), (b, second) = made(seed, 9), own(seed, 9)
        assert (a, state_of(first)) == (b, state_of(second))
    np.random.set_state(before)


def total(rng, n):
    count = 0
    for _ in range(n):
        count += rng.integers(1000)
    return count


def test_threads_that_share_a_generator_lose_no_draw():
    compiled, shared, sums = sw.jit(total, strict=True), np.random.default_rng(0), []
    threads = [threading.Thread(target=lambda: sums.append(compiled(shared, 200_000))) for _ in range(4)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert sum(sums) == np.random.default_rng(0).integers(1000, size=800_000).sum()


def test_explaining_draws_nothing():
    before = state_of(rng := np.random.default_rng(0))
    sw.jit(total).explain(rng, 100)
    assert state_of(rng) == before


def quarter_circle(count):
    hits = 0
    for _ in range(count):
        x, y = random.random(), random.uniform(-1, 1)
        hits += x * x + y * y < 1
    return hits


def lattice_walk(count):
    x = y = 0
    for _ in range(count):
        dx, dy = random.choice([(0, 1), (1, 0), (0, -1), (-1, 0)])
        x, y = x + dx * random.randint(1, 4), y + dy * random.randrange(count)
    return x, y


def noisy_arrivals(count):
    return [random.expovariate(2.0) + random.gauss(1, 0.5) for _ in range(count)]


def seeded_shuffles(count):
    random.seed(count)
    deck, cards = list(range(count)), np.arange(count)
    for _ in range(count):
        random.shuffle(deck)
        random.shuffle(cards)
    return deck, cards.tolist(), random.choice(cards), random.randrange(-5, 2**31)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("function", [quarter_circle, lattice_walk, noisy_arrivals, seeded_shuffles])
def test_the_random_module_gives_its_own_stream(function, backend):
    def run(each):
        random.seed(5)
        return [each(count) for count in (7, 8, 21)], random.getstate()

    assert repr(run(sw.jit(function, strict=True, backend=backend))) == repr(run(function))


def test_draws_from_the_random_module_are_undone_with_the_call():
    def f(x):
        for i in range(len(x)):
            x[i] = random.randrange(x[i])

    def run(each):
        random.seed(5)
        x = np.array([9, 9, 9, 9, 9, 0, 9])
        with pytest.raises(ValueError, match="empty range"):
            each(x)
        return x.tolist(), random.getstate()

    assert run(sw.jit(f, strict=True)) == run(f)


def test_a_draw_by_another_thread_is_not_repeated(monkeypatch):
    def borrow_and_draw(notes):
        borrow(notes)
        theirs.append(random.random())

    borrow, theirs = twister.borrow, []
    monkeypatch.setattr(twister, "borrow", borrow_and_draw)
    with pytest.warns(sw.FallbackWarning, match="this call ran in Python"):
        ours = sw.jit(lambda count: [random.random() for _ in range(count)])(10)
    assert len({*ours, *theirs}) == 11


def test_a_lone_draw_from_the_random_module_stays_in_python():
    with pytest.raises(sw.Error, match="only together with a loop that draws"):
        sw.jit(lambda x: x * random.randint(1, 5), strict=True)(np.ones(3))
