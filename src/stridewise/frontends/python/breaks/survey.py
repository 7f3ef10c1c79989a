"""Finds all of a call's breaks, though a trace ends at the first, and nothing may be run.

The statement that ended a trace is taken out, its results become unknown, and the function is traced again.
"""

from __future__ import annotations

import ast
import types
from collections import Counter
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any, NoReturn

from stridewise.errors import TraceError
from stridewise.frontends.numpy.numbers import Limited
from stridewise.frontends.protocol import Refusal, Traced
from stridewise.frontends.python import authors, source
from stridewise.frontends.python.breaks.outline import parsed, placed, rebuilt
from stridewise.frontends.python.liveness import targets_of
from stridewise.frontends.python.source import with_parts
from stridewise.graph.nodes import Origin

UNKNOWN = "__unknown__"
MOST_TRACES, MOST_GUARDS = 150, 40_000  # in all


class Unknown(Limited):
    """May be passed about, but any use of it ends the trace."""

    reason, hint = "this needs the result of a break", ""

    def __getattr__(self, name: str) -> NoReturn:
        self.refuse()


class _Left(IntEnum):
    """What is left of a statement. Each time that it ends a trace, less is."""

    ALL = 0
    CALLS = 1  # with unknown arguments, to see whether they would be breaks with any
    STORES = 2
    VARIABLES = 3
    NOTHING = 4


class Survey:
    def __init__(self, home: str) -> None:
        self._home = home
        self._trees: dict[tuple[str, types.CodeType], source.Function | None] = {}
        self._left: Counter[Origin] = Counter()  # by the first line of each statement

    def breaks(self, trace: Callable[[], Traced | Refusal]) -> list[TraceError]:
        """`trace` must trace the `edited` code of each function."""
        found: list[TraceError] = []
        spent = 0
        for number in range(MOST_TRACES):
            if spent > MOST_GUARDS or isinstance(outcome := trace(), Traced):
                break
            spent += len(outcome.guards)
            error, place = authors.at_users_line(outcome, self._home), self._statement_at(outcome)
            is_unknown = error.reason.endswith(Unknown.reason) or (outcome.by_error and number > 0)
            if not is_unknown and (not place or self._left[place] <= _Left.CALLS):
                found.append(error if outcome.stack or not place else TraceError(error.reason, place, error.hint))
            if not place or (outcome.by_error and not number):
                break
            self._left[place] = max(self._left[place] + 1, _Left.CALLS if is_unknown else _Left.STORES)
        return found

    def edited(self, code: types.CodeType) -> types.CodeType:
        file = code.co_filename
        if not authors.is_users(file, self._home):
            return code
        if (file, code) not in self._trees:
            self._trees[file, code] = source.tree_of(code)
        tree = self._trees[file, code]
        if not isinstance(tree, ast.FunctionDef) or not any(self._left[file, x.lineno] for x in _statements(tree)):
            return code
        made = with_parts(tree, lambda part: part)
        shared = source.declared(tree.body, ast.Global) | set(code.co_freevars)
        # A closure must keep its cells, and a variable must stay one.
        names = ", ".join([*code.co_freevars, "None"])
        made.body = [*self._block(tree.body, file, shared), parsed(f"if False: {names}", tree)]
        return source.compiled(made, code, set(code.co_freevars), keeps_tree=True)

    def _statement_at(self, refusal: Refusal) -> Origin | None:
        """The innermost that was running, of which something is left. Failing that, a `try`."""
        trees = [(file, tree) for (file, _), tree in self._trees.items() if isinstance(tree, ast.FunctionDef)]
        known = [(file, each) for file, tree in trees for each in _statements(tree)]
        known = [(file, each) for file, each in known if self._left[file, each.lineno] < _Left.NOTHING]
        for name, line in reversed([*refusal.stack] or [refusal.error.at or ("", 0)]):
            round_it = [x.lineno for file, x in known if file == name and x.lineno <= line <= (x.end_lineno or 0)]
            if round_it:
                return name, max(round_it)
        tries = ((file, each.lineno) for file, each in known if isinstance(each, ast.Try))
        return next((place for place in tries if not self._left[place]), None)

    def _block(self, statements: list[ast.stmt], file: str, shared: set[str]) -> list[ast.stmt]:
        made: list[ast.stmt] = []
        for statement in statements:
            own = with_parts(statement, lambda part: part)
            for holder, field in _blocks(own):
                setattr(holder, field, self._block(getattr(holder, field), file, shared))
            left = self._left[file, statement.lineno]
            made += _remains(own, _Left(left), shared) if left else [own]
        return made


def _statements(tree: ast.FunctionDef) -> Iterator[ast.stmt]:
    return (node for each in tree.body for node in ast.walk(each) if isinstance(node, ast.stmt))


def _blocks(statement: Any) -> Iterator[tuple[Any, str]]:
    """Each block of a copy, as a node and a field. Its clauses are copied too."""
    for clauses in ("handlers", "cases"):
        if hasattr(statement, clauses):
            setattr(statement, clauses, [with_parts(each, lambda part: part) for each in getattr(statement, clauses)])
    for holder in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        yield from ((holder, field) for field in ("body", "orelse", "finalbody") if getattr(holder, field, None))


def _remains(statement: Any, left: _Left, shared: set[str]) -> list[ast.stmt]:
    """Each block of a compound statement is done once, with no jumps."""
    if isinstance(statement, ast.Global | ast.Nonlocal):
        return [statement]
    is_scope = isinstance(statement, source.SCOPES)
    blocks = [] if is_scope else [x for x in _blocks(statement) if not isinstance(x[0], ast.ExceptHandler)]
    header = [each for each in ast.iter_child_nodes(statement) if isinstance(each, ast.expr | ast.withitem)]
    made: list[ast.stmt] = [parsed("pass", statement)]
    if left == _Left.CALLS:
        made += [placed(ast.Expr(call), statement) for each in header for call in _calls(each)]
    stores = [each for each in targets_of(statement) if isinstance(each, ast.Attribute) and left <= _Left.STORES]
    made += [placed(ast.Assign([each], _unknown()), statement) for each in stores]
    names = source.assigned(header if blocks else [statement]) - shared
    made += [parsed(f"{name} = {UNKNOWN}", statement) for name in sorted(names)]
    if isinstance(statement, ast.Return):
        made.append(parsed(f"return {UNKNOWN}", statement))
    keeps_jumps = isinstance(statement, ast.With | ast.Try)
    inner = [each for holder, field in blocks for each in getattr(holder, field)]
    return made + (inner if keeps_jumps else [rebuilt(each, _without_jumps) for each in inner])


def _unknown() -> ast.expr:
    return ast.Name(UNKNOWN, ast.Load())


def _calls(node: ast.AST) -> Iterator[ast.expr]:
    """The outermost ones."""
    if isinstance(node, ast.Call):
        keywords = [ast.keyword(each.arg, _unknown()) for each in node.keywords if each.arg]
        yield ast.Call(node.func, [_unknown() for _ in node.args], keywords)
    elif not isinstance(node, (*source.COMPREHENSIONS, ast.Lambda)):
        for each in ast.iter_child_nodes(node):
            yield from _calls(each)


def _without_jumps(node: ast.AST) -> Any:
    if isinstance(node, ast.Return) and node.value:
        return placed(ast.Expr(node.value), node)
    if isinstance(node, ast.Return | ast.Break | ast.Continue | ast.Raise):
        return parsed("pass", node)
    return node if isinstance(node, (*source.SCOPES, ast.expr, ast.For, ast.While)) else None
