"""What a kernel may assume of its addresses. A GPU faults on a misaligned access, so alignment is guarded."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from stridewise.graph.nodes import Input
from stridewise.loopir.kernel import Apply, Index, Kernel, Load, Store
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, equal
from stridewise.symbolic.sizes import Size, Symbol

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
    """A NumPy array keeps its alignment when it is copied to the device, so any input's own address can be asked."""

    def __init__(self, inputs: Iterable[Input], guards: Guards) -> None:
        self._guards = guards
        self._inputs = {symbol: node for node in inputs for symbol in sizes.symbols_in(node.address)}

    def divides(self, divisor: int, size: Size) -> bool:
        """Guarded. The buffers of the plan itself, whose symbols have no definition, are aligned for anything."""
        own = {symbol: 0 for symbol in sizes.symbols_in(size) if symbol.definition is None}
        terms = sizes.terms_of(sizes.substitute(size, own))
        rest = sizes.from_terms({monomial: factor % divisor for monomial, factor in terms.items()})
        return self._guards.decide(equal(rest % divisor, 0))

    def of(self, kernel: Kernel, wide: Iterable[tuple[Access, int]] = ()) -> Aligned:
        return Aligned(frozenset(item for item in kernel.accesses() if not self._is_natural(item)), frozenset(wide))

    def _is_natural(self, item: Access) -> bool:
        symbols: tuple[Symbol, ...] = sizes.symbols_in(item.at.base)
        inputs = [self._inputs[symbol] for symbol in symbols if symbol in self._inputs]
        return all(self.divides(item.stored.itemsize, size) for x in inputs for size in (x.address, *x.strides))

    def is_wide(self, kernel: Kernel, item: Access, loop: int, lanes: int) -> bool:
        """Whether `lanes` iterations of a loop, from any multiple of `lanes`, are one aligned vector."""
        at, gathered = item.at, item.args[isinstance(item, Store) :]
        if at.stride(loop) != item.stored.itemsize or any(loop in kernel.free[arg] for arg in gathered):
            return False
        steps = [at.base + at.offset, *(stride for other, stride in at.strides if other != loop)]
        steps += [step for arg in gathered for step in _steps(kernel, arg)]
        return all(self.divides(item.stored.itemsize * lanes, step) for step in steps)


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
