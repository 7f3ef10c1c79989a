"""Workloads that the compiler was not tuned on: odd sizes, very short and very long rows, more axes, mixed dtypes."""

from typing import Any

import numpy as np

from stridewise.cli.bench.workload import Array, Workload, integers, normal, several

F64 = np.float64


def huber(x: Array, y: Array) -> Array:
    error = np.abs(x - y)
    return np.where(error < 1, 0.5 * error * error, error - 0.5)


def damped_wave(t: Array) -> Array:
    return np.exp(-0.1 * t * t) * np.cos(7 * t)


def dequantise(codes: Array, scale: Array) -> Array:
    return (codes.astype(np.float32) - 128) * scale


def log_softmax(x: Array) -> Array:
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def cosine(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=-1) / np.sqrt((a * a).sum(axis=-1) * (b * b).sum(axis=-1))


def group_norm(x: Array, gain: Array) -> Array:
    centred = x - x.mean(axis=(2, 3), keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=(2, 3), keepdims=True) + 1e-5) * gain


def anomaly(x: Array) -> Array:
    return (x - x.min(axis=1, keepdims=True)) / (x.max(axis=1, keepdims=True) - x.min(axis=1, keepdims=True))


def gradient_norm(u: Array) -> Array:
    dx, dy = u[2:, 1:-1, 1:-1] - u[:-2, 1:-1, 1:-1], u[1:-1, 2:, 1:-1] - u[1:-1, :-2, 1:-1]
    return np.sqrt(dx * dx + dy * dy + (u[1:-1, 1:-1, 2:] - u[1:-1, 1:-1, :-2]) ** 2)


def rotate_pairs(x: Array, cos: Array, sin: Array) -> Array:
    even, odd = x[..., ::2], x[..., 1::2]
    return np.concatenate((even * cos - odd * sin, even * sin + odd * cos), axis=-1)


def channels_last(x: Array, bias: Array) -> Array:
    return np.ascontiguousarray(np.maximum(x.transpose(0, 2, 3, 1) + bias, 0))


def masked_mean(values: Array, counts: Array) -> Array:
    return np.where(counts > 0, values * counts, 0).sum(axis=0) / (counts > 0).sum(axis=0)


def mix_bits(keys: Array) -> Array:
    mixed = (keys ^ (keys >> 15)) * 48271
    return (mixed ^ (mixed >> 13)) & 1023


def best_class(logits: Array, prior: Array) -> Array:
    return (logits + prior).argmax(axis=-1)


def small_products(a: Array, b: Array) -> Array:
    return a @ b


def two_layers(x: Array, first: Array, second: Array) -> Array:
    return np.tanh(x @ first) @ second


def _row(function: Any, inputs: Any, numexpr: str | None = None, rtol: float = 1e-4) -> tuple[str, Workload]:
    return function.__name__, Workload("held_out", function, inputs, numexpr, rtol)


HELD_OUT = dict(
    [
        _row(huber, lambda: several(2, 1000), "where(abs(x - y) < 1, 0.5 * (x - y)**2, abs(x - y) - 0.5)"),
        _row(damped_wave, lambda: (normal(30_011, dtype=F64),), "exp(-0.1 * t * t) * cos(7 * t)"),
        _row(dequantise, lambda: (integers(10_007, 9_973, dtype=np.uint8), normal(10_007, 1))),
        _row(log_softmax, lambda: (normal(13, 151_936),)),
        _row(cosine, lambda: several(2, 300_001, 6)),
        _row(group_norm, lambda: (normal(9, 48, 57, 61), normal(48, 1, 1))),
        _row(anomaly, lambda: (normal(37, 365, 211, dtype=F64),)),
        _row(gradient_norm, lambda: (normal(131, 157, 173),)),
        _row(rotate_pairs, lambda: (normal(3, 14, 777, 80), *several(2, 777, 40))),
        _row(channels_last, lambda: (normal(11, 19, 113, 127), normal(19))),
        _row(masked_mean, lambda: (normal(5003, 701), integers(5003, 701, dtype=np.int16))),
        _row(mix_bits, lambda: (integers(3_000_017, dtype=np.int32),), rtol=0),
        _row(best_class, lambda: (normal(7, 9001, 21, dtype=np.float16), normal(21)), rtol=0),
        _row(small_products, lambda: (normal(5000, 9, 13, dtype=F64), normal(5000, 13, 11, dtype=F64))),
        _row(two_layers, lambda: (normal(2049, 75), normal(75, 301, scale=0.1), normal(301, 17))),
    ]
)
