"""What a function reads from its surroundings, and the objects that it makes."""

import abc
import collections
import contextlib
import dataclasses
import enum
import functools
import itertools
import math
import operator
import random
import types
import typing
import warnings

import numpy as np
import pytest
from judge import assert_same
from numpy import exp, newaxis
from numpy.linalg import norm
from stories import Stories, assert_same_story, data, outcome, thrice

import stridewise as sw

compiles, falls_back = Stories(), Stories()


# Reading


@compiles
def a_list_of_weights_is_edited_between_calls(jit):
    weights = [data()]
    f = jit(lambda x: sum(w * x for w in weights))
    for edit in (lambda: weights.append(data() * 2), lambda: weights[0].fill(7), weights.reverse, weights.pop):
        yield f(data())
        edit()
    yield f(data())


@compiles
def an_entry_of_a_dict_appears_and_changes_type(jit):
    options = {}
    f = jit(lambda x: x * options.get("scale", 2))
    for scale in (3, 4, 3.5, data(), None):
        yield f(data())
        options["scale"] = scale


@compiles
def properties_and_class_attributes_are_rebound(jit):
    class Layer:
        gain = 2

        def __init__(self):
            self._w = data()

        @property
        def w(self):
            return self._w * self.gain

        @staticmethod
        def finish(x):
            return x + 1

        def __call__(self, x):
            return self.finish(self.w + x)

    f = jit(layer := Layer())
    edits = (Layer, "gain", 5), (layer, "gain", 9), (layer, "_w", -data()), (Layer, "w", property(lambda _: 1))
    for edit in (*edits, (Layer, "finish", staticmethod(np.negative)), (layer, "finish", np.sqrt)):
        setattr(*edit)
        yield f(data())


@compiles
def layers_inherit_and_nest(jit):
    class Module(abc.ABC):
        def __call__(self, x):
            return self.forward(x)

        @abc.abstractmethod
        def forward(self, x): ...

    class Linear(Module):
        w = data(6, 6)

        def forward(self, x):
            return x @ self.w

    class Activated(Linear):
        def forward(self, x):
            return activation(super().forward(x))

    activation, layers = jit(lambda x: np.maximum(x, 3)), (Linear(), Activated())
    return thrice(jit(lambda x: functools.reduce(lambda x, layer: layer(x), layers, x)), data())


@compiles
def numpy_is_imported_in_other_ways(jit):
    def f(x):
        import numpy as xp

        return exp(x[:, newaxis]) / norm(x) + xp.ones(len(x)) / math.sqrt(len(x))

    return thrice(jit(f), data())


@compiles
def types_are_asked_about(jit):
    def f(x, s):
        facts = isinstance(x, np.ndarray), type(x) is np.ndarray, isinstance(s, int | float), np.isscalar(x[0])
        return x * s, facts, np.issubdtype(x.dtype, np.floating), hasattr(x, "shape"), hasattr(x, "cell")

    return jit(f)(data(), 2.0), jit(f)(data(), np.float32(2))


@compiles
def generators_decorators_and_context_managers(jit):
    def doubled(function):
        return functools.wraps(function)(lambda *args: 2 * function(*args))

    @contextlib.contextmanager
    def scope():
        yield 3

    def corners(x):
        yield from (x[i : i + 2, j : j + 2] for i, j in itertools.product(range(2), repeat=2))

    @doubled
    def f(x):
        with scope() as three, np.errstate(divide="ignore"):
            return sum(corners(x)) / three

    return thrice(jit(f), data(3, 3))


@compiles
def an_enum_chooses(jit):
    Mode = enum.Enum("Mode", "ADD SCALE")
    f = jit(lambda x, mode: x + 1 if mode is Mode.ADD else x * mode.value)
    return [f(data(), mode) for mode in Mode]


@compiles
def a_cached_table_is_edited(jit):
    table = functools.cache(lambda n: np.arange(n) * 2.0)
    f = jit(lambda x: x * table(len(x)))
    yield f(data())
    table(6)[0] = 9
    yield f(data()), f(data(4))


@compiles
def keys_are_equal_but_of_other_types(jit):
    f = jit(lambda x, table: [x * key for key in table])
    return [f(np.arange(3), {key: None}) for key in (1, 1.0)]


@compiles
def a_cached_table_follows_a_write(jit):
    table = functools.cache(lambda n: np.arange(n) * 2.0)
    return thrice(jit(lambda x: np.add(x, 1, out=x) * table(len(x))), data())


@compiles
def arguments_and_captures_overlap(jit):
    held = data()

    def f(a, b):
        a += 1
        b *= 2
        return a + b + held[: len(a)], a is b

    f, x = jit(f), data()
    return f(data(), data()), f(x, x), f(x[1:], x[:-1]), f(x, held[::-1]), f(held, x), x, held


@compiles
def a_list_of_ids_grows(jit):
    table, ids = data(50, 4), [3]
    f = jit(lambda ids: (table[ids] + table[range(len(ids))], np.array(ids, np.int8), len(ids)))
    for more in (7, -2, 9, 60, 300):
        yield outcome(f, ids)
        ids.append(more)
    yield outcome(f, ids)


@compiles
def a_long_list_is_also_used_as_a_list(jit):
    f = jit(lambda x, items: (x * items[-1] + np.array(items)[:6], items, items * 2))
    return f(data(), list(range(40))), f(data(), [0.5] * 40)


@compiles
def a_range_is_used_as_a_range(jit):
    def f(x):
        r = range(1, len(x), 2)
        return x[r], r, r[-1], 3 in r, [*reversed(r)], len(r), isinstance(r, range), x[range(len(x), 2)], bool(r)

    return jit(f)(data()), jit(f)(data(9))


# Making objects


@compiles
def records_go_in_and_come_out(jit):
    class Pair(typing.NamedTuple):
        w: np.ndarray
        b: float

    yield jit(lambda p: p._replace(w=p.w + p.b))(Pair(data(), 2.0))._asdict()
    for options in ({}, {"frozen": True}, {"slots": True}):
        State = dataclasses.make_dataclass("State", ["position", "time"], **options)
        step = jit(lambda s, dt: dataclasses.replace(s, position=s.position + dt, time=s.time + dt))
        yield dataclasses.astuple(step(step(State(data(), 0.0), 0.1), 0.2))


@compiles
def a_new_object_shows_its_attributes(jit):
    class Bag:
        def __init__(self, **contents):
            self.__dict__.update(contents)

    return thrice(jit(lambda x: (Bag(a=x + 1).a, vars(Bag(b=x * 2)))), data())


# Python's own values


@compiles
def an_int_outgrows_64_bits_in_a_later_call(jit):
    for function in (lambda x, k: x * k, lambda x, k: x / (k * k * k)):
        f = jit(function)
        yield [f(data(), k) for k in (3, 2**40, 10**20, 2**63 - 1, 4, 2**40)]
    f = jit(lambda x, k: x[: k + 1] * 2)
    yield [f(data(), k) for k in (3, 2**63 - 1)]


@compiles
def a_remainder_is_small_though_its_terms_are_not(jit):
    def congruential(x, seed):
        for _ in range(70):
            seed = (seed * 75 + 74) % 65537
        return x[seed % len(x)] + seed

    f, g = jit(congruential), jit(lambda x, k: x * ((k * 1103515245 + 12345) % 2**31))
    return [f(data(), seed) for seed in range(12)], [g(data(), k) for k in (3, 2**40 + 1, 5)]


@compiles
def a_set_keeps_its_order_and_its_types(jit):
    f, generator = jit(lambda x, s: x[0] * np.array([*s, 3 in s, len(s), isinstance(s, set)])), random.Random(0)
    sets = [set(generator.sample(range(100), 6)) for _ in range(6)]
    sets += [kind(items) for kind in (set, frozenset) for items in ([0, 8], [8, 0], [8.0, 0.0])]
    return [f(np.ones(2, int), each) for each in sets]


@compiles
def ranges_are_compared(jit):
    return jit(lambda x, n: x + (range(n) == range(n)))(data(), 3)


@compiles
def a_captured_complex_number_changes_the_sign_of_its_zero(jit):
    state = types.SimpleNamespace(z=complex(-1, 0.0))
    f = jit(lambda x: x * np.sqrt(state.z))
    yield f(data())
    state.z = complex(-1, -0.0)
    yield f(data())


@compiles
def a_function_gains_an_attribute(jit):
    def helper(x):
        return x * getattr(helper, "gain", 1)

    @jit
    def f(x):
        return helper(x) + getattr(f, "offset", 0)

    for owner, name in (helper, "gain"), (f, "offset"):
        yield f(data())
        setattr(owner, name, 3)
    yield f(data())


@compiles
def a_pattern_looks_for_an_attribute(jit):
    @jit
    def f(x, thing):
        match x, thing:
            case object(dims=_), _:  # which only the stand-in of an array has
                return -x
            case _, object(rate=rate):
                return x * rate
            case _, object(__doc__="doubles"):
                return x * 2
        return x

    for thing in lambda: 0, functools.partial(abs), collections.OrderedDict():
        for name, value in ("__doc__", "doubles"), ("rate", 3):
            yield f(data(), thing)
            setattr(thing, name, value)
        yield f(data(), thing)


@compiles
def a_docstring_is_read_by_its_name(jit):
    for read in (lambda f: operator.attrgetter("__doc__")(f)), (lambda f: f.__getattribute__("__doc__")):
        f = jit(lambda x, thing, read=read: x * len(read(thing) or "-"))
        for thing in lambda: 0, functools.partial(abs):
            yield f(data(), thing)
            thing.__doc__ = "four"
            yield f(data(), thing)


@compiles
def a_compiled_function_keeps_state_on_itself(jit):
    @jit
    def running(x):
        if not hasattr(running, "total"):
            running.total = np.zeros(6)
        running.total += x
        return running.total.copy()

    return thrice(running, data())


@falls_back
def an_empty_mask_has_another_shape(jit):
    yield jit(lambda x, mask: x[mask].sum())(data(), np.zeros(0, bool))


@falls_back
def the_memory_of_two_arrays_is_compared(jit):
    def f(x):
        fresh = np.zeros(4)
        return x + np.shares_memory(fresh, fresh[1:])

    return jit(f)(data())


@compiles
def a_counter_goes_up_before_a_step_that_raises(jit):
    def step(model, ids):
        position = model.position
        model.position += 1
        model.last = model.table[ids] + model.table[position]
        return model.last

    f, model = jit(step), types.SimpleNamespace(position=0, table=data(6, 2), last=None)
    return [(outcome(f, model, np.array([i])), model.position, model.last) for i in (1, 9, 2, 3, 9)]


@compiles
def an_item_is_put_back_after_a_step_that_raises(jit):
    def f(state, x, i):
        before, state["busy"] = state["busy"], 1
        y, state["busy"] = x[i], before
        return y

    f, state = jit(f), {"busy": None}
    return [(outcome(f, state, data(), np.array([i])), state["busy"]) for i in (1, 9)]


@compiles
def numbers_that_do_not_fit_are_assigned(jit):
    def fill(x, items):
        x[: len(items)] = items
        return x

    def first(x, y):
        x[1], x[0] = 7, y[0]
        return np.array([y[1], 1], np.int16)

    fill, first = jit(fill), jit(first)
    yield fill(np.zeros(50, np.uint64), [2**63 + 1] + [1] * 39)
    for dtype, y in itertools.product(("i1", "u1", "i4"), ([5, 6], [300, 1], [1, -(2**40)], [2**40, 1])):
        x = np.zeros(2, dtype)
        yield outcome(first, x, np.array(y)), x


def test_a_long_list_is_converted_with_numpys_checks():
    def fill(x, items):
        x[:] = items

    for dtype, item, error in ("u1", 300, OverflowError), ("i4", np.nan, ValueError):
        f = sw.jit(fill, strict=True)
        f(np.zeros(40, dtype), [1] * 40)
        with pytest.raises(error):
            f(np.zeros(40, dtype), [item] * 40)


def test_an_error_state_holds_for_what_runs_in_numpy():
    def f(x, scale):
        with np.errstate(all="ignore"):
            return np.corrcoef(x * 0, x) + 1, x * np.log(scale)

    with warnings.catch_warnings(action="ignore", category=sw.FallbackWarning), np.errstate(all="raise"):
        for got, want in zip(sw.jit(f)(data(), 0.0), f(data(), 0.0), strict=True):
            assert_same(got, want, 1e-12)


@pytest.mark.parametrize("story", compiles)
def test_it_compiles_and_comes_out_the_same(story):
    assert_same_story(story, functools.partial(sw.jit, strict=True))


@pytest.mark.parametrize("story", falls_back)
def test_it_runs_in_numpy_and_comes_out_the_same(story):
    with pytest.warns(sw.FallbackWarning, match=r"test_capture\.py:\d+: "):
        assert_same_story(story, sw.jit)
