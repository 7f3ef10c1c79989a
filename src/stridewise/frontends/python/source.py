"""A function's syntax tree. Source is trusted only if compiling it gives the function's own code object."""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import linecache
import types
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

N = TypeVar("N", bound=ast.AST)
Function: TypeAlias = ast.FunctionDef | ast.Lambda
_FUTURE = __future__.annotations.compiler_flag
SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef
COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp

_made: dict[types.CodeType, Function] = {}  # the trees of functions that we made from others, or that were sent


def tree_of(code: types.CodeType) -> Function | None:
    """A tree of the caller's own. None if there is no source, or if the file has changed since it was imported."""
    found = _made.get(code) or _find(code, code.co_filename, "".join(linecache.getlines(code.co_filename)))
    return found and _copied(found)


def with_parts(node: N, change: Callable[[Any], Any]) -> N:
    """A copy of a node, with what `change` gives for each of its children."""
    made = ast.AST.__new__(type(node))
    vars(made).update(vars(node))
    for name, value in vars(node).items():
        if type(value) is list:
            setattr(made, name, [change(each) if isinstance(each, ast.AST) else each for each in value])
        elif isinstance(value, ast.AST) and name != "ctx":
            setattr(made, name, change(value))
    return made


def children(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, in half the time, and with no `Load` or `Store`."""
    found: list[ast.AST] = []
    for name in node._fields:
        if type(value := getattr(node, name, None)) is list:
            found += [each for each in value if isinstance(each, ast.AST)]
        elif isinstance(value, ast.AST) and name != "ctx":
            found.append(value)
    return found


def _copied(node: N) -> N:
    made: N = with_parts(node, _copied)
    return made


def remember(code: types.CodeType, tree: Function) -> None:
    _made[code] = tree


@functools.lru_cache(256)
def _find(code: types.CodeType, filename: str, text: str) -> Function | None:
    module, flags = _parsed(filename, text), code.co_flags & _FUTURE
    statement = next((each for each in module.body if each.end_lineno and each.end_lineno >= code.co_firstlineno), None)
    if statement is None:
        return None
    # A notebook compiles each statement of a cell alone, and an import elsewhere in a module changes a call's bytecode.
    imports = [each for each in module.body if isinstance(each, ast.Import | ast.ImportFrom)]
    settings = [*imports, statement], [statement], module.body  # the last is seldom needed, and may be long
    if not any(code in _codes(tuple(statements), filename, flags) for statements in settings):
        return None
    near = [each for each in module.body if each is statement or each.lineno == code.co_firstlineno]
    candidates: list[Any] = [node for each in near for node in ast.walk(each) if _is_of(node, code)]
    return max(candidates, key=lambda node: (node.lineno, node.col_offset), default=None)


@functools.lru_cache(16)
def _parsed(filename: str, text: str) -> ast.Module:
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
        return ast.parse(text, filename)
    return ast.Module([], [])


@functools.lru_cache(64)
def _codes(statements: tuple[ast.stmt, ...], filename: str, flags: int) -> frozenset[types.CodeType]:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
        return frozenset(nested(compile(ast.Module([*statements], []), filename, "exec", flags, dont_inherit=True)))
    return frozenset()


def nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from nested(each)


def _is_of(node: ast.AST, code: types.CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
        return (node.name, first) == (code.co_name, code.co_firstlineno)
    if not isinstance(node, ast.Lambda) or (code.co_name, code.co_firstlineno) != ("<lambda>", node.lineno):
        return False
    # Of two lambdas on a line, it is the innermost whose body holds all of the code's instructions.
    body: Any = node.body
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if c is not None and (c, d) != (0, 0)]
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return bool(spans) and all(start <= first and last <= end for first, last in spans)


def compiled(tree: Function, like: types.CodeType, free: set[str], keeps_tree: bool = False) -> types.CodeType:
    """The code of a function that stands where `like` does, and finds the `free` names in its closure.

    Its defaults and decorators are left out. If it `keeps_tree`, `tree_of` will find it.
    """
    bare = copy.copy(tree)
    bare.args = _copied(tree.args)
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
    for each in parameters(bare.args):
        each.annotation = None
    if isinstance(bare, ast.FunctionDef):
        bare.decorator_list, bare.returns, bare.name = [], None, "__made__"
    outer: Any = ast.parse(f"def outer({', '.join(sorted(free))}): pass").body[0]
    outer.body = [bare if isinstance(bare, ast.FunctionDef) else ast.Expr(bare)]
    path = like.co_qualname.split(".")
    classes = [name for name, inner in zip(path, path[1:]) if "<locals>" not in (name, inner) and name.isidentifier()]  # noqa: RUF007
    if classes:  # private names are mangled by the name of the class
        holder: Any = ast.parse(f"class {classes[-1]}: pass").body[0]
        holder.body, outer = [outer], holder
    module = ast.fix_missing_locations(ast.Module([outer], []))
    with warnings.catch_warnings(action="ignore"):
        whole = compile(module, like.co_filename, "exec", like.co_flags & _FUTURE, dont_inherit=True)
    made = next(each for each in nested(whole) if each.co_name in ("__made__", "<lambda>"))
    code: types.CodeType = _requalified(made, made.co_qualname, like.co_qualname).replace(co_name=like.co_name)
    if keeps_tree:
        remember(code, tree)
    return code


def _requalified(x: Any, old: str, new: str) -> Any:
    """Inner functions and classes are named after the outer one, in their `repr` and in errors."""
    if type(x) is types.CodeType:
        constants = tuple(_requalified(each, old, new) for each in x.co_consts)
        return x.replace(co_qualname=_requalified(x.co_qualname, old, new), co_consts=constants)
    return new + x.removeprefix(old) if type(x) is str and x.startswith(old) else x


def parameters(args: ast.arguments) -> list[ast.arg]:
    return [each for each in (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg) if each]


def in_scope(nodes: Any) -> Iterator[ast.AST]:
    """These nodes and all in them, but for the bodies of functions and classes, and a comprehension's own targets."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if type(node) in (ast.Name, ast.Constant):
            continue
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif isinstance(node, (ast.FunctionDef, ast.Lambda)):
            pending += [*node.args.defaults, *filter(None, node.args.kw_defaults), *getattr(node, "decorator_list", ())]
        elif not isinstance(node, SCOPES):
            pending += children(node)


def assigned(nodes: Any) -> set[str]:
    """The names that these statements bind or delete."""
    names: set[str | None] = set()
    for node in in_scope(nodes):
        if isinstance(node, ast.expr):
            names.add(node.id if type(node) is ast.Name and type(node.ctx) is not ast.Load else None)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            names.add(node.rest)
        elif isinstance(node, (*SCOPES, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            names.add(getattr(node, "name", None))
    return {name for name in names if name}


def declared(body: list[ast.stmt], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for node in in_scope(body) if isinstance(node, kind) for name in node.names}


def suspends(nodes: Any) -> bool:
    """Whether this is a generator's or a coroutine's code, whose statements can't be moved into another function."""
    return any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in in_scope(nodes))
