"""A kernel with a dot in it, seen as batches of an M x K matrix A times a K x N matrix B."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from stridewise.backends.cpu.job import Frame
from stridewise.backends.cpu.loops.terms import Scope
from stridewise.backends.cpu.loops.transpose import SIDE
from stridewise.backends.cpu.matmul.arithmetic import Arithmetic
from stridewise.codegen import Vec, minimum, where
from stridewise.codegen.target import Target
from stridewise.graph.narrow import NIBBLE, NIBBLE_FOR_INT8
from stridewise.layout.dtypes import holds_every, kind
from stridewise.loopir.kernel import SHORT, Apply, Decode, Index, Kernel, Load, Term, with_args
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least, known
from stridewise.symbolic.sizes import Shape, Size

Range = tuple[Vec, Vec]
NO_LOOP = -1  # stands in for the loop of an axis that has none
NIBBLES = NIBBLE.name, NIBBLE_FOR_INT8.name


class Run(NamedTuple):
    """Iterations `first` to `last` of an axis's inner loop. The others are open in `scope`."""

    scope: Scope
    first: Vec
    last: Vec
    shift: Vec  # iteration `i` is number ``shift + i`` of the range that was asked for


@dataclass(frozen=True)
class Axis:
    """Loops that are counted through as one, the last fastest. A convolution's M and K each have several."""

    loops: tuple[int, ...]
    extents: Shape

    @staticmethod
    def of(kernel: Kernel, loops: list[int]) -> Axis:
        return Axis(tuple(loops), tuple(kernel.extents[loop] for loop in loops)) if loops else Axis((NO_LOOP,), (1,))

    @property
    def inner(self) -> int:
        return self.loops[-1]

    @property
    def size(self) -> Size:
        return sizes.product(self.extents)

    @contextmanager
    def runs(self, frame: Frame, scope: Scope, start: Vec, stop: Vec) -> Iterator[Run]:
        """Loop over a range that is not empty. Only its start takes divisions: the rest is counting."""
        k = frame.k
        if len(self.loops) == 1:
            yield Run(scope, start, stop, -start)
            return
        extents, digits, rest = [frame.size(extent) for extent in self.extents], [], start
        for extent in extents[:0:-1]:
            digits.append(k.var(rest.remainder(extent)))
            rest = rest.quotient(extent)
        inner, *outer = *digits, k.var(rest)
        done = k.var(0)
        with k.forever() as leave_if:
            first, scope = inner.value, scope.inner()
            scope.index |= {loop: digit.value for loop, digit in zip(self.loops[-2::-1], outer)}
            last = minimum(extents[-1], first + (stop - start - done.value))
            yield Run(scope, first, last, done.value - first)
            done.value += last - first
            leave_if(done.value >= stop - start)
            inner.value, carry = 0, k.const(1)
            for digit, extent in zip(outer, extents[-2::-1]):
                following = digit.value + carry
                digit.value, carry = (
                    where(following == extent, k.const(0), following),
                    (following == extent).to(carry.dtype),
                )

    @contextmanager
    def each(self, frame: Frame, scope: Scope, start: Vec, stop: Vec) -> Iterator[tuple[Scope, Vec]]:
        """Loop over a range one by one, with each iteration's number in it."""
        with self.runs(frame, scope, start, stop) as run, frame.k.loop(run.first, run.last) as index:
            yield run.scope.at(self.inner, index), run.shift + index


@dataclass(frozen=True)
class Factor:
    """A or B: a term, and the axis that it does not share with the other."""

    term: int
    axis: Axis
    along_depth: bool  # whether its memory runs along K
    unbroken: bool  # and whether it then runs on through all of K's loops, as a convolution's weights do


@dataclass(frozen=True)
class Product:
    """Vectors of results run along B's axis. `depth` counts words: each run of K is padded to whole ones."""

    kernel: Kernel
    arithmetic: Arithmetic
    batch: Axis
    a: Factor
    b: Factor
    depth: Axis

    @staticmethod
    def of(kernel: Kernel, target: Target, guards: Guards, swap: bool = False) -> Product:
        [fold] = kernel.folds.values()
        terms = [_narrowest(kernel, term) for term in fold.args]
        loops = [loop for loop in kernel.loops if not kernel.chunks or loop != kernel.chunks.outer]
        own = [[n for n in loops if n in kernel.free[x] - kernel.free[y]] for x, y in (terms, terms[::-1])]
        unshared = [loop for loop in kernel.loops if loop in own[0] + own[1]]
        if any(loop in own[0] for loop in unshared[-1:]) != swap:  # B has the loop that is fastest in the result
            terms, own = terms[::-1], own[::-1]

        def distance(loop: int, among: list[int]) -> int:
            cone = [kernel.terms[number] for number in kernel.cone(among)]
            steps = [abs(guards.value(term.at.stride(loop))) for term in cone if isinstance(term, Load)]
            steps += [256 for term in cone if isinstance(term, Decode) and loop in kernel.free[term.args[0]]]
            # The nibbles of a word are nearer than another row, but whole words fill vectors better.
            steps += [64 for term in _nibbles(kernel, among) if loop in kernel.free[term.args[1]]]
            return sum(min(step, 256) for step in steps)

        def factor(term: int, loops: list[int]) -> Factor:
            axis = Axis.of(kernel, loops)
            along, across = distance(depth.inner, [term]), distance(axis.inner, [term])
            unbroken = len(depth.loops) == 1 or _is_unbroken(kernel, term, depth.loops)
            # A 3 x 3 window of a channels-first image has runs of three along K, too short for vectors.
            is_ragged = not unbroken and known(at_least(SIDE - 1, depth.extents[-1])) and across <= SHORT * along
            is_ragged = is_ragged and not _nibbles(kernel, [term])  # their runs of eight are one word
            along_depth = not loops or (along <= across and not is_ragged)
            return Factor(term, axis, along_depth, along_depth and unbroken)

        left, right = (kernel.terms[term].dtype for term in terms)
        arithmetic = Arithmetic.of(fold.dtype, left, right, target)
        depth = Axis.of(kernel, list(fold.loops))
        depth = replace(depth, extents=(*depth.extents[:-1], sizes.ceil_divide(depth.extents[-1], arithmetic.group)))
        batch = Axis.of(kernel, [loop for loop in kernel.loops if loop not in unshared])
        return Product(kernel, arithmetic, batch, factor(terms[0], own[0]), factor(terms[1], own[1]), depth)

    def elements(self, frame: Frame, scope: Scope, loop: int) -> Vec:
        """The extent of one of K's loops. If K is shared out in chunks, the last is shorter."""
        extent, chunks = frame.size(self.kernel.extents[loop]), self.kernel.chunks
        if chunks and loop == chunks.inner:
            return minimum(extent, frame.size(chunks.total) - scope.index[chunks.outer] * extent)
        return extent

    def words(self, frame: Frame, scope: Scope) -> Vec:
        """Along K."""
        *outer, inner = (self.elements(frame, scope, loop) for loop in self.depth.loops)
        group = self.arithmetic.group
        return reduce(operator.mul, outer, (inner + (group - 1)).quotient(group))

    def plain_load(self, factor: Factor) -> Load | None:
        """The factor's load, if its words are in memory just as they are wanted."""
        load, total = self.kernel.terms[factor.term], self.arithmetic.total
        if not self.is_stored(factor) or (len(self.depth.loops) > 1 and not factor.unbroken):
            return None
        assert isinstance(load, Load)
        fastest = self.depth.inner if factor.along_depth else factor.axis.inner
        return load if load.at.stride(fastest) == total.itemsize else None

    def lies_in_rows(self, factor: Factor) -> bool:
        """Whether the factor's memory is already lines of words along K, evenly spaced."""
        return factor.along_depth and len(factor.axis.loops) == 1 and self.plain_load(factor) is not None

    def is_stored(self, factor: Factor) -> bool:
        """Whether each of the factor's words is in memory just as it is wanted, at whatever strides."""
        load = self.kernel.terms[factor.term]
        return isinstance(load, Load) and not load.args and load.stored == self.arithmetic.total

    def is_symmetric(self) -> bool:
        """Whether B is the transpose of A, as in ``x.T @ x``."""
        a, b, terms = self.a.axis, self.b.axis, self.kernel.terms

        def mirrors(left: Term, right: Term) -> bool:
            if isinstance(left, Load | Index):
                left = replace(left, at=left.at.with_strides({a.inner: 0, b.inner: left.at.stride(a.inner)}))
            same = len(left.args) == len(right.args) and with_args(left, right.args) == right
            return same and all(mirrors(terms[x], terms[y]) for x, y in zip(left.args, right.args))

        single = len(a.loops) == len(b.loops) == 1 and a.extents == b.extents
        return single and mirrors(terms[self.a.term], terms[self.b.term])

    def abstracted(self, kernel: Kernel, parameter: Callable[[Size], Size]) -> Product:
        """With its sizes as parameters, given the kernel in that form."""

        def axis(old: Axis) -> Axis:
            return old if old.inner == NO_LOOP else replace(old, extents=tuple(map(parameter, old.extents)))

        a, b = (replace(factor, axis=axis(factor.axis)) for factor in (self.a, self.b))
        return Product(kernel, self.arithmetic, axis(self.batch), a, b, axis(self.depth))


def _nibbles(kernel: Kernel, numbers: list[int]) -> list[Apply]:
    cone = (kernel.terms[number] for number in kernel.cone(numbers))
    return [term for term in cone if isinstance(term, Apply) and term.op in NIBBLES]


def _is_unbroken(kernel: Kernel, number: int, loops: tuple[int, ...]) -> bool:
    load = kernel.terms[number]
    if not isinstance(load, Load) or kernel.chunks:
        return False
    return all(load.at.stride(a) == load.at.stride(b) * kernel.extents[b] for a, b in pairwise(loops))


def _narrowest(kernel: Kernel, number: int) -> int:
    """An integer term from before the casts that only widen it."""
    result = kernel.terms[number].dtype
    while isinstance(term := kernel.terms[number], Apply) and term.op == "cast" and kind(term.dtype) in "iu":
        source = kernel.terms[term.args[0]].dtype
        if kind(source) not in "iu" or not (
            holds_every(term.dtype, source) or source.itemsize < result.itemsize == term.dtype.itemsize
        ):
            break
        number = term.args[0]
    return number
