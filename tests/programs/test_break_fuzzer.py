"""Random functions with effects, breaks, draws and masks among their statements, judged by the plain function.

``python tests/programs/test_break_fuzzer.py SECONDS [FIRST_SEED]`` runs it for longer.
"""

import contextlib
import itertools
import linecache
import random
import sys
import time
import types
import warnings
from unittest import mock

import numpy as np
import pytest

import stridewise as sw
from stridewise.compiler import gain, searches

ARRAYS, NUMBERS = ("a", "b", "c", "state.v"), ("n", "m", "state.k")


class Writer:
    """`c` and `m` start unbound. `note` is a C function that records its argument, and `tick` counts its calls."""

    def __init__(self, seed):
        self.random, self.helpers = random.Random(seed), []
        self.pick = lambda *choices: self.random.choice(choices)

    def array(self, depth=2):
        if depth == 0 or self.random.random() < 0.25:
            return self.pick("a", "a", "b", "b", *ARRAYS)
        x, y = self.array(depth - 1), self.array(depth - 1)
        return self.pick(
            *(f"({x} + {y})", f"({x} * 0.5 - {y})", f"({x} + {self.number(depth - 1)})", f"np.minimum({x}, {y})"),
            *(f"{x}[::-1]", f"({x} + tick())", f"({x} + rng.random(4))", f"({x} if {self.test()} else {y})"),
            f"{self.pick(*self.helpers, 'np.add')}({x}, {y})",
            f"sum([{x} * i for i in (1, 2)])",
        )

    def number(self, depth=1):
        if depth == 0 or self.random.random() < 0.4:
            return self.pick("n", "n", "1", "2", *NUMBERS)
        x = self.array(0)
        others = "tick()", f"int(({x} > 1).sum())", "int(rng.integers(3))", f"len({x}[{x} > 1])", "peek()"
        return self.pick(f"({self.number(depth - 1)} + 1)", f"({self.number(depth - 1)} % 3)", *others)

    def test(self):
        return self.pick(f"{self.number()} % 2", f"{self.number()} > 2", f"{self.array(0)}.max() > 3", "len(a) > 9")

    def simple(self, in_loop):
        array, number, x = self.pick(*ARRAYS), self.pick(*NUMBERS), self.array()
        common = f"{array} = {x}", f"{array} += {x}", f"{number} = {self.number()}", f"{number} += 1"
        return self.pick(
            *common * 3,
            *[f"note({x}.tolist())", f"note({self.number()})"] * 2,
            *(f"a, b = b, {x}", f"{array}[{self.number()}] = 7", f"{array}[{array} > 2] -= 1.5"),
            *(f"kept.append({x})", f"{array} = {x}[ids + {self.number()}]", f"b = (c := {x}) + 1"),
            self.pick("del c", f"raise ValueError({self.number()})", f"return {x}", f"assert {self.test()}"),
            *[f"if {self.test()}: {self.pick('break', 'continue')}"] * 3 * in_loop,
        )

    def block(self, depth, in_loop=False):
        lines = []
        for _ in range(self.random.randint(1, 3 + depth)):
            lines += (
                self.compound(depth - 1, in_loop) if depth and self.random.random() < 0.35 else [self.simple(in_loop)]
            )
        return [f"    {line}" for line in lines]

    def quiet_turn(self, depth=2):
        """One that needs Python only in its branches."""
        lines = []
        for _ in range(self.random.randint(1, 3)):
            x, y, target = self.pick("a", "b", "state.v"), self.pick("a", "b", "b", "c"), self.pick(*ARRAYS)
            test = self.pick("n % 3 == 1", "n > 3", f"{x}.max() > 3", f"{x}[1] < {y}[2]")
            if depth and self.random.random() < 0.5:
                lines += [f"if {test}:", *self.pick(self.quiet_turn(depth - 1), self.block(0, True))]
                lines += self.pick([], [], ["else:", *self.quiet_turn(depth - 1)])
            else:
                others = f"kept.append({x} + 1)", f"marks.append({x}[0])", f"{x}[ids[n % 5]] += n", "m = len(marks)"
                lines.append(self.pick(f"{target} = {x} * 0.5 + {y}", f"{target} += {y}", "b = b + marks[-2]", *others))
        return [f"    {line}" for line in lines]

    def compound(self, depth, in_loop):
        def clause(header, is_turn=False):
            return [f"{header}:", *self.block(depth, in_loop or is_turn)]

        def maybe(header):
            return clause(header) if self.random.random() < 0.4 else []

        match self.random.randrange(6):
            case 0:
                return clause(f"if {self.test()}") + maybe("else")
            case 1:
                return clause(f"for {self.pick('_', 'n', 'm')} in range({self.number()} % 4)", True) + maybe("else")
            case 2:
                headers = "for n in range(6)", "for m, _ in enumerate(b)", "for n, m in zip(range(1, 9), ids)"
                header = self.pick(*headers, f"while {(left := f'left{depth}')} > 0")
                count = [f"    {left} -= 1"] * header.startswith("while")
                return [f"{left} = 5", f"{header}:", *count, *self.quiet_turn(), *maybe("else")]
            case 3:
                return clause("while tick() % 3 and turn() % 5", True) + maybe("else")
            case 4:
                caught = clause(f"except {self.pick('IndexError', 'Exception', 'NameError')}")
                return clause("try") + self.pick(caught + maybe("else") + maybe("finally"), clause("finally"))
        return clause(f"with {self.pick('suppress(IndexError)', 'nullcontext()', 'np.errstate(all=IGNORE)')}")

    def source(self):
        lines = []
        for name in ("first", "second", "main")[self.random.randrange(3) :]:
            peek = self.pick("n", "1", "1")
            lines += [f"def {name}(a, b, n=1):", "    if len(a) > 9: c = m = 0", f"    peek = lambda: {peek}"]
            lines += self.pick([], *[["    c, m = a + b, 2"]] * 3)
            lines += [*self.block(2 if name == "main" else 1), f"    return {self.array()}"]
            self.helpers.append(name)
        return "\n".join(lines) + "\n"


def story(code, wrap):
    """All that can be seen of three calls."""
    notes, kept, rng = [], [], np.random.default_rng(0)
    state = types.SimpleNamespace(v=np.arange(4.0), k=0)
    scope = {"np": np, "rng": rng, "state": state, "kept": kept, "ids": np.array([0, 1, 1, 0]), "IGNORE": "ignore"}
    scope |= {"note": notes.append, "tick": itertools.count().__next__, **vars(contextlib), "__name__": "fuzzed"}
    scope["turn"] = itertools.chain(range(40), itertools.repeat(0)).__next__  # so that every loop ends
    scope["marks"] = marks = [0.5, 1.5]
    exec(code, scope)
    main = wrap(scope["main"])
    for n in (1, 2, 1):
        a, b = np.linspace(0.5, 3.5, 4), np.linspace(2, 1, 4)
        try:
            result = main(a, b, n)
        except Exception as error:
            result = repr(error)
        arrays = [x for x in (a, b, state.v, *kept[-3:], result) if isinstance(x, np.ndarray)]
        aliases = [(x is y, np.shares_memory(x, y)) for x, y in itertools.combinations(arrays, 2)]
        notes.append([repr(result), [x.tolist() for x in arrays], aliases, state.k, len(kept), marks[:]])
        notes.append((scope["tick"](), rng.bit_generator.state))
    return notes


def check(seed):
    source, name = Writer(seed).source(), f"<fuzzed {seed}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    code, backend = compile(source, name, "exec"), "cpu" if seed % 8 == 0 else "reference"
    # Every run that traces is compiled, or else every other, so that declined ones are met too.
    verdicts = itertools.cycle([0, 0, 2] if seed % 3 == 0 else [0])
    with (
        mock.patch.object(gain, "break_even", lambda *_: next(verdicts)),
        mock.patch.object(gain, "turns_to_gain", lambda *_: 1),
        mock.patch.object(searches, "FEWEST_TURNS", 1),
        warnings.catch_warnings(action="ignore"),
    ):
        got = story(code, sw.jit(backend=backend))
    with warnings.catch_warnings(action="ignore"):
        assert repr(got) == repr(story(code, lambda function: function)), f"seed {seed}:\n{source}"


@pytest.mark.long
@pytest.mark.parametrize("seed", range(24))
def test_effects_draws_and_errors_come_as_in_the_plain_function(seed):
    check(seed)


if __name__ == "__main__":
    deadline, first = time.monotonic() + float(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    failed = 0
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(first)):
        try:
            check(seed)
        except Exception as error:
            failed += 1
            print(f"{seed}: {error!r:.200}", flush=True)
    print(f"seeds {first} to {seed}: {failed} failed, with {sw.stats().traces} traces")
    sys.exit(failed > 0)
