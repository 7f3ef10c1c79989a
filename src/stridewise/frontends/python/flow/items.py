"""What a container that is kept in arrays can hold: numbers, words, lists, and tuples of them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import truth
from stridewise.frontends.numpy.numbers import Scalar
from stridewise.frontends.numpy.scalars import choose, classes_of, is_number, only_node, selected
from stridewise.frontends.numpy.trace import current, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.python.flow.built import Built
from stridewise.frontends.python.flow.forms import Items, Numbers
from stridewise.frontends.python.flow.words import Word, Words
from stridewise.frontends.python.values import is_plain_namedtuple
from stridewise.graph.nodes import Node

Relation = Callable[[Any, Any], Any]


class _Unknown(Numbers):
    """The form of the items in lists that have been empty so far. Any other takes its place."""


UNKNOWN = _Unknown((int,))


@dataclass(frozen=True)
class Lists(Numbers):
    """The form of items that are lists. A `nested.Nested` holds the number of each."""

    classes: tuple[type, ...] = (int,)


def is_tuple(x: Any) -> bool:
    return type(x) is tuple or (issubclass(type(x), tuple) and is_plain_namedtuple(type(x)))


def is_open(x: Any) -> bool:
    """Whether it is not known until the call runs."""
    if is_tuple(x):
        return any(map(is_open, x))
    return type(x) in (Scalar, Word) or (type(x) is Tracer and x.is_scalar and not x.is_constant())


def item_form(items: Sequence[Any], known: Any = None, takes_lists: bool = False) -> Any:
    """The narrowest that takes in the items and the `known` form; None if there is none."""
    known = None if known is UNKNOWN else known
    if all(map(is_number, items)) and (known is None or type(known) is Numbers):
        return Numbers.of([*getattr(known, "classes", ()), *(cls for x in items for cls in classes_of(x))])
    if all(is_tuple(x) and x for x in items) and (known is None or type(known) is Items):
        kinds = {*((type(x), len(x)) for x in items), *([(known.cls, len(known.forms))] if known else [])}
        if len(kinds) > 1:
            return None
        [(cls, length)] = kinds
        columns = zip(zip(*items), known.forms if known else [None] * length)
        forms = tuple(item_form(column, form, takes_lists) for column, form in columns)
        return None if None in forms else Items(cls, forms)
    if takes_lists and all(map(_is_list, items)):
        return Lists() if known is None or type(known) is Lists else None
    return Words.of(items, getattr(known, "choices", ())) if known is None or type(known) is Words else None


def _is_list(x: Any) -> bool:
    return type(x) is list or (issubclass(type(x), Built) and x.__class__ is list)


def holds_lists(form: Any) -> bool:
    return type(form) is Lists or any(map(holds_lists, getattr(form, "forms", ())))


def sample_of(form: Any) -> Any:
    """An item that needs all of the form."""
    return form.build(current().graph.const(0, dtype) for dtype in form.dtypes())


def picked(options: Sequence[tuple[Node, Any]]) -> Any:
    """The item whose flag is true, or else the last. They must have a form."""
    flags, items = zip(*options)
    if is_tuple(items[0]):
        return tuple.__new__(type(items[0]), [picked(list(zip(flags, column))) for column in zip(*items)])
    if is_number(items[0]):
        return choose(options)
    form = item_form(items)
    return form.build(iter([selected([(flag, form.parts(item)[0]) for flag, item in options])]))


def are_equal(a: Any, b: Any) -> Any:
    """As a container compares two items of one form. It finds a NaN by its identity, which is left to Python."""
    if a is b:
        return True
    if is_tuple(a):
        return functools.reduce(operator.and_, map(are_equal, a, b))
    if all(is_number(x) and any(np.dtype(cls).kind in "fc" for cls in classes_of(x)) for x in (a, b)):
        are_nans = truth(a != a) & truth(b != b)
        if are_nans is not False:
            current().fail_if(only_node(are_nans))
    return truth(a == b)


@traced
def compared(relation: Relation, a: Any, b: Any) -> Any:
    """``relation(a, b)``. Python would compare tuples with a branch for each item."""
    if not (is_tuple(a) and is_tuple(b) and (is_open(a) or is_open(b)) and item_form([a, b])):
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
        items = zip(*(real_items(each, *[next(rest) for _ in each.dtypes()]) for each in form.forms))
        return list(items if form.cls is tuple else map(form.cls._make, items))  # type: ignore[attr-defined]
    if type(form) is Words:
        return [form.choices[code] for code in columns[0].tolist()]
    values = dict(zip(dict.fromkeys(map(np.dtype, form.classes)), columns))
    if len(form.classes) == 1:
        return _numbers(form.classes[0], columns[0])
    mixed = np.empty(len(columns[0]), object)
    for cls, flags in zip(form.classes, columns[len(values) :]):
        mixed[flags] = np.fromiter(_numbers(cls, values[np.dtype(cls)][flags]), object)
    return list(mixed.tolist())


def _numbers(cls: type, column: Any) -> list[Any]:
    return list(column) if issubclass(cls, np.generic) else column.tolist()
