"""A kernel as text: its loops, with each term at the outermost place where it can be computed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from stridewise.loopir.kernel import Affine, Apply, Constant, Decode, Fold, Index, Kernel, Load, Second, Store
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size


def format_kernel(kernel: Kernel, name: Callable[[Size], str] = str) -> list[str]:
    """`name` writes an address or a size."""
    printer = _Printer(kernel, name)
    stores = [printer.store(store) for store in kernel.stores]
    return list(printer.nest(kernel.loops, kernel.roots, stores, frozenset(), set()))


class _Printer:
    def __init__(self, kernel: Kernel, name: Callable[[Size], str]) -> None:
        self._kernel, self._name = kernel, name

    def nest(
        self, loops: Sequence[int], needs: Sequence[int], body: Sequence[str], opened: frozenset[int], known: set[int]
    ) -> Iterator[str]:
        """The `body`, inside `loops`. The terms that it `needs` are printed as soon as their loops are `opened`."""
        kernel = self._kernel
        for number in kernel.cone(needs, known.__contains__):
            if kernel.free[number] <= opened:
                yield from self._term(number, opened, known)
                known.add(number)
        if not loops:
            yield from body
            return
        loop, *rest = loops
        is_chunk = kernel.chunks and loop == kernel.chunks.inner
        note = "  # fills the vectors" if loop == kernel.across else "  # or to the end" if is_chunk else ""
        yield f"for i{loop} < {self._name(kernel.extents[loop])}:{note}"
        yield from (f"  {line}" for line in self.nest(rest, needs, body, opened | {loop}, set(known)))

    def _term(self, number: int, opened: frozenset[int], known: set[int]) -> Iterator[str]:
        term = self._kernel.terms[number]
        args, start = ", ".join(f"t{arg}" for arg in term.args), f"t{number}: {term.dtype} ="
        match term:
            case Constant():
                yield f"{start} {np.frombuffer(term.data, term.dtype)[0]}"
            case Index():
                yield f"{start} {self._place(term.at)}"
            case Load():
                yield f"{start} load [{self._place(term.at, term.args)}]"
            case Decode():
                yield f"{start} decode.{term.type} {args}"
            case Apply():
                yield f"{start} {term.op} {args}"
            case Second():
                yield f"{start} position of {args}"
            case Fold():
                yield f"{start} {'scan' if term.at else 'fold'}.{term.op}"
                body = [f"yield {args}", *([f"store [{self._place(term.at)}], t{number}"] if term.at else [])]
                outside = {each for each in known if self._kernel.free[each].isdisjoint(term.loops)}
                lines = self.nest(term.loops, term.args, body, opened.difference(term.loops), outside)
                yield from (f"  {line}" for line in lines)

    def store(self, store: Store) -> str:
        value, *rest = store.args
        mask = f" if t{rest[1]}" if rest[1:] else ""
        return f"store{'.' + store.op if store.op else ''} [{self._place(store.at, rest[:1])}], t{value}{mask}"

    def _place(self, at: Affine, extra: Sequence[int] = ()) -> str:
        def step(loop: int, stride: Size) -> str:
            factor = f"({self._name(stride)})" if len(sizes.terms_of(stride)) > 1 else self._name(stride)
            return f"i{loop}" if stride == 1 else f"{factor}*i{loop}"

        start = at.base + at.offset
        parts = [self._name(start)] if start != 0 or not at.strides else []
        return " + ".join([*parts, *(step(*each) for each in at.strides), *(f"t{arg}" for arg in extra)])
