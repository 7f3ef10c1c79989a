"""Each stage prints, and the verifier refuses what breaks its rules."""

from dataclasses import replace

import numpy as np
import pytest

import stridewise as sw
from stridewise.graph import ops
from stridewise.graph.build import Graph
from stridewise.graph.nodes import Alloc, Gather, Map, Reduce, Update
from stridewise.graph.verify import InvalidIR, verify_graph
from stridewise.layout.dtypes import F32
from stridewise.loopir.kernel import Affine, Apply, Kernel, Load, Store
from stridewise.loopir.verify import verify_kernel


def test_every_stage_prints_with_no_address_in_it():
    def f(x, i):
        np.add.at(x, i, 1)
        return np.cumsum(np.linalg.inv(x) @ x, axis=0), x.reshape(-1).argmax()

    text = sw.jit(f).explain(np.eye(400), np.arange(5)).ir()
    assert [line for line in text.splitlines() if not line.startswith(" ")] == ["graph", "plan", "loops", "sizes"]
    for words in ("= update.add %", "= dot %", "launch k0(", "store.add [", "scan.add", "fold.dot", "position of t"):
        assert words in text
    assert " at 0x" not in text
    assert text == sw.jit(f).explain(np.eye(400), np.arange(5)).ir()


def test_the_reference_has_a_graph_and_no_loops():
    text = sw.jit(lambda x: -x, backend="reference").explain(np.ones(3)).ir()
    assert "= negative %0" in text and "loops" not in text


FAULTS = {
    "one shape": lambda g, x: [Map(F32, (4,), (x, g.const(1, F32, (5,))), ops.ADD)],
    "give it the shape": lambda g, x: [Reduce(F32, (4,), (x,), ops.ADD, (0,))],
    "before its use": lambda g, x: [Map(F32, (4,), (Map(F32, (4,), (x,), ops.COPY),), ops.COPY)],
    "must be int64": lambda g, x: [Gather(F32, (4,), (x, x))],
    "only once": lambda g, x: [Update(F32, (4,), (x, x, x)), Update(F32, (4,), (x, x, x))],
    "part of its memory": lambda g, x: [Update(F32, (4,), (x, g.const(1, F32, (4,)), x))],
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_broken_graph_is_refused(words):
    graph = Graph()
    x = graph.add(Alloc(F32, (4,), (), (0,), F32))
    verify_graph(graph.nodes, "nothing")
    for node in FAULTS[words](graph, x):
        graph.add(node)
    with pytest.raises(InvalidIR, match=f"after a pass.*{words}"):
        verify_graph(graph.nodes, "a pass")


def test_a_broken_kernel_is_refused():
    at = Affine(0, ((0, 4),))
    kernel = Kernel((9,), (0,), (), (Load(F32, at), Apply(F32, "negative", (0,))), (Store(F32, at, (1,)),))
    verify_kernel(kernel, "nothing")
    with pytest.raises(InvalidIR, match="not open"):
        verify_kernel(replace(kernel, loops=()), "a pass")
    with pytest.raises(InvalidIR, match="after its args"):
        verify_kernel(replace(kernel, terms=kernel.terms[::-1]), "a pass")
