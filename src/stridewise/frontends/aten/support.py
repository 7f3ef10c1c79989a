"""Whether we compile a call of an op. The way to find out is to lower it alone, on the sizes of the example."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.utils._pytree import tree_leaves

from stridewise.frontends.aten.call import ELEMENTS, RULES, element_of, lower, name_of, origin_of
from stridewise.frontends.stablehlo.builder import Builder
from stridewise.frontends.stablehlo.syntax import ModuleError
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import DOUBLE, Element
from stridewise.graph.nodes import Input, Node


def hint(size: Any) -> Any:
    """A size in the example call, or None if it depends on data. Unlike `int`, this adds no guard to Dynamo's."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def refusal(node: Any, supports_op: Callable[[Node], str | None], reads_storage: bool) -> str | None:
    """Why the call stays in PyTorch, if it does. With `reads_storage`, the graph can tell where a tensor has gaps."""
    name = name_of(node.target)
    if name not in RULES:
        return "there is no rule for it"
    results = tree_leaves(node.meta.get("val"))
    for value in [*results, *(x.meta.get("val") for x in node.all_input_nodes)]:
        if reason := _obstacle(value):
            return reason
    if name.startswith("py.") and not all(isinstance(x, torch.SymInt) for x in [*results, *_values(node)]):
        return "it is not arithmetic on sizes"
    if reads_storage and not RULES[name].free and not all(map(_is_dense, results)):
        return "its result has gaps, which as_strided could read"
    b = Builder(origin_of(node), assuming=False)
    try:
        lower(b, node, lambda x: _made_up(b, x.meta["val"]))
    except ModuleError as error:
        return error.cause
    return next(filter(None, map(supports_op, b.graph.nodes)), None)


def _values(node: Any) -> list[Any]:
    return [x.meta["val"] for x in node.all_input_nodes]


def _obstacle(value: Any) -> str | None:
    if isinstance(value, torch.SymInt | torch.SymFloat | int):
        return "it needs a size that depends on data" if hint(value) is None else None
    if not isinstance(value, torch.Tensor):
        return f"it needs a {type(value).__name__}"
    if value.dtype not in ELEMENTS:
        return f"it computes in {value.dtype}"
    if value.device.type != "cpu" or value.layout != torch.strided or value.is_nested or value.is_neg():
        return "it needs a tensor that is not a plain one in the CPU's memory"
    return next(filter(None, map(_obstacle, (*value.shape, *value.stride()))), None)


def _is_dense(tensor: Any) -> bool:
    return hint(tensor.storage_offset()) == 0 and bool(is_non_overlapping_and_dense_or_false(tensor))


def _made_up(b: Builder, value: Any) -> Any:
    def tensor(of: Element, shape: tuple[int, ...]) -> Tensor:
        return Tensor(b, b.graph.add(Input(of.dtype, shape, (), "", 0, shape, of.dtype)), of)

    if isinstance(value, torch.Tensor):
        return tensor(element_of(value), tuple(map(hint, value.shape)))
    return tensor(DOUBLE, ()) if isinstance(value, torch.SymFloat) else hint(value)
