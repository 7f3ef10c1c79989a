"""When consecutive updates may share a kernel, which then does all of their reads before any of their writes.

So an optimiser's step is one pass, and the columns of ``np.stack(..., axis=-1)`` are written as whole records.
"""

from __future__ import annotations

from collections.abc import Iterable

from stridewise.graph.nodes import Map, Memory, Node, Update, View
from stridewise.planner.group import Group, Recipe
from stridewise.planner.storage import Array
from stridewise.symbolic.sizes import Shape

SEARCH_LIMIT = 256  # nodes that are looked through for what an update reads


def is_plain(node: Node) -> bool:
    """Whether this is an update of all of its memory, or of one view of it."""
    if not isinstance(node, Update):
        return False
    memory, region, *_ = node.operands
    return region is memory or (isinstance(region, View) and region.operands[0] is memory)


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
