"""What a function does to its surroundings."""

import contextlib
import functools
import io
import itertools
import random
import types
import warnings

import numpy as np
import pytest
from stories import Stories, assert_same_story, data, outcome, thrice

import stridewise as sw

compiles, falls_back = Stories(), Stories()
counter = 0


# Assigning


@compiles
def a_layer_keeps_its_activations(jit):
    class Layer:
        def forward(self, x):
            self.x, self.y = x, np.tanh(x @ self.w)
            return self.y

        def backward(self, gradient):
            self.dw = np.outer(self.x, gradient * (1 - self.y**2))
            self.w -= 0.1 * self.dw

    layer = Layer()
    layer.w = data(6, 6) / 9
    forward, backward = jit(layer.forward), jit(layer.backward)
    for x in data(3, 6):
        backward(y := forward(x))
        yield y is layer.y, x is layer.x, dict(vars(layer))


@compiles
def a_model_counts_its_position(jit):
    class Model:
        __slots__ = ("keys", "position")

        def step(self, token):
            self.keys[self.position] = table[token]
            self.position += 1
            return self.keys[: self.position].sum(0)

    model, table = Model(), data(9, 4)
    model.keys, model.position, step = np.zeros((20, 4)), 0, jit(model.step)
    for token in (1, 5, 99, 2, 3, -99, 8):
        yield outcome(step, np.array(token)), model.position


@compiles
def items_of_dicts_and_lists_are_assigned(jit):
    def step(x, moments, cache):
        moments["first"] = 0.9 * moments.get("first", 0) + x
        cache[0] = x[None] if cache[0] is None else np.concatenate([cache[0], x[None]])
        return cache

    moments, cache, step = {}, [None], jit(step)
    return [step(x, moments, cache) is cache for x in data(5, 6)], moments, cache


@compiles
def two_objects_turn_out_to_be_one(jit):
    def f(a, b):
        a.x = a.x + 1
        return b.x * 2

    f, a, b = jit(f), types.SimpleNamespace(x=data()), types.SimpleNamespace(x=data())
    return f(a, b), f(a, a), f(b, a), a.x, b.x


@compiles
def setters_and_cached_properties_run(jit):
    class Scaler:
        @functools.cached_property
        def table(self):
            return np.arange(6) * self.half

        gain = property(None, lambda self, value: setattr(self, "half", value / 2))

        def __call__(self, x):
            self.gain = x.sum()
            return x * self.table

    f = jit(scaler := Scaler())
    return f(data()), f(data() * 3), vars(scaler)


# Effects that compiled code would not repeat


@falls_back
def random_numbers_are_drawn(jit):
    generator, other = np.random.default_rng(0), random.Random(0)
    return thrice(jit(lambda x: x + generator.random(6)), data()), thrice(jit(lambda x: x + other.random()), data())


@falls_back
def a_cached_function_reads_what_was_written(jit):
    held = data()
    table = functools.cache(lambda n: held * n)
    return thrice(jit(lambda x: np.add(x, 1, out=held) * table(2)), data())


@falls_back
def a_cache_is_too_small(jit):
    generator = np.random.default_rng(0)
    draw = functools.lru_cache(1)(lambda n: generator.random(n))
    return thrice(jit(lambda x: x * draw(1) + draw(6)), data())


@falls_back
def something_is_printed(jit):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        yield thrice(jit(lambda x: print(x.shape) or x + 1), data())
    yield printed.getvalue()


@compiles
def globals_and_cells_are_rebound(jit):
    globals()["counter"] = calls = 0

    def first(x):
        global counter
        counter += 1
        return x * counter

    def second(x):
        nonlocal calls
        calls += 1
        return x * calls

    return thrice(jit(first), data()), thrice(jit(second), data()), counter, calls


@falls_back
def a_list_grows_and_an_iterator_advances(jit):
    seen, numbers = [], itertools.count()
    return thrice(jit(lambda x: seen.append(1) or x * len(seen)), data()), thrice(jit(lambda x: x * next(numbers)), 1)


@compiles
def an_error_may_follow_the_assignment_of_an_array(jit):
    state = types.SimpleNamespace(calls=0)

    def f(x, i):
        state.calls = state.calls + x
        return x[i]

    f = jit(f)
    return [outcome(f, data(), np.array([i])) for i in (1, 9, 2)], state.calls


@falls_back
def an_attribute_is_set_through_its_dict(jit):
    def f(state):
        vars(state)["x"] = state.x + 1
        return state.x * 2

    return thrice(jit(f), types.SimpleNamespace(x=data()))


@falls_back
def an_error_is_caught(jit):
    def f(x, i):
        try:
            return x[i]
        except IndexError:
            return x

    f = jit(f)
    return f(data(), np.array([1])), f(data(), np.array([9]))


@falls_back
def an_array_is_given_another_dtype_or_shape(jit):
    def retype(x):
        y = x * 2
        y.dtype = np.int64
        return y

    def reshape(x):
        x.shape = 2, 3

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return jit(retype)(data()), jit(reshape)(x := data()), x


@pytest.mark.parametrize("story", compiles)
def test_it_compiles_and_comes_out_the_same(story):
    assert_same_story(story, functools.partial(sw.jit, strict=True))


@pytest.mark.parametrize("story", falls_back)
def test_it_runs_in_numpy_and_comes_out_the_same(story):
    with pytest.warns(sw.FallbackWarning, match=r"test_effects\.py:\d+: "):
        assert_same_story(story, sw.jit)
