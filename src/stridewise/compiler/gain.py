"""Whether part of a function is worth compiling. It counts and never times, so that a call's bits repeat."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from stridewise.frontends.protocol import Traced
from stridewise.graph.nodes import Check, Dot, Gather, Host, Input, Map, Node, Reduce, Scan, Update, View
from stridewise.graph.regions import Loop, bodies_of
from stridewise.graph.sources import IsArray, Tabulated
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import typical, varies

# In nanoseconds.
ENTRY = 2200  # to hand variables to compiled code and back
TURNS_ENTRY = 10_000  # more, to find what a loop has left and to move its iterator on
HELPER = 2000  # more in a helper, which can no longer be called as it is
NEST = 700  # more for loops or branches, which must be ready to undo the call
GUARD = 15
RESULT = 150  # to make an array for Python
EXPORT = 4000  # to make a list, or an array whose size varies
LIBRARY_CALL = 3000  # more than Python would pay for it
TABLE, ITEM = 2500, 45  # to make an array of a list
LOAN = 10_000  # to lock the random generators, and to save their states
ARRAY_OP, REDUCTION, SCALAR_OP = 550, 2000, 60  # NumPy's, however few the elements
ELEMENT = 0.3  # to write an element of a temporary array, and read it again
FEW = 16  # elements
MOST_ITEMS = 32  # of a dict, that are looked at
THREADED = 1 << 17  # elements, from which one operation gains too, by running on all cores
OPEN_TURNS = 8  # of a loop whose count is not known
_PASSES = Map, Reduce, Scan, Gather, Update


def break_even(traced: Traced, is_in_helper: bool) -> float:
    """By what factor the arrays must grow for compiled code to win. It wins now if that is at most 1.

    ``a * b + c`` saves two calls of NumPy, which does not pay for the entry, and a temporary, which does from
    about 5,000 elements on. With 500, the answer is 10.

    A loop whose count depends on values, or on a short list, is taken to be shorter still. If it is not, its turns
    get a piece of their own.
    """

    has_tables = bool(_tables(traced))

    def value(size: Size) -> int:
        return sizes.evaluate(typical(size), traced.values)

    def turns(loop: Loop) -> int:
        is_open = loop.count is None or varies(loop.count) or (has_tables and _turns(loop, traced) < FEW)
        return 2 if is_open and loop in traced.program.nodes else _turns(loop, traced)

    def elements(node: Node) -> int:
        largest = node.operands[1 if isinstance(node, Update) else 0] if isinstance(node, Reduce | Update) else node
        return value(sizes.product(largest.shape))

    work = list(_work(traced.program.nodes, turns))
    deficit = _entry(traced) + HELPER * is_in_helper - sum(_overhead(node) * times for node, times in work)
    if deficit <= 0:
        return 0
    # A product is as quick in NumPy's BLAS, and each result must be written either way.
    passes = [(x, times) for x, times in work if isinstance(x, _PASSES) and x.name != "cast" and _is_array(x)]
    if not passes:
        return math.inf
    largest = max(elements(node) for node, _ in passes)
    saved = ELEMENT * (sum(elements(node) * times for node, times in passes) - largest)
    return min(deficit / saved if saved > 0 else math.inf, THREADED / max(largest, 1))


def turns_to_gain(traced: Traced, loop: Loop) -> float:
    """How many turns of a loop pay for the entry, if Python would otherwise run them."""
    turn = sum(_overhead(node) * times for node, times in _work(loop.body.nodes, lambda x: _turns(x, traced)))
    return 1 + (TURNS_ENTRY + _entry(traced)) / max(turn, SCALAR_OP)


def _turns(loop: Loop, traced: Traced) -> int:
    return OPEN_TURNS if loop.count is None else sizes.evaluate(typical(loop.count), traced.values)


def _entry(traced: Traced) -> float:
    program = traced.program
    calls = sum(LIBRARY_CALL if node.reason else EXPORT for node in program.nodes if isinstance(node, Host))
    loan = LOAN if program.regions and program.regions.draws else 0
    tables = sum(TABLE + ITEM * length for length in _tables(traced))
    fixed = ENTRY + NEST * bool(program.regions) + loan
    return fixed + GUARD * len(program.guards) + RESULT * len(program.outputs) + calls + tables


def _tables(traced: Traced) -> list[int]:
    """The lengths of the lists that are made into arrays for it."""
    program = traced.program
    lists = {x.source.label for x in program.guards if isinstance(x, IsArray) and isinstance(x.source, Tabulated)}
    columns = (x for x in program.nodes if isinstance(x, Input) and x.rank and x.label in lists)
    return [sizes.evaluate(x.shape[0], traced.values) for x in columns]


def _work(nodes: Sequence[Node], turns: Callable[[Loop], int], times: float = 1) -> Iterator[tuple[Node, float]]:
    """What would be an operation of Python's, and how often."""
    checks = _only_for_checks(nodes)
    for node in nodes:
        if isinstance(node, (*_PASSES, Dot, View)) and node not in checks:
            yield node, times
        for _, body in bodies_of(node):
            yield from _work(body.nodes, turns, times * (turns(node) if isinstance(node, Loop) else 0.5))


def _only_for_checks(nodes: Sequence[Node]) -> set[Node]:
    """NumPy tests the indices of ``x[ids]`` as it goes, at no further cost."""
    used, needed = set[Node](), set[Node]()
    for node in reversed(nodes):
        if not isinstance(node, Check) and (node in needed or node not in used):
            needed.update(node.operands)
        used.update(node.operands)
    return {node for node in used - needed if _is_array(node)}


def is_mostly_guards(traced: Traced) -> bool:
    return GUARD * len(traced.program.guards) > 2 * ENTRY


def _is_array(node: Node) -> bool:
    return bool(node.operands[1].rank if isinstance(node, Update) else node.rank) or isinstance(node, Reduce | Dot)


def _overhead(node: Node) -> int:
    if isinstance(node, View):  # an index or a slice, unless it is only a broadcast
        return 2 * SCALAR_OP * (node.rank <= node.operands[0].rank)
    if not _is_array(node):  # most casts, choices and tests are our own, for Python's types and errors
        return SCALAR_OP * (node.name not in ("cast", "where", "copy") and node.dtype != bool)
    if node.name == "cast":
        return SCALAR_OP
    if isinstance(node, Reduce):  # a sum of products may be an `np.dot`, which is quick to call
        return SCALAR_OP if (node.name, node.operands[0].name) == ("add", "multiply") else REDUCTION
    return ARRAY_OP


def may_lead_to_arrays(x: Any, depth: int = 2) -> bool:
    """Whether it is a sizeable array, may hold one, or is a number that may be the size of one."""
    cls = type(x)
    if issubclass(cls, np.ndarray) or cls is int:
        return bool((x if cls is int else x.size) >= FEW)
    if cls in (tuple, list, dict):
        items = x.values() if cls is dict else x
        return len(x) >= FEW or (depth > 0 and any(may_lead_to_arrays(each, depth - 1) for each in items))
    return bool(cls.__dictoffset__) and not issubclass(cls, type | ModuleType | FunctionType)


def scale_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """A rough measure of a call's size: the elements of its arrays and its objects' arrays, times its largest int."""
    elements = count = 1
    for x in (*args, *kwargs.values()) if kwargs else args:
        cls = type(x)
        if cls is np.ndarray:
            elements += x.size
        elif cls is int:
            count = x if x > count else count
        elif cls is tuple or cls is list:
            elements += len(x) * (x[0].size if x and type(x[0]) is np.ndarray else 1)
        elif cls is dict or cls.__dictoffset__:
            try:
                for each in islice((x if cls is dict else object.__getattribute__(x, "__dict__")).values(), MOST_ITEMS):
                    elements += each.size if type(each) is np.ndarray else 0
            except (AttributeError, RuntimeError):  # it hides its dict, or another thread has changed that
                pass
    return elements * min(count, 1 << 40)
