"""A nest as text, one statement to a line."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stridewise.loopir import statements as s
from stridewise.loopir.kernel import Apply, Constant
from stridewise.symbolic.sizes import Size


def format_nest(nest: s.Nest, name: Callable[[Size], str], step: Callable[[Any], str]) -> Iterator[str]:
    """`name` writes an address or a size, and `step` a step of the plan."""
    return _Listing(nest, name, step).block(nest.body)


def how_it_runs(loop: s.For) -> str:
    shared = [*["threads"] * loop.threads, *["vectors"] * (loop.lanes > 1)]
    if shared:
        return f"its turns share {' and '.join(shared)}"
    reason = loop.dependence or "sharing this loop would gain nothing"
    return f"one turn at a time, since {reason}" + "; what need not wait is done in vectors" * bool(loop.split)


class _Listing:
    def __init__(self, nest: s.Nest, name: Callable[[Size], str], step: Callable[[Any], str]) -> None:
        self._nest, self._name, self._step = nest, name, step
        self._numbers: dict[object, int] = {}

    def block(self, block: Sequence[s.Statement]) -> Iterator[str]:
        for each in block:
            if isinstance(each, int):
                yield f"t{each}: {self._nest.terms[each].dtype} = {self._term(self._nest.terms[each])}"
                continue
            yield self._statement(each)
            for number, inner in enumerate(s.blocks_of(each)):
                yield from ["else:"] * bool(number and inner)
                yield from (f"  {line}" for line in self.block(inner))

    def _value(self, number: int) -> str:
        term = self._nest.terms[number]
        return str(np.frombuffer(term.data, term.dtype)[0]) if isinstance(term, Constant) else f"t{number}"

    def _numbered(self, thing: object, text: object) -> str:
        return f"{text}.{self._numbers.setdefault(thing, len(self._numbers))}"

    def _term(self, term: s.Term) -> str:
        match term:
            case s.Integer():
                return self._name(term.size)
            case s.Fetch():
                return f"load [{self._name(term.memory.base.size + term.offset)}]"
            case s.Get():
                return self._numbered(term.variable, term.variable.name or "v")
        assert isinstance(term, Apply | s.Random)
        return f"{term.op if isinstance(term, Apply) else term.function} {', '.join(map(self._value, term.args))}"

    def _statement(self, each: s.Statement) -> str:
        match each:
            case s.Put():
                return f"store [{self._name(each.memory.base.size + each.offset)}], {self._value(each.value)}"
            case s.Set():
                return f"{self._numbered(each.variable, each.variable.name or 'v')} = {self._value(each.value)}"
            case s.Bind():
                within = "" if each.within is None else f", an index into {self._name(each.within)}"
                return f"{self._name(each.symbol.size)} = {self._value(each.value)}{within}"
            case s.FailIf():
                return f"abandon if {self._value(each.flag)}"
            case s.For():
                head = "loop" if each.count is None else f"for {each.index} < {self._name(each.count)}"
                return f"{head}:" + f"  # {how_it_runs(each)}" * bool(each.origin)
            case s.When():
                return f"if {self._value(each.flag)}:"
            case s.GoTo():
                return f"goto {self._numbered(each.label, each.label)}"
            case s.Target():
                return f"{self._numbered(each.label, each.label)}:"
            case s.Allocate():
                return f"{self._name(each.memory.base.size)} = {self._name(each.nbytes)} bytes"
            case s.Compact():
                mask, positions = (self._name(memory.base.size) for memory in each.memories)
                return f"[{positions}] = positions of the {self._name(each.count)} true bytes in [{mask}]"
        assert isinstance(each, s.Run)
        return self._step(each.step)
