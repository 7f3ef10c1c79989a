"""Symbols whose values change while a call runs: a loop's index, or an integer that was read from an array.

No guard can test one. But its bounds can be put in its place, until only sizes that are known at entry are left:
``i + 1 < n`` for every `i` in ``range(m)`` follows from the one guard ``m < n``.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Atom, Operation, Poly, Size, Supplied, Symbol

MOST_STEPS = 200  # of one search for a bound; each min or max doubles them


@dataclass(frozen=True, eq=False)
class Varying(Supplied):
    """The definition of such a symbol. What is decided from its `typical` value may affect speed alone."""

    typical: Size
    lowest: Size | None = None
    highest: Size | None = None


def varying(name: str, typical: Size = 64, lowest: Size | None = None, highest: Size | None = None) -> Symbol:
    low = -math.inf if lowest is None else sizes.lower_bound(lowest)
    return Symbol(name, low, Varying(typical, lowest, highest))


@sizes.memoised
def varying_in(size: Size) -> tuple[Symbol, ...]:
    return tuple(symbol for symbol in sizes.symbols_in(size) if isinstance(symbol.definition, Varying))


def varies(*given: Size) -> bool:
    return any(isinstance(size, Poly) and varying_in(size) for size in given)


def typical(size: Size) -> Size:
    """In terms of what is known at entry."""
    while found := varying_in(size):
        size = sizes.substitute(size, {symbol: symbol.definition.typical for symbol in found})  # type: ignore[union-attr]
    return size


def split(size: Size, atom: Atom) -> tuple[Size, Size]:
    """The factor and the rest, with ``size == factor * atom + rest``."""
    terms = {m[: m.index(atom)] + m[m.index(atom) + 1 :]: c for m, c in sizes.terms_of(size).items() if atom in m}
    factor = sizes.from_terms(terms)
    return factor, size - factor * atom.size


class Bounds:
    """Finds the least and the greatest value of a size, as the symbols that are `inside` take all of theirs.

    `is_natural` tells whether a size without such symbols is at least 0.
    """

    def __init__(
        self,
        resolve: Callable[[Size], Size],
        is_natural: Callable[[Size], bool],
        inside: Callable[[Symbol], bool] = lambda _: True,
    ) -> None:
        self._resolve, self._is_natural, self._inside = resolve, is_natural, inside
        self._steps = 0

    def lowest(self, size: Size) -> Size | None:
        self._steps = 0
        return self._lowest(self._resolve(size))

    def highest(self, size: Size) -> Size | None:
        negated = self.lowest(-size)
        return None if negated is None else -negated

    def _lowest(self, size: Size) -> Size | None:
        atoms = [a for monomial in sizes.terms_of(size) for a in monomial if any(map(self._inside, varying_in(a.size)))]
        if not atoms:
            return size
        self._steps += 1
        atom = max(atoms, key=lambda each: each.serial)  # its bounds can name only earlier ones
        factor, rest = split(size, atom)
        rises = self._never_negative(factor)
        if self._steps > MOST_STEPS or not (rises or self._never_negative(-factor)):
            return None
        ends, needs_all = self._ends(atom, upper=not rises)
        options = [None if end is None else self._lowest(factor * end + rest) for end in ends]
        found = [option for option in options if option is not None]
        if not found or (needs_all and len(found) < len(options)):
            return None
        return (sizes.minimum if needs_all else sizes.maximum)(found[0], found[-1])

    def _never_negative(self, size: Size) -> bool:
        if sizes.lower_bound(size) >= 0:
            return True
        return isinstance(size, Poly) and (least := self._lowest(size)) is not None and self._is_natural(least)

    def _ends(self, atom: Atom, upper: bool) -> tuple[list[Size | None], bool]:
        """What may stand for an atom; and whether it takes all of them to bound it, as for the top of a maximum."""
        if not isinstance(atom, Operation):
            assert isinstance(atom, Symbol) and isinstance(atom.definition, Varying)
            end = atom.definition.highest if upper else atom.definition.lowest
            return [None if end is None else self._resolve(end)], False
        if atom.op != "//":
            return [atom.a, atom.b], upper == (atom.op == "max")
        least = None if varies(atom.b) else self._lowest(-atom.a if upper else atom.a)
        if least is None or not self._is_natural(atom.b - 1):
            return [None], False
        return [sizes.floor_divide(-least if upper else least, atom.b)], False
