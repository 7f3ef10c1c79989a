"""A kernel's sizes and addresses as parameters, so that its code serves calls of any size."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, reduce

from stridewise.codegen import Builder, Vec, maximum, minimum
from stridewise.loopir.kernel import SHORT, Affine, Kernel
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Atom, Operation, Poly, Size, Supplied, Symbol


@dataclass(frozen=True)
class _Argument(Supplied):
    number: int


@cache
def _parameter(number: int) -> Poly:
    return Symbol(f"p{number}", low=0, definition=_Argument(number)).size


def number_of(parameter: Atom) -> int:
    assert isinstance(parameter, Symbol) and isinstance(parameter.definition, _Argument)
    return parameter.definition.number


class Parameters:
    """Turns sizes into a kernel's parameters, and collects the arguments for them."""

    def __init__(self, static: bool) -> None:
        self.args: list[Size] = []
        self._static = static
        self._seen: dict[Size, Size] = {}

    def always(self, size: Size) -> Size:
        """Equal symbolic sizes share a parameter. Equal numbers do not, since that may be chance."""
        if size not in self._seen or not isinstance(size, Poly):
            self._seen[size] = _parameter(len(self.args))
            self.args.append(size)
        return self._seen[size]

    def __call__(self, size: Size) -> Size:
        return size if self._static and isinstance(size, int) else self.always(size)

    def kernel(self, kernel: Kernel, shares_bases: bool = False) -> Kernel:
        """The kernel without its sizes and addresses. Small steps stay, since they decide how memory is read.

        If it `shares_bases`, neighbours such as ``u[:-2]`` and ``u[2:]`` are one parameter, and so take one register.
        """
        bases: dict[tuple[Size, object], Size] = {}
        anchors: dict[tuple[Size, object], Size] = {}
        steps: dict[tuple[int, Size], Size] = {}

        def abstract(at: Affine, itemsize: int) -> Affine:
            if (at.base, at.strides) not in bases:
                anchor = anchors.setdefault((at.base - sizes.constant_of(at.base), at.strides), at.base)
                gap = sizes.constant_of(at.base - anchor)
                is_near = shares_bases and isinstance(anchor, Poly) and (self._static or abs(gap) <= SHORT * itemsize)
                bases[at.base, at.strides] = (
                    bases[anchor, at.strides] + gap if gap and is_near else self.always(at.base)
                )
            for loop, stride in at.strides:
                if (loop, stride) not in steps:
                    steps[loop, stride] = self(stride)
            small = {loop: s for loop, s in at.strides if isinstance(s, int) and abs(s) <= SHORT * itemsize}
            strides = tuple((loop, small.get(loop) or steps[loop, stride]) for loop, stride in at.strides)
            return Affine(bases[at.base, at.strides], strides, at.offset)

        used = kernel.used_loops
        return replace(
            kernel.map_affines(abstract),
            extents=tuple(self(extent) if loop in used else 0 for loop, extent in enumerate(kernel.extents)),
            chunks=kernel.chunks and replace(kernel.chunks, total=self(kernel.chunks.total)),
        )


def value_of(k: Builder, size: Size, read: Callable[[int], Vec]) -> Vec:
    """A polynomial in the parameters, as a value. `read` gives a parameter by its number."""
    total = k.const(sizes.constant_of(size))
    for monomial, factor in sizes.terms_of(size).items():
        if monomial:
            term, *others = (read(number_of(atom)) for atom in monomial)
            for other in (*others, *[factor] * (factor != 1)):
                term = term * other
            total = term if total.name == "0" else total + term
    return total


def computed(k: Builder, size: Size, known: Callable[[Atom], Vec | None]) -> Vec:
    """Any size, as a value. `known` gives each symbol, and any operation that need not be worked out here.

    LLVM is given the whole polynomial, so that it can tell how the addresses of a loop are related.
    """

    def of_atom(atom: Atom) -> Vec:
        if (value := known(atom)) is not None:
            return value
        assert isinstance(atom, Operation)
        a, b = computed(k, atom.a, known), computed(k, atom.b, known)
        if atom.op != "//":
            return minimum(a, b) if atom.op == "min" else maximum(a, b)
        if isinstance(atom.b, int) and atom.b > 0 and atom.b.bit_count() == 1:
            return a >> atom.b.bit_length() - 1
        b = b if isinstance(atom.b, int) else maximum(b, 1)  # it is positive, but for idle lanes
        if sizes.lower_bound(atom.a) >= 0:
            return a.quotient(b)
        sign = a >> 63
        return (a ^ sign).quotient(b) ^ sign

    parts = [
        reduce(operator.mul, [*[k.const(factor)] * (factor != 1 or not monomial), *map(of_atom, monomial)])
        for monomial, factor in sorted(sizes.terms_of(size).items(), key=lambda term: _latest(term[0]))
    ]
    return reduce(operator.add, parts) if parts else k.const(0)


def _latest(monomial: sizes.Monomial) -> float:
    """Terms that change least often are added first, and constants last, where they can be part of an instruction."""
    return max((atom.serial for atom in monomial), default=float("inf"))
