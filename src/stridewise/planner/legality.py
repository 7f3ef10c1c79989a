"""What fusion may do without changing a result, and what a kernel can express. `profit` says what is worth doing."""

from __future__ import annotations

from collections.abc import Iterable

from stridewise.graph.nodes import Dot, Map, Memory, Node, Reduce, Reshape, Scan, Update, View
from stridewise.planner.group import Demands, Group, Recipe, Use
from stridewise.planner.storage import Array
from stridewise.planner.survey import Facts
from stridewise.symbolic.sizes import Shape, Symbol

SEARCH_LIMIT = 256  # nodes that are looked through for what an update reads


def may_inline(node: Node, facts: Facts, demands: Demands) -> bool:
    """Whether the kernels that want a node can each compute it for themselves."""
    if isinstance(node, Scan):  # each element needs the one before
        return False
    if any(group.position > facts.expires for group, _ in demands):  # by then, something that it reads has changed
        return False
    if len(demands) > 1:
        # A sum is never computed twice: in another order it could differ, and x - x.max() must reach zero.
        return not (facts.reduces or facts.multiplies)
    [((group, index), use)] = demands.items()
    if isinstance(node, Dot):  # a kernel has one product, and the rest of it is that product's epilogue
        is_plain = not (group.product or group.levels or any(isinstance(root, Scan) for root in group.roots))
        return is_plain and use.is_outermost(group, index)
    if isinstance(node, Reduce):
        return not group.product and use.computes_once(group, group.variables(index))
    return True


def may_split(over: tuple[Symbol, ...], group: Group, index: Shape, use: Use) -> bool:
    """A kernel is cut in chunks along one set of loops, and nothing that runs inside them may need the total."""
    return use.is_outermost(group, index) and group.split in (None, over)


def may_stay_whole(over: tuple[Symbol, ...], group: Group, use: Use) -> bool:
    """Inside a split reduction, a loop covers one chunk. The mean under ``x.var()`` needs all of it."""
    chunked = set(group.leaves(group.split or ()))
    return chunked.isdisjoint(group.leaves(use.folded)) or chunked.isdisjoint(group.leaves(over))


def may_store_too(node: Node, order: list[int], group: Group, demands: Demands) -> bool:
    """Whether a kernel's loops suit this node too, and each iteration wants only the element that it would store."""
    if node.shape != group.shape or group.variables(group.index[axis] for axis in order) != group.loops:
        return False
    if group.product or any(isinstance(root, Update | Scan | Reshape) for root in (node, *group.roots)):
        return False
    return all(index == group.index and not use.folded for (other, index), use in demands.items() if other is group)


# Consecutive updates may share a kernel, which then does all of their reads before any of their writes.
# So an optimiser's step is one pass, and the columns of ``np.stack(..., axis=-1)`` are written as whole records.


def is_pointwise_update(node: Update, facts: dict[Node, Facts]) -> bool:
    """Whether it writes all of its memory, or one view of it, and its value needs no fold."""
    memory, region, value, *_ = node.operands
    is_plain = region is memory or (isinstance(region, View) and region.operands[0] is memory)
    return is_plain and not (facts[value].reduces or facts[value].multiplies)


def forwarded(node: Update, group: Group, wanted: Iterable[Shape]) -> dict[Shape, Recipe] | None:
    """Where the group can get each element that it wants of the update's result, if the update has not yet run.

    That is the new value if this very iteration writes it, and the old memory if none does. Otherwise, None.
    """
    memory, region, value = node.operands
    written = region.index(group.index) if isinstance(region, View) else group.index
    recipes = {}
    for index in wanted:
        if index == written:
            recipes[index] = Recipe(((memory, index), (value, group.index)))
        elif group.never_meet(index, written):
            recipes[index] = Recipe(((memory, index),))
        else:
            return None
    return recipes


def reads_what_is_overwritten(node: Update, group: Group, arrays: dict[Node, Array]) -> bool:
    """Whether the update may read what the group writes in another iteration: that would need a staging buffer."""
    writers = [(arrays[root].buffer, root) for root in group.roots if isinstance(root, Update)]
    pending, seen = [(node.operands[2], node.is_whole)], set()
    while pending:
        x, in_step = item = pending.pop()
        if item in seen:
            continue
        seen.add(item)
        if len(seen) > SEARCH_LIMIT:
            return True
        if not isinstance(x, Memory):
            pending += [(operand, in_step and isinstance(x, Map)) for operand in x.operands]
            continue
        for buffer, writer in writers:
            is_same_element = in_step and writer.is_whole and buffer is arrays[x].buffer
            if buffer.group == arrays[x].buffer.group and not is_same_element:
                return True
    return False
