"""What stands for the functions of Python's `random` module. Each makes the draws that CPython's does."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise.errors import TraceError
from stridewise.frontends.numpy.functions.arithmetic import converted, truth
from stridewise.frontends.numpy.numbers import as_size, of_size
from stridewise.frontends.numpy.operands import lift
from stridewise.frontends.numpy.random.native import Stream
from stridewise.frontends.numpy.scalars import number, only_node
from stridewise.frontends.numpy.trace import abandon, current, traced, user_line
from stridewise.frontends.python.flow import algorithms
from stridewise.frontends.python.flow.built import run
from stridewise.graph import generators, twister
from stridewise.graph.nodes import Host, Op
from stridewise.graph.sources import Call, Field, Known, Source
from stridewise.layout.dtypes import BOOL, I64, U32
from stridewise.symbolic.sizes import Size, Symbol

_NAMES = "choice", "expovariate", "gauss", "randint", "random", "randrange", "seed", "shuffle", "uniform"
_FUNCTIONS = {name: getattr(twister.HIDDEN, name) for name in _NAMES}


def stand_in_for(x: Any) -> Callable[..., Any] | None:
    if type(x) not in (type(random.random), type(random.uniform)) or x.__self__ is not twister.HIDDEN:
        return None
    name = next((name for name, function in _FUNCTIONS.items() if function == x), None)
    return partial(_call, name) if name and twister.is_understood() else None


@traced
def _call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    trace = current()
    trace.want_regions()
    if _Module not in trace.memo:
        trace.memo[_Module] = _Module(name)
    return getattr(trace.memo[_Module], name)(*args, **kwargs)


def finish() -> None:
    """To lend the state takes as long as a hundred draws, which only a loop makes up for."""
    if module := current().memo.get(_Module):
        if not module.is_in_a_loop:
            raise module.refusal
        _host(twister.give_back, objects=(current().notes_id,))


def _host(function: Callable[..., None], *operands: Any, objects: tuple[Size, ...] = ()) -> None:
    def without_results(*args: Any) -> list[Any]:
        function(*args)
        return []

    op = Op(f"random.{function.__name__}", without_results)
    current().add_fallible(Host(BOOL, (), tuple(lift(x).node for x in operands), op, "", objects=objects))


def _address(label: str, source: Source) -> Size:
    return Symbol(label, definition=Field(source, "int")).size


class _Module:
    def __init__(self, first: str) -> None:
        trace, mirror = current(), Known(twister.mirror(), label="random")
        trace.generators.append(mirror)
        trace.actions.append(Call(None, (Known(twister.borrow), trace.notes)))
        bitgen = _address("bitgen(random)", Known(generators.bitgen_of(twister.mirror())))
        self._stream = Stream(bitgen, _address("legacy(random)", Known(twister.legacy_address())))
        self.refusal = TraceError(f"random.{first} is compiled only together with a loop that draws", user_line())
        self.is_in_a_loop = False

    def _draw(self, function: str, **options: Any) -> Any:
        self.is_in_a_loop |= current().graph.loops > 0
        return self._stream.draw(function, **options)

    def _word(self) -> Any:
        return number(int, current().graph.cast(self._draw("next_uint32", dtype=U32), I64))

    def _below(self, count: Any) -> Any:
        """Over 32 bits, CPython would join several words."""
        current().fail_if(only_node(truth(count < 1) | truth(count >= 1 << 32)))
        was_in_a_loop = self.is_in_a_loop or current().graph.loops > 0
        found, self.is_in_a_loop = run(algorithms.below, self._word, count), was_in_a_loop
        return found

    def seed(self, a: Any = None) -> None:
        if a is not None and a.__class__ is not int:
            abandon("random.seed is compiled only with an int")
        _host(twister.seed, *[] if a is None else [of_size(as_size(a))])

    def random(self) -> Any:
        return number(float, self._draw("next_double"))

    def uniform(self, a: Any, b: Any) -> Any:
        return a + (b - a) * self.random()

    def gauss(self, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
        return mu + number(float, self._draw("legacy_box_muller")) * sigma

    def expovariate(self, lambd: Any) -> Any:
        return number(float, self._draw("legacy_exponential")) / lambd

    def randrange(self, start: Any, stop: Any = None) -> Any:
        low, high = map(_index, (0, start) if stop is None else (start, stop))
        return low + self._below(high - low)

    def randint(self, a: Any, b: Any) -> Any:
        return self.randrange(a, b + 1)

    def choice(self, seq: Any) -> Any:
        return run(algorithms.choice, self._below, seq)

    def shuffle(self, x: Any) -> None:
        run(algorithms.shuffle, self._below, x)


def _index(x: Any) -> Any:
    if not issubclass(x.__class__, int | np.integer):
        abandon("random.randrange and randint are compiled only with integers")
    return converted(int, x)
