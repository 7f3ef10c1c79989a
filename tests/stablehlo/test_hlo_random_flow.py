"""Random nests of loops, branches and updates. These share memory wherever they can, which must never show."""

import itertools
import random

import numpy as np
import pytest
from hlo_text import expect_module, i32, whole

M, ROW, S = "tensor<4x4xi32>", "tensor<1x4xi32>", "tensor<i32>"


def with_row(x, source, i):
    result = x.copy()
    result[min(i, 3)] = source[1]
    return result


# The text of each op on the matrices `a` and `b` and the counter `i`, and what it means.
UPDATE = (
    f"{{r}}.row = stablehlo.slice {{b}} [1:2, 0:4] : ({M}) -> {ROW}\n"
    f"{{r}} = stablehlo.dynamic_update_slice {{a}}, {{r}}.row, {{i}}, %zero : ({M}, {ROW}, {S}, {S}) -> {M}"
)
OPS = [
    *[(UPDATE, with_row)] * 3,
    (f"{{r}} = stablehlo.subtract {{a}}, {{b}} : {M}", lambda a, b, i: a - b),
    (f"{{r}} = stablehlo.transpose {{a}}, dims = [1, 0] : ({M}) -> {M}", lambda a, b, i: a.T),
    (f"{{r}} = stablehlo.reverse {{a}}, dims = [0] : {M}", lambda a, b, i: a[::-1]),
    (f"{{r}} = stablehlo.dot {{a}}, {{b}} : ({M}, {M}) -> {M}", lambda a, b, i: a @ b),
]


class Writer:
    """Each method gives lines of text, and a function that does the same to a dict of values by name."""

    def __init__(self, seed):
        self.rng, self.names = random.Random(seed), (f"%v{n}" for n in itertools.count())

    def block(self, visible, counter, depth):
        """It ends by choosing two results, mostly among the latest values."""
        visible, lines, steps = list(visible), [], []
        for _ in range(self.rng.randint(1, 4)):
            kind = self.rng.choice([self.op, self.op, self.loop, self.branch] if depth else [self.op])
            text, step, made = kind(visible, counter, depth - 1)
            lines, steps, visible = [*lines, text], [*steps, step], [*visible, *made]
        results = [self.pick(visible), self.pick(visible)]

        def run(values):
            for step in steps:
                step(values)
            return [values[name] for name in results]

        return "\n".join(lines), ", ".join(results), run

    def pick(self, visible):
        return self.rng.choice(visible[-3:] if self.rng.random() < 0.7 else visible)

    def op(self, visible, i, depth):
        (text, function), r, a, b = self.rng.choice(OPS), next(self.names), self.pick(visible), self.pick(visible)

        def step(values):
            values[r] = function(values[a], values[b], values[i])

        return text.format(r=r, a=a, b=b, i=i), step, [r]

    def loop(self, visible, counter, depth):
        (r, a, b, i), start = itertools.islice(self.names, 4), [self.pick(visible), self.pick(visible)]
        body, results, run = self.block([*visible, a, b], i, depth)
        text = f"""{r}:3 = stablehlo.while({a} = {start[0]}, {b} = {start[1]}, {i} = %zero) : {M}, {M}, {S} cond {{
            %more = stablehlo.compare LT, {i}, %n : ({S}, {S}) -> tensor<i1>
            stablehlo.return %more : tensor<i1>
        }} do {{ {body}
            {i}.next = stablehlo.add {i}, %one : {S}
            stablehlo.return {results}, {i}.next : {M}, {M}, {S} }}"""

        def step(values):
            state = [values[name] for name in start]
            for turn in range(values["%n"]):
                state = run(values | {a: state[0], b: state[1], i: turn})
            values[f"{r}#0"], values[f"{r}#1"] = state

        return text, step, [f"{r}#0", f"{r}#1"]

    def branch(self, visible, i, depth):
        r, cases = next(self.names), [self.block(visible, i, depth) for _ in range(2)]
        regions = ", ".join(f"{{ {body}\n stablehlo.return {results} : {M}, {M} }}" for body, results, _ in cases)

        def step(values):
            values[f"{r}#0"], values[f"{r}#1"] = cases[min(values[i], 1)][2](dict(values))

        return f'{r}:2 = "stablehlo.case"({i}) ({regions}) : ({S}) -> ({M}, {M})', step, [f"{r}#0", f"{r}#1"]


@pytest.mark.long
@pytest.mark.parametrize("seed", range(25))
def test_random_control_flow(seed):
    body, results, run = Writer(seed).block(["%x", "%y"], "%n", depth=2)
    text = f"""func.func @main(%x: {M}, %y: {M}, %n: {S}) -> ({M}, {M}) {{
        %zero = stablehlo.constant dense<0> : {S}
        %one = stablehlo.constant dense<1> : {S}
        {body}
        return {results} : {M}, {M} }}"""
    x, y = pair = whole(2, 4, 4, dtype=np.int32)
    for n in (0, 3):
        expect_module(text, [x, y, i32(n)], run({"%x": x, "%y": y, "%n": n}))
    np.testing.assert_array_equal(pair, whole(2, 4, 4, dtype=np.int32))
