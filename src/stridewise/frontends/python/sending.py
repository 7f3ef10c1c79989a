"""Source that goes with a pickled function. cloudpickle sends a notebook's functions as code, with no file to read.

Only the syntax trees of those functions go: no comment, and nothing else of their files.
"""

from __future__ import annotations

import ast
import marshal
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from stridewise.frontends.python.source import nested, remember, tree_of
from stridewise.frontends.python.values import contents

_PLACE = "lineno", "col_offset", "end_lineno", "end_col_offset"
# The Python that made it, the code, the text of its tree, and where each of that tree's nodes stood.
Sent: TypeAlias = tuple[str, bytes, str, list[tuple[int, ...]]]


def sources_for(function: Any) -> list[Sent]:
    sent = []
    for code in (each.__code__ for each in _reached(function, set()) if type(each) is types.FunctionType):
        if tree := tree_of(code):
            places = [tuple(getattr(node, name) for name in _PLACE) for node in _placed(tree)]
            sent.append((sys.implementation.cache_tag, marshal.dumps(code), ast.unparse(tree), places))
    return sent


def receive(sources: Sequence[Sent]) -> None:
    for python, code, text, places in sources:
        if python == sys.implementation.cache_tag:  # another's code could not be run here
            [statement] = ast.parse(text).body
            tree: Any = statement.value if isinstance(statement, ast.Expr) else statement
            if len(nodes := _placed(tree)) == len(places):
                for node, place in zip(nodes, places):
                    vars(node).update(zip(_PLACE, place))
                remember(marshal.loads(code), tree)


def _placed(tree: ast.AST) -> list[ast.AST]:
    return [node for node in ast.walk(tree) if hasattr(node, "lineno")]


def _reached(thing: Any, seen: set[int]) -> Iterator[Any]:
    """The functions and classes that can't be imported, among it and all that it names."""
    thing = getattr(thing, "__func__", thing) if type(thing) in (types.MethodType, staticmethod, classmethod) else thing
    thing = thing.fget if type(thing) is property else thing
    thing = thing if type(thing) is types.FunctionType or isinstance(thing, type) else type(thing)
    if id(thing) in seen or not (thing.__module__ == "__main__" or "<" in thing.__qualname__):
        return
    seen.add(id(thing))
    yield thing
    if isinstance(thing, type):
        named = [*vars(thing).values(), *thing.__bases__]
    else:
        names = sorted({name for code in nested(thing.__code__) for name in code.co_names} & thing.__globals__.keys())
        named = [*map(thing.__globals__.get, names), *(x for cell in thing.__closure__ or () for x in contents(cell))]
    for each in named:
        yield from _reached(each, seen)
