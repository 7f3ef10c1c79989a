"""Symbolic sizes: integer polynomials over symbols and over floor-division, min and max atoms.

A size is an ``int`` or a `Poly`, always in normal form, so ``==`` means "the same for all values".
To ask about the values of one call, use `Guards`.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final, TypeAlias, TypeVar

Size: TypeAlias = "int | Poly"
Shape: TypeAlias = "tuple[Size, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"

OPERATORS: dict[str, Callable[[int, int], int]] = {"//": operator.floordiv, "min": min, "max": max}
_serials = itertools.count()
_serial = operator.attrgetter("serial")

F = TypeVar("F", bound=Callable[..., Any])
_memos: list[Any] = []


def memoised(function: F) -> F:
    """For a pure function of sizes. An unrolled loop asks the same few questions thousands of times."""
    _memos.append(functools.lru_cache(4096)(function))
    return _memos[-1]  # type: ignore[no-any-return]


def forget() -> None:
    """Empty the memos. They keep symbols alive, and with those whatever the symbols are read from."""
    for memo in _memos:
        memo.cache_clear()


class Atom:
    """A factor that polynomial arithmetic does not look into. `low` is a bound that it is never below."""

    __slots__ = ("__weakref__", "low", "serial")

    def __init__(self, low: float) -> None:
        self.low, self.serial = low, next(_serials)

    @property
    @memoised
    def size(self) -> Poly:
        return _poly({(self,): 1})

    def bound(self, low: float) -> None:
        """Take note that it is never below `low`."""
        if low > self.low:
            self.low = low
            for memo in (lower_bound, floor_divide, minimum, maximum):
                memo.cache_clear()  # type: ignore[union-attr]


class Supplied:
    """Where an integer comes from that no arithmetic gives: a field of a Python value, say, or a kernel's argument."""

    __slots__ = ()


class Symbol(Atom):
    """An integer known only at run time. With no `definition`, whoever made it binds it: a loop's index, say."""

    __slots__ = ("definition", "name")

    def __init__(self, name: str, low: float = -math.inf, definition: Size | Supplied | None = None) -> None:
        super().__init__(low)
        self.name: Final = name
        self.definition: Final = definition

    def __repr__(self) -> str:
        return self.name


class Operation(Atom):
    __slots__ = ("a", "b", "depth", "op")

    def __init__(self, op: str, a: Size, b: Size, low: float) -> None:
        super().__init__(low)
        self.op, self.a, self.b, self.depth = op, a, b, 1 + max(depth(a), depth(b))

    def __repr__(self) -> str:
        a, b = _bracketed(self.a), _bracketed(self.b)
        text = f"({a} // {b})" if self.op == "//" else f"{self.op}({self.a}, {self.b})"
        return text if len(text) < 400 else text[:40] + "...)"  # `n -= n // 10` doubles it with each turn


class Poly:
    """A sum of products of atoms, with at least one atom in it. Immutable, and equal ones are one object."""

    __slots__ = ("__weakref__", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    @memoised
    def __add__(self, other: Size) -> Size:
        terms = self.terms.copy()
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return from_terms(terms)

    @memoised
    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, Poly):
            return from_terms({monomial: factor * other for monomial, factor in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), other.terms.items()):
            monomial = tuple(sorted(left + right, key=_serial))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return from_terms(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    @memoised
    def __sub__(self, other: Size) -> Size:
        return self + -other

    @memoised
    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    @memoised
    def __repr__(self) -> str:
        text = ""
        for monomial, factor in sorted(self.terms.items(), key=lambda term: (term[1] < 0, -len(term[0]))):
            factors = [str(abs(factor))] * (abs(factor) != 1 or not monomial) + [*map(repr, monomial)]
            text += (" - " if factor < 0 else " + ") + "*".join(factors)
        return text[3:] if text[1] == "+" else "-" + text[3:]


_polys: weakref.WeakValueDictionary[frozenset[tuple[Monomial, int]], Poly] = weakref.WeakValueDictionary()


def _poly(terms: dict[Monomial, int]) -> Poly:
    return _polys.setdefault(frozenset(terms.items()), Poly(terms))


def _bracketed(size: Size) -> str:
    is_one_factor = not isinstance(size, Poly) or [(len(m), factor) for m, factor in size.terms.items()] == [(1, 1)]
    return str(size) if is_one_factor else f"({size})"


def terms_of(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Poly) else {(): size} if size else {}


def constant_of(size: Size) -> int:
    return terms_of(size).get((), 0)


def from_terms(terms: dict[Monomial, int]) -> Size:
    if 0 in terms.values():
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return _poly(terms) if len(terms) > (() in terms) else terms.get((), 0)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def dot(left: Iterable[Size], right: Iterable[Size]) -> Size:
    result: Size = 0
    for a, b in zip(left, right, strict=True):
        if a and b:
            result = result + a * b
    return result


@memoised
def symbols_in(size: Size) -> tuple[Symbol, ...]:
    found: list[Symbol] = []
    for atom in itertools.chain(*terms_of(size)):
        if isinstance(atom, Operation):
            found += symbols_in(atom.a) + symbols_in(atom.b)
        elif isinstance(atom, Symbol):
            found.append(atom)
    return tuple(dict.fromkeys(found))


def depth(size: Size) -> int:
    """How many operations are nested in it."""
    return max((atom.depth for atom in itertools.chain(*terms_of(size)) if isinstance(atom, Operation)), default=0)


def as_symbol(size: Size) -> Symbol | None:
    match list(terms_of(size).items()):
        case [((Symbol() as symbol,), 1)]:
            return symbol
    return None


@memoised
def divide(a: Size, b: Size) -> tuple[Size, Size]:
    """Polynomial division: a quotient and a remainder with ``a == quotient * b + remainder``."""

    def rank(monomial: Monomial) -> tuple[int, list[int]]:
        return len(monomial), [atom.serial for atom in reversed(monomial)]

    lead = max(terms_of(b), key=rank)
    scale = terms_of(b)[lead]
    quotient: Size = 0
    remainder: Size = 0
    while a != 0:
        monomial = max(terms_of(a), key=rank)
        factor, rest = terms_of(a)[monomial], list(monomial)
        for atom in lead:
            if atom in rest:
                rest.remove(atom)
        if len(rest) + len(lead) == len(monomial) and factor % scale == 0:
            part = from_terms({tuple(rest): factor // scale})
            quotient, a = quotient + part, a - part * b
        else:
            part = from_terms({monomial: factor})
            remainder, a = remainder + part, a - part
    return quotient, remainder


_operations: weakref.WeakValueDictionary[tuple[str, Size, Size], Operation] = weakref.WeakValueDictionary()


def _operation(op: str, a: Size, b: Size, low: float) -> Poly:
    return _operations.setdefault((op, a, b), Operation(op, a, b, low)).size


@memoised
def floor_divide(a: Size, b: Size) -> Size:
    if b == 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    if not isinstance(a, Poly) and not isinstance(b, Poly):
        return a // b
    quotient, rest = divide(a, b)
    if not isinstance(rest, Poly) and (not isinstance(b, Poly) or rest == 0):
        return quotient + (rest // b if rest else 0)
    if lower_bound(a) < 0 or lower_bound(b) < 1:
        return quotient + _operation("//", rest, b, -math.inf)
    return _operation("//", a, b, 0 if isinstance(b, Poly) else lower_bound(a) // b)


def ceil_divide(a: Size, b: Size) -> Size:
    """For a positive `b`."""
    return floor_divide(a + b - 1, b)


def round_up(a: Size, multiple: int) -> Size:
    return ceil_divide(a, multiple) * multiple


@memoised
def minimum(a: Size, b: Size) -> Size:
    if lower_bound(b - a) >= 0:
        return a
    return b if lower_bound(a - b) >= 0 else _operation("min", a, b, min(lower_bound(a), lower_bound(b)))


@memoised
def maximum(a: Size, b: Size) -> Size:
    if lower_bound(a - b) >= 0:
        return a
    return b if lower_bound(b - a) >= 0 else _operation("max", a, b, max(lower_bound(a), lower_bound(b)))


def largest(sizes: Iterable[Size]) -> Size:
    """Paired off in rounds, so that the maximum of a thousand sizes is ten deep."""
    left = list(dict.fromkeys(sizes))
    while len(left) > 1:
        left = [*map(maximum, left[::2], left[1::2]), *left[len(left) // 2 * 2 :]]
    return left[0]


@memoised
def lower_bound(size: Size) -> float:
    """A value that the size is never below, or -inf.

    Write each atom as its own bound plus something non-negative, and multiply out. If no product of
    those somethings has a negative factor, the constant term is a bound.
    """
    if not isinstance(size, Poly):
        return size
    shifted: dict[Monomial, float] = {(): 0}
    for monomial, factor in size.terms.items():
        parts: list[tuple[Monomial, float]] = [((), factor)]
        for atom in monomial:
            if atom.low == -math.inf or len(parts) > 256:
                return -math.inf
            parts = [((*m, atom), c) for m, c in parts] + [(m, c * atom.low) for m, c in parts if atom.low]
        for m, c in parts:
            shifted[m] = shifted.get(m, 0) + c
    return shifted[()] if all(c >= 0 for m, c in shifted.items() if m) else -math.inf


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    """Replace symbols, and the symbols in their replacements too."""
    if not isinstance(size, Poly) or values.keys().isdisjoint(symbols_in(size)):
        return size
    done: dict[Atom, Size] = {}

    def of_size(size: Size) -> Size:
        terms = terms_of(size)
        return dot(terms.values(), (product(map(of_atom, monomial)) for monomial in terms))

    def of_atom(atom: Atom) -> Size:
        if atom not in done:
            if isinstance(atom, Operation):
                build = {"//": floor_divide, "min": minimum, "max": maximum}[atom.op]
                unchanged = values.keys().isdisjoint(symbols_in(atom.size))
                done[atom] = atom.size if unchanged else build(of_size(atom.a), of_size(atom.b))
            else:
                done[atom] = of_size(values[atom]) if isinstance(atom, Symbol) and atom in values else atom.size
        return done[atom]

    return of_size(size)


def evaluate(size: Size, values: Mapping[Symbol, int]) -> int:
    """Operations share their operands, so each is worked out once: as a tree, `n -= n // 10` would be exponential."""
    return _evaluate(size, values, {}) if isinstance(size, Poly) else size


def _evaluate(size: Size, values: Mapping[Symbol, int], done: dict[Atom, int]) -> int:
    total = 0
    for monomial, term in terms_of(size).items():
        for atom in monomial:
            if isinstance(atom, Operation):
                if atom not in done:
                    done[atom] = OPERATORS[atom.op](_evaluate(atom.a, values, done), _evaluate(atom.b, values, done))
                term *= done[atom]
            elif isinstance(atom, Symbol):
                derived = None if atom in values else getattr(atom.definition, "typical", atom.definition)
                term *= _evaluate(derived, values, done) if isinstance(derived, Poly | int) else values[atom]
        total += term
    return total
