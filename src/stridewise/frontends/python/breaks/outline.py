"""Statements of a function as a function of their own, which takes the variables that they read.

    for i in range(n):                  def run(u, dt):
        v = u * dt                          v = u * dt
        u = u + v * v                       u = u + v * v
        print(i, u[0])                      return END, u

`v` is not handed back, since nothing reads it later. So it is never stored.
"""

from __future__ import annotations

import ast
import functools
import re
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from stridewise.frontends.python import source
from stridewise.frontends.python.liveness import NONE, Exits, Liveness, Names, binds, captured, reads, targets_of
from stridewise.frontends.python.source import with_parts

N = TypeVar("N", bound=ast.AST)
Results: TypeAlias = Mapping[int, tuple[str, ...]]

END, BREAK, CONTINUE, RETURN = 0, -1, -2, -3  # the ways out of a run
RESULT = "__result__"  # the variable that holds what a run returns. Such a name is not mangled in a class
UNBOUND = b"stridewise: unbound"  # given for a variable that has no value yet

_READ_THE_FRAME = frozenset({"locals", "eval", "exec", "breakpoint"})
_READ_BY_NAME = frozenset({"evaluate", "eval", "query", "_getframe", "currentframe"})  # as numexpr and pandas do
_LEFT_TO_PYTHON = ast.Raise, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom
_WORK = ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.AugAssign, ast.Subscript


@dataclass(frozen=True)
class Outlined:
    """The `code` gives a way out, and then the new values of the variables in ``results[way]``."""

    code: types.CodeType
    parameters: tuple[str, ...]
    reads: Names  # the other parameters are only handed back, on some path that does not assign them
    unbound: Names = NONE  # those of the `reads` that must have no value
    results: Results = field(default_factory=dict)
    dead: Names = NONE  # variables that it assigns and nothing reads, whose old values may go
    count: int = 0  # of statements
    lines: range = range(0)


class Outliner:
    """Of one function. Its tree is never changed."""

    def __init__(self, code: types.CodeType, tree: ast.FunctionDef) -> None:
        self.code, self.tree, body = code, tree, tree.body
        self._globals = source.declared(body, ast.Global)
        given = [each.arg for each in source.parameters(tree.args)]
        self._own = frozenset({*given, *source.assigned(body), *code.co_freevars} - self._globals)
        self.variables = tuple(sorted({*self._own, RESULT}))
        self._shared = captured(body) | set(code.co_freevars)  # other code may read these at any moment
        self._kept = self._shared | self._named_in_text() | set(given[:1] if "super" in code.co_names else ())
        self._first = given[:1]
        liveness = Liveness()
        liveness.before(body, Exits())
        self._exits = liveness.exits

    def _named_in_text(self) -> Names:
        """``numexpr.evaluate("a + b")`` finds its variables in the caller's frame."""
        if not _READ_BY_NAME.isdisjoint(self.code.co_names):
            return self._own
        texts = [each for each in self.code.co_consts[1:] if type(each) is str]
        return frozenset(name for text in texts for name in re.findall(r"[@$]\{?(\w+)", text))

    def longest(self, statements: Sequence[ast.stmt], suppresses: bool) -> int:
        """How many of these may be done in one call. `suppresses` says that a `with` may swallow an error."""
        for count, statement in enumerate(statements):
            if isinstance(statement, _LEFT_TO_PYTHON) or not _is_movable(statement):
                return count
            if self.exposed(statement, suppresses):
                # Variables are handed back at the end, so nothing that may raise or read them can come after.
                plain = targets_of(statement) and not reads(targets_of(statement))
                is_last = plain and not any(isinstance(x, ast.NamedExpr) for x in source.in_scope([statement]))
                return count + bool(is_last)
        return len(statements)

    def exposed(self, statement: ast.stmt, suppresses: bool) -> Names:
        """Those of the variables that it assigns which a handler or a closure could look at before a run ends."""
        exits = self._exits[statement]
        seen = self._shared | exits.on_error | (exits.if_suppressed if suppresses else NONE)
        return seen & self._own & source.assigned([statement])

    def reads(self, nodes: Sequence[Any]) -> Names:
        """The variables that these statements, or this expression, may read before they assign them."""
        found = Liveness().before(nodes, Exits()) if isinstance(nodes[0], ast.stmt) else reads(nodes)
        return (found | set(self._first if "super" in found else ())) & self._own

    def statements(self, statements: Sequence[ast.stmt], unbound: Names) -> Outlined | None:
        """Of the variables that they read, the `unbound` have no value. None if one of those might be handed back."""
        assigned, exits = self._own & source.assigned(statements), self._exits[statements[-1]]
        kept = self._kept | exits.on_error | exits.if_suppressed
        ways = {END: exits.after, BREAK: exits.on_break, CONTINUE: exits.on_continue}
        results = {way: tuple(sorted(assigned & (live | kept))) for way, live in ways.items()}
        # At a `return`, only a `finally` can still look, and what it reads is `exposed`.
        results[RETURN] = (RESULT,)
        if unbound and unbound & _handed_through(statements, results):
            return None
        body = [*_with_exits(statements, results), self._line(f"return {END}, {', '.join(results[END])}")]
        needed = self.reads(body)
        dead = binds(target for each in statements for target in targets_of(each)) & assigned - set(results[END])
        code = self._code(body, needed, unbound)
        given, lines = tuple(sorted(needed)), lines_of(statements[0], statements[-1])
        return Outlined(code, given, self.reads(statements), unbound, results, dead, len(statements), lines)

    def expression(self, node: ast.expr) -> Outlined:
        """Its code gives a tuple of one."""
        needed = self.reads([node])
        body: list[ast.stmt] = [placed(ast.Return(ast.Tuple([node], ast.Load())), node)]
        return Outlined(self._code(body, needed, NONE), tuple(sorted(needed)), needed, lines=lines_of(node, node))

    def _line(self, text: str) -> Any:
        """It stands on the line of the `def`, so that none of the user's statements gets the blame for it."""
        return parsed(text, self.tree)

    def _code(self, body: list[ast.stmt], parameters: Names, unbound: Names) -> types.CodeType:
        function = self._line(f"def run({', '.join(sorted(parameters))}): pass")
        first = [f"global {', '.join(sorted(self._globals))}"] * bool(self._globals)
        first += [f"del {name}" for name in sorted(unbound & parameters)]
        function.body = [*map(self._line, first), *(rebuilt(each, self._standing_alone) for each in body)]
        return source.compiled(function, self.code, set(), remember=True)

    def _standing_alone(self, node: ast.AST) -> ast.AST | None:
        match node:
            case ast.Call(ast.Name("super"), [], []) if self._first:
                return parsed(f"super(__class__, {self._first[0]})", node).value  # type: ignore[no-any-return]
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                return parsed("pass", node)  # type: ignore[no-any-return]
        return node if isinstance(node, source.SCOPES) else None


@functools.lru_cache(256)
def outliner_of(code: types.CodeType, filename: str) -> Outliner | None:
    """None if there is no source, or the function would notice hooks. Equal codes may come from two files."""
    tree = source.tree_of(code)
    if tree is None or any(name.startswith("__") and not name.endswith("__") for name in _names(tree)):
        return None  # a class mangles such a name
    if isinstance(tree, ast.Lambda):
        body, args, tree = tree.body, tree.args, parsed("def function(): pass", tree)
        tree.args, tree.body = args, [placed(ast.Return(body), body)]
    for node in ast.walk(tree):
        match node:
            case ast.Name(name) if name in _READ_THE_FRAME:
                return None
            case ast.Call(ast.Name("vars" | "dir"), [], []):
                return None
    return Outliner(code, tree)


def _names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.FunctionDef) and node is not tree:
            yield node.name
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id


def lines_of(first: Any, last: Any) -> range:
    return range(first.lineno, last.end_lineno + 1)


def has_work(nodes: Sequence[ast.AST]) -> bool:
    return any(isinstance(node, _WORK) for node in source.in_scope(nodes))


def _is_movable(statement: ast.stmt) -> bool:
    """A generator can't be suspended from another function, and a deleted variable can't be handed back."""
    names = (node for node in source.in_scope([statement]) if isinstance(node, ast.Name))
    return not (any(isinstance(node.ctx, ast.Del) for node in names) or source.suspends([statement]))


def _handed_through(statements: Sequence[ast.stmt], results: Results) -> Names:
    """The results that some path leaves unassigned."""
    handed = Exits(*(frozenset(results[way]) for way in (END, BREAK, CONTINUE)))
    return Liveness().before([rebuilt(each, _without_reads) for each in statements], handed)


def _without_reads(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Name(_, ast.Load()):
            return ast.Constant(None)
        case ast.AugAssign(target):  # it raises if the variable is unbound
            return ast.Assign([target], ast.Constant(None))
    return None


def _with_exits(statements: Sequence[ast.stmt], results: Results) -> list[ast.stmt]:
    """Each jump out of the statements becomes a `return`."""

    def leave(node: ast.AST, in_loop: bool) -> ast.AST | None:
        if isinstance(node, ast.Return):
            made = parsed(f"return {RETURN}, None", node)
            made.value.elts[1] = node.value or made.value.elts[1]
            return made  # type: ignore[no-any-return]
        if isinstance(node, ast.Break | ast.Continue) and not in_loop:
            way = BREAK if isinstance(node, ast.Break) else CONTINUE
            return parsed(f"return {way}, {', '.join(results[way])}", node)  # type: ignore[no-any-return]
        if isinstance(node, ast.For | ast.While):
            loop = with_parts(node, lambda part: part)
            loop.body, loop.orelse = block(node.body, True), block(node.orelse, in_loop)
            return loop
        return node if isinstance(node, (*source.SCOPES, ast.expr)) else None

    def block(statements: Sequence[ast.stmt], in_loop: bool) -> list[ast.stmt]:
        return [rebuilt(each, functools.partial(leave, in_loop=in_loop)) for each in statements]

    return block(statements, False)


def rebuilt(node: N, replace: Callable[[ast.AST], Any]) -> N:
    """A copy, with what `replace` gives in place of a node. Where it gives None, the node's parts are rebuilt."""
    return replace(node) or with_parts(node, lambda part: rebuilt(part, replace))


def parsed(text: str, at: Any) -> Any:
    """A statement, all on the first line of another."""
    statement = ast.parse(text).body[0]
    for node in ast.walk(statement):
        if hasattr(node, "lineno"):
            vars(node).update(lineno=at.lineno, end_lineno=at.lineno, col_offset=-1, end_col_offset=-1)
    return statement


def placed(node: N, at: ast.AST) -> N:
    return ast.fix_missing_locations(ast.copy_location(node, at))
