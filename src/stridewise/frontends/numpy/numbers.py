"""Scalars that are known only at run time: sizes, and the numbers among the arguments.

Integer arithmetic stays a polynomial. Anything else is recorded as a call of the real Python operator, which the
runtime repeats before any kernel runs, so it has Python's own results and errors.
"""

from __future__ import annotations

import math
import operator
import sys
from collections import deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from stridewise.frontends.numpy.trace import abandon, current, stop_rolling, traced
from stridewise.frontends.numpy.veil import Veiled, instances_have, is_traced, no_attribute
from stridewise.graph.nodes import Node
from stridewise.graph.sources import Call, Equals, Field, Fits, HasType, Integer, Is, Known, Source
from stridewise.layout.dtypes import DType, kind
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Condition, at_least, equal
from stridewise.symbolic.sizes import Poly, Size
from stridewise.symbolic.varying import varies

LARGEST = 1 << 60  # beyond this an int is a constant, since sizes are worked out in 64 bits
DEEPEST = 40  # divisions within divisions, beyond which it is a constant too
REPEATABLE = list, tuple, str, bytes, deque  # `*` with a scalar repeats these, even if the scalar is NumPy's
_INEXACT = float, complex, np.inexact


if TYPE_CHECKING:

    def _operator(self: Any, other: Any) -> Any: ...


class Symbolic:
    """The base of everything that stands for a run-time value, so that NumPy hands its calls over."""

    __slots__ = ()

    if TYPE_CHECKING:  # operators are installed from tables
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _operator
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __and__ = __or__ = __xor__ = _operator
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _operator

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return current().library.call_ufunc(ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return current().library.call_numpy(function, *args, **kwargs)


class Limited(Veiled):
    """The base of stand-ins that only a few operations are compiled for. Any other gives up the trace."""

    reason: str
    hint: str

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        abandon(self.reason, self.hint)

    def __getattr__(self, name: str) -> Any:
        if not instances_have(self.__class__, name):
            raise no_attribute(self.__class__, name)
        self.refuse()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        self.refuse()

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        self.refuse()


class Number(Veiled, Symbolic):
    """A Python or NumPy scalar. `sample` is its value in this call, and `size` its polynomial if it is an int."""

    __slots__ = ("recipe", "sample", "symbolic")

    def __init__(self, recipe: Source, sample: Any, symbolic: Poly | None = None) -> None:
        self.recipe, self.sample, self.symbolic = recipe, sample, symbolic

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that isinstance answers as it would for the real thing
        return type(self.sample)

    def __getattr__(self, name: str) -> Any:
        if not hasattr(self.sample, name):
            raise no_attribute(type(self.sample), name)
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("dtype", "shape", "ndim", "size", "itemsize", "nbytes"):
            return getattr(self.sample, name)
        if callable(getattr(self.sample, name)):
            return lambda *args, **kwargs: derive(getattr(type(self.sample), name), self, *args, **kwargs)
        return derive(operator.attrgetter(name), self)

    def __bool__(self) -> bool:
        return bool(derive(operator.truth, self) if self.symbolic is None else self != 0)

    def __index__(self) -> int:
        return operator.index(fixed(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(fixed(self), dtype)

    def __copy__(self, _: Any = None) -> Number:
        return self

    __deepcopy__ = __copy__


class Scalar(Limited):
    """A Python number that is worked out as the call runs; or a number whose class depends on the path that it took.

    `nodes` has its value in the dtype of each class, and `flags` says when it has each. An int may have a `polynomial`.
    """

    __array_ufunc__, __array_function__ = Symbolic.__array_ufunc__, Symbolic.__array_function__

    def __init__(self, nodes: Mapping[DType, Node], flags: Mapping[type, Node], polynomial: Size | None = None) -> None:
        self.nodes, self.flags, self.polynomial = nodes, flags, polynomial

    @staticmethod
    def of(cls: type, node: Node, polynomial: Size | None = None) -> Scalar:
        return Scalar({node.dtype: node}, {cls: node}, polynomial)  # the flag of a lone class is never read

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return next(iter(self.flags))

    def __getattribute__(self, name: str) -> Any:
        if not is_traced(sys._getframe(1)):
            return object.__getattribute__(self, name)
        if len(self.flags) > 1 and name not in ("real", "imag", "conjugate"):
            self.refuse()
        if not instances_have(self.__class__, name):
            raise AttributeError(name)
        return object.__getattribute__(self, name)

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        current().want_regions()
        stop_rolling(
            "a number that the call works out is used as text, as a key or in another way that is not compiled"
        )

    if TYPE_CHECKING:  # installed by functions/arithmetic.py
        __add__ = __sub__ = __rsub__ = __ne__ = _operator

        def __pos__(self) -> Any: ...

    def __copy__(self, _: Any = None) -> Scalar:
        return self

    __deepcopy__ = __copy__


def fixed(x: Any) -> Any:
    """The plain value of a number in this call, guarded to stay so."""
    if type(x) is Scalar:
        x.refuse()
    if not isinstance(x, Number):
        return x
    trace = current()
    if x.symbolic is not None:
        return trace.guards.fix(x.symbolic)
    if x.sample == x.sample and x.sample != 0 and not np.iscomplexobj(x.sample):
        trace.guards.log.append(Equals(x.recipe, x.sample))
    else:  # == tells neither NaN from itself nor the zeros apart
        trace.guards.log.append(Equals(Call(repr, (x.recipe,), label=f"repr({x.recipe})"), repr(x.sample)))
    return x.sample


def is_scalar(x: Any) -> bool:
    return type(x) in (Number, bool, int, float, complex) or (issubclass(type(x), np.generic) and bool(kind(x.dtype)))


def of_size(size: Size) -> Any:
    """A size as user code sees it: an int, or a Number."""
    guards = current().guards
    size = guards.resolve(size)
    if not isinstance(size, Poly):
        return size
    if varies(size):
        return Scalar.of(int, current().graph.size(size), size)
    if sum(abs(guards.value(sizes.from_terms(dict([term])))) for term in size.terms.items()) >= LARGEST:
        return _fixed_symbols(size)
    if len(size.terms) > 32 or max(map(len, size.terms)) > 8 or sizes.depth(size) > DEEPEST:
        return guards.fix(size)
    return Number(Integer(size, label=str(size)), guards.value(size), size)


def _fixed_symbols(size: Size) -> int:
    guards = current().guards
    for symbol in list(sizes.symbols_in(size)):
        guards.fix(symbol.size)
    return guards.value(size)


def as_size(x: Any) -> Size:
    """What ``operator.index`` would give, but symbolic."""
    if type(x) is not Number:
        return current().library.size_of(x) if isinstance(x, Symbolic | Scalar) else operator.index(x)
    if x.symbolic is None:
        return as_size(derive(operator.index, x))
    trace = current()
    size = trace.guards.resolve(x.symbolic)
    if (guard := Fits(size)) not in trace.memo:  # in another call, Python's int may outgrow ours
        trace.guards.log.append(trace.memo.setdefault(guard, guard))
    return size


def bind(recipe: Source, sample: Any) -> Any:
    """What stands for a scalar that `recipe` gives, once its type is guarded. A bool is guarded outright."""
    trace = current()
    if type(sample) is bool:
        trace.guards.log.append(Is(recipe, sample))
        return sample
    trace.guards.log.append(HasType(recipe, type(sample)))
    if type(sample) is not int:
        return Number(recipe, sample)
    if abs(sample) >= LARGEST:
        trace.guards.log.append(Equals(recipe, sample))
        return sample
    return Number(recipe, sample, trace.guards.symbol(recipe.label, sample, Field(recipe, "int")))


def leaves(x: Any) -> list[Any]:
    return [leaf for item in x for leaf in leaves(item)] if type(x) in (tuple, list) else [x]


def mapped(x: Any, leaf: Callable[[Any], Any]) -> Any:
    """A copy of nested lists, tuples and dicts, with `leaf` applied to everything else."""
    if type(x) in (tuple, list):
        return type(x)([mapped(item, leaf) for item in x])
    return {key: mapped(item, leaf) for key, item in x.items()} if type(x) is dict else leaf(x)


def are_numbers(x: Any) -> bool:
    """Whether this is a scalar, or lists and tuples of nothing else."""
    return all(map(is_scalar, leaves(x)))


def _recipe(x: Any) -> Source:
    if type(x) in (tuple, list):
        items = tuple(map(_recipe, x))
        return Call(None, items, label=f"({', '.join(map(str, items))})")
    return x.recipe if type(x) is Number else Known(x, label=repr(x))


@traced
def derive(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """``function(*args)`` for a pure function of scalars, or of sequences of them."""
    given = leaves(args)
    if not options and Number in map(type, given) and all(is_scalar(x) or x is None for x in given):
        sample = function(*mapped(args, lambda x: x.sample if type(x) is Number else x))
        if is_scalar(sample):
            recipes = tuple(map(_recipe, args))
            label = f"{getattr(function, '__name__', 'attribute')}({', '.join(map(str, recipes))})"
            label = label if len(label) < 80 else label[:76] + "...)"
            return bind(Call(current().in_error_state(function), recipes, label=label), sample)
    return function(*mapped(args, fixed), **mapped(options, fixed))


def _decided(condition: Callable[[Size, Size], Condition]) -> Callable[[Size, Size], bool]:
    return lambda a, b: current().guards.decide(condition(a, b))


def _dividing(operation: Callable[[Any, Any], Any]) -> Callable[[Size, Size], Any]:
    def divide(a: Size, b: Size) -> Any:
        guards = current().guards
        if not guards.decide(at_least(b, 1)):
            b = guards.fix(b)
        return of_size(operation(a, b))

    return divide


def _remainder(a: Size, b: Size) -> Size:
    """One of an earlier division gets a symbol, or else its factors would grow with each turn of a loop."""
    guards, rest = current().guards, a % b
    divided = any(isinstance(atom, sizes.Operation) for monomial in sizes.terms_of(a) for atom in monomial)
    return guards.symbol("remainder", guards.value(rest), rest) if divided else rest


# What stays symbolic when both operands are ints.
_ON_SIZES: dict[str, Callable[[Size, Size], Any]] = {
    "add": lambda a, b: of_size(a + b),
    "sub": lambda a, b: of_size(a - b),
    "mul": lambda a, b: of_size(a * b),
    "floordiv": _dividing(operator.floordiv),
    "mod": _dividing(_remainder),
    "eq": _decided(equal),
    "ne": _decided(lambda a, b: ~equal(a, b)),
    "ge": _decided(at_least),
    "lt": _decided(lambda a, b: ~at_least(a, b)),
    "le": _decided(lambda a, b: at_least(b, a)),
    "gt": _decided(lambda a, b: ~at_least(b, a)),
}


def _is_size(x: Any) -> bool:
    return x.symbolic is not None if isinstance(x, Number) else type(x) in (int, bool) and abs(x) < LARGEST


def _repeats(name: str, other: Any) -> bool:
    return name == "mul" and isinstance(other, REPEATABLE)


def _equal_unless_one_nan(a: Any, b: Any) -> Any:
    """``nan in [nan]`` is true for one object, which a list can't tell from two stand-ins."""
    return None if a is b and a != a else a == b


def _binary(name: str, flip: bool) -> Callable[[Number, Any], Any]:
    function = divmod if name == "divmod" else getattr(operator, f"__{name}__")

    def method(self: Number, other: Any) -> Any:
        a, b = (other, self) if flip else (self, other)
        if not is_scalar(other):
            defers = isinstance(other, Symbolic | Limited | np.ndarray) or not isinstance(self.sample, np.generic)
            return NotImplemented if defers or _repeats(name, other) else function(fixed(a), fixed(b))
        if name == "divmod":
            return a // b, a % b
        if name in _ON_SIZES and _is_size(a) and _is_size(b):
            return _ON_SIZES[name](as_size(a), as_size(b))
        if name == "eq" and a is not b and isinstance(a, _INEXACT) and isinstance(b, _INEXACT):
            equals = derive(_equal_unless_one_nan, a, b)
            return abandon("this compares a NaN with itself, under two names") if equals is None else equals
        return derive(function, a, b)

    return traced(method)


def _install() -> None:
    comparisons = ("eq", "ne", "lt", "le", "gt", "ge")
    arithmetic = "add sub mul truediv floordiv mod divmod pow lshift rshift and or xor".split()  # noqa: SIM905
    methods: dict[str, Any] = {name: _binary(name, False) for name in (*arithmetic, *comparisons)}
    methods |= {f"r{name}": _binary(name, True) for name in arithmetic}
    for function in (operator.pos, operator.invert, abs, round, math.floor, math.ceil, math.trunc):
        methods[function.__name__] = lambda self, *args, function=function: derive(function, self, *args)
    for escape in (int, float, complex, hash, str, repr, format):  # Python insists on the real thing from these
        methods[escape.__name__] = lambda self, *args, escape=escape: escape(fixed(self), *args)
    methods["neg"] = lambda self: derive(operator.neg, self) if self.symbolic is None else 0 - self
    for name in (*methods, "bool", "index", "len", "iter", "getitem", "setitem", "contains", "array", "reduce_ex"):
        setattr(Limited, f"__{name}__", lambda self, *_, **__: self.refuse())
    for name, method in methods.items():
        setattr(Number, f"__{name}__", method)


_install()
