"""`is`, `type` and `isinstance`, which ask what a thing is and not what it does. They must see through a stand-in."""

from __future__ import annotations

import abc
import ast
import enum
import functools
import operator
import types
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import truth
from stridewise.frontends.numpy.numbers import Limited, Number, Scalar, derive, is_scalar, leaves, mapped, of_size
from stridewise.frontends.numpy.scalars import cases, is_mixed
from stridewise.frontends.numpy.trace import abandon, current, stop_rolling
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.numpy.veil import Veiled, instances_have
from stridewise.frontends.python import proxies, values
from stridewise.frontends.python.bytecode import Operand
from stridewise.frontends.python.flow.built import Built, Numbered
from stridewise.frontends.python.source import compiled, tree_of
from stridewise.frontends.python.standins import StandIn, unwrapped
from stridewise.graph.sources import Call, Is, Known

IS = ".is"  # the global that rewritten code calls. No program can have one by this name


class CallsForIs(ast.NodeTransformer):
    """No method can step in at ``a is b``, so it becomes a call. One in a chain of comparisons stays."""

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Compare(comparators=[ast.Constant(None)]):
                return node
            case ast.Compare(left, [ast.Is() | ast.IsNot() as test], [right]):
                call = ast.copy_location(ast.Call(ast.Name(IS, ast.Load()), [left, right], []), node)
                return call if isinstance(test, ast.Is) else ast.copy_location(ast.UnaryOp(ast.Not(), call), node)
        return node


@functools.lru_cache(256)
def with_calls_for_is(code: types.CodeType, filename: str) -> types.CodeType:
    """The code as it is, if it has no source. Equal codes may come from two files."""
    tree = tree_of(code)
    return compiled(CallsForIs().visit(tree), code, set(code.co_freevars)) if tree else code


def has_one_shadow(function: Any, operand: Operand) -> bool:
    """Whether a bare `is` is right with this operand, as in ``mode is Mode.ADD``. A number has many stand-ins."""
    if not operand:
        return False
    load, name, *attributes = operand
    cells = dict(zip(function.__code__.co_freevars, map(values.contents, function.__closure__ or ())))
    scope = function.__builtins__ | function.__globals__
    found = cells.get(name, []) if load == "LOAD_DEREF" else [scope[name]] if name in scope else []
    for name in attributes:
        found = [getattr(x, name) for x in found if isinstance(x, type | types.ModuleType) and hasattr(x, name)]
    return any(isinstance(x, type | enum.Enum | np.ufunc | types.FunctionType) or type(x) is object for x in found)


def identical(a: Any, b: Any) -> Any:
    """``a is b``."""
    capture = proxies.capture()
    if class_of(a) is not class_of(b):
        return False
    if any(type(x) is Scalar or (type(x) is Tracer and x.is_scalar) for x in (a, b)):
        if a is not b and class_of(a) not in (bool, np.bool):
            abandon("this compares the identity of numbers that depend on the values in an array", "use ==")
        return a is b or truth(a == b)
    if a is not b and any(type(x) is Tracer and x.cell.is_pointer for x in (a, b)):
        stop_rolling("which array this is depends on the path that a call takes")
    if all(issubclass(type(x), Numbered) for x in (a, b)) and a.outer is b.outer:
        return truth(of_size(a.number) == of_size(b.number))
    for x in (a, b) if a is not b else ():
        if issubclass(type(x), Built):
            x.length()  # which is refused if another has taken it over, since that may be this one
    if a is not b and (class_of(a) is tuple or isinstance(a, Limited) or isinstance(b, Limited)):
        abandon(f"comparing two of type {class_of(a).__name__} with `is` is not compiled", "use ==")
    pinned = [capture.pin(x) for x in (a, b)]
    if Number in (type(a), type(b)):
        return a is b or derive(operator.is_, a, b)
    if is_scalar(a) and a is b and not any(pinned) and type(a) is int and abs(a) > 256:  # two sizes, found equal
        abandon("this compares the identity of large ints", "use ==")
    capture.compares_objects |= not values.is_a_value(a)
    return a is b or (isinstance(_real(a), type) and _real(a) is _real(b)) or unwrapped(a) is unwrapped(b)


def _real(x: Any) -> Any:
    return proxies.real_of(x) if proxies.is_proxy(x) else getattr(unwrapped(x), values.REAL_CLASS, unwrapped(x))


def key_for(x: Any) -> Any:
    """The real class, module or known function, if `x` stands for one. Guards keep those the same."""
    return real if issubclass(type(real := _real(x)), type | types.ModuleType) else unwrapped(x)


def class_of(x: Any) -> type:
    """The type of what `x` stands for."""
    if proxies.is_proxy(x) or type(x) is StandIn:
        return type(_real(x))
    if is_mixed(x):
        x.refuse()
    return x.__class__  # type: ignore[no-any-return]


def type_of(*args: Any) -> Any:
    if len(args) != 1:
        abandon("making a class is not compiled")
    return proxies.capture().shadow(cls := class_of(args[0]), Known(cls, label=cls.__name__))


def _classes(given: Any) -> list[Any]:
    if type(given) is list:
        raise TypeError("isinstance() arg 2 must be a type, a tuple of types, or a union")
    found = leaves(mapped(given, _real))
    return [cls for x in found for cls in (_classes(x.__args__) if isinstance(x, types.UnionType) else [x])]


def is_subclass(cls: Any, classes: Any) -> bool:
    return any(_asked(issubclass, Known(_real(cls)), _real(cls), base) for base in _classes(classes))


def is_instance(x: Any, classes: Any) -> bool:
    answers = {any(_is_instance(case, cls) for cls in _classes(classes)) for _, case in cases(x)}
    return answers.pop() if len(answers) == 1 else x.refuse()


def _is_instance(x: Any, cls: Any) -> bool:
    by_class = getattr(type(cls), "__instancecheck__", None) in (type.__instancecheck__, abc.ABCMeta.__instancecheck__)
    if proxies.is_proxy(x) and (not by_class or proxies.feigns_class(type(proxies.real_of(x)))):
        if proxies.made_attributes(x) is not None or proxies.capture().effects.exist():
            abandon(f"isinstance with {cls!r} may look at attributes that the function has set")
        return _asked(isinstance, proxies.source_of(x), proxies.real_of(x), cls)
    if not by_class and not (getattr(cls, "__module__", "") == "typing" or getattr(cls, "_is_protocol", False)):
        abandon(f"{cls!r} has its own way to answer isinstance")
    return _asked(issubclass, Known(class_of(x)), class_of(x), cls)


def _asked(question: Any, source: Any, real: Any, cls: Any) -> bool:
    """An abstract class may gain members, and a metaclass may answer as it likes."""
    answer = bool(question(real, cls))
    if question is isinstance or not (type(cls) is type or (answer and type(cls) is abc.ABCMeta)):
        label = f"{question.__name__}({source.label or real.__name__}, {getattr(cls, '__name__', cls)})"
        current().guards.log.append(Is(Call(question, (source, Known(cls)), label=label), answer))
    return answer


def has_attribute(x: Any, name: str) -> bool:
    """It is there, even if reading it is not compiled."""
    if (type(x) is Tracer or issubclass(type(x), Veiled)) and not instances_have(class_of(x), "__dict__"):
        return instances_have(class_of(x), name) and (name != "mT" or x.mT is not None)
    return hasattr(unwrapped(x), name)
