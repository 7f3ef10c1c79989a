"""What a kernel may assume of its addresses. A GPU faults on a misaligned access, so alignment is guarded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from stridewise.graph.nodes import Input
from stridewise.layout.dtypes import DType
from stridewise.loopir.kernel import Apply, Index, Kernel, Load, Store
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, equal
from stridewise.symbolic.sizes import Monomial, Size, Symbol

Access = Load | Store


@dataclass(frozen=True)
class Aligned:
    """Any access that is in neither set is aligned to its item."""

    bytewise: frozenset[Access] = frozenset()
    wide: frozenset[tuple[Access, int]] = frozenset()  # along that loop, a thread's lanes are one aligned vector

    def renamed(self, old: Kernel, new: Kernel) -> Aligned:
        names = dict(zip(old.accesses(), new.accesses(), strict=True))
        wide = frozenset((names[item], loop) for item, loop in self.wide)
        return Aligned(frozenset(names[item] for item in self.bytewise), wide)


class Alignment:
    """A NumPy array keeps its alignment when it is copied to the device, so any input's own address can be asked.

    Nothing is known of the `unknown` symbols, which a nest binds as it runs: indices, and pointers to any array.
    """

    def __init__(self, inputs: Iterable[Input], guards: Guards, unknown: Collection[Symbol | None] = ()) -> None:
        self._guards, self._unknown = guards, frozenset(unknown)
        self._inputs = {symbol: node for node in inputs for symbol in sizes.symbols_in(node.address)}

    def divides(self, divisor: int, size: Size) -> bool:
        """Guarded. The buffers of the plan itself, whose symbols have no definition, are aligned for anything."""
        own = {x: 0 for x in sizes.symbols_in(size) if x.definition is None and x not in self._unknown}
        factors: dict[Monomial, dict[Monomial, int]] = defaultdict(dict)  # of each product of unknowns
        for monomial, factor in sizes.terms_of(sizes.substitute(size, own)).items():
            unknown = tuple(x for x in monomial if not self._unknown.isdisjoint(sizes.symbols_in(x.size)))
            factors[unknown][tuple(x for x in monomial if x not in unknown)] = factor % divisor
        return all(self._guards.decide(equal(sizes.from_terms(terms) % divisor, 0)) for terms in factors.values())

    def of(self, kernel: Kernel, wide: Iterable[tuple[Access, int]] = ()) -> Aligned:
        bytewise = (item for item in kernel.accesses() if not self.are_natural(sizes.symbols_in(item.at.base)))
        return Aligned(frozenset(bytewise), frozenset(wide))

    def are_natural(self, symbols: Collection[Symbol] | None = None) -> bool:
        """Whether the inputs that an address with these symbols may be in have every element aligned."""
        if symbols is None or any(x.definition is None and x in self._unknown for x in symbols):
            symbols = self._inputs
        inputs = (self._inputs[symbol] for symbol in symbols if symbol in self._inputs)
        return all(self.divides(_part(x.dtype), size) for x in inputs for size in (x.address, *x.strides))

    def is_wide(self, kernel: Kernel, item: Access, loop: int, lanes: int) -> bool:
        """Whether `lanes` iterations of a loop, from any multiple of `lanes`, are one aligned vector."""
        at, gathered = item.at, item.args[isinstance(item, Store) :]
        if at.stride(loop) != item.stored.itemsize or any(loop in kernel.free[arg] for arg in gathered):
            return False
        steps = [at.base + at.offset, *(stride for other, stride in at.strides if other != loop)]
        steps += [step for arg in gathered for step in _steps(kernel, arg)]
        return all(self.divides(item.stored.itemsize * lanes, step) for step in steps)


def _part(dtype: DType) -> int:
    return dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize


def _steps(kernel: Kernel, number: int) -> list[Size]:
    """Sizes of which a gather's offset is a sum of multiples: for ``table[ids]``, the length of a row."""
    match kernel.terms[number]:
        case Apply(op="add", args=args):
            return [step for arg in args for step in _steps(kernel, arg)]
        case Apply(op="multiply", args=[_, scale]):
            return _steps(kernel, scale)
        case Index(at=at) if not at.strides:
            return [at.base + at.offset]
    return [1]
