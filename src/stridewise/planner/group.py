"""A kernel while fusion is still adding to it: loop variables, and nodes as functions of an index."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from stridewise.graph.nodes import Node
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least, known
from stridewise.symbolic.sizes import Shape, Size, Symbol, from_terms, terms_of

Element: TypeAlias = tuple[Node, Shape]  # a node, at an index that is affine in the loop variables


@dataclass(frozen=True, slots=True)
class Recipe:
    """How an inlined element is computed: from these, and for a fold over these variables.

    For an update, the first is the element before it, and the last is its value.
    """

    operands: tuple[Element, ...]
    over: tuple[Symbol, ...] = ()
    split: bool = False  # a split reduction: threads each fold some chunks, and a second kernel folds their results


@dataclass(frozen=True, slots=True)
class Use:
    """Where in a kernel an element is wanted."""

    loops: tuple[Symbol, ...]  # that it is wanted for each iteration of, the fastest in memory last
    folded: frozenset[Symbol] = frozenset()  # those of them that belong to folds
    in_product: bool = False

    def is_outermost(self, group: Group, index: Shape) -> bool:
        """Whether the element is wanted once for each that the kernel stores."""
        return not self.folded and len(group.variables(index)) == len(group.loops)

    def computes_once(self, group: Group, used: Sequence[Symbol]) -> bool:
        """Whether some order of the loops computes a fold that depends on `used` only once for each of its results.

        The loops of a kernel's folds must nest. Sums of rows and sums of columns can't both be outside the other.
        """
        mine = set(used)
        if mine.intersection(group.leaves(self.folded)):
            return mine == set(group.leaves(self.loops))
        return all(mine <= level or level <= mine for level in (set(group.leaves(each)) for each in group.levels))


Demands: TypeAlias = "dict[tuple[Group, Shape], Use]"  # of one node: each kernel that wants it, and at which index


@dataclass(eq=False)
class Group:
    position: int  # when it runs
    shape: Shape
    order: list[int]
    extents: dict[Symbol, Size] = field(default_factory=dict)
    index: Shape = ()
    roots: list[Node] = field(default_factory=list)
    recipes: dict[Element, Recipe] = field(default_factory=dict)
    awaited: set[Node] = field(default_factory=set)  # computed values that it wants, and whose turn is yet to come
    levels: set[frozenset[Symbol]] = field(default_factory=set)  # the variables that each outer fold depends on
    refined: dict[Symbol, tuple[Symbol, Symbol]] = field(default_factory=dict)  # variables that were split in two
    gathered: dict[Symbol, Element] = field(default_factory=dict)  # symbols that stand for an index read from data
    split: tuple[Symbol, ...] | None = None
    product: Node | None = None
    flattened: bool = False  # whether some index runs on past the end of its axis, into the next row

    def __post_init__(self) -> None:
        self.index = tuple(0 if extent == 1 else self.variable(extent).size for extent in self.shape)

    def variable(self, extent: Size) -> Symbol:
        variable = Symbol(f"i{len(self.extents)}", low=0)
        self.extents[variable] = extent
        return variable

    def variables(self, index: Iterable[Size]) -> list[Symbol]:
        """The loop variables that an index depends on, each once."""
        found: dict[Symbol, None] = {}
        for size in index:
            for symbol in sizes.symbols_in(size):
                if symbol in self.refined:
                    found |= dict.fromkeys(self.variables(part.size for part in self.refined[symbol]))
                elif symbol in self.extents:
                    found[symbol] = None
                elif symbol in self.gathered:
                    found |= dict.fromkeys(self.variables(self.gathered[symbol][1]))
        return list(found)

    def leaves(self, variables: Iterable[Symbol]) -> list[Symbol]:
        return self.variables(variable.size for variable in variables)

    @property
    def loops(self) -> list[Symbol]:
        """The variables of the roots, outermost in memory first."""
        return self.variables(self.index[axis] for axis in self.order)

    def linear(self, size: Size) -> tuple[Size, dict[Symbol, Size]]:
        """A size as a constant, and a coefficient for each variable and gathered index in it."""
        if self.refined:
            parts = {v: outer.size * self.extents[inner] + inner.size for v, (outer, inner) in self.refined.items()}
            size = sizes.substitute(size, parts)
        split: dict[Symbol | None, dict[sizes.Monomial, int]] = {}
        for monomial, factor in terms_of(size).items():
            variable = next((a for a in monomial if a in self.extents or a in self.gathered), None)
            assert variable is None or isinstance(variable, Symbol)
            split.setdefault(variable, {})[tuple(atom for atom in monomial if atom is not variable)] = factor
        return from_terms(split.get(None, {})), {v: from_terms(terms) for v, terms in split.items() if v is not None}

    def span(self, size: Size) -> tuple[Size, Size] | None:
        """The least and the greatest value of an index, if they can be told."""
        low, steps = self.linear(size)
        high = low
        for variable, step in steps.items():
            if variable in self.gathered:
                return None
            if known(at_least(step, 0)):
                high += step * (self.extents[variable] - 1)
            elif known(at_least(0, step)):
                low += step * (self.extents[variable] - 1)
            else:
                return None
        return low, high

    def never_meet(self, a: Shape, b: Shape) -> bool:
        """Whether two indices into one array are shown to differ, in whichever iterations they are taken."""
        for x, y in zip(a, b) if not self.flattened else ():
            if (p := self.span(x)) is None or (q := self.span(y)) is None:
                continue
            if known(at_least(p[0], q[1] + 1)) or known(at_least(q[0], p[1] + 1)):
                return True
            numbers = [p[0] - q[0], *self.linear(x)[1].values(), *self.linear(y)[1].values()]
            gap, *steps = [n for n in numbers if isinstance(n, int)] or [0]
            if len(steps) + 1 == len(numbers) and steps and gap % math.gcd(*steps):  # such as even and odd places
                return True
        return False

    def digits(self, flat: Size, radices: Sequence[Size]) -> list[Size] | None:
        """A merged index as an index for each axis that was merged, with no division.

        A loop that runs over several of the axes is split into a loop for each.
        """
        if len(radices) == 1:
            return [flat]
        radix = radices[-1]
        for variable, step in self.linear(flat)[1].items():
            if variable in self.gathered:
                return None
            inner, rest = sizes.divide(radix, step)
            if rest == 0 and inner != 1 and known(at_least(step, 1)):
                outer, rest = sizes.divide(self.extents[variable], inner)
                if rest == 0 and outer != 1:
                    self.refined[variable] = self.variable(outer), self.variable(inner)
        constant, steps = self.linear(flat)
        high, low = sizes.divide(constant, radix)
        for variable, step in steps.items():
            whole, rest = sizes.divide(step, radix)
            high, low = high + whole * variable.size, low + rest * variable.size
        span = self.span(low)
        if span is None or not (known(at_least(span[0], 0)) and known(at_least(radix - 1, span[1]))):
            if steps:
                return None
            high, low = flat // radix, flat % radix  # one element, as in ``a.T.flat[5]``: no loop has to divide
        leading = self.digits(high, radices[:-1])
        return leading and [*leading, low]
