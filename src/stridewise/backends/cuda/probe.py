"""Whether an op of the shared table can run on a GPU, found by emitting it."""

from __future__ import annotations

from functools import cache

from stridewise.backends.cuda.builder import KernelBuilder
from stridewise.codegen import ops
from stridewise.graph.nodes import Map
from stridewise.layout.dtypes import DType
from stridewise.loopir.kernel import Apply
from stridewise.loopir.statements import Variable
from stridewise.loopir.writer import Writer, parts_of


def calls_c(node: Map) -> bool:
    return _calls_c(node.op.name, node.dtype, *(x.dtype for x in node.operands))


@cache
def _calls_c(op: str, result: DType, *operands: DType) -> bool:
    writer, k = Writer(), KernelBuilder()
    writer.compute(op, result, *(writer.get([*map(Variable, parts_of(dtype))]) for dtype in operands))
    terms = writer.nest.terms  # several, for complex numbers
    for term in terms:
        if isinstance(term, Apply):
            ops.apply(term.op, term.dtype, *(k.read(k.thread, terms[arg].dtype) for arg in term.args))
    return bool(k.module.imports)
