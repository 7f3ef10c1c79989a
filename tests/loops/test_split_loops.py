"""Loops that go in order, while what need not wait for the turn before is done in vectors."""

import math

import numpy as np
import pytest
from judge import judge
from schedules import scheduled

import stridewise as sw
from stridewise.loopir.statements import For, walk


def ordered_sum(x):
    total = 1e16
    for value in x:
        total += 1e8 / math.sqrt(value * value + 1) / (value + 3) / (value + 5) - 1e6
    return total


def pair_histogram(x):
    counts = np.zeros(12, int)
    for i in range(len(x)):
        for j in range(i):
            counts[int(10 * math.sqrt(abs(x[i] - x[j])) / (1 + x[j]) / (2 + x[i] * x[j])) - 1] += 1
    return counts


def with_a_cutoff(x):
    energy, skipped = 0.0, 0
    for i in range(len(x)):
        if x[i] > 0.7:
            skipped += 1
            continue
        r = math.sqrt(x[i] + 1) / (x[i] + 2) / math.sqrt(x[i] + 3)
        if r > 0.288:
            energy += 1 / math.sqrt(r) / math.sqrt(r + 1) / math.sqrt(r + 2) / math.sqrt(r + 3)
        elif energy > 1:
            energy -= r
    return energy, skipped


def after_a_late_jump(x):
    total = 0.0
    for i in range(len(x)):
        root = math.sqrt(x[i]) / math.sqrt(x[i] + 1) / math.sqrt(x[i] + 2)
        if total >= 0:
            total += root
            continue
        total += x[int(x[i] * 1e9)]  # never reached, and out of bounds
    return total


def reads_its_own_writes(x):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] = math.sqrt(y[i - 1]) + math.sqrt(x[i]) / math.sqrt(x[i] + 1) / math.sqrt(x[i] + 2)
    return y


def inner_loops(x):
    steps = 0
    for value in x:
        z, n = value, 0
        while z < 5 and n < 30:
            z, n = z * z + 0.26, n + 1
        for tries in range(9):
            if (z := z / 2) < value + tries:
                break
        else:
            tries = -1
        steps += n - tries
    return steps


def splits(function, *args):
    [step] = scheduled(function, *args).plan.steps
    return any(isinstance(each, For) and each.split for each in walk(step.kernel.body))


@pytest.mark.parametrize(
    "program", [ordered_sum, pair_histogram, with_a_cutoff, after_a_late_jump, reads_its_own_writes, inner_loops]
)
def test_a_split_loop_keeps_the_order_of_its_turns(program):
    compiled, x = sw.jit(program, strict=True), np.random.default_rng(0).random(67)
    assert splits(program, x)
    for length in 67, 64, 9, 2:
        judge(program, x[:length], compiled=compiled)


def test_an_error_in_a_later_lane_leaves_the_earlier_writes_done():
    def running(x, out):
        total = 0.0
        for i in range(len(x)):
            total += math.sqrt(x[i]) / math.sqrt(x[i] + 2) / math.sqrt(x[i] + 3)
            out[i] += total

    x = np.ones(40)
    assert splits(running, x, np.ones(40))
    x[21] = -1
    judge(running, x, np.ones(40), raises=True)


def test_a_chaotic_loop_keeps_the_c_librarys_functions():
    def driven(times):
        angle, speed = 0.2, 0.0
        for t in times:
            speed += 0.1 * (1.2 * math.cos(t * 2 / 3) - 0.5 * speed - math.sin(angle))
            angle += 0.1 * speed
        return angle

    judge(driven, times := np.arange(5000) * 0.1)
    assert not splits(driven, times)


def test_the_channels_of_many_pixels_are_unrolled_but_a_long_axis_is_not():
    def brighten(image):
        for i in range(image.shape[0]):
            for j in range(image.shape[1]):
                for channel in range(image.shape[2]):
                    image[i, j, channel] += channel

    compiled = sw.jit(brighten, strict=True)
    for channels, loops in (3, 2), (9, 3):
        judge(brighten, image := np.ones((130, 131, channels), np.float32), compiled=compiled)
        assert str(compiled.explain(image)).count("compiled loop") == loops
