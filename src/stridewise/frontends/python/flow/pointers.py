"""What can be checked only once the whole graph is known: which arrays the pointers in it may write."""

from __future__ import annotations

from stridewise.frontends.numpy.trace import current, stop_rolling
from stridewise.frontends.numpy.tracer import Cell, Tracer
from stridewise.graph.aliases import Aliases
from stridewise.graph.nodes import Alloc, Node, Update, root_of
from stridewise.graph.regions import Loop, Pointer, all_nodes


def leaves_of(cell: Cell) -> list[Tracer]:
    """The arrays that a pointer may be, other than pointers. One that is a view of a pointer is given as it is."""
    found: dict[int, Tracer] = {}
    seen, pending = {cell}, list(cell.sources)
    while pending:
        x = pending.pop()
        if not x.cell.is_pointer or x.is_view:
            found[id(x)] = x
        if x.cell.is_pointer and x.cell not in seen:
            seen.add(x.cell)
            pending += x.cell.sources
    return list(found.values())


def check_writes() -> None:
    trace = current()
    if not (trace.pointers or trace.listed):
        return
    nodes = list(all_nodes(trace.graph.top.nodes))
    aliases, updates = Aliases(trace.graph.top.nodes), [node for node in nodes if isinstance(node, Update)]
    through = {x for node in updates if isinstance(root_of(node), Pointer) for x in aliases.targets(root_of(node))}
    for binding in trace.bindings:
        if binding.input in through:
            binding.note_write()
    loops = [set(all_nodes(node.body.nodes)) for node in nodes if isinstance(node, Loop)]
    order = {node: place for place, node in enumerate(nodes)}

    def follows(update: Node, copy: Node, memory: Node) -> bool:
        """In a later turn too, unless the buffer is new in each."""
        if order[update] > order[copy]:
            return True
        is_fresh = isinstance(memory, Alloc) and root_of(update) is memory
        return any(update in loop and copy in loop and not (is_fresh and memory in loop) for loop in loops)

    for memory, copy in (each for each in trace.listed if each[1] in order):
        for update in (x for x in updates if aliases.may_meet(root_of(x), memory)):
            if follows(update, copy, memory):
                stop_rolling("an array is changed after it was put in a list")
