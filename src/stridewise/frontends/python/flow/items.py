"""What a container that is kept in arrays can hold: numbers, words, and tuples of them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import truth
from stridewise.frontends.numpy.numbers import Scalar
from stridewise.frontends.numpy.scalars import choose, classes_of, is_number, only_node, selected
from stridewise.frontends.numpy.trace import current, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.python.flow.forms import Items, Numbers
from stridewise.frontends.python.flow.words import Word, Words
from stridewise.graph.nodes import Node

Relation = Callable[[Any, Any], Any]


def is_open(x: Any) -> bool:
    """Whether it is not known until the call runs."""
    if type(x) is tuple:
        return any(map(is_open, x))
    return type(x) in (Scalar, Word) or (type(x) is Tracer and x.is_scalar and not x.is_constant())


def item_form(items: Sequence[Any], known: Any = None) -> Any:
    """The narrowest that takes in the items and the `known` form; None if there is none."""
    if all(map(is_number, items)) and (known is None or type(known) is Numbers):
        return Numbers.of([*getattr(known, "classes", ()), *(cls for x in items for cls in classes_of(x))])
    if all(type(x) is tuple and x for x in items) and (known is None or type(known) is Items):
        lengths = {*map(len, items), *([len(known.forms)] if known else [])}
        forms = tuple(map(item_form, zip(*items), known.forms if known else [None] * max(lengths)))
        return Items(tuple, forms) if len(lengths) == 1 and None not in forms else None
    return Words.of(items, getattr(known, "choices", ())) if known is None or type(known) is Words else None


def picked(options: Sequence[tuple[Node, Any]]) -> Any:
    """The item whose flag is true, or else the last. They must have a form."""
    flags, items = zip(*options)
    if type(items[0]) is tuple:
        return tuple(picked(list(zip(flags, column))) for column in zip(*items))
    if is_number(items[0]):
        return choose(options)
    form = item_form(items)
    return form.build(iter([selected([(flag, form.parts(item)[0]) for flag, item in options])]))


def are_equal(a: Any, b: Any) -> Any:
    """As a container compares two items of one form. It finds a NaN by its identity, which is left to Python."""
    if a is b:
        return True
    if type(a) is tuple:
        return functools.reduce(operator.and_, map(are_equal, a, b))
    if all(is_number(x) and any(np.dtype(cls).kind in "fc" for cls in classes_of(x)) for x in (a, b)):
        are_nans = truth(a != a) & truth(b != b)
        if are_nans is not False:
            current().fail_if(only_node(are_nans))
    return truth(a == b)


@traced
def compared(relation: Relation, a: Any, b: Any) -> Any:
    """``relation(a, b)``. Python would compare tuples with a branch for each item."""
    if not (type(a) is type(b) is tuple and (is_open(a) or is_open(b)) and item_form([a, b])):
        return relation(a, b)
    if relation in (operator.eq, operator.ne):
        return are_equal(a, b) ^ (relation is operator.ne)
    first_to_differ = [(only_node(are_equal(p, q) ^ True), compared(relation, p, q)) for p, q in zip(a, b)]
    return choose([*first_to_differ, (only_node(True), relation(0, 0))])


class Comparand:
    """A tuple, just as it is about to be compared."""

    def __init__(self, items: tuple[Any, ...]) -> None:
        self.items = items


def _comparison(relation: Relation) -> Callable[[Comparand, Any], Any]:
    return lambda self, other: compared(relation, self.items, other)


for _name in "eq", "ne", "lt", "le", "gt", "ge":
    setattr(Comparand, f"__{_name}__", _comparison(getattr(operator, _name)))


def real_items(form: Any, *columns: Any) -> list[Any]:
    """From real arrays, one for each of the form's phis."""
    if type(form) is Items:
        rest = iter(columns)
        return list(zip(*(real_items(each, *[next(rest) for _ in each.dtypes()]) for each in form.forms)))
    if type(form) is Words:
        return [form.choices[code] for code in columns[0].tolist()]
    values = dict(zip(dict.fromkeys(map(np.dtype, form.classes)), columns))
    cases = [
        list(values[np.dtype(cls)]) if issubclass(cls, np.generic) else values[np.dtype(cls)].tolist()
        for cls in form.classes
    ]
    if len(cases) == 1:
        return cases[0]
    return [cases[case][at] for at, case in enumerate(np.argmax(columns[len(values) :], axis=0).tolist())]
