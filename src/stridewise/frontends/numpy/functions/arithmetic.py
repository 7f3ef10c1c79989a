"""Python's operators on its own numbers. Where Python would raise, or an int would outgrow 64 bits, the call fails."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.frontends.numpy.numbers import Number, Scalar, as_size, is_scalar, of_size
from stridewise.frontends.numpy.operands import lift
from stridewise.frontends.numpy.scalars import (
    apply,
    choose,
    distribute,
    is_mixed,
    is_number,
    only_node,
    require,
    test,
)
from stridewise.frontends.numpy.trace import abandon, current, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Const, Node
from stridewise.graph.sources import Fits
from stridewise.layout.dtypes import BOOL, F64, I64
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Condition, at_least, equal, known
from stridewise.symbolic.sizes import Poly, Size
from stridewise.symbolic.varying import Bounds, varies

TOWER = bool, int, float, complex
EXACT = 1 << 53  # a float holds every int up to this
MOST_TERMS = 8  # of a polynomial that is worth keeping
_UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide}
_UFUNCS |= {"mod": np.remainder, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}  # type: ignore[dict-item]
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_OVERFLOWS = {"add": ops.ADD_OVERFLOWS, "sub": ops.SUBTRACT_OVERFLOWS, "mul": ops.MULTIPLY_OVERFLOWS}
_COMPARISONS: dict[str, tuple[np.ufunc, Callable[[Size, Size], Condition]]] = {
    "eq": (np.equal, equal),
    "ne": (np.not_equal, lambda a, b: ~equal(a, b)),
    "ge": (np.greater_equal, at_least),
    "lt": (np.less, lambda a, b: ~at_least(a, b)),
    "le": (np.less_equal, lambda a, b: at_least(b, a)),
    "gt": (np.greater, lambda a, b: ~at_least(b, a)),
}


def node_as(x: Any, cls: type) -> Node:
    return current().graph.cast(only_node(x), np.dtype(cls))


def size_in(x: Any) -> Size | None:
    """Its polynomial, if it is an int that has one."""
    if type(x) is Scalar:
        return x.polynomial
    return as_size(x) if type(x) in (int, bool) or (type(x) is Number and x.symbolic is not None) else None


def _sure_bounds() -> Bounds:
    """These need no guard, so that ``i < 5`` does not tie a trace to short loops."""
    return Bounds(current().guards.resolve, lambda size: known(at_least(size, 0)))


def _is_sure(condition: Condition) -> bool:
    if condition.relation == ">=":
        return (least := _sure_bounds().lowest(condition.size)) is not None and known(at_least(least, 0))
    if condition.relation == "==":
        return condition.size == 0
    return _is_sure(at_least(condition.size, 1)) or _is_sure(at_least(-1, condition.size))


def _fits(size: Size, scale: int = 1) -> bool:
    """Whether `scale` times it stays within 64 bits all through a call, and is now guarded to."""
    trace, bounds = current(), current().guards.bounds()
    ends = [end * scale for end in (bounds.lowest(size), bounds.highest(size)) if end is not None]
    terms = (sizes.from_terms(dict([term])) for end in ends for term in sizes.terms_of(end).items())
    if len(ends) < 2 or sum(abs(trace.guards.value(term)) for term in terms) >= 1 << 62:
        return False
    for guard in (Fits(end) for end in ends if isinstance(end, Poly)):
        if guard not in trace.memo:
            trace.guards.log.append(trace.memo.setdefault(guard, guard))
    return True


def fail_if(op: Any, *operands: Any) -> None:
    if not all(isinstance(x, Const) for x in operands if isinstance(x, Node)):
        return current().fail_if(test(op, *operands))
    values = (np.frombuffer(x.data, x.dtype) if isinstance(x, Const) else x for x in operands)
    if np.all(getattr(op, "function", op)(*values)):
        current().fail_if(current().graph.const(True, BOOL))


def _exactly(x: Any) -> Node:
    """An int as a float, for what Python does without rounding it."""
    size = size_in(x)
    if x.__class__ is int and (size is None or not _fits(size, (1 << 63) // EXACT)):
        fail_if(np.greater, only_node(x), EXACT)
        fail_if(np.less, only_node(x), -EXACT)
    return node_as(x, float)


# Ints


def _on_ints(name: str, a: Any, b: Any) -> Any:
    x, y, left, right = node_as(a, int), node_as(b, int), size_in(a), size_in(b)
    if name in _OVERFLOWS:
        size: Any = None if left is None or right is None else getattr(operator, name)(left, right)
        is_kept = (
            size is not None and len(terms := sizes.terms_of(size)) <= MOST_TERMS and all(len(m) < 4 for m in terms)
        )
        if not (is_kept and _fits(size)):
            fail_if(_OVERFLOWS[name], x, y)
        return of_size(size) if is_kept else Scalar.of(int, apply(_UFUNCS[name], x, y))
    if name in ("floordiv", "mod"):
        return _divided(name, x, y, left, right)
    if name == "truediv":
        fail_if(np.equal, y, 0)
        return Scalar.of(float, apply(np.divide, _exactly(a), _exactly(b)))
    if name == "pow":
        return _power_of_int(a, b)
    if name in ("lshift", "rshift"):
        fail_if(np.less, y, 0)
        shifted = apply(np.left_shift if name == "lshift" else np.right_shift, x, y)
        if name == "lshift":
            fail_if(np.not_equal, apply(np.right_shift, shifted, y), x)
        return Scalar.of(int, shifted)
    masks = [size for size in (left, right) if name == "and" and isinstance(size, int) and size >= 0]
    return _bounded(apply(_UFUNCS[name], x, y), 0, min(masks)) if masks else Scalar.of(int, apply(_UFUNCS[name], x, y))


def _bounded(node: Node, lowest: Size, highest: Size) -> Any:
    if current().graph.is_plain:
        return Scalar.of(int, node)
    return of_size(current().graph.define(node, typical=highest, lowest=lowest, highest=highest))


def _divided(name: str, x: Node, y: Node, left: Size | None, right: Size | None) -> Any:
    if right is None or not current().guards.proves(at_least(right, 1)):
        fail_if(np.equal, y, 0)
        fail_if(np.equal, x, -(2**63))
        return Scalar.of(int, apply(_UFUNCS[name], x, y))
    if name == "mod":
        return _bounded(_remainder(x, y, left, right), 0, right - 1)
    if left is None or varies(right) or sizes.depth(left) > 2:
        return Scalar.of(int, apply(np.floor_divide, x, y))
    return of_size(left // right)


def _remainder(x: Node, y: Node, left: Size | None, right: Size) -> Node:
    """For a positive `y`. A neighbour on a ring, such as ``(i + 1) % n``, needs no division."""
    guards = current().guards
    if left is None or isinstance(right, int) or not varies(left):
        return apply(np.remainder, x, y)
    if not (guards.proves(at_least(left, -right)) and guards.proves(at_least(2 * right - 1, left))):
        return apply(np.remainder, x, y)
    if not _is_sure(at_least(left, 0)):
        x = apply(ops.WHERE, test(np.less, x, 0), apply(np.add, x, y), x)
    if not _is_sure(at_least(right - 1, left)):
        x = apply(ops.WHERE, test(np.less, x, y), x, apply(np.subtract, x, y))
    return x


def _power_of_int(a: Any, b: Any) -> Any:
    if type(b) is int and b < 0:
        return _on_floats("pow", a, b)
    if type(b) is int and b <= 8:
        return functools.reduce(operator.mul, [a] * b, 1)
    fail_if(np.less, node_as(b, int), 0)  # then the result would be a float
    fail_if(np.greater, apply(np.absolute, apply(np.power, node_as(a, float), node_as(b, float))), 2.0**63 * 0.99)
    return Scalar.of(int, apply(np.power, node_as(a, int), node_as(b, int)))


# Floats and complex numbers


def fail_if_lost(result: Node, *operands: Node) -> None:
    """Python raises where finite operands give an infinity or a NaN."""
    flags = [test(np.logical_not, test(np.isfinite, result)), *(test(np.isfinite, x) for x in operands)]
    current().fail_if(functools.reduce(functools.partial(test, ops.AND), flags))


def _on_floats(name: str, a: Any, b: Any) -> Any:
    x, y = node_as(a, float), node_as(b, float)
    if name == "pow":
        result = apply(np.power, x, y)
        fail_if_lost(result, x, y)
        return Scalar.of(float, result)
    if name not in ("add", "sub", "mul", "truediv", "floordiv", "mod"):
        raise TypeError("unsupported operand types")
    if name not in _OVERFLOWS:
        fail_if(np.equal, y, 0)
    return Scalar.of(float, apply(_UFUNCS[name], x, y))


def parts(z: Any) -> tuple[Any, Any]:
    real, imag = (Scalar.of(float, apply(op, node_as(z, complex), to=F64)) for op in (ops.REAL, ops.IMAG))
    return real, imag


def joined(real: Any, imag: Any) -> Any:
    return Scalar.of(complex, apply(ops.COMPLEX, node_as(real, float), node_as(imag, float), to=np.dtype(complex)))


def _on_complex(name: str, a: Any, b: Any) -> Any:
    (p, q), (r, s) = parts(a), parts(b)
    if sys.version_info >= (3, 14) and name != "pow" and not a.__class__ is b.__class__ is complex:
        # A real operand is no longer given an imaginary zero.
        if b.__class__ is not complex:
            return joined(_on_floats(name, p, r), q if name in ("add", "sub") else _on_floats(name, q, r))
        if name != "truediv":
            return joined(_on_floats(name, p, r), {"add": s, "sub": -s, "mul": p * s}[name])
    if name in ("add", "sub"):
        return joined(_on_floats(name, p, r), _on_floats(name, q, s))
    if name == "mul":
        return joined(p * r - q * s, p * s + q * r)
    if name == "truediv":  # Smith's method
        is_flat = only_node(abs(r) >= abs(s))
        major, minor = (choose([(is_flat, x), (is_flat, y)]) for x, y in ((r, s), (s, r)))
        ratio = minor / major
        below = major + minor * ratio
        pairs = (p + q * ratio, p * ratio + q), (q - p * ratio, q * ratio - p)
        return joined(*(choose([(is_flat, x), (is_flat, y)]) / below for x, y in pairs))
    if name != "pow" or type(b) is not int or not 0 <= b <= 100:
        abandon("this operation is not compiled for Python's complex numbers")
    result: Any = 1 + 0j
    for bit in range(b.bit_length()):
        result, a = result * a if b >> bit & 1 else result, a * a
    fail_if_lost(node_as(result, complex))
    return result


# Operators


def _compared(name: str, a: Any, b: Any, cls: type) -> Any:
    ufunc, relation = _COMPARISONS[name]
    left, right = size_in(a), size_in(b)
    if left is not None and right is not None and _fits(left) and _fits(right):
        condition = relation(left, right)
        if _is_sure(condition) or _is_sure(~condition):
            return _is_sure(condition)
    if cls is complex and name not in ("eq", "ne"):
        raise TypeError("complex numbers have no order")
    operands = (_exactly(x) if cls is float else node_as(x, int if cls is bool else cls) for x in (a, b))
    return Scalar.of(bool, test(ufunc, *operands))


def binary(name: str, a: Any, b: Any) -> Any:
    if is_mixed(a) or is_mixed(b):
        return distribute(functools.partial(binary, name), a, b)
    if name == "divmod":
        return binary("floordiv", a, b), binary("mod", a, b)
    if (
        a.__class__ is complex and b.__class__ is np.float64 and name not in _COMPARISONS
    ):  # complex takes it for a float
        b = Scalar.of(float, only_node(b))
    if a.__class__ not in TOWER or b.__class__ not in TOWER:
        a, b = (x if x.__class__ in TOWER else lift(x) for x in (a, b))
        return (
            getattr(a, f"__{name}__")(b)
            if type(a) is Tracer
            else getattr(b, f"__{_MIRRORED.get(name, 'r' + name)}__")(a)
        )
    cls = max(a.__class__, b.__class__, key=TOWER.index)
    if name in _COMPARISONS:
        return _compared(name, a, b, cls)
    if cls is bool and name in ("and", "or", "xor"):
        return Scalar.of(bool, apply(_UFUNCS[name], only_node(a), only_node(b)))
    return (_on_complex if cls is complex else _on_floats if cls is float else _on_ints)(name, a, b)


def _unary(name: str, x: Any) -> Any:
    if type(x) is not Scalar:
        return getattr(operator, name)(x)
    cls, node = x.__class__, only_node(x)
    if cls in (bool, int):
        if name == "abs":
            return x + 0 if cls is bool else choose([(test(np.less, node, 0), 0 - x), (node, x)])
        return {"neg": lambda: 0 - x, "pos": lambda: x + 0, "invert": lambda: -1 - x}[name]()
    if name == "invert":
        raise TypeError("bad operand type for unary ~")
    if cls is complex and name == "abs":
        fail_if_lost(result := apply(ops.SCALAR_ABSOLUTE, node, to=F64), node)
        return Scalar.of(float, result)
    return x if name == "pos" else Scalar.of(cls, apply(np.negative if name == "neg" else np.absolute, node))


def truth(x: Any) -> Any:
    """``bool(x)`` for a number or an array: a bool, or a `Scalar` that is one."""
    if is_mixed(x):
        return distribute(truth, x)
    if type(x) is Scalar:
        return x if x.__class__ is bool else binary("ne", x, 0)
    if type(x) is not Tracer or x.is_constant():
        return bool(x)
    if x.ndim:
        size = sizes.product(x.dims)
        if not varies(size) and size != 1:
            raise ValueError("The truth value of an array with more than one element is ambiguous.")
        require(equal(size, 1))
        x = x[(0,) * x.ndim]
    return Scalar.of(bool, current().graph.cast(current().graph.copy(x.node), BOOL))


@traced
def converted(cls: type, x: Any) -> Any:
    """``int(x)``, ``float(x)``, ``complex(x)`` or ``bool(x)``, for a `Scalar` or an array."""
    if is_mixed(x):
        return distribute(functools.partial(converted, cls), x)
    if cls is bool:
        return truth(x)
    if is_scalar(x) or (type(x) is Tracer and (x.ndim or x.is_constant())):
        return cls(x)
    if x.__class__ is cls:
        return x
    graph = current().graph
    node = graph.copy(x.node) if type(x) is Tracer else only_node(x)
    if node.dtype.kind == "c" and cls is not complex:
        raise TypeError("a complex number has no such conversion")
    if cls is int and node.dtype.kind not in "bi" and not np.can_cast(node.dtype, I64):
        wide = graph.cast(node, F64)
        current().fail_if(test(np.logical_not, test(np.less, apply(np.absolute, wide), 2.0**63)))
    return Scalar.of(cls, graph.cast(node, np.dtype(cls)))


def extreme(wins: Callable[[Any, Any], Any], best: Any, x: Any) -> Any:
    """A step of `min` or `max`, with no branch."""
    left, right = size_in(best), size_in(x)
    if left is not None and right is not None and varies(left, right) and best.__class__ is x.__class__:
        return of_size((sizes.minimum if wins is operator.lt else sizes.maximum)(left, right))
    flag = truth(wins(x, best))
    if type(flag) is bool:
        return x if flag else best
    return choose([(only_node(flag), x), (only_node(flag), best)])


def _method(name: str, flip: bool) -> Callable[[Scalar, Any], Any]:
    def method(self: Scalar, other: Any) -> Any:
        if not is_number(other):
            if type(other) is Tracer or other is None or type(other) is str:
                return NotImplemented
            return NotImplemented if name not in ("mul", "eq", "ne") and not is_mixed(self) else self.refuse()
        return binary(name, *((other, self) if flip else (self, other)))

    return traced(method)


def _attribute(self: Scalar, name: str) -> Any:
    def get(x: Any) -> Any:
        if type(x) is Scalar and x.__class__ is complex:
            real, imag = parts(x)
            return {"real": real, "imag": imag, "conjugate": joined(real, -imag)}[name]
        if type(x) is not Scalar:
            return x.conjugate() if name == "conjugate" else getattr(x, name)
        return (+x).__class__(0) if name == "imag" else +x

    if name in ("real", "imag"):
        return distribute(get, self)
    if name == "conjugate":
        return lambda: distribute(get, self)
    if self.__class__ is int and not is_mixed(self) and name in ("bit_length", "bit_count"):
        node = only_node(abs(self))
        count = apply(ops.LEADING_ZEROS, node) if name == "bit_length" else apply(np.bitwise_count, node, to=I64)
        return lambda: 64 - Scalar.of(int, count) if name == "bit_length" else Scalar.of(int, count)
    return self.refuse() if is_mixed(self) else super(Scalar, self).__getattr__(name)


for _name in "add sub mul truediv floordiv mod divmod pow lshift rshift and or xor".split():  # noqa: SIM905
    setattr(Scalar, f"__{_name}__", _method(_name, flip=False))
    setattr(Scalar, f"__r{_name}__", _method(_name, flip=True))
for _name in _COMPARISONS:
    setattr(Scalar, f"__{_name}__", _method(_name, flip=False))
for _name in ("neg", "pos", "abs", "invert"):
    setattr(Scalar, f"__{_name}__", traced(lambda self, name=_name: distribute(functools.partial(_unary, name), self)))
Scalar.__getattr__ = _attribute  # type: ignore[method-assign, assignment]
