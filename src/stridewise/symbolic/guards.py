"""Questions about sizes. `known` is true for every call; `Guards` answers for this call, and remembers that it did."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, NoReturn

from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import (
    Poly,
    Size,
    Supplied,
    Symbol,
    as_symbol,
    constant_of,
    from_terms,
    lower_bound,
    terms_of,
)
from stridewise.symbolic.varying import Bounds, varies

LONGEST_SUM = 48  # terms


class Condition(NamedTuple):
    """``size <relation> 0``."""

    size: Size
    relation: Literal["==", "!=", ">="]

    def __invert__(self) -> Condition:
        if self.relation == ">=":
            return Condition(-self.size - 1, ">=")
        return Condition(self.size, "!=" if self.relation == "==" else "==")

    def __and__(self, other: Condition) -> Condition:
        """Both of two inequalities, as one condition: deciding it does not pin either."""
        assert self.relation == other.relation == ">="
        return Condition(sizes.minimum(self.size, other.size), ">=")

    def __str__(self) -> str:
        holds = self if self.relation != ">=" or _least_of(self.size) else ~self
        if holds.relation == ">=" and (parts := _least_of(holds.size)):  # as `&` makes it
            each = [Condition(part, ">=") for part in parts if isinstance(part, Poly)]
            return " and ".join(map(str, each)) if holds is self else " or ".join(str(~part) for part in each)
        left = from_terms({monomial: c for monomial, c in terms_of(self.size).items() if c > 0})
        return f"{left} {self.relation} {left - self.size}"


def _least_of(size: Size) -> tuple[Size, ...]:
    match list(terms_of(size).items()):
        case [((sizes.Operation(op="min") as atom,), 1)]:
            return atom.a, atom.b
    return ()


def equal(a: Size, b: Size) -> Condition:
    return Condition(a - b, "==")


def at_least(a: Size, b: Size) -> Condition:
    return Condition(a - b, ">=")


def known(condition: Condition) -> bool:
    """Whether the condition holds whatever the symbols' values. False means only "not shown"."""
    size = condition.size
    if condition.relation == ">=":
        return lower_bound(size) >= 0
    return size == 0 if condition.relation == "==" else lower_bound(size) > 0 or lower_bound(-size) > 0


class _Replacements(dict[Size, Size]):
    """Maps any size to what it is once some symbols are replaced."""

    def __init__(self) -> None:
        self._symbols: dict[Symbol, Size] = {}

    def __missing__(self, size: Size) -> Size:
        return self.setdefault(size, sizes.substitute(size, self._symbols))

    def add(self, symbol: Symbol, size: Size) -> None:
        self._symbols[symbol] = size
        self.clear()


class Guards:
    """The symbols' values in one call, and the conditions under which another call may reuse what was decided."""

    def __init__(self, values: dict[Symbol, int] | None = None, resolve: Callable[[Size], Size] | None = None) -> None:
        self.values = {} if values is None else values
        self.log: list[Any] = []  # conditions, and a trace's other guards, in the order that they must be tested
        self._replacements = _Replacements()
        self.resolve = resolve or self._replacements.__getitem__  # gives a size without the eliminated symbols
        self._recorded: set[Condition] = set()
        self._answers: dict[Condition, bool] = {}

    def value(self, size: Size) -> int:
        """The size in this call. What is decided from it without a guard may affect speed alone."""
        return sizes.evaluate(size, self.values)

    def decide(self, condition: Condition) -> bool:
        """Answer for this call, and guard the answer."""
        if condition not in self._answers:
            self._answers[condition] = self._answer(Condition(self.resolve(condition.size), condition.relation))
        return self._answers[condition]

    def guess(self, condition: Condition) -> bool:
        """Answer for this call and for typical values of what varies, with no guard."""
        value = self.value(condition.size)
        return value >= 0 if condition.relation == ">=" else (value == 0) == (condition.relation == "==")

    def proves(self, condition: Condition) -> bool:
        """Whether it holds all through this call, and is now guarded to. False means only "not shown"."""
        size = self.resolve(condition.size)
        if not varies(size):
            return self.guess(condition) and self.decide(condition)
        if condition.relation == ">=":
            least = self.bounds().lowest(size)
            return known(at_least(size, 0)) or (least is not None and self.proves(at_least(least, 0)))
        if condition.relation == "==":
            return known(at_least(size, 0)) and known(at_least(0, size))
        return self.proves(at_least(size, 1)) or self.proves(at_least(-1, size))

    def bounds(self, inside: Callable[[Symbol], bool] = lambda _: True) -> Bounds:
        return Bounds(self.resolve, lambda size: self.proves(at_least(size, 0)), inside)

    def _answer_varying(self, condition: Condition) -> bool:
        """A plan asks whether a special form suits, so it is safe to say no."""
        return known(condition)

    def _answer(self, condition: Condition) -> bool:
        if varies(condition.size):
            return self._answer_varying(condition)
        holds = self.guess(condition)
        if isinstance(condition.size, Poly):
            fact = condition if holds else ~condition
            if fact not in self._recorded and not known(fact):
                self._recorded.add(fact)
                self.log.append(fact)
                self._learn(fact)
        return holds

    def fix(self, size: Size) -> int:
        """The size in this call, guarded to stay so."""
        value = self.value(size)
        if varies(self.resolve(size)):
            self.refuse_varying(size)
        self.decide(equal(size, value))
        return value

    def refuse_varying(self, size: Size) -> NoReturn:
        raise ValueError(f"{size} is not known until the call runs")

    def _learn(self, fact: Condition) -> None:
        """Plans of one trace share its symbols, so what a plan guards teaches them nothing."""


class TraceGuards(Guards):
    """The guards of a trace, which sharpen its symbols: an equality eliminates one, and an inequality bounds one."""

    def symbol(self, name: str, value: int, definition: Size | Supplied | None) -> Poly:
        symbol = Symbol(name, definition=definition)
        self.values[symbol] = value
        return symbol.size

    def extent(self, size: Size) -> Size:
        """A non-negative size as an axis length. 0 and 1 are specialised, so only one that varies can be below 2."""
        if varies(size):
            return self.resolve(size)
        return self.resolve(size) if self.decide(at_least(size, 2)) else self.fix(size)

    def running_sum(self, total: Size, size: Size) -> Size:
        """A long sum gets a symbol of its own. The n partial sums of n lengths would otherwise have n * n / 2 terms."""
        if len(terms_of(total := total + size)) < LONGEST_SUM or varies(total):
            return total
        symbol = Symbol(f"sum{len(self.values)}", lower_bound(total), total)
        self.values[symbol] = self.value(total)
        return symbol.size

    def exact_quotient(self, a: Size, b: Size) -> Size | None:
        """``a / b`` for a positive `b`, or None if that leaves a remainder."""
        a, b = self.resolve(a), self.resolve(b)
        quotient, rest = sizes.divide(a, b)
        if rest == 0:
            return quotient
        if varies(a, b):
            self.refuse_varying(a)
        if not self.decide(equal(a % b, 0)):
            return None
        # A symbol of its own lets `a` become a product, which keeps later index arithmetic polynomial.
        quotient = self.symbol(repr(a // b), self.value(a // b), a // b)
        self._eliminate(a - quotient * b, spare=as_symbol(quotient))
        return quotient

    def replace(self, symbol: Symbol, size: Size) -> None:
        self._replacements.add(symbol, size)

    def _answer_varying(self, condition: Condition) -> bool:
        return self.proves(condition) or (not self.proves(~condition) and self.refuse_varying(condition.size))

    def _learn(self, fact: Condition) -> None:
        if fact.relation == "==":
            self._eliminate(fact.size)
        elif fact.relation == ">=":
            constant = constant_of(fact.size)
            match list(terms_of(fact.size - constant).items()):
                case [((atom,), factor)] if factor > 0:
                    atom.bound(-(constant // factor))

    def _eliminate(self, zero: Size, spare: Symbol | None = None) -> None:
        zero, _ = sizes.divide(zero, math.gcd(*terms_of(zero).values()) or 1)  # 8 * words == 32 * groups
        options = []
        for monomial, factor in terms_of(zero).items():
            if len(monomial) == 1 and isinstance(symbol := monomial[0], Symbol) and abs(factor) == 1:
                rest = symbol.size - zero * factor
                if symbol is not spare and symbol not in sizes.symbols_in(rest):
                    options.append((lower_bound(rest) >= symbol.low, symbol.serial, symbol, rest))
        if options:  # the one that loses no bound, then the latest
            *_, symbol, rest = max(options, key=lambda option: option[:2])
            self._replacements.add(symbol, rest)
            if symbol.low > lower_bound(rest):
                self._learn(at_least(rest, int(symbol.low)))
