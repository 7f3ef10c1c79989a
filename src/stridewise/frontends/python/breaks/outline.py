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
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from stridewise.frontends.python import source
from stridewise.frontends.python.liveness import NONE, Exits, Liveness, Names, binds, captured, reads, targets_of
from stridewise.frontends.python.source import with_parts
from stridewise.frontends.python.values import ABSENT

N = TypeVar("N", bound=ast.AST)
Results: TypeAlias = Mapping[int, Names]

END, BREAK, CONTINUE, RETURN = 0, -1, -2, -3  # the ways out of a run. The exits of a loop count from 1
# Variables of our own. Such names are not mangled in a class.
RESULT = "__result__"  # what a run returns
ITEMS, TURNS = "__items__", "__turns__"  # what a loop's piece goes over, and how many turns it has begun
RESUME = "__resume__"  # the way to the statement at which Python takes over from a loop's piece

_READ_THE_FRAME = frozenset({"locals", "eval", "exec", "breakpoint"})
_READ_BY_NAME = frozenset({"evaluate", "eval", "query", "_getframe", "currentframe"})  # as numexpr and pandas do
_LEFT_TO_PYTHON = ast.Raise, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom
_WORK = ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.AugAssign, ast.Subscript


class Exit(ast.Raise):
    """Where a loop's piece hands over to Python."""

    way: int


@dataclass(frozen=True)
class Outlined:
    """The `code` gives a way out, and then the new value of each of the `results`, or `ABSENT`."""

    code: types.CodeType
    parameters: tuple[str, ...]
    reads: Names  # the other parameters are only handed back, on some path that does not assign them
    unbound: Names = NONE  # those of the `reads` that must have no value
    results: tuple[str, ...] = ()
    dead: Names = NONE  # variables that it assigns and nothing reads, whose old values may go
    count: int = 0  # of statements
    lines: range = range(0)
    entry: types.CodeType | None = None  # if the code has a closure: of a function that is given it last, and calls it


class Outliner:
    """Of one function. Its tree is never changed."""

    def __init__(self, code: types.CodeType, tree: ast.FunctionDef) -> None:
        self.code, self.tree, body = code, tree, tree.body
        self._globals = source.declared(body, ast.Global)
        given = [each.arg for each in source.parameters(tree.args)]
        self._own = frozenset({*given, *source.assigned(body), *code.co_freevars, ITEMS, TURNS} - self._globals)
        self.variables = tuple(sorted({*self._own, RESULT, RESUME}))
        self._shared = captured(body) | set(code.co_freevars)  # other code may read these at any moment
        self._kept = self._shared | self._named_in_text() | set(given[:1] if "super" in code.co_names else ())
        self._first = given[:1]
        rebound = (name for each in ast.walk(tree) if isinstance(each, ast.Nonlocal) for name in each.names)
        self._volatile = frozenset({*rebound, *code.co_freevars} - {"__class__"})  # other code may assign these
        liveness = Liveness()
        liveness.before(body, Exits())
        self._exits = liveness.exits

    def _named_in_text(self) -> Names:
        """``numexpr.evaluate("a + b")`` finds its variables in the caller's frame."""
        if not _READ_BY_NAME.isdisjoint(self.code.co_names):
            return self._own
        texts = [each for each in self.code.co_consts[1:] if type(each) is str]
        return frozenset(name for text in texts for name in re.findall(r"[@$]\{?(\w+)", text))

    def may_vary(self, loop: ast.For) -> bool:
        """Whether a loop round this one assigns to a variable that its count comes from."""
        loops = (x for x in source.in_scope(self.tree.body) if isinstance(x, ast.For | ast.While) and x is not loop)
        return bool(reads([loop.iter]) & source.assigned([x for x in loops if loop in source.in_scope([x])]))

    def longest(self, statements: Sequence[ast.stmt], suppresses: bool) -> int:
        """How many of these may be done in one call. `suppresses` says that a `with` may swallow an error."""
        for count, statement in enumerate(statements):
            if not is_movable(statement):
                return count
            if self.exposed(statement, suppresses):
                # Variables are handed back at the end, so nothing that may raise or read them can come after.
                plain = targets_of(statement) and not reads(targets_of(statement))
                is_last = plain and not any(isinstance(x, ast.NamedExpr) for x in source.in_scope([statement]))
                return count + bool(is_last)
        return len(statements)

    def exposed(self, statement: ast.stmt, suppresses: bool, done: ast.stmt | None = None) -> Names:
        """Those of the variables that it assigns which a handler could look at before a run ends.

        If only a part of it is `done`, only that counts.
        """
        exits = self._exits[statement]
        seen = exits.on_error | (exits.if_suppressed if suppresses else NONE)
        return seen & self._own & source.assigned([done or statement])

    def reads(self, nodes: Sequence[Any]) -> Names:
        """The variables that these statements, or this expression, may read before they assign them."""
        found = Liveness().before(nodes, Exits()) if isinstance(nodes[0], ast.stmt) else reads(nodes)
        return (found | set(self._first if "super" in found else ())) & self._own

    def statements(self, statements: Sequence[ast.stmt], unbound: Names) -> Outlined | None:
        """Of the variables that they read, the `unbound` have no value. None if one of those might be handed back."""
        exits = self._exits[statements[-1]]
        ways = {END: exits.after}
        for jump in jumps_out_of(statements):
            ways |= {BREAK: exits.on_break} if isinstance(jump, ast.Break) else {CONTINUE: exits.on_continue}
        made = self._outlined(statements, ways, exits, unbound)
        assigned = binds(target for each in statements for target in targets_of(each)) & self._own
        dead = assigned - exits.after - self._kept - exits.on_error - exits.if_suppressed
        return made and replace(made, dead=dead, count=len(statements))

    def loop(
        self, loop: ast.For | ast.While, turns: Sequence[ast.stmt], exits: Sequence[ast.stmt], unbound: Names
    ) -> Outlined | None:
        """Of the statements that do some of a loop's `turns`, in which an `Exit` stands for each of the `exits`."""
        ways = {END: Liveness().before([loop], self._exits[loop]), RETURN: NONE}  # END is at the top of the loop
        ways |= {way: Liveness().before([x], self._exits[x]) for way, x in enumerate(exits, 1)}
        return self._outlined(turns, {way: live | {TURNS} for way, live in ways.items()}, self._exits[loop], unbound)

    def _outlined(self, statements: Sequence[ast.stmt], ways: Results, exits: Exits, unbound: Names) -> Outlined | None:
        """Every way out gives a tuple of the same variables, so that the paths of a compiled branch can meet."""
        free = self.free(statements)
        assigned = (self._own & source.assigned(statements)) - free
        kept = self._kept | exits.on_error | exits.if_suppressed
        # At a `return`, only a `finally` can still look, and what it reads is `exposed`.
        handed = {RETURN: NONE} | {way: assigned & (live | kept) for way, live in ways.items()}
        results = (*sorted(NONE.union(*handed.values())), RESULT)

        def way_out(way: int, value: ast.expr | None, at: ast.AST) -> ast.stmt:
            made = parsed(f"return {way}, {', '.join(results)}", at)
            items = made.value.elts
            for place, name in enumerate(results, 1):
                items[place].is_handed_back = True  # and not read, so it may be absent
                if name not in handed[way]:
                    items[place] = placed(ast.Constant(ABSENT), items[0])
            items[-1] = value or items[-1]
            return made  # type: ignore[no-any-return]

        def finished(block: Sequence[ast.stmt]) -> list[ast.stmt]:
            return [*_with_exits(block, way_out), way_out(END, None, self.tree)]

        if unbound and unbound & self.reads(finished([rebuilt(each, _without_reads) for each in statements])):
            return None
        needed = self.reads(body := finished(statements))
        if isinstance(loop := body[0], ast.For) and TURNS in assigned:  # which is sure to have a turn
            needed &= Liveness().before(loop.body, Exits(needed, on_continue=needed))
        made = self._function(body, needed - free, free, unbound, lines_of(statements[0], statements[-1]))
        return replace(made, reads=self.reads(statements) - free, results=results)

    def free(self, nodes: Sequence[ast.AST]) -> Names:
        """The variables that stay in their cells, since both these and a function that they call may use them."""
        return self._own & ((self._shared & source.assigned(nodes)) | (self._volatile & reads(nodes)))

    def expression(self, node: ast.expr) -> Outlined:
        """Its code gives a tuple of one."""
        free = self.free([node])
        body: list[ast.stmt] = [placed(ast.Return(ast.Tuple([node], ast.Load())), node)]
        return self._function(body, self.reads([node]) - free, free, NONE, lines_of(node, node))

    def _line(self, text: str) -> Any:
        """It stands on the line of the `def`, so that none of the user's statements gets the blame for it."""
        return parsed(text, self.tree)

    def _function(self, body: list[ast.stmt], parameters: Names, free: Names, unbound: Names, lines: range) -> Outlined:
        given = "".join(f"{name}, " for name in sorted(parameters))
        function = self._line(f"def run({given}): pass")
        first = [f"global {', '.join(sorted(self._globals))}"] * bool(self._globals)
        first += [f"nonlocal {name}" for name in sorted(free)]
        first += [f"del {name}" for name in sorted(unbound & parameters)]
        function.body = [*map(self._line, first), *(rebuilt(each, self._standing_alone) for each in body)]
        code, entry = source.compiled(function, self.code, set(free), keeps_tree=True), None
        if free:
            code = code.replace(co_qualname=f"{code.co_qualname}.<locals>.{code.co_name}")  # it is new in each call
            entry = source.compiled(self._line(f"def run({given}__run__): return __run__({given})"), self.code, set())
        return Outlined(code, tuple(sorted(parameters)), parameters, unbound, lines=lines, entry=entry)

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


def is_movable(statement: ast.stmt) -> bool:
    """A generator can't be suspended from another function, and a deleted variable can't be handed back."""
    names = (node for node in source.in_scope([statement]) if isinstance(node, ast.Name))
    deletes = any(isinstance(node.ctx, ast.Del) for node in names)
    return not (isinstance(statement, _LEFT_TO_PYTHON) or deletes or source.suspends([statement]))


def jumps_out_of(nodes: Iterable[ast.AST]) -> Iterator[ast.Break | ast.Continue]:
    for node in nodes:
        if isinstance(node, ast.Break | ast.Continue):
            yield node
        elif not isinstance(node, (*source.SCOPES, ast.expr)):
            yield from jumps_out_of(
                node.orelse if isinstance(node, ast.For | ast.While) else ast.iter_child_nodes(node)
            )


def _without_reads(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Name(_, ast.Load()):
            return ast.Constant(None)
        case ast.AugAssign(target):  # it raises if the variable is unbound
            return ast.Assign([target], ast.Constant(None))
    return None


def _with_exits(statements: Sequence[ast.stmt], way_out: Callable[[int, Any, ast.AST], ast.stmt]) -> list[ast.stmt]:
    """Each jump out of the statements becomes a `return`."""

    def leave(node: ast.AST, in_loop: bool) -> ast.AST | None:
        if isinstance(node, ast.Return):
            return way_out(RETURN, node.value or placed(ast.Constant(None), node), node)
        if isinstance(node, Exit):
            return way_out(node.way, None, node)
        if isinstance(node, ast.Break | ast.Continue) and not in_loop:
            return way_out(BREAK if isinstance(node, ast.Break) else CONTINUE, None, node)
        if isinstance(node, ast.For | ast.While):
            loop = with_parts(node, lambda part: part)
            loop.body, loop.orelse = block(node.body, True), block(node.orelse, in_loop)
            return loop
        return node if isinstance(node, (*source.SCOPES, ast.expr)) else None

    def block(statements: Sequence[ast.stmt], in_loop: bool) -> list[ast.stmt]:
        return [rebuilt(each, functools.partial(leave, in_loop=in_loop)) for each in statements]

    return block(statements, False)


def rebuilt(node: N, change: Callable[[ast.AST], Any]) -> N:
    """A copy, with what `change` gives in place of a node. Where it gives None, the node's parts are rebuilt."""
    return change(node) or with_parts(node, lambda part: rebuilt(part, change))


def parsed(text: str, at: Any) -> Any:
    """A statement, all on the first line of another."""
    statement = ast.parse(text).body[0]
    for node in ast.walk(statement):
        if hasattr(node, "lineno"):
            vars(node).update(lineno=at.lineno, end_lineno=at.lineno, col_offset=-1, end_col_offset=-1)
    return statement


def placed(node: N, at: ast.AST) -> N:
    return ast.fix_missing_locations(ast.copy_location(node, at))
