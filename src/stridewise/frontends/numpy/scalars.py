"""Numbers of any kind as nodes, and work on a `Scalar` whose type depends on the path that a call takes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy.inputs import scalar_input
from stridewise.frontends.numpy.numbers import Number, Scalar, as_size, is_scalar
from stridewise.frontends.numpy.trace import abandon, current
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Node, Op
from stridewise.layout.dtypes import BOOL, DType
from stridewise.symbolic.guards import Condition

MOST_CASES = 64
_RELATIONS = {"==": np.equal, "!=": np.not_equal, ">=": np.greater_equal}


def is_number(x: Any) -> bool:
    return is_scalar(x) or type(x) is Scalar or (type(x) is Tracer and x.is_scalar)


def is_mixed(x: Any) -> bool:
    return type(x) is Scalar and len(x.flags) > 1


def classes_of(x: Any) -> tuple[type, ...]:
    return tuple(x.flags) if type(x) is Scalar else (x.__class__,)


def nodes_of(x: Any) -> Mapping[DType, Node]:
    """Its value, in the dtype of each class that it may have."""
    if type(x) is Scalar:
        return x.nodes
    if type(x) is int and not -(2**63) <= x < 2**63:
        abandon("this works with an int of more than 64 bits")
    graph, dtype = current().graph, np.dtype(x.__class__)
    if type(x) is Number:
        return {dtype: scalar_input(x.recipe, dtype) if x.symbolic is None else graph.size(as_size(x))}
    return {dtype: x.node if type(x) is Tracer else graph.const(x, dtype)}


def only_node(x: Any) -> Node:
    [node] = nodes_of(x).values()
    return node


def flag_of(x: Any, cls: type) -> Node:
    """Whether it is of this class."""
    return x.flags[cls] if is_mixed(x) and cls in x.flags else current().graph.const(classes_of(x) == (cls,), BOOL)


def number(cls: type, node: Node) -> Any:
    return Tracer.new(node, scalar=True) if issubclass(cls, np.generic) else Scalar.of(cls, node)


def apply(op: np.ufunc | Op, first: Node, *others: Node | complex, to: DType | None = None) -> Node:
    """A scalar op. A constant takes the dtype of the operand before it."""
    graph, operands = current().graph, [first]
    for x in others:
        operands.append(x if isinstance(x, Node) else graph.const(x, operands[-1].dtype))
    return graph.map(op if isinstance(op, Op) else ops.of(op), operands[-1].dtype if to is None else to, *operands)


def test(op: np.ufunc | Op, first: Node, *others: Node | complex) -> Node:
    return apply(op, first, *others, to=BOOL)


def holds(condition: Condition) -> Node:
    return test(_RELATIONS[condition.relation], current().graph.size(condition.size), 0)


def require(condition: Condition) -> None:
    """It is proved, or else tested as the call runs."""
    if not current().guards.proves(condition):
        current().fail_if(holds(~condition))


def selected(options: Sequence[tuple[Node, Node]]) -> Node:
    """The value whose flag is true. The last flag is not read."""
    *others, (_, chosen) = options
    for flag, value in reversed(others):
        chosen = chosen if value is chosen else apply(ops.WHERE, flag, value, chosen)
    return chosen


def choose(options: Sequence[tuple[Node, Any]]) -> Any:
    """As `selected`, for numbers of any classes."""
    classes = list(dict.fromkeys(cls for _, x in options for cls in classes_of(x)))
    found = [(flag, nodes_of(x)) for flag, x in options]
    dtypes = dict.fromkeys(map(np.dtype, classes))
    nodes = {dtype: selected([(flag, each[dtype]) for flag, each in found if dtype in each]) for dtype in dtypes}
    if len(classes) == 1:
        return number(classes[0], *nodes.values())
    return Scalar(nodes, {cls: selected([(flag, flag_of(x, cls)) for flag, x in options]) for cls in classes})


def cases(x: Any) -> Iterator[tuple[Node | None, Any]]:
    """Each thing that it may be, with the flag that says when."""
    if not is_mixed(x):
        return iter([(None, x)])
    return ((flag, number(cls, x.nodes[np.dtype(cls)])) for cls, flag in x.flags.items())


def distribute(function: Callable[..., Any], *args: Any) -> Any:
    """For a function that gives a number or a tuple of them. Cases that compute the same thing come to one node."""
    if not any(map(is_mixed, args)):
        return function(*args)
    trace, options = current(), list[tuple[Node, Any]]()
    for combination in itertools.islice(itertools.product(*map(cases, args)), MOST_CASES + 1):
        flag = functools.reduce(functools.partial(test, ops.AND), [each for each, _ in combination if each])
        before = len(options)
        with trace.attempt(ArithmeticError, TypeError, ValueError), trace.in_case(flag):
            options.append((flag, function(*(x for _, x in combination))))
        if len(options) == before:
            trace.fail_if(flag)
    if not 0 < len(options) <= MOST_CASES:
        abandon("the types of these numbers depend on too much")
    if type(first := options[0][1]) is tuple:
        return tuple(choose([(flag, items[place]) for flag, items in options]) for place in range(len(first)))
    return choose(options)


def narrowed(x: Any) -> Any:
    """Bets that it has its likeliest class: ``s = 0`` has mostly had ``s += x[i]`` done to it."""
    if not is_mixed(x):
        return x
    cls = max(x.flags, key=lambda cls: ("buifc".find(np.dtype(cls).kind), issubclass(cls, np.generic)))
    current().fail_if(test(np.logical_not, x.flags[cls]))
    return number(cls, x.nodes[np.dtype(cls)])
