"""The turns of a loop as a piece, when Python is needed in only some of them.

    for i in range(n):                  for __turns__ in range(1, left + 1):
        u = step(u)                         i = first + __turns__ - 1
        if i % 100 == 0:                    u = step(u)
            print(u.max())                  if i % 100 == 0:
                                                return 1, __turns__, u
                                        return END, __turns__, u

The `print` is an *exit*. Python takes over there and ends that turn, and the piece then goes on with the next.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stridewise.frontends.python.breaks.outline import ITEMS, TURNS, Exit, lines_of, parsed, placed
from stridewise.frontends.python.source import with_parts

Loop: TypeAlias = ast.For | ast.While
# How to reach a statement from the top of a turn: the statements to skip, the side of the `if` there, and so on.
Path: TypeAlias = tuple[int, ...]

RANGE = "__range__"  # a global of traced code, since the function may have a `range` of its own
_SEQUENCES = range, list, tuple, np.ndarray
_SIMPLE: tuple[type, ...] = type(iter(range(0))), type(iter([])), type(iter(())), type(iter(np.empty(0)))
_COUNTED = frozenset({*_SEQUENCES, *_SIMPLE, enumerate, zip})


class Rest(NamedTuple):
    """What an iterator has left. `item` is an expression for the item of a turn, which reads the `parts` in `ITEMS`."""

    left: int
    item: str
    parts: tuple[Any, ...]


def rest_of(iterator: Any) -> Rest | None:
    """None unless it is Python's own, and so will tell what it holds when asked to pickle."""
    parts: list[Any] = []
    seen: list[Any] = []

    def kept(x: Any) -> str:
        parts.append(x)
        return f"{ITEMS}[{len(parts)}]"  # after the count

    def visit(it: Any) -> tuple[int, str] | None:
        if type(it) not in (*_SIMPLE, enumerate, zip) or any(it is each for each in seen):
            return None
        seen.append(it)
        _, held, *state = it.__reduce__()
        if type(it) is enumerate:
            inner = visit(held[0])
            return inner and (inner[0], f"({kept(held[1] - 1)} + {TURNS}, {inner[1]})")
        if type(it) is zip:
            found = [each for each in map(visit, held) if each]
            if not found or len(found) < len(held):
                return None
            return min(count for count, _ in found), f"({''.join(f'{item}, ' for _, item in found)})"
        [items], done = held, (state and state[0]) or 0
        if type(items) is range:
            items = items[done:]
            return len(items[: sys.maxsize]), f"({kept(items.start - items.step)} + {items.step} * {TURNS})"
        if type(items) not in (list, tuple, np.ndarray):
            return None
        return len(items) - done, f"{kept(items)}[{kept(done - 1)} + {TURNS}]"

    found = visit(iterator)
    return found and Rest(*found, tuple(parts))


def iterators_of(iterable: Any) -> list[Iterator[Any]]:
    """Its own, if its items may be counted. That of a progress bar comes with one over what the bar shows."""
    if type(iterable) in _COUNTED:
        return [iter(iterable)]
    is_bar = getattr(getattr(type(iterable), "__iter__", None), "__module__", None) in ("tqdm.std", "tqdm.notebook")
    return [iter(iterable), iter(iterable.iterable)] if is_bar and type(iterable.iterable) in _SEQUENCES else []


def advance(iterator: Any, count: int) -> None:
    if type(iterator) in _SIMPLE:
        iterator.__setstate__((iterator.__reduce__()[2] or 0) + count)
    else:
        next(islice(iterator, count, count), None)


def branches(block: Sequence[ast.stmt], path: Path = ()) -> Iterator[tuple[Sequence[ast.stmt], Path]]:
    """The blocks that can be reached through `if` statements alone, each before those inside it."""
    for number, statement in enumerate(block):
        if isinstance(statement, ast.If):
            for side, inner in ((True, statement.body), (False, statement.orelse)):
                yield inner, (*path, number, side)
                yield from branches(inner, (*path, number, side))


def places(loop: Loop) -> dict[ast.stmt, Path]:
    """The statements that may be exits."""
    return {each: (*path, number) for block, path in branches(loop.body) for number, each in enumerate(block)}


def last_branches(loop: Loop) -> list[ast.stmt]:
    """The start of each branch that ends the loop. It runs once, so it may as well be an exit."""
    ends = ast.Break, ast.Return, ast.Raise
    return [block[0] for block, _ in branches(loop.body) if block and isinstance(block[-1], ends)]


def exits_for(loop: Loop, line: int, exits: Sequence[ast.stmt]) -> list[ast.stmt]:
    """What else to leave to Python, so that a line is avoided. At an `if`, its branches may be what can't meet."""
    inner = places(loop)
    found = [each for each in (*loop.body, *inner) if line in lines_of(each, each)]
    for each in (x for x in found if not any(child in found for child in ast.iter_child_nodes(x))):
        blocks = (each.body, each.orelse) if isinstance(each, ast.If) else ()
        starts = [block[0] for block in blocks if block and block[0] not in exits and not isinstance(block[0], ast.If)]
        return starts[:1] or [each] * (each in inner and each not in exits)
    return []


def statements_of(loop: Loop, item: str, exits: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Those that do its turns, up to the end or one of the `exits`. A `for` must have at least one left."""

    def block(statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        made: list[ast.stmt] = []
        for statement in statements:
            if statement in exits:
                leave = placed(Exit(), statement)
                leave.way = exits.index(statement) + 1
                return [*made, leave]
            made.append(own := with_parts(statement, lambda part: part))
            if isinstance(own, ast.If):
                own.body, own.orelse = block(own.body), block(own.orelse)
        return made

    if isinstance(loop, ast.While):
        made = placed(ast.While(loop.test, [parsed(f"{TURNS} += 1", loop), *block(loop.body)], []), loop)
        return [parsed(f"{TURNS} = 0", loop), made]
    made = parsed(f"for {TURNS} in {RANGE}(1, {ITEMS}[0] + 1): _ = {item}", loop)
    made.body[0].targets = [loop.target]
    made.body += block(loop.body)
    return [ast.copy_location(made, loop)]
