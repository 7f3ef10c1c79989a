"""Whether part of a function is worth compiling. It counts and never times, so that a call's bits repeat."""

from __future__ import annotations

import math
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from stridewise.frontends.protocol import Traced
from stridewise.graph.nodes import Dot, Gather, Map, Node, Reduce, Scan, Update
from stridewise.graph.regions import Loop, all_nodes
from stridewise.symbolic import sizes
from stridewise.symbolic.varying import typical

# In nanoseconds.
ENTRY = 2200  # to hand variables to compiled code and back
GUARD = 15
RESULT = 150  # to make an array for Python
ARRAY_OP, REDUCTION, SCALAR_OP = 550, 2000, 60  # NumPy's, however few the elements
ELEMENT = 0.3  # to write an element of a temporary array, and read it again
FEW = 16  # elements
MOST_ITEMS = 32  # of a dict, that are looked at
THREADED = 1 << 17  # elements, from which one operation gains too, by running on all cores


def break_even(traced: Traced) -> float:
    """By what factor the arrays must grow for compiled code to win. It wins now if that is at most 1.

    ``a * b + c`` saves two calls of NumPy, which does not pay for the entry, and a temporary, which does from
    about 5,000 elements on. With 500, the answer is 10.
    """
    program = traced.program
    nodes = list(all_nodes(program.nodes))
    if any(isinstance(node, Loop) for node in nodes):
        return 0

    def elements(node: Node) -> int:
        largest = node.operands[1 if isinstance(node, Update) else 0] if isinstance(node, Reduce | Update) else node
        return sizes.evaluate(typical(sizes.product(largest.shape)), traced.values)

    work = [node for node in nodes if isinstance(node, Map | Reduce | Scan | Dot | Gather | Update)]
    deficit = ENTRY + GUARD * len(program.guards) + RESULT * len(program.outputs) - sum(map(_overhead, work))
    if deficit <= 0:
        return 0
    # A product is as quick in NumPy's BLAS, and each result must be written either way.
    counts = sorted(
        elements(node) for node in work if node.name != "cast" and not isinstance(node, Dot) and _is_array(node)
    )
    if not counts:
        return math.inf
    saved = ELEMENT * sum(counts[:-1])
    return min(deficit / saved if saved else math.inf, THREADED / max(counts[-1], 1))


def is_mostly_guards(traced: Traced) -> bool:
    return GUARD * len(traced.program.guards) > 2 * ENTRY


def _is_array(node: Node) -> bool:
    return bool(node.operands[1].rank if isinstance(node, Update) else node.rank) or isinstance(node, Reduce | Dot)


def _overhead(node: Node) -> int:
    if not _is_array(node) or node.name == "cast":
        return SCALAR_OP
    return REDUCTION if isinstance(node, Reduce) else ARRAY_OP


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
