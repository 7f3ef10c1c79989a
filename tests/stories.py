"""A story is a generator that is told twice, with and without `jit`, and must come out the same."""

import numpy as np
from judge import assert_same, leaves


class Stories(list):
    """As a decorator, it collects them."""

    def __call__(self, story):
        self.append(story)
        return story


def data(*shape):
    return np.random.default_rng(shape).uniform(0.5, 1.5, shape or 6)


def thrice(function, *args):
    return [function(*args) for _ in range(3)]


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return repr(error)


def assert_same_story(story, jit):
    for got, want in zip(leaves(list(story(jit))), leaves(list(story(lambda f: f))), strict=True):
        assert_same(got, want, 1e-12)
