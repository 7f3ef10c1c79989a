"""From a group of fused nodes to kernels: indices become addresses, and nodes become terms."""

from __future__ import annotations

from dataclasses import replace

from stridewise.graph import ops
from stridewise.graph.nodes import Const, Dequantize, Dot, Gather, Iota, Map, Node, Reduce, Scan, Update
from stridewise.layout.dtypes import I64
from stridewise.loopir.kernel import Affine, Constant, Decode, Fold, Index, Kernel, Load, Second, Store, Terms, pruned
from stridewise.planner.group import Element, Group
from stridewise.planner.storage import Array, Buffer
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Shape, Size


class Lowering:
    """`kernels` are one, or two when an update must be staged. `split` has the loops of the folds to share out."""

    def __init__(self, group: Group, arrays: dict[Node, Array]) -> None:
        self._group, self._arrays = group, arrays
        self._numbers = {variable: number for number, variable in enumerate(group.extents)}
        self._terms = Terms()
        self._built: dict[Element, int] = {}
        self._reads: dict[Element, int] = {}  # and the term that reads each
        self.buffers: dict[Buffer, None] = {}
        self.split = tuple(self._numbers[v] for v in group.leaves(group.split or ()))

        if updates := [root for root in reversed(group.roots) if isinstance(root, Update)]:
            self.kernels = self._update(updates)
        else:
            self.kernels = [self._kernel([store for node in reversed(group.roots) for store in self._stores(node)])]

    def _kernel(self, stores: list[Store], folds: bool = True) -> Kernel:
        group = self._group
        levels = [set(group.leaves(level)) for level in group.levels if folds or not level]
        loops = sorted(group.loops, key=lambda variable: sum(variable not in level for level in levels))
        if isinstance(root := group.roots[0], Scan):
            loops = [variable for variable in loops if variable not in group.variables([group.index[root.axis]])]
        extents = tuple(group.extents.values())
        depths = tuple(sorted({len(level) for level in levels}))
        numbers = tuple(self._numbers[variable] for variable in loops)
        return pruned(Kernel(extents, numbers, depths, tuple(self._terms.list), tuple(stores)))

    def _stores(self, node: Node) -> list[Store]:
        value = self._term((node, self._group.index))
        if isinstance(node, Scan):
            return []
        array = self._arrays[node]
        return [Store(array.dtype, self._address(array, self._group.index)[0], (value,))]

    def _update(self, nodes: list[Update]) -> list[Kernel]:
        group = self._group
        targets, stores = zip(*map(self._write, nodes))
        clashing = {term for read, term in self._reads.items() if any(self._clashes(read, x) for x in targets)}
        if not clashing:
            return [self._kernel(list(stores))]
        # NumPy's answer is as if everything were read first, so the values take a trip through a buffer.
        # The `ids` of ``x[ids] += 1`` need not, and so whole rows are still written at once.
        fleeting, first, second = self._made_from(clashing), [], []
        for store in stores:
            staged = list(store.args)
            for place, arg in enumerate(store.args):
                if arg in fleeting:
                    dtype = self._terms.list[arg].dtype
                    stage = self._address(Array.new(dtype, group.shape, group.order), group.index)[0]
                    first.append(Store(dtype, stage, (arg,)))
                    staged[place] = self._terms.add(Load(dtype, stage))
            second.append(replace(store, args=tuple(staged)))
        filling = self._kernel(first)
        if not filling.folds:  # only the scatter itself must keep its order
            filling = replace(filling, depths=())
        return [filling, self._kernel(second, folds=False)]

    def _made_from(self, sources: set[int]) -> set[int]:
        """The terms that depend on those, or on a fold."""
        found = set(sources)
        for number, term in enumerate(self._terms.list):
            if isinstance(term, Fold) or found.intersection(term.args):
                found.add(number)
        return found

    def _write(self, node: Update) -> tuple[Element, Store]:
        group = self._group
        _, region, value, *mask = node.operands
        # The place to store at is where the region would be loaded from.
        target: Element = region, group.index
        while target in group.recipes:
            target = group.recipes[target].operands[0]
        array = self._arrays[target[0]]
        at, scattered = self._address(array, target[1])
        if isinstance(region, Gather) and not scattered:
            scattered = (self._terms.add(Index(I64, Affine(0, ()))),)
        args = (self._term((value, group.index)), *scattered, *(self._term((x, group.index)) for x in mask))
        return target, Store(array.dtype, at, args, node.op.name if node.op else None)

    def _clashes(self, read: Element, write: Element) -> bool:
        """Whether the read could see what another iteration wrote."""
        source, target = self._arrays[read[0]], self._arrays[write[0]]
        if source.buffer is not target.buffer:
            return source.buffer.group == target.buffer.group
        group = self._group
        places = [group.linear(sizes.dot(index, target.strides)) for index in (read[1], write[1])]
        scatters = any(isinstance(root, Update) and isinstance(root.operands[1], Gather) for root in group.roots)
        if places[0] == places[1] and not scatters:  # a scatter may come back to a place
            return False
        return not group.never_meet(read[1], write[1])

    def _term(self, element: Element) -> int:
        pending = [element]  # a formula may be deeper than Python's stack
        while pending:
            if missing := [arg for arg in self._args(pending[-1]) if arg not in self._built]:
                pending += reversed(missing)
            elif (ready := pending.pop()) not in self._built:
                self._built[ready] = self._build(ready)
        return self._built[element]

    def _args(self, element: Element) -> tuple[Element, ...]:
        """The elements whose values it is made of."""
        node, recipe = element[0], self._group.recipes.get(element)
        if recipe is None or isinstance(node, Dequantize):
            return ()
        if isinstance(node, Map | Reduce | Scan | Dot):
            return recipe.operands
        return recipe.operands[-1:] if isinstance(node, Update) else recipe.operands[:1]

    def _build(self, element: Element) -> int:
        node, index = element
        recipe, add = self._group.recipes.get(element), self._terms.add
        if recipe is None:
            self._reads[element] = add(Load(self._arrays[node].dtype, *self._address(self._arrays[node], index)))
            return self._reads[element]
        if isinstance(node, Const):
            return add(Constant(node.dtype, node.data))
        if isinstance(node, Iota):
            return self._integer(*self._affine(node.start + sizes.dot(index, node.steps)))
        if isinstance(node, Dequantize):
            [(blocks, first)] = recipe.operands
            row, column = self._address(self._arrays[blocks], first), self._affine(index[-1])
            self._reads[blocks, first] = address = self._integer(*row)
            return add(Decode(node.dtype, node.type, node.int8, (address, self._integer(*column))))
        args = tuple(self._built[arg] for arg in self._args(element))
        if not isinstance(node, Map | Reduce | Scan | Dot):
            return args[0]
        if isinstance(node, Map):
            return args[0] if node.op is ops.COPY else self._terms.apply(node.op.name, node.dtype, *args)
        loops = tuple(self._numbers[variable] for variable in self._group.leaves(recipe.over))
        fold = Fold(node.operands[0].dtype, node.name, args, loops)
        if isinstance(node, Scan):
            fold = replace(fold, at=self._address(self._arrays[node], index)[0])
        return add(Second(node.dtype, (add(fold),))) if isinstance(node, Reduce) and node.part else add(fold)

    def _integer(self, at: Affine, gathered: tuple[int, ...]) -> int:
        number = self._terms.add(Index(I64, at))
        return self._terms.apply("add", I64, number, *gathered) if gathered else number

    def _address(self, array: Array, index: Shape) -> tuple[Affine, tuple[int, ...]]:
        self.buffers[array.buffer] = None
        return self._affine(array.address + sizes.dot(index, array.strides))

    def _affine(self, size: Size) -> tuple[Affine, tuple[int, ...]]:
        """The part that loops determine, and the term for the part that comes from data, if there is one."""
        base, steps = self._group.linear(size)
        gathered: tuple[int, ...] = ()
        for symbol, step in steps.items():
            if symbol in self._group.gathered:
                scale = self._terms.add(Index(I64, Affine(step, ())))
                part = self._terms.apply("multiply", I64, self._term(self._group.gathered[symbol]), scale)
                gathered = (self._terms.apply("add", I64, part, *gathered) if gathered else part,)
        strides = {self._numbers[variable]: step for variable, step in steps.items() if variable in self._numbers}
        return Affine(base, ()).with_strides(strides), gathered
