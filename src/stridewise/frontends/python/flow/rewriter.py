"""Rewrites a function's loops and branches as calls of a `Flow`.

Each block of statements becomes a closure, which returns None or the jump that ended it:

    for i in range(n):              def block(item):
        if x[i] < 0:                    nonlocal i
            break                       ...
                                    if jump := flow.for_(site, range(n), block, ...):
                                        return jump
"""

from __future__ import annotations

import ast
import copy
import functools
import itertools
import types
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from stridewise.frontends.python import source
from stridewise.frontends.python.flow.indexed import METHODS
from stridewise.frontends.python.identity import CallsForIs
from stridewise.frontends.python.liveness import Exits, Liveness, Names, captured

FLOW = ".flow"  # a global. No program can have one by this name
_MESSAGES = frozenset({"print", "warn", "warning", "error", "info", "debug", "write", "exit"})
_CONSUMERS = frozenset({"sum", "any", "all", "min", "max", "list", "sorted"})  # which use up a generator at once
_CONTAINERS = frozenset({"defaultdict", "deque", "dict", "set"})


@functools.lru_cache(256)
def rewritten(code: types.CodeType, filename: str) -> types.CodeType | None:
    """None if there is no source. Equal codes may come from two files."""
    if (tree := source.tree_of(code)) is None:
        return None
    return source.compiled(_Rewriter(filename).visit(CallsForIs().visit(tree)), code, set(code.co_freevars))


def _name(name: str, ctx: ast.expr_context | None = None) -> ast.Name:
    return ast.Name(name, ctx or ast.Load())


def _flow(method: str, *args: Any) -> ast.Call:
    values: Any = [x if isinstance(x, ast.AST) else ast.Constant(x) for x in args]
    return ast.Call(ast.Attribute(_name(FLOW), method, ast.Load()), values, [])


def _lambda(body: ast.expr, *names: str) -> ast.expr:
    arguments = ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])
    return ast.copy_location(ast.Lambda(arguments, body), body)


def _pattern(target: ast.expr) -> Any:
    """``a, (b, c)`` gives ``(None, (None, None))``."""
    is_fixed = isinstance(target, ast.Tuple | ast.List) and ast.Starred not in map(type, target.elts)
    return tuple(map(_pattern, target.elts)) if is_fixed else None  # type: ignore[attr-defined]


def _for(target: ast.expr, value: ast.expr) -> ast.expr:
    """A value, on its way to a target."""
    return _flow("unpacked", value, pattern) if (pattern := _pattern(target)) else value


def _turn(loop: ast.comprehension, body: ast.expr) -> ast.expr:
    """A function that binds the loop's targets to its argument, and gives the body."""
    once = ast.comprehension(loop.target, ast.Tuple([_for(loop.target, _name("__item__"))], ast.Load()), [], 0)
    value = ast.Subscript(ast.ListComp(body, [once]), ast.Constant(0), ast.Load())
    return _lambda(ast.copy_location(value, loop.iter), "__item__")


def _is_movable(*nodes: ast.AST) -> bool:
    """Whether these expressions mean the same inside a lambda."""
    return not source.suspends(nodes) and not source.assigned(nodes)


def _is_consumed(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name), [ast.GeneratorExp()], []):
            return name in _CONSUMERS
    return False


def _is_eager(node: Any) -> bool:
    """Whether nothing in a comprehension may read its targets after their turn."""
    inside = [each for child in ast.iter_child_nodes(node) for each in ast.walk(child)]
    lazy = sum(isinstance(each, ast.Lambda | ast.GeneratorExp) - _is_consumed(each) for each in inside)
    return not lazy and _is_movable(node) and not any(each.is_async for each in node.generators)


def _tested(function: ast.AST) -> Iterator[str]:
    for node in ast.walk(function):
        match node:
            case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
                yield name
            case ast.If(ast.Name(name)) | ast.UnaryOp(ast.Not(), ast.Name(name)):
                yield name


@dataclass
class _Function:
    """The function that is being rewritten."""

    is_split: bool = False  # whether its blocks become closures
    globals: set[str] = field(default_factory=set)
    first: str | None = None  # its first parameter, which `super()` means
    tested: Collection[str] = ()  # its own variables that it compares with None, or branches on
    liveness: Liveness = field(default_factory=Liveness)
    catches: bool = False  # whether the current statement is in a `try` that has handlers


class _Rewriter(ast.NodeTransformer):
    def __init__(self, filename: str) -> None:
        self._filename, self._function, self._numbers = filename, _Function(), itertools.count()

    def visit(self, node: Any) -> Any:
        result = super().visit(node)
        for each in result if isinstance(result, list) else [result]:
            if each is not node:
                ast.copy_location(each, node)
                if isinstance(each, ast.If):  # a call of a method is on its last line, which must be the header's
                    each.end_lineno, each.end_col_offset = each.lineno, each.col_offset
        return result

    def _site(self, node: Any) -> tuple[str, int, int]:
        return self._filename, node.lineno, node.col_offset

    # Functions and blocks

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.args, node.decorator_list = self.visit(node.args), [*map(self.visit, node.decorator_list)]
        outer, given = self._function, [each.arg for each in source.parameters(node.args)]
        globals_, free = (source.declared(node.body, kind) for kind in (ast.Global, ast.Nonlocal))
        own = source.assigned(node.body) - globals_ - free
        self._function = _Function(not source.suspends(node.body), globals_, next(iter(given), None))
        if self._function.is_split:
            self._function.liveness.before(node.body, Exits())
            private = tuple(sorted({*own, *given} - captured(node.body)))
            self._function.tested = own.intersection(_tested(node))
            # The blocks share these names, so the function must have them, unbound.
            names = [ast.Delete([_name(name, ast.Del())]) for name in sorted(own)]
            unbound, body = ast.If(ast.Constant(False), [*names, ast.Pass()], []), self._block(node.body)
            node.body = [unbound, body, ast.Return(_flow("call", _name(body.name), private))]
        else:
            node.body = self._statements(node.body)
        self._function = outer
        return node

    def _untouched(self, node: ast.AST) -> ast.AST:
        outer, self._function = self._function, _Function()
        self.generic_visit(node)
        self._function = outer
        return node

    visit_ClassDef = visit_AsyncFunctionDef = _untouched

    def _statements(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        results = map(self.visit, statements)
        return [each for result in results for each in (result if isinstance(result, list) else [result])]

    def _block(self, statements: list[ast.stmt], *given: str) -> Any:
        if not statements:
            return None
        globals_ = sorted(self._function.globals)
        shared = sorted(source.assigned(statements).difference(globals_))
        block: Any = ast.parse(f"def __block{next(self._numbers)}__({', '.join(given)}): pass").body[0]
        declared = [kind(names) for kind, names in ((ast.Global, globals_), (ast.Nonlocal, shared)) if names]
        block.body = [*declared, *self._statements(statements)]
        for each in (block, *block.args.args):
            ast.copy_location(each, statements[0])
        return block

    def _run(self, method: str, *args: Any) -> list[ast.stmt]:
        """Define the blocks among the `args`, call the method, and pass on a jump."""
        blocks: Any = [x for x in args if isinstance(x, ast.FunctionDef)]
        call = _flow(method, *(_name(x.name) if x in blocks else x for x in args))
        return [
            *blocks,
            ast.If(ast.NamedExpr(_name("__jump__", ast.Store()), call), [ast.Return(_name("__jump__"))], []),
        ]

    def _live_after(self, node: ast.stmt) -> Any:
        """None, for all, if it is a statement of our own making."""
        exits = self._function.liveness.exits.get(node)
        return exits and self._listed(exits.after, exits)

    @staticmethod
    def _listed(names: Names, exits: Exits) -> tuple[str, ...]:
        return tuple(sorted(names | exits.on_error | exits.if_suppressed))

    # Statements

    def visit_If(self, node: ast.If) -> Any:
        if not self._function.is_split:
            return self.generic_visit(node)
        return self._run(
            "if_", self._truth(node.test), *map(self._block, (node.body, node.orelse)), self._live_after(node)
        )

    def _loop(self, node: ast.For | ast.While) -> Any:
        if not self._function.is_split:
            return self.generic_visit(node)
        exits = self._function.liveness.exits
        before_else = self._listed(Liveness().before(node.orelse, exits[node]), exits[node])
        facts = (
            tuple(sorted(source.assigned([node]))),
            self._live_after(node.body[-1]),
            before_else,
            self._live_after(node),
        )
        if isinstance(node, ast.For):
            bind = ast.copy_location(ast.Assign([node.target], _name("__item__")), node)
            iterable, body = self.visit(node.iter), self._block([bind, *node.body], "__item__")
            return self._run("for_", self._site(node), iterable, body, self._block(node.orelse), *facts)
        leave = ast.copy_location(ast.Return(_name("__leave__")), node)
        test = ast.copy_location(ast.If(node.test, [], [leave]), node)
        return self._run("while_", self._site(node), self._block([test, *node.body]), self._block(node.orelse), *facts)

    visit_For = visit_While = _loop

    def _jump(self, node: ast.Break | ast.Continue) -> Any:
        return ast.Return(_flow("jump", type(node).__name__.lower())) if self._function.is_split else node

    visit_Break = visit_Continue = _jump

    def visit_Return(self, node: ast.Return) -> Any:
        if not self._function.is_split:
            return self.generic_visit(node)
        if getattr(node.value, "id", "") == "__leave__":  # a `while` ends, and its `else` runs
            return ast.Return(_flow("jump", "leave"))
        return ast.Return(_flow("jump", "return", node.value and self._or_none(node.value)))

    def visit_Raise(self, node: ast.Raise | ast.Assert) -> Any:
        self.generic_visit(node)
        return [*self._run("raising"), node] if self._function.is_split and not self._function.catches else node

    def visit_Expr(self, node: ast.Expr) -> Any:
        callee = getattr(node.value, "func", None)
        tells = getattr(callee, "attr", getattr(callee, "id", "")) in _MESSAGES and self._function.is_split
        self.generic_visit(node)
        return [*self._run("telling"), node] if tells else node

    def visit_Assert(self, node: ast.Assert) -> Any:
        if not self._function.is_split or not __debug__:
            return self.generic_visit(node)
        if isinstance(node.test, ast.Constant):
            return node if node.test.value else self.visit_Raise(node)
        failure = ast.copy_location(ast.Assert(ast.Constant(False), node.msg), node)
        return self.visit(ast.copy_location(ast.If(node.test, [], [failure]), node))

    def _declaration(self, node: ast.Global | ast.Nonlocal) -> ast.AST:
        return ast.Pass() if self._function.is_split else node

    visit_Global = visit_Nonlocal = _declaration

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if not self._function.is_split:
            return self.generic_visit(node)
        return self.visit(ast.copy_location(ast.Assign([node.target], node.value), node)) if node.value else ast.Pass()

    def visit_Assign(self, node: ast.Assign) -> Any:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call()) if name in self._function.tested:
                node.value = self._or_none(node.value)
                return node
        self.generic_visit(node)
        if len(node.targets) == 1:
            node.value = ast.copy_location(_for(node.targets[0], node.value), node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return node
        return [ast.Assign([node.target], _flow("read", _name(node.target.id))), node]

    def visit_Delete(self, node: ast.Delete) -> Any:
        names = [_flow("unless_none", _name(each.id)) for each in node.targets if isinstance(each, ast.Name)]
        return [*map(ast.Expr, names), self.generic_visit(node)]

    def visit_With(self, node: ast.With) -> Any:
        managers = [getattr(item.context_expr, "func", None) for item in node.items]
        self.generic_visit(node)
        if any(getattr(each, "attr", getattr(each, "id", "")) != "errstate" for each in managers):
            node.items.append(ast.withitem(_flow("cleanup")))
        return node

    def _try(self, node: ast.Try | ast.TryStar) -> Any:
        outer, self._function.catches = self._function.catches, self._function.catches or bool(node.handlers)
        body, node.body = self._statements(node.body), []
        self._function.catches = outer
        self.generic_visit(node)
        node.body = body
        if not node.finalbody:
            return node
        rest: Any = [type(node)(node.body, node.handlers, node.orelse, [])] if node.handlers else node.body
        return ast.Try([ast.With([ast.withitem(_flow("cleanup"))], rest)], [], [], node.finalbody)

    visit_Try = visit_TryStar = _try

    def visit_match_case(self, node: ast.match_case) -> Any:
        node.guard, node.body = node.guard and self.visit(node.guard), self._statements(node.body)
        return node  # a pattern must keep its plain names

    # Expressions

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return _flow("read", node) if isinstance(node.ctx, ast.Load) and not hasattr(node, "is_handed_back") else node

    def _or_none(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Name):
            return _flow("unless_none", node)
        if (made := self.visit(node)) is node and isinstance(node, ast.Call):
            node.func = ast.copy_location(_flow("or_none", node.func), node.func)
        return made  # type: ignore[no-any-return]

    def _truth(self, node: ast.expr) -> ast.expr:
        """For where only its truth is wanted, so that ``x[i] and n`` is a bool and not one of two types."""
        if isinstance(node, ast.BoolOp) and _is_movable(node):
            return self._joined(node, self._truth)
        return ast.copy_location(_flow("truth", self._or_none(node)), node)

    def _joined(self, node: ast.BoolOp, visit: Any) -> ast.expr:
        first, *rest = node.values
        others = visit(ast.copy_location(ast.BoolOp(node.op, rest), node) if rest[1:] else rest[0])
        return ast.copy_location(_flow(f"{type(node.op).__name__.lower()}_", visit(first), _lambda(others)), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return self._joined(node, self.visit) if _is_movable(node) else self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return _flow("not_", self._truth(node.operand)) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _is_movable(node.body, node.orelse):
            return self.generic_visit(node)
        return _flow("choose", self._truth(node.test), _lambda(self.visit(node.body)), _lambda(self.visit(node.orelse)))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot() as relation], [ast.Constant(None)]):
                found = _flow("is_none", self._or_none(left))
            case ast.Compare(left, [ast.In() | ast.NotIn() as relation], [right]):
                found = _flow("contains", self.visit(left), self.visit(right))
            case ast.Compare(left, [_, _, *_], [second, *rest]) if _is_movable(*rest):
                links = (
                    _lambda(ast.copy_location(ast.Compare(_name("a"), [op], [_name("b")]), node), "a", "b")
                    for op in node.ops
                )
                later = (_lambda(self.visit(each)) for each in rest)
                return _flow("compare", ast.Tuple([*links], ast.Load()), self.visit(left), self.visit(second), *later)
            case ast.Compare(left, [relation], [right]) if ast.Constant not in (type(left), type(right)):
                self.generic_visit(node)
                node.left = node.left if isinstance(relation, ast.Is | ast.IsNot) else _flow("comparand", node.left)
                return node
            case _:
                return self.generic_visit(node)
        return _flow("not_", found) if isinstance(relation, ast.IsNot | ast.NotIn) else found

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        node.value = ast.copy_location(_flow("indexed", node.value), node.value)
        return node

    def visit_List(self, node: ast.List) -> ast.AST:
        self.generic_visit(node)
        return _flow("list", self._site(node), node) if isinstance(node.ctx, ast.Load) else node

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        """Options and records, whose keys are strings, stay as they are."""
        self.generic_visit(node)
        if any(key is None or isinstance(getattr(key, "value", None), str) for key in node.keys):
            return node
        pairs: Any = [ast.Tuple(list(pair), ast.Load()) for pair in zip(node.keys, node.values)]  # type: ignore[arg-type]
        return _flow("display", self._site(node), False, ast.Tuple(pairs, ast.Load()))

    def visit_Set(self, node: ast.Set) -> ast.AST:
        """CPython copies three constants or more from a frozenset, which may give another order than adding them."""
        if len(node.elts) > 2 or any(isinstance(item, ast.Starred) for item in node.elts):
            return self.generic_visit(node)
        return _flow("display", self._site(node), True, self.visit(ast.Tuple(node.elts, ast.Load())))

    def _table(self, node: ast.SetComp | ast.DictComp) -> ast.AST:
        if not _is_eager(node):
            return self.generic_visit(node)
        item = node.elt if isinstance(node, ast.SetComp) else ast.Tuple([node.key, node.value], ast.Load())
        producer = self._producer(ast.ListComp(ast.copy_location(item, node), node.generators))
        return _flow("table", self._site(node), isinstance(node, ast.SetComp), producer)

    visit_SetComp = visit_DictComp = _table

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        match node:
            case ast.BinOp(ast.List([item]), ast.Mult(), count) if not isinstance(item, ast.Starred):
                return _flow("repeated", self._site(node), self.visit(item), self.visit(count))
        return self.generic_visit(node)

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        return _flow("collect", self._site(node), self._producer(node)) if _is_eager(node) else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _is_consumed(node) and _is_eager(node.args[0]):
            return _flow("consume", self._site(node), self.visit(node.func), self._producer(node.args[0]))
        match node:
            case ast.Call(ast.Attribute(owner, "extend"), [ast.GeneratorExp() as items], []) if _is_eager(items):
                plain: Any = copy.deepcopy(node)
                plain.func.value = _name("__items__")
                self.generic_visit(plain)
                return _flow("extend", self.visit(owner), self._producer(items), _lambda(plain, "__items__"))
            case ast.Call(ast.Name("list"), [items], []) if not isinstance(items, ast.Starred):
                return _flow("listed", self._site(node), self.visit(node.func), self.visit(items))
        if getattr(node.func, "id", "") == "super" and not node.args and self._function.first:
            node.args = [_name("__class__"), _name(self._function.first)]
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        self.generic_visit(node)
        if name in _CONTAINERS:
            node.func, node.args = _flow("built").func, [ast.Constant(self._site(node)), node.func, *node.args]  # type: ignore[arg-type]
        elif name in METHODS and isinstance(node.func, ast.Attribute):
            node.func.value = _flow("receiver", node.func.value, name)
        return node

    def _element(self, node: ast.expr) -> Any:
        match node:
            case ast.ListComp(item, [ast.comprehension(ifs=[]) as loop]) if _is_eager(node):
                made = _flow("row", self._site(node), self.visit(loop.iter), _turn(loop, self._element(item)))
                return ast.copy_location(made, node)
        return self.visit(node)

    def _producer(self, node: Any) -> ast.expr:
        """A function that runs the comprehension, and hands each element to its argument."""
        body: ast.expr = ast.copy_location(ast.Call(_name("__take__"), [self._element(node.elt)], []), node.elt)
        for loop in reversed(node.generators):
            for test in reversed(loop.ifs):
                body = ast.copy_location(_flow("if_", self._truth(test), _lambda(body), None), test)
            body = _flow("each", self._site(loop.iter), self.visit(loop.iter), _turn(loop, body))
            ast.copy_location(body, loop.iter)
        return _lambda(body, "__take__")
