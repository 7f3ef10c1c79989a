"""A kernel's sizes and addresses as parameters, so that its code serves calls of any size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from stridewise.codegen import Builder, Vec
from stridewise.loopir.kernel import SHORT, Affine, Kernel
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Atom, Poly, Size, Supplied, Symbol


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

    def kernel(self, kernel: Kernel) -> Kernel:
        """The kernel without its sizes and addresses. Small steps stay, since they decide how memory is read."""
        bases: dict[tuple[Size, object], Size] = {}
        steps: dict[tuple[int, Size], Size] = {}

        def abstract(at: Affine, itemsize: int) -> Affine:
            if (at.base, at.strides) not in bases:
                bases[at.base, at.strides] = self.always(at.base)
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
    total = k.const(sizes.terms_of(size).get((), 0))
    for monomial, factor in sizes.terms_of(size).items():
        if monomial:
            term, *others = (read(number_of(atom)) for atom in monomial)
            for other in (*others, *[factor] * (factor != 1)):
                term = term * other
            total = term if total.name == "0" else total + term
    return total
