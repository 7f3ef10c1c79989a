"""Random programs with loops and branches, judged by plain Python.

python tests/random_flow.py MINUTES [FIRST_SEED]
"""

import itertools
import linecache
import math
import random
import sys
import time
import warnings
from functools import partial
from unittest import mock

import numpy as np
from judge import judge

import stridewise as sw
from stridewise.backends.cpu.nests import choose

FLOATS, INTS, VECTORS = ("a", "b", "c"), ("p", "q"), ("u", "v")
KINDS = np.random.default_rng, np.random.RandomState
HELPERS = """
def clamp(t, low, high):
    if t < low:
        return low
    return high if t > high else t

def first_over(row, limit):
    for at, t in enumerate(row):
        if t > limit:
            return at
    return -1
"""


class Writer:
    """`x` and `y` are vectors of floats, `k` one of indices, and `m` a square matrix. All have the length `n`.

    Some programs also draw from the generator `g`, and use masks.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.indices, self.names = [], itertools.count()
        self.loops = 0
        self.is_careless = self.random.random() < 0.25  # then it may well raise
        self.draws, self.masks = (self.random.random() < 0.35 for _ in range(2))

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def index(self):
        i = self.pick(*self.indices[-2:]) if self.indices else self.pick("0", "-1")
        wild = [f"{i} + 1", "p", f"2 * {i}"] * self.is_careless
        return self.pick(i, i, i, i, f"{i} - 1", f"n - 1 - {i}", f"k[{i}]", f"({i} + 1) % n", "p % n", *wild)

    def part(self):
        i = self.index()
        return self.pick(f":{i}", f"{i}:", f"{i} : {i} + 3", f"{i} :: 2", f"{i} :: -1", f"k[0] : {i}", f"-3 : {i}")

    def integer(self, depth=2):
        if not depth:
            return self.pick(*INTS, *self.indices, "n", "1", "3", "-2", lambda: f"k[{self.index()}]")
        a, b = self.integer(depth - 1), self.integer(depth - 1)
        wild = [f"({a} // {b})", f"({a} << {b})", lambda: f"int({self.real(1)})"] * self.is_careless
        return self.pick(
            *(a, f"({a} + {b})", f"({a} - {b})", f"({a} * {b} % 1009)", f"({a} // 3)", f"({a} % (abs({b}) + 1))"),
            *(f"min({a}, {b})", f"max({a}, {b}, 0)", f"({a} & 7)", f"({a} ^ {b})", f"({a} >> 1)", f"-{a}", f"int({a})"),
            lambda: f"({a} if {self.test(0)} else {b})",
            lambda: f"k[{self.part()}].sum()",
            lambda: f"first_over(y, {self.real(0)})",
            lambda: f"sum(1 for t in y if t > {self.real(0)})",
            lambda: f"len(x[{self.part()}])",
            "len(kept)",
            f"divmod({a}, 5)[1]",
            *["g.choice(n)", "g.choice(k)", "g.poisson(2)", "g.binomial(3, 0.5)"] * self.draws,
            *[lambda: f"len(x[{self.mask()}])", lambda: f"np.flatnonzero({self.mask()}).sum()"] * self.masks,
            *["np.bincount(k)[-1]", "len(np.unique(k))", "len(np.repeat(x, k))"] * self.masks,
            *wild,
        )

    def real(self, depth=2):
        if not depth:
            cell = lambda: f"m[{self.index()}, {self.index()}]"  # noqa: E731
            return self.pick(*FLOATS, "s", "0.5", "2", cell, *[lambda: f"{self.pick(*'xyuv')}[{self.index()}]"] * 3)
        a, b = self.real(depth - 1), self.real(depth - 1)
        wild = [f"({a} / {b})", f"math.sqrt({a})", lambda: f"x[{self.part()}].max()"] * self.is_careless
        return self.pick(
            *(a, f"({a} + {b})", f"({a} - {b})", f"({a} * {b} / 4)", f"({a} / (abs({b}) + 1))", f"float({a})"),
            *(f"min({a}, {b})", f"max({a}, {b})", f"clamp({a}, -1, 1.5)", f"math.sqrt(abs({a}))", f"np.floor({a})"),
            *(f"({a} or {b})", f"({a} % 1.5)"),
            lambda: f"({a} + {self.integer(depth - 1)})",
            lambda: f"({a} if {self.test(depth - 1)} else {b})",
            lambda: f"{self.vector(0)}.max()",
            lambda: f"{self.vector(0)}[{self.part()}].min(initial=9)",
            *["g.random()", "g.normal()", f"g.uniform(-9, abs({a}))"] * self.draws,
            *[lambda: f"({self.vector(0)}[{self.mask()}] * 2).max(initial=-9)"] * self.masks,
            *[lambda: f"np.append(m[{self.mask()}, 0], s)[0]"] * self.masks,
            *wild,
        )

    def vector(self, depth=1):
        if not depth:
            return self.pick(*VECTORS, "x", "y", lambda: f"m[{self.index()}]", lambda: f"m[:, {self.index()}]")
        a, b = self.vector(depth - 1), self.vector(depth - 1)
        return self.pick(
            *(
                f"({a} + {b})",
                f"({a} - {b}[::-1])",
                f"{a}.copy()",
                f"np.maximum({a}, {b})",
                f"{a}[k]",
                f"np.cumsum({a})",
            ),
            lambda: f"({a} * {self.real(0)} / 4)",
            lambda: f"np.where({a} > {self.real(0)}, {b}, 0.5)",
            *["g.random(n)", f"g.normal({a})", f"g.permutation({a})"] * self.draws,
        )

    def mask(self):
        return self.pick("k > 1", lambda: f"{self.vector(0)} {self.pick('<', '>')} {self.real(0)}")

    def selecting(self):
        mask, target, source = self.mask(), self.pick(*"xuv"), self.vector(0)
        return self.pick(
            f"{target}[{mask}] {self.pick('=', '+=')} {self.real(0)}",
            f"{target}[{mask}] = {source}[{mask}] / 2 - 1",
            f"{target}[{mask}] = {source}[{mask}][::-1]",
            f"{target}[np.where({mask})] *= -1",
            f"m[{mask}] -= {source}",
            f"m[m > {self.real(0)}] /= 2",
        )

    def test(self, depth=1):
        relation = self.pick("<", "<=", ">", ">=", "==", "!=")
        if not depth:
            kind = self.pick(lambda: self.real, lambda: self.integer)
            return f"{kind(self.pick(0, 1))} {relation} {kind(0)}"
        a, b = self.test(depth - 1), self.test(depth - 1)
        return self.pick(
            *(a, a, f"({a} and {b})", f"({a} or {b})", f"(not {a})"),
            lambda: f"{self.real(0)} < {self.real(0)} {relation} {self.real(0)}",
            lambda: f"{self.integer(0)} % 2",
            lambda: f"({self.vector(0)} > {self.real(0)}).any()",
            lambda: f"all(t < {self.real(0)} for t in y)",
        )

    def simple(self):
        return self.pick(
            *[lambda: f"{self.pick(*FLOATS)} {self.pick('=', '+=', '-=')} {self.real()}"] * 3,
            *[lambda: f"{self.pick(*INTS)} {self.pick('=', '+=')} {self.integer()}"] * 2,
            *[lambda: f"{self.pick(*'xuv')}[{self.index()}] {self.pick('=', '+=')} {self.real()}"] * 3,
            lambda: f"m[{self.index()}, {self.index()}] = {self.real()}",
            lambda: f"k[{self.index()}] = {self.integer(1)} % n",
            lambda: f"{self.pick(*VECTORS)} = {self.vector()}",
            lambda: f"{self.pick(*VECTORS, 'm[0]')} {self.pick('+=', '-=')} {self.vector()} / 2",
            lambda: f"m[{self.index()}] = {self.vector()}",
            lambda: f"{self.pick(*'xuv')}[{(part := self.part())}] = {self.vector(self.pick(0, 1))}[{part}]",
            lambda: f"kept.append({self.real(1)})",
            lambda: f"pair[{self.pick(0, 1)}] = {self.real(1)}",
            *("u, v = v, u", "a, b = b, a"),
            *[self.selecting] * 4 * self.masks,
        )

    def jump(self):
        wild = ["raise ValueError('stop')", "assert p > 0, p"] * self.is_careless
        return self.pick(*["break", "continue"] * 2 * bool(self.loops), f"return {self.result()}", *wild)

    def result(self):
        return "a, b, c, p, q, u.copy(), v + 0, kept, pair"

    def block(self, depth):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            compound = [self.branch, self.counted, self.counted, self.open, self.mapping] * bool(depth)
            chosen = self.random.choice([None] * 4 + compound)
            lines += chosen(depth - 1) if chosen else [self.simple()]
        return lines

    def under(self, head, lines):
        return [head, *(f"    {line}" for line in lines)]

    def branch(self, depth):
        lines = self.under(f"if {self.test()}:", self.block(depth) + [self.jump()] * (self.random.random() < 0.3))
        if self.random.random() < 0.2:
            lines += self.under(f"elif {self.test()}:", self.block(depth))
        return lines + (self.under("else:", self.block(depth)) if self.random.random() < 0.4 else [])

    def loop(self, head, first, depth, index=None):
        self.loops, self.indices = self.loops + 1, self.indices + [index] * bool(index)
        lines = self.under(head, first + self.block(depth))
        self.loops, self.indices = self.loops - 1, self.indices[: len(self.indices) - bool(index)]
        return lines + (self.under("else:", self.block(0)) if self.random.random() < 0.15 else [])

    def counted(self, depth):
        i, outer = f"i{next(self.names)}", self.pick(*self.indices) if self.indices else "1"
        ranges = "range(n)", "range(n)", f"range({outer})", f"range({outer}, n, 2)", "range(n - 1, -1, -1)"
        head = self.pick(
            *(f"{i} in {each}" for each in (*ranges, "reversed(range(n))", "range(min(n, 2))", "k.copy()")),
            f"{i}, c in enumerate(y)",
            f"{i}, b in zip(range(n), y[1:])",
        )
        return self.loop(f"for {head}:", [], depth, i)

    def open(self, depth):
        fuel = f"w{next(self.names)}"
        test = self.pick(f"{fuel} < 5", lambda: f"{fuel} < 5 and {self.test()}", "True")
        first = [f"{fuel} += 1", *[f"if {fuel} > 4: break"] * (test == "True")]
        return [f"{fuel} = 0", *self.loop(f"while {test}:", first, depth)]

    def mapping(self, depth):
        """A loop whose turns are likely to be independent, or to be but for their last statement."""
        i, j, t = (f"{letter}{next(self.names)}" for letter in "ijt")
        read = lambda: self.pick(f"y[{i}]", f"y[k[{i}]]", f"y[{i} - 1]", f"m[0, {i}]", f"m[{i}, 0]", "s", "a")  # noqa: E731
        step = lambda: f"{t} = {t} * {self.pick('0.5', read)} + {read()}"  # noqa: E731
        test = lambda: f"{t} {self.pick('<', '>')} {self.pick('0.3', read)}"  # noqa: E731
        leave = lambda: self.pick([], [f"if {test()}: break"], [f"if {test()}: continue"])  # noqa: E731
        count = self.pick("n", i, f"k[{i}]", "6")
        parts = (
            lambda: [step()],
            lambda: self.under(f"if {test()}:", [step()]) + self.pick([], self.under("else:", [step()])),
            lambda: [f"if {test()}: continue"],
            lambda: self.under(f"for {j} in range({count}):", [*leave(), f"{t} += y[{j} % n]", *leave(), step()]),
            lambda: [f"{j} = 0", *self.under(f"while {j} < 7 and {test()}:", [f"{j} += 1", *leave(), step()])],
            lambda: [f"{t} = clamp({t}, -1, {read()})"],
            lambda: [f"{t} -= y[{i} : {i} + 3].max()"],
        )
        body = [f"{t} = {read()}", *(line for _ in range(self.random.randint(1, 3)) for line in self.pick(*parts))]
        store = f"{self.pick(f'x[{i}]', f'u[{i}]', f'v[n - 1 - {i}]', f'm[{i}, {i}]')} {self.pick('=', '+=')} {t}"
        in_order = f"a += {t}", f"b = max(b / 2, {t})", f"u[k[{i}]] -= {t}", f"kept.append({t})", f"p += {t} > a"
        store = self.pick(store, store, self.pick(*in_order))
        body += self.pick([], [], [], [f"if a > {t}: continue", step()])
        return self.under(f"for {i} in range(n):", [*body, *self.pick([store], self.under(f"if {test()}:", [store]))])

    def function(self):
        first = ["n = len(x)", f"a, b, c, p, q = {self.pick('0', '0.0', 's')}, x[0], 1.5, 0, k[-1]"]
        first += [f"u, v = {self.pick('x.copy()', 'x', 'y * 2')}, np.ones(n)", "kept, pair = [], [0.0, s]"]
        body = [line for _ in range(2) for line in self.pick(lambda: self.counted, lambda: self.block)(2)]
        return "\n".join(self.under("def program(x, y, k, m, s, g):", [*first, *body, f"return {self.result()}"]))


def program(seed):
    text, name = f"{HELPERS}\n{Writer(seed).function()}\n", f"<random flow {seed}>"
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    scope = {"np": np, "math": math}
    exec(compile(text, name, "exec"), scope)
    return scope["program"], text


def arguments(rng, n):
    x, y = rng.integers(-8, 8, (2, 2 * n)) / 4
    m = np.asarray(rng.integers(-8, 8, (n, n)) / 4, order=rng.choice(["C", "F"]))
    return x[:n], y[:: rng.choice([1, 2, -1])][:n], rng.integers(0, n, n), m, float(rng.integers(-4, 4) / 2)


def check(seed):
    """Gives the warnings of whatever left compiled code. A call that is abandoned must still be right."""
    (function, text), rng = program(seed), np.random.default_rng(seed)
    compiled, threads = sw.jit(function), sw.get_num_threads()
    try:
        price = choose.SPLITTING if seed % 3 == 0 else -1000  # mostly, split each loop that can be
        with warnings.catch_warnings(record=True) as caught, mock.patch.object(choose, "SPLITTING", price):
            warnings.simplefilter("always", sw.FallbackWarning)
            for n in (11, int(rng.choice([1, 2, 5, 9])), int(rng.choice([19, 37]))):
                sw.set_num_threads(int(rng.integers(1, 5)))
                ours, theirs = (kind(seed) for kind in [KINDS[seed % 2]] * 2)
                plain, fast = partial(function, g=theirs), partial(compiled, g=ours)
                judge(plain, *arguments(rng, n), compiled=fast, raises=None, at_end=bool(rng.integers(2)))
                assert (ours.normal(), ours.choice(99)) == (theirs.normal(), theirs.choice(99)), "the draws differ"
    except BaseException as error:
        error.add_note(f"seed {seed}, n = {n}:\n{text.removeprefix(HELPERS)}")
        raise
    finally:
        sw.set_num_threads(threads)
    return [str(each.message) for each in caught if each.category is sw.FallbackWarning]


if __name__ == "__main__":
    end, first, left = time.monotonic() + 60 * float(sys.argv[1]), int([*sys.argv, 0][2]), 0
    for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(first)):
        left += bool(check(seed))
    print(f"{seed - first + 1} programs were right; {left} of them left compiled code somewhere")
