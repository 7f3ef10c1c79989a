"""When a loop that can't be rolled is too long to unroll. Python then runs it, and its body is compiled once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

from stridewise.frontends.numpy.trace import Trace, abandon, current

T = TypeVar("T")
SHORT = 4  # turns, up to which a loop with a constant count is unrolled
MOST_NODES = 1500  # and guards, for one loop: about a second of compiling
TURN = 0.25  # tracing a turn that adds no node takes as long as this many
MOST_LAYERS = 128
MOST_TURNS = 5000  # in all, since short loops inside one another multiply
TOO_LONG = "this loop is long, and what it goes over is not a range, an array or a list of numbers"


def affordable(turns: Iterable[T], count: int) -> Iterator[T]:
    """The turns, of which `count` are expected.

    Those that each read other arrays, as ``layers[i]`` does, are a model's layers, and may cost what they like.
    Not so if each has a loop of its own, which is slow to compile, and long enough to be called from Python.
    """
    trace = current()
    if trace.history.is_whole:
        yield from turns
        return
    start, arrays, layers, rolled = _effort(trace), len(trace.bindings), 0, trace.graph.rolled
    for done, item in enumerate(turns):
        trace.unrolled_turns += 1
        layers, arrays = layers + (len(trace.bindings) > arrays), len(trace.bindings)
        total = max(count, done + 1)
        reads_anew = layers > done / 2 or arrays >= 2 * total  # or all were read at once, from a short list
        is_model = total <= MOST_LAYERS and reads_anew and trace.graph.rolled - rolled < done
        cost = _effort(trace) - start
        if done > 1 and total > SHORT and not is_model and cost / done * total > MOST_NODES:
            abandon(TOO_LONG)
        if trace.unrolled_turns > MOST_TURNS:
            abandon(TOO_LONG)
        yield item


def _effort(trace: Trace) -> float:
    return trace.spent + TURN * trace.unrolled_turns
