"""Kernels that run a block of rows at a time. The limits are lowered, so that small arrays take part."""

import numpy as np
import pytest
from judge import judge

import stridewise as sw
from stridewise.backends.cpu import chaining

random = np.random.default_rng(0)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def attention(q, k, v):
    return softmax(q @ k.swapaxes(-1, -2) / 4) @ v


def causal_attention(q, k, v):
    seen = np.arange(q.shape[-2])[:, None] >= np.arange(k.shape[-2])
    e = np.exp(np.where(seen, q @ k.swapaxes(-1, -2) / 4, -np.inf))
    return (e @ v / e.sum(axis=-1, keepdims=True)).swapaxes(0, 1).copy()


def nearest(x, centres):
    return ((centres * centres).sum(axis=1) - 2 * x @ centres.T).argmin(axis=1)


def two_layers(x, w, u):
    return np.maximum(x @ w, 0) @ u


def keeps_the_weights(q, k, v):
    weights = softmax(q @ k.T)
    return weights, weights @ v


def adds_in_place(x, w, u):
    x += np.tanh(x @ w) @ u


def mixes_rows(x, w, u):
    return np.tanh(x @ w)[::-1] @ u


def down_the_columns(x, w):
    y = x @ w
    return y / np.abs(y).max(axis=0)


def masks_in_place(x, w, u):
    y = x @ w
    y[:, 0] = 3
    y[:, 1:] -= y.max(axis=1, keepdims=True)
    return y @ u


def writes_across_rows(x, w, u):
    y = x @ w
    y[1:] += y[:-1]
    return y @ u


def gathers_rows(x, w):
    y = x @ w
    return y[y.argmax(axis=1)]


def has_a_bystander(x, w):
    y, square = x @ w, w @ w
    return y @ w, square


@pytest.mark.parametrize(
    ("function", "shapes", "chained"),
    [
        (attention, [(2, 3, 50, 9), (2, 3, 41, 9), (2, 3, 41, 11)], True),
        (attention, [(77, 9), (41, 9), (41, 11)], True),
        (causal_attention, [(3, 50, 9), (3, 50, 9), (3, 50, 11)], True),
        (nearest, [(101, 9), (33, 9)], True),
        (two_layers, [(101, 9), (9, 33), (33, 7)], True),
        (keeps_the_weights, [(77, 9), (41, 9), (41, 11)], True),
        (adds_in_place, [(101, 9), (9, 33), (33, 9)], False),
        (mixes_rows, [(101, 9), (9, 33), (33, 9)], False),
        (masks_in_place, [(101, 9), (9, 33), (33, 9)], True),
        (writes_across_rows, [(101, 9), (9, 33), (33, 9)], False),
        (gathers_rows, [(101, 9), (9, 33)], False),
        (has_a_bystander, [(101, 9), (9, 9)], False),
        (down_the_columns, [(101, 9), (9, 33)], False),
    ],
)
@pytest.mark.parametrize("static", [False, True])
def test_chains(function, shapes, chained, static, monkeypatch):
    for name, value in {"HEIGHT": 20, "BLOCK_BYTES": 0, "SMALLEST_BLOCK": 0, "FEWEST_BLOCKS": 2}.items():
        monkeypatch.setattr(chaining, name, value)
    args = [random.standard_normal(shape) for shape in shapes]
    compiled = sw.jit(function, strict=True, static_sizes=static)
    judge(function, *args, compiled=compiled, rtol=1e-12)
    assert ("a block of rows at a time" in str(compiled.explain(*args))) == chained


def test_the_scores_of_long_attention_are_never_whole_in_memory():
    q, k, v = random.standard_normal((3, 515, 4, 16), np.float32).swapaxes(1, 2)
    compiled = sw.jit(attention, strict=True)
    judge(attention, q, k, v, compiled=compiled, rtol=1e-5)
    assert "temporary memory" not in str(compiled.explain(q, k, v))


def test_very_long_rows_stay_in_a_chain():
    q, k = np.ones((2, 1000, 8), np.float32), np.ones((2, 9000, 8), np.float32)
    assert "temporary memory" not in str(sw.jit(attention, strict=True).explain(q, k, k))
