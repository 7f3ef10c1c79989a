"""A kernel: loops round a list of scalar terms, and the stores of some of them.

Loops are numbered. A term is computed at the outermost place where every loop that it depends on is open, so the
list needs no control flow. A `Fold` opens loops of its own, and may use the number of another loop of that extent:
that is how the passes of a softmax come to share their terms.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

from stridewise.layout.dtypes import DType, native
from stridewise.layout.formats import BlockType
from stridewise.symbolic.sizes import Size, product

SHORT = 4  # an axis this short may be unrolled, and a step of this many elements is still read a vector at a time
PARTIAL_SUM = 128  # the most operands that a fold adds in its `partial` type


@dataclass(frozen=True, slots=True)
class Affine:
    """``base + offset + sum(index * stride)``: an address in bytes, or a plain integer.

    `offset` tells apart accesses that walk memory side by side, such as the three channels of a pixel.
    """

    base: Size
    strides: tuple[tuple[int, Size], ...]  # (loop, stride), by loop, without zeros
    offset: int = 0

    def stride(self, loop: int | None) -> Size:
        return next((stride for number, stride in self.strides if number == loop), 0)

    def with_strides(self, strides: dict[int, Size]) -> Affine:
        return replace(self, strides=tuple(sorted((k, s) for k, s in (dict(self.strides) | strides).items() if s != 0)))


@dataclass(frozen=True, slots=True)
class Constant:
    dtype: DType
    data: bytes
    args: tuple[()] = ()


@dataclass(frozen=True, slots=True)
class Index:
    """The value of `at`: an int64, or for another dtype the bits of one."""

    dtype: DType
    at: Affine
    args: tuple[()] = ()


@dataclass(frozen=True, slots=True)
class Load:
    """Reads at `at`, plus the bytes in ``args[0]`` if it is a gather. `stored` has the byte order of the data."""

    stored: DType
    at: Affine
    args: tuple[int, ...] = ()

    @property
    def dtype(self) -> DType:
        return native(self.stored)


@dataclass(frozen=True, slots=True)
class Decode:
    """Element ``args[1]`` of the row of blocks at the address ``args[0]``. `int8` is as in `Dequantize`."""

    dtype: DType
    type: BlockType
    int8: bool
    args: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Apply:
    dtype: DType
    op: str
    args: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Fold:
    """Combines its args over its loops, in any order. Its value is the first part of the result.

    `op` is a binary op, "argmax" or "argmin" on (value, index) pairs, or "dot", which sums the products of pairs.
    The args are one such operand, or several in a row once a loop has been unrolled.
    With `at` it is a scan: it goes in order, and stores each running value there.
    With `partial`, the args are of that narrower type, in which a sum of up to `PARTIAL_SUM` of them is exact.
    """

    dtype: DType
    op: str
    args: tuple[int, ...]
    loops: tuple[int, ...]
    at: Affine | None = None
    partial: DType | None = None

    @property
    def arity(self) -> int:
        return 2 if self.op in ("argmax", "argmin", "dot") else 1


@dataclass(frozen=True, slots=True)
class Second:
    """The second part of a fold's result: the index that argmax found."""

    dtype: DType
    args: tuple[int]


Term: TypeAlias = Constant | Index | Load | Decode | Apply | Fold | Second


@dataclass(frozen=True, slots=True)
class Store:
    """Writes ``args[0]`` at `at`, plus the bytes in ``args[1]`` if it is a scatter.

    A scatter may combine the value with what is there by `op`, and may write only where ``args[2]`` is true.
    """

    stored: DType
    at: Affine
    args: tuple[int, ...]
    op: str | None = None

    @property
    def merges(self) -> bool:
        return self.op is not None or len(self.args) > 2


@dataclass(frozen=True, slots=True)
class Chunks:
    """Loop `inner` covers chunk number `outer` of a range of `total`, so it stops early in the last one."""

    outer: int
    inner: int
    total: Size


@dataclass(frozen=True)
class Kernel:
    extents: tuple[Size, ...]  # by loop
    loops: tuple[int, ...]  # those round the stores, outermost first
    depths: tuple[int, ...]  # the numbers of open loops at which folds are computed
    terms: tuple[Term, ...]  # each after its args
    stores: tuple[Store, ...]
    across: int | None = None  # a loop whose iterations share vectors while the loops inside it go one by one
    narrow: tuple[int, ...] = ()  # of those inside it, the ones too short to fill vectors well
    blocked: tuple[int, ...] = ()  # and the long ones that go in blocks, since an operand is transposed along them
    chunks: Chunks | None = None
    scalar: bool = False  # whether it goes one element at a time
    is_repeated: bool = field(default=False, compare=False, repr=False)  # by a loop, so that less work is worth tuning

    @property
    def parallel(self) -> tuple[int, ...]:
        """The outer loops, whose iterations may run at once and in any order."""
        return self.loops[: min(self.depths, default=len(self.loops))]

    @cached_property
    def folds(self) -> dict[int, Fold]:
        return {number: term for number, term in enumerate(self.terms) if isinstance(term, Fold)}

    @cached_property
    def roots(self) -> list[int]:
        """The terms that have an effect, or that the stores need."""
        return [arg for store in self.stores for arg in store.args] + [n for n, f in self.folds.items() if f.at]

    @cached_property
    def free(self) -> list[frozenset[int]]:
        """For each term, the loops that it depends on."""
        free: list[frozenset[int]] = []
        for term in self.terms:
            at = getattr(term, "at", None)
            loops = frozenset(loop for loop, _ in at.strides) if at else frozenset()
            loops = loops.union(*(free[arg] for arg in term.args))
            if isinstance(term, Fold):
                if self.chunks and self.chunks.inner in term.loops:
                    loops |= {self.chunks.outer}
                loops = loops.difference(term.loops)
            free.append(loops)
        return free

    @cached_property
    def used_loops(self) -> frozenset[int]:
        return frozenset(self.loops).union(*(fold.loops for fold in self.folds.values()))

    def opens_loops(self, number: int) -> bool:
        """Whether a term is a fold that has loops of its own, or a scan."""
        fold = self.folds.get(number)
        return fold is not None and bool(fold.loops or fold.at)

    def volume(self, loops: Iterable[int]) -> Size:
        """The iterations of some loops, one inside another."""
        return product(self.extents[loop] for loop in loops)

    def iterations(self, of_one: Iterable[int] = ()) -> Size:
        """For one turn of each of some loops. Folds side by side add up: ``a.sum() + b.sum()`` has m + n."""
        folds = (self.free[number].union(self.parallel, fold.loops) for number, fold in self.folds.items())
        nests = dict.fromkeys(nest.difference(of_one) for nest in (frozenset(self.loops), *folds))
        return sum(self.volume(nest) for nest in nests if not any(nest < other for other in nests))

    def accesses(self) -> Iterator[Load | Store]:
        yield from (term for term in self.terms if isinstance(term, Load))
        yield from self.stores

    def affines(self) -> Iterator[Affine]:
        return (at for item in (*self.terms, *self.stores) if (at := getattr(item, "at", None)))

    def cone(self, roots: Iterable[int], stop: Callable[[int], bool] = lambda _: False) -> list[int]:
        """The roots and what they are made of, in order. Terms where `stop` holds are left out, with their args."""
        seen: set[int] = set()
        pending = list(roots)
        while pending:
            if (number := pending.pop()) not in seen and not stop(number):
                seen.add(number)
                pending.extend(self.terms[number].args)
        return sorted(seen)

    def map_affines(self, change: Callable[[Affine, int], Affine]) -> Kernel:
        """`change` is given each affine, and the size of the item that it addresses: 1 for an index."""

        def changed(item: Term | Store) -> Term | Store:
            if not isinstance(item, Index | Load | Fold | Store) or item.at is None:
                return item
            itemsize = (
                1 if isinstance(item, Index) else (item.stored if isinstance(item, Store) else item.dtype).itemsize
            )
            return replace(item, at=change(item.at, itemsize))

        return replace(self, terms=tuple(map(changed, self.terms)), stores=tuple(map(changed, self.stores)))  # type: ignore[arg-type]


class Terms:
    """A list of terms under construction. Equal terms are one."""

    def __init__(self, terms: Sequence[Term] = ()) -> None:
        self.list: list[Term] = list(terms)
        self._numbers = {term: number for number, term in enumerate(terms)}

    def add(self, term: Term) -> int:
        number = self._numbers.setdefault(term, len(self.list))
        if number == len(self.list):
            self.list.append(term)
        return number

    def apply(self, op: str, dtype: DType, *args: int) -> int:
        return self.add(Apply(dtype, op, args))


def pruned(kernel: Kernel) -> Kernel:
    """Without the terms that nothing needs."""
    kept = kernel.cone(kernel.roots)
    if len(kept) == len(kernel.terms):
        return kernel
    numbers = {old: new for new, old in enumerate(kept)}
    return replace(
        kernel,
        terms=tuple(with_args(kernel.terms[old], [numbers[a] for a in kernel.terms[old].args]) for old in kept),
        stores=tuple(replace(store, args=tuple(numbers[a] for a in store.args)) for store in kernel.stores),
    )


def with_args(term: Term, args: Sequence[int]) -> Term:
    return replace(term, args=tuple(args)) if args else term  # type: ignore[arg-type]
