"""Fusion: which nodes are stored, and which are computed inside the kernels that use them.

One pass, from the last node to the first. By the time a node's turn comes, every kernel that needs it has said
at which index. The node is then inlined, passing the demands on to its operands, or stored by a kernel of its own.
It is inlined if `legality` allows that and `profit` advises it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from stridewise.graph import ops
from stridewise.graph.nodes import (
    Alloc,
    Dequantize,
    Dot,
    Gather,
    Iota,
    Map,
    Memory,
    Node,
    Opaque,
    Parts,
    Reduce,
    Reload,
    Reshape,
    Scan,
    Update,
    View,
    root_of,
)
from stridewise.planner import legality
from stridewise.planner.device import Tuning
from stridewise.planner.group import Demands, Element, Group, Recipe, Use
from stridewise.planner.profit import Profit
from stridewise.planner.storage import Array, array_of
from stridewise.planner.survey import Facts
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, equal
from stridewise.symbolic.sizes import Shape, Size, Symbol


def _with_start(pick: Node, index: Shape) -> tuple[Size, Element]:
    """An index from data, as the part that loops determine and the rest."""
    match pick:
        case Map(op=ops.ADD, operands=[Iota() as start, rest]):
            return start.start + sizes.dot(index, start.steps), (rest, index)
    return 0, (pick, index)


class Fusion:
    """`steps` are the kernels, host calls and checks in order. `arrays` gains the nodes that are stored."""

    def __init__(
        self, nodes: Sequence[Node], facts: dict[Node, Facts], arrays: dict[Node, Array], guards: Guards, tuning: Tuning
    ):
        self.facts, self.arrays, self.guards = facts, arrays, guards
        self._profit = Profit(facts, guards, tuning)
        self.steps: list[Group | Opaque] = []
        self._demands: dict[Node, Demands] = defaultdict(dict)
        self._wanted_whole: set[Node] = set()
        self._updating: Group | None = None  # the next kernel, if an earlier update could still join it
        self._reloaded: set[tuple[Node, Group]] = set()  # a buffer, and a kernel that loads it by way of another node
        for node in reversed(nodes):
            self._visit(node, self._demands.pop(node, {}))
        self.steps.reverse()
        for node in nodes:
            if node in self._wanted_whole and node not in arrays and (array := array_of(node, arrays)):
                arrays[node] = array

    def _visit(self, node: Node, demands: Demands) -> None:
        for group, _ in demands:
            group.awaited.discard(node)
        if 0 in node.shape and not isinstance(node, Memory):
            self.arrays.setdefault(node, Array.new(node.dtype, node.shape, range(node.rank)))
        elif isinstance(node, Opaque):
            self.steps.append(node)
            self._wanted_whole.update(node.operands)
        elif isinstance(node, Update):
            self._update(node, demands)
        elif isinstance(node, Memory):
            if isinstance(node, Reload | Parts):
                self._updating = None
                self._reloaded.update((root_of(node.operands[0]), group) for group, _ in demands)
            if isinstance(node, Alloc) and node.operands and 0 not in node.shape:
                self._alloc(node, demands)
        elif isinstance(node, Scan) and node in self.arrays:
            self._store(node, self.facts[node].order, demands)
        elif node in self._wanted_whole and (isinstance(node, View) or node in self.arrays):
            self._wanted_whole.add(node.operands[0])
            self._inline(node, demands)
        elif node in self._wanted_whole or (demands and self._must_store(node, demands)):
            order = list(range(node.rank)) if isinstance(node, Reshape) else self.facts[node].order
            self.arrays[node] = self._new_array(node, order, demands)
            self._store(node, order, demands)
        else:
            self._inline(node, demands)

    # Whether to store

    def _must_store(self, node: Node, demands: Demands) -> bool:
        if isinstance(node, View) or not node.operands:
            return False
        if isinstance(node, Reshape):
            return any(self._unmerged(node, group, index) is None for group, index in demands)
        if not legality.may_inline(node, self.facts[node], demands) or self._profit.is_worth_storing(node, demands):
            return True
        if not isinstance(node, Reduce):
            return False
        [((group, index), use)] = demands.items()
        if self._profit.should_split(node, use.is_outermost(group, index)):
            return not legality.may_split(self._fold_variables(node, group, index), group, index, use)
        if group.split and not legality.may_stay_whole(self._fold_variables(node, group, index), group, use):
            return True
        return not self._profit.keeps_kernel_parallel(node, group, index, use)

    # Storing

    def _new_array(self, node: Node, order: list[int], demands: Demands) -> Array:
        """If only the end of a scan is read, as for a product, each running value overwrites the one before."""
        if isinstance(node, Scan) and node not in self._wanted_whole:  # noqa: SIM102
            if all(index[node.axis] == node.shape[node.axis] - 1 for _, index in demands):
                ends = Array.new(node.dtype, tuple(1 if k == node.axis else n for k, n in enumerate(node.shape)), order)
                strides = tuple(0 if k == node.axis else stride for k, stride in enumerate(ends.strides))
                return Array(ends.buffer, node.dtype, node.shape, strides)
        return Array.new(node.dtype, node.shape, order)

    def _alloc(self, node: Alloc, demands: Demands) -> None:
        [value] = node.operands
        if isinstance(value, Scan) and self.facts[value].users == 1 and node.stored == node.dtype:
            self.arrays[value] = self.arrays[node]  # a scan stores as it goes, so it need not be copied
        else:
            self._store(node, list(node.order), demands)

    def _store(self, node: Node, order: list[int], demands: Demands) -> None:
        group = self.steps[-1] if self.steps else None
        if not isinstance(group, Group) or not self._joins(node, order, group, demands):
            group = Group(node.position, node.shape, order)
            self.steps.append(group)
        group.roots.append(node)
        self._inline(node, {(group, group.index): Use(tuple(group.loops))})

    def _joins(self, node: Node, order: list[int], group: Group, demands: Demands) -> bool:
        """Whether the next kernel should store this node too."""
        if (node, group) in self._reloaded or not legality.may_store_too(node, order, group, demands):
            return False
        return self._profit.is_worth_joining(node, group, demands, self._demands)

    def _update(self, node: Update, demands: Demands) -> None:
        _, region, *values = node.operands
        scatter = isinstance(region, Gather)  # where indices repeat, the last write wins, so the order is NumPy's
        group = self._updating
        if group is None or not self._joins_updates(node, group, demands):
            order = list(range(region.rank)) if scatter else self.facts[region].order
            group = Group(node.position, region.shape, order)
            self.steps.append(group)
        group.position = node.position
        group.roots.append(node)
        self._updating = group if legality.is_pointwise_update(node, self.facts) else None
        use = Use(tuple(group.loops))
        if scatter:
            group.levels.add(frozenset())
            self._inline(region, {(group, group.index): use})
        else:
            self._demand(region, group, group.index, use)
        for value in values:
            self._demand(value, group, group.index, use)

    def _joins_updates(self, node: Update, group: Group, demands: Demands) -> bool:
        """If the next kernel should do the update, say where that finds the elements that it wanted from it."""
        region = node.operands[1]
        if group is not self.steps[-1] or not self._profit.has_room_for_update(region, group):
            return False
        if not legality.is_pointwise_update(node, self.facts) or group.levels or group.product:
            return False
        wanted = {index: use for (other, index), use in demands.items() if other is group}
        recipes = legality.forwarded(node, group, wanted)
        if recipes is None or legality.reads_what_is_overwritten(node, group, self.arrays):
            return False
        if not (self._profit.is_large(group) and all(map(self.guards.decide, map(equal, region.shape, group.shape)))):
            return False
        for index, recipe in recipes.items():
            group.recipes[node, index] = recipe
            for operand, at in recipe.operands:
                self._demand(operand, group, at, wanted[index])
        return True

    # Inlining

    def _demand(self, node: Node, group: Group, index: Shape, use: Use) -> None:
        if self.facts[node].cost > 1:
            group.awaited.add(node)
        other = self._demands[node].setdefault((group, index), use)
        if other is not use:
            loops = max(other.loops, use.loops, key=len)
            merged = Use(loops, other.folded | use.folded, other.in_product or use.in_product)
            self._demands[node][group, index] = merged

    def _inline(self, node: Node, demands: Demands) -> None:
        for (group, index), use in demands.items():
            recipe, inner = self._recipe(node, group, index, use)
            group.recipes[node, index] = recipe
            for operand, at in recipe.operands:
                self._demand(operand, group, at, inner)

    def _recipe(self, node: Node, group: Group, index: Shape, use: Use) -> tuple[Recipe, Use]:
        match node:
            case View(operands=[x]):
                return Recipe(((x, node.index(index)),)), use
            case Reshape(operands=[x]):
                unmerged = self._unmerged(node, group, index)
                assert unmerged is not None
                return Recipe(((x, unmerged),)), use
            case Gather(operands=[x, *indices]):
                starts, picks = zip(*(_with_start(pick, index[: pick.rank]) for pick in indices))
                symbols = [Symbol("picked") for _ in picks]
                group.gathered.update(zip(symbols, picks))
                at = (*(start + symbol.size for start, symbol in zip(starts, symbols)), *index[indices[0].rank :])
                return Recipe(((x, at), *picks)), use
            case Dequantize(operands=[x]):
                return Recipe(((x, (*index[:-1], 0, 0)),)), use
            case Reduce() | Scan():
                return self._fold(node, group, index, use)
            case Dot(operands=[a, b]):
                rows = a.rank - node.contracted
                over = {axis: group.variable(n) for axis, n in enumerate(a.shape[rows:]) if n != 1}
                inner = [over[axis].size if axis in over else 0 for axis in range(node.contracted)]
                group.product = node
                operands = (a, (*index[:rows], *inner)), (b, (*index[: node.batch], *inner, *index[rows:]))
                loops = tuple(over.values())
                return Recipe(operands, loops), Use(use.loops + loops, frozenset(loops), in_product=True)
        assert isinstance(node, Map | Alloc) or not node.operands
        return Recipe(tuple((x, index) for x in node.operands)), use

    def _unmerged(self, node: Reshape, group: Group, index: Shape) -> Shape | None:
        result: list[Size] = []
        x = node.operands[0]
        for flat, count in zip(index, node.groups):
            if node in self.arrays and x in self.arrays and self.arrays[node].buffer is self.arrays[x].buffer:
                group.flattened = True  # the strides carry the last axis on into the others
                result += [*[0] * (count - 1), flat]
            elif digits := group.digits(flat, x.shape[len(result) : len(result) + count]):
                result += digits
            else:
                return None
        return tuple(result)

    def _fold(self, node: Reduce | Scan, group: Group, index: Shape, use: Use) -> tuple[Recipe, Use]:
        x = node.operands[0]
        if isinstance(node, Scan):
            at, over, split = index, tuple(group.variables([index[node.axis]])), False
        else:
            over = self._fold_variables(node, group, index)
            split = self._profit.should_split(node, use.is_outermost(group, index))
            kept, axes = iter(index), [axis for axis in self.facts[x].order if axis in node.axes and x.shape[axis] != 1]
            folded = {axis: variable.size for axis, variable in zip(axes, over, strict=True)}
            at = tuple(folded.get(axis, 0) if axis in node.axes else next(kept) for axis in range(x.rank))
        used = frozenset(group.variables(index)).difference(over)
        if not used.intersection(group.leaves(use.folded)):
            group.levels.add(used)
        group.split = over if split else group.split
        inner = Use(tuple(group.variables(at[axis] for axis in self.facts[x].order)), use.folded.union(over))
        return Recipe(tuple((operand, at) for operand in node.operands), over, split), inner

    def _fold_variables(self, node: Reduce, group: Group, index: Shape) -> tuple[Symbol, ...]:
        """A variable for each reduced axis, slowest first. Passes over one extent share it, and so their terms."""
        x = node.operands[0]
        taken = set(group.variables(index))
        chosen: list[Symbol] = []
        for axis in reversed(self.facts[x].order):
            if axis in node.axes and x.shape[axis] != 1:
                spare = [v for v in (*reversed(group.loops), *group.extents) if group.extents[v] == x.shape[axis]]
                spare = [v for v in spare if taken.isdisjoint(group.leaves([v]))]
                chosen.append(spare[0] if spare else group.variable(x.shape[axis]))
                taken.update(group.leaves(chosen[-1:]))
        return tuple(reversed(chosen))
