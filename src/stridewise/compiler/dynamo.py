"""``torch.compile(model, backend="stridewise")``. PyTorch finds this module by an entry point; nothing imports it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition

from stridewise import settings
from stridewise.backends.table import backend_named
from stridewise.compiler.dispatcher import Dispatcher
from stridewise.frontends import aten


def backend(
    module: Any, examples: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """A `mode` tunes Inductor, and means nothing here. The one option, `strict`, raises for an op that we lack."""
    options = dict(options or {})
    strict = bool(options.pop("strict", False))
    if options:
        raise ValueError(f"stridewise's only option is 'strict', not {', '.join(map(repr, options))}")
    compiler: Callable[..., Callable[..., Any]] = aot_autograd(
        fw_compiler=lambda graph, _: make_boxed_func(compile_graph(graph, strict)),
        decompositions=aten.decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )
    return compiler(module, examples)


def compile_graph(module: Any, strict: bool) -> Any:
    """For a graph of ATen ops, forward or backward. Each segment is compiled when it is first called."""
    cpu: Any = backend_named("cpu")
    outer, departures = aten.partition(module, lambda segment: Dispatcher(segment, cpu, strict), cpu.supports_op)
    if strict and departures:
        raise departures[0]
    if settings.verbose():
        for departure in departures:
            settings.log(str(departure))
    return outer.forward
