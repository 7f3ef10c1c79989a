"""Which buffers of a graph with regions may be the same memory. Each is named by its first version."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from stridewise.graph.nodes import Input, Node, root_of
from stridewise.graph.regions import Address, Assign, Name, Phi, Pointer, all_nodes, bodies_of


class Aliases:
    """A buffer that a loop allocates is new in each turn: it is never one that a pointer still holds."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.pointers = [node for node in all_nodes(nodes) if isinstance(node, Pointer)]
        self._edges: dict[Name, dict[int, Node]] = defaultdict(dict)  # what each path into a join brings
        self._joins: dict[Node, int] = {}
        self._survey(nodes)
        self._answers: dict[tuple[Node, Node], bool] = {}
        self._targets: dict[Node, frozenset[Node]] = {}

    def _survey(self, nodes: Sequence[Node]) -> None:
        """Paths, and joins, are numbered by the node that comes after their last region or label."""
        place = nodes[0].position if nodes else 0
        for node in nodes:
            if isinstance(node, Assign) and isinstance(node.operands[0], Address):
                self._edges[node.variable][place] = root_of(node.operands[0].operands[0])
            elif isinstance(node, Phi):
                self._joins[node] = place
            for _, body in bodies_of(node):
                self._survey(body.nodes)
            if bodies_of(node) or hasattr(node, "label"):
                place = -1 - node.position

    def _sources(self, pointer: Node) -> dict[int, Node]:
        phi = pointer.operands[0]
        assert isinstance(phi, Phi)
        return self._edges[phi.variable]

    def targets(self, memory: Node) -> frozenset[Node]:
        """The inputs and allocations that it may be."""
        if memory not in self._targets:
            seen, pending = set(), [memory]
            while pending:
                if (node := pending.pop()) not in seen:
                    seen.add(node)
                    pending += self._sources(node).values() if isinstance(node, Pointer) else ()
            self._targets[memory] = frozenset(node for node in seen if not isinstance(node, Pointer))
        return self._targets[memory]

    def holders(self, memory: Node) -> list[Pointer]:
        return [pointer for pointer in self.pointers if memory in self.targets(pointer)]

    def may_meet(self, a: Node, b: Node) -> bool:
        """At a place where both are in use. After ``a, b = b, a``, two arrays that were apart are apart still."""
        if (a, b) not in self._answers:
            self._answers[a, b] = self._may_meet(a, b, set())
        return self._answers[a, b]

    def _may_meet(self, a: Node, b: Node, seen: set[tuple[Node, Node]]) -> bool:
        a, b = (a, b) if a.position < b.position or isinstance(a, Input) else (b, a)
        if a is b or not isinstance(b, Pointer):
            return a is b or (isinstance(a, Input) and isinstance(b, Input) and a.group == b.group is not None)
        if (a, b) in seen:
            return False
        seen.add((a, b))
        later = self._sources(b)
        if isinstance(a, Pointer) and self._joins[a.operands[0]] == self._joins[b.operands[0]]:
            earlier = self._sources(a)
            return any(self._may_meet(earlier[edge], later[edge], seen) for edge in earlier.keys() & later.keys())
        return any(self._may_meet(a, source, seen) for source in later.values())

    def family(self, memory: Node) -> object:
        """Equal for any two that are ever the same memory, in whichever turns."""
        keys = map(self._key, self.targets(memory))
        return min((min(self._families.get(key, [key])) for key in keys), default=memory)

    @cached_property
    def _families(self) -> dict[int, set[int]]:
        """For the key of each buffer, those of all that a chain of pointers ties it to."""
        families: dict[int, set[int]] = {}
        for targets in set(map(self.targets, self.pointers)):
            joined = set().union(*(families.get(key, {key}) for key in map(self._key, targets)))
            families |= dict.fromkeys(joined, joined)
        return families

    @staticmethod
    def _key(memory: Node) -> int:
        return -1 - memory.group if isinstance(memory, Input) and memory.group is not None else memory.position
