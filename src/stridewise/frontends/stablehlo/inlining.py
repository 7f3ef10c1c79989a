"""A module that is called inside `jit`. Its ops join the caller's graph, and fuse with what is round them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stridewise.frontends.numpy.narrow import Narrow
from stridewise.frontends.numpy.operands import lift, node_of, weak_type
from stridewise.frontends.numpy.trace import abandon, current, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.stablehlo.builder import Builder
from stridewise.frontends.stablehlo.importer import Importer
from stridewise.frontends.stablehlo.site import Value
from stridewise.frontends.stablehlo.syntax import Module
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import Element, TupleType, Type
from stridewise.graph.nodes import Opaque

_TAKES = {int: "iufc", float: "fc", complex: "c"}  # the kinds of element that a Python number may become


@traced
def call(module: Module, args: Sequence[Any]) -> Any:
    """Whatever is wrong with the arguments ends the trace, and the plain call then raises the error."""
    trace, main = current(), module.functions[module.entry]
    b, start = Builder(main.at, assuming=False, within=(trace.graph, trace.guards)), len(trace.graph.nodes)
    results = Importer(module, b).run(main, [_tensor(b, name.type, x) for name, x in zip(main.arguments, args)])
    if any(isinstance(node, Opaque) for node in trace.graph.nodes[start:]):
        trace.surroundings.before_fallible()
    return _tracer(results[0] if len(results) == 1 else tuple(results))


def _tensor(b: Builder, declared: Type, given: Any) -> Value:
    if isinstance(declared, TupleType):
        b.require(type(given) in (tuple, list) and len(given) == len(declared.items), f"it takes a {declared}")
        return tuple(_tensor(b, item, x) for item, x in zip(declared.items, given))
    if type(given) is Narrow:
        b.require(given.dtype == declared.element.stored, f"it takes a {declared}, not an array of {given.dtype}")
        return Tensor(b, b.graph.cast(given.values.node, declared.element.dtype), declared.element)
    of, weak = _plain(declared.element), weak_type(given)
    if weak and of.kind in _TAKES[weak]:
        return Tensor(b, node_of(given, of.dtype), of)
    b.require(isinstance(given, np.ndarray | np.generic | bool), f"it takes a {declared}")
    node = lift(given).node
    b.require(node.dtype == of.dtype, f"it takes a {declared}, not an array of {node.dtype}")
    return Tensor(b, node, of)


def _tracer(value: Value) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_tracer, value))
    _plain(value.element)
    return Tracer.new(value.node)


def _plain(of: Element) -> Element:
    return (
        abandon(f"a module that gives {of}, or takes a scalar of it, is not compiled inside jit")
        if of.is_narrow
        else of
    )
