"""Reads a StableHLO module, and imports its entry function as a program for one class of arguments."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from stridewise.frontends.stablehlo import flow, parser
from stridewise.frontends.stablehlo.builder import Builder
from stridewise.frontends.stablehlo.importer import Importer, check_calls
from stridewise.frontends.stablehlo.site import Value
from stridewise.frontends.stablehlo.syntax import Module, ModuleError
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import TupleType, Type
from stridewise.graph import sources
from stridewise.graph.binding import bind_array
from stridewise.graph.narrow import decoded
from stridewise.graph.nodes import Host, Input, Node, Reload, Result, Update
from stridewise.graph.program import Program
from stridewise.layout.device import DeviceArray
from stridewise.layout.dtypes import kind, native
from stridewise.symbolic.guards import equal
from stridewise.symbolic.sizes import Symbol

__all__ = ["Module", "ModuleError", "check_calls", "import_call", "is_check", "parser", "should_compile", "verify"]

_IN_NUMPY = re.compile(r"fft|cholesky|triangular_solve|^rng$|@lapack|encoding of float8_e8m0")


def is_check(name: str) -> bool:
    return name.startswith(("check.", "@check."))


def should_compile(call: Host) -> bool:
    """Whether it is a fault that this step runs in NumPy."""
    exotic = any(kind(x.dtype) in ("", "c") for x in (call, *call.operands))
    return not (exotic or is_check(call.name) or _IN_NUMPY.search(call.name))


def verify(module: Module) -> None:
    """Import it with no arguments, to raise whatever does not depend on them."""
    check_calls(module)
    main = module.functions[module.entry]
    importer = Importer(module, Builder(main.at, assuming=True))
    importer.run(main, [_made_up(importer, name.type) for name in main.arguments])


def _made_up(importer: Importer, declared: Type) -> Value:
    if isinstance(declared, TupleType):
        return tuple(_made_up(importer, item) for item in declared.items)
    b, dtype = importer.b, declared.element.dtype
    shape = b.extents([b.made_up() if n is None else n for n in declared.shape])
    node = b.graph.add(Input(dtype, shape, (), "", 0, shape, dtype))
    importer.folding.arguments[node] = sources.Known(None), None
    return Tensor(b, node, declared.element)


def import_call(module: Module, args: Sequence[Any]) -> tuple[Program, dict[Symbol, int]]:
    """The program for calls like this one, and the values that its symbols have in it."""
    main = module.functions[module.entry]
    importer = Importer(module, b := Builder(main.at, assuming=False))
    b.subject = f"@{module.entry}"
    source = sources.Arguments(False, label="args")
    b.guards.log.append(sources.HasLength(source, len(args)))
    arguments = [
        _argument(importer, name.type, sources.Item(source, i, label=f"argument {i}"), args[i])
        for i, name in enumerate(main.arguments)
    ]
    results = importer.run(main, arguments)
    outputs: list[Node] = []
    recipe = _recipe(results[0] if len(results) == 1 else tuple(results), outputs)
    return flow.finish(b, recipe, outputs), b.guards.values


def _argument(importer: Importer, declared: Type, source: sources.Source, given: Any) -> Value:
    b = importer.b
    if isinstance(declared, TupleType):
        b.require(type(given) is tuple and len(given) == len(declared.items), f"{source} must be a {declared}")
        b.guards.log += [sources.HasType(source, tuple), sources.HasLength(source, len(given))]
        items = [sources.Item(source, i, label=f"{source}[{i}]") for i in range(len(given))]
        return tuple(_argument(importer, *each) for each in zip(declared.items, items, given))
    element, shape = declared.element, declared.shape
    b.require(type(given) in (np.ndarray, DeviceArray), f"{source} must be an array, not a {type(given).__name__}")
    if native(given.dtype) != element.stored:
        b.fail(f"{source} is a {declared}, so its dtype must be {element.stored}, not {given.dtype}")
    if given.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, given.shape)):
        b.fail(f"{source} is a {declared}, so its shape can't be {given.shape}")
    node = bind_array(b.graph, b.guards, source, given, static=None not in shape)
    for size, n in zip(node.shape, shape):
        if n is not None:
            b.guards.decide(equal(size, n))
    if type(given) is np.ndarray:  # a size can't come from a GPU's memory
        importer.folding.arguments[node] = source, given
    return Tensor(b, decoded(b.graph, node) if element.is_narrow else b.graph.cast(node, element.dtype), element)


def _recipe(value: Value, outputs: list[Node]) -> sources.Source:
    """Each result is a new array. `outputs` gathers their memory."""
    if isinstance(value, tuple):
        return sources.Call(None, tuple(_recipe(item, outputs) for item in value))
    node, stored = value.node, value.element.stored
    if value.element.is_narrow:  # a kernel can write its bits
        node = value.bits().stored().node
    elif not isinstance(node, Update | Reload | Result) or node in outputs:
        node = value.stored().node
    outputs.append(node)
    buffer = sources.Buffer(node)
    return sources.Call(np.ndarray.view, (buffer, sources.Known(stored))) if value.element.is_narrow else buffer
