"""What fusion gains. Nothing here can change a result, so any of it may be decided from the sizes of one call."""

from __future__ import annotations

from collections.abc import Mapping

from stridewise.graph import ops
from stridewise.graph.nodes import Alloc, Dot, Map, Memory, Node, Reduce, Scan
from stridewise.layout.dtypes import BOOL
from stridewise.loopir.kernel import SHORT
from stridewise.planner.device import Tuning
from stridewise.planner.group import Demands, Group, Use
from stridewise.planner.survey import Facts
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.sizes import Shape, Size

KERNEL_LIMIT = 192  # inlined elements, beyond which a kernel is cut where that is cheap
HARD_LIMIT = 4096  # and beyond which it is cut anyway, since compile time grows faster than a kernel does
CHEAP_CUT = 3  # values that a cut sends through memory
SHALLOW = 16  # a chain of nodes that is too short to be worth cutting off
MOST_UPDATES = 4  # in one kernel; with more, an unrolled loop would compile much more code
NEARBY = 32  # nodes that are looked through for an operand that two kernels share


def _is_gathered(group: Group, index: Shape) -> bool:
    return any(symbol in group.gathered for size in index for symbol in sizes.symbols_in(size))


class Profit:
    def __init__(self, facts: dict[Node, Facts], guards: Guards, tuning: Tuning) -> None:
        self._facts, self._guards, self._tuning = facts, guards, tuning

    # Storing or inlining

    def is_worth_storing(self, node: Node, demands: Demands) -> bool:
        """Inlining computes a node again for each place that reads it. Storing costs one trip through memory.

        In ``y[1:] - y[:-1]``, ``y = 2 * x`` is computed twice, and ``y = np.tan(x)`` is stored.
        """
        facts = self._facts[node]
        if any(self._is_full(group, node) for group, _ in demands):
            return True
        if len(demands) > 1:
            return (len(demands) - 1) * facts.cost > self._tuning.round_trip
        [((group, index), use)] = demands.items()
        if isinstance(node, Reduce) and self._is_hampered(node, group, index, use):
            return True
        if isinstance(node, Reduce | Dot):
            return self._is_read_in_windows(node, group, index)
        if self._is_costly_in_a_scan(node, group, use):
            return True
        if use.in_product:  # a factor is packed again for each block of the other one
            # Quantised weights, as in `(w - zero) * scale`, would grow fourfold or more if they were stored.
            bearable = self._tuning.round_trip if facts.widest <= 1 else self._tuning.cheap
            return facts.cost > bearable or facts.reduces or facts.multiplies
        return self._is_a_table(node, group, index) or self._is_repeated_by_broadcast(node, group, index, use)

    def _is_full(self, group: Group, node: Node) -> bool:
        """Cutting a long kernel lets the turns of an unrolled loop share code, but stores all that is live at the cut.

        ``x = step(x)`` a hundred times is cut, at one value. A formula that has fifty parts in hand stays whole.
        """
        facts, size = self._facts[node], len(group.recipes)
        is_pointwise = isinstance(node, Map) and not (facts.reduces or facts.multiplies)
        is_good_place = len(group.awaited) < CHEAP_CUT and facts.depth > SHALLOW
        return size > (HARD_LIMIT if is_pointwise and not is_good_place else KERNEL_LIMIT)

    def _is_a_table(self, node: Node, group: Group, index: Shape) -> bool:
        """Whether computing it for each read costs more than for each element, with a trip through memory.

        ``np.exp(table)[ids]`` has 256 elements and a million reads. Windows of 50 read each element 50 times.
        """
        variables = group.variables(index)
        if not _is_gathered(group, index) and all(len(group.variables([size])) <= 1 for size in index):
            return False
        reads = sizes.product(group.extents[variable] for variable in variables)
        cost, tuning = self._facts[node].cost, self._tuning
        stored = (cost + tuning.round_trip) * self._elements(node) + reads + tuning.task  # the last is for its launch
        return self._guards.decide(at_least(cost * reads, stored))

    def _is_read_in_windows(self, node: Node, group: Group, index: Shape) -> bool:
        """Whether its index takes more values than it has elements, as under ``sliding_window_view``."""
        reads = sizes.product(group.extents[variable] for variable in group.variables(index))
        return self._guards.value(reads) > self._guards.value(sizes.product(node.shape))

    def _is_hampered(self, node: Reduce, group: Group, index: Shape, use: Use) -> bool:
        """A reduction inside another fold, or under a gather, can't choose its own vectors and tasks.

        The results of ``x.std(axis=1)`` are cheap to store, being far fewer than what it reads. Those of a sum over
        ``a[:, None] - b`` are not, so it is stored only if all the work would otherwise be one task.
        """
        tuning, x, results = self._tuning, node.operands[0], self._elements(node)
        if _is_gathered(group, index):
            reads = sizes.product(group.extents[variable] for variable in group.loops)
            return self._guards.decide(at_least(4 * reads, results) & at_least(self._elements(x), tuning.task))
        if set(group.leaves(use.folded)).isdisjoint(group.variables(index)):
            return False
        is_large = at_least(self._elements(x), 2 * tuning.task)
        if self._facts[x].widest:
            return self._guards.decide(is_large & at_least(self._elements(x), (SHORT + 1) * results))
        outside = sizes.product(group.extents[variable] for variable in group.loops)
        is_serial = at_least(tuning.few_rows, outside) & at_least(tuning.task, results)
        return not group.split and self._guards.decide(is_large & is_serial)

    def _is_costly_in_a_scan(self, node: Node, group: Group, use: Use) -> bool:
        """A scan along the fastest axis goes one element at a time. So would the `exp` of ``np.exp(x).cumsum()``."""
        is_scalar = isinstance(group.roots[0], Scan) and not use.folded.isdisjoint(use.loops[-1:])
        is_costly = isinstance(node, Map) and self._facts[node].cost > 2 * self._tuning.cheap
        return is_scalar and is_costly and self._guards.decide(at_least(self._elements(node), self._tuning.task))

    def _is_repeated_by_broadcast(self, node: Node, group: Group, index: Shape, use: Use) -> bool:
        """A kernel computes a term once if the loops that the term ignores are inside those that it depends on.

        In ``x * np.exp(w)``, a `w` of shape (n, 1) is outside the fastest loop, but is computed with no vectors,
        which shows if the rows are short. One of shape (m,) would be computed again for each row, which only a cheap
        term can afford.
        """
        facts, used, loops = self._facts[node], group.variables(index), group.leaves(use.loops)
        if len(used) >= len(loops):
            return False
        if facts.multiplies or (facts.reduces and not use.computes_once(group, used)):
            return True
        if facts.cost <= self._tuning.cheap:
            return False
        if loops[-1] not in used:
            row = sizes.product(group.extents[loop] for loop in loops if loop not in used)
            is_felt = at_least(2 * facts.cost, row) & at_least(self._elements(node) * row, self._tuning.task)
            return facts.cost > 2 * self._tuning.cheap and not facts.reduces and self._guards.decide(is_felt)
        # A statistic of columns is computed once for a whole tile of them, if there are tiles enough for all threads.
        return not (facts.reduces and self._guards.decide(at_least(self._elements(node), self._tuning.few_columns)))

    # Reductions

    def should_split(self, node: Reduce, outermost: bool) -> bool:
        """Whether threads should share each fold, since it has few results and much to read: ``x.sum()``.

        The price is a second kernel. So unless the fold is `outermost`, which means that no later pass goes over the
        same data, it stays whole for as long as that data fits in cache.
        """
        tuning, x = self._tuning, node.operands[0]
        results, length = self._elements(node), sizes.product(x.shape[axis] for axis in node.axes)
        if self._facts[x].order[-1] in node.axes:
            if self._stops_early(node):
                return False
            return self._are_few_long_rows(results, length, outermost)
        is_large = at_least(length, 64) & at_least(length * results, 4 * tuning.task)
        is_cached = (
            at_least(results, 256) & at_least(tuning.kept_column, length) & at_least(tuning.cached, length * results)
        )
        return self._guards.decide(is_large & at_least(tuning.few_columns, results)) and (
            outermost or not self._guards.decide(is_cached)
        )

    def _stops_early(self, node: Reduce) -> bool:
        """``mask.any()`` is often settled by its first bytes, and threads would each start on a chunk for nothing."""
        x = node.operands[0]
        is_bytes = x.dtype == BOOL and self._facts[x].widest == 1 and self._facts[x].cost <= self._tuning.cheap
        return is_bytes and node.op in (ops.OR, ops.AND, ops.ARGMAX, ops.ARGMIN)

    def keeps_kernel_parallel(self, node: Reduce, group: Group, index: Shape, use: Use) -> bool:
        """Threads share only the loops outside every fold. With its sum inlined, ``x / w.sum()`` would be one task."""
        used = group.variables(index)
        inside = sizes.product(group.extents[variable] for variable in group.loops if variable not in used)
        return not self._are_few_long_rows(self._elements(node), inside, use.is_outermost(group, index))

    def _are_few_long_rows(self, rows: Size, length: Size, outermost: bool) -> bool:
        """Whether rows would make too few tasks. A softmax of 8 rows still keeps each whole, while it fits in cache."""
        tuning = self._tuning
        is_cached = at_least(rows, 4) & at_least(tuning.kept_row, length)
        return self._guards.decide(at_least(length, tuning.task) & at_least(tuning.few_rows, rows)) and (
            outermost or not self._guards.decide(is_cached)
        )

    # Several stores in one kernel

    def is_worth_joining(self, node: Node, group: Group, demands: Demands, earlier: Mapping[Node, Demands]) -> bool:
        """One kernel for two results saves a pass over what they share: ``np.sin(x), np.cos(x)`` reads `x` once.

        `earlier` has what kernels want so far of the nodes before this one. A product stores only its own result.
        """
        values = (root.operands[0] if isinstance(root, Alloc) else root for root in (node, *group.roots))
        if len(group.recipes) > KERNEL_LIMIT or any(self._facts[value].multiplies for value in values):
            return False
        if any(other is group for other, _ in demands):
            return True
        pending, budget = list(node.operands), NEARBY
        while pending and (budget := budget - 1):
            x = pending.pop()
            if x.rank and any(other is group for other, _ in earlier.get(x, ())):
                return True
            pending += () if isinstance(x, Memory) else x.operands
        return False

    def has_room_for_update(self, region: Node, group: Group) -> bool:
        """Whether the kernel is still small, and walks as much memory as the update does, in the same order.

        Then ``m *= 0.9; p -= m`` reads `m` once, and not twice.
        """
        if len(group.roots) >= MOST_UPDATES or len(group.recipes) > KERNEL_LIMIT // 2:
            return False
        is_as_large = [*map(self._guards.value, region.shape)] == [*map(self._guards.value, group.shape)]
        return is_as_large and self._facts[region].order == group.order

    def is_large(self, group: Group) -> bool:
        """Joined updates make a kernel that nothing else can reuse. On small arrays that only costs compile time."""
        return self._guards.decide(at_least(sizes.product(group.shape), self._tuning.task))

    @staticmethod
    def _elements(node: Node) -> Size:
        return sizes.product(node.shape)
