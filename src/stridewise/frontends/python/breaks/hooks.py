"""A copy of a function that offers its work to hooks, and does in its own frame whatever they decline.

Its variables are cells, which a hook can read and assign. ``hooks[k]`` is called at site `k`:

    y = f(a * b)        __done__ = __done__ or hooks[0](cells)      # how many statements it did, or a jump
                        if __done__:
                            __done__ -= 1
                        else:
                            y = hooks[2](f)((hooks[3](cells) or (a * b,))[0])

A loop's hook may leave a path into the middle of a turn in `RESUME`. Each block and each `if` on the way takes a step
from it, in place of starting at the top or of testing.
"""

from __future__ import annotations

import ast
import functools
import io
import threading
import types
from collections.abc import Container, Sequence
from contextlib import _GeneratorContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias

from stridewise.frontends.python import source
from stridewise.frontends.python.breaks import turns
from stridewise.frontends.python.breaks.outline import (
    BREAK,
    CONTINUE,
    ITEMS,
    RESULT,
    RESUME,
    RETURN,
    TURNS,
    Outliner,
    has_work,
    parsed,
    placed,
)
from stridewise.frontends.python.source import with_parts

HOOKS = "__hooks__"
_NEVER_SUPPRESS = io.IOBase, type(threading.Lock()), type(threading.RLock())


@dataclass(frozen=True)
class Run:
    """The rest of a block. Its hook takes the cells, and gives how many statements it has done, or a way out."""

    statements: Sequence[ast.stmt]


@dataclass(frozen=True)
class Value:
    """Its hook takes the cells, and gives the value in a tuple, or else something false."""

    node: ast.expr
    statement: ast.stmt


@dataclass(frozen=True)
class Callee:
    """Its hook takes what is about to be called, and gives what to call instead."""

    statement: ast.stmt


@dataclass(frozen=True)
class Manager:
    """Its hook is shown the manager of a `with`, and gives it back."""


@dataclass(frozen=True)
class Turns:
    """The hook of a `while` stands in for its test, as a `Value`'s does.

    That of a `for` takes the iterable and the cells, and gives what to go over instead.
    """

    loop: turns.Loop


Site: TypeAlias = Run | Value | Turns | Callee | Manager


def with_hooks(outliner: Outliner, closed: Container[int] = ()) -> tuple[types.CodeType, list[Site]]:
    """The code has one more free variable, `HOOKS`. Sites keep their numbers when others are `closed`."""
    writer, tree = _Writer(closed), outliner.tree
    function = parsed("def function(): pass", tree)
    function.args, function.body = tree.args, writer.block(tree.body, False)
    if writer.needs_cells:
        cells = f"__cells__ = (lambda: ({', '.join(outliner.variables)},)).__closure__"
        ours = f"if False: {ITEMS} = {TURNS} = 0"
        function.body[:0] = [parsed(line, tree) for line in (f"{RESULT} = __done__ = 0", f"{RESUME} = []", ours, cells)]
    code = source.compiled(function, outliner.code, {*outliner.code.co_freevars, HOOKS})
    return _sharing(code, {_place(each): each for each in source.nested(outliner.code)}), writer.sites


def _sharing(code: types.CodeType, originals: dict[object, types.CodeType]) -> types.CodeType:
    """Inner functions keep their very code, by which guards and hooks know them."""
    inner = (
        originals.get(_place(x)) or _sharing(x, originals) if type(x) is types.CodeType else x for x in code.co_consts
    )
    return code.replace(co_consts=tuple(inner))


def _place(code: types.CodeType) -> object:
    """Its bytecode would not do: ``np.sum(x)`` has other instructions in a module that imports `np`."""
    ends = [(line or 0, column or 0) for _, line, _, column in code.co_positions()]
    has_columns = any(column for _, column in ends)
    return (code.co_qualname, code.co_firstlineno, code.co_freevars, max(ends)) if has_columns else code


class _Writer:
    def __init__(self, closed: Container[int]) -> None:
        self.sites: list[Site] = []
        self.needs_cells = False
        self._closed = closed

    def _hook(self, site: Site) -> str | None:
        self.sites.append(site)
        if len(self.sites) - 1 in self._closed:
            return None
        self.needs_cells |= isinstance(site, Run | Value | Turns)
        return f"{HOOKS}[{len(self.sites) - 1}]"

    def block(self, statements: list[ast.stmt], in_loop: bool, resumes: bool = False) -> list[ast.stmt]:
        """If it `resumes`, a path may lead into it."""
        resumes &= bool(statements)
        made: list[ast.stmt] = [parsed(f"if {RESUME}: __done__ = {RESUME}.pop()", statements[0])] if resumes else []
        may_be_done = resumes
        last = max((number for number, each in enumerate(statements) if has_work([each])), default=-1)
        for number, statement in enumerate(statements):
            hook = self._hook(Run(statements[number:])) if number <= last else None
            own = self._statement(statement, in_loop, resumes)
            if hook:
                hook = f"not {RESUME} and {hook}" if resumes else hook
                made.append(parsed(f"__done__ = __done__ or {hook}(__cells__)", statement))
                made += _jumps(statements[number:], in_loop)
            if may_be_done := may_be_done or bool(hook):
                made.append(skip := parsed("if __done__: __done__ -= 1", statement))
                skip.orelse = [own]
            else:
                made.append(own)
        return made

    def _statement(self, statement: ast.stmt, in_loop: bool, resumes: bool) -> Any:
        if isinstance(statement, source.SCOPES):
            return statement
        if isinstance(statement, ast.For | ast.While):
            return self._loop(statement, in_loop)
        made = self._part(statement, statement, in_loop, resumes := resumes and isinstance(statement, ast.If))
        if resumes:
            either = parsed(f"{RESUME}.pop() if {RESUME} else None", statement).value
            either.orelse, made.test = made.test, either
        return made

    def _loop(self, loop: turns.Loop, in_loop: bool) -> Any:
        hook = self._hook(Turns(loop))
        made = self._part(loop, loop, in_loop, bool(hook))
        if not hook:
            return made
        made.body[1:1] = _jumps(loop.body, False)
        if isinstance(loop, ast.While):
            made.test = _either(hook, made.test)
            return made
        start = made.body[0]  # a turn that is resumed has its item already
        start.orelse = [placed(ast.Assign([made.target], parsed("__item__", loop).value), loop)]
        made.target = parsed("__item__ = 0", loop).targets[0]
        made.iter = _through(hook, made.iter)
        made.iter.args.append(parsed("__cells__", loop).value)
        return made

    def _part(self, node: Any, statement: ast.stmt, in_loop: bool, resumes: bool = False) -> Any:
        """A statement, or a clause of one."""
        made = with_parts(node, lambda part: part)
        for name, value in ast.iter_fields(node):
            if name in ("body", "orelse", "finalbody"):
                is_turn = name == "body" and isinstance(node, ast.For | ast.While)
                setattr(
                    made, name, self.block(value, in_loop or is_turn, resumes and (is_turn or isinstance(node, ast.If)))
                )
            elif name in ("handlers", "cases", "items"):
                may_jump = in_loop and not isinstance(node, ast.TryStar)
                setattr(made, name, [self._part(each, statement, may_jump) for each in value])
            elif isinstance(value, ast.expr) and name != "annotation":
                setattr(made, name, self._expression(value, statement, not isinstance(node, ast.Expr)))
        if isinstance(node, ast.withitem):
            made.context_expr = _through(self._hook(Manager()), made.context_expr)
        return made

    def _expression(self, node: Any, statement: ast.stmt, is_used: bool, has_cells: bool = True) -> Any:
        """A comprehension's own variables are not in the cells."""
        if isinstance(node, ast.Lambda):
            return node
        hook = self._hook(Value(node, statement)) if has_cells and is_used and _is_value(node) else None
        has_cells &= not isinstance(node, source.COMPREHENSIONS)
        made = with_parts(node, lambda part: self._expression(part, statement, True, has_cells))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") != "super":
            made.func = _through(self._hook(Callee(statement)), made.func)
        return _either(hook, made) if hook else made


def _either(hook: str, node: ast.expr) -> Any:
    either = parsed(f"({hook}(__cells__) or (None,))[0]", node).value
    either.value.values[1].elts = [node]
    return ast.copy_location(either, node)


def _through(hook: str | None, node: ast.expr) -> Any:
    return placed(ast.Call(parsed(hook, node).value, [node], []), node) if hook else node


def _is_value(node: ast.AST) -> bool:
    is_operation = isinstance(node, ast.BinOp | ast.Call) or (isinstance(node, ast.Compare) and len(node.ops) == 1)
    return is_operation and not source.suspends([node]) and not source.assigned([node])


def _jumps(statements: Sequence[ast.stmt], in_loop: bool) -> list[ast.stmt]:
    """What takes the way out that a hook has given, for each kind of jump among the statements."""
    kinds = set(map(type, source.in_scope(statements)))
    ways: list[tuple[type, int, str]] = [(ast.Return, RETURN, f"return {RESULT}")]
    ways += [(ast.Break, BREAK, "break"), (ast.Continue, CONTINUE, "continue")] * in_loop
    lines = [f"if __done__ == {way}: __done__ = 0; {jump}" for kind, way, jump in ways if kind in kinds]
    return [parsed(line, statements[0]) for line in lines]


def may_suppress(manager: Any) -> bool:
    """Whether the program might go on after a `with` whose body has raised."""
    if type(manager) is _GeneratorContextManager:
        code = getattr(manager.gen, "gi_code", None)
    else:
        code = getattr(getattr(type(manager), "__exit__", None), "__code__", None)
    return _swallows(code) if code else not issubclass(type(manager), _NEVER_SUPPRESS)


@functools.lru_cache(256)
def _swallows(code: types.CodeType) -> bool:
    """An `__exit__` does so by what it returns, and a generator by catching the error."""
    tree = source.tree_of(code)
    if not isinstance(tree, ast.FunctionDef):
        return True
    catches = source.suspends(tree.body)
    for node in source.in_scope(tree.body):
        if catches and isinstance(node, ast.Return | ast.ExceptHandler | ast.With | ast.YieldFrom | ast.Break):
            return True
        if isinstance(node, ast.Return) and node.value and getattr(node.value, "value", True) not in (None, False):
            return True
    return False
