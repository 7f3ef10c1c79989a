"""Which variables a function may still read, at each of its statements. In doubt, a variable is live."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from stridewise.frontends.python import source

Names: TypeAlias = frozenset[str]
NONE: Names = frozenset()
_EXHAUST = frozenset({"sum", "any", "all", "min", "max", "list", "tuple", "set", "dict", "sorted"})


@dataclass(frozen=True)
class Exits:
    """What is live along each way out of a statement."""

    after: Names = NONE
    on_break: Names = NONE
    on_continue: Names = NONE
    on_error: Names = NONE  # in a handler, or in a `finally`
    if_suppressed: Names = NONE  # after a `with`, should its manager swallow the error


def reads(nodes: Iterable[ast.AST | None]) -> Names:
    """Those of nested functions too. A comprehension's targets are its own."""
    found: set[str] = set()
    for node in filter(None, nodes):
        match node:
            case ast.Name(name, ast.Load() | ast.Del()):
                found.add(name)
                found.update(["__class__"] * (name == "super"))
            case ast.AugAssign(ast.Name(name)):
                found |= {name, *reads([node.value])}
            case ast.Nonlocal(names):
                found.update(names)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                own = binds(each.target for each in node.generators)
                found |= (reads(source.children(node)) - own) | reads([node.generators[0].iter])
            case ast.FunctionDef() | ast.Lambda():
                body = node.body if isinstance(node.body, list) else [node.body]
                local = {each.arg for each in source.parameters(node.args)} | source.assigned(body)
                local -= source.declared(body, ast.Nonlocal)  # type: ignore[arg-type]
                found |= (reads(body) - local) | reads(each for each in source.children(node) if each not in body)
            case _:
                found |= reads(source.children(node))
    return frozenset(found)


def binds(targets: Iterable[ast.expr | None]) -> Names:
    """The names that an assignment to these targets is sure to bind."""
    found = NONE
    for target in targets:
        match target:
            case ast.Name(name):
                found |= {name}
            case ast.Tuple(items) | ast.List(items):
                found |= binds(items)
            case ast.Starred(item):
                found |= binds([item])
    return found


def targets_of(statement: ast.stmt) -> Sequence[ast.expr]:
    match statement:
        case ast.Assign(targets):
            return targets
        case ast.AugAssign(target) | ast.AnnAssign(target, _, ast.expr()):
            return [target]
    return []


def captured(body: list[ast.stmt]) -> Names:
    """What nested functions and generators may read at any time. ``sum(x * w for x in xs)`` is over at once."""
    return reads(_closures(body))


def _closures(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        match node:
            case ast.Call(ast.Name(name), [ast.GeneratorExp() as generator], []) if name in _EXHAUST:
                yield from _closures(source.children(generator))
            case _ if isinstance(node, (*source.SCOPES, ast.GeneratorExp)):
                yield node
            case _:
                yield from _closures(source.children(node))


class Liveness:
    """Follows statements backwards, and notes the `exits` of each."""

    def __init__(self) -> None:
        self.exits: dict[ast.stmt, Exits] = {}

    def before(self, statements: Sequence[ast.stmt], exits: Exits) -> Names:
        live = exits.after
        for statement in reversed(statements):
            self.exits[statement] = own = replace(exits, after=live)
            live = self._before(statement, own) | exits.on_error | exits.if_suppressed
        return live

    def _before(self, node: ast.stmt, exits: Exits) -> Names:
        match node:
            case ast.Break():
                return exits.on_break
            case ast.Continue():
                return exits.on_continue
            case ast.Return() | ast.Raise():
                return reads([node])
            case ast.If(test, then, otherwise):
                return reads([test]) | self.before(then, exits) | self.before(otherwise, exits)
            case ast.While(test):
                return self._top_of_loop(node, exits, reads([test]), NONE)
            case ast.For(target, iterable):
                return reads([iterable]) | self._top_of_loop(node, exits, reads([target]), binds([target]))
            case ast.With(items, body):
                return reads(items) | self.before(body, replace(exits, if_suppressed=exits.if_suppressed | exits.after))
            case ast.Try() | ast.TryStar():
                return self._try(node, exits)
            case ast.Match(subject, cases):
                tests = reads([subject, *(part for case in cases for part in (case.pattern, case.guard))])
                return tests.union(exits.after, *(self.before(case.body, exits) for case in cases))
            case ast.FunctionDef(name):
                return (exits.after - {name}) | reads([node])
        return (exits.after - binds(targets_of(node))) | reads([node])

    def _top_of_loop(self, loop: ast.For | ast.While, exits: Exits, read: Names, bound: Names) -> Names:
        top = read | self.before(loop.orelse, exits)
        while True:
            turn = self.before(loop.body, replace(exits, after=top, on_break=exits.after, on_continue=top)) - bound
            if turn <= top:
                return top
            top |= turn

    def _try(self, node: ast.Try | ast.TryStar, exits: Exits) -> Names:
        if node.finalbody:  # which every way out passes through
            self.before(node.finalbody, replace(exits, after=exits.after | exits.on_break | exits.on_continue))
            last = reads(node.finalbody)
            if any(isinstance(each, ast.Break | ast.Continue) for each in source.in_scope(node.finalbody)):
                last |= exits.on_break | exits.on_continue
            exits = replace(exits, after=exits.after | last, on_error=exits.on_error | last)
        caught = NONE.union(*(reads([each.type]) | self.before(each.body, exits) for each in node.handlers))
        if isinstance(node, ast.TryStar):  # several of its handlers may run in turn
            caught = NONE.union(
                *(self.before(each.body, replace(exits, after=exits.after | caught)) for each in node.handlers), caught
            )
        rest = self.before(node.orelse, exits)
        return self.before(node.body, replace(exits, after=rest, on_error=exits.on_error | caught))
